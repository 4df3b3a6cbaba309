"""A contraction's tile in matrix registers, such as AMX's.

Its rows and terms are not unrolled, since `lower/` gives a whole tile to the matrix instruction.
"""

from __future__ import annotations

from ..base.instructions import INSTRUCTIONS, MATRIX_SIDE, MATRIX_TILE
from ..base.target import Target
from ..scheduling.stage import Stage
from . import contraction_loops as loops
from .choices import Choices
from .contraction_loops import Job
from .contraction_sizes import DEPTH, ROWS_PER_COPY, ROWS_PER_TASK, WIDEST_BLOCK, in_tasks
from .forms import Contraction
from .graph import count
from .packing import Tile, pack


def suits_matrices(form: Contraction, target: Target) -> bool:
    """A matrix register is loaded from rows of adjacent words, with no test for a border."""
    summary, name = form.summary, form.summary.instruction
    if name is None or not INSTRUCTIONS[name].matrix_on(target) or len(form.depths) > 1:
        return False
    return (
        form.near is not None
        and form.depths[0] in form.near.contiguous
        and form.packable == form.right
        and min(count(summary, [x]) for x in (form.rows, *form.depths)) >= MATRIX_SIDE // 2
    )


def schedule_matrix_tiles(job: Job) -> list[Stage]:
    form, stage = job.form, job.form.stage
    tile = _matrix_tile(form, job.target, job.choices)
    tasks = loops.finish_tile_by_tile(job, tile, loops.make_tasks(job, tile, rows_outermost=False))
    tiles = loops.make_tiles(job, tile, tasks)
    nest = loops.slice_for_the_cache(job, tile, tiles)
    stage.reorder(*nest.loops, tiles.rows, tiles.columns)
    stage.accumulate_at(nest.tiles[-1])
    stage.vectorize(tiles.columns)

    taken: list[Stage] = []
    for read in form.packable:
        if words := loops.made_in_passing(job, read):
            taken.append(words)
        packed = words or form.copy(job.graph.schedule, read, "global")
        pack(packed, read, form, tile, nest.slices is not None, job.target)
    loops.copy_rows(job, nest)
    return taken


def _matrix_tile(form: Contraction, target: Target, choices: Choices) -> Tile:
    """Moving totals takes as long as many words do, so only a very long sum is sliced."""
    terms = count(form.summary, form.depths)
    depth = 0 if terms <= 4 * DEPTH else choices.size(form.stage, "depth", DEPTH)
    words = depth or terms
    width = max(int(min(target.l2_bytes / 2 / (4 * words), WIDEST_BLOCK)) // MATRIX_TILE, 1)
    panels = (ROWS_PER_COPY if depth else ROWS_PER_TASK) // MATRIX_TILE
    return in_tasks(form, Tile(MATRIX_TILE, MATRIX_TILE, depth, panels, width), choices)
