"""Operators on each element. Those that are not here come from their definitions as functions."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

import tvmfront as tv

from ...ast.tensor import Tensor
from ...base import dtypes
from ..common.helpers import Unsupported, cast, chosen, widened
from . import known
from .files import dtype_of
from .table import operator

_each = functools.partial(operator, elementwise=True)

_SAME_NAMES = """Abs Ceil Floor Round Sign Sqrt IsNaN Exp Expm1 Log Log1p Sigmoid Erf
Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan Asinh Acosh Atanh"""
_OF_ONE: dict[str, Callable[..., Any]] = {
    **{x: getattr(tv, re.sub("^a(?=[sct])", "arc", x.lower())) for x in _SAME_NAMES.split()},
    "Neg": np.negative,
    "Not": tv.logical_not,
    "BitwiseNot": np.invert,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: tv.maximum(x, 0),
    "Softplus": lambda x: tv.maximum(x, 0) + tv.log1p(tv.exp(-abs(x))),
    "HardSwish": lambda x: x * tv.clip(x * (1 / 6) + 0.5, 0, 1),
}
_OF_TWO: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "And BitwiseAnd": np.bitwise_and,
    "Or BitwiseOr": np.bitwise_or,
    "Xor BitwiseXor": np.bitwise_xor,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "PRelu": lambda x, slope: tv.where(x < 0, x * slope, x),
}
_OF_SEVERAL: dict[str, Callable[..., Any]] = {"Sum": np.add, "Max": tv.maximum, "Min": tv.minimum}


def _applying(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: function(*inputs)


def _checked(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy would take a third operand for `out`, and promote types that differ."""

    def translate(a: Tensor, b: Tensor, /) -> Any:
        if a.dtype != b.dtype:
            raise ValueError(f"its inputs are {a.dtype} and {b.dtype}, and must have one type")
        return function(a, b)

    return translate


for _name, _function in _OF_ONE.items():
    _each(_name)(_applying(_function))
for _name, _function in _OF_TWO.items():
    _each(_name)(_checked(_function))
for _name, _function in _OF_SEVERAL.items():
    _each(_name)(lambda *inputs, _join=_function: functools.reduce(_checked(_join), inputs))


@_each("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Any:
    return tv.where(condition, x, y)


@_each("Mean")
def mean(*inputs: Tensor) -> Any:
    return functools.reduce(Tensor.__add__, inputs) / len(inputs)


@_each("Div")
def divide(a: Tensor, b: Tensor) -> Any:
    if not dtypes.is_integer(a.dtype):
        return a / b
    # Integers are rounded toward zero.
    return a // b + tv.where((a < 0) == (b < 0), False, a % b != 0)


@_each("Mod")
def modulo(a: Tensor, b: Tensor, fmod: int = 0) -> Any:
    if not fmod:
        return a % b
    if dtypes.is_integer(a.dtype):
        return a - divide(a, b) * b
    return tv.copysign(abs(a) % abs(b), a)


@_each("Pow")
def power(x: Tensor, y: Tensor) -> Any:
    exponent = known.lone_value(y)
    if exponent is not None and dtypes.is_float(x.dtype) and y.ndim <= x.ndim:
        return cast(widened(x) ** float(exponent), x.dtype)
    return cast(x**y, x.dtype)


@_each("BitShift")
def shift(x: Tensor, y: Tensor, direction: str) -> Any:
    return chosen("the direction", direction, {"LEFT": np.left_shift, "RIGHT": np.right_shift})(
        x, y
    )


@_each("Cast")
def cast_to(x: Tensor, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    """The options are for 8-bit floats."""
    return cast(x, dtype_of(to))


@operator("CastLike")
def cast_like(x: Tensor, like: Tensor, saturate: int = 1, round_mode: str = "up") -> Any:
    return cast(x, like.dtype)


@_each("Clip")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Any:
    if dtypes.is_float(x.dtype):  # As attributes, they may be beyond a half float's range.
        min, max = (dtypes.rounded(n, x.dtype) if isinstance(n, float) else n for n in (min, max))
    return tv.clip(x, min, max)


@_each("IsInf")
def is_infinite(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return tv.isinf(x) & tv.where(x < 0, bool(detect_negative), bool(detect_positive))


@_each("LeakyRelu")
def leaky_relu(x: Tensor, alpha: float = 0.01) -> Any:
    return tv.where(x < 0, x * alpha, x)


@_each("Elu")
def elu(x: Tensor, alpha: float = 1.0) -> Any:
    return tv.where(x < 0, alpha * tv.expm1(x), x)


@_each("HardSigmoid")
def hard_sigmoid(x: Any, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return tv.clip(x * alpha + beta, 0, 1)


@_each("Gelu com.microsoft.Gelu")
def gelu(x: Tensor, approximate: str = "none") -> Any:
    y = widened(x)
    if chosen("the approximation", approximate, {"none": False, "tanh": True}):
        curve = tv.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * (y * y * y)))
    else:
        curve = tv.erf(y * math.sqrt(0.5))
    return cast(0.5 * y * (1 + curve), x.dtype)


@_each("com.microsoft.BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Any:
    return gelu(x + bias)


@_each("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Any:
    return gelu(x if bias is None else x + bias, "tanh")


@_each("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, alpha: float = 1.702) -> Any:
    return x * tv.sigmoid(alpha * x)


@operator("Dropout")
def dropout(x: Tensor, ratio: Any = 0.5, training_mode: Tensor | None = None, seed: int = 0) -> Any:
    if training_mode is not None and known.ints(training_mode)[0]:
        if ratio is None or known.floats(ratio)[0]:
            raise Unsupported("training mode is not supported")
    return x, tv.full(x.shape, True)
