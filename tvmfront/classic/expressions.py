"""Expressions with the old type rules. They become tvmfront's only when a schedule is built."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from ..ast.table import OPERATORS
from ..base import dtypes
from ..base.errors import DefinitionError, describe

Operand: TypeAlias = "PrimExpr | bool | int | float | np.generic"

INDEX_TYPES = ("int32", "int64")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_BITWISE = ("&", "|", "^", "<<", ">>")
_FOLDED = {"minimum": min, "maximum": max} | {
    symbol: OPERATORS[symbol] for symbol in ("+", "-", "*", "//", "%", *COMPARISONS)
}


def _operator(symbol: str, swapped: bool = False) -> Callable[[PrimExpr, Operand], PrimExpr]:
    return lambda a, b: binary(symbol, b, a) if swapped else binary(symbol, a, b)


class Node:
    def same_as(self, other: object) -> bool:
        return self is other


class PrimExpr(Node):
    """One value. `_op` is const, var, axis, cast, read, reduce, result, an operator's symbol, or
    the name of a function of tvmfront."""

    __array_ufunc__ = None

    def __init__(
        self, op: str, dtype: str, args: tuple[PrimExpr, ...] = (), attr: Any = None
    ) -> None:
        self._op, self.dtype, self._args, self._attr = op, dtype, args, attr
        # Arithmetic on loops and sizes alone is done in 64 bits, where it is known not to wrap.
        self._is_index: bool = (
            dtype in INDEX_TYPES
            and op not in ("read", "reduce", "result", "operand")
            and all(arg._is_index for arg in args[op == "where" :])
        )

    def astype(self, dtype: object) -> PrimExpr:
        name = dtypes.parse(dtype)
        if name == self.dtype:
            return self
        if self._op == "const" and (dtypes.is_float(name) or _fits(self._attr, name)):
            return const(self._attr, name)
        return PrimExpr("cast", name, (self,))

    def equal(self, other: Operand) -> PrimExpr:
        return binary("==", self, other)

    @property
    def value(self) -> Any:
        """A constant's number."""
        if self._op != "const":
            raise DefinitionError(
                f"{self} has no value until the kernel runs. Write te.if_then_else for `if`, "
                "te.all and te.any for `and` and `or`, and te.max and te.min for max and min"
            )
        return self._attr

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("%"), _operator("%", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __rxor__ = _operator("^"), _operator("^", True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> PrimExpr:
        return self * const(-1).astype(self.dtype)

    def __pow__(self, other: Operand) -> NoReturn:
        raise DefinitionError(f"the old API has no ** on {self}; use te.power, or multiply")

    __rpow__ = __pow__

    def __invert__(self) -> PrimExpr:
        if dtypes.is_float(self.dtype):
            raise DefinitionError(f"~ needs a bool or an integer, but {self} is {self.dtype}")
        return PrimExpr("~", self.dtype, (self,))

    def __bool__(self) -> bool:
        """`a == b` tells whether they are one object, so that axes work in lists."""
        if self._op in ("==", "!="):
            return (self._args[0] is self._args[1]) == (self._op == "==")
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        return _text(self, 6)


class Var(PrimExpr):
    """A size if a shape uses it, and otherwise a scalar argument."""

    def __init__(self, name: str, dtype: str, op: str = "var") -> None:
        if not isinstance(name, str):
            raise DefinitionError(f"a name must be text, not {describe(name)}")
        super().__init__(op, dtype, attr=name)
        self.name = name


class Range(NamedTuple):
    min: PrimExpr
    extent: PrimExpr


class IterVar(Var):
    """An axis, a loop that a schedule made, or a thread."""

    def __init__(
        self,
        name: str,
        bounds: tuple[PrimExpr, ...] = (),
        reduces: bool = False,
        thread_tag: str = "",
    ) -> None:
        super().__init__(name, "int32", "axis")
        self._bounds, self._reduces, self.thread_tag = bounds, reduces, thread_tag

    @property
    def var(self) -> IterVar:
        return self

    @property
    def dom(self) -> Range | None:
        if not self._bounds:
            return None
        low, high = self._bounds
        return Range(low, high if low == 0 else high - low)


def _text(node: PrimExpr, levels: int) -> str:
    if node._op == "const" or isinstance(node, Var):
        return str(node._attr)
    if not levels:
        return "..."
    args = [_text(arg, levels - 1) for arg in node._args]
    if node._op in OPERATORS:
        return f"({args[0]} {node._op} {args[1]})"
    if node._op == "read":
        return f"{node._attr.name}[{', '.join(args)}]"
    if node._op == "reduce":
        terms = ", ".join(args[: len(node._attr.identity)])
        return f"{node._attr.name}({terms}, axis={list(node._attr.axes)})"
    if node._op == "result":
        return args[0] + f"[{node._attr}]" * (len(node._args[0]._attr.identity) > 1)
    return f"{node.dtype if node._op == 'cast' else node._op}({', '.join(args)})"


def _fits(value: float, dtype: str) -> bool:
    low, high = dtypes.integer_range(dtype)
    return low <= value <= high and value == int(value)


def const(value: Any, dtype: object = None) -> PrimExpr:
    """A constant. Python's ints are int32 if they fit, and its floats float32."""
    number = value.value if isinstance(value, PrimExpr) else value
    if dtypes.is_numpy_scalar(number):
        if dtype is None and not isinstance(number, np.float64 | np.int64):
            dtype = number.dtype
        number = number.item()
    if not isinstance(number, int | float):
        hint = ""
        if hasattr(value, "shape"):
            hint = "; index a tensor in every dimension, and pass an array by te.placeholder"
        raise DefinitionError(f"expected a number or an expression, not {describe(value)}{hint}")
    if dtype is None:
        dtype = "float32" if isinstance(number, float) else "bool"
        if not isinstance(number, float | bool):
            dtype = "int32" if _fits(number, "int32") else "int64"
    name = dtypes.parse(dtype)
    if dtypes.is_float(name):  # It is rounded only in the type in which it is finally used.
        return PrimExpr("const", name, attr=float(number))
    if not _fits(number, name):
        raise DefinitionError(f"{describe(number)} does not fit in {name}")
    return PrimExpr("const", name, attr=bool(number) if name == "bool" else int(number))


def as_expr(value: object) -> PrimExpr:
    if isinstance(value, PrimExpr):
        return value
    return value() if callable(value) and getattr(value, "ndim", None) == 0 else const(value)


def as_integer(value: object, what: str) -> PrimExpr:
    """Old scripts often write a shape as `N / 32`, so a whole float will do."""
    expr = as_expr(value)
    if expr._op == "const" and dtypes.is_float(expr.dtype) and expr._attr.is_integer():
        return const(int(expr._attr))
    if not dtypes.is_integer(expr.dtype):
        raise DefinitionError(f"{what} must be an integer, but {expr} is {expr.dtype}; use //")
    return expr


def as_condition(value: object) -> PrimExpr:
    expr = as_expr(value)
    return expr if expr.dtype == "bool" else binary("!=", expr, const(0, expr.dtype))


def matched(left: object, right: object) -> tuple[PrimExpr, PrimExpr]:
    """Both in one type: a float over an integer, then the wider, then the unsigned."""
    a, b = as_expr(left), as_expr(right)

    def rank(dtype: str) -> tuple[bool, int, bool]:
        bits = 1 if dtype == "bool" else dtypes.bits(dtype)
        return dtypes.is_float(dtype), bits, dtype.startswith(("uint", "float"))

    dtype = max(a.dtype, b.dtype, key=rank)
    return a.astype(dtype), b.astype(dtype)


def binary(op: str, left: object, right: object) -> PrimExpr:
    if op in ("==", "!=") and (right is None or isinstance(right, str | tuple | list)):
        return const(op == "!=")
    a, b = matched(left, right)
    if op == "/" and not dtypes.is_float(a.dtype):
        raise DefinitionError(
            f"{a} / {b} divides integers, which can round in two ways; use // or te.truncdiv"
        )
    if op in _BITWISE and dtypes.is_float(a.dtype):
        raise DefinitionError(
            f"{op} needs integers, not {a} and {b}. Comparisons need brackets: (a < b) & (c < d)"
        )
    if op in _FOLDED and a._op == b._op == "const" and a.dtype in INDEX_TYPES:
        if op in ("//", "%") and b._attr == 0:
            raise DefinitionError(f"{a} {op} {b} divides by zero")
        number = _FOLDED[op](a._attr, b._attr)
        return const(number, "int64" if a.dtype == "int64" and op not in COMPARISONS else None)
    return PrimExpr(op, "bool" if op in COMPARISONS else a.dtype, (a, b))
