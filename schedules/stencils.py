"""Chains of stencils: bands of rows in parallel, with each producer a sliding window."""

from __future__ import annotations

from ..base.errors import ScheduleError
from ..base.target import Target
from ..costs.model import Model
from ..directives.summary import Read, Summary
from ..runtime.devices import TargetLike, resolve
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage, StageLike
from .choices import Choices
from .forms import contraction_in
from .gpu import stencils as on_gpus
from .gpu.threads import Setting
from .graph import Graph, is_short
from .loops import inline_pointwise, stage_of, vector_axis, work_of
from .tiles import OF_ONE_PLANE, schedule_inside, schedule_tiles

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
    if target.kind != "cpu":
        setting = Setting(Model(graph.schedule, target), choices)
        on_gpus.schedule_stencils(setting, stage, vector_axis(summary, stage.axes), group[1:])
        return
    work = sum(work_of(x, graph.summaries[x]) for x in group)
    tile, row = schedule_tiles(stage, summary, OF_ONE_PLANE, work, target, choices)
    # One inside another's expression goes along with it, in registers.
    for producer in (x for x in group[1:] if not graph.summaries[x].inner):
        producer.compute_at(stage, row)
        if row is not tile:
            producer.store_at(stage, tile)
        schedule_inside(producer, graph.summaries[producer], target, choices)
