"""Chains of stencils: bands of rows in parallel, with each producer a sliding window."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.errors import ScheduleError
from ..base.target import Target
from ..directives.loops import Loop
from ..directives.summary import Read, Summary
from ..runtime.devices import TargetLike, resolve
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage, StageLike
from . import gpu
from .choices import Choices
from .forms import contraction_in
from .graph import Graph, is_short, item_bytes
from .loops import inline_pointwise, lanes_of, spread, stage_of, vector_axis, work_of

_BAND_ROWS = 32
_WINDOW_ROWS = 4
# Each stage in a chain widens the rim that neighbouring tiles both compute.
_LONGEST_CHAIN = 8


def stencil(s: Schedule, tensor: StageLike, target: TargetLike = "cpu") -> Schedule:
    """For images, with rows and columns. Producers stay in cache."""
    stage, machine = stage_of(s, tensor), resolve(target)
    if len(stage.axes) < 2 or stage.summary.kind not in ("plain", "reduction"):
        raise ScheduleError(
            f"schedules.stencil is for a tv.compute with rows and columns, and {stage.name} is not"
        )
    inline_pointwise(stage, s, readers=1, through_stencils=True)
    graph = Graph(s)
    schedule_stencils(graph, stencil_group(graph, stage), machine, Choices())
    return s


def stencil_group(graph: Graph, stage: Stage) -> list[Stage]:
    """`stage`, and the producers that it needs only near each of its elements."""
    group, shifted = [stage], 0
    for producer in graph.candidates(group):
        summary, uses = graph.summaries[producer], graph.uses[producer]
        if len(producer.axes) != len(stage.axes) or not is_local(producer, summary):
            continue
        if all(_is_neighbourly(reader, graph.summaries[reader], read) for reader, read in uses):
            shifted += not all(read.pointwise for _, read in uses)
            if shifted < _LONGEST_CHAIN:
                group.append(producer)
    return group


def is_local(stage: Stage, summary: Summary) -> bool:
    """Whether each element takes little work."""
    return is_short(stage, summary) or (
        contraction_in(stage, summary) is None and _has_a_window(stage, summary)
    )


def _has_a_window(stage: Stage, summary: Summary) -> bool:
    """Whether each of its reduction's loops moves a read away from the element's own position."""
    moved = [
        used for read in summary.reads for used in read.axes if not used.isdisjoint(stage.axes)
    ]
    regular = not (summary.in_bounds or summary.from_data)
    return regular and all(any(k in used for used in moved) for k in stage.reduce_axes)


def _is_neighbourly(reader: Stage, summary: Summary, read: Read) -> bool:
    return read.nearby and all(
        used.difference(reader.reduce_axes) == {axis} or summary.extents[axis] == 1
        for axis, used in zip(reader.axes, read.axes, strict=True)
    )


def schedule_stencils(graph: Graph, group: list[Stage], target: Target, choices: Choices) -> None:
    stage, summary = group[0], graph.summaries[group[0]]
    graph.placed.update(group[1:])
    # One inside another's expression goes along with it, in registers.
    windows = [x for x in group[1:] if not (graph.summaries[x].inner and target.kind == "cpu")]
    position = vector_axis(summary, stage.axes)
    if target.kind != "cpu":
        gpu.stencils(stage, position, windows, target, choices)
        return
    # Rows as long as possible, while every window still fits in half of L2.
    column_bytes = sum(item_bytes(x.summary.dtypes[0]) for x in windows)
    longest = max(target.l2_bytes // 2 // (_WINDOW_ROWS * max(column_bytes, 4)) // 64, 1)
    work = sum(work_of(x, graph.summaries[x]) for x in group)
    if position:
        width, height = (
            choices.size(stage, "width", longest) * 64,
            choices.size(stage, "band", _BAND_ROWS),
        )
        *planes, y, x = stage.axes[: position + 1]
        band, strip, row, column = stage.tile(y, x, height, width)
        tile = spread(stage, [*planes, band, strip], work)
    else:
        row, column = stage.split(
            stage.axes[0], choices.size(stage, "width", max(longest // 8, 1)) * 64
        )
        tile = spread(stage, [row], work)
    _vectorize_columns(stage, summary, column, stage.axes[position:], target)
    for producer in windows:
        producer.compute_at(stage, row)
        if position:
            producer.store_at(stage, tile)
        axes = producer.axes[position:]
        _vectorize_columns(producer, graph.summaries[producer], axes[0], axes, target)


def _vectorize_columns(
    stage: Stage, summary: Summary, column: Loop, axes: Sequence[Loop], target: Target
) -> None:
    """`axes` are that of the columns, then any channels."""
    if axes[0] in summary.in_bounds:
        return
    if summary.kind == "reduction":
        column = stage.split(column, min(4 * lanes_of(summary, target), 64))[1]
    stage.vectorize(column)
    for channel in axes[1:] if summary.kind == "plain" and not stage.inner_stages else ():
        stage.unroll(channel)
