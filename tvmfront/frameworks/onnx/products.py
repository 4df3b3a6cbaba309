"""Products of matrices."""

from __future__ import annotations

from typing import Any

import tvmfront as tv

from ...ast.tensor import Tensor
from ..common.helpers import cast, widened
from .quantized import fits_int32, levels_of
from .table import operator


def _in_integers(a: Tensor, b: Tensor, transposed: bool = False) -> Any:
    """The product of what they were dequantized from, if that can be scaled afterwards."""
    columns, depth = (0, 1) if transposed else (b.ndim - 1, b.ndim - 2)
    left, right = levels_of(a), levels_of(b, columns)
    if not (left and right and b.ndim == 2 and fits_int32([b.shape[depth]])):
        return None
    total = left.centred() @ (right.centred().T if transposed else right.centred())
    return total.astype("float32") * (left.scale.reshape(()) * right.scale.reshape(-1))


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Any:
    y = _in_integers(a, b)
    return a @ b if y is None else y


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    if transA or (y := _in_integers(a, b, bool(transB))) is None:
        y = widened(a.mT if transA and a.ndim > 1 else a) @ widened(b.T if transB else b)
    y = y if alpha == 1 else y * alpha
    return cast(y if c is None or not beta else y + (c if beta == 1 else c * beta), a.dtype)


@operator("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Any:
    def arranged(x: Tensor, batch: int, last: int) -> Any:
        x = x.transpose(*range(1, x.ndim - 1), 0, x.ndim - 1) if batch else x
        return x.mT if last and x.ndim > 1 else x

    return arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB) * alpha


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Any:
    return tv.einsum(equation, *operands)
