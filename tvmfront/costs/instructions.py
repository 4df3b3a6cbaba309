"""The cycles that a stage's instructions take on one core, with all that it reads in L1."""

from __future__ import annotations

import math
from collections.abc import Container

from ..analysis.definition import Field
from ..base.instructions import INSTRUCTIONS, MATRIX_SIDE, MATRIX_TILE
from ..base.target import Target
from .nests import Nest
from .work import Access

# In cycles, for one register's worth.
OPERATION, LOAD, STORE, _BROADCAST, _SHUFFLE = 0.4, 0.6, 1.0, 0.3, 0.5
# For each lane that is loaded or stored on its own.
_LANE = 1.3
_LATENCY, _DIVISION = 4, 2
_ITERATION, _LOOP, _VECTOR_LOOP, _STAGE = 0.4, 3, 8, 24
# Vectors at a border take a slow path, as long as this many others.
_BORDER = 3
_WIDEST_INTERLEAVING = 8
# A tile's four matrix instructions, and moving its totals in and out. From Intel's tables.
_MATRIX_STEP, _MATRIX_TOTALS = 64, 300


def cycles_of(nest: Nest, packed: Container[Field], target: Target) -> float:
    """`packed` arrays have a layout, which is taken to suit their readers."""
    if _runs_on_matrices(nest, packed, target):
        *outer, words, _, _ = nest.loops
        each = _MATRIX_TOTALS + _MATRIX_STEP * math.ceil(words.trips / MATRIX_SIDE)
        return nest.runs * math.prod(x.trips for x in outer) * each
    counter = _Counter(nest, target)
    total = sum(
        counter.times(axes) * counter.registers(axes, item) * instructions * OPERATION
        for axes, item, instructions in nest.work.operations
    )
    for array, access in zip(nest.arrays, nest.work.accesses, strict=True):
        total += counter.of_access(access, array in packed)
    total = max(total, counter.waiting())
    if nest.work.borders & counter.along:
        total *= 1 + _BORDER / (counter.vectors + 1)
    return nest.runs * (total + counter.overhead())


def _runs_on_matrices(nest: Nest, packed: Container[Field], target: Target) -> bool:
    """Whether its loops have the form that the pass `use_matrix_tiles` looks for."""
    if not (nest.work.dot and INSTRUCTIONS[nest.work.dot].matrix_on(target)):
        return False
    if [x.kind for x in nest.loops[-3:]] != ["serial", "serial", "vectorize"]:
        return False
    words, rows, columns = nest.loops[-3:]
    reads = zip(nest.arrays, nest.work.accesses, strict=True)
    return max(rows.trips, nest.lanes * columns.trips) <= MATRIX_TILE and all(
        array in packed or nest.step(x, (columns if x.axes & columns.axes else words).handle) == 1
        for array, x in reads
        if x.axes & words.axes
    )


def least_cycles(nest: Nest, target: Target) -> float:
    """In full vectors that lie along memory, with no loop to keep up."""
    extents = [nest.extents[axis] for axis in (*nest.spec.axes, *nest.spec.reduce_axes)]
    parts = [(x.axes, x.item_bytes * x.instructions * OPERATION) for x in nest.work.operations]
    parts += [(x.axes, x.item_bytes * x.times * LOAD) for x in nest.work.accesses]
    total = sum(cost * math.prod(extents[: axes.bit_length()]) for axes, cost in parts)
    return nest.runs * total / target.vector_bytes


def relative_load(access: Access, axis: int, lanes: int) -> float:
    """What reading a vector along `axis` costs, beside reading neighbouring elements."""
    slopes = [abs(k) for index in access.indices for each, k in index.slopes if each == axis]
    step = math.inf if math.isinf(access.steps[axis]) else max(slopes, default=1)
    return _of_vector(step, 1, lanes, False) / LOAD


def _of_vector(step: float, registers: int, lanes: int, writes: bool) -> float:
    whole = STORE if writes else LOAD
    if step == 0 and not writes:
        return _BROADCAST
    if step in (0, 1):
        return registers * whole
    if abs(step) <= _WIDEST_INTERLEAVING and step == int(step):
        return registers * (whole + abs(step) * _SHUFFLE)
    return lanes * _LANE * (1.5 if writes else 1)


class _Counter:
    """Everything is for one run of the stage."""

    def __init__(self, nest: Nest, target: Target) -> None:
        self._nest, self._target = nest, target
        vector = next((x for x in nest.loops if x.handle is nest.vector), None)
        self.along = vector.axes if vector else 0
        self.vectors = vector.trips if vector else 1.0
        # The loops that are left once the others have been written out.
        self._rolled = [x.kind != "unroll" and (x.trips > 1 or x.trips < 1) for x in nest.loops]
        self._every = (1 << len(nest.work.extents)) - 1
        self._terms = self._every >> len(nest.spec.axes) << len(nest.spec.axes)

    def times(self, axes: int) -> float:
        """How often something that depends on `axes` runs, once it is hoisted out of the rest."""
        total, inside = 1.0, False
        for loop, rolled in zip(reversed(self._nest.loops), reversed(self._rolled), strict=True):
            used = bool(loop.axes & axes)
            inside = inside or (used and rolled)
            total *= loop.trips if used or inside else 1
        return total

    def registers(self, axes: int, item_bytes: int) -> int:
        lanes = self._nest.lanes if axes & self.along else 1
        return math.ceil(lanes * item_bytes / self._target.vector_bytes)

    def of_access(self, access: Access, packed: bool) -> float:
        nest, is_scatter = self._nest, self._nest.spec.definition.targets is not None
        registers = self.registers(access.axes, access.item_bytes)
        step = 0.0
        if nest.vector is not None and access.axes & self.along and nest.lanes > 1:
            step = 1 if packed else nest.step(access, nest.vector)
        each = _of_vector(step, registers, nest.lanes, access.writes)
        if each > registers * 4 * _SHUFFLE + STORE and self._is_transposed(access):
            each = registers * (LOAD + math.log2(nest.lanes) * _SHUFFLE)
        if not access.writes:
            return self.times(access.axes) * access.times * each
        times = self.times(self._every if is_scatter else access.axes)
        if is_scatter or times > self._results():  # Totals are loaded again.
            each += registers * LOAD
        if self.along & self._terms:  # The lanes are combined.
            each += (_SHUFFLE + nest.work.combining * OPERATION * 2) * math.log2(max(nest.lanes, 2))
        if self._totals(access) > self._target.vector_registers:
            times = self.times(self._every)
        return times * each

    def waiting(self) -> float:
        """The least that it can take, if each iteration needs the result of the one before."""
        spec = self._nest.spec
        last = next(
            (x for x, y in zip(self._nest.loops[::-1], self._rolled[::-1], strict=True) if y), None
        )
        if last is None or not (last.handle._reduces or spec.is_time(last.handle)):
            return 0
        position = self._nest.loops.index(last)
        # A processor starts on the next run of a short loop before it has finished this one.
        overlap = min(last.trips / 32, 1)
        return math.prod(x.trips for x in self._nest.loops[: position + 1]) * _LATENCY * overlap

    def overhead(self) -> float:
        total, entries = float(_STAGE), 1.0
        for loop, rolled in zip(self._nest.loops, self._rolled, strict=True):
            if rolled:
                start = _VECTOR_LOOP if loop.handle is self._nest.vector else _LOOP
                # A fused loop finds its position with a division.
                divisions = (len(loop.handle._roots) - 1) * (loop.handle is not self._nest.vector)
                total += entries * (start + loop.trips * (_ITERATION + _DIVISION * divisions))
            entries *= loop.trips
        return total

    def _results(self) -> float:
        return math.prod(x.trips for x in self._nest.loops if not x.handle._reduces)

    def _totals(self, access: Access) -> float:
        """How many registers the innermost accumulator takes."""
        loops = self._nest.loops
        first = next((n for n, x in enumerate(loops) if x.handle._reduces), len(loops))
        unrolled = (x.trips for x in loops[first:] if x.kind == "unroll" and not x.handle._reduces)
        return math.prod(unrolled) * self.registers(self._every, access.item_bytes)

    def _is_transposed(self, access: Access) -> bool:
        """Whether an unrolled loop reads along memory, so that a square turns in registers."""
        nest = self._nest
        steps = (x.handle for x in nest.loops if nest.spec.is_time(x.handle))
        if any(0 < abs(nest.step(access, x)) <= _WIDEST_INTERLEAVING for x in steps):
            return True  # The compiler unrolls a scan's steps for that.
        squares = (x for x in nest.loops if x.kind == "unroll" and x.trips > nest.lanes - 1)
        return not access.writes and any(nest.step(access, x.handle) == 1 for x in squares)
