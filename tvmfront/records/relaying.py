"""Gives the steps of one program's schedule to another program, whose names differ."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..ast.reductions import as_tuple
from ..base.errors import ScheduleError
from ..directives.steps import Step
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage


def changed_by(step: Step) -> Sequence[str]:
    """The stages that a step is about. One that it adds belongs with them."""
    return step.args[1] if step.directive == "cache_read" else [step.subject]


def paired_names(ours: Stage, theirs: Stage) -> Iterator[tuple[str, str]]:
    """Of two stages that compute the same, and of their results."""
    yield ours.name, theirs.name
    fields = zip(ours._spec.definition.fields, theirs._spec.definition.fields, strict=True)
    yield from ((a.name, b.name) for a, b in fields)


def relay(
    steps: Iterable[Step],
    source: Schedule,
    destination: Schedule,
    names: Mapping[str, str],
    stages: Iterable[str],
) -> None:
    """Replays `steps` on `source`, and those that are about `stages` on `destination` too.

    `names` leads from the source's stages and tensors to the destination's. The two run side by
    side, since the names of new stages and loops depend on those that are already taken.
    """
    names, wanted = dict(names), set(stages)
    for step in steps:
        if not wanted.issuperset(changed_by(step)):
            source._replay(step)
            continue
        renamed = _renamed(step, source, destination, names)
        ours, theirs = source._replay(step), destination._replay(renamed)
        for a, b in () if step.is_of_stage else zip(as_tuple(ours), as_tuple(theirs), strict=True):
            names.update(paired_names(source[a], destination[b]))
            wanted.add(source[a].name)


def _renamed(step: Step, source: Schedule, destination: Schedule, names: Mapping[str, str]) -> Step:
    def name(ours: str) -> str:
        if ours not in names:
            raise ScheduleError(f"{step.python()} uses {ours}, which is outside its part")
        return names[ours]

    def loops(stage: str, given: Sequence[Any]) -> list[Any]:
        theirs = dict(zip(source[stage]._known, destination[name(stage)]._known, strict=False))
        return [theirs.get(x, x) for x in given]

    on = step.subject
    match step.directive, step.args:
        case (("compute_at" | "store_at"), (host, loop)):
            args = [name(host), *loops(host, [loop])]
        case (("prefetch" | "absorb"), (tensor, *rest)):
            args = [name(tensor), *loops(on, rest)]
        case (("bind" | "tensorize" | "use_instruction"), (loop, how, *along)):
            args = [*loops(on, [loop]), how, *loops(on, along)]
        case "cache_read", (scope, readers, *along):
            args = [scope, list(map(name, readers)), *loops(readers[0], along)]
        case (("layout" | "cache_write"), _):
            args = list(step.args)
        case _:
            args = loops(on, step.args)
    return Step(step.directive, name(on), tuple(args))
