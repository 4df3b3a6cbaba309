"""The list of passes."""

from __future__ import annotations

from typing import NamedTuple

from ..analysis.term import Term, Var
from ..base.target import Target
from .gpu.async_copies import copy_asynchronously
from .gpu.barriers import sink_guards
from .gpu.device_memory import place_memory
from .gpu.dispatch import outline_grids
from .gpu.pocl import flatten_barriers
from .gpu.wide_accesses import widen_accesses
from .ir import Block, Buffer, DeviceFunction, Function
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


class Code(NamedTuple):
    """What a back end compiles."""

    # The entry, then the bodies of its parallel loops.
    functions: list[Function]
    device_functions: list[DeviceFunction]
    # Of freestanding code.
    workspace_bytes: int


class Linkage(NamedTuple):
    """Where a piece of code stands in its kernel."""

    frame: Buffer
    # The runtime's numbers for its first parallel body, and for its first device function.
    first_task: Term
    first_device_function: Term
    # The address of its workspace, if it is freestanding.
    workspace: Term | None = None


def optimized(block: Block, target: Target) -> Block:
    """From loops as they were written out, to loops as they will run."""
    return _for_a_cpu(block, target) if target.kind == "cpu" else _for_a_gpu(block, target)


def finished(block: Block, target: Target, linkage: Linkage) -> Code:
    """From optimized loops to functions of primitives."""
    block, used = widen_narrow_types(block), 0
    if linkage.workspace is not None:
        block, used = in_workspace(without_threads(block), linkage.workspace)
    block, launched = outline_grids(block, target, linkage.first_device_function)
    launched = [each._replace(body=_to_primitives(each.body, target)) for each in launched]
    block = transpose_in_registers(_to_primitives(block, target._host))
    block, tasks = outline_tasks(block, linkage.first_task)
    return Code([Function(linkage.frame, Var("begin"), Var("end"), block), *tasks], launched, used)


def _for_a_cpu(block: Block, target: Target) -> Block:
    block = simplify(block)
    block = estimate_work(block)
    block = narrow_edge_tiles(block, target)
    block = version_hot_loops(block)
    block = unroll(block)
    block = simplify(block)
    block = vectorize(block, target)
    return simplify(block)


def _for_a_gpu(block: Block, target: Target) -> Block:
    block = place_memory(block, target)
    block = sink_guards(block)
    block = simplify(block)
    block = version_hot_loops(block)
    block = copy_asynchronously(simplify(block), target)
    block = widen_accesses(block, target)
    block = simplify(unroll(block))
    return flatten_barriers(block) if "pocl" in target.features else block


def _to_primitives(block: Block, target: Target) -> Block:
    if target.kind == "vulkan":  # Drivers rearrange `fma`, which our own functions cannot bear.
        block = expand_math_functions(fuse_multiply_adds(block, target), target.kind)
    else:
        block = fuse_multiply_adds(expand_math_functions(block, target.kind), target)
    return spell_out_arithmetic(block)
