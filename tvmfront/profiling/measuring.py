"""Runs a copy of a kernel that keeps a log, and turns the log into a profile."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._native import use_log
from ..analysis.term import Term, Var, const
from ..base.errors import CallError
from ..base.target import Target
from ..compiling.kernels import CompiledKernel
from ..lower.emit import notes
from ..planning.nest import Nest
from ..planning.plan import Plan
from ..runtime import devices
from ..schedules.sizes import scheduled
from ..scheduling.variants import Recipe
from . import counting
from .results import Profile, Slice, StageProfile

_MOST_ROWS = 1 << 20
_RUNS = 3
_one_log = threading.Lock()


def profile(
    recipe: Recipe,
    place: Target | devices.Device,
    inputs: Sequence[Any],
    out: Any,
    sizes: Mapping[str, int],
) -> Profile:
    target = devices.resolve(place)
    recipe = scheduled(recipe, target)
    # With `out`, a second run might read what the first wrote.
    for depth in ("nested", "root") if out is None else ("nested",):
        kernel, logs, given = CompiledKernel(recipe._replace(profiled=depth), place), [], out
        for _ in range(_RUNS if out is None else 1):
            log = np.ones((_MOST_ROWS, 5), np.int64)  # Its pages are touched now, not in the run.
            with _one_log:
                use_log(log)
                try:
                    given = kernel(*inputs, out=given, **sizes)
                finally:
                    count = use_log(log[:0])
            if count > _MOST_ROWS:
                break
            logs.append(log[np.argsort(log[:count, 0], kind="stable")])
        else:
            quickest = min(logs, key=lambda rows: np.ptp(rows[:, 0]) if len(rows) else 0)
            return _read(recipe, target, depth == "nested", quickest.tolist())
    raise CallError(
        f"a profile is limited to {_MOST_ROWS} events; leave out out=, or use smaller sizes"
    )


def _read(recipe: Recipe, target: Target, nested: bool, rows: list[list[int]]) -> Profile:
    plans = [Plan(each.schedule, target) for each in recipe.variants]
    numbered = [(plan, plan.nests[stage]) for plan in plans for stage in plan.schedule.live]
    timed = {nest for plan in plans for nest in notes.timed_stages(plan, nested)}
    seconds, slices = _times(rows, [nest.stage.name for _, nest in numbered])
    held, peaks, workspace = Counter[int](), Counter[int](), []
    for time, _, kind, subject, change in rows:
        if kind == notes.MEMORY:
            held[subject] += change
            peaks[subject] = max(peaks[subject], held[subject])
            workspace.append((time - rows[0][0], held.total()))
    values = [const(row[4]) for row in rows if row[2] == notes.SIZE]
    stages = []
    for n in seconds:
        plan, nest = numbered[n]
        sizes = dict(zip(map(plan.program.parameter, recipe.signature.sizes), values, strict=True))
        counts = _counts(plan, _with_untimed(nest, timed), sizes)
        stages.append(StageProfile(nest.stage.name, seconds[n], *counts, peaks[n]))
    return Profile(recipe.name, stages, slices, workspace)


def _times(rows: list[list[int]], names: Sequence[str]) -> tuple[dict[int, float], list[Slice]]:
    """Each moment is shared evenly among the stages that threads are working on."""
    stacks: dict[int, list[tuple[int, int, bool]]] = {}
    seconds: dict[int, float] = {}
    slices, ended = [], {}
    start = last = rows[0][0] if rows else 0
    for time, thread, kind, subject, _ in rows:
        in_tasks = [stack for stack in stacks.values() if any(task for _, _, task in stack)]
        working = [stack[-1][0] for stack in in_tasks or stacks.values() if stack]
        for stage in working:
            seconds[stage] = seconds.get(stage, 0) + (time - last) / 1e9 / len(working)
        stack, last = stacks.setdefault(thread, []), time
        if kind == notes.ENTER:
            # A task belongs to the stage whose loop the calling thread has shared out.
            caller = stack or _until_task(next(iter(stacks.values())))
            stage = subject if subject != notes.TASK else caller[-1][0] if caller else notes.TASK
            stack.append((stage, time, subject == notes.TASK and bool(caller)))
        elif kind == notes.LEAVE and (opened := stack.pop())[0] != notes.TASK:
            number = list(stacks).index(thread) + 1
            slices.append(Slice(names[opened[0]], number, opened[1] - start, time - start))
            ended[opened[0]] = time
    return {n: seconds.get(n, 0) for n in sorted(ended, key=ended.__getitem__)}, slices


def _until_task(stack: list[tuple[int, int, bool]]) -> list[tuple[int, int, bool]]:
    return stack[: next((n for n, (_, _, task) in enumerate(stack) if task), len(stack))]


def _with_untimed(nest: Nest, timed: set[Nest]) -> list[Nest]:
    """A stage, and those inside it that are too small to time."""
    found = [nest]
    for each in found:
        found += [x for level in each.levels for x in level.producers if x not in timed]
    return found


def _counts(plan: Plan, nests: Sequence[Nest], sizes: dict[Var, Term]) -> tuple[int | None, int]:
    definitions = [plan._definitions[nest.stage] for nest in nests]
    flops = [counting.flops(each, sizes) for each in definitions]
    inner = {field for each in definitions[1:] for field in each.fields}
    touched = (field for each in definitions for field in (*each.fields, *each.inputs()))
    fields = {field.earlier_values_of or field for field in touched}
    traffic = sum(counting.field_bytes(field, sizes) for field in fields - inner)
    return None if None in flops else sum(filter(None, flops)), traffic
