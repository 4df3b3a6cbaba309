"""Reductions along rows, with what uses them. A row belongs to a block, a warp or a part of one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...base import dtypes
from ...directives.loops import Loop
from ...directives.summary import Read
from ...scheduling.stage import Stage
from ..graph import Graph, fused, varying
from .threads import (
    MOST_THREADS,
    USUAL_THREADS,
    WIDEST_ITEM,
    Setting,
    deal,
    lanes_along,
    over_blocks,
    pad_rows,
    threads_for_a_row,
)

# Of each array of which a thread keeps its part of the row in registers.
_MOST_HELD = 32
LONGEST_HELD_ROW = _MOST_HELD * MOST_THREADS
# In a larger group, inlining a stage into all its readers could multiply the code.
_SMALL_GROUP = 4


def schedule_rows(setting: Setting, graph: Graph, group: Sequence[Stage], rank: int) -> None:
    """The first `rank` axes of each stage pick a row."""
    _Rows(setting, graph, group, rank).schedule()


class _Rows:
    def __init__(self, setting: Setting, graph: Graph, group: Sequence[Stage], rank: int) -> None:
        self._setting, self._group, self._rank = setting, group, rank
        self._summaries = summaries = {x: graph.summaries[x] for x in group}
        stage, choices = group[0], setting.choices
        # The loop of each stage that its threads share.
        self._along: dict[Stage, Loop] = {}
        for member, summary in summaries.items():
            terms = () if summary.in_order else member.reduce_axes
            if loops := varying(summary, member.axes[rank:]) or terms:
                self._along[member] = loops[-1]
        length = max((setting.length(x, [y]) for x, y in self._along.items()), default=1)
        is_regular = not any(x.in_bounds or x.from_data for x in summaries.values())
        widest = min(map(self._lanes, self._along), default=1) if is_regular else 1
        self._lanes_each = choices.pick(stage, "lanes", widest if length > widest else 1, 1, widest)
        width = threads_for_a_row(length / self._lanes_each)
        threads = setting.threads(stage, "threads", min(max(width, USUAL_THREADS), MOST_THREADS))
        self._x, self._y = setting.rows_and_columns(stage, threads, width)
        rows = varying(summaries[stage], stage.axes[:rank])
        # The position of the axis whose neighbouring rows share a block.
        self._row = stage.axes.index(rows[-1]) if rows else rank - 1
        self._y = self._y if rows and is_regular else 1
        extents = {summaries[x].extents[y] for x, y in self._along.items()}
        self._columns = extents.pop() if len(extents) == 1 and is_regular else None
        self._stride = -(-(self._columns or 1) // (turn := self._x * self._lanes_each)) * turn
        self._can_hold = bool(self._columns) and self._stride <= _MOST_HELD * self._x
        states = sum(x.states + 1 for x in summaries.values())
        self._room = setting.target.shared_bytes - states * WIDEST_ITEM * threads

    def _lanes(self, member: Stage) -> int:
        summary, loop = self._summaries[member], self._along[member]
        if member.reduce_axes and loop not in member.reduce_axes:
            return 1
        # What the group itself makes is not in global memory.
        names = {x.name for x in self._group}
        outside = summary._replace(reads=tuple(x for x in summary.reads if x.stage not in names))
        writes = member is self._group[0] and not member.reduce_axes
        if not writes and not any(loop in read.uses for read in outside.reads):
            return self._setting.target.vector_bytes
        return lanes_along(outside, loop, self._setting.target, writes)

    def schedule(self) -> None:
        stage, s = self._group[0], self._setting.schedule
        wide = [x for x in self._group[1:] if self._summaries[x].kind == "plain"]
        wide = [x for x in wide if x in self._along]
        arrays = self._read_again([])
        types = [*(x for y in wide for x in self._summaries[y].dtypes), *(x.dtype for x in arrays)]
        inlined = []
        if not self._holds(types):
            is_small = len(self._group) <= _SMALL_GROUP
            inlined = [x for x in wide if is_small and not self._summaries[x].inner]
            arrays = self._read_again(inlined)
            arrays = arrays if inlined == wide and self._holds([x.dtype for x in arrays]) else {}
        for member in inlined:
            member.compute_inline()
        copies = {x: s[s.cache_read(x.tensor, "shared", y)] for x, y in arrays.items()}

        bands = self._bind(stage, self._along.get(stage), stage.axes[self._row])
        over_blocks(stage, blocks := fused(stage, [*stage.axes[: self._row], bands]))
        for member in (x for x in self._group[1:] if x not in inlined):
            member.compute_at(stage, blocks)
            self._bind(member, self._along.get(member), member.axes[self._row])
            if member in wide:
                self._pad(member, self._row, member.axes.index(self._along[member]))
        for read, copy in copies.items():
            copy.compute_at(stage, blocks)
            self._bind(copy, copy.axes[-1], copy.axes[self._row])
            self._pad(copy, self._row, len(read.indices) - 1)

    def _holds(self, types: Sequence[str]) -> bool:
        """They are planned in shared memory, and end in registers if no thread needs another's."""
        needed = sum(map(dtypes.itemsize, types)) * self._stride * self._y
        return self._can_hold and needed <= self._room

    def _bind(self, member: Stage, along: Loop | None, row: Loop) -> Loop:
        if along is not None:
            turns = deal(member, along, self._x, self._lanes_each)
            if self._can_hold:
                member.unroll(turns)
        return deal(member, row, self._y, along="y")

    def _pad(self, member: Stage, row: int, column: int) -> None:
        """A thread past the end of its row must not seem to be at the start of the next."""
        if self._can_hold and self._y > 1 and self._stride != self._columns:
            pad_rows(member, row, column, self._stride)

    def _read_again(self, inlined: Sequence[Stage]) -> dict[Read, list[Stage]]:
        """A read of each array whose rows several of the stages go through, and those stages."""
        named, found = {x.name: x for x in self._group}, defaultdict[str, list[Stage]](list)
        samples: dict[str, Read] = {}
        unsuited: set[str] = set()

        def reads(member: Stage) -> Iterator[tuple[Stage, Read]]:
            for read in self._summaries[member].reads:
                if read.stage not in named:
                    yield member, read
                elif named[read.stage] in inlined:
                    yield from reads(named[read.stage])

        for member in (x for x in self._group if x not in inlined):
            for reader, read in reads(member):
                found[read.tensor] += [member] * (member not in found[read.tensor])
                samples[read.tensor] = read
                is_row = read.indices == (*reader.axes[: self._rank], self._along.get(reader))
                if not is_row or read.shape[-1] != (self._columns or math.nan):
                    unsuited.add(read.tensor)
        if any(x not in self._group for member in self._group for x in member.inner_stages):
            return {}
        return {samples[x]: y for x, y in found.items() if len(y) > 1 and x not in unsuited}
