"""PyTorch's symbolic integers as expressions of sizes, and those as numbers again."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch

import tvmfront as tv

from ...ast.expr import Expr, subexpressions
from ...ast.table import Op
from ...ops.shapes import Dim
from ..common.helpers import Unsupported

# A size times this is still exact as a float.
_EXACT_FACTOR = 32
# By the names of their classes in SymPy and PyTorch.
_FROM_SYMPY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": tv.maximum,
    "Min": tv.minimum,
}
_ON_NUMBERS: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.NEGATIVE: operator.neg,
    Op.FLOOR_DIVIDE: lambda a, b: a // b if b else 0,
    Op.REMAINDER: lambda a, b: a % b if b else 0,
    Op.MAXIMUM: torch.sym_max,
    Op.MINIMUM: torch.sym_min,
    Op.LESS: operator.lt,
    Op.LESS_EQUAL: operator.le,
    Op.EQUAL: operator.eq,
    Op.NOT_EQUAL: operator.ne,
    Op.WHERE: lambda test, a, b: a if test else b,
    Op.BITWISE_AND: operator.and_,
    Op.BITWISE_OR: operator.or_,
    Op.INVERT: lambda x: not x,
}


def hint(value: Any) -> Any:
    """Its value in the call that was traced. Unlike `int`, this adds no guard."""
    return value.node.hint if isinstance(value, torch.SymInt) else value


def memory_order(value: torch.Tensor) -> tuple[int, ...] | None:
    """From the longest stride to the shortest. Dimensions of length 1 keep their places."""
    long = [n for n, extent in enumerate(value.shape) if hint(extent) != 1]
    ranked = iter(sorted(long, key=lambda n: -(hint(value.stride(n)) or 2**63)))
    order = tuple(next(ranked) if n in long else n for n in range(value.ndim))
    return None if order == tuple(sorted(order)) else order


def name_of(value: object) -> str | None:
    """If it is one symbol that can be a size: it is never negative, and comes from no data."""
    if not isinstance(value, torch.SymInt) or hint(value) is None:
        return None
    symbol = value.node.expr
    is_size = symbol.is_Symbol and value.node.shape_env.bound_sympy(symbol).lower >= 0
    return str(symbol) if is_size else None


def dim_of(value: Any, names: Container[str]) -> Dim:
    """An int, or an expression of the sizes with those names."""

    def of(term: Any) -> Dim:
        if term.is_Integer:
            return int(term)
        if term.is_Symbol and term.name in names:
            return tv.size(term.name)
        if type(term).__name__ in ("Pow", "PowByNatural") and term.args[1] in range(1, 9):
            return functools.reduce(operator.mul, [of(term.args[0])] * int(term.args[1]))
        if type(term).__name__ == "TruncToInt":  # Resizing gives int(2.0 * n).
            factor, rest = term.args[0].as_coeff_Mul()
            above, below = float(factor).as_integer_ratio()
            if type(rest).__name__ == "ToFloat" and 0 < above <= _EXACT_FACTOR:
                if below == 1 or (below <= _EXACT_FACTOR and rest.args[0].is_nonnegative):
                    return of(rest.args[0]) * above // below
        if type(term).__name__ not in _FROM_SYMPY:
            raise Unsupported(f"a size is {value}, which is not known when the call starts")
        return functools.reduce(_FROM_SYMPY[type(term).__name__], map(of, term.args))

    return of(value.node.expr) if isinstance(value, torch.SymInt) else value


def value_of(dim: Dim, sizes: Mapping[str, Any], known: dict[Expr, Any] | None = None) -> Any:
    """`sizes` are Python's ints or PyTorch's. `known` keeps what earlier calls have found."""
    if not isinstance(dim, Expr):
        return dim
    known = {} if known is None else known
    for node in () if dim in known else subexpressions([dim]):
        if node._op in _ON_NUMBERS:
            known[node] = _ON_NUMBERS[node._op](*(known[x] for x in node._args))
        elif node._op in (Op.SIZE, Op.CONST):
            known[node] = sizes[node._attr] if node._op is Op.SIZE else node._attr
        else:
            raise Unsupported(f"PyTorch cannot work out the size {dim}")
    return known[dim]
