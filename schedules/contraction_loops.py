"""The steps that give a contraction its loops, in the order that every kind of tile takes them.

for each task, in parallel:                       make_tasks
  for each slice of the terms:                    slice_for_the_cache
    for each tile:                                make_tiles
      for each term, and each row and column:     accumulate_in_vectors
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..base import dtypes
from ..base.target import Target
from ..directives.loops import Loop
from ..directives.summary import Read
from ..scheduling.stage import Stage
from .choices import Choices
from .contraction_sizes import DEPTH, weight_bytes
from .forms import Contraction
from .graph import Graph, count, count_at_most
from .loops import spread
from .packing import Tile

_SHORT_WINDOW = 9


class Job(NamedTuple):
    graph: Graph
    form: Contraction
    # The stage that has the tasks, and its loop for each of the contraction's axes.
    host: Stage
    axes: tuple[Loop | None, ...]
    target: Target
    choices: Choices

    def in_host(self, axis: Loop) -> Loop | None:
        return self.axes[self.form.stage.axes.index(axis)]


class Tasks(NamedTuple):
    """Loops of the host."""

    # Each iteration of this one computes a block of the contraction.
    block: Loop
    # Within a block; and which of the two is the inner one.
    rows: Loop
    columns: Loop
    innermost: Loop
    # If a block has several lines of rows: the contraction's own loop over them.
    lines: list[Loop]


class Tiles(NamedTuple):
    """Loops of the contraction: over a block's tiles, and within one."""

    down: Loop
    across: Loop
    rows: Loop
    columns: Loop


class Nest(NamedTuple):
    """The contraction's loops around a tile's rows and columns, from the outside in."""

    # Over slices of the terms, each of which all the tiles go through in turn; or None.
    slices: Loop | None
    # The last of them holds the totals in registers.
    tiles: list[Loop]
    terms: list[Loop]

    @property
    def loops(self) -> list[Loop]:
        return [*([self.slices] if self.slices else []), *self.tiles, *self.terms]


def make_tasks(
    job: Job, tile: Tile, rows_outermost: bool, line: Loop | None = None, lines: int = 1
) -> Tasks:
    """Besides its rows and columns, a task takes this many `lines` along the axis `line`."""
    host, stage = job.host, job.form.stage
    rows, columns = job.in_host(job.form.rows), job.in_host(job.form.columns)
    assert rows is not None and columns is not None
    others = [axis for axis in host.axes if axis is not rows and axis is not columns]
    stacked: list[Loop] = []
    if line is not None and (own := job.in_host(line)) is not None:
        others[others.index(own)], *stacked = host.split(own, lines)
    block, strip, i, j = host.tile(rows, columns, tile.rows * tile.panels, tile.width)
    within = [i, j] if host is stage or host.axes.index(rows) < host.axes.index(columns) else [j, i]
    tasks = (
        [*others, block, strip]
        if job.choices.whether(stage, "rows_outermost", rows_outermost)
        else [strip, *others, block]
    )
    host.reorder(*tasks, *stacked, *within)
    work = count_at_most(job.form.summary, (*stage.axes, *stage.reduce_axes)) / 8
    own_lines = [line] if line and stacked and host is not stage else stacked
    return Tasks(spread(host, tasks, work), i, j, within[1], own_lines)


def finish_tile_by_tile(job: Job, tile: Tile, tasks: Tasks) -> Tasks:
    """A shallow layer's host stores one tile's results while the next are being multiplied."""
    form = job.form
    if job.host is form.stage or tasks.innermost is not tasks.columns:
        return tasks
    has_weights = weight_bytes(job.graph.schedule, form) > 0
    is_shallow = has_weights and count(form.summary, form.depths) <= DEPTH
    if not (is_shallow and job.choices.whether(form.stage, "finish_tiles")):
        return tasks
    _, block, i, j = job.host.tile(tasks.rows, tasks.columns, tile.rows, tile.columns)
    return Tasks(block, i, j, j, tasks.lines)


def make_tiles(job: Job, tile: Tile, tasks: Tasks) -> Tiles:
    """If another stage is the host, this also puts the contraction in that stage's blocks."""
    stage, i, j = job.form.stage, tasks.rows, tasks.columns
    if job.host is not stage:
        job.host.vectorize(tasks.innermost)
        stage.compute_at(job.host, tasks.block)
        i, j = job.form.rows, job.form.columns
        inner = (*tasks.lines, i, j)
        stage.reorder(*(x for x in stage.axes if x not in inner), *inner)
    return Tiles(*stage.tile(i, j, tile.rows, tile.columns))


def slice_for_the_cache(job: Job, tile: Tile, tiles: Tiles) -> Nest:
    stage, summary = job.form.stage, job.form.summary
    *windows, k = job.form.depths
    # Exact totals need slices only for the cache's sake, and one slice would cost them a copy.
    exact = dtypes.is_integer(summary.dtypes[0]) and count(summary, [k]) <= tile.depth
    slices, k = (None, k) if windows or exact or not tile.depth else stage.split(k, tile.depth)
    panel_stays = job.choices.whether(stage, "panel_stays", bool(windows))
    order = [tiles.across, tiles.down] if panel_stays else [tiles.down, tiles.across]
    return Nest(slices, order, [*windows, k])


def accumulate_in_vectors(job: Job, tile: Tile, tiles: Tiles, nest: Nest) -> None:
    stage, summary, columns = job.form.stage, job.form.summary, tiles.columns
    nest = nest._replace(terms=_unrolled(job, tile, nest.terms))
    stage.reorder(*nest.loops, tiles.rows, columns)
    lanes, width = job.target.lanes(summary.dtypes[0]), count_at_most(summary, [job.form.columns])
    if lanes < width < tile.columns and width % lanes:
        vectors, columns = stage.split(columns, lanes)  # Only the last is masked.
        stage.unroll(vectors)
    stage.accumulate_at(nest.tiles[-1])
    stage.unroll(tiles.rows)
    stage.vectorize(columns)


def _unrolled(job: Job, tile: Tile, terms: Sequence[Loop]) -> list[Loop]:
    """The loops over the terms, once some are unrolled."""
    stage, summary = job.form.stage, job.form.summary
    *windows, k = terms
    # A short window can be unrolled inside the long loop, where its reads overlap.
    is_short = windows and count_at_most(summary, windows) <= _SHORT_WINDOW
    if is_short and job.choices.whether(stage, "unroll_window", False):
        for window in windows:
            stage.unroll(window)
        return [k, *windows]
    # Rows whose distance is not a constant cost address arithmetic, which copies of the body share.
    is_large = tile.rows * tile.columns > 16 * job.target.lanes(summary.dtypes[0])
    usual = 1 if summary.extents[job.form.depths[-1]] is not None else 2 if is_large else 4
    if (copies := job.choices.pick(stage, "unroll", usual, 1, 2, 4)) == 1:
        return [*terms]
    outer, inner = stage.split(k, copies)
    stage.unroll(inner)
    return [*windows, outer, inner]


def made_in_passing(job: Job, read: Read) -> Stage | None:
    """The stage of an instruction's words, if it can stand in for a packed copy of them."""
    graph, form = job.graph, job.form
    stage = graph.schedule[read.stage] if read.stage else None
    if stage not in graph.summaries or not stage.is_added or len(stage.loops) != len(stage.axes):
        return None
    summary, columns = graph.summaries[stage], stage.axes[read.indices.index(form.columns)]
    along_rows = all(columns in x.contiguous or columns not in x.uses for x in summary.reads)
    return stage if along_rows and summary.reads and len(graph.uses[stage]) == 1 else None


def copy_rows(job: Job, nest: Nest) -> None:
    """Each slice may copy its part of A, which pays if a row's terms are not adjacent."""
    form, stage = job.form, job.form.stage
    if nest.slices is None or not form.near:
        return
    if job.choices.whether(stage, "copy_rows", form.depths[-1] not in form.near.contiguous):
        near = form.copy(job.graph.schedule, form.near, "local")
        near.compute_at(stage, nest.slices)
        near.vectorize(near.axes[-1])
