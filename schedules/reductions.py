"""A reduction on its own: in vectors along whichever loop reads memory in order, and in blocks."""

from __future__ import annotations

import contextlib

from ..errors import ScheduleError
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from ..scheduling.summary import Summary
from ..target import Target
from .choices import Choices
from .graph import count, is_short, varying
from .loops import chain_lanes, spread, vector_axis, vectorize_in_chains, work_of

_TERMS_PER_PART = 16384
# With fewer results than this, threads must share the terms.
_ENOUGH_RESULTS = 16
_STRIP_BYTES = 2048
_ROWS_IN_REGISTERS = 8


def runs_along_memory(stage: Stage, summary: Summary) -> bool:
    """Whether vectors should hold consecutive terms, and not consecutive results."""
    results = varying(summary, stage.axes)
    if not stage.reduce_axes or (results and count(summary, stage.reduce_axes[-1:]) < 8):
        return False
    if not results or summary.in_bounds or summary.from_data:
        return not results or results[-1] in summary.in_bounds or summary.from_data
    return not any(results[-1] in read.contiguous for read in summary.reads)


def schedule_reduction(
    s: Schedule, stage: Stage, summary: Summary, target: Target, choices: Choices
) -> None:
    work, regular = work_of(stage, summary), not (summary.in_bounds or summary.from_data)
    few = count(summary, stage.axes) < _ENOUGH_RESULTS
    if regular and few and count(summary, stage.reduce_axes) > _TERMS_PER_PART:
        with contextlib.suppress(ScheduleError):  # Its bounds use each other.
            return _in_parts(s, stage, summary, target, choices)
    axes = list(stage.axes)
    if runs_along_memory(stage, summary):
        vectorize_in_chains(stage, stage.reduce_axes[-1], summary, target, choices)
    elif axes and axes[position := vector_axis(summary, axes)] not in summary.in_bounds:
        lanes, along = chain_lanes(summary, target), axes[position]
        if regular and not is_short(stage, summary) and choices.whether(stage, "blocked"):
            # A strip of results stays in cache while whole rows of terms stream past.
            item = target.vector_bytes // target.lanes(summary.dtypes[0])
            strip, along = stage.split(along, choices.size(stage, "strip", _STRIP_BYTES // item))
            *rest, k = stage.reduce_axes
            ko, ki = stage.split(k, choices.size(stage, "rows", _ROWS_IN_REGISTERS))
            vectors, lane = stage.split(along, lanes)
            stage.reorder(strip, *axes[position + 1 :], *rest, ko, vectors, ki, lane)
            axes[position:] = [strip]
        else:
            vectors, lane = stage.split(along, lanes)
            axes[position:] = [] if position else [vectors]
        stage.vectorize(lane)
    if axes:
        spread(stage, axes, work)
    return None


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
