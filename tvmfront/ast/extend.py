"""Tensors that can be read outside their shape."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..base.errors import DefinitionError, describe, listing
from . import functions
from .expr import Expr, ExprLike, as_expr, convert
from .table import Op
from .tensor import Indexable, Tensor

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


class Extended(Indexable):
    """A view of a tensor that is readable at any index. It is not a stage and takes no memory."""

    def __init__(self, tensor: Tensor, mode: str, value: Expr) -> None:
        self._op, self._dtype, self._name = tensor._op, tensor.dtype, tensor.name
        self._tensor, self._mode, self._value = tensor, mode, value

    def __getitem__(self, key: ExprLike | tuple[ExprLike, ...]) -> Expr:
        return self._read_beyond(self._indices(key), [True] * self.ndim)

    def _read_beyond(self, indices: Sequence[Expr], beyond: Sequence[bool]) -> Expr:
        """`beyond` says which indices may be outside the shape."""
        pairs = list(zip(indices, self._op.shape, beyond, strict=True))
        if self._mode == "constant":
            tests = [(index >= 0) & (index < extent) for index, extent, out in pairs if out]
            inside = functools.reduce(Expr.__and__, tests, as_expr(True))
            return functions.where(inside, self._tensor._read(indices), self._value)
        return self._tensor._read(
            [Expr(Op.named(self._mode), "int64", (i, n)) if out else i for i, n, out in pairs]
        )


def extend(tensor: Tensor, mode: str, value: ExprLike = 0) -> Extended:
    """`tensor`, readable at any index, negative ones too, with the borders of `np.pad`.

    `mode` is "constant" (which reads as `value` outside), "edge", "reflect", "symmetric" or "wrap".
    """
    if not isinstance(tensor, Tensor):
        raise DefinitionError(f"extend takes a tensor, not {describe(tensor)}")
    if not isinstance(mode, str) or mode not in MODES:
        raise DefinitionError(f"{describe(mode)} is not a border mode; use {listing(MODES)}")
    return Extended(tensor, mode, convert(as_expr(value), tensor.dtype))
