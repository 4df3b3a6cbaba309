"""Decides which of two kernels is faster on a noisy machine, by running them in turns."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from typing import TypeAlias

from .jobs import Timing

# Gives the seconds that each of so many calls takes.
Timer: TypeAlias = Callable[[int], float]

_SHORTEST_TURN = 5e-4
# The rival's time over a candidate's: below which it is dropped at once, or after three rounds.
_HOPELESS, _POOR = 0.5, 0.85
# A smaller gain is not worth a change, and a larger one is beyond noise.
_LEAST_GAIN, _PLAIN_GAIN = 1.01, 1.4
_SCREENING_ROUNDS = 9
_FEWEST_ROUNDS, _MOST_ROUNDS, _RACE_SECONDS = 7, 81, 0.5
# Standard deviations by which a winner's share of the rounds must exceed a half.
_CONFIDENCE = 2.5


class _Rounds:
    def __init__(self, ours: Timer, theirs: Timer, calls: int) -> None:
        self._timers, self._calls = (ours, theirs), calls
        self._times: list[float] = []
        self.ratios: list[float] = []
        self._spent = 0.0

    def play(self) -> None:
        order = (0, 1) if len(self.ratios) % 2 else (1, 0)
        times = {n: self._timers[n](self._calls) for n in order}
        self._times.append(times[0])
        self.ratios.append(times[1] / times[0])
        self._spent += sum(times.values()) * self._calls

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    @property
    def is_over(self) -> bool:
        count = len(self.ratios)
        return count >= _MOST_ROUNDS or (count >= _FEWEST_ROUNDS and self._spent > _RACE_SECONDS)

    @property
    def lead(self) -> float:
        """A sign test, which no outlier can sway."""
        wins = sum(ratio > 1 for ratio in self.ratios)
        return (2 * wins - len(self.ratios)) / math.sqrt(len(self.ratios))

    def timing(self, status: str) -> Timing:
        return Timing(status, statistics.median(self._times), self.ratio)


def _calls(timer: Timer, guess: float) -> int:
    """A first guess from cold calls is too high."""
    seconds = guess if guess > 10 * _SHORTEST_TURN else timer(math.ceil(_SHORTEST_TURN / guess))
    return math.ceil(_SHORTEST_TURN / seconds)


def alone(timer: Timer, guess: float) -> Timing:
    calls = _calls(timer, guess)
    count = min(max(int(_RACE_SECONDS / 5 / (guess * calls)), 1), _MOST_ROUNDS)
    return Timing("best", statistics.median(timer(calls) for _ in range(count)), 1.0)


def against(ours: Timer, theirs: Timer, guess: float, defending: bool) -> Timing:
    """`guess` is from our checked runs. A defender has won before, and need only hold its own."""
    rival = min(theirs(1), theirs(1))
    if not defending and guess > _SHORTEST_TURN and rival / guess < _HOPELESS:
        return Timing("dropped", guess, rival / guess)
    calls = _calls(theirs, rival)
    rounds = _Rounds(ours, theirs, calls)
    while not defending and len(rounds.ratios) < _SCREENING_ROUNDS and not rounds.is_over:
        rounds.play()
        if len(rounds.ratios) >= 3 and rounds.ratio < _POOR:
            return rounds.timing("dropped")
        if len(rounds.ratios) >= 3 and min(rounds.ratios) > _PLAIN_GAIN:
            break
    if not defending and rounds.ratio < _LEAST_GAIN:
        return rounds.timing("measured")
    # Afresh, since luck in the screening is what brought it here.
    rounds = _Rounds(ours, theirs, calls)
    while not rounds.is_over:
        rounds.play()
        if len(rounds.ratios) >= 3 and min(rounds.ratios) > _PLAIN_GAIN:
            return rounds.timing("best")
        if len(rounds.ratios) >= _FEWEST_ROUNDS and not defending:
            if rounds.lead >= _CONFIDENCE and rounds.ratio >= _LEAST_GAIN:
                return rounds.timing("best")
            if rounds.lead <= 0:
                break
    return rounds.timing("best" if defending and rounds.ratio >= 1 else "measured")
