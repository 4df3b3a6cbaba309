"""Quantized tensors and their products."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import tvmfront as tv

from ...ast.tensor import Operation, Tensor
from ...base import dtypes
from ...ops.shapes import Dim, is_one
from ..common.helpers import Unsupported, along, cast, chosen, replaced, widened
from ..common.layouts import channels_first, channels_last, in_their_layout
from ..common.sources import sources
from ..common.windows import conv, convolved
from . import known
from .files import code_of, dtype_of
from .table import axis_of, operator
from .windows import WINDOW

# Terms of nine bits by nine cannot overflow a sum of this many.
_MOST_TERMS = 2**15


class Levels(NamedTuple):
    """The scale and the zero point broadcast to the values."""

    values: Tensor
    scale: Tensor
    zero: Tensor | None

    def centred(self) -> Any:
        return _centred(self.values, self.zero)


_levels = weakref.WeakKeyDictionary[Operation, Levels]()


def fits_int32(summed: Sequence[Dim]) -> bool:
    return all(isinstance(n, int) for n in summed) and math.prod(summed) <= _MOST_TERMS


def _spread(parameter: Tensor | None, x: Tensor, axis: int, block_size: int = 0) -> Any:
    """A scale or a zero point, which is for the whole of `x`, for an axis, or for blocks."""
    if parameter is None or not parameter.ndim:
        return parameter
    if not block_size and known.is_small(parameter) and parameter.size == 1:
        return parameter.reshape(())
    n = axis_of(axis, x.ndim)
    if not block_size:
        return along(parameter, n, x.ndim)
    return tv.compute(x.shape, lambda *i: parameter[replaced(i, n, i[n] // block_size)], "blocks")


def _centred(x: Tensor, zero: Tensor | None) -> Any:
    wide = cast(x, "int32")
    return wide if zero is None or _is_nothing(zero) else wide - cast(zero, "int32")


def _is_nothing(zero: Tensor) -> bool:
    return not any(sources(zero)) and not tv.evaluate(zero, [])().any()


def _rounded(x: Tensor, zero: Tensor | None, dtype: str) -> Any:
    y = tv.round(x) if zero is None else tv.round(x) + cast(zero, x.dtype)
    return y.astype(dtype)  # It saturates.


@operator("QuantizeLinear com.microsoft.QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = dtype_of(output_dtype) if output_dtype else "uint8" if zero is None else zero.dtype
    exact = dtype_of(precision) if precision else scale.dtype

    def quantized(x: Tensor, scale: Tensor, zero: Tensor | None) -> Any:
        return _rounded(widened(cast(x, exact) / cast(scale, exact)), zero, dtype)

    return in_their_layout(
        quantized, [x, *(_spread(n, x, axis, block_size) for n in (scale, zero))]
    )


@operator("DequantizeLinear com.microsoft.DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype

    def real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Any:
        return cast(_centred(x, zero).astype("float32") * widened(scale), dtype)

    scale, zero = (_spread(n, x, axis, block_size) for n in (scale, zero))
    y = in_their_layout(real, [x, scale, zero])
    if x.dtype in ("int8", "uint8") and dtype == scale.dtype == "float32" and not block_size:
        _levels[y._op] = Levels(x, scale, zero)
    return y


def levels_of(x: Tensor, columns: int | None = None) -> Levels | None:
    """What it was dequantized from, if the scale is the same everywhere but along `columns`."""
    found = _levels.get(x._op)
    if found is None or (found.zero is not None and sources(found.zero)[0]):
        return None
    for parameter in (each for each in found[1:] if each is not None):
        spread = {
            n + x.ndim - parameter.ndim for n, k in enumerate(parameter.shape) if not is_one(k)
        }
        if not spread <= {columns}:
            return None
    return found


@operator("Conv", also=WINDOW)
def any_conv(
    x: Tensor, w: Tensor, bias: Tensor | None = None, group: int = 1, **window: Any
) -> Any:
    """Operands that have been dequantized are multiplied as the integers that they were."""
    image, filters = levels_of(x), levels_of(w, 0)
    if not (image and filters and fits_int32(w.shape[1:])):
        return conv(x, w, bias, group, **window)
    pixels = channels_last(in_their_layout(_centred, [image.values, image.zero]))
    total = channels_first(convolved(pixels, filters.centred(), group, window))
    scale = image.scale.reshape(()) * filters.scale.reshape(-1)

    def real(y: Tensor) -> Any:
        return y.astype("float32") * scale if bias is None else y.astype("float32") * scale + bias

    return in_their_layout(real, [total])


@operator("DynamicQuantizeLinear")
def quantize_to_fit(x: Tensor) -> Any:
    low, high = tv.minimum(tv.min(x), 0), tv.maximum(tv.max(x), 0)
    scale = tv.where(high == low, 1, (high - low) / 255)
    zero = _rounded(-low / scale, None, "uint8")
    return quantize(x, scale, zero), scale, zero


@operator("MatMulInteger")
def integer_matmul(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Any:
    zero, right = _spread(a_zero, a, -2), _centred(b, _spread(b_zero, b, -1))
    if zero is None or not sources(zero)[0] or sources(b)[0] or b.ndim != 2:
        return _centred(a, zero) @ right
    # Less a zero point that is found at run time, the terms would need nine bits.
    sums = tv.sum(b, 0, dtype="int32")
    sums = sums if b_zero is None else sums - cast(b_zero, "int32") * b.shape[0]
    return cast(a, "int32") @ right - cast(zero, "int32") * sums


@operator("com.microsoft.MatMulIntegerToFloat")
def scaled_matmul(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Any:
    scale = widened(_spread(a_scale, a, -2)) * widened(_spread(b_scale, b, -1))
    y = integer_matmul(a, b, a_zero, b_zero).astype("float32") * scale
    return cast(y if bias is None else y + bias, a_scale.dtype)


@operator("com.microsoft.DynamicQuantizeMatMul")
def quantizing_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Any:
    levels, a_scale, a_zero = quantize_to_fit(a)
    return scaled_matmul(levels, b, a_scale, b_scale, a_zero, b_zero, bias)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Any:
    y = integer_matmul(a, b, a_zero, b_zero).astype("float32")
    ratio = widened(_spread(a_scale, a, -2)) * _spread(b_scale, b, -1) / _spread(scale, y, -2)
    return _rounded(y * ratio, _spread(zero, y, -2), zero.dtype)


@operator("ConvInteger", also=WINDOW)
def integer_conv(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    group: int = 1,
    **window: Any,
) -> Any:
    image = _centred(channels_last(x), _spread(x_zero, x, -1))
    return channels_first(convolved(image, _centred(w, _spread(w_zero, w, 0)), group, window))


@operator("QLinearConv", also=("group", *WINDOW))
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **window: Any,
) -> Any:
    y = channels_last(integer_conv(x, w, x_zero, w_zero, **window))
    y = (y if bias is None else y + bias).astype("float32") * (x_scale * w_scale / scale)
    return channels_first(_rounded(y, zero, zero.dtype))


def _between_levels(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    """It takes `count` tensors, each with its scale and zero point, and then the result's two."""

    def translate(*inputs: Any) -> Any:
        operands = (dequantize(*inputs[3 * n : 3 * n + 3]) for n in range(count))
        y = in_their_layout(function, list(operands))
        scale, zero = inputs[3 * count], (*inputs, None)[3 * count + 1]
        return quantize(y, scale, zero, output_dtype=code_of(inputs[0].dtype))

    return translate


operator("com.microsoft.QLinearAdd")(_between_levels(np.add, 2))
operator("com.microsoft.QLinearMul")(_between_levels(np.multiply, 2))
operator("com.microsoft.QLinearSigmoid")(_between_levels(tv.sigmoid, 1))


@operator("com.microsoft.QLinearGlobalAveragePool")
def quantized_mean(
    x: Tensor, x_scale: Tensor, x_zero: Tensor, scale: Tensor, zero: Tensor, channels_last: int = 0
) -> Any:
    axes = range(1, x.ndim - 1) if channels_last else range(2, x.ndim)
    return quantize(tv.mean(dequantize(x, x_scale, x_zero), (*axes,), keepdims=True), scale, zero)


@operator("com.microsoft.QGemm")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    y = integer_matmul(a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    y = (y if bias is None else y + bias).astype("float32") * (a_scale * b_scale * alpha)
    return y if scale is None else quantize(y, scale, zero)


@operator("com.microsoft.MatMulNBits")
def packed_matmul(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Any:
    """`accuracy_level` only allows less precision."""
    if groups is not None:
        raise Unsupported("the input g_idx is not supported")
    per_byte = chosen("the number of bits", bits, {2: 4, 4: 2, 8: 1})
    b, scales = b.reshape(N, -1), scales.reshape(N, -1)
    zeros = None if zeros is None else zeros.reshape(N, -1)

    def level(x: Tensor, n: Any, k: Any) -> Any:
        if dtypes.is_float(x.dtype):
            return x[n, k].astype("float32")
        shift = (k % per_byte * bits).astype(np.uint8)
        return (x[n, k // per_byte] >> shift & (2**bits - 1)).astype("float32")

    def weight(n: Any, k: Any) -> Any:
        zero = 2 ** (bits - 1) if zeros is None else level(zeros, n, k // block_size)
        return (level(b, n, k) - zero) * scales[n, k // block_size]

    y = tv.einsum("...k,nk->...n", widened(a), tv.compute((N, K), weight, "weights"))
    return cast(y if bias is None else y + bias, a.dtype)
