"""Combines the totals that a block's threads hold: by shuffles in a warp, then in shared memory."""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import below, modulo, quotient
from ...analysis.definition import Reducer
from ...analysis.term import ZERO, Term, Var, const
from ...base.target import Target
from ...planning.tensor_cores import WARP
from ..ir import Allocate, Block, Buffer, Call, For, If, Store, Synchronize, Together, scoped
from .nests import Places

# How many totals one thread takes from shared memory between two barriers.
_FAN_IN = 16


def flat_thread(threads: Sequence[Var]) -> tuple[Term, int]:
    """A thread's number among those that differ only in `threads`, and how many there are."""
    number, count = ZERO, 1
    for var in threads:
        number, count = number + var * count if var.high else number, count * (var.high + 1)
    return number, count


def combined_across(
    threads: Sequence[Var],
    along: Sequence[Var],
    reducer: Reducer,
    totals: Places,
    target: Target,
    barrier: Synchronize,
    is_repeated: bool,
) -> Block:
    """Of the `threads` that differ only in `along`, the first gets the `totals` of them all."""
    member, count = flat_thread(along)
    group, groups = flat_thread([var for var in threads if var not in along])
    lanes = _sharing_a_warp(threads, along) if target.kind == "cuda" else 1
    body, count = _shuffled(reducer, totals, lanes) if lanes > 1 else (), count // lanes
    if count == 1:
        return body
    buffers = [Buffer(x.attr.name, x.dtype, scope="shared") for x in totals]

    def cells(position: Term) -> Places:
        return tuple(buffer.at(group * count + position) for buffer in buffers)

    first_lane = below(modulo(member, lanes), 1)
    body += (If(first_lane, (Store(cells(quotient(member, lanes)), totals),)), barrier)
    remaining = count
    while remaining > 1:
        takers = -(-remaining // _FAN_IN)
        turn = Var("turn", (0, -(-remaining // takers) - 2))
        other = member + (turn + 1) * takers
        take = Store(totals, tuple(reducer.combine(totals, cells(other))))
        work: Block = (
            Store(totals, cells(member)),
            For(turn, const(turn.high + 1), (If(below(other, remaining), (take,)),)),
        )
        work += (Store(cells(member), totals),) * (takers > 1)
        body += (If(below(member, takers), work), *[barrier] * (takers > 1 or is_repeated))
        remaining = takers
    return scoped([Allocate(buffer, (const(count * groups),)) for buffer in buffers], body)


def _sharing_a_warp(threads: Sequence[Var], along: Sequence[Var]) -> int:
    """How many of a group's threads can shuffle with each other."""
    varying, count = [var for var in threads if var.high], flat_thread(along)[1]
    own = [var for var in along if var.high]
    if varying[: len(own)] != own or flat_thread(threads)[1] % WARP:
        return 1
    return min(count & -count, WARP)


def _shuffled(reducer: Reducer, totals: Places, lanes: int) -> Block:
    theirs = tuple(Buffer("theirs", x.dtype, scope="private").at(ZERO) for x in totals)
    body: Block = ()
    while lanes := lanes // 2:
        calls = (Call("exchange", x, (const(lanes),)) for x in zip(theirs, totals, strict=True))
        body += (Together(tuple(calls)), Store(totals, tuple(reducer.combine(totals, theirs))))
    return scoped([Allocate(x.attr, (const(1),)) for x in theirs], body)
