"""Operators that read an image between its pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tvmfront as tv

from ...ast.tensor import Tensor
from ...base import dtypes
from ...ops.shapes import Dim, provably_equal
from ..common.assumptions import normal
from ..common.helpers import cast, chosen, replaced, widened
from ..common.layouts import (
    axis_with_channels_last,
    channels_first,
    channels_last,
    has_channels_last,
)
from .known import dims, floats, ints
from .table import axis_of, operator

_ROUNDINGS: dict[str, Callable[..., Any]] = {
    "round_prefer_floor": lambda x: tv.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: tv.floor(x + 0.5),
    "floor": tv.floor,
    "ceil": tv.ceil,
}
# How far from a point the pixels that count for it can be.
_REACH = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}


def _weight(reach: int, distance: Any, a: float = -0.75) -> Any:
    d = abs(distance)
    if reach == 1:
        return tv.maximum(1 - d, 0)
    far = tv.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0)
    return tv.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)


def _source(mode: str, i: Any, old: Dim, new: Dim, exact: Any, region: Sequence[float]) -> Any:
    """Where pixel `i` is in the original. `exact` is the new length before it was rounded."""
    centred, (start, end) = (i + 0.5) * old / exact - 0.5, region
    aligned = i * (old - 1) / tv.maximum(new - 1, 1)
    cropped = start * (old - 1) + aligned * (end - start)
    ways = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / exact),
        "pytorch_half_pixel": tv.where(new > 1, centred, 0),
        "tf_half_pixel_for_nn": centred + 0.5,
        "asymmetric": i * old / exact,
        "align_corners": aligned,
        "tf_crop_and_resize": tv.where(new > 1, cropped, (start + end) * (old - 1) / 2),
    }
    return chosen("the coordinate transformation", mode, ways)


def _new_lengths(
    old: Sequence[Dim], scales: Any, sizes: Tensor | None, policy: str
) -> list[tuple[Dim, Any]]:
    """Each with what it was rounded from."""
    if sizes is None or not dims(sizes):
        found = []
        for n, scale in zip(old, floats(scales), strict=True):
            above, below = scale.as_integer_ratio()
            # As in float32, where 10 * 0.7 is 7.
            rounded = int(dtypes.rounded(n * scale, "float32")) if isinstance(n, int) else None
            found.append((normal(n * above // below) if rounded is None else rounded, n * scale))
        return found
    if policy == "stretch":
        return [(n, n) for n in dims(sizes)]
    pick = chosen("the policy", policy, {"not_larger": min, "not_smaller": max})
    scale = pick(new / int(n) for new, n in zip(ints(sizes), old, strict=True))
    return [(int(int(n) * scale + 0.5), int(n) * scale) for n in old]


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Any = None,
    sizes: Tensor | None = None,
    mode: str = "nearest",
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Any:
    axes = [axis_of(n, x.ndim) for n in axes or range(x.ndim)]
    reach, how = chosen("the mode", mode, _REACH), coordinate_transformation_mode
    crops = how == "tf_crop_and_resize"
    ends = floats(roi) if crops and roi is not None else [0.0] * len(axes) + [1.0] * len(axes)
    lengths = _new_lengths([x.shape[n] for n in axes], scales, sizes, keep_aspect_ratio_policy)
    if is_image := has_channels_last(x):
        x, axes = channels_last(x), [axis_with_channels_last(n, x.ndim) for n in axes]
    y, outside = x if not reach else widened(x) if "float" in x.dtype else cast(x, "float32"), []

    def along(y: Tensor, axis: int, new: Dim, exact: Any, region: Sequence[float]) -> Any:
        old, shape = y.shape[axis], replaced(y.shape, axis, new)
        if provably_equal(old, new) and region == (0, 1) and how != "tf_half_pixel_for_nn":
            if (
                exact is new
                or (isinstance(exact, float) and exact == new)
                or not isinstance(old, int)
            ):
                return y
        at = tv.compute((new,), lambda i: _source(how, i, old, new, exact, region) * 1.0, "source")
        if crops:
            outside.append(((at < 0) | (at > old - 1))[(..., *[None] * (x.ndim - 1 - axis))])
        if not reach:
            pixel = chosen("the rounding", nearest_mode, _ROUNDINGS)(at).astype("int64")
            return tv.compute(
                shape,
                lambda *i: y[replaced(i, axis, tv.clip(pixel[i[axis]], 0, old - 1))],
                "resize",
            )
        spread = max(float(old / exact), 1) if antialias else 1
        taps = 2 * math.ceil(reach * spread)
        pixels = tv.floor(at).astype("int64")[:, None] + (tv.arange(taps) + (1 - taps // 2))
        weights = _weight(reach, (pixels - at[:, None]) / spread, cubic_coeff_a)
        if exclude_outside:
            weights = tv.where((pixels >= 0) & (pixels < old), weights, 0)
        if exclude_outside or antialias:
            weights = weights / weights.sum(axis=1, keepdims=True)
        weights = cast(weights, y.dtype)

        def element(*i: Any) -> Any:
            near = [tv.clip(pixels[i[axis], k], 0, old - 1) for k in range(taps)]
            return sum(y[replaced(i, axis, p)] * weights[i[axis], k] for k, p in enumerate(near))

        return tv.compute(shape, element, "resize")

    # The last axis comes first, while there are fewer rows to gather from.
    for n in reversed(range(len(axes))):
        y = along(y, axes[n], *lengths[n], (ends[n], ends[n + len(axes)]))
    for mask in outside:
        y = tv.where(mask, tv.full((), extrapolation_value, y.dtype), y)
    return channels_first(cast(y, x.dtype)) if is_image else cast(y, x.dtype)


@operator("Upsample Resize")
def upsample(x: Tensor, scales: Any, mode: str = "nearest") -> Any:
    return resize(x, None, scales, None, mode, (), "asymmetric", "floor")


@operator("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Any:
    reach, extents = chosen("the mode", mode, _REACH), x.shape[2:]
    borders = {"zeros": "constant", "border": "edge"}
    borders["reflection"] = "reflect" if align_corners else "symmetric"
    image = tv.extend(widened(x), chosen("the padding", padding_mode, borders))
    points = widened(grid)

    def taps(point: Any, extent: Dim) -> list[tuple[Any, Any]]:
        at = (point + 1) / 2 * (extent - 1) if align_corners else ((point + 1) * extent - 1) / 2
        if not reach:
            return [(tv.round(at).astype("int32"), 1)]
        pixels = [tv.floor(at) + k for k in range(1 - reach, reach + 1)]
        return [(pixel.astype("int32"), _weight(reach, pixel - at)) for pixel in pixels]

    def element(n: Any, c: Any, *i: Any) -> Any:
        near = [taps(points[(n, *i, len(i) - 1 - d)], extent) for d, extent in enumerate(extents)]
        total: Any = sum(
            image[(n, c, *(pixel for pixel, _ in corner))] * math.prod(w for _, w in corner)
            for corner in itertools.product(*near)
        )
        return total.astype(x.dtype)

    return tv.compute((*x.shape[:2], *grid.shape[1:-1]), element, "grid_sample")
