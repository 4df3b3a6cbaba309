"""Races each workload against its peers, and writes a table and a chart."""

import argparse
import gc
import os
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import interleaved

import tvmfront as tv
from tvmfront import _native
from tvmfront.base.units import duration

from . import machine
from .workload import Workload, aligned

Makers = dict[str, Callable[..., Workload]]


class Result(NamedTuple):
    name: str
    seconds: float
    peer: str
    # The fastest peer's time over ours in each round, and the median for the tuned kernel.
    ratios: Sequence[float]
    tuned: float | None
    share: str
    build_seconds: float

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


def workloads(options: argparse.Namespace) -> dict[str, Makers]:
    """The sets that were asked for, by the names of their reports."""
    threads = _native.thread_count()
    for name in "OMP", "OPENBLAS", "NUMBA", "HL", "OPENCV_FOR":
        os.environ[f"{name}_NUM_THREADS"] = str(threads)
    # The second is XLA's.
    os.environ["OPENCV_FOR_THREADS_NUM"] = os.environ["NPROC"] = str(threads)
    os.environ["JAX_ENABLE_X64"] = "1"
    import torch
    from threadpoolctl import threadpool_limits

    from . import clusters, dense, images, rows

    threadpool_limits(threads)
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    if options.programs or options.aside:
        from .programs import ASIDE, PROGRAMS, in_halide

        if options.thorough:
            in_halide.GREEDY.clear()
        sets = {"programs": PROGRAMS, "aside": ASIDE}
        return {title: makers for title, makers in sets.items() if getattr(options, title)}
    return {"benchmarks": dense.WORKLOADS | rows.WORKLOADS | images.WORKLOADS | clusters.WORKLOADS}


def sizes_of(work: Workload) -> dict[str, int]:
    pairs = (
        zip(x.shape, np.shape(y), strict=True)
        for x, y in zip(work.inputs, work.arrays, strict=True)
        if isinstance(x, tv.Tensor)
    )
    named = {dim.name: n for each in pairs for dim, n in each if hasattr(dim, "name")}
    return named | dict(work.sizes)


def built(work: Workload) -> Callable:
    """A jitted function is built by its first call."""
    if work.inputs:
        return tv.build(work.outputs, work.inputs, sizes=work.typical or sizes_of(work))
    function = tv.jit(work.outputs)
    function(*work.arrays)
    return function


def tuned_for(seconds: float, work: Workload, records: Path) -> Callable:
    if work.inputs:
        return tv.tune(
            work.outputs, work.inputs, work.sizes, seconds=seconds, examples=work.arrays
        ).kernel
    tv.tune(tv.jit(work.outputs), work.arrays, seconds=seconds, records=records)
    return tv.jit(work.outputs, records=records)


def caller(kernel: Callable, work: Workload) -> Callable[[], tuple]:
    made = kernel(*work.arrays, **work.sizes)
    out = tuple(aligned(x.shape, x.dtype) for x in (made if isinstance(made, tuple) else [made]))
    given, arrays = out if len(out) > 1 else out[0], work.arrays
    return lambda: (kernel(*arrays, out=given), out)[1]


def check(work: Workload, ours: Sequence[Callable], peers: dict[str, Callable]) -> None:
    for name, peer in peers.items():
        made = peer()
        for n, wanted in enumerate(made if isinstance(made, tuple) else [made]):
            wanted = np.asarray(wanted).copy()
            try:
                for call in ours:
                    work.check(call()[n], wanted)
            except AssertionError as error:
                raise AssertionError(f"differs from {name}: {error}") from error


def share_of_limit(work: Workload, outputs: Sequence[np.ndarray], seconds: float) -> str:
    read, written = (sum(x.nbytes for x in each) for each in (work.arrays, outputs))
    limits = {
        # Measured again for each, since a shared machine's speed drifts.
        "FMA": work.flops / machine.peak_flops(),
        "memory": (read + written) / machine.bandwidth(read + written, written > read / 4),
    }
    limit = max(limits, key=limits.get)
    return f"{limits[limit] / seconds:.0%} of {limit}"


def race(name: str, work: Workload, options: argparse.Namespace) -> Result:
    start = time.perf_counter()
    kernel = built(work)
    build_seconds = time.perf_counter() - start
    ours = [caller(kernel, work)]
    if options.tune:
        with tempfile.TemporaryDirectory() as folder:
            ours.append(caller(tuned_for(options.tune, work, Path(folder, "records.jsonl")), work))
            # A jitted function reads its records again for `out=`.
            ours[-1]()
    check(work, ours, peers := work.peers())
    # A peer that is far behind the others is spared the full race.
    first = dict(zip(peers, map(min, interleaved(list(peers.values()), 1)), strict=True))
    names = [peer for peer in peers if first[peer] < 2 * min(first.values())]
    times = interleaved([*ours, *(peers[peer] for peer in names)], options.rounds)
    by_peer = dict(zip(names, times[len(ours) :], strict=True))
    fastest = min(names, key=lambda peer: statistics.median(by_peer[peer]))
    ratios = [[b / a for a, b in zip(x, by_peer[fastest], strict=True)] for x in times[: len(ours)]]

    seconds = statistics.median(times[0])
    tuned = statistics.median(ratios[1]) if options.tune else None
    # The programs do not count their arithmetic, so they have no limit to be held to.
    share = (
        "" if options.programs or options.aside else share_of_limit(work, ours[0](), min(times[0]))
    )
    return Result(name, seconds, fastest, sorted(ratios[0]), tuned, share, build_seconds)


def row(result: Result) -> str:
    cells = (
        result.name,
        duration(result.seconds),
        result.peer,
        f"{result.ratio:.2f} ({result.ratios[0]:.2f} to {result.ratios[-1]:.2f})",
        f"{result.tuned:.2f}" if result.tuned else "",
        result.share,
        f"{result.build_seconds:.1f} s",
    )
    return f"| {' | '.join(cells)} |"


def chart(results: Sequence[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 1 + 0.28 * len(results)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(results))
    ratios = np.array([x.ratio for x in results])
    axes.barh(places, ratios - 1, left=1, color="#2f7ed8", label="automatic")
    if results[0].tuned:
        axes.plot([x.tuned for x in results], places, "k.", label="tuned")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places, [x.name for x in results])
    axes.set(xlabel="The fastest peer's time / tvmfront's", ylim=(len(results) - 0.4, -0.6))
    axes.legend()
    figure.savefig(path, dpi=100)


def growth(name: str, make: Callable[..., Workload]) -> str:
    """Time and workspace at ten times the work."""
    works = make(), make(scale=10)
    kernel = tv.build(works[0].outputs, works[0].inputs)
    small, large = interleaved([caller(kernel, work) for work in works], 3)
    ratio = statistics.median(b / a for a, b in zip(small, large, strict=True))
    peaks = [kernel.profile(*work.arrays, **work.sizes).workspace_bytes for work in works]
    return f"| {name} | {ratio:.1f} | {peaks[0] / 2**20:.2f} to {peaks[1] / 2**20:.2f} MiB |"


def failure(error: Exception) -> str:
    """One cell's worth. The whole trace goes to stderr."""
    traceback.print_exception(error)
    text = " ".join(f"{type(error).__name__}: {error}".replace("|", "/").split())
    return f"Failed. {text[:200]}"


def check_all(chosen: Makers) -> bool:
    passed = True
    print("| Work | Result |\n|---|---|")
    for name, make in chosen.items():
        try:
            work = make()
            check(work, [caller(built(work), work)], peers := work.peers())
            verdict = f"Agrees with {'; '.join(peers)}"
        except Exception as error:
            verdict, passed = failure(error), False
        print(f"| {name} | {verdict} |", flush=True)
    return passed


def report(title: str, chosen: Makers, options: argparse.Namespace) -> bool:
    """Whether every workload was built and gave the right answer."""
    lines = [
        f"{_native.thread_count()} threads, {machine.peak_flops() / 1e9:.0f} GFLOP/s of FMA, "
        f"{machine.bandwidth(1 << 30, False) / 1e9:.0f} GB/s from memory.\n",
        "| Work | Ours | Fastest peer | Its time / ours (range) | Tuned | Share of limit | Build |",
        "|---" * 7 + "|",
    ]
    print(*lines, sep="\n")
    results = []
    for name, make in chosen.items():
        try:
            results.append(race(name, make(), options))
            lines.append(row(results[-1]))
        except Exception as error:
            lines.append(f"| {name} | {failure(error)} | | | | | |")
        print(lines[-1], flush=True)
        gc.collect()
    failed = len(chosen) - len(results)
    options.output.mkdir(exist_ok=True)
    if results:
        mean = statistics.geometric_mean(x.ratio for x in results)
        tuned = f"{statistics.geometric_mean(x.tuned for x in results):.2f}" if options.tune else ""
        label = "Geometric mean" + " of those kept aside" * (title == "aside")
        label += f", without the {failed} that failed" if failed else ""
        lines.append(f"| **{label}** | | | {mean:.2f} | {tuned} | | |")
        print(lines[-1], end="\n\n")
        chart(results, options.output / f"{title}.png")
    (options.output / f"{title}.md").write_text("\n".join(lines) + "\n")
    return not failed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m suite", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="TEXT", help="only workloads with it in the name"
    )
    parser.add_argument("--programs", action="store_true", help="run the users' programs instead")
    parser.add_argument("--aside", action="store_true", help="run the third of them kept aside")
    parser.add_argument("--thorough", action="store_true", help="let Adams2019 search for minutes")
    parser.add_argument("--check", action="store_true", help="compare results, and time nothing")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--tune", type=float, metavar="SECONDS", help="60, or 0 for the programs")
    parser.add_argument("--growth", action="store_true", help="compare with ten times the work")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[2] / "build")
    options = parser.parse_args()
    programs = options.programs or options.aside
    if programs and options.growth:
        parser.error("the programs have one size each, so --growth does not apply to them")
    if options.tune is None:
        options.tune = 0 if programs else 60
    os.environ["TVMFRONT_CACHE_DIR"] = os.devnull
    sets, passed = workloads(options), True
    tv.build(tv.compute((), lambda: 0), [])  # Imports TVM.
    for title, makers in sets.items():
        chosen = {k: v for k, v in makers.items() if any(x in k for x in options.names or [""])}
        if options.growth:
            print("| Work | Time at ten times the work | Workspace |\n|---|---|---|")
            for name, make in chosen.items():
                print(growth(name, make), flush=True)
        elif chosen:
            passed &= check_all(chosen) if options.check else report(title, chosen, options)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
