"""The usual tile of a contraction: a few rows of vector registers, and packed panels of B."""

from __future__ import annotations

import math

from ..base.target import Target
from ..directives.summary import Read
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from . import contraction_loops as loops
from .choices import Choices
from .contraction_loops import Job, Nest, Tasks
from .contraction_sizes import (
    DEPTH,
    FEWEST_ROWS,
    FEWEST_TASKS,
    ROWS_PER_COPY,
    ROWS_PER_TASK,
    WIDEST_BLOCK,
    in_tasks,
    registers,
)
from .forms import Contraction
from .graph import count, item_bytes
from .packing import Tile, pack

_AT_ONCE, _IN_EACH_TASK, _NOT_AT_ALL = "at once", "in each task", "not at all"
_BANDS_AHEAD = 2


def schedule_vector_tiles(job: Job) -> list[Stage]:
    s, form, target, choices = job.graph.schedule, job.form, job.target, job.choices
    packing = _packing(s, form, target, choices)
    tile = _tile(s, form, target, choices, _IN_EACH_TASK in packing.values())
    tasks = loops.finish_tile_by_tile(job, tile, loops.make_tasks(job, tile, rows_outermost=True))
    tiles = loops.make_tiles(job, tile, tasks)
    nest = loops.slice_for_the_cache(job, tile, tiles)
    loops.accumulate_in_vectors(job, tile, tiles, nest)

    taken: list[Stage] = []
    for read, how in packing.items():
        if words := loops.made_in_passing(job, read):
            taken.append(words)
        if how == _AT_ONCE:
            packed = words or form.copy(s, read, "global")
            pack(packed, read, form, tile, nest.slices is not None, target)
        elif how == _IN_EACH_TASK:
            _pack_in_each_task(job, words or form.copy(s, read, "local"), read, tile, tasks, nest)
        elif words:
            words.compute_inline()
    loops.copy_rows(job, nest)
    return taken


def _pack_in_each_task(
    job: Job, packed: Stage, read: Read, tile: Tile, tasks: Tasks, nest: Nest
) -> None:
    form, target = job.form, job.target
    if nest.slices is None:
        packed.compute_at(job.host, tasks.block)
    else:
        packed.compute_at(form.stage, nest.slices)
    bands = pack(packed, read, form, tile, False, target)
    source = job.graph.summaries.get(packed, packed.summary).reads[0]
    if source.stage is None and form.columns in read.contiguous:
        # A tall task's rows of B are too short for the machine's prefetcher.
        is_tall = _has_tall_tasks(form, target)
        if job.choices.whether(form.stage, f"prefetch.{read.tensor}", is_tall):
            packed.prefetch(source.tensor, bands, _BANDS_AHEAD)


def _packing(s: Schedule, form: Contraction, target: Target, choices: Choices) -> dict[Read, str]:
    """How each operand that varies along the columns is copied."""
    stage, summary, found = form.stage, form.summary, {}
    rows = count(summary, [x for x in stage.axes if not any(x in r.uses for r in form.right)])
    item = item_bytes(summary.dtypes[0])
    fits_cache = count(summary, [form.columns, *form.depths]) * item <= target.l2_bytes // 2
    for read in form.packable:
        ways = [_AT_ONCE, _IN_EACH_TASK] if len(form.depths) == 1 else [_AT_ONCE]
        if s.is_constant(read.tensor):
            pass  # Packed at once, it is packed only when the kernel is built.
        elif form.columns in read.contiguous:
            # A quick copy is best repeated, since it then never leaves the cache.
            ways = ways if fits_cache else ways[::-1]
            # One that few rows share does not repay its making, nor one of a small, narrow matrix.
            is_near = fits_cache and count(summary, [form.columns]) <= WIDEST_BLOCK // 2
            ways = ways if rows > FEWEST_ROWS and not is_near else [_NOT_AT_ALL, *ways]
        elif form.depths[-1] in read.contiguous and not fits_cache:
            # A transposed copy is slower, and worth repeating only if that is seldom.
            ways = ways[::-1] if rows <= ROWS_PER_COPY or _has_tall_tasks(form, target) else ways
        found[read] = choices.pick(stage, f"pack.{read.tensor}", *ways, _NOT_AT_ALL)
    return found


def _has_tall_tasks(form: Contraction, target: Target) -> bool:
    """Wider vectors speed up the arithmetic and not the copying, so more rows must share a copy."""
    return target.vector_bytes > 32 and count(form.summary, [form.columns]) > WIDEST_BLOCK


def _tile(s: Schedule, form: Contraction, target: Target, choices: Choices, packs: bool) -> Tile:
    """`packs` says that each task makes its own copy of B."""
    stage, summary = form.stage, form.summary
    (rows, columns), item = registers(s, form, target, choices), item_bytes(summary.dtypes[0])
    # A few rows of A stay in L1 while a block of B streams from L2.
    terms = count(summary, form.depths[-1:])
    depth = choices.size(stage, "depth", max(int(terms), 1) if terms <= 4 * DEPTH else DEPTH)
    widest = max(min(target.l2_bytes // 2 // (depth * item), WIDEST_BLOCK) // columns, 1)
    taller = 4 if packs and _has_tall_tasks(form, target) else 1
    panels = -(-(ROWS_PER_COPY * taller if packs else ROWS_PER_TASK) // rows)
    return in_tasks(form, Tile(rows, columns, depth, panels, max(widest // taller, 1)), choices)


def is_small_and_deep(form: Contraction, target: Target) -> bool:
    """Whether its results are too few to share among the cores, and have many terms each."""
    stage, summary = form.stage, form.summary
    return (
        len(form.depths) == 1
        and not (stage.is_placed or stage.inner_stages or summary.inner)
        and all(form.columns in read.contiguous for read in form.right)
        and count(summary, stage.axes) * item_bytes(summary.dtypes[0]) <= target.l1_bytes
        and FEWEST_TASKS * DEPTH <= count(summary, form.depths) < math.inf
    )


def schedule_in_parts(s: Schedule, form: Contraction, target: Target, choices: Choices) -> None:
    """Each task takes some terms of all the results. The rows are short, so none is packed."""
    stage, tile = form.stage, _tile(s, form, target, choices, False)
    parts, _ = stage.split(form.depths[0], choices.size(stage, "part", 2 * DEPTH))
    partial = s[s.rfactor(stage, parts)]
    part, *axes = partial.axes
    i, j = (axes[stage.axes.index(x)] for x in (form.rows, form.columns))
    io, jo, ii, ji = partial.tile(i, j, tile.rows, tile.columns)
    ko, ki = partial.split(partial.reduce_axes[0], DEPTH // 4)
    partial.reorder(part, *(x for x in axes if x is not i and x is not j), ko, io, jo, ki, ii, ji)
    partial.accumulate_at(jo)
    partial.unroll(ii)
    partial.vectorize(ji)
    partial.parallel(part)
    stage.vectorize(stage.split(form.columns, tile.columns)[1])
