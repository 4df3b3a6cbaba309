"""The kernels that `tvmfront pack` takes by default. Between them they use all that a back end has:
shared memory, barriers, reductions across threads, atomics, checked indices, and narrow and wide
types. `PEERS` in checker.py says what each must give."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..ast.compute import compute, scatter
from ..ast.expr import scalar, sizes
from ..ast.extend import extend
from ..ast.reductions import reduce_axis
from ..ast.tensor import placeholder
from ..ops import functions, networks, reductions
from ..ops.arranging import transpose
from ..ops.products import matmul

# Odd, so that every tile has a tail.
CHECKED_SIZES = {"M": 67, "N": 131, "K": 45, "L": 100_003}


class Standard(NamedTuple):
    program: tuple[Any, list[Any]]
    timed_sizes: dict[str, int]


def standard_kernels() -> dict[str, Standard]:
    M, N, K, L = sizes("M N K L")
    alpha = scalar("alpha", "float32")
    x, y = placeholder((L,), name="x"), placeholder((L,), name="y")
    half, double = placeholder((L,), "float16", name="x"), placeholder((L,), "float64", name="x")
    A, B = placeholder((M, K), name="A"), placeholder((K, N), name="B")
    X, image = placeholder((M, N), name="X"), placeholder((M, N), "uint8", name="image")
    labels = placeholder((L,), "int32", name="labels")
    rows = placeholder((K,), "int32", name="rows")
    n, edged = reduce_axis(L, name="n"), extend(image, "edge")
    window = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)]
    blur = compute((M, N), lambda i, j: sum(edged[i + dy, j + dx] for dy, dx in window))
    counts = scatter((16,), (labels[n],), (labels[n] >= 0).astype("int32"), axis=[n], op="add")
    long, square = {"L": 1 << 24}, {"M": 4096, "N": 4096, "K": 4096}
    return {
        "axpy": Standard((compute((L,), lambda i: alpha * x[i] + y[i]), [alpha, x, y]), long),
        "matmul": Standard((matmul(A, B), [A, B]), dict.fromkeys("MNK", 2048)),
        "softmax": Standard((networks.softmax(X), [X]), square),
        "total": Standard((reductions.sum(x), [x]), long),
        "argmax": Standard((reductions.argmax(X, axis=1), [X]), square),
        "transpose": Standard((transpose(X), [X]), square),
        "cumsum": Standard((reductions.cumsum(X, axis=0), [X]), square),
        "blur": Standard((blur, [image]), square),
        "histogram": Standard((counts, [labels]), long),
        "gather": Standard((compute((K, N), lambda k, j: X[rows[k], j]), [X, rows]), square),
        "tanh_float16": Standard((functions.tanh(half), [half]), long),
        "sin_float64": Standard((functions.sin(double), [double]), {"L": 1 << 22}),
    }
