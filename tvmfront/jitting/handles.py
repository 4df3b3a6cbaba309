"""What a jitted function holds for sizes, scalars and arithmetic on them.

In a set or a dict, a handle stands for its value, which ties the kernel to that. A node must hash
as itself, so no expression holds a handle: `as_expr` gives the node.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..ast import tracer
from ..ast.expr import Expr, Variable


class _Handle(Expr):
    __slots__ = ()
    _node: Expr

    def __hash__(self) -> int:
        now = tracer.look(self._node)
        return hash(self._node if now is None else now)

    def _as_expr(self) -> Expr:
        return self._node


class VariableHandle(_Handle, Variable):
    __slots__ = ("_node",)

    def __init__(self, node: Variable) -> None:
        super().__init__(node._op, node.name, node._dtype)
        self._node, self._weak = node, node._weak


class DerivedHandle(_Handle):
    __slots__ = ("_node",)

    def __init__(self, node: Expr) -> None:
        super().__init__(node._op, node._dtype, node._args, node._attr, node._weak)
        self._node = node


def _giving_a_handle(method: Callable[..., Any]) -> Callable[..., Any]:
    def of_its_node(self: _Handle, *args: Any, **options: Any) -> Any:
        return tracer.handle(method(self._node, *args, **options))

    return of_its_node


_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_OTHERS = "lt gt le ge eq ne neg abs invert array_ufunc array_function"
for _name in f"{_BINARY} r{_BINARY.replace(' ', ' r')} {_OTHERS}".split():
    setattr(_Handle, f"__{_name}__", _giving_a_handle(getattr(Expr, f"__{_name}__")))
_Handle.astype = _giving_a_handle(Expr.astype)  # type: ignore[method-assign]
