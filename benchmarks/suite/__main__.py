"""Races each workload against its peers, and writes a table and a chart."""

import argparse
import gc
import os
import statistics
import time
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


class Result(NamedTuple):
    name: str
    seconds: float
    peer: str
    # The fastest peer's time over ours in each round, and the median for the tuned kernel.
    ratios: Sequence[float]
    tuned: float | None
    share: float
    limit: str
    build_seconds: float

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


def workloads() -> dict[str, Callable[..., Workload]]:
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
    return dense.WORKLOADS | rows.WORKLOADS | images.WORKLOADS | clusters.WORKLOADS


def caller(kernel: tv.Kernel, work: Workload) -> Callable[[], tuple]:
    made = kernel(*work.arrays, **work.sizes)
    out = tuple(aligned(x.shape, x.dtype) for x in (made if isinstance(made, tuple) else [made]))
    given, arrays = out if len(out) > 1 else out[0], work.arrays
    return lambda: (kernel(*arrays, out=given), out)[1]


def race(name: str, work: Workload, options: argparse.Namespace) -> Result:
    start = time.perf_counter()
    kernels = [tv.build(work.outputs, work.inputs)]
    build_seconds = time.perf_counter() - start
    if options.tune:
        settings = {"sizes": work.sizes, "examples": work.arrays, "seconds": options.tune}
        kernels.append(tv.tune(work.outputs, work.inputs, **settings).kernel)
    ours, peers = [caller(kernel, work) for kernel in kernels], work.peers()
    for peer in peers.values():
        wanted = np.asarray(peer()).copy()
        for call in ours:
            work.check(call()[0], wanted)
    # A peer that is far behind the others is spared the full race.
    first = dict(zip(peers, map(min, interleaved(list(peers.values()), 1)), strict=True))
    names = [peer for peer in peers if first[peer] < 2 * min(first.values())]
    times = interleaved([*ours, *(peers[peer] for peer in names)], options.rounds)
    by_peer = dict(zip(names, times[len(ours) :], strict=True))
    fastest = min(names, key=lambda peer: statistics.median(by_peer[peer]))
    ratios = [[b / a for a, b in zip(x, by_peer[fastest], strict=True)] for x in times[: len(ours)]]

    read, written = (sum(x.nbytes for x in each) for each in (work.arrays, ours[0]()))
    limits = {
        # Measured again for each, since a shared machine's speed drifts.
        "FMA": work.flops / machine.peak_flops(),
        "memory": (read + written) / machine.bandwidth(read + written, written > read / 4),
    }
    limit, seconds = max(limits, key=limits.get), statistics.median(times[0])
    tuned = statistics.median(ratios[1]) if options.tune else None
    share = limits[limit] / min(times[0])
    return Result(name, seconds, fastest, sorted(ratios[0]), tuned, share, limit, build_seconds)


def row(result: Result) -> str:
    cells = (
        result.name,
        duration(result.seconds),
        result.peer,
        f"{result.ratio:.2f} ({result.ratios[0]:.2f} to {result.ratios[-1]:.2f})",
        f"{result.tuned:.2f}" if result.tuned else "",
        f"{result.share:.0%} of {result.limit}",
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m suite", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="TEXT", help="only workloads with it in the name"
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--tune", type=float, default=60, metavar="SECONDS", help="0 for none")
    parser.add_argument("--growth", action="store_true", help="compare with ten times the work")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[2] / "build")
    options = parser.parse_args()
    os.environ["TVMFRONT_CACHE_DIR"] = os.devnull
    chosen = {k: v for k, v in workloads().items() if any(x in k for x in options.names or [""])}
    tv.build(tv.compute((), lambda: 0), [])  # Imports TVM.
    if options.growth:
        print("| Work | Time at ten times the work | Workspace |\n|---|---|---|")
        for name, make in chosen.items():
            print(growth(name, make), flush=True)
        return

    lines = [
        f"{_native.thread_count()} threads, {machine.peak_flops() / 1e9:.0f} GFLOP/s of FMA, "
        f"{machine.bandwidth(1 << 30, False) / 1e9:.0f} GB/s from memory.\n",
        "| Work | Ours | Fastest peer | Its time / ours (range) | Tuned | Share of limit | Build |",
        "|---" * 7 + "|",
    ]
    print(*lines, sep="\n")
    results = []
    for name, make in chosen.items():
        results.append(race(name, make(), options))
        print(row(results[-1]), flush=True)
        gc.collect()
    mean = statistics.geometric_mean(x.ratio for x in results)
    tuned = f"{statistics.geometric_mean(x.tuned for x in results):.2f}" if options.tune else ""
    lines += [*map(row, results), f"| **Geometric mean** | | | {mean:.2f} | {tuned} | | |"]
    print(lines[-1])
    options.output.mkdir(exist_ok=True)
    (options.output / "benchmarks.md").write_text("\n".join(lines) + "\n")
    chart(results, options.output / "benchmarks.png")


if __name__ == "__main__":
    main()
