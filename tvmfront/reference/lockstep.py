"""Runs a thread-level kernel on NumPy arrays, each statement for all threads at once.

With Hopper's instructions, warpgroups wait for each other, so they take turns.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ast import thread_code as code
from ..ast.expr import Expr
from ..base import arrays
from ..base.errors import BoundsError, CallError
from .hopper import Hopper
from .interpreter import COMBINING, Interpreter, Scope, Value


class Lockstep:
    def __init__(self, kernel: code.ThreadKernel, interpreter: Interpreter) -> None:
        self._kernel, self._interpreter = kernel, interpreter
        self._scope: Scope = {}
        grid = [max(n, 0) for n in self._integers(kernel.values)]
        shape = (*reversed(grid), *reversed(kernel.block_shape))
        self._count = math.prod(shape)
        threads = np.arange(self._count)
        variables = (*reversed(kernel.blocks), *reversed(kernel.threads))
        indices = np.indices(shape).reshape(len(shape), self._count)
        self._scope |= dict(zip(variables, map(Value, indices), strict=True))
        # Which copy of an array each thread sees.
        self._owners = {"global": threads * 0, "private": threads}
        self._owners["shared"] = threads // math.prod(kernel.block_shape)
        self._memory = {array: self._allocate(array) for array in kernel.memory}
        self._hopper = Hopper(self._memory, self._where, self._each)
        # How many statements have finished.
        self._steps = 0

    def run(self) -> None:
        group = np.zeros(self._count, int)
        if self._kernel.instructions():
            group = np.arange(self._count) % math.prod(self._kernel.block_shape) // code.WARPGROUP
        members = [group == n for n in np.unique(group)]
        self._barriers_passed = np.zeros(self._count, int)
        running = {self._block(self._kernel.body, each): dict(self._scope) for each in members}
        while running:
            before, waits = self._steps, []
            for steps, self._scope in list(running.items()):
                if (location := next(steps, None)) is None:
                    del running[steps]
                waits += [location] * (location is not None)
            if waits and self._steps == before:
                raise CallError(f"{self._kernel.name} would wait for ever at {waits[0]}")
        for array, data in self._memory.items():
            if array.result is not None:
                self._interpreter.arrays[array.result] = data[0, ...]

    def _integers(self, values: Sequence[Expr]) -> list[int]:
        return [int(x.data) for x in self._interpreter._values(values, {})]

    def _allocate(self, array: code.ThreadArray) -> arrays.Array:
        copies = int(self._owners[array.scope].max(initial=0)) + 1
        data = arrays.allocate((copies, *self._integers(array.shape)), array.name, array.dtype)
        data[...] = 0 if array.initial is None else self._interpreter.arrays[array.initial]
        return data

    def _each(self, value: Expr) -> arrays.Array:
        """One for each thread."""
        (found,) = self._interpreter._values([value], self._scope)
        return np.broadcast_to(found.data, self._count)

    def _block(
        self, block: Sequence[code.ThreadStatement], active: NDArray[np.bool_]
    ) -> Iterator[str]:
        """Yields the place where it waits, for as long as it must."""
        for statement in block if active.any() else ():
            match statement:
                case code.Load(variable, access):
                    data = self._memory[access.array]
                    self._scope[variable] = Value(loaded := np.zeros(self._count, data.dtype))
                    loaded[active] = data[self._where(access, active)]
                case code.Write():
                    self._write(statement, active)
                case code.Branch(condition, body, otherwise):
                    holds = self._each(condition)
                    yield from self._block(body, active & holds)
                    yield from self._block(otherwise, active & ~holds)
                case code.ForRange(variable, body):
                    index, stop = map(self._each, variable._bounds)
                    while (running := active & (index < stop)).any():
                        self._scope[variable], index = Value(index), index + 1
                        yield from self._block(body, running)
                case code.RepeatUntil(body, until):
                    running = active
                    while running.any():
                        yield from self._block(body, running)
                        running = running & ~self._memory[until]
                case code.ThreadBarrier(location):
                    yield from self._barrier(location, active)
                case code.Instruction():
                    while not self._hopper.runs(statement, active):
                        yield statement.location
            self._steps += 1

    def _barrier(self, location: str, active: NDArray[np.bool_]) -> Iterator[str]:
        passed = self._barriers_passed
        passed += active
        self._steps += 1
        by_block = passed.reshape(-1, math.prod(self._kernel.block_shape))
        while (by_block.min(axis=1)[self._owners["shared"]] < passed)[active].any():
            yield location

    def _where(self, access: code.Access, active: NDArray[np.bool_]) -> tuple[Any, ...]:
        array, indices = access.array, [self._each(x)[active] for x in access.indices]
        extents = self._memory[array].shape[1:]
        for dim, (index, extent) in enumerate(zip(indices, extents, strict=True)):
            if (outside := (index < 0) | (index >= extent)).any():
                raise BoundsError(
                    f"{array.name} in {self._kernel.name} ({access.location}) is out of bounds in "
                    f"dimension {dim}: the index is {index[outside][0]}, and there are {extent}"
                )
        return self._owners[array.scope][active], *indices

    def _write(self, write: code.Write, active: NDArray[np.bool_]) -> None:
        data, where = self._memory[write.access.array], self._where(write.access, active)
        values = self._each(write.value)[active]
        if write.atomic is None or write.previous is None:
            data[where] = values
            return
        self._scope[write.previous] = Value(previous := np.zeros(self._count, data.dtype))
        for thread, value, *place in zip(np.flatnonzero(active), values, *where, strict=True):
            previous[thread] = data[*place]
            data[*place] = COMBINING[write.atomic](data[*place], value)
