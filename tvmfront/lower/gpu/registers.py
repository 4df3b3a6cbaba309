"""Keeps a shared array in registers, if no thread touches an element that another one does.

Before:
    for [b], [t] in grid([1], [64]):
      S = allocate(float32, [128], scope="shared")
      S[t] = A[t]
      S[t + 64] = A[t + 64]
      B[t] = S[t] + S[t + 64]
After:
    for [b], [t] in grid([1], [64]):
      S = allocate(float32, [2], scope="private")
      S[0] = A[t]
      S[1] = A[t + 64]
      B[t] = S[0] + S[1]
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ...analysis.algebra import ReadRewriter
from ...analysis.term import Term, Var, accesses, const, linear
from .. import ir

_MOST_REGISTERS = 128


def keep_in_registers(block: ir.Block) -> ir.Block:
    return ir.transform(block, lambda x: (_kept(x) if isinstance(x, ir.Grid) else x,))


def _kept(grid: ir.Grid) -> ir.Grid:
    arrays = [x.buffer for x in grid.body if type(x) is ir.Allocate and x.buffer.scope == "shared"]
    if grid.explicit or not arrays:
        return grid
    offsets = defaultdict[ir.Buffer, set[Term]](set)
    for access in accesses(ir.all_terms(grid.body)):
        offsets[access.attr].add(access.args[1])
    calls = (x for x in ir.statements(grid.body) if isinstance(x, ir.Call))
    by_address = {place.attr for call in calls for place in call.places}
    moved: dict[ir.Buffer, tuple[ir.Buffer, list[int]]] = {}
    room = _MOST_REGISTERS
    for array in (x for x in arrays if x not in by_address):
        if (cells := _own_cells(offsets[array], grid.threads)) and len(cells) <= room:
            moved[array] = ir.Buffer(array.name, array.dtype, scope="private"), cells
            room -= len(cells)

    def in_register(load: Term) -> Term:
        if load.attr not in moved:
            return load
        registers, cells = moved[load.attr]
        return registers.at(const(cells.index(linear(load.args[1])[1])), load.args[0])

    def allocated(statement: ir.Statement) -> ir.Statement:
        if not isinstance(statement, ir.Allocate) or statement.buffer not in moved:
            return statement
        registers, cells = moved[statement.buffer]
        return ir.Allocate(registers, (const(len(cells)),))

    body = ir.rewrite_terms(grid.body, ReadRewriter(in_register)) if moved else grid.body
    return grid._replace(body=tuple(map(allocated, body)))


def _own_cells(offsets: set[Term], threads: Sequence[Var]) -> list[int]:
    """The constants by which the offsets differ, if each thread's elements are its own."""
    starts = {offset - linear(offset)[1] for offset in offsets}
    if len(starts) != 1 or not (steps := linear(starts.pop())[0]).keys() <= set(threads):
        return []
    elements = cells = sorted(linear(offset)[1] for offset in offsets)
    for var in threads:
        elements = [x + n * steps.get(var, 0) for x in elements for n in range(var.high + 1)]
    return cells if len(set(elements)) == len(elements) else []
