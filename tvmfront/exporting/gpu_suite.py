"""The kernels that `tvmfront pack` takes by default. None has a schedule.

Between them they have each form that the automatic scheduler knows, and use all that a back end
has. `PEERS` in checker.py says what each must give.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..ast.compute import compute, scatter
from ..ast.expr import scalar, sizes
from ..ast.extend import extend
from ..ast.reductions import reduce_axis
from ..ast.signature import Signature
from ..ast.tensor import Tensor, placeholder
from ..ops import functions, networks, reductions
from ..ops.arranging import transpose
from ..ops.products import matmul
from ..scheduling.variants import Recipe

# Odd, so that every tile has a tail.
CHECKED_SIZES = {"B": 2, "M": 67, "N": 131, "K": 45, "L": 100_003}


class Standard(NamedTuple):
    output: Tensor
    inputs: list[Any]
    # Its schedule is steered to these.
    timed_sizes: dict[str, int]
    checked_sizes: dict[str, int] = CHECKED_SIZES
    # Its entry in `PEERS`, if that is not its name.
    peer: str | None = None

    @property
    def signature(self) -> Signature:
        return Signature([self.output], self.inputs)

    def recipe(self, name: str) -> Recipe:
        usual = {size.name: self.timed_sizes[size.name] for size in self.signature.sizes}
        return Recipe(name, self.signature, [], sizes=usual)


def lesson(output: Tensor, inputs: list[Any]) -> Standard:
    """One of the lessons on Hopper, which are saxpy and products. TMA needs aligned rows."""
    checked = {"M": 130, "N": 136, "K": 360}
    if len(inputs) == 3:
        return Standard(output, inputs, {"N": 1 << 24}, checked, "axpy")
    return Standard(output, inputs, dict.fromkeys("MNK", 4096), checked, "matmul")


def standard_kernels() -> dict[str, Standard]:
    B, M, N, K, L = sizes("B M N K L")
    alpha = scalar("alpha", "float32")
    x, y = placeholder((L,), name="x"), placeholder((L,), name="y")
    half, double = placeholder((L,), "float16", name="x"), placeholder((L,), "float64", name="x")
    X, image = placeholder((M, N), name="X"), placeholder((M, N), "uint8", name="image")
    row, column = placeholder((N,), name="row"), placeholder((M,), name="column")
    points, short = placeholder((L, 3), name="X"), placeholder((M, 32), name="X")
    labels = placeholder((L,), "int32", name="labels")
    rows = placeholder((K,), "int32", name="rows")
    n, edged = reduce_axis(L, name="n"), extend(image, "edge")
    window = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)]
    blur = compute((M, N), lambda i, j: sum(edged[i + dy, j + dx] for dy, dx in window))
    counts = scatter((16,), (labels[n],), (labels[n] >= 0).astype("int32"), axis=[n], op="add")
    long, square = {"L": 1 << 24}, {"M": 4096, "N": 4096, "K": 4096}

    def product(dtype: str) -> Standard:
        left, right = placeholder((M, K), dtype, "A"), placeholder((K, N), dtype, "B")
        return Standard(matmul(left, right), [left, right], square)

    def attention(dtype: str) -> Standard:
        q, k, v = (placeholder((B, n, 64), dtype, x) for x, n in zip("qkv", (M, N, N), strict=True))
        scores = matmul(q, transpose(k, (0, 2, 1))) * 0.125
        return Standard(
            matmul(networks.softmax(scores), v), [q, k, v], {"B": 32, "M": 1024, "N": 1024}
        )

    return {
        "axpy": Standard(compute((L,), lambda i: alpha * x[i] + y[i]), [alpha, x, y], long),
        "tanh_float16": Standard(functions.tanh(half), [half], long),
        "sin_float64": Standard(functions.sin(double), [double], {"L": 1 << 22}),
        "add_bias": Standard(X + row, [X, row], square),
        "transpose": Standard(transpose(X), [X], square),
        "total": Standard(reductions.sum(x), [x], long),
        "mean": Standard(reductions.mean(X), [X], square),
        "row_sums": Standard(reductions.sum(X, axis=1), [X], square),
        "argmax": Standard(reductions.argmax(X, axis=1), [X], square),
        "column_sums": Standard(reductions.sum(X, axis=0), [X], square),
        "narrow_sums": Standard(reductions.sum(points, axis=0), [points], {"L": 1 << 22}),
        "vector_matrix": Standard(matmul(column, X), [column, X], square),
        "softmax": Standard(networks.softmax(X), [X], square),
        "softmax_short": Standard(networks.softmax(short), [short], {"M": 1 << 19}),
        "layer_norm": Standard(networks.layer_norm(X), [X], square),
        "cumsum": Standard(reductions.cumsum(X, axis=0), [X], square),
        "cumsum_rows": Standard(reductions.cumsum(X, axis=1), [X], square),
        "cumsum_long": Standard(reductions.cumsum(x), [x], long),
        "matmul": product("float32"),
        "matmul_float16": product("float16"),
        "matmul_bfloat16": product("bfloat16"),
        "attention": attention("float32"),
        "attention_float16": attention("float16"),
        "blur": Standard(blur, [image], square),
        "histogram": Standard(counts, [labels], long),
        "gather": Standard(compute((K, N), lambda k, j: X[rows[k], j]), [X, rows], square),
    }
