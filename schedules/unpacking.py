"""Sums over quantized weights, which are unpacked in registers as they are multiplied.

Several terms share a byte, and a block of them shares a scale. So a vector takes neighbouring
bytes of one block, and each place within a byte has its own instructions.
"""

from __future__ import annotations

import math

from ..base import dtypes
from ..base.target import Target
from ..directives.loops import Loop
from ..directives.summary import Summary
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from .choices import Choices
from .graph import BYTES, count_at_most, varying
from .loops import spread, work_of

# For more rows than these, the weights are better unpacked once, into memory.
_MOST_ROWS = 16
_LONGEST_RECIPE = 16
_MOST_IN_A_BYTE = 4


def unpacking_stages(s: Schedule) -> set[Stage]:
    """Those that lead from packed bytes to a sum's factor, and so are to be inlined."""
    found: set[Stage] = set()
    for stage in s.stages:
        summary = stage.summary
        if len(stage.reduce_axes) != 1 or not all(map(dtypes.is_float, summary.dtypes)):
            continue
        for read in summary.reads:
            rows = count_at_most(summary, (x for x in stage.axes if x not in read.uses))
            if (
                read.stage
                and stage.reduce_axes[0] in read.uses
                and not _MOST_ROWS < rows < math.inf
            ):
                found.update(_recipe(s, s[read.stage]))
    return found


def _recipe(s: Schedule, last: Stage) -> list[Stage]:
    """What `last` is made by, if that is only a few steps from bytes that it has in blocks."""
    stages = [last]
    for stage in stages:
        if stage.summary.kind != "plain" or len(stages) > _LONGEST_RECIPE:
            return []
        stages += {
            s[x.stage]: None for x in stage.summary.reads if x.stage and s[x.stage] not in stages
        }
    has_bytes = any(x.dtype in BYTES and not x.stage for y in stages for x in y.summary.reads)
    return (
        stages
        if has_bytes and any(max(x.summary.periods[-1:], default=1) > 1 for x in stages)
        else []
    )


def schedule_unpacking(
    s: Schedule, stage: Stage, summary: Summary, target: Target, choices: Choices
) -> None:
    """A tile of results shares the loads of one factor, and the unpacking of the other."""
    (k,), axes = stage.reduce_axes, varying(summary, stage.axes)
    packed = (x for x in summary.reads if x.dtype in BYTES and x.axes and k in x.axes[-1])
    weights = min(packed, key=lambda x: x.sharing)
    places = weights.sharing if weights.sharing <= _MOST_IN_A_BYTE else 1
    blocks = (x.sharing // places for x in summary.reads if x.sharing > _MOST_IN_A_BYTE)
    lanes = min((target.lanes(summary.dtypes[0]), *blocks))
    columns, rows = (
        [x for x in axes if x in weights.uses],
        [x for x in axes if x not in weights.uses],
    )
    sides = (
        choices.pick(stage, "columns", 4, 2, 8),
        choices.pick(stage, "rows", target.vector_registers // 6, 1, 2, 4, 6),
    )
    outer = [*(x for x in stage.axes if x not in axes), *columns, *rows]
    tile: list[Loop] = []
    for along, side in zip((columns, rows), sides, strict=True):
        if along:
            outer[outer.index(along[-1])], inner = stage.split(along[-1], side)
            tile.insert(0, inner)
    steps, terms = stage.split(k, lanes * places)
    lane, place = stage.split(terms, places)
    stage.reorder(*outer, steps, place, *tile, lane)
    for loop in (*tile, place):
        stage.unroll(loop)
    stage.vectorize(lane)
    if outer:
        spread(stage, outer, work_of(stage, summary))
    shared = [x for x in stage.summary.reads if k in x.uses and x.uses.isdisjoint(columns)]
    if columns and places > 1 and len(shared) == 1 and shared[0].indices[-1] is k:
        _sort_by_place(s[s.cache_read(shared[0].tensor, "global", [stage])], lanes, places)


def _sort_by_place(copy: Stage, lanes: int, places: int) -> None:
    """The terms for each place in a byte are put next to each other."""
    step = lanes * places
    copy.layout(
        lambda *i: (*i[:-1], i[-1] // places // lanes, i[-1] % places, i[-1] // places % lanes)
    )
    lane, place = copy.split(copy.split(copy.axes[-1], step)[1], places)
    copy.reorder(place, lane)
    copy.unroll(place)
    copy.vectorize(lane)
    if rows := copy.axes[:-1]:
        spread(copy, rows, work_of(copy, copy.summary))
