"""Lets Python's own expressions run on values that are known only in the kernel.

`and`, `or`, `not`, `a < b < c` and `a if c else b` cannot be overloaded, so they become calls.
"""

from __future__ import annotations

import ast
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ..ast import functions
from ..ast import thread_code as code
from ..ast.expr import Expr, as_condition, as_expr, common_type, convert
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, describe
from .recording import ArrayProxy, Recorder

# The name under which rewritten code finds its `Operators`.
OPERATORS = "<operators>"


class SymbolicRange:
    """One whose bounds are known only in the kernel."""

    def __init__(self, start: Any, stop: Any, step: Any = 1) -> None:
        self.start, self.stop, self.step = start, stop, step

    def __reversed__(self) -> SymbolicRange:
        if not isinstance(self.step, int) or not self.step:
            self._refuse()
        gap = self.stop - self.start - (1 if self.step > 0 else -1)
        last = self.start + gap // self.step * self.step
        return SymbolicRange(last, self.start - self.step, -self.step)

    def _refuse(self, *_: object) -> NoReturn:
        raise DefinitionError(
            f"range({self.start}, {self.stop}) is known only in the kernel, so it can only be what "
            "a for statement loops over"
        )

    __iter__ = __len__ = __getitem__ = __contains__ = __bool__ = _refuse


def is_dynamic(value: object) -> bool:
    return isinstance(value, Expr | Tensor)


def is_number(value: object) -> bool:
    return isinstance(value, Expr | int | float) or dtypes.is_numpy_scalar(value)


def joint_type(values: Sequence[object]) -> tuple[str, bool]:
    """The dtype that can hold any of them, and whether it is weak, as a Python number is."""
    exprs = list(map(as_expr, values))
    dtype = common_type(exprs)
    if dtypes.is_integer(dtype) and dtypes.bits(dtype) < 64:
        low, high = dtypes.integer_range(dtype)
        if any(x._weak and not (x._op is Op.CONST and low <= x._attr <= high) for x in exprs):
            return "int64", False
    return dtype, all(each._weak for each in exprs)


def _unified(values: Sequence[object]) -> list[Expr]:
    """Such that choosing among them wraps none."""
    dtype, weak = joint_type(values)
    return [x if weak else convert(x, dtype) for x in map(as_expr, values)]


def _on_floats(function: Callable[..., Expr]) -> Callable[..., Expr]:
    """`math` takes any integer as a Python float, where NumPy picks a type by its width."""

    @functools.wraps(function)
    def call(*args: Any) -> Expr:
        exprs = map(as_expr, args)
        return function(*(x if dtypes.is_float(x.dtype) else _weak("float64", x) for x in exprs))

    return call


def _weak(dtype: str, value: object) -> Expr:
    return Expr(Op.CAST, dtype, (as_expr(value),), weak=True)


def _extreme(pair: Callable[[Any, Any], Expr], *values: Any) -> Any:
    return functools.reduce(pair, _unified(values[0] if len(values) == 1 else values))


_ON_EXPRESSIONS: dict[object, Callable[..., Any]] = {
    range: lambda a, b=None, step=1: (
        SymbolicRange(0, a) if b is None else SymbolicRange(a, b, step)
    ),
    min: functools.partial(_extreme, functions.minimum),
    max: functools.partial(_extreme, functions.maximum),
    len: lambda x: x.shape[0] if isinstance(x, ArrayProxy) else len(x),
    bool: as_condition,
    int: functools.partial(_weak, "int64"),
    float: functools.partial(_weak, "float64"),
    round: lambda x: _weak("int64", functions.round(x)),
    math.floor: lambda x: _weak("int64", functions.floor(x)),
    math.ceil: lambda x: _weak("int64", functions.ceil(x)),
    math.trunc: functools.partial(_weak, "int64"),
    math.fabs: _on_floats(lambda x: abs(x)),
    math.pow: _on_floats(functions.power),
}
for _name in (x for x in dir(math) if not x.startswith("_")):
    if _function := functions.for_ufunc(_name) or functions.for_ufunc(f"arc{_name[1:]}"):
        if _name not in ("remainder", "fmod"):  # NumPy's are other functions.
            _ON_EXPRESSIONS.setdefault(getattr(math, _name), _on_floats(_function))


class Operators:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def call(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        items = [x for arg in args for x in (arg if isinstance(arg, tuple | list) else [arg])]
        if not keywords and any(isinstance(x, Expr | ArrayProxy) for x in items):
            if isinstance(function, type) and issubclass(function, np.generic) and len(args) == 1:
                return as_expr(args[0]).astype(function)
            if own := next((v for k, v in _ON_EXPRESSIONS.items() if k is function), None):
                try:
                    inspect.signature(own).bind(*args)
                except TypeError:
                    raise DefinitionError(
                        f"in a kernel, {function.__name__} cannot take {len(args)} arguments"
                    ) from None
                return own(*args)
        return function(*args, **keywords)

    def negate(self, value: Any) -> Any:
        return ~as_condition(value) if is_dynamic(value) else not value

    def both(self, first: Any, second: Callable[[], Any]) -> Any:
        return self.choose(first, second, lambda: first)

    def either(self, first: Any, second: Callable[[], Any]) -> Any:
        return self.choose(first, lambda: first, second)

    def chain(self, left: Any, *links: tuple[Callable[[Any, Any], Any], Callable[[], Any]]) -> Any:
        (compare, operand), *rest = links
        holds = compare(left, right := operand())
        return self.both(holds, lambda: self.chain(right, *rest)) if rest else holds

    def choose(self, test: Any, *sides: Callable[[], Any]) -> Any:
        """Only the side that is chosen touches memory."""
        if not is_dynamic(test):
            return sides[not test]()
        test = as_expr(test)
        recorder, condition = self._recorder, as_condition(test)
        branch, outside, values = code.Branch(recorder.pure(condition), [], []), recorder.out, []
        for side, recorder.out in zip(sides, branch[1:], strict=True):
            if not is_number(value := side()):
                raise DefinitionError(
                    f"{test} can choose between numbers, but not {describe(value)}"
                )
            values.append(as_expr(value))
        recorder.out = outside
        if branch.body or branch.otherwise:
            dtype, weak = joint_type(values)
            cell = recorder.array("choice", (), dtype, "private")
            for value, recorder.out in zip(values, branch[1:], strict=True):
                recorder.write(cell, (), value)
            recorder.out = outside
            recorder.add(branch)
            return recorder.load(cell, weak=weak)
        # As & and |, tests of indices can prove accesses in bounds.
        if all(each.dtype == "bool" for each in values) and any(x is test for x in values):
            return test & values[0] if values[1] is test else test | values[1]
        return functions.where(condition, *_unified(values))

    def assignable(self, target: object) -> ArrayProxy:
        if not isinstance(target, ArrayProxy):
            raise DefinitionError(
                f"a kernel can assign to variables and to elements of arrays, but not into "
                f"{describe(target)}; use threads.local"
            )
        return target


class SourceRewriter(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        return _call(node, "call", node.func, *node.args, keywords=node.keywords)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call(node, "negate", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        method = "both" if isinstance(node.op, ast.And) else "either"
        return functools.reduce(lambda b, a: _call(node, method, a, _lambda(b)), node.values[::-1])

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        return _call(node, "choose", node.test, _lambda(node.body), _lambda(node.orelse))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        a, b = (ast.Name(name, ast.Load()) for name in "ab")
        links = [
            ast.Tuple([_lambda(ast.Compare(a, [op], [b]), "ab"), _lambda(right)], ast.Load())
            for op, right in zip(node.ops, node.comparators, strict=True)
        ]
        return node if len(links) == 1 else _call(node, "chain", node.left, *links)

    def visit_Subscript(self, node: ast.Subscript | ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = _call(node, "assignable", node.value)
        return node

    visit_Attribute = visit_Subscript


def _call(
    at: ast.AST, method: str, *args: ast.expr, keywords: Sequence[ast.keyword] = ()
) -> ast.expr:
    function = ast.Attribute(ast.Name(OPERATORS, ast.Load()), method, ast.Load())
    call = ast.copy_location(ast.Call(function, list(args), list(keywords)), at)
    return ast.fix_missing_locations(call)


def _lambda(body: ast.expr, parameters: str = "") -> ast.expr:
    arguments = ast.arguments([], list(map(ast.arg, parameters)), None, [], [], None, [])
    return ast.Lambda(arguments, body)
