"""The derivative of each elementwise operation."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..ast import functions as f
from ..ast.expr import Expr
from ..ast.fingerprint import or_nan

_LN2, _LN10 = math.log(2), math.log(10)


def _share(g: Expr, wins: Expr, x: Expr, other: Expr) -> Expr:
    """A tie is split evenly."""
    return f.where(wins, g, f.where(x == other, g / 2, 0))


def _of_base(g: Expr, x: Expr, exponent: Expr) -> Expr:
    if exponent._op == "const":
        return g * exponent * x ** (exponent._attr - 1 if exponent._attr else 0)
    return g * f.where(exponent == 0, 0, exponent * x ** (exponent - 1))


# For each operand, its cotangent from the result's cotangent g, the result r, and the operands.
# An operation that is not here is flat wherever it has a derivative.
RULES: dict[str, tuple[Callable[..., Expr], ...]] = {
    "cast": (lambda g, r, x: g.astype(x.dtype),),
    "negative": (lambda g, r, x: -g,),
    "absolute": (lambda g, r, x: f.where(x > 0, g, f.where(x < 0, -g, 0)),),
    "add": (lambda g, r, x, y: g, lambda g, r, x, y: g),
    "subtract": (lambda g, r, x, y: g, lambda g, r, x, y: -g),
    "multiply": (lambda g, r, x, y: g * y, lambda g, r, x, y: g * x),
    "divide": (lambda g, r, x, y: g / y, lambda g, r, x, y: -g * r / y),
    "remainder": (lambda g, r, x, y: g, lambda g, r, x, y: -g * (x // y)),
    "power": (
        lambda g, r, x, y: _of_base(g, x, y),
        lambda g, r, x, y: g * r * f.log(f.where(x == 0, 1, x)),
    ),
    "maximum": (
        lambda g, r, x, y: _share(g, or_nan(x > y, x), x, y),
        lambda g, r, x, y: _share(g, or_nan(y > x, y), x, y),
    ),
    "minimum": (
        lambda g, r, x, y: _share(g, or_nan(x < y, x), x, y),
        lambda g, r, x, y: _share(g, or_nan(y < x, y), x, y),
    ),
    "copysign": (lambda g, r, x, y: g * f.sign(x) * f.sign(r),),
    "hypot": (lambda g, r, x, y: g * x / r, lambda g, r, x, y: g * y / r),
    "arctan2": (
        lambda g, r, x, y: g * y / (x * x + y * y),
        lambda g, r, x, y: -g * x / (x * x + y * y),
    ),
    "sqrt": (lambda g, r, x: g / (2 * r),),
    "rsqrt": (lambda g, r, x: g * (-0.5 * r * r * r),),
    "cbrt": (lambda g, r, x: g / (3 * r * r),),
    "exp": (lambda g, r, x: g * r,),
    "exp2": (lambda g, r, x: g * r * _LN2,),
    "expm1": (lambda g, r, x: g * f.exp(x),),
    "log": (lambda g, r, x: g / x,),
    "log2": (lambda g, r, x: g / (x * _LN2),),
    "log10": (lambda g, r, x: g / (x * _LN10),),
    "log1p": (lambda g, r, x: g / (1 + x),),
    "sin": (lambda g, r, x: g * f.cos(x),),
    "cos": (lambda g, r, x: -g * f.sin(x),),
    "tan": (lambda g, r, x: g * (1 + r * r),),
    "arcsin": (lambda g, r, x: g * f.rsqrt((1 - x) * (1 + x)),),
    "arccos": (lambda g, r, x: -g * f.rsqrt((1 - x) * (1 + x)),),
    "arctan": (lambda g, r, x: g / (1 + x * x),),
    "sinh": (lambda g, r, x: g * f.cosh(x),),
    "cosh": (lambda g, r, x: g * f.sinh(x),),
    "tanh": (lambda g, r, x: g * (1 - r * r),),
    "arcsinh": (lambda g, r, x: g / f.hypot(x, 1),),
    "arccosh": (lambda g, r, x: g * f.rsqrt((x - 1) * (x + 1)),),
    "arctanh": (lambda g, r, x: g / ((1 - x) * (1 + x)),),
    "erf": (lambda g, r, x: g * (2 / math.sqrt(math.pi)) * f.exp(-x * x),),
    "sigmoid": (lambda g, r, x: g * r * (1 - r),),
}
