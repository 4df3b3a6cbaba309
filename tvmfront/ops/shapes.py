"""Comparing and broadcasting dimensions that may be symbolic."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..analysis import algebra
from ..analysis.bounds import Range, relax
from ..analysis.facts import Facts
from ..analysis.term import Term, Var, const
from ..ast import functions, tracer
from ..ast.compute import computed
from ..ast.control import Requirement
from ..ast.expr import (
    Expr,
    LoopVariable,
    NoValueError,
    as_expr,
    as_index,
    binary,
    contains,
    literal,
    loop_variables,
    subexpressions,
    tensors_read,
)
from ..ast.reductions import as_tuple
from ..ast.rewriting import Replacer
from ..ast.table import Op
from ..ast.text import shape_text
from ..base.errors import DefinitionError, describe, user_location
from ..base.graph import postorder
from ..base.limits import MAX_SIZE
from . import bodies
from .bodies import Body

# An int, or an expression of sizes.
Dim = Any

# By id, since a WeakKeyDictionary would compare expressions with ==.
_terms: dict[int, Term] = {}
_nodes: weakref.WeakKeyDictionary[Var, weakref.ref[Expr]] = weakref.WeakKeyDictionary()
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
_SPELLED = {Op.SUM: Op.ADD, Op.PRODUCT: Op.MULTIPLY, Op.LEAST: Op.MINIMUM, Op.GREATEST: Op.MAXIMUM}
_SPELLED |= {Op.QUOTIENT: Op.FLOOR_DIVIDE, Op.MODULO: Op.REMAINDER}


class FromData(NoValueError):
    """Only the body of a loop or a branch can have a size that comes from data."""


def term_of(dim: Dim) -> Term:
    """A normal form, in which equal dimensions are mostly one object."""
    terms: dict[Expr, Term] = {}
    root = as_index(dim, "a dimension")
    for node in postorder([root], lambda x: () if id(x) in _terms else x._args):
        if id(node) in _terms:
            terms[node] = _terms[id(node)]
            continue
        args = [terms[arg] for arg in node._args]
        may_flip = node._op in (Op.FLOOR_DIVIDE, Op.REMAINDER) and args[1].low < 0
        if node._op is Op.CONST and node._dtype == "int64":
            terms[node] = const(node._attr)
        elif node._dtype == "int64" and node._op in _ARITHMETIC and not may_flip:
            terms[node] = _ARITHMETIC[node._op](*args)
        else:
            terms[node] = _variable(node)
    return terms[root]


def _variable(node: Expr) -> Term:
    if isinstance(node, LoopVariable):
        low, high = map(term_of, node._bounds)
        var = Var(node.name, (max(low.low, -MAX_SIZE), min(high.high - 1, MAX_SIZE)))
    else:
        span = (0, MAX_SIZE) if node._op is Op.SIZE else None
        is_fixed = not (node._free or varies(node) or contains(node, Op.READ))
        var = Var(str(node), span, outermost=is_fixed)
    _nodes[var] = weakref.ref(node)
    return known_as(node, var)


def known_as(node: Expr, term: Term) -> Term:
    """From now on, proofs take `node` to be `term`, which is equal to it and simpler."""
    if id(node) not in _terms:
        weakref.finalize(node, _terms.pop, id(node), None)
    return _terms.setdefault(id(node), term)


def normal(dim: Dim) -> Dim:
    """Without whatever cancels, as `i` does in `i + k - i`."""
    return _as_dim(term_of(dim))


def _as_dim(term: Term) -> Dim:
    if isinstance(term, Var):
        return _nodes[term]()
    args = [*map(_as_dim, term.args)]
    if term.op is Op.SUM:
        pairs = zip(args, term.attr[0], strict=True)
        args = [x if k == 1 else binary(Op.MULTIPLY, x, k) for x, k in pairs]
        args += [term.attr[1]] * bool(term.attr[1])
    return (
        functools.reduce(functools.partial(binary, _SPELLED[term.op]), args) if args else term.attr
    )


def enter(body: Body, variable: LoopVariable) -> None:
    var, (low, high) = term_of(variable), map(term_of, variable._bounds)
    assert isinstance(var, Var)
    body.ranges.append(Range(var, low, high - low))
    body.facts = body.facts.looping(var, high - low, low)


def never_negative(value: Dim) -> bool:
    """In a run-time loop in `tv.jit`, this call's sizes may decide, for all the iterations."""
    body, trace, term = bodies.active.get(), tracer.active.get(), term_of(value)
    if (body.facts if body else Facts()).nonneg(term):
        return True
    if not (body and trace) or (worst := relax(term, body.ranges, upper=False)) is None:
        return False
    if worst not in body.assumptions and worst.low < 0:
        if (now := trace.peek(least := as_expr(_as_dim(worst)))) is None or now < 0:
            return False
        trace.look(least >= 0)
        body.assumptions[worst] = least
    return True


def measured(value: Expr, low: Dim, high: Dim) -> LoopVariable:
    """A size for the rest of the body that is being traced: `value`, clamped to those ends."""
    body = bodies.active.get()
    assert body is not None
    clamped = functions.clip(as_index(value, "a size"), low, high)
    bounds = (as_index(x, "a size") for x in (low, binary(Op.ADD, high, 1)))
    size = LoopVariable(Op.SIZE, f"size{len(body.ranges)}", bounds=tuple(bounds))
    body.measures.append((size, computed(size.name, (), (), [clamped]).outputs[0]))
    enter(body, size)
    return size


def at_most(dim: Dim) -> Dim | None:
    """A bound on a size from data, in terms of the others, if it has a useful one."""
    body = bodies.active.get()
    bound = relax(term_of(dim), body.ranges if body else (), upper=True)
    return (
        None if bound is None or bound.low > MAX_SIZE // 2 else _as_dim(algebra.greatest(bound, 0))
    )


def are_one_term(a: Dim, b: Dim) -> bool:
    return term_of(a) is term_of(b)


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
    facts = body.facts if (body := bodies.active.get()) else Facts()
    return facts.nonneg(gap) and facts.nonneg(-gap)


def unified(a: Dim, b: Dim) -> Dim | None:
    """One dimension for both; None if they differ. In `tv.jit`, this call's values decide."""
    if provably_equal(a, b):
        return b if isinstance(b, int) else a
    if (body := bodies.active.get()) and (varies(a) or varies(b)):
        if turns_out_one(a) or turns_out_one(b):
            return None
        problem = f"the lengths {a} and {b} must match, so their difference must be 0"
        gap = Requirement(binary(Op.SUBTRACT, a, b), problem, user_location())
        if term_of(b) - term_of(a) not in body.requirements:
            body.requirements.setdefault(term_of(gap.value), gap)
        return b if varies(a) else a
    if (trace := tracer.active.get()) is None or not trace.equate(a, b):
        return None
    return b if isinstance(b, int) else a


def are_same(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    """Of two shapes, with no broadcasting. In `tv.jit`, this call's values decide."""
    return len(a) == len(b) and all(dim is not None for dim in map(unified, a, b))


def varies(dim: Dim) -> bool:
    """Whether it may change from one iteration of a run-time loop to the next."""
    return isinstance(dim, Expr) and bool(loop_variables([as_expr(dim)]))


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
    if bodies.active.get() and tensors_read([value]):
        return measured(value, -MAX_SIZE, MAX_SIZE)
    if varies(value):
        scalars = (x for x in subexpressions([value]) if x._op is Op.SCALAR)
        return normal(as_index(Replacer({x: _looked_at(x) for x in scalars})(value), what))
    if tensors := tensors_read([value]):
        raise FromData(f"{what} uses {value}, but a shape may use only ints and tv.size", *tensors)
    return integer(value, what) if contains(value, Op.SCALAR) else simplest(as_index(value, what))


def _looked_at(scalar: Expr) -> Expr:
    return literal(scalar._number(), scalar.dtype, scalar._weak)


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
