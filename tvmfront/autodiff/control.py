"""Gradients through writes and run-time loops.

A loop runs once more, and keeps its state at the start of each iteration on a tape. A third loop
goes through the tape backward, and sends the cotangents through the body at each state.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from ..ast import functions
from ..ast.compute import scatter
from ..ast.control import Carried, Loop, Write
from ..ast.expr import Expr, binary, contains
from ..ast.reductions import reduce_axis
from ..ast.rewriting import Replacer, substitute
from ..ast.signature import operations
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError
from ..ops import shapes
from ..ops.elementwise import at, full, made
from ..ops.updates import written
from ..ops.writes import stand_in

_Parts = Iterator[tuple[Tensor, Tensor]]
_Gradients = Callable[[Sequence[Tensor], Sequence[Tensor], Sequence[Tensor]], list[Tensor]]


def through_write(write: Write, cotangent: Tensor) -> _Parts:
    base, part = write.arrays[:2]

    def place(i: Sequence[Expr]) -> list[Expr]:
        return substitute(write.targets, dict(zip(write.axes, i, strict=True)))

    def rank(i: Sequence[Expr]) -> Expr:
        pairs = zip(i, part._op.shape, strict=True)
        return functools.reduce(lambda x, pair: x * pair[1] + pair[0], pairs, i[0] * 0)

    last = None
    if write.may_repeat:
        axes = [reduce_axis(dim) for dim in part.shape]
        last = scatter(base.shape, place(axes), rank(axes), axes, "max", "last_write")

    def element(i: Sequence[Expr]) -> Expr:
        value = cotangent._read_defined(place(i))
        return value if last is None else functions.where(at(last, place(i)) == rank(i), value, 0)

    yield part, made(part.shape, element, f"d_{part.name}")
    zeros = full(part.shape, 0, part.dtype)
    yield base, written(cotangent, zeros, place(zeros._op.axes))


def through_loop(
    loop: Loop, cotangents: Mapping[Tensor, Tensor], active: set[Tensor], gradients: _Gradients
) -> _Parts:
    steps, count = loop.steps, len(loop.outputs)
    if loop.proceeds is not None or (
        steps.repeats and any(contains(x, Op.READ) for x in steps[1:3])
    ):
        raise DefinitionError(
            f"there is no gradient through the loop at {loop.location}, since data decides when it "
            "ends; loop over a range, with `if` for the iterations that are to do nothing"
        )
    pairs = list(zip(loop.inputs, loop.arrays, strict=False))
    floats = [n for n in range(count) if dtypes.is_float(loop.outputs[n].dtype)]
    varied = [n for n in range(count, len(pairs)) if loop.arrays[n] in active]
    owns = [stand_in(loop.inputs[n], f"d_{loop.inputs[n].name}") for n in (*floats, *varied)]
    inputs = [loop.inputs[n] for n in (*floats, *varied)]
    found = gradients([loop.outputs[n] for n in floats], owns[: len(floats)], inputs)

    def following(n: int, own: Tensor, part: Tensor) -> Tensor:
        add = (lambda i: at(own, i) + at(part, i)) if n >= count else functools.partial(at, part)
        return made(own.shape, add, own.name)

    lasts = list(map(following, (*floats, *varied), owns, found))
    starts = [cotangents.get(loop.results[n]) for n in floats] + [None] * len(varied)
    initials = [
        full(x.shape, 0, x.dtype) if g is None else g for x, g in zip(owns, starts, strict=True)
    ]
    conditions = loop.conditions
    needed = set(operations([*lasts, *(x for _, x in conditions.measures)]))
    if steps.repeats:
        tapes = _taped(loop, [n for n in range(count) if loop.inputs[n]._op in needed])
        pairs = pairs[count:] + [(stand_in(tape), tape) for tape in tapes.values()]
        taken = zip(tapes, pairs[len(pairs) - len(tapes) :], strict=True)
        states = {own: _at_this_step(loop, own, tape) for own, (tape, _) in taken}
        lasts, conditions = Replacer(states)([lasts, conditions])
        last = steps.start + (_length(loop) - 1) * steps.step
        before = steps.start - (1 if steps.step > 0 else -1)
        steps = steps._replace(start=last, stop=before, step=-steps.step)
    backward = Loop(steps, list(map(Carried, owns, initials, lasts)), pairs, conditions)
    return zip((loop.arrays[n] for n in (*floats, *varied)), backward.results, strict=True)


def _length(loop: Loop) -> Expr:
    _, start, stop, step, _ = loop.steps
    span = functions.maximum(binary(Op.SUBTRACT, *((stop, start)[:: 1 if step > 0 else -1])), 0)
    return binary(Op.FLOOR_DIVIDE, binary(Op.ADD, span, abs(step) - 1), abs(step))


def _number(loop: Loop) -> Expr:
    """Of the iteration, from 0."""
    variable, start, _, step, _ = loop.steps
    gone = binary(Op.SUBTRACT, *((variable, start)[:: 1 if step > 0 else -1]))
    return binary(Op.FLOOR_DIVIDE, gone, abs(step))


def _at_this_step(loop: Loop, own: Tensor, tape: Tensor) -> Tensor:
    return made(own.shape, lambda i: at(tape, [_number(loop), *i]), own.name)


def _taped(loop: Loop, kept: Sequence[int]) -> dict[Tensor, Tensor]:
    """For those of its carried inputs, the value at the start of each iteration."""
    carried = list(map(Carried, loop.inputs, loop.arrays, loop.outputs))
    given = list(zip(loop.inputs, loop.arrays, strict=False))[len(carried) :]
    for own in (loop.inputs[n] for n in kept):
        empty = full([shapes.dimension(_length(loop), "a range"), *own.shape], 0, own.dtype)
        tape, part = (
            stand_in(empty, f"{own.name}.tape"),
            made(own.shape, functools.partial(at, own), own.name),
        )
        carried.append(Carried(tape, empty, written(tape, part, [_number(loop), *part._op.axes])))
    results = Loop(loop.steps, carried, given, loop.conditions).results[len(loop.outputs) :]
    return {loop.inputs[n]: tape for n, tape in zip(kept, results, strict=True)}
