"""What writes and run-time loops mean."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..ast.control import Loop, Write, in_program_order
from ..ast.expr import Expr
from ..ast.tensor import Operation
from ..base.errors import BoundsError
from .interpreter import Interpreter, Scope, Value


def run_write(interpreter: Interpreter, write: Write) -> None:
    base, part = (interpreter.arrays[each] for each in write.arrays[:2])
    result = interpreter.arrays[write.results[0]] = base.copy()
    if not part.size:
        return
    grid = np.indices(part.shape, sparse=True)
    scope: Scope = dict(zip(write.axes, map(Value, grid), strict=True))
    for pair in (*write.limits, *zip(write.targets, write.arrays[0]._op.shape, strict=True)):
        index, extent = (each.data for each in interpreter._values(pair, scope))
        if np.any((index < 0) | (index >= extent)):
            raise BoundsError(f"the write to {write.subject} at {write.location} is out of bounds")
    targets = (each.data for each in interpreter._values(write.targets, scope))
    result[tuple(np.broadcast_to(each, part.shape) for each in targets)] = part


def run_loop(
    outer: Interpreter, loop: Loop, run: Callable[[Interpreter, Sequence[Operation]], None]
) -> None:
    arrays = {own: outer.arrays[x] for own, x in zip(loop.inputs, loop.arrays, strict=False)}
    carried, ops = loop.inputs[: len(loop.outputs)], in_program_order(loop.roots)
    measures = {tensor._op: (size, tensor) for size, tensor in loop.conditions.measures}
    _, start, stop, step, _ = loop.steps
    for index in range(_number(outer, start), _number(outer, stop), step):
        if loop.proceeds is not None and not arrays[carried[loop.proceeds]]:
            break
        variables = outer._variables | {loop.steps.variable: np.array(index, np.int64)}
        inner = Interpreter(variables, dict(arrays))
        for op in ops:
            run(inner, [op])
            if op in measures:
                variables[measures[op][0]] = inner.arrays[measures[op][1]]
        for value, problem, location in loop.conditions.requirements:
            if _number(inner, value):
                raise BoundsError(f"{problem} (defined at {location})")
        arrays |= {own: inner.arrays[x] for own, x in zip(carried, loop.outputs, strict=True)}
    outer.arrays |= {x: arrays[own].copy() for x, own in zip(loop.results, carried, strict=True)}


def _number(interpreter: Interpreter, value: Expr) -> int:
    return int(interpreter._values([value], {})[0].data)
