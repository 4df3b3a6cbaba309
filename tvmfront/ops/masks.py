"""What a boolean mask selects. Its length depends on data, so it stays where it is, with the mask.

    x[m] ** 2          is x ** 2, with m
    x[m].sum()         is x.sum(where=m)
    y[m] = x[m] ** 2   is y[...] = np.where(m, x ** 2, y)

Only where two different masks meet, or a mask and a plain vector, are elements counted and moved.
`masked_items.py` makes a selection from a key, and `masked_functions.py` has NumPy's functions.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from copy import copy as shallow_copy
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..ast import functions, reductions
from ..ast.compute import scatter
from ..ast.expr import Expr, as_expr
from ..ast.tensor import Tensor
from ..base.errors import DefinitionError, user_location
from . import indexing, shapes, writes
from .arranging import reshape
from .complexes import Complex, is_complex
from .compounds import Compound
from .creating import asarray
from .elementwise import as_tensor, at, checked, is_whole, made
from .likeness import are_equal


class _Census(NamedTuple):
    total: Expr
    # Each selected element's place among those; and for each such place, its flat position.
    ranks: Tensor
    sources: Tensor


def _census_of(mask: Tensor) -> _Census:
    """Made with the selection, so that no loop that uses it later has to make it again."""
    table, mask = writes.active.get(), as_tensor(mask)
    known = table.censuses if table else {}
    if mask not in known:
        ranks, flat = mask.cumsum() - 1, reshape(mask, -1)
        k = reductions.reduce_axis(flat.shape[0])
        place, own = functions.maximum(at(ranks, [k]), 0), functions.where(at(flat, [k]), k, 0)
        sources: Any = np.maximum(scatter(flat.shape, [place], own, k, "max"), 0)
        known[mask] = _Census(as_expr(mask.sum()), reshape(ranks, mask.shape), sources)
    return known[mask]  # type: ignore[no-any-return]


class Masked(Compound):
    """From `axis` on, `values` has the dimensions of `mask`, which stand for one."""

    def __init__(self, values: Any, mask: Tensor, axis: int = 0) -> None:
        self._values, self._mask, self._axis = values, mask, axis
        if isinstance(mask, Tensor) and not mask._op.captured:
            self._census = _census_of(mask)

    @property
    def _after(self) -> int:
        return int(self._values.ndim - self._axis - self._mask.ndim)

    @property
    def _where(self) -> Any:
        return self._mask[(..., *[None] * self._after)]

    def _with(self, values: Any) -> Masked:
        """The rest become 1, so that no NaN of theirs reaches a gradient."""
        values = np.where(self._where, values, True)
        return Masked(values, self._mask, values.ndim - self._after - self._mask.ndim)

    def _with_imaginary(self, imag: Masked) -> Masked:
        return Masked(Complex(self._values, imag._values), self._mask, self._axis)

    @functools.cached_property
    def _census(self) -> _Census:
        return _census_of(self._mask)

    @property
    def _count(self) -> Expr:
        return as_expr(self._mask.sum()) if self._mask._op.captured else self._census.total

    _ranks = property(lambda self: self._census.ranks)

    def _packed(self, index: Any = None) -> Any:
        """The selected elements first, along one dimension; or those of them at `index`."""
        before, sources = self._values.shape[: self._axis], self._census.sources
        after = self._values.shape[self._axis + self._mask.ndim :]
        values = self._values.reshape([*before, *sources.shape, *after])
        return values.take(sources if index is None else sources.take(index), self._axis)

    dtype = property(lambda self: self._values.dtype)
    real = property(lambda self: Masked(self._values.real, self._mask, self._axis))
    imag = property(lambda self: Masked(self._values.imag, self._mask, self._axis))

    @property
    def shape(self) -> tuple[Any, ...]:
        dims = self._values.shape
        return *dims[: self._axis], self._count, *dims[self._axis + self._mask.ndim :]

    @property
    def ndim(self) -> int:
        return self._axis + 1 + self._after

    def astype(self, dtype: object, copy: bool = True) -> Masked:
        return Masked(self._values.astype(dtype), self._mask, self._axis)

    def _updated(self, result: Masked, name: str) -> Masked:
        if not np.can_cast(np.dtype(result.dtype), np.dtype(self.dtype), "same_kind"):
            raise DefinitionError(f"cannot {name} in place: {result.dtype} is not {self.dtype}")
        self[...] = result
        return self

    def __getitem__(self, key: Any) -> Any:
        items = indexing.spelled_out(self, key if isinstance(key, tuple) else (key,))
        place = [n for n, item in enumerate(items) if item is not None][self._axis]
        before, own, after = items[:place], items[place], items[place + 1 :]
        picks = [item for item in items if not isinstance(item, slice | None)]
        for item in (x for x in (*before, *after) if is_whole(x) or isinstance(x, Masked)):
            if len(picks) > 1 or has_a_mask([item]) or np.ndim(item) != 1:
                self._as_expr()
        axis = sum(isinstance(item, slice | None) or is_whole(item) for item in before)
        values = self._values[(*before, *[slice(None)] * self._mask.ndim, *after)]
        rest, line = shallow_copy(self), Masked(self._mask, self._mask)
        rest._values, rest._axis = values, axis  # With the census, which may be from before a loop.
        if isinstance(own, slice) and own.step in (None, 1):
            ends = [(own.start, np.greater_equal), (own.stop, np.less)]
            tests = [f(self._ranks, self._from_end(x)) for x, f in ends if x is not None]
            return Masked(values, functools.reduce(operator.and_, tests, self._mask), axis)
        if isinstance(own, Masked) or indexing.is_mask(own):
            if own.dtype != "bool":
                return rest._packed()[(*[slice(None)] * axis, self._from_end(own))]
            return Masked(values, self._mask & lined_up(own, line), axis)
        if isinstance(own, slice):
            self._as_expr()
        index = self._from_end(as_tensor(own))
        outside = ((index < 0) | (index >= self._count)).sum()
        index = checked(index, outside, "indices beyond what is selected", "indexing")
        return rest._packed(index)

    def _from_end(self, index: Any) -> Any:
        return np.where(asarray(index) < 0, index + self._count, index)

    def __setitem__(self, key: Any, value: object) -> None:
        if self.ndim > 1 and not indexing.takes_all(key):
            self._as_expr()
        part = self[key if not indexing.takes_all(key) else slice(None)]
        if not isinstance(part, Masked):
            self._as_expr()
        new = asarray(lined_up(value, part), self.dtype)
        self._values = np.where(part._where, new, self._values)

    def _as_expr(self, *_: object) -> NoReturn:
        raise DefinitionError(
            f"the length of what a mask selects depends on data (used at {user_location()}), so it "
            "can only be computed with, reduced, assigned or returned; use .size for its length, "
            "or np.where(mask, x, fill)"
        )

    __len__ = __bool__ = __iter__ = _as_expr

    def _as_tree(self) -> tuple[tuple[int], tuple[Any, Any]]:
        return (self._axis,), (self._values, self._mask)

    @staticmethod
    def _from_tree(keys: tuple[int], parts: tuple[Any, Any]) -> Any:
        (axis,), (values, mask) = keys, parts
        if isinstance(mask, Tensor | int):
            return Masked(values, mask, axis)  # type: ignore[arg-type]
        key: Any = (*[slice(None)] * axis, np.asarray(mask))
        return np.asarray(values)[key]

    def _in_memory(self) -> Masked:
        values = self._values._in_memory() if is_complex(self._values) else self._values
        return Masked(values, self._mask, self._axis)

    def __repr__(self) -> str:
        return f"<what {self._mask.name} selects of {self._values!r}>"


def lined_up(operand: Any, model: Masked) -> Any:
    """An operand, with its elements where those of `model` are."""
    if not (is_whole(operand) or isinstance(operand, Compound)):
        return operand
    if isinstance(operand, Masked):
        if operand._after != model._after:
            operand._as_expr()
        if are_equal(operand._mask, model._mask):
            return operand._values
        values, length, axis = operand._packed(), operand._count, operand._axis
    else:
        values = asarray(operand)
        if (axis := values.ndim - model._after - 1) < 0:
            return values
        if shapes.turns_out_one(length := values.shape[axis]):
            return values[(*[slice(None)] * axis, *[None] * (model._mask.ndim - 1))]
    ranks = checked(
        model._ranks, abs(length - model._count), "elements too many or too few", "a selection"
    )
    # One more element, so that even an empty tensor has one for what is not selected.
    padded = np.pad(values, [(0, int(n == axis)) for n in range(values.ndim)])
    return padded.take(np.where(model._mask, ranks, 0), axis)


def has_a_mask(key: Sequence[object]) -> bool:
    return any(isinstance(item, Masked) or indexing.is_mask(item) for item in key)


def at_full_length(x: Any) -> Any:
    """A tensor with one length from data, as the start of one that is as long as it can be."""
    axes = [n for n, dim in enumerate(x.shape) if shapes.varies(dim)] if type(x) is Tensor else []
    if len(axes) != 1 or (most := shapes.at_most(length := x.shape[axes[0]])) is None:
        return x
    tensor, (axis,) = as_tensor(x), axes
    shape = [*x.shape[:axis], most, *x.shape[axis + 1 :]]
    values = made(shape, lambda i: functions.where(i[axis] < length, at(tensor, i), False), x.name)
    return Masked(values, made([most], lambda i: i[0] < length, "filled"), axis)


def first_masked(values: Sequence[object]) -> Masked | None:
    return next((x for x in values if isinstance(x, Masked)), None)
