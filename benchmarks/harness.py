"""Times contenders side by side: interleaved, on the same threads, each from an idle machine."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tvmfront.base.units import duration

# OpenBLAS and OpenMP spin for a while after a call, and would steal cores from whoever is next.
IDLE_SECONDS = 0.25
BURST_SECONDS = 0.15


class Race(NamedTuple):
    work: str
    peer: str
    ours: Callable[[], object]
    theirs: Callable[[], object]
    goal: float
    # Calls for each reading of the clock, where one call is too short to time.
    batch: int = 1


def _burst(call: Callable[[], object], batch: int) -> float:
    time.sleep(IDLE_SECONDS)
    call()
    times: list[float] = []
    end = time.perf_counter() + BURST_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        times.append((time.perf_counter() - start) / batch)
    return statistics.median(times)


def interleaved(
    calls: Sequence[Callable[[], object]], rounds: int, batch: int = 1
) -> list[list[float]]:
    """Each one's time in each round."""
    times: list[list[float]] = [[] for _ in calls]
    turns = list(zip(times, calls, strict=True))
    for n in range(rounds):
        for own, call in turns if n % 2 else turns[::-1]:
            own.append(_burst(call, batch))
    return times


def run(race: Race, rounds: int) -> tuple[float, float, list[float]]:
    """Our median time, the peer's, and each round's ratio of the peer's time to ours."""
    ours, theirs = interleaved([race.ours, race.theirs], rounds, race.batch)
    ratios = sorted(b / a for a, b in zip(ours, theirs, strict=True))
    return statistics.median(ours), statistics.median(theirs), ratios


def print_table(races: Iterable[Race], rounds: int) -> None:
    print("| Work | Peer | Ours | Peer's | Peer's time / ours (range) | Goal |")
    print("|---" * 6 + "|")
    for race in races:
        ours, theirs, ratios = run(race, rounds)
        ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        cells = race.work, race.peer, duration(ours), duration(theirs), ratio, race.goal
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
