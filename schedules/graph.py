"""Which stage reads which, once inlining is settled."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from ..base import dtypes
from ..directives.loops import Loop
from ..directives.summary import Read, Summary
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage

# A reduction of no more terms than this is a stencil's window, and not a loop worth tiling.
SHORT_REDUCTION = 32
BYTES = "int8", "uint8"


class Graph:
    def __init__(self, s: Schedule) -> None:
        self.schedule, self.summaries = s, s.summaries()
        named = {stage.name: stage for stage in self.summaries}
        self.uses: dict[Stage, list[tuple[Stage, Read]]] = {x: [] for x in self.summaries}
        self._producers: dict[Stage, list[Stage]] = {x: [] for x in self.summaries}
        self._positions = {stage: n for n, stage in enumerate(self.summaries)}
        for reader, summary in self.summaries.items():
            for read in summary.reads:
                if read.stage is not None and read.stage != reader.name:
                    self.uses[named[read.stage]].append((reader, read))
                    self._producers[reader].append(named[read.stage])
        self.has_irregular_stages = any(
            x.kind == "check" or (x.inner and x.from_data) for x in self.summaries.values()
        )

    def candidates(self, group: list[Stage]) -> Iterator[Stage]:
        """Those of `producers_of` that can be given a place in the group."""
        return (x for x in self.producers_of(group) if self.can_be_placed(x) and self.can_move(x))

    def producers_of(self, group: list[Stage]) -> Iterator[Stage]:
        """Each producer that only `group` reads, consumers first. The group may grow meanwhile."""
        pending: set[Stage] = set()
        members = 0
        while True:
            pending.update(x for reader in group[members:] for x in self._producers[reader])
            members = len(group)
            if not pending:
                return
            pending.remove(stage := max(pending, key=lambda x: self._positions[x]))
            if all(reader in group for reader, _ in self.uses[stage]):
                yield stage

    def can_be_placed(self, stage: Stage) -> bool:
        """One that runs once, on constants, is best left at root."""
        kind, s = self.summaries[stage].kind, self.schedule
        is_simple_scan = kind == "scan" and not stage.inner_stages
        if not (kind in ("plain", "reduction") or is_simple_scan) or stage.is_output:
            return False
        if unpacks(stage, self.summaries[stage]):
            return False
        readers = (x for x, _ in self.uses[stage] if x.summary.dtypes)
        return (
            self.summaries[stage].inner
            or not s.is_constant(stage)
            or all(map(s.is_constant, readers))
        )

    def can_move(self, stage: Stage) -> bool:
        """A stage written inside another can leave it if it uses only that one's dimensions."""
        return not self.summaries[stage].inner or all(
            self.summaries[reader].kind in ("plain", "reduction")
            and read.uses.isdisjoint(reader.reduce_axes)
            and self.can_move(reader)
            for reader, read in self.uses[stage]
        )

    def follows_its_reader(self, stage: Stage) -> bool:
        """An inner stage is better computed whole if it is long, or would be repeated."""
        summary = self.summaries[stage]
        worth_lifting = not is_short(stage, summary) or self.is_repeated(stage)
        return summary.inner and not (worth_lifting and self.can_move(stage))

    def is_repeated(self, stage: Stage) -> bool:
        return any(
            not read.uses.issuperset(varying(self.summaries[reader], reader.axes))
            for reader, read in self.uses[stage]
        )


def count(summary: Summary, axes: Iterable[Loop]) -> float:
    """How many iterations the loops typically make together; infinity if that is not known."""
    return _product([summary.typical[axis] for axis in axes])


def count_at_most(summary: Summary, axes: Iterable[Loop]) -> float:
    """How many iterations they can make together; infinity if that is symbolic."""
    return _product([summary.extents[axis] for axis in axes])


def _product(extents: Sequence[int | None]) -> float:
    return 0 if 0 in extents else math.prod(math.inf if n is None else n for n in extents)


def fused(stage: Stage, loops: Sequence[Loop]) -> Loop:
    return stage.fuse(*loops) if len(loops) > 1 else loops[0]


def item_bytes(dtype: str) -> int:
    """In a register, where halves are float32."""
    return dtypes.itemsize(dtypes.widened(dtypes.parse(dtype)))


def varying(summary: Summary, axes: Iterable[Loop]) -> list[Loop]:
    return [axis for axis in axes if summary.extents[axis] != 1]


def is_short(stage: Stage, summary: Summary) -> bool:
    return count(summary, stage.reduce_axes) <= SHORT_REDUCTION


def unpacks(stage: Stage, summary: Summary) -> bool:
    """Whether it reduces floats that it makes from rows of bytes, which come in blocks."""
    if summary.kind != "reduction" or len(stage.reduce_axes) != 1 or summary.inner:
        return False
    if summary.in_order or summary.in_bounds or summary.from_data or stage.inner_stages:
        return False
    terms = [x for x in summary.reads if x.axes and stage.reduce_axes[0] in x.axes[-1]]
    has_bytes = any(x.dtype in BYTES for x in terms)
    return has_bytes and any(x.sharing > 1 for x in terms) and dtypes.is_float(summary.dtypes[0])


def is_one_to_one(read: Read, reader: Stage, summary: Summary) -> bool:
    """Whether each of the reader's elements, or terms, takes a different element by its axes."""
    return read.is_plain and read.uses.issuperset(
        varying(summary, (*reader.axes, *reader.reduce_axes))
    )
