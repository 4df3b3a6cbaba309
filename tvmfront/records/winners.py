"""Which schedules the records say to use."""

from __future__ import annotations

import json
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction

from ..ast.fingerprint import fingerprint
from ..ast.signature import Signature
from ..base.errors import ScheduleError, TuningError, listing
from ..base.limits import MAX_VARIANTS
from ..base.target import Target
from ..directives import steps
from ..runtime import cache
from ..runtime.devices import Device, resolve
from ..scheduling.schedule import Schedule
from ..scheduling.variants import Variant
from . import files, keys
from .parts import Parts
from .trials import Trial, moment, to_line


def unbeaten(trials: Iterable[Trial]) -> list[Trial]:
    """Of trials at the same sizes, the winners that nothing later has beaten, fastest first."""
    standing: dict[str, Trial] = {}
    for trial in sorted((each for each in trials if each.status == "best"), key=moment):
        for loser in trial.beat:
            standing.pop(loser, None)
        standing[trial.id] = trial
    return sorted(standing.values(), key=lambda trial: (-(trial.speedup or 0), trial.id))


def at_sizes(trials: Iterable[Trial], sizes: Mapping[str, int]) -> list[Trial]:
    return [trial for trial in trials if trial.sizes == sizes]


def replayed(winner: Trial, signature: Signature) -> Schedule:
    try:
        return Schedule.from_json(signature.outputs, winner.schedule or "")
    except ScheduleError as error:
        raise TuningError(f"the recorded schedule {winner.id} cannot be used: {error}") from None


def variants_of(winners: Sequence[Trial], signature: Signature) -> list[Variant]:
    """One for each different schedule, with all the sizes at which it won."""
    groups: dict[str | None, list[Trial]] = {}
    for winner in sorted(winners, key=moment, reverse=True):
        groups.setdefault(winner.schedule, []).append(winner)
    variants = []
    for group in list(groups.values())[:MAX_VARIANTS]:
        samples = sorted(tuple(x.sizes[size.name] for size in signature.sizes) for x in group)
        variants.append(Variant(replayed(group[0], signature), samples * (len(groups) > 1)))
    return sorted(variants, key=lambda variant: variant.samples)


def nearest(trials: Sequence[Trial], sizes: Mapping[str, int]) -> Trial:
    """The winner at the sample that is nearest in those sizes. Of several, at the largest."""

    def rank(sample: Mapping[str, int]) -> tuple[object, ...]:
        pairs = [sorted((max(sample[x], 1), max(sizes[x], 1))) for x in sizes]
        distance = math.prod(Fraction(larger, smaller) for smaller, larger in pairs)
        return distance, -math.prod(sample.values()), sorted(sample.items())

    return unbeaten(at_sizes(trials, min((x.sizes for x in trials), key=rank)))[0]


def assembled(
    parts: Parts,
    trials: Iterable[Trial],
    sizes: Mapping[str, int],
    complain: Callable[[str], None] = warnings.warn,
) -> Schedule | None:
    """The automatic schedule, but for each part that has a winner. None if no part has."""
    of_program = defaultdict[str, list[Trial]](list)
    for trial in trials:
        of_program[trial.program] += [trial] * (trial.status == "best")
    chosen = {
        part: nearest(found, part.sizes_at(sizes))
        for part in parts.all
        if (
            found := [
                x
                for x in _with_sizes_of(part.program, of_program[part.key])
                if part.suits(x.schedule or "")
            ]
        )
    }
    legal: set[tuple[str, str | None]] = set()
    while chosen:
        steered = [x for x in parts.all if sizes and x not in chosen]
        schedule = parts.automatic_but_for([*chosen, *steered])
        for part in steered:
            part.give(part.automatic(parts.target, sizes), schedule)
        try:
            for part, winner in chosen.items():
                if (part.key, winner.schedule) not in legal:
                    alone = Schedule.from_json(part.program.outputs, winner.schedule or "")
                    alone.to_text(parts.target)  # Much is refused only once it is planned.
                    legal.add((part.key, winner.schedule))
                part.give(steps.from_json(winner.schedule or ""), schedule)
            return schedule
        except ScheduleError as error:
            problem = f"the recorded schedule {winner.id} cannot be used for {part.name}"
            complain(f"{problem}, which gets the automatic one: {error}")
            chosen = {x: each for x, each in chosen.items() if each is not winner}
    return None


def best_variants(
    path: files.Path,
    signature: Signature,
    place: Target | Device,
    sizes: Mapping[str, int] | None = None,
) -> list[Variant]:
    """The winners for the whole program, or else for its parts at these typical `sizes`.

    Empty, with a warning, if the file has neither for this device.
    """
    everything = [x for x in files.read(path) if x.status == "best"]
    # The program's key reads all its constants, so it is found only if a record might have it.
    program = keys.program_key(signature) if _with_sizes_of(signature, everything) else ""
    machine = resolve(place)._schedules_depend_on()
    depends_on = fingerprint(signature), program, keys.device_key(place), machine, sizes
    key = cache.key("schedules", repr(depends_on), *map(to_line, everything))
    if (entry := cache.fetch(key)) is not None:
        return [Variant.saved(signature.outputs, *each) for each in json.loads(entry)]
    complaints: list[str] = []
    found = _chosen(path, everything, signature, program, place, sizes or {}, complaints.append)
    for complaint in complaints:
        warnings.warn(complaint, stacklevel=3)
    if not complaints:
        cache.store(key, json.dumps([(each.steps, each.samples) for each in found]).encode())
    return found


def _chosen(
    path: files.Path,
    everything: Sequence[Trial],
    signature: Signature,
    program: str,
    place: Target | Device,
    sizes: Mapping[str, int],
    complain: Callable[[str], None],
) -> list[Variant]:
    device = keys.device_key(place)
    here = [x for x in everything if keys.is_on(x.device, device)]
    if trials := _with_sizes_of(signature, [x for x in here if x.program == program]):
        samples = sorted({tuple(sorted(trial.sizes.items())) for trial in trials})
        return variants_of([unbeaten(at_sizes(trials, dict(x)))[0] for x in samples], signature)
    parts = Parts(signature, resolve(place), sizes)
    if (schedule := assembled(parts, here, sizes, complain)) is not None:
        return [Variant(schedule)]
    wanted = {program, *(part.key for part in parts.all)}
    found = [x.device for x in everything if x.program in wanted]
    others = [each for each in found if not keys.is_on(each, device)]
    names = listing(dict.fromkeys(map(keys.device_text, others)))
    only = f" on {keys.device_text(device)}, only on {names}" if others else ""
    problem = f"{path} has no record of {signature}{only}"
    complain(f"{problem}, so it gets the automatic schedule")
    return []


def _with_sizes_of(signature: Signature, trials: Iterable[Trial]) -> list[Trial]:
    names = {size.name for size in signature.sizes}
    return [trial for trial in trials if set(trial.sizes) == names]
