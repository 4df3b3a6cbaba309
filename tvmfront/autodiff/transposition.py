"""Sends cotangents back through reads.

A read `A[f(i, k)]` adds to the element `f(i, k)` of A's gradient. Where `f(i, k) = a` can be solved
for some of the loops, that is a sum over the others for each `a`: a contraction, not a scatter.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..ast import functions, reductions
from ..ast.compute import scatter
from ..ast.expr import Expr, Variable, contains, literal, settled
from ..ast.extend import MODES
from ..ast.rewriting import fresh_axes, substitute
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base.graph import postorder
from ..ops import shapes
from ..ops.elementwise import made
from ..ops.shapes import Dim


class Flow(NamedTuple):
    """For every value of `axes` that passes `guards`, `value` is added at `indices`."""

    indices: tuple[Expr, ...]
    axes: tuple[Variable, ...]
    # Each may rely on those before it, as nested `where`s do.
    guards: tuple[Expr, ...]
    value: Expr


def guarded(guards: Sequence[Expr], value: Expr) -> Expr:
    zero = literal(0, value.dtype)
    return functools.reduce(lambda x, guard: functions.where(guard, x, zero), guards[::-1], value)


def total_of(flows: Sequence[Flow], shape: Sequence[Dim], name: str) -> Tensor:
    """The sum of all that flows into a tensor of `shape`."""
    parts: list[Tensor] = []
    pointwise: list[Flow] = []
    probe = [Variable(Op.INDEX, "probe") for _ in shape]
    for flow in flows:
        solution = _solve(flow, probe, shape, must=False)
        if solution is None:
            parts.append(_scattered(flow, shape, name))
        elif solution.axes:
            parts.append(made(shape, functools.partial(gathered, flow, shape), name))
        else:
            pointwise.append(flow)
    if len(parts) == 1 and not pointwise:
        return parts[0]

    def element(i: Sequence[Expr]) -> Expr:
        terms = [*(part._read(i) for part in parts), *(gathered(x, shape, i) for x in pointwise)]
        return functools.reduce(Expr.__add__, terms)

    return made(shape, element, name)


def gathered(flow: Flow, shape: Sequence[Dim], position: Sequence[Expr]) -> Expr:
    """What reaches `position`. An index that cannot be solved costs a search over its loops."""
    solution = _solve(flow, position, shape, must=True)
    assert solution is not None
    axes, values = fresh_axes(solution.axes, {})
    # The bounds of what is left may use what was solved.
    renamed = substitute([*solution.values.values()], values)
    solved = dict(zip(solution.values, renamed, strict=True))
    for axis, old in zip(axes, solution.axes, strict=True):
        axis._bounds = tuple(substitute(old._bounds, values | solved))
    conditions = [*solution.tests, *flow.guards, *solution.searches]
    value, *conditions = substitute([flow.value, *conditions], values | solved)
    if not axes:
        return guarded(conditions, value)
    # Tests of indices alone can shorten the loops.
    early = [x for x in conditions if not _reads(x)]
    where = functools.reduce(Expr.__and__, early) if early else None
    return reductions.sum(guarded([x for x in conditions if _reads(x)], value), axes, where)


def without_borders(flow: Flow) -> Iterator[Flow]:
    """The flow in parts: the interior, where `tv.extend` changes no index, and the short rims."""
    for dim, index in enumerate(flow.indices):
        form = _linear(index._args[0], flow.axes) if index._op in MODES else None
        units = [axis for axis, k in (form or {}).items() if k == 1 and axis._op is Op.INDEX]
        if not units or form is None or len(form) > 1:
            continue
        (plain, extent), axis = index._args, units[0]
        (offset,) = substitute([plain], {axis: settled(0)})
        low, high = axis._bounds
        indices = (*flow.indices[:dim], plain, *flow.indices[dim + 1 :])
        yield from without_borders(flow._replace(indices=indices))
        before = low, functions.minimum(high, -offset)
        after = functions.maximum(low, extent - offset), high
        for start, stop in before, after:
            if not shapes.provably_equal(functions.maximum(stop - start, 0), 0):
                yield from without_borders(_narrowed(flow, axis, (start, stop)))
        return
    yield flow


def _narrowed(flow: Flow, axis: Variable, bounds: tuple[Expr, Expr]) -> Flow:
    rim = Variable(Op.AXIS, axis.name, bounds=bounds)
    values: dict[Variable, Expr] = {axis: rim}
    axes = []
    for old in flow.axes:
        if old is not axis and any(values.keys() & bound._free for bound in old._bounds):
            values = fresh_axes([old], values)[1]
        new = values.get(old, old)
        assert isinstance(new, Variable)
        axes.append(new)
    value, *rest = substitute([flow.value, *flow.indices, *flow.guards], values)
    rank = len(flow.indices)
    return Flow(tuple(rest[:rank]), tuple(axes), tuple(rest[rank:]), value)


class _Solution(NamedTuple):
    values: dict[Variable, Expr]
    # The loops that are left.
    axes: list[Variable]
    # That the solved loops are in range; and that the indices which were not solved match.
    tests: list[Expr]
    searches: list[Expr]


def _solve(
    flow: Flow, position: Sequence[Expr], shape: Sequence[Dim], must: bool
) -> _Solution | None:
    found = _Solution({}, list(flow.axes), [], [])
    in_bounds = frozenset().union(*(bound._free for axis in flow.axes for bound in axis._bounds))
    from_data = any(_reads(bound) for axis in flow.axes for bound in axis._bounds)
    for given, wanted, dim in zip(flow.indices, position, shape, strict=True):
        (index,) = substitute([given], found.values)
        form = None if from_data else _linear(index, found.axes)
        # A loop that others' bounds use can be solved only in terms of the position.
        usable = [x for x in form or () if x not in in_bounds or len(form or ()) == 1]
        if not usable:
            if (form is None or form) and not must:
                return None
            found.searches.extend([] if shapes.is_one(dim) and form == {} else [given == wanted])
            continue
        assert form is not None
        axis = max(usable, key=_length)
        (rest,), k = substitute([index], {axis: settled(0)}), form[axis]
        value = wanted if index is axis else wanted - rest if k > 0 else rest - wanted
        if abs(k) > 1:
            found.tests.append(value % abs(k) == 0)
            value = value // abs(k)
        low, high = axis._bounds
        if not (index is axis and all(map(shapes.provably_equal, (low, high), (0, dim)))):
            found.tests.extend([axis >= low, axis < high])
        for other, earlier in found.values.items():
            found.values[other] = substitute([earlier], {axis: value})[0]
        found.values[axis] = value
        found.axes[:] = [x for x in found.axes if x is not axis]
    return found


def _length(axis: Variable) -> tuple[int, bool]:
    """Solving for the longest loop leaves the shortest sum."""
    length = shapes.simplest(axis._bounds[1] - axis._bounds[0])
    return length if isinstance(length, int) else 2**62, axis._op is Op.INDEX


def _linear(index: Expr, axes: Sequence[Variable]) -> dict[Variable, int] | None:
    """The coefficient of each loop in `index`; None if it is not a sum of multiples of them."""
    loops = set(axes)
    forms: dict[Expr, dict[Variable, int]] = {}
    if _reads(index):
        return None
    for node in postorder([index], lambda node: node._args if node._free & loops else ()):
        if isinstance(node, Variable) or not node._free & loops:
            forms[node] = {node: 1} if isinstance(node, Variable) and node in loops else {}
            continue
        args = node._args
        if node._op is Op.MULTIPLY and Op.CONST in (args[0]._op, args[1]._op):
            scales = [other._attr if other._op is Op.CONST else 0 for other in args[::-1]]
        else:
            signs = {Op.ADD: [1, 1], Op.SUBTRACT: [1, -1], Op.NEGATIVE: [-1], Op.CAST: [1]}
            scales = signs.get(node._op, [])
        if not scales or node.dtype != "int64":
            return None
        forms[node] = {}
        for scale, arg in zip(scales, args, strict=True):
            for axis, k in forms[arg].items():
                forms[node][axis] = forms[node].get(axis, 0) + scale * k
    return {axis: k for axis, k in forms[index].items() if k}


def _reads(expr: Expr) -> bool:
    return contains(expr, Op.READ, Op.REDUCE)


def _scattered(flow: Flow, shape: Sequence[Dim], name: str) -> Tensor:
    axes, values = fresh_axes(flow.axes, {})

    def safe(index: Expr, dim: Dim) -> Expr:
        whole = isinstance(index, Variable) and index._op is Op.INDEX
        fits = whole and shapes.provably_equal(index._bounds[1], dim)
        return index if fits else guarded(flow.guards, index)

    term = guarded(flow.guards, flow.value)
    value, *indices = substitute([term, *map(safe, flow.indices, shape)], values)
    return scatter(tuple(shape), indices, value, axes or reductions.reduce_axis(1), name=name)
