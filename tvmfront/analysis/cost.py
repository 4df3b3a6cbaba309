"""Roughly how many cycles it takes to evaluate terms."""

from __future__ import annotations

from collections.abc import Iterable

from ..ast.table import Op
from ..base import dtypes
from .term import Term, walk


def cost_of(terms: Iterable[Term]) -> int:
    return sum(map(_cost, walk(terms)))


def _cost(term: Term) -> int:
    if term.op is Op.POWER:
        squares = term.args[1].op is Op.CONST and term.args[1].attr in (2, 3)
        if squares or not dtypes.is_float(term.dtype):
            return 1
    return term.op.cycles
