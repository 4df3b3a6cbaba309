"""What `tv.build` gives bare tensors: a schedule decided by access patterns and the machine."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..ast.tensor import Tensor
from ..base.errors import ScheduleError, listing
from ..base.target import Target
from ..runtime.devices import TargetLike, resolve
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from . import gpu
from .bands import BAND_ROWS, join_band, wants_band
from .choices import Choices
from .contraction import schedule_contraction
from .forms import contraction_in
from .graph import Band, Graph, is_one_to_one
from .in_order import privatize_scatters, schedule_in_order
from .inlining import inline_cheap_stages
from .loops import schedule_plain, spread, vectorize_in_chains
from .low_precision import use_instructions
from .reductions import runs_along_memory, schedule_reduction
from .rows import row_group, schedule_rows
from .stencils import is_local, schedule_stencils, stencil_group


def default(
    outputs: Tensor | Sequence[Tensor],
    target: TargetLike = "cpu",
    choices: Mapping[str, Any] | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
) -> Schedule:
    """A fast, legal schedule for any program. `choices` overrides decisions that `space` lists.

    `sizes` are typical ones. They steer the schedule, which is still right at every size.
    """
    made = Choices(choices)
    s = complete(Schedule(outputs, sizes=sizes), resolve(target), made)
    for name in made.given:
        if name not in made.offered:
            raise ScheduleError(f"{name} is not a choice here; there are {listing(made.offered)}")
    return s


def space(
    outputs: Tensor | Sequence[Tensor],
    target: TargetLike = "cpu",
    choices: Mapping[str, Any] | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
) -> dict[str, tuple[Any, ...]]:
    """Each decision that `default` makes, given `choices`, with its options. Its own is first."""
    made = Choices(choices)
    complete(Schedule(outputs, sizes=sizes), resolve(target), made)
    return made.offered


def schedule_by(outputs: Tensor | Sequence[Tensor], target: Target, choices: Choices) -> Schedule:
    return complete(Schedule(outputs), target, choices)


def complete(s: Schedule, target: Target, choices: Choices) -> Schedule:
    """Gives all its directives to a schedule that has none."""
    # A launch may also hold the stages that are placed in it, and scratch memory.
    inline_cheap_stages(s, choices, target.max_buffers // 2 if target.kind != "cpu" else math.inf)
    if target.kind == "cpu":
        privatize_scatters(s, choices)
        use_instructions(s, target, choices)
    graph = Graph(s)
    for stage, summary in reversed(graph.summaries.items()):
        if summary.kind in ("check", "call"):
            continue
        join_band(graph, stage, choices)
        if stage in graph.placed:
            continue
        if graph.follows_its_reader(stage):
            _inner(graph, stage, target, choices)
            continue
        if summary.inner and stage not in graph.bands:
            stage.compute_root()
        if summary.kind in ("scan", "scatter"):
            if target.kind == "cpu":
                schedule_in_order(stage, summary, target, choices)
        elif not _with_producers(graph, stage, target, choices):
            _alone(graph, stage, target, choices)
    return s


def _with_producers(graph: Graph, stage: Stage, target: Target, choices: Choices) -> bool:
    """Schedules `stage` with the producers that it can keep in cache, if there are any."""
    summary = graph.summaries[stage]
    if contraction_in(stage, summary):
        return False
    if (rows := row_group(graph, stage)) and gpu.fits(graph, rows[0], target):
        if choices.whether(stage, "fuse_rows"):
            schedule_rows(graph, *rows, target, choices)
            return True
    for producer in graph.candidates([stage]) if summary.kind == "plain" else ():
        (_, read), *others = graph.uses[producer]
        form = contraction_in(producer, graph.summaries[producer])
        if form and not others and is_one_to_one(read, stage, summary) and read.is_plain:
            tiled = {form.rows, form.columns} <= {
                x for x, i in zip(producer.axes, read.indices, strict=True) if i
            }
            if (
                tiled
                and gpu.fits(graph, [stage, producer], target)
                and choices.whether(producer, "epilogue")
            ):
                graph.placed.add(producer)
                schedule_contraction(graph, form, stage, read.indices, target, choices)
                return True
    group = stencil_group(graph, stage) if stage.axes and is_local(stage, summary) else []
    if any(not graph.summaries[each].inner for each in group[1:]) and gpu.fits(
        graph, group, target
    ):
        if choices.whether(stage, "fuse_stencils"):
            schedule_stencils(graph, group, target, choices)
            return True
    return False


def _alone(graph: Graph, stage: Stage, target: Target, choices: Choices) -> None:
    s, summary = graph.schedule, graph.summaries[stage]
    form = contraction_in(stage, summary)
    if form and choices.whether(stage, "register_tile"):
        schedule_contraction(graph, form, stage, stage.axes, target, choices)
    elif target.kind != "cpu":
        gpu.alone(s, stage, summary, target, choices)
    elif summary.kind == "reduction":
        schedule_reduction(graph, stage, target, choices)
    elif stage not in graph.bands and wants_band(graph, stage) and choices.whether(stage, "bands"):
        band, row = stage.split(stage.axes[0], choices.size(stage, "band", BAND_ROWS))
        graph.bands[stage] = Band(stage, spread(stage, [band], math.inf), stage.axes[:1])
        schedule_plain(stage, summary, target, choices, row)
    else:
        schedule_plain(stage, summary, target, choices)


def _inner(graph: Graph, stage: Stage, target: Target, choices: Choices) -> None:
    """A stage that stays inside the one that it was written in."""
    if target.kind != "cpu":
        return
    summary, owner = graph.summaries[stage], stage
    while graph.summaries[owner].inner and graph.uses[owner]:
        owner = graph.uses[owner][0][0]
    time = graph.summaries[owner].time
    irregular = any(
        x.kind == "check" or (x.inner and x.from_data) for x in graph.summaries.values()
    )
    if time is not None and not irregular and graph.is_repeated(stage):
        stage.compute_at(owner, time)
    if stage.reduce_axes and runs_along_memory(stage, summary) and not summary.in_bounds:
        vectorize_in_chains(stage, stage.reduce_axes[-1], summary, target, choices)
