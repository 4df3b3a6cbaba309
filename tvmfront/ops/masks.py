"""What a boolean mask selects. Its length depends on data, so it stays where it is, with the mask.

    x[m] ** 2          is x ** 2, with m
    x[m].sum()         is x.sum(where=m)
    y[m] = x[m] ** 2   is y[...] = np.where(m, x ** 2, y)

Only where two different masks meet, or a mask and a plain vector, are elements counted and moved.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from copy import copy as shallow_copy
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..ast import functions, reductions
from ..ast.compute import scatter
from ..ast.expr import Expr, Variable, as_expr
from ..ast.table import Op
from ..ast.tensor import Operation, Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, user_location
from . import indexing, numerics, shapes, writes
from .arranging import broadcast_to, reshape
from .complexes import Complex, is_complex
from .compounds import Compound
from .creating import arange, asarray, indices
from .elementwise import as_tensor, at, checked, copy, full, is_whole, made
from .sorting import argsort, searchsorted, sort

_Function = Callable[..., Any]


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
            return Masked(values, self._mask & _lined_up(own, line), axis)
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
        new = asarray(_lined_up(value, part), self.dtype)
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


def _are_equal(first: Tensor, second: Tensor) -> bool:
    """Whether they were written alike, as the two masks in `x[x > 0] = -x[x > 0]` are."""
    pending: list[tuple[Any, Any]] = [(first._read_defined(()), second._read_defined(()))]
    paired: dict[Any, Any] = {}
    while pending:
        a, b = pending.pop()
        if a is b or paired.get(a) is b:
            continue
        paired[a] = b
        if isinstance(a, Operation):
            if not a.kind == b.kind == "compute" or (a.types, len(a.shape)) != (
                b.types,
                len(b.shape),
            ):
                return False
            paired |= zip(a.axes, b.axes, strict=True)
            pending += zip((*a.shape, *a.values), (*b.shape, *b.values), strict=True)
            continue
        if isinstance(a, Variable) or _outline(a) != _outline(b):
            return False
        if a._op is Op.REDUCE:
            paired |= zip(a._attr.axes, b._attr.axes, strict=True)
        pending += [(_source(a)._op, _source(b)._op)] if a._op is Op.READ else []
        pending += zip(a._args, b._args, strict=True)
    return True


def _source(read: Expr) -> Tensor:
    """The tensor that it reads, or the one that this is only a copy of."""
    tensor: Tensor = read._attr
    op, value = tensor._op, tensor._op.values[tensor._position :][:1]
    is_copy = op.name == "copy" and value and value[0]._op is Op.READ
    is_copy = is_copy and list(map(id, value[0]._args)) == list(map(id, op.axes))
    return _source(value[0]) if is_copy else tensor


def _outline(node: Expr) -> object:
    detail = _source(node)._position if node._op is Op.READ else node._attr
    if node._op is Op.REDUCE:
        reducer = node._attr.reducer
        detail = reducer.name if reducer.name in ("sum", "prod", "max", "min") else id(reducer)
    return node._op, node._dtype, len(node._args), repr(detail)


def _lined_up(operand: Any, model: Masked) -> Any:
    """An operand, with its elements where those of `model` are."""
    if not (is_whole(operand) or isinstance(operand, Compound)):
        return operand
    if isinstance(operand, Masked):
        if operand._after != model._after:
            operand._as_expr()
        if _are_equal(operand._mask, model._mask):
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


def selected(x: Any, key: Sequence[Any]) -> Any:
    """`x[key]`, for a key that `has_a_mask`."""
    if (model := _first_masked(key)) is None:
        if (plain := _with_positions(key)) is not None:
            return x[plain]
        whole, mask, axis = indexing.around_mask(x, key)
        return Masked(whole, copy(mask), axis)._with(whole)
    if model.dtype == "bool" or model.ndim > 1:
        model._as_expr()
    safe = [
        np.where(model._mask, _lined_up(item, model), 0)
        if is_whole(item) or isinstance(item, Masked)
        else item
        for item in key
    ]
    values = x[tuple(safe)]
    axis = indexing.first_picked(x, tuple(safe))
    return Masked(values, model._mask, axis)._with(values)


def _with_positions(key: Sequence[Any]) -> tuple[Any, ...] | None:
    """A key whose masks are NumPy's arrays, and so known now, with indices in their place."""
    masks = [item for item in key if indexing.is_mask(item)]
    if any(isinstance(item, Tensor) for item in masks):
        return None
    return tuple(
        x for item in key for x in (np.nonzero(item) if indexing.is_mask(item) else [item])
    )


def at_full_length(x: Any) -> Any:
    """A tensor with one length from data, as the start of one that is as long as it can be."""
    axes = [n for n, dim in enumerate(x.shape) if shapes.varies(dim)] if type(x) is Tensor else []
    if len(axes) != 1 or (most := shapes.at_most(length := x.shape[axes[0]])) is None:
        return x
    tensor, (axis,) = as_tensor(x), axes
    shape = [*x.shape[:axis], most, *x.shape[axis + 1 :]]
    values = made(shape, lambda i: functions.where(i[axis] < length, at(tensor, i), False), x.name)
    return Masked(values, made([most], lambda i: i[0] < length, "filled"), axis)


def _first_masked(values: Sequence[object]) -> Masked | None:
    return next((x for x in values if isinstance(x, Masked)), None)


def assign(x: Tensor, key: Sequence[Any], value: Any) -> None:
    """`x[key] = value`, for a key that `has_a_mask`."""
    if (model := _first_masked(key)) is None:
        if (plain := _with_positions(key)) is not None:
            x[plain] = value
            return
        whole, mask, axis = indexing.around_mask(x, key)
        model = Masked(whole, mask, axis)
        whole[...] = np.where(model._where, _typed(_lined_up(value, model), x.dtype), whole)
        return
    if (
        model.dtype == "bool"
        or model.ndim > 1
        or any(isinstance(item, slice | None) or item is ... for item in key)
    ):
        raise DefinitionError(
            "an assignment through selected indices takes only indices in its key"
        )
    target, mask = selected(x, key), model._mask
    new = broadcast_to(_typed(_lined_up(value, target), x.dtype), target._values.shape)
    k = [reductions.reduce_axis(dim) for dim in mask.shape]
    chosen = [broadcast_to(_lined_up(item, model), mask.shape) for item in key]
    places = [
        functions.where(at(mask, k), indexing.from_end(at(index, k), n), 0)
        for index, n in zip(chosen, x.shape, strict=False)
    ]
    # Where an element is named twice, the last one wins.
    turn = functions.where(at(mask, k), at(reshape(arange(mask.size), mask.shape), k), -1)
    last = scatter(x.shape[: len(key)], places, turn, k, "max", "last")
    flat = reshape(new, [mask.size, *x.shape[len(key) :]])
    x[...] = np.where((last >= 0)[(..., *[None] * target._after)], flat[np.maximum(last, 0)], x)


def _typed(value: Any, dtype: str) -> Any:
    """A Python int must fit, as in NumPy."""
    return value if type(value) is int and dtype != "bool" else as_tensor(value).astype(dtype)


def elementwise(function: _Function, *args: Any, **options: Any) -> Any:
    model = _first_masked([*args, *options.values()])
    assert model is not None
    named = {key: _lined_up(x, model) for key, x in options.items()}
    result = function(*(_lined_up(x, model) for x in args), **named)
    return tuple(map(model._with, result)) if isinstance(result, tuple) else model._with(result)


def _reduced(function: _Function, x: Any, *args: Any, axis: Any = None, **options: Any) -> Any:
    if not isinstance(x, Masked) or options.pop("keepdims", False) or "where" in options:
        raise DefinitionError("a reduction of a selection takes neither keepdims= nor where=")
    axes, width = shapes.some_axes(axis, x.ndim, "a reduction"), x._mask.ndim
    over = [n + (width - 1) * (n > x._axis) for n in axes if n != x._axis]
    if x._axis not in axes:
        values = function(x._values, *args, axis=tuple(over), **options)
        return Masked(
            values, x._mask, values.ndim - width - x._after + sum(n > x._axis for n in axes)
        )
    over += range(x._axis, x._axis + width)
    return function(x._values, *args, axis=tuple(over), where=x._where, **options)


def _vector(x: Masked) -> Masked:
    """Flattened."""
    values = x._values.reshape(-1)
    return Masked(values, reshape(broadcast_to(x._where, x._values.shape), -1))


def _line(x: Masked, axis: Any = 0) -> Masked:
    """For a function that works along the selection, which must be all that there is."""
    if axis is not None and (x.ndim > 1 or shapes.one_axis(axis, 1, "a selection")):
        x._as_expr()
    return _vector(x)


def _position(function: _Function, x: Masked, axis: Any = None) -> Any:
    if axis is not None and shapes.one_axis(axis, x.ndim, "argmax") != x._axis:
        return _reduced(lambda y, axis: function(y, axis=axis[0]), x, axis=axis)
    flat = _line(x, axis)
    found = function(flat._values, where=flat._mask)
    return (flat._mask & (arange(flat._mask.size) < found)).sum() - (found < 0)


def _sorted(_: _Function, x: Masked, axis: Any = -1, **options: Any) -> Masked:
    flat = _line(x, axis)
    highest = np.nan if dtypes.is_float(x.dtype) else np.array(dtypes.highest(x.dtype), x.dtype)
    values = sort(np.where(flat._mask, flat._values, highest))
    return Masked(values, arange(values.size) < flat._count)


def _running(function: _Function, x: Masked, axis: Any = None, **options: Any) -> Masked:
    flat = _line(x, axis)
    return flat._with(function(np.where(flat._mask, flat._values, False), **options))


def _product(function: _Function, a: Any, b: Any) -> Any:
    if np.ndim(a) == np.ndim(b) == 1:
        return (a * b).sum(dtype=np.result_type(a, b))
    if isinstance(b, Masked) or a._axis or a.ndim != 2 or np.ndim(b) > 2:
        _first_masked([a, b])._as_expr()  # type: ignore[union-attr]
    return Masked(function(a._values, b), a._mask)


def _histogram(function: _Function, x: Masked, weights: Any = None, **options: Any) -> Any:
    amounts = None if weights is None else broadcast_to(_lined_up(weights, x), x._values.shape)
    return function(
        x._values, weights=amounts, where=broadcast_to(x._where, x._values.shape), **options
    )


def _bincount(function: _Function, x: Masked, weights: Any = None, minlength: Any = 0) -> Any:
    amounts = np.where(x._mask, 1 if weights is None else _lined_up(weights, x), 0)
    flat = _line(x)
    counts = function(np.where(flat._mask, flat._values, False), amounts.ravel(), minlength)
    return counts.astype("int64") if weights is None else counts


def _joined(function: _Function, parts: Sequence[Any], axis: Any = 0) -> Masked:
    lines = [x if isinstance(x, Masked) else np.atleast_1d(asarray(x)) for x in parts]
    if axis not in (0, -1) or any(x.ndim > 1 for x in lines):
        raise DefinitionError("selections can be joined only with each other and with vectors")
    flat = [_line(x) if isinstance(x, Masked) else Masked(x, full(x.shape, True)) for x in lines]
    return Masked(function([x._values for x in flat]), function([x._mask for x in flat]))


def _rules(rule: _Function, names: str) -> dict[str, _Function]:
    return dict.fromkeys(names.split(), rule)


# Each is given the function of tensors, and then that function's arguments.
FUNCTIONS: dict[str, _Function] = {
    "where": lambda function, *x: elementwise(function, *x) if x[1:] else nonzero(*x),
    **_rules(elementwise, "clip round around fix sinc nan_to_num isclose angle copy"),
    **_rules(elementwise, "zeros_like ones_like empty_like full_like"),
    **_rules(_reduced, "sum prod max min amax amin any all mean var std median quantile"),
    **_rules(_reduced, "percentile nansum nanprod nanmax nanmin nanmean nanvar nanstd nanmedian"),
    **_rules(_position, "argmax argmin"),
    **_rules(_product, "dot matmul"),
    **_rules(_joined, "concatenate hstack"),
    "sort": _sorted,
    "cumsum": _running,
    "histogram": _histogram,
    "bincount": _bincount,
    "ravel": lambda _, x: _vector(x),
    "linalg.norm": lambda _, x, axis=None: np.sqrt((abs(x * 1.0) ** 2).sum(axis)),
}
# These are written with others, so they take a selection as they take a tensor.
AS_THEY_ARE = ["astype", "shape", "ndim", "size", "result_type", "real", "imag", "asarray", "array"]
AS_THEY_ARE += ["count_nonzero", "ptp", "allclose", "diff", "unique", "nonzero", "flatnonzero"]


def where(condition: object, *choices: object) -> Any:
    return numerics.where(condition, *choices) if choices else nonzero(condition)


def nonzero(x: object) -> tuple[Masked, ...]:
    if isinstance(x, Masked):
        flat = _line(x)
        return (Masked(flat._ranks, flat._mask)[flat != 0],)
    if not (mask := asarray(x) != 0).ndim:
        raise DefinitionError("nonzero needs at least one dimension")
    return tuple(
        Masked(broadcast_to(grid, mask.shape), mask) for grid in indices(mask.shape, sparse=True)
    )


def flatnonzero(x: Any) -> Masked:
    return nonzero(np.ravel(x))[0]


def argwhere(x: object) -> Masked:
    found = nonzero(x)
    return Masked(np.stack([each._values for each in found], -1), found[0]._mask)


def extract(condition: Any, x: Any) -> Any:
    return asarray(x).ravel()[asarray(condition).ravel() != 0]


def compress(condition: Any, x: Any, axis: Any = None) -> Any:
    values, mask = asarray(x) if axis is not None else np.ravel(x), asarray(condition) != 0
    along = shapes.one_axis(axis or 0, values.ndim, "compress")
    if mask.ndim != 1:
        raise DefinitionError("the condition of compress is a vector")
    return values[(*[slice(None)] * along, slice(mask.shape[0]))][(*[slice(None)] * along, mask)]


def unique(
    x: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """All NaNs count as one."""
    if isinstance(x, Masked) and (return_index or return_inverse or return_counts):
        x._as_expr()
    ordered: Any = np.sort(x, None)
    values, kept = (ordered._values, ordered._mask) if isinstance(x, Masked) else (ordered, True)
    before = np.roll(values, 1)
    mask = ((values != before) & (before == before) | (arange(values.size) == 0)) & kept
    results: list[Any] = [Masked(values, mask)]
    if return_index:
        results.append(Masked(argsort(x, None), mask))
    if return_inverse:
        results.append(results[0]._ranks[searchsorted(values, x)])
    if return_counts:
        results.append(Masked(searchsorted(values, values, "right") - arange(values.size), mask))
    return tuple(results) if len(results) > 1 else results[0]
