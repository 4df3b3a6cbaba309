"""Scans and scatters, which keep their order of loops apart from parts that are independent."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..base.target import Target
from ..directives.loops import Loop
from ..directives.summary import Summary
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from .choices import Choices
from .graph import count, item_bytes
from .loops import chain_lanes, spread, vector_axis, with_channels_fused, work_of

_SCAN_STRIP, _STREAMS = 1024, 16
# Shorter rows are too little to fetch from each step's part of memory.
_LONG_ROW = 256
_SMALLEST_SQUARE, _LARGEST_SQUARE = 4, 8
_SCATTER_STRIP_BYTES = 512
_ROWS_AHEAD, _ROWS_PER_BAND = 8, 1024
# Each private copy of a scatter takes this many updates for each of its elements.
_UPDATES_PER_ELEMENT = 128
_FEWEST_UPDATES = 1 << 15
_LARGEST_COPY = 1 << 16


def schedule_in_order(stage: Stage, summary: Summary, target: Target, choices: Choices) -> None:
    if summary.time is None:
        outer = _scatter(stage, summary, target, choices)
    else:
        outer = _scan(stage, summary, summary.time, target, choices)
    if outer and not stage.is_placed:
        spread(stage, outer, work_of(stage, summary))


def _scan(
    stage: Stage, summary: Summary, time: Loop, target: Target, choices: Choices
) -> list[Loop]:
    """Returns the loops whose iterations are independent, as `_scatter` does."""
    axes = list(stage.axes)
    at, position = axes.index(time), vector_axis(summary, axes)
    outer, is_simple = axes[:at], not summary.coupled and not stage.inner_stages
    if position <= at:
        lanes = min(max(min(map(target.lanes, summary.dtypes)), _SMALLEST_SQUARE), _LARGEST_SQUARE)
        row = next((x for x in outer[::-1] if count(summary, [x]) >= 2 * lanes), None)
        suits = is_simple and all(read.nearby for read in summary.reads)
        if row and suits and count(summary, [time]) > lanes and choices.whether(stage, "rows"):
            # Each step waits for the one before, so several rows take their steps together.
            groups, lane = stage.split(row, lanes)
            outer = [groups if x is row else x for x in outer]
            stage.reorder(*outer, time, lane, *axes[at + 1 :])
            _vectorize_pixels(stage, lane, axes[at + 1 :])
        elif time is not axes[-1]:
            _vectorize_step(stage, summary, axes[-1], target, choices)
        return outer
    if not is_simple:
        position = len(axes) - 1
    width = count(summary, axes[position:])
    if is_simple and len(fused := with_channels_fused(stage, summary, choices)) < len(axes):
        axes = fused
    column, channels = axes[position], axes[position + 1 :]
    crosses = any(time in x.contiguous and column in x.uses for x in summary.reads)
    if is_simple and crosses and not channels and width > _STREAMS:
        # Each column reads along memory as time goes on, so a few of them go all the way.
        strip, column = stage.split(column, choices.size(stage, "strip", _STREAMS))
        outer += [*axes[at + 1 : position], strip]
        stage.reorder(*outer, time, column)
    elif not summary.coupled and not outer and width >= _LONG_ROW:
        outer = axes[at + 1 : position]
        if width > _SCAN_STRIP:
            strip, column = stage.split(column, choices.size(stage, "strip", _SCAN_STRIP))
            outer.append(strip)
        stage.reorder(*outer, time, column)
    if channels:
        _vectorize_pixels(stage, column, channels)
    else:
        _vectorize_step(stage, summary, column, target, choices)
    return outer


def _scatter(stage: Stage, summary: Summary, target: Target, choices: Choices) -> list[Loop]:
    loops = list(stage.loops)
    last, outer = loops[-1], loops[:1] * (loops[0] in stage.axes and len(loops) > 1)
    if summary.bin_width and not outer and loops[0] is stage.reduce_axes[0] and len(loops) > 1:
        # Each thread has rows of bins to itself.
        return [stage.split(loops[0], summary.bin_width)[0]]
    if last in stage.reduce_axes:
        return outer
    width = _SCATTER_STRIP_BYTES // item_bytes(summary.dtypes[0])
    if not outer and len(loops) > 1 and count(summary, [last]) > width:
        strip, last = stage.split(last, choices.size(stage, "strip", width))
        stage.reorder(strip, *loops[:-1], last)
        outer = [strip]
        _feed_strips(stage, summary, loops, strip, choices)
    _vectorize_step(stage, summary, last, target, choices)
    return outer


def _vectorize_pixels(stage: Stage, loop: Loop, channels: Sequence[Loop]) -> None:
    stage.vectorize(loop)
    for channel in channels:
        stage.unroll(channel)


def _vectorize_step(
    stage: Stage, summary: Summary, loop: Loop, target: Target, choices: Choices
) -> None:
    # A reduction in a step takes these lanes too, and one vector would wait on itself.
    if stage.reductions and not summary.in_bounds and choices.whether(stage, "chains"):
        loop = stage.split(loop, chain_lanes(summary, target))[1]
    stage.vectorize(loop)


def _feed_strips(
    stage: Stage, summary: Summary, loops: list[Loop], strip: Loop, choices: Choices
) -> None:
    """The machine's prefetcher starts late on a strip's short runs, and reads past their ends."""
    row = loops[-2]
    if len(loops) == 2 and count(summary, [row]) > 2 * _ROWS_PER_BAND:
        # What one strip has fetched in vain is still in the cache for the next.
        band, row = stage.split(row, choices.size(stage, "band", _ROWS_PER_BAND))
        stage.reorder(band, strip, row)
    streams = {x.tensor for x in summary.reads if x.stage is None and {*loops[-2:]} <= x.uses}
    for tensor in sorted(streams):
        stage.prefetch(tensor, row, choices.size(stage, "ahead", _ROWS_AHEAD))


def privatize_scatters(s: Schedule, choices: Choices) -> None:
    """Threads each scatter a part of the updates into a small copy, and the copies are combined."""
    has_scatters = any(stage.summary.kind == "scatter" for stage in s.stages)
    for stage, summary in s.summaries().items() if has_scatters else ():
        regular = not (summary.in_bounds or summary.from_data)
        if summary.kind != "scatter" or not regular or stage.loops[0] in stage.axes:
            continue
        if parts := _parts_of_updates(stage, summary, choices):
            partial = s[s.rfactor(stage, parts)]
            partial.reorder(partial.axes[0], *partial.reduce_axes, *partial.axes[1:])


def _parts_of_updates(stage: Stage, summary: Summary, choices: Choices) -> Loop | None:
    """Splits off a loop over the private copies, if there should be any."""
    elements, loops = math.prod(filter(None, summary.typical_shape)), stage.loops
    updates = max(elements * _UPDATES_PER_ELEMENT, _FEWEST_UPDATES)
    if elements > _LARGEST_COPY or count(summary, loops) < 2 * updates:
        return None
    if None in summary.typical_shape:
        # The result may be far larger than its updates, so only tuning can tell that copies pay.
        copies = choices.pick(stage, "copies", 1, 2, 4, 8, 16)
        return stage.split_into(loops[0], copies)[0] if copies > 1 else None
    if not choices.whether(stage, "private_copies"):
        return None
    rows = max(int(updates // max(min(count(summary, loops[1:]), 1024), 1)), 1)
    return stage.split(loops[0], choices.size(stage, "updates", rows))[0]
