"""What Hopper's instructions mean. Each finishes at once, so only mbarriers make a thread wait."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..ast import thread_code as code
from ..ast.expr import Expr
from ..base.arrays import Array

_STATE = np.dtype([(name, "int64") for name in ("arrivals", "arrived", "bytes", "phase")])


class Hopper:
    def __init__(
        self,
        memory: Mapping[code.ThreadArray, Array],
        where: Callable[[code.Access, Array], tuple[Any, ...]],
        each: Callable[[Expr], Array],
    ) -> None:
        """`where` gives the active threads' indices into `memory`, and `each` all their values."""
        self._memory, self._where, self._each = memory, where, each
        self._mbarriers: dict[code.ThreadArray, Array] = {}

    def runs(self, instruction: code.Instruction, active: Array) -> bool:
        """False if the threads must try again later."""
        name, _, accesses, values, options = instruction
        if name == "start_mbarriers":
            for (array, *_), arrivals in zip(accesses, options, strict=True):
                fresh = np.zeros(self._memory[array].shape, _STATE)
                self._mbarriers.setdefault(array, fresh)["arrivals"] = arrivals
        elif name == "wait":
            current = self._mbarriers[accesses[0].array]["phase"][self._where(accesses[0], active)]
            return bool(((current - self._each(values[0])[active]) % 2).all())
        elif name == "arrive":
            for place in self._places(accesses[0], active):
                self._count(accesses[0].array, place, 1, options[0])
        elif name == "clear":
            self._memory[accesses[0].array][active] = 0
        elif name == "wgmma":
            self._multiply(instruction, active)
        elif name in ("tma_load", "tma_store"):
            self._copy(instruction, active)
        return True

    def _places(self, access: code.Access, active: Array) -> list[tuple[int, ...]]:
        return list(zip(*self._where(access, active), strict=True))

    def _count(self, array: code.ThreadArray, place: Any, arrivals: int, expected: int) -> None:
        state = self._mbarriers[array][place]
        state["arrived"] += arrivals
        state["bytes"] += expected
        if (state["arrived"], state["bytes"]) == (state["arrivals"], 0):
            state["arrived"], state["phase"] = 0, state["phase"] + 1

    def _copy(self, instruction: code.Instruction, active: Array) -> None:
        name, _, (shared, whole, *done), values, (rank,) = instruction
        array = self._memory[whole.array][0]
        corners = zip(*(self._each(x)[active].tolist() for x in values), strict=True)
        barriers = self._places(done[0], active) if done else []
        for n, (place, corner) in enumerate(
            zip(self._places(shared, active), corners, strict=True)
        ):
            tile = self._memory[shared.array][place[:-rank]][(None,) * (array.ndim - rank)]
            inside, part = [], []
            for start, length, extent in zip(corner, tile.shape, array.shape, strict=True):
                first = max(start, 0)
                stop = max(min(start + length, extent), first)
                inside.append(slice(first, stop))
                part.append(slice(first - start, stop - start))
            if name == "tma_store":
                array[*inside] = tile[*part]
            else:
                tile[...] = 0
                tile[*part] = array[*inside]
                self._count(done[0].array, barriers[n], 0, -tile.nbytes)

    def _multiply(self, instruction: code.Instruction, active: Array) -> None:
        total, *operands = instruction.accesses
        firsts = np.flatnonzero(active)[:: code.WARPGROUP]
        places = (self._places(each, active)[:: code.WARPGROUP] for each in operands)
        for first, *own in zip(firsts, *places, strict=True):
            tiles = (self._memory[x.array][y[:-2]] for x, y in zip(operands, own, strict=True))
            a, b = (x.T if y else x for x, y in zip(tiles, instruction.options, strict=True))
            product = a.astype("float32") @ b.astype("float32")
            # A warp has 16 rows. Of each 8x8 square, a thread has two neighbours in one row.
            by_thread = product.reshape(4, 2, 8, -1, 4, 2).transpose(0, 2, 4, 3, 1, 5)
            registers = self._memory[total.array][first : first + code.WARPGROUP]
            registers += by_thread.reshape(registers.shape)
