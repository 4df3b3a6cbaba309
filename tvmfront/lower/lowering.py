"""From a recipe to functions of loop IR."""

from __future__ import annotations

from typing import NamedTuple

from ..analysis.term import Term, const
from ..base.target import Target
from ..planning.nest import Nest
from ..planning.plan import Plan
from ..scheduling.variants import Recipe
from .emit.frame import Frame
from .emit.notes import note_sizes, note_tasks_and_memory, timed_stages
from .emit.programs import write_loops
from .emit.variants import nearest_variant
from .ir import Block, DeviceFunction, Function
from .pipeline import Linkage, finished, optimized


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
    timed, nested = dict[Nest, Term](), recipe.profiled == "nested"
    for plan, each in zip(plans, frames, strict=True) if recipe.profiled else ():
        timed |= {nest: const(n) for n, nest in enumerate(timed_stages(plan, nested), len(timed))}
        each.timed = timed
    bodies = list(map(optimized_loops, plans, frames))
    body = nearest_variant(frame.buffer, [each.samples for each in recipe.variants], bodies)
    if recipe.profiled:
        sizes = note_sizes(frame.buffer, len(recipe.signature.sizes))
        body = (*sizes, *note_tasks_and_memory(body, timed, nested))
    workspace = frame.workspace() if freestanding else None
    linkage = Linkage(frame.buffer, const(2), const(0), workspace)
    code = finished(body, target, linkage)
    shapes = finished(frame.shapes(), target._host, linkage).functions
    return Lowered(frame, shapes + code.functions, code.device_functions, code.workspace_bytes)


def optimized_loops(plan: Plan, frame: Frame) -> Block:
    return optimized(write_loops(plan, frame), plan.target)
