"""How long a launch takes on a GPU: the longest of what its warps ask of each part of the device.

The device is a large one, since a schedule that fills it fills a smaller one too. Its figures are
from NVIDIA's documents on the H100, and none has been checked by measuring.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..analysis.definition import Field
from ..directives.loops import BLOCKS, THREADS, Fuse, Loop
from ..directives.micro_kernels import WGMMA
from .nests import Nest
from .warpgroups import product_cycles
from .warps import (
    SECTOR_BYTES,
    VECTOR_BYTES,
    WARP,
    Threads,
    bank_turns,
    full_extents,
    sectors,
    storage,
)
from .work import Access

MULTIPROCESSORS = 132
# What one of them holds, and how many warps start an instruction in a cycle.
_BLOCKS, _THREADS, _REGISTERS, _SHARED_BYTES, _ISSUED = 32, 2048, 65536, 228 << 10, 4
_MOST_REGISTERS, _OTHER_REGISTERS = 255, 32
_DEFAULT_THREADS = 256
_MEMORY_BYTES_A_CYCLE = 1700
# In cycles: starting a launch and a block, and waiting for memory, a barrier and a shuffle.
_LAUNCH, _NEW_BLOCK, _MEMORY, _BARRIER, _SHUFFLE = 3000, 30, 600, 40, 25
# In instructions: a thread's start, and a division by a size.
_NEW_THREAD, _DIVISION = 20, 24
# Tensor cores multiply two squares of this side in this many cycles, and load one in as many.
_SIDE, _SQUARE_CYCLES = 16, 4
_LOADS_IN_FLIGHT = 4
# Of the other limits, the share that the longest does not hide.
_EXPOSED = 0.2
# A multiprocessor with just one block has nothing to do whenever that one waits.
_LONELY = 1.25


class Launch(NamedTuple):
    cycles: float
    blocks: float
    threads: int
    # How many blocks a multiprocessor has room for, and the registers of each thread.
    resident: int
    registers: int
    # In cycles, by what would set that limit.
    limits: dict[str, float]


def launch_of(nests: Sequence[Nest]) -> Launch:
    """Of a stage at root, and those that are placed in it."""
    if nests[0].spec.tensorize and nests[0].spec.tensorize[1] == WGMMA:
        return _on_warpgroups(nests[0])
    root, shape = nests[0], _block_shape(nests)
    threads, block = math.prod(shape), _Block(nests, shape)
    blocks = math.prod(n for x, n in full_extents(root).items() if root.spec.kinds.get(x) in BLOCKS)
    blocks *= math.ceil(block.threads[root].dealt / threads)
    registers = _OTHER_REGISTERS + math.ceil(block.registers)
    spills = max(registers / _MOST_REGISTERS, 1) ** 4
    room = (
        _THREADS / threads,
        _REGISTERS / (threads * registers),
        _SHARED_BYTES / (block.shared + 1),
    )
    resident = max(int(min(_BLOCKS, *room)), 1)
    each = math.ceil(blocks / MULTIPROCESSORS)
    warps = each * math.ceil(threads / WARP)
    touched = min(
        sum(block.arrays.values()), blocks * threads / WARP * block.sectors * SECTOR_BYTES
    )
    limits = {
        "instructions": warps * (block.instructions + _NEW_THREAD) * spills / _ISSUED,
        "tensor cores": warps * block.squares * _SQUARE_CYCLES,
        "shared memory": warps * block.bank_turns,
        "sectors": warps * block.sectors,
        "memory": touched / _MEMORY_BYTES_A_CYCLE,
        "waiting": math.ceil(each / resident) * (block.waiting + block.instructions)
        + each * _NEW_BLOCK,
    }
    longest = max(limits.values())
    cycles = longest + _EXPOSED * (sum(limits.values()) - longest)
    cycles *= _LONELY if blocks < 2 * MULTIPROCESSORS else 1
    return Launch(_LAUNCH + cycles, blocks, threads, resident, registers, limits)


def _on_warpgroups(nest: Nest) -> Launch:
    full, (*outside, rows, columns, terms) = full_extents(nest), nest.spec.order
    blocks = math.prod(full[x] for x in outside if nest.spec.kinds.get(x) in BLOCKS)
    height, width = full[rows], full[columns]
    sides = [nest.extents[x._roots[0]] for x in (rows, columns)]
    tiles = math.prod(nest.extents[x] for x in nest.spec.axes) / max(math.prod(sides), 1)
    tiles *= math.ceil(sides[0] / height) * math.ceil(sides[1] / width)
    cycles = product_cycles(tiles, (height, width), full[terms], min(blocks, MULTIPROCESSORS))
    touched = sum(math.prod(x.shape) * x.item_bytes for x in nest.work.accesses)
    limits = {"instructions": 0, "tensor cores": cycles, "memory": touched / _MEMORY_BYTES_A_CYCLE}
    registers = _OTHER_REGISTERS + width // 2
    return Launch(_LAUNCH + max(limits.values()), blocks, 128 + 2 * height, 1, registers, limits)


def _block_shape(nests: Sequence[Nest]) -> list[int]:
    shape = dict.fromkeys(THREADS, 1)
    for nest in nests:
        full = full_extents(nest)
        for loop, kind in nest.spec.kinds.items():
            shape |= {kind: max(shape[kind], full[loop])} if kind in shape else {}
        shape |= {THREADS[0]: WARP} if nest.spec.tensorize else {}
    is_bound = any(kind in (*BLOCKS, *THREADS) for kind in nests[0].spec.kinds.values())
    return list(shape.values()) if is_bound else [_DEFAULT_THREADS, 1, 1]


class _Block:
    """Adds up what each warp of a block does."""

    def __init__(self, nests: Sequence[Nest], shape: Sequence[int]) -> None:
        self.threads = {nest: Threads(nest, shape) for nest in nests}
        self.instructions = self.squares = self.bank_turns = self.sectors = self.waiting = 0.0
        self.registers = self.shared = 0.0
        # The bytes of each array in global memory.
        self.arrays: dict[Field, float] = {}
        self._strides: dict[Field, list[int]] = {}
        self._own: set[Field] = set()
        for nest in nests[1:]:
            strides, elements = storage(nest)
            for field, access in zip(nest.spec.definition.fields, nest.work.accesses, strict=False):
                self._strides[field] = strides
                self.shared += elements * access.item_bytes * self._stages(nest)
                self._own.update([field] * (nest.spec.scope == "local"))
        for nest in nests:
            self._add(nest, self.threads[nest])

    def _stages(self, nest: Nest) -> int:
        """Of the pipeline that it is computed in."""
        host, depth = nest.level or (nest, 0)
        return host.spec.pipelines.get(host.spec.order[depth - 1], 1) if depth else 1

    def _visits(self, nest: Nest) -> float:
        if nest.level is None:
            return 1
        host, depth = nest.level
        outside = (self.threads[host].trips.get(x, 1) for x in host.spec.order[:depth])
        return self._visits(host) * self.threads[host].turns * math.prod(outside)

    def _add(self, nest: Nest, threads: Threads) -> None:
        spec, visits = nest.spec, self._visits(nest)
        runs, tile = visits * threads.turns, [x for x in threads.moves if not x._reduces]
        elements = math.prod(threads.trips[x] for x in tile)
        if spec.tensorize:
            self.squares += runs * math.prod(threads.trips.values()) / _SIDE**3
            self.registers = max(self.registers, 1.5 * elements * _SIDE**2 / WARP)
        else:
            for each in nest.work.operations:
                slower = max(each.item_bytes // 4, 1)
                self.instructions += (
                    runs * self._times(threads, each.axes) * each.instructions * slower
                )
            self.instructions += runs * self._divisions(nest, threads) * _DIVISION
            words = sum(x.item_bytes for x in nest.work.accesses if x.writes) / 4
            self.registers = max(self.registers, 1.5 * elements * max(words, 1))
        reads_global = False
        for array, access in zip(nest.arrays, nest.work.accesses, strict=True):
            if array not in self._own:
                self._access(threads, array, access, runs)
                reads_global |= not access.writes and array not in self._strides
        serial = math.prod(n for x, n in threads.trips.items() if x not in spec.kinds)
        round_trips = visits * math.ceil(threads.turns * serial / _LOADS_IN_FLIGHT) * reads_global
        self.waiting += round_trips * _MEMORY / self._stages(nest) ** 2 + visits * _BARRIER * bool(
            nest.level
        )
        sharing = [x for x, kind in spec.kinds.items() if x._reduces and kind in THREADS]
        if count := math.prod(full_extents(nest)[x] for x in sharing) * bool(sharing):
            steps = visits * elements * math.log2(count)
            self.instructions += steps * (2 + nest.work.combining)
            self.waiting += steps * _SHUFFLE + visits * elements * 2 * _BARRIER * (count > WARP)

    def _times(self, threads: Threads, axes: int, writes: bool = False) -> float:
        """How often a thread evaluates what depends on `axes`. Registers keep it in between."""
        nest, times, is_innermost = threads.nest, 1.0, True
        for loop in reversed(nest.loops):
            is_innermost |= bool(nest.spec.tensorize) and loop in nest.loops[-3:]
            moves, trips = bool(loop.axes & axes), threads.trips.get(loop.handle, 1)
            is_kept = is_innermost or loop.handle in threads.moves or writes
            times *= trips if moves or not is_kept else 1
            is_innermost &= not moves or trips == 1
        return times

    def _divisions(self, nest: Nest, threads: Threads) -> float:
        """A fused loop is taken apart again, unless every array has its parts adjacent."""
        total = 0.0
        for each in nest.spec.relations:
            if isinstance(each, Fuse):
                if any(math.isinf(nest.step(x, each.whole)) for x in nest.work.accesses):
                    parts = (x for x in threads.trips if set(each.whole._roots) <= set(x._roots))
                    total += math.prod(threads.trips[x] for x in parts)
        return total

    def _access(self, threads: Threads, array: Field, access: Access, runs: float) -> None:
        nest, item, is_shared = threads.nest, access.item_bytes, array in self._strides
        steps = self._shared_steps(array, access) if is_shared else access.steps
        times = runs * access.times * self._times(threads, access.axes, access.writes)
        if not is_shared:
            self.arrays[array] = math.prod(access.shape) * item
        if nest.spec.tensorize:
            self.instructions += times / _SIDE**2 * (1 if is_shared else _SIDE * 4)
            self.bank_turns += times / _SIDE**2 * _SQUARE_CYCLES
            self.sectors += times * item / SECTOR_BYTES * (not is_shared)
            return
        offsets = threads.offsets(steps)
        runs_of = [
            min(threads.trips[loop], VECTOR_BYTES // item)
            for loop, moved in threads.moves.items()
            if sum(x * y for x, y in zip(moved, steps, strict=True) if x) == 1
            and (is_shared or self._is_wide(threads, access, loop))
        ]
        width = max((int(n) for n in runs_of if not any(x % n for x in offsets)), default=1)
        self.instructions += times / width * 2
        if is_shared:
            self.bank_turns += times / width * bank_turns(offsets, item, width)
        else:
            self.sectors += times / width * sectors(offsets, item)

    def _is_wide(self, threads: Threads, access: Access, loop: Loop) -> bool:
        """A vector must be adjacent elements, and start at a multiple of its size in every row."""
        if loop is not threads.vector or access.times > 1 or threads.nest.step(access, loop) != 1:
            return False
        roots = (*threads.nest.spec.axes, *threads.nest.spec.reduce_axes)
        rows = (x for root, x in zip(roots, access.steps, strict=True) if root not in loop._roots)
        is_flat = len(loop._roots) > 1
        return is_flat or not any(math.isfinite(x) and x % threads.lanes for x in rows)

    def _shared_steps(self, array: Field, access: Access) -> list[float]:
        steps = [0.0] * len(access.steps)
        for index, stride in zip(access.indices, self._strides[array], strict=False):
            for axis, slope in index.slopes:
                steps[axis] += slope * stride
        return steps
