"""The search and the races, on made-up times, so that no real clock decides a test."""

import math
import random
import threading

import pytest

from tvmfront.tuning import racing
from tvmfront.tuning.processes import cores
from tvmfront.tuning.search import GuidedSearch
from tvmfront.tuning.spaces import Point


def explore(options, speed, trials, seed):
    def space(choose):
        knobs = {name: choose(name, values) for name, values in options.items()}
        return Point(options, knobs, repr(knobs))

    search, found = GuidedSearch(space, seed), {}
    while len(found) < trials and (point := search.propose(lambda x: x.steps not in found, 0)):
        found[point.steps] = speed(**point.knobs)
        search.learn(point, 0, found[point.steps])
    return found


def test_a_small_space_is_tried_whole_and_once():
    assert len(explore({"a": (1, 2, 3), "b": (1, True, 1.0, "x")}, lambda a, b: a, 99, 0)) == 12


@pytest.mark.slow
def test_it_climbs_in_a_large_space():
    options = dict.fromkeys("abcdefgh", (0, 1, 2, 3))

    def speed(**knobs):
        return math.prod((1, 0.8, 1.2, 0.9)[value] for value in knobs.values())

    # Of 65,536 points, one in 2,600 has seven knobs right.
    assert all(max(explore(options, speed, 80, seed).values()) > 1.2**6.9 for seed in range(5))


def races(ratio, count=300, defending=False):
    """The machine's speed drifts by a factor of two, and a tenth of all runs are interrupted."""
    noise, calls = random.Random(0), []

    def timer(seconds):
        def timed(repeats):
            calls.append(seconds)
            drift = 1.5 + math.sin(len(calls) / 15) / 2
            return seconds * drift * noise.gauss(1, 0.04) * (3 if noise.random() < 0.1 else 1)

        return timed

    ours, theirs = timer(2e-3 / ratio), timer(2e-3)
    found = [racing.against(ours, theirs, min(ours(1), ours(1)), defending) for _ in range(count)]
    return sum(x.status == "best" for x in found) / count, len(calls) / count


def test_noise_does_not_crown_a_slower_kernel():
    assert races(0.95)[0] == races(0.95, defending=True)[0] == 0
    assert races(1.0)[0] < 0.05 and races(1.1)[0] > 0.8


def test_a_slow_kernel_is_dropped_after_a_few_runs():
    assert races(0.2)[1] < 6 and races(0.7)[1] < 14


@pytest.mark.parametrize(("first", "second"), [(False, False), (False, True), (True, False)])
def test_nothing_compiles_during_a_measurement(first, second, own_cores):
    entered = threading.Event()

    def enter():
        with cores(alone=second):
            entered.set()

    with cores(alone=first):
        threading.Thread(target=enter).start()
        assert entered.wait(0.3 if first or second else 60) == (not first and not second)
    assert entered.wait(60)
