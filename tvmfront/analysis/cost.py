"""Roughly how many cycles it takes to evaluate terms."""

from __future__ import annotations

from collections.abc import Iterable

from ..ast.table import Op
from ..base import dtypes
from .term import Term, walk

_FREE = (Op.CONST, Op.VAR, Op.SUM, Op.PRODUCT, Op.CAST, Op.READ)
_QUICK = (
    Op.ADD,
    Op.SUBTRACT,
    Op.MULTIPLY,
    Op.NEGATIVE,
    Op.ABSOLUTE,
    Op.WHERE,
    Op.MAXIMUM,
    Op.MINIMUM,
    Op.LOAD,
)
_QUICK_TOO = (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT, Op.COPYSIGN, Op.BITS)
_DIVISIONS = (Op.DIVIDE, Op.SQRT, Op.RSQRT, Op.FLOOR_DIVIDE, Op.REMAINDER, Op.QUOTIENT, Op.MODULO)


def cost_of(terms: Iterable[Term]) -> int:
    return sum(_cost(term) for term in walk(terms) if term.op not in _FREE)


def _cost(term: Term) -> int:
    if term.op in _DIVISIONS:
        return 5
    is_function = dtypes.is_float(term.dtype) and term.op not in (*_QUICK, *_QUICK_TOO)
    squares = term.op is Op.POWER and term.args[1].op is Op.CONST and term.args[1].attr in (2, 3)
    return 20 if is_function and not squares else 1
