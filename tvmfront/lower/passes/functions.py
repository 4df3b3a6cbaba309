"""float32 math functions as branch-free arithmetic, so that they vectorize.

Each is within 4 ulp with or without fused multiply-add. The polynomials are weighted minimax fits
(Lawson's iteration, rounding one coefficient to float32 at a time), lowest degree first. Any
function not here is one call to the C library for each lane.

Before:
    B[0] = exp(A[0])
After:
    _1 = where(A[0] < -104.0, 0.0, where(89.0 < A[0], 89.0, A[0]))
    _2 = fusable(_1 * 1.442695) + 12583166.0
    _3 = fusable((_2 - 12583166.0) * -1.4286068e-06) + (fusable((_2 - 12583166.0) * -0.69314575) + _1)
    _4 = fusable((fusable(0.0013872529 * _3) + 0.0083668735) * _3) + 0.041667424
    _5 = fusable(_3 * _3 * (fusable((fusable(_4 * _3) + 0.16666542) * _3) + 0.49999997))
    _6 = bits_as_int32(_2)
    _7 = bits_as_float32((_6 >> 1) << 23)
    _8 = (fusable((_5 + _3) * _7) + _7) * bits_as_float32((_6 - (_6 >> 1)) << 23)
    B[0] = where(A[0] < -104.0, 0.0, _8)
"""  # noqa: E501

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ...analysis.algebra import Rewriter, both, cast, select
from ...analysis.fusable import FUSABLE
from ...analysis.term import Term, TermLike, const, like, make
from ...ast.table import Op
from ..ir import Block, rewrite_terms
from .arithmetic import choose, equal, less, operate

# (expm1(r) - r) / r**2 for |r| <= 0.35
_EXP = (0.49999997, 0.16666542, 0.041667424, 0.0083668735, 0.0013872529)
# (log1p(f) - f + f**2 / 2) / f**3 for |f| <= 1/3
_LOG = (
    0.33333215,
    -0.249998,
    0.20010449,
    -0.1668038,
    0.14005218,
    -0.12185596,
    0.13987496,
    -0.12886387,
)
# erf(x) / x - 1, in x**2, for x <= 1
_ERF = (
    0.12837917,
    -0.37612626,
    0.11283579,
    -0.026853347,
    0.0051871617,
    -7.9978403e-4,
    7.8068195e-5,
)
# log(erfc(x)), in x - 1, for 1 <= x <= 4
_LOG_ERFC = (
    -1.8496056,
    -2.6389625,
    -0.8431777,
    -0.04123221,
    0.009388958,
    -1.4259107e-3,
    7.380617e-5,
)
# (sin(r) / r - 1) / r**2, in r**2, for |r| <= pi / 2
_SIN = (-0.1666666, 0.008333069, -1.9809778e-4, 2.6061032e-6)

# Each constant as a head, short enough that its products with whole numbers are exact, and a tail.
_LN2_HEAD = round(math.log(2) * 2**15) / 2**15
_LN2_TAIL = math.log(2) - _LN2_HEAD
_PI_HEAD = round(math.pi * 2**26) / 2**26
_PI_TAIL = (math.pi - _PI_HEAD) + math.sin(math.pi)
_LARGEST_FAST_ANGLE = 2.0**22
# Adding this rounds to a whole number, which is then the low bits of the sum.
_ROUNDER = 1.5 * 2**23


def expand_math_functions(block: Block, kind: str = "cpu") -> Block:
    """CUDA and OpenCL have accurate functions of their own, which suit their machines."""
    expanded = {"cpu": _FLOAT32.keys(), "vulkan": _FLOAT32.keys() - {Op.SIN, Op.COS}}.get(kind, ())

    def rule(term: Term) -> Term:
        if term.dtype == "float32" and term.op in expanded:
            return _FLOAT32[term.op](term.args[0])
        if term.op is Op.SIGMOID:
            return _sigmoid(term.args[0], lambda x: operate(Op.EXP, x))
        return term

    return rewrite_terms(block, Rewriter(rule, lambda term: bool(term.args)))


def _times_plus(x: Term, y: TermLike, z: TermLike) -> Term:
    """`x * y + z`, fused where the machine can."""
    return make(Op.MULTIPLY, x.dtype, x, like(y, x), attr=FUSABLE) + z


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    result = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = _times_plus(result, x, coefficient)
    return result


def _bits(x: Term) -> Term:
    return make(Op.BITS, "int32", x)


def _float(bits: Term) -> Term:
    return make(Op.BITS, "float32", bits)


def _at_most(x: Term, limit: float) -> Term:
    """NaN stays NaN."""
    return choose(less(limit, x), limit, x)


def _exp_parts(x: Term, bias: int = 127) -> tuple[Term, Term]:
    """`(n, q)` with `exp(x) = 2**m * (1 + q)`, where the low bits of n are `m + bias`."""
    shifted = _times_plus(x, 1 / math.log(2), _ROUNDER + bias)
    m = shifted - (_ROUNDER + bias)
    r = _times_plus(m, -_LN2_TAIL, _times_plus(m, -_LN2_HEAD, x))
    return _bits(shifted), _times_plus(r * r, _polynomial(r, _EXP), r)


def _power_of_two(biased: Term) -> Term:
    return _float(operate(Op.LEFT_SHIFT, biased, 23))


def _exp(x: Term) -> Term:
    # Kept out of the arithmetic, since results that underflow are slow on some machines.
    vanishes = less(x, -104.0)
    n, q = _exp_parts(choose(vanishes, 0.0, _at_most(x, 89.0)), bias=2 * 127)
    half = operate(Op.RIGHT_SHIFT, n, 1)  # Two steps reach both the denormals and infinity.
    scale = _power_of_two(half)
    return choose(vanishes, 0.0, _times_plus(q, scale, scale) * _power_of_two(n - half))


def _log(x: Term) -> Term:
    denormal = less(x, 2.0**-126)
    bits = _bits(select(denormal, x * 2.0**23, x))
    exponent = operate(Op.RIGHT_SHIFT, bits - 0x3F2AAAAB, 23)  # Leaves 2/3 <= mantissa < 4/3.
    f = _float(bits - operate(Op.LEFT_SHIFT, exponent, 23)) - 1.0
    e = cast(exponent, "float32") - choose(denormal, 23.0, const(0, "float32"))
    small = _times_plus(f * f, _times_plus(f, _polynomial(f, _LOG), -0.5), e * _LN2_TAIL)
    result = _times_plus(e, _LN2_HEAD, f + small)
    special = choose(equal(x, 0), -math.inf, choose(less(x, 0), math.nan, x))
    return select(both(less(0, x), less(x, math.inf)), result, special)


def _tanh(x: Term) -> Term:
    n, q = _exp_parts(_at_most(operate(Op.ABSOLUTE, x), 10.0) * 2.0)
    scale = _power_of_two(n)
    expm1 = _times_plus(scale, q, scale - 1.0)
    return operate(Op.COPYSIGN, operate(Op.DIVIDE, expm1, expm1 + 2.0), x)


def _sigmoid(x: Term, exp: Callable[[Term], Term] = _exp) -> Term:
    small = exp(-operate(Op.ABSOLUTE, x))
    return operate(Op.DIVIDE, choose(less(0, x), 1.0, small), small + 1.0)


def _erf(x: Term) -> Term:
    size = _at_most(operate(Op.ABSOLUTE, x), 4.0)
    near = _times_plus(size, _polynomial(size * size, _ERF), size)
    n, q = _exp_parts(_polynomial(size - 1.0, _LOG_ERFC))
    far = _times_plus(-1.0 - q, _power_of_two(n), 1.0)
    return operate(Op.COPYSIGN, select(less(size, 1.0), near, far), x)


def _sine(x: Term, name: Op) -> Term:
    """Subtracts the nearest multiple of pi in float64; huge angles go to the C library."""
    phase = 0.5 if name is Op.COS else 0.0
    wide = cast(x, "float64")
    turns = operate(
        Op.RINT, _times_plus(wide, 1 / math.pi, phase) if phase else wide * (1 / math.pi)
    )
    multiple = turns - phase if phase else turns + 0.0  # Never -0.0, or sin(-0.0) would be 0.0.
    r = cast(_times_plus(multiple, -_PI_TAIL, _times_plus(multiple, -_PI_HEAD, wide)), "float32")
    result = r * _times_plus(r * r, _polynomial(r * r, _SIN), 1.0)
    odd = operate(Op.LEFT_SHIFT, _bits(cast(turns, "float32") + _ROUNDER), 31)
    fast = _float(operate(Op.BITWISE_XOR, _bits(result), odd))
    huge = less(_LARGEST_FAST_ANGLE, operate(Op.ABSOLUTE, x))
    return make(Op.LIBRARY_WHERE, "float32", huge, x, fast, attr=name)


_FLOAT32: dict[str, Callable[[Term], Term]] = {
    Op.EXP: _exp,
    Op.LOG: _log,
    Op.TANH: _tanh,
    Op.SIGMOID: _sigmoid,
    Op.ERF: _erf,
    Op.SIN: lambda x: _sine(x, Op.SIN),
    Op.COS: lambda x: _sine(x, Op.COS),
}
