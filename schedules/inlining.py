"""Inlines the stages that cost less to repeat than to store."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import NamedTuple

from ..base.target import Target
from ..costs.model import Model
from ..directives.summary import Read, Summary
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from .choices import Choices
from .forms import contraction_in
from .graph import count, is_one_to_one, is_short, item_bytes, varying
from .loops import vector_axis
from .tiles import unrolled_planes
from .unpacking import unpacking_stages

# Storing an element and loading it again costs about this many instructions.
_ROUND_TRIP = 6
# Loads have units of their own.
_LOAD = 0.5
# Well under the limits on one stage, and on the time that LLVM takes over it.
_LARGEST_STAGE = 1500
_COST_OF_A_BORDER = 10
_MOST_COPIES = 16
_REPAYS_TRANSPOSING = 16
_ANY_NUMBER = 1000

# Where a stage's expression ends up: a stage with loops, and which of its positions.
_Home = tuple[Stage, Hashable]


class _Repeats(NamedTuple):
    # For each of the stage's elements.
    times: float
    # What each of its reads costs there, in instructions.
    load: float


_ONCE = _Repeats(1, 1)


class _Tree(NamedTuple):
    """A stage with the producers that only it reads, which go wherever it goes."""

    cost: int
    reads: int


def inline_cheap_stages(s: Schedule, target: Target, choices: Choices) -> None:
    # A launch may also hold the stages that are placed in it, and scratch memory.
    most_arrays = math.inf if target.kind == "cpu" else target.max_buffers // 2
    model = Model(s, target)
    uses: dict[str, list[tuple[Stage, Read]]] = {stage.name: [] for stage in s.stages}
    for stage in s.stages:
        for read in stage.summary.reads:
            if read.stage is not None:
                uses[read.stage].append((stage, read))
    # For each home, how many times it evaluates each of the stage's elements.
    homes: dict[Stage, dict[_Home, _Repeats]] = {}
    sizes = {stage: _size(stage.summary) for stage in s.stages}
    arrays = {stage: {read.tensor for read in stage.summary.reads} for stage in s.stages}
    trees = _trees(s, uses)
    unpacking = unpacking_stages(s) if target.kind == "cpu" else set()
    for stage in reversed(s.stages):
        summary, found = stage.summary, _homes(stage, uses[stage.name], homes, model)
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
        pays = possible and (stage in unpacking or _pays(s, stage, trees[stage.name], found))
        if possible and choices.whether(stage, "inline", pays):
            stage.compute_inline()
            homes[stage] = found
            for host in hosts:
                sizes[host] += sizes[stage]
                arrays[host] = arrays[host] - {stage.name} | arrays[stage]
        else:
            homes[stage] = {(stage, ()): _ONCE}


def _trees(s: Schedule, uses: dict[str, list[tuple[Stage, Read]]]) -> dict[str, _Tree]:
    trees: dict[str, _Tree] = {}
    # Products of constant weights and what follows them element by element, at almost no cost.
    layers: set[str | None] = set()
    for stage in s.stages:
        summary, parts = stage.summary, [_Tree(stage.summary.cost, 0)]
        is_view = not summary.cost and len(summary.reads) == 1 and summary.reads[0].nearby
        weighs = stage.reduce_axes and any(s.is_constant(x.tensor) for x in summary.reads)
        followed = (x.stage for x in summary.reads if x.pointwise and x.stage in layers)
        if weighs or any(len(uses[name]) == 1 for name in followed if name):
            layers.add(stage.name)
        for read in summary.reads:
            own = read.stage in trees and len(uses[read.stage]) == 1
            own = own and not (is_view and not read.pointwise and read.stage in layers)
            # A narrower producer is a better place to stop.
            own = own and item_bytes(read.dtype) >= min(map(item_bytes, summary.dtypes))
            if own and read.stage and read.uses.issuperset(varying(summary, stage.axes)):
                parts.append(trees[read.stage])
            elif read.uses:
                parts.append(_Tree(0, 1))
        stored = summary.kind != "plain" or stage.is_output or summary.inner
        trees[stage.name] = _Tree(0, 1) if stored else _Tree(*map(sum, zip(*parts, strict=True)))
    return trees


def _size(summary: Summary) -> int:
    return 1 + summary.cost + sum(1 + len(read.axes) for read in summary.reads)


def _homes(
    stage: Stage,
    uses: list[tuple[Stage, Read]],
    homes: dict[Stage, dict[_Home, _Repeats]],
    model: Model,
) -> dict[_Home, _Repeats]:
    found: dict[_Home, _Repeats] = {}
    for n, (reader, read) in enumerate(uses):
        summary, loops = reader.summary, (*reader.axes, *reader.reduce_axes)
        # A pixel's few channels are unrolled, and share what they have in common.
        unrolls = summary.kind == "plain" and model.target.kind == "cpu" and reader.axes
        channels = reader.axes[vector_axis(summary, reader.axes) + 1 :] if unrolls else ()
        if unrolls and all(host.is_output for host, _ in homes.get(reader, ())):
            channels = (*channels, *unrolled_planes(reader, summary))
        ignored = [axis for axis in loops if axis not in read.uses and axis not in channels]
        # An index such as `x + r` reaches each element once for each value of all but one axis.
        repeats = count(summary, ignored)
        for used in read.axes:
            repeats *= count(summary, sorted(used, key=lambda x: count(summary, [x]))[:-1])
        share, load = (1, 1) if read.is_plain else model.reading(reader, stage)
        repeats = max(repeats, share) if repeats > 1 else share
        same_place = is_one_to_one(read, reader, summary) and not reader.reduce_axes
        in_order = [x for x in read.indices if x] == varying(summary, reader.axes) or read.pointwise
        for (host, position), outer in homes.get(reader, {(reader, ()): _ONCE}).items():
            step = position if same_place and in_order else (position, reader.name, n)
            found[host, step] = _Repeats(
                min(outer.times * repeats, _ANY_NUMBER),
                max(outer.load, load),
            )
    return found


def _pays(s: Schedule, stage: Stage, tree: _Tree, homes: dict[_Home, _Repeats]) -> bool:
    summary, times = stage.summary, sum(each.times for each in homes.values())
    if summary.cost and summary.reads and s.is_constant(stage):
        if not all(s.is_constant(host) for host, _ in homes):  # At root, it runs only once.
            return False
    if stage.inner_stages:  # They would be placed in, or lifted from, whatever reads this.
        return (
            len(homes) == 1
            and times <= 1
            and all(host.summary.kind == "plain" for host, _ in homes)
        )
    if times >= _REPAYS_TRANSPOSING and all(_spares_a_gather(stage, host) for host, _ in homes):
        return False
    if _only_pads_rows(stage) and all(_is_a_short_window(host) for host, _ in homes):
        return True
    # Stored, it would have been loaded once in each of those places.
    more = max(tree.reads - 1, 0) * _LOAD
    inlined = sum(x.times * (tree.cost + more * x.load) for x in homes.values())
    return inlined <= tree.cost + more + _ROUND_TRIP


def _spares_a_gather(stage: Stage, host: Stage) -> bool:
    """Whether it transposes what a window reads in whole vectors, as with depthwise filters."""
    reads, own = stage.summary.reads, [x for x in host.summary.reads if x.stage == stage.name]
    return (
        len(reads) == 1
        and bool(stage.axes and host.axes and own)
        and stage.axes[-1] in reads[0].uses
        and stage.axes[-1] not in reads[0].contiguous
        and all(host.axes[-1] in x.contiguous for x in own)
        and _is_a_short_window(host)
    )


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
    """A contraction would work on the operand one element at a time."""
    summary = stage.summary
    is_window = summary.kind == "reduction" and not contraction_in(stage, summary)
    return is_window and is_short(stage, summary)
