"""Decides when a user's int64 arithmetic can be treated as exact index arithmetic.

Users' arithmetic wraps, and index arithmetic must not. It is exact if its constant bounds show that
it cannot overflow. In an index or a condition it is also taken as exact if that needs only a
generous limit on some sizes, such as 2**31 for `i * W`; the limit is then checked at the call.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..ast.table import Op
from ..base import limits
from . import algebra
from .term import Term, Var, factors, linear, make

_SAFE = limits.MAX_INDEX // 4
_LEAST_GENEROUS_LIMIT = 2**28
_MOST_TERMS = 32
_MOST_FACTORS = 3
_DEEPEST = 32
_EXACT = (Op.SUM, Op.PRODUCT, Op.QUOTIENT, Op.MODULO, Op.LEAST, Op.GREATEST, Op.VAR)
ARITHMETIC = (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.NEGATIVE, Op.FLOOR_DIVIDE, Op.REMAINDER)
ARITHMETIC_AND_CLAMPS = (*ARITHMETIC, Op.MINIMUM, Op.MAXIMUM)

# `(c, d, sizes)`: the term's magnitude is at most `c * max(1, *sizes) ** d`.
_Growth = tuple[int, int, frozenset[Var]]


def _magnitude(term: Term) -> int:
    return max(-term.low, term.high)


class Indices:
    def __init__(self) -> None:
        self.size_limits: dict[Var, int] = {}
        self._growth: dict[Term, _Growth] = {}

    def declare_size(self, size: Var) -> None:
        self._growth[size] = 1, 1, frozenset([size])

    def declare_loop(self, var: Var, start: Term, stop: Term) -> None:
        (c, d, sizes), (c2, d2, sizes2) = self._growth_of(start), self._growth_of(stop)
        self._growth[var] = max(c, c2), max(d, d2), sizes | sizes2

    def is_exact(self, term: Term) -> bool:
        """Whether a few such terms can be added with no overflow."""
        return _magnitude(term) <= _SAFE or (term.op in _EXACT and self._growth_of(term)[1] > 0)

    def is_moderate(self, term: Term) -> bool:
        """Whether it compares with a saturated value just as with the original."""
        return self.is_exact(term) and _magnitude(term) != _SAFE

    def saturated(self, term: Term) -> Term:
        """`term` as an exact index. Values too large to be in any tensor stay too large."""
        return term if self.is_exact(term) else make(Op.SATURATE, "int64", term, attr=_SAFE)

    def apply(self, op: Op, args: Sequence[Term], may_limit_sizes: bool) -> Term | None:
        """The operation as exact arithmetic, or None if it has to wrap."""
        if op in (Op.MINIMUM, Op.MAXIMUM) and any(map(self.is_moderate, args)):
            # The end of the other operand that would be clamped is one that cannot be chosen.
            wild = (arg for arg in args if not self.is_exact(arg))
            reach = (-arg.low if op is Op.MINIMUM else arg.high for arg in wild)
            args = [self.saturated(arg) for arg in args] if max(reach, default=0) <= _SAFE else args
        if not all(self.is_exact(arg) and arg.order[1] < _DEEPEST for arg in args):
            return None
        a, b = args[0], args[-1]
        if op in (Op.MINIMUM, Op.MAXIMUM):
            return algebra.least(a, b) if op is Op.MINIMUM else algebra.greatest(a, b)
        if op in (Op.FLOOR_DIVIDE, Op.REMAINDER):
            divide = algebra.quotient if op is Op.FLOOR_DIVIDE else algebra.modulo
            return divide(a, b) if b.low >= 0 else None
        if op is Op.MULTIPLY and len(linear(a)[0]) * len(linear(b)[0]) > _MOST_TERMS:
            return None
        result = a + b if op is Op.ADD else a - b if op is Op.SUBTRACT else a * b
        result = -a if op is Op.NEGATIVE else result
        atoms = linear(result)[0]
        if len(atoms) > _MOST_TERMS or any(len(factors(atom)) > _MOST_FACTORS for atom in atoms):
            return None
        spread = sum(abs(k) * max(_magnitude(atom), 1) for atom, k in atoms.items())
        if spread + abs(linear(result)[1]) <= _SAFE:
            return result
        scale, degree, sizes = self._growth_of(result)
        limit = int((_SAFE / scale) ** (1 / degree)) if degree else 0
        if not may_limit_sizes or limit < _LEAST_GENEROUS_LIMIT:
            return None
        for size in sizes if limit < limits.MAX_SIZE else ():
            self.size_limits[size] = min(limit, self.size_limits.get(size, limit))
        return result

    def _growth_of(self, term: Term) -> _Growth:
        if term not in self._growth:
            self._growth[term] = self._measure(term)
        return self._growth[term]

    def _measure(self, term: Term) -> _Growth:
        if term.op not in _EXACT or not term.args or _magnitude(term) < 2**32:
            return max(_magnitude(term), 1), 0, frozenset()
        parts = [self._growth_of(arg) for arg in term.args]
        sizes = frozenset().union(*(part[2] for part in parts))
        if term.op is Op.PRODUCT:
            return math.prod(part[0] for part in parts), sum(part[1] for part in parts), sizes
        degree = max(part[1] for part in parts)
        if term.op is Op.SUM:
            weighted = zip(term.attr[0], parts, strict=True)
            scale = sum(abs(k) * c for k, (c, d, _) in weighted if d or not degree)
            fixed = zip(term.attr[0], parts, strict=True)
            rest = abs(term.attr[1]) + sum(abs(k) * c for k, (c, d, _) in fixed if degree and not d)
            # Every limit is at least 2**28, so what does not grow with it counts that much less.
            return scale + (-(-rest // _LEAST_GENEROUS_LIMIT) if degree else rest), degree, sizes
        return max(part[0] for part in parts), degree, sizes
