"""What the math functions are made of: a float's bits, polynomials, and extra precision."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from fractions import Fraction

from ....analysis.fusable import FUSABLE
from ....analysis.term import Term, TermLike, const, like, make
from ....ast.table import Op
from ..arithmetic import choose, less, operate

LN2 = Fraction("0.69314718055994530941723212145817656807550013436")
LN10 = Fraction("2.30258509299404568401799145468436420760110148863")
PI = Fraction("3.14159265358979323846264338327950288419716939938")


def is_single(x: Term) -> bool:
    return x.dtype == "float32"


def fraction_bits(x: Term) -> int:
    return 23 if is_single(x) else 52


def bias(x: Term) -> int:
    return 127 if is_single(x) else 1023


def rounder(x: Term) -> float:
    """Adding this rounds to a whole number, which is then the low bits of the sum."""
    return 1.5 * 2.0 ** fraction_bits(x)


def bits(x: Term) -> Term:
    # int64 would be taken for an index, which never wraps.
    return make(Op.BITS, "int32" if is_single(x) else "uint64", x)


def from_bits(word: Term) -> Term:
    return make(Op.BITS, "float32" if word.dtype == "int32" else "float64", word)


def power_of_two(biased: Term) -> Term:
    """From the low bits of a word."""
    return from_bits(operate(Op.LEFT_SHIFT, biased, fraction_bits(from_bits(biased))))


def absolute(x: Term) -> Term:
    return operate(Op.ABSOLUTE, x)


def with_sign(size: TermLike, x: Term) -> Term:
    return operate(Op.COPYSIGN, like(size, x), x)


def over(x: TermLike, y: Term) -> Term:
    return operate(Op.DIVIDE, like(x, y), y)


def one_of(condition: Term, a: float, b: float, model: Term) -> Term:
    return choose(condition, a, like(b, model))


def at_most(x: Term, limit: float) -> Term:
    """NaN stays NaN."""
    return choose(less(limit, x), limit, x)


def times_plus(x: Term, y: TermLike, z: TermLike) -> Term:
    """`x * y + z`, fused where the machine can."""
    return make(Op.MULTIPLY, x.dtype, x, like(y, x), attr=FUSABLE) + z


def polynomial(x: Term, fit: Mapping[str, Sequence[float]]) -> Term:
    terms = [const(coefficient, x.dtype) for coefficient in fit[x.dtype]]
    step = x
    # Estrin's scheme shortens a long chain. The first term is added last, which rounds least.
    while not is_single(x) and len(terms) > 3:
        pairs = range(1, len(terms) - 1, 2)
        odd_one = terms[-1:] if len(terms) % 2 == 0 else []
        terms[1:] = [times_plus(terms[n + 1], step, terms[n]) for n in pairs] + odd_one
        step = step * step
    first, *others, rest = terms
    for term in reversed(others):
        rest = times_plus(rest, step, term)
    return times_plus(rest, x, first)


def head(x: Term, kept: int = 0) -> Term:
    """The first `kept` bits of `x`. By default half, so that a product of two heads is exact."""
    precision = fraction_bits(x) + 1
    word, dropped = bits(x), precision - (kept or precision // 2)
    mask = -(1 << dropped) if is_single(x) else 2**64 - (1 << dropped)
    return from_bits(operate(Op.BITWISE_AND, word, mask))


def split(value: Fraction, kept: int) -> tuple[float, float]:
    """A constant as a head of `kept` bits, and a tail."""
    unit = Fraction(2) ** (math.frexp(value)[1] - kept)
    first = round(value / unit) * unit
    return float(first), float(value - first)


def times_constant(first: Term, rest: Term, value: Fraction) -> tuple[Term, Term]:
    """`(first + rest) * value` as an exact product and the remainder. `first` is a head."""
    high, low = split(value, (fraction_bits(first) + 1) // 2)
    return first * high, times_plus(rest, float(value), first * low)


def ratio(above: Sequence[Term], below: Sequence[Term]) -> Term:
    """One sum over another, largest parts first. In float64, the sums are as if not rounded."""
    top, bottom = (functools.reduce(operator.add, parts) for parts in (above, below))
    if is_single(top):
        return over(top, bottom)
    inverse = over(1.0, bottom)
    guess, divisor = head(top * inverse), head(bottom)
    left = functools.reduce(operator.add, above[1:], times_plus(-guess, divisor, above[0]))
    dropped = functools.reduce(operator.add, below[1:], below[0] - divisor)
    return times_plus(times_plus(-guess, dropped, left), inverse, guess)


def library_where(rare: Term, op: Op, operands: Sequence[Term], usual: Term) -> Term:
    """The C library's `op` in the lanes where `rare` holds. It is not called if there are none."""
    return make(Op.LIBRARY_WHERE, usual.dtype, rare, usual, *operands, attr=op)
