"""What the contests of one `tv.tune` share: the workers, the records and the progress bar."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..records import files, winners
from ..records.trials import Trial
from .contest import Budget, Contest
from .jobs import Job
from .progress import Progress
from .search import GuidedSearch
from .spaces import Point, Space
from .venues import Cluster, ThisMachine

# For each sample, to race its winner against the automatic schedule.
_PLAY_OFF_SECONDS = 0.75


class Entrants(NamedTuple):
    """What a contest starts with, and where it finds more."""

    space: Space
    automatic: Point
    given: Sequence[Point]
    # The space's first point, which has its knobs.
    model: Point


class Run:
    def __init__(
        self,
        venue: ThisMachine | Cluster,
        records: files.Path | None,
        earlier: Sequence[Trial],
        bar: Progress,
        seed: int,
    ) -> None:
        self.venue, self._records, self._bar, self._seed = venue, records, bar, seed
        # All that is known of this device, earlier runs included.
        self.history = [x for x in earlier if x.device == venue.device]
        self.trials: list[Trial] = []

    def record(self, trials: Sequence[Trial]) -> None:
        if self._records is not None:
            files.append(self._records, trials)
        self.history += trials

    def leaders(self, program: str, samples: Iterable[Mapping[str, int]]) -> list[Trial]:
        trials = [x for x in self.history if x.program == program]
        return [
            x for sizes in samples for x in winners.unbeaten(winners.at_sizes(trials, sizes))[:1]
        ]

    def hold(
        self, job: Job, program: str, entrants: Entrants, budget: Budget, at_once: bool = False
    ) -> int:
        """Returns how many trials it took. With `at_once`, nothing is recorded until the end."""

        def keep(new: Sequence[Trial]) -> None:
            if not at_once:
                self.record(new)
                self.trials += new
            self._bar.show(self.trials, list(map(contest.leader, range(len(job.samples)))))

        spare = min(_PLAY_OFF_SECONDS * len(job.samples), budget.seconds_left / 2)
        contest = Contest(
            job,
            {"name": job.name, "program": program, "device": self.venue.device},
            [x for x in self.history if x.program == program],
            GuidedSearch(entrants.space, self._seed),
            budget._replace(until=budget.until - spare),
            keep,
        )
        self.venue.take(job)
        contest.open_with(entrants.automatic, entrants.given, entrants.model)
        self.venue.search(contest)
        for candidate, rivals in list(contest.play_offs()):
            for outcome in self.venue.run(candidate, rivals):
                contest.record_play_off(outcome)
        if at_once:
            self.record(contest.trials)
            self.trials += contest.trials
        return contest.started
