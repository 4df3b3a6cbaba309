"""A pipelined loop fills shared memory some iterations ahead."""

from __future__ import annotations

from ...analysis.algebra import Substitution, below, greatest, nonneg
from ...analysis.term import Var, const
from ...base.target import Target
from ..ir import Block, Call, For, If, Synchronize, Together, rewrite_terms


def pipelined(loop: For, fill: Block, stages: int, barrier: Synchronize, target: Target) -> For:
    """`fill` makes what the same iteration of `loop` reads, in one of `stages` slots.

    One barrier is enough: it shows the oldest slot to be full, and the one before to be free.
    """
    ahead, step = stages - 1, Var(loop.var.name, (0, loop.var.high + stages - 1))
    step.order = loop.var.order
    filling = If(below(step, loop.extent), rewrite_terms(fill, Substitution({loop.var: step})))
    behind = step - ahead
    using = If(nonneg(behind), rewrite_terms(loop.body, Substitution({loop.var: behind})))
    body: Block = (barrier, filling, using)
    if target._copies_asynchronously:
        wait, commit = Call("wait_for_copies", (), (const(ahead - 1),)), Call("commit_copies")
        body = (Together((wait,)), barrier, filling, Together((commit,)), using)
    return For(step, greatest(loop.extent, 0) + ahead, body, loop.kind)
