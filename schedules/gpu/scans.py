"""Scans: a block for each strip of columns, or else in parts, with a short run for each thread."""

from __future__ import annotations

import math

from ...base import dtypes
from ...base.errors import ScheduleError
from ...costs.warps import SECTOR_BYTES
from ...directives.summary import Summary
from ...scheduling.stage import Stage
from ..graph import count, fused, varying
from .reductions import schedule_reduction
from .threads import (
    ENOUGH_BLOCKS,
    MOST_THREADS,
    USUAL_THREADS,
    WARP,
    Setting,
    deal,
    over_blocks,
    power_of_two,
    takes_rows,
)

# A thread's steps are odd in number, so that its neighbours' are in other banks.
_RUN, _LONGEST_RUN = 15, 33
# One thread is done with this many steps before another launch would have started.
_FEW_STEPS = 32
_ENOUGH_THREADS = 1 << 16
_MOST_LEVELS = 2
_STRIP_BYTES = 8 << 10


def schedule_scan(setting: Setting, stage: Stage, summary: Summary, level: int = 1) -> None:
    """A short one has a thread for each position, as any other scan has by default."""
    s, target, time = setting.schedule, setting.target, summary.time
    assert time is not None
    axes = varying(summary, stage.axes)
    if time not in axes or level > _MOST_LEVELS:
        return
    can_split = _can_split(setting, stage)
    if level == 1 and _in_strips(setting, stage, summary, ENOUGH_BLOCKS if can_split else 1):
        return
    if not can_split:
        return
    others, steps = [x for x in axes if x is not time], count(summary, [time])
    is_idle = steps > _FEW_STEPS and not _ENOUGH_THREADS <= count(summary, others) < math.inf
    is_strided = time is axes[-1] and steps >= 8 and count(summary, axes) > _ENOUGH_THREADS
    if not setting.choices.whether(stage, "in_parts", is_idle or is_strided):
        if others:
            stage.reorder(*(free := [x for x in stage.axes if x is not time]), time)
            threads = min(2 * WARP, target.max_threads, target.max_block[0])
            over_blocks(stage, deal(stage, fused(stage, free), threads))
        return

    item, most = dtypes.itemsize(summary.dtypes[0]), min(target.max_threads, target.max_block[0])
    # The terms and the runs are both in shared memory, beside each run's total.
    room = target.shared_bytes // (item * 2) - 2 * MOST_THREADS
    threads = max(min(USUAL_THREADS, most, room // _RUN), 1)
    across = others[-1] if others else None
    width = 1 if time is axes[-1] else int(min(count(summary, axes[-1:]), WARP, threads)) or 1
    run, runs, whole = _RUN, threads // width, summary.extents[time]
    if whole is not None and whole * width <= min(room, min(MOST_THREADS, most) * _LONGEST_RUN):
        threads = threads if whole * width <= threads * _RUN else min(MOST_THREADS, most)
        run = min(max(math.ceil(whole * width / threads), _RUN), max(whole, 1)) | 1
        runs, within, length = -(-whole // run), stage, max(whole, 1)
        if time is axes[-1]:
            width = max(min(threads // power_of_two(runs), room // (max(runs, 1) * run)), 1)
    else:
        length = run * runs
        terms, totals, earlier, within = (s[x] for x in s.split_scan(stage, length))
        terms.compute_inline()
        schedule_reduction(setting, totals, totals.summary, in_parts=False)
        schedule_scan(setting, earlier, earlier.summary, level + 1)
    inside = [s[x] for x in s.split_scan(within, run)]
    if runs == 1:  # No run has others before it, so their totals are not needed.
        inside = [inside[0], inside[-1]]
    if within is not stage:
        within.compute_inline()
        inside.append(s[s.cache_read(earlier, "global", [stage])])

    parts, own = stage.split(time, length)
    blocks, tile = [parts], [own]
    if across is not None and width > 1:
        strips, column = stage.split(across, width)
        blocks, tile = [parts, strips], [column, own] if time is axes[-1] else [own, column]
    rest = [x for x in stage.axes if x is not time and (x is not across or width == 1)]
    stage.reorder(*rest, *blocks, *tile)
    lanes = target.vector_bytes // item if width == 1 else 1
    deal(stage, fused(stage, tile), threads, lanes)
    over_blocks(stage, block := fused(stage, [*rest, *blocks]))
    for each in inside:
        each.compute_at(stage, block)
    if lanes > 1 and time is axes[-1] and not summary.checks:
        inside[0].vectorize(inside[0].axes[stage.axes.index(time) + (within is not stage)])


def _in_strips(setting: Setting, stage: Stage, summary: Summary, fewest: int) -> bool:
    """A few threads go down a strip's columns, while all of the block fetches the rows ahead.

    That reads each term once. There must be at least `fewest` strips.
    """
    s, target, time = setting.schedule, setting.target, summary.time
    last = varying(summary, stage.axes)[-1]
    terms = [x for x in summary.reads if time in x.uses and x.stage != stage.name]
    if time is None or time is last or summary.coupled or summary.checks or stage.inner_stages:
        return False
    if not terms or not all(x.is_plain and takes_rows(x, last) for x in terms):
        return False
    items = [dtypes.itemsize(x.dtype) for x in terms]
    width, threads = SECTOR_BYTES // min(items), min(target.max_threads, target.max_block[0])
    others = [x for x in stage.axes if x is not time and x is not last]
    columns = count(summary, [*others, last])
    if not fewest * width <= columns < _ENOUGH_THREADS or threads < 2 * WARP:
        return False
    while width < WARP and columns >= 2 * width * ENOUGH_BLOCKS:
        width *= 2
    steps = min(_STRIP_BYTES, target.shared_bytes // 4) // (width * sum(items))
    is_long = count(summary, [last]) >= width and count(summary, [time]) > steps >= _FEW_STEPS
    is_simple = len({x.tensor for x in terms}) == len(terms)
    if not (is_long and is_simple and setting.choices.whether(stage, "in_strips")):
        return False

    copies = [s[s.cache_read(x.tensor, "shared", [stage], along=time)] for x in terms]
    tiles, own = stage.split(time, steps)
    strips, column = stage.split(last, width)
    stage.reorder(*others, strips, column, tiles, own)
    stage.bind(column, "threadIdx.x")
    over_blocks(stage, fused(stage, [*others, strips]))
    for copy, item in zip(copies, items, strict=True):
        copy.compute_at(stage, tiles)
        vectors, lane = copy.split(copy.axes[-1], target.vector_bytes // item)
        copy.vectorize(lane)
        copy.unroll(deal(copy, fused(copy, [*copy.axes[:-1], vectors]), 2 * WARP))
    stage.pipeline(tiles)
    return True


def _can_split(setting: Setting, stage: Stage) -> bool:
    with setting.model.trying():
        try:
            setting.schedule.split_scan(stage, _RUN)
        except ScheduleError:
            return False
    return True
