"""Products of matrices."""

from __future__ import annotations

from typing import Any

import tvmfront as tv

from ...ast.tensor import Tensor
from ..common.helpers import cast, widened
from .table import operator


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Any:
    return a @ b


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
