"""Functions of elements applied to whole tensors, with NumPy's broadcasting."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ast.compute import computed, indices
from ..ast.expr import Expr, as_expr, as_index, convert, settled
from ..ast.functions import where
from ..ast.table import Op
from ..ast.tensor import Pullback, Tensor, checked_shape, constant
from ..base import dtypes
from ..base.errors import DefinitionError
from . import bodies, shapes, writes
from .shapes import Dim

_Element = Callable[[Sequence[Expr]], Expr]


def is_whole(value: object) -> bool:
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    return is_array or isinstance(value, Tensor | list | tuple)


def as_tensor(value: object) -> Tensor:
    """An array becomes a constant, and a number or an expression a tensor of no dimensions."""
    if isinstance(value, Tensor):
        return writes.current(value)
    if isinstance(value, np.matrix) and writes.active.get():
        raise DefinitionError("an np.matrix has its own * and **; use np.asarray(matrix), and @")
    if holds_values_to_come(value):
        stacked: Tensor = np.stack([as_tensor(item) for item in value])  # type: ignore[attr-defined,assignment]
        return stacked
    if is_whole(value) or isinstance(value, range):
        return constant(value)
    return made((), lambda _: settled(value), "value")


def holds_values_to_come(value: object) -> bool:
    """Whether it is a list or a tuple with tensors or expressions in it."""
    if not isinstance(value, list | tuple) or {int, float, bool}.issuperset(map(type, value)):
        return False
    return any(hasattr(type(x), "_as_expr") or holds_values_to_come(x) for x in value)


def as_floats(x: object) -> Tensor:
    """Integers and bools become float64."""
    tensor = as_tensor(x)
    return tensor if dtypes.is_float(tensor.dtype) else astype(tensor, "float64")


def checked(x: Tensor, faults: object, what: str, name: str) -> Tensor:
    """`x`, but the call fails unless `faults` is 0. It is the number of `what`."""
    flag = constant([True], name=f"the number of {what}")
    flag = dataclasses.replace(flag._op, counts_faults=True).outputs[0]
    passed = made((), lambda _: flag._read_defined([as_index(faults, what)]), name)
    result: Tensor = apply(lambda ok, value: where(ok, value, False), [passed, x], "checked")
    return result


def with_gradient(
    x: Tensor, sources: Sequence[Tensor], function: Callable[[Tensor], Sequence[Tensor]]
) -> Tensor:
    """`x`, which must be new. From its cotangent, `function` gives those of `sources`."""
    if x._op.procedure:  # A copy of a procedure's result would cost a pass over it.
        object.__setattr__(x._op, "pullback", Pullback(sources, function))
        return x
    return made(x.shape, functools.partial(at, x), x.name, pullback=Pullback(sources, function))


def made(shape: Sequence[Dim], element: _Element, name: str, **traits: Any) -> Tensor:
    """`traits` are further fields of its `Operation`."""
    dims = checked_shape(shape, name)
    axes = indices(dims, [f"i{n}" for n in range(len(dims))])
    return computed(name, dims, axes, [element(axes)], **traits).outputs[0]


def stored(value: Expr, name: str) -> Expr:
    """`value`, read from a tensor of its own."""
    return Expr(Op.READ, value.dtype, (), made((), lambda _: value, name), value._weak)


def view(shape: Sequence[Dim], element: _Element, name: str, permutes: bool = False) -> Tensor:
    """A tensor that only rearranges another, so that operations on it read that one directly."""
    return made(shape, element, name, view=element, is_permutation=permutes)


def at(tensor: Tensor, position: Sequence[Any]) -> Expr:
    """An element, at indices that are known to be within the tensor's shape."""
    given = [as_index(index, "an index") for index in position]
    return tensor._read_defined(given) if tensor._op.view is None else tensor._op.view(given)


def copy(x: object) -> Tensor:
    """A tensor that writes to `x` do not reach. Where there are none, `x` itself serves."""
    tensor, table = as_tensor(x), writes.active.get()
    if table is None or not isinstance(x, Tensor):
        return tensor
    if bodies.active.get():  # Read lazily, it would keep the old array alive past a write.
        return made(tensor.shape, functools.partial(at, tensor), "copy", is_elementwise=True)
    result = view(tensor.shape, functools.partial(at, tensor), "copy", permutes=True)
    table.originals[result] = table.originals.get(tensor, tensor)
    return result


def broadcast_reader(tensor: Tensor, shape: Sequence[Dim]) -> _Element:
    """Reads `tensor` by the indices of a `shape` that it broadcasts to."""
    skipped = len(shape) - tensor.ndim
    fixed = [shapes.stretches(*pair) for pair in zip(tensor.shape, shape[skipped:], strict=True)]
    return lambda i: at(tensor, [0 if f else x for f, x in zip(fixed, i[skipped:], strict=True)])


def apply(
    function: Callable[..., Any], operands: Sequence[object], name: str, **traits: Any
) -> Any:
    """`function` of single values, on whichever of `operands` are whole tensors too."""
    tensors = {n: as_tensor(x) for n, x in enumerate(operands) if is_whole(x)}
    in_a_definition = any(isinstance(x, Expr) and x._free for x in operands)
    if not tensors or (in_a_definition and not any(x.ndim for x in tensors.values())):
        return function(*(as_expr(x) if is_whole(x) else x for x in operands))
    shape = shapes.broadcast([x.shape for x in tensors.values()], name)
    readers = {n: broadcast_reader(x, shape) for n, x in tensors.items()}

    def element(i: Sequence[Expr]) -> Any:
        return function(*(readers[n](i) if n in readers else x for n, x in enumerate(operands)))

    return made(shape, element, name, is_elementwise=True, **traits)


def lifted(function: Callable[..., Expr]) -> Callable[..., Any]:
    """A function of expressions that takes whole tensors too."""

    @functools.wraps(function)
    def whole(*operands: object, **named: object) -> Any:
        def of_elements(*values: object) -> Expr:
            keywords = dict(zip(named, values[len(operands) :], strict=True))
            return function(*values[: len(operands)], **keywords)

        return apply(of_elements, [*operands, *named.values()], function.__name__)

    return whole


def astype(x: object, dtype: object) -> Tensor:
    result: Tensor = apply(lambda value: value.astype(dtype), [as_tensor(x)], "astype")
    return result


def fitted(value: Any, dtype: object) -> Any:
    """For what is to become a `dtype`. As in NumPy, a Python int must fit and does not wrap."""
    is_an_int = type(value) is int or (
        isinstance(value, Expr) and value._weak and value.dtype == "int64"
    )
    if not is_an_int or dtype is None or not dtypes.is_integer(name := dtypes.parse(dtype)):
        return value
    return convert(as_expr(value), name)


def stop_gradient(x: object) -> Tensor:
    """`x`, which gradients treat as a constant."""
    result: Tensor = apply(lambda y: y, [as_tensor(x)], "stop_gradient", stops_gradient=True)
    return result


def full(shape: object, value: object, dtype: object = None) -> Tensor:
    """A tensor with `value` everywhere."""
    element = settled(value) if dtype is None else settled(value).astype(dtype)
    dims = shapes.dimensions(shape, "a dimension")
    return view(dims, lambda _: element.astype(element.dtype), "full")


def arange(stop: object, dtype: object = "int64") -> Tensor:
    """0, 1, ..., `stop` - 1."""
    return view([shapes.dimension(stop, "the length")], lambda i: i[0].astype(dtype), "arange")
