"""A whole schedule as data, with `compute_inline` applied and the needless stages dropped."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from ..analysis.algebra import ReadRewriter, Substitution, both, select
from ..analysis.definition import Check, Definition, Field
from ..analysis.program import Program
from ..analysis.term import TRUE, Term, Var, accesses, walk
from ..base import limits
from ..base.errors import ScheduleError, listing
from ..base.graph import postorder
from .specs import StageSpec


class ScheduleSpec:
    def __init__(
        self,
        program: Program,
        stages: Sequence[StageSpec],
        typical: Mapping[str, int] | None = None,
    ) -> None:
        # The sizes that the bodies of its run-time loops are to be scheduled for.
        self.typical = typical or {}
        self.program, self.named = program, {stage.name: stage for stage in stages}
        # The stages that have loops, producers first, each with inlined stages substituted in.
        self._inlined: dict[Field, tuple[Definition, int]] = {}
        self.live = _live_definitions(stages, program.outputs, self._inlined)
        self.makers = {field: stage for stage, each in self.live.items() for field in each.fields}
        # For each array that a procedure reads or writes, that procedure's stage.
        self.dense = {
            field: stage
            for stage, each in self.live.items()
            if each.call
            for field in (*each.inputs(), *each.fields)
        }

    def expanded(self, stage: StageSpec) -> Definition:
        """The definition of a stage that may have been made, or changed, since."""
        known = self.named.get(stage.name)
        if known in self.live and known is not None and known.definition is stage.definition:
            return self.live[known]
        return _with_inlined(stage, self._inlined)

    def _frozen(self) -> ScheduleSpec:
        return self


class Scheduled(Protocol):
    """A `tv.Schedule`, or its data."""

    def _frozen(self) -> ScheduleSpec: ...


def _live_definitions(
    stages: Sequence[StageSpec],
    outputs: Sequence[Field],
    inlined: dict[Field, tuple[Definition, int]],
) -> dict[StageSpec, Definition]:
    kept: dict[StageSpec, Definition] = {}
    for stage in stages:
        definition = _with_inlined(stage, inlined)
        size = len(walk(definition.terms()))
        check_size(stage, size)
        if stage.placement == "inline":
            inlined.update(dict.fromkeys(definition.fields, (definition, size)))
        else:
            kept[stage] = definition.with_limits_from_condition()
    needed = set(outputs)
    for stage, definition in reversed(list(kept.items())):
        if not definition.fields or needed.intersection(definition.fields):
            needed.update(definition.inputs())
        else:
            del kept[stage]
    return kept


def reaching(
    stage: StageSpec, field: Field, maker: Callable[[Field], StageSpec | None]
) -> Definition:
    """The stage's definition, with the inlined stages through which it reads `field` written in."""

    def inputs(each: Field) -> list[Field]:
        own = maker(each) if each is not field else None
        return own.definition.inputs() if own and own.placement == "inline" else []

    inlined: dict[Field, tuple[Definition, int]] = {}
    for each in postorder(stage.definition.inputs(), inputs):
        if (own := maker(each)) and any(x is field or x in inlined for x in inputs(each)):
            definition = _with_inlined(own, inlined)
            inlined[each] = definition, len(walk(definition.terms()))
    return _with_inlined(stage, inlined)


def check_size(stage: StageSpec, operations: int) -> None:
    if operations > limits.MAX_STAGE_OPERATIONS:
        raise ScheduleError(
            f"{stage.name} has about {operations} operations once inlined and unrolled, and the "
            f"limit is {limits.MAX_STAGE_OPERATIONS}; inline or unroll less, or use more stages"
        )


def _with_inlined(stage: StageSpec, inlined: dict[Field, tuple[Definition, int]]) -> Definition:
    definition = stage.definition
    reads = [read.attr for read in accesses(definition.terms()) if read.attr in inlined]
    if not reads:
        return definition
    if definition.call:
        raise ScheduleError(
            f"{reads[0].name} cannot be inlined: the {definition.call.procedure.noun} {stage.name} "
            "takes it as a whole array"
        )
    repeated = sum(inlined[field][1] for field in reads) - sum(inlined[f][1] for f in set(reads))
    if repeated > limits.MAX_REPEATED_BY_INLINING:
        raise ScheduleError(
            f"inlining {listing(dict.fromkeys(field.name for field in reads))} into {stage.name} "
            f"repeats {repeated} operations, and the limit is {limits.MAX_REPEATED_BY_INLINING}; "
            "use compute_at for what is read at several positions"
        )
    checks: list[Check] = []

    def expand(read: Term) -> Term:
        if read.attr not in inlined:
            return read
        producer = inlined[read.attr][0]
        mask, *indices = read.args
        values: dict[Var, Term] = {}
        for axis, index in zip(producer.axes, indices, strict=True):
            # A wild index could overflow the producer's arithmetic, even though it is masked.
            wild = max(-index.low, index.high) > 4 * limits.MAX_SIZE or index.reads
            values[axis.var] = select(mask, index, axis.start) if wild else index
        at = Substitution(values)
        # Masking comes first, so that it does not reach the reads inside the indices.
        unknown = Var("mask", dtype="bool")
        masked = ReadRewriter(lambda r: r.attr.read(r.args[1:], both(unknown, r.args[0])))
        if mask is not TRUE:
            at = Substitution(values | {unknown: mask})

        def moved(term: Term) -> Term:
            return at(term if mask is TRUE else masked(term))

        for check in producer.checks:
            check = check.rewritten(moved)
            checks.append(check._replace(failed=both(mask, check.failed)))
        return moved(producer.values[producer.fields.index(read.attr)])

    rewritten = definition.rewritten(ReadRewriter(expand))
    return rewritten._replace(checks=tuple(dict.fromkeys((*checks, *rewritten.checks))))
