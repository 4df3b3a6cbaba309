"""Cuts a schedule into groups: each stage at root, with the stages that run inside it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from ..analysis.definition import Definition, Field
from ..analysis.program import Program
from ..base.target import Target
from ..directives.inlining import ScheduleSpec
from ..directives.loops import Loop
from ..directives.specs import Place, StageSpec

# Producers first. Only the results of the last stage are read by other groups.
Group: TypeAlias = tuple[StageSpec, ...]


def groups_of(schedule: ScheduleSpec) -> list[Group]:
    """In the order that they run. A schedule that cannot be cut is illegal, and is one group."""
    root_of: dict[StageSpec, StageSpec] = {}
    needed_by: defaultdict[Field, set[StageSpec]] = defaultdict(set)
    for stage, definition in reversed(schedule.live.items()):
        readers = {root for field in definition.fields for root in needed_by[field]}
        is_inside = stage.placement != "root" and len(readers) == 1
        root_of[stage] = readers.pop() if is_inside else stage
        for field in definition.inputs():
            needed_by[field].add(root_of[stage])
    members: dict[StageSpec, list[StageSpec]] = {x: [] for x in schedule.live if root_of[x] is x}
    for stage, definition in schedule.live.items():
        places = [x for x in (stage.placement, stage.store) if isinstance(x, Place)]
        scans = [x.earlier_values_of for x in definition.inputs() if x.earlier_values_of]
        tied = [*(schedule.named[x.stage] for x in places), *(schedule.makers[x] for x in scans)]
        if any(root_of.get(other) is not root_of[stage] for other in tied):
            return [tuple(schedule.live)]
        members[root_of[stage]].append(stage)
    return list(map(tuple, members.values()))


def preconditions_as_stages(program: Program) -> ScheduleSpec:
    """Each of the checks that run before anything else, as a stage that is a group by itself."""
    stages = []
    for number, (_, ranges, check) in enumerate(program.preconditions):
        name, loops = f"check {number}", tuple(Loop(x.var.name, reduces=True) for x in ranges)
        definition = Definition(name, "", (), (), (), (check,), reduced=tuple(ranges))
        stages.append(
            StageSpec(
                name=name,
                definition=definition,
                is_output=False,
                axes=(),
                reduce_axes=loops,
                order=loops,
                placement="root",
            )
        )
    return ScheduleSpec(program, stages)


def prepared_groups(
    schedule: ScheduleSpec, groups: Sequence[Group], target: Target
) -> dict[Group, None]:
    """Those that depend only on constants. They run once, on the host, when a kernel is built."""
    constants: set[Field] = set()
    found: dict[Group, None] = {}
    for group in groups:
        for stage in group:
            definition = schedule.live[stage]
            constants.update(x for x in definition.inputs() if x.is_given_constant)
            # A GPU's blocks may share a window that a CPU's threads could not.
            suits_host = target.kind == "cpu" or stage.store is None
            if stage.is_output or not suits_host or not definition.is_constant(constants):
                break
            constants.update(definition.fields)
        else:
            found[group] = None
    return found
