"""Where trials run: on this machine, or on the workers of a Dask cluster."""

from __future__ import annotations

import collections
import contextlib
import json
import math
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .._native import usable_cores
from ..base.errors import Error, TuningError, describe, listing
from ..base.target import Target
from ..records import keys
from ..runtime import devices
from .contest import Contest
from .jobs import Candidate, Job, Outcome
from .processes import Failure
from .station import Incumbents, Station, batch_size

if TYPE_CHECKING:
    from distributed import Client, Future

_Work: TypeAlias = Callable[[Station], list[Any]]

_POLL_SECONDS = 0.25
_SECONDS_BETWEEN_SEARCHES = 5
# A station whose tuner has been killed ends its processes after this long.
_IDLE_SECONDS = 600


class ThisMachine:
    def __init__(self, job: Job) -> None:
        self._station = Station(job)
        self.take, self.ask = self._station.take, self._station.ask
        self.device = keys.device_key(job.target if job.target.kind == "cpu" else job.place())

    def search(self, contest: Contest) -> None:
        while batch := contest.next_batch(batch_size(usable_cores(""))):
            for outcome in self._station.run(batch, contest.incumbents, contest.seconds_left):
                contest.record(outcome)

    def run(self, candidate: Candidate, rivals: Incumbents) -> Iterator[Outcome]:
        return self._station.run([candidate], rivals, math.inf)

    def close(self) -> None:
        self._station.close()


class Cluster:
    """Each worker has one batch at a time. That of a worker which is lost goes to another."""

    def __init__(self, job: Job, client: Client, place: Target | devices.Device) -> None:
        if not all(hasattr(client, name) for name in ("submit", "run", "nthreads", "scatter")):
            raise TuningError(f"executor must be a Dask distributed Client, not {describe(client)}")
        self._job, self._client, self._token = job, client, uuid.uuid4().hex
        self._wanted = keys.device_key(place)
        self._running: dict[str, tuple[Future[list[Any]], Sequence[Candidate]]] = {}
        # The job that each worker's station has.
        self._told: dict[str, Job] = {}
        # For each matching worker, its device and its cores.
        self._workers: dict[str, tuple[str, int]] = {}
        offers = self._find_workers()
        if not self._workers:
            raise TuningError(
                f"no Dask worker has {keys.device_text(self._wanted)}; they have {listing(offers)}"
            )
        self.device = self._wanted

    def take(self, job: Job) -> None:
        self._job = job
        self._running.clear()  # A job that failed leaves its batch behind.

    def ask(self, function: Callable[..., object], *args: object) -> Any:
        answers = self._once(lambda station: [station.ask(function, *args)])
        return next(answers, Failure("crashed", "every matching Dask worker is gone"))

    def search(self, contest: Contest) -> None:
        while True:
            if time.monotonic() > self._searched + _SECONDS_BETWEEN_SEARCHES or not self._workers:
                self._find_workers()
            if not self._workers:
                warnings.warn("every matching Dask worker is gone, so tuning ends", stacklevel=4)
                return
            for worker, (_, cores) in self._workers.items():
                # The others wait for the first to set the pace.
                if worker not in self._running and not (
                    self._running and None in contest.incumbents
                ):
                    if batch := contest.next_batch(batch_size(cores)):
                        work = _trying(batch, contest.incumbents, contest.seconds_left)
                        self._submit(worker, work, batch)
            if not self._running:
                return
            for sent, outcomes in self._finished():
                if outcomes is None:
                    contest.put_back(sent)
                for outcome in outcomes or ():
                    contest.record(outcome)

    def run(self, candidate: Candidate, rivals: Incumbents) -> Iterator[Outcome]:
        return self._once(_trying([candidate], rivals, math.inf))

    def _once(self, work: _Work) -> Iterator[Any]:
        while self._workers:
            if not self._running:
                self._submit(next(iter(self._workers)), work, [])
            for _, outcomes in self._finished():
                if outcomes is not None:
                    yield from outcomes
                    return

    def close(self) -> None:
        with contextlib.suppress(Exception):  # The cluster may be gone.
            self._client.cancel([future for future, _ in self._running.values()])
            alive = set(self._told) & set(self._client.nthreads())
            if alive:
                self._client.run(_close, self._token, workers=list(alive), on_error="ignore")

    def _find_workers(self) -> list[str]:
        """Returns what all the workers have, for a message."""
        try:
            answers = self._client.run(
                _offers, self._job.target, self._job.device, on_error="return"
            )
        except Exception as error:
            raise TuningError(f"cannot reach the Dask cluster: {error}") from None
        self._searched = time.monotonic()
        offers = [(w, *x) for w, each in answers.items() if isinstance(each, list) for x in each]
        matching = [offer for offer in offers if keys.is_on(offer[1], self._wanted)]
        if matching:  # A bare target leaves a choice, and times compare only on one model.
            counts = collections.Counter(json.dumps(key) for _, key, _, _ in matching)
            self._wanted = json.loads(counts.most_common(1)[0][0])
        self._workers = {
            w: (name, n) for w, key, name, n in reversed(matching) if key == self._wanted
        }
        problems = (f"a problem ({x})" for x in answers.values() if not isinstance(x, list))
        return list(dict.fromkeys((*(keys.device_text(key) for _, key, _, _ in offers), *problems)))

    def _submit(self, worker: str, work: _Work, batch: Sequence[Candidate]) -> None:
        is_told, self._told[worker] = self._told.get(worker) is self._job, self._job
        job = None if is_told else self._job._replace(device=self._workers[worker][0])
        # In a closure, or Dask would search the tuples for tasks.
        arguments = self._token, job, work
        future = self._client.submit(
            lambda: _run(*arguments), key=f"tvmfront-{uuid.uuid4().hex}", workers=[worker]
        )
        self._running[worker] = future, batch

    def _finished(self) -> Iterator[tuple[Sequence[Candidate], list[Any] | None]]:
        """Each batch that has ended, with None if it was lost."""
        from distributed import wait

        with contextlib.suppress(Exception):  # A timeout, or what the futures will tell.
            wait([x for x, _ in self._running.values()], _POLL_SECONDS, "FIRST_COMPLETED")
        try:
            alive = self._client.nthreads()
        except Exception:
            alive = {}
        for worker, (future, batch) in list(self._running.items()):
            if worker in alive and not future.done():
                continue
            outcomes = None
            try:
                outcomes = future.result(_SECONDS_BETWEEN_SEARCHES) if worker in alive else None
            except Error:
                raise
            except Exception as error:
                if future.status == "error" and worker in self._client.nthreads():
                    raise TuningError(f"a Dask worker failed: {error!r}") from None
            if outcomes is None:
                with contextlib.suppress(Exception):
                    future.cancel()
                self._workers.pop(worker, None)
            del self._running[worker]
            yield batch, outcomes


def _trying(batch: Sequence[Candidate], incumbents: Incumbents, seconds: float) -> _Work:
    rivals = list(incumbents)
    return lambda station: list(station.run(batch, rivals, seconds))


# On a Dask worker: each run's station, and the timer that closes it.
_stations: dict[str, tuple[Station, threading.Timer]] = {}


def _offers(target: Target, name: str | None) -> list[tuple[dict[str, Any], str, int]]:
    found = devices.of_kind(name.partition(":")[0] if name else target.kind)
    # For a CPU, the key has the features that the target uses.
    return [
        (keys.device_key(target if each.kind == "cpu" else each), str(each), usable_cores(""))
        for each in found
        if not each.target._lacks(target)
    ]


def _run(token: str, job: Job | None, work: _Work) -> list[Any]:
    if job is not None and token not in _stations:
        station = Station(job)
    else:
        station, timer = _stations[token]
        timer.cancel()
        if job is not None:
            station.take(job)
    timer = threading.Timer(_IDLE_SECONDS, station.close)
    timer.daemon, _stations[token] = True, (station, timer)
    try:
        return work(station)
    finally:
        timer.start() if token in _stations else station.close()


def _close(token: str) -> None:
    if token in _stations:
        station, timer = _stations.pop(token)
        if timer.is_alive():  # Otherwise a batch is running, and closes it.
            timer.cancel()
            station.close()
