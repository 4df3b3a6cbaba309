"""Contractions, such as matmul and convolution: packed operands and a tile of registers."""

from __future__ import annotations

import math

from ..base import dtypes
from ..base.errors import ScheduleError
from ..base.instructions import INSTRUCTIONS, MATRIX_SIDE, MATRIX_TILE
from ..base.target import Target
from ..costs.model import Model
from ..directives.loops import Loop
from ..directives.summary import Read
from ..runtime.devices import TargetLike, resolve
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage, StageLike
from . import weights
from .choices import Choices
from .forms import Contraction, contraction_in, with_axes
from .gpu import contractions as on_gpus
from .gpu.threads import Setting
from .graph import Graph, count, count_at_most, item_bytes
from .loops import require, spread, stage_of
from .packing import Tile, most_rows, pack, possible_vectors, register_tile

_AT_ONCE, _IN_EACH_TASK, _NOT_AT_ALL = "at once", "in each task", "not at all"
_DEPTH, _WIDEST_BLOCK = 256, 512
_ROWS_PER_TASK, _ROWS_PER_COPY, _FEWEST_ROWS = 64, 128, 12
# Tiles for an unknown number of rows should suit a short sentence too.
_UNKNOWN_ROWS = 32
_SHORT_WINDOW = 9
_FEWEST_TASKS = 8
_REPAYS_SCATTERED_STORES = 256
_BANDS_AHEAD = 2


def matmul(s: Schedule, tensor: StageLike, target: TargetLike = "cpu") -> Schedule:
    """For a reduction in which each operand is reused along an axis that the other one has."""
    stage = require(stage_of(s, tensor), "reduction", "matmul")
    form = contraction_in(stage, stage.summary, any_size=True)
    if form is None:
        raise ScheduleError(
            f"schedules.matmul is for a contraction, such as C[i, j] reduced over k from A[i, k] "
            f"and B[k, j], and {stage.name} has another form"
        )
    if (machine := resolve(target)).kind == "cpu":
        schedule_contraction(Graph(s), form, stage, stage.axes, machine, Choices())
    else:
        on_gpus.schedule_contraction(Setting(Model(s, machine), Choices()), form, stage, stage.axes)
    return s


def schedule_contraction(
    graph: Graph,
    form: Contraction,
    host: Stage,
    axes: tuple[Loop | None, ...],
    target: Target,
    choices: Choices,
) -> list[Stage]:
    """`host` is the stage itself, or one that reads each element once, at its own `axes`.

    Returns the producers that it has scheduled too.
    """
    s, stage, summary = graph.schedule, form.stage, form.summary
    if not host.is_placed:
        form = _best_way_round(form, target, choices)
    outer_i, outer_j = (axes[stage.axes.index(axis)] for axis in (form.rows, form.columns))
    assert outer_i is not None and outer_j is not None
    streams = False
    if on_matrices := _suits_matrices(form, target) and choices.whether(stage, "matrix_tile"):
        packing = dict.fromkeys(form.packable, _AT_ONCE)
        tile = _matrix_tile(form, target, choices)
    elif streams := weights.is_streamed(s, form) and choices.whether(stage, "stream"):
        packing = dict.fromkeys(form.packable, _AT_ONCE)
        tile = weights.streamed_tile(
            s, form, *_registers(s, form, target, choices), target, choices
        )
    elif host is stage and _is_small_and_deep(form, target) and choices.whether(stage, "in_parts"):
        _in_parts(s, form, target, choices)
        return []
    else:
        packing = _packing(s, form, target, choices)
        tile = _tile(s, form, target, choices, _IN_EACH_TASK in packing.values())
    others = [axis for axis in host.axes if axis is not outer_i and axis is not outer_j]
    # Short rows of pixels share a slice of the weights with the rows below them.
    line, lines = weights.shared_lines(form) if streams else (None, 1)
    stacked: list[Loop] = []
    if line is not None and (own := axes[stage.axes.index(line)]) is not None:
        others[others.index(own)], *stacked = host.split(own, lines)
    block, strip, i, j = host.tile(outer_i, outer_j, tile.rows * tile.panels, tile.width)
    within = (
        [i, j] if host is stage or host.axes.index(outer_i) < host.axes.index(outer_j) else [j, i]
    )
    tasks = (
        [*others, block, strip]
        if choices.whether(stage, "rows_outermost", not on_matrices)
        else [strip, *others, block]
    )
    host.reorder(*tasks, *stacked, *within)
    task = spread(host, tasks, count_at_most(summary, (*stage.axes, *stage.reduce_axes)) / 8)
    if host is not stage:
        is_shallow = weights.weight_bytes(s, form) > 0 and count(summary, form.depths) <= _DEPTH
        if is_shallow and not streams and within[0] is i and choices.whether(stage, "finish_tiles"):
            # Results are stored while the next tile's are being multiplied.
            _, task, *within = host.tile(i, j, tile.rows, tile.columns)
        host.vectorize(within[1])
        stage.compute_at(host, task)
        i, j, stacked = form.rows, form.columns, [line] if line and stacked else []
        stage.reorder(*(x for x in stage.axes if x not in (*stacked, i, j)), *stacked, i, j)

    io, jo, ii, ji = stage.tile(i, j, tile.rows, tile.columns)
    *windows, k = form.depths
    ko = None
    if streams:
        slices, terms = weights.in_slices(form, tile)
        tiles, (*windows, ki) = [jo, *slices, *stacked, io], terms
    else:
        # Exact totals need slices only for the cache's sake, and one slice would cost them a copy.
        exact = dtypes.is_integer(summary.dtypes[0]) and count(summary, [k]) <= tile.depth
        ko, ki = (None, k) if windows or exact or not tile.depth else stage.split(k, tile.depth)
        tiles = [jo, io] if choices.whether(stage, "panel_stays", bool(windows)) else [io, jo]
        terms = [*windows, ki]
    # Rows whose distance is not a constant cost address arithmetic, which copies of the body share.
    is_large = tile.rows * tile.columns > 16 * target.lanes(summary.dtypes[0])
    usual = 1 if summary.extents[k] is not None else 2 if is_large else 4
    # A short window can be unrolled inside the long loop, where its reads overlap.
    if (
        windows
        and count_at_most(summary, windows) <= _SHORT_WINDOW
        and choices.whether(stage, "unroll_window", False)
    ):
        terms = [ki, *windows]
        for window in windows:
            stage.unroll(window)
    elif not on_matrices and (copies := choices.pick(stage, "unroll", usual, 1, 2, 4)) > 1:
        terms[-1:] = stage.split(ki, copies)
        stage.unroll(terms[-1])
    stage.reorder(*([ko] if ko else []), *tiles, *terms, ii, ji)
    lanes, width = target.lanes(summary.dtypes[0]), count_at_most(summary, [form.columns])
    if lanes < width < tile.columns and width % lanes and not on_matrices:
        vectors, ji = stage.split(ji, lanes)  # Only the last is masked.
        stage.unroll(vectors)
    stage.accumulate_at(tiles[-1])
    if not on_matrices:
        stage.unroll(ii)
    stage.vectorize(ji)

    taken = []
    for read in form.packable:
        how, packed = packing.get(read), _made_in_passing(graph, read, form)
        if packed is not None:
            taken.append(packed)
        if how is None:
            if packed is not None:
                packed.compute_inline()
            continue
        packed = packed or form.copy(s, read, "global" if how == _AT_ONCE else "local")
        if how == _IN_EACH_TASK:
            packed.compute_at(*((host, task) if ko is None else (stage, ko)))
        bands = pack(packed, read, form, tile, ko is not None and how == _AT_ONCE, target)
        if streams:
            stage.prefetch(packed, tiles[-2 - len(stacked)])
        source = graph.summaries.get(packed, packed.summary).reads[0]
        if how == _IN_EACH_TASK and source.stage is None and form.columns in read.contiguous:
            # A tall task's rows of B are too short for the machine's prefetcher.
            if choices.whether(stage, f"prefetch.{read.tensor}", _has_tall_tasks(form, target)):
                packed.prefetch(source.tensor, bands, _BANDS_AHEAD)
    if ko is not None and form.near:
        if choices.whether(stage, "copy_rows", k not in form.near.contiguous):
            near = form.copy(s, form.near, "local")
            near.compute_at(stage, ko)
            near.vectorize(near.axes[-1])
    return taken


def _is_small_and_deep(form: Contraction, target: Target) -> bool:
    """Whether its results are too few to share among the cores, and have many terms each."""
    stage, summary = form.stage, form.summary
    return (
        len(form.depths) == 1
        and not (stage.is_placed or stage.inner_stages or summary.inner)
        and all(form.columns in read.contiguous for read in form.right)
        and count(summary, stage.axes) * item_bytes(summary.dtypes[0]) <= target.l1_bytes
        and _FEWEST_TASKS * _DEPTH <= count(summary, form.depths) < math.inf
    )


def _in_parts(s: Schedule, form: Contraction, target: Target, choices: Choices) -> None:
    """Each task takes some terms of all the results. The rows are short, so none is packed."""
    stage, tile = form.stage, _tile(s, form, target, choices, False)
    parts, _ = stage.split(form.depths[0], choices.size(stage, "part", 2 * _DEPTH))
    partial = s[s.rfactor(stage, parts)]
    part, *axes = partial.axes
    i, j = (axes[stage.axes.index(x)] for x in (form.rows, form.columns))
    io, jo, ii, ji = partial.tile(i, j, tile.rows, tile.columns)
    ko, ki = partial.split(partial.reduce_axes[0], _DEPTH // 4)
    partial.reorder(part, *(x for x in axes if x is not i and x is not j), ko, io, jo, ki, ii, ji)
    partial.accumulate_at(jo)
    partial.unroll(ii)
    partial.vectorize(ji)
    partial.parallel(part)
    stage.vectorize(stage.split(form.columns, tile.columns)[1])


def _made_in_passing(graph: Graph, read: Read, form: Contraction) -> Stage | None:
    """The stage of an instruction's words, if it can stand in for a packed copy of them."""
    stage = graph.schedule[read.stage] if read.stage else None
    if stage not in graph.summaries or not stage.is_added or len(stage.loops) != len(stage.axes):
        return None
    summary, columns = graph.summaries[stage], stage.axes[read.indices.index(form.columns)]
    along_rows = all(columns in x.contiguous or columns not in x.uses for x in summary.reads)
    return stage if along_rows and summary.reads and len(graph.uses[stage]) == 1 else None


def _best_way_round(form: Contraction, target: Target, choices: Choices) -> Contraction:
    """Vectors are best loaded from a packed copy, which a sliding window cannot have.

    The other way round, the results are stored one by one, which only a long reduction repays.
    """
    stage, summary = form.stage, form.summary
    other = with_axes(stage, summary, form.columns, form.rows)
    if form.packable or other is None or other.packable != other.right:
        return form
    long = count(summary, stage.reduce_axes) >= _REPAYS_SCATTERED_STORES
    whole = count(summary, [other.columns]) % (2 * target.lanes(summary.dtypes[0])) == 0
    return other if choices.whether(stage, "other_way_round", long and whole) else form


def _packing(s: Schedule, form: Contraction, target: Target, choices: Choices) -> dict[Read, str]:
    """How the operands that vary along the columns are copied, for those that are."""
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
            is_near = fits_cache and count(summary, [form.columns]) <= _WIDEST_BLOCK // 2
            ways = ways if rows > _FEWEST_ROWS and not is_near else [_NOT_AT_ALL, *ways]
        elif form.depths[-1] in read.contiguous and not fits_cache:
            # A transposed copy is slower, and worth repeating only if that is seldom.
            ways = ways[::-1] if rows <= _ROWS_PER_COPY or _has_tall_tasks(form, target) else ways
        found[read] = choices.pick(stage, f"pack.{read.tensor}", *ways, _NOT_AT_ALL)
    return {read: how for read, how in found.items() if how != _NOT_AT_ALL}


def _has_tall_tasks(form: Contraction, target: Target) -> bool:
    """Wider vectors speed up the arithmetic and not the copying, so more rows must share a copy."""
    return target.vector_bytes > 32 and count(form.summary, [form.columns]) > _WIDEST_BLOCK


def _registers(s: Schedule, form: Contraction, target: Target, choices: Choices) -> tuple[int, int]:
    """The rows and columns of a tile."""
    stage, summary = form.stage, form.summary
    lanes = target.lanes(summary.dtypes[0])
    height, width = (count(summary, [x]) for x in (form.rows, form.columns))
    if 0 < weights.weight_bytes(s, form) < math.inf:
        height = count_at_most(summary, [form.rows])
    height = _UNKNOWN_ROWS if math.isinf(height) else max(height, 1)
    if math.isinf(width):  # A narrow tile may waste less, but a few rows need a wide one.
        width = lanes * (4 if height <= 2 else 3 if target.arch == "aarch64" else 2)
    rows, best = register_tile(height, width, lanes, target)
    vectors = choices.pick(stage, "vectors", best, *possible_vectors(lanes))
    most = most_rows(vectors, target)
    rows = rows if vectors == best else _even_rows(height, most)
    return choices.pick(stage, "rows", rows, most, 2, 3, 4, 5, 6, 8, 12), vectors * lanes


def _tile(s: Schedule, form: Contraction, target: Target, choices: Choices, packs: bool) -> Tile:
    """`packs` says that each task makes its own copy of B."""
    stage, summary = form.stage, form.summary
    (rows, columns), item = _registers(s, form, target, choices), item_bytes(summary.dtypes[0])
    # A few rows of A stay in L1 while a block of B streams from L2.
    terms = count(summary, form.depths[-1:])
    depth = choices.size(stage, "depth", max(int(terms), 1) if terms <= 4 * _DEPTH else _DEPTH)
    widest = max(min(target.l2_bytes // 2 // (depth * item), _WIDEST_BLOCK) // columns, 1)
    taller = 4 if packs and _has_tall_tasks(form, target) else 1
    panels = -(-(_ROWS_PER_COPY * taller if packs else _ROWS_PER_TASK) // rows)
    return _in_tasks(form, Tile(rows, columns, depth, panels, max(widest // taller, 1)), choices)


def _suits_matrices(form: Contraction, target: Target) -> bool:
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


def _matrix_tile(form: Contraction, target: Target, choices: Choices) -> Tile:
    """Moving totals takes as long as many words do, so only a very long sum is sliced."""
    terms = count(form.summary, form.depths)
    depth = 0 if terms <= 4 * _DEPTH else choices.size(form.stage, "depth", _DEPTH)
    words = depth or terms
    width = max(int(min(target.l2_bytes / 2 / (4 * words), _WIDEST_BLOCK)) // MATRIX_TILE, 1)
    panels = (_ROWS_PER_COPY if depth else _ROWS_PER_TASK) // MATRIX_TILE
    return _in_tasks(form, Tile(MATRIX_TILE, MATRIX_TILE, depth, panels, width), choices)


def _in_tasks(form: Contraction, most: Tile, choices: Choices) -> Tile:
    """Narrows the tasks if they would be few. The width of `most` counts tiles."""
    across, width = count(form.summary, [form.columns]) / most.columns, most.width
    blocks = _blocks_of_rows(form, most.rows * most.panels)
    if 0 < blocks < _FEWEST_TASKS and across < math.inf:
        width = min(width, max(math.ceil(across / math.ceil(_FEWEST_TASKS / blocks)), 1))
    width = choices.size(form.stage, "width", width) * most.columns
    return Tile(*most[:3], choices.size(form.stage, "panels", most.panels), width)


def _blocks_of_rows(form: Contraction, height: int) -> float:
    """How many tasks there are without sharing out the columns."""
    others = (x for x in form.stage.axes if x is not form.rows and x is not form.columns)
    blocks = max(count(form.summary, [form.rows]) / height, 1)
    return count(form.summary, others) * blocks


def _even_rows(height: float, most: int) -> int:
    """A few rows are shared equally among tiles, since a partial tile takes a slower path."""
    return math.ceil(height / math.ceil(height / most)) if 0 < height <= _FEWEST_ROWS else most
