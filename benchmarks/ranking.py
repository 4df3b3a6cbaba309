"""How well the cost model ranks schedules: its own choice, and others drawn from its space."""

import argparse
import json
import random
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np
from suite.sketches import SKETCHES
from suite.workload import aligned, normal

import tvmfront as tv
from tvmfront.ast.signature import Signature
from tvmfront.costs.model import Model
from tvmfront.directives.steps import from_json
from tvmfront.schedules.search import Search
from tvmfront.schedules.sizes import steered
from tvmfront.tuning import spaces
from tvmfront.tuning.problems import samples_of
from tvmfront.tuning.search import following


def traced(name: str) -> tuple[tv.Schedule, list[tv.Tensor], list[np.ndarray]]:
    """A schedule with no directives, as `tv.jit` would start with; its inputs; and their values."""
    function, shapes = SKETCHES[name]
    outputs, inputs, arrays, _ = tv.jit(function)._program([normal(*x) for x in shapes])
    signature = Signature(outputs, inputs)
    return steered(signature, samples_of(signature, None, arrays)[0].sizes), inputs, arrays


def schedules(empty: tv.Schedule, count: int, seed: int) -> Iterator[tv.Schedule]:
    """The model's choice, then ones with up to three of its decisions changed."""
    rng, seen, space = random.Random(seed), set(), spaces.automatic(empty, tv.Target.host())
    for attempt in range(count * 5):
        changes, point = {}, space(spaces.usual)
        for _ in range(rng.randint(1, 3) if attempt else 0):
            weighed = [x for x in point.options if x.rpartition(".")[2] in Search.weighed]
            name = rng.choice(weighed or list(point.options))
            changes[name] = rng.choice(point.options[name][1:] or point.options[name])
            point = space(following(changes))
        if len(seen) < count and isinstance(point.steps, str) and point.steps not in seen:
            seen.add(point.steps)
            yield replayed(empty, point.steps)


def replayed(empty: tv.Schedule, steps: str) -> tv.Schedule:
    schedule = empty._emptied()
    for step in from_json(steps):
        schedule._replay(step)
    return schedule


def estimate(schedule: tv.Schedule) -> float:
    return sum(x.cycles for x in Model(schedule, tv.Target.host()).of_each_group().values())


def shortest(calls: list[Callable[[], object]], rounds: int = 4) -> list[float]:
    times = [float("inf")] * len(calls)
    for _ in range(rounds):
        for n, call in enumerate(calls):
            end = time.perf_counter() + 0.02
            while (start := time.perf_counter()) < end:
                call()
                times[n] = min(times[n], time.perf_counter() - start)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="TEXT", help="only programs with it in the name"
    )
    parser.add_argument("--schedules", type=int, default=12, help="for each program")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--save", type=argparse.FileType("a"), help="for each schedule and its time"
    )
    options = parser.parse_args()
    print("| Program | Rank correlation | Chosen / fastest | Median / fastest | Chosen |")
    print("|---" * 5 + "|")
    results = []
    for name in (x for x in SKETCHES if any(text in x for text in options.names or [""])):
        empty, inputs, arrays = traced(name)
        tried = list(schedules(empty, options.schedules, options.seed))
        kernels = [tv.build(x, inputs) for x in tried]
        first = kernels[0](*arrays)
        result = aligned(first.shape, first.dtype)
        times = shortest([lambda x=x, y=arrays, z=result: x(*y, out=z) for x in kernels])
        ranks = np.argsort(np.argsort([times, list(map(estimate, tried))]))
        results.append(
            (np.corrcoef(ranks)[0, 1], times[0] / min(times), statistics.median(times) / min(times))
        )
        cells = " | ".join(f"{x:.2f}" for x in results[-1])
        print(f"| {name} | {cells} | {times[0] * 1e3:.2f} ms |", flush=True)
        for schedule, seconds in zip(tried, times, strict=True) if options.save else ():
            print(json.dumps([name, seconds, schedule.to_json()]), file=options.save, flush=True)
    correlations, *ratios = zip(*results, strict=True)
    means = " | ".join(f"{statistics.geometric_mean(x):.2f}" for x in ratios)
    print(
        f"| **Median, and geometric means** | {statistics.median(correlations):.2f} | {means} | |"
    )


if __name__ == "__main__":
    main()
