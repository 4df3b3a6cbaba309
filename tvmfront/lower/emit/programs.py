"""Writes out a whole plan: its stages at root, their memory, and the programs that they call."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ...analysis.algebra import ReadRewriter, product
from ...analysis.definition import Definition, Field
from ...analysis.program import Program
from ...analysis.term import ZERO, Term, Var
from ...ast.procedures import CustomStage, Subprogram, TileMap
from ...ast.table import Op
from ...base.graph import postorder
from ...base.target import Target
from ...planning.nest import Nest
from ...planning.plan import Plan
from ...schedules.automatic import complete
from ...schedules.choices import Choices
from ...scheduling.schedule import Schedule
from ..ir import Block, Buffer, Free, If, Statement, all_terms, rewrite_terms
from .custom_calls import custom_call
from .frame import Frame
from .gpu_nests import GpuWriter
from .memory import Buffers
from .nests import Writer, over_ranges
from .thread_kernels import thread_kernel
from .tiles import on_tiles

# The results of a stage at root, and the code that makes them.
RootStage: TypeAlias = tuple[Sequence[Field], Block]


def write_loops(plan: Plan, frame: Frame) -> Block:
    """A whole plan in one piece."""
    checks = [
        If(each.suspect, over_ranges(each.ranges, (each.check,)))
        for each in plan.program.preconditions
    ]
    memory = Buffers(plan, frame.buffers, frame.strides)
    return (*frame.unpack, *checks, *in_sequence(memory, stages_at_root(plan, memory)))


def stages_at_root(
    plan: Plan, memory: Buffers, timed: Mapping[Nest, Term] | None = None, threaded: bool = False
) -> list[RootStage]:
    call = functools.partial(_call, plan, memory, threaded)
    writer = (Writer if plan.target.kind == "cpu" else GpuWriter)(plan, memory, call)
    writer.timed = timed or {}
    written = zip(plan.root.producers, writer.producers(plan.root, threaded), strict=True)
    return [(nest.definition.fields, rewrite_terms(code, memory.loads)) for nest, code in written]


def in_sequence(memory: Buffers, stages: Sequence[RootStage]) -> Block:
    """A long pipeline needs memory only for the stages that are still to be read."""
    last_use = {x: n for n, (_, code) in enumerate(stages) for x in _buffers_in(code)}
    frees: list[list[Statement]] = [[] for _ in stages]
    body: list[Statement] = []
    for n, (fields, code) in enumerate(stages):
        allocations = memory.allocations(fields)
        for each in allocations:
            frees[max(n, last_use.get(each.buffer, n))].append(Free(each.buffer))
        body += [*allocations, *code, *frees[n]]
    return tuple(body)


def _buffers_in(block: Block) -> list[Buffer]:
    found = postorder(all_terms(block), lambda term: term.args if term.reads else ())
    return [term.attr for term in found if term.op in (Op.LOAD, Op.ADDRESS)]


def _call(plan: Plan, memory: Buffers, threaded: bool, nest: Nest) -> Block:
    definition, target = nest.definition, plan.target
    assert definition.call is not None
    procedure = definition.call.procedure
    if not isinstance(procedure, Subprogram):
        return thread_kernel(definition, plan, memory)
    program = plan.program.subprograms[procedure]
    if isinstance(procedure, CustomStage) and procedure.code.suits(target):
        return custom_call(definition, procedure, memory)
    if not isinstance(procedure, TileMap):
        return _subprogram(definition, procedure, program, target, memory, ZERO, threaded)
    tile = Var("tile", (0, len(procedure.tiles) - 1))
    body = _subprogram(definition, procedure, program, target, memory, tile, True)
    tiles = memory.buffer(definition.values[len(procedure.inputs)].attr)
    cycles = memory.buffer(definition.fields[-1]) if procedure.timed else None
    return on_tiles(nest.stage.name, tile, body, tiles, cycles, target)


def _subprogram(
    definition: Definition,
    procedure: Subprogram,
    program: Program,
    target: Target,
    outer: Buffers,
    tile: Term,
    threaded: bool,
) -> Block:
    """Under the automatic schedule, with its inputs and outputs at `tile` in the call's arrays."""
    inner = [*map(program.field, procedure.inputs), *program.outputs]
    arrays = [*(x.attr for x in definition.values[: len(procedure.inputs)]), *definition.fields]
    given, homes = {}, {}
    for field, array in zip(inner, arrays, strict=False):
        home, sharded = outer.buffer(array), len(array.domain) > len(field.domain)
        given[field] = Buffer(field.name, field.dtype, scope=home.scope)
        homes[given[field]] = home, tile * product(x.extent for x in field.domain) * sharded
    plan = Plan(complete(Schedule._of(program), target, Choices(None)), target)
    memory = Buffers(plan, given, {})
    body = in_sequence(memory, stages_at_root(plan, memory, threaded=threaded))
    return rewrite_terms(body, ReadRewriter(functools.partial(_at_home, homes)))


def _at_home(homes: Mapping[Buffer, tuple[Buffer, Term]], load: Term) -> Term:
    if load.attr not in homes:
        return load
    home, start = homes[load.attr]
    return home.at(start + load.args[1], load.args[0])
