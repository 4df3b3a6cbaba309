"""A model's inputs, and the tensors that it becomes for some of their shapes and values."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

import tvmfront as tv

from ...ast.expr import Expr
from ...ast.meaning import value_at
from ...ast.table import Op
from ...ast.tensor import Tensor
from ...base.arrays import Array
from ...base.errors import DefinitionError
from ...ops.shapes import Dim
from ..common.assumptions import Assumptions, NeedsValues
from . import files, known
from .graphs import Graphs

Shapes = Mapping[str, Sequence[int]]


class Input(NamedTuple):
    name: str
    dtype: str
    # A number or a name for each dimension. None if even the rank is left open.
    shape: Sequence[int | str] | None


def inputs_of(graph: onnx.GraphProto) -> list[Input]:
    """An input that has a default among the constants is one of those."""
    found, constants = [], {each.name for each in graph.initializer}
    for value in (each for each in graph.input if each.name not in constants):
        kind, shape = value.type.tensor_type, list[int | str]()
        for n, dim in enumerate(kind.shape.dim):
            if dim.HasField("dim_value") and dim.dim_value >= 0:
                shape.append(dim.dim_value)
            elif dim.dim_param in ("", "?", "None", "out"):
                shape.append(_own_name(value.name, n))
            else:
                shape.append(files.printable(dim.dim_param))
        dtype = files.dtype_of(kind.elem_type)
        found.append(Input(value.name, dtype, shape if kind.HasField("shape") else None))
    return found


def _own_name(name: str, axis: int) -> str:
    return f"{files.printable(name)}.shape[{axis}]"


class Program(NamedTuple):
    inputs: Mapping[str, Tensor]
    outputs: tuple[Tensor, ...]
    # It is right for the sizes at which these hold.
    conditions: Sequence[Expr]

    def fits(self, shapes: Shapes) -> bool:
        pairs: list[tuple[Dim, int]] = []
        for name, x in self.inputs.items():
            if x.ndim != len(shapes[name]):
                return False
            pairs += zip(x.shape, shapes[name], strict=True)
        sizes = {dim._attr: n for dim, n in pairs if isinstance(dim, Expr) and dim._op is Op.SIZE}
        matches = all(value_at(dim, sizes) == n for dim, n in pairs)
        return matches and all(value_at(each, sizes) for each in self.conditions)


class Guessed(DefinitionError):
    """The translation failed after a guess about sizes, so a call's own may still do."""


def translated(
    graphs: Graphs, inputs: Sequence[Input], values: Mapping[str, Array], call: Shapes | None
) -> Program:
    """`values` has the other inputs. With a `call`'s shapes, the program is sure to fit them."""
    declared, example = _declared(inputs, call)
    program, solved = _attempt(graphs, inputs, declared, values, example)
    if solved:  # With fewer sizes, the compiler can prove what was assumed.
        shapes = {
            name: [solved.get(getattr(dim, "name", ""), dim) for dim in shape]
            for name, shape in declared.items()
        }
        program, _ = _attempt(graphs, inputs, shapes, values, example)
    return program


def _declared(
    inputs: Sequence[Input], call: Shapes | None
) -> tuple[dict[str, list[Dim]], dict[str, int] | None]:
    """Exporters reuse names loosely, so dimensions that differ in the call get their own."""
    shapes, example = dict[str, list[Dim]](), dict[str, int]()
    for name, _, shape in inputs:
        if shape is None:
            if call is None:
                raise NeedsValues([f"the shape of {name}"])
            shape = [_own_name(name, n) for n in range(len(call[name]))]
        shapes[name] = []
        for n, dim in enumerate(shape):
            if isinstance(dim, str) and call is not None:
                dim = (
                    dim if example.get(dim, call[name][n]) == call[name][n] else _own_name(name, n)
                )
                example[dim] = call[name][n]
            shapes[name].append(tv.size(dim) if isinstance(dim, str) else dim)
    return shapes, None if call is None else example


def _attempt(
    graphs: Graphs,
    inputs: Sequence[Input],
    shapes: Mapping[str, Sequence[Dim]],
    values: Mapping[str, Array],
    example: Mapping[str, int] | None,
) -> tuple[Program, Mapping[str, Dim]]:
    arrays = {x.name: tv.placeholder(shapes[x.name], x.dtype, x.name) for x in inputs}
    given = {name: known.as_tensor(x, x.dtype.name, name) for name, x in values.items()}
    names = [getattr(dim, "name", "") for shape in shapes.values() for dim in shape]
    assumed = Assumptions(names, example)
    with assumed.active():
        try:
            results = graphs.outputs(arrays | given)
        except DefinitionError as error:
            if type(error) is DefinitionError and assumed.conditions and example is None:
                raise Guessed(str(error)) from None
            raise
        solved = assumed.solutions()
    checks = [_checking(each) for each in assumed.conditions]
    outputs: list[Tensor] = []
    for x, declared in zip(results, graphs.main.output, strict=True):
        code = declared.type.tensor_type.elem_type
        if not isinstance(x, Tensor) or (code and x.dtype != files.type_name(code)):
            raise DefinitionError(f"the output {declared.name} is not of its declared type")
        outputs.append(_named(x, files.printable(declared.name), () if outputs else checks))
    return Program(arrays, tuple(outputs), assumed.conditions), solved


def _checking(condition: Expr) -> Tensor:
    """A read that is out of bounds where `condition` fails, so that exports check it too."""
    passed = tv.constant(np.ones(1, bool), name=f"the assumption that {condition}")
    result: Tensor = tv.compute((), lambda: passed[tv.where(condition, 0, 1)], "assumption")
    return result


def _named(x: Tensor, name: str, checks: Sequence[Tensor]) -> Tensor:
    def element(*i: Any) -> Any:
        value = x[i]
        return functools.reduce(lambda y, check: tv.where(check[()], y, y), checks, value)

    result: Tensor = tv.compute(x.shape, element, name)
    return result
