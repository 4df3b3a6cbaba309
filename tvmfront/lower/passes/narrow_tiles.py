"""Gives a tile of accumulators a copy of half the width, for an edge that fits in one.

A masked vector costs as much as a whole one. Where a result has few columns, every tile is an edge.
A tile that needs no such copy gets one with a single row instead, since a short tile too costs as
much as a whole one, and a model that takes one token at a time has no others.

Before:
    T = allocate(float32, [16], accumulator=True)
    for j in vectorized(16, lanes=16):
      T[j] = 0.0
    for j in vectorized(min(16, N), lanes=16, overruns=True):
      T[j] = T[j] + A[j]
    free(T)
After:
    if min(16, N) >= 9:
      T = allocate(float32, [16], accumulator=True)
      for j in vectorized(16, lanes=16):
        T[j] = 0.0
      for j in vectorized(min(16, N), lanes=16, overruns=True):
        T[j] = T[j] + A[j]
      free(T)
    else:
      T = allocate(float32, [16], accumulator=True)
      for j in vectorized(8, lanes=8):
        T[j] = 0.0
      for j in vectorized(min(8, N), lanes=8, overruns=True):
        T[j] = T[j] + A[j]
      free(T)
"""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import Substitution, both, least, negate, nonneg
from ...analysis.term import Term, Var
from ...ast.table import Op
from ...base.target import Target
from .. import ir

_FEWEST_ROWS = 4


def narrow_edge_tiles(block: ir.Block, target: Target) -> ir.Block:
    result: list[ir.Statement] = []
    rest = tuple(ir.with_blocks(x, lambda body: narrow_edge_tiles(body, target)) for x in block)
    while rest:
        first, length = rest[0], 1
        if isinstance(first, ir.Allocate) and first.buffer.accumulator:
            length = rest.index(ir.Free(first.buffer)) + 1
            tile = rest[:length]
            narrow = _with_narrow_copy(tile, first.buffer, target)
            result += _with_single_row(tile) if narrow is tile else narrow
        else:
            result.append(first)
        rest = rest[length:]
    return tuple(result)


def _with_narrow_copy(tile: ir.Block, totals: ir.Buffer, target: Target) -> ir.Block:
    inner = list(ir.statements(tile))
    loops = [x for x in inner if isinstance(x, ir.For) and x.kind == "vectorize"]
    start = next((loop for loop in loops if _starts(loop, totals)), None)
    if start is None or start.lanes % (2 * target.lanes(totals.dtype)):
        return tile
    half = start.lanes // 2
    uses = [loop for loop in loops if loop.var is start.var and not _starts(loop, totals)]
    fits = both(*(nonneg(half - loop.extent) for loop in uses))
    if (
        not all(loop.overrun_is_unused for loop in uses)
        or fits.op is Op.CONST
        or not _is_known_before(inner, fits)
    ):
        return tile
    lane = Var(start.var.name, (0, half - 1))

    def narrowed(loop: ir.Statement) -> Sequence[ir.Statement]:
        if not isinstance(loop, ir.For) or loop.var is not start.var:
            return (loop,)
        body = ir.rewrite_terms(loop.body, Substitution({loop.var: lane}))
        return (loop._replace(var=lane, extent=least(loop.extent, half), body=body, lanes=half),)

    # Versioning leaves the second branch alone, so the narrow tile adds one copy and not two.
    return (ir.If(negate(fits), tile, ir.transform(tile, narrowed)),)


def _with_single_row(tile: ir.Block) -> ir.Block:
    inner = list(ir.statements(tile))
    unrolled = (x for x in inner if isinstance(x, ir.For) and x.kind == "unroll")
    rows = next((x for x in unrolled if x.overrun_is_unused and x.extent.op is not Op.CONST), None)
    if rows is None or rows.var.high < _FEWEST_ROWS - 1:
        return tile
    fits = nonneg(1 - rows.extent)
    if fits.op is Op.CONST or not _is_known_before(inner, fits):
        return tile
    row = Var(rows.var.name, (0, 0))

    def shortened(loop: ir.Statement) -> Sequence[ir.Statement]:
        if not isinstance(loop, ir.For) or loop.var is not rows.var:
            return (loop,)
        body = ir.rewrite_terms(loop.body, Substitution({loop.var: row}))
        return (loop._replace(var=row, extent=least(loop.extent, 1), body=body),)

    return (ir.If(negate(fits), tile, ir.transform(tile, shortened)),)


def _is_known_before(inner: Sequence[ir.Statement], condition: Term) -> bool:
    """Whether the statements can be copied under a test of `condition`."""
    bound = (x.var for x in inner if isinstance(x, ir.For | ir.Let))
    has_calls = any(isinstance(x, ir.Call) for x in inner)
    return condition.free.isdisjoint(bound) and not (condition.reads or has_calls)


def _starts(loop: ir.For, totals: ir.Buffer) -> bool:
    """Whether it only sets the totals to the reducer's identity."""
    return all(
        isinstance(x, ir.Store)
        and x.places[0].attr is totals
        and not any(value.reads for value in x.values)
        for x in loop.body
    )
