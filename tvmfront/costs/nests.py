"""A stage's loops and regions as numbers. The tile in the middle stands for all of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..analysis.definition import Field
from ..base import dtypes, limits
from ..base.target import Target
from ..directives.loops import BLOCKS, THREADS, Fuse, Loop, Split
from ..directives.specs import StageSpec
from .indices import Interval
from .work import Access, Work


class Level(NamedTuple):
    """The inside of the first `depth` loops of a stage."""

    nest: Nest
    depth: int

    @property
    def visits(self) -> float:
        return self.nest.runs * math.prod(x.trips for x in self.nest.loops[: self.depth])

    @property
    def path(self) -> list[Level]:
        """From the start of its group down to itself."""
        own = [Level(self.nest, depth) for depth in range(self.depth + 1)]
        return self.nest.path + own


class Footprint(NamedTuple):
    bytes: float
    # How many stretches of adjacent elements it has.
    runs: float
    writes: bool
    whole_bytes: float


class CountedLoop(NamedTuple):
    handle: Loop
    # Of a vectorized loop, these are whole vectors.
    trips: float
    kind: str
    # A bit for each axis that it runs over a part of.
    axes: int


class Nest:
    def __init__(
        self,
        spec: StageSpec,
        work: Work,
        arrays: Sequence[Field],
        readers: Sequence[Nest],
        level: Level | None,
        target: Target,
    ) -> None:
        """`arrays` are those of the accesses of `work`."""
        self.spec, self.work, self.arrays, self.level = spec, work, arrays, level
        self.path: list[Level] = level.path if level else []
        self.runs: float = level.visits if level else 1
        self._roots = (*spec.axes, *spec.reduce_axes)
        self._uses = [(x, read) for x in readers for read in x.reads_of(spec.definition.fields)]
        fused = [x.whole for x in spec.relations if isinstance(x, Fuse)]
        self._cuts_a_fused_loop = any(
            isinstance(x, Split) and x.whole in fused for x in spec.relations
        )
        self._whole = [(0.0, extent - 1) for extent in work.extents]
        self._boxes: dict[Level, list[Interval]] = {}
        # What the model has worked out for it.
        self.cycles, self.footprints = 0.0, dict[Level, dict[Field, Footprint]]()
        self._box = self.box(level) if level else self._whole
        lengths = [last - first + 1 for first, last in self._box]
        self.slides = level is not None and spec.store is not None and self._slide(level, lengths)
        self.extents = _extents(spec, dict(zip(self._roots, lengths, strict=True)))
        kinds = {x: "parallel" if kind in BLOCKS else kind for x, kind in spec.kinds.items()}
        if spec.placement == "auto" and not kinds and not spec.relations:
            wide = [axis for axis in spec.axes if self.extents[axis] > 1]
            kinds = dict.fromkeys(wide[-1:], "vectorize")
        self.vector = next((x for x, kind in kinds.items() if kind == "vectorize"), None)
        self.lanes = self._lanes(self.extents[self.vector], target) if self.vector else 1
        bits = {root: 1 << n for n, root in enumerate(self._roots)}
        self.loops = [
            CountedLoop(
                x,
                math.ceil(self.extents[x] / self.lanes) if x is self.vector else self.extents[x],
                kinds.get(x, "serial"),
                sum(bits.get(root, 0) for root in set(x._roots)),
            )
            for x in spec.order
        ]

    def reads_of(self, fields: Sequence[Field]) -> list[Access]:
        pairs = zip(self.arrays, self.work.accesses, strict=True)
        return [access for array, access in pairs if array in fields and not access.writes]

    def box(self, level: Level) -> list[Interval]:
        """What each of its axes covers in one visit to a level that it is in, or one of its own."""
        if level not in self._boxes:
            own = level.nest is self
            self._boxes[level] = self._inside(level.depth) if own else self._needed(level)
        return self._boxes[level]

    def bounds(self, level: Level) -> list[Interval]:
        """Its `box` as the planner finds it, for whom a part of a fused loop takes whole rows."""
        is_cut = level.nest is self and self._cuts_a_fused_loop
        return self._inside(level.depth, whole_rows=True) if is_cut else self.box(level)

    def overlaps(self, level: Level) -> bool:
        """Whether each iteration at `level` needs much that the one before did."""
        return self._slide(level, [last - first + 1 for first, last in self.box(level)])

    def step(self, access: Access, loop: Loop) -> float:
        """By how many elements an iteration of `loop` moves the access."""
        steps = dict(zip(self._roots, access.steps, strict=True))
        for each in self.spec.relations:
            if isinstance(each, Split):
                steps[each.inner] = steps[each.whole]
                steps[each.outer] = steps[each.whole] * math.ceil(self.extents[each.inner])
            elif self.extents[each.inner] <= 1:
                steps[each.whole] = steps[each.outer]
            else:
                row = steps[each.inner] * self.extents[each.inner]
                adjacent = self.extents[each.outer] <= 1 or steps[each.outer] == row
                steps[each.whole] = steps[each.inner] if adjacent else math.inf
        return steps[loop]

    def _needed(self, level: Level) -> list[Interval]:
        definition, box = self.spec.definition, list(self._whole)
        if definition.targets is not None or not self._uses:
            return box
        for dim in range(len(self.spec.axes)):
            indices = [(reader, read.indices[dim]) for reader, read in self._uses]
            whole = dim == definition.time or dim in definition.coupled
            if not whole and not any(index.anywhere for _, index in indices):
                ends = [index.over(reader.bounds(level)) for reader, index in indices]
                first, last = min(x[0] for x in ends), max(x[1] for x in ends)
                if last - first < box[dim][1]:
                    box[dim] = first, last
        return box

    def _slide(self, level: Level, lengths: list[float]) -> bool:
        """Leaves in `lengths` only what is new in each iteration, if that is less."""
        if not level.depth or self.spec.definition.time is not None:
            return False
        swept = [b - a + 1 for a, b in self.box(Level(level.nest, level.depth - 1))]
        dim, *others = [n for n, length in enumerate(lengths) if swept[n] > length] or [0]
        if others or not self.spec.axes or any(x.indices[dim].turns for _, x in self._uses):
            return False
        new = swept[dim] / max(level.nest.loops[level.depth - 1].trips, 1)
        overlaps, lengths[dim] = new < lengths[dim] * 0.99, min(new, lengths[dim])
        return overlaps

    def _inside(self, depth: int, whole_rows: bool = False) -> list[Interval]:
        # What is placed in a GPU's thread is counted for all those of its block.
        spans = {
            x.handle: 1.0 if n < depth and x.kind not in THREADS else self.extents[x.handle]
            for n, x in enumerate(self.loops)
        }
        if self.vector is not None:
            lanes = min(self.lanes, self.extents[self.vector])
            spans[self.vector] = max(spans[self.vector], lanes)
        for each in reversed(self.spec.relations):
            inner = self.extents[each.inner]
            if isinstance(each, Fuse) and whole_rows and spans[each.whole] > 1:
                spans[each.inner] = inner
                spans[each.outer] = min(spans[each.whole] / inner + 1, self.extents[each.outer])
            elif isinstance(each, Fuse):
                spans[each.inner] = min(spans[each.whole], inner)
                spans[each.outer] = spans[each.whole] / inner
            else:
                spans[each.whole] = (max(spans[each.outer], 1) - 1) * inner + spans[each.inner]
        middles = [(first + last) / 2 for first, last in self._box]
        halves = [max(spans[root] - 1, 0) / 2 for root in self._roots]
        return [(x - half, x + half) for x, half in zip(middles, halves, strict=True)]

    def _lanes(self, extent: float, target: Target) -> int:
        widths = [dtypes.itemsize(dtypes.widened(array.dtype)) for array in self.arrays]
        lanes = min(target.vector_bytes // min(widths), 4 * target.vector_bytes // max(widths))
        factors = (
            x.factor for x in self.spec.relations if isinstance(x, Split) and x.inner is self.vector
        )
        bound = min(next(factors, math.ceil(extent)), math.ceil(extent / lanes) * lanes)
        whole = (
            bound <= limits.MAX_VECTOR_LANES and bound % min(lanes, target.vector_bytes // 4) == 0
        )
        return max(bound, 1) if bound <= lanes or whole else lanes


def _extents(spec: StageSpec, roots: Mapping[Loop, float]) -> dict[Loop, float]:
    """On average, so a short last tile shortens the others."""
    extents = dict(roots)
    for each in spec.relations:
        if isinstance(each, Fuse):
            extents[each.whole] = extents[each.outer] * extents[each.inner]
        else:
            whole = extents[each.whole]
            parts = each.factor if each.counts_parts else math.ceil(whole / each.factor)
            extents[each.outer], extents[each.inner] = parts, whole / parts
    return extents
