"""A reduction on its own: in vectors along whichever loop reads memory in order, and in blocks."""

from __future__ import annotations

import contextlib

from ..base.errors import ScheduleError
from ..base.target import Target
from ..directives.loops import Loop
from ..directives.summary import Summary
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from .choices import Choices
from .graph import Graph, count, is_short, item_bytes, varying
from .loops import (
    chain_lanes,
    lanes_of,
    spread,
    vector_axis,
    vectorize_in_chains,
    with_channels_fused,
    work_of,
)

_TERMS_PER_PART = 16384
# With fewer results than this, threads must share the terms.
_ENOUGH_RESULTS = 16
_LONG_ROW = 256
_STRIP_BYTES = 2048
_ROWS_IN_REGISTERS = 8
_STREAMS = 16
_ROWS_PER_BAND = 256


def runs_along_memory(stage: Stage, summary: Summary) -> bool:
    """Whether vectors should hold consecutive terms, and not consecutive results."""
    if summary.in_order:
        return False
    results = varying(summary, stage.axes)
    if not stage.reduce_axes or (results and count(summary, stage.reduce_axes[-1:]) < 8):
        return False
    if not results or summary.in_bounds or summary.from_data:
        return not results or results[-1] in summary.in_bounds or summary.from_data
    terms = (read for read in summary.reads if not read.uses.isdisjoint(stage.reduce_axes))
    return not any(results[-1] in read.contiguous for read in terms)


def schedule_reduction(graph: Graph, stage: Stage, target: Target, choices: Choices) -> None:
    s, summary = graph.schedule, graph.summaries[stage]
    work, regular = work_of(stage, summary), not (summary.in_bounds or summary.from_data)
    few = count(summary, stage.axes) < _ENOUGH_RESULTS and not summary.in_order
    if (
        regular
        and few
        and not stage.is_placed
        and count(summary, stage.reduce_axes) > _TERMS_PER_PART
    ):
        with contextlib.suppress(ScheduleError):  # Its bounds use each other.
            return _in_parts(s, stage, summary, target, choices)
    if regular and not stage.is_placed and _is_down_long_columns(stage, summary):
        # Symbolic columns are taken to be long. A few very long rows are faster in strips.
        if choices.whether(stage, "bands_of_rows"):
            return _in_bands_of_rows(s, stage, summary, target, choices)
    axes = list(stage.axes)
    if _has_columns_in_bounds(stage, summary):
        axes = _across_rows(stage, summary, choices)
    elif runs_along_memory(stage, summary):
        long = count(summary, stage.reduce_axes[-1:]) >= _LONG_ROW
        if regular and long and not few and (rows := choices.pick(stage, "rows", 4, 1, 2, 8)) > 1:
            # Several streams keep more of memory's bandwidth busy, and share what they all read.
            axes[-1], row = stage.split(axes[-1], rows)
            terms, lane = stage.split(
                stage.reduce_axes[-1], max(chain_lanes(summary, target) // 2, 1)
            )
            stage.reorder(*stage.reduce_axes[:-1], terms, row, lane)
            stage.unroll(row)
            stage.vectorize(lane)
        else:
            vectorize_in_chains(stage, stage.reduce_axes[-1], summary, target, choices)
    elif axes and axes[vector_axis(summary, axes)] not in summary.in_bounds:
        axes = with_channels_fused(stage, summary, choices)
        position = vector_axis(summary, axes)
        lanes, along = chain_lanes(summary, target), axes[position]
        channels = _interleaved(stage, summary, along, axes[position + 1 :]) if regular else []
        long = regular and not is_short(stage, summary)
        if long and choices.whether(stage, "blocked", not channels):
            # A strip of results stays in cache while whole rows of terms stream past.
            item = item_bytes(summary.dtypes[0])
            strip, along = stage.split(along, choices.size(stage, "strip", _STRIP_BYTES // item))
            *rest, k = stage.reduce_axes
            ko, ki = stage.split(k, choices.size(stage, "rows", _STREAMS))
            vectors, lane = stage.split(along, lanes)
            stage.reorder(strip, *axes[position + 1 :], *rest, ko, vectors, ki, lane)
            axes[position:] = [strip]
        else:
            vectors, lane = stage.split(along, lanes_of(summary, target) if channels else lanes)
            if channels:  # Side by side, they share whole loads and stores.
                stage.reorder(vectors, *stage.reduce_axes, *channels, lane)
            for channel in channels:
                stage.unroll(channel)
            axes[position:] = [] if position else [vectors]
        stage.vectorize(lane)
    if axes and not stage.is_placed:
        # Finding a short window's position among fused loops would cost as much as its terms.
        spread(stage, axes[:-1] if len(axes) > 2 and is_short(stage, summary) else axes, work)
    return None


def _interleaved(stage: Stage, summary: Summary, along: Loop, channels: list[Loop]) -> list[Loop]:
    """The channels, if a read of the pixels has them adjacent."""
    reads = [read for read in summary.reads if along in read.uses]
    adjacent = any(x in read.contiguous for read in reads for x in channels)
    return channels if adjacent and not stage.inner_stages else []


def _is_down_long_columns(stage: Stage, summary: Summary) -> bool:
    return (
        len(stage.reduce_axes) == summary.states == 1
        and varying(summary, stage.axes) == list(stage.axes[-1:])
        and count(summary, stage.reduce_axes) >= 4 * _ROWS_PER_BAND
        and not (summary.in_order or stage.inner_stages or runs_along_memory(stage, summary))
    )


def _in_bands_of_rows(
    s: Schedule, stage: Stage, summary: Summary, target: Target, choices: Choices
) -> None:
    """Threads that each took some columns would read memory in short runs, at half the speed."""
    work = work_of(stage, summary)
    bands, _ = stage.split(stage.reduce_axes[0], choices.size(stage, "band", _ROWS_PER_BAND))
    partial, lanes = s[s.rfactor(stage, bands)], chain_lanes(summary, target)
    width = choices.size(stage, "strip", target.l1_bytes // 2 // item_bytes(summary.dtypes[0]))
    strip, columns = partial.split(partial.axes[-1], width)
    ko, ki = partial.split(partial.reduce_axes[0], choices.size(stage, "rows", _STREAMS // 2))
    vectors, lane = partial.split(columns, lanes)
    partial.reorder(strip, ko, vectors, ki, lane)
    partial.vectorize(lane)
    spread(partial, [*partial.axes[:-1], strip], work)
    vectors, lane = stage.split(stage.axes[-1], lanes)
    stage.vectorize(lane)
    stage.parallel(vectors)


def _has_columns_in_bounds(stage: Stage, summary: Summary) -> bool:
    """Whether each column has its own few terms, which are the same ones in every row."""
    position = vector_axis(summary, stage.axes) if stage.axes else 0
    return (
        position > 0
        and not summary.from_data
        and summary.in_bounds == {stage.axes[position]}
        and not any(
            stage.axes[position] in read.uses
            for read in summary.reads
            if stage.axes[position - 1] in read.uses
        )
    )


def _across_rows(stage: Stage, summary: Summary, choices: Choices) -> list[Loop]:
    """Several rows share the work of finding a column's bounds and weights."""
    position = vector_axis(summary, stage.axes)
    *outer, y, x = stage.axes[: position + 1]
    band, row = stage.split(y, choices.pick(stage, "rows", _ROWS_IN_REGISTERS, 2, 4))
    channels = stage.axes[position + 1 :]
    stage.reorder(band, x, *stage.reduce_axes, row, *channels)
    for loop in row, *channels[:-1]:
        stage.unroll(loop)
    if channels:
        stage.vectorize(channels[-1])
    return [*outer, band]


def _in_parts(
    s: Schedule, stage: Stage, summary: Summary, target: Target, choices: Choices
) -> None:
    """Threads each reduce a part. The shorter sums also round less."""
    first, *rest = stage.reduce_axes
    rows = max(int(_TERMS_PER_PART // max(min(count(summary, rest), _TERMS_PER_PART // 16), 1)), 1)
    parts, _ = stage.split(first, choices.size(stage, "part", rows))
    partial = s[s.rfactor(stage, parts)]
    partial.parallel(partial.axes[0])
    vectorize_in_chains(partial, partial.reduce_axes[-1], partial.summary, target, choices)
    stage.vectorize(stage.reduce_axes[0])
