"""Computes a function of four bits for all their 16 values at once, and picks from those.

That makes one instruction of the masking, converting and scaling of a quantized weight.

Before:
    A = pointer(uint8, p)
    B = pointer(float32, p)
    B[lanes(16)] = float32(A[lanes(16)] & 15) * B[16]
After:
    A = pointer(uint8, p)
    B = pointer(float32, p)
    B[lanes(16)] = permute(float32(uint8(lanes(16))) * B[16], int32(A[lanes(16)]))
"""

from __future__ import annotations

from ...analysis.algebra import Rewriter, cast
from ...analysis.term import Term, make, walk
from ...ast.table import Op
from ...base import dtypes
from ...base.target import Target
from ..ir import Block, Lane, Statement, Store, transform
from .arithmetic import operate

_ENTRIES = 16


def look_up_nibbles(block: Block, target: Target) -> Block:
    if "avx512f" not in target.features:
        return block
    lane = Lane(_ENTRIES)

    def rule(statement: Statement) -> Block:
        if not isinstance(statement, Store) or not (found := _functions(statement.values)):
            return (statement,)
        picks = {}
        for term, nibble in found.items():
            table = _replacing({nibble: cast(lane, nibble.dtype)})(term)
            picks[term] = make(Op.PERMUTE, term.dtype, table, _low_bits(nibble))
        return (statement._replace(values=tuple(map(_replacing(picks), statement.values))),)

    return transform(block, rule)


def _replacing(replacements: dict[Term, Term]) -> Rewriter:
    rewriter = Rewriter(lambda term: term, lambda term: term.lanes > 1 and bool(term.args))
    for old, new in replacements.items():
        rewriter.replace(old, new)
    return rewriter


def _functions(values: tuple[Term, ...]) -> dict[Term, Term]:
    """The largest floats that differ between lanes only by one nibble, each with that nibble."""
    if all(x.lanes != _ENTRIES for x in values):
        return {}
    nibbles: dict[Term, Term] = {}
    ends = list(values)
    for term in (x for x in walk(values) if x.lanes > 1):
        sources = {nibbles.get(x) for x in term.args if x.lanes > 1}
        is_by_lane = term.op.takes or term.op in (Op.CAST, Op.MULTIPLY_ADD, Op.WHERE)
        if is_by_lane and len(sources) == 1 and (source := sources.pop()):
            nibbles[term] = source
        elif _is_nibble(term):
            nibbles[term] = term
        else:
            ends += term.args
    floats = (x for x in ends if x in nibbles and x.dtype == "float32")
    return {x: nibbles[x] for x in floats if x.op is not Op.CAST}


def _is_nibble(term: Term) -> bool:
    if term.lanes != _ENTRIES or len(term.args) != 2 or term.args[1].op is not Op.CONST:
        return False
    is_top = term.op is Op.RIGHT_SHIFT and term.dtype == "uint8" and term.args[1].attr == 4
    return is_top or (term.op is Op.BITWISE_AND and _keeps_low_bits(term))


def _low_bits(term: Term) -> Term:
    """The instruction ignores all but four bits, so both halves of a byte share its widening."""
    while _keeps_low_bits(term):
        term = term.args[0]
    if term.op is Op.RIGHT_SHIFT and term.dtype == "uint8" and term.args[1].op is Op.CONST:
        return operate(Op.RIGHT_SHIFT, cast(term.args[0], "int32"), term.args[1].attr)
    return cast(term, "int32")


def _keeps_low_bits(term: Term) -> bool:
    if term.op is Op.BITWISE_AND:
        return term.args[1].op is Op.CONST and term.args[1].attr == _ENTRIES - 1
    return term.op is Op.CAST and dtypes.is_integer(term.args[0].dtype)
