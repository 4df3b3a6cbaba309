"""Hopper's instructions as loop IR, for thread kernels and for `tensorize` alike.

A swizzled tile is cut into *panels*, whose rows are as long as its swizzle and which follow each
other in memory. Within a panel, a row's pieces of 16 bytes trade places, by an exclusive or of
bits 4 and up of their address with bits 7 and up. TMA fills a panel at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...analysis.algebra import below, both, greatest, modulo, quotient, select
from ...analysis.term import ZERO, Term, Var, const, make
from ...ast.table import Op
from ...base import dtypes
from ..ir import Allocate, Block, Buffer, Call, For, If, Store, Synchronize

PIECE_BYTES = 16
_DEPTH = 16
_MAP_DIMENSIONS = 5
# Coordinates have 32 bits. A tile at the first of these is outside any array, as is one past that.
_FAR_BEFORE, _COORDINATES = -1024, 2**31


def alignment(swizzle: int) -> int:
    """The pattern repeats after eight rows."""
    return max(8 * swizzle, 128)


def swizzled(row: Term, column: Term, rows: int, swizzle: int, dtype: str) -> Term:
    """An element's offset in a tile."""
    width, piece = (n // dtypes.itemsize(dtype) for n in (swizzle, PIECE_BYTES))
    turn = modulo(quotient(row, 128 // swizzle), swizzle // PIECE_BYTES)
    moved = make(Op.BITWISE_XOR, "int64", modulo(column, width), turn * piece)
    within = make(Op.BITWISE_AND, "int64", moved, const(width - 1))  # So that its range is known.
    return (quotient(column, width) * rows + row) * width + within


class Tile(NamedTuple):
    """In shared memory, from the offset `start`."""

    buffer: Buffer
    start: Term
    shape: tuple[int, ...]
    swizzle: int

    @property
    def width(self) -> int:
        """Of a panel."""
        return self.swizzle // dtypes.itemsize(self.buffer.dtype) or self.shape[-1]

    def at(self, row: int, column: int) -> Term:
        """Where an element of its last two dimensions would be, if nothing traded places."""
        panel = self.shape[-2] * self.width if self.swizzle else 0
        offset = column // self.width * panel + row * self.width + column % self.width
        return self.buffer.at(self.start + offset)


class TensorMap(NamedTuple):
    """The host allocates it, and fills it in before the launch."""

    allocation: Allocate
    fill: Store

    @staticmethod
    def of(
        address: Term, shape: Sequence[Term], box: Sequence[int], dtype: str, swizzle: int
    ) -> TensorMap:
        """For copies of a `box` of a dense array, to or from a panel of a tile."""
        spare = [ZERO] * (_MAP_DIMENSIONS - len(shape))
        numbers = dtypes.itemsize(dtype), len(shape), swizzle
        words = [
            address,
            *map(const, numbers),
            *shape[::-1],
            *spare,
            *map(const, box[::-1]),
            *spare,
        ]
        buffer = Buffer("tensor_map", "int64")
        buffer.is_tensor_map, buffer.elements = True, len(words)
        places = tuple(buffer.at(const(n)) for n in range(len(words)))
        return TensorMap(Allocate(buffer, (const(len(words)),)), Store(places, tuple(words)))

    def load(self, tile: Tile, corner: Sequence[Term], done: Term) -> Block:
        copies = []
        for start, coordinates in _panels(tile, corner):
            inside = [select(below(x, _COORDINATES), x, const(_FAR_BEFORE)) for x in coordinates]
            near = tuple(greatest(x, _FAR_BEFORE) for x in inside)
            places = start, self.allocation.buffer.at(ZERO), done
            copies.append(Call(f"tma_load_{len(corner)}d", places, near))
        return tuple(copies)

    def store(self, tile: Tile, corner: Sequence[Term]) -> Block:
        copies = []
        for start, coordinates in _panels(tile, corner):
            places = start, self.allocation.buffer.at(ZERO)
            copy = Call(f"tma_store_{len(corner)}d", places, coordinates)
            copies.append(If(both(*(below(x, _COORDINATES) for x in coordinates)), (copy,)))
        return (*copies, Call("tma_commit"))


def _panels(tile: Tile, corner: Sequence[Term]) -> list[tuple[Term, tuple[Term, ...]]]:
    """Each one's place, and its coordinates in the array, innermost first."""
    columns = range(0, tile.shape[-1], tile.width)
    return [(tile.at(0, n), (corner[-1] + n, *corner[-2::-1])) for n in columns]


def start_mbarriers(thread: Term, arrays: Sequence[tuple[Buffer, int, int]]) -> Block:
    """`arrays` has the length of each, and its arrivals."""
    loops = []
    for buffer, length, arrivals in arrays:
        n = Var("mbarrier", (0, length - 1))
        start = Call("mbarrier_start", (buffer.at(n),), (const(arrivals),))
        loops.append(For(n, const(length), (start,)))
    return If(below(thread, 1), (*loops, Call("async_fence"))), Synchronize()


def arrive(mbarrier: Term, expected_bytes: int = 0) -> Call:
    if expected_bytes:
        return Call("mbarrier_expect", (mbarrier,), (const(expected_bytes),))
    return Call("mbarrier_arrive", (mbarrier,))


def wait(mbarrier: Term, phase: Term) -> Call:
    return Call("mbarrier_wait", (mbarrier,), (modulo(phase, 2),))


class Accumulator(NamedTuple):
    """A thread's share of 64 rows."""

    buffer: Buffer
    columns: int

    def clear(self) -> Block:
        n = Var("register", (0, self.columns // 2 - 1))
        store = Store((self.buffer.at(n),), (const(0, "float32"),))
        return For(n, const(n.high + 1), (store,), "unroll"), self.held()

    def add_product(self, a: Tile, b: Tile, along_depth: Sequence[bool]) -> Block:
        """`along_depth` says for each whether its rows run along the terms of the sum."""
        tiles = list(zip((a, b), along_depth, strict=True))
        numbers: list[int] = []
        for tile, along in tiles:
            # Whether it is transposed, the bytes between panels where that matters, the swizzle.
            numbers += (
                not along,
                PIECE_BYTES if along else tile.shape[0] * tile.swizzle,
                tile.swizzle,
            )
        name = f"wgmma_{a.buffer.dtype}_{self.columns}"
        return tuple(
            Call(
                name,
                (self.buffer.at(ZERO), *(x.at(0, k) if y else x.at(k, 0) for x, y in tiles)),
                tuple(const(int(n)) for n in numbers),
            )
            for k in range(0, a.shape[along_depth[0]], _DEPTH)
        )

    def held(self) -> Call:
        """CUDA's compiler moves no use of its registers past this, as it would past a wait."""
        return Call("hold_registers", (self.buffer.at(ZERO),), (const(self.columns // 2),))


def wgmma_fence(totals: Sequence[Accumulator]) -> Block:
    return (*(each.held() for each in totals), Call("wgmma_fence"))


def wgmma_wait(totals: Sequence[Accumulator], pending: int) -> Block:
    return (Call("wgmma_wait", (), (const(pending),)), *(each.held() for each in totals))
