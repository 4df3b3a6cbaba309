"""Writes out a whole plan: its stages at root, their memory, and the programs that they call."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping

from ...analysis.algebra import product
from ...analysis.definition import Definition
from ...analysis.program import Program
from ...analysis.term import ZERO, Term, Var
from ...ast.control import Loop, Write
from ...ast.expr import LoopVariable, contains, subexpressions
from ...ast.meaning import value_at
from ...ast.procedures import CustomStage, Subprogram, TileMap
from ...ast.signature import sizes_in
from ...ast.table import Op
from ...base.limits import MAX_SIZE
from ...base.target import Target
from ...planning.groups import groups_of
from ...planning.homes import Homes
from ...planning.nest import Nest
from ...planning.plan import Plan
from ...schedules.automatic import complete
from ...schedules.choices import Choices
from ...scheduling.schedule import Schedule
from ..ir import Block, Buffer, If, rewrite_terms
from .custom_calls import custom_call
from .frame import Frame
from .gpu_nests import GpuWriter
from .loops import LoopWriter
from .memory import Buffers, RootStage, at_home, in_sequence
from .nests import Writer, over_ranges
from .thread_kernels import thread_kernel
from .tiles import on_tiles
from .writes import opening, written

_TYPICAL_INDEX = 64


def write_loops(plan: Plan, frame: Frame) -> Block:
    """A whole plan in one piece."""
    checks = [
        If(each.suspect, over_ranges(each.ranges, (each.check,)))
        for each in plan.program.preconditions
    ]
    homes = Homes(plan.schedule, groups_of(plan.schedule, plan.target), frame.homes)
    memory = Buffers(plan, frame.buffers, frame.strides, homes)
    return (*frame.unpack, *checks, *in_sequence(memory, stages_at_root(plan, memory)))


def stages_at_root(
    plan: Plan, memory: Buffers, timed: Mapping[Nest, Term] | None = None, threaded: bool = False
) -> list[RootStage]:
    call = functools.partial(_call, plan, memory, threaded)
    writer = (Writer if plan.target.kind == "cpu" else GpuWriter)(plan, memory, call)
    writer.timed = timed or {}
    stages: list[RootStage] = []
    for nest, code in zip(plan.root.producers, writer.producers(plan.root, threaded), strict=True):
        for write in filter(None, map(memory.direct.get, nest.definition.fields)):
            code = (*opening(write, memory, plan.target, threaded), *code)
        stages.append((nest.definition.fields, rewrite_terms(code, memory.loads)))
    return stages


def _call(plan: Plan, memory: Buffers, threaded: bool, nest: Nest) -> Block:
    definition, target = nest.definition, plan.target
    assert definition.call is not None
    procedure = definition.call.procedure
    if isinstance(procedure, Write):
        return written(definition, memory, target, threaded)
    if not isinstance(procedure, Subprogram):
        return thread_kernel(definition, plan, memory)
    program = plan.program.subprograms[procedure]
    if isinstance(procedure, Loop):
        writer = LoopWriter(definition, _planned(program, plan), memory, threaded)
        return writer.code(functools.partial(stages_at_root, timed=None))
    if isinstance(procedure, CustomStage) and procedure.code.suits(target):
        return custom_call(definition, procedure, memory)
    if not isinstance(procedure, TileMap):
        return _subprogram(definition, procedure, program, target, memory, ZERO, threaded)
    tile = Var("tile", (0, len(procedure.tiles) - 1))
    # A tile is one block that runs every launch in turn, so its warpgroups cannot have roles.
    plain = dataclasses.replace(target, arch="sm_90") if target._is_hopper else target
    body = _subprogram(definition, procedure, program, plain, memory, tile, True)
    tiles = memory.buffer(definition.values[len(procedure.inputs)].attr)
    cycles = memory.buffer(definition.fields[-1]) if procedure.timed else None
    return on_tiles(nest.stage.name, tile, body, tiles, cycles, target)


def _planned(program: Program, outer: Plan) -> Plan:
    """A loop's variable is taken to be halfway through its range."""
    sizes = dict(outer.schedule.typical)
    for variable in (x for x in program.parameters if isinstance(x, LoopVariable)):
        used = {x.name for x in sizes_in(subexpressions(variable._bounds))}
        is_known = used <= sizes.keys() and not any(
            contains(x, Op.SCALAR) for x in variable._bounds
        )
        ends = [value_at(x, sizes) for x in variable._bounds] if is_known else []
        middle = (
            sum(max(x, 0) for x in ends) // 2 if used and max(ends, default=0) < MAX_SIZE else 0
        )
        sizes.setdefault(variable.name, middle or _TYPICAL_INDEX)
    schedule = complete(Schedule._of(program, sizes), outer.target, Choices(None))
    return Plan(schedule, outer.target)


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
    return at_home(body, homes)
