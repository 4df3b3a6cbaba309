"""Elementwise functions, with NumPy's names, result types and special values."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from typing import Any

from ..base import dtypes
from .expr import (
    Expr,
    ExprLike,
    apply,
    as_condition,
    as_expr,
    binary,
    common_type,
    convert,
    literal,
    settled,
)
from .table import Op


def where(condition: ExprLike, x: ExprLike, y: ExprLike) -> Expr:
    """`x` where `condition` holds, else `y`. The branch not taken may read out of bounds."""
    test, a, b = as_condition(condition), as_expr(x), as_expr(y)
    dtype = common_type((a, b))
    weak = test._weak and a._weak and b._weak
    return Expr(Op.WHERE, dtype, (test, convert(a, dtype), convert(b, dtype)), weak=weak)


def maximum(x: ExprLike, y: ExprLike) -> Expr:
    """The larger of two values; NaN if either is."""
    return binary(Op.MAXIMUM, x, y)


def minimum(x: ExprLike, y: ExprLike) -> Expr:
    """The smaller of two values; NaN if either is."""
    return binary(Op.MINIMUM, x, y)


def clip(x: ExprLike, low: ExprLike | None, high: ExprLike | None) -> Expr:
    """`minimum(maximum(x, low), high)`; a bound may be None."""
    result = as_expr(x)
    low, high = _bound(low, result), _bound(high, result)
    if low is not None:
        result = maximum(result, low)
    return result if high is None else minimum(result, high)


def _bound(bound: ExprLike | None, x: Expr) -> Expr | None:
    """As in NumPy, a weak bound beyond the range of an integer `x` does not wrap into it."""
    value = None if bound is None else as_expr(bound)
    if value is None or not value._weak or value.dtype != "int64" or not dtypes.is_integer(x.dtype):
        return value
    least, most = dtypes.integer_range(x.dtype)
    if value._op is Op.CONST:
        return as_expr(min(max(value._attr, least), most))
    return value if x.dtype == "int64" else minimum(maximum(value, least), min(most, 2**63 - 1))


def power(x: ExprLike, y: ExprLike) -> Expr:
    """`x ** y`."""
    return as_expr(as_expr(x) ** as_expr(y))


def abs(x: ExprLike) -> Expr:
    """The absolute value."""
    return builtins.abs(settled(x))


def square(x: ExprLike) -> Expr:
    """`x * x`."""
    value = settled(x)
    return as_expr(value * value) if value.dtype != "bool" else value.astype("int8")


def sign(x: ExprLike) -> Expr:
    """-1, 0 or 1 in the type of `x`; NaN for NaN."""
    value = settled(x)
    if value.dtype == "bool":
        return value
    minus = -1 if dtypes.lowest(value.dtype) < 0 else 0
    return where(value > 0, 1, where(value < 0, minus, builtins.abs(value)))


def logical_and(x: ExprLike, y: ExprLike) -> Expr:
    """Whether both are nonzero. Both are evaluated: only `where` guards a read."""
    return as_condition(x) & as_condition(y)


def logical_or(x: ExprLike, y: ExprLike) -> Expr:
    """Whether either is nonzero."""
    return as_condition(x) | as_condition(y)


def logical_xor(x: ExprLike, y: ExprLike) -> Expr:
    """Whether exactly one is nonzero."""
    return as_condition(x) ^ as_condition(y)


def logical_not(x: ExprLike) -> Expr:
    """Whether `x` is zero."""
    return ~as_condition(x)


def isnan(x: ExprLike) -> Expr:
    """Whether `x` is NaN."""
    value = settled(x)
    return binary(Op.NOT_EQUAL, value, value)


def isinf(x: ExprLike) -> Expr:
    """Whether `x` is infinite."""
    return binary(Op.EQUAL, _magnitude(x), float("inf"))


def isfinite(x: ExprLike) -> Expr:
    """Whether `x` is neither infinite nor NaN."""
    return _magnitude(x) < float("inf")


def signbit(x: ExprLike) -> Expr:
    """Whether the sign bit is set, as it is in -0.0."""
    value = settled(x)
    if not dtypes.is_float(value.dtype):
        return value < 0
    return copysign(literal(1, value.dtype, value._weak), value) < 0


def _magnitude(x: ExprLike) -> Expr:
    value = settled(x)
    return apply(Op.ABSOLUTE, (value,), dtypes.float_for(value.dtype))


def _rounding(op: Op, doc: str) -> Callable[[ExprLike], Expr]:
    def function(x: ExprLike) -> Expr:
        value = settled(x)
        return apply(op, (value,), value.dtype) if dtypes.is_float(value.dtype) else value

    function.__name__, function.__doc__ = op, doc
    return function


def _math(op: Op, doc: str) -> Callable[[ExprLike], Expr]:
    def function(x: ExprLike) -> Expr:
        value = as_expr(x)
        return apply(op, (value,), dtypes.float_for(value.dtype))

    function.__name__, function.__doc__ = op, doc
    return function


def _math2(op: Op, doc: str) -> Callable[[ExprLike, ExprLike], Expr]:
    def function(x: ExprLike, y: ExprLike) -> Expr:
        operands = as_expr(x), as_expr(y)
        dtype = dtypes.float_for(common_type(operands))
        if not (operands[0]._weak or operands[1]._weak):
            dtype = dtypes.promote(*(dtypes.float_for(value.dtype) for value in operands))
        return apply(op, operands, dtype)

    function.__name__, function.__doc__ = op, doc
    return function


round = _rounding(Op.RINT, "The nearest whole number; ties go to the even one.")
floor = _rounding(Op.FLOOR, "The largest whole number that is not above `x`.")
ceil = _rounding(Op.CEIL, "The smallest whole number that is not below `x`.")
trunc = _rounding(Op.TRUNC, "`x` rounded toward zero.")

sqrt = _math(Op.SQRT, "The square root.")
rsqrt = _math(Op.RSQRT, "`1 / sqrt(x)`.")
cbrt = _math(Op.CBRT, "The cube root.")
exp = _math(Op.EXP, "`e ** x`.")
exp2 = _math(Op.EXP2, "`2 ** x`.")
expm1 = _math(Op.EXPM1, "`exp(x) - 1`, accurate near 0.")
log = _math(Op.LOG, "The natural logarithm.")
log2 = _math(Op.LOG2, "The logarithm to base 2.")
log10 = _math(Op.LOG10, "The logarithm to base 10.")
log1p = _math(Op.LOG1P, "`log(1 + x)`, accurate near 0.")
sin = _math(Op.SIN, "The sine.")
cos = _math(Op.COS, "The cosine.")
tan = _math(Op.TAN, "The tangent.")
arcsin = _math(Op.ARCSIN, "The inverse sine.")
arccos = _math(Op.ARCCOS, "The inverse cosine.")
arctan = _math(Op.ARCTAN, "The inverse tangent.")
sinh = _math(Op.SINH, "The hyperbolic sine.")
cosh = _math(Op.COSH, "The hyperbolic cosine.")
tanh = _math(Op.TANH, "The hyperbolic tangent.")
arcsinh = _math(Op.ARCSINH, "The inverse hyperbolic sine.")
arccosh = _math(Op.ARCCOSH, "The inverse hyperbolic cosine.")
arctanh = _math(Op.ARCTANH, "The inverse hyperbolic tangent.")
erf = _math(Op.ERF, "The error function.")
sigmoid = _math(Op.SIGMOID, "`1 / (1 + exp(-x))`.")

arctan2 = _math2(Op.ARCTAN2, "The angle of the point whose ordinate is `x` and abscissa is `y`.")
hypot = _math2(Op.HYPOT, "`sqrt(x * x + y * y)`, without overflow on the way.")
copysign = _math2(Op.COPYSIGN, "The magnitude of `x` with the sign of `y`.")


_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "negative": operator.neg,
    "invert": operator.invert,
    "absolute": abs,
    "fabs": _magnitude,
    "positive": operator.pos,
    "reciprocal": lambda x: (1 / x).astype(x.dtype),
    "expit": sigmoid,
    "rint": round,
}


def for_ufunc(name: str) -> Callable[..., Expr] | None:
    """Our function for one of NumPy's."""
    return _OPERATORS.get(name) or globals().get(name)
