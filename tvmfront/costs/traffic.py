"""The bytes that a group of stages moves into each cache.

Going inwards, the first loop whose body fits in a cache moves all that it touches once. The loops
around that one move it all again in each iteration.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from ..analysis.definition import Field
from .nests import Footprint, Level, Nest

# Conflicts and code leave this much of a cache for a loop's arrays.
_USABLE = 0.7
# An array of less than this share of a cache is there already.
_RESIDENT = 0.25
_LINE = 64
# What a shorter one brings in serves the next tasks too.
_SHORTEST_STREAM = 256


def footprints(nest: Nest, level: Level, packed: Container[Field]) -> dict[Field, Footprint]:
    """What one stage touches in one visit to a level."""
    box, found = nest.box(level), dict[Field, Footprint]()
    spans = [last - first + 1 for first, last in box]

    def points(axes: int) -> float:
        return math.prod([span for n, span in enumerate(spans) if axes >> n & 1])

    for array, access in zip(nest.arrays, nest.work.accesses, strict=True):
        elements, run, adjacent = 1.0, 1.0, True
        for index, extent in zip(reversed(access.indices), reversed(access.shape), strict=False):
            if adjacent and elements * extent * access.item_bytes <= _LINE:
                length = extent  # Its neighbours come with it.
            elif index.scattered:
                length = points(index.axes) * access.times
            else:
                low, high = index.over(box)
                length = high - low + 1
                if not adjacent:  # Rows that are stepped over are not loaded.
                    length = min(length, points(index.axes) * (index.high - index.low + 1))
            elements *= min(length, extent)
            run, adjacent = (elements if adjacent else run), adjacent and length > extent - 1
        if any(index.scattered for index in access.indices):
            elements = min(elements, points(access.axes) * access.times)
        runs = 1 if array in packed else elements / min(run, elements)
        whole = math.prod(access.shape) * access.item_bytes
        _include(found, array, Footprint(elements * access.item_bytes, runs, access.writes, whole))
    return found


def _include(found: dict[Field, Footprint], array: Field, part: Footprint) -> None:
    if (other := found.get(array)) is not None:
        larger = part if part.bytes > other.bytes else other
        part = (
            larger
            if larger.writes >= (part.writes or other.writes)
            else larger._replace(writes=True)
        )
    found[array] = part


class Traffic:
    def __init__(self, nests: Sequence[Nest], packed: Container[Field]) -> None:
        """The first of `nests` is at root, and the others are inside it."""
        self._root, self._packed = nests[0], packed
        self._placed, self._within = (
            defaultdict[Level, list[Nest]](list),
            defaultdict[Level, list[Nest]](list),
        )
        for nest in nests:
            for level in nest.path:
                self._within[level].append(nest)
            if nest.level is not None:
                self._placed[nest.level].append(nest)
        self._makers = {x: nest for nest in nests[1:] for x in nest.spec.definition.fields}
        self.working_set = functools.cache(self._working_set)

    def into(self, cache_bytes: float, start_bytes: float) -> float:
        """Each run of adjacent elements costs `start_bytes` more."""

        def moved(level: Level) -> float:
            nest, depth = level
            producers = sum(moved(Level(x, 0)) for x in self._placed.get(level, ()))
            inner = Level(nest, min(depth + 1, len(nest.loops)))
            if inner != level and self.working_set(inner) > cache_bytes * _USABLE:
                return producers + nest.loops[depth].trips * moved(inner)
            inside = self._within.get(inner, []) if inner != level else []
            return producers + sum(
                (part.bytes + part.runs * start_bytes) * (1 + part.writes)
                for array, part in self._touched(level, [nest, *inside]).items()
                if self._makers.get(array) not in inside
                and part.whole_bytes > cache_bytes * _RESIDENT
            )

        return moved(Level(self._root, 0))

    def streams(self, cache_bytes: float) -> float:
        """How many separate stretches its tasks take of the arrays that a cache does not hold."""
        loops = self._root.loops
        depth = next((n + 1 for n, x in enumerate(loops) if x.kind == "parallel"), 0)
        task = Level(self._root, depth)
        touched = self._touched(task, [self._root, *self._within.get(task, [])]).items()
        far = (
            x for array, x in touched if array not in self._makers and x.whole_bytes > cache_bytes
        )
        # With only one, the next task goes on where this one stops.
        return task.visits * sum(
            min(x.runs - 1, x.whole_bytes / _SHORTEST_STREAM / task.visits) for x in far
        )

    def _working_set(self, level: Level) -> float:
        inside, total = self._within.get(level, []), 0.0
        for array, part in self._touched(level, [level.nest, *inside]).items():
            if (maker := self._makers.get(array)) is not None and maker in inside and maker.level:
                part = self._of(maker, maker.level)[array]  # Its buffer is used again and again.
            total += part.bytes + part.runs * 32
        return total

    def _touched(self, level: Level, nests: Iterable[Nest]) -> dict[Field, Footprint]:
        found: dict[Field, Footprint] = {}
        for nest in nests:
            for array, part in self._of(nest, level).items():
                _include(found, array, part)
        return found

    def _of(self, nest: Nest, level: Level) -> dict[Field, Footprint]:
        if level not in nest.footprints:
            nest.footprints[level] = footprints(nest, level, self._packed)
        return nest.footprints[level]
