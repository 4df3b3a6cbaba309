"""Branches, loops, sequences and optional values.

A graph among a node's attributes arrives as a function from its inputs to its outputs. A sequence
is a list of tensors, and a missing optional value is None.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tvmfront as tv

from ...ast.tensor import Tensor
from ...base.errors import DefinitionError
from ..common.assumptions import NeedsValues
from ..common.helpers import Unsupported
from ..common.sources import sources
from . import known
from .arranging import concat, in_parts, squeeze, unsqueeze
from .known import dims, ints
from .table import axis_of, operator

_Graph = Callable[..., Sequence[Any]]
# A loop is written out if it is short, or if it cannot be compiled as a loop.
_SHORT, MOST_ITERATIONS = 8, 1024


@operator("If")
def branch(condition: Tensor, then_branch: _Graph, else_branch: _Graph) -> Any:
    if sources(condition)[0] and condition._op.kind != "placeholder":
        with contextlib.suppress(DefinitionError):  # The branches' shapes may differ.
            return _as_tensors(tv.cond(condition, then_branch, else_branch))
    return tuple((then_branch if dims(condition)[0] else else_branch)())


def _as_tensors(values: Sequence[Any]) -> tuple[Any, ...]:
    """In a compiled loop or branch, a tensor of no dimensions becomes an expression."""
    return tuple(tv.full((), x) if isinstance(x, tv.Expr) else x for x in values)


def _stacked(rows: Sequence[Sequence[Tensor]], axes: Sequence[int]) -> list[Tensor]:
    if not rows and axes:
        raise Unsupported("a loop that collects values and never runs is not supported")
    return [joined(column, axis, 1) for *column, axis in zip(*rows, axes, strict=True)]


def _check(iteration: int) -> None:
    if iteration >= MOST_ITERATIONS:
        raise Unsupported(f"it is written out, which is limited to {MOST_ITERATIONS} iterations")


@operator("Loop")
def loop(
    count: Tensor | None, going: Tensor | None, *state: Any, body: _Graph, outputs: int
) -> Any:
    is_short = count is not None and (known.lone_value(count) or math.inf) <= _SHORT
    collects = outputs > len(state)
    if is_short and not collects:
        with contextlib.suppress(NeedsValues):
            return _written_out(count, going, state, body, outputs)
    if not collects:
        with contextlib.suppress(DefinitionError):  # Shapes may change as it goes.
            return _compiled(count, going, state, body)
    return _written_out(count, going, state, body, outputs)


def _compiled(count: Tensor | None, going: Tensor | None, state: Any, body: _Graph) -> Any:
    def proceeds(now: Sequence[Any]) -> Any:
        more = True if count is None else now[0] < count.reshape(())[()]
        return more if going is None else now[1] & more

    def step(now: Sequence[Any]) -> Any:
        more, *following = body(*_as_tensors(now))
        return now[0] + 1, more.reshape(()), *following

    first = tv.full((), True) if going is None else going.reshape(())
    return _as_tensors(tv.while_loop(proceeds, step, (tv.full((), 0), first, *state))[2:])


def _written_out(
    count: Tensor | None, going: Tensor | None, state: Any, body: _Graph, outputs: int
) -> Any:
    heeds_condition, rows = going is not None, []
    going = tv.full((), True) if going is None else going
    for n in itertools.count() if count is None else range(ints(count)[0]):
        if heeds_condition and not dims(going)[0]:
            break
        _check(n)
        going, *results = body(tv.full((), n, "int64"), going, *state)
        state = tuple(results[: len(state)])
        rows.append(results[len(state) :])
    return *state, *_stacked(rows, [0] * (outputs - len(state)))


@operator("Scan", since=9)
def scan(
    *inputs: Any,
    body: _Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    outputs: int,
) -> Any:
    state, rows = inputs[:-num_scan_inputs], []
    scanned = []
    for x, axis, backward in itertools.zip_longest(
        inputs[len(state) :], scan_input_axes, scan_input_directions
    ):
        scanned.append(np.moveaxis(x, axis or 0, 0)[:: -1 if backward else 1])
    for n in range(int(scanned[0].shape[0])):
        _check(n)
        results = body(*state, *(x[n, ...] for x in scanned))
        state = tuple(results[: len(state)])
        rows.append(results[len(state) :])
    axes = scan_output_axes or [0] * (outputs - len(state))
    collected = itertools.zip_longest(_stacked(rows, axes), axes, scan_output_directions)
    return *state, *(np.flip(x, axis) if backward else x for x, axis, backward in collected)


@operator("ConcatFromSequence")
def joined(items: Sequence[Tensor], axis: int, new_axis: int = 0) -> Any:
    return concat(*(unsqueeze(x, axis) if new_axis else x for x in items), axis=axis)


@operator("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, axis: int = 0, keepdims: int = 1
) -> Any:
    extent = x.shape[axis := axis_of(axis, x.ndim)]
    if split is not None and split.ndim:
        return in_parts(x, axis, dims(split))
    each = 1 if split is None else ints(split)[0]
    parts = in_parts(x, axis, [min(each, int(extent) - n) for n in range(0, extent, each)])
    return parts if keepdims or split is not None else [squeeze(y, axis) for y in parts]


@operator("SequenceInsert")
def inserted(items: list[Tensor], x: Tensor, position: Tensor | None = None) -> Any:
    n = len(items) if position is None else ints(position)[0]
    return [*items[:n], x, *items[n:]]


operator("SequenceEmpty")(lambda dtype=1: [])
operator("SequenceConstruct")(lambda *items: list(items))
operator("SequenceAt")(lambda items, position: items[ints(position)[0]])
operator("SequenceLength")(lambda items: tv.full((), len(items), "int64"))
operator("Optional")(lambda x=None, type=None: x)
operator("OptionalGetElement")(lambda x: x)
operator("OptionalHasElement")(lambda x=None: tv.full((), x is not None))
