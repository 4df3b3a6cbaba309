"""Writes out the iterations of unrolled loops."""

from __future__ import annotations

from collections.abc import Sequence

from ..analysis.algebra import Substitution, below
from ..analysis.term import const
from .ir import Block, For, If, Statement, rewrite_terms, transform


def unroll(block: Block) -> Block:
    return transform(block, _unrolled)


def _unrolled(loop: Statement) -> Sequence[Statement]:
    if not isinstance(loop, For) or loop.kind != "unroll":
        return (loop,)
    return [
        If(below(n, loop.extent), rewrite_terms(loop.body, Substitution({loop.var: const(n)})))
        for n in range(loop.var.high + 1)
    ]
