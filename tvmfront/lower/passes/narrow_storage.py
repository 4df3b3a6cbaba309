"""Keeps a stage's integers in the narrowest type that holds every value stored to it.

Before:
    A = pointer(uint8, p)
    T = allocate(int32, [8])
    T[lanes(8)] = int32(A[lanes(8)]) * 3
    B[lanes(8)] = float32(T[lanes(8)])
    free(T)
After:
    A = pointer(uint8, p)
    T = allocate(uint16, [8])
    T[lanes(8)] = uint16(int32(A[lanes(8)]) * 3)
    B[lanes(8)] = float32(int32(T[lanes(8)]))
    free(T)
"""

from __future__ import annotations

from collections.abc import Mapping

from ...analysis.algebra import ReadRewriter, cast
from ...analysis.definition import Check
from ...analysis.term import Term, walk
from ...ast.table import Op
from ...base import dtypes
from .. import ir
from .narrow_integers import range_of

_TYPES = ("uint8", "int8", "uint16", "int16", "int32")


def narrow_storage(block: ir.Block) -> ir.Block:
    """Producers come first, since what they hold limits what their consumers can."""
    every = list(ir.statements(block))
    allocated = {x.buffer for x in every if isinstance(x, ir.Allocate) and _may_narrow(x.buffer)}
    if not allocated:
        return block
    terms = walk(ir.all_terms(block))
    calls = (x for x in every if not isinstance(x, ir.Store | Check | ir.If))
    lent = {x.attr for x in terms if x.op is Op.ADDRESS}
    lent |= {x.attr for call in calls for x in ir.terms_of(call) if x.op is Op.LOAD}
    vectors = {x.attr for x in terms if x.op is Op.LOAD and x.lanes > 1}
    values: dict[ir.Buffer, list[Term]] = {}
    for store in (x for x in every if isinstance(x, ir.Store)):
        lent |= {place.attr for place in store.places if store.atomic}
        for place, value in zip(store.places, store.values, strict=True):
            values.setdefault(place.attr, []).append(value)
    narrow: dict[ir.Buffer, ir.Buffer] = {}

    def load(old: Term) -> Term:
        new = narrow.get(old.attr)
        return cast(new.at(old.args[1], old.args[0]), old.dtype) if new else old

    for old in (x for x in values if x in allocated and x in vectors and x not in lent):
        # A load that is masked off gives 0.
        lows, highs = zip((0, 0), *map(range_of, map(ReadRewriter(load), values[old])), strict=True)
        for dtype in (x for x in _TYPES if dtypes.bits(x) < dtypes.bits(old.dtype)):
            lowest, highest = dtypes.integer_range(dtype)
            if lowest <= min(lows) and max(highs) <= highest:
                narrow[old] = ir.Buffer(old.name, dtype)
                narrow[old].bounds = min(lows), max(highs)
                break
    if not narrow:
        return block
    moved = ir.transform(block, lambda statement: (_moved(statement, narrow),))
    return ir.rewrite_terms(moved, ReadRewriter(load))


def _moved(statement: ir.Statement, narrow: Mapping[ir.Buffer, ir.Buffer]) -> ir.Statement:
    """With its own allocation or places in the new buffers."""
    if isinstance(statement, ir.Allocate | ir.Free):
        return statement._replace(buffer=narrow.get(statement.buffer, statement.buffer))
    if not isinstance(statement, ir.Store):
        return statement
    places, values = list(statement.places), list(statement.values)
    for n, place in enumerate(statement.places):
        if new := narrow.get(place.attr):
            places[n], values[n] = new.at(place.args[1], place.args[0]), cast(values[n], new.dtype)
    return statement._replace(places=tuple(places), values=tuple(values))


def _may_narrow(buffer: ir.Buffer) -> bool:
    is_wide = dtypes.is_integer(buffer.dtype) and dtypes.bits(buffer.dtype) > 8
    return is_wide and not buffer.accumulator and not buffer.scope
