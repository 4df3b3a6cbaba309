"""What a stage computes, in the terms that a schedule function decides by."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..analysis.bounds import Range
from ..analysis.definition import Definition, Field
from ..analysis.term import Term, accesses, linear, walk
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

    @property
    def uses(self) -> frozenset[Loop]:
        return frozenset().union(*self.axes)


class Summary(NamedTuple):
    """`s[T].summary`."""

    # plain, reduction, scan or scatter
    kind: str
    dtypes: tuple[str, ...]
    reads: tuple[Read, ...]
    # Each axis's extent, or None if it is not a constant.
    extents: Mapping[Loop, int | None]
    # The axes that the bounds of a reduction axis use.
    in_bounds: frozenset[Loop]
    # A scan's time axis.
    time: Loop | None
    # Whether the stage was written inside another one, which it follows until it is placed.
    inner: bool


def summarize(
    definition: Definition, ranges: Mapping[Loop, Range], maker: Callable[[Field], str | None]
) -> Summary:
    def axes_in(term: Term) -> frozenset[Loop]:
        return frozenset(loop for loop, each in ranges.items() if each.var in term.free)

    reads = []
    for read in accesses(definition.terms()):
        indices = read.args[1:]
        axes = tuple(map(axes_in, indices))
        last = axes[-1].difference(*axes[:-1]) if axes else frozenset()
        contiguous = frozenset(
            loop for loop in last if _steps_by_one(indices[-1], ranges[loop].var)
        )
        pointwise = indices == tuple(each.var for each in definition.axes)
        nearby = not any(x.reads or x.op in ("wrap", "modulo") for x in walk(indices))
        field = read.attr.earlier_values_of or read.attr
        reads.append(
            Read(field.name, maker(field), field.dtype, axes, contiguous, pointwise, nearby)
        )
    kind = "reduction" if definition.reducer else "plain" if definition.time is None else "scan"
    return Summary(
        "scatter" if definition.targets is not None else kind,
        tuple(field.dtype for field in definition.fields),
        tuple(reads),
        {loop: r.extent.attr if r.extent.op == "const" else None for loop, r in ranges.items()},
        frozenset().union(*(axes_in(r.start) | axes_in(r.extent) for r in definition.reduced)),
        None if definition.time is None else list(ranges)[definition.time],
        definition.owner is not None,
    )


def _steps_by_one(index: Term, var: Term) -> bool:
    passes_through = ("var", "sum", "least", "greatest", "reflect", "symmetric", "wrap")
    return all(
        term.op in passes_through and abs(linear(term)[0].get(var, 1)) == 1
        for term in walk([index])
        if var in term.free
    )
