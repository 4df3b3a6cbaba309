"""For a machine with no threads or heap: makes parallel loops serial, and gives each intermediate
a fixed place in memory that the caller supplies.

Before:
    T = allocate(float32, [1000])
    for begin, end in parallel(1000):
      for i in range(1000)[begin:end]:
        T[i] = 0.0
    free(T)
After:
    T = pointer(float32, workspace)
    if True:
      begin = 0
      end = 1000
      for i in range(1000)[begin:end]:
        T[i] = 0.0
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...analysis.algebra import below
from ...analysis.bounds import Range, relax
from ...analysis.term import ZERO, Term
from ...ast.table import Op
from ...base import dtypes
from ...base.errors import BuildError
from ..ir import (
    Allocate,
    Block,
    Buffer,
    Call,
    Code,
    For,
    Free,
    If,
    Let,
    Parallel,
    Pointer,
    Statement,
    transform,
    with_blocks,
)

# As in native/export/freestanding.c.
ALIGNMENT = 16
_MOST_BYTES = 2**31 - 2 * ALIGNMENT
# These stay on the stack, so that they can live in registers.
_SMALL_BYTES, _SMALL_ACCUMULATOR_BYTES = 256, 2048


def without_threads(block: Block) -> Block:
    """Also refuses code that reads a clock."""

    def rule(loop: Statement) -> Sequence[Statement]:
        if isinstance(loop, Call) and loop.function == "clock":
            raise BuildError("a freestanding kernel has no clock; leave out cycles=True")
        if isinstance(loop, Call) and loop.function == "poll":
            return ()
        if not isinstance(loop, Parallel):
            return (loop,)
        if loop.tiles:
            return (For(loop.begin, loop.iterations, loop.body),)
        whole = Let(loop.begin, ZERO), Let(loop.end, loop.iterations), *loop.body
        return (If(below(0, loop.iterations), whole),)

    return transform(block, rule)


def in_workspace(code: Code, address: Term) -> Code:
    """Places the intermediates from `address` on, and notes how many bytes they take."""
    peak = 0

    def placed(block: Block, ranges: list[Range], outer: dict[Buffer, range]) -> Block:
        nonlocal peak
        live, result = dict(outer), list[Statement]()
        for each in block:
            if isinstance(each, Allocate) and (size := _bytes_off_the_stack(each, ranges)):
                live[each.buffer] = span = _first_gap(size, live)
                if (peak := max(peak, span.stop)) > _MOST_BYTES:
                    raise BuildError(
                        f"with {each.buffer.name}, the workspace could pass the limit of 2 GiB; "
                        "compute_at and compute_inline make intermediates smaller"
                    )
                result.append(Pointer(each.buffer, address + span.start))
            elif isinstance(each, Free) and each.buffer in live:
                del live[each.buffer]
            else:
                inner = ranges + ([Range(each.var, ZERO, each.extent)] if type(each) is For else [])
                result.append(with_blocks(each, lambda body: placed(body, inner, live)))  # noqa: B023
        return tuple(result)

    return code.with_entry(placed(code.entry, [], {}))._replace(workspace_bytes=peak)


def _bytes_off_the_stack(allocation: Allocate, ranges: Sequence[Range]) -> int:
    buffer, shape = allocation
    bounds = [min(x.high, (relax(x, ranges, upper=True) or x).high) for x in shape]
    size = max(math.prod(max(bound, 0) for bound in bounds), 1) * dtypes.itemsize(buffer.dtype)
    small = size <= (_SMALL_ACCUMULATOR_BYTES if buffer.accumulator else _SMALL_BYTES)
    if small and all(extent.op is Op.CONST for extent in shape):
        return 0
    return -(-size // ALIGNMENT) * ALIGNMENT


def _first_gap(size: int, live: dict[Buffer, range]) -> range:
    start = 0
    for span in sorted(live.values(), key=lambda span: span.start):
        if start + size <= span.start:
            break
        start = span.stop
    return range(start, start + size)
