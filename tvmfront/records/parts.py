"""Cuts a program into the parts that records are kept by, and joins their schedules again.

A part is a tensor that the automatic schedule computes whole, with all that only serves it: the
stages that are inlined or placed in it, packed copies, partial results and lifted reductions.
"""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from ..analysis.program import Program
from ..ast.signature import Signature
from ..ast.tensor import Operation, Tensor
from ..base.arrays import Array
from ..base.errors import DefinitionError, ScheduleError
from ..base.target import Target
from ..directives.steps import Step, fixed_by, from_json
from ..schedules.automatic import complete
from ..schedules.choices import Choices
from ..schedules.sizes import steered, typical
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from . import keys
from .excerpts import Excerpt
from .relaying import changed_by, paired_names, relay


class Part:
    """`program` is its copy, whose schedules are what records hold."""

    def __init__(
        self,
        root: Stage,
        stages: Collection[Stage],
        shared: Collection[Stage],
        fixed: Collection[Operation],
    ) -> None:
        """The `shared` ones among its `stages` are inlined in other parts too, and must stay so."""
        self.name, self._whole = root.name, root._schedule
        self.own_stages = {stage.name for stage in stages if stage not in shared}
        self._shared = _operations(shared)
        (last,) = _operations([root])
        self._copy = functools.partial(Excerpt, last, _operations(stages), self._shared, fixed)
        self.excerpt = self._copy()
        self.program = self.excerpt.signature
        self.key = keys.program_key(self.program)

    def with_values(self, constants: Mapping[Tensor, Array]) -> Signature:
        """A `program` that can run, given the values of the constants that are computed."""
        return self._copy(constants).signature

    def sizes_at(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Its sizes, as far as these of the whole program settle them."""
        known = {y.name: sizes[x.name] for x, y in self.excerpt.sizes.items() if x.name in sizes}
        return {x.name: known[x.name] for x in self.program.sizes if x.name in known}

    def empty(self, sizes: Mapping[str, int] | None = None) -> Schedule:
        """A schedule of `program`, in which those sizes are fixed that are in the whole."""
        fixed = self.sizes_at(self._whole.fixed)
        return Schedule._of(Program(self.program.outputs, fixed=fixed), typical(sizes or {}))

    def automatic(self, target: Target, sizes: Mapping[str, int]) -> list[Step]:
        """At these sizes of the whole program."""
        choices = Choices({f"{name}.inline": True for name in self.always_inlined})
        return complete(self.empty(self.sizes_at(sizes)), target, choices)._steps

    def suits(self, steps: str) -> bool:
        return fixed_by(from_json(steps)).items() <= self.sizes_at(self._whole.fixed).items()

    @property
    def always_inlined(self) -> set[str]:
        return {y._op.name for x, y in self.excerpt.computed.items() if x._op in self._shared}

    def check(self, steps: Sequence[Step]) -> None:
        for name in self.always_inlined:
            if {x.directive for x in steps if name in changed_by(x)} != {"compute_inline"}:
                raise ScheduleError(f"other parts use {name} too, so it must be inlined")

    def give(self, steps: Sequence[Step], whole: Schedule) -> None:
        """Applies a schedule of `program` to its stages in the whole program."""
        self.check(steps)
        own = self.empty()
        names = self._names(own)
        relay(steps, own, whole, names, (x for x in names if names[x] in self.own_stages))

    def taken_from(self, steps: str) -> str:
        """What a saved schedule of the whole program does to it, as a schedule of `program`."""
        fixed = fixed_by(from_json(steps))
        own = Schedule(self.program.outputs, fixed=self.sizes_at(fixed))
        names = {theirs: ours for ours, theirs in self._names(own).items()}
        stages = {stage.name for stage in own.stages}
        whole = Schedule(self._whole.outputs, fixed=fixed)
        relay(from_json(steps), whole, own, names, (x for x in names if names[x] in stages))
        self.check(own._steps)
        return own.to_json()

    def _names(self, own: Schedule) -> dict[str, str]:
        """From those in a schedule of `program` to those in one of the whole."""
        read = (self.excerpt.inputs | self.excerpt.constants).items()
        names = {y.name: self._whole._field(x).name for x, y in read if isinstance(x, Tensor)}
        for original, copy in self.excerpt.computed.items():
            ours, theirs = own[copy], self._whole[original]
            for a, b in (
                (ours, theirs),
                *zip(ours._written_inside(), theirs._written_inside(), strict=False),
            ):
                names.update(paired_names(a, b))
        return names


class Parts:
    def __init__(
        self, signature: Signature, target: Target, sizes: Mapping[str, int] | None = None
    ) -> None:
        """The cuts ignore the typical sizes, so that records are found at any."""
        self.target, self.steered = target, steered(signature, sizes or {}, target)
        self.automatic = complete(Schedule._of(self.steered._program), target, Choices())
        served = _roots_served(self.automatic)
        fixed = {x.tensor._op for x in self.automatic._constants if x.tensor is not None}
        members = defaultdict[Stage, list[Stage]](list)
        for stage, roots in served.items():
            for root in roots:
                members[root].append(stage)
        # In the order that they run. One that records cannot hold is left out.
        self.all: list[Part] = []
        for root in filter(members.__contains__, self.automatic.stages):
            shared = [stage for stage in members[root] if len(served[stage]) > 1]
            is_apart = all(stage._spec.placement == "inline" for stage in shared)
            if is_apart and not root._spec.definition.call:
                with contextlib.suppress(DefinitionError):  # It reads too many arrays.
                    self.all.append(Part(root, members[root], shared, fixed))

    def automatic_but_for(self, parts: Iterable[Part]) -> Schedule:
        """Those parts' stages have no directives yet."""
        made, source = self.automatic._emptied(), self.automatic._emptied()
        left = {stage.name for stage in source.stages}.difference(*(x.own_stages for x in parts))
        relay(self.automatic._steps, source, made, {x: x for x in source._fields}, left)
        return made


def _operations(stages: Iterable[Stage]) -> set[Operation]:
    """Of the stages that are the user's own tensors, and not written inside another."""
    tensors = [stage._spec.definition.fields[0].tensor for stage in stages]
    return {x._op for x in tensors if x is not None and x._op.is_computed and not x._op.captured}


def _roots_served(schedule: Schedule) -> dict[Stage, set[Stage]]:
    """For each stage, the last stage of each part that it belongs to."""
    served: dict[Stage, set[Stage]] = {}
    # A directive may have moved a stage's work into what first read it.
    live, first_read_by = schedule._frozen().live, schedule._emptied()._read_by
    for stage in reversed(schedule.stages):
        definition = stage._spec.definition
        if stage._spec.placement == "root" and stage._spec in live and _operations([stage]):
            served[stage] = {stage}
        elif definition.owner is not None:
            served[stage] = served[schedule._makers[definition.owner]]
        else:
            readers = [x for field in definition.fields for x in schedule._read_by[field]]
            firsts = (x for field in definition.fields for x in first_read_by[field])
            readers += [schedule[x.name] for x in firsts if x._spec.definition.fields]
            served[stage] = {root for reader in readers for root in served.get(reader, ())}
    return served
