"""What each elementwise operation means, as a function of NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..base import dtypes
from ..base.arrays import Array
from .expr import Expr, as_expr, subexpressions
from .table import NOWHERE, Op


def cast(values: Array, dtype: str) -> Array:
    """`astype`, except that float to integer saturates and turns NaN into 0."""
    if "bfloat16" in (values.dtype.name, dtype):  # ml_dtypes converts by way of float32.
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


_OURS: dict[Op, Callable[..., Any]] = {
    Op.WHERE: np.where,
    Op.POWER: _power,
    Op.POSITION: lambda found: np.where(found == NOWHERE, -1, found),
    Op.EDGE: lambda index, n: np.maximum(np.minimum(index, n - 1), 0),
    Op.WRAP: lambda index, n: _folded(index, n, n, n),
    Op.REFLECT: lambda index, n: _folded(index, n, 2 * n - 2, 2 * n - 2),
    Op.SYMMETRIC: lambda index, n: _folded(index, n, 2 * n, 2 * n - 1),
}


def _is_half(values: Array) -> bool:
    return values.itemsize == 2 and values.dtype.kind not in "iu"


def apply(op: Op, dtype: str, args: list[Array]) -> Array:
    """The value of one operation. Unless it is listed above or its row says, it is NumPy's."""
    if op is Op.CAST:
        return cast(args[0], dtype)
    args = [arg.astype(np.float32) if _is_half(arg) else arg for arg in args]
    function = _OURS.get(op) or op.meaning or getattr(np, op)
    value = np.asarray(function(*args))
    if op.meaning:  # It may have worked in float64, and a kernel rounds to float32 first.
        value = value.astype(args[0].dtype, copy=False)
    return value.astype(dtypes.to_numpy(dtype), copy=False)


def value_at(expr: object, sizes: Mapping[str, int]) -> Any:
    """Of an expression of sizes."""
    values: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        for node in subexpressions([root := as_expr(expr)]):
            if node._args:
                values[node] = apply(node._op, node._dtype, [values[x] for x in node._args])
            else:
                number = sizes[node._attr] if node._op is Op.SIZE else node._attr
                values[node] = np.array(number, dtypes.to_numpy(node._dtype))
    return values[root].item()
