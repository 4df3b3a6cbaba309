"""Expressions as short Python text, for messages."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .expr import Expr

# Each operator's symbol and Python's precedence for it.
_INFIX = {
    "less": ("<", 1),
    "less_equal": ("<=", 1),
    "equal": ("==", 1),
    "not_equal": ("!=", 1),
    "bitwise_or": ("|", 2),
    "bitwise_xor": ("^", 3),
    "bitwise_and": ("&", 4),
    "left_shift": ("<<", 5),
    "right_shift": (">>", 5),
    "add": ("+", 6),
    "subtract": ("-", 6),
    "multiply": ("*", 7),
    "divide": ("/", 7),
    "floor_divide": ("//", 7),
    "remainder": ("%", 7),
}
_PREFIX = {"negative": "-", "invert": "~"}
_UNARY_PRECEDENCE = 8


def to_text(expr: Expr, levels: int = 6, context: int = 0) -> str:
    """`expr` down to `levels` deep; a shared graph would be exponentially long in full."""
    op, args = expr._op, expr._args
    if not args and op != "read":
        return str(expr._attr)
    if op == "cast":
        return to_text(args[0], levels, context)
    if levels == 0:
        return "..."
    if op in _INFIX:
        symbol, precedence = _INFIX[op]
        left = to_text(args[0], levels - 1, max(precedence, 2))
        text = f"{left} {symbol} {to_text(args[1], levels - 1, precedence + 1)}"
        return f"({text})" if precedence < context else text
    if op in _PREFIX:
        return _PREFIX[op] + to_text(args[0], levels - 1, _UNARY_PRECEDENCE)
    if op == "read":
        indices = ", ".join(to_text(arg, levels - 1) for arg in args[: expr._attr.ndim])
        return f"{expr._attr.name}[{indices or '()'}]"
    if op == "result":
        return f"{args[0]._attr.reducer.name}({to_text(args[0]._args[0], levels - 1)}, ...)"
    return f"{op}({', '.join(to_text(arg, levels - 1) for arg in args)})"


def shape_text(shape: tuple[object, ...]) -> str:
    return f"({', '.join(map(str, shape))}{',' if len(shape) == 1 else ''})"
