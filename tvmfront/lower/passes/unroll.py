"""Writes out the iterations of unrolled loops.

Before:
    for i in unrolled(min(2, N)):
      B[i] = A[i]
After:
    if min(2, N) >= 1:
      B[0] = A[0]
    if min(2, N) >= 2:
      B[1] = A[1]
"""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import ReadRewriter, Substitution, below, greatest, least
from ...analysis.term import Term, const
from ...ast.table import Op
from ..ir import Block, For, If, Statement, Store, rewrite_terms, statements, transform


def unroll(block: Block) -> Block:
    return transform(block, _unrolled)


def _unrolled(loop: Statement) -> Sequence[Statement]:
    if not isinstance(loop, For) or loop.kind != "unroll":
        return (loop,)
    counts = range(loop.var.high + 1)
    if loop.extent.op is not Op.CONST and _may_overrun(loop):
        # A short tile repeats its last row into spare cells. Branches would spill the registers.
        copies = tuple(statement for n in counts for statement in _clamped_copy(loop, n))
        return (If(below(0, loop.extent), copies),)
    return [
        If(below(n, loop.extent), rewrite_terms(loop.body, Substitution({loop.var: const(n)})))
        for n in counts
    ]


def _may_overrun(loop: For) -> bool:
    def is_own_cell(place: Term) -> bool:
        return bool(place.attr.accumulator) and loop.var in place.args[1].free

    return loop.overrun_is_unused and all(
        isinstance(each, For | If)
        or (isinstance(each, Store) and all(map(is_own_cell, each.places)))
        for each in statements(loop.body)
    )


def _clamped_copy(loop: For, n: int) -> Block:
    exact = Substitution({loop.var: const(n)})
    cells = ReadRewriter(lambda load: exact(load) if load.attr.accumulator else load)
    clamped = Substitution({loop.var: greatest(least(n, loop.extent - 1), 0)})
    return rewrite_terms(loop.body, lambda term: clamped(cells(term)))
