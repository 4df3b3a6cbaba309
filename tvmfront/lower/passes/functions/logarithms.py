"""log, and the functions that are made from it."""

from __future__ import annotations

import math
from fractions import Fraction

from ....analysis.algebra import both, select
from ....analysis.term import FALSE, Term
from ....ast.table import Op
from ..arithmetic import choose, equal, less, operate
from . import fits
from .exponentials import ln2_parts
from .floats import (
    LN2,
    LN10,
    absolute,
    bias,
    bits,
    fraction_bits,
    from_bits,
    head,
    is_single,
    one_of,
    over,
    polynomial,
    split,
    times_constant,
    times_plus,
    with_sign,
)


def decomposed(x: Term, may_be_denormal: bool = True) -> tuple[Term, Term]:
    """`(e, m)` with `x = 2**e * m` and m near 1, for a positive and finite `x`."""
    width = fraction_bits(x)
    # The bits of the least m, which is 2/3 or sqrt(1/2).
    least = 0x3F2AAAAB if is_single(x) else 0x3FE6A09E667F3BCD
    denormal = less(x, 2.0 ** (1 - bias(x))) if may_be_denormal else FALSE
    word = bits(select(denormal, x * 2.0**width, x)) + ((bias(x) << width) - least)
    mantissa = from_bits(operate(Op.BITWISE_AND, word, (1 << width) - 1) + least)
    # As the low bits of 2**width, since few machines convert vectors of 64-bit integers.
    biased = operate(Op.RIGHT_SHIFT, word, width)
    exponent = from_bits(operate(Op.BITWISE_OR, biased, (bias(x) + width) << width))
    offset = 2.0**width + bias(x)
    return exponent - one_of(denormal, offset + width, offset, x), mantissa


def is_ordinary(x: Term) -> Term:
    return both(less(0, x), less(x, math.inf))


def with_edges(x: Term, logarithm: Term) -> Term:
    """`logarithm`, or what any logarithm is where `x` is not positive and finite."""
    edge = choose(equal(x, 0), -math.inf, choose(less(x, 0), math.nan, x))
    return select(is_ordinary(x), logarithm, edge)


def _beyond_linear(f: Term, plus: Term | float) -> Term:
    """`log1p(f) - f + plus`, where `1 + f` is a mantissa."""
    if is_single(f):
        return times_plus(f * f, times_plus(f, polynomial(f, fits.LOG), -0.5), plus)
    s = over(f, f + 2.0)  # log1p(f) = 2 * arctanh(s), and 2 * s = f - s * f.
    return times_plus(s, times_plus(s * s, polynomial(s * s, fits.ARCTANH), -f), plus)


def _natural(e: Term, f: Term, plus: Term | None = None) -> Term:
    high, low = ln2_parts(f)
    small = e * low if plus is None else times_plus(e, low, plus)
    return times_plus(e, high, f + _beyond_linear(f, small))


def log(x: Term) -> Term:
    e, m = decomposed(x)
    return with_edges(x, _natural(e, m - 1.0))


def _in_base(x: Term, log_of_base: Fraction) -> Term:
    e, m = decomposed(x)
    f, (high, low) = m - 1.0, split(LN2 / log_of_base, fraction_bits(x) - 11)
    exact, rest = times_constant(head(f), _beyond_linear(f, f - head(f)), 1 / log_of_base)
    return with_edges(x, times_plus(e, high, exact + (times_plus(e, low, rest) if low else rest)))


def log2(x: Term) -> Term:
    return _in_base(x, LN2)


def log10(x: Term) -> Term:
    return _in_base(x, LN10)


def _is_huge(x: Term) -> Term:
    """Adding 1 to it changes nothing."""
    return less(2.0 ** (fraction_bits(x) + 2), x)


def _log1p(x: Term, lost: Term | None = None, doubled: Term = FALSE) -> Term:
    """`log(1 + x + lost)`, and `log(2)` more where `doubled`. `lost` is a rounding error."""
    whole = x + 1.0
    e, m = decomposed(whole, may_be_denormal=False)
    scale = from_bits(bits(m) - bits(whole) + (bias(x) << fraction_bits(x)))  # 2**-e
    f = select(_is_huge(x), m - 1.0, times_plus(x, scale, scale - 1.0))
    plus = None if lost is None else choose(_is_huge(x), 0.0, lost * scale * (1.0 - f))
    return with_edges(whole, _natural(select(doubled, e + 1.0, e), f, plus))


def log1p(x: Term) -> Term:
    return with_sign(_log1p(x), x)


def _log1p_of_sum(larger: Term, smaller: Term, x: Term) -> Term:
    """Where `x` is huge, the sum stands for `2 * x`, and may have overflowed."""
    total = larger + smaller
    return _log1p(select(_is_huge(x), x, total), larger - total + smaller, _is_huge(x))


def arcsinh(x: Term) -> Term:
    size, root = absolute(x), operate(Op.SQRT, times_plus(x, x, 1.0))
    return with_sign(_log1p_of_sum(size, over(x * x, root + 1.0), size), x)


def arccosh(x: Term) -> Term:
    t = x - 1.0
    root = operate(Op.SQRT, times_plus(t, t, t + t))
    return choose(less(x, 1.0), math.nan, _log1p_of_sum(root, t, x))


def arctanh(x: Term) -> Term:
    size = absolute(x)
    twice, odds = size + size, over(size + size, 1.0 - size)
    near, extra = less(size, 0.5), size * odds  # odds = twice + extra, which rounds less.
    lost = select(near, twice - (twice + extra) + extra, size * 0.0)
    return with_sign(_log1p(select(near, twice + extra, odds), lost) * 0.5, x)
