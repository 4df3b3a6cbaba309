"""Reductions, running totals, softmax and normalizations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tvmfront as tv

from ...ast.tensor import Tensor
from ..common.assumptions import normal
from ..common.helpers import along, cast, chosen, replaced, widened
from ..common.layouts import in_their_layout
from .arranging import flatten, reshaped
from .files import dtype_of
from .known import dims, ints
from .table import axis_of, operator


def _log_sum_exp(x: Tensor, axes: Any, keepdims: bool) -> Any:
    largest = tv.max(x, axes, keepdims=True)
    shift = tv.where(tv.isfinite(largest), largest, 0)
    result = tv.log(tv.sum(tv.exp(x - shift), axes, keepdims=True)) + shift
    return result if keepdims else np.squeeze(result, axes)


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "Sum": tv.sum,
    "Prod": tv.prod,
    "Max": tv.max,
    "Min": tv.min,
    "Mean": tv.mean,
    "L1": lambda x, axes, keepdims: tv.sum(abs(x), axes, keepdims=keepdims),
    "L2": lambda x, axes, keepdims: tv.sqrt(tv.sum(x * x, axes, keepdims=keepdims)),
    "SumSquare": lambda x, axes, keepdims: tv.sum(x * x, axes, keepdims=keepdims),
    "LogSum": lambda x, axes, keepdims: tv.log(tv.sum(x, axes, keepdims=keepdims)),
    "LogSumExp": _log_sum_exp,
}


def _reducing(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(
        x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        given = () if axes is None else tuple({axis_of(n, x.ndim) for n in ints(axes)})
        over = given if given or noop_with_empty_axes else tuple(range(x.ndim))
        return cast(function(widened(x), over, keepdims=bool(keepdims)), x.dtype)

    return reduce


def _finding(function: Callable[..., Any]) -> Callable[..., Any]:
    def find(x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        if not select_last_index:
            return function(x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - function(np.flip(x, axis), axis, keepdims=bool(keepdims))

    return find


def _running(join: Callable[..., Any], first: int) -> Callable[..., Any]:
    def run(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Any:
        n = axis_of(ints(axis)[0], x.ndim)
        terms = widened(np.flip(x, n) if reverse else x)

        def start(*i: Any) -> Any:
            return first if exclusive else terms[(*i[:n], 0, *i[n:])]

        def step(totals: Any, *i: Any) -> Any:
            before = replaced(i, n, i[n] - 1)
            return join(totals[before], terms[before if exclusive else i])

        totals = cast(tv.scan(x.shape, start, step, n, "running", terms.dtype), x.dtype)
        return np.flip(totals, n) if reverse else totals

    return run


def _log_softmax(x: Tensor, axis: int) -> Any:
    """ONNX asks for all the digits of a result near 0, so the largest term's 1 is left out."""
    shifted = widened(x) - tv.max(x, axis, keepdims=True)
    is_largest = shifted == 0
    rest = tv.sum(tv.where(is_largest, 0, tv.exp(shifted)), axis, keepdims=True)
    ties = tv.sum(is_largest.astype(shifted.dtype), axis, keepdims=True) - 1
    return cast(shifted - tv.log1p(rest + ties), x.dtype)


def _hardmax(x: Tensor, axis: int) -> Any:
    positions = along(tv.arange(x.shape[axis]), axis_of(axis, x.ndim), x.ndim)
    return cast(positions == tv.argmax(x, axis, keepdims=True), x.dtype)


def _register_softmax(name: str, function: Callable[..., Any]) -> None:
    operator(name, since=13)(lambda x, axis=-1: function(x, axis))

    @operator(name)
    def over_all_later_axes(x: Tensor, axis: int = 1) -> Any:
        if axis_of(axis, x.ndim) == x.ndim - 1:
            return function(x, -1)
        return reshaped(function(flatten(x, axis), -1), x.shape)


for _name, _function in _REDUCTIONS.items():
    operator(f"Reduce{_name}")(_reducing(_function))
operator("ArgMax")(_finding(tv.argmax))
operator("ArgMin")(_finding(tv.argmin))
operator("CumSum")(_running(np.add, 0))
operator("CumProd")(_running(np.multiply, 1))
_register_softmax("Softmax", tv.softmax)
_register_softmax("LogSoftmax", _log_softmax)
_register_softmax("Hardmax", _hardmax)


@operator("TopK")
def top_k(x: Tensor, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    return tv.top_k(x, dims(k)[0], axis, bool(largest))


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Any, Any, Any]:
    """With the mean, and the reciprocal of the deviation."""
    mean = tv.mean(x, tuple(axes), keepdims=True)
    centred = x - mean
    factor = tv.rsqrt(tv.mean(centred * centred, tuple(axes), keepdims=True) + epsilon)
    return centred * factor, mean, factor


def _scaled(y: Tensor, scale: Tensor, bias: Tensor | None, dtype: str) -> Any:
    return cast(y * scale if bias is None else y * scale + bias, dtype)


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    y, *statistics = _standardized(widened(x), range(axis_of(axis, x.ndim), x.ndim), epsilon)
    return _scaled(y, scale, bias, x.dtype), *(cast(n, dtype_of(stash_type)) for n in statistics)


@operator("RMSNormalization SimplifiedLayerNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    y, axes = widened(x), tuple(range(axis_of(axis, x.ndim), x.ndim))
    return _scaled(
        y * tv.rsqrt(tv.mean(y * y, axes, keepdims=True) + epsilon), scale, None, scale.dtype
    )


@operator("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-12,
) -> Any:
    total = x + skip if bias is None else x + skip + bias
    return *layer_norm(total, scale, beta, epsilon=epsilon), total


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, epsilon: float = 1e-12
) -> Any:
    total = x + skip if bias is None else x + skip + bias
    return rms_norm(total, scale, epsilon=epsilon), None, None, total


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Any:
    y = _standardized(widened(x), range(2, x.ndim), epsilon)[0]
    return _scaled(y, along(scale, 1, x.ndim), along(bias, 1, x.ndim), x.dtype)


@operator("GroupNormalization", since=21)
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    batch, channels, *image = x.shape
    groups = widened(x).reshape(batch, num_groups, normal(channels // num_groups), *image)
    y = _standardized(groups, range(2, groups.ndim), epsilon)[0].reshape(x.shape)
    return _scaled(y, along(scale, 1, x.ndim), along(bias, 1, x.ndim), x.dtype)


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    running: list[Any] = []
    if training_mode:
        axes = tuple(n for n in range(x.ndim) if n != 1)
        own = tv.mean(widened(x), axes), tv.var(widened(x), axes)
        for old, new in zip((mean, variance), own, strict=True):
            running.append(cast(old * momentum + new * (1 - momentum), old.dtype))
        mean, variance = own
    factor = widened(scale) * tv.rsqrt(widened(variance) + epsilon)
    factor, offset = (along(n, min(x.ndim - 1, 1), x.ndim) for n in (factor, bias - mean * factor))
    y = in_their_layout(lambda y, a, b: _scaled(widened(y), a, b, x.dtype), [x, factor, offset])
    return y, *running


@operator("LpNormalization")
def lp_norm(x: Tensor, axis: int = -1, p: int = 2) -> Any:
    norm = _REDUCTIONS[chosen("the norm", p, {1: "L1", 2: "L2"})](widened(x), axis, True)
    return cast(tv.where(norm == 0, 0, x / norm), x.dtype)


@operator("LRN")
def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    squares = tv.extend(tv.square(widened(x)), "constant")
    k = tv.reduce_axis((-((size - 1) // 2), size // 2 + 1))
    sums = tv.compute(x.shape, lambda *i: tv.sum(squares[replaced(i, 1, i[1] + k)], k), "lrn")
    return cast(x / (bias + alpha / size * sums) ** beta, x.dtype)
