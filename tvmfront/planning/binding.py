"""Which loops are spread over a GPU's blocks and threads, when a stage has no `bind`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..analysis.bounds import Range
from ..analysis.definition import Definition
from ..analysis.term import ONE, Term
from ..base import dtypes
from ..base.target import Target
from ..directives.loops import BLOCKS, TEAM, THREADS, Fuse, Loop, Relation, Split
from ..directives.summary import summarize

_BLOCK_THREADS = 256
_THREADS_ALONG_A_ROW = 64
# A shorter row is within a cache line or two, so one thread reads it just as well.
_SHORTEST_SHARED_ROW = 32


class DefaultBinding:
    """A new `order` of loops, with the `relations` and `kinds` that it adds.

    The loops that are free to run in any order are fused, so that neighbouring threads take
    neighbouring elements.
    """

    def __init__(
        self,
        definition: Definition,
        ranges: Mapping[Loop, Range],
        extents: Mapping[Loop, Term],
        kinds: Mapping[Loop, str],
        order: Sequence[Loop],
        steps: Sequence[Loop],
        target: Target,
    ) -> None:
        """`steps` are a scan's time loops."""
        self._definition, self._ranges, self._extents = definition, ranges, extents
        self._threads = min(_BLOCK_THREADS, target.max_threads, target.max_block[0])
        self._rows_limit = target.max_block[1]
        self.relations: list[Relation] = []
        self.kinds: dict[Loop, str] = {}
        # For each of the old loops, the innermost new one that runs over it.
        self.successors = {loop: loop for loop in order}
        marked = {loop for loop, kind in kinds.items() if kind in ("unroll", "vectorize")}
        self.spread = [
            loop
            for loop in order
            if loop not in marked and loop not in steps and self._is_free(loop, target)
        ]
        self._before = list(steps) if definition.coupled else []
        self._after = [x for x in order if x not in self.spread and x not in self._before]
        self._unmarked = not marked

    def over_grid(self) -> list[Loop]:
        along = self._threads_along_a_row()
        rows = min(self._threads // along, self._rows_limit) if along > 1 else self._threads
        grid: list[Loop] = []
        if self.spread:
            grid += self._split(self._fused(), rows)
            self.kinds |= {grid[0]: BLOCKS[0], grid[1]: THREADS[along > 1]}
            self.successors |= dict.fromkeys(self.spread, grid[1])
        if along > 1:
            row = self._after.pop()
            self._after += self._split(row, along)
            self.kinds[self._after[-1]], self.successors[row] = THREADS[0], self._after[-1]
        return [*self._before, *grid, *self._after]

    def over_team(self) -> list[Loop]:
        """For a stage inside a kernel, which all the block's threads compute together."""
        if all(self._extents[loop] is ONE for loop in self.spread) and self._has_long_row():
            self.kinds[self._after[-1]] = TEAM
            return [*self.spread, *self._after]
        if not self.spread:
            return [*self._before, *self._after]
        fused = self._fused()
        self.kinds[fused] = TEAM
        self.successors |= dict.fromkeys(self.spread, fused)
        return [*self._before, fused, *self._after]

    def _is_free(self, loop: Loop, target: Target) -> bool:
        definition, extent = self._definition, self._extents[loop]
        if not loop._reduces:
            return True
        if extent.reads or any(each.var in extent.free for each in self._ranges.values()):
            return False
        if definition.reducer is None:  # It only checks indices.
            return True
        wide = dtypes.bits(definition.reducer.left[0].dtype) == 64
        return definition.targets is not None and (not wide or "atomics64" in target.features)

    def _has_long_row(self) -> bool:
        if self._definition.reducer is None or self._definition.targets is not None:
            return False
        if self._definition.reducer.laws.in_order:
            return False
        if not (self._after and self._unmarked and self._after[-1]._reduces):
            return False
        return self._extents[self._after[-1]].high >= _SHORTEST_SHARED_ROW

    def _threads_along_a_row(self) -> int:
        """More than 1 for a reduction that reads along memory."""
        if not self._has_long_row():
            return 1
        row = self._after[-1]
        across = [loop for loop in self.spread if self._extents[loop] is not ONE]
        if not across:
            return self._threads
        reads = summarize(self._definition, self._ranges, lambda field: None).reads
        if any(across[-1]._roots[-1] in read.contiguous for read in reads):
            return 1
        along = any(row._roots[-1] in read.contiguous for read in reads)
        return min(_THREADS_ALONG_A_ROW, self._threads) if along else 1

    def _fused(self) -> Loop:
        fused = self.spread[0]
        for loop in self.spread[1:]:
            reduces, roots = fused._reduces or loop._reduces, (*fused._roots, *loop._roots)
            self.relations.append(Fuse(Loop(f"{fused}.{loop}", reduces, roots), fused, loop))
            fused = self.relations[-1].whole
        return fused

    def _split(self, loop: Loop, factor: int) -> list[Loop]:
        outer, inner = (Loop(f"{loop}.{x}", loop._reduces, loop._roots) for x in ("outer", "inner"))
        self.relations.append(Split(loop, outer, inner, factor))
        return [outer, inner]
