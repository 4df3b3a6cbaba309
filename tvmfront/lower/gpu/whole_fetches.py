"""Lets a block at a border fetch whole vectors, as most of its vectors are.

Before:
    A = pointer(float32, p)
    S = allocate(float32, [4], scope="shared")
    for i in vectorized(min(4, N), lanes=4):
      S[i] = A[i]
After:
    A = pointer(float32, p)
    S = allocate(float32, [4], scope="shared")
    if min(4, N) >= 4:
      for i in vectorized(4, lanes=4):
        S[i] = A[i]
    else:
      for i in vectorized(min(4, N), lanes=4):
        S[i] = A[i]
"""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import below
from ...analysis.term import const
from ...ast.table import Op
from .. import ir


def split_whole_fetches(block: ir.Block) -> ir.Block:
    def rule(loop: ir.Statement) -> Sequence[ir.Statement]:
        if not isinstance(loop, ir.For) or loop.kind != "vectorize" or loop.window is not None:
            return (loop,)
        may_be_short = loop.extent.op is not Op.CONST and loop.var.high < loop.lanes
        if not (may_be_short and _fetches_for_the_block(loop)):
            return (loop,)
        whole = loop._replace(extent=const(loop.lanes))
        return (ir.If(below(loop.lanes - 1, loop.extent), (whole,), (loop,)),)

    return ir.transform(block, rule)


def _fetches_for_the_block(loop: ir.For) -> bool:
    match loop.body:
        case [ir.Store((place,), (value,), None)] if value.op is Op.LOAD:
            mask, offset = value.args
            is_adjacent = loop.var not in mask.free | (offset - loop.var).free
            return is_adjacent and (place.attr.scope, value.attr.scope) == ("shared", "global")
    return False
