"""Translates some of a graph's nodes into one program."""

from __future__ import annotations

import operator
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_arg

import tvmfront as tv

from ...ast.expr import Expr, Variable
from ...ast.tensor import Tensor
from ...base.errors import Error
from ...ops.elementwise import at, view
from ...ops.shapes import Dim, is_one, provably_equal
from ..common.assumptions import Assumptions, normal, product, same
from ..common.helpers import Unsupported, cast
from . import arranging, elementwise, indexing, products, reductions, windows  # noqa: F401  They fill in the table.
from .reshaping import apart, is_joined, matrix_of, permuted
from .sizes import dim_of, hint, memory_order
from .table import OPERATORS, Like, dtype_of

_MISFITS = Error, ValueError, TypeError, LookupError, ArithmeticError
_SCALARS = {torch.SymInt: "int64", torch.SymFloat: "float64", torch.SymBool: "bool"}
_SCALARS |= {int: "int64", float: "float64", bool: "bool"}


class Region(NamedTuple):
    """The nodes of one kernel, in order; the others that they read; and those that are read."""

    nodes: Sequence[Node]
    inputs: Sequence[Node]
    outputs: Sequence[Node]


class Layout(NamedTuple):
    """Of a result, as PyTorch expects it."""

    shape: Sequence[Dim]
    strides: Sequence[Dim]
    dtype: torch.dtype
    order: tuple[int, ...] | None


class Translation(NamedTuple):
    """Its tensors have their dimensions in the order of memory."""

    inputs: Sequence[Tensor | Variable]
    outputs: Sequence[Tensor]
    # For each input, its place among the region's, and its order if that is unusual.
    takes: Sequence[tuple[int, tuple[int, ...] | None]]
    layouts: Sequence[Layout]
    # It is right for the sizes at which these hold.
    conditions: Sequence[Expr]


class Lacking(Unsupported):
    """`args[0]` has the nodes that have no translation, each with the reason."""


def like_of(value: torch.Tensor, names: Container[str]) -> Like:
    return Like(tuple(normal(dim_of(n, names)) for n in value.shape), dtype_of(value.dtype))


def _input_order(value: torch.Tensor) -> tuple[int, ...] | None:
    """Schedules look for adjacent elements in the last dimension, so its length is not 1."""
    order = memory_order(value) or tuple(range(value.ndim))
    end = max((n + 1 for n, dim in enumerate(order) if hint(value.shape[dim]) != 1), default=0)
    return (*order[end:], *order[:end]) if 0 < end < value.ndim else memory_order(value)


def _input(value: Any, name: str, names: Container[str], constant: Any = None) -> tuple[Any, Any]:
    """What the kernel takes for it, if anything, and what translations are given."""
    if isinstance(value, tuple | list):
        return None, [_input(each, name, names)[1] for each in value]
    if isinstance(value, torch.Tensor):
        (shape, dtype), order = like_of(value, names), _input_order(value) or range(value.ndim)
        if constant is not None:
            return None, tv.constant(constant, name=name)
        stored = tv.placeholder([shape[n] for n in order], dtype, name)
        return stored, stored.transpose([order.index(n) for n in range(value.ndim)])
    try:
        if value is None or isinstance(value, torch.SymInt | int | float):
            return None, value if isinstance(value, float | None) else normal(dim_of(value, names))
    except Unsupported:
        pass
    return (scalar := tv.scalar(name, _SCALARS[type(value)])), scalar


def _conformed(made: Any, value: Any, names: Container[str]) -> Any:
    """With the very type and dimensions that PyTorch has worked out."""
    if isinstance(value, tuple | list):
        return [_conformed(*pair, names) for pair in zip(made, value, strict=True)]
    shape, dtype = like_of(value, names)
    if len(shape) != made.ndim or not all(map(same, made.shape, shape)):
        raise Unsupported(f"it would have shape {made.shape}, and not {shape}")
    if all(map(provably_equal, made.shape, shape)):
        return cast(made, dtype)
    return cast(view(shape, lambda i: at(made, i), made.name), dtype)


def arguments(node: Node, values: Mapping[Node, Any]) -> tuple[Any, Any]:
    return map_arg((node.args, node.kwargs), values.__getitem__)


def _result(node: Node, values: Mapping[Node, Any], names: Container[str]) -> Any:
    args, options = arguments(node, values)
    if node.target is operator.getitem:
        return args[0][args[1]]
    (translate, takes_like), value = OPERATORS[node.target], node.meta["val"]
    if takes_like:
        first = value[0] if isinstance(value, tuple | list) else value
        options = {**options, "like": like_of(first, names)}
    return _conformed(translate(*args, **options), value, names)


def _output(x: Tensor, value: torch.Tensor, names: Container[str]) -> tuple[Tensor, Layout]:
    order, strides = memory_order(value), [dim_of(n, names) for n in value.stride()]
    stored = permuted(x, order) if order else x
    steps = enumerate(zip(x.shape, strides, strict=True))
    if all(is_one(n) or provably_equal(s, product(x.shape[d + 1 :])) for d, (n, s) in steps):
        stored = matrix_of(stored)
    if is_joined(stored):  # Parting an array's dimensions never needs a copy.
        stored = apart(stored)
    return stored, Layout(x.shape, strides, value.dtype, order)


def translated(
    region: Region, sizes: Mapping[str, int], constants: Mapping[int, Any] | None = None
) -> Translation:
    """It is right at least at these sizes. `constants` has arrays for some of the inputs."""
    values: dict[Node, Any] = {}
    inputs, takes, lacking = [], [], {}
    with (assumed := Assumptions(list(sizes), sizes)).active():
        for n, node in enumerate(region.inputs):
            value = node.meta["val"]
            taken, values[node] = _input(value, node.name, sizes, (constants or {}).get(n))
            if taken is not None:
                inputs.append(taken)
                takes.append((n, _input_order(value) if isinstance(taken, Tensor) else None))
        for node in region.nodes:
            try:
                values[node] = _result(node, values, sizes)
            except _MISFITS as error:  # It goes on, to find the others too.
                lacking[node] = str(error)
                values[node] = _input(node.meta["val"], node.name, sizes)[1]
        if lacking:
            raise Lacking(lacking)
        made = [_output(values[x], x.meta["val"], sizes) for x in region.outputs]
    outputs, layouts = zip(*made, strict=True)
    return Translation(inputs, outputs, takes, layouts, assumed.conditions)
