"""Inlines the stages that cost less to repeat than to store."""

from __future__ import annotations

from collections.abc import Hashable

from ..directives.summary import Read, Summary
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from .choices import Choices
from .graph import count, is_one_to_one, is_short, varying

# Storing an element and loading it again costs about this many instructions.
_ROUND_TRIP = 6
# Well under the limits on one stage, and on the time that LLVM takes over it.
_LARGEST_STAGE = 1500
_COST_OF_A_BORDER = 10
_MOST_COPIES = 16
_ANY_NUMBER = 1000

# Where a stage's expression ends up: a stage with loops, and which of its positions.
_Home = tuple[Stage, Hashable]


def inline_cheap_stages(s: Schedule, choices: Choices, most_arrays: float) -> None:
    """`most_arrays` is how many one stage may read."""
    uses: dict[str, list[tuple[Stage, Read]]] = {stage.name: [] for stage in s.stages}
    for stage in s.stages:
        for read in stage.summary.reads:
            if read.stage is not None:
                uses[read.stage].append((stage, read))
    # For each home, how many times it evaluates each of the stage's elements.
    homes: dict[Stage, dict[_Home, float]] = {}
    sizes = {stage: _size(stage.summary) for stage in s.stages}
    arrays = {stage: {read.tensor for read in stage.summary.reads} for stage in s.stages}
    for stage in reversed(s.stages):
        summary, found = stage.summary, _homes(uses[stage.name], homes)
        hosts = [host for host, _ in found]
        possible = (
            summary.kind == "plain"
            and not (stage.is_output or summary.inner)
            and all(reader.summary.kind != "call" for reader, _ in uses[stage.name])
            and 0 < len(found) <= _MOST_COPIES
            and all(sizes[x] + hosts.count(x) * sizes[stage] <= _LARGEST_STAGE for x in hosts)
            and all(
                len(arrays[x] | arrays[stage]) + len(x.summary.dtypes) <= most_arrays for x in hosts
            )
        )
        if possible and choices.whether(stage, "inline", _pays(s, stage, found)):
            stage.compute_inline()
            homes[stage] = found
            for host in hosts:
                sizes[host] += sizes[stage]
                arrays[host] = arrays[host] - {stage.name} | arrays[stage]
        else:
            homes[stage] = {(stage, ()): 1}


def _size(summary: Summary) -> int:
    return 1 + summary.cost + sum(1 + len(read.axes) for read in summary.reads)


def _homes(
    uses: list[tuple[Stage, Read]], homes: dict[Stage, dict[_Home, float]]
) -> dict[_Home, float]:
    found: dict[_Home, float] = {}
    for n, (reader, read) in enumerate(uses):
        summary, loops = reader.summary, (*reader.axes, *reader.reduce_axes)
        ignored = [axis for axis in loops if axis not in read.uses]
        # An index such as `x + r` reaches each element once for each value of all but one axis.
        repeats = count(summary, ignored)
        for used in read.axes:
            repeats *= count(summary, sorted(used, key=lambda x: count(summary, [x]))[:-1])
        same_place = is_one_to_one(read, reader, summary) and not reader.reduce_axes
        in_order = [x for x in read.indices if x] == varying(summary, reader.axes) or read.pointwise
        for (host, position), times in homes.get(reader, {(reader, ()): 1}).items():
            step = position if same_place and in_order else (position, reader.name, n)
            found[host, step] = min(times * max(repeats, 1), _ANY_NUMBER)
    return found


def _pays(s: Schedule, stage: Stage, homes: dict[_Home, float]) -> bool:
    summary, times = stage.summary, sum(homes.values())
    if summary.cost and summary.reads and s.is_constant(stage):
        if not all(s.is_constant(host) for host, _ in homes):  # At root, it runs only once.
            return False
    if stage.inner_stages:  # They would be placed in, or lifted from, whatever reads this.
        return times == 1 and all(host.summary.kind == "plain" for host, _ in homes)
    if _only_pads_rows(stage) and all(_is_a_short_window(host) for host, _ in homes):
        return True
    # A stencil's extra loads count too.
    cost = summary.cost + max(len(summary.reads) - 1, 0)
    return (times - 1) * cost <= _ROUND_TRIP


def _only_pads_rows(stage: Stage) -> bool:
    """Whether it copies whole runs of channels, so that a test for the border serves many."""
    summary = stage.summary
    copies = len(summary.reads) == 1 and len(stage.axes) > 2 and summary.cost <= _COST_OF_A_BORDER
    return (
        copies
        and stage.axes[-1] not in summary.in_values
        and summary.reads[0].indices[-1:] == stage.axes[-1:]
        and count(summary, stage.axes[-1:]) >= 16
    )


def _is_a_short_window(stage: Stage) -> bool:
    return stage.summary.kind == "reduction" and is_short(stage, stage.summary)
