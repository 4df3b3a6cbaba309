"""Writes out the reductions over small windows, which then run as other stencils do."""

from __future__ import annotations

from ..base import dtypes
from ..directives.summary import Summary
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from .choices import Choices
from .forms import contraction_in
from .graph import count, count_at_most, is_one_to_one
from .loops import vector_axis

_MOST_TERMS, _MOST_FLOATS = 49, 25
_FEW_TERMS, _MANY_RESULTS = 4, 64
# Of all the terms together, in instructions.
_LARGEST_BODY = 600


def unroll_channel_sums(s: Schedule, choices: Choices) -> None:
    """A reduction over a few channels or coordinates can then be inlined like any other stage."""
    for stage in s.stages:
        summary = stage.summary
        if summary.kind != "reduction" or stage.inner_stages or summary.in_bounds:
            continue
        is_tiny = 0 < count_at_most(summary, stage.reduce_axes) <= _FEW_TERMS
        if is_tiny and not summary.inner and not contraction_in(stage, summary):
            if count(summary, stage.axes) >= _MANY_RESULTS and choices.whether(
                stage, "unroll_reduction"
            ):
                stage.unroll_reduction()


def unroll_windows(s: Schedule, choices: Choices) -> None:
    """Their borders are then as narrow as the window, and their integers as narrow as the sums."""
    if not any(stage.summary.kind == "reduction" for stage in s.stages):
        return
    summaries = s.summaries()
    for stage, summary in summaries.items():
        if not _is_a_small_window(stage, summary):
            continue
        if choices.whether(stage, "unroll_reduction", not _would_wait(stage, summary)):
            stage.unroll_reduction()
            uses = [(x, y) for x in summaries for y in summaries[x].reads if y.stage == stage.name]
            if len(uses) == 1 and not stage.is_output:
                ((reader, read),) = uses
                own = summaries[reader]
                if own.kind == "plain" and is_one_to_one(read, reader, own):
                    stage.compute_inline()


def _would_wait(stage: Stage, summary: Summary) -> bool:
    """A long sum of floats waits on itself, unless several channels are summed side by side."""
    is_long = count_at_most(summary, stage.reduce_axes) > _MOST_FLOATS
    has_channels = vector_axis(summary, stage.axes) < len(stage.axes) - 1
    return is_long and dtypes.is_float(summary.dtypes[0]) and not has_channels


def _is_a_small_window(stage: Stage, summary: Summary) -> bool:
    """Whether it slides along the axis that the vectors will lie along."""
    if summary.kind != "reduction" or stage.inner_stages or not stage.axes:
        return False
    terms = count_at_most(summary, stage.reduce_axes)
    if not 0 < terms <= _MOST_TERMS or terms * (summary.cost + len(summary.reads)) > _LARGEST_BODY:
        return False
    position = vector_axis(summary, stage.axes)
    column, has_channels = stage.axes[position], position < len(stage.axes) - 1
    slides = any(
        column in used and not used.isdisjoint(stage.reduce_axes)
        for read in summary.reads
        if read.nearby and (has_channels or column in read.contiguous)
        for used in read.axes
    )
    return slides and not summary.in_bounds and not contraction_in(stage, summary)
