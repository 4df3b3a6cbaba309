"""Running totals, in parts: each block takes a tile, and each of its threads a short run."""

from __future__ import annotations

import math

from ...base import dtypes
from ...base.errors import ScheduleError
from ...directives.summary import Summary
from ...scheduling.stage import Stage
from ..graph import count, fused, varying
from .reductions import schedule_reduction
from .threads import MOST_THREADS, USUAL_THREADS, WARP, Setting, deal, over_blocks, power_of_two

# A thread's steps are odd in number, so that its neighbours' are in other banks.
_RUN, _LONGEST_RUN = 15, 33
# One thread is done with this many steps before another launch would have started.
_FEW_STEPS = 32
_ENOUGH_THREADS = 1 << 16
_MOST_LEVELS = 2


def schedule_scan(setting: Setting, stage: Stage, summary: Summary, level: int = 1) -> None:
    """A short one has a thread for each position, as any other scan has by default."""
    s, target, time = setting.schedule, setting.target, summary.time
    assert time is not None
    axes = varying(summary, stage.axes)
    if time not in axes or level > _MOST_LEVELS or not _can_split(setting, stage):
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


def _can_split(setting: Setting, stage: Stage) -> bool:
    with setting.model.trying():
        try:
            setting.schedule.split_scan(stage, _RUN)
        except ScheduleError:
            return False
    return True
