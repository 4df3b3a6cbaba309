"""Statistics beyond the plain reductions: those that skip NaN, quantiles and covariances."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ast.expr import Expr
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, describe, listing
from . import reductions, shapes
from .arranging import broadcast_to, concatenate, expand_dims, moveaxis, reshape
from .creating import array, asarray
from .elementwise import as_floats, as_tensor, astype, checked, full, is_whole
from .indexing import take_along_axis
from .patterns import diagonal
from .sorting import in_order

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")


def count_nonzero(x: object, axis: Any = None, keepdims: bool = False) -> Any:
    return (asarray(x) != 0).sum(axis, keepdims=keepdims)


def ptp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return np.max(x, axis, keepdims=keepdims) - np.min(x, axis, keepdims=keepdims)


def average(
    x: object, axis: Any = None, weights: Any = None, returned: bool = False, keepdims: bool = False
) -> Any:
    tensor = asarray(x)
    if weights is None:
        result = tensor.mean(axis, keepdims=keepdims)
        total = shapes.product(
            tensor.shape[n] for n in shapes.some_axes(axis, tensor.ndim, "average")
        )
    else:
        factors = astype(weights, np.result_type(as_tensor(weights), tensor.real, 1.0))
        if not shapes.are_same(factors.shape, tensor.shape):
            axes = shapes.some_axes(axis, tensor.ndim, "average")
            if axis is None or not shapes.are_same(factors.shape, [tensor.shape[n] for n in axes]):
                raise DefinitionError("average needs weights of the array's shape, or of axis=")
            factors = moveaxis(array(factors, ndmin=tensor.ndim), [*range(-len(axes), 0)], axes)
        total = broadcast_to(factors, tensor.shape).sum(axis, keepdims=keepdims)
        result = (tensor * factors).sum(axis, keepdims=keepdims) / total
    return (result, np.full_like(result, total)) if returned else result


def _skipping_nan(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def reduction(x: object, axis: Any = None, where: Any = True, **options: Any) -> Any:
        tensor = as_tensor(x)
        counted = (tensor == tensor) & where
        result = reduce(tensor, axis, where=counted, **options)
        if reduce in (reductions.sum, reductions.prod) or not dtypes.is_float(tensor.dtype):
            return result
        count = reductions.sum(counted, axis, keepdims=options.get("keepdims", False))
        if reduce in (reductions.argmax, reductions.argmin):
            return checked(
                result, (count == 0).sum(), "slices of only NaN", f"nan{reduce.__name__}"
            )
        is_known = (count > options.get("ddof", 0)) | ("initial" in options)
        return np.where(is_known, result, math.nan)

    return reduction


nansum, nanprod = map(_skipping_nan, (reductions.sum, reductions.prod))
nanmax, nanmin = map(_skipping_nan, (reductions.max, reductions.min))
nanargmax, nanargmin = map(_skipping_nan, (reductions.argmax, reductions.argmin))
nanmean, nanvar, nanstd = map(_skipping_nan, (reductions.mean, reductions.var, reductions.std))


def nancumsum(x: Any, axis: Any = None, dtype: object = None) -> Tensor:
    return reductions.cumsum(np.where(np.isnan(x), False, x), axis, dtype)


def nancumprod(x: Any, axis: Any = None, dtype: object = None) -> Tensor:
    return reductions.cumprod(np.where(np.isnan(x), True, x), axis, dtype)


def _flattened(x: Tensor, axes: list[int]) -> Tensor:
    """With `axes` as one last dimension."""
    moved = moveaxis(x, axes, [*range(-len(axes), 0)])
    kept = x.ndim - len(axes)
    return reshape(moved, [*moved.shape[:kept], shapes.product(moved.shape[kept:])])


def quantile(
    x: object,
    q: Any,
    axis: Any = None,
    method: str = "linear",
    keepdims: bool = False,
    where: Any = None,
) -> Any:
    """Of the elements for which `where` holds."""
    if method not in _METHODS:
        raise DefinitionError(f"the method is one of {listing(_METHODS)}, not {describe(method)}")
    tensor, levels = as_tensor(x), as_tensor(q)
    if isinstance(q, int | float | list | tuple | np.ndarray) and not np.all(
        (np.asarray(q) >= 0) & (np.asarray(q) <= 1)
    ):
        raise DefinitionError("quantiles are from 0 to 1, and percentiles from 0 to 100")
    if isinstance(q, Tensor | Expr):
        outside = reductions.sum(~((levels >= 0) & (levels <= 1)))
        levels = checked(levels, outside, "quantiles that are out of range", "quantile")
    axes = sorted(shapes.some_axes(axis, tensor.ndim, "quantile"))
    rows, place = _flattened(tensor, axes), astype(reshape(levels, -1), "float64")
    *batch, length = rows.shape
    exact = method in ("lower", "higher", "nearest")
    dtype = (
        tensor.dtype if exact else np.result_type(tensor, as_tensor(q) if is_whole(q) else q, 1.0)
    )
    spoilt: Any = np.isnan(rows)
    count, start = full([1] * rows.ndim, length, "int64"), 0
    if shapes.turns_out(length == 0):
        ordered = full([*batch, 1], math.nan, dtype := np.result_type(dtype, 1.0))
    elif where is not None:
        counted = _flattened(broadcast_to(where, tensor.shape), axes)
        count, spoilt = counted.sum(-1, keepdims=True), spoilt & counted
        ordered = in_order(np.where(counted, rows, dtypes.highest(rows.dtype)))  # type: ignore[arg-type]
    elif isinstance(q, float) and q == 0.5:  # Only the middle needs to be put in order.
        start = shapes.simplest(np.maximum(length - 1, 0) // 2)
        ordered = in_order(rows, start, shapes.simplest(np.minimum(length, 2)))
    else:
        ordered = in_order(rows)
    place = place * np.maximum(count - 1, 0)

    def value(position: Any) -> Any:
        index = broadcast_to(astype(position, "int64") - start, [*batch, place.shape[-1]])
        found = take_along_axis(ordered, index)
        return found if dtypes.is_float(found.dtype) else astype(found, dtype)

    if exact:
        result = value({"lower": np.floor, "higher": np.ceil, "nearest": np.rint}[method](place))
    else:
        low, high = value(np.floor(place)), value(np.ceil(place))
        part = astype(place - np.floor(place), dtype)
        between = np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))
        between = (low + high) / 2 if method == "midpoint" else between
        result = astype(np.where(low == high, low, between), dtype)
    if dtypes.is_float(result.dtype):
        result = np.where(spoilt.any(-1, keepdims=True) | (count == 0), math.nan, result)
    result = reshape(moveaxis(result, -1, 0), [*levels.shape, *batch])
    return expand_dims(result, [levels.ndim + n for n in axes]) if keepdims else result


def percentile(x: object, q: Any, axis: Any = None, **options: Any) -> Any:
    return quantile(
        x, (np.asarray(q) if isinstance(q, list | tuple | range) else q) / 100, axis, **options
    )


def median(x: object, axis: Any = None, keepdims: bool = False, where: Any = None) -> Any:
    return quantile(x, 0.5, axis, "midpoint", keepdims, where)


def _without_nan(
    function: Callable[..., Any], x: Any, *args: Any, where: Any = True, **options: Any
) -> Any:
    return function(x, *args, where=~np.isnan(x) & where, **options)


nanquantile = functools.partial(_without_nan, quantile)
nanpercentile = functools.partial(_without_nan, percentile)
nanmedian = functools.partial(_without_nan, median)


def cov(
    x: object,
    y: object = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    dtype: object = None,
) -> Any:
    parts = [as_floats(each) for each in (x, y) if each is not None]
    if any(each.ndim > 2 for each in parts):
        raise DefinitionError("cov takes vectors and matrices")
    parts = [array(each, ndmin=2) if rowvar or each.ndim < 2 else each.T for each in parts]
    rows = astype(parts[0] if y is None else concatenate(parts), dtype or "float64")
    centred = rows - rows.mean(1, keepdims=True)
    count = np.maximum(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return (centred @ centred.T / astype(count, rows.dtype)).squeeze()


def corrcoef(x: object, y: object = None, rowvar: bool = True, dtype: object = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spread: Any = np.sqrt(diagonal(covariance))
    return (covariance / spread[:, None] / spread).clip(-1, 1)
