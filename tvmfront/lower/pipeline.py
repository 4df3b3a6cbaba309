"""The list of passes. Each one's docstring shows what it does, and `tv.watch` shows it at work."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..analysis.term import Term
from ..base.target import Target
from .gpu.async_copies import copy_asynchronously
from .gpu.barriers import sink_guards
from .gpu.device_memory import place_memory
from .gpu.dispatch import outline_grids
from .gpu.last_steps import keep_last_steps
from .gpu.pocl import flatten_barriers
from .gpu.registers import keep_in_registers
from .gpu.whole_fetches import split_whole_fetches
from .gpu.wide_accesses import widen_accesses
from .ir import Block, Buffer, Grid, Parallel, Together
from .ir import Code as Code
from .passes.arithmetic import spell_out_arithmetic
from .passes.dot_products import select_dot_products
from .passes.freestanding import in_workspace, without_threads
from .passes.functions import expand_math_functions
from .passes.gathers import gather_words
from .passes.interleave import shuffle_interleaved
from .passes.lookups import look_up_in_registers
from .passes.matrix_tiles import use_matrix_tiles
from .passes.multiply_adds import fuse_multiply_adds
from .passes.narrow_integers import narrow_integers
from .passes.narrow_storage import narrow_storage
from .passes.narrow_tiles import narrow_edge_tiles
from .passes.narrow_types import widen_narrow_types
from .passes.nibbles import look_up_nibbles
from .passes.outline import outline_tasks
from .passes.recurrences import scan_in_squares
from .passes.serial_work import vectorize_ahead
from .passes.simplify import simplify
from .passes.transposes import transpose_in_registers
from .passes.unroll import unroll
from .passes.vectorize import vectorize
from .passes.versioning import version_hot_loops
from .passes.work import estimate_work
from .runner import Pass, Runner, on_device, on_host
from .verifier import NARROW_VALUES, NUMPY_ARITHMETIC


class Linkage(NamedTuple):
    """Where a piece of code stands in its kernel."""

    frame: Buffer
    # The runtime's numbers for its first parallel body, and for its first device function.
    first_task: Term
    first_device_function: Term
    # The address of its workspace, if it is freestanding.
    workspace: Term | None = None


def optimized(block: Block, target: Target, runner: Runner | None = None) -> Block:
    """From loops as they were written out, to loops as they will run."""
    passes = _for_a_cpu(target) if target.kind == "cpu" else _for_a_gpu(target)
    return (runner or Runner()).run(Code.of(block), passes, whole=False).entry


def finished(block: Block, target: Target, linkage: Linkage, runner: Runner | None = None) -> Code:
    """From optimized loops to functions of primitives."""
    return (runner or Runner()).run(Code.of(block, linkage.frame), _to_functions(target, linkage))


def _for_a_cpu(target: Target) -> Iterator[Pass]:
    yield on_host(simplify)
    yield on_host(estimate_work)
    yield on_host(use_matrix_tiles, target)
    yield on_host(narrow_edge_tiles, target)
    yield on_host(version_hot_loops)
    yield on_host(unroll, removes=["unroll"])
    yield on_host(simplify)
    yield on_host(vectorize_ahead, target)
    yield on_host(vectorize, target, removes=["vectorize"])
    yield on_host(simplify)
    yield on_host(gather_words, target)


def _for_a_gpu(target: Target) -> Iterator[Pass]:
    yield on_host(place_memory, target)
    yield on_host(sink_guards, removes=[Together])
    yield on_host(simplify)
    yield on_host(version_hot_loops)
    yield on_host(simplify)
    yield on_host(keep_last_steps)
    yield on_host(split_whole_fetches)
    yield on_host(copy_asynchronously, target)
    yield on_host(widen_accesses, target, removes=["vectorize"])
    yield on_host(unroll, removes=["unroll"])
    yield on_host(simplify)
    yield on_host(keep_in_registers)
    if "pocl" in target.features:
        yield on_host(flatten_barriers)


def _to_functions(target: Target, linkage: Linkage) -> Iterator[Pass]:
    yield on_host(select_dot_products, target)
    yield on_host(widen_narrow_types, removes=[NARROW_VALUES, Together, "unroll", "vectorize"])
    if (address := linkage.workspace) is not None:
        yield on_host(without_threads, removes=[Parallel])
        yield Pass("in_workspace", lambda code: in_workspace(code, address))
    if target.kind != "cpu":
        first = linkage.first_device_function
        yield Pass("outline_grids", lambda code: outline_grids(code, target, first), (Grid,))
        yield from _math(on_device, target)
        yield on_device(spell_out_arithmetic)
    yield from _math(on_host, target._host)
    yield on_host(narrow_storage)
    yield on_host(scan_in_squares)
    yield on_host(narrow_integers)
    yield on_host(spell_out_arithmetic, removes=[NUMPY_ARITHMETIC])
    yield on_host(transpose_in_registers)
    yield on_host(shuffle_interleaved)
    yield on_host(look_up_in_registers, target._host)
    yield on_host(look_up_nibbles, target._host)
    yield Pass("outline_tasks", lambda code: outline_tasks(code, linkage.first_task), (Parallel,))


def _math(on: Callable[..., Pass], target: Target) -> list[Pass]:
    passes = [on(expand_math_functions, target), on(fuse_multiply_adds, target)]
    # Vulkan's drivers rearrange `fma`, which our own functions cannot bear.
    return passes[::-1] if target.kind == "vulkan" else passes
