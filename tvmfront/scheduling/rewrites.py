"""The directives that add a stage: cache_read, cache_write and rfactor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..analysis.algebra import ReadRewriter, Substitution, below, greatest
from ..analysis.bounds import Range, relax
from ..analysis.definition import Definition, Field, Span
from ..analysis.term import ZERO, Term, Var, accesses
from ..errors import ScheduleError, listing, user_location
from .loops import Loop, extents_of, positions_of
from .stage import Stage

if TYPE_CHECKING:
    from .schedule import Schedule


def cache_read(
    schedule: Schedule, field: Field, scope: str, readers: Sequence[Stage], along: Var | None
) -> Stage:
    def is_chosen(read: Term) -> bool:
        return read.attr is field and (along is None or along in read.free)

    chosen = []
    for reader in readers:
        stages = (*reader.inner_stages, reader)
        found = [s for s in stages if any(map(is_chosen, accesses(s._definition.terms())))]
        if not found and along is not None:
            raise ScheduleError(f"no read of {field.name} in {reader.name} uses {along}")
        if not found:
            actual = [s.name for s in schedule._readers([field])]
            raise ScheduleError(
                f"{reader.name} does not read {field.name}; its readers are {listing(actual)}"
            )
        chosen += found
    if not chosen:
        raise ScheduleError(f"cache_read needs at least one reader of {field.name}")
    copy = Field(f"{field.name}.{scope}", field.dtype, field.domain)
    source = schedule._makers.get(field)
    names = [r.var.name for r in source._definition.axes] if source else []
    axes = _axes_over(field.domain, names)
    values = (field.read([each.var for each in axes]),)
    definition = Definition(copy.name, user_location(), (copy,), axes, values)
    redirect = ReadRewriter(lambda r: copy.read(r.args[1:], r.args[0]) if is_chosen(r) else r)
    for stage in dict.fromkeys(chosen):
        stage._definition = stage._definition.rewritten(redirect)
    return schedule._add(definition, min(chosen, key=schedule._stages.index), scope)


def cache_write(schedule: Schedule, stage: Stage, scope: str) -> Stage:
    old = stage._definition
    if old.time is not None:
        raise ScheduleError(
            f"cache_write does not apply to the scan {stage.name}, which reads what it writes; "
            "copy it with tv.compute and place the scan with compute_at"
        )
    untouched = set(stage._reduce_axes) <= set(stage._order)
    _require_free(stage, "cache_write", stage._reduce_axes, untouched)
    fields = tuple(Field(f"{f.name}.{scope}", f.dtype, f.domain) for f in old.fields)
    moved = old._replace(name=f"{stage.name}.{scope}", fields=fields, owner=None)
    axes = _remaining_axes(stage)
    values = tuple(field.read([each.var for each in axes]) for field in fields)
    _redefine(stage, Definition(old.name, old.location, old.fields, axes, values, owner=old.owner))
    return schedule._add(moved, stage, scope)


def rfactor(schedule: Schedule, stage: Stage, loop: Loop) -> Stage:
    old = stage._definition
    loops = [each for each in stage._order if each._reduces]
    if old.reducer is None or loop not in loops:
        raise ScheduleError(
            f"rfactor takes a reduction loop of {stage.name}, not {loop}; it has: {listing(loops)}"
        )
    _require_free(stage, "rfactor", loops, True)
    # The parts of the outermost loop are runs of terms, and stay in order.
    stage._require_laws(f"rfactor {loop}", reorders=loop is not loops[0])
    ranges = stage._ranges()
    extents = extents_of(stage._relations, {root: each.extent for root, each in ranges.items()})
    leaves: dict[Loop, Term] = {x: Var(x.name, (0, extents[x].high - 1)) for x in loops}
    relations = [relation for relation in stage._relations if relation.whole._reduces]
    positions, tails = positions_of(relations, extents, leaves)
    roots: dict[Var, Term] = {}
    for root in stage._reduce_axes:
        roots[ranges[root].var] = Substitution(roots)(ranges[root].start) + positions[root]
    at = Substitution(roots)

    count = None if extents[loop].reads else relax(extents[loop], [*ranges.values()], upper=True)
    if count is None or any(each.start.reads or each.extent.reads for each in old.reduced[1:]):
        raise ScheduleError(
            f"cannot rfactor {loop} of {stage.name}: the number of partial results depends on "
            "data. Split the loop, and rfactor the inner part"
        )
    variables = {x: var for x, var in leaves.items() if isinstance(var, Var)}
    part = Range(variables[loop], ZERO, greatest(count, 0))
    limits = [limit for _, limit in tails]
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

    axes = _remaining_axes(stage)
    values = tuple(field.read([part.var, *(each.var for each in axes)]) for field in fields)
    total = Definition(old.name, old.location, old.fields, axes, values, owner=old.owner)
    _redefine(stage, total._replace(reduced=(part,), reducer=old.reducer, finish=old.finish), loop)
    return schedule._add(partial, before=stage)


def _axes_over(domain: Sequence[Span], names: Sequence[str] = ()) -> tuple[Range, ...]:
    if len(names) != len(domain):
        names = [f"i{n}" for n in range(len(domain))]
    return tuple(
        Range(Var(name, (span.start.low, span.last.high)), *span)
        for name, span in zip(names, domain, strict=True)
    )


def _remaining_axes(stage: Stage) -> tuple[Range, ...]:
    """The axes of a stage once another has taken over its work."""
    old = stage._definition
    return old.axes if old.targets is None else _axes_over(old.fields[0].domain)


def _require_free(stage: Stage, directive: str, loops: Sequence[Loop], untouched: bool) -> None:
    if stage._definition.targets is not None:  # None of a scatter's loops survive.
        loops = stage._order
    uses = [f"{loop} is used by {use}" for loop in loops if (use := stage._use_of(loop))]
    uses += ["it has accumulate_at"] if stage._accumulate else []
    uses += [] if untouched else ["they have been split or fused"]
    if uses:
        raise ScheduleError(
            f"{directive} takes over the reduction loops of {stage.name}, but {uses[0]}; "
            f"use {directive} before that"
        )


def _redefine(stage: Stage, definition: Definition, kept: Loop | None = None) -> None:
    """Gives the stage a new body, keeping its spatial loops and at most one reduction loop."""
    if stage._definition.targets is not None:
        stage._define(definition)
        return
    stage._definition = definition
    stage._relations = [relation for relation in stage._relations if not relation.whole._reduces]
    stage._order = [loop for loop in stage._order if not loop._reduces or loop is kept]
    stage._reduce_axes = [] if kept is None else [kept]
    if kept is not None:
        kept._roots = (kept,)
