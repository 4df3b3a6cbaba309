"""Tells whether an access is out of bounds for certain, or for some sizes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from ..ast.table import Op
from .algebra import Substitution, below, both, conjuncts, least, negate, nonneg
from .bounds import Range, relax
from .facts import Facts
from .term import FALSE, ONE, Term, Var

_MOST_CORNER_VARIABLES = 6
_MOST_POINTS = 1024


def certain_failure(failed: Term, ranges: Sequence[Range]) -> Substitution | None:
    """A point at which `failed` holds whatever the sizes, so long as no range is empty."""
    for point, facts in _points(failed, ranges):
        if facts.holds(point(failed)):
            return point
    return None


def _points(failed: Term, ranges: Sequence[Range]) -> Iterator[tuple[Substitution, Facts]]:
    """The corners of the domain; every point of it, if it is small and fixed."""
    relevant = relevant_ranges(failed, ranges)
    varying = [each for each in relevant if each.extent is not ONE]
    if len(varying) > _MOST_CORNER_VARIABLES:
        return
    fixed = all(each.extent.op is Op.CONST for each in varying)
    every = fixed and math.prod(max(each.extent.attr, 0) for each in varying) <= _MOST_POINTS
    choices = [range(each.extent.attr) if every else (0, -1) for each in varying]
    for chosen in itertools.product(*choices):
        offsets = dict(zip((each.var for each in varying), chosen, strict=True))
        values: dict[Var, Term] = {}
        nonempty = []
        for each, whole in zip(relevant, ranges, strict=True):
            at = Substitution(values)
            offset = offsets.get(each.var, 0)
            nonempty.append(at(below(0, whole.extent)))
            values[each.var] = at(whole.last if offset < 0 else whole.start + offset)
        facts = Facts().assuming(*nonempty)
        if not any(Facts().holds(negate(condition)) for condition in nonempty):
            yield Substitution(values), facts


def relevant_ranges(failed: Term, ranges: Sequence[Range]) -> list[Range]:
    """`ranges`, with those that cannot affect `failed` cut to at most one iteration."""
    needed = set(failed.free)
    result = []
    for each in reversed(ranges):
        bounds = each.start.free | each.extent.free
        result.append(each if each.var in needed else each._replace(extent=least(each.extent, 1)))
        needed |= bounds
    return result[::-1]


def may_fail(inside: Term, ranges: Sequence[Range]) -> Term:
    """A test of sizes alone that is false only if `inside` holds over all of `ranges`."""
    always = []
    for part in conjuncts(inside):
        lowest = relax(part.args[0], ranges, upper=False) if part.op is Op.NONNEG else None
        always.append(FALSE if lowest is None else nonneg(lowest))
    return negate(both(*always))
