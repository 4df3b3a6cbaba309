"""Scans and scatters, which keep their order of loops apart from parts that are independent."""

from __future__ import annotations

import contextlib
import math

from ..errors import ScheduleError
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from ..scheduling.summary import Summary
from ..target import Target
from .choices import Choices
from .graph import count
from .loops import spread, work_of

_SCAN_STRIP = 1024
_SCATTER_STRIP_BYTES = 512
_ROWS_AHEAD = 8
# Each private copy of a scatter takes this many updates for each of its elements.
_UPDATES_PER_ELEMENT = 128
_FEWEST_UPDATES = 1 << 15
_LARGEST_COPY = 1 << 16


def schedule_in_order(
    s: Schedule, stage: Stage, summary: Summary, target: Target, choices: Choices
) -> None:
    loops = list(stage.loops)
    time, last = summary.time, loops[-1]
    outer = (
        loops[: loops.index(time)]
        if time
        else loops[:1] * (loops[0] in stage.axes and len(loops) > 1)
    )
    if not time and not outer:
        with contextlib.suppress(ScheduleError):  # Its bounds use each other, or data.
            if _in_private_copies(s, stage, summary, choices):
                return
    if time is not last and last not in stage.reduce_axes and not outer and not summary.coupled:
        item = target.vector_bytes // target.lanes(summary.dtypes[0])
        width = _SCAN_STRIP if time else _SCATTER_STRIP_BYTES // item
        if len(loops) > 1 and count(summary, [last]) > width:
            strip, last = stage.split(last, choices.size(stage, "strip", width))
            stage.reorder(strip, *loops[:-1], last)
            outer = [strip]
            # The machine's prefetcher does not follow such short runs.
            streams = {
                x.tensor for x in summary.reads if x.stage is None and {*loops[-2:]} <= x.uses
            }
            for tensor in sorted(streams) if not time else ():
                stage.prefetch(tensor, loops[-2], choices.size(stage, "ahead", _ROWS_AHEAD))
    if last is not time and last not in stage.reduce_axes:
        stage.vectorize(last)
    if outer:
        spread(stage, outer, work_of(stage, summary))


def _in_private_copies(s: Schedule, stage: Stage, summary: Summary, choices: Choices) -> bool:
    """Threads each scatter a part of the updates into a small copy, and the copies are combined."""
    if None in summary.shape or not stage.reduce_axes or summary.in_bounds or summary.from_data:
        return False
    elements, loops = math.prod(filter(None, summary.shape)), stage.loops
    updates = max(elements * _UPDATES_PER_ELEMENT, _FEWEST_UPDATES)
    if elements > _LARGEST_COPY or count(summary, loops) < 2 * updates:
        return False
    if not choices.whether(stage, "private_copies"):
        return False
    each = max(min(count(summary, loops[1:]), 1024), 1)
    parts, _ = stage.split(loops[0], choices.size(stage, "part", max(int(updates // each), 1)))
    partial = s[s.rfactor(stage, parts)]
    part, *rest = partial.axes
    partial.parallel(part)
    if rest:
        partial.reorder(part, *partial.reduce_axes, *rest)
        partial.vectorize(rest[-1])
    if stage.axes:
        stage.reorder(*stage.reduce_axes, *stage.axes)
        stage.vectorize(stage.axes[-1])
    return True
