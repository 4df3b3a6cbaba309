"""The table of ATen's operators.

A translation takes an operator's arguments as PyTorch passes them. One that names `like` is told
the shape and type that PyTorch expects of its first result. Results are converted to their types
afterwards. Whatever a translation raises leaves that one node to PyTorch.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from ...ast.expr import Expr
from ...ast.tensor import Tensor
from ...base import dtypes
from ...ops.shapes import Dim
from ..common.helpers import Unsupported, cast

F = TypeVar("F", bound=Callable[..., Any])
DTYPES = {getattr(torch, name): name for name in dtypes.NAMES}


class Like(NamedTuple):
    shape: tuple[Dim, ...]
    dtype: str


class Operator(NamedTuple):
    translate: Callable[..., Any]
    takes_like: bool


OPERATORS: dict[Any, Operator] = {}


def operator(names: str) -> Callable[[F], F]:
    """A name is `add.Tensor`, or `relu` for `relu.default`. One outside ATen starts `prims::`."""

    def register(translate: F) -> F:
        takes_like = "like" in inspect.signature(translate).parameters
        for name in names.split():
            space, _, rest = name.rpartition("::")
            packet, _, overload = rest.partition(".")
            found = getattr(getattr(torch.ops, space or "aten"), packet)
            OPERATORS[getattr(found, overload or "default")] = Operator(translate, takes_like)
        return translate

    return register


def dtype_of(dtype: torch.dtype) -> str:
    if dtype not in DTYPES:
        raise Unsupported(f"{dtype} is not supported")
    return DTYPES[dtype]


def converted(x: Any, dtype: str) -> Any:
    """A tensor, an expression or a number. PyTorch's floats wrap on their way to short integers."""
    if not isinstance(x, Tensor | Expr):
        with np.errstate(over="ignore"):
            return dtypes.to_numpy(dtype).type(x)
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype) and dtypes.bits(dtype) < 32:
        x = x.astype("int32")
    return x.astype(dtype) if isinstance(x, Expr) else cast(x, dtype)


def axis_of(dim: int, x: Tensor) -> int:
    """PyTorch has checked it already."""
    return int(dim) % x.ndim
