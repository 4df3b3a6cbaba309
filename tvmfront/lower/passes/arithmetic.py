"""Spells out NumPy's meaning in primitives that behave alike on every machine and in every lane.

What is left: wrapping add, subtract and multiply; division that cannot trap; shifts by less than
the width; conversions that are in range; comparisons, selects and bit operations; IEEE functions.

Before:
    B[i // 8] = maximum(A[0], A[1])
After:
    B[i >> 3] = where(A[0] == A[0], where(A[1] < A[0], A[0], A[1]), A[0])
"""

from __future__ import annotations

import numpy as np

from ...analysis.algebra import Rewriter, both, cast, either, negate, rebuild, select
from ...analysis.term import BORDERS, Term, TermLike, const, like, linear, make
from ...ast.table import Op
from ...base import dtypes
from ..ir import Block, rewrite_terms
from .vectorize import strided

# The constant exponents for which a power of a float is a product.
MULTIPLIED_OUT = tuple(range(9))
# Marks a conversion of a float that has been tested, and need not saturate.
IN_RANGE = "in range"


def spell_out_arithmetic(block: Block) -> Block:
    return rewrite_terms(block, _Speller(_primitive, lambda term: bool(term.args)))


class _Speller(Rewriter):
    def _finish(self, term: Term, args: list[Term]) -> Term:
        if term.op is Op.NONNEG and (test := self._without_saturation(term.args[0])):
            return test
        if (
            term.op is Op.CAST
            and term.attr is None
            and (x := _without_clip(term)) is not term.args[0]
        ):
            args = [self(x)]
        # Normalising a division again could split off new divisions, which nothing would spell out.
        plain = term.op in (Op.QUOTIENT, Op.MODULO, *BORDERS)
        result = _primitive(make(term.op, term.dtype, *args) if plain else rebuild(term, args))
        if result.args:  # The primitives hide what was known, such as that it is not negative.
            result.low, result.high = max(result.low, term.low), min(result.high, term.high)
        return result

    def _without_saturation(self, index: Term) -> Term | None:
        """`index >= 0` as one comparison, when it only compares a saturated value."""
        for atom, k in linear(index)[0].items():
            if atom.op is not Op.SATURATE or abs(k) != 1:
                continue
            rest = index - atom * k
            if max(-rest.low, rest.high) < atom.attr:
                pair = (
                    (self(-rest), self(atom.args[0])) if k > 0 else (self(atom.args[0]), self(rest))
                )
                return make(Op.LESS_EQUAL, "bool", *pair)
        return None


def _without_clip(conversion: Term) -> Term:
    """Its operand, less the clamps that a conversion to an integer makes anyway."""
    (x,) = conversion.args
    if not dtypes.is_float(x.dtype) or not dtypes.is_integer(conversion.dtype):
        return x
    low, high = dtypes.integer_range(conversion.dtype)
    while x.op in (Op.MINIMUM, Op.MAXIMUM) and (limit := x.args[1]).op is Op.CONST:
        if not (limit.attr >= high if x.op is Op.MINIMUM else limit.attr <= low):
            break
        x = x.args[0]
    return x


def less(a: TermLike, b: TermLike) -> Term:
    """`a < b` in any type, left as it is. A number takes the type of the other operand."""
    model = a if isinstance(a, Term) else b
    assert isinstance(model, Term)
    return make(Op.LESS, "bool", like(a, model), like(b, model))


def equal(a: Term, b: TermLike) -> Term:
    return make(Op.EQUAL, "bool", a, like(b, a))


def operate(op: Op, a: Term, *others: TermLike) -> Term:
    """`op` in the type of `a`. On int64 it wraps, unlike Python's operators."""
    return make(op, a.dtype, a, *(like(other, a) for other in others))


def choose(condition: Term, a: TermLike, b: Term) -> Term:
    """`select`, where `a` may be a number."""
    return select(condition, like(a, b), b)


def _primitive(term: Term) -> Term:
    op, args, dtype = term.op, term.args, term.dtype
    if op is Op.CAST and term.attr != IN_RANGE:
        return _converted(args[0], dtype)
    if op is Op.NOT_EQUAL:
        return negate(equal(*args))
    if op is Op.SATURATE:
        return operate(Op.MAXIMUM, operate(Op.MINIMUM, args[0], term.attr), -term.attr)
    if op in BORDERS:
        return _folded(op, *args)
    if op in (Op.QUOTIENT, Op.MODULO):
        return _divided(*args)[op is Op.MODULO]
    return _of_floats(term) if dtypes.is_float(dtype) else _of_integers(term)


def _of_integers(term: Term) -> Term:
    op, args = term.op, term.args
    if op in (Op.FLOOR_DIVIDE, Op.REMAINDER):
        return _divided(*args)[op is Op.REMAINDER]
    if op in (Op.NEGATIVE, Op.ABSOLUTE):
        opposite = operate(Op.SUBTRACT, const(0, term.dtype), args[0])
        return opposite if op is Op.NEGATIVE else select(less(args[0], 0), opposite, args[0])
    if op in (Op.LEFT_SHIFT, Op.RIGHT_SHIFT):
        return _shifted(op, *args)
    return _integer_power(*args) if op is Op.POWER else term


def _divided(x: Term, d: Term) -> tuple[Term, Term]:
    """`divmod`, rounding down. Dividing by 0 gives (0, 0), and by -1 it wraps."""
    dtype, zero = x.dtype, const(0, x.dtype)
    if d.op is Op.CONST and d.attr > 0 and d.attr & (d.attr - 1) == 0:
        return operate(Op.RIGHT_SHIFT, x, d.attr.bit_length() - 1), operate(
            Op.BITWISE_AND, x, d.attr - 1
        )
    by_zero = equal(d, 0) if d.low <= 0 <= d.high else const(0, "bool")
    by_minus_one = equal(d, -1) if d.low <= -1 <= d.high else const(0, "bool")
    safe = choose(either(by_zero, by_minus_one), 1, d)
    if x.low >= 0 and d.low >= 0:
        unsigned = dtype if not dtypes.is_signed(dtype) else "u" + dtype
        whole = cast(make(Op.DIVIDE, unsigned, cast(x, unsigned), cast(safe, unsigned)), dtype)
    else:
        whole = operate(Op.DIVIDE, x, safe)
    rest = operate(Op.SUBTRACT, x, operate(Op.MULTIPLY, whole, safe))
    if x.low < 0 or d.low < 0:
        opposed = less(operate(Op.BITWISE_XOR, rest, safe), 0) if d.low < 0 else less(rest, 0)
        over = both(opposed, negate(equal(rest, 0))) if d.low < 0 else opposed
        whole = operate(Op.SUBTRACT, whole, cast(over, dtype))
        rest = select(over, operate(Op.ADD, rest, safe), rest)
    whole = select(by_minus_one, operate(Op.SUBTRACT, zero, x), whole)
    return select(by_zero, zero, whole), rest


def _folded(mode: Op, x: Term, n: Term) -> Term:
    if mode is Op.WRAP:
        return _divided(x, n)[1]
    mirror = n * 2 - (2 if mode is Op.REFLECT else 1)
    position = _divided(x, operate(Op.MAXIMUM, mirror if mode is Op.REFLECT else n * 2, 1))[1]
    return select(less(position, n), position, operate(Op.SUBTRACT, mirror, position))


def _shifted(op: Op, x: Term, count: Term) -> Term:
    """A count that is negative, or at least the width, shifts every bit out."""
    width = dtypes.bits(x.dtype)
    if count.low >= 0 and count.high < width:
        return operate(op, x, count)
    fits = less(cast(count, f"uint{width}"), width)
    shifted = operate(op, x, select(fits, count, const(width - 1, x.dtype)))
    if op is Op.RIGHT_SHIFT and dtypes.is_signed(x.dtype):
        return shifted
    return select(fits, shifted, const(0, x.dtype))


def _repeated(base: Term, exponent: int) -> Term:
    result = None
    while exponent:
        if exponent & 1:
            result = base if result is None else operate(Op.MULTIPLY, result, base)
        base, exponent = operate(Op.MULTIPLY, base, base), exponent >> 1
    return result or const(1, base.dtype)


def _integer_power(base: Term, exponent: Term) -> Term:
    if exponent.op is Op.CONST and exponent.attr >= 0:
        return _repeated(base, exponent.attr)
    result, square = const(1, base.dtype), base
    for bit in range(max(exponent.high, 1).bit_length()):
        clear = equal(operate(Op.BITWISE_AND, exponent, 1 << bit), 0)
        result = select(clear, result, operate(Op.MULTIPLY, result, square))
        square = operate(Op.MULTIPLY, square, square)
    if exponent.low >= 0:
        return result
    vanishes = both(less(exponent, 0), negate(either(equal(base, 1), equal(base, -1))))
    return choose(vanishes, 0, result)


def _of_floats(term: Term) -> Term:
    op, args = term.op, term.args
    if op in (Op.MAXIMUM, Op.MINIMUM):
        a, b = args
        if b.op is Op.CONST and abs(b.attr) > 0:  # Neither is a NaN or a zero that must be chosen.
            return select(less(a, b) if op is Op.MAXIMUM else less(b, a), b, a)
        # The inner select is the machine's own instruction, which gives b when either is NaN.
        return select(equal(a, a), select(less(b, a) if op is Op.MAXIMUM else less(a, b), a, b), a)
    if op in (Op.FLOOR_DIVIDE, Op.REMAINDER):
        return float_divided(args[0], args[1], operate(Op.FMOD, *args))[op is Op.REMAINDER]
    if op is Op.RSQRT:
        return operate(Op.DIVIDE, const(1, term.dtype), operate(Op.SQRT, args[0]))
    if op is Op.POWER and args[1].op is Op.CONST and args[1].attr in MULTIPLIED_OUT:
        return _repeated(args[0], int(args[1].attr))
    return term


def float_divided(x: Term, d: Term, exact: Term) -> tuple[Term, Term]:
    """Python's `divmod`, from C's `exact = fmod(x, d)`. The remainder has the divisor's sign."""
    zero = const(0, x.dtype)
    opposed = both(
        negate(equal(exact, 0)), make(Op.BITWISE_XOR, "bool", less(d, 0), less(exact, 0))
    )
    rest = select(equal(exact, 0), operate(Op.COPYSIGN, zero, d), select(opposed, exact + d, exact))
    near = operate(Op.DIVIDE, x - exact, d) - cast(opposed, x.dtype)
    floor, plain = operate(Op.FLOOR, near), operate(Op.DIVIDE, x, d)
    whole = select(less(0.5, near - floor), floor + 1, floor)
    whole = select(equal(near, 0), operate(Op.COPYSIGN, zero, plain), whole)
    return select(equal(d, 0), plain, whole), rest


def _converted(x: Term, dtype: str) -> Term:
    if dtype == "bool":
        return negate(equal(x, 0))
    if not dtypes.is_float(x.dtype):
        # Few machines convert vectors of 64-bit integers.
        if dtypes.is_float(dtype) and 2**31 <= max(-x.low, x.high) < 2**52 and (form := strided(x)):
            steps = _converted(x - form[0], "float64")
            return cast(cast(form[0], "float64") + steps, dtype)
        narrow = (
            dtypes.is_float(dtype) and dtypes.bits(x.dtype) == 64 and max(-x.low, x.high) < 2**31
        )
        return cast(cast(x, "int32") if narrow else x, dtype)
    if dtypes.is_float(dtype):
        return cast(x, dtype)
    low, high = dtypes.integer_range(dtype)
    if x.lanes > 1 and dtype in ("uint8", "uint16"):  # Machines clamp integers as they pack them.
        inside = select(less(-1, x), x, const(-1, x.dtype))
        whole = cast(select(less(inside, high + 1), inside, const(high + 1, x.dtype)), "int32")
        return cast(operate(Op.MINIMUM, operate(Op.MAXIMUM, whole, 0), high), dtype)
    exact = dtypes.rounded(high, x.dtype) == high
    ceiling = high if exact else float(np.nextafter(*np.array([high, 0], x.dtype)))
    inside = select(less(low, x), x, const(low, x.dtype))  # NaN goes to `low` here.
    inside = select(less(inside, ceiling), inside, const(ceiling, x.dtype))
    result = cast(cast(inside, "int32") if dtypes.bits(dtype) < 32 else inside, dtype)
    result = result if exact else choose(less(ceiling, x), high, result)
    return select(equal(x, x), result, const(0, dtype)) if low else result
