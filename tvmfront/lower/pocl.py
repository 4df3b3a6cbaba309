"""Keeps OpenCL kernels within what PoCL compiles correctly. For any other driver it adds nothing.

PoCL makes a loop over threads from the code between two barriers. Where that code can end at either
of two barriers, it may give every thread the first one's branches. So each thread's work is fenced
on both sides, and its loops are made to look as if they vary, or PoCL would add barriers to them.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..analysis.term import make
from .barriers import synchronizes
from .ir import Barrier, Block, For, Grid, If, Statement, statements, transform, with_blocks

_FENCE = Barrier("pocl")


def fence_for_pocl(block: Block) -> Block:
    def rule(grid: Statement) -> Sequence[Statement]:
        if not isinstance(grid, Grid) or not synchronizes(grid):
            return (grid,)
        return (grid._replace(body=_fenced(grid.body)),)

    return transform(block, rule)


def _fenced(block: Block) -> Block:
    parts: list[Statement] = []
    for waits, run in itertools.groupby(block, synchronizes):
        body = tuple(run)
        if waits:
            parts += (with_blocks(statement, _fenced) for statement in body)
            continue
        if any(isinstance(each, For) for each in statements(body)):
            body = (If(make("any_thread", "bool"), body),)
        parts += (_FENCE, *body, _FENCE)
    return tuple(
        part
        for n, part in enumerate(parts)
        if part is not _FENCE
        or not any(isinstance(x, Barrier) and x is not _FENCE for x in parts[max(n - 1, 0) : n + 2])
    )
