"""What `tv.build` gives bare tensors: rules propose, and the cost model chooses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..ast.tensor import Tensor
from ..base.errors import ScheduleError, listing
from ..base.target import Target
from ..runtime.devices import TargetLike, resolve
from ..scheduling.schedule import Schedule
from .choices import Choices
from .gpu.attention import schedule_attention
from .gpu.launches import LaunchSearch
from .graph import Graph
from .groups import schedule_follower
from .in_order import privatize_scatters
from .inlining import inline_cheap_stages
from .low_precision import use_instructions
from .search import Search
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
    placed = set() if target.kind == "cpu" else schedule_attention(s, target, choices)
    graph = Graph(s)
    search = (Search if target.kind == "cpu" else LaunchSearch)(graph, target)
    for stage, summary in reversed(graph.summaries.items()):
        if summary.kind in ("check", "call") or stage in placed:
            continue
        if not graph.follows_its_reader(stage):
            placed.update(search.schedule(stage, choices))
        elif target.kind == "cpu":
            schedule_follower(graph, stage, target, choices)
    return s
