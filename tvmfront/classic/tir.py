"""`tvm.tir`: the functions and constructors that appear in tensor expressions."""

import sys
from typing import Any

from .expressions import IterVar, Operand, PrimExpr, as_condition, as_expr, const
from .functions import (
    abs,
    acos,
    acosh,
    add,
    all,
    any,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    ceil,
    ceildiv,
    copysign,
    cos,
    cosh,
    div,
    erf,
    exp,
    exp2,
    exp10,
    floor,
    floordiv,
    floormod,
    fmod,
    hypot,
    if_then_else,
    indexdiv,
    indexmod,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    max_value,
    min_value,
    multiply,
    nearbyint,
    operation,
    popcount,
    power,
    round,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    subtract,
    tan,
    tanh,
    trunc,
    truncdiv,
    truncmod,
)
from .reducers import comm_reducer, max, min, sum
from .tensors import var

__all__ = [
    "And",
    "Cast",
    "FloatImm",
    "IntImm",
    "IterVar",
    "Max",
    "Min",
    "Not",
    "Or",
    "PrimExpr",
    "Select",
    "Var",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "any",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "ceil",
    "ceildiv",
    "comm_reducer",
    "const",
    "copysign",
    "cos",
    "cosh",
    "div",
    "erf",
    "exp",
    "exp2",
    "exp10",
    "expr",
    "floor",
    "floordiv",
    "floormod",
    "fmod",
    "hypot",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "log2",
    "log10",
    "max",
    "max_value",
    "min",
    "min_value",
    "multiply",
    "nearbyint",
    "popcount",
    "pow",
    "power",
    "round",
    "rsqrt",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "subtract",
    "sum",
    "tan",
    "tanh",
    "trunc",
    "truncdiv",
    "truncmod",
]

Select, And, Or, Var, pow = if_then_else, all, any, var, power
Max, Min = operation("maximum"), operation("minimum")
# The constructors were also in `tvm.tir.expr`.
expr: Any = sys.modules[__name__]


def Not(a: Operand) -> PrimExpr:
    return ~as_condition(a)


def Cast(dtype: str, value: Operand) -> PrimExpr:
    return as_expr(value).astype(dtype)


def IntImm(dtype: str, value: float) -> PrimExpr:
    return const(value, dtype)


FloatImm = IntImm
