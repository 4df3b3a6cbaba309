"""The definitions that split_scan makes: a running total, in parts that can run at once."""

from __future__ import annotations

from collections.abc import Sequence

from ..analysis.algebra import (
    Substitution,
    below,
    ceil_quotient,
    greatest,
    modulo,
    quotient,
    select,
)
from ..analysis.bounds import Range
from ..analysis.definition import Definition, Field, Reducer, Span
from ..analysis.term import TRUE, ZERO, Term, Var, accesses, const, make
from ..ast.laws import Laws
from ..ast.table import Op
from ..base import dtypes
from ..base.errors import ScheduleError

_NAMES = {Op.ADD: "sum", Op.MULTIPLY: "prod", Op.MAXIMUM: "max", Op.MINIMUM: "min"}


def standard_reducer(op: Op, dtype: str) -> Reducer:
    ends = {Op.MAXIMUM: dtypes.lowest(dtype), Op.MINIMUM: dtypes.highest(dtype)}
    identity = const(ends.get(op, int(op is Op.MULTIPLY)), dtype)
    a, b = Var("a0", dtype=dtype), Var("b0", dtype=dtype)
    return Reducer(_NAMES[op], (a,), (b,), (make(op, dtype, a, b),), (identity,), Laws())


def in_parts(old: Definition, steps: int) -> tuple[list[Definition], Definition]:
    """The terms, each part's total, their running total and that within each part; then `old`."""
    op, term = _step_of(old)
    assert old.time is not None
    at, time, dtype = old.time, old.axes[old.time], term.dtype
    before, after = old.axes[:at], old.axes[at + 1 :]
    parts = ceil_quotient(greatest(time.extent, 0), steps)
    step = Span(ZERO, const(steps)).loop("step")
    # Nothing comes after the last part, so it needs no total.
    whole, part = (Span(ZERO, x).loop("part") for x in (greatest(parts - 1, 0), parts))

    def stage(name: str, *axes: Range) -> Definition:
        every = (*before, *axes, *after)
        field = Field(f"{old.name}.{name}", dtype, [Span(x.start, x.extent) for x in every])
        return Definition(field.name, old.location, (field,), every, ())

    def read(source: Definition, *indices: Term, mask: Term = TRUE) -> Term:
        around = [[x.var for x in axes] for axes in (before, after)]
        return source.fields[0].read([*around[0], *indices, *around[1]], mask)

    def running(empty: Definition, dim: int, value: Term) -> Definition:
        (field,), now = empty.fields, empty.axes[dim].var
        state = Field(field.name, dtype, field.domain)
        state.earlier_values_of = field
        previous = state.read(_one_step_back(empty.axes, now), below(0, now))
        values = (select(below(0, now), make(op, dtype, previous, value), value),)
        return empty._replace(values=values, time=dim)

    terms = stage("terms", time)._replace(values=(term,), checks=old.checks)
    reducer = standard_reducer(op, dtype)
    totals = stage("totals", whole)._replace(
        values=(read(terms, whole.var * steps + step.var),),
        reduced=(step,),
        reducer=reducer,
        finish=reducer.left,
    )
    earlier = running(stage("earlier", whole), at, read(totals, whole.var))
    position = part.var * steps + step.var
    own = read(terms, position, mask=below(position, time.extent))
    within = running(stage("within", part, step), at + 1, own)

    number, is_later = quotient(time.var, steps), below(steps - 1, time.var)
    near = read(within, number, modulo(time.var, steps))
    value = select(is_later, make(op, dtype, read(earlier, number - 1, mask=is_later), near), near)
    return [terms, totals, earlier, within], old._replace(values=(value,), checks=(), time=None)


def _step_of(scan: Definition) -> tuple[Op, Term]:
    """The operation that joins each step's term to the total so far, and that term."""
    problem = ScheduleError(
        "it must be a scan whose every step is the sum, maximum or minimum of the step before and "
        "a term, or their product in integers, and which is neither bool nor a float of 16 bits"
    )
    if scan.time is None or scan.owner or len(scan.values) != 1:
        raise problem
    now, (value,) = scan.axes[scan.time].var, scan.values
    if value.op is not Op.WHERE or value.args[0] is not below(0, now):
        raise problem
    later, first = value.args[1:]
    states = [x for x in accesses(scan.terms()) if x.attr.earlier_values_of]
    # A part's product may overflow where the running one, having met a zero, does not.
    overflows = later.op is Op.MULTIPLY and dtypes.is_float(value.dtype)
    if later.op not in _NAMES or overflows or value.dtype in ("bool", *dtypes.HALVES):
        raise problem
    if [list(x.args[1:]) for x in states] != [_one_step_back(scan.axes, now)]:
        raise problem
    terms = [x for x in later.args if x is not states[0]]
    of_checks = [term for check in scan.checks for term in check]
    if len(terms) != 1 or states[0] in accesses([*terms, first, *of_checks]):
        raise problem
    is_alike = Substitution({now: ZERO})(terms[0]) is first
    return later.op, terms[0] if is_alike else select(below(0, now), terms[0], first)


def _one_step_back(axes: Sequence[Range], time: Var) -> list[Term]:
    return [x.var - 1 if x.var is time else x.var for x in axes]
