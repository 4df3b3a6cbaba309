"""Cuts a schedule into groups: each stage at root, with the stages that run inside it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from ..analysis.definition import Definition, Field
from ..analysis.program import Program
from ..base.target import Target
from ..directives.inlining import ScheduleSpec
from ..directives.loops import Loop
from ..directives.specs import Place, StageSpec
from .plan import Plan

# Producers first. Only the results of the last stage are read by other groups.
Group: TypeAlias = tuple[StageSpec, ...]


def groups_of(schedule: ScheduleSpec, target: Target) -> list[Group]:
    """In the order that they run."""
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
        store = stage.store if target.kind == "cpu" else None  # A GPU keeps no windows.
        places = [x for x in (stage.placement, store) if isinstance(x, Place)]
        scans = [x.earlier_values_of for x in definition.inputs() if x.earlier_values_of]
        tied = [*(schedule.named[x.stage] for x in places), *(schedule.makers[x] for x in scans)]
        if any(root_of.get(other) is not root_of[stage] for other in tied):
            Plan(schedule, target)  # It refuses the schedule, and says why.
            raise AssertionError(f"{stage.name} is tied to another group")
        members[root_of[stage]].append(stage)
    return list(map(tuple, members.values()))


def preconditions_as_stages(program: Program) -> ScheduleSpec:
    """Each of the checks that run before anything else, as a stage that is a group by itself."""
    stages = []
    for number, (_, ranges, check) in enumerate(program.preconditions):
        name, loops = f"check {number}", tuple(Loop(x.var.name, reduces=True) for x in ranges)
        definition = Definition(name, "", (), (), (), (check,), reduced=tuple(ranges))
        stages.append(StageSpec(name=name, definition=definition, reduce_axes=loops, order=loops))
    return ScheduleSpec(program, stages)


def prepared_groups(
    schedule: ScheduleSpec, groups: Sequence[Group], host_is_target: bool
) -> dict[Group, None]:
    """Those that depend only on constants. They run once, on the host, when a kernel is built."""
    needs_target = set() if host_is_target else _only_for_the_target(schedule)
    constants: set[Field] = set()
    found: dict[Group, None] = {}
    for group in groups:
        for stage in group:
            definition = schedule.live[stage]
            constants.update(x for x in definition.inputs() if x.is_given_constant)
            if stage.is_output or stage in needs_target or not definition.is_constant(constants):
                break
            constants.update(definition.fields)
        else:
            found[group] = None
    return found


def _only_for_the_target(schedule: ScheduleSpec) -> set[StageSpec]:
    """Another machine could round its copy of a shared stage differently, or refuse a window."""
    stages = schedule.named.values()
    readers = Counter(field for stage in stages for field in stage.definition.inputs())
    copied: set[Field] = set()
    found = set()
    for stage in stages:
        has_a_copy = not copied.isdisjoint(stage.definition.inputs())
        if has_a_copy or stage.store:
            found.add(stage)
        if stage.placement == "inline":
            copied.update(x for x in stage.definition.fields if has_a_copy or readers[x] > 1)
    return found
