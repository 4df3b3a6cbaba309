"""Contractions: a block stages slices of both operands, for tiles of registers or tensor cores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...base import dtypes
from ...base.errors import ScheduleError
from ...directives.loops import Loop
from ...directives.summary import Read, Summary
from ...scheduling.stage import Stage
from ..forms import Contraction
from ..graph import count
from .reductions import schedule_reduction
from .threads import MOST_THREADS, WARP, Setting, over_blocks, pad_rows, power_of_two
from .warpgroups import on_warpgroups

# Of the squares that tensor cores multiply, and of a block's warps.
SIDE, WARPS = 16, 2
_VECTOR_BYTES, _MOST_LANES = 16, 4
# Each warp's own squares of operands and of results, and what alignment may waste.
CORES_BYTES = WARPS * WARPS * SIDE * SIDE * 6 + 256
_PARTS = (0, 256, 512, 1024, 4096, 16384)
_ENOUGH_BLOCKS = 128


class Tile(NamedTuple):
    """What a block computes. On tensor cores, it counts warps, and a warp's squares."""

    on_cores: bool
    # Down and across: the block's threads, and each thread's elements.
    threads: tuple[int, int]
    each: tuple[int, int]
    # The terms in a slice, and how many slices shared memory holds.
    depth: int
    stages: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        side = SIDE if self.on_cores else 1
        return self.threads[0] * self.each[0] * side, self.threads[1] * self.each[1] * side


class Operand(NamedTuple):
    read: Read
    # 0 if it varies with the rows, and 1 if with the columns.
    side: int
    # Whether its neighbours in memory are along the reduction.
    along_depth: bool
    # An axis that no other read of the tensor uses.
    own_axis: Loop

    def stride(self, tile: Tile) -> int:
        """Padded, so that rows stay aligned and start in different banks."""
        padding = _VECTOR_BYTES // dtypes.itemsize(self.read.dtype)
        if self.along_depth:
            return tile.depth + padding
        return tile.shape[self.side] + padding * tile.on_cores

    def shared_bytes(self, tile: Tile) -> int:
        rows = tile.shape[self.side] if self.along_depth else tile.depth
        return (rows * self.stride(tile) + 32) * dtypes.itemsize(self.read.dtype) * tile.stages


class Product(NamedTuple):
    stage: Stage
    # The rows and the columns.
    sides: tuple[Loop, Loop]
    # The reduction's loops. The last is the one that is sliced.
    depths: Sequence[Loop]


def schedule_contraction(
    setting: Setting, form: Contraction, host: Stage, axes: Sequence[Loop | None]
) -> bool:
    """`host` is the stage, or one that reads each element once, at `axes`, and may absorb it."""
    s, choices, named = setting.schedule, setting.choices, form.stage
    i, j = (axes[named.axes.index(axis)] for axis in (form.rows, form.columns))
    assert i is not None and j is not None
    depths = [named.reduce_axes.index(k) for k in form.depths]
    suits = suits_tensor_cores(setting, named, form.summary, form.rows, form.columns)
    if host is not named:
        try:
            host.absorb(named)
        except ScheduleError:
            return False
    sides = sorted(map(host.axes.index, (i, j)))

    def product(stage: Stage, added: int) -> Product:
        i, j = (stage.axes[n + added] for n in sides)
        return Product(stage, (i, j), [stage.reduce_axes[n] for n in depths])

    whole = product(host, 0)
    is_deep = count(form.summary, form.depths[-1:]) >= SIDE
    on_cores = suits and len(host.summary.dtypes) == 1
    on_cores = on_cores and choices.whether(named, "tensor_cores", is_deep)
    if on_cores and on_warpgroups(setting, named, *whole):
        return True
    tile = _tile(setting, named, whole, on_cores)
    if terms := _terms_in_a_part(setting, named, whole, tile):
        whole = product(s[s.rfactor(host, host.split(whole.depths[-1], terms)[0])], 1)
        schedule_reduction(setting, host, host.summary, level=2, in_parts=False)
    in_tiles(setting, whole, tile)
    return True


def suits_tensor_cores(setting: Setting, stage: Stage, summary: Summary, i: Loop, j: Loop) -> bool:
    """They do not round products, so those must be the sum's own, and not an inlined stage's."""
    target = setting.target
    if not stage.summary.factors:
        return False
    if len(summary.factors) != 2 or summary.checks or target.max_threads < WARP * WARPS * WARPS:
        return False
    (left, left_axes), (right, right_axes) = summary.factors
    sides = {left_axes & {i, j}, right_axes & {i, j}}
    has_room = min(target.max_block) >= WARPS and target.max_block[0] >= WARP
    return (
        left == right in target.tensor_core_types
        and sides == {frozenset([i]), frozenset([j])}
        and has_room
        and target.shared_bytes >= 4 * CORES_BYTES
    )


def _tile(setting: Setting, named: Stage, product: Product, on_cores: bool) -> Tile:
    choices, target, stage = setting.choices, setting.target, product.stage
    lengths = [power_of_two(setting.length(stage, [axis])) for axis in product.sides]
    if on_cores:
        usual = [min(max(n // (SIDE * WARPS), 1), 2) for n in lengths]
        threads, options, depths = (WARPS, WARPS), (1, 2, 4), (32, 16, 64)
    else:
        most = min(math.isqrt(min(MOST_THREADS, target.max_threads)), *target.max_block[:2])
        side = choices.pick(named, "threads", most, max(most // 2, 1))
        threads, usual = (min(side, lengths[0]), min(side, lengths[1])), [4, 4]
        options, depths = (1, 2, 4, 8), (16, 8, 32)  # type: ignore[assignment]
    rows = choices.pick(named, "rows", usual[0], *options)
    columns = choices.pick(named, "columns", usual[1], *options)
    depth = choices.pick(named, "depth", *depths)
    # A pipeline needs copies that run by themselves, which came with bfloat16 in sm_80.
    stages = choices.pick(
        named, "stages", 3 if "bfloat16" in target.tensor_core_types else 1, 1, 2, 3
    )
    tile, room = Tile(on_cores, threads, (rows, columns), depth, stages), target.shared_bytes
    return fitted(tile, operands_of(setting, product, on_cores), room - CORES_BYTES * on_cores)


def fitted(tile: Tile, operands: Sequence[Operand], room: int) -> Tile:
    """With fewer or shallower slices, or a smaller shape, if shared memory has no room for it."""
    while sum(each.shared_bytes(tile) for each in operands) > room:
        if tile.stages > 2:
            tile = tile._replace(stages=2)
        elif tile.depth > (SIDE if tile.on_cores else _MOST_LANES):
            tile = tile._replace(depth=tile.depth // 2)
        elif tile.stages > 1 or tile.each == (1, 1):
            return tile._replace(stages=1)
        else:
            tile = tile._replace(each=(max(tile.each[0] // 2, 1), max(tile.each[1] // 2, 1)))
    return tile


def _terms_in_a_part(setting: Setting, named: Stage, product: Product, tile: Tile) -> int:
    """Few tiles cannot fill the device, so their blocks share a deep reduction."""
    stage = product.stage
    depth, results = (count(stage.summary, x) for x in (product.depths[-1:], stage.axes))
    options = [terms for terms in _PARTS if 2 * terms <= depth]
    blocks = results / math.prod(tile.shape)
    if blocks > 8 * _ENOUGH_BLOCKS or len(options) < 2:
        return 0
    usual = 1024 if blocks < _ENOUGH_BLOCKS / 4 and 1024 in options else 0
    return setting.choices.pick(named, "part", usual, *options)


def operands_of(setting: Setting, product: Product, on_cores: bool) -> list[Operand]:
    """For each side, a read of which a block needs a box that it can copy."""
    stage, k, found = product.stage, product.depths[-1], []
    written, whole = stage.summary, setting.model.summary(stage)
    inside = {x.tensor for each in stage.inner_stages if each.readers for x in each.summary.reads}
    for side, (own, other) in enumerate((product.sides, product.sides[::-1])):
        sources = [x for x in whole.reads if {own, k} <= x.uses and other not in x.uses]
        reads, every = [x for x in written.reads if {own, k} <= x.uses], written.reads
        if on_cores and any(x.dtype == "float32" for x in reads):  # Inlined stages widen it.
            reads, every = sources, whole.reads
        for read in reads:
            same = [x for x in every if x.tensor == read.tensor and x is not read]
            axes = [x for x in (k, own) if not any(x in y.uses for y in same)]
            apart = not any({own, k} <= used or other in used for used in read.axes)
            if axes and apart and {own, k} <= read.shifts and read.nearby:
                if read.tensor not in inside:
                    along_depth = any(k in x.contiguous for x in sources)
                    found.append(Operand(read, side, along_depth, axes[0]))
                    break
    return found


def in_tiles(setting: Setting, product: Product, tile: Tile, ready: str = "") -> None:
    """For a stage at root, or one that a block computes. `ready` is in shared memory already."""
    s, stage, depths = setting.schedule, product.stage, product.depths
    operands = operands_of(setting, product, tile.on_cores)
    copied = [x for x in operands if x.read.tensor != ready]
    others = [axis for axis in stage.axes if axis not in product.sides]
    bands, strips, i, j = stage.tile(*product.sides, *tile.shape)
    slices, k = stage.split(depths[-1], tile.depth)
    arrange = _on_tensor_cores if tile.on_cores else _in_registers
    threads, inner = arrange(stage, i, j, k, tile, operands)
    stage.reorder(*others, bands, strips, *threads, *depths[:-1], slices, *inner)
    if not stage.is_placed:
        over_blocks(stage, strips, bands, others)
    for operand in copied:
        read = operand.read
        copy = s[s.cache_read(read.tensor, "shared", [stage], operand.own_axis)]
        copy.compute_at(stage, slices)
        dims = [
            next(n for n, used in enumerate(read.axes) if axis in used)
            for axis in (depths[-1], product.sides[operand.side])
        ]
        row, column = dims[::-1] if operand.along_depth else dims
        copy.reorder(*(x for n, x in enumerate(copy.axes) if n != column), copy.axes[column])
        copy.vectorize(copy.axes[column])
        pad_rows(copy, row, column, operand.stride(tile))
    if copied and tile.stages != 1:
        stage.pipeline(slices, tile.stages)


def _on_tensor_cores(
    stage: Stage, i: Loop, j: Loop, k: Loop, tile: Tile, operands: Sequence[Operand]
) -> tuple[list[Loop], list[Loop]]:
    """Returns the loops outside the slices, and those inside one."""
    warp_z, warp_y, i, j = stage.tile(i, j, SIDE * tile.each[0], SIDE * tile.each[1])
    down, across, i, j = stage.tile(i, j, SIDE, SIDE)
    steps, k = stage.split(k, SIDE)
    stage.bind(warp_z, "threadIdx.z")
    stage.bind(warp_y, "threadIdx.y")
    for loop in steps, down, across:
        stage.unroll(loop)
    stage.tensorize(i, "wmma")
    return [warp_z, warp_y], [steps, down, across, i, j, k]


def _in_registers(
    stage: Stage, i: Loop, j: Loop, k: Loop, tile: Tile, operands: Sequence[Operand]
) -> tuple[list[Loop], list[Loop]]:
    """A thread's elements are in runs of up to 16 bytes, and neighbours' runs are adjacent.

    It reads an operand that lies along the depth a run of terms at a time, from rows that alternate
    with its neighbours'. Either way, a warp's reads fall in different banks.
    """
    types = (*stage.summary.dtypes, *(x.read.dtype for x in operands))
    lanes = min(_VECTOR_BYTES // max(map(dtypes.itemsize, types)), _MOST_LANES)
    along_depth = {x.side for x in operands if x.along_depth}
    threads, inner = [], [k]
    if along_depth:
        inner = list(stage.split(k, lanes))
        stage.unroll(inner[1])
    for side, loop in enumerate((i, j)):
        run, own = 1 if side in along_depth else min(lanes, tile.each[side]), []
        if run > 1:
            loop, lane = stage.split(loop, run)
            (stage.vectorize if side else stage.unroll)(lane)
            own.append(lane)
        if tile.each[side] > run:
            runs, loop = stage.split(loop, tile.threads[side])
            stage.unroll(runs)
            own.insert(0, runs)
        stage.bind(loop, "threadIdx.x" if side else "threadIdx.y")
        threads.append(loop)
        inner += own
    return threads, inner
