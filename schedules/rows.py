"""Reductions along rows, fused with what uses them: softmax, layer norm, row sums."""

from __future__ import annotations

from ..base.errors import ScheduleError
from ..base.target import Target
from ..costs.model import Model
from ..runtime.devices import TargetLike, resolve
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage, StageLike
from .choices import Choices
from .forms import contraction_in
from .gpu import rows as on_gpus
from .gpu.threads import Setting
from .graph import Graph, count, varying
from .loops import spread, stage_of, vectorize_in_chains, work_of
from .reductions import runs_along_memory

# Each is code in one function.
_MOST_STAGES = 16


def row_reduction(s: Schedule, tensor: StageLike, target: TargetLike = "cpu") -> Schedule:
    """Rows in parallel. Every producer that works row by row runs while its row is in cache."""
    stage, machine = stage_of(s, tensor), resolve(target)
    kind = stage.summary.kind
    rank = len(stage.axes) - (kind != "reduction")
    if rank < 1 or kind not in ("plain", "reduction"):
        raise ScheduleError(
            f"schedules.row_reduction is for a tv.compute that has rows, and {stage.name} is not"
        )
    graph = Graph(s)
    schedule_rows(graph, _group(graph, stage, rank), rank, machine, Choices())
    return s


def row_group(graph: Graph, stage: Stage) -> tuple[list[Stage], int] | None:
    """The stages that work on the same rows as `stage`, and how many axes pick a row."""
    summary = graph.summaries[stage]
    if summary.kind == "reduction" and not runs_along_memory(stage, summary):
        return None
    for rank in range(len(stage.axes), 0, -1):
        group = _group(graph, stage, rank)
        reduces = any(_reduces_a_row(graph, each, rank) for each in group[1:])
        if reduces and count(summary, stage.axes[:rank]) > 1:
            return group, rank
    return None


def _reduces_a_row(graph: Graph, stage: Stage, rank: int) -> bool:
    summary = graph.summaries[stage]
    return bool(stage.reduce_axes) and not varying(summary, stage.axes[rank:])


def _group(graph: Graph, stage: Stage, rank: int) -> list[Stage]:
    group = [stage]
    for producer in graph.candidates(group):
        summary = graph.summaries[producer]
        if producer.reduce_axes and (
            contraction_in(producer, summary) or not runs_along_memory(producer, summary)
        ):
            continue
        own_rows = len(producer.axes) >= rank and all(
            (used == {axis} and index is axis)
            or (graph.summaries[reader].extents[axis] == 1 and not used)
            for reader, read in graph.uses[producer]
            for axis, index, used in zip(reader.axes[:rank], read.indices, read.axes, strict=False)
        )
        if own_rows and len(group) < _MOST_STAGES:
            group.append(producer)
    return group


def schedule_rows(
    graph: Graph, group: list[Stage], rank: int, target: Target, choices: Choices
) -> None:
    stage = group[0]
    if target.kind != "cpu":
        on_gpus.schedule_rows(Setting(Model(graph.schedule, target), choices), graph, group, rank)
        return
    row = spread(stage, stage.axes[:rank], sum(work_of(x, graph.summaries[x]) for x in group))
    for member in group:
        summary = graph.summaries[member]
        if member is not stage:
            member.compute_at(stage, row)
        if along := member.reduce_axes or varying(summary, member.axes[rank:]):
            vectorize_in_chains(member, along[-1], summary, target, choices)
