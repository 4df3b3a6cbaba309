"""Elementwise functions, with NumPy's names, result types and special values."""

from __future__ import annotations

import builtins
import functools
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
from .table import OPERATORS, TABLE, Op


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
    return call(Op.COPYSIGN, literal(1, value.dtype, value._weak), value) < 0


def _magnitude(x: ExprLike) -> Expr:
    value = settled(x)
    return apply(Op.ABSOLUTE, (value,), dtypes.float_for(value.dtype))


def call(op: Op, *operands: ExprLike) -> Expr:
    """A math function of the table, in the type that NumPy would choose."""
    values = [as_expr(x) for x in operands]
    if op.takes != "f":  # It rounds, which leaves an integer as it is.
        value = settled(values[0])
        return apply(op, (value,), value.dtype) if dtypes.is_float(value.dtype) else value
    if len(values) > 1 and any(value._weak for value in values):
        return apply(op, values, dtypes.float_for(common_type(values)))
    types = (dtypes.float_for(value.dtype) for value in values)
    return apply(op, values, functools.reduce(dtypes.promote, types))


def _function(op: Op) -> Callable[..., Expr]:
    def of_one(x: ExprLike) -> Expr:
        return call(op, x)

    def of_two(x: ExprLike, y: ExprLike) -> Expr:
        return call(op, x, y)

    function: Callable[..., Expr] = of_one if op.arity == 1 else of_two
    function.__name__, function.__doc__ = str(op), op.doc
    return function


MATH = {name: _function(op) for name, op in TABLE.items() if op.doc}
round, floor, ceil = MATH[Op.RINT], MATH[Op.FLOOR], MATH[Op.CEIL]
exp, log, sqrt, rsqrt = MATH[Op.EXP], MATH[Op.LOG], MATH[Op.SQRT], MATH[Op.RSQRT]

_OPERATORS: dict[str, Callable[..., Any]] = {
    **{op: OPERATORS[op.symbol[0]] for op in TABLE.values() if op.symbol and op.arity == 2},
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "negative": operator.neg,
    "invert": operator.invert,
    "absolute": abs,
    "fabs": _magnitude,
    "positive": operator.pos,
    "reciprocal": lambda x: (1 / x).astype(x.dtype),
    "expit": MATH[Op.SIGMOID],
}


def for_ufunc(name: str) -> Callable[..., Expr] | None:
    """Our function for one of NumPy's."""
    return _OPERATORS.get(name) or MATH.get(name) or globals().get(name)
