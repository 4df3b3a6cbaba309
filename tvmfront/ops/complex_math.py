"""NumPy's ufuncs on single complex values, each of which is a pair of real expressions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..ast import functions
from ..ast.expr import Expr, as_expr
from ..ast.functions import call, isfinite, isinf, isnan, where
from ..ast.table import Op

# NumPy multiplies out whole powers below this, so that they are exact where they can be.
_SMALL_POWER = 100


class Pair(NamedTuple):
    real: Expr
    imag: Expr


def _number(value: float, like: Pair) -> Pair:
    return Pair(*(as_expr(x).astype(like.real.dtype) for x in (value, 0.0)))


def _where(condition: Expr, a: Pair, b: Pair) -> Pair:
    return Pair(where(condition, a.real, b.real), where(condition, a.imag, b.imag))


def _scaled(z: Pair, factor: Any) -> Pair:
    return Pair(z.real * factor, z.imag * factor)


def _add(a: Pair, b: Pair) -> Pair:
    return Pair(a.real + b.real, a.imag + b.imag)


def _subtract(a: Pair, b: Pair) -> Pair:
    return Pair(a.real - b.real, a.imag - b.imag)


def multiply(a: Pair, b: Pair) -> Pair:
    return Pair(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, which does not overflow on the way."""
    is_flat = abs(b.real) >= abs(b.imag)
    large, small = where(is_flat, b.real, b.imag), where(is_flat, b.imag, b.real)
    ratio = where(large == 0, 0, small / large)
    scale = 1 / where(large == 0, abs(large), large + small * ratio)
    p, q = where(is_flat, a.real, a.imag), where(is_flat, a.imag, a.real)
    imag = (q - p * ratio) * scale
    return Pair((p + q * ratio) * scale, where(is_flat, imag, -imag))


def _absolute(z: Pair) -> Expr:
    return call(Op.HYPOT, *z)


def _times(factor: Expr, other: Expr) -> Expr:
    """A factor of 0 wins over an infinite one."""
    return where((factor == 0) & ~isfinite(other), factor, factor * other)


def _exp(z: Pair) -> Pair:
    size = call(Op.EXP, z.real)
    return Pair(size * call(Op.COS, z.imag), _times(call(Op.SIN, z.imag), size))


def _expm1(z: Pair) -> Pair:
    half = call(Op.SIN, z.imag / 2)
    return Pair(call(Op.EXPM1, z.real) * call(Op.COS, z.imag) - 2 * half * half, _exp(z).imag)


def _log(z: Pair) -> Pair:
    return Pair(call(Op.LOG, _absolute(z)), call(Op.ARCTAN2, z.imag, z.real))


def _sqrt(z: Pair) -> Pair:
    large = where(isinf(z.imag), math.inf, call(Op.SQRT, abs(z.real) / 2 + _absolute(z) / 2))
    small = where(isinf(z.imag), math.inf, where(large == 0, 0, abs(z.imag) / (2 * large)))
    is_left = z.real < 0
    return Pair(
        where(is_left, small, large), call(Op.COPYSIGN, where(is_left, large, small), z.imag)
    )


def _power(z: Pair, exponent: Pair) -> Pair:
    one = _number(1, z)
    if all(x._op is Op.CONST for x in exponent) and not exponent.imag._attr:
        if abs(n := exponent.real._attr) < _SMALL_POWER and n == int(n):
            result = _whole_power(z, abs(int(n))) if n else one
            return _divide(one, result) if n < 0 else result
        if n == 0.5:
            return _sqrt(z)
    result = _exp(multiply(exponent, _log(z)))
    at_zero = _where(exponent.real > 0, _number(0, z), _scaled(one, math.nan))
    return _where(_is_zero(exponent), one, _where(_is_zero(z), at_zero, result))


def _whole_power(z: Pair, n: int) -> Pair:
    if n == 1:
        return z
    half = _whole_power(z, n // 2)
    return multiply(z, multiply(half, half)) if n % 2 else multiply(half, half)


def _is_zero(z: Pair) -> Expr:
    return (z.real == 0) & (z.imag == 0)


def _sinh(z: Pair) -> Pair:
    even, odd = call(Op.COSH, z.real), call(Op.SINH, z.real)
    return Pair(_times(odd, call(Op.COS, z.imag)), _times(call(Op.SIN, z.imag), even))


def _cosh(z: Pair) -> Pair:
    even, odd = call(Op.COSH, z.real), call(Op.SINH, z.real)
    return Pair(even * call(Op.COS, z.imag), _times(call(Op.SIN, z.imag), odd))


def _tanh(z: Pair) -> Pair:
    along, across = call(Op.TANH, z.real), call(Op.TAN, z.imag)
    divisor, secant = 1 + (along * across) ** 2, 1 / call(Op.COSH, z.real)
    return Pair(along * (1 + across * across) / divisor, across * secant * secant / divisor)


def _turned(z: Pair) -> Pair:
    return Pair(-z.imag, z.real)


def _sideways(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """`function(i z) / i`."""
    return lambda z: Pair((w := function(_turned(z))).imag, -w.real)


def _roots(z: Pair) -> tuple[Pair, Pair]:
    """Of `1 - z` and `1 + z`, from which Kahan's formulas keep the right side of each cut."""
    return _sqrt(Pair(1 - z.real, -z.imag)), _sqrt(Pair(1 + z.real, z.imag))


def _arcsin(z: Pair) -> Pair:
    a, b = _roots(z)
    real = call(Op.ARCTAN2, z.real, a.real * b.real - a.imag * b.imag)
    return Pair(real, call(Op.ARCSINH, a.real * b.imag - a.imag * b.real))


def _arccos(z: Pair) -> Pair:
    a, b = _roots(z)
    return Pair(2 * call(Op.ARCTAN2, a.real, b.real), -_arcsin(z).imag)


def _arccosh(z: Pair) -> Pair:
    w = _arccos(z)
    return Pair(abs(w.imag), call(Op.COPYSIGN, w.real, z.imag))


def _arctanh(z: Pair) -> Pair:
    x, y = z
    real = call(Op.LOG1P, 4 * abs(x) / ((1 - abs(x)) ** 2 + y * y)) / 4
    return Pair(call(Op.COPYSIGN, real, x), call(Op.ARCTAN2, 2 * y, (1 - x) * (1 + x) - y * y) / 2)


def _sign(z: Pair) -> Pair:
    size = where(_is_zero(z), 1, _absolute(z))
    return Pair(z.real / size, z.imag / size)


# Each takes pairs, and gives a pair or one real value.
UFUNCS: dict[str, Callable[..., Any]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": multiply,
    "divide": _divide,
    "negative": lambda z: Pair(-z.real, -z.imag),
    "positive": lambda z: z,
    "conjugate": lambda z: Pair(z.real, -z.imag),
    "absolute": _absolute,
    "sign": _sign,
    "rint": lambda z: Pair(*map(functions.round, z)),
    "square": lambda z: multiply(z, z),
    "reciprocal": lambda z: _divide(_number(1, z), z),
    "power": _power,
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda z: _exp(_scaled(z, math.log(2))),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _scaled(_log(z), 1 / math.log(2)),
    "log10": lambda z: _scaled(_log(z), 1 / math.log(10)),
    "log1p": lambda z: _log(Pair(z.real + 1, z.imag)),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _sideways(_sinh),
    "cos": lambda z: _cosh(_turned(z)),
    "tan": _sideways(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _sideways(_arctanh),
    "arcsinh": _sideways(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "equal": lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    "not_equal": lambda a, b: (a.real != b.real) | (a.imag != b.imag),
    "isnan": lambda z: isnan(z.real) | isnan(z.imag),
    "isinf": lambda z: isinf(z.real) | isinf(z.imag),
    "isfinite": lambda z: isfinite(z.real) & isfinite(z.imag),
}
