"""Exported libraries beside built kernels: their speed, their size, and how long exporting takes.

An exported kernel is called through its C entry, on its own runtime and threads.
"""

import ctypes
import os
import sys
import tempfile
import time
from functools import partial

import numpy as np
from harness import Race, print_table

import tvmfront as tv

M, N, K = tv.sizes("M N K")
A, B = tv.placeholder((M, K), name="A"), tv.placeholder((K, N), name="B")
X, Y = tv.placeholder((N,), name="X"), tv.placeholder((N,), name="Y")
ADD, MATMUL = (X + Y, [X, Y]), (A @ B, [A, B])


def race(work: str, program: tuple, shapes: list, sizes: list[int], folder: str) -> Race:
    kernel = tv.build(*program, name="run")
    kernel.export(path := os.path.join(folder, f"lib{len(os.listdir(folder))}.so"))
    rng = np.random.default_rng(0)
    pairs = zip(shapes, program[1], strict=True)
    inputs = [(rng.random(shape) * 9).astype(str(x.dtype)) for shape, x in pairs]
    expected = kernel(*inputs)
    out = np.empty_like(expected)
    pointers = [ctypes.c_void_p(x.ctypes.data) for x in (*inputs, out)]
    exported = partial(ctypes.CDLL(path).run, *pointers, *map(ctypes.c_int64, sizes))
    assert exported() == 0 and np.array_equal(out, expected)
    return Race(work, "Built", exported, partial(kernel, *inputs, out=out), 0.97)


def races(folder: str):
    image = tv.placeholder((M, N), "uint16", name="image")
    edged = tv.extend(image, "edge")
    window = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)]
    blur = tv.compute((M, N), lambda y, x: sum(edged[y + dy, x + dx] for dy, dx in window))
    yield race("matmul, 512³", MATMUL, [(512, 512)] * 2, [512] * 3, folder)
    yield race("softmax, 1024x1000", (tv.softmax(A), [A]), [(1024, 1000)], [1024, 1000], folder)
    yield race("uint16 blur, 1001x1501", (blur, [image]), [(1001, 1501)], [1001, 1501], folder)


def print_sizes(folder: str) -> None:
    x, w = tv.placeholder((1, 64), name="x"), tv.placeholder((64, 10), name="w")
    layer = tv.softmax(x @ w), [x, w]
    print("| Kernel | Target | File | Size | Export |\n" + "|---" * 5 + "|")
    for name, program, target, file in [
        ("add", ADD, "x86-64-v3", "libk.so"),
        ("matmul", MATMUL, "x86-64-v3", "libk.so"),
        ("matmul", MATMUL, "x86-64", "libk.so"),
        ("matmul", MATMUL, "aarch64", "libk.so"),
        ("matmul", MATMUL, "wasm32", "k.wasm"),
        ("matmul", MATMUL, "opencl-1.2", "libk.so"),
        ("matmul", MATMUL, "vulkan-1.2", "libk.so"),
        ("matmul", MATMUL, "sm_80", "libk.so"),
        ("64x10 layer and softmax", layer, "cortex-m4f", "libk.a"),
    ]:
        seconds, path = [], os.path.join(folder, file)
        for _ in range(2):  # The first may also import TVM, and compile the runtime.
            start = time.perf_counter()
            tv.export(program, path, target)
            seconds.append(time.perf_counter() - start)
        size, times = (
            f"{os.path.getsize(path) / 1000:.0f} KB",
            "{1:.1f} s ({0:.1f})".format(*seconds),
        )
        print("| " + " | ".join((name, target, file, size, times)) + " |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as libraries:
        os.environ["TVMFRONT_CACHE_DIR"] = cache
        print_sizes(libraries)
        print()
        print_table(races(libraries), rounds=int(sys.argv[1]) if sys.argv[1:] else 25)
