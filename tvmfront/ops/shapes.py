"""Comparing and broadcasting dimensions that may be symbolic."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..analysis import algebra
from ..analysis.facts import Facts
from ..analysis.term import Term, Var, const
from ..ast import tracer
from ..ast.expr import Expr, NoValueError, as_expr, as_index, contains, subexpressions, tensors_read
from ..ast.reductions import as_tuple
from ..ast.table import Op
from ..ast.text import shape_text
from ..base.errors import DefinitionError, describe
from ..base.limits import MAX_SIZE

# An int, or an expression of sizes.
Dim = Any

# By id, since a WeakKeyDictionary would compare expressions with ==.
_variables: dict[int, Var] = {}
_ARITHMETIC: dict[str, Callable[..., Term]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.NEGATIVE: operator.neg,
    Op.MINIMUM: algebra.least,
    Op.MAXIMUM: algebra.greatest,
    Op.FLOOR_DIVIDE: algebra.quotient,
    Op.REMAINDER: algebra.modulo,
}


def term_of(dim: Dim) -> Term:
    """A normal form, in which equal dimensions are mostly one object."""
    terms: dict[Expr, Term] = {}
    for node in subexpressions([root := as_index(dim, "a dimension")]):
        args = [terms[arg] for arg in node._args]
        may_flip = node._op in (Op.FLOOR_DIVIDE, Op.REMAINDER) and args[1].low < 0
        if node._op is Op.CONST and node._dtype == "int64":
            terms[node] = const(node._attr)
        elif node._dtype == "int64" and node._op in _ARITHMETIC and not may_flip:
            terms[node] = _ARITHMETIC[node._op](*args)
        else:
            if id(node) not in _variables:
                span = (0, MAX_SIZE) if node._op is Op.SIZE else None
                _variables.setdefault(id(node), Var(str(node), span))
                weakref.finalize(node, _variables.pop, id(node), None)
            terms[node] = _variables[id(node)]
    return terms[root]


def simplest(dim: Dim) -> Dim:
    """An int, if that is what it comes to."""
    return dim if isinstance(dim, int) or (term := term_of(dim)).op is not Op.CONST else term.attr


def is_one(dim: Dim) -> bool:
    return isinstance(dim, int) and dim == 1


def turns_out_one(dim: Dim) -> bool:
    """In `tv.jit`, this call's values decide."""
    return turns_out(dim == 1)


def turns_out(condition: object) -> bool:
    """Of sizes. In `tv.jit`, this call's values decide; elsewhere an open one counts as false."""
    return bool(tracer.look(condition) if isinstance(condition, Expr) else condition)


def provably_equal(a: Dim, b: Dim) -> bool:
    if a is b or (isinstance(a, int) and isinstance(b, int)):
        return a is b or bool(a == b)
    a, b = as_index(a, "a dimension"), as_index(b, "a dimension")
    if a is b or not (a._args or b._args):
        return a is b or (a._op is b._op is Op.CONST and a._attr == b._attr)
    gap = term_of(a) - term_of(b)
    return Facts().nonneg(gap) and Facts().nonneg(-gap)


def unified(a: Dim, b: Dim) -> Dim | None:
    """One dimension for both; None if they differ. In `tv.jit`, this call's values decide."""
    if not provably_equal(a, b):
        trace = tracer.active.get()
        if trace is None or not trace.equate(a, b):
            return None
    return b if isinstance(b, int) else a


def broadcast(shapes: Sequence[Sequence[Dim]], what: str) -> tuple[Dim, ...]:
    result: list[Dim] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for n, dim in enumerate(shape, len(result) - len(shape)):
            result[n] = broadcast_dim(result[n], dim)
            if result[n] is None:
                raise DefinitionError(f"{what} cannot broadcast shapes {texts(shapes)} together")
    return tuple(result)


def broadcast_dim(a: Dim, b: Dim) -> Dim | None:
    if is_one(a) or is_one(b):
        return b if is_one(a) else a
    if (same := unified(a, b)) is not None:
        return same
    return b if unified(a, 1) else a if unified(b, 1) else None


def stretches(own: Dim, wanted: Dim) -> bool:
    """Whether a dimension that has been broadcast to `wanted` is read at 0 throughout."""
    return not is_one(wanted) if is_one(own) else unified(own, wanted) is None


def texts(shapes: Iterable[Sequence[Dim]]) -> str:
    """For messages. In `tv.jit` they have this call's values."""
    trace = tracer.active.get()

    def shown(dim: Dim) -> object:
        value = trace.peek(dim) if trace and isinstance(dim, Expr) else None
        return dim if value is None else value

    return " and ".join(shape_text(tuple(map(shown, shape))) for shape in shapes)


def product(dims: Iterable[Dim]) -> Dim:
    return functools.reduce(lambda a, b: b if is_one(a) else a if is_one(b) else a * b, dims, 1)


def integer(value: Any, what: str) -> int:
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise DefinitionError(f"{what} must be an integer, not {describe(value)}")


def dimension(value: Any, what: str) -> Dim:
    """An int or an expression of sizes. A scalar in `tv.jit` gives its value."""
    if not isinstance(value, Expr):
        return integer(value, what)
    value = as_expr(value)
    if tensors := tensors_read([value]):
        raise NoValueError(
            f"{what} uses {value}, but a shape may use only ints and tv.size", *tensors
        )
    return integer(value, what) if contains(value, Op.SCALAR) else simplest(as_index(value, what))


def dimensions(shape: Any, what: str) -> list[Dim]:
    return [dimension(x, what) for x in as_tuple(shape)]


def one_axis(axis: object, rank: int, what: str) -> int:
    number = integer(axis, f"the axis of {what}")
    if not -rank <= number < rank:
        raise DefinitionError(f"{what} has no axis {number} in a tensor of {rank} dimensions")
    return number % rank


def some_axes(axis: object, rank: int, what: str) -> list[int]:
    """None stands for all of them."""
    if axis is None:
        return list(range(rank))
    found = [one_axis(x, rank, what) for x in as_tuple(axis)]
    if len(set(found)) != len(found):
        raise DefinitionError(f"{what} takes each axis once, not {describe(axis)}")
    return found
