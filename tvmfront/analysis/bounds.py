"""Symbolic bounds of an index as some of its variables range."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..ast.table import Op
from ..base import limits
from .algebra import alternatives, greatest, least, product, quotient
from .term import ZERO, Term, Var, combination, const, linear

# Deeper than this, an atom's constant interval stands in for its structure.
_DEEPEST = 48


class Range(NamedTuple):
    """`for var in range(start, start + extent)`."""

    var: Var
    start: Term
    extent: Term

    @property
    def last(self) -> Term:
        return self.start + self.extent - 1


def relax(index: Term, ranges: Sequence[Range], upper: bool) -> Term | None:
    """A bound of `index` without the variables of `ranges`, which are listed outermost first.

    It holds whenever no range is empty. None means that there is no useful bound.
    """
    result: Term | None = index
    for each in reversed(ranges):
        if result is not None and each.var in result.free:
            result = _Bounder(each).bound(result, upper)
    return result


def without_reads(index: Term, upper: bool, allowed: frozenset[Term] = frozenset()) -> Term | None:
    """A bound of `index` that reads no memory, other than in the `allowed` atoms."""
    return _Bounder(None, allowed).bound(index, upper)


class _Bounder:
    """Eliminates the variable of `span`, or with no span, reads of memory."""

    def __init__(self, span: Range | None, allowed: frozenset[Term] = frozenset()) -> None:
        self._span, self._allowed = span, allowed
        self._known: dict[tuple[Term, bool], Term | None] = {}

    def _varies(self, term: Term) -> bool:
        if self._span is None:
            return term.reads and term not in self._allowed
        return self._span.var in term.free

    def bound(self, term: Term, upper: bool, depth: int = 0) -> Term | None:
        if not self._varies(term):
            return term
        if (term, upper) not in self._known:
            found = self._by_structure(term, upper, depth + 1) if depth < _DEEPEST else None
            limit = term.high if upper else term.low
            if found is None and abs(limit) < limits.MAX_SIZE // 2:
                found = const(limit)
            self._known[term, upper] = found
        return self._known[term, upper]

    def _by_structure(self, term: Term, upper: bool, depth: int) -> Term | None:
        op, args = term.op, term.args
        if op is Op.VAR:
            assert self._span is not None
            return self._span.last if upper else self._span.start
        if op is Op.SUM:
            return self._of_sum(term, upper, depth)
        if op in (Op.LEAST, Op.GREATEST):
            return self._of_extreme(op, args, upper, depth)
        if op is Op.WHERE:
            return self._of_extreme(Op.GREATEST if upper else Op.LEAST, args[1:], upper, depth)
        if op is Op.PRODUCT and all(arg.low >= 0 for arg in args):
            parts = [self.bound(arg, upper, depth) for arg in args]
            known = [part for part in parts if part is not None]
            if len(known) < len(parts):
                return None
            if upper or sum(map(self._varies, args)) == 1:
                return product(known)
            return product(greatest(part, 0) for part in known)
        if len(args) != 2 or self._varies(args[1]):
            return None
        x, n = args
        if op is Op.QUOTIENT:
            inner = self.bound(x, upper, depth)
            return None if inner is None else quotient(inner, n)
        if op in (Op.MODULO, Op.WRAP):
            return greatest(n - 1, 0) if upper else ZERO
        if op in (Op.REFLECT, Op.SYMMETRIC) and x.op in (Op.SUM, Op.VAR):
            gap = int(op is Op.SYMMETRIC)
            mirrored = greatest(x, -gap - x, 0) if upper else least(x, n * 2 - 2 + gap - x)
            return self.bound(mirrored, upper, depth)
        return None

    def _of_extreme(self, op: Op, args: Sequence[Term], upper: bool, depth: int) -> Term | None:
        parts = [self.bound(arg, upper, depth) for arg in args]
        known = [part for part in parts if part is not None]
        if not known or (len(known) < len(parts) and (op is Op.GREATEST) == upper):
            return None
        return least(*known) if op is Op.LEAST else greatest(*known)

    def _of_sum(self, term: Term, upper: bool, depth: int) -> Term | None:
        coefficients, constant = linear(term)
        varying = [atom for atom in coefficients if self._varies(atom)]
        # In `8 * i + min(8, N - 8 * i)` the two uses of i must meet to cancel.
        clamps = [atom for atom in coefficients if atom.op in (Op.LEAST, Op.GREATEST)]
        if len(varying) > 1 and len(clamps) <= 3 and any(atom in varying for atom in clamps):
            for op in (Op.LEAST, Op.GREATEST):
                if len(parts := alternatives(term, op)) > 1:
                    return self._of_extreme(op, parts, upper, depth)
        quotients = [atom for atom in varying if atom.op is Op.QUOTIENT]
        for a in quotients:
            for b in quotients:
                k, d = coefficients[a], a.args[1]
                if k > 0 and coefficients[b] == -k and b.args[1] is d:
                    gap = a.args[0] - b.args[0]
                    if not self._varies(gap) and not self._varies(d):
                        width = quotient(gap + (d - 1) if upper else gap, d)
                        return self.bound(term + (width - a + b) * k, upper, depth)
        bounded = []
        for atom, k in coefficients.items():
            part = self.bound(atom, upper == (k > 0), depth)
            if part is None:
                return None
            bounded.append((k, part))
        return combination(bounded, constant)
