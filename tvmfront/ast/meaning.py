"""What each elementwise operation means, as a function of NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..base import dtypes
from ..base.arrays import Array
from .reductions import NOWHERE
from .table import Op


def cast(values: Array, dtype: str) -> Array:
    """`astype`, except that float to integer saturates and turns NaN into 0."""
    if values.dtype.name == "bfloat16":
        values = values.astype(np.float32)
    if dtype == "bfloat16":  # ml_dtypes converts by way of float32.
        values = values.astype(np.float32)
    if values.dtype.kind != "f" or not dtypes.is_integer(dtype):
        return values.astype(dtypes.to_numpy(dtype))
    low, high = dtypes.integer_range(dtype)
    wide = values.astype(np.float64)
    above = wide >= float(high)
    inside = np.where(above | np.isnan(wide), 0, np.maximum(wide, float(low))).astype(dtype)
    return np.where(above, np.array(high, dtype), inside)


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        # Spread out, since NumPy swaps pow for sqrt or a reciprocal when the exponent is a scalar.
        base, exponent = (np.array(x) for x in np.broadcast_arrays(base, exponent))
        return np.asarray(np.power(base.ravel(), exponent.ravel()).reshape(base.shape))
    # NumPy raises on a negative exponent; ours is the true result, rounded toward zero.
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (base != 1) & (base != -1), 0, whole).astype(base.dtype)


def _folded(index: Array, extent: Array, period: Array, mirror: Array) -> Array:
    position = index % np.maximum(period, 1)
    return np.where(position < extent, position, mirror - position)


def _in_float64(function: Callable[[Any], Any]) -> Callable[[Array], Array]:
    return lambda x: np.asarray(function(x.astype(np.float64))).astype(x.dtype)


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


_OURS: dict[str, Callable[..., Any]] = {
    Op.WHERE: np.where,
    Op.POWER: _power,
    Op.RSQRT: lambda x: 1 / np.sqrt(x),
    Op.ERF: _in_float64(np.vectorize(math.erf, otypes=[np.float64])),
    Op.SIGMOID: _in_float64(_sigmoid),
    Op.POSITION: lambda found: np.where(found == NOWHERE, -1, found),
    Op.EDGE: lambda index, n: np.maximum(np.minimum(index, n - 1), 0),
    Op.WRAP: lambda index, n: _folded(index, n, n, n),
    Op.REFLECT: lambda index, n: _folded(index, n, 2 * n - 2, 2 * n - 2),
    Op.SYMMETRIC: lambda index, n: _folded(index, n, 2 * n, 2 * n - 1),
}


def _is_half(values: Array) -> bool:
    return values.itemsize == 2 and values.dtype.kind not in "iu"


def apply(op: Op, dtype: str, args: list[Array]) -> Array:
    """The value of one operation. Any name not listed above is NumPy's own."""
    if op is Op.CAST:
        return cast(args[0], dtype)
    args = [arg.astype(np.float32) if _is_half(arg) else arg for arg in args]
    function = _OURS.get(op) or getattr(np, op)
    return np.asarray(function(*args)).astype(dtypes.to_numpy(dtype), copy=False)
