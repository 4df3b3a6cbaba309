"""NumPy's functions of single values that are not rows of the table, written with those."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ..ast import functions
from ..ast.expr import Expr, common_type, convert, settled
from ..ast.functions import call, isfinite, isnan, maximum, minimum, where
from ..ast.table import Op
from ..base import dtypes
from ..base.errors import DefinitionError

# Each float's bits of precision, and the exponent that `frexp` gives its smallest normal value.
_FORMATS = {"float16": (11, -13), "bfloat16": (8, -125), "float32": (24, -125)}
_FORMATS["float64"] = 53, -1021


def _floats(*operands: Expr) -> list[Expr]:
    """In the type that NumPy's math functions would choose."""
    dtype = call(Op.HYPOT, operands[0], operands[-1]).dtype
    return [convert(x, dtype) for x in operands]


def _scaled(factor: float) -> Callable[[Expr], Expr]:
    return lambda x: _floats(x)[0] * factor


def _fmod(x: Expr, y: Expr) -> Expr:
    rest = x % y
    if dtypes.is_float(rest.dtype):
        a, b = convert(x, rest.dtype), convert(y, rest.dtype)
        return call(Op.COPYSIGN, abs(a) % abs(b), a)
    return where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _modf(x: Expr) -> tuple[Expr, Expr]:
    (x,) = _floats(x)
    whole = call(Op.TRUNC, x)
    return call(Op.COPYSIGN, where(functions.isinf(x), 0, x - whole), x), whole


def _log_of_sum(power: Op, factor: float, x: Expr, y: Expr) -> Expr:
    a, b = _floats(x, y)
    gap = where(a == b, 0, a - b)  # Two equal infinities have no difference.
    larger, negative = where(gap > 0, a, b), where(gap > 0, -gap, gap)
    return larger + call(Op.LOG1P, call(power, negative)) * factor


def _heaviside(x: Expr, at_zero: Expr) -> Expr:
    a, b = _floats(x, at_zero)
    return where(a == 0, b, where(a < 0, 0, functions.sign(a)))


def _times_power_of_two(x: Expr, exponent: Expr) -> Expr:
    """In two steps, since the power alone may be out of range."""
    half = exponent >> 1
    first, second = (call(Op.EXP2, n.astype(x.dtype)) for n in (half, exponent - half))
    return x * first * second


def _frexp(x: Expr) -> tuple[Expr, Expr]:
    (x,) = _floats(x)
    wide, ordinary = x.astype(dtypes.widened(x.dtype)), isfinite(x) & (x != 0)
    # The logarithm is rounded, so this may be one too many or too few.
    guess = where(ordinary, call(Op.FLOOR, call(Op.LOG2, abs(wide))) + 1, 0).astype("int32")
    size = abs(_times_power_of_two(wide, -guess))
    error = (size >= 1).astype("int32") - (size < 0.5).astype("int32")
    exponent = where(ordinary, guess + error, 0)
    return _times_power_of_two(wide, -exponent).astype(x.dtype), exponent


def _ldexp(x: Expr, exponent: Expr) -> Expr:
    if dtypes.is_float(exponent.dtype):
        raise DefinitionError(f"the exponent of ldexp is an integer, not {exponent.dtype}")
    fraction, own = _frexp(x)
    wide = dtypes.widened(fraction.dtype)
    most = sum(map(abs, _FORMATS[wide])) + 4
    total = own + functions.clip(exponent, -4 * most, 4 * most).astype("int32")
    scaled = _times_power_of_two(fraction.astype(wide), functions.clip(total, -most, most))
    return scaled.astype(fraction.dtype)


def _gap(x: Expr, toward_zero: Expr | bool) -> Expr:
    """The distance to the next float, in the type that `x` is computed in."""
    (precision, lowest), (fraction, exponent) = _FORMATS[x.dtype], _frexp(x)
    exponent = where((abs(fraction) == 0.5) & toward_zero, exponent - 1, exponent)
    exponent = where(x == 0, lowest, maximum(exponent, lowest))
    return _times_power_of_two(settled(1).astype(dtypes.widened(x.dtype)), exponent - precision)


def _nextafter(x: Expr, y: Expr) -> Expr:
    a, b = map(settled, _floats(x, y))
    precision, lowest = _FORMATS[a.dtype]
    shrinks = (a != 0) & ((b > a) == (a < 0))
    size = abs(a) + where(shrinks, -1, 1).astype(a.dtype) * _gap(a, shrinks)
    size = where(functions.isinf(a), math.ldexp(1 - 2.0**-precision, 3 - lowest), size)
    moved = call(Op.COPYSIGN, size.astype(a.dtype), where(a == 0, b, a))
    return where(isnan(a) | isnan(b), math.nan, where(a == b, b, moved))


def _spacing(x: Expr) -> Expr:
    (x,) = _floats(x)
    away = where((x < 0) & (x.dtype != "float16"), -math.inf, math.inf)
    return where(isfinite(x), _nextafter(x, away.astype(x.dtype)) - x, math.nan)


def _bitwise_count(x: Expr) -> Expr:
    bits = (abs(x) | False).astype(f"uint{dtypes.bits(x.dtype)}").astype("uint64")
    bits = bits - ((bits >> 1) & 0x5555_5555_5555_5555)
    bits = (bits & 0x3333_3333_3333_3333) + ((bits >> 2) & 0x3333_3333_3333_3333)
    bits = (bits + (bits >> 4)) & 0x0F0F_0F0F_0F0F_0F0F
    return ((bits * 0x0101_0101_0101_0101) >> 56).astype("uint8")


def _ignoring_nan(choose: Callable[[Expr, Expr], Expr], x: Expr, y: Expr) -> Expr:
    a, b = (convert(each, common_type((x, y))) for each in (x, y))
    return where(isnan(a), b, where(isnan(b), a, choose(a, b)))


_COMPOSED: dict[str, Callable[..., Any]] = {
    "bitwise_count": _bitwise_count,
    "conjugate": lambda x: x.astype("int8") if x.dtype == "bool" else x,
    "deg2rad": _scaled(math.pi / 180),
    "degrees": _scaled(180 / math.pi),
    "divmod": divmod,
    "float_power": lambda x, y: x.astype("float64") ** y.astype("float64"),
    "fmax": functools.partial(_ignoring_nan, maximum),
    "fmin": functools.partial(_ignoring_nan, minimum),
    "fmod": _fmod,
    "frexp": _frexp,
    "heaviside": _heaviside,
    "ldexp": _ldexp,
    "logaddexp": functools.partial(_log_of_sum, Op.EXP, 1),
    "logaddexp2": functools.partial(_log_of_sum, Op.EXP2, 1 / math.log(2)),
    "modf": _modf,
    "nextafter": _nextafter,
    "rad2deg": _scaled(180 / math.pi),
    "radians": _scaled(math.pi / 180),
    "spacing": _spacing,
}


def for_ufunc(name: str) -> Callable[..., Any] | None:
    """Our function for one of NumPy's."""
    return functions.for_ufunc(name) or _COMPOSED.get(name)
