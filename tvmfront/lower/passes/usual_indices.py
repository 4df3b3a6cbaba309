"""What indices from data come to when no lane is out of bounds, and a quick test for that."""

from __future__ import annotations

import functools
from collections.abc import Container

from ...analysis.algebra import (
    Rewriter,
    below,
    both,
    cast,
    conjuncts,
    either,
    greatest,
    least,
    negate,
    nonneg,
    product,
    rebuild,
    select,
)
from ...analysis.term import (
    BORDERS,
    FALSE,
    TRUE,
    ZERO,
    Term,
    const,
    factors,
    from_linear,
    linear,
    make,
)
from ...ast.table import Op
from ...base import dtypes, limits
from .arithmetic import IN_RANGE, less, operate

LARGEST_OFFSET = 2**31 - 1
CLAMPS = {Op.LEAST: 1, Op.MINIMUM: 1, Op.GREATEST: -1, Op.MAXIMUM: -1}
_DEEPEST = 24


class UsualIndices:
    """Collects assumptions. Of the clamps, only those in `idle` are assumed to change nothing."""

    def __init__(self, idle: Container[Term] = ()) -> None:
        self._idle = idle
        # Lower and upper bounds, which all lanes share, on each vector.
        self._bounds: dict[Term, tuple[list[Term], list[Term]]] = {}
        self._others: list[Term] = []
        # What terms are equal to, under the assumptions.
        self.known: dict[Term, Term] = {}

    def assume(self, condition: Term) -> None:
        for part in conjuncts(condition):
            if part.op is Op.NONNEG and part.lanes > 1:
                self._between(self.plain(part.args[0]), ZERO)
            else:
                self._others.append(part)
            self.known |= {part: TRUE, negate(part): FALSE}

    def plain(self, index: Term, depth: int = 0) -> Term:
        """An integer as an index, less what only matters out of bounds or when it wraps."""
        whole = cast(index, "int64")
        if index.lanes == 1 or depth > _DEEPEST or index.dtype not in ("int32", "int64"):
            return whole
        if whole not in self.known:
            inner = functools.partial(self.plain, depth=depth + 1)
            op, args = index.op, index.args
            result, vectors = whole, [x for x in args if x.lanes > 1]
            if op in (Op.SUM, Op.PRODUCT):
                result = rebuild(index, [*map(inner, args)])
            elif op is Op.CAST and (args[0].dtype, index.dtype) == ("int32", "int64"):
                result = inner(args[0])
            elif op in (Op.ADD, Op.SUBTRACT) and _is_small_number(args[1]):
                shift = args[1].attr * (1 if op is Op.ADD else -1)
                result = self._between(inner(args[0]) + shift, *_ends(LARGEST_OFFSET))
            elif op is Op.SATURATE:
                result = self._between(inner(args[0]), *_ends(LARGEST_OFFSET))
            elif op in BORDERS and args[1].lanes == 1:
                result = self._between(inner(args[0]), ZERO, args[1] - 1)
            elif op is Op.WHERE and index.dtype == "int64" and args[0] is below(args[2], 0):
                result = self._between(inner(args[2]), ZERO)
            elif index in self._idle and len(vectors) == 1:
                ends = [cast(x, "int64") for x in args if x.lanes == 1]
                if all(max(-x.low, x.high) <= 4 * limits.MAX_SIZE for x in ends):
                    result = inner(vectors[0])
                    for end in ends:
                        self._between((end - result) * CLAMPS[op], ZERO)
            self.known[whole] = result
        return self.known[whole]

    def _between(self, index: Term, low: Term, high: Term | None = None) -> Term:
        for slack in (index - low, *([high - index] if high else [])):
            if nonneg(slack) is not TRUE:
                vector, shared = split(slack)
                if next(iter(linear(vector)[0].values()), 1) > 0:
                    self._bounds.setdefault(vector, ([], []))[0].append(-shared)
                else:
                    self._bounds.setdefault(-vector, ([], []))[1].append(shared)
        return index

    def test(self) -> Term:
        """Whether all the assumptions hold in every lane."""
        tests = [*self._others, *(_within(x, *ends) for x, ends in self._bounds.items())]
        return both(*(x for x in tests if x.lanes == 1), *in_every_lane(tests))

    def rewriter(self) -> Rewriter:
        """For terms that are evaluated only after the test has passed."""
        conversions = Rewriter(lambda term: term, lambda term: term.lanes > 1)
        for vector in self._bounds:
            if number := _converted_float(vector):
                old = vector.args[0] if vector.args[0] is not number else vector
                conversions.replace(
                    old, cast(make(Op.CAST, "int32", number, attr=IN_RANGE), old.dtype)
                )
        result = Rewriter(conversions, lambda term: bool(term.args))
        for old, new in self.known.items():
            result.replace(old, conversions(new))
        return result


def in_every_lane(tests: list[Term]) -> list[Term]:
    """One test for the vectors of each length."""
    lengths = sorted({x.lanes for x in tests} - {1})
    failures = (either(*(negate(x) for x in tests if x.lanes == n)) for n in lengths)
    return [negate(make(Op.ANY, "bool", x)) for x in failures]


def split(index: Term) -> tuple[Term, Term]:
    """The part that differs between lanes, and the rest."""
    vector = from_linear({x: k for x, k in linear(index)[0].items() if x.lanes > 1})
    return vector, index - vector


def wrapped(index: Term, dtype: str) -> Term:
    """The low bits of an index, in arithmetic of that width."""
    vector, shared = split(index)
    parts = []
    for atom, k in linear(vector)[0].items():
        scale = product(x for x in factors(atom) if x.lanes == 1) * k
        own = [x for x in factors(atom) if x.lanes > 1] + [scale] * (scale is not const(1))
        parts.append(_folded(Op.MULTIPLY, [_narrowed(x, dtype) for x in own]))
    return _folded(Op.ADD, parts + [cast(shared, dtype)] * (shared is not ZERO or not parts))


def _folded(op: Op, terms: list[Term]) -> Term:
    return functools.reduce(lambda a, b: operate(op, a, b), terms)


def _narrowed(atom: Term, dtype: str) -> Term:
    widened = atom.op is Op.CAST and dtypes.is_integer(atom.args[0].dtype)
    return cast(atom.args[0] if widened else atom, dtype)


def _is_small_number(term: Term) -> bool:
    return term.op is Op.CONST and abs(term.attr) < 2**24


def _ends(limit: int) -> tuple[Term, Term]:
    return const(-limit), const(limit)


def _converted_float(vector: Term) -> Term | None:
    """The float32 or float64 that it is converted from, with no limit but that of 32 bits."""
    if vector.op is Op.CAST and vector.args[0].dtype == "int32":
        vector = vector.args[0]
    from_float = vector.op is Op.CAST and vector.args[0].dtype in ("float32", "float64")
    return vector.args[0] if from_float and vector.attr is None else None


def _within(vector: Term, lows: list[Term], highs: list[Term]) -> Term:
    """It may also fail for a vector that is between its bounds, but very large."""
    number = _converted_float(vector)
    limit = 2**24 - 1 if number and number.dtype == "float32" else LARGEST_OFFSET
    first, last = greatest(-limit, *lows), least(limit, *highs)
    if number:  # Conversion rounds towards zero.
        end = cast(select(nonneg(last), last + 1, last), number.dtype)
        tests = make(Op.LESS_EQUAL, "bool", cast(first, number.dtype), number), less(number, end)
        return both(*tests)
    dtype = "int32" if max(-vector.low - 1, vector.high) <= LARGEST_OFFSET else "int64"
    gap = operate(Op.SUBTRACT, wrapped(vector, dtype), cast(first, dtype))
    return less(cast(gap, f"u{dtype}"), cast(greatest(last - first + 1, 0), f"u{dtype}"))
