"""One machine's workers. They compile a batch together, and then one of them measures it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from .._native import usable_cores
from ..base.errors import TuningError
from ..compiling.kernels import Built
from . import compiling, measuring, surveys
from .jobs import Candidate, Job, Outcome, Timing
from .processes import Failure, Worker, cores, first_to_answer

# For each sample, the best candidate so far; None until the first has been measured.
Incumbents: TypeAlias = "Sequence[Candidate | None]"

_MOST_COMPILERS = 16
# Compilers wait for the slowest of a batch, so each gets a few candidates.
_CANDIDATES_EACH = 3
# A check is given up once it has taken so many seconds plus so many times the first candidate's.
_GRACE_SECONDS, _GRACE_FACTOR = 3, 20


def batch_size(cores: int) -> int:
    return min(cores, _MOST_COMPILERS) * _CANDIDATES_EACH


class Station:
    def __init__(self, job: Job) -> None:
        self._compilers = [Worker(int) for _ in range(min(usable_cores(""), _MOST_COMPILERS))]
        self._runner = Worker(int)
        self.take(job)

    def take(self, job: Job) -> None:
        """Goes on to another job with the same processes, since starting them is slow."""
        self._job, self._is_open = job, False
        self._patience: dict[int, float] = {}
        self._runner.set_up_with(int)
        for worker in self._compilers:
            worker.set_up_with(compiling.set_up, job._replace(samples=()))  # It needs no examples.

    def ask(self, function: Callable[..., object], *args: object) -> Any:
        """`function(job, *args)`, or a `Failure`, from the worker that runs kernels."""
        with cores(alone=True):
            return self._runner.call(function, self._job, *args, seconds=self._job.timeout)

    def close(self) -> None:
        for worker in (*self._compilers, self._runner):
            worker.stop()

    def run(
        self, batch: Sequence[Candidate], incumbents: Incumbents, seconds: float
    ) -> Iterator[Outcome]:
        """Candidates that there is no time for are left out. A winner is the next one's rival."""
        rivals = list(incumbents)
        until = math.inf if None in rivals else time.monotonic() + seconds  # The first is finished.
        with cores(alone=False):
            self._open()
            built = self._compiled(batch, until)
        for candidate, failure in built:
            if time.monotonic() > until and not candidate.defends:
                return
            met = [rival and rival.id for rival in rivals]
            with cores(alone=True):
                results = [failure or self._tried(candidate, n, x) for n, x in enumerate(rivals)]
            for n, result in enumerate(results):
                rivals[n] = candidate if result.status == "best" else rivals[n]
            yield Outcome(candidate, results, met)

    def _open(self) -> None:
        if self._is_open:
            return
        for worker in self._compilers:
            worker.warm_up()
        limit = self._job.reference_seconds
        wanted = self._runner.call(measuring.reference, self._job, seconds=limit)
        if isinstance(wanted, Failure) and limit is not None:
            wanted = self._runner.call(surveys.no_reference, self._job, seconds=None)
        if isinstance(wanted, Failure):
            raise TuningError(
                f"cannot work out what {self._job.name} should give: {wanted.message}"
            )
        self._runner.set_up_with(measuring.set_up, self._job, wanted)
        self._is_open = True

    def _compiled(
        self, batch: Sequence[Candidate], until: float
    ) -> list[tuple[Candidate, Failure | None]]:
        answers: dict[str, Built | Failure] = {x.id: x.library for x in batch if x.library}
        waiting = [each for each in batch if each.id not in answers]
        busy: dict[Worker, Candidate] = {}
        while waiting or busy:
            for worker in self._compilers:
                if waiting and worker not in busy:
                    worker.prepare()
                    busy[worker] = waiting.pop(0)
                    worker.send(compiling.library, busy[worker].steps, seconds=self._job.timeout)
            if (done := first_to_answer(list(busy), until)) is None:
                break
            answers[busy.pop(done).id] = done.receive()
        for worker in self._compilers:
            worker.stop() if worker in busy else worker.settle()
        found = [(each, answers[each.id]) for each in batch if each.id in answers]
        return [
            (each, x) if isinstance(x, Failure) else (each._replace(library=x), None)
            for each, x in found
        ]

    def _tried(self, candidate: Candidate, n: int, rival: Candidate | None) -> Timing | Failure:
        self._runner.prepare()
        start, limit = time.monotonic(), self._job.timeout
        seconds = self._runner.call(
            measuring.check, candidate, n, seconds=self._patience.get(n, limit)
        )
        took = time.monotonic() - start
        if isinstance(seconds, Failure):
            self._runner.stop()  # It may have damaged the buffers, or the process.
            return seconds
        if self._job.target.kind == "cpu":  # A GPU's driver may compile for any length of time.
            self._patience.setdefault(n, min(_GRACE_SECONDS + _GRACE_FACTOR * took, limit))
        if rival is not None and rival.id == candidate.id:
            rival = None
        timing: Timing | Failure = self._runner.call(
            measuring.race, candidate, rival, n, seconds, seconds=limit + 100 * took
        )
        return timing
