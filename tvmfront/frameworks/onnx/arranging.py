"""Operators that make shapes and new tensors, or give the same elements in another order."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import tvmfront as tv

from ...ast.tensor import Tensor
from ...base import dtypes
from ...base.arrays import Array
from ...ops.shapes import Dim, provably_equal
from ..common.assumptions import normal, product, same, usually
from ..common.helpers import chosen, replaced
from ..common.layouts import (
    axis_with_channels_last,
    channels_first,
    channels_last,
    has_channels_last,
)
from ..common.sources import sources
from . import known
from .files import dtype_of
from .known import dims, ints
from .table import axis_of, operator

# A dynamic dimension is taken to reach a slice's constant bound, if that is no further than this.
_NEAR = 16
# No dimension is this long, so a bound beyond it means the end.
_FAR = 2**48


@operator("Identity")
def identity(x: Any) -> Any:
    return x


@operator("Constant")
def constant(
    value: Any = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Any:
    if value_float is not None or value_floats is not None:
        value = np.array(value_float if value_floats is None else value_floats, "float32")
    elif value is None:
        value = np.array(value_int if value_ints is None else value_ints, "int64")
    return known.as_tensor(value, value.dtype.name)


@operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, value: Array | None = None) -> Any:
    return tv.full(dims(shape), np.float32(0) if value is None else value.flat[0])


def _of_dims(values: Sequence[Dim], shape: Sequence[int]) -> Tensor:
    array = np.empty(len(values), "int64" if all(isinstance(n, int) for n in values) else object)
    for n, value in enumerate(values):
        array[n] = value
    return known.as_tensor(array.reshape(shape), "int64")


@operator("Shape")
def shape_of(x: Tensor, start: int = 0, end: int | None = None) -> Any:
    part = [normal(n) for n in x.shape[start:end]]
    return _of_dims(part, [len(part)])


@operator("Size")
def size_of(x: Tensor) -> Any:
    return _of_dims([product(x.shape)], [])


@operator("Range")
def count_from(start: Tensor, limit: Tensor, delta: Tensor, stash_type: int = 1) -> Any:
    (first,), (last,), (step,) = dims(start), dims(limit), dims(delta)
    if step == 0:
        raise ValueError("its step is 0")
    if dtypes.is_integer(start.dtype):
        count = normal(-((first - last) // step))
    else:
        count = tv.ceil((last - first) / step).astype("int64")
        count = count if sources(tv.full((), count))[1] else int(count)
    shape = [count if usually(count >= 0) else 0]
    return tv.compute(shape, lambda i: (first + i * step).astype(start.dtype), "range")


@operator("EyeLike")
def eye_like(x: Tensor, dtype: int | None = None, k: int = 0) -> Any:
    wanted = dtype_of(dtype) if dtype else x.dtype
    return tv.compute(x.shape, lambda i, j: (j - i == k).astype(wanted), "eye")


@operator("Trilu")
def triangle(x: Any, k: Any = None, upper: int = 1) -> Any:
    return (np.triu if upper else np.tril)(x, 0 if k is None else k.reshape(()))


@operator("Reshape")
def reshape(x: Tensor, shape: Any, allowzero: int = 0) -> Any:
    wanted = dims(shape)
    for n, dim in enumerate(wanted[: x.ndim] if not allowzero else ()):
        if not provably_equal(dim, x.shape[n]) and not usually(dim != 0):
            wanted[n] = x.shape[n]
    for n in (n for n, dim in enumerate(wanted) if isinstance(dim, int) and dim == -1):
        wanted[n] = normal(product(x.shape) // product(replaced(wanted, n, 1)))
    return reshaped(x, wanted)


def reshaped(x: Tensor, shape: Sequence[Dim]) -> Any:
    return (
        x if len(shape) == x.ndim and all(map(provably_equal, shape, x.shape)) else x.reshape(shape)
    )


@operator("Flatten")
def flatten(x: Tensor, axis: int = 1) -> Any:
    return reshaped(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@operator("Squeeze")
def squeeze(x: Tensor, axes: Any = None) -> Any:
    return np.squeeze(x, None if axes is None else tuple(ints(axes)))


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Any) -> Any:
    rank = x.ndim + len(added := ints(axes))
    places, old = {axis_of(n, rank) for n in added}, iter(x.shape)
    return x.reshape([1 if n in places else next(old) for n in range(rank)])


@operator("Transpose")
def transpose(x: Tensor, perm: Sequence[int] | None = None) -> Any:
    if x.ndim > 3 and perm == [0, *range(2, x.ndim), 1]:
        return channels_last(x)
    is_image = x.ndim > 3 and perm == [0, x.ndim - 1, *range(1, x.ndim - 1)]
    return channels_first(x) if is_image else tv.transpose(x, perm)


@operator("Expand")
def expand(x: Tensor, shape: Tensor) -> Any:
    wanted = (tv.full(x.shape, False) & tv.full(dims(shape), False)).shape
    return tv.broadcast_to(x, wanted)


@operator("Concat")
def concat(*parts: Tensor, axis: int) -> Any:
    n = axis_of(axis, parts[0].ndim)
    kept = [x for x in parts if not any(d == 0 for d in x.shape[n : n + 1] if isinstance(d, int))]
    if len(kept) > 1 and any(map(has_channels_last, kept)):
        images = list(map(channels_last, kept))
        return channels_first(tv.concatenate(images, axis_with_channels_last(n, kept[0].ndim)))
    return tv.concatenate(kept, n) if len(kept) > 1 else (kept or parts)[0]


@operator("Tile")
def tile(x: Any, repeats: Tensor) -> Any:
    return np.tile(x, dims(repeats))


def part(x: Tensor, axis: int, start: Dim, length: Dim, step: int = 1) -> Any:
    """A slice that is known to lie within `x`."""
    if provably_equal(length, x.shape[axis]) and step == 1:
        return x
    if all(isinstance(n, int) for n in (start, length, x.shape[axis])):
        stop = start + length * step
        return x[(*[slice(None)] * axis, slice(start, None if stop < 0 else stop, step))]
    shape = replaced(x.shape, axis, normal(length))
    return tv.compute(shape, lambda *i: x[replaced(i, axis, start + i[axis] * step)], "slice")


def _position(bound: Dim, extent: Dim, low: int, high: Dim) -> Dim:
    if isinstance(bound, int) and not isinstance(extent, int) and abs(bound) > _NEAR:
        if abs(bound) >= _FAR:
            return high if bound > 0 else low
        return tv.minimum(bound, high) if bound > 0 else tv.maximum(bound + extent, low)
    bound = bound + extent if bound < 0 else bound
    return low if not usually(bound >= low) else bound if usually(bound <= high) else high


@operator("Slice")
def sliced(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    firsts = dims(starts)
    axes = range(len(firsts)) if axes is None else [axis_of(n, x.ndim) for n in ints(axes)]
    steps = [1] * len(firsts) if steps is None else ints(steps)
    for axis, start, end, step in zip(axes, firsts, dims(ends), steps, strict=True):
        extent, step = x.shape[axis], max(min(step, _FAR), -_FAR)
        high = extent if step > 0 else extent - 1
        start, end = _position(start, extent, 0, high), _position(end, extent, -(step < 0), high)
        span = normal(end - start if step > 0 else start - end)
        length = normal((span + abs(step) - 1) // abs(step)) if usually(span >= 0) else 0
        x = part(x, axis, normal(start), length, step)
    return x


def in_parts(x: Tensor, axis: int, lengths: Sequence[Dim]) -> list[Any]:
    *starts, total = itertools.accumulate(lengths, initial=0)
    if not same(total, x.shape[axis]) or not all(usually(n >= 0) for n in lengths):
        raise ValueError(f"it cannot cut a dimension of {x.shape[axis]} into {lengths}")
    return [part(x, axis, *pair) for pair in zip(starts, lengths, strict=True)]


@operator("Split")
def split(
    x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> Any:
    extent = x.shape[axis := axis_of(axis, x.ndim)]
    if split is not None:
        return tuple(in_parts(x, axis, dims(split)))
    each = normal((extent + outputs - 1) // outputs)
    if not isinstance(extent, int) and usually(each * outputs == extent):
        return tuple(in_parts(x, axis, [each] * outputs))
    return tuple(
        in_parts(x, axis, [*[each] * (outputs - 1), normal(extent - each * (outputs - 1))])
    )


@operator("Pad")
def pad(
    x: Tensor,
    pads: Any,
    value: Any = None,
    axes: Tensor | None = None,
    mode: str = "constant",
) -> Any:
    amounts, widths = dims(pads), [(0, 0)] * x.ndim
    axes_ = range(x.ndim) if axes is None else [axis_of(n, x.ndim) for n in ints(axes)]
    for axis, *pair in zip(axes_, amounts[: len(axes_)], amounts[len(axes_) :], strict=True):
        # A negative amount cuts, and the other modes repeat only what is left.
        before, after = (0 if mode == "constant" or usually(n >= 0) else -n for n in pair)
        x = part(x, axis, before, normal(x.shape[axis] - before - after))
        widths[axis] = normal(pair[0] + before), normal(pair[1] + after)
    chosen("the mode", mode, dict.fromkeys(["constant", "reflect", "edge", "wrap"]))
    filler = value.reshape(())[()] if isinstance(value, Tensor) else value
    filler = dtypes.to_numpy(x.dtype).type(0) if filler is None else filler
    if all(isinstance(n, int) and n >= 0 for pair in widths for n in pair):
        return tv.pad(x, widths, mode, filler)
    extended = tv.extend(x, mode, filler)
    shape = [normal(n + sum(pair)) for n, pair in zip(x.shape, widths, strict=True)]
    return tv.compute(
        shape, lambda *i: extended[tuple(k - n for k, (n, _) in zip(i, widths, strict=True))], "pad"
    )


_BLOCKS_FIRST = {"DCR": True, "CRD": False}


@operator("DepthToSpace")
def depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Any:
    (batch, depth, height, width), b = x.shape, blocksize
    channels, first = normal(depth // b**2), chosen("the mode", mode, _BLOCKS_FIRST)
    if not same(channels * b * b, depth):
        raise ValueError(f"it cannot make blocks of {b} by {b} from {depth} channels")

    def element(n: Any, c: Any, i: Any, j: Any) -> Any:
        block = i % b * b + j % b
        return x[n, block * channels + c if first else c * b * b + block, i // b, j // b]

    return tv.compute((batch, channels, height * b, width * b), element, "depth_to_space")


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Any:
    (batch, channels, *image), b = x.shape, blocksize
    height, width = (normal(n // b) for n in image)
    order = (0, 3, 5, 1, 2, 4) if chosen("the mode", mode, _BLOCKS_FIRST) else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape(batch, channels, height, b, width, b).transpose(order)
    return blocks.reshape(batch, channels * b * b, height, width)
