"""The three kinds of computed tensor: compute, scan and scatter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..base import dtypes
from ..base.errors import DefinitionError, describe, listing
from . import functions
from .callables import parameter_names
from .expr import Expr, ExprLike, Variable, as_expr, convert, literal, settled
from .reductions import Axes, as_tuple, checked_axes, standard, typed_term
from .table import Op
from .tensor import Operation, ShapeLike, Tensor, checked_shape

_SCATTER_REDUCTIONS = {"add": "sum", "min": "min", "max": "max"}


def compute(shape: ShapeLike, function: Callable[..., Any], name: str = "compute") -> Any:
    """The tensor whose element at `(i, j, ...)` is `function(i, j, ...)`.

    A function that returns a tuple gives a tuple of tensors, computed by one stage.
    """
    op = Operation("compute", name, checked_shape(shape, name))
    op.axes = _indices(op, parameter_names(function, len(op.shape), f"the function of {name}"))
    result = function(*op.axes)
    op.values = tuple(settled(value) for value in _results(result, f"the function of {name}"))
    op.captured = _unbound(op.values, op.axes)
    outputs = op.with_outputs([value.dtype for value in op.values]).outputs
    return outputs if isinstance(result, tuple | list) else outputs[0]


def scan(
    shape: ShapeLike,
    init: Callable[..., Any],
    step: Callable[..., Any],
    axis: int = 0,
    name: str = "scan",
    dtype: object = None,
) -> Any:
    """A recurrence along dimension `axis`.

    `init(*other_indices)` is the value at time 0, and `step(S, *indices)` at each later time; it
    may read `S` at earlier times. With tuples, `S` and the result are tuples of tensors. The type
    is `dtype`, or else that of `init`.
    """
    op = Operation("scan", name, checked_shape(shape, name))
    rank = len(op.shape)
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise DefinitionError(f"{name} has {rank} dimensions, so axis cannot be {describe(axis)}")
    op.time = int(axis) % rank
    op.axes = _indices(op, parameter_names(step, rank + 1, f"the step of {name}")[1:])
    time = op.axes[op.time]
    parameter_names(init, rank - 1, f"the init of {name}")

    first = init(*(index for index in op.axes if index is not time))
    starts = [settled(value) for value in _results(first, f"the init of {name}")]
    if dtype is not None:
        wanted = as_tuple(dtype) if isinstance(dtype, tuple | list) else (dtype,) * len(starts)
        if len(wanted) != len(starts):
            raise DefinitionError(f"{name} has {len(starts)} states but {len(wanted)} dtypes")
        starts = [value.astype(each) for value, each in zip(starts, wanted, strict=True)]
    types = [value.dtype for value in starts]
    op.state = Operation("state", name, op.shape).with_outputs(types)
    op.state.time = op.time
    op.state.captured = (time,)  # So that only this scan's step can read it.

    several = isinstance(first, tuple | list)
    following = step(op.state.outputs if several else op.state.outputs[0], *op.axes)
    steps = [as_expr(value) for value in _results(following, f"the step of {name}")]
    if len(steps) != len(starts):
        raise DefinitionError(
            f"the init of {name} gives {len(starts)} values, but its step gives {len(steps)}"
        )
    for value, each in zip(steps, types, strict=True):
        if (value + literal(0, each)).dtype != each:
            raise DefinitionError(
                f"the step of {name} gives {value.dtype}, but its state is {each}; "
                "pass dtype=, or convert the step with .astype(...)"
            )
    op.values = tuple(
        functions.where(time > 0, convert(value, start.dtype), start)
        for value, start in zip(steps, starts, strict=True)
    )
    _require_closed(op)
    outputs = op.with_outputs(types).outputs
    return outputs if several else outputs[0]


def scatter(
    shape: ShapeLike,
    index: ExprLike | Sequence[ExprLike],
    value: ExprLike,
    axis: Axes,
    op: str = "add",
    name: str = "scatter",
    dtype: object = None,
) -> Tensor:
    """For every value of `axis`, combine `value` into the element at `index`.

    `op` is "add", "min" or "max". Types, and the elements that nothing reaches, are as for
    `tv.sum`, `tv.min` and `tv.max`.
    """
    if not isinstance(op, str) or op not in _SCATTER_REDUCTIONS:
        raise DefinitionError(f"op must be one of {listing(_SCATTER_REDUCTIONS)}, not {op!r}")
    made = Operation("scatter", name, checked_shape(shape, name))
    made.axes = checked_axes(axis, "scatter")
    term = typed_term(_SCATTER_REDUCTIONS[op], value, dtype)
    made.reducer = standard(_SCATTER_REDUCTIONS[op], dtypes.widened(term.dtype))
    made.values = (convert(term, dtypes.widened(term.dtype)),)
    (result,) = made.with_outputs([term.dtype]).outputs
    made.targets = result[tuple(result._indices(as_tuple(index)))]._args
    _require_closed(made)
    return result


def _indices(op: Operation, names: Sequence[str]) -> tuple[Variable, ...]:
    zero = literal(0, "int64", weak=True)
    return tuple(
        Variable(Op.INDEX, name, bounds=(zero, extent))
        for name, extent in zip(names, op.shape, strict=True)
    )


def _results(result: object, what: str) -> tuple[Any, ...]:
    values = as_tuple(result)
    if result is None or not values:
        raise DefinitionError(f"{what} returns nothing; it must return an expression")
    return values


def _unbound(values: Iterable[Expr], bound: Sequence[Variable]) -> tuple[Variable, ...]:
    free = frozenset().union(*(value._free for value in values)).difference(bound)
    return tuple(sorted(free, key=lambda variable: variable._serial))


def _require_closed(op: Operation) -> None:
    if stray := _unbound(
        (*op.values, *op.targets, *(b for a in op.axes for b in a._bounds)), op.axes
    ):
        raise DefinitionError(unbound_message(op, stray[0]))


def unbound_message(op: Operation, variable: Variable) -> str:
    start = f"{op.name} (defined at {op.location}) uses {variable.name}"
    if variable._op is Op.AXIS:
        return f"{start} outside any reduction over it; write tv.sum(..., axis={variable.name})"
    if op.kind != "compute":
        return f"{start}, an enclosing index; give the {op.kind} a dimension for it instead"
    return f"{start}, an index of another definition, so it can be used only inside that one"
