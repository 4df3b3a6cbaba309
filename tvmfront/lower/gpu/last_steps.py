"""Keeps a scan's last step in a register, so that no thread waits for its own write to come back.

Before:
    B = pointer(float32, p)
    for [b], [i] in grid([1], [64]):
      for t in range(N):
        B[i + t * 64 + 64] = B[i + t * 64] * 0.5
After:
    B = pointer(float32, p)
    for [b], [i] in grid([1], [64]):
      if N >= 1:
        B.last = allocate(float32, [1], scope="private")
        B.last[0] = B[i]
        for t in range(N):
          B[i + t * 64 + 64], B.last[0] = B.last[0] * 0.5, B.last[0] * 0.5
"""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import ReadRewriter, below, substitute
from ...analysis.term import ONE, TRUE, ZERO, accesses
from .. import ir


def keep_last_steps(block: ir.Block) -> ir.Block:
    def in_launch(grid: ir.Statement) -> Sequence[ir.Statement]:
        is_ours = isinstance(grid, ir.Grid) and not grid.explicit
        return ir.transform((grid,), _kept) if is_ours else (grid,)

    return ir.transform(block, in_launch)


def _kept(loop: ir.Statement) -> Sequence[ir.Statement]:
    if not isinstance(loop, ir.For) or loop.kind != "serial" or len(loop.body) != 1:
        return (loop,)
    (store,), var = loop.body, loop.var
    if not isinstance(store, ir.Store) or store.atomic:
        return (loop,)
    if len({place.attr for place in store.places}) < len(store.places):
        return (loop,)
    begin, end = loop.window or (ZERO, loop.extent)
    reads, from_registers = accesses(store.values), ReadRewriter(lambda read: read)
    start: list[ir.Statement] = []
    for place, value in zip(store.places, store.values, strict=True):
        (mask, offset), array = place.args, place.attr
        if array.scope != "global" or mask is not TRUE or offset.reads or var not in offset.free:
            continue
        if (previous := array.at(substitute(offset, {var: var - 1}))) in reads:
            last = ir.Buffer(f"{array.name}.last", array.dtype, scope="private")
            first = substitute(previous, {var: begin})
            start += ir.Allocate(last, (ONE,)), ir.Store((last.at(ZERO),), (first,))
            from_registers.replace(previous, last.at(ZERO))
            store = ir.Store((*store.places, last.at(ZERO)), (*store.values, value))
    if not start:
        return (loop,)
    store = store._replace(values=tuple(map(from_registers, store.values)))
    return (ir.If(below(begin, end), (*start, loop._replace(body=(store,)))),)
