"""The derivative of each elementwise operation."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..ast import functions as f
from ..ast.expr import Expr
from ..ast.fingerprint import or_nan
from ..ast.table import Op

_LN2, _LN10 = math.log(2), math.log(10)


def _share(g: Expr, wins: Expr, x: Expr, other: Expr) -> Expr:
    """A tie is split evenly."""
    return f.where(wins, g, f.where(x == other, g / 2, 0))


def _of_base(g: Expr, x: Expr, exponent: Expr) -> Expr:
    if exponent._op is Op.CONST:
        return g * exponent * x ** (exponent._attr - 1 if exponent._attr else 0)
    return g * f.where(exponent == 0, 0, exponent * x ** (exponent - 1))


# For each operand, its cotangent from the result's cotangent g, the result r, and the operands.
# An operation that is not here is flat wherever it has a derivative.
RULES: dict[str, tuple[Callable[..., Expr], ...]] = {
    Op.CAST: (lambda g, r, x: g.astype(x.dtype),),
    Op.NEGATIVE: (lambda g, r, x: -g,),
    Op.ABSOLUTE: (lambda g, r, x: f.where(x > 0, g, f.where(x < 0, -g, 0)),),
    Op.ADD: (lambda g, r, x, y: g, lambda g, r, x, y: g),
    Op.SUBTRACT: (lambda g, r, x, y: g, lambda g, r, x, y: -g),
    Op.MULTIPLY: (lambda g, r, x, y: g * y, lambda g, r, x, y: g * x),
    Op.DIVIDE: (lambda g, r, x, y: g / y, lambda g, r, x, y: -g * r / y),
    Op.REMAINDER: (lambda g, r, x, y: g, lambda g, r, x, y: -g * (x // y)),
    Op.POWER: (
        lambda g, r, x, y: _of_base(g, x, y),
        lambda g, r, x, y: g * r * f.log(f.where(x == 0, 1, x)),
    ),
    Op.MAXIMUM: (
        lambda g, r, x, y: _share(g, or_nan(x > y, x), x, y),
        lambda g, r, x, y: _share(g, or_nan(y > x, y), x, y),
    ),
    Op.MINIMUM: (
        lambda g, r, x, y: _share(g, or_nan(x < y, x), x, y),
        lambda g, r, x, y: _share(g, or_nan(y < x, y), x, y),
    ),
    Op.COPYSIGN: (lambda g, r, x, y: g * f.sign(x) * f.sign(r),),
    Op.HYPOT: (lambda g, r, x, y: g * x / r, lambda g, r, x, y: g * y / r),
    Op.ARCTAN2: (
        lambda g, r, x, y: g * y / (x * x + y * y),
        lambda g, r, x, y: -g * x / (x * x + y * y),
    ),
    Op.SQRT: (lambda g, r, x: g / (2 * r),),
    Op.RSQRT: (lambda g, r, x: g * (-0.5 * r * r * r),),
    Op.CBRT: (lambda g, r, x: g / (3 * r * r),),
    Op.EXP: (lambda g, r, x: g * r,),
    Op.EXP2: (lambda g, r, x: g * r * _LN2,),
    Op.EXPM1: (lambda g, r, x: g * f.exp(x),),
    Op.LOG: (lambda g, r, x: g / x,),
    Op.LOG2: (lambda g, r, x: g / (x * _LN2),),
    Op.LOG10: (lambda g, r, x: g / (x * _LN10),),
    Op.LOG1P: (lambda g, r, x: g / (1 + x),),
    Op.SIN: (lambda g, r, x: g * f.cos(x),),
    Op.COS: (lambda g, r, x: -g * f.sin(x),),
    Op.TAN: (lambda g, r, x: g * (1 + r * r),),
    Op.ARCSIN: (lambda g, r, x: g * f.rsqrt((1 - x) * (1 + x)),),
    Op.ARCCOS: (lambda g, r, x: -g * f.rsqrt((1 - x) * (1 + x)),),
    Op.ARCTAN: (lambda g, r, x: g / (1 + x * x),),
    Op.SINH: (lambda g, r, x: g * f.cosh(x),),
    Op.COSH: (lambda g, r, x: g * f.sinh(x),),
    Op.TANH: (lambda g, r, x: g * (1 - r * r),),
    Op.ARCSINH: (lambda g, r, x: g / f.hypot(x, 1),),
    Op.ARCCOSH: (lambda g, r, x: g * f.rsqrt((x - 1) * (x + 1)),),
    Op.ARCTANH: (lambda g, r, x: g / ((1 - x) * (1 + x)),),
    Op.ERF: (lambda g, r, x: g * (2 / math.sqrt(math.pi)) * f.exp(-x * x),),
    Op.SIGMOID: (lambda g, r, x: g * r * (1 - r),),
}
