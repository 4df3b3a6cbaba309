"""Expressions as short Python text, for messages."""

from __future__ import annotations

from typing import Any, Protocol

from .table import Op


class _Node(Protocol):
    _op: Op
    _args: tuple[Any, ...]
    _attr: Any


def to_text(expr: _Node, levels: int = 6, context: int = 0) -> str:
    """`expr` down to `levels` deep; a shared graph would be exponentially long in full."""
    op, args = expr._op, expr._args
    if not args and op is not Op.READ:
        return str(expr._attr)
    if op is Op.CAST:
        return to_text(args[0], levels, context)
    if levels == 0:
        return "..."
    if op.symbol:
        symbol, precedence = op.symbol
        if op.arity == 1:
            return symbol + to_text(args[0], levels - 1, precedence)
        left = to_text(args[0], levels - 1, max(precedence, 2))
        text = f"{left} {symbol} {to_text(args[1], levels - 1, precedence + 1)}"
        return f"({text})" if precedence < context else text
    if op is Op.READ:
        indices = ", ".join(to_text(arg, levels - 1) for arg in args[: expr._attr.ndim])
        return f"{expr._attr.name}[{indices or '()'}]"
    if op is Op.RESULT:
        return f"{args[0]._attr.reducer.name}({to_text(args[0]._args[0], levels - 1)}, ...)"
    return f"{op}({', '.join(to_text(arg, levels - 1) for arg in args)})"


def shape_text(shape: tuple[object, ...]) -> str:
    return f"({', '.join(map(str, shape))}{',' if len(shape) == 1 else ''})"
