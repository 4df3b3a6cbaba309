"""Reductions, softmax and normalizations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tvmfront as tv

from ...ast.tensor import Tensor
from ...base import dtypes
from ..common.assumptions import product
from ..common.helpers import along, cast, widened
from ..common.layouts import in_their_layout
from .reshaping import apart, by_rows, factors_of, is_joined, joined, places, reshaped
from .table import Like, axis_of, converted, operator

_Dims = Sequence[int] | int | None


def _axes(x: Tensor, dims: _Dims) -> tuple[int, ...]:
    """None, and no dimensions, stand for all."""
    given = [dims] if isinstance(dims, int) else dims
    return tuple(axis_of(n, x) for n in given) if given and x.ndim else tuple(range(x.ndim))


def _reduced(function: Callable[..., Any], x: Tensor, axes: Sequence[int], like: Like) -> Any:
    if tuple(axes) == (x.ndim - 1,):
        return reshaped(by_rows(lambda y: function(y, -1, keepdims=True), [x]), like.shape)
    if not is_joined(x):
        return reshaped(function(x, axes, keepdims=len(like.shape) == x.ndim), like.shape)
    factors = factors_of(x)
    kept = [dims for n, dims in enumerate(factors) if n not in axes]
    return reshaped(joined(function(apart(x), tuple(places(factors, axes))), kept), like.shape)


def _reduction(names: str, function: Callable[..., Any]) -> None:
    """Its terms are converted to the type of its result."""

    @operator(names)
    def translate(
        x: Tensor, dim: _Dims = None, keepdim: bool = False, dtype: object = None, *, like: Like
    ) -> Any:
        terms = converted(x, "bool" if function is tv.any else like.dtype)
        # Alone among them, `any` takes an empty list at its word.
        is_idle = function is tv.any and dim is not None and not isinstance(dim, int) and not dim
        return terms if is_idle else _reduced(function, widened(terms), _axes(x, dim), like)


_reduction("sum sum.dim_IntList", tv.sum)
_reduction("mean mean.dim", tv.mean)
_reduction("prod prod.dim_int", tv.prod)
_reduction("amax max", tv.max)
_reduction("amin min", tv.min)
_reduction("any any.dim any.dims", tv.any)


def _extreme(name: str, value: Callable[..., Any], position: Callable[..., Any]) -> None:
    @operator(f"arg{name}")
    def find(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        return position(x, dim, keepdims=keepdim)

    @operator(f"{name}.dim")
    def both(x: Tensor, dim: int, keepdim: bool = False) -> Any:
        return value(x, dim, keepdims=keepdim), find(x, dim, keepdim)


_extreme("max", tv.max, tv.argmax)
_extreme("min", tv.min, tv.argmin)


@operator("var_mean.correction")
def var_mean(
    x: Tensor, dim: _Dims = None, *, correction: Any = None, keepdim: bool = False, like: Like
) -> Any:
    axes, wide = _axes(x, dim), widened(x)
    mean = tv.mean(wide, axes, keepdims=True)
    count = product([x.shape[n] for n in axes]) - (1 if correction is None else correction)
    total = tv.sum(tv.square(wide - mean), axes, keepdims=keepdim)
    return total / converted(tv.maximum(count, 0), wide.dtype), reshaped(mean, like.shape)


@operator("var.correction")
def var(*args: Any, like: Like, **options: Any) -> Any:
    return var_mean(*args, like=like, **options)[0]


@operator("cumsum")
def cumsum(x: Tensor, dim: int, like: Like, dtype: object = None) -> Any:
    return tv.cumsum(widened(converted(x, like.dtype)), dim)


operator("_softmax")(lambda x, dim, half_to_float: tv.softmax(widened(x), dim))
operator("_log_softmax")(lambda x, dim, half_to_float: tv.log_softmax(widened(x), dim))


@operator("native_layer_norm")
def layer_norm(x: Tensor, shape: Sequence[Any], weight: Any, bias: Any, eps: float) -> Any:
    def normalized(given: Tensor) -> Any:
        axes, wide = tuple(range(-len(shape), 0)), widened(given)
        centred = wide - (mean := tv.mean(wide, axes, keepdims=True))
        y = centred * (factor := tv.rsqrt(tv.mean(centred * centred, axes, keepdims=True) + eps))
        y = y if weight is None else y * weight
        return cast(y if bias is None else y + bias, x.dtype), mean, factor

    return by_rows(normalized, [x]) if len(shape) == 1 else normalized(x)


@operator("_native_batch_norm_legit_no_training")
def batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> Any:
    wide = dtypes.widened(x.dtype)
    factor = tv.rsqrt(cast(variance, wide) + eps)
    factor = factor if weight is None else factor * weight
    offset = -mean * factor if bias is None else bias - mean * factor
    operands = [x, *(along(each, 1, x.ndim) for each in (factor, offset))]
    unused = tv.full((0,), 0, wide)
    return in_their_layout(lambda y, a, b: cast(y * a + b, x.dtype), operands), unused, unused
