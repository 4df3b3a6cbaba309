"""The functions of values in `te` and `tir`."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ..base import dtypes
from ..base.errors import DefinitionError
from .expressions import Operand, PrimExpr, as_condition, as_expr, binary, const, matched

# Those that both offer. `tir` has a few more.
__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "any",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "ceil",
    "cos",
    "cosh",
    "div",
    "erf",
    "exp",
    "floor",
    "floordiv",
    "floormod",
    "fmod",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log2",
    "log10",
    "max_value",
    "min_value",
    "multiply",
    "nearbyint",
    "popcount",
    "power",
    "round",
    "rsqrt",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "truncdiv",
    "truncmod",
]


def if_then_else(cond: Operand, t: Operand, f: Operand) -> PrimExpr:
    """`t` where `cond` holds, else `f`. The branch not taken may read out of bounds."""
    a, b = matched(t, f)
    return PrimExpr("where", a.dtype, (as_condition(cond), a, b))


def _joined(symbol: str, conditions: tuple[Operand, ...]) -> PrimExpr:
    if not conditions:
        raise DefinitionError("te.all and te.any take at least one condition")
    return functools.reduce(lambda a, b: binary(symbol, a, b), map(as_condition, conditions))


def all(*conditions: Operand) -> PrimExpr:
    """Whether every condition holds."""
    return _joined("&", conditions)


def any(*conditions: Operand) -> PrimExpr:
    """Whether some condition holds."""
    return _joined("|", conditions)


def min_value(dtype: object) -> PrimExpr:
    """The lowest finite value of a type."""
    name = dtypes.parse(dtype)
    return const(
        float(dtypes.finfo(name).min) if dtypes.is_float(name) else dtypes.lowest(name), name
    )


def max_value(dtype: object) -> PrimExpr:
    """The highest finite value of a type."""
    name = dtypes.parse(dtype)
    return const(
        float(dtypes.finfo(name).max) if dtypes.is_float(name) else dtypes.highest(name), name
    )


def _as_float(x: Operand) -> PrimExpr:
    value = as_expr(x)
    return value if dtypes.is_float(value.dtype) else value.astype("float32")


def _math(name: str, result: str | None = None) -> Callable[[Operand], PrimExpr]:
    def function(x: Operand) -> PrimExpr:
        value = _as_float(x)
        return PrimExpr(name, result or value.dtype, (value,))

    return function


def _math2(name: str) -> Callable[[Operand, Operand], PrimExpr]:
    def function(x: Operand, y: Operand) -> PrimExpr:
        a, b = matched(x, y)
        return binary(name, _as_float(a), _as_float(b))

    return function


def _keeping_type(name: str) -> Callable[[Operand], PrimExpr]:
    return lambda x: PrimExpr(name, as_expr(x).dtype, (as_expr(x),))


def operation(symbol: str) -> Callable[[Operand, Operand], PrimExpr]:
    return lambda a, b: binary(symbol, a, b)


exp, exp2, erf, sigmoid = map(_math, ("exp", "exp2", "erf", "sigmoid"))
log, log2, log10, log1p = map(_math, ("log", "log2", "log10", "log1p"))
sqrt, rsqrt = map(_math, ("sqrt", "rsqrt"))
sin, cos, tan, sinh, cosh, tanh = map(_math, ("sin", "cos", "tan", "sinh", "cosh", "tanh"))
asin, acos, atan = map(_math, ("arcsin", "arccos", "arctan"))
asinh, acosh, atanh = map(_math, ("arcsinh", "arccosh", "arctanh"))
isnan, isinf, isfinite = (_math(name, "bool") for name in ("isnan", "isinf", "isfinite"))
power, atan2, hypot, copysign = map(_math2, ("power", "arctan2", "hypot", "copysign"))
abs, floor, ceil, trunc, nearbyint = map(_keeping_type, ("abs", "floor", "ceil", "trunc", "round"))
add, subtract, multiply, floordiv, floormod = map(operation, ("+", "-", "*", "//", "%"))
indexdiv, indexmod = floordiv, floormod


def exp10(x: Operand) -> PrimExpr:
    return power(10, x)


def round(x: Operand) -> PrimExpr:
    """The nearest whole number. Ties go away from zero; `nearbyint` takes them to the even one."""
    value = as_expr(x)
    if not dtypes.is_float(value.dtype):
        return value
    whole = trunc(value)
    return if_then_else(abs(value - whole) >= 0.5, whole + copysign(1, value), whole)


def fmod(x: Operand, y: Operand) -> PrimExpr:
    """The remainder with the sign of `x`."""
    a, b = map(_as_float, matched(x, y))
    return copysign(abs(a) % abs(b), a)


def truncdiv(a: Operand, b: Operand) -> PrimExpr:
    """Division that rounds integers toward zero, as in C."""
    x, y = matched(a, b)
    if dtypes.is_float(x.dtype):
        return x / y
    floored = x // y
    if floored._op == "const":
        return floored + int(floored.value < 0 and x.value % y.value != 0)
    return if_then_else(all(floored < 0, x % y != 0), floored + const(1, x.dtype), floored)


div = truncdiv


def truncmod(a: Operand, b: Operand) -> PrimExpr:
    """The remainder of `truncdiv`."""
    x, y = matched(a, b)
    return fmod(x, y) if dtypes.is_float(x.dtype) else x - truncdiv(x, y) * y


def ceildiv(a: Operand, b: Operand) -> PrimExpr:
    x, y = matched(a, b)
    return (x + y - const(1, x.dtype)) // y


def popcount(x: Operand) -> PrimExpr:
    """The number of bits that are set."""
    value = as_expr(x)
    if not dtypes.is_integer(value.dtype):
        raise DefinitionError(f"popcount needs an integer, but {value} is {value.dtype}")
    bits = dtypes.bits(value.dtype)
    counts, width = value.astype(f"uint{bits}"), 1
    while width < bits:  # Adds neighbouring fields of `width` bits.
        mask = const((2**bits - 1) // (2**width + 1), counts.dtype)
        counts = (counts & mask) + ((counts >> const(width, counts.dtype)) & mask)
        width *= 2
    return counts.astype(value.dtype)
