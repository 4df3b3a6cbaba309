"""Chains of stencils: bands of rows in parallel, with each producer a sliding window."""

from __future__ import annotations

from ..errors import ScheduleError
from ..runtime.devices import TargetLike, resolve
from ..scheduling.loops import Loop
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage, StageLike
from ..target import Target
from . import gpu
from .loops import is_read_pointwise, lanes_of, private_producers, stage_of

_BAND_ROWS = 32
_WINDOW_ROWS = 4


def stencil(s: Schedule, tensor: StageLike, target: TargetLike = "cpu") -> Schedule:
    """For images whose last two dimensions are rows and columns. Producers stay in cache."""
    stage, machine = stage_of(s, tensor), resolve(target)
    if len(stage.axes) < 2 or stage.summary.kind not in ("plain", "reduction"):
        raise ScheduleError(
            f"schedules.stencil is for a tv.compute with rows and columns, and {stage.name} is not"
        )
    windows, fused = [], [stage]
    for producer in private_producers(stage, s):
        summary, readers = producer.summary, producer.readers
        is_image = len(producer.axes) == len(stage.axes) and summary.kind in ("plain", "reduction")
        if (is_image or summary.inner) and all(reader in fused for reader in readers):
            fused.append(producer)
            if is_read_pointwise(producer) and len(readers) == 1:
                producer.compute_inline()
            elif not summary.inner:
                windows.append(producer)
    if machine.kind != "cpu":
        gpu.stencil(stage, windows, machine)
        return s

    # Rows as long as possible, while every window still fits in half of L2.
    column_bytes = sum(machine.vector_bytes // machine.lanes(p.summary.dtypes[0]) for p in windows)
    width = max(machine.l2_bytes // 2 // (_WINDOW_ROWS * max(column_bytes, 4)) // 64 * 64, 64)
    *planes, y, x = stage.axes
    band, strip, row, column = stage.tile(y, x, _BAND_ROWS, width)
    tile = stage.fuse(*planes, band, strip)
    stage.parallel(tile)
    _vectorize_columns(stage, column, machine)
    for producer in windows:
        producer.compute_at(stage, row)
        producer.store_at(stage, tile)
        _vectorize_columns(producer, producer.axes[-1], machine)
    return s


def _vectorize_columns(stage: Stage, column: Loop, target: Target) -> None:
    summary = stage.summary
    if stage.axes[-1] in summary.in_bounds:
        return
    if summary.kind == "reduction":
        stage.vectorize(stage.split(column, min(2 * lanes_of(stage, target), 64))[1])
    else:
        stage.vectorize(column)
