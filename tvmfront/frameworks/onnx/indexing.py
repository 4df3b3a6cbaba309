"""Operators that read or write at positions which come from data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tvmfront as tv

from ...ast.tensor import Tensor
from ..common.helpers import cast, chosen, replaced
from ..common.scatters import from_end, scattered
from . import known
from .table import axis_of, operator


@operator("Gather")
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Any:
    axis = axis_of(axis, x.ndim)
    if not indices.ndim and x.ndim > 1 and (position := known.lone_value(indices)) is not None:
        return x[(*[slice(None)] * axis, position)]
    return tv.take(x, indices, axis)


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Any:
    n = axis_of(axis, x.ndim)
    return tv.compute(
        indices.shape, lambda *i: x[replaced(i, n, from_end(indices[i], x.shape[n]))], "gather"
    )


def _named_by(indices: Tensor, row: Sequence[Any], extents: Sequence[Any]) -> list[Any]:
    return [from_end(indices[(*row, n)], extents[n]) for n in range(int(indices.shape[-1]))]


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Any:
    rows = indices.ndim - 1

    def element(*i: Any) -> Any:
        return x[(*i[:batch_dims], *_named_by(indices, i[:rows], x.shape[batch_dims:]), *i[rows:])]

    shape = *indices.shape[:-1], *x.shape[batch_dims + int(indices.shape[-1]) :]
    return tv.compute(shape, element, "gather")


@operator("Scatter ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Any:
    n = axis_of(axis, x.ndim)

    def place(*i: Any) -> Sequence[Any]:
        return replaced(i, n, from_end(indices[i], x.shape[n]))

    return scattered(x, updates, x.ndim, place, reduction)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Any:
    rows = indices.ndim - 1
    return scattered(x, updates, rows, lambda *i: _named_by(indices, i, x.shape), reduction)


@operator("TensorScatter")
def write_to_cache(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    axis: int = -2,
    mode: str = "linear",
) -> Any:
    n, wraps = axis_of(axis, cache.ndim), chosen("the mode", mode, {"linear": 0, "circular": 1})

    def element(*i: Any) -> Any:
        offset = i[n] if starts is None else i[n] - starts[i[0]]
        offset = offset % cache.shape[n] if wraps else offset
        is_new = (offset >= 0) & (offset < update.shape[n])
        return tv.where(is_new, update[replaced(i, n, offset)], cache[i])

    return tv.compute(cache.shape, element, "cache")


@operator("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, axis: int = -1) -> Any:
    n, (count,) = axis_of(axis, indices.ndim + 1), known.dims(cast(depth, "int64"))

    def element(*i: Any) -> Any:
        is_hot = from_end(indices[(*i[:n], *i[n + 1 :])], count) == i[n]
        return tv.where(is_hot, values[1], values[0])

    return tv.compute((*indices.shape[:n], count, *indices.shape[n:]), element, "one_hot")


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, batch_axis: int = 1, time_axis: int = 0) -> Any:
    def element(*i: Any) -> Any:
        time, length = i[time_axis], lengths[i[batch_axis]]
        return x[replaced(i, time_axis, tv.where(time < length, length - 1 - time, time))]

    return tv.compute(x.shape, element, "reverse")
