"""Kernels beside their peers. Every result is checked first, and every size is symbolic."""

import argparse
from collections.abc import Callable, Iterator

import halide as hl
import numpy as np
import torch
from harness import Race, print_table, run
from threadpoolctl import threadpool_info, threadpool_limits

import tvmfront as tv
from tvmfront import _native

rng = np.random.default_rng(0)


def matmul() -> Iterator[Race]:
    M, N, K = tv.sizes("M N K")
    A, B = tv.placeholder((M, K), name="A"), tv.placeholder((K, N), name="B")
    k = tv.reduce_axis(K)
    C = tv.compute((M, N), lambda i, j: tv.sum(A[i, k] * B[k, j], axis=k), name="C")
    kernel = tv.build(tv.schedules.matmul(tv.Schedule(C), C), [A, B])

    def race(m: int, n: int, depth: int) -> Race:
        a, b = rng.random((m, depth), np.float32), rng.random((depth, n), np.float32)
        c = np.empty((m, n), np.float32)
        np.testing.assert_allclose(kernel(a, b), a @ b, rtol=1e-4)
        ours, theirs = lambda: kernel(a, b, out=c), lambda: np.matmul(a, b, out=c)
        return Race(f"float32 matmul {m}x{n}x{depth}", "NumPy (OpenBLAS)", ours, theirs, 0.9)

    yield race(1024, 1024, 1024)
    yield race(1021, 1031, 1033)


def halide_blur(image: np.ndarray, out: np.ndarray, band: int, tiled: bool) -> Callable[[], object]:
    source = hl.ImageParam(hl.UInt(16), 2)
    x, y, xi, yi = (hl.Var(name) for name in ("x", "y", "xi", "yi"))
    edge, across, blurred = hl.BoundaryConditions.repeat_edge(source), hl.Func(), hl.Func()
    across[x, y] = (edge[x - 1, y] + edge[x, y] + edge[x + 1, y]) / 3
    blurred[x, y] = (across[x, y - 1] + across[x, y] + across[x, y + 1]) / 3
    target = hl.get_host_target()
    lanes = target.natural_vector_size(hl.UInt(16))
    if tiled:
        blurred.tile(x, y, xi, yi, 256, band).vectorize(xi, lanes).parallel(y)
        across.compute_at(blurred, x).vectorize(x, lanes)
    else:
        blurred.split(y, y, yi, band).parallel(y).vectorize(x, lanes)
        across.store_at(blurred, y).compute_at(blurred, yi).vectorize(x, lanes)
    compiled = blurred.compile_to_callable([source], target)
    given, result = hl.Buffer(image), hl.Buffer(out)
    return lambda: compiled(given, result)


def blur() -> Iterator[Race]:
    H, W = tv.sizes("H W")
    image = tv.placeholder((H, W), "uint16", name="image")
    a = tv.extend(image, "edge")
    across = tv.compute((H, W), lambda y, x: (a[y, x - 1] + a[y, x] + a[y, x + 1]) // 3)
    b = tv.extend(across, "edge")
    blurred = tv.compute((H, W), lambda y, x: (b[y - 1, x] + b[y, x] + b[y + 1, x]) // 3)
    kernel = tv.build(tv.schedules.stencil(tv.Schedule(blurred), blurred), [image])

    data = rng.integers(0, 2**14, (2001, 3001), np.uint16)
    out = np.empty_like(data)
    expected = tv.evaluate(blurred, [image])(data)
    np.testing.assert_array_equal(kernel(data), expected)
    races = []
    for band, tiled in ((8, False), (32, False), (128, False), (32, True)):
        theirs = halide_blur(data, out, band, tiled)
        out[:] = 0
        theirs()
        np.testing.assert_array_equal(out, expected)
        peer = "Halide, best of 4 hand schedules"
        races.append(
            Race("uint16 3x3 blur 2001x3001", peer, lambda: kernel(data, out=out), theirs, 1.0)
        )
    yield min(races, key=lambda race: run(race, 2)[1])


def softmax() -> Iterator[Race]:
    M, N = tv.sizes("M N")
    X = tv.placeholder((M, N), name="X")
    k = tv.reduce_axis(N)
    E = tv.compute((M, N), lambda i, j: tv.exp(X[i, j] - tv.max(X[i, k], axis=k)), name="E")
    Y = tv.compute((M, N), lambda i, j: E[i, j] * (1 / tv.sum(E[i, k], axis=k)), name="Y")
    kernel = tv.build(tv.schedules.row_reduction(tv.Schedule(Y), Y), [X])

    x, y = (
        torch.from_numpy(rng.standard_normal((4096, 1000), np.float32)).clone(),
        torch.empty(4096, 1000),
    )
    given, out = x.numpy(), y.numpy()
    np.testing.assert_allclose(kernel(given), torch.softmax(x, 1), rtol=1e-5)
    ours, theirs = lambda: kernel(given, out=out), lambda: torch.softmax(x, 1, out=y)
    yield Race("float32 row softmax 4096x1000", "PyTorch", ours, theirs, 1.0)


def call() -> Iterator[Race]:
    N = tv.size("N")
    A, B = tv.placeholder((N,), name="A"), tv.placeholder((N,), name="B")
    kernel, add = tv.build(tv.compute((N,), lambda i: A[i] + B[i]), [A, B]), np.add
    a, b, c = (rng.random(16, np.float32) for _ in range(3))
    np.testing.assert_array_equal(kernel(a, b), a + b)
    ours, theirs = lambda: kernel(a, b, out=c), lambda: add(a, b, out=c)
    yield Race("one call on 16 elements", "np.add", ours, theirs, 1.0, batch=2000)


def main() -> None:
    workloads = {each.__name__: each for each in (matmul, blur, softmax, call)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(workloads)}")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()

    threads = _native.thread_count()
    threadpool_limits(threads)
    torch.set_num_threads(threads)
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    print(f"{threads} threads, {tv.Target.host().vector_bytes * 8}-bit vectors, ", end="")
    print(f"{blas['internal_api']} {blas['version']} for {blas.get('architecture')}\n")
    print_table(
        (r for name in options.names or workloads for r in workloads[name]()), options.rounds
    )


if __name__ == "__main__":
    main()
