"""NumPy's functions on what a mask selects, and those that give such a selection."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..base import dtypes
from ..base.errors import DefinitionError
from . import numerics, shapes
from .arranging import broadcast_to, reshape
from .creating import arange, asarray, indices
from .elementwise import full
from .masks import Masked, first_masked, lined_up
from .sorting import argsort, searchsorted, sort

_Function = Callable[..., Any]


def elementwise(function: _Function, *args: Any, **options: Any) -> Any:
    model = first_masked([*args, *options.values()])
    assert model is not None
    named = {key: lined_up(x, model) for key, x in options.items()}
    result = function(*(lined_up(x, model) for x in args), **named)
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
        if any(
            not isinstance(x, Masked) and shapes.turns_out_one(asarray(x).shape[0]) for x in (a, b)
        ):
            # It would be broadcast, where its length must match.
            a, b = (
                x if isinstance(x, Masked) else Masked(asarray(x), full([1], True)) for x in (a, b)
            )
        return (a * b).sum(dtype=np.result_type(a, b))
    if isinstance(b, Masked) or a._axis or a.ndim != 2 or np.ndim(b) > 2:
        first_masked([a, b])._as_expr()  # type: ignore[union-attr]
    return Masked(function(a._values, b), a._mask)


def _histogram(function: _Function, x: Masked, weights: Any = None, **options: Any) -> Any:
    amounts = None if weights is None else broadcast_to(lined_up(weights, x), x._values.shape)
    return function(
        x._values, weights=amounts, where=broadcast_to(x._where, x._values.shape), **options
    )


def _bincount(function: _Function, x: Masked, weights: Any = None, minlength: Any = 0) -> Any:
    amounts = np.where(x._mask, 1 if weights is None else lined_up(weights, x), 0)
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
