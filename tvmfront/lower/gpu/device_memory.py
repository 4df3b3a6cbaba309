"""Finds room for what a GPU kernel allocates.

Small arrays of a fixed size go to the top of the kernel, in registers or shared memory. Any other
gets a slice of a scratch array, and the kernel is launched few enough blocks at a time to fit it.

Before:
    for [b], [t] in grid([1], [64]):
      for k in range(N):
        T = allocate(float32, [4], scope="private")
        T[0] = A[k]
        free(T)
After:
    for [b], [t] in grid([1], [64]):
      T = allocate(float32, [4], scope="private")
      for k in range(N):
        T[0] = A[k]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...analysis.algebra import ReadRewriter, greatest, least, product, quotient
from ...analysis.bounds import Range, relax, without_reads
from ...analysis.term import ZERO, Term, Var, combination, const
from ...ast.table import Op
from ...base import dtypes
from ...base.errors import ScheduleError
from ...base.target import Target
from ...planning.launches import padded_bytes
from .. import ir
from ..emit.thread_totals import flat_thread

_PRIVATE_BYTES = 2 << 10
# Drivers that run on a CPU keep a whole block's private arrays on one stack.
_PRIVATE_BYTES_PER_BLOCK = 1 << 20
_SCRATCH_BYTES = 64 << 20
_MOST_SLOTS = 4096


def place_memory(block: ir.Block, target: Target) -> ir.Block:
    return ir.transform(block, lambda x: _placed(x, target) if isinstance(x, ir.Grid) else (x,))


def _placed(grid: ir.Grid, target: Target) -> ir.Block:
    thread, threads = flat_thread(grid.threads)
    ranges = [Range(var, ZERO, n) for var, n in zip(grid.blocks, grid.extents, strict=True)]
    ranges += [Range(var, ZERO, const(var.high + 1)) for var in grid.threads]
    sizes = dict(_largest_sizes(grid.body, ranges))
    for_a_thread = min(_PRIVATE_BYTES, _PRIVATE_BYTES_PER_BLOCK // threads)
    room = {"shared": target.shared_bytes, "private": for_a_thread}
    calls = (each for each in ir.statements(grid.body) if isinstance(each, ir.Call))
    # A shuffle takes a value from anywhere.
    for_instructions = {
        x.attr for call in calls if call.function != "exchange" for x in call.places
    }
    fixed: list[ir.Statement] = []
    spilled: dict[ir.Buffer, Term] = {}
    for buffer in sorted(sizes, key=lambda x: (x.scope != "shared", not x.accumulator)):
        size, scope = sizes[buffer], "private" if buffer.scope == "private" else "shared"
        small = size.op is Op.CONST and padded_bytes(size.attr, buffer.dtype) <= room[scope]
        if small and buffer.scope != "global":
            room[scope] -= padded_bytes(size.attr, buffer.dtype)
            buffer.scope = scope
            fixed.append(ir.Allocate(buffer, (greatest(size, 1),)))
        elif buffer in for_instructions:
            raise ScheduleError(
                f"{grid.name} has too little {scope} memory left for its tensor cores; use fewer "
                "threads, or smaller caches"
            )
        else:
            spilled[buffer] = greatest(size, 1) * (threads if scope == "private" else 1)

    def rule(statement: ir.Statement) -> Sequence[ir.Statement]:
        if isinstance(statement, ir.Synchronize) and any(x.scope != "private" for x in spilled):
            return (ir.Synchronize("global"),)
        return () if isinstance(statement, ir.Allocate | ir.Free) else (statement,)

    grid = grid._replace(body=(*fixed, *ir.transform(grid.body, rule)))
    if not spilled:
        return (grid,)
    most = min(_MOST_SLOTS, target.max_grid[0])
    slot = Var("slot", (0, most - 1), outermost=True)
    per_block = combination((dtypes.itemsize(x.dtype), size) for x, size in spilled.items())
    slots = greatest(least(quotient(const(_SCRATCH_BYTES), per_block), grid.extents[0], most), 1)
    scratch = {x: ir.Buffer(x.name, x.dtype, scope="global") for x in spilled}

    def moved(load: Term) -> Term:
        if load.attr not in spilled:
            return load
        mask, offset = load.args
        # Interleaved, so that neighbouring threads touch neighbouring elements.
        offset = offset * threads + thread if load.attr.scope == "private" else offset
        return scratch[load.attr].at(slot * spilled[load.attr] + offset, mask)

    body = ir.rewrite_terms(grid.body, ReadRewriter(moved))
    allocations = [ir.Allocate(scratch[x], (slots, size)) for x, size in spilled.items()]
    return ir.scoped(allocations, [grid._replace(body=body, slot=slot, slots=slots)])


def _largest_sizes(block: ir.Block, ranges: list[Range]) -> Iterator[tuple[ir.Buffer, Term]]:
    """For each allocation, a bound on its elements that the host can work out."""
    for statement in block:
        if isinstance(statement, ir.Allocate):
            yield statement.buffer, product(_bound(x, ranges, statement) for x in statement.shape)
        elif isinstance(statement, ir.For):
            inner = [*ranges, Range(statement.var, ZERO, statement.extent)]
            yield from _largest_sizes(statement.body, inner)
        elif isinstance(statement, ir.If | ir.Together):
            yield from _largest_sizes(statement.body, ranges)


def _bound(extent: Term, ranges: Sequence[Range], allocation: ir.Allocate) -> Term:
    bound = relax(extent, ranges, upper=True)
    bound = bound and without_reads(bound, upper=True)
    if bound is None:
        raise ScheduleError(
            f"each thread or block needs a part of {allocation.buffer.name} whose size, {extent}, "
            "has no bound; compute it further in, or at root"
        )
    return greatest(bound, 0)
