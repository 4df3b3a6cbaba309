"""Expressions as short Python text, for messages."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .table import Op

if TYPE_CHECKING:
    from .expr import Expr

# Each operator's symbol and Python's precedence for it.
_INFIX = {
    Op.LESS: ("<", 1),
    Op.LESS_EQUAL: ("<=", 1),
    Op.EQUAL: ("==", 1),
    Op.NOT_EQUAL: ("!=", 1),
    Op.BITWISE_OR: ("|", 2),
    Op.BITWISE_XOR: ("^", 3),
    Op.BITWISE_AND: ("&", 4),
    Op.LEFT_SHIFT: ("<<", 5),
    Op.RIGHT_SHIFT: (">>", 5),
    Op.ADD: ("+", 6),
    Op.SUBTRACT: ("-", 6),
    Op.MULTIPLY: ("*", 7),
    Op.DIVIDE: ("/", 7),
    Op.FLOOR_DIVIDE: ("//", 7),
    Op.REMAINDER: ("%", 7),
}
_PREFIX = {Op.NEGATIVE: "-", Op.INVERT: "~"}
_UNARY_PRECEDENCE = 8


def to_text(expr: Expr, levels: int = 6, context: int = 0) -> str:
    """`expr` down to `levels` deep; a shared graph would be exponentially long in full."""
    op, args = expr._op, expr._args
    if not args and op is not Op.READ:
        return str(expr._attr)
    if op is Op.CAST:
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
    if op is Op.READ:
        indices = ", ".join(to_text(arg, levels - 1) for arg in args[: expr._attr.ndim])
        return f"{expr._attr.name}[{indices or '()'}]"
    if op is Op.RESULT:
        return f"{args[0]._attr.reducer.name}({to_text(args[0]._args[0], levels - 1)}, ...)"
    return f"{op}({', '.join(to_text(arg, levels - 1) for arg in args)})"


def shape_text(shape: tuple[object, ...]) -> str:
    return f"({', '.join(map(str, shape))}{',' if len(shape) == 1 else ''})"
