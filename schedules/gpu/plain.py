"""Stages with no loops but their axes: elementwise work, gathers and transposes."""

from __future__ import annotations

from ...base import dtypes
from ...directives.loops import Loop
from ...directives.summary import Read, Summary
from ...scheduling.stage import Stage
from ..graph import count, fused, varying
from .stencils import read_in_windows, schedule_windows
from .threads import (
    BANK_BYTES,
    USUAL_THREADS,
    WARP,
    Setting,
    deal,
    lanes_along,
    over_blocks,
    pad_rows,
    power_of_two,
    reads_alone,
    takes_rows,
)

# With fewer, a launch takes as long whatever its threads do.
_FEW_ELEMENTS = 4096
_LINE_BYTES = 128
_LONGEST_SIDE, _SHORTEST_SIDE = 64, 8
_ROWS_A_THREAD = 4


def schedule_plain(setting: Setting, stage: Stage, summary: Summary) -> None:
    axes, choices = varying(summary, stage.axes), setting.choices
    if not axes:
        return
    last, is_large = axes[-1], count(summary, axes) >= _FEW_ELEMENTS
    if crossing := _crossing(stage, summary, axes):
        if choices.whether(stage, "tiles", is_large):
            _transposed(setting, stage, summary, crossing, last)
            return
    if (fetched := read_in_windows(setting, stage)) and choices.whether(stage, "windows", is_large):
        schedule_windows(setting, stage, fetched)
        return
    # Rows of an unknown length may be very short, and only a flat loop suits those.
    columns = summary.typical[last] if len(axes) > 1 else None
    widest = lanes_along(summary, last, setting.target)
    is_aligned = all(x.is_plain or (columns and takes_rows(x, last)) for x in summary.reads)
    lanes = choices.pick(stage, "lanes", widest if is_large and is_aligned else 1, 1, widest)
    threads = setting.threads(stage, "threads", USUAL_THREADS)
    adjacent = all(not x.uses or [*filter(None, x.indices)] == axes for x in summary.reads)
    if columns is None or choices.whether(stage, "flatten", adjacent or columns < WARP):
        threads = min(threads, setting.target.max_block[0])
        over_blocks(stage, deal(stage, fused(stage, stage.axes), threads, lanes))
    else:
        _in_rows(setting, stage, summary, axes, threads, lanes)


def _in_rows(
    setting: Setting, stage: Stage, summary: Summary, axes: list[Loop], threads: int, lanes: int
) -> None:
    """A thread needs no division to find its row, and keeps what is the same in several rows."""
    s, (*_, row, last) = setting.schedule, axes
    vectors = setting.length(stage, [last]) / lanes
    block = setting.rows_and_columns(stage, threads, min(power_of_two(vectors), WARP))
    kept = [
        read
        for read in reads_alone(stage, summary)
        if read.is_plain and takes_rows(read, last) and row not in read.uses
    ]
    rows = setting.choices.pick(stage, "rows", _ROWS_A_THREAD, 1, 2) if kept else 1
    others = [axis for axis in stage.axes if axis is not row and axis is not last]
    copies = [s[s.cache_read(read.tensor, "local", [stage])] for read in kept if rows > 1]
    strips = deal(stage, last, block.x, lanes)
    own = [loop for loop in stage.loops if last in loop.axes and loop is not strips]
    if rows > 1:
        row, unrolled = stage.split(row, rows)
        stage.unroll(unrolled)
        threaded = own[: block.x > 1]
        stage.reorder(*threaded, unrolled, *own[len(threaded) :])
    over_blocks(stage, strips, deal(stage, row, block.y, along="y"), others)
    for copy in copies:
        copy.compute_at(stage, stage.loops[stage.loops.index(unrolled) - 1])
        copy.vectorize(copy.axes[-1])


def _crossing(stage: Stage, summary: Summary, axes: list[Loop]) -> list[Read]:
    """The reads that run along memory with one of the axes that the result does not."""
    found = [
        read
        for read in reads_alone(stage, summary)
        if read.is_plain and axes[-1] in read.indices[:-1] and read.indices[-1] in axes
    ]
    return [read for read in found if read.indices[-1] is found[0].indices[-1]][:2]


def _transposed(
    setting: Setting, stage: Stage, summary: Summary, reads: list[Read], column: Loop
) -> None:
    """A block reads a tile by its rows into shared memory, and takes it from there by columns."""
    s, target, row = setting.schedule, setting.target, reads[0].indices[-1]
    assert row is not None
    item = max(map(dtypes.itemsize, (*summary.dtypes, *(read.dtype for read in reads))))
    side = min(_LINE_BYTES // item, _LONGEST_SIDE)
    while side > 2 and len(reads) * 2 * side * side * item > target.shared_bytes:
        side //= 2
    height, width = (min(power_of_two(setting.length(stage, [x])), side) for x in (row, column))
    # A narrow array's tiles are longer the other way.
    if height < width:
        width = side * side // max(height, BANK_BYTES)
    elif width < height:
        height = side * side // width
    lanes = target.vector_bytes // item if width >= 2 * _SHORTEST_SIDE else 1
    lanes = 1 if summary.checks else min(lanes, width)
    threads = setting.threads(stage, "threads", USUAL_THREADS)
    x = min(width // lanes, threads, target.max_block[0])
    others = [axis for axis in stage.axes if axis is not row and axis is not column]
    copies = [s[s.cache_read(read.tensor, "shared", [stage])] for read in reads]
    bands, strips, i, j = stage.tile(row, column, height, width)
    deal(stage, j, x, lanes)
    deal(stage, i, min(threads // x, target.max_block[1], height), along="y")
    over_blocks(stage, strips, bands, others)
    for read, copy in zip(reads, copies, strict=True):
        copy.compute_at(stage, strips)
        if height >= _SHORTEST_SIDE:
            copy.vectorize(copy.axes[-1])
        # The elements of a column then lie in different banks.
        padding = max(BANK_BYTES // dtypes.itemsize(read.dtype), 1)
        pad_rows(copy, read.indices.index(column), len(copy.axes) - 1, height + padding)
