"""Roughly how many cycles it takes to evaluate terms."""

from __future__ import annotations

from collections.abc import Iterable

from ..base import dtypes
from .term import Term, walk

_FREE = ("const", "var", "sum", "product", "cast", "read")
_QUICK = (
    "add",
    "subtract",
    "multiply",
    "negative",
    "absolute",
    "where",
    "maximum",
    "minimum",
    "load",
)
_QUICK_TOO = ("floor", "ceil", "trunc", "rint", "copysign", "bits")
_DIVISIONS = ("divide", "sqrt", "rsqrt", "floor_divide", "remainder", "quotient", "modulo")


def cost_of(terms: Iterable[Term]) -> int:
    return sum(_cost(term) for term in walk(terms) if term.op not in _FREE)


def _cost(term: Term) -> int:
    if term.op in _DIVISIONS:
        return 5
    is_function = dtypes.is_float(term.dtype) and term.op not in (*_QUICK, *_QUICK_TOO)
    squares = term.op == "power" and term.args[1].op == "const" and term.args[1].attr in (2, 3)
    return 20 if is_function and not squares else 1
