"""Rewrites calls, items, `and`, `or` and the like, so that they go through `flow.py`."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from .syntax import at, flow_call, is_named, own_nodes

_LAZY = ("range", "len", "enumerate", "zip", "reversed", "product", "ndindex", "ndenumerate")
_GATHERING = ("sum", "any", "all", "min", "max", "mean", "array", "asarray", "stack")


def _function(body: ast.expr, *names: str) -> Any:
    return at(
        body, ast.Lambda(ast.arguments([], [*map(ast.arg, names)], None, [], [], None, []), body)
    )


def _binds(*nodes: ast.AST) -> bool:
    """Such an expression cannot move into a function."""
    return any(isinstance(x, ast.NamedExpr) for x in own_nodes(nodes))


class Expressions(ast.NodeTransformer):
    """Nested functions are left alone, until they are called."""

    def __init__(self, first_parameter: Sequence[str]) -> None:
        self._self = list(first_parameter)

    def iterated(self, node: ast.expr) -> Any:
        """In the head of a loop, `range`, `len`, `zip` and the like look at no size."""
        if isinstance(node, ast.BinOp) and not isinstance(node.left, ast.List):
            node.left, node.right = self.iterated(node.left), self.iterated(node.right)
        elif isinstance(node, ast.Call) and is_named(node, _LAZY):
            node.func, node.args = (
                flow_call(node, "lazily", self.visit(node.func)),
                [*map(self.iterated, node.args)],
            )
            node.keywords = list(map(self.visit, node.keywords))
        else:
            return self.visit(node)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        return node

    def visit_MatchValue(self, node: ast.MatchValue) -> Any:
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        if getattr(node.func, "id", "") == "super" and not node.args:
            node.args = [ast.Name(name, ast.Load()) for name in ("__class__", *self._self)]
            return node
        if gathered := self._gathered(node):
            node.args, node.keywords = [gathered], list(map(self.visit, node.keywords))
        else:
            self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "item" and not node.args:
            node.func = flow_call(node, "item_of", node.func.value)
        node.func = flow_call(node, "callee", node.func)
        return node

    def _gathered(self, call: ast.Call) -> Any:
        """The one argument of a call such as `sum(x)` or `np.array([... for i in ...])`."""
        is_a_name = isinstance(getattr(call.func, "value", call.func), ast.Name)
        is_plain = all(each.arg in ("dtype", "axis") for each in call.keywords)
        if not (is_a_name and is_plain and is_named(call, _GATHERING) and len(call.args) == 1):
            return None
        (given,) = call.args
        if not isinstance(given, ast.ListComp | ast.GeneratorExp):
            takes_items = getattr(call.func, "id", "") in ("sum", "any", "all")
            is_one = takes_items and not isinstance(given, ast.Starred)
            return is_one and flow_call(call, "gathered", call.func, self.visit(given))
        return self._comprehension(call, given)

    def _comprehension(self, call: ast.Call, given: ast.ListComp | ast.GeneratorExp) -> Any:
        (loop, *others) = given.generators
        if others or loop.ifs or _binds(given):
            return None
        items, loop.iter = self.iterated(loop.iter), ast.Name("_tv_items", ast.Load())
        has_rows = isinstance(given.elt, ast.ListComp) and is_named(call, ("array", "asarray"))
        row = has_rows and self._comprehension(call, given.elt)  # type: ignore[arg-type]
        given.elt = ast.Constant(None) if row else given.elt
        made = self.visit(given)
        given.elt = row or given.elt
        return flow_call(call, "gathered", call.func, items, _function(made, "_tv_items"))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        node.value = flow_call(
            node, "read" if isinstance(node.ctx, ast.Load) else "target", node.value
        )
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = flow_call(node, "target", node.value)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if _binds(*node.values[1:]):
            return self.generic_visit(node)
        *earlier, result = map(self.visit, node.values)
        name = "both" if isinstance(node.op, ast.And) else "either"
        for value in reversed(earlier):
            result = flow_call(node, name, value, _function(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        return flow_call(node, "negated", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        self.generic_visit(node)
        if _binds(node.body, node.orelse):
            return node
        return flow_call(node, "chosen", node.test, _function(node.body), _function(node.orelse))

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1 or _binds(node):
            self.generic_visit(node)
            if isinstance(node.ops[0], ast.In | ast.NotIn) and len(node.ops) == 1:
                found = flow_call(node, "is_in", node.left, node.comparators[0])
                return (
                    found if isinstance(node.ops[0], ast.In) else flow_call(node, "negated", found)
                )
            return node
        left, right = (at(node, ast.Name(x, ast.Load())) for x in ("_tv_left", "_tv_right"))
        first = at(node, ast.Compare(left, node.ops[:1], [right]))
        rest = at(node, ast.Compare(right, node.ops[1:], node.comparators[1:]))
        both = self.visit(at(node, ast.BoolOp(ast.And(), [first, rest])))
        operands = [self.visit(node.left), self.visit(node.comparators[0])]
        return at(node, ast.Call(_function(both, left.id, right.id), operands, []))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        node.value = flow_call(node, "as_python", self.visit(node.value))
        return node

    def visit_List(self, node: Any) -> Any:
        self.generic_visit(node)
        is_made = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        return flow_call(node, "fresh", node) if is_made else node

    visit_Dict = visit_Set = visit_ListComp = visit_DictComp = visit_SetComp = visit_List

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        is_list = isinstance(node.left, ast.List) or isinstance(node.right, ast.List)
        if is_list:
            return self.visit_List(node)
        is_left, is_right = _is_a_length(node.left), _is_a_length(node.right)
        if is_left == is_right:
            return self.generic_visit(node)
        # Each operand is evaluated once, and in its turn.
        operands = [
            self.iterated(node.left) if is_left else self.visit(node.left),
            self.iterated(node.right) if is_right else self.visit(node.right),
        ]
        left, right = (at(node, ast.Name(x, ast.Load())) for x in ("_tv_left", "_tv_right"))
        if is_left:
            node.left, node.right = flow_call(node, "length_beside", right, left), right
        else:
            node.left, node.right = left, flow_call(node, "length_beside", left, right)
        return at(node, ast.Call(_function(node, left.id, right.id), operands, []))

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not (isinstance(node.target, ast.Name) and _is_a_length(node.value)):
            return self.generic_visit(node)
        other = at(node, ast.Name(node.target.id, ast.Load()))
        node.value = flow_call(node, "length_beside", other, self.iterated(node.value))
        return node


def _is_a_length(node: ast.expr) -> bool:
    """Such as `len(x)` or `2 * len(x) - 1`, where sizes do just what Python's ints do."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub | ast.Mult):
        sides = (node.left, node.right)
        others = [x for x in sides if not (isinstance(x, ast.Constant) and type(x.value) is int)]
        return bool(others) and all(map(_is_a_length, others))
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "len"
