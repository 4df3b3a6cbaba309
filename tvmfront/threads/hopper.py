"""What a kernel for sm_90a can also call: mbarriers, TMA and wgmma."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..ast import thread_code as code
from ..ast.expr import Expr, as_index, literal, subexpressions
from ..ast.reductions import as_tuple
from ..ast.table import Op
from ..ast.tensor import checked_shape
from ..base import dtypes
from ..base.errors import DefinitionError, describe, user_location
from ..ops import shapes
from .recording import ArrayProxy, Transposed, current_recorder

# An mbarrier counts arrivals and bytes in 20 bits each.
_MOST_COUNTED = 2**20 - 1
_LONGEST_BOX, _MOST_TMA_DIMENSIONS = 256, 5
_WGMMA_ROWS, _WGMMA_DEPTH = 64, 16
_REGISTERS_OF_A_BLOCK = 1 << 16
_KEEPING_FACTORS = (Op.ADD, Op.SUBTRACT, Op.NEGATIVE, Op.MINIMUM, Op.MAXIMUM, Op.CAST)


def _add(
    name: str,
    accesses: Sequence[code.Access] = (),
    values: Sequence[Expr] = (),
    options: Sequence[int] = (),
) -> None:
    recorder = current_recorder(f"threads.{name}")
    threads, *others = recorder.block
    if name in code.FOR_A_WARPGROUP and (threads % code.WARPGROUP or max(others) > 1):
        raise DefinitionError(
            f"{name} is for warpgroups, so a block must be a multiple of {code.WARPGROUP} threads "
            f"along x alone, not {tuple(recorder.block)}"
        )
    pure = tuple(map(recorder.pure, values))
    recorder.add(code.Instruction(name, user_location(), tuple(accesses), pure, tuple(options)))


def _number(value: object, what: str, least: int, most: int, step: int = 1) -> int:
    number = shapes.integer(value, what)
    if not least <= number <= most or number % step:
        multiple = f"a multiple of {step} " * (step > 1)
        raise DefinitionError(f"{what} must be {multiple}from {least} to {most}, not {number}")
    return number


def _start_of(part: ArrayProxy) -> code.Access:
    zeros = [literal(0, "int64")] * part.ndim
    return part._recorder().access(part._array, [*part._leading, *zeros])


class MBarrier:
    """A phase ends when enough threads have arrived, and the bytes that they expect have too."""

    def __init__(self, cell: ArrayProxy) -> None:
        self._cell = cell

    def __getitem__(self, index: Any) -> MBarrier:
        if not self._cell.ndim:
            raise DefinitionError(
                "this is one mbarrier; make several with threads.mbarrier(n, count)"
            )
        return MBarrier(ArrayProxy(self._cell._array, self._cell._indices(index)))

    def __iter__(self) -> Iterator[MBarrier]:
        return map(self.__getitem__, range(self._cell.size))

    def arrive(self, expect: int = 0) -> None:
        """Counts this thread. The phase must also wait for `expect` more bytes from `tma_load`."""
        _add("arrive", [self._place()], options=[_number(expect, "expect", 0, _MOST_COUNTED)])

    def wait(self, phase: Any) -> None:
        """Until that phase has ended. They count from 0, and -1 has ended at the start.

        Only its parity is used, so it must be the current phase or the one before.
        """
        _add("wait", [self._place()], [as_index(phase, "a phase")])

    def _place(self) -> code.Access:
        if self._cell.ndim:
            raise DefinitionError(f"these are {self._cell.size} mbarriers; pick one with an index")
        return _start_of(self._cell)


def mbarrier(arrivals: int = 1, count: int | None = None) -> Any:
    """One in shared memory, or an array of `count`. They are ready when the kernel starts."""
    recorder = current_recorder("threads.mbarrier")
    shape = [] if count is None else [_number(count, "a count of mbarriers", 1, 1024)]
    array = recorder.array("mbarriers", checked_shape(shape, "mbarriers"), "uint64", "shared")
    recorder.mbarriers[array] = _number(arrivals, "arrivals", 1, _MOST_COUNTED)
    return MBarrier(ArrayProxy(array))


def _power_of_two_in(index: Expr) -> int:
    """One that plainly divides it, up to 16."""
    found: dict[Expr, int] = {}
    for node in subexpressions([index]):
        parts = [found[each] for each in node._args]
        if not dtypes.is_integer(node.dtype):
            found[node] = 1
        elif node._op is Op.CONST:
            found[node] = math.gcd(node._attr, 16)
        elif node._op is Op.MULTIPLY:
            found[node] = math.gcd(math.prod(parts), 16)
        else:
            found[node] = min(parts) if node._op in _KEEPING_FACTORS else 1
    return found[index]


def _tma(name: str, tile: Any, array: Any, position: Any, *rest: code.Access) -> None:
    scopes = [isinstance(x, ArrayProxy) and x._array.scope for x in (tile, array)]
    if scopes != ["shared", "global"]:
        raise DefinitionError(
            f"{name} copies between a shared array and an argument, and was given "
            f"{describe(tile)} for the first and {describe(array)} for the second"
        )
    corner = [as_index(each, f"a position for {name}") for each in as_tuple(position)]
    item, swizzle = dtypes.itemsize(tile._array.dtype), tile._array.swizzle
    box = (*tile.shape[:-1], swizzle // item) if swizzle else tile.shape
    if tile.dtype != array.dtype:
        problem = "their types differ"
    elif not 1 <= tile.ndim <= array.ndim <= _MOST_TMA_DIMENSIONS:
        problem = "the array has 1 to 5 dimensions, and the tile from 1 to as many"
    elif len(corner) != array.ndim:
        problem = f"the position has an index for each of the array's dimensions, not {len(corner)}"
    elif swizzle and tile.ndim < 2:
        problem = "a tile has both of a swizzled array's last dimensions"
    elif swizzle and tile.ndim > 2 and tile.shape[-1] > box[-1]:
        problem = f"a tile with rows of more than its swizzle, {swizzle} bytes, has 2 dimensions"
    elif not 0 < min(box) <= max(box) <= _LONGEST_BOX or box[-1] * item % 16:
        problem = f"a tile's dimensions are 1 to {_LONGEST_BOX}, and its rows multiples of 16 bytes"
    elif tile._leading and tile.nbytes % 128:
        problem = "a tile that is part of an array is a multiple of 128 bytes"
    elif _power_of_two_in(corner[-1]) * item < 16:
        problem = (
            f"the last index must be a multiple of 16 bytes, and {corner[-1]} may not be; write "
            f"it as {16 // item} times something"
        )
    else:
        whole = array._recorder().access(array._array, ())
        return _add(name, [_start_of(tile), whole, *rest], corner, [tile.ndim])
    raise DefinitionError(f"{name} cannot copy between {tile} and {array}: {problem}")


def tma_load(tile: Any, array: Any, position: Any, done: Any) -> None:
    """Starts to fill a shared tile from `array`, with its first element from `position`.

    What is outside the array reads as 0. All of `tile.nbytes` count towards the mbarrier `done`.
    """
    if not isinstance(done, MBarrier):
        raise DefinitionError(f"tma_load reports to an mbarrier, not {describe(done)}")
    _tma("tma_load", tile, array, position, done._place())


def tma_store(array: Any, position: Any, tile: Any) -> None:
    """Starts to copy a shared tile into `array`. What would be outside the array is left out."""
    _tma("tma_store", tile, array, position)


def tma_wait(pending: int = 0) -> None:
    """Until all but the latest `pending` of this thread's stores by TMA have finished."""
    _add("tma_wait", options=[_number(pending, "pending", 0, 63)])


def async_fence() -> None:
    """Orders this thread's writes to shared memory before later work of TMA and wgmma."""
    _add("async_fence")


class Accumulator:
    """64 rows of float32 in a warpgroup's registers.

    A loop over it gives `row, column, value` for each of this thread's elements.
    """

    def __init__(self, columns: int) -> None:
        self.shape = _WGMMA_ROWS, columns
        shape = checked_shape([columns // 2], "an accumulator")
        recorder = current_recorder("threads.accumulator")
        self._registers = ArrayProxy(recorder.array("accumulator", shape, "float32", "private"))

    def clear(self) -> None:
        _add("clear", [self._place()])

    def __iter__(self) -> Iterator[tuple[Any, Any, Any]]:
        thread = self._registers._recorder().threads[0]
        row, column = thread % code.WARPGROUP // 32 * 16 + thread % 32 // 4, thread % 4 * 2
        for n in range(self._registers.size):
            yield row + n // 2 % 2 * 8, column + (n // 4 * 8 + n % 2), self._registers[n]

    def _place(self) -> code.Access:
        return _start_of(self._registers)

    def __repr__(self) -> str:
        return f"<accumulator {self.shape}>"


def accumulator(columns: int) -> Any:
    """Zeros for `wgmma` to add to, of the shape `(64, columns)`."""
    made = Accumulator(_number(columns, "an accumulator's columns", 8, 256, 8))
    made.clear()
    return made


def wgmma(total: Any, a: Any, b: Any) -> None:
    """Starts `total += a @ b`. Those are swizzled tiles of float16 or bfloat16, or their `.T`."""
    if not isinstance(total, Accumulator):
        raise DefinitionError(f"wgmma adds to a threads.accumulator, not {describe(total)}")
    turned = [isinstance(each, Transposed) for each in (a, b)]
    tiles = [each.T if isinstance(each, Transposed) else each for each in (a, b)]
    for tile in tiles:
        if not (isinstance(tile, ArrayProxy) and tile._array.swizzle and tile.ndim == 2):
            raise DefinitionError(
                "wgmma takes tiles of two dimensions from threads.shared(..., swizzle=128), or "
                f"64 or 32, and not {describe(tile)}"
            )
    types = [tile._array.dtype for tile in tiles]
    if types[0] != types[1] or types[0] not in dtypes.HALVES:
        raise DefinitionError(
            f"wgmma takes two of float16 or of bfloat16, not {' and '.join(types)}"
        )
    left, right = (x.shape[::-1] if t else x.shape for x, t in zip(tiles, turned, strict=True))
    if (left[0], right[1]) != total.shape or left[1] != right[0] or left[1] % _WGMMA_DEPTH:
        raise DefinitionError(
            f"wgmma adds (64, k) @ (k, {total.shape[1]}) to {total}, for k a multiple of "
            f"{_WGMMA_DEPTH}; not {left} @ {right}"
        )
    _add("wgmma", [total._place(), *map(_start_of, tiles)], options=turned)


def wgmma_fence() -> None:
    """Comes before the first `wgmma`, and between any other use of an accumulator and the next."""
    _add("wgmma_fence")


def wgmma_commit() -> None:
    """Makes a batch of the calls of `wgmma` since the last one."""
    _add("wgmma_commit")


def wgmma_wait(pending: int = 0) -> None:
    """Until all but the latest `pending` batches have finished, for this thread's warp."""
    _add("wgmma_wait", options=[_number(pending, "pending", 0, 7)])


def _registers_at_start() -> int:
    threads = current_recorder("a count of registers").block[0]
    return min(_REGISTERS_OF_A_BLOCK // threads // 8 * 8, 256)


def release_registers(kept: int) -> None:
    """Leaves each of this warpgroup's threads `kept` registers, and the rest for others."""
    _add("release_registers", options=[_number(kept, "kept", 24, _registers_at_start(), 8)])


def claim_registers(wanted: int) -> None:
    """Waits until each of this warpgroup's threads can have `wanted` registers."""
    _add("claim_registers", options=[_number(wanted, "wanted", _registers_at_start(), 256, 8)])


def preamble() -> list[code.ThreadStatement]:
    """What the kernel that is being recorded starts with."""
    recorder = current_recorder("a thread kernel")
    made = [(x, n) for x, n in recorder.mbarriers.items() if x in recorder.memory]
    accesses, arrivals = [code.Access(x, (), "") for x, _ in made], [n for _, n in made]
    start = code.Instruction("start_mbarriers", "", tuple(accesses), (), tuple(arrivals))
    return [start] if made else []
