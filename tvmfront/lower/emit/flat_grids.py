"""The plainest launch, for copies and fills that no schedule describes."""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import (
    Substitution,
    below,
    ceil_quotient,
    greatest,
    modulo,
    product,
    quotient,
)
from ...analysis.bounds import Range
from ...analysis.term import ONE, Var
from ...base.target import Target
from ..ir import Block, Grid, If, Store, rewrite_terms

_FLAT_THREADS = 256


def flat_grid(name: str, ranges: Sequence[Range], store: Store, target: Target) -> Block:
    """A launch with a thread for each point of `ranges`."""
    count = min(_FLAT_THREADS, target.max_threads, target.max_block[0])
    extents = [greatest(each.extent, 0) for each in ranges]
    total = product(extents)
    blocks = ceil_quotient(total, count)
    block, thread = Var("block", (0, blocks.high - 1)), Var("thread", (0, count - 1))
    rest, indices = block * count + thread, {}
    for n in reversed(range(len(ranges))):
        indices[ranges[n].var] = ranges[n].start + (modulo(rest, extents[n]) if n else rest)
        rest = quotient(rest, extents[n])
    body = If(below(block * count + thread, total), rewrite_terms((store,), Substitution(indices)))
    y, z, ty, tz = (Var("unused", (0, 0)) for _ in range(4))
    return (Grid(name, (block, y, z), (blocks, ONE, ONE), (thread, ty, tz), (body,)),)
