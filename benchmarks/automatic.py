"""With no schedule written: beside the hand schedules, beside `jax.jit`, and the cost of asking."""

import argparse
import statistics
import time
import timeit
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from harness import Race, print_table

import tvmfront as tv
from tvmfront.base.units import duration

rng = np.random.default_rng(0)
M, N, K = tv.sizes("M N K")


def beside_by_hand(
    work: str, s: tv.Schedule, inputs: list, whole: Callable, arrays: list
) -> Iterator[Race]:
    """The same definition with no schedule, then the same work on whole tensors under `tv.jit`."""
    by_hand, automatic, jitted = tv.build(s, inputs), tv.build(s.outputs, inputs), tv.jit(whole)
    out = by_hand(*arrays)
    for how, kernel in ("tv.build", automatic), ("tv.jit", jitted):
        np.testing.assert_allclose(kernel(*arrays), by_hand(*arrays), rtol=1e-4)
        ours, theirs = lambda k=kernel: k(*arrays, out=out), lambda: by_hand(*arrays, out=out)
        yield Race(f"{work}, {how}", "the hand schedule", ours, theirs, 0.95)


def matmul() -> Iterator[Race]:
    A, B, k = tv.placeholder((M, K)), tv.placeholder((K, N)), tv.reduce_axis(K)
    C = tv.compute((M, N), lambda i, j: tv.sum(A[i, k] * B[k, j], axis=k))
    s, lanes = tv.Schedule(C), 2 * tv.Target.host().lanes("float32")
    io, jo, ii, ji = s[C].tile(*s[C].axes, 6, lanes)
    block, io = s[C].split(io, 10)
    ko, ki = s[C].split(k, 256)
    s[C].reorder(block, ko, jo, io, ki, ii, ji)
    s[C].accumulate_at(io)
    s[C].unroll(ii)
    s[C].vectorize(ji)
    s[C].parallel(block)
    rows, panels = s[s.cache_read(A, "local", [C])], s[s.cache_read(B, "global", [C])]
    rows.compute_at(C, ko)
    rows.vectorize(rows.axes[1])
    panels.layout(lambda k, j: (k // 256, j // lanes, k % 256, j % lanes))
    band, _, _, column = panels.tile(*panels.axes, 16, lanes)
    panels.vectorize(column)
    panels.parallel(band)
    arrays = [rng.random(shape, np.float32) for shape in ((1021, 1033), (1033, 1031))]
    return beside_by_hand("matmul 1021x1031x1033", s, [A, B], lambda a, b: a @ b, arrays)


def blur() -> Iterator[Race]:
    def stages(image: tv.Tensor) -> tuple[tv.Tensor, tv.Tensor]:
        a = tv.extend(image, "edge")
        across = tv.compute(image.shape, lambda y, x: (a[y, x - 1] + a[y, x] + a[y, x + 1]) // 3)
        b = tv.extend(across, "edge")
        return across, tv.compute(
            image.shape, lambda y, x: (b[y - 1, x] + b[y, x] + b[y + 1, x]) // 3
        )

    def whole(image: tv.Tensor) -> tv.Tensor:
        a = np.pad(image, ((0, 0), (1, 1)), "edge")
        b = np.pad((a[:, :-2] + a[:, 1:-1] + a[:, 2:]) // 3, ((1, 1), (0, 0)), "edge")
        return (b[:-2] + b[1:-1] + b[2:]) // 3

    image = tv.placeholder((M, N), "uint16")
    across, out = stages(image)
    s = tv.Schedule(out)
    band, row = s[out].split("y", 32)
    s[out].parallel(band)
    s[across].compute_at(out, row)
    s[across].store_at(out, band)
    for stage in across, out:
        s[stage].vectorize("x")
    arrays = [rng.integers(0, 2**14, (2001, 3001), np.uint16)]
    return beside_by_hand("uint16 blur 2001x3001", s, [image], whole, arrays)


def softmax() -> Iterator[Race]:
    X, k = tv.placeholder((M, N)), tv.reduce_axis(N)
    E = tv.compute((M, N), lambda i, j: tv.exp(X[i, j] - tv.max(X[i, k], axis=k)))
    Y = tv.compute((M, N), lambda i, j: E[i, j] * (1 / tv.sum(E[i, k], axis=k)))
    s = tv.Schedule(Y)
    s[Y].parallel("i")
    for stage in s.stages:
        if stage is not s[Y]:
            stage.compute_at(Y, "i")
        stage.vectorize(stage.split(stage.loops[-1], 4 * tv.Target.host().lanes("float32"))[1])
    arrays = [rng.standard_normal((4096, 1000), np.float32)]
    return beside_by_hand("softmax 4096x1000", s, [X], lambda x: tv.softmax(x), arrays)


def chain() -> Iterator[Race]:
    ours = tv.jit(lambda u, v: np.tanh(u) * v + np.exp(-u * u))
    theirs = jax.jit(lambda u, v: jnp.tanh(u) * v + jnp.exp(-u * u))
    u, v = (rng.standard_normal(4_000_000, np.float32) for _ in range(2))
    own_u, own_v = jnp.asarray(u), jnp.asarray(v)
    np.testing.assert_allclose(ours(u, v), theirs(own_u, own_v), atol=1e-5)
    calls = lambda: ours(u, v), lambda: theirs(own_u, own_v).block_until_ready()
    yield Race(
        "`tanh(u) * v + exp(-u * u)`, 4 million floats", f"jax.jit {jax.__version__}", *calls, 1.0
    )


def call() -> Iterator[Race]:
    A, B = tv.placeholder((N,)), tv.placeholder((N,))
    kernel, add = tv.build(A + B, [A, B]), np.add
    a, b, c = (rng.random(16, np.float32) for _ in range(3))
    np.testing.assert_array_equal(kernel(a, b), a + b)
    ours, theirs = lambda: kernel(a, b, out=c), lambda: add(a, b, out=c)
    yield Race("one call of a kernel on 16 elements", "np.add", ours, theirs, 1.0, batch=2000)


def overheads() -> None:
    a, b, out = (np.ones((4, 4), np.float32) for _ in range(3))
    f, columns = tv.jit(lambda x, y, scale: x + y * scale), a.T
    calls = {
        "allocating its output": lambda: f(a, b, 2.0),
        "with `out=`": lambda: f(a, b, 2.0, out=out),
        "with a transposed input": lambda: f(columns, b, 2.0),
    }
    print("\n| What | Time |\n|---|---|")
    for name, call in calls.items():
        call()
        seconds = statistics.median(timeit.repeat(call, number=5000, repeat=21)) / 5000
        print(f"| A whole cached `tv.jit` call on 16 elements, {name} | {duration(seconds)} |")

    x = tv.placeholder((M, N))
    while len(tv.Schedule(x + 0).stages) <= 20:
        x = tv.softmax(tv.tanh(x @ tv.placeholder((N, N)) + 1))
    times = []
    for _ in range(9):
        start = time.perf_counter()
        tv.schedules.default(x)
        times.append(time.perf_counter() - start)
    stages, typical = len(tv.Schedule(x).stages), duration(statistics.median(times))
    print(f"| Scheduling {stages} stages of matmul, tanh and softmax | {typical} |")


def main() -> None:
    workloads = {each.__name__: each for each in (matmul, blur, softmax, chain, call)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(workloads)}")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    races = (race for name in options.names or workloads for race in workloads[name]())
    print_table(races, options.rounds)
    overheads()


if __name__ == "__main__":
    main()
