"""`tv.tune`, and what it returns."""

from __future__ import annotations

import functools
import math
import numbers
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..ast.expr import checked_name
from ..ast.signature import Signature, checked_outputs
from ..base.errors import TuningError, describe
from ..base.target import Target
from ..base.units import duration
from ..building.builder import BuiltKernel
from ..compiling.kernels import check_can_run
from ..jitting.jitted import Jitted
from ..records import files, keys, winners
from ..records.parts import Parts
from ..records.trials import Trial
from ..runtime import devices
from ..runtime.kernel import Kernel
from ..scheduling.schedule import Schedule
from ..scheduling.variants import Recipe, Variant

_USUAL_SECONDS = 30.0


class Tuning:
    """What `tv.tune` found."""

    def __init__(
        self,
        name: str,
        signature: Signature,
        place: Target | devices.Device,
        best: Sequence[Trial],
        trials: Sequence[Trial],
        interrupted: bool,
        parts: Sequence[Trial] = (),
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        self._name, self._signature, self._place = name, signature, place
        # The winner at each set of sizes; none if the run was stopped before it measured anything.
        self.best = tuple(best)
        self.trials = tuple(trials)
        self.interrupted = interrupted
        # The winner for each distinct part that has one, at each of its sizes.
        self.parts, self._sizes = tuple(parts), sizes or {}

    @functools.cached_property
    def schedules(self) -> tuple[Schedule, ...]:
        """The best at each set of sizes."""
        if self.best:
            return tuple(winners.replayed(each, self._signature) for each in self.best)
        parts = Parts(self._signature, devices.resolve(self._place), self._sizes)
        return (winners.assembled(parts, self.parts, self._sizes) or parts.automatic,)

    @property
    def schedule(self) -> Schedule:
        """The best at the first set of sizes."""
        return self.schedules[0]

    @functools.cached_property
    def kernel(self) -> Kernel:
        """Right at every size. It runs the schedule that won at the nearest sample."""
        variants = winners.variants_of(self.best, self._signature) or [Variant(self.schedule)]
        return BuiltKernel(Recipe(self._name, self._signature, variants), self._place)

    def __repr__(self) -> str:
        lines = [f"{self._name}: {len({(x.program, x.id) for x in self.trials})} trials"]
        lines += [
            f"{keys.sizes_text(x.sizes)}: {duration(x.seconds or 0)}, {x.speedup:.2f} times as "
            "fast as the automatic schedule"
            for x in self.best
        ]
        tuned = {trial.program for trial in self.trials}
        lines += [
            f"  {x.name}, {keys.sizes_text(x.sizes)}: {duration(x.seconds or 0)}, "
            f"{x.speedup:.2f} times"
            for x in self.parts
            if x.program in tuned
        ]
        return "\n  ".join(lines)


def tune(
    what: Any,
    inputs: Sequence[Any],
    sizes: Mapping[str, int] | Sequence[Mapping[str, int]] | None = None,
    target: devices.TargetLike | None = None,
    seconds: float | None = None,
    trials: int | None = None,
    records: str | os.PathLike[str] | None = None,
    executor: Any = None,
    *,
    knobs: Mapping[str, Sequence[Any]] | None = None,
    examples: Sequence[Any] | Callable[..., Sequence[Any]] | None = None,
    name: str | None = None,
    timeout: float = 60,
    memory_bytes: int | None = None,
    progress: bool | None = None,
    seed: int = 0,
) -> Tuning:
    """Searches for the fastest schedule, and checks the answer of every one that it tries.

    `what` is tensors or a schedule; a function from `knobs` to a schedule; or a jitted function,
    for which `inputs` are the arguments of a call. It stops after `seconds` or `trials`, or at
    Ctrl-C. `docs/tuning.md` explains the rest.
    """
    # A process that only builds and calls is spared these imports.
    from . import by_parts, problems, spaces
    from .contest import Budget
    from .jobs import Job, packed
    from .progress import Progress
    from .runs import Entrants, Run
    from .venues import Cluster, ThisMachine

    start = time.monotonic()
    most_seconds = _limit("seconds", seconds, _USUAL_SECONDS if trials is None else math.inf)
    most_trials = _limit("trials", trials, math.inf, numbers.Integral)
    timeout = min(_limit("timeout", timeout, 60), 1e5)
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    memory = int(min(_limit("memory_bytes", memory_bytes, half), 2**60))
    if not isinstance(seed, int):
        raise TuningError(f"seed must be an integer, not {describe(seed)}")

    function, given = None, []
    if isinstance(what, Jitted):
        if sizes is not None or examples is not None or not isinstance(inputs, list | tuple):
            raise TuningError("for a jitted function, pass a list of arguments and no sizes")
        records, name = records or what._records, name or what._name
        what, inputs, examples, own_place = what._program(inputs)
        target = own_place if target is None else target
    elif callable(what):
        function, options = what, spaces.checked_knobs(knobs)
        what = spaces.returned_schedule(function(**{k: v[0] for k, v in options.items()}))
    if function is None and knobs is not None:
        raise TuningError("knobs are for a function that takes them and returns a schedule")
    if isinstance(what, Schedule):
        steps = spaces.steps_of(what)
        given = [] if function else [spaces.Point({}, {}, steps)]
        what = what.outputs
    place = devices.place("cpu" if target is None else target)
    machine, signature = devices.resolve(place), Signature(checked_outputs(what), inputs)
    if machine.kind == "cpu":
        check_can_run(machine)
    title = signature.outputs[0].name if name is None else checked_name(name)
    samples = problems.samples_of(signature, sizes, examples)
    earlier = _earlier(records)

    common = problems.shared_sizes(samples)
    parts, program = Parts(signature, machine, common), keys.program_key(signature)
    is_small = len(parts.all) <= by_parts.MOST_PARTS_SEARCHED_WHOLE
    device = str(place) if isinstance(place, devices.Device) else None
    job = Job(title, packed(signature), samples, machine, device, timeout, memory)
    venue = ThisMachine(job) if executor is None else Cluster(job, executor, place)
    bar, finished = Progress(title, progress, most_seconds, most_trials), False
    run, budget = Run(venue, records, earlier, bar, seed), Budget(start + most_seconds, most_trials)
    try:
        if function is not None:
            space = spaces.of_function(function, options, signature, timeout, memory)
            automatic, model = (
                spaces.automatic(parts.steered, machine)(spaces.usual),
                space(spaces.usual),
            )
            automatic = automatic._replace(options={}, knobs={})
            run.hold(job, program, Entrants(space, automatic, [model], model), budget)
        elif is_small:
            model = (space := spaces.automatic(parts.steered, machine))(spaces.usual)
            run.hold(job, program, Entrants(space, model, given, model), budget)
        else:
            by_parts.tune_by_parts(run, job, signature, parts, given, budget)
        finished = True
    except KeyboardInterrupt:
        pass
    finally:
        venue.close()
        bar.close(finished)
    all_sizes = [sample.sizes for sample in samples]
    best = run.leaders(program, all_sizes)
    for winner in best if is_small else ():
        by_parts.record_by_parts(run, parts, winner)
    of_parts = [
        x for part in parts.all for x in run.leaders(part.key, map(part.sizes_at, all_sizes))
    ]
    distinct = list({id(x): x for x in of_parts}.values())
    return Tuning(title, signature, place, best, run.trials, not finished, distinct, all_sizes[0])


def _limit(name: str, value: Any, usual: float, kind: Any = numbers.Real) -> float:
    if value is None:
        return usual
    if isinstance(value, bool) or not isinstance(value, kind) or not value > 0:
        whole = "integer" if kind is numbers.Integral else "number"
        raise TuningError(f"{name} must be a positive {whole}, not {describe(value)}")
    return float(min(value, 1e18))


def _earlier(records: files.Path | None) -> list[Trial]:
    if records is None:
        return []
    files.create(records)
    return files.read(records)
