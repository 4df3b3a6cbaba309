"""The table of operations: every kind of node that an expression or a term can be."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

_LN2, _LN10 = math.log(2), math.log(10)
# Every row, by name.
TABLE: dict[str, Op] = {}
# Python's operators of two operands.
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
# The position that argmax holds before any term is seen. It loses every tie.
NOWHERE = 2**63 - 1


class _Row:
    """Becomes a member of `Op` as the class is made."""

    def __init__(self, columns: dict[str, object]) -> None:
        self._columns = columns

    def __set_name__(self, table: type[Op], name: str) -> None:
        member = TABLE[name.lower()] = table(name.lower())
        assert self._columns.keys() <= table.__annotations__.keys(), f"{name} has an unknown column"
        vars(member).update({"c_name": member.replace("arc", "a"), **self._columns})
        setattr(table, name, member)


def _row(arity: int | None, takes: str = "", **columns: object) -> Op:
    return _Row({"arity": arity, "takes": takes, **columns})  # type: ignore[return-value]


def _math(doc: str, *slopes: Callable[..., Any], arity: int = 1, **columns: object) -> Op:
    return _row(arity, "f", doc=doc, slopes=slopes, **{"cycles": 20, **columns})


def _to_whole(doc: str) -> Op:
    return _row(1, "bif", doc=doc, roundings=0)


def _comparison(symbol: str, **columns: object) -> Op:
    return _row(2, "bif", gives="bool", symbol=(symbol, 1), **columns)


def _inner(arity: int | None, **columns: object) -> Op:
    return _row(arity, "", written=False, **columns)


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x := x.astype(np.float64)))
    return np.where(x < 0, small, 1) / (1 + small)


class Op(str):
    """An operation, and what is true of it on every machine. `is` compares two of them.

    It prints and hashes as its name, of which the keys of stored tuning records are made.
    """

    # None if it takes any number of operands.
    arity: int | None
    # If it works element by element on one type, the kinds of that type: bool, integer or float.
    takes: str
    # Its type, if that is not its operands'.
    gives: str | None = None
    # Its operands are int64, and it is exact: it never wraps.
    on_indices: bool = False
    # Whether it is in users' expressions, and whether it is left for the back ends.
    written: bool = True
    primitive: bool = True
    commutative: bool = False
    # Python's operator for it, and that operator's precedence.
    symbol: tuple[str, int] | None = None
    c_name: str
    # Roughly, on floats.
    cycles: int = 1
    # Its error on floats, in epsilons. 16 is what GPUs' functions are held to.
    roundings: int = 16
    # The operand near whose zero the ends of its range say nothing about the middle.
    pole: int | None = None

    # A math function is made from its row alone, with this as its docstring.
    doc: str = ""
    # As a function of NumPy arrays, if NumPy has none of the same name.
    meaning: Callable[..., Any] | None = None
    # For each operand, its cotangent from the result's cotangent g, the result r and the operands.
    # `f(op, x)` calls another function. With no slope it is flat, or has a rule in `autodiff`.
    slopes: tuple[Callable[..., Any], ...] = ()

    @staticmethod
    def named(name: str) -> Op:
        return TABLE[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return Op.named, (str(self),)

    # Leaves.
    CONST = _row(0, cycles=0)
    SIZE = _row(0, primitive=False)
    SCALAR = _row(0, primitive=False)
    INDEX = _row(0, primitive=False)
    AXIS = _row(0, primitive=False)
    OPERAND = _row(0, primitive=False)  # Of a reducer.
    LOCAL = _row(0, primitive=False)  # What a thread has loaded.

    # Reads and reductions. A border folds an index into an extent, as `np.pad` does.
    READ = _row(None, primitive=False, cycles=0)
    REDUCE = _row(None, primitive=False)
    RESULT = _row(1, primitive=False)  # One of a reduction's values.
    POSITION = _row(1, primitive=False)  # What argmax found, or -1.
    EDGE = _row(2, on_indices=True, primitive=False)
    REFLECT = _row(2, on_indices=True, primitive=False)
    SYMMETRIC = _row(2, on_indices=True, primitive=False)
    WRAP = _row(2, on_indices=True, primitive=False)

    # Operators, which mean what NumPy's do.
    CAST = _row(1, cycles=0)
    WHERE = _row(3, roundings=0)
    ADD = _row(2, "bif", symbol=("+", 6), commutative=True, roundings=1)
    SUBTRACT = _row(2, "if", symbol=("-", 6), roundings=1)
    MULTIPLY = _row(2, "bif", symbol=("*", 7), commutative=True, roundings=1)
    DIVIDE = _row(2, "f", symbol=("/", 7), cycles=5, roundings=4, pole=1)
    FLOOR_DIVIDE = _row(2, "if", symbol=("//", 7), primitive=False, cycles=5)
    REMAINDER = _row(2, "if", symbol=("%", 7), primitive=False, cycles=5)
    POWER = _row(2, "if", c_name="pow", cycles=80)
    NEGATIVE = _row(1, "if", symbol=("-", 8), roundings=0)
    ABSOLUTE = _row(1, "bif", c_name="fabs", roundings=0)
    MINIMUM = _row(2, "bif", commutative=True, roundings=0)
    MAXIMUM = _row(2, "bif", commutative=True, roundings=0)
    INVERT = _row(1, "bi", symbol=("~", 8))
    BITWISE_AND = _row(2, "bi", symbol=("&", 4), commutative=True)
    BITWISE_OR = _row(2, "bi", symbol=("|", 2), commutative=True)
    BITWISE_XOR = _row(2, "bi", symbol=("^", 3), commutative=True)
    LEFT_SHIFT = _row(2, "i", symbol=("<<", 5))
    RIGHT_SHIFT = _row(2, "i", symbol=(">>", 5))
    EQUAL = _comparison("==")
    NOT_EQUAL = _comparison("!=", primitive=False)
    LESS = _comparison("<")
    LESS_EQUAL = _comparison("<=")

    # Math functions.
    RINT = _to_whole("The nearest whole number; ties go to the even one.")
    FLOOR = _to_whole("The largest whole number that is not above `x`.")
    CEIL = _to_whole("The smallest whole number that is not below `x`.")
    TRUNC = _to_whole("`x` rounded toward zero.")
    SQRT = _math("The square root.", lambda f, g, r, x: g / (2 * r), cycles=5, roundings=4)
    RSQRT = _math(
        "`1 / sqrt(x)`.",
        lambda f, g, r, x: g * (-0.5 * r * r * r),
        meaning=lambda x: 1 / np.sqrt(x),
        primitive=False,
        cycles=5,
        pole=0,
    )
    CBRT = _math("The cube root.", lambda f, g, r, x: g / (3 * r * r), cycles=40)
    EXP = _math("`e ** x`.", lambda f, g, r, x: g * r)
    EXP2 = _math("`2 ** x`.", lambda f, g, r, x: g * r * _LN2)
    EXPM1 = _math("`exp(x) - 1`, accurate near 0.", lambda f, g, r, x: g * f(Op.EXP, x))
    LOG = _math("The natural logarithm.", lambda f, g, r, x: g / x, pole=0)
    LOG2 = _math("The logarithm to base 2.", lambda f, g, r, x: g / (x * _LN2), pole=0, cycles=30)
    LOG10 = _math(
        "The logarithm to base 10.", lambda f, g, r, x: g / (x * _LN10), pole=0, cycles=30
    )
    LOG1P = _math("`log(1 + x)`, accurate near 0.", lambda f, g, r, x: g / (1 + x), cycles=30)
    SIN = _math("The sine.", lambda f, g, r, x: g * f(Op.COS, x))
    COS: Op = _math("The cosine.", lambda f, g, r, x: -g * f(Op.SIN, x))
    TAN = _math("The tangent.", lambda f, g, r, x: g * (1 + r * r), cycles=40)
    ARCSIN = _math("The inverse sine.", lambda f, g, r, x: g * f(Op.RSQRT, (1 - x) * (1 + x)))
    ARCCOS = _math("The inverse cosine.", lambda f, g, r, x: -g * f(Op.RSQRT, (1 - x) * (1 + x)))
    ARCTAN = _math("The inverse tangent.", lambda f, g, r, x: g / (1 + x * x), cycles=40)
    SINH = _math("The hyperbolic sine.", lambda f, g, r, x: g * f(Op.COSH, x), cycles=30)
    COSH: Op = _math("The hyperbolic cosine.", lambda f, g, r, x: g * f(Op.SINH, x), cycles=30)
    TANH = _math("The hyperbolic tangent.", lambda f, g, r, x: g * (1 - r * r))
    ARCSINH = _math(
        "The inverse hyperbolic sine.", lambda f, g, r, x: g / f(Op.HYPOT, x, 1), cycles=60
    )
    ARCCOSH = _math(
        "The inverse hyperbolic cosine.",
        lambda f, g, r, x: g * f(Op.RSQRT, (x - 1) * (x + 1)),
        cycles=60,
    )
    ARCTANH = _math(
        "The inverse hyperbolic tangent.", lambda f, g, r, x: g / ((1 - x) * (1 + x)), cycles=60
    )
    ERF = _math(
        "The error function.",
        lambda f, g, r, x: g * (2 / math.sqrt(math.pi)) * f(Op.EXP, -x * x),
        meaning=np.vectorize(math.erf, otypes=[np.float64]),
    )
    SIGMOID = _math(
        "`1 / (1 + exp(-x))`.",
        lambda f, g, r, x: g * r * (1 - r),
        meaning=_sigmoid,
        primitive=False,
    )
    ARCTAN2 = _math(
        "The angle of the point whose ordinate is `x` and abscissa is `y`.",
        lambda f, g, r, x, y: g * y / (x * x + y * y),
        lambda f, g, r, x, y: -g * x / (x * x + y * y),
        arity=2,
        cycles=40,
    )
    HYPOT: Op = _math(
        "`sqrt(x * x + y * y)`, without overflow on the way.",
        lambda f, g, r, x, y: g * x / r,
        lambda f, g, r, x, y: g * y / r,
        arity=2,
    )
    COPYSIGN = _math(
        "The magnitude of `x` with the sign of `y`.",
        lambda f, g, r, x, y: g * np.sign(x) * np.sign(r),
        arity=2,
        cycles=1,
        roundings=0,
    )

    # Index arithmetic. A divisor is not negative, and `attr` has a sum's coefficients and constant.
    VAR = _inner(0, cycles=0)
    SUM = _inner(None, on_indices=True, cycles=0)
    PRODUCT = _inner(None, on_indices=True, cycles=0)
    QUOTIENT = _inner(2, on_indices=True, primitive=False, cycles=5)
    MODULO = _inner(2, on_indices=True, primitive=False, cycles=5)
    LEAST = _inner(None, on_indices=True)
    GREATEST = _inner(None, on_indices=True)
    NONNEG = _inner(1, on_indices=True, gives="bool")
    SATURATE = _inner(1, on_indices=True, primitive=False)  # Clamps to between -attr and attr.

    # Made by lowering.
    LOAD = _inner(2)  # Of a mask and an offset.
    ADDRESS = _inner(0)
    GATHER = _inner(3)  # Of an address, a start and offsets: `attr` words for each lane in turn.
    BITS = _inner(1)  # The same bits as another type.
    SHUFFLE = _inner(None)
    PERMUTE = _inner(None)  # One instruction: its last operand picks lanes out of the others.
    ANY = _inner(1)  # Of the lanes of a vector.
    ANY_THREAD = _inner(0)
    MULTIPLY_ADD = _inner(3, c_name="fma")
    DOT = _inner(None)  # The instruction `attr` on two words; at last, with the total to add to.
    FMOD = _inner(2, cycles=20)
    # Of a mask, a value and operands: the value, or the C library's `attr` where the mask holds.
    LIBRARY_WHERE = _inner(None)


COMPARISONS = frozenset(op for op in TABLE.values() if op.takes and op.gives == "bool")
