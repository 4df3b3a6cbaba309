"""Operators that make new tensors, or give the same elements in another order."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import tvmfront as tv

from ...ast.tensor import Tensor
from ...base import dtypes
from ...ops.elementwise import at, view
from ...ops.shapes import Dim, provably_equal
from ..common.assumptions import normal, usually
from ..common.helpers import cast, replaced
from ..common.layouts import (
    axis_with_channels_last,
    channels_first,
    channels_last,
    has_channels_last,
)
from .reshaping import permuted, reshaped
from .table import Like, axis_of, converted, operator


@operator("full full_like fill.Scalar")
def full(shape: object, value: Any, like: Like, **placement: object) -> Any:
    return tv.full(like.shape, converted(value, like.dtype))


@operator("scalar_tensor")
def scalar_tensor(value: Any, like: Like, **placement: object) -> Any:
    return full((), value, like)


@operator("empty.memory_format empty_strided empty_permuted")
def empty(*layout: object, like: Like, **placement: object) -> Any:
    return full((), 0, like)


@operator("arange.start_step")
def arange(start: Any, end: Any, step: Any = 1, *, like: Like, **placement: object) -> Any:
    if dtypes.is_integer(like.dtype):
        start, step = converted(start, "int64"), converted(step, "int64")
    return view(like.shape, lambda i: (i[0] * step + start).astype(like.dtype), "arange")


@operator("view _unsafe_view squeeze squeeze.dim squeeze.dims unsqueeze")
def reshape(x: Tensor, how: object = None, *, like: Like) -> Any:
    return reshaped(x, like.shape)


@operator("permute")
def permute(x: Tensor, order: Sequence[int]) -> Any:
    return permuted(x, [axis_of(n, x) for n in order])


@operator("expand")
def expand(x: Tensor, shape: object, like: Like, implicit: bool = False) -> Any:
    is_same = x.ndim == len(like.shape) and all(map(provably_equal, x.shape, like.shape))
    return x if is_same else tv.broadcast_to(x, like.shape)


@operator("copy")
def copy(x: Tensor, source: Tensor, non_blocking: bool = False, *, like: Like) -> Any:
    return expand(converted(source, like.dtype), None, like)


def _position(index: Dim, extent: Dim) -> Dim:
    """Of a slice's bound."""
    if not usually(index >= 0):
        return normal(index + extent) if usually(index + extent >= 0) else 0
    return index if index is extent or usually(index <= extent) else extent


def _part(x: Tensor, axis: int, start: Dim, length: Dim, step: Dim = 1) -> Tensor:
    if provably_equal(length, x.shape[axis]):
        return x
    shape = replaced(x.shape, axis, length)
    return view(shape, lambda i: at(x, replaced(i, axis, i[axis] * step + start)), "slice")


@operator("slice.Tensor")
def slice_of(
    x: Tensor, dim: int = 0, start: Dim = None, end: Dim = None, step: Dim = 1, *, like: Like
) -> Any:
    n = axis_of(dim, x)
    return _part(x, n, 0 if start is None else _position(start, x.shape[n]), like.shape[n], step)


@operator("select.int")
def select(x: Tensor, dim: int, index: Dim, like: Like) -> Any:
    n = axis_of(dim, x)
    place = _position(index, x.shape[n])
    return view(like.shape, lambda i: at(x, [*i[:n], place, *i[n:]]), "select")


@operator("split_with_sizes")
def split(x: Tensor, lengths: Sequence[Dim], dim: int = 0) -> Any:
    starts = itertools.accumulate(lengths, initial=0)
    return [_part(x, axis_of(dim, x), *pair) for pair in zip(starts, lengths, strict=False)]


@operator("slice_scatter")
def slice_scatter(
    x: Tensor, part: Tensor, dim: int = 0, start: Dim = None, end: Dim = None, step: Dim = 1
) -> Any:
    n = axis_of(dim, x)
    first, part = 0 if start is None else _position(start, x.shape[n]), converted(part, x.dtype)

    def element(*i: Any) -> Any:
        k, rest = divmod(i[n] - first, step)
        inside = (k >= 0) & (k < part.shape[n]) & (rest == 0)
        return tv.where(inside, part[replaced(i, n, k)], x[i])

    return tv.compute(x.shape, element, "slice_scatter")


@operator("select_scatter")
def select_scatter(x: Tensor, part: Tensor, dim: int, index: Dim) -> Any:
    return slice_scatter(x, reshaped(part, replaced(x.shape, axis_of(dim, x), 1)), dim, index)


@operator("cat")
def concatenate(parts: Sequence[Tensor], dim: int = 0, *, like: Like) -> Any:
    """An empty vector may stand among tensors of any shape."""
    full_parts = [x for x in parts if not any(isinstance(n, int) and not n for n in x.shape)]
    if len(kept := [cast(x, like.dtype) for x in full_parts]) < 2:
        return kept[0] if kept else full((), 0, like)
    if any(map(has_channels_last, kept)):
        axis = axis_with_channels_last(dim, len(like.shape))
        return channels_first(tv.concatenate([channels_last(x) for x in kept], axis))
    return tv.concatenate(kept, dim)


@operator("constant_pad_nd")
def pad(x: Tensor, widths: Sequence[Dim], value: Any = 0, *, like: Like) -> Any:
    before = [*[0] * (x.ndim - len(widths) // 2), *reversed(widths[::2])]
    extended = tv.extend(x, "constant", converted(value, x.dtype))
    return tv.compute(like.shape, lambda *i: extended[(*map(np.subtract, i, before),)], "pad")


@operator("flip")
def flip(x: Tensor, dims: Sequence[int]) -> Any:
    return np.flip(x, tuple(dims))


@operator("repeat")
def repeat(x: Tensor, counts: Sequence[Dim], like: Like) -> Any:
    source = reshaped(x, [*[1] * (len(counts) - x.ndim), *x.shape])
    spread = source[(None, slice(None)) * source.ndim] if source.ndim else source
    shape = list(itertools.chain(*zip(counts, source.shape, strict=True)))
    return reshaped(tv.broadcast_to(spread, shape), like.shape)
