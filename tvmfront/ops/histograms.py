"""Counting values into bins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ast import functions, reductions
from ..ast.compute import scatter
from ..ast.expr import Expr
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, describe
from . import numerics, shapes
from .arranging import reshape
from .creating import arange, linspace
from .elementwise import apply, as_tensor, astype, at, checked, is_whole
from .sorting import searchsorted


def bincount(x: object, weights: object = None, minlength: Any = 0) -> Tensor:
    values = as_tensor(x)
    if values.ndim != 1 or dtypes.is_float(values.dtype):
        raise DefinitionError("bincount takes a vector of integers")
    if shapes.turns_out((length := shapes.dimension(minlength, "minlength")) <= 0):
        raise DefinitionError(
            "the length of np.bincount would depend on the data; pass a minlength= that is above "
            "every value"
        )
    index = values if values.dtype != "bool" else astype(values, "int8")
    amounts = None if weights is None else astype(weights, "float64")
    return _counted([length], [index], amounts, "bincount")


def _counted(shape: Sequence[Any], bins: Sequence[Tensor], weights: Any, name: str) -> Tensor:
    count = bins[0].shape[0]
    if weights is not None and (
        weights.ndim != 1 or shapes.unified(weights.shape[0], count) is None
    ):
        raise DefinitionError(f"{name} needs a weight for each value")
    k = reductions.reduce_axis(count)
    return scatter(
        shape, [at(x, [k]) for x in bins], 1 if weights is None else at(weights, [k]), k, name=name
    )


def histogram_bin_edges(x: object, bins: Any = 10, range: Any = None, where: Any = None) -> Any:
    values = as_tensor(x)
    if isinstance(bins, str):
        raise DefinitionError(f"bins={bins!r} would make a shape depend on data; pass a number")
    if is_whole(bins):
        if (edges := as_tensor(bins)).ndim != 1:
            raise DefinitionError(f"bins is a number or a vector of edges, not {describe(bins)}")
        return checked(edges, (edges[1:] < edges[:-1]).sum(), "edges that fall", "histogram")
    if shapes.turns_out((count := shapes.dimension(bins, "the number of bins")) < 1):
        raise DefinitionError(f"the number of bins must be positive, not {count}")
    if range is not None and len(range) != 2:
        raise DefinitionError(f"a histogram's range is a pair, not {describe(range)}")
    dtype = np.result_type(values, *(() if range is None else range), 1.0)
    if range is None:
        low, high = values.min(where=where), values.max(where=where)
        is_empty = low > high
        low, high = numerics.where(is_empty, False, low), numerics.where(is_empty, True, high)
    else:
        low, high = range
    # As in NumPy, a range of Python's numbers is divided up in float64.
    wide = dtype if range is None else np.result_type(*range, 1.0)
    low, high = astype(low, wide), astype(high, wide)
    bad = ~(np.isfinite(low) & np.isfinite(high) & (low <= high))
    low = checked(low, astype(bad, "int64"), "ranges that are reversed or not finite", "histogram")
    margin = astype(low == high, wide) / 2
    return linspace(low - margin, high + margin, count + 1, dtype=dtype)


def _bin_of(values: Tensor, edges: Tensor, is_even: bool, where: Any) -> Any:
    """What is in no bin goes to one more at the end."""
    count = edges.shape[0] - 1

    def placed(value: Expr, counts: Expr, found: Expr | None = None) -> Expr:
        first, last = at(edges, [0]), at(edges, [count])
        if found is None:
            value = value.astype(edges.dtype)
            scaled = (value - first) * (count / (last - first))
            guess = functions.clip(scaled.astype("int32").astype("int64"), 0, count - 1)
            # Rounding may put a value that is on an edge in the wrong bin.
            below, above = value < at(edges, [guess]), value >= at(edges, [guess + 1])
            found = guess + functions.where(below, 0, functions.where(above, 2, 1))
        inside = (value >= first) & (value <= last) & counts
        return functions.where(inside, functions.clip(found - 1, 0, count - 1), count)

    searched = [] if is_even else [searchsorted(edges, values, "right")]
    return apply(placed, [values, True if where is None else where, *searched], "bin")


def _histogram(
    samples: Sequence[object], bins: Any, ranges: Any, density: Any, weights: Any, where: Any
) -> tuple[Any, list[Any]]:
    columns = [reshape(each, -1) for each in samples]
    where, weights = (x if x is None else reshape(x, -1) for x in (where, weights))
    if not len(columns) == len(bins) == len(ranges) or any(
        shapes.unified(x.shape[0], columns[0].shape[0]) is None for x in columns
    ):
        raise DefinitionError(
            "a histogram needs bins, a range and as many values in each dimension"
        )
    edges = [histogram_bin_edges(*each, where) for each in zip(columns, bins, ranges, strict=True)]
    if [x.dtype for x in columns] == ["uint8"] and weights is None and where is None:
        # Counting each value, and then placing just 256, is quicker than placing every element.
        columns, weights = [arange(256, dtype="uint8")], bincount(columns[0], minlength=256)
    found = [
        _bin_of(x, e, not is_whole(n), where) for x, e, n in zip(columns, edges, bins, strict=True)
    ]
    amounts = (
        astype(weights, "float64")
        if weights is not None and dtypes.is_float(weights.dtype)
        else weights
    )
    counts = _counted([x.shape[0] for x in edges], found, amounts, "histogram")
    counts = counts[(slice(-1),) * len(edges)]
    if not density:
        return counts if weights is None else astype(counts, weights.dtype), edges
    result = counts / counts.sum()
    for n, each in enumerate(edges):
        result = (
            result / astype(numerics.diff(each), "float64")[(..., *[None] * (len(edges) - 1 - n))]
        )
    return result, edges


def histogram(
    x: object,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
    where: Any = None,
) -> tuple[Any, Any]:
    if weights is not None and not shapes.are_same(as_tensor(weights).shape, as_tensor(x).shape):
        raise DefinitionError("histogram needs a weight for each value, in the same shape")
    counts, (edges,) = _histogram([x], [bins], [range], density, weights, where)
    return counts, edges


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, list[Any]]:
    rows = as_tensor(sample) if isinstance(sample, list | tuple) else as_tensor(sample).T
    columns = list(np.atleast_2d(rows if range is None else astype(rows, "float64")))
    each = list(bins) if is_whole(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    counts, edges = _histogram(columns, each, ranges, density, weights, None)
    return astype(counts, "float64"), edges


def histogram2d(
    x: object,
    y: object,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> tuple[Any, ...]:
    each = [bins, bins] if is_whole(bins) and len(bins) != 2 else bins
    counts, edges = histogramdd([x, y], each, range, density, weights)
    return counts, *edges
