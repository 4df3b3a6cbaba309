"""Reductions as users get them: over a `tv.reduce_axis`, or over whole tensors' dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ast import functions, reductions
from ..ast.compute import scan
from ..ast.expr import Expr, Variable, as_expr
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError
from . import shapes
from .arranging import broadcast_to, pad, reshape
from .elementwise import apply, as_tensor, astype, at, fitted, is_whole, made


def _is_over_reduce_axes(value: object, axis: object) -> bool:
    loops = [x for x in reductions.as_tuple(axis) if isinstance(x, Variable) and x._op is Op.AXIS]
    in_a_definition = isinstance(value, Expr) and bool(value._free)
    return in_a_definition or bool(loops) or (not is_whole(value) and axis is not None)


def reduced(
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
        initial: Any = None,
    ) -> Any:
        found = reduced(name, lambda *args: function(*args, dtype), value, axis, where, keepdims)
        if initial is None:
            return found
        join = {"sum": Expr.__add__, "prod": Expr.__mul__, "max": functions.maximum}
        start = as_expr(fitted(initial, found.dtype)).astype(found.dtype)
        return apply(join.get(name, functions.minimum), [found, start], name)

    reduction.__name__, reduction.__doc__ = name, function.__doc__
    return reduction


def _logical(name: str) -> Callable[..., Any]:
    function = getattr(reductions, name)

    def reduction(
        value: object, axis: Any = None, where: Any = None, *, keepdims: bool = False
    ) -> Any:
        return reduced(name, function, value, axis, where, keepdims)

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
        return reduced(name, lambda *args: function(*args)[0], tensor, along, where, keepdims)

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


def _average(
    x: Tensor, axis: Any, dtype: str, keepdims: bool, where: Any, fewer: Any = 0
) -> Tensor:
    total = sum(x, axis, where, dtypes.widened(dtype), keepdims=keepdims)
    if where is not None:
        counts = sum(broadcast_to(where, x.shape), axis, keepdims=keepdims)
        divisors = apply(lambda n: functions.maximum(n - fewer, 0), [counts], "count")
        return astype(total / astype(divisors, total.dtype), dtype)
    count = shapes.product(x.shape[n] for n in shapes.some_axes(axis, x.ndim, "mean"))
    divisor = functions.maximum(count - fewer, 0)
    result: Tensor = apply(lambda value: (value / divisor).astype(dtype), [total], "mean")
    return result


def mean(
    x: object, axis: Any = None, dtype: object = None, *, keepdims: bool = False, where: Any = None
) -> Tensor:
    """The average over `axis`, or over everything. Integers give float64."""
    tensor = as_tensor(x)
    return _average(tensor, axis, _float_type(tensor, dtype), keepdims, where)


def var(
    x: object,
    axis: Any = None,
    dtype: object = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = None,
) -> Tensor:
    """The sum of squared differences from the mean, divided by their number less `ddof`."""
    tensor = as_tensor(x)
    result = _float_type(tensor, dtype)
    centre = _average(tensor, axis, dtypes.widened(result), True, where)
    pair = [tensor, centre]
    squares = apply(lambda a, b: functions.square(a.astype(b.dtype) - b), pair, "square")
    return _average(squares, axis, result, keepdims, where, ddof)


def std(
    x: object,
    axis: Any = None,
    dtype: object = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = None,
) -> Tensor:
    """The square root of `var`."""
    variance = var(x, axis, dtype, ddof=ddof, keepdims=keepdims, where=where)
    result: Tensor = apply(functions.sqrt, [variance], "std")
    return result


def accumulated(
    combine: Callable[[Expr, Expr], Expr], x: object, axis: Any, dtype: str, name: str
) -> Tensor:
    """Each element combined with all those before it along `axis`, or in the flattened tensor."""
    tensor = as_tensor(x) if axis is not None else reshape(x, -1)
    along = shapes.one_axis(axis or 0, tensor.ndim, name)

    def term(i: Sequence[Any]) -> Expr:
        return at(tensor, i).astype(dtype).astype(dtypes.widened(dtype))

    total: Tensor = scan(
        tensor.shape,
        lambda *i: term([*i[:along], 0, *i[along:]]),
        lambda S, *i: combine(S[(*i[:along], i[along] - 1, *i[along + 1 :])], term(i)),
        along,
        name,
    )
    return total if total.dtype == dtype else astype(total, dtype)


def _sum_type(x: object, dtype: object) -> str:
    return dtypes.sum_type(as_tensor(x).dtype) if dtype is None else dtypes.parse(dtype)


def cumsum(x: object, axis: int | None = None, dtype: object = None) -> Tensor:
    """The running sum along `axis`, or of the flattened tensor. Integers widen to 64 bits."""
    return accumulated(Expr.__add__, x, axis, _sum_type(x, dtype), "cumsum")


def cumprod(x: object, axis: int | None = None, dtype: object = None) -> Tensor:
    return accumulated(Expr.__mul__, x, axis, _sum_type(x, dtype), "cumprod")


def _cumulative(running: Callable[..., Tensor], start: int) -> Callable[..., Tensor]:
    def cumulative(
        x: object, axis: Any = None, dtype: object = None, include_initial: bool = False
    ) -> Tensor:
        if axis is None and as_tensor(x).ndim > 1:
            raise DefinitionError("a cumulative sum or product of several dimensions needs axis=")
        result = running(x, axis, dtype)
        along = shapes.one_axis(axis or 0, result.ndim, "cumulative_sum")
        widths = [(int(include_initial and n == along), 0) for n in range(result.ndim)]
        return pad(result, widths, constant_values=start)

    return cumulative


cumulative_sum, cumulative_prod = _cumulative(cumsum, 0), _cumulative(cumprod, 1)
