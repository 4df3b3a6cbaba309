"""Contractions, such as matmul and convolution: packed operands and a tile of registers."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..errors import ScheduleError
from ..runtime.devices import TargetLike, resolve
from ..scheduling.loops import Loop
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage, StageLike
from ..scheduling.summary import Read
from ..target import Target
from . import gpu
from .choices import Choices
from .forms import Contraction, contraction_in
from .graph import count
from .loops import require, spread, stage_of

_WIDEST_BLOCK = 2048
_SHORT_WINDOW = 9


def matmul(s: Schedule, tensor: StageLike, target: TargetLike = "cpu") -> Schedule:
    """For a reduction in which each operand is reused along an axis that the other one has."""
    stage = require(stage_of(s, tensor), "reduction", "matmul")
    form = contraction_in(stage, stage.summary, any_size=True)
    if form is None:
        raise ScheduleError(
            f"schedules.matmul is for a contraction, such as C[i, j] reduced over k from A[i, k] "
            f"and B[k, j], and {stage.name} has another form"
        )
    schedule_contraction(s, form, stage, stage.axes, resolve(target), Choices())
    return s


def schedule_contraction(
    s: Schedule,
    form: Contraction,
    host: Stage,
    axes: tuple[Loop | None, ...],
    target: Target,
    choices: Choices,
) -> None:
    """`host` is the stage itself, or one that reads each element once, at its own `axes`."""
    stage, summary = form.stage, form.summary
    outer_i, outer_j = (axes[stage.axes.index(axis)] for axis in (form.rows, form.columns))
    assert outer_i is not None and outer_j is not None
    if target.kind != "cpu":
        gpu.contraction(s, form, host, outer_i, outer_j, target, choices)
        return
    tile = _tile(form, target, choices)
    others = [axis for axis in host.axes if axis is not outer_i and axis is not outer_j]
    block, strip, i, j = host.tile(outer_i, outer_j, tile.rows * tile.panels, tile.width)
    within = (
        [i, j] if host is stage or host.axes.index(outer_i) < host.axes.index(outer_j) else [j, i]
    )
    tasks = (
        [*others, block, strip]
        if choices.whether(stage, "rows_outermost")
        else [strip, *others, block]
    )
    host.reorder(*tasks, *within)
    task = spread(host, tasks, count(summary, (*stage.axes, *stage.reduce_axes)) / 8)
    if host is not stage:
        host.vectorize(within[1])
        stage.compute_at(host, task)
        i, j = form.rows, form.columns
        stage.reorder(*(x for x in stage.axes if x is not i and x is not j), i, j)

    io, jo, ii, ji = stage.tile(i, j, tile.rows, tile.columns)
    *windows, k = form.depths
    ko, ki = (None, k) if windows else stage.split(k, tile.depth)
    tiles = [jo, io] if choices.whether(stage, "panel_stays") else [io, jo]
    terms = [*windows, ki]
    # A short window can be unrolled inside the long loop, where its reads overlap.
    if (
        windows
        and count(summary, windows) <= _SHORT_WINDOW
        and choices.whether(stage, "unroll_window", False)
    ):
        terms = [ki, *windows]
        for window in windows:
            stage.unroll(window)
    elif (copies := choices.pick(stage, "unroll", 1, 2, 4)) > 1:
        terms[-1:] = stage.split(ki, copies)
        stage.unroll(terms[-1])
    stage.reorder(*([ko] if ko else []), *tiles, *terms, ii, ji)
    stage.accumulate_at(tiles[-1])
    stage.unroll(ii)
    stage.vectorize(ji)

    rows = count(summary, [x for x in stage.axes if not any(x in r.uses for r in form.right)])
    for read in form.packable:
        # A copy that few rows share does not repay its making.
        needed = form.columns not in read.contiguous
        if needed or choices.whether(stage, "pack", rows > 2 * tile.rows):
            _pack(s[s.cache_read(read.tensor, "global", [stage])], read, form, tile, ko is not None)
    if ko is not None and form.near and choices.whether(stage, "copy_rows"):
        near = s[s.cache_read(form.near.tensor, "local", [stage])]
        near.compute_at(stage, ko)
        near.vectorize(near.axes[-1])


class _Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    # A task covers this many tiles of rows, and this many columns.
    panels: int
    width: int


def _tile(form: Contraction, target: Target, choices: Choices) -> _Tile:
    stage, summary = form.stage, form.summary
    lanes = target.lanes(summary.dtypes[0])
    item = target.vector_bytes // lanes
    enough = max(-(-min(count(summary, [form.columns]), 64) // lanes), 1)
    usual = min(2 if target.vector_registers <= 16 else 3, int(enough))
    vectors = choices.pick(stage, "vectors", usual, *(n for n in (1, 2, 3, 4) if n * lanes <= 64))
    # Besides the tile, the registers hold one row of B and two broadcasts of A.
    most = min((target.vector_registers - vectors - 2) // vectors, 8)
    rows, columns = choices.pick(stage, "rows", most, 2, 3, 4, 5, 6, 8, 12), vectors * lanes
    # A panel of B stays in L1 while a block of A streams from L2.
    depth = choices.size(
        stage, "depth", max(target.l1_bytes // 2 // (columns * item) // 16 * 16, 128)
    )
    panels = max(min(target.l2_bytes // 8 // (depth * rows * item), 16), 1)
    widest = _WIDEST_BLOCK // columns
    width = (
        choices.pick(stage, "width", widest, *(max(widest // n, 1) for n in (4, 16, 64))) * columns
    )
    return _Tile(rows, columns, depth, choices.size(stage, "panels", panels), width)


def _pack(packed: Stage, read: Read, form: Contraction, tile: _Tile, in_slices: bool) -> None:
    """Lays the copy out in the order of the loops that read it."""
    across = read.indices.index(form.columns)
    depths = [next((n for n, used in enumerate(read.axes) if k in used), None) for k in form.depths]
    inner = list(dict.fromkeys(n for n in depths if n is not None))
    outer = [n for n in range(len(read.axes)) if n != across and n not in inner]
    sliced = in_slices and inner and read.indices[inner[0]] is not None

    def position(*index: Any) -> list[Any]:
        slices = [index[inner[0]] // tile.depth] if sliced else []
        terms = [index[inner[0]] % tile.depth] if sliced else [index[n] for n in inner]
        panel, lane = divmod(index[across], tile.columns)
        return [*(index[n] for n in outer), *slices, panel, *terms, lane]

    packed.layout(position)
    loops = list(packed.axes)
    panel, lane = packed.split(loops[across], tile.columns)
    rest = [loops[n] for n in inner]
    bands = []
    if rest:
        band, rest[0] = packed.split(rest[0], 16)
        bands.append(band)
    packed.reorder(*(loops[n] for n in outer), *bands, panel, *rest, lane)
    packed.vectorize(lane)
    spread(packed, [*(loops[n] for n in outer), *(bands or [panel])], count(packed.summary, loops))
