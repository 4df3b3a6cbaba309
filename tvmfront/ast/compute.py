"""The three kinds of computed tensor: compute, scan and scatter."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..base import dtypes
from ..base.errors import DefinitionError, describe, listing, user_location
from . import functions
from .callables import parameter_names
from .expr import Expr, ExprLike, Variable, as_expr, convert, literal, settled
from .reductions import Axes, as_tuple, checked_axes, standard, typed_term
from .table import Op
from .tensor import Operation, ShapeLike, Tensor, checked_shape, unbound_message

_SCATTER_REDUCTIONS = {"add": "sum", "min": "min", "max": "max"}


def compute(shape: ShapeLike, function: Callable[..., Any], name: str = "compute") -> Any:
    """The tensor whose element at `(i, j, ...)` is `function(i, j, ...)`.

    A function that returns a tuple gives a tuple of tensors, computed by one stage.
    """
    dims, what = checked_shape(shape, name), f"the function of {name}"
    axes = indices(dims, parameter_names(function, len(dims), what))
    result = function(*axes)
    outputs = computed(name, dims, axes, _results(result, what)).outputs
    return outputs if isinstance(result, tuple | list) else outputs[0]


def computed(
    name: str,
    shape: tuple[Expr, ...],
    axes: tuple[Variable, ...],
    results: Iterable[object],
    **traits: Any,
) -> Operation:
    """`traits` are the fields that only a whole-tensor operation has."""
    values = tuple(map(settled, results))
    types, captured = [value.dtype for value in values], _unbound(values, axes)
    return Operation(
        "compute", name, shape, types, user_location(), axes, values, captured, **traits
    )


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
    dims = checked_shape(shape, name)
    rank = len(dims)
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise DefinitionError(f"{name} has {rank} dimensions, so axis cannot be {describe(axis)}")
    along = int(axis) % rank
    axes = indices(dims, parameter_names(step, rank + 1, f"the step of {name}")[1:])
    time = axes[along]
    parameter_names(init, rank - 1, f"the init of {name}")

    first = init(*(index for index in axes if index is not time))
    starts = [settled(value) for value in _results(first, f"the init of {name}")]
    if dtype is not None:
        wanted = as_tuple(dtype) if isinstance(dtype, tuple | list) else (dtype,) * len(starts)
        if len(wanted) != len(starts):
            raise DefinitionError(f"{name} has {len(starts)} states but {len(wanted)} dtypes")
        starts = [value.astype(each) for value, each in zip(starts, wanted, strict=True)]
    types = [value.dtype for value in starts]
    # It captures the time so that only this scan's step can read it.
    state = Operation("state", name, dims, types, user_location(), captured=(time,), time=along)

    several = isinstance(first, tuple | list)
    following = step(state.outputs if several else state.outputs[0], *axes)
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
    pairs = zip(map(convert, steps, types), starts, strict=True)
    values = tuple(functions.where(time > 0, later, start) for later, start in pairs)
    op = Operation("scan", name, dims, types, state.location, axes, values, time=along, state=state)
    _require_closed(op)
    return op.outputs if several else op.outputs[0]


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
    dims, axes = checked_shape(shape, name), checked_axes(axis, "scatter")
    term = typed_term(_SCATTER_REDUCTIONS[op], value, dtype)
    wide = dtypes.widened(term.dtype)
    draft = Operation("scatter", name, dims, [term.dtype], user_location(), axes)
    (result,) = draft.outputs
    made = dataclasses.replace(
        draft,
        reducer=standard(_SCATTER_REDUCTIONS[op], wide),
        values=(convert(term, wide),),
        targets=result[tuple(result._indices(as_tuple(index)))]._args,
    )
    _require_closed(made)
    return made.outputs[0]


def indices(shape: Sequence[Expr], names: Sequence[str]) -> tuple[Variable, ...]:
    zero = literal(0, "int64", weak=True)
    pairs = zip(names, shape, strict=True)
    return tuple(Variable(Op.INDEX, name, bounds=(zero, extent)) for name, extent in pairs)


def _results(result: object, what: str) -> tuple[Any, ...]:
    values = as_tuple(result)
    if result is None or not values:
        raise DefinitionError(f"{what} returns nothing; it must return an expression")
    return values


def _unbound(values: Iterable[Expr], bound: Sequence[Variable]) -> tuple[Variable, ...]:
    free = frozenset().union(*(value._free for value in values)).difference(bound)
    return tuple(sorted(free, key=lambda variable: variable._serial))


def _require_closed(op: Operation) -> None:
    bounds = (bound for axis in op.axes for bound in axis._bounds)
    if stray := _unbound((*op.values, *op.targets, *bounds), op.axes):
        raise DefinitionError(unbound_message(op, stray[0]))
