"""Tunes a large program one part at a time, giving each a share of the budget by its time."""

from __future__ import annotations

import dataclasses
import math
import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..ast.signature import Signature
from ..base import dtypes
from ..base.errors import ScheduleError, TuningError
from ..directives.steps import from_json
from ..records import keys, winners
from ..records.parts import Part, Parts
from ..records.trials import Trial, now
from . import checking, spaces, surveys
from .contest import Budget, hint
from .jobs import Job, Sample, packed
from .problems import MOST_SAMPLES, shared_sizes
from .processes import Failure
from .runs import Entrants, Run
from .spaces import Point

# With no more, a search of the whole also tries other places to cut it.
MOST_PARTS_SEARCHED_WHOLE = 2
# Of the program's time. Nothing that a smaller part gains could be measured in the whole.
_LEAST_SHARE = 0.02
# Enough for a first batch; for the automatic schedule and one rival.
_LEAST_SECONDS, _LEAST_TRIALS = 5.0, 2
# Every part has been checked, so the whole is checked again only if that is quick.
_REFERENCE_SECONDS = 2.0


class _Use(NamedTuple):
    """Stands for all the equal parts that have its sizes."""

    part: Part
    sample: int
    share: float


def tune_by_parts(
    run: Run, job: Job, signature: Signature, parts: Parts, given: Sequence[Point], budget: Budget
) -> None:
    start, automatic = time.monotonic(), parts.automatic.to_json()
    job = job._replace(timeout=job.timeout * len({part.key for part in parts.all}))
    wanted = _uses(parts, job.samples, _asked(run, job, surveys.stage_seconds, automatic))
    # The last race compiles and runs about as much as the profile did.
    until = budget.until - min(time.monotonic() - start, max(budget.seconds_left, 0) / 2)
    left, shares = Budget(until, budget.trials), [sum(x.share for x in uses) for uses in wanted]
    shares = shares[: affordable(shares, left.seconds_left, left.trials)]
    for n, (uses, share) in enumerate(zip(wanted, shares, strict=False)):
        if n and (left.seconds_left <= 0 or left.trials < _LEAST_TRIALS):
            break
        fraction = share / sum(shares[n:])
        own = Budget(time.monotonic() + left.seconds_left * fraction, left.trials * fraction - 0.5)
        try:
            used = _tune_part(run, job, signature, parts, uses, own)
            left = left._replace(trials=left.trials - used)
        except TuningError as error:
            warnings.warn(f"the part {uses[0].part.name} is not tuned: {error}", stacklevel=3)

    joined = (winners.assembled(parts, run.history, x.sizes) for x in job.samples)
    texts = [each.to_json() for each in joined if each is not None]
    first = Point(
        {}, {}, usual := str(spaces.automatic(parts.steered, job.target)(spaces.usual).steps)
    )
    rivals = [*(Point({}, {}, each) for each in texts if not _same(each, usual)), *given]
    # If it were cut short, the automatic schedule's record would hide those of the parts.
    run.hold(
        job._replace(reference_seconds=_REFERENCE_SECONDS),
        keys.program_key(signature),
        Entrants(lambda _: first, first, rivals, first),
        Budget(math.inf, 0),
        at_once=True,
    )


def affordable(shares: Sequence[float], seconds: float, trials: float) -> int:
    """How many of these shares, largest first, can be tuned if each is to get enough."""
    for count in range(len(shares), 1, -1):
        least = shares[count - 1] / sum(shares[:count])
        if least * seconds >= _LEAST_SECONDS and least * trials > _LEAST_TRIALS - 0.5:
            return count
    return 1


def record_by_parts(run: Run, parts: Parts, winner: Trial) -> None:
    """Lets other programs use the winner of a whole search, unless it cuts across the parts."""
    try:
        found = {part: part.taken_from(winner.schedule or "") for part in parts.all}
        usual = {part: part.taken_from(parts.automatic.to_json()) for part in parts.all}
    except ScheduleError:
        return
    for part, steps in found.items():
        name, sizes = _title(winner.name, part), part.sizes_at(winner.sizes)
        own = [x for x in run.history if x.program == part.key and x.name == name]
        standing = tuple(x.id for x in winners.unbeaten(winners.at_sizes(own, sizes)))
        if (schedule_id := keys.schedule_key(steps)) not in standing:
            speedup = 1.0 if _same(steps, usual[part]) else winner.speedup
            copy = dataclasses.replace(winner, name=name, program=part.key, sizes=sizes, knobs={})
            changes: dict[str, Any] = {"id": schedule_id, "schedule": steps, "speedup": speedup}
            run.record([dataclasses.replace(copy, at=now(), beat=standing, **changes)])


def _uses(
    parts: Parts, samples: Sequence[Sample], profiles: Sequence[Mapping[str, float]]
) -> list[list[_Use]]:
    """For each distinct part that is worth tuning, dearest first, the sizes at which it is."""
    shares: dict[str, Counter[tuple[int, ...]]] = {}
    first: dict[tuple[str, tuple[int, ...]], tuple[Part, int]] = {}
    for n, (sample, seconds) in enumerate(zip(samples, profiles, strict=True)):
        total = sum(seconds.values()) or 1
        for part in parts.all:
            sizes = tuple(part.sizes_at(sample.sizes).values())
            share: Any = sum(seconds.get(name, 0) for name in part.own_stages) / total
            shares.setdefault(part.key, Counter())[sizes] += share
            first.setdefault((part.key, sizes), (part, n))
    least = min(_LEAST_SHARE, max(max(each.values()) for each in shares.values()))
    found = [
        [_Use(*first[key, x], n) for x, n in each.most_common(MOST_SAMPLES) if n and n >= least]
        for key, each in shares.items()
    ]
    return sorted(filter(None, found), key=lambda uses: -sum(x.share for x in uses))


def _tune_part(
    run: Run, whole: Job, signature: Signature, parts: Parts, uses: Sequence[_Use], budget: Budget
) -> int:
    def values(use: _Use, wanted: Sequence[Any]) -> list[Any]:
        positions = {item: n for n, item in enumerate(signature.inputs)}
        names = [positions[x] if x in positions else parts.automatic._field(x).name for x in wanted]
        return _asked(run, whole, surveys.values, use.sample, names) if names else []

    part, samples = uses[0].part, []
    derived = [x for x in part.excerpt.constants if x._op.is_computed]
    program = part.with_values(dict(zip(derived, values(uses[0], derived), strict=True)))
    needs_examples = checking.is_steered_by_data(program) or not all(
        dtypes.is_float(x.dtype) for x in program.inputs
    )
    for use in uses:
        examples = values(use, list(use.part.excerpt.inputs)) if needs_examples else None
        samples.append(Sample(use.part.sizes_at(whole.samples[use.sample].sizes), examples))
    job = whole._replace(name=_title(whole.name, part), program=packed(program), samples=samples)
    return run.hold(job, part.key, _entrants(part, parts, job), budget)


def _entrants(part: Part, parts: Parts, job: Job) -> Entrants:
    """What it must beat is what the automatic schedule does to it in the whole program."""
    settled = {f"{name}.inline" for name in part.always_inlined}
    free = spaces.automatic(part.empty(shared_sizes(job.samples)), job.target)

    def space(choose: spaces.Chooser) -> Point:
        options, knobs, steps, cycles = free(
            lambda name, given: name in settled or choose(name, given)
        )
        try:
            part.check(from_json(steps)) if isinstance(steps, str) else None
        except ScheduleError as error:
            steps = Failure("illegal", str(error))
        kept = [name for name in knobs if name not in settled]
        return Point({x: options[x] for x in kept}, {x: knobs[x] for x in kept}, steps, cycles)

    model = space(spaces.usual)
    try:
        steps = part.taken_from(parts.automatic.to_json())
    except ScheduleError as error:
        raise TuningError(str(error)) from None
    if isinstance(model.steps, str) and _same(model.steps, steps):
        return Entrants(space, model, [], model)
    return Entrants(space, Point({}, {}, steps), [model], model)


def _asked(run: Run, job: Job, function: Callable[..., Any], *args: object) -> Any:
    run.venue.take(job)
    if isinstance(answer := run.venue.ask(function, *args), Failure):
        raise TuningError(
            f"the automatic schedule of {job.name} did not work: {answer.message}{hint(answer)}"
        )
    return answer


def _same(first: str, second: str) -> bool:
    """Apart from the order in which the stages were given their directives."""
    a, b = (sorted(from_json(x), key=lambda step: step.subject) for x in (first, second))
    return a == b


def _title(whole: str, part: Part) -> str:
    return f"{part.name} of {whole}"
