"""Reduction axes, reducers, and the reductions built from them."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..base import dtypes, limits
from ..base.errors import DefinitionError, describe
from ..base.graph import postorder
from . import functions
from .callables import parameter_names
from .expr import (
    Expr,
    ExprLike,
    Variable,
    as_condition,
    as_expr,
    as_index,
    checked_name,
    convert,
    literal,
    settled,
    subexpressions,
)
from .laws import Laws, laws_of
from .table import NOWHERE, Op

Axes: TypeAlias = "Expr | Sequence[Expr]"


class Combiner(NamedTuple):
    """A reducer at fixed types: `combined` is an expression of `left` and `right`."""

    name: str
    left: tuple[Variable, ...]
    right: tuple[Variable, ...]
    combined: tuple[Expr, ...]
    identity: tuple[Expr, ...]
    laws: Laws = Laws()


class Reduction(NamedTuple):
    """What a "reduce" node carries. Its arguments are the terms, the condition, then the bounds."""

    reducer: Combiner
    axes: tuple[Variable, ...]
    nesting: int


def reduce_axis(extent: ExprLike | tuple[ExprLike, ExprLike], name: str = "k") -> Variable:
    """An axis to reduce over: `range(extent)`, or `range(lo, hi)` for a pair.

    The bounds may use sizes, enclosing indices and tensor elements.
    """
    pair = extent if isinstance(extent, tuple | list) else (0, extent)
    if len(pair) != 2:
        raise DefinitionError(f"reduce_axis takes an extent or (lo, hi), not {describe(extent)}")
    bounds = tuple(as_index(bound, "a reduction's bound") for bound in pair)
    if builtins.any(x._op is Op.CONST and abs(x._attr) > limits.MAX_SIZE for x in bounds):
        raise DefinitionError(f"the bounds of {name} are beyond the limit of 2**48")
    return Variable(Op.AXIS, checked_name(name), bounds=bounds)


def checked_axes(axis: object, caller: str) -> tuple[Variable, ...]:
    """The `axis=` argument, ordered so that each axis follows those that its bounds use."""
    given = as_tuple(axis)
    for item in given:
        if not isinstance(item, Variable) or item._op is not Op.AXIS:
            raise DefinitionError(
                f"{caller} takes axes made by tv.reduce_axis, not {describe(item)}"
            )
    if not given or len(set(given)) != len(given) or len(given) > limits.MAX_RANK:
        raise DefinitionError(f"{caller} takes from 1 to {limits.MAX_RANK} axes, each once")
    members = frozenset(given)

    def needed(item: Variable) -> list[Variable]:
        used = members & (item._bounds[0]._free | item._bounds[1]._free)
        return sorted(used, key=lambda variable: variable._serial)

    return tuple(postorder(given, needed))


def _combiner(
    name: str,
    types: Sequence[str],
    combine: Callable[[tuple[Expr, ...], tuple[Expr, ...]], Sequence[object]],
    identity: Sequence[object],
) -> Combiner:
    left = tuple(Variable(Op.OPERAND, f"a{n}", dtype) for n, dtype in enumerate(types))
    right = tuple(Variable(Op.OPERAND, f"b{n}", dtype) for n, dtype in enumerate(types))
    results = [as_expr(value) for value in combine(left, right)]
    neutral = [as_expr(value) for value in identity]
    for what, values in (("combine", results), ("identity", neutral)):
        if len(values) != len(types):
            raise DefinitionError(
                f"{name} reduces {len(types)} values, but its {what} gives {len(values)}"
            )
    for value, dtype in zip(results, types, strict=True):
        if value.dtype != dtype and not value._weak:
            raise DefinitionError(
                f"the combine of {name} turns {dtype} into {value.dtype}; convert the terms "
                "with .astype(...) so that it keeps their type"
            )
    for node in subexpressions(results + neutral):
        if node._op in (Op.READ, Op.REDUCE) or not node._free <= {*left, *right}:
            raise DefinitionError(
                f"{name} uses {node}, but a reducer may use only its operands, sizes and scalars"
            )
    combined = tuple(map(convert, results, types))
    return Combiner(name, left, right, combined, tuple(map(convert, neutral, types)))


def _reduce(
    reducer: Combiner, terms: Sequence[Expr], axis: object, where: ExprLike | None
) -> tuple[Expr, ...]:
    axes = checked_axes(axis, reducer.name)
    types = [operand.dtype for operand in reducer.left]
    condition = as_condition(True if where is None else where)
    args = (*map(convert, terms, types), condition, *(b for item in axes for b in item._bounds))
    node = Expr(Op.REDUCE, types[0], args, Reduction(reducer, axes, 1 + _nesting(args)))
    if node._attr.nesting > limits.MAX_REDUCTION_NESTING:
        raise DefinitionError(
            f"reductions are nested deeper than the limit of {limits.MAX_REDUCTION_NESTING}; "
            "compute an inner one as a tensor of its own"
        )
    return tuple(Expr(Op.RESULT, dtype, (node,), n) for n, dtype in enumerate(types))


def _nesting(args: Sequence[Expr]) -> int:
    inner = postorder(args, lambda node: () if node._op is Op.REDUCE else node._args)
    return builtins.max((node._attr.nesting for node in inner if node._op is Op.REDUCE), default=0)


def standard(name: str, dtype: str) -> Combiner:
    """The reducer behind sum, prod, max or min."""
    function, identity = {
        "sum": (Expr.__add__, 0),
        "prod": (Expr.__mul__, 1),
        "max": (functions.maximum, dtypes.lowest(dtype)),
        "min": (functions.minimum, dtypes.highest(dtype)),
    }[name]
    neutral = [literal(identity, dtype)]
    return _combiner(name, [dtype], lambda a, b: [function(a[0], b[0])], neutral)


def typed_term(name: str, value: ExprLike, dtype: object) -> Expr:
    """`value` in the result type of the standard reduction `name`."""
    term = settled(value)
    if dtype is not None:
        return term.astype(dtype)
    return convert(term, dtypes.sum_type(term.dtype) if name in ("sum", "prod") else term.dtype)


def _standard(
    name: str, value: ExprLike, axis: Axes, where: ExprLike | None, dtype: object
) -> Expr:
    term = typed_term(name, value, dtype)
    (result,) = _reduce(standard(name, dtypes.widened(term.dtype)), [term], axis, where)
    return convert(result, term.dtype)


def sum(value: ExprLike, axis: Axes, where: ExprLike | None = None, dtype: object = None) -> Expr:
    """The sum over `axis` of the terms for which `where` holds. Integers widen to 64 bits."""
    return _standard("sum", value, axis, where, dtype)


def prod(value: ExprLike, axis: Axes, where: ExprLike | None = None, dtype: object = None) -> Expr:
    """The product over `axis`. Integers widen to 64 bits."""
    return _standard("prod", value, axis, where, dtype)


def max(value: ExprLike, axis: Axes, where: ExprLike | None = None, dtype: object = None) -> Expr:
    """The largest term, or NaN if there is one. With no terms, the type's lowest value."""
    return _standard("max", value, axis, where, dtype)


def min(value: ExprLike, axis: Axes, where: ExprLike | None = None, dtype: object = None) -> Expr:
    """The smallest term, or NaN if there is one. With no terms, the type's highest value."""
    return _standard("min", value, axis, where, dtype)


def any(value: ExprLike, axis: Axes, where: ExprLike | None = None) -> Expr:
    """Whether some term is nonzero."""
    return max(as_condition(value), axis, where)


def all(value: ExprLike, axis: Axes, where: ExprLike | None = None) -> Expr:
    """Whether every term is nonzero."""
    return min(as_condition(value), axis, where)


def argmax(value: ExprLike, axis: Axes, where: ExprLike | None = None) -> Any:
    """The axis's value at the first largest term or first NaN; -1 with no terms.

    A list of axes gives a tuple.
    """
    return _position_of_best("argmax", value, axis, where)


def argmin(value: ExprLike, axis: Axes, where: ExprLike | None = None) -> Any:
    """The axis's value at the first smallest term or first NaN; -1 with no terms.

    A list of axes gives a tuple.
    """
    return _position_of_best("argmin", value, axis, where)


def _position_of_best(
    name: str, value: ExprLike, axis: Axes, where: ExprLike | None
) -> Expr | tuple[Expr, ...]:
    checked_axes(axis, name)
    positions = [axis] if isinstance(axis, Expr) else list(axis)
    term = settled(value)
    dtype = dtypes.widened(term.dtype)

    def combine(a: tuple[Expr, ...], b: tuple[Expr, ...]) -> list[Expr]:
        earlier = a[-1] <= b[-1]
        for first, second in zip(a[-2:0:-1], b[-2:0:-1], strict=True):
            earlier = (first < second) | ((first == second) & earlier)
        wins, ties = a[0] > b[0] if name == "argmax" else a[0] < b[0], a[0] == b[0]
        if dtypes.is_float(dtype):
            nan_a, nan_b = functions.isnan(a[0]), functions.isnan(b[0])
            wins, ties = wins | (nan_a & ~nan_b), ties | (nan_a & nan_b)
        keep = wins | (ties & earlier)
        return [functions.where(keep, first, second) for first, second in zip(a, b, strict=True)]

    worst = dtypes.lowest(dtype) if name == "argmax" else dtypes.highest(dtype)
    types = [dtype] + ["int64"] * len(positions)
    reducer = _combiner(name, types, combine, [literal(worst, dtype)] + [NOWHERE] * len(positions))
    results = _reduce(reducer, [term, *positions], axis, where)[1:]
    found = tuple(Expr(Op.POSITION, "int64", (result,)) for result in results)
    return found[0] if isinstance(axis, Expr) else found


def reducer(combine: Callable[[Any, Any], Any], identity: object) -> Callable[..., Any]:
    """A custom reduction, called like `tv.sum`.

    The result starts as `identity`, and becomes `combine(result, term)` for each term in turn.
    Only if `combine` is associative and commutative, and `identity` leaves a value as it is, can
    vectors and threads share the terms. To reduce several values at once, pass tuples everywhere.
    `identity` may also be a function of the terms' dtypes.
    """
    parameter_names(combine, 2, "a reducer's combine")
    return functools.partial(_custom, combine, identity)  # Unlike a closure, it can be pickled.


def _custom(
    combine: Callable[[Any, Any], Any],
    identity: object,
    value: Any,
    axis: Axes,
    where: ExprLike | None = None,
) -> Any:

    name = getattr(combine, "__name__", "").replace("<lambda>", "") or "the reducer"
    several = isinstance(value, tuple | list)
    terms = [settled(term) for term in as_tuple(value)]
    if not terms:
        raise DefinitionError(f"{name} needs at least one value to reduce")
    types = [dtypes.widened(term.dtype) for term in terms]
    neutral = identity
    if callable(identity):
        parameter_names(identity, len(types), f"the identity of {name}")
        neutral = identity(*types)

    def on_tuples(a: tuple[Expr, ...], b: tuple[Expr, ...]) -> Sequence[object]:
        return as_tuple(combine(a, b) if several else combine(a[0], b[0]))

    combiner = _combiner(name, types, on_tuples, as_tuple(neutral))
    operands, wide = (*combiner.left, *combiner.right), list(map(convert, terms, types))
    laws = laws_of(operands, combiner.combined, combiner.identity, wide)
    states = _reduce(combiner._replace(laws=laws), terms, axis, where)
    results = tuple(convert(s, term.dtype) for s, term in zip(states, terms, strict=True))
    return results if several else results[0]


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)
