"""The definitions that cache_read, cache_write, rfactor, unroll_reduction and absorb make."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..analysis.algebra import (
    ReadRewriter,
    Rewriter,
    Substitution,
    below,
    greatest,
    quotient,
    select,
)
from ..analysis.bounds import Range, relax
from ..analysis.definition import Check, Definition, Field, Span
from ..analysis.term import TRUE, ZERO, Term, Var, accesses, linear
from ..ast.table import Op
from ..base.errors import ScheduleError, user_location
from .loops import Loop, extents_of, positions_of
from .specs import StageSpec


def copy_of(field: Field, scope: str, axis_names: Sequence[str]) -> Definition:
    copy = Field(f"{field.name}.{scope}", field.dtype, field.domain)
    axes = _axes_over(field.domain, axis_names)
    values = (field.read([each.var for each in axes]),)
    return Definition(copy.name, user_location(), (copy,), axes, values)


def written_through(stage: StageSpec, scope: str) -> tuple[Definition, Definition]:
    """A new stage that does the work, and what is left of the old one."""
    old = stage.definition
    fields = tuple(Field(f"{f.name}.{scope}", f.dtype, f.domain) for f in old.fields)
    moved = old._replace(name=f"{stage.name}.{scope}", fields=fields, owner=None)
    axes = _remaining_axes(old)
    values = tuple(field.read([each.var for each in axes]) for field in fields)
    return moved, Definition(old.name, old.location, old.fields, axes, values, owner=old.owner)


def written_out(old: Definition) -> Definition:
    """A reduction with constant extents, as one expression that takes its terms in order."""
    assert old.reducer is not None
    totals, checks = list(old.reducer.identity), list[Check]()
    for steps in itertools.product(*(range(each.extent.attr) for each in old.reduced)):
        point: dict[Var, Term] = {}
        for each, step in zip(old.reduced, steps, strict=True):
            point[each.var] = Substitution(point)(each.start) + step
        term = old.rewritten(Substitution(point))
        checks += term.checks
        combined = zip(old.reducer.combine(totals, term.values), totals, strict=True)
        totals = [select(term.condition, new, total) for new, total in combined]
    finish = Substitution(dict(zip(old.reducer.left, totals, strict=True)))
    values, unique = tuple(map(finish, old.finish)), tuple(dict.fromkeys(checks))
    return Definition(old.name, old.location, old.fields, old.axes, values, unique, owner=old.owner)


def absorbing(reader: Definition, reduction: Definition) -> Definition:
    """`reader` as a reduction, which ends each total with what `reader` did to it."""
    if reader.reducer or reader.time is not None or reader.call:
        raise ScheduleError(f"{reader.name} has loops of its own")
    if not reduction.reducer or reduction.targets is not None:
        raise ScheduleError(f"{reduction.name} is not one reduction")
    reads = [x for x in accesses(reader.terms()) if x.attr in reduction.fields]
    if len({x.args for x in reads}) != 1 or reads[0].args[0] is not TRUE:
        raise ScheduleError("each element must read it at one position, which is never outside it")
    indices = reads[0].args[1:]
    if reader.checks or reduction.checks or any(index.reads for index in indices):
        raise ScheduleError("one of them has an index that comes from data")
    pairs = zip(reduction.axes, indices, strict=True)
    moved = reduction.rewritten(Substitution({axis.var: index for axis, index in pairs}))
    results = dict(zip(reduction.fields, moved.finish, strict=True))
    finish = tuple(map(ReadRewriter(lambda read: results.get(read.attr, read)), reader.values))
    reader = reader._replace(values=moved.values, condition=moved.condition, limits=moved.limits)
    return reader._replace(reduced=moved.reduced, reducer=moved.reducer, finish=finish)


def factored(stage: StageSpec, loop: Loop) -> tuple[Definition, Definition]:
    """A new stage of partial results, and what is left of the old one."""
    old, ranges = stage.definition, stage.ranges
    assert old.reducer is not None
    loops = [each for each in stage.order if each._reduces]
    extents = extents_of(stage.relations, {root: each.extent for root, each in ranges.items()})
    leaves: dict[Loop, Term] = {x: Var(x.name, (0, extents[x].high - 1)) for x in loops}
    relations = [relation for relation in stage.relations if relation.whole._reduces]
    positions, tails = positions_of(relations, extents, leaves)
    rejoined = Rewriter(_rejoined, lambda term: term.conditional)
    roots: dict[Var, Term] = {}
    for root in stage.reduce_axes:
        roots[ranges[root].var] = Substitution(roots)(ranges[root].start) + rejoined(
            positions[root]
        )
    at = Substitution(roots)

    count = None if extents[loop].reads else relax(extents[loop], [*ranges.values()], upper=True)
    if count is None or any(each.start.reads or each.extent.reads for each in old.reduced[1:]):
        raise ScheduleError(
            f"cannot rfactor {loop} of {stage.name}: the number of partial results depends on "
            "data. Split the loop, and rfactor the inner part"
        )
    variables = {x: var for x, var in leaves.items() if isinstance(var, Var)}
    part = Range(variables[loop], ZERO, greatest(count, 0))
    limits = [rejoined(limit) for _, limit in tails]
    limits += [below(part.var, extents[loop])] if count is not extents[loop] else []
    domain = (Span(ZERO, part.extent), *old.fields[0].domain)
    name = f"{stage.name}.partial"
    fields = tuple(Field(name, operand.dtype, domain) for operand in old.reducer.left)
    partial = old._replace(
        name=name,
        fields=fields,
        axes=(part, *old.axes),
        reduced=tuple(Range(variables[x], ZERO, extents[x]) for x in loops if x is not loop),
        finish=old.reducer.left,
        limits=(*limits, *old.limits),
        targets=None if old.targets is None else (part.var, *old.targets),
        owner=None,
    ).rewritten(at)

    axes = _remaining_axes(old)
    values = tuple(field.read([part.var, *(each.var for each in axes)]) for field in fields)
    total = Definition(old.name, old.location, old.fields, axes, values, owner=old.owner)
    return partial, total._replace(reduced=(part,), reducer=old.reducer, finish=old.finish)


def _rejoined(index: Term) -> Term:
    """With `x` in place of `x // n * n + x % n`, which splitting and fusing again leave."""
    coefficients = linear(index)[0] if index.op is Op.SUM else {}
    for atom, k in coefficients.items():
        if atom.op is Op.MODULO and (n := atom.args[1]).op is Op.CONST:
            if coefficients.get(whole := quotient(*atom.args)) == k * n.attr:
                index += (atom.args[0] - whole * n - atom) * k
    return index


def _axes_over(domain: Sequence[Span], names: Sequence[str] = ()) -> tuple[Range, ...]:
    if len(names) != len(domain):
        names = [f"i{n}" for n in range(len(domain))]
    return tuple(map(Span.loop, domain, names))


def _remaining_axes(old: Definition) -> tuple[Range, ...]:
    """The axes of a stage once another has taken over its work."""
    return old.axes if old.targets is None else _axes_over(old.fields[0].domain)
