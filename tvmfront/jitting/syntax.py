"""Small things that the rewriting of statements and that of expressions both do to syntax."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

# The name by which converted code knows `flow.py`.
FLOW = "_tv_flow"
SCOPES: Any = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def at(model: ast.AST, node: Any) -> Any:
    return ast.copy_location(node, model)


def own_nodes(roots: Iterable[ast.AST], apart: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """Without the insides of nested functions, or of the nodes of `apart`."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, (*SCOPES, *apart)):
            pending += ast.iter_child_nodes(node)


def is_named(call: ast.Call, names: Sequence[str]) -> bool:
    return getattr(call.func, "id", getattr(call.func, "attr", "")) in names


def flow_call(model: ast.AST, name: str, *args: ast.expr) -> Any:
    function = ast.Attribute(ast.Name(FLOW, ast.Load()), name, ast.Load())
    return at(model, ast.Call(at(model, function), list(args), []))
