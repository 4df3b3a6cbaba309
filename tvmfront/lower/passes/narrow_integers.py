"""Does integer arithmetic on vectors in the narrowest type that gives the same result.

A type will do if it holds every value that the operation can meet. For a sum, a product and the
like, it need only hold the low bits that are used later.

Before:
    A = pointer(uint8, p)
    A[lanes(8)] = uint8(floor_divide(int32(A[lanes(8)]) * 5 + 4, 9))
After:
    A = pointer(uint8, p)
    A[lanes(8)] = uint8(floor_divide(uint16(A[lanes(8)]) * 5 + 4, 9))
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from ...analysis.algebra import cast, rebuild, select
from ...analysis.term import Term, const, make
from ...ast.table import COMPARISONS, Op
from ...base import dtypes
from ...base.graph import postorder
from ..ir import Block, all_terms, rewrite_terms

_Range = tuple[int, int]
# Unsigned first, since it divides faster.
_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64")
_BITWISE = (Op.BITWISE_AND, Op.BITWISE_OR, Op.BITWISE_XOR)
_PRODUCTS = (Op.MULTIPLY, Op.PRODUCT, Op.LEFT_SHIFT)
_DIVISIONS = (Op.FLOOR_DIVIDE, Op.QUOTIENT, Op.REMAINDER, Op.MODULO)
# The low bits of their results depend only on the low bits of their operands.
_MODULAR = (Op.ADD, Op.SUBTRACT, Op.SUM, Op.NEGATIVE, Op.INVERT, Op.WHERE, *_BITWISE, *_PRODUCTS)
_ORDERED = (Op.MINIMUM, Op.LEAST, Op.MAXIMUM, Op.GREATEST, Op.ABSOLUTE, Op.NONNEG, *COMPARISONS)
# What an operation on indices is called in other types.
_WRAPPING = {Op.PRODUCT: Op.MULTIPLY, Op.LEAST: Op.MINIMUM, Op.GREATEST: Op.MAXIMUM}
_WRAPPING |= {Op.QUOTIENT: Op.FLOOR_DIVIDE, Op.MODULO: Op.REMAINDER}


def narrow_integers(block: Block) -> Block:
    roots = all_terms(block)
    order = postorder(roots, lambda term: term.args if term.reads else ())
    types = _narrower_types(roots, order)
    if not types:
        return block
    new: dict[Term, Term] = {}
    for term in order:
        args = [new.get(arg, arg) for arg in term.args]
        if term in types:
            new[term] = _converted(_in_type(term, args, types[term]), term.dtype)
        elif term.op is Op.CAST and _is_arithmetic(term):
            new[term] = _converted(args[0], term.dtype)
        else:
            new[term] = rebuild(term, args)
    return rewrite_terms(block, new.__getitem__)


def range_of(value: Term) -> _Range:
    """Bounds on an integer, which may be tighter than the term's own."""
    ranges: dict[Term, _Range] = {}
    for term in postorder([value], lambda x: _numbers(x) if _is_known(x) else ()):
        operands = [ranges[x] for x in _numbers(term)] if _is_known(term) else []
        ranges[term] = _range(term, operands) if operands else (term.low, term.high)
    return ranges[value]


def _narrower_types(roots: Sequence[Term], order: Sequence[Term]) -> dict[Term, str]:
    ranges: dict[Term, _Range] = {}
    # The widest vector that it is computed from. Narrowing that would cost more than it saves.
    source: dict[Term, int] = {}
    for term in order:
        if _is_arithmetic(term):
            ranges[term] = _range(term, [ranges[x] for x in _numbers(term)])
            source[term] = max(source[x] for x in _numbers(term))
        else:
            ranges[term] = term.low, term.high
            source[term] = dtypes.bits(term.dtype) if term.lanes > 1 else 0
        if term.op is Op.CAST:
            source[term] = min(source[term], dtypes.bits(term.dtype))
    types: dict[Term, str] = {}
    # How many of its low bits are used.
    used = dict.fromkeys(roots, 64)
    for term in reversed(order):
        bits = 64
        if _is_arithmetic(term) and term.op is Op.CAST:
            bits = min(used[term], dtypes.bits(term.dtype))
        elif _is_arithmetic(term):
            dtype, own = _narrowest(term, ranges, source[term], used[term]), _numbers(term)[0].dtype
            if dtypes.bits(dtype) < dtypes.bits(own) or (term.op, dtype) in _unsigned(own):
                types[term], bits = dtype, dtypes.bits(dtype)
        for arg in term.args:
            used[arg] = max(used.get(arg, 0), bits)
    return types


def _unsigned(dtype: str) -> list[tuple[Op, str]]:
    """Divisions that gain from losing their sign alone."""
    return [(op, "u" + dtype) for op in _DIVISIONS if dtype != "int64"]


def _numbers(term: Term) -> Sequence[Term]:
    return term.args[1:] if term.op is Op.WHERE else term.args


def _is_arithmetic(term: Term) -> bool:
    return term.lanes > 1 and _is_known(term)


def _is_known(term: Term) -> bool:
    """Whether it works on integer data, in a way that is known here."""
    if not term.reads or not dtypes.is_integer(term.args[-1].dtype):
        return False
    op, last = term.op, term.args[-1]
    if op in (Op.LEFT_SHIFT, Op.RIGHT_SHIFT):
        return last.op is Op.CONST and 0 <= last.attr < 64
    if op in _DIVISIONS:
        return last.op is Op.CONST and last.attr > 0
    return dtypes.is_integer(term.dtype) if op is Op.CAST else op in _MODULAR or op in _ORDERED


def _narrowest(term: Term, ranges: dict[Term, _Range], source: int, used: int) -> str:
    op = term.op
    # Few machines multiply or shift bytes.
    least = max(source, 16 if op in (*_PRODUCTS, *_DIVISIONS, Op.RIGHT_SHIFT) else 8)
    met = [ranges[x] for x in (term, *(() if op in _MODULAR else term.args))]
    low, high = min(x for x, _ in met), max(x for _, x in met)
    for dtype in (x for x in _TYPES if dtypes.bits(x) >= least):
        lowest, highest = dtypes.integer_range(dtype)
        # Machines multiply and widen in one instruction.
        holds = lowest <= low and high <= highest and (op not in _PRODUCTS or dtype[-2:] == "32")
        if holds or (op in _MODULAR and dtypes.bits(dtype) >= used):
            return dtype
    return _numbers(term)[0].dtype


def _range(term: Term, operands: list[_Range]) -> _Range:
    if term.dtype != "bool":
        (low, high), (lowest, highest) = _exact(term, operands), dtypes.integer_range(term.dtype)
        if lowest <= low and high <= highest:
            return max(low, term.low), min(high, term.high)
    return term.low, term.high


def _exact(term: Term, operands: list[_Range]) -> _Range:
    """Bounds on the result if nothing wrapped."""
    (a, b), (c, d), (lows, highs) = operands[0], operands[-1], zip(*operands, strict=True)
    match _WRAPPING.get(term.op, term.op):
        case Op.ADD:
            return a + c, b + d
        case Op.SUBTRACT:
            return a - d, b - c
        case Op.SUM:
            ends = [
                sorted((k * x, k * y)) for k, (x, y) in zip(term.attr[0], operands, strict=True)
            ]
            return sum(x for x, _ in ends) + term.attr[1], sum(y for _, y in ends) + term.attr[1]
        case Op.MULTIPLY:
            corners = list(map(math.prod, itertools.product(*operands)))
            return min(corners), max(corners)
        case Op.NEGATIVE:
            return -b, -a
        case Op.INVERT:
            return ~b, ~a
        case Op.ABSOLUTE:
            return 0, max(-a, b)
        case Op.LEFT_SHIFT:
            return a << c, b << c
        case Op.RIGHT_SHIFT:
            return a >> c, b >> c
        case Op.FLOOR_DIVIDE:
            return a // c, b // c
        case Op.REMAINDER:
            return 0, c - 1
        case Op.MINIMUM:
            return min(lows), min(highs)
        case Op.MAXIMUM:
            return max(lows), max(highs)
        case op if op in _BITWISE:
            power = 1 << max(~a, b, ~c, d).bit_length()
            return 0 if min(lows) >= 0 else -power, power - 1
    assert term.op in (Op.CAST, Op.WHERE)
    return min(lows), max(highs)


def _converted(value: Term, dtype: str) -> Term:
    """Leaves out a conversion on the way that keeps all the bits that this one does."""
    while value.op is Op.CAST and dtypes.is_integer(value.args[0].dtype):
        if dtypes.bits(value.dtype) < dtypes.bits(dtype):
            break
        value = value.args[0]
    return cast(value, dtype)


def _in_type(term: Term, args: Sequence[Term], dtype: str) -> Term:
    op = _WRAPPING.get(term.op, term.op)
    if op is Op.WHERE:
        return select(args[0], _converted(args[1], dtype), _converted(args[2], dtype))
    narrow = [_converted(arg, dtype) for arg in args]
    if op is Op.NONNEG:
        return make(Op.LESS_EQUAL, "bool", const(0, dtype), *narrow)
    if op is Op.SUM:
        scaled = zip(narrow, term.attr[0], strict=True)
        op, narrow = Op.ADD, [x if k == 1 else x * dtypes.wrap(k, dtype) for x, k in scaled]
        narrow.append(const(dtypes.wrap(term.attr[1], dtype), dtype))
    if len(narrow) == 1:
        return make(op, dtype, *narrow)
    return functools.reduce(lambda a, b: make(op, op.gives or dtype, a, b), narrow)
