"""A run's bookkeeping: what to try next, who is ahead, and what goes in the records."""

from __future__ import annotations

import collections
import dataclasses
import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..base.errors import TuningError
from ..records import keys, winners
from ..records.trials import Trial, now
from .jobs import Candidate, Job, Outcome, Timing
from .processes import Failure
from .search import Search
from .spaces import Point

_LONGEST_ERROR = 600


class Budget(NamedTuple):
    # By `time.monotonic`.
    until: float
    trials: float

    @property
    def seconds_left(self) -> float:
        return self.until - time.monotonic()


class Contest:
    def __init__(
        self,
        job: Job,
        identity: Mapping[str, Any],
        earlier: Sequence[Trial],
        search: Search,
        budget: Budget,
        on_trials: Callable[[Sequence[Trial]], None],
    ) -> None:
        """All its trials share the fields in `identity`, as do those of `earlier` runs."""
        self._job, self._identity, self._search = job, identity, search
        self._budget, self._on_trials = budget, on_trials
        self._history = [winners.at_sizes(earlier, sample.sizes) for sample in job.samples]
        self._seen = set.intersection(*({x.id for x in each} for each in self._history))
        self._queue: collections.deque[Candidate] = collections.deque()
        self._points: dict[str, Point] = {}
        self._speedups: dict[tuple[str | None, int], float] = {}
        self._automatic: Candidate | None = None
        self._rounds = 0
        self.incumbents: list[Candidate | None] = [None] * len(job.samples)
        self.trials: list[Trial] = []
        self.started = 0

    def open_with(self, automatic: Point, given: Sequence[Point], model: Point) -> None:
        """The automatic schedule goes first, then earlier winners. `model` has the knobs."""
        if isinstance(automatic.steps, Failure):
            raise TuningError(f"there is no automatic schedule: {automatic.steps.message}")
        self._enter(automatic)
        defended: dict[str, frozenset[int]] = collections.defaultdict(frozenset)
        for n, trials in enumerate(self._history):
            for trial in trials:
                if not model.options.keys().isdisjoint(trial.knobs):
                    self._search.learn(_point_of(trial, model), n, trial.speedup)
            for trial in winners.unbeaten(trials):
                defended[_id(point := _point_of(trial, model))] |= {n}
                self._points.setdefault(_id(point), point)
        for name, samples in defended.items():
            if name != _id(automatic):
                self._queue.append(Candidate(name, str(self._points[name].steps), samples))
        self._seen.update(defended)
        for point in given:
            if self._is_new(point):
                self._enter(point)

    @property
    def seconds_left(self) -> float:
        return self._budget.seconds_left

    def leader(self, sample: int) -> Trial | None:
        return next(iter(winners.unbeaten(self._history[sample])), None)

    def next_batch(self, size: int) -> list[Candidate]:
        """Empty once the budget or the space is spent."""
        self._rounds += 1
        while len(self._queue) < size and self.started < self._budget.trials:
            sample = self._rounds % len(self._history)
            if self.seconds_left <= 0 or not (point := self._search.propose(self._is_new, sample)):
                break
            self._enter(point)
        batch = list(self._queue)
        self._queue.clear()
        return batch if self.seconds_left > 0 or self._automatic is None else []

    def put_back(self, batch: Sequence[Candidate]) -> None:
        self._queue.extendleft(reversed(batch))

    def record(self, outcome: Outcome) -> None:
        candidate, made = outcome.candidate, []
        for n, (result, rival) in enumerate(zip(outcome.results, outcome.rivals, strict=True)):
            if isinstance(result, Failure) and self._automatic is None:
                raise TuningError(
                    f"the automatic schedule of {self._job.name}, which the others must beat, did "
                    f"not work at {keys.sizes_text(self._job.samples[n].sizes)}: {result.message}"
                    + hint(result)
                )
            made.append(self._judged(candidate, n, result, rival))
            if self._points[candidate.id].knobs:
                self._search.learn(self._points[candidate.id], n, made[-1][1].speedup)
        self._automatic = self._automatic or candidate
        self._keep(made)

    def play_offs(self) -> Iterator[tuple[Candidate, list[Candidate]]]:
        """Each winner with its rivals: the automatic schedule, wherever it is ahead."""
        automatic = self._automatic
        for winner in {each.id: each for each in self.incumbents if each}.values():
            assert automatic is not None
            ahead = [each is not None and each.id == winner.id for each in self.incumbents]
            samples = frozenset(n for n, is_ahead in enumerate(ahead) if is_ahead)
            if winner.id != automatic.id or any(self._others(n, winner) for n in samples):
                rivals = [automatic if is_ahead else winner for is_ahead in ahead]
                yield winner._replace(defends=samples), rivals

    def record_play_off(self, outcome: Outcome) -> None:
        """Gains that were measured one on top of another give way to this direct figure."""
        made = []
        for n in sorted(outcome.candidate.defends):
            winner, result = outcome.candidate, outcome.results[n]
            assert self._automatic is not None
            if not isinstance(result, Timing) or result.status != "best":
                winner = self._automatic
                first = next(x for x in self.trials if x.sizes == self._job.samples[n].sizes)
                result = Timing("best", first.seconds or 0, 1.0)
            trial = self._trial(winner.id, n, result, result.ratio)
            made.append((n, dataclasses.replace(trial, beat=self._others(n, winner))))
        self._keep(made)

    def _others(self, sample: int, winner: Candidate) -> tuple[str, ...]:
        return tuple(x.id for x in winners.unbeaten(self._history[sample]) if x.id != winner.id)

    def _is_new(self, point: Point) -> bool:
        return _id(point) not in self._seen

    def _enter(self, point: Point) -> None:
        self._seen.add(name := _id(point))
        self._points[name] = point
        self.started += 1
        if isinstance(point.steps, str):
            self._queue.append(Candidate(name, point.steps))
            return
        samples = range(len(self._history))
        self._keep([(n, self._trial(name, n, point.steps, None)) for n in samples])
        for n in samples:
            self._search.learn(point, n, None)

    def _judged(
        self, candidate: Candidate, n: int, result: Timing | Failure, rival: str | None
    ) -> tuple[int, Trial]:
        if isinstance(result, Failure):
            return n, self._trial(candidate.id, n, result, None)
        speedup = self._speedups[candidate.id, n] = self._speedups.get((rival, n), 1) * result.ratio
        incumbent, beat = self.incumbents[n], tuple(filter(None, [rival]))
        if result.status == "best" and incumbent is not None and incumbent.id != rival:
            # Another machine found a new incumbent meanwhile, which it must meet too.
            if speedup > self._speedups[incumbent.id, n] and candidate not in self._queue:
                self._queue.appendleft(candidate)
            result = result._replace(status="measured")
        elif result.status == "best":
            self.incumbents[n] = candidate._replace(defends=frozenset())
            if rival is None and self.leader(n):  # An earlier run's winner has yet to be tried.
                result = result._replace(status="measured")
        trial = self._trial(candidate.id, n, result, speedup)
        return n, dataclasses.replace(trial, beat=beat * (result.status == "best"))

    def _trial(self, name: str, n: int, result: Timing | Failure, speedup: float | None) -> Trial:
        point, fields = self._points[name], dict[str, Any]()
        if isinstance(result, Timing):
            fields |= {
                "seconds": float(f"{result.seconds:.4g}"),
                "speedup": float(f"{speedup:.4g}"),
            }
        else:
            # Records are for sharing, so they keep files' names but not where they are.
            fields["error"] = re.sub(r"(?<![\w)\]])/(?:[^/\s]+/)+", "", result.message)[
                :_LONGEST_ERROR
            ]
        if isinstance(point.steps, str) and result.status not in ("measured", "dropped"):
            fields["schedule"] = point.steps
        sizes = self._job.samples[n].sizes
        return Trial(
            **self._identity,
            sizes=sizes,
            at=now(),
            id=name,
            knobs=point.knobs,
            status=result.status,
            **fields,
        )

    def _keep(self, made: Sequence[tuple[int, Trial]]) -> None:
        for n, trial in made:
            self._history[n].append(trial)
            self.trials.append(trial)
        self._on_trials([trial for _, trial in made])


def _id(point: Point) -> str:
    return keys.schedule_key(
        point.steps if isinstance(point.steps, str) else json.dumps(point.knobs)
    )


def _point_of(trial: Trial, model: Point) -> Point:
    options = {name: model.options.get(name, (None, value)) for name, value in trial.knobs.items()}
    return Point(options, dict(trial.knobs), trial.schedule or "")


def hint(failure: Failure) -> str:
    if "out of bounds" in failure.message or "the index is" in failure.message:
        return ". If its indices come from data, pass examples="
    return ". Raise timeout=, or tune at smaller sizes" * (failure.status == "timeout")
