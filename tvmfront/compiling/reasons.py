"""What `kernel.explain()` says of each group's schedule, and of why it was chosen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..base.target import Target
from ..costs.model import Estimate, Model
from ..directives.specs import Place, StageSpec
from ..schedules.choices import Reason, Reasons
from ..schedules.sizes import scheduled
from ..scheduling.variants import Recipe

# A choice whose other options are all within this of it goes unmentioned.
_WORTH_MENTIONING = 0.03


def notes_on(recipe: Recipe, target: Target) -> dict[tuple[int, str], list[str]]:
    """By the number of a schedule and the name of a stage. It is scheduled again to find them."""
    notes, reasons = defaultdict[tuple[int, str], list[str]](list), Reasons()
    for n, variant in enumerate(scheduled(recipe, target, reasons).variants):
        schedule = variant.schedule
        for stage, estimate in Model(schedule, target).of_each_group().items():
            notes[n, stage.name].append(_estimate(estimate))
        for spec in schedule._frozen().live:
            notes[n, spec.name] += _place(spec)
        for stage in schedule.stages:
            notes[n, stage.name] += [x for each in reasons.get(stage, ()) for x in _reason(each)]
    return notes


def _estimate(estimate: Estimate) -> str:
    share = estimate.computing / max(estimate.computing + estimate.moving, 1)
    tasks = f"{estimate.tasks:,.0f} task{'s' * (estimate.tasks != 1)}"
    cycles = float(f"{estimate.cycles:.2g}")
    if launch := estimate.launch:
        blocks = f"{launch.blocks:,.0f} block{'s' * (launch.blocks != 1)} of {launch.threads}"
        return (
            f"About {cycles:,.0f} cycles in {blocks}, with room for {launch.resident} on a "
            f"multiprocessor; the limit is {max(launch.limits, key=launch.limits.__getitem__)}"
        )
    return f"About {cycles:,.0f} cycles in {tasks}: {share:.0%} computing, the rest moving data"


def _place(spec: StageSpec) -> Iterator[str]:
    if isinstance(spec.placement, Place):
        yield f"{spec.name} is computed at {spec.placement}{', and slides' * bool(spec.store)}"


def _reason(reason: Reason) -> Iterator[str]:
    if any(abs(ratio - 1) > _WORTH_MENTIONING for ratio in reason.others.values()):
        others = ", ".join(f"{ratio:.2f} for {x!r}" for x, ratio in reason.others.items())
        yield f"{reason.name} is {reason.value!r}; the time would be {others}"
