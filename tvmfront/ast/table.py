"""The table of operations: every kind of node that an expression or a term can be."""

from __future__ import annotations

from typing import Any


class _Row:
    """Becomes a member of `Op` as the class is made."""

    def __init__(self, **columns: object) -> None:
        self._columns = columns

    def __set_name__(self, table: type[Op], name: str) -> None:
        member = table(name.lower())
        vars(member).update(self._columns)
        setattr(table, name, member)


def _row(arity: int | None) -> Op:
    row: Any = _Row(arity=arity)
    return row  # type: ignore[no-any-return]


class Op(str):
    """An operation. It prints and hashes as its name, and `is` compares it."""

    arity: int | None

    @staticmethod
    def named(name: str) -> Op:
        member: Op = getattr(Op, name.upper())
        return member

    def __reduce__(self) -> tuple[Any, ...]:
        return Op.named, (str(self),)

    # Leaves.
    CONST = _row(0)
    SIZE = _row(0)
    SCALAR = _row(0)
    INDEX = _row(0)
    AXIS = _row(0)
    OPERAND = _row(0)
    LOCAL = _row(0)

    # Reads and reductions.
    READ = _row(None)
    REDUCE = _row(None)
    RESULT = _row(1)
    POSITION = _row(1)
    EDGE = _row(2)
    REFLECT = _row(2)
    SYMMETRIC = _row(2)
    WRAP = _row(2)

    # Operators.
    CAST = _row(1)
    WHERE = _row(3)
    ADD = _row(2)
    SUBTRACT = _row(2)
    MULTIPLY = _row(2)
    DIVIDE = _row(2)
    FLOOR_DIVIDE = _row(2)
    REMAINDER = _row(2)
    POWER = _row(2)
    NEGATIVE = _row(1)
    ABSOLUTE = _row(1)
    MINIMUM = _row(2)
    MAXIMUM = _row(2)
    INVERT = _row(1)
    BITWISE_AND = _row(2)
    BITWISE_OR = _row(2)
    BITWISE_XOR = _row(2)
    LEFT_SHIFT = _row(2)
    RIGHT_SHIFT = _row(2)
    EQUAL = _row(2)
    NOT_EQUAL = _row(2)
    LESS = _row(2)
    LESS_EQUAL = _row(2)

    # Math functions.
    RINT = _row(1)
    FLOOR = _row(1)
    CEIL = _row(1)
    TRUNC = _row(1)
    SQRT = _row(1)
    RSQRT = _row(1)
    CBRT = _row(1)
    EXP = _row(1)
    EXP2 = _row(1)
    EXPM1 = _row(1)
    LOG = _row(1)
    LOG2 = _row(1)
    LOG10 = _row(1)
    LOG1P = _row(1)
    SIN = _row(1)
    COS = _row(1)
    TAN = _row(1)
    ARCSIN = _row(1)
    ARCCOS = _row(1)
    ARCTAN = _row(1)
    SINH = _row(1)
    COSH = _row(1)
    TANH = _row(1)
    ARCSINH = _row(1)
    ARCCOSH = _row(1)
    ARCTANH = _row(1)
    ERF = _row(1)
    SIGMOID = _row(1)
    ARCTAN2 = _row(2)
    HYPOT = _row(2)
    COPYSIGN = _row(2)

    # Exact index arithmetic.
    VAR = _row(0)
    SUM = _row(None)
    PRODUCT = _row(None)
    QUOTIENT = _row(2)
    MODULO = _row(2)
    LEAST = _row(None)
    GREATEST = _row(None)
    NONNEG = _row(1)
    SATURATE = _row(1)

    # Made by lowering.
    LOAD = _row(2)
    ADDRESS = _row(0)
    BITS = _row(1)
    SHUFFLE = _row(None)
    ANY = _row(1)
    ANY_THREAD = _row(0)
    MULTIPLY_ADD = _row(3)
    FMOD = _row(2)
    LIBRARY_WHERE = _row(3)
