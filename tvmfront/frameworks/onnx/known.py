"""The values of tensors that depend only on constants and sizes, such as a graph's shapes.

Operators have no second version for these. Their definitions are evaluated, element by element.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import tvmfront as tv

from ...ast import meaning
from ...ast.expr import Expr, as_expr, binary
from ...ast.table import Op
from ...ast.tensor import Tensor
from ...base import dtypes
from ...base.arrays import Array
from ...ops.shapes import Dim
from ..common.assumptions import NeedsValues, current, normal, usually
from ..common.sources import sources

# A tensor of at most this many elements may be a shape, or the padding of one.
_SMALL = 64


class _Opaque(Exception):
    """An element has no formula in the sizes."""


def is_small(x: Tensor) -> bool:
    return all(isinstance(n, int) for n in x.shape) and math.prod(x.shape) <= _SMALL


def as_tensor(values: Array, dtype: str, name: str = "constant") -> Tensor:
    """Its elements are numbers or expressions of sizes. A lone one is written into its readers."""
    if values.size == 1:
        return tv.full(values.shape, values.flat[0], dtype)
    if values.dtype != object:
        return tv.constant(values, name=name)

    def element(i: Sequence[Expr], part: Any) -> Any:
        if not i:
            return as_expr(part).astype(dtype)
        result = element(i[1:], part[-1])
        for n in range(len(part) - 1):
            result = tv.where(i[0] == n, element(i[1:], part[n]), result)
        return result

    result: Tensor = tv.compute(values.shape, lambda *i: element(i, values), "shape")
    return result


def folded(x: Tensor) -> Tensor:
    """The same values, computed now if they are few and need no input."""
    if not is_small(x) or sources(x)[0] or not x._op.producers():
        return x
    try:
        return as_tensor(_elements(x, decide=False), x.dtype)
    except _Opaque:
        return x


def _elements(x: Tensor, decide: bool) -> Array:
    """With `decide`, comparisons of sizes become assumptions."""
    if x._op.data is not None:
        return x._op.data.array()
    if x._op.producers() and not sources(x)[1]:
        return np.asarray(tv.evaluate(x, [])())
    result = np.empty([int(n) for n in x.shape], object)
    with np.errstate(all="ignore"):
        for index in np.ndindex(result.shape):
            value = _read(x, [np.array(n) for n in index], decide)
            result[index] = value if isinstance(value, Expr) else value[()]
    if any(isinstance(each, Expr) for each in result.flat):
        return result
    return result.astype(dtypes.to_numpy(x.dtype))


def _read(x: Tensor, index: Sequence[Any], decide: bool) -> Any:
    op, plain = x._op, [_operand(i) for i in index]
    if not all(usually(i >= 0) and usually(i < n) for i, n in zip(plain, x.shape, strict=False)):
        raise _Opaque
    if op.data is not None and not any(isinstance(i, Expr) for i in index):
        return np.asarray(op.data.array()[tuple(plain)])
    if op.kind != "compute" or op.captured:
        raise _Opaque
    return _value(op.values[x._position], dict(zip(op.axes, index, strict=True)), decide)


def _value(node: Expr, bound: Mapping[Any, Any], decide: bool) -> Any:
    """An array of no dimensions, or an expression. One of an integer type is always int64."""
    op, dtype = node._op, node._dtype
    if op is Op.CONST:
        return np.array(node._attr, dtypes.to_numpy(dtype))
    if op is not Op.READ and not node._args:
        return bound.get(node, node)
    if op is Op.RESULT:
        return _reduced(node._args[0], bound, decide)[node._attr]
    args = [_value(node._args[0], bound, decide)] if node._args else []
    if op is Op.WHERE and not isinstance(args[0], Expr):
        return _value(node._args[1 if args[0] else 2], bound, decide)
    args += [_value(each, bound, decide) for each in node._args[1:]]
    if op is Op.READ:
        return _read(node._attr, args, decide)
    if not any(isinstance(each, Expr) for each in args):
        return meaning.apply(op, dtype, args)
    result = _formula(op, dtype, [_operand(each) for each in args])
    if dtype == "bool":
        outcome = current().holds(result) if decide else current().proved(result)
        return result if outcome is None else np.array(outcome)
    result = normal(result) if dtypes.is_integer(dtype) else result
    return result if isinstance(result, Expr) else np.array(result).astype(dtype)


def _operand(value: Any) -> Any:
    return (
        value if isinstance(value, Expr) else int(value) if value.dtype.kind == "i" else value[()]
    )


def _formula(op: Op, dtype: str, args: Sequence[Any]) -> Any:
    if dtypes.is_integer(dtype) and dtype not in ("int32", "int64"):
        raise _Opaque
    if op is Op.CAST and dtypes.is_integer(dtype):
        wide = args[0] if args[0].dtype == "int64" else args[0].astype("int64")
        if dtype == "int32" and not (usually(wide < 2**31) and usually(wide >= -(2**31))):
            raise _Opaque
        return wide
    if op is Op.CAST:
        return args[0] != 0 if dtype == "bool" else args[0].astype(dtype)
    if op is Op.WHERE:
        return tv.where(*args)
    if op.symbol and len(args) == 2:
        return binary(op, *args)
    if not op.takes:
        raise _Opaque
    return Expr(op, "int64" if dtypes.is_integer(dtype) else dtype, tuple(map(as_expr, args)))


def _reduced(node: Expr, bound: Mapping[Any, Any], decide: bool) -> Sequence[Any]:
    reducer, axes = node._attr.reducer, node._attr.axes
    ends = [[_value(end, bound, decide) for end in axis._bounds] for axis in axes]
    if any(isinstance(end, Expr) for pair in ends for end in pair):
        raise _Opaque
    ranges = [range(*pair) for pair in ends]
    if math.prod(map(len, ranges)) > _SMALL:
        raise _Opaque
    totals = [_value(each, bound, decide) for each in reducer.identity]
    for index in itertools.product(*ranges):
        inside = {**bound, **dict(zip(axes, map(np.array, index), strict=True))}
        if _value(node._args[len(totals)], inside, True):
            terms = [_value(each, inside, decide) for each in node._args[: len(totals)]]
            operands = dict(zip((*reducer.left, *reducer.right), (*totals, *terms), strict=True))
            totals = [_value(each, operands, decide) for each in reducer.combined]
    return totals


def dims(x: Tensor | Sequence[Any] | float) -> list[Dim]:
    """The elements of an input or an attribute, as Python's numbers or expressions of sizes."""
    if not isinstance(x, Tensor):
        return list(x) if isinstance(x, Sequence) else [x]
    inputs, sizes = sources(x)
    if inputs:
        raise NeedsValues(sorted(inputs))
    try:
        values = _elements(x, decide=True)
    except _Opaque:
        values = tv.evaluate(x, [])(**{name: int(tv.size(name)) for name in sorted(sizes)})
    return [each if isinstance(each, Expr) else each.item() for each in np.asarray(values).flat]


def ints(x: Tensor | Sequence[int] | int) -> list[int]:
    return [int(each) for each in dims(x)]


def floats(x: Tensor | Sequence[float]) -> list[float]:
    return [float(each) for each in dims(x)]


def lone_value(x: Tensor) -> Any:
    """Its one element, if that is a constant; or else None."""
    return dims(x)[0] if is_small(x) and x.size == 1 and not any(sources(x)) else None
