"""What a stage computes, in the terms that a schedule function decides by."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..analysis.bounds import Range
from ..analysis.cost import cost_of
from ..analysis.definition import Definition, Field
from ..analysis.term import TRUE, ZERO, Term, accesses, linear, walk
from ..ast.table import Op
from ..base.graph import postorder
from .loops import Loop


class Read(NamedTuple):
    """One read in a stage's body."""

    # The name of what is read, which `s[...]` and `cache_read` accept.
    tensor: str
    # The name of the stage that computes it; None for an input or a constant.
    stage: str | None
    dtype: str
    # For each dimension, the stage's axes that its index uses.
    axes: tuple[frozenset[Loop], ...]
    # The axes along which it steps through memory one element at a time, borders aside.
    contiguous: frozenset[Loop]
    # Whether the indices are just the stage's own axes, in order.
    pointwise: bool
    # Whether neighbouring elements read nearby positions: no index wraps, or comes from data.
    nearby: bool
    # For each dimension, the axis that is its whole index, or None.
    indices: tuple[Loop | None, ...]
    # Whether the tensor's rows are known to be adjacent; None for an input that may be either.
    dense: bool | None
    # The tensor's dimensions, with None for those that are not constants.
    shape: tuple[int | None, ...]
    # How many neighbouring terms of a reduction share each element, by its last index.
    sharing: int = 1
    # The axes that are in just one index, and are simply added to the rest of it.
    shifts: frozenset[Loop] = frozenset()

    @property
    def uses(self) -> frozenset[Loop]:
        return frozenset().union(*self.axes)

    @property
    def is_plain(self) -> bool:
        """Whether each index is one axis, used once, or uses none."""
        axes = [index for index, used in zip(self.indices, self.axes, strict=True) if used]
        return None not in axes and len(set(axes)) == len(axes)


class Summary(NamedTuple):
    """`s[T].summary`."""

    # plain, reduction, scan, scatter or call; or check, for a hidden stage that only checks indices
    kind: str
    dtypes: tuple[str, ...]
    # Of its results, with None for a dimension that is not a constant.
    shape: tuple[int | None, ...]
    reads: tuple[Read, ...]
    # Each axis's extent, or None if it is not a constant.
    extents: Mapping[Loop, int | None]
    # The same at the schedule's typical sizes, as far as they settle it.
    typical: Mapping[Loop, int | None]
    typical_shape: tuple[int | None, ...]
    # The axes that the bounds of a reduction axis use.
    in_bounds: frozenset[Loop]
    # Whether a reduction's bounds read memory.
    from_data: bool
    # The axes that the values use other than as indices.
    in_values: frozenset[Loop]
    # A scan's time axis, and the axes along which a step reads positions other than its own.
    time: Loop | None
    coupled: frozenset[Loop]
    # Whether the stage was written inside another one, which it follows until it is placed.
    inner: bool
    # Roughly how many instructions an element takes, or a term of a reduction, apart from reads.
    cost: int
    # How many values a reduction carries.
    states: int
    # Whether it is a custom reduction whose terms must be combined one by one, from first to last.
    in_order: bool = False
    # For each axis, the least common multiple of the constants by which its reads divide it.
    periods: tuple[int, ...] = ()
    # For a scatter with an index `k // n`, where `k` is its first loop, that `n`.
    bin_width: int = 0
    # The name that `use_instruction` was given, for one that takes several terms at a time.
    instruction: str | None = None
    # Whether it checks an index as it runs.
    checks: bool = False
    # If it sums every product of two factors in float32: the type and the axes of each.
    factors: tuple[tuple[str, frozenset[Loop]], ...] = ()

    @property
    def is_compared(self) -> bool:
        """For older schedule functions. Copies of a value agree, so any stage may be repeated."""
        return False


def summarize(
    definition: Definition,
    ranges: Mapping[Loop, Range],
    maker: Callable[[Field], str | None],
    at_sizes: Callable[[Term], Term] = lambda term: term,
) -> Summary:
    def axes_in(term: Term) -> frozenset[Loop]:
        return frozenset(loop for loop, each in ranges.items() if each.var in term.free)

    by_var: dict[Term, Loop] = {each.var: loop for loop, each in ranges.items()}
    reads = []
    for read in accesses(definition.terms()):
        indices = read.args[1:]
        axes = tuple(map(axes_in, indices))
        last = axes[-1].difference(*axes[:-1]) if axes else frozenset()
        contiguous = frozenset(
            loop for loop in last if _steps_by_one(indices[-1], ranges[loop].var)
        )
        pointwise = indices == tuple(each.var for each in definition.axes)
        nearby = not any(x.reads or x.op in (Op.WRAP, Op.MODULO) for x in walk(indices))
        field = read.attr.earlier_values_of or read.attr
        whole = tuple(by_var.get(index) for index in indices)
        facts = axes, contiguous, pointwise, nearby, whole, _is_dense(field), _shape(field)
        added = (by_var.get(x) for index in indices for x in _only_added(index))
        shifts = frozenset(x for x in added if x and sum(x in used for used in axes) == 1)
        sharing = _sharing(definition, indices)
        reads.append(Read(field.name, maker(field), field.dtype, *facts, sharing, shifts))
    kind = "reduction" if definition.reducer else "plain" if definition.time is None else "scan"
    kind = "call" if definition.call else kind
    takes_every_term = definition.condition is TRUE and not definition.limits
    return Summary(
        "check" if not definition.fields else kind if definition.targets is None else "scatter",
        tuple(field.dtype for field in definition.fields),
        _shape(definition.fields[0]) if definition.fields else (),
        tuple(reads),
        {loop: _number(each.extent) for loop, each in ranges.items()},
        {loop: _number(at_sizes(each.extent)) for loop, each in ranges.items()},
        tuple(_number(at_sizes(x.extent)) for field in definition.fields[:1] for x in field.domain),
        frozenset().union(*(axes_in(r.start) | axes_in(r.extent) for r in definition.reduced)),
        any(r.start.reads or r.extent.reads for r in definition.reduced),
        frozenset(by_var[x] for x in postorder(definition.values, _outside_reads) if x in by_var),
        None if definition.time is None else list(ranges)[definition.time],
        frozenset(list(ranges)[dim] for dim in definition.coupled),
        definition.owner is not None,
        cost_of(definition.values),
        len(definition.reducer.left) if definition.reducer else 0,
        definition.reducer is not None and definition.reducer.laws.in_order,
        _periods(definition),
        _bin_width(definition),
        next((x.attr for x in definition.values if x.op is Op.DOT), None),
        bool(definition.checks),
        tuple((x.dtype, axes_in(x)) for x in definition.factors() if takes_every_term),
    )


def _bin_width(definition: Definition) -> int:
    first = [each.var for each in definition.reduced[:1] if each.start is ZERO]
    quotients = (x.args for x in definition.targets or () if x.op is Op.QUOTIENT)
    return next((n.attr for k, n in quotients if k in first and n.op is Op.CONST), 0)


def _only_added(index: Term) -> list[Term]:
    atoms = linear(index)[0]
    return [x for x in atoms if atoms[x] == 1 and sum(x in y.free for y in atoms) == 1]


def _periods(definition: Definition) -> tuple[int, ...]:
    indices = [index for read in accesses(definition.terms()) for index in read.args[1:]]
    quotients = [x.args for x in walk(indices) if x.op is Op.QUOTIENT and not x.reads]
    return tuple(
        math.lcm(*(b.attr for a, b in quotients if b.op is Op.CONST and each.var in a.free))
        for each in definition.axes
    )


def _sharing(definition: Definition, indices: Sequence[Term]) -> int:
    terms = [each.var for each in definition.reduced[-1:]]
    last = (x.args[0] if x.op is Op.MODULO else x for x in indices[-1:])
    quotients = (x.args for x in last if x.op is Op.QUOTIENT and not x.free.isdisjoint(terms))
    return next((b.attr for _, b in quotients if b.op is Op.CONST), 1)


def _shape(field: Field) -> tuple[int | None, ...]:
    return tuple(_number(span.extent) for span in field.domain)


def _number(term: Term) -> int | None:
    return max(term.attr, 0) if term.op is Op.CONST else None


def _outside_reads(term: Term) -> Sequence[Term]:
    return term.args[:1] if term.op is Op.READ else term.args


def _is_dense(field: Field) -> bool | None:
    op = field.tensor._op if field.tensor is not None else None
    if op is None or op.kind != "placeholder":
        return True
    return None if op.strided_dims is None else op.strided_dims == 0


def _steps_by_one(index: Term, var: Term) -> bool:
    passes_through = (Op.VAR, Op.SUM, Op.LEAST, Op.GREATEST, Op.REFLECT, Op.SYMMETRIC, Op.WRAP)
    return all(
        term.op in passes_through and abs(linear(term)[0].get(var, 1)) == 1
        for term in walk([index])
        if var in term.free
    )
