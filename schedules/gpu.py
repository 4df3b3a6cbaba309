"""What each ready-made schedule does on a GPU."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

from ..errors import ScheduleError
from ..scheduling.loops import Loop
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from ..scheduling.summary import Read
from ..target import Target

_THREADS = 256
_WARP = 32
# Each thread of a matmul keeps a square of this side in registers.
_REGISTER_TILE = 4
_TERMS_PER_PARTIAL_RESULT = 8192
_ENOUGH_OUTPUTS = 1024


def _threads(target: Target) -> int:
    return min(_THREADS, target.max_threads, target.max_block[0])


def _fused(stage: Stage, loops: Sequence[Loop]) -> Loop:
    return stage.fuse(*loops) if len(loops) > 1 else loops[0]


def elementwise(stage: Stage, target: Target) -> None:
    if stage.axes:
        blocks, threads = stage.split(_fused(stage, stage.axes), _threads(target))
        stage.bind(blocks, "blockIdx.x")
        stage.bind(threads, "threadIdx.x")


def matmul(s: Schedule, stage: Stage, left: Read, right: Read, target: Target) -> None:
    """A block stages slices of both operands in shared memory; a thread has a tile of registers."""
    (i, j), (k,) = stage.axes, stage.reduce_axes
    side = min(math.isqrt(_threads(target)), target.max_block[1])
    tile, depth = side * _REGISTER_TILE, 16
    item = max(target.vector_bytes // target.lanes(read.dtype) for read in (left, right))
    while depth > 1 and 2 * (tile + 1) * depth * item + 32 > target.shared_bytes:
        depth //= 2

    block_y, block_x, i, j = stage.tile(i, j, tile, tile)
    thread_y, thread_x, i, j = stage.tile(i, j, _REGISTER_TILE, _REGISTER_TILE)
    slices, k = stage.split(k, depth)
    stage.reorder(slices, k, i, j)
    stage.bind(block_y, "blockIdx.y")
    stage.bind(block_x, "blockIdx.x")
    stage.bind(thread_y, "threadIdx.y")
    stage.bind(thread_x, "threadIdx.x")
    stage.unroll(i)
    # What is wider than one access would otherwise become a loop, and leave the registers.
    wide = target.lanes(stage.summary.dtypes[0]) < _REGISTER_TILE or item * _REGISTER_TILE > 16
    (stage.unroll if wide else stage.vectorize)(j)
    # One copy for both reads would have to cover everything between them.
    for read in (left, right) if left.tensor != right.tensor else ():
        copy = s[s.cache_read(read.tensor, "shared", [stage])]
        copy.compute_at(stage, slices)
        copy.vectorize(copy.axes[-1])
        if stage.reduce_axes[0] in read.axes[1]:
            # Padded, so that threads in different rows read different banks.
            copy.layout(f"lambda i, k: (i * {depth + 1} + k,)")


def stencil(stage: Stage, windows: Sequence[Stage], target: Target) -> None:
    """A block computes the part of each producer that its tile needs, into shared memory."""
    *planes, y, x = stage.axes
    columns = min(_WARP, _threads(target))
    rows = min(_threads(target) // columns, target.max_block[1])
    band, strip, row, column = stage.tile(y, x, rows, columns)
    stage.bind(_fused(stage, [*planes, band]), "blockIdx.y")
    stage.bind(strip, "blockIdx.x")
    stage.bind(row, "threadIdx.y")
    stage.bind(column, "threadIdx.x")
    placed = [stage]
    for producer in windows:
        readers = _readers_with_loops(producer, windows, stage)
        reads = [r for x in producer.readers for r in x.summary.reads if r.stage == producer.name]
        if all(read.nearby for read in reads) and all(reader in placed for reader in readers):
            producer.compute_at(stage, strip)
            placed.append(producer)


def _readers_with_loops(producer: Stage, windows: Sequence[Stage], output: Stage) -> list[Stage]:
    """Its readers, looking through those that are inlined or follow another."""
    return [
        found
        for reader in producer.readers
        for found in (
            [reader]
            if reader in (*windows, output)
            else _readers_with_loops(reader, windows, output)
        )
    ]


def row_reduction(stage: Stage, rank: int, producers: Sequence[Stage], target: Target) -> None:
    """A block for each row. Its threads share the row's reductions, and recompute the rest."""
    row = _fused(stage, stage.axes[:rank])
    stage.bind(row, "blockIdx.x")
    along = stage.reduce_axes or stage.axes[-1:]
    stage.bind(stage.split(along[-1], _threads(target))[1], "threadIdx.x")
    for producer in producers:
        if producer.summary.kind == "plain" and len(producer.axes) > rank:
            producer.compute_inline()
        else:
            producer.compute_at(stage, row)


def default(s: Schedule) -> None:
    """Stages get the default binding, after long reductions to few results are given more."""
    for stage in s.stages:
        summary = stage.summary
        if summary.kind != "reduction" or summary.inner or summary.in_bounds:
            continue
        outputs, terms = (
            math.prod(
                math.inf if summary.extents[x] is None else summary.extents[x] or 0 for x in axes
            )
            for axes in (stage.axes, stage.reduce_axes)
        )
        if outputs < _ENOUGH_OUTPUTS and terms > _TERMS_PER_PARTIAL_RESULT:
            with contextlib.suppress(ScheduleError):  # Its bounds vary, or come from data.
                parts, _ = stage.split(_fused(stage, stage.reduce_axes), _TERMS_PER_PARTIAL_RESULT)
                s.rfactor(stage, parts)
