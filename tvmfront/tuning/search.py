"""Proposes changes to the fastest, ranked by the cost model and by what each value has cost."""

from __future__ import annotations

import itertools
import json
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from .spaces import Chooser, Point, Space

_NEIGHBOURS = 48
_PARENTS = 4
# Of the logarithm of a time: what one value may do to it, and what noise and interplay do.
_EFFECT, _NOISE = 0.12, 0.08
# A slower trial counts as this many times slower than the fastest, as a failure does.
_WORST = 2.0
_WILD_GUESSES = 200
# The ideas that are scheduled and estimated for each one that is compiled.
_ESTIMATED = 4


class Search(Protocol):
    def propose(self, is_new: Callable[[Point], bool], sample: int) -> Point | None:
        """A point that is worth trying at that sample's sizes; None once there is none left."""

    def learn(self, point: Point, sample: int, speedup: float | None) -> None: ...


def _changes(point: Point) -> dict[str, Any]:
    return {
        k: v for k, v in point.knobs.items() if json.dumps(v) != json.dumps(point.options[k][0])
    }


def _marks(changes: dict[str, Any]) -> frozenset[str]:
    return frozenset(map(json.dumps, changes.items()))


def following(changes: dict[str, Any]) -> Chooser:
    """The usual values, but for those changes that are among the options."""

    def choose(name: str, options: tuple[Any, ...]) -> Any:
        wanted = json.dumps(changes.get(name, options[0]))
        return next((x for x in options if json.dumps(x) == wanted), options[0])

    return choose


class GuidedSearch:
    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._random = space, random.Random(seed)
        self._normal = np.random.default_rng(self._random.getrandbits(64))
        self._results: dict[int, list[tuple[float, Point]]] = {}
        self._asked: set[frozenset[str]] = set()
        self._waiting: list[Point] = []

    def learn(self, point: Point, sample: int, speedup: float | None) -> None:
        cost = math.inf if speedup is None else -math.log(speedup)
        self._results.setdefault(sample, []).append((cost, point))
        self._asked.add(_marks(_changes(point)))

    def propose(self, is_new: Callable[[Point], bool], sample: int) -> Point | None:
        results = sorted(self._results.get(sample, []), key=lambda x: x[0])
        effects = self._effects(results)
        fresh = filter(is_new, self._realized(self._ideas(results, effects)))
        self._waiting = list(filter(is_new, self._waiting))
        for point in itertools.islice(fresh, _ESTIMATED):
            if not point.cycles or not _changes(point):
                return point
            self._waiting.append(point)

        def promise(point: Point) -> float:
            return math.log(point.cycles) + sum(effects.get(x, 0) for x in _marks(_changes(point)))

        return min(self._waiting, key=promise, default=None)

    def _realized(self, ideas: Iterator[dict[str, Any]]) -> Iterator[Point]:
        for changes in ideas:
            if _marks(changes) not in self._asked:
                self._asked.add(_marks(changes))
                yield self._space(following(changes))

    def _ideas(
        self, results: list[tuple[float, Point]], effects: dict[str, float]
    ) -> Iterator[dict[str, Any]]:
        """It draws an effect for each value that has not been tried."""
        yield {}
        points, ideas = [point for _, point in results] or [self._space(following({}))], []
        for _ in range(_NEIGHBOURS):
            rank = min(int(self._random.expovariate(1.0)), _PARENTS - 1, len(points) - 1)
            ideas.append(self._mutated(points[rank], self._random.choice((1, 2, 2, 3))))
        for mark in sorted({mark for idea in ideas for mark in _marks(idea)} - set(effects)):
            effects[mark] = self._random.gauss(0, _EFFECT)
        yield from sorted(ideas, key=lambda idea: math.fsum(map(effects.__getitem__, _marks(idea))))
        for _ in range(_WILD_GUESSES):
            point = self._random.choice(points)
            yield self._mutated(point, self._random.randint(1, len(point.options) or 1))

    def _mutated(self, point: Point, count: int) -> dict[str, Any]:
        knobs = dict(point.knobs)
        # Each kind of choice gets as many tries, however many stages have it.
        kinds = Counter(name.rpartition(".")[2] for name in knobs)
        order = sorted(
            knobs, key=lambda x: self._random.expovariate(1) * kinds[x.rpartition(".")[2]]
        )
        for name in order[:count]:
            others = [x for x in point.options[name] if json.dumps(x) != json.dumps(knobs[name])]
            knobs[name] = self._random.choice(others or [knobs[name]])
        return _changes(point._replace(knobs=knobs))

    def _effects(self, results: list[tuple[float, Point]]) -> dict[str, float]:
        """One draw from the posterior of a linear model, so that doubt leads to exploring."""
        if not results or math.isinf(results[0][0]):
            return {}
        costs = np.minimum([cost for cost, _ in results], results[0][0] + math.log(_WORST))
        rows = [_marks(_changes(point)) for _, point in results]
        marks = sorted(frozenset().union(*rows))
        table = np.array([[1.0, *(mark in row for mark in marks)] for row in rows])
        precision = table.T @ table / _NOISE**2 + np.eye(len(marks) + 1) / _EFFECT**2
        mean = np.linalg.solve(precision, table.T @ (costs - costs.mean()) / _NOISE**2)
        doubt = np.linalg.solve(
            np.linalg.cholesky(precision).T, self._normal.normal(size=len(mean))
        )
        return dict(zip(marks, (mean + doubt)[1:], strict=True))
