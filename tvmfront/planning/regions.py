"""The part of a producer that is needed at a level, and the part that a sliding window adds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..analysis.algebra import below, greatest, least, quotient, select, substitute
from ..analysis.bounds import Range, relax, without_reads
from ..analysis.definition import Span
from ..analysis.term import ZERO, Term, Var, linear
from ..ast.table import Op
from . import teams
from .levels import Level, Use


class Window(NamedTuple):
    """What a stage makes available at its level, and what it must compute to do so."""

    needed: list[Span]
    computed: list[Span]
    # When it slides: the dimension, and the variable and value of the first new position in it.
    dim: int | None = None
    bound: tuple[Range, ...] = ()
    first_new: Term | None = None


def needed_region(
    domain: Sequence[Span], uses: Sequence[Use], level: Level, for_team: bool = False
) -> list[Span]:
    """A box, within `domain`, that holds everything `uses` read in one visit to `level`.

    With `for_team`, that is everything that any thread of the block reads.
    """
    threads = teams.thread_ranges(level) if for_team else []
    facts = teams.uniform_facts(level) if for_team else level.facts
    evaluated = frozenset() if for_team else level.evaluated
    ranges = {use.level: threads + teams.ranges_between(level, use.level) for use in uses}

    def end(dim: int, upper: bool) -> Term:
        edge = domain[dim].last if upper else domain[dim].start
        ends = []
        for index, where in dict.fromkeys((use.indices[dim], use.level) for use in uses):
            bound = relax(index, ranges[where], upper)
            bound = bound and without_reads(bound, upper, evaluated)
            if bound is None:
                return edge
            ends.append(facts.simplify(bound))
        inside = least(greatest(*ends), edge) if upper else greatest(least(*ends), edge)
        return facts.simplify(inside)

    starts = [end(dim, upper=False) for dim in range(len(domain))]
    return [Span(start, end(dim, upper=True) - start + 1) for dim, start in enumerate(starts)]


def in_whole_vectors(span: Span, edge: Span, lanes: int, level: Level) -> Span:
    """A block's `span`, widened within `edge` to start and end at multiples of `lanes`."""
    facts = teams.uniform_facts(level)
    most, start = facts.constant_bound(span.extent), quotient(span.start, lanes) * lanes
    if most is None or edge.start is not ZERO or span.start.reads:
        return span
    if start is not span.start:
        most += lanes - 1
    elif most % lanes == 0:
        return span
    return Span(start, least(edge.extent - start, -(-most // lanes) * lanes))


def sliding(region: list[Span], level: Level) -> Window:
    """The window over `region`, which slides if the loop of `level` moves it forward one way."""
    loop = level.loop
    # A guard may skip an iteration, and leave a gap in the window.
    if loop is None or loop.guards or not region:
        return Window(region, region)
    moving = [n for n, span in enumerate(region) if loop.var in span.start.free | span.last.free]
    dim = moving[0] if moving else 0
    span = region[dim]
    if len(moving) > 1 or span.extent.reads or not _never_falls(span.start, loop.var):
        return Window(region, region)
    after_previous = substitute(span.last, {loop.var: loop.var - 1}) + 1
    first_new = select(below(ZERO, loop.var), greatest(span.start, after_previous), span.start)
    first = Var("first_new", (first_new.low, first_new.high))
    computed = [*region[:dim], Span(first, span.last - first + 1), *region[dim + 1 :]]
    return Window(region, computed, dim, (Range(first, *span),), first_new)


def _never_falls(index: Term, var: Var, depth: int = 0) -> bool:
    if var not in index.free or index is var:
        return True
    if index.op is Op.SUM:
        parts = [atom for atom in index.args if var in atom.free]
        if any(linear(index)[0][atom] < 0 for atom in parts):
            return False
    elif index.op in (Op.LEAST, Op.GREATEST) or (
        index.op is Op.PRODUCT and all(arg.low >= 0 for arg in index.args)
    ):
        parts = list(index.args)
    elif index.op is Op.QUOTIENT and var not in index.args[1].free:
        parts = [index.args[0]]
    else:
        return False
    return depth < 8 and all(_never_falls(part, var, depth + 1) for part in parts)
