"""Fuses each product that `analysis/fusable.py` marked with the addition that it has come to.

Before:
    C[0] = C[0] + fusable(A[0] * B[0])
After:
    C[0] = multiply_add(A[0], B[0], C[0])
"""

from __future__ import annotations

from ...analysis.algebra import Rewriter
from ...analysis.fusable import FUSABLE
from ...analysis.term import Term, make
from ...ast.table import Op
from ...base.target import Target
from ..ir import Block, rewrite_terms


def fuse_multiply_adds(block: Block, target: Target) -> Block:
    """On a machine with no such instruction, it changes nothing."""
    if not target._fuses_multiply_add:
        return block
    return rewrite_terms(block, Rewriter(_fused, lambda term: bool(term.args)))


def _fused(term: Term) -> Term:
    if term.op is Op.ADD:
        for product, other in term.args[::-1], term.args:
            if product.attr == FUSABLE:
                return make(Op.MULTIPLY_ADD, term.dtype, *product.args, other)
    return term
