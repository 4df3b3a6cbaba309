"""Reverse mode within one definition: from the cotangent of its value to those of its reads."""

from __future__ import annotations

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

from ..ast import functions, reductions
from ..ast.expr import Expr, Variable, contains, literal, subexpressions
from ..ast.fingerprint import or_nan
from ..ast.rewriting import fresh_axes, substitute
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError
from ..base.graph import postorder
from ..ops import shapes
from .derivatives import RULES
from .transposition import Flow, guarded, total_of

_Guards = tuple[Expr, ...]


class Backward:
    """Follows only reads of the `active` tensors.

    `stored` has a read to use in place of recomputing a node. With `may_add_stages`, the cotangent
    of a reduction inside an expression becomes a tensor of its own.
    """

    def __init__(
        self, active: Container[Tensor], stored: Mapping[Expr, Expr], may_add_stages: bool
    ) -> None:
        self._active, self._stored, self._may_add_stages = active, stored, may_add_stages

    def flows(
        self, seeds: Sequence[tuple[Expr, Expr]], axes: tuple[Variable, ...], guards: _Guards = ()
    ) -> Iterator[tuple[Tensor, Flow]]:
        """`seeds` pairs each expression with its cotangent."""
        roots = [root for root, _ in seeds]
        varying = self._varying(roots)
        arrived: defaultdict[Expr, list[tuple[_Guards, Expr]]] = defaultdict(list)
        for root, cotangent in seeds:
            arrived[root].append((guards, cotangent))
        order = postorder(roots, lambda x: () if x._op in (Op.READ, Op.RESULT) else x._args)
        for node in reversed(order):
            if node not in varying or node not in arrived:
                continue
            within, g = _joined(arrived[node])
            args, result = node._args, self._stored.get(node, node)
            if node._op is Op.READ:
                yield node._attr, Flow(args, axes, within, g)
            elif node._op is Op.RESULT:
                yield from self._through_reduction(node, Flow((), axes, within, g))
            elif node._op is Op.WHERE:
                arrived[args[1]].append(((*within, args[0]), g))
                arrived[args[2]].append(((*within, ~args[0]), g))
            else:
                for arg, rule in zip(args, RULES.get(node._op, ()), strict=False):
                    if arg in varying:
                        arrived[arg].append((within, rule(g, result, *args)))

    def _varying(self, roots: Sequence[Expr]) -> set[Expr]:
        found: set[Expr] = set()
        for node in subexpressions(roots):
            if node._op is Op.READ:
                varies = node._attr in self._active
            else:
                varies = not found.isdisjoint(node._args)
            if varies and (dtypes.is_float(node.dtype) or node._op is Op.REDUCE):
                found.add(node)
        return found

    def _through_reduction(self, node: Expr, flow: Flow) -> Iterator[tuple[Tensor, Flow]]:
        reduction = node._args[0]
        kind, own = _kind(reduction), reduction._attr.axes
        term, counted = reduction._args[:2]
        result, hit = self._stored.get(node, node), None
        start = _own_start(reduction._attr.reducer)
        if kind in (Op.MAXIMUM, Op.MINIMUM):
            hit, ties = _winners(kind, term, own, counted, result)
            if start is not None and ties is None:
                hit &= ~(term < start if kind is Op.MAXIMUM else term > start)
            flow = flow if ties is None else flow._replace(value=flow.value / ties)
        flow = self._summed_first(node, flow)
        g = flow.value * _other_factors(term, own, counted) if kind is Op.MULTIPLY else flow.value
        g = g * start if kind is Op.MULTIPLY and start is not None else g
        always = counted._op is Op.CONST and counted._attr
        guards = [*([] if always else [counted]), *([] if hit is None else [hit])]
        # The user may have used the same axis for an enclosing reduction.
        axes, values = fresh_axes(own, {})
        term, g, *guards = substitute([term, g, *guards], values)
        yield from self.flows([(term, g)], (*flow.axes, *axes), (*flow.guards, *guards))

    def _summed_first(self, node: Expr, flow: Flow) -> Flow:
        """Adds up the cotangent over the loops that the reduction does not use, and keeps it."""
        used = node._free.union(*(x._free for x in (*flow.guards, self._stored.get(node, node))))
        kept = tuple(axis for axis in flow.axes if axis in used)
        is_stored = len(kept) == len(flow.axes) and flow.value._op is Op.READ
        if is_stored or not self._may_add_stages or not all(map(_is_a_dimension, kept)):
            return flow
        shape = [shapes.simplest(axis._bounds[1]) for axis in kept]
        total = total_of([flow._replace(indices=kept)], shape, "cotangent")
        return Flow((), kept, flow.guards, total._read(kept))


def _joined(parts: Sequence[tuple[_Guards, Expr]]) -> tuple[_Guards, Expr]:
    """The guards under which any of the parts counts, and their sum."""
    if len(parts) == 1:
        return parts[0]
    first = parts[0][0]
    shared = 0
    while all(len(guards) > shared and guards[shared] is first[shared] for guards, _ in parts):
        shared += 1
    total = functools.reduce(Expr.__add__, (guarded(guards[shared:], g) for guards, g in parts))
    if any(len(guards) == shared for guards, _ in parts):
        return first[:shared], total
    reached = (guarded(guards[shared:-1], guards[-1]) for guards, _ in parts)
    return (*first[:shared], functools.reduce(operator.or_, reached)), total


def _kind(reduction: Expr) -> Op:
    reducer = reduction._attr.reducer
    combined: Expr = reducer.combined[0]
    if len(reducer.left) == 1 and set(combined._args) == {*reducer.left, *reducer.right}:
        if combined._op in (Op.ADD, Op.MULTIPLY, Op.MAXIMUM, Op.MINIMUM):
            return combined._op
    raise DefinitionError(
        f"cannot differentiate {reducer.name}; write it with tv.sum, prod, max or min, or wrap "
        "its input in tv.stop_gradient"
    )


def _own_start(reducer: reductions.Combiner) -> Expr | None:
    """A custom reducer's start value, if it takes part in the result as a term does."""
    (start,), (combined,) = reducer.identity, reducer.combined
    neutral = {Op.ADD: 0, Op.MULTIPLY: 1, Op.MAXIMUM: -math.inf, Op.MINIMUM: math.inf}[combined._op]
    return None if start._op is Op.CONST and start._attr == neutral else start


def _winners(
    kind: Op, term: Expr, axes: Sequence[Variable], counted: Expr, result: Expr
) -> tuple[Expr, Expr | None]:
    """The test for the terms that gave `result`, and how many share it."""
    source = term._args[0] if term._op is Op.CAST else term
    if source._op is Op.READ:
        hit = or_nan(term == result, term)
        return hit, functions.maximum(reductions.sum(hit, axes, counted, term.dtype), 1)
    # One pass finds a computed term's position, so that it is not computed again for the test.
    best = (reductions.argmax if kind is Op.MAXIMUM else reductions.argmin)(term, axes, counted)
    return functools.reduce(operator.and_, map(operator.eq, axes, best)), None


def _other_factors(term: Expr, axes: Sequence[Variable], counted: Expr) -> Expr:
    """The product of all the terms but this one, without dividing by zero."""
    is_zero = term == 0
    nonzero = functions.where(is_zero, literal(1, term.dtype), term)
    zeros = reductions.sum(is_zero, axes, counted)
    # Other zeros stay in as factors, so that this can be differentiated again.
    lone_zero = reductions.sum(functions.where(is_zero, term, 0), axes, counted)
    others = zeros - is_zero.astype("int64")
    factor = functions.where(others == 1, lone_zero - functions.where(is_zero, term, 0), 0)
    rest = reductions.prod(nonzero, axes, counted) / nonzero
    return functions.where(others == 0, rest, rest * factor)


def _is_a_dimension(axis: Variable) -> bool:
    low, high = axis._bounds
    plain = not high._free and not contains(high, Op.READ, Op.REDUCE, Op.SCALAR)
    from_zero = plain and shapes.provably_equal(low, 0)
    return axis._op is Op.INDEX or (from_zero and shapes.term_of(high).low >= 0)
