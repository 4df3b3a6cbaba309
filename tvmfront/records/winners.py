"""Which schedules the records say to use."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence

from ..ast.signature import Signature
from ..base.errors import ScheduleError, TuningError, listing
from ..base.limits import MAX_VARIANTS
from ..base.target import Target
from ..runtime.devices import Device
from ..scheduling.schedule import Schedule
from ..scheduling.variants import Variant
from . import files, keys
from .trials import Trial, moment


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


def best_variants(path: files.Path, signature: Signature, place: Target | Device) -> list[Variant]:
    """Empty, with a warning, if the file has no winner for this program on this device."""
    program, device = keys.program_key(signature), keys.device_key(place)
    names = {size.name for size in signature.sizes}
    everything = [x for x in files.read(path) if x.status == "best" and x.program == program]
    trials = [x for x in everything if keys.is_on(x.device, device) and set(x.sizes) == names]
    if not trials:
        others = listing(dict.fromkeys(keys.device_text(x.device) for x in everything))
        only = f" on {keys.device_text(device)}, only on {others}" if everything else ""
        problem = f"{path} has no record of {signature}{only}"
        warnings.warn(f"{problem}, so it gets the automatic schedule", stacklevel=4)
    samples = {tuple(sorted(trial.sizes.items())) for trial in trials}
    winners = [unbeaten(at_sizes(trials, dict(sample)))[0] for sample in sorted(samples)]
    return variants_of(winners, signature)
