"""What `tv.build` gives bare tensors: rules propose, and on a CPU the cost model chooses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..ast.tensor import Tensor
from ..base.errors import ScheduleError, listing
from ..base.target import Target
from ..runtime.devices import TargetLike, resolve
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from . import gpu
from .choices import Choices
from .contraction import schedule_contraction
from .forms import contraction_in, epilogue_of
from .graph import Graph
from .groups import schedule_follower
from .in_order import privatize_scatters
from .inlining import inline_cheap_stages
from .low_precision import use_instructions
from .rows import row_group, schedule_rows
from .search import Search
from .stencils import is_local, schedule_stencils, stencil_group
from .windows import unroll_channel_sums, unroll_windows


def default(
    outputs: Tensor | Sequence[Tensor],
    target: TargetLike = "cpu",
    choices: Mapping[str, Any] | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    fixed: Mapping[str, int] | None = None,
) -> Schedule:
    """A fast, legal schedule for any program. `choices` overrides decisions that `space` lists.

    `sizes` and `fixed` are as for `tv.Schedule`: they steer the schedule, and bind no call.
    """
    made = Choices(choices)
    s = complete(Schedule(outputs, sizes=sizes, fixed=fixed), resolve(target), made)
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
    fixed: Mapping[str, int] | None = None,
) -> dict[str, tuple[Any, ...]]:
    """Each decision that `default` makes, given `choices`, with its options. Its own is first."""
    made = Choices(choices)
    complete(Schedule(outputs, sizes=sizes, fixed=fixed), resolve(target), made)
    return made.offered


def complete(s: Schedule, target: Target, choices: Choices) -> Schedule:
    """Gives all its directives to a schedule that has none."""
    if target.kind == "cpu":
        unroll_channel_sums(s, choices)
    inline_cheap_stages(s, target, choices)
    if target.kind == "cpu":
        privatize_scatters(s, choices)
        use_instructions(s, target, choices)
        unroll_windows(s, choices)
    graph, placed = Graph(s), set[Stage]()
    search = Search(graph, target) if target.kind == "cpu" else None
    for stage, summary in reversed(graph.summaries.items()):
        if summary.kind in ("check", "call") or stage in placed:
            continue
        if not graph.follows_its_reader(stage):
            group = (
                search.schedule(stage, choices)
                if search
                else _launch(graph, stage, target, choices)
            )
            placed.update(group)
        elif search:
            schedule_follower(graph, stage, target, choices)
    return s


def _launch(graph: Graph, stage: Stage, target: Target, choices: Choices) -> list[Stage]:
    """On a GPU, rules decide alone. Returns the stages that are launched together."""
    summary = graph.summaries[stage]
    if summary.inner:
        stage.compute_root()
    if summary.kind in ("scan", "scatter"):
        return [stage]
    form = contraction_in(stage, summary)
    if form and choices.whether(stage, "register_tile"):
        schedule_contraction(graph, form, stage, stage.axes, target, choices)
        return [stage]
    if not form:
        rows = row_group(graph, stage)
        if rows and gpu.fits(graph, rows[0], target) and choices.whether(stage, "fuse_rows"):
            schedule_rows(graph, *rows, target, choices)
            return rows[0]
        if found := epilogue_of(graph, stage):
            group = [stage, found[0].stage]
            if gpu.fits(graph, group, target) and choices.whether(group[1], "epilogue"):
                schedule_contraction(graph, found[0], stage, found[1], target, choices)
                return group
        group = stencil_group(graph, stage) if stage.axes and is_local(stage, summary) else []
        if any(not graph.summaries[x].inner for x in group[1:]) and gpu.fits(graph, group, target):
            if choices.whether(stage, "fuse_stencils"):
                schedule_stencils(graph, group, target, choices)
                return group
    gpu.alone(graph.schedule, stage, summary, target, choices)
    return [stage]
