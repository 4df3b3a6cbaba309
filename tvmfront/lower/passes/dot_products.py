"""Joins each dot product to its addition, or spells it out on a machine that lacks its instruction.

Before:
    A = pointer(int32, p)
    A[0] = A[0] + dot(A[1], A[2], 'pmaddwd')
After:
    A = pointer(int32, p)
    A[0] = dot(A[1], A[2], A[0], 'pmaddwd')
"""

from __future__ import annotations

from ...analysis.algebra import Rewriter, cast
from ...analysis.term import Term, const, make
from ...ast.table import Op
from ...base import dtypes
from ...base.instructions import INSTRUCTIONS
from ...base.target import Target
from ..ir import Block, rewrite_terms


def select_dot_products(block: Block, target: Target) -> Block:
    def joined(term: Term) -> Term:
        for dot, total in (term.args[::-1], term.args) if term.op is Op.ADD else ():
            if dot.op is Op.DOT and len(dot.args) == 2:
                return make(Op.DOT, term.dtype, *dot.args, total, attr=dot.attr)
        return term

    def selected(term: Term) -> Term:
        if term.op is not Op.DOT:
            return term
        left, right, total, *_ = *term.args, const(0, term.dtype)
        instruction = INSTRUCTIONS[term.attr]
        if instruction.forms_on(target):
            return make(Op.DOT, term.dtype, left, right, total, attr=term.attr)
        for n in reversed(range(instruction.terms)):
            factors = _term(left, n, instruction.left), _term(right, n, instruction.right)
            total += make(Op.MULTIPLY, term.dtype, *factors)
        return total

    join, select = (Rewriter(rule, lambda term: term.reads) for rule in (joined, selected))
    return rewrite_terms(block, lambda term: select(join(term)))


def _term(word: Term, n: int, dtype: str) -> Term:
    bits = dtypes.bits(dtype)
    at_top = make(
        Op.LEFT_SHIFT, "uint32", cast(word, "uint32"), const(32 - bits * (n + 1), "uint32")
    )
    if dtypes.is_float(dtype):
        half = make(Op.BITWISE_AND, "uint32", at_top, const(0xFFFF0000, "uint32"))
        return make(Op.BITS, "float32", half)
    wide = "int32" if dtypes.is_signed(dtype) else "uint32"
    return cast(make(Op.RIGHT_SHIFT, wide, cast(at_top, wide), const(32 - bits, wide)), "int32")
