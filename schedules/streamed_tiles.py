"""Tiles for contractions with constant weights, whose packing costs a call nothing.

Large weights are in no cache when a call reaches them. So each task reads its own columns of them
once, from first to last, and fetches the next slice while all its rows use this one.
"""

from __future__ import annotations

import math

from ..base.target import Target
from ..directives.loops import Loop
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from . import contraction_loops as loops
from .choices import Choices
from .contraction_loops import Job, Nest
from .contraction_sizes import registers, weight_bytes
from .forms import Contraction
from .graph import count, count_at_most, item_bytes, varying
from .packing import Tile, pack

_STREAMED_BYTES, _STRIP_BYTES = 64 << 10, 1 << 20
_SLICE_BYTES = 48 << 10
_FEWEST_ROWS, _MOST_ROWS = 48, 64


def is_streamed(s: Schedule, form: Contraction) -> bool:
    return _STREAMED_BYTES < weight_bytes(s, form) < math.inf


def schedule_streamed_tiles(job: Job) -> list[Stage]:
    s, form = job.graph.schedule, job.form
    tile = _streamed_tile(s, form, job.target, job.choices)
    # Short rows of pixels share a slice of the weights with the rows below them.
    line, lines = _shared_lines(form)
    tasks = loops.make_tasks(job, tile, rows_outermost=True, line=line, lines=lines)
    tiles = loops.make_tiles(job, tile, tasks)
    slices, terms = _in_slices(form, tile)
    through_weights = [tiles.across, *slices]
    nest = Nest(None, [*through_weights, *tasks.lines, tiles.down], terms)
    loops.accumulate_in_vectors(job, tile, tiles, nest)

    (read,) = form.packable
    words = loops.made_in_passing(job, read)
    packed = words or form.copy(s, read, "global")
    pack(packed, read, form, tile, False, job.target)
    form.stage.prefetch(packed, through_weights[-1])
    return [words] if words else []


def _streamed_tile(s: Schedule, form: Contraction, target: Target, choices: Choices) -> Tile:
    rows, columns = registers(s, form, target, choices)
    stage, summary = form.stage, form.summary
    item, terms = item_bytes(summary.dtypes[0]), count(summary, form.depths[-1:])
    depth = math.ceil(terms / math.ceil(terms * columns * item / _SLICE_BYTES))
    # A task's rows stay in L2.
    height = target.l2_bytes * 2 / 3 / (max(terms, 1) * item)
    height = min(max(height, _FEWEST_ROWS), _MOST_ROWS)
    known = count_at_most(summary, [form.rows])
    height = height if math.isinf(known) else known / max(round(known / height / 1.5), 1)
    # Each task starts with a slice that nothing has fetched, so they are few.
    others = [x for x in stage.axes if x is not form.columns and x in form.packable[0].uses]
    matrices = count(summary, others)
    tasks = target.cores * math.ceil(weight_bytes(s, form) / _STRIP_BYTES / target.cores)
    across = count(summary, [form.columns]) / columns
    strip = choices.size(stage, "strip", math.ceil(across / math.ceil(tasks / matrices)))
    block = choices.size(stage, "block", math.ceil(height / rows))
    return Tile(rows, columns, choices.size(stage, "depth", depth), block, strip * columns)


def _in_slices(form: Contraction, tile: Tile) -> tuple[list[Loop], list[Loop]]:
    """The reduction's loops that pick a slice of the weights, and those that run through it."""
    *windows, k = form.depths
    if tile.depth < count(form.summary, [k]):
        outer, inner = form.stage.split(k, tile.depth)
        return [*windows, outer], [inner]
    most = _SLICE_BYTES / (tile.columns * item_bytes(form.summary.dtypes[0]))
    fitting = (n for n in range(len(windows)) if count(form.summary, form.depths[n:]) <= most)
    first = next(fitting, len(windows))
    return form.depths[:first], form.depths[first:]


def _shared_lines(form: Contraction) -> tuple[Loop | None, int]:
    """If rows are few: another axis that the weights lack, and how much of it a task takes."""
    stage, summary = form.stage, form.summary
    others = (x for x in varying(summary, stage.axes) if x not in form.right[0].uses)
    line = next((x for x in reversed(list(others)) if x is not form.rows), None)
    most = _MOST_ROWS // max(count_at_most(summary, [form.rows]), 1)
    if line is None or most < 2:
        return None, 1
    extent = count_at_most(summary, [line])
    return line, int(most) if math.isinf(extent) else math.ceil(extent / math.ceil(extent / most))
