"""Writes into part of an array, and the copies that are left when one cannot be in place."""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import Substitution, below, ceil_quotient, least, product
from ...analysis.bounds import Range
from ...analysis.definition import Definition, Field, Span
from ...analysis.term import ONE, ZERO, Term, Var
from ...base.target import Target
from ..ir import Block, For, Grid, If, Parallel, Store, rewrite_terms
from .flat_grids import flat_grid
from .memory import Buffers
from .nests import over_ranges

_BLOCK = 4096


def opening(write: Definition, memory: Buffers, target: Target, threaded: bool) -> Block:
    """What comes before the part is put in its place."""
    return (*write.placement.before, *taken_over(*write.overwrites()[0], memory, target, threaded))


def written(write: Definition, memory: Buffers, target: Target, threaded: bool) -> Block:
    place = write.placement
    if (part := write.values[1].attr) in memory.direct:
        return ()
    value = memory.element(part, [each.var for each in place.ranges])
    store = Store((memory.element(write.fields[0], place.targets),), (value,))
    # Indices from data may name an element twice.
    if place.within or any(
        x.reads and x.free & {each.var for each in place.ranges} for x in place.targets
    ):
        body = in_one_thread(over_ranges(place.ranges, (*place.within, store)), target)
    else:
        body = everywhere(place.ranges, store, target, threaded)
    return (*opening(write, memory, target, threaded), *body)


def taken_over(new: Field, old: Field, memory: Buffers, target: Target, threaded: bool) -> Block:
    """Gives `new` the elements of `old`, unless it has them already."""
    if (buffer := memory.buffer(new)) is memory.buffer(old):
        return ()
    memory.refilled.add(buffer)
    return copied(buffer.at(ZERO), memory.buffer(old).at(ZERO), size_of(new), target, threaded)


def size_of(field: Field) -> Term:
    return product(span.extent for span in field.domain)


def copied(to: Term, source: Term, count: Term, target: Target, threaded: bool) -> Block:
    """Of adjacent elements, from those places on."""
    ranges = [] if count is ONE else [Span(ZERO, count).loop("i")]
    offset = ranges[0].var if ranges else ZERO
    place, value = (each.attr.at(each.args[1] + offset) for each in (to, source))
    return everywhere(ranges, Store((place,), (value,)), target, threaded)


def everywhere(ranges: Sequence[Range], store: Store, target: Target, threaded: bool) -> Block:
    """`store` at each point of `ranges`, which start at 0, in any order."""
    if not ranges:
        return in_one_thread((store,), target)
    if target.kind != "cpu":
        return flat_grid("write", ranges, store, target)
    lanes, (first, *rest) = target.lanes(store.values[0].dtype), ranges
    if threaded or product(each.extent for each in ranges).high <= _BLOCK:
        return over_ranges(ranges, (store,), lanes)
    count = first.extent if rest else ceil_quotient(first.extent, _BLOCK)
    task = Var("task", (0, count.high - 1))
    if rest:
        body = rewrite_terms(over_ranges(rest, (store,), lanes), Substitution({first.var: task}))
    else:
        block = Range(first.var, task * _BLOCK, least(first.extent - task * _BLOCK, _BLOCK))
        body = over_ranges([block], (store,), lanes)
    return in_parallel(For(task, count, body))


def in_parallel(loop: For) -> Block:
    begin, end = (Var(name, (0, loop.var.high + 1)) for name in ("begin", "end"))
    tasks = Parallel(begin, end, loop.extent, ZERO, (loop._replace(window=(begin, end)),))
    return (If(below(0, loop.extent), (tasks,)),)


def in_one_thread(body: Block, target: Target) -> Block:
    if target.kind == "cpu":
        return body
    blocks, threads = (tuple(Var("unused", (0, 0)) for _ in range(3)) for _ in range(2))
    return (Grid("write", blocks, (ONE, ONE, ONE), threads, body),)
