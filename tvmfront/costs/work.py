"""What a stage does for one element, or one term, whatever its schedule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..analysis.algebra import quotient
from ..analysis.cost import cost_of_one
from ..analysis.definition import Definition, Field
from ..analysis.term import CONDITIONAL, Term, Var, walk
from ..ast.table import Op
from ..base import dtypes
from .indices import Index, Numbers, weighted_sum

# The terms of a reduction whose bounds come from data.
_UNKNOWN_RUN = 16


class Access(NamedTuple):
    """Reads, or a write, of one array at indices that differ only by constants."""

    indices: tuple[Index, ...]
    shape: tuple[float, ...]
    item_bytes: int
    # For each axis, by how many elements a step along it moves in memory; infinity if it jumps.
    steps: tuple[float, ...]
    # A bit for each axis that it depends on.
    axes: int
    times: int = 1
    writes: bool = False


class Operations(NamedTuple):
    axes: int
    item_bytes: int
    instructions: float


class Work(NamedTuple):
    """It names nothing, so stages that do the same have equal ones."""

    # Of its axes, and then of its reduction's.
    extents: tuple[float, ...]
    accesses: tuple[Access, ...]
    operations: tuple[Operations, ...]
    # A bit for each axis along which it clamps or tests an index.
    borders: int
    # The instructions that combine two of a reduction's totals.
    combining: float
    # The name of its dot-product instruction, if it has one.
    dot: str


def work_of(definition: Definition, sizes: Mapping[Var, float]) -> tuple[Work, list[Field]]:
    """Also returns the array of each access."""
    numbers, extents = Numbers(sizes), list[float]()
    for axis, each in enumerate((*definition.axes, *definition.reduced)):
        low, high = numbers.index(each.extent).over([(n / 2, n / 2) for n in extents])
        extents.append(_UNKNOWN_RUN if each.extent.reads else max((low + high) / 2, 1))
        own = Index(((axis, 1),))
        numbers.known[each.var] = weighted_sum([(1, own), (1, numbers.index(each.start))])
    terms = walk(definition.body())
    found = _Accesses(numbers, len(extents))
    for field in definition.fields:
        found.add(field, definition.targets or [each.var for each in definition.axes], True)
    operations, borders = Counter[tuple[int, int]](), 0
    for term in terms:
        if term.op is Op.READ:
            found.add(term.attr.earlier_values_of or term.attr, term.args[1:], False)
        elif term.op in CONDITIONAL and not term.reads and term.op is not Op.QUOTIENT:
            borders |= numbers.axes(term)
        elif term.args and (term.reads or term.dtype not in ("int64", "bool")):
            operations[numbers.axes(term), _width(term)] += _instructions(term)
    combines = (
        [x for x in walk(definition.reducer.combined) if x.args] if definition.reducer else []
    )
    for term in combines:
        operations[(1 << len(extents)) - 1, _width(term)] += _instructions(term)
    counted = tuple(Operations(*key, n / 2) for key, n in sorted(operations.items()) if n)
    arrays = [key[0] for key in found.accesses]
    accesses, combining = tuple(found.accesses.values()), sum(map(_instructions, combines)) / 2
    dot = next((term.attr for term in terms if term.op is Op.DOT), "")
    return Work(tuple(extents), accesses, counted, borders, combining, dot), arrays


class _Accesses:
    def __init__(self, numbers: Numbers, rank: int) -> None:
        self._numbers, self._rank = numbers, rank
        self.accesses: dict[tuple[Field, object], Access] = {}

    def add(self, field: Field, terms: Sequence[Term], writes: bool) -> None:
        index_of = self._numbers.index
        indices = [
            index_of(term)
            if span.start.op is Op.CONST and not span.start.attr
            else weighted_sum([(1, index_of(term)), (-1, index_of(span.start))])
            for term, span in zip(terms, field.domain, strict=False)
        ]
        key = field, (writes, *((x.slopes, *x[3:]) for x in indices))
        if (like := self.accesses.get(key)) is not None:
            wider = (
                a._replace(low=min(a.low, b.low), high=max(a.high, b.high))
                for a, b in zip(like.indices, indices, strict=True)
            )
            self.accesses[key] = like._replace(indices=tuple(wider), times=like.times + 1)
            return
        shape = tuple(max(self._numbers.value(span.extent), 1) for span in field.domain)
        steps, stride, axes = [0.0] * self._rank, 1.0, 0
        # In `[f // n, f % n]`, the quotient's slope already makes each step of `f` one element.
        moving = [Index() if _is_a_remainder(terms, n) else x for n, x in enumerate(indices)]
        for index, extent in zip(reversed(moving), reversed(shape), strict=False):
            for axis, slope in index.slopes:
                steps[axis] = round(steps[axis] + slope * stride, 9)
            for axis in range(self._rank if index.scattered else 0):
                steps[axis] = float("inf") if index.scattered >> axis & 1 else steps[axis]
            stride, axes = stride * extent, axes | index.axes
        item = dtypes.itemsize(field.dtype)
        self.accesses[key] = Access(tuple(indices), shape, item, tuple(steps), axes, 1, writes)


def _is_a_remainder(indices: Sequence[Term], n: int) -> bool:
    return indices[n].op is Op.MODULO and quotient(*indices[n].args) in walk(indices[:n][-1:])


def _width(term: Term) -> int:
    """Integers seldom need all their bits, and run in a narrower type."""
    types = {each.dtype for each in (term, *term.args)}
    floats = [dtypes.itemsize(dtypes.widened(x)) for x in types if dtypes.is_float(x)]
    return max(floats) if floats else min(max(map(dtypes.itemsize, types)), 4)


def _instructions(term: Term) -> int:
    """Twice over, since half of the products fuse with a sum."""
    if term.op is Op.MULTIPLY and dtypes.is_float(term.dtype):
        return 1
    return 2 * max(cost_of_one(term), 1)
