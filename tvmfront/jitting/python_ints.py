"""Arithmetic on sizes and int arguments as Python does it, where a kernel's int64 would wrap."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..ast import functions, meaning
from ..ast.expr import Expr, binary
from ..ast.table import Op
from ..ast.tensor import constant
from ..base import dtypes
from ..base.errors import DefinitionError, describe
from ..ops.elementwise import stored

Interval = tuple[int, int]
_MOST_BITS = 1 << 16
DIVISIONS = (Op.FLOOR_DIVIDE, Op.REMAINDER)
GROWING = (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.POWER, Op.LEFT_SHIFT)
OVERFLOWS = "Python ints that leave int64"
# Steps of this size would take years to leave int64.
_SMALL_STEP = 1 << 8

# With the other operand fixed, each of these only rises or only falls.
_MONOTONE: dict[str, Callable[..., int]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.NEGATIVE: operator.neg,
    Op.INVERT: operator.invert,
    Op.MINIMUM: min,
    Op.MAXIMUM: max,
    Op.LEFT_SHIFT: lambda a, b: a << min(b, _MOST_BITS) if b >= 0 else 0,
    Op.RIGHT_SHIFT: lambda a, b: a >> (b if b >= 0 else 64),
}
_OPERATIONS: dict[str, Callable[..., int]] = _MONOTONE | {
    Op.ABSOLUTE: abs,
    Op.FLOOR_DIVIDE: lambda a, b: a // b if b else 0,
    Op.REMAINDER: lambda a, b: a % b if b else 0,
    Op.POWER: lambda a, b: (
        a ** min(b, _MOST_BITS // (a.bit_length() - 1) + 1) if abs(a) > 1 else a**b
    ),
    Op.BITWISE_AND: operator.and_,
    Op.BITWISE_OR: operator.or_,
    Op.BITWISE_XOR: operator.xor,
}


class DivisionByZeroError(DefinitionError, ZeroDivisionError):
    """Where the function, called without `tv.jit`, raises Python's own."""


def result(op: Op, operands: Sequence[int]) -> int:
    if op in DIVISIONS and not operands[1]:
        raise DivisionByZeroError(f"the int {describe(operands[0])} is divided by zero")
    value = _OPERATIONS[op](*operands)
    if value.bit_length() > _MOST_BITS:
        raise DefinitionError(f"this {op} of ints passes the limit of {_MOST_BITS} bits")
    return value


def value_of(node: Expr, known: Mapping[Expr, Any]) -> Any:
    """From the values of its operands. An int64 is a Python int, which may have left its range."""
    if node._op is Op.CONST:
        return node._attr
    args = [known[arg] for arg in node._args]
    if node._weak and node._dtype == "int64" and node._op in _OPERATIONS:
        if node._op is not Op.POWER or args[1] >= 0:
            return _OPERATIONS[node._op](*args)
    typed = [np.array(x, dtypes.to_numpy(a._dtype)) for x, a in zip(args, node._args, strict=True)]
    with np.errstate(all="ignore"):
        return meaning.apply(node._op, node._dtype, typed).item()


def span_of(node: Expr, known: Mapping[Expr, Interval]) -> Interval:
    """Bounds on an int or a bool, from those on its operands."""
    if dtypes.is_float(node._dtype):
        return 0, 0  # Only a comparison or a cast leads on to an int, and they ignore this.
    if node._op is Op.CONST:
        return node._attr, node._attr
    args = [known[arg] for arg in node._args]
    if node._op is Op.WHERE:
        return min(args[1][0], args[2][0]), max(args[1][1], args[2][1])
    if node._op is Op.CAST and not dtypes.is_float(node._args[0]._dtype):
        low, high = dtypes.integer_range(node._dtype)
        return args[0] if low <= args[0][0] and args[0][1] <= high else (low, high)
    if not node._weak or node._dtype != "int64" or node._op not in _OPERATIONS:
        return dtypes.integer_range(node._dtype)
    low, high = args[-1]
    if node._op is Op.REMAINDER:
        return min(low + 1, 0), max(high - 1, 0)
    if node._op.startswith("bitwise"):
        top = 1 << max(x.bit_length() for arg in args for x in arg)
        masks = [most for least, most in args if least >= 0 and node._op is Op.BITWISE_AND]
        return (0, min(masks)) if masks else (-top * (min(low, args[0][0]) < 0), top - 1)
    if node._op is Op.ABSOLUTE:
        return max(low, -high, 0), max(-low, high)
    if node._op is Op.POWER or (node._op is Op.FLOOR_DIVIDE and low <= 0 <= high):
        most = max(map(abs, args[0]))
        most = _OPERATIONS[Op.POWER](max(most, 1), max(high, 0)) if node._op is Op.POWER else most
        return 0 if min(args[0][0], low) >= 0 else -most, most
    if node._op.endswith("shift") and low < 0:
        return -(2**64), 2**64
    corners = [_OPERATIONS[node._op](*corner) for corner in itertools.product(*args)]
    return min(corners), max(corners)


def is_safe(node: Expr, spans: Mapping[Expr, Interval]) -> bool:
    steps = (max(map(abs, spans[arg])) for arg in node._args)
    is_a_count = node._op in (Op.ADD, Op.SUBTRACT) and min(steps) <= _SMALL_STEP
    return is_a_count or max(map(abs, spans[node])) < 2**63


def overflows(node: Expr) -> Expr:
    """A test in floats, which also holds a little before the end of int64."""
    a, b = (arg.astype("float32") for arg in node._args)
    rough = a * 2.0**b if node._op is Op.LEFT_SHIFT else binary(node._op, a, b)
    return abs(rough) > 0.999 * 2.0**63


def unless(fault: Expr, value: Expr, what: str) -> Expr:
    """`value`, but the call fails where `fault` holds."""
    flag = constant([True], name=f"the number of {what}")
    flag = dataclasses.replace(flag._op, counts_faults=True).outputs[0]
    checked = functions.where(flag._read_defined([fault.astype("int64")]), value, 0)
    checked._weak = True
    return stored(checked, "arithmetic")


def same_length(value: int) -> Interval:
    """The ints with the sign and the number of bits that `value` has."""
    if value < 0:
        low, high = same_length(~value)
        return ~high, ~low
    top = 1 << value.bit_length()
    return top >> 1, top - 1
