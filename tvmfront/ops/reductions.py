"""Reductions as users get them: over a `tv.reduce_axis`, or over whole tensors' dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ast import functions, reductions
from ..ast.compute import scan
from ..ast.expr import Expr, Variable
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError
from . import shapes
from .arranging import broadcast_to, reshape
from .elementwise import apply, as_tensor, astype, at, is_whole, made


def _is_over_reduce_axes(value: object, axis: object) -> bool:
    loops = [x for x in reductions.as_tuple(axis) if isinstance(x, Variable) and x._op is Op.AXIS]
    in_a_definition = isinstance(value, Expr) and bool(value._free)
    return in_a_definition or bool(loops) or (not is_whole(value) and axis is not None)


def _reduced(
    name: str, reduce: Callable[..., Any], value: object, axis: Any, where: Any, keepdims: bool
) -> Any:
    """`reduce(term, axes, where)` makes the expression."""
    if _is_over_reduce_axes(value, axis):
        return reduce(value, axis, where)
    tensor = as_tensor(value)
    mask = None if where is None else broadcast_to(where, tensor.shape)
    gone = sorted(shapes.some_axes(axis, tensor.ndim, name))
    axes = {n: reductions.reduce_axis(tensor.shape[n], f"k{n}") for n in gone}
    kept = [n for n in range(tensor.ndim) if keepdims or n not in axes]

    def element(i: Sequence[Expr]) -> Any:
        indices = [axes[n] if n in axes else i[kept.index(n)] for n in range(tensor.ndim)]
        over = list(axes.values()) or [reductions.reduce_axis(1)]
        return reduce(at(tensor, indices), over, None if mask is None else at(mask, indices))

    return made([1 if n in axes else tensor.shape[n] for n in kept], element, name)


def _typed(name: str) -> Callable[..., Any]:
    function = getattr(reductions, name)

    def reduction(
        value: object,
        axis: Any = None,
        where: Any = None,
        dtype: object = None,
        *,
        keepdims: bool = False,
    ) -> Any:
        return _reduced(name, lambda *args: function(*args, dtype), value, axis, where, keepdims)

    reduction.__name__, reduction.__doc__ = name, function.__doc__
    return reduction


def _logical(name: str) -> Callable[..., Any]:
    function = getattr(reductions, name)

    def reduction(
        value: object, axis: Any = None, where: Any = None, *, keepdims: bool = False
    ) -> Any:
        return _reduced(name, function, value, axis, where, keepdims)

    reduction.__name__, reduction.__doc__ = name, function.__doc__
    return reduction


def _positional(name: str) -> Callable[..., Any]:
    function = getattr(reductions, name)

    def reduction(
        value: object, axis: Any = None, where: Any = None, *, keepdims: bool = False
    ) -> Any:
        if _is_over_reduce_axes(value, axis):
            return function(value, axis, where)
        tensor = as_tensor(value)
        if axis is None:
            mask = None if where is None else reshape(broadcast_to(where, tensor.shape), -1)
            found = reduction(reshape(tensor, -1), 0, mask)
            return reshape(found, [1] * tensor.ndim) if keepdims else found
        along = shapes.one_axis(axis, tensor.ndim, name)
        return _reduced(name, lambda *args: function(*args)[0], tensor, along, where, keepdims)

    reduction.__name__, reduction.__doc__ = name, function.__doc__
    return reduction


sum, prod, max, min = map(_typed, ("sum", "prod", "max", "min"))
any, all = map(_logical, ("any", "all"))
argmax, argmin = map(_positional, ("argmax", "argmin"))


def _float_type(tensor: Tensor, dtype: object) -> str:
    if dtype is None:
        return tensor.dtype if dtypes.is_float(tensor.dtype) else "float64"
    if not dtypes.is_float(dtypes.parse(dtype)):
        raise DefinitionError(f"a mean or a variance is a float, not {dtypes.parse(dtype)}")
    return dtypes.parse(dtype)


def _average(x: Tensor, axis: Any, dtype: str, keepdims: bool, fewer: Any = 0) -> Tensor:
    count = shapes.product(x.shape[n] for n in shapes.some_axes(axis, x.ndim, "mean"))
    total = sum(x, axis, dtype=dtypes.widened(dtype), keepdims=keepdims)
    divisor = functions.maximum(count - fewer, 0)
    result: Tensor = apply(lambda value: (value / divisor).astype(dtype), [total], "mean")
    return result


def mean(x: object, axis: Any = None, dtype: object = None, *, keepdims: bool = False) -> Tensor:
    """The average over `axis`, or over everything. Integers give float64."""
    tensor = as_tensor(x)
    return _average(tensor, axis, _float_type(tensor, dtype), keepdims)


def var(
    x: object, axis: Any = None, dtype: object = None, *, ddof: Any = 0, keepdims: bool = False
) -> Tensor:
    """The sum of squared differences from the mean, divided by their number less `ddof`."""
    tensor = as_tensor(x)
    result = _float_type(tensor, dtype)
    centre = _average(tensor, axis, dtypes.widened(result), keepdims=True)
    pair = [tensor, centre]
    squares = apply(lambda a, b: functions.square(a.astype(b.dtype) - b), pair, "square")
    return _average(squares, axis, result, keepdims, ddof)


def std(
    x: object, axis: Any = None, dtype: object = None, *, ddof: Any = 0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    variance = var(x, axis, dtype, ddof=ddof, keepdims=keepdims)
    result: Tensor = apply(functions.sqrt, [variance], "std")
    return result


def cumsum(x: object, axis: int | None = None, dtype: object = None) -> Tensor:
    """The running sum along `axis`, or of the flattened tensor. Integers widen to 64 bits."""
    tensor = as_tensor(x) if axis is not None else reshape(x, -1)
    along = shapes.one_axis(axis or 0, tensor.ndim, "cumsum")
    result = dtypes.sum_type(tensor.dtype) if dtype is None else dtypes.parse(dtype)

    def term(i: Sequence[Any]) -> Expr:
        return at(tensor, i).astype(result).astype(dtypes.widened(result))

    total: Tensor = scan(
        tensor.shape,
        lambda *i: term([*i[:along], 0, *i[along:]]),
        lambda S, *i: S[(*i[:along], i[along] - 1, *i[along + 1 :])] + term(i),
        along,
        "cumsum",
    )
    return total if total.dtype == result else astype(total, result)
