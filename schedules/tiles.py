"""Loops for stages that run together: tiles for the last one, and vectors for those inside them."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.target import Target
from ..directives.loops import Loop
from ..directives.summary import Summary
from ..scheduling.stage import Stage
from .choices import Choices
from .graph import count, count_at_most, varying
from .loops import (
    chain_lanes,
    even_lanes,
    in_phases,
    spread,
    vector_axis,
    vectorize_in_chains,
    with_channels_fused,
    work_of,
)

_BAND_ROWS = 32
_COLUMNS = 4096
_FEW_PLANES, _MOST_UNROLLED = 4, 16
NO_TILES, OF_ONE_PLANE, _OF_ROWS, _OF_VECTORS = (
    "none",
    "of one plane",
    "planes in each row",
    "planes in each vector",
)


def kinds_of_tile(stage: Stage, summary: Summary) -> list[str]:
    """What all the planes need is computed once if they are inside the tiles."""
    has_planes = bool(varying(summary, _dimensions(stage, summary)[0]))
    unrolls = bool(unrolled_planes(stage, summary))
    return [OF_ONE_PLANE, *[_OF_ROWS] * has_planes, *[_OF_VECTORS] * unrolls]


def unrolled_planes(stage: Stage, summary: Summary) -> list[Loop]:
    """The axis of a few planes, if it could be written out for each vector."""
    planes, _, _, channels = _dimensions(stage, summary)
    inner = varying(summary, planes)[-1:]
    unrolls = count_at_most(summary, [*inner, *channels]) <= _FEW_PLANES
    return inner if unrolls and not stage.inner_stages and not summary.in_bounds else []


def _dimensions(
    stage: Stage, summary: Summary
) -> tuple[list[Loop], Loop | None, Loop, Sequence[Loop]]:
    """Planes, rows, columns and channels."""
    position = vector_axis(summary, stage.axes)
    outer = stage.axes[:position]
    y = next(
        (x for x in outer[::-1] if count(summary, [x]) > _FEW_PLANES), outer[-1] if outer else None
    )
    return [x for x in outer if x is not y], y, stage.axes[position], stage.axes[position + 1 :]


def schedule_tiles(
    stage: Stage,
    summary: Summary,
    way: str,
    work: float,
    target: Target,
    choices: Choices,
    whole_rows: bool = False,
) -> tuple[Loop, Loop]:
    """Bands of rows, in strips of columns. Returns the loops over the tiles and over the rows."""
    planes, y, x, channels = _dimensions(stage, summary)
    width = _COLUMNS if whole_rows else choices.size(stage, "width", _COLUMNS // 64) * 64
    if y is None:
        block, column = stage.split(x, width)
        _vectorize_columns(stage, summary, column, channels, target, choices)
        return spread(stage, [block], work), block
    height = choices.size(stage, "band", _BAND_ROWS)
    *tiles, row, column = (
        (*stage.split(y, height), x) if whole_rows else stage.tile(y, x, height, width)
    )
    inner = [] if way == OF_ONE_PLANE else varying(summary, planes)[-1:]
    outer = [each for each in planes if each not in inner]
    within = [column, *inner] if way == _OF_VECTORS else [*inner, column]
    terms = [*stage.reduce_axes] if summary.kind == "reduction" and not summary.in_bounds else []
    terms = terms if terms and choices.whether(stage, "terms_outside", False) else []
    stage.reorder(*outer, *tiles, *terms, row, *within, *channels)
    tile = spread(stage, [*outer, *tiles], work)
    unrolled = inner if way == _OF_VECTORS else []
    _vectorize_columns(stage, summary, column, channels, target, choices, unrolled, not terms)
    return tile, row


def schedule_inside(stage: Stage, summary: Summary, target: Target, choices: Choices) -> None:
    """For a stage that is computed a part at a time, in another one's loop."""
    if stage.axes:
        axes = with_channels_fused(stage, summary, choices)
        position = vector_axis(summary, axes)
        _vectorize_columns(stage, summary, axes[position], axes[position + 1 :], target, choices)


def _vectorize_columns(
    stage: Stage,
    summary: Summary,
    column: Loop,
    channels: Sequence[Loop],
    target: Target,
    choices: Choices,
    planes: Sequence[Loop] = (),
    in_registers: bool = True,
) -> None:
    if stage.axes[vector_axis(summary, stage.axes)] in summary.in_bounds:
        return
    if summary.kind == "reduction" and in_registers:
        vectors, column = stage.split(column, even_lanes(summary, column, target))
        if planes:
            stage.reorder(vectors, *stage.reduce_axes, *planes, column)
    elif summary.kind == "plain" and not planes:
        column = in_phases(stage, summary, column, choices)
    stage.vectorize(column)
    for loop in (*planes, *(channels if summary.kind == "plain" else ())):
        stage.unroll(loop)


def other_vector_axes(stage: Stage, summary: Summary) -> list[int]:
    """The positions, among all its axes, of those that `schedule_along` can take."""
    if summary.in_bounds or summary.from_data or len(varying(summary, stage.loops)) < 2:
        return []
    axes = (*stage.axes, *stage.reduce_axes[-1:] * (not summary.in_order))
    return [n for n, axis in enumerate(axes) if count(summary, [axis]) >= _FEW_PLANES][-3:]


def schedule_along(
    stage: Stage, summary: Summary, position: int, target: Target, choices: Choices
) -> None:
    """Vectors along any one axis, with the short loops after it unrolled."""
    if position == len(stage.axes):
        outer = list(stage.axes)
        vectorize_in_chains(stage, stage.reduce_axes[-1], summary, target, choices)
    else:
        rest = [] if stage.inner_stages else stage.axes[position + 1 :]
        rest = rest if count_at_most(summary, rest) <= _MOST_UNROLLED else []
        lanes = min(map(target.lanes, summary.dtypes)) if rest else chain_lanes(summary, target)
        vectors, lane = stage.split(stage.axes[position], lanes)
        stage.reorder(vectors, *stage.reduce_axes, *rest, lane) if rest else None
        stage.vectorize(lane)
        for loop in rest:
            stage.unroll(loop)
        outer = list(stage.axes[:position]) or [vectors]
    if outer and not stage.is_placed:
        spread(stage, outer, work_of(stage, summary))
