"""Calls a micro-kernel in place of a whole tile's loops. A partial tile keeps the loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...analysis.algebra import Substitution, below, both, conjuncts, nonneg
from ...analysis.bounds import Range, relax
from ...analysis.term import FALSE, ONE, ZERO, Term, Var
from ...ast.table import Op
from ...directives.micro_kernels import Operand
from ...planning.nest import Nest
from ...planning.tensorizing import Matched, refusal
from ..ir import Block, If
from .custom_calls import c_call
from .memory import Buffers, flat_offset


def micro_call(nest: Nest, matched: Matched, place: Term, memory: Buffers, loops: Block) -> Block:
    """`place` is where the loops put a result, or keep its running total."""
    kernel, model = matched.kernel, matched.kernel._definition
    extents: dict[Term, Term] = {}
    whole: list[Term] = []
    inner = {loop.var for loop in nest.loops[nest.tensorized_depth :]}
    for axis in (*model.axes, *model.reduced):
        if (loop := matched.loops.get(axis.var)) and axis.extent.op is not Op.CONST:
            extents.setdefault(axis.extent, loop.full if loop.extent.free & inner else loop.extent)
    if any(extent.free & inner for extent in extents.values()):  # No tile is a box.
        return loops
    ranges = {
        loop.var: Range(loop.var, ZERO, extents.get(axis.extent, axis.extent))
        for axis in (*model.axes, *model.reduced)
        if (loop := matched.loops.get(axis.var))
    }
    tile = [ranges.get(x.var, Range(x.var, ZERO, ONE)) for x in nest.loops[nest.tensorized_depth :]]
    for loop, each in zip(nest.loops[nest.tensorized_depth :], tile, strict=True):
        gap = loop.extent - each.extent
        tests = below(0, each.extent), nonneg(gap), nonneg(-gap), *loop.guards
        whole += [_throughout(part, tile) for test in tests for part in conjuncts(test)]

    arguments: list[tuple[str, Term]] = []
    for item in kernel._inputs:
        if not isinstance(item, Operand):
            arguments.append(("value", matched.operands.get(item, ZERO)))
            continue
        reads = {
            read.args[1:]: memory.loads(actual)
            for read, actual in matched.operands.items()
            if read.attr is item.field
        }
        arguments += _array("read", item.steps, reads, nest, matched)
    axes = tuple(each.var for each in model.axes)
    steps = [var if var in matched.loops else None for var in axes]
    arguments += _array("write", steps, {axes: place}, nest, matched)
    arguments += [("value", extents[size]) for size in kernel._sizes]
    return (If(both(*whole), (c_call(kernel._code, arguments),), loops),)


def _throughout(test: Term, tile: Sequence[Range]) -> Term:
    if test.free.isdisjoint(each.var for each in tile):
        return test
    lowest = relax(test.args[0], tile, upper=False) if test.op is Op.NONNEG else None
    return FALSE if lowest is None else nonneg(lowest)


def _array(
    use: str,
    steps: Sequence[Var | None],
    loads: Mapping[tuple[Term, ...], Term],
    nest: Nest,
    matched: Matched,
) -> list[tuple[str, Term]]:
    """A pointer and strides by which the micro-kernel's indices reach each of their `loads`."""
    loops, at = matched.loops, matched.at
    corner: dict[Var, Term] = {loop.var: ZERO for loop in loops.values()}
    offsets = {key: nest.levels[-1].facts.simplify(x.args[1]) for key, x in loads.items()}
    (indices, offset), load = next(iter(offsets.items())), next(iter(loads.values()))
    first = Substitution(corner)(offset)
    strides = [
        Substitution(corner | {loops[var].var: ONE})(offset) - first if var else ONE
        for var in steps
    ]
    start = offset - flat_offset(list(map(at, indices)), strides)
    regular = all(
        x - flat_offset(list(map(at, key)), strides) is start for key, x in offsets.items()
    )
    if not regular or not start.free.isdisjoint(corner) or strides[-1:] not in ([], [ONE]):
        raise refusal(
            nest.stage,
            f"its part of {load.attr.name} is not an array with adjacent elements along the last "
            "dimension; copy it with cache_read or cache_write, and give that a layout",
        )
    return [(use, load.attr.at(start)), *(("value", stride) for stride in strides[:-1])]
