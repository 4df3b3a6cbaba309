"""Spreads the prefetches of a packed array over the loop that multiplies.

Issued all at once, they would wait for memory as loads do. Each tile of rows that shares a slice
of the array fetches its own share of a later slice.
"""

from __future__ import annotations

from ...analysis.algebra import below, greatest, quotient, substitute
from ...analysis.term import ONE, ZERO, Term, Var, const
from ...base import dtypes
from ...planning.nest import Nest
from ...planning.streams import Stream
from ..ir import Block, For, If, Let, Prefetch
from .memory import Buffers

_CACHE_LINE = 64
# A lone tile waits on memory, which is faster to read in several places at once.
_TURNS = 2


def with_prefetches(nest: Nest, stream: Stream, loop: For, memory: Buffers) -> Block:
    """`loop` is the last of the stream's. It is copied, so that no test is left inside it."""
    load = memory.element(stream.read.attr, stream.read.args[1:])
    start = substitute(load.args[1], {x.var: ZERO for x in nest.loops[stream.depth :]})
    start += stream.slice * stream.distance
    turn, repeats = ZERO, ONE
    for each in stream.loops:
        if each.var in stream.read.free:
            turn = turn * (each.var.high + 1) + each.var
        else:
            turn, repeats = turn * each.extent + each.var, repeats * each.extent
    lines = -(-stream.step * dtypes.itemsize(load.dtype) // _CACHE_LINE)

    def fetching(count: int, turns: int, tiles: Term) -> Block:
        """`count` at a time, each in its own part of the slice."""
        rounds, part = quotient(turn, turns), stream.slice // (count * turns)
        advance = quotient(const(stream.step // count - 1), tiles) + 1
        step = Var("advance", (advance.low, advance.high))
        first = start + (turn - rounds * turns) * count * part + rounds * step
        prefetches = (Prefetch(load.attr.at(first + n * part), False) for n in range(count))
        return Let(step, advance), loop._replace(body=(*prefetches, *loop.body))

    tiles = greatest(memory.loads(repeats), 1)
    few = If(below(1, tiles), fetching(lines, 1, tiles), fetching(lines, _TURNS, ONE))
    return (If(below(max(lines - 1, 1), tiles), fetching(1, 1, tiles), (few,)),)
