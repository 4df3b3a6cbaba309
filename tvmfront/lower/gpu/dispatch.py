"""Moves each grid's body into a device function, and leaves the host a loop that launches it.

Before:
    for [x, y, z], [t] in grid([9, 1, 1], [64]):
      B[x * 64 + t] = 0.0
After:
    def entry(frame):
      frame_2 = allocate(int64, [4])
      with values_first:
        frame_2[0] = 9
        frame_2[1] = 1
        frame_2[2] = 1
        frame_2[3] = address(B)
      dispatch(0, frame_2)
      free(frame_2)
    def device_0(B, blocks=[block, block_2, block_3], threads=[t < 64]):
      x = block
      y = block_2
      z = block_3
      B[x * 64 + t] = 0.0
"""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import Rewriter, least, quotient
from ...analysis.definition import Check
from ...analysis.term import ONE, ZERO, Term, Var, const, make, walk
from ...ast.table import Op
from ...base.graph import postorder
from ...base.target import Target
from .. import ir
from ..emit.frame import from_word, to_word
from ..passes.outline import captured

# Well under the 65,535 at which lavapipe ends a thread's loops, since math functions have some too.
_FEW_ITERATIONS = 256


def outline_grids(code: ir.Code, target: Target, first_number: Term) -> ir.Code:
    """The runtime knows the device functions by consecutive numbers, from `first_number`."""
    functions: list[ir.DeviceFunction] = []

    def rule(grid: ir.Statement) -> Sequence[ir.Statement]:
        if not isinstance(grid, ir.Grid):
            return (grid,)
        host, function = _outlined(grid, target, first_number + len(functions))
        functions.append(function)
        return host

    return code.with_entry(ir.transform(code.entry, rule))._replace(device_functions=functions)


def _outlined(grid: ir.Grid, target: Target, number: Term) -> tuple[ir.Block, ir.DeviceFunction]:
    """A grid that is larger than the device allows takes several launches."""
    most = [const(n) for n in target.max_grid] if grid.slots is None else [grid.slots, ONE, ONE]
    positions, counts, start = [], [], []
    loops: list[ir.For | ir.Let] = []
    for var, extent, limit in zip(grid.blocks, grid.extents, most, strict=True):
        positions.append(Var("block", (0, min(var.high, limit.high - 1))))
        first: Term = ZERO
        if extent.high > limit.low:
            launches = quotient(extent + limit - 1, limit)
            loops.append(ir.For(Var("launch", (0, var.high)), launches, ()))
            loops.append(ir.Let(first := Var("first", (0, var.high)), loops[-1].var * limit))
        counts.append(least(extent - first, limit))
        start.append(ir.Let(var, first + positions[-1]))
    start += [ir.Let(grid.slot, positions[0])] if grid.slot else []
    body, computed = _with_host_floats((*start, *grid.body), {*positions, *grid.threads})

    used = captured(body, (*positions, *grid.threads))
    buffers = tuple(x for x in used if isinstance(x, ir.Buffer) and not x.is_tensor_map)
    maps = tuple(x for x in used if isinstance(x, ir.Buffer) and x.is_tensor_map)
    values = [item for item in used if isinstance(item, Var)]
    words = tuple(x if x.dtype == "int64" else Var(x.name) for x in values)
    pairs = zip(values, words, strict=True)
    unpack = [ir.Let(x, from_word(word, x.dtype)) for x, word in pairs if x is not word]
    checked = any(isinstance(each, Check) for each in ir.statements(body)) or (
        "lavapipe" in target.features and _iterations(body) > _FEW_ITERATIONS
    )
    function = ir.DeviceFunction(
        grid.name, buffers, words, tuple(positions), grid.threads, (*unpack, *body), checked, maps
    )
    addresses = (make(Op.ADDRESS, "int64", attr=x) for x in buffers)
    arguments = [*counts, *addresses, *map(to_word, values)]
    arguments += [each.at(const(n)) for each in maps for n in range(each.elements)]
    frame = ir.Buffer("frame", "int64")
    host: ir.Block = (
        *computed,
        ir.Allocate(frame, (const(len(arguments)),)),
        ir.Store(tuple(frame.at(const(n)) for n in range(len(arguments))), tuple(arguments)),
        ir.Dispatch(number, frame),
        ir.Free(frame),
    )
    for each in reversed(loops):
        host = (each._replace(body=host),) if isinstance(each, ir.For) else (each, *host)
    return host, function


def _with_host_floats(body: ir.Block, given: set[Var]) -> tuple[ir.Block, list[ir.Let]]:
    """Leaves float64 arithmetic on sizes and scalars to the host: a device may lack it."""
    inner = given | {each.var for each in ir.statements(body) if isinstance(each, ir.For | ir.Let)}
    doubles: set[Term] = set()
    for term in walk(ir.all_terms(body)):
        if term.dtype == "float64" or not doubles.isdisjoint(term.args):
            doubles.add(term)

    def is_for_host(term: Term) -> bool:
        is_uniform = not term.reads and inner.isdisjoint(term.free)
        return term in doubles and bool(term.args) and is_uniform

    found = postorder(ir.all_terms(body), lambda term: () if is_for_host(term) else term.args)
    lets = [ir.Let(Var("value", dtype=x.dtype, outermost=True), x) for x in found if is_for_host(x)]
    rewriter = Rewriter(lambda term: term, doubles.__contains__)
    for let in lets:
        let.var.low, let.var.high = let.value.low, let.value.high
        rewriter.replace(let.value, let.var)
    return ir.rewrite_terms(body, rewriter), lets


def _iterations(block: ir.Block) -> int:
    """The most that one thread's loops can add up to."""
    total = 0
    for each in block:
        if isinstance(each, ir.For):
            total += (each.var.high + 1) * (1 + _iterations(each.body))
        elif isinstance(each, ir.If):
            total += _iterations(each.body) + _iterations(each.otherwise)
        elif isinstance(each, ir.DoUntil) or (isinstance(each, ir.Store) and each.atomic):
            # An atomic may have to try again and again.
            total += _FEW_ITERATIONS + 1
    return total
