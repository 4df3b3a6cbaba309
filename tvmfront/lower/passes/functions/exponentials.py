"""exp, and the functions that are made from it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ....analysis.algebra import select
from ....analysis.term import Term, like
from ....ast.table import Op
from ..arithmetic import choose, less, operate
from . import fits
from .floats import (
    LN2,
    absolute,
    at_most,
    bias,
    bits,
    fraction_bits,
    is_single,
    over,
    polynomial,
    power_of_two,
    ratio,
    rounder,
    split,
    times_plus,
    with_sign,
)


def ln2_parts(x: Term) -> tuple[float, float]:
    """The first is short enough that its product with any exponent is exact."""
    return split(LN2, 15 if is_single(x) else 40)


class _Reduced(NamedTuple):
    """`exp(x)` as `2**m * (1 + q)`, and q more precisely as `exact + rest`."""

    # Its low bits are m plus an offset.
    exponent: Term
    q: Term
    exact: Term
    rest: Term


def _reduced(x: Term, offset: int) -> _Reduced:
    shifted = times_plus(x, float(1 / LN2), rounder(x) + offset)
    m, (high, low) = shifted - (rounder(x) + offset), ln2_parts(x)
    exact = times_plus(m, -high, x)
    r = times_plus(m, -low, exact)
    rest = times_plus(r * r, polynomial(r, fits.EXP), m * -low)
    return _Reduced(bits(shifted), _small_expm1(r), exact, rest)


def _small_expm1(r: Term) -> Term:
    return times_plus(r * r, polynomial(r, fits.EXP), r)


def _two_factors(exponent: Term) -> tuple[Term, Term]:
    """A power of two, from its exponent plus twice the bias. Two reach denormals and infinity."""
    half = operate(Op.RIGHT_SHIFT, exponent, 1)
    return power_of_two(half), power_of_two(exponent - half)


def _scaled(q: Term, exponent: Term) -> Term:
    first, second = _two_factors(exponent)
    return times_plus(q, first, first) * second


def exp(x: Term) -> Term:
    # Kept out of the arithmetic, since results that underflow are slow on some machines.
    vanishes = less(x, -math.ceil((bias(x) + fraction_bits(x)) * LN2))
    parts = _reduced(choose(vanishes, 0.0, at_most(x, _overflowing(x))), 2 * bias(x))
    return choose(vanishes, 0.0, _scaled(parts.q, parts.exponent))


def _overflowing(x: Term) -> int:
    return math.ceil((bias(x) + 1) * LN2)


def two_to_the(x: Term, of_fraction: Callable[[Term], Term]) -> Term:
    """`2**m * of_fraction(x - m)`, for the whole number m that is nearest to `x`."""
    vanishes = less(x, -(bias(x) + fraction_bits(x) + 1))
    x, offset = choose(vanishes, 0.0, at_most(x, bias(x) + 2)), rounder(x) + 2 * bias(x)
    first, second = _two_factors(bits(x + offset))
    return choose(vanishes, 0.0, of_fraction(x - (x + offset - offset)) * first * second)


def exp2(x: Term) -> Term:
    return two_to_the(x, lambda f: _small_expm1(f * float(LN2)) + 1.0)


def expm1(x: Term) -> Term:
    # Half of it is computed, since 2**m may overflow when the result does not.
    parts = _reduced(choose(less(x, -40.0), -40.0, at_most(x, _overflowing(x))), bias(x) - 1)
    scale = power_of_two(parts.exponent)
    half = times_plus(scale, parts.rest, times_plus(scale, parts.exact, scale - 0.5))
    return select(less(absolute(x), 2.0**-60), x, half + half)


def _half_exp(size: Term) -> Term:
    parts = _reduced(at_most(size, _overflowing(size) + 1), 2 * bias(size) - 1)
    return _scaled(parts.q, parts.exponent)


def cosh(x: Term) -> Term:
    half = _half_exp(absolute(x))
    return half + over(0.25, half)


def sinh(x: Term) -> Term:
    size, square = absolute(x), x * x
    half, near = _half_exp(size), times_plus(size * square, polynomial(square, fits.SINH), size)
    return with_sign(select(less(size, 1.0), near, half - over(0.25, half)), x)


def tanh(x: Term) -> Term:
    parts = _reduced(at_most(absolute(x), 10.0 if is_single(x) else 20.0) * 2.0, bias(x))
    scale = power_of_two(parts.exponent)
    if is_single(x):
        grown = [times_plus(scale, parts.q, scale - 1.0)]
    else:
        grown = [times_plus(scale, parts.exact, scale - 1.0), scale * parts.rest]
    return with_sign(ratio(grown, [like(2.0, x), *grown]), x)


def sigmoid(x: Term) -> Term:
    small = exp(-absolute(x))
    return ratio([choose(less(0, x), 1.0, small)], [like(1.0, x), small])


def sigmoid_by_library(x: Term) -> Term:
    small = operate(Op.EXP, -absolute(x))
    return over(choose(less(0, x), 1.0, small), small + 1.0)


def erf(x: Term) -> Term:
    size = at_most(absolute(x), 4.0 if is_single(x) else 6.0)
    near = times_plus(size, polynomial(size * size, fits.ERF), size)
    parts = _reduced(polynomial(size - 1.0, fits.LOG_ERFC), bias(x))
    far = times_plus(-1.0 - parts.q, power_of_two(parts.exponent), 1.0)
    return with_sign(select(less(size, 1.0), near, far), x)
