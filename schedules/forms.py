"""Recognises contractions by how their reads use the loops."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from ..directives.loops import Loop
from ..directives.summary import Read, Summary
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from .graph import Graph, count, is_one_to_one, varying

_FEWEST_COLUMNS = 4
_FEWEST_TERMS = 4
# A packed copy has up to two more dimensions.
_MOST_PACKED_DIMENSIONS = 12


class Contraction(NamedTuple):
    stage: Stage
    summary: Summary
    # Some operand is the same for all the rows, and another for all the columns.
    rows: Loop
    columns: Loop
    # The reduction's loops, with the longest last.
    depths: list[Loop]
    # The reads that vary along the columns, and those of them that a packed copy could serve.
    right: list[Read]
    packable: list[Read]
    # A read by rows and depth alone that a small copy could serve.
    near: Read | None

    def copy(self, s: Schedule, read: Read, scope: str) -> Stage:
        """A cache for one operand, even if the other is the same tensor."""
        both = sum(x.tensor == read.tensor for x in _written(self.stage)) > 1
        along = self.columns if self.columns in read.uses else self.rows
        return s[s.cache_read(read.tensor, scope, [self.stage], along if both else None)]


def contraction_in(stage: Stage, summary: Summary, any_size: bool = False) -> Contraction | None:
    if summary.kind != "reduction" or summary.in_bounds or summary.from_data or summary.states != 1:
        return None
    if summary.in_order:
        return None
    if not stage.reduce_axes or (
        not any_size and count(summary, stage.reduce_axes) < _FEWEST_TERMS
    ):
        return None
    axes = list(stage.axes) if any_size else varying(summary, stage.axes)
    for j in reversed(axes):
        wide = any_size or count(summary, [j]) >= _FEWEST_COLUMNS
        for i in reversed([axis for axis in axes if axis is not j and wide]):
            if form := with_axes(stage, summary, i, j):
                return form
    return None


def epilogue_of(graph: Graph, stage: Stage) -> tuple[Contraction, tuple[Loop | None, ...]] | None:
    """A contraction that only `stage` reads, once for each element; and the axes that it uses."""
    summary = graph.summaries[stage]
    for producer in graph.candidates([stage]) if summary.kind == "plain" else ():
        (_, read), *others = graph.uses[producer]
        form = contraction_in(producer, graph.summaries[producer])
        if form and not others and is_one_to_one(read, stage, summary):
            used = {x for x, i in zip(producer.axes, read.indices, strict=True) if i}
            if {form.rows, form.columns} <= used:
                return form, read.indices
    return None


def with_axes(stage: Stage, summary: Summary, i: Loop, j: Loop) -> Contraction | None:
    """The contraction that has these as its rows and its columns, if there is one."""
    right = [read for read in summary.reads if j in read.uses]
    left = [read for read in summary.reads if i in read.uses and j not in read.uses]
    if not left or all(i in read.uses for read in right):
        return None
    # What is the same for every term is not worth a copy.
    fixed = [x for x in right if x.uses.isdisjoint(stage.reduce_axes)]
    right = [x for x in right if x not in fixed] or right
    own = (x for x in _alone_along(stage, j) if x not in fixed or x in right)
    packable = [x for x in own if i not in x.uses and _can_pack(x, j)]
    rows_alone = (x for x in _alone_along(stage, i) if {i, *stage.reduce_axes} <= {*x.indices})
    near = next((x for x in rows_alone if j not in x.uses and x.is_plain), None)
    return Contraction(stage, summary, i, j, _depths(stage, summary), right, packable, near)


def _written(stage: Stage) -> list[Read]:
    """The reads that `cache_read` sees: those from before anything is inlined."""
    return [read for each in (stage, *stage.inner_stages) for read in each.summary.reads]


def _alone_along(stage: Stage, axis: Loop) -> list[Read]:
    """The reads along `axis` that can have a copy to themselves."""
    own = [read for read in stage.summary.reads if axis in read.uses]
    inner = [read for each in stage.inner_stages for read in each.summary.reads]
    times = Counter(read.tensor for read in own + inner)
    return [read for read in own if times[read.tensor] == 1 and read.nearby]


def _can_pack(read: Read, columns: Loop) -> bool:
    once = columns in read.indices and sum(columns in used for used in read.axes) == 1
    return once and len(read.axes) <= _MOST_PACKED_DIMENSIONS


def _depths(stage: Stage, summary: Summary) -> list[Loop]:
    longest = max(reversed(stage.reduce_axes), key=lambda k: count(summary, [k]))
    return [*(k for k in stage.reduce_axes if k is not longest), longest]
