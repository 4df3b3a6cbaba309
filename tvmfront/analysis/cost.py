"""Roughly how many cycles it takes to evaluate terms."""

from __future__ import annotations

from collections.abc import Iterable

from ..ast.table import Op
from ..base import dtypes
from .term import Term, walk

# These powers are products, quotients and square roots.
_OF_EXPONENTS = {n: n // 2 for n in range(9)} | {-1: 5, 1.5: 10, -0.5: 10, -1.5: 15}


def cost_of(terms: Iterable[Term]) -> int:
    return sum(map(cost_of_one, walk(terms)))


def cost_of_one(term: Term) -> int:
    on_floats = dtypes.is_float(term.dtype)
    if term.op is Op.POWER and not on_floats:
        return 1
    if term.op is Op.POWER and term.args[1].op is Op.CONST:
        return _OF_EXPONENTS.get(term.args[1].attr, term.op.cycles)
    if term.op in (Op.FLOOR_DIVIDE, Op.REMAINDER) and on_floats:
        return Op.FMOD.cycles + term.op.cycles
    return term.op.cycles
