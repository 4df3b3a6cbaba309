"""Convolutions and pooling, over any number of dimensions. They compute with channels last.

Their arguments have ONNX's names.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tvmfront as tv

from ...ast.tensor import Tensor
from ...base import dtypes
from ...ops.elementwise import at
from ...ops.shapes import Dim
from .assumptions import normal, same, usually
from .helpers import cast, chosen, widened
from .layouts import (
    channels_first,
    channels_last,
    from_one_row,
    has_short_rows,
    in_one_row,
    in_their_layout,
)
from .sources import stored

_SMALLER_HALF_FIRST = {"SAME_UPPER": True, "SAME_LOWER": False}


def _halves(total: Dim, smaller_first: bool) -> tuple[Dim, Dim]:
    smaller, larger = normal(total // 2), normal(total - total // 2)
    return (smaller, larger) if smaller_first else (larger, smaller)


class Windows:
    """Where the windows lie in an image, whose channels are last."""

    def __init__(
        self,
        image: Tensor,
        kernel_shape: Sequence[Dim],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
    ) -> None:
        self._image, self.extents, rank = image, image.shape[1:-1], image.ndim - 2
        self._strides, self._gaps = strides or [1] * rank, dilations or [1] * rank
        pads = pads if pads and auto_pad in ("NOTSET", "") else [0] * (2 * rank)
        if min(*self._strides, *self._gaps) < 1 or min(pads) < 0:
            raise ValueError("strides and dilations must be positive, and padding not negative")
        self.axes = [tv.reduce_axis(int(n), f"r{d}") for d, n in enumerate(kernel_shape)]
        self.pads: list[tuple[Dim, Dim]] = []
        self.counts: list[Dim] = []
        self._widths: list[tuple[Dim, Dim]] = []
        for extent, size, stride, gap, before, after in zip(
            self.extents,
            kernel_shape,
            self._strides,
            self._gaps,
            pads[:rank],
            pads[rank:],
            strict=True,
        ):
            span = (int(size) - 1) * gap + 1
            if auto_pad not in ("NOTSET", "VALID", ""):
                total = normal(tv.maximum(span - 1 - (extent - 1) % stride, 0))
                before, after = _halves(total, chosen("auto_pad", auto_pad, _SMALLER_HALF_FIRST))
            room = extent + before + after - span + (stride - 1 if ceil_mode else 0)
            count = normal(room // stride + 1)
            if ceil_mode:  # No window starts in the padding after the image.
                count = normal(tv.minimum(count, (extent + before - 1) // stride + 1))
            if not usually(count > 0):
                raise ValueError(f"a window of {span} does not fit in a dimension of {extent}")
            self.pads.append((before, after))
            self.counts.append(count)
            self._widths.append((before, after + (stride - 1 if ceil_mode else 0)))

    def padded(self, value: Any) -> Tensor:
        return tv.pad(self._image, [(0, 0), *self._widths, (0, 0)], constant_values=value)

    def at(self, window: Sequence[Any]) -> list[Any]:
        """The position in the padded image."""
        steps = zip(window, self._strides, self.axes, self._gaps, strict=True)
        return [i * stride + r * gap for i, stride, r, gap in steps]

    def pooled(self, reduce: Callable[..., Any], value: Any, name: str) -> Any:
        padded = self.padded(value)

        def element(n: Any, *i: Any) -> Any:
            return reduce(padded[(n, *self.at(i[:-1]), i[-1])], self.axes)

        return tv.compute((padded.shape[0], *self.counts, padded.shape[-1]), element, name)


def convolved(image: Tensor, w: Tensor, group: int, window: dict[str, Any]) -> Any:
    """`image` and the result have their channels last. Half floats give float32."""
    features, depth, *kernel = w.shape
    if w.ndim != image.ndim or not same(depth * group, image.shape[-1]) or features % group:
        raise ValueError(f"{image.shape[-1]} channels in {group} groups do not fit {w.shape}")
    window = {**window, "kernel_shape": kernel}
    windows = Windows(image, **window)
    padded, c = windows.padded(0), tv.reduce_axis(depth, "c")
    wide, is_depthwise = dtypes.widened(image.dtype), group > 1 and depth == 1
    if is_depthwise:  # So that its channels are next to each other.
        filters = stored(w.transpose(*range(2, w.ndim), 1, 0))

    def element(n: Any, *i: Any) -> Any:
        first = 0 if group == 1 else i[-1] // (features // group) * depth
        k, axes = (0, windows.axes) if is_depthwise else (c, [*windows.axes, c])
        pixel, factor = (
            padded[(n, *windows.at(i[:-1]), first + k)],
            filters[(*windows.axes, k, i[-1])]
            if is_depthwise
            else at(w, [i[-1], k, *windows.axes]),
        )
        return tv.sum(pixel.astype(wide) * factor.astype(wide), axes, dtype=wide)

    batch, counts = image.shape[0], windows.counts
    if not has_short_rows(counts):
        return tv.compute((batch, *counts, features), element, "conv")
    if (
        group == 1
        and math.prod(kernel) == 1
        and (*counts,) == windows.extents
        and not any(map(sum, windows.pads))
    ):
        rows = convolved(in_one_row(image), w.reshape(features, depth, 1), group, {})
        return from_one_row(rows, counts)

    def pixel(n: Any, p: Any, f: Any) -> Any:
        return element(n, *(p // math.prod(counts[d + 1 :]) % x for d, x in enumerate(counts)), f)

    return from_one_row(tv.compute((batch, math.prod(counts), features), pixel, "conv"), counts)


def conv(x: Tensor, w: Tensor, bias: Tensor | None = None, group: int = 1, **window: Any) -> Any:
    total = channels_first(convolved(channels_last(x), w, group, window))
    return in_their_layout(lambda y: cast(y if bias is None else y + bias, x.dtype), [total])


def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Any:
    """Each position within a stride has its own convolution, so no zeros are multiplied."""
    rank, (channels, per_group, *kernel) = x.ndim - 2, map(int, w.shape)
    strides, gaps = strides or [1] * rank, dilations or [1] * rank
    spans = [(n - 1) * gap + 1 for n, gap in zip(kernel, gaps, strict=True)]
    taps = [-(-span // stride) for span, stride in zip(spans, strides, strict=True)]
    features, depth, phases = per_group * group, channels // group, math.prod(strides)
    # Channels stay next to each other, unless groups must.
    feature_step, phase_step = (1, features) if group == 1 else (phases, 1)

    def weight(row: Any, c: Any, *tap: Any) -> Any:
        f, phase = row // feature_step % features, row // phase_step % phases
        inside, index = True, []
        for d in range(rank):
            offset = (taps[d] - 1 - tap[d]) * strides[d] + phase // math.prod(
                strides[d + 1 :]
            ) % strides[d]
            inside &= (offset % gaps[d] == 0) & (offset < spans[d])
            index.append(offset // gaps[d])
        return tv.where(inside, w[(f // per_group * depth + c, f % per_group, *index)], 0)

    filters = tv.compute((features * phases, depth, *taps), weight, "filters")
    y = convolved(channels_last(x), filters, group, {"pads": [n - 1 for n in taps] * 2})
    starts, shape = [], []
    for d, extent in enumerate(x.shape[2:]):
        whole = (extent - 1) * strides[d] + spans[d] + (output_padding[d] if output_padding else 0)
        before, after = (pads[d], pads[d + rank]) if pads else (0, 0)
        if output_shape or auto_pad in _SMALLER_HALF_FIRST:
            wanted = output_shape[d - rank] if output_shape else extent * strides[d]
            before = _halves(normal(tv.maximum(whole - wanted, 0)), auto_pad == "SAME_UPPER")[0]
            after = whole - wanted - before
        starts.append(before)
        shape.append(normal(whole - before - after))
    extended = tv.extend(y, "constant")

    def element(n: Any, *i: Any) -> Any:
        places = [divmod(k + start, s) for k, start, s in zip(i, starts, strides, strict=False)]
        phase = sum(r * math.prod(strides[d + 1 :]) for d, (_, r) in enumerate(places))
        return extended[(n, *(q for q, _ in places), phase * phase_step + i[-1] * feature_step)]

    y = tv.compute((x.shape[0], *shape, features), element, "conv_transpose")
    return channels_first(cast(y if bias is None else y + bias, x.dtype))


def max_pool(x: Tensor, storage_order: int = 0, *, outputs: int, **window: Any) -> Any:
    windows, lowest = Windows(channels_last(x), **window), dtypes.lowest(x.dtype)
    largest = channels_first(windows.pooled(tv.max, lowest, "max_pool"))
    if outputs == 1:
        return largest

    def position(n: Any, c: Any, *i: Any) -> Any:
        place = [k - before for k, (before, _) in zip(windows.at(i), windows.pads, strict=True)]
        pairs = list(zip(place, windows.extents, strict=True))
        inside = functools.reduce(np.bitwise_and, [(k >= 0) & (k < end) for k, end in pairs])
        flat = n * x.shape[1] + c
        for k, extent in reversed(pairs) if storage_order else pairs:
            flat = flat * extent + k
        value = x[(n, c, *place)]
        is_largest = tv.where(inside, (value == largest[(n, c, *i)]) | tv.isnan(value), False)
        return tv.min(flat, windows.axes, where=is_largest)

    return largest, tv.compute(largest.shape, position, "max_position")


def average_pool(x: Tensor, count_include_pad: int = 0, **window: Any) -> Any:
    windows = Windows(widened(channels_last(x)), **window)

    def count(*i: Any) -> Any:
        total = 1
        for k, r, n, (before, after) in zip(
            windows.at(i[:-1]), windows.axes, windows.extents, windows.pads, strict=True
        ):
            low, high = (0, before + n + after) if count_include_pad else (before, before + n)
            total *= tv.sum(((k >= low) & (k < high)).astype("float32"), r)
        return total

    counts = tv.compute((*windows.counts, 1), count, "count")
    return channels_first(cast(windows.pooled(tv.sum, 0, "average_pool") / counts, x.dtype))
