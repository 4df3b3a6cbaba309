"""The layers of neural networks. Images are (batch, channels, height, width), as in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ast import functions, reductions, tracer
from ..ast.expr import Expr
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, describe
from . import reductions as whole
from . import shapes
from .arranging import pad
from .elementwise import apply, as_tensor, astype, at, made, stop_gradient
from .shapes import Dim


def _as_floats(x: object) -> tuple[Tensor, str]:
    """The tensor in the type to compute in, and the type of the result."""
    tensor = as_tensor(x)
    dtype = dtypes.float_for(tensor.dtype)
    wide = dtypes.widened(dtype)
    return tensor if tensor.dtype == wide else astype(tensor, wide), dtype


def _finished(
    function: Callable[..., Expr], operands: Sequence[object], dtype: str, name: str
) -> Tensor:
    result: Tensor = apply(lambda *values: function(*values).astype(dtype), operands, name)
    return result


def softmax(x: object, axis: Any = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`. It does not overflow."""
    tensor, dtype = _as_floats(x)
    largest = stop_gradient(whole.max(tensor, axis, keepdims=True))
    powers = apply(lambda a, b: functions.exp(a - b), [tensor, largest], "exp")
    total = whole.sum(powers, axis, keepdims=True)
    return _finished(lambda a, b: a * (1 / b), [powers, total], dtype, "softmax")


def log_softmax(x: object, axis: Any = -1) -> Tensor:
    """`log(softmax(x))`, accurate where that is very negative."""
    tensor, dtype = _as_floats(x)
    shifted = tensor - stop_gradient(whole.max(tensor, axis, keepdims=True))
    total = whole.sum(apply(functions.exp, [shifted], "exp"), axis, keepdims=True)
    logarithm = apply(functions.log, [total], "log")
    return _finished(Expr.__sub__, [shifted, logarithm], dtype, "log_softmax")


def layer_norm(
    x: object, weight: object = None, bias: object = None, axis: Any = -1, eps: Any = 1e-5
) -> Tensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, with the mean and variance along `axis`."""
    tensor, dtype = _as_floats(x)
    centred = tensor - whole.mean(tensor, axis, keepdims=True)
    variance = whole.mean(centred * centred, axis, keepdims=True)
    result = centred * apply(functions.rsqrt, [variance + eps], "rsqrt")
    result = result if weight is None else result * weight
    result = result if bias is None else result + bias
    return _finished(lambda value: value, [result], dtype, "layer_norm")


def _pair(value: Any, what: str, least: int) -> tuple[int, int]:
    given = value if isinstance(value, tuple | list) else (value, value)
    numbers = [shapes.integer(each, what) for each in given]
    if len(numbers) != 2 or min(numbers) < least:
        raise DefinitionError(
            f"{what} is one or two integers of at least {least}, not {describe(value)}"
        )
    return numbers[0], numbers[1]


def _windows(
    x: Tensor, spans: Sequence[Dim], strides: Sequence[int], padding: Any, value: Any, what: str
) -> tuple[Tensor, list[Dim]]:
    """The padded image, and how many windows fit along its height and width."""
    widths = [(0, 0)] * (x.ndim - 2) + [(n, n) for n in _pair(padding, "padding", 0)]
    padded = pad(x, widths, constant_values=value)
    counts = []
    for extent, span, stride in zip(padded.shape[-2:], spans, strides, strict=True):
        room = shapes.simplest(extent - span)
        if room < 0 if isinstance(room, int) else tracer.look(room < 0):
            raise DefinitionError(
                f"the window of {what} is larger than shape {shapes.texts([x.shape])}"
            )
        counts.append((room if stride == 1 else room // stride) + 1)
    return padded, counts


def _channels_fit(image: Tensor, filters: Tensor, groups: int) -> bool:
    features, depth = filters.shape[:2]
    if shapes.unified(image.shape[1], shapes.product([depth, groups])) is None:
        return False
    return groups == 1 or shapes.unified(features, features // groups * groups) is not None


def conv2d(
    x: object,
    weight: object,
    bias: object = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """PyTorch's `conv2d`. `weight` is (out channels, in channels / groups, height, width)."""
    image, filters = as_tensor(x), as_tensor(weight)
    strides, gaps = _pair(stride, "stride", 1), _pair(dilation, "dilation", 1)
    count = _pair(groups, "groups", 1)[0]
    if (image.ndim, filters.ndim) != (4, 4) or not _channels_fit(image, filters, count):
        given = shapes.texts([image.shape, filters.shape])
        raise DefinitionError(f"conv2d with groups={count} cannot take shapes {given}")
    features, depth, *window = filters.shape
    # In `tv.jit`, a window of known size makes much better loops.
    window = [n if isinstance(n, int) else shapes.unified(n, tracer.look(n) or n) for n in window]
    spans = [n if gap == 1 else (n - 1) * gap + 1 for n, gap in zip(window, gaps, strict=True)]
    padded, counts = _windows(image, spans, strides, padding, 0, "conv2d")
    c, r, s = map(reductions.reduce_axis, (depth, *window), "crs")
    dtype = dtypes.promote(image.dtype, filters.dtype)
    wide = dtypes.widened(dtype)

    def element(i: Sequence[Expr]) -> Expr:
        channel = c if count == 1 else i[1] // (features // count) * depth + c
        y, x = i[2] * strides[0] + r * gaps[0], i[3] * strides[1] + s * gaps[1]
        pixel, factor = at(padded, [i[0], channel, y, x]), at(filters, [i[1], c, r, s])
        term = pixel.astype(wide) * factor.astype(wide)
        return reductions.sum(term, [c, r, s], dtype=wide).astype(dtype)

    result = made([image.shape[0], features, *counts], element, "conv2d")
    return result if bias is None else result + as_tensor(bias)[:, None, None]


def _pooled(
    name: str,
    x: Tensor,
    size: Any,
    stride: Any,
    padding: Any,
    value: Any,
    reduce: Callable[..., Expr],
) -> Tensor:
    if x.ndim < 2:
        raise DefinitionError(
            f"{name} needs a height and a width, and {x.name} has {x.ndim} dimensions"
        )
    window = _pair(size, "the window's size", 1)
    strides = window if stride is None else _pair(stride, "stride", 1)
    padded, counts = _windows(x, window, strides, padding, value, name)
    r, s = map(reductions.reduce_axis, window, "rs")

    def element(i: Sequence[Expr]) -> Expr:
        return reduce(at(padded, [*i[:-2], i[-2] * strides[0] + r, i[-1] * strides[1] + s]), [r, s])

    return made([*x.shape[:-2], *counts], element, name)


def max_pool2d(x: object, size: Any, stride: Any = None, padding: Any = 0) -> Tensor:
    """The largest in each window over the last two dimensions. `stride` defaults to `size`.

    A window's gradient is shared evenly among its ties, whereas PyTorch gives it to the first.
    """
    tensor = as_tensor(x)
    lowest = False if tensor.dtype == "bool" else dtypes.lowest(tensor.dtype)
    return _pooled("max_pool2d", tensor, size, stride, padding, lowest, reductions.max)


def avg_pool2d(x: object, size: Any, stride: Any = None, padding: Any = 0) -> Tensor:
    """The mean of each window over the last two dimensions, counting padding as zeros."""
    tensor, dtype = _as_floats(x)
    rows, columns = _pair(size, "the window's size", 1)
    total = _pooled("avg_pool2d", tensor, size, stride, padding, 0, reductions.sum)
    return _finished(lambda value: value / (rows * columns), [total], dtype, "mean")
