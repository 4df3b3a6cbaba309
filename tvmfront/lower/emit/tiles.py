"""Runs a program once on each tile: a thread of the pool, or one block of a GPU."""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import Substitution, below, modulo, quotient
from ...analysis.term import ONE, ZERO, Term, Var, const
from ...base.errors import DeviceError
from ...base.target import Target
from .. import ir
from .thread_totals import flat_thread


def on_tiles(
    name: str, tile: Var, body: ir.Block, tiles: ir.Buffer, cycles: ir.Buffer | None, target: Target
) -> ir.Block:
    """`body` is the host's code for position `tile` in the list `tiles`."""
    if cycles and not (target._runs_linux or target.kind == "cuda"):
        raise DeviceError(
            f"{name} counts cycles, and {target.arch} has no clock that a kernel can read; leave "
            "out cycles=True, or use x86-64, AArch64 or CUDA"
        )
    count = const(tile.high + 1)
    if target.kind == "cpu":
        body = _timed(body, cycles.at(tile), ZERO) if cycles else body
        return (ir.Parallel(tile, Var("end"), count, ZERO, body, tiles.at(ZERO)),)
    grids = [each for each in ir.statements(body) if isinstance(each, ir.Grid)]
    threads = max((flat_thread(each.threads)[1] for each in grids), default=1)
    across = min(threads, target.max_block[0])
    x, y = Var("thread", (0, across - 1)), Var("thread", (0, -(-threads // across) - 1))
    z, *unused = (Var("unused", (0, 0)) for _ in range(3))
    thread = flat_thread([x, y])[0]
    body = _in_one_block(body, thread)
    body = _timed(body, cycles.at(tile), thread) if cycles else body
    return (ir.Grid(name, (tile, *unused), (count, ONE, ONE), (x, y, z), body),)


def _timed(body: ir.Block, result: Term, thread: Term) -> ir.Block:
    readings = ir.Buffer("clock", "int64", scope=result.attr.scope and "private")
    start, end = readings.at(ZERO), readings.at(ONE)
    elapsed = ir.If(below(thread, 1), (ir.Store((result,), (end - start,)),))
    timed = ir.Call("clock", (start,)), *body, ir.Call("clock", (end,)), elapsed
    return ir.scoped([ir.Allocate(readings, (const(2),))], timed)


def _in_one_block(host: ir.Block, thread: Term) -> ir.Block:
    """Each launch becomes loops over its blocks, and the host's allocations become the block's."""
    every = list(ir.statements(host))
    atomic = {x.places[0].attr for x in every if isinstance(x, ir.Store) and x.atomic}
    for each in every:
        if isinstance(each, ir.Allocate) and each.buffer.scope == "global":
            each.buffer.scope = "global" if each.buffer in atomic else "team"

    def rule(grid: ir.Statement) -> Sequence[ir.Statement]:
        return _as_loops(grid, thread) if isinstance(grid, ir.Grid) else (grid,)

    return ir.transform(host, rule)


def _as_loops(grid: ir.Grid, thread: Term) -> ir.Block:
    active, rest, positions = below(thread, flat_thread(grid.threads)[1]), thread, {}
    for var in grid.threads:
        positions[var], rest = modulo(rest, var.high + 1), quotient(rest, var.high + 1)

    def without_spare_threads(statement: ir.Statement) -> Sequence[ir.Statement]:
        if isinstance(statement, ir.Together):
            return (ir.Together((ir.If(active, statement.body),)),)
        return (statement,)

    body = ir.transform(ir.rewrite_terms(grid.body, Substitution(positions)), without_spare_threads)
    # The next block will use the same shared memory.
    body = (ir.If(active, body), *[ir.Synchronize()] * ir.synchronizes(grid))
    for var, extent in zip(grid.blocks, grid.extents, strict=True):
        body = (ir.For(var, extent, body),)
    return (*body, ir.Synchronize("global"))
