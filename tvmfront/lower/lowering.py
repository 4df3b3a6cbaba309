"""The list of passes."""

from __future__ import annotations

from typing import NamedTuple

from ..analysis.term import Var
from ..base.target import Target
from ..planning.nest import Nest
from ..planning.plan import Plan
from ..scheduling.variants import Recipe
from .emit.frame import Frame
from .emit.notes import note_sizes, note_tasks_and_memory, timed_stages
from .emit.programs import write_loops
from .emit.variants import nearest_variant
from .gpu.async_copies import copy_asynchronously
from .gpu.barriers import sink_guards
from .gpu.device_memory import place_memory
from .gpu.dispatch import outline_grids
from .gpu.pocl import flatten_barriers
from .gpu.wide_accesses import widen_accesses
from .ir import Block, DeviceFunction, Function
from .passes.arithmetic import spell_out_arithmetic
from .passes.freestanding import in_workspace, without_threads
from .passes.functions import expand_math_functions
from .passes.multiply_adds import fuse_multiply_adds
from .passes.narrow_tiles import narrow_edge_tiles
from .passes.narrow_types import widen_narrow_types
from .passes.outline import outline_tasks
from .passes.simplify import simplify
from .passes.transposes import transpose_in_registers
from .passes.unroll import unroll
from .passes.vectorize import vectorize
from .passes.versioning import version_hot_loops
from .passes.work import estimate_work


class Lowered(NamedTuple):
    frame: Frame
    # The one that checks sizes, the kernel itself, then the bodies of its parallel loops.
    functions: list[Function]
    device_functions: list[DeviceFunction]
    # Of a freestanding kernel.
    workspace_bytes: int


def lower(recipe: Recipe, target: Target, freestanding: bool = False) -> Lowered:
    plans = [Plan(each.schedule, target) for each in recipe.variants]
    frame = Frame(plans[0], recipe.signature)
    frames = [frame, *(Frame(plan, recipe.signature, frame) for plan in plans[1:])]
    timed, nested = dict[Nest, int](), recipe.profiled == "nested"
    for plan, each in zip(plans, frames, strict=True) if recipe.profiled else ():
        timed |= {nest: n for n, nest in enumerate(timed_stages(plan, nested), len(timed))}
        each.timed = timed
    bodies = list(map(optimized_loops, plans, frames))
    body = nearest_variant(frame.buffer, [each.samples for each in recipe.variants], bodies)
    if recipe.profiled:
        sizes = note_sizes(frame.buffer, len(recipe.signature.sizes))
        body = (*sizes, *note_tasks_and_memory(body, timed, nested))
    body, used = widen_narrow_types(body), 0
    if freestanding:
        body, used = in_workspace(without_threads(body), frame.workspace())
    body, launched = outline_grids(body, target) if target.kind != "cpu" else (body, [])
    launched = [each._replace(body=_to_primitives(each.body, target)) for each in launched]
    host = target if target.kind == "cpu" else Target(arch=Target.host().arch)
    body, tasks = outline_tasks(transpose_in_registers(_to_primitives(body, host)), first_number=2)
    shapes = _to_primitives(widen_narrow_types(frame.shapes()), host)
    entries = [Function(frame.buffer, Var("begin"), Var("end"), x) for x in (shapes, body)]
    return Lowered(frame, entries + tasks, launched, used)


def optimized_loops(plan: Plan, frame: Frame) -> Block:
    if plan.target.kind != "cpu":
        return _for_a_gpu(plan, frame)
    block = write_loops(plan, frame)
    block = simplify(block)
    block = estimate_work(block)
    block = narrow_edge_tiles(block, plan.target)
    block = version_hot_loops(block)
    block = unroll(block)
    block = simplify(block)
    block = vectorize(block, plan.target)
    return simplify(block)


def _for_a_gpu(plan: Plan, frame: Frame) -> Block:
    block = write_loops(plan, frame)
    block = place_memory(block, plan.target)
    block = sink_guards(block)
    block = simplify(block)
    block = version_hot_loops(block)
    block = copy_asynchronously(simplify(block), plan.target)
    block = widen_accesses(block, plan.target)
    block = simplify(unroll(block))
    return flatten_barriers(block) if "pocl" in plan.target.features else block


def _to_primitives(block: Block, target: Target) -> Block:
    if target.kind == "vulkan":  # Drivers rearrange `fma`, which our own functions cannot bear.
        block = expand_math_functions(fuse_multiply_adds(block, target), target.kind)
    else:
        block = fuse_multiply_adds(expand_math_functions(block, target.kind), target)
    return spell_out_arithmetic(block)
