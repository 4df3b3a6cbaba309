"""Differences, integrals, comparisons, choices and other small algorithms of NumPy's."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ast import functions
from ..ast.expr import as_expr
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, describe
from . import reductions, shapes
from .arranging import concatenate, moveaxis, reshape
from .compounds import Compound
from .creating import asarray
from .elementwise import apply, as_floats, as_tensor, astype, checked, copy, full, is_whole


def where(condition: object, x: object, y: object) -> Any:
    return apply(functions.where, [condition, x, y], "where")


def clip(x: object, low: object = None, high: object = None) -> Any:
    return apply(functions.clip, [x, low, high], "clip")


def real(x: object) -> Any:
    return x.real if isinstance(x, Compound) else asarray(x)


def imag(x: object) -> Any:
    return x.imag if isinstance(x, Compound) else np.zeros_like(asarray(x))


def angle(z: object, deg: bool = False) -> Any:
    value = asarray(z)
    radians = np.arctan2(value.imag, value.real)
    return np.degrees(radians) if deg else radians


def iscomplex(x: object) -> Any:
    return asarray(x).imag != 0


def isreal(x: object) -> Any:
    return asarray(x).imag == 0


def round(x: object, decimals: int = 0) -> Any:
    tensor, places = as_tensor(x), shapes.integer(decimals, "decimals")
    if not places or (places > 0 and "float" not in tensor.dtype):
        return apply(functions.round, [tensor], "round")
    scale = 10.0 ** min(abs(places), 308)
    rounded = round(tensor * scale) / scale if places > 0 else round(tensor / scale) * scale
    return rounded.astype(tensor.dtype)


def fix(x: Any) -> Any:
    return np.trunc(x)


def sinc(x: object) -> Any:
    angle = math.pi * as_tensor(x)
    safe: Any = np.where(angle == 0, 1, angle)
    return np.where(angle == 0, 1, np.sin(safe) / safe)


def isposinf(x: object) -> Any:
    return as_tensor(x) == math.inf


def isneginf(x: object) -> Any:
    return as_tensor(x) == -math.inf


def nan_to_num(x: object, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    tensor = as_tensor(x)
    if not dtypes.is_float(tensor.dtype):
        return copy(tensor)
    most = np.nextafter(as_expr(math.inf).astype(tensor.dtype), 0)
    high, low = most if posinf is None else posinf, -most if neginf is None else neginf
    tests = [np.isnan(tensor), isposinf(tensor), isneginf(tensor)]
    return astype(select(tests, [nan, high, low], tensor), tensor.dtype)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = asarray(a) if is_whole(a) else a, (asarray(b) if is_whole(b) else b) * 1.0
    close = ((abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y)) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return asarray(isclose(a, b, rtol, atol, equal_nan)).all()


def array_equal(a: object, b: object, equal_nan: bool = False) -> Any:
    x, y = asarray(a), asarray(b)
    if not shapes.are_same(x.shape, y.shape):
        for own, other in zip(x.shape, y.shape, strict=False):
            bool(own == other)  # Ties the kernel to this outcome.
        return full((), False)
    return reductions.all((x == y) | (np.isnan(x) & np.isnan(y)) if equal_nan else x == y)


def select(conditions: Sequence[Any], choices: Sequence[Any], default: Any = 0) -> Any:
    if not len(conditions) == len(choices) > 0:
        raise DefinitionError("select needs a choice for each condition, and at least one")

    def first_that_holds(*values: Any) -> Any:
        *options, result = values[len(conditions) :]
        dtype = functools.reduce(
            lambda a, b: functions.where(True, a, b), values[len(conditions) :]
        ).dtype
        result = as_expr(result).astype(dtype)
        for test, option in reversed(list(zip(values, options, strict=False))):
            result = functions.where(test, option, result)
        return result

    return apply(first_that_holds, [*conditions, *choices, default], "select")


def choose(x: object, choices: Any, mode: str = "raise") -> Any:
    if not (options := list(choices)):
        raise DefinitionError("choose needs at least one choice")
    index = _within(as_tensor(x), len(options), mode, "choose")
    return select([index == n for n in range(len(options))], options, options[-1])


def _within(index: Tensor, extent: Any, mode: str, name: str) -> Any:
    if dtypes.is_float(index.dtype) or mode not in ("raise", "wrap", "clip"):
        raise DefinitionError(f'{name} takes integers, and mode="raise", "wrap" or "clip"')
    index = astype(index, "int64")
    if mode == "raise":
        outside = reductions.sum((index < 0) | (index >= extent))
        return checked(index, outside, "indices that are out of range", name)
    return index % extent if mode == "wrap" else index.clip(0, extent - 1)


def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Any:
    extents, flat = shapes.dimensions(dims, "a dimension"), 0
    if len(multi_index) != len(extents):
        raise DefinitionError(f"ravel_multi_index needs {len(extents)} indices")
    for index, extent in zip(multi_index, extents, strict=True):
        flat = flat * extent + _within(as_tensor(index), extent, mode, "ravel_multi_index")
    return flat


def unravel_index(indices: object, shape: Any) -> tuple[Any, ...]:
    dims = shapes.dimensions(shape, "a dimension")
    flat = _within(as_tensor(indices), shapes.product(dims), "raise", "unravel_index")
    return tuple(flat // shapes.product(dims[n + 1 :]) % dim for n, dim in enumerate(dims))


def _part(x: Any, along: int, start: int | None, stop: int | None = None) -> Any:
    return x[(*[slice(None)] * along, slice(start, stop))]


def diff(x: object, n: Any = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    tensor, order = asarray(x), shapes.integer(n, "the order of diff")
    along = shapes.one_axis(axis, tensor.ndim, "diff")
    if order < 0:
        raise DefinitionError(f"the order of diff cannot be {order}")
    if order and (prepend is not None or append is not None):
        layer = [1 if d == along else dim for d, dim in enumerate(tensor.shape)]
        parts = [asarray(each) for each in (prepend, tensor, append) if each is not None]
        tensor = np.concatenate([p if p.ndim else np.broadcast_to(p, layer) for p in parts], along)
    for _ in range(order):
        later, earlier = _part(tensor, along, 1), _part(tensor, along, None, -1)
        tensor = later != earlier if tensor.dtype == "bool" else later - earlier
    return tensor


def ediff1d(x: object) -> Any:
    return diff(reshape(x, -1))


def gradient(x: object, *spacing: Any, axis: Any = None, edge_order: int = 1) -> Any:
    tensor = as_floats(x)
    axes = shapes.some_axes(axis, tensor.ndim, "gradient")
    steps = list(spacing or [1.0])
    steps *= len(axes) if len(steps) == 1 else 1
    if len(steps) != len(axes) or edge_order not in (1, 2):
        raise DefinitionError("gradient takes a spacing for each axis, and edge_order=1 or 2")
    slopes = [
        moveaxis(_slope(moveaxis(tensor, along, -1), step, edge_order), -1, along)
        for along, step in zip(axes, steps, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(f: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last dimension: that of the parabola through each three points."""
    if shapes.turns_out(f.shape[-1] <= edge_order):
        raise DefinitionError(f"gradient needs {edge_order + 1} elements along each axis")
    if asarray(spacing).ndim:
        gaps = diff(as_floats(spacing))
        rise, span = diff(f) / gaps, gaps[1:] + gaps[:-1]
        inner = (rise[..., :-1] * gaps[1:] + rise[..., 1:] * gaps[:-1]) / span
    else:
        rise, inner = diff(f) / spacing, (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
    first, last = rise[..., :1], rise[..., -1:]
    if edge_order == 2:
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    joined = concatenate([first, inner, last], -1)
    return astype(reshape(joined, f.shape), f.dtype)


def trapezoid(y: object, x: object = None, dx: Any = 1.0, axis: int = -1) -> Any:
    heights: Any = np.moveaxis(asarray(y), axis, -1)
    if x is not None:
        places = asarray(x)
        dx = diff(places if places.ndim == 1 else moveaxis(places, axis, -1))
    return (dx * (heights[..., 1:] + heights[..., :-1]) / 2.0).sum(-1)


def polyval(p: object, x: object) -> Any:
    coefficients, points = asarray(p), asarray(x)
    if coefficients.ndim != 1:
        raise DefinitionError(f"polyval takes a vector of coefficients, not {describe(p)}")
    return functools.reduce(
        lambda total, c: total * points + c, coefficients, np.zeros_like(points)
    )
