"""The list of passes."""

from __future__ import annotations

from typing import NamedTuple

from ..analysis.term import Var
from ..ast.signature import Signature
from ..scheduling.plan import Plan
from .arithmetic import spell_out_arithmetic
from .frame import Frame
from .functions import expand_math_functions
from .ir import Block, Function
from .narrow_types import widen_narrow_types
from .nests import write_loops
from .outline import outline_tasks
from .simplify import simplify
from .unroll import unroll
from .vectorize import vectorize
from .versioning import version_hot_loops
from .work import estimate_work


class Lowered(NamedTuple):
    frame: Frame
    # The one that checks sizes, the kernel itself, then the bodies of its parallel loops.
    functions: list[Function]


def lower(plan: Plan, signature: Signature) -> Lowered:
    frame = Frame(plan, signature)
    body, tasks = outline_tasks(_to_primitives(optimized_loops(plan, frame)), first_number=2)
    unused = Var("begin"), Var("end")
    entries = [Function(frame.buffer, *unused, x) for x in (_to_primitives(frame.shapes()), body)]
    return Lowered(frame, entries + tasks)


def optimized_loops(plan: Plan, frame: Frame) -> Block:
    block = write_loops(plan, frame)
    block = simplify(block)
    block = estimate_work(block)
    block = version_hot_loops(block)
    block = unroll(block)
    block = simplify(block)
    block = vectorize(block, plan.target)
    return simplify(block)


def _to_primitives(block: Block) -> Block:
    block = widen_narrow_types(block)
    block = expand_math_functions(block)
    return spell_out_arithmetic(block)
