"""Start-up with a warm cache, refusals, and memory over many builds and calls."""

import argparse
import contextlib
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np

import tvmfront as tv
from tvmfront.base.units import duration

M, N, K = tv.sizes("M N K")
MATMUL = """
import numpy as np
import tvmfront as tv
M, N, K = tv.sizes("M N K")
A, B, k = tv.placeholder((M, K)), tv.placeholder((K, N)), tv.reduce_axis(K)
C = tv.compute((M, N), lambda i, j: tv.sum(A[i, k] * B[k, j], axis=k))
a = np.ones((64, 64), np.float32)
assert tv.build(tv.schedules.matmul(tv.Schedule(C), C), [A, B])(a, a)[0, 0] == 64
"""


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def pipeline(stages: int) -> tuple[tv.Tensor, list[tv.Tensor]]:
    def smoothed(tensor: tv.Tensor) -> tv.Tensor:
        a = tv.extend(tensor, "edge")
        return tv.compute((M, N), lambda y, x: (a[y - 1, x] + a[y, x - 1] + a[y, x + 1]) / 3)

    last = image = tv.placeholder((M, N))
    for _ in range(stages):
        last = smoothed(last)
    return last, [image]


def refusals() -> None:
    def deep() -> object:
        return tv.compute((N,), lambda i: sum([i] * 20_000))

    def unrolled() -> None:
        s = tv.Schedule(out := pipeline(1)[0])
        s[out].unroll(s[out].split("x", 20_000)[1])

    def inlined() -> None:
        out, inputs = pipeline(30)
        s = tv.Schedule(out)
        for stage in s.stages[:-1]:
            stage.compute_inline()
        tv.build(s, inputs)

    for mistake in deep, unrolled, inlined:
        start = time.perf_counter()
        with contextlib.suppress(tv.Error):
            mistake()
            raise SystemExit(f"{mistake.__name__} was not refused")
        print(f"Refusing what is too {mistake.__name__}:", duration(time.perf_counter() - start))


def start_up() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # With bytecode, as any installed package has.
        environment = os.environ | {"TVMFRONT_CACHE_DIR": folder, "PYTHONDONTWRITEBYTECODE": ""}

        def process(code: str) -> float:
            command = [sys.executable, "-c", code]
            return seconds(lambda: subprocess.run(command, env=environment, check=True))

        process(MATMUL)
        pairs = [(process(MATMUL), process("import numpy")) for _ in range(21)]
    ours, numpy = (duration(statistics.median(times)) for times in zip(*pairs, strict=True))
    ratio = statistics.median(a / b for a, b in pairs)
    print(f"Import, cached build and call: {ours}; import numpy: {numpy}; {ratio:.2f} times")


def memory() -> None:
    def resident() -> float:
        gc.collect()
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20

    def build(n: int) -> tv.Kernel:
        A = tv.placeholder((N,))
        first = tv.compute((N,), lambda i: A[i] + n)
        return tv.build(tv.Schedule(tv.compute((N,), lambda i: first[N - 1 - i])), [A])

    for n in range(50):
        kernel = build(-n)
    before = resident()
    for n in range(1000):
        kernel = build(n)
    built, a = resident(), np.ones(9, np.float32)
    for _ in range(1_000_000):
        kernel(a)
    print(f"Resident memory: {before:.1f} MiB; after 1,000 builds {built:.1f}; ", end="")
    print(f"after a million calls {resident():.1f}")


def main() -> None:
    parts = {each.__name__: each for each in (refusals, start_up, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(parts)}")
    names = parser.parse_args().names or parts
    os.environ["TVMFRONT_CACHE_DIR"] = os.devnull
    tv.build(*pipeline(1))  # Imports TVM.
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
