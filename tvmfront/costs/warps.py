"""Where a warp's threads are in a stage's loops, and so which memory one request touches."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..analysis.term import const
from ..base.arrays import Array
from ..directives.layout import Layout
from ..directives.loops import BLOCKS, THREADS, Fuse, Loop, Split
from .nests import Nest

WARP = 32
SECTOR_BYTES, VECTOR_BYTES, _LINE_BYTES = 32, 16, 128
_BANKS, _BANK_BYTES = 32, 4


class Threads:
    """How a block of `shape` shares a stage's loops. With no `bind`, it deals out the elements."""

    def __init__(self, nest: Nest, shape: Sequence[int]) -> None:
        self.nest, spec, self._count = nest, nest.spec, math.prod(shape)
        self._roots = (*spec.axes, *spec.reduce_axes)
        self._full = full_extents(nest)
        bound = {kind: loop for loop, kind in spec.kinds.items() if kind in THREADS}
        self.vector = next((x for x, kind in spec.kinds.items() if kind == "vectorize"), None)
        widest = max(access.item_bytes for access in nest.work.accesses)
        is_whole = self.vector in self._roots
        self.lanes = (
            min(self._full[self.vector], VECTOR_BYTES // widest if is_whole else VECTOR_BYTES)
            if self.vector
            else 1
        )
        # How many iterations of each loop one thread makes.
        self.trips = {
            x: nest.extents[x] if x not in spec.kinds else self._full[x]
            for x in spec.order
            if spec.kinds.get(x) not in (*BLOCKS, *THREADS)
        }
        self._digits = [(bound.get(x), n, 1) for x, n in zip(THREADS, shape, strict=True)]
        # How many elements or vectors the threads share, if it has no `bind`.
        self.dealt = 1.0
        if not bound and not spec.tensorize:
            self._deal()

    def _deal(self) -> None:
        spec, self._digits = self.nest.spec, []
        for loop in reversed(list(self.trips)):
            if not spec.is_time(loop) and (not loop._reduces or spec.definition.targets):
                step = self.lanes if loop is self.vector else 1
                self._digits.append((loop, count := math.ceil(self._full[loop] / step), step))
                self.trips[loop], self.dealt = step, self.dealt * count

    @property
    def turns(self) -> float:
        """How many times a thread goes through `trips`, each time that the stage runs."""
        return math.ceil(self.dealt / self._count) if self.nest.level else 1

    def positions(self, moved: Loop | None = None) -> list[Array]:
        """Along each axis, of each thread of the first warp; in the second iteration of `moved`."""
        rest = np.arange(min(WARP, self._count))
        at: dict[Loop, Array] = dict.fromkeys(self.nest.spec.order, rest * 0)
        for loop, count, step in self._digits:
            rest, digit = np.divmod(rest, max(count, 1))
            at |= {loop: digit * step} if loop else {}
        at |= {moved: at[moved] + 1} if moved else {}
        for each in reversed(self.nest.spec.relations):
            if isinstance(each, Fuse):
                at[each.outer], at[each.inner] = np.divmod(at[each.whole], self._full[each.inner])
            else:
                at[each.whole] = at[each.outer] * self._full[each.inner] + at[each.inner]
        return [at[root] for root in self._roots]

    @functools.cached_property
    def _first(self) -> Array:
        """A row for each thread that is not past the end of an axis."""
        rows = np.array(self.positions()).T.reshape(-1, len(self._roots))
        return rows[(rows < [self._full[root] for root in self._roots]).all(1)]

    def offsets(self, steps: Sequence[float]) -> list[int]:
        """In elements, of an access that moves by `steps` along the axes."""
        if not self._roots:
            return [0]
        # An index that jumps about is taken to land far from its neighbour's.
        finite = [step if math.isfinite(step) else 1031 for step in steps]
        return list(map(math.floor, (self._first @ finite).tolist()))

    @functools.cached_property
    def moves(self) -> dict[Loop, list[int]]:
        """For each loop that is written out, how far a step moves a thread on each axis."""
        kinds = self.nest.spec.kinds
        return {x: [int(y[0]) for y in self.positions(x)] for x in self.trips if x in kinds}


def full_extents(nest: Nest) -> dict[Loop, int]:
    """Threads and lanes are there whether or not a short tile has work for them."""
    spec = nest.spec
    full = {root: max(math.ceil(nest.extents[root]), 1) for root in (*spec.axes, *spec.reduce_axes)}
    for each in spec.relations:
        if isinstance(each, Split):
            other = math.ceil(full[each.whole] / each.factor)
            pair = (each.factor, other) if each.counts_parts else (other, each.factor)
            full[each.outer], full[each.inner] = pair
        else:
            full[each.whole] = full[each.outer] * full[each.inner]
    return full


def sectors(offsets: Sequence[int], item_bytes: int) -> float:
    """Global memory moves in whole sectors, and a part of a line costs more than its share."""
    moved, lines = (
        {x * item_bytes // size for x in offsets} for size in (SECTOR_BYTES, _LINE_BYTES)
    )
    return (len(moved) + len(lines) * _LINE_BYTES / SECTOR_BYTES) / 2


def bank_turns(offsets: Sequence[int], item_bytes: int, width: int) -> float:
    """Shared memory serves one word of each bank in a cycle, to all the threads that want it."""
    starts = {offset * item_bytes // _BANK_BYTES for offset in offsets}
    words = {x + n for x in starts for n in range(max(width * item_bytes // _BANK_BYTES, 1))}
    return max(*Counter(word % _BANKS for word in words).values(), width * item_bytes / 8)


def storage(nest: Nest) -> tuple[list[int], int]:
    """The stride of each dimension of a placed stage's part, and its elements in all."""
    lengths = tuple(max(math.ceil(nest.extents[axis]), 1) for axis in nest.spec.axes)
    if (layout := nest.spec.layout) is None:
        return [math.prod(lengths[n + 1 :]) for n in range(len(lengths))], math.prod(lengths)
    return _laid_out(layout, lengths)


def _laid_out(layout: Layout, lengths: tuple[int, ...]) -> tuple[list[int], int]:
    """It takes the layout to be linear, as padding and permuting are."""
    shape = [x.attr + 1 for x in layout([const(n - 1) for n in lengths])]
    dense = [math.prod(shape[n + 1 :]) for n in range(len(shape))]
    units = (layout([const(n == dim) for n in range(len(lengths))]) for dim in range(len(lengths)))
    return [sum(x.attr * y for x, y in zip(z, dense, strict=True)) for z in units], math.prod(shape)
