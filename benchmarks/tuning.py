"""30 s of tuning: beside 300 s of MetaSchedule, or beside other searches of the same space."""

import argparse
import random
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from harness import Race, interleaved, print_table

import tvmfront as tv
from tvmfront.tuning import search
from tvmfront.tuning.spaces import Point, Space

rng = np.random.default_rng(0)
SIDE, CHANNELS, PIXELS = 512, 64, 56


class Workload(NamedTuple):
    name: str
    output: tv.Tensor
    inputs: list
    arrays: list

    def tuned(self, seconds: float, seed: int = 0) -> tv.Tuning:
        return tv.tune(self.output, self.inputs, examples=self.arrays, seconds=seconds, seed=seed)

    def call(self, kernel: tv.Kernel) -> Callable[[], object]:
        out = kernel(*self.arrays)
        return lambda: kernel(*self.arrays, out=out)


def matmul() -> Workload:
    M, N, K = tv.sizes("M N K")
    A, B = tv.placeholder((M, K)), tv.placeholder((K, N))
    arrays = [rng.random((SIDE, SIDE), np.float32) for _ in range(2)]
    return Workload(f"matmul {SIDE}x{SIDE}x{SIDE}", A @ B, [A, B], arrays)


def convolution() -> Workload:
    X = tv.placeholder((1, CHANNELS, *tv.sizes("H W")))
    W = tv.placeholder((CHANNELS, CHANNELS, 3, 3))
    arrays = [rng.random(x, np.float32) for x in ((1, CHANNELS, PIXELS, PIXELS), W.shape)]
    name = f"3x3 convolution, {CHANNELS}x{PIXELS}x{PIXELS} to {CHANNELS}"
    return Workload(name, tv.conv2d(X, W, padding=1), [X, W], arrays)


def beside_metaschedule(options: argparse.Namespace, folder: Path) -> Iterator[Race]:
    import metaschedule

    theirs = metaschedule.matmul(SIDE), metaschedule.convolution(CHANNELS, PIXELS)
    for work, tensors in zip((matmul(), convolution()), theirs, strict=True):
        library, count = metaschedule.tuned(tensors, 10 * options.seconds, folder / work.name)
        result = work.tuned(options.seconds)
        expected = result.kernel(*work.arrays)
        peer = metaschedule.call(library, work.arrays, out := np.zeros_like(expected))
        np.testing.assert_allclose(out, expected, rtol=1e-4)
        title = f"{work.name}, {len({trial.id for trial in result.trials})} trials"
        ours, automatic = work.call(result.kernel), work.call(tv.build(work.output, work.inputs))
        yield Race(title, f"MetaSchedule, {count} trials", ours, peer, 1.0)
        yield Race(title, "the automatic schedule", ours, automatic, 1.0)


class RandomSearch:
    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._random = space, random.Random(seed)

    def propose(self, is_new: Callable[[Point], bool], sample: int) -> Point | None:
        points = (self._space(lambda _, options: self._random.choice(options)) for _ in range(99))
        return next(filter(is_new, points), None)

    def learn(self, point: Point, sample: int, speedup: float | None) -> None:
        pass


class TpeSearch:
    """Optuna's, told of the automatic schedule, and with each knob's values in order."""

    def __init__(self, space: Space, seed: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        self._space, self._asked = space, {}
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        usual = space(search.following({}))
        self._study.enqueue_trial({k: sorted(x).index(x[0]) for k, x in usual.options.items()})
        self._ask()

    def _ask(self) -> Point:
        trial = self._study.ask()
        point = self._space(lambda k, x: sorted(x)[trial.suggest_int(k, 0, len(x) - 1)])
        self._asked.setdefault(repr(point.knobs), []).append(trial)
        return point

    def propose(self, is_new: Callable[[Point], bool], sample: int) -> Point | None:
        return next(filter(is_new, (self._ask() for _ in range(99))), None)

    def learn(self, point: Point, sample: int, speedup: float | None) -> None:
        for trial in self._asked.pop(repr(point.knobs), []):
            self._study.tell(trial, speedup or 0.0)


def compare_searches(options: argparse.Namespace) -> None:
    searches = {"ours": search.GuidedSearch, "Optuna's TPE": TpeSearch, "random": RandomSearch}
    print("| Work | Search | Trials | Automatic schedule's time / tuned, for each seed | Mean |")
    print("|---" * 5 + "|")
    for work in matmul(), convolution():
        results = {}
        for seed in range(options.seeds):
            for name, kind in searches.items():
                with mock.patch.object(search, "GuidedSearch", kind):
                    results[name, seed] = work.tuned(options.seconds, seed)
        kernels = [tv.build(work.output, work.inputs), *(x.kernel for x in results.values())]
        automatic, *times = interleaved(list(map(work.call, kernels)), options.rounds)
        gains = {
            key: statistics.median(a / b for a, b in zip(automatic, own, strict=True))
            for key, own in zip(results, times, strict=True)
        }
        for name in searches:
            own = [key for key in results if key[0] == name]
            trials = statistics.mean(len({x.id for x in results[key].trials}) for key in own)
            each = ", ".join(f"{gains[key]:.2f}" for key in own)
            mean = statistics.geometric_mean(gains[key] for key in own)
            print(f"| {work.name} | {name} | {trials:.0f} | {each} | {mean:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", choices=("metaschedule", "searches"))
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder in which MetaSchedule's work is reused")
    options = parser.parse_args()
    if options.peers == "searches":
        return compare_searches(options)
    with tempfile.TemporaryDirectory() as folder:
        # All the tuning comes first, so that MetaSchedule's log does not break up the table.
        races = list(beside_metaschedule(options, options.keep or Path(folder)))
        print_table(races, options.rounds)


if __name__ == "__main__":
    main()
