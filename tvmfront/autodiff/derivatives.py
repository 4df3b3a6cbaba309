"""The derivative of each operator. Those of the math functions are in their rows of the table."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ..ast import functions as f
from ..ast.expr import Expr
from ..ast.fingerprint import or_nan
from ..ast.table import TABLE, Op


def _share(g: Expr, wins: Expr, x: Expr, other: Expr) -> Expr:
    """A tie is split evenly."""
    return f.where(wins, g, f.where(x == other, g / 2, 0))


def _of_base(g: Expr, x: Expr, exponent: Expr) -> Expr:
    if exponent._op is Op.CONST:
        return g * exponent * x ** (exponent._attr - 1 if exponent._attr else 0)
    return g * f.where(exponent == 0, 0, exponent * x ** (exponent - 1))


# For each operand, its cotangent from the result's cotangent g, the result r, and the operands.
# An operation that is not here is flat wherever it has a derivative.
RULES: dict[Op, tuple[Callable[..., Expr], ...]] = {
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
}
RULES |= {
    op: tuple(functools.partial(slope, f.call) for slope in op.slopes)
    for op in TABLE.values()
    if op.slopes
}
