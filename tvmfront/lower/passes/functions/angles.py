"""The trigonometric functions and their inverses."""

from __future__ import annotations

import math
from fractions import Fraction

from ....analysis.algebra import cast, either, select
from ....analysis.term import Term, like
from ....ast.table import Op
from ..arithmetic import choose, equal, less, operate
from . import fits
from .floats import (
    PI,
    absolute,
    bits,
    fraction_bits,
    from_bits,
    is_single,
    library_where,
    one_of,
    over,
    polynomial,
    ratio,
    rounder,
    split,
    times_plus,
    with_sign,
)

_LARGEST_FAST_ANGLE = 2.0**22


def _unless_huge(op: Op, x: Term, usual: Term) -> Term:
    return library_where(less(_LARGEST_FAST_ANGLE, absolute(x)), op, [x], usual)


def _single_sine(x: Term, phase: float) -> Term:
    """`sin(x + phase * pi)` in float32. The nearest multiple of pi is subtracted in float64."""
    wide, (high, low) = cast(x, "float64"), split(PI, 28)
    turns = operate(
        Op.RINT, times_plus(wide, 1 / math.pi, phase) if phase else wide * (1 / math.pi)
    )
    multiple = turns - phase if phase else turns + 0.0  # Never -0.0, or sin(-0.0) would be 0.0.
    r = cast(times_plus(multiple, -low, times_plus(multiple, -high, wide)), "float32")
    result = r * times_plus(r * r, polynomial(r * r, fits.WIDE_SIN), 1.0)
    odd = operate(Op.LEFT_SHIFT, bits(cast(turns, "float32") + rounder(x)), 31)
    return from_bits(operate(Op.BITWISE_XOR, bits(result), odd))


def _quarter_turn() -> list[float]:
    """pi / 2 in four parts. Fast angles' multiples of the first three are exact."""
    ends = [Fraction(round(PI / 2 * 2**place), 2**place) for place in (30, 53, 84)]
    return [float(b - a) for a, b in zip([Fraction(0), *ends], [*ends, PI / 2], strict=True)]


def _quadrant(x: Term) -> tuple[Term, list[Term], list[Term]]:
    """A word that ends in the count of quarter turns, and the rest's sine and cosine as sums."""
    wide, parts = cast(x, "float64"), _quarter_turn()
    shifted = times_plus(wide, 2 / math.pi, rounder(wide))
    n = shifted - rounder(wide)
    exact = times_plus(n, -parts[1], times_plus(n, -parts[0], wide))
    r = cast(times_plus(n, -parts[2], exact), x.dtype)
    lost = times_plus(n, -parts[3], times_plus(n, -parts[2], exact - cast(r, "float64")))
    lost, square = cast(lost, x.dtype), r * r
    sine = [r, times_plus(r * square, polynomial(square, fits.SIN), lost)]
    cosine = [like(1.0, x), times_plus(square, polynomial(square, fits.COS), -r * lost)]
    return bits(cast(n, x.dtype) + rounder(x) if is_single(x) else shifted), sine, cosine


def _is_even(count: Term) -> Term:
    return equal(operate(Op.BITWISE_AND, count, 1), 0)


def _double_sine(x: Term, quarters: int) -> Term:
    """`sin(x + quarters * pi / 2)` in float64."""
    count, sine, cosine = _quadrant(x)
    count = count + quarters if quarters else count
    result = select(_is_even(count), sine[0] + sine[1], cosine[0] + cosine[1])
    sign = operate(Op.LEFT_SHIFT, operate(Op.BITWISE_AND, count, 2), 62)
    return from_bits(operate(Op.BITWISE_XOR, bits(result), sign))


def sin(x: Term) -> Term:
    usual = _single_sine(x, 0.0) if is_single(x) else select(equal(x, 0), x, _double_sine(x, 0))
    return _unless_huge(Op.SIN, x, usual)


def cos(x: Term) -> Term:
    return _unless_huge(Op.COS, x, _single_sine(x, 0.5) if is_single(x) else _double_sine(x, 1))


def tan(x: Term) -> Term:
    count, sine, cosine = _quadrant(x)
    even, pairs = _is_even(count), list(zip(sine, cosine, strict=True))
    result = ratio([select(even, s, -c) for s, c in pairs], [select(even, c, s) for s, c in pairs])
    return _unless_huge(Op.TAN, x, select(equal(x, 0), x, result))


def _angle(quarters: Term, s: Term, factor: Term) -> Term:
    """`quarters * pi / 2 + s + s * factor`, for a multiple of 1/2 up to 2."""
    high, low = split(PI / 2, fraction_bits(s) - 1)
    most = quarters * high + s
    return most + times_plus(s, factor, times_plus(quarters, low, quarters * high - most + s))


def _arcsine(x: Term) -> tuple[Term, Term, Term]:
    """Whether `|x| < 1/2`; and s and a factor, for `arcsin(|x|)` if so and `arccos(|x|)` if not."""
    near = less(absolute(x), 0.5)
    square = select(near, x * x, times_plus(absolute(x), -0.5, 0.5))
    s = select(near, absolute(x), operate(Op.SQRT, square) * 2.0)
    return near, s, square * polynomial(square, fits.ARCSIN)


def arcsin(x: Term) -> Term:
    near, s, factor = _arcsine(x)
    return with_sign(_angle(one_of(near, 0, 1, x), select(near, s, -s), factor), x)


def arccos(x: Term) -> Term:
    near, s, factor = _arcsine(x)
    quarters = choose(near, 1, one_of(less(x, 0), 2, 0, x))
    return _angle(quarters, select(near, -x, with_sign(s, x)), factor)


def arctan2(y: Term, x: Term) -> Term:
    steep = less(absolute(x), absolute(y))
    low, high = select(steep, absolute(x), absolute(y)), select(steep, absolute(y), absolute(x))
    # Near the diagonal, the angle is measured from it. Halving keeps the sum finite.
    diagonal = either(less(high, low + low), equal(low, math.inf))
    scale = one_of(less(1.0, low), 0.5, 1.0, x)
    above = select(diagonal, (low - high) * scale, low)
    below = select(diagonal, times_plus(low, scale, high * scale), high)
    t, quarters = choose(equal(low, high), 0.0, over(above, below)), one_of(diagonal, 0.5, 0, x)
    factor = t * t * polynomial(t * t, fits.ARCTAN)
    for mirrored, axis in (steep, 1.0), (less(with_sign(1.0, x), 0), 2.0):
        t, quarters = select(mirrored, -t, t), select(mirrored, axis - quarters, quarters)
    return with_sign(_angle(quarters, t, factor), y)


def arctan(x: Term) -> Term:
    return arctan2(x, like(1.0, x))
