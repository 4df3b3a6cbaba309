"""Powers, roots and remainders."""

from __future__ import annotations

import math

from ....analysis.algebra import both, cast, either, negate, select
from ....analysis.term import Term
from ....ast.table import Op
from ..arithmetic import MULTIPLIED_OUT, choose, equal, float_divided, less, operate
from . import fits
from .exponentials import two_to_the
from .floats import (
    LN2,
    absolute,
    at_most,
    bias,
    bits,
    fraction_bits,
    head,
    is_single,
    library_where,
    one_of,
    over,
    polynomial,
    power_of_two,
    rounder,
    times_constant,
    times_plus,
    with_sign,
)
from .logarithms import decomposed, is_ordinary, with_edges

# ((1 - d) ** (-1/3) - 1) / d, by its Taylor series.
_CBRT_STEP = dict.fromkeys(("float32", "float64"), (1 / 3, 2 / 9, 14 / 81, 35 / 243))
_BY_A_ROOT = (-1.5, -0.5, 1.5)


def is_simple_exponent(y: Term) -> bool:
    return y.op is Op.CONST and y.attr in (*MULTIPLIED_OUT, -1, *_BY_A_ROOT)


def power(x: Term, y: Term) -> Term:
    if y.op is Op.CONST and y.attr in MULTIPLIED_OUT:
        return operate(Op.POWER, x, y)
    if y.op is Op.CONST and y.attr == -1:
        return over(1.0, x)
    if y.op is Op.CONST and y.attr in _BY_A_ROOT:
        base = choose(equal(x, -math.inf), math.inf, x + 0.0)  # -0.0 counts as positive too.
        root = operate(Op.SQRT, base)
        return base * root if y.attr > 0 else over(over(1.0, base) if y.attr < -1 else 1.0, root)
    size = absolute(x)
    result = (_single_power if is_single(x) else _double_power)(size, y)
    odd = both(_is_whole(y), negate(_is_whole(y * 0.5)))
    result = select(odd, with_sign(result, x), result)
    result = choose(both(is_ordinary(-x), negate(_is_whole(y))), math.nan, result)
    stays_one = either(equal(x, 1), both(equal(size, 1), equal(absolute(y), math.inf)))
    return choose(either(equal(y, 0), stays_one), 1.0, result)


def _is_whole(x: Term) -> Term:
    """`rint` is a call to the C library on the oldest x86."""
    limit = 2.0 ** fraction_bits(x)
    size = at_most(absolute(x), limit)
    return equal(size + limit - limit, size)


def _single_power(x: Term, y: Term) -> Term:
    """In float64, with some bits to spare, so that whole powers are exact."""
    e, m = decomposed(x)
    e, m, y = (cast(each, "float64") for each in (with_edges(x, e), m, y))
    s = over(m - 1.0, m + 1.0)
    t = times_plus(s, polynomial(s * s, fits.ROUGH_LOG2), e) * y
    t, offset = choose(less(t, -200.0), -200.0, at_most(t, 200.0)), rounder(t) + bias(t)
    fraction = polynomial(t - (t + offset - offset), fits.ROUGH_EXP2)
    return cast(fraction * power_of_two(bits(t + offset)), "float32")


def _precise_log2(x: Term) -> tuple[Term, Term]:
    """A head and the rest, good to 62 bits, since a power magnifies the error up to 2**10 times."""
    e, m = decomposed(x)
    f, inverse = m - 1.0, over(1.0, m + 1.0)
    # log(m) = 2 * arctanh(s), for s = f / (2 + f) = a + b. The cube of a is exact.
    a = head(f * inverse, 17)
    b = times_plus(-a, f - head(f), times_plus(-a, head(f), times_plus(a, -2.0, f))) * inverse
    s, cube = a + b, a * a * a
    square = s * s
    # 3 * arctanh(s) = 3 * a + cube + small
    small = b * times_plus(a, s + a, square + 3.0)
    small = times_plus(square * square * s, polynomial(square, fits.ARCTANH_TAIL), small)
    first = head(times_plus(a, 3.0, cube) + small)
    exact, rest = times_constant(first, times_plus(a, 3.0, -first) + cube + small, 2 / (3 * LN2))
    total = head(e + exact + rest)
    return total, e - total + exact + rest


def _double_power(x: Term, y: Term) -> Term:
    """Unless it is huge or tiny, little but its last rounding errs, so whole powers are exact."""
    first, rest = _precise_log2(x)
    rough = y * with_edges(x, first)
    in_range = less(absolute(rough), 2.0 * bias(x))
    small = choose(negate(in_range), 0.0, times_plus(y - head(y), first, y * rest))

    def of_fraction(f: Term) -> Term:
        r = (f + small) * float(LN2)
        # exp(r) = 1 + a + a**2 / 2 + others, for r = a + b. The square of a is exact.
        a, (exact, lost) = head(r), times_constant(head(f), f - head(f) + small, LN2)
        b, second = exact - a + lost, a * (a * 0.5)
        others = times_plus(b * 0.5, a + r, b)
        others = times_plus(r * r * r, polynomial(r, fits.EXP_TAIL), others)
        most = a + second + 1.0
        return most + (1.0 - most + a + second + others)

    return two_to_the(select(in_range, head(y) * first, rough), of_fraction)


def cbrt(x: Term) -> Term:
    e, m = decomposed(absolute(x))
    offset = rounder(x) + bias(x)
    shifted = times_plus(e, 1 / 3, offset)
    left = times_plus(shifted - offset, -3.0, e)  # -1, 0 or 1
    w = m * power_of_two(bits(left + offset))
    factor = choose(less(left, 0), 2 ** (-1 / 3), one_of(less(0, left), 2 ** (1 / 3), 1, x))
    # Short enough that its cube is exact.
    guess = head(polynomial(m - 1.0, fits.CBRT) * factor, (fraction_bits(x) + 1) // 3)
    d = over(times_plus(guess * guess, -guess, w), w)
    root = times_plus(guess * d, polynomial(d, _CBRT_STEP), guess) * power_of_two(bits(shifted))
    return select(is_ordinary(absolute(x)), with_sign(root, x), x)


def hypot(x: Term, y: Term) -> Term:
    size, limit, step = absolute(x) + absolute(y), 2.0 ** (bias(x) * 2 // 5), bias(x) * 3 // 4
    scale, back = (
        choose(less(limit, size), 2.0**-n, one_of(less(size, 1 / limit), 2.0**n, 1, x))
        for n in (step, -step)
    )
    a, b = x * scale, y * scale
    infinite = either(equal(absolute(x), math.inf), equal(absolute(y), math.inf))
    return choose(infinite, math.inf, operate(Op.SQRT, a * a + b * b) * back)


def _fmod(x: Term, y: Term) -> Term:
    """Exact, in float64: a quotient of 26 bits has exact products with each half of the divisor."""
    a, b = (cast(absolute(each), "float64") for each in (x, y))
    n = over(a, b) + rounder(a) - rounder(a)
    left = times_plus(-n, b - head(b), times_plus(-n, head(b), a))
    usual = both(less(n, 2.0**26), less(absolute(left), b))
    result = with_sign(cast(select(less(left, 0), left + b, left), x.dtype), x)
    return library_where(negate(usual), Op.FMOD, [x, y], result)


def floor_divide(x: Term, y: Term) -> Term:
    return float_divided(x, y, _fmod(x, y))[0]


def remainder(x: Term, y: Term) -> Term:
    return float_divided(x, y, _fmod(x, y))[1]
