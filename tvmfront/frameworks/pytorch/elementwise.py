"""Operators on single elements. PyTorch decides the types, and half floats compute in float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import tvmfront as tv

from ...ast.expr import Expr
from ...ast.tensor import Tensor
from ...base import dtypes
from ..common.helpers import Unsupported, chosen, widened
from ..common.layouts import in_their_layout
from .reshaping import by_rows
from .table import Like, converted, dtype_of, operator


def _as_stored(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    return by_rows(lambda *given: in_their_layout(function, given), operands)


def _arithmetic(names: str, function: Callable[..., Any]) -> None:
    """Its positional operands are converted to the type of its result."""

    @operator(names)
    def translate(*operands: Any, like: Like, **options: Any) -> Any:
        wide = dtypes.widened(like.dtype)

        def element(*given: Any) -> Any:
            values = (None if x is None else converted(x, wide) for x in given)
            return converted(function(*values, **options), like.dtype)

        return _as_stored(element, operands)


def _stand_in(x: Any) -> Any:
    """Something that PyTorch promotes in the same way."""
    if isinstance(x, Tensor):
        return torch.empty([1] * x.ndim, dtype=getattr(torch, x.dtype), device="meta")
    return dtypes.to_numpy(x.dtype).type(0).item() if isinstance(x, Expr) else x


def _comparison(name: str, function: Callable[..., Any]) -> None:
    @operator(f"{name}.Tensor {name}.Scalar")
    def translate(a: Tensor, b: Any) -> Any:
        common = dtype_of(torch.result_type(_stand_in(a), _stand_in(b)))
        return _as_stored(lambda *x: function(*(converted(y, common) for y in x)), [a, b])


def _scaled(x: Any, alpha: Any) -> Any:
    is_one = not isinstance(alpha, Expr) and alpha == 1
    return x if is_one else x * converted(alpha, x.dtype.name)


def _divisor(x: Any) -> Any:
    if dtypes.is_integer(x.dtype.name) and (isinstance(x, Tensor) or x == 0):
        raise Unsupported("PyTorch must check an integer divisor for zeros")
    return x


def _divided(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor":
        return a // _divisor(b)
    return tv.trunc(a / b) if dtypes.is_float(a.dtype) else (a - np.fmod(a, _divisor(b))) // b


def _clamped(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else tv.maximum(x, low)
    return x if high is None else tv.minimum(x, high)


def _gelu(x: Any, approximate: str = "none") -> Any:
    if chosen("the approximation", approximate, {"none": False, "tanh": True}):
        return 0.5 * x * (1 + tv.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + tv.erf(x * math.sqrt(0.5)))


for _name in "abs ceil cos cosh erf exp exp2 expm1 floor log log10 log1p log2".split():  # noqa: SIM905
    _arithmetic(_name, getattr(tv, _name))
for _name in "maximum minimum round rsqrt sigmoid sin sinh sqrt tan tanh trunc".split():  # noqa: SIM905
    _arithmetic(_name, getattr(tv, _name))
for _name in "cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh":
    _arithmetic(f"a{_name}", getattr(tv, f"arc{_name}"))
for _name in "and", "or", "xor":
    _arithmetic(f"logical_{_name}", getattr(tv, f"logical_{_name}"))
    _arithmetic(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar", getattr(np, f"bitwise_{_name}"))
_arithmetic("logical_not bitwise_not", np.invert)
_arithmetic("add.Tensor add.Scalar", lambda a, b, c=1, alpha=1: a + _scaled(_scaled(b, c), alpha))
_arithmetic("sub.Tensor sub.Scalar", lambda a, b, c=1, alpha=1: a - _scaled(_scaled(b, c), alpha))
_arithmetic("mul.Tensor mul.Scalar", np.multiply)
_arithmetic("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor", _divided)
_arithmetic("remainder.Tensor remainder.Scalar", lambda a, b: a % _divisor(b))
_arithmetic("fmod.Tensor fmod.Scalar", lambda a, b: np.fmod(a, _divisor(b)))
_arithmetic("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", tv.power)
_arithmetic("neg", np.negative)
_arithmetic("reciprocal", lambda x: 1 / x)
_arithmetic("sign", lambda x: tv.where(tv.isnan(x), False, tv.sign(x)))
_arithmetic("relu", lambda x: tv.maximum(x, 0))
_arithmetic("clamp clamp.Tensor", _clamped)
_arithmetic("hardtanh", lambda x, low=-1, high=1: _clamped(x, low, high))
_arithmetic("gelu", _gelu)
for _name, _function in {"eq": np.equal, "lt": np.less, "le": np.less_equal}.items():
    _comparison(_name, _function)
for _name, _function in {"ne": np.not_equal, "gt": np.greater, "ge": np.greater_equal}.items():
    _comparison(_name, _function)
operator("isnan")(lambda x: tv.isnan(widened(x)))
operator("isinf")(lambda x: tv.isinf(widened(x)))


@operator("where.self")
def where(test: Tensor, a: Tensor, b: Tensor, like: Like) -> Any:
    def element(chooses: Any, *branches: Any) -> Any:
        return tv.where(converted(chooses, "bool"), *(converted(x, like.dtype) for x in branches))

    return _as_stored(element, [test, a, b])


@operator("_to_copy prims::convert_element_type clone lift_fresh_copy alias detach")
def convert(x: Tensor, dtype: object = None, *, like: Like, **placement: object) -> Any:
    return x if x.dtype == like.dtype else _as_stored(lambda y: converted(y, like.dtype), [x])
