"""`tvm.tir`: the functions and constructors that appear in tensor expressions."""

import sys
from typing import Any

from . import functions
from .expressions import IterVar, Operand, PrimExpr, as_condition, as_expr, const
from .functions import *  # noqa: F403
from .functions import atan2, ceildiv, copysign, exp2, exp10, hypot, log1p, operation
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
    "atan2",
    "ceildiv",
    "comm_reducer",
    "const",
    "copysign",
    "exp2",
    "exp10",
    "expr",
    "hypot",
    "log1p",
    "max",
    "min",
    "pow",
    "sum",
]
__all__ += functions.__all__

Select, And, Or = functions.if_then_else, functions.all, functions.any
Var, pow = var, functions.power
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
