"""Proposes knobs: changes to the fastest so far, ranked by a model of what each value has cost."""

from __future__ import annotations

import json
import math
import random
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

    def learn(self, point: Point, sample: int, speedup: float | None) -> None:
        cost = math.inf if speedup is None else -math.log(speedup)
        self._results.setdefault(sample, []).append((cost, point))
        self._asked.add(_marks(_changes(point)))

    def propose(self, is_new: Callable[[Point], bool], sample: int) -> Point | None:
        for changes in self._ideas(sorted(self._results.get(sample, []), key=lambda x: x[0])):
            if _marks(changes) not in self._asked:
                self._asked.add(_marks(changes))
                if is_new(point := self._space(following(changes))):
                    return point
        return None

    def _ideas(self, results: list[tuple[float, Point]]) -> Iterator[dict[str, Any]]:
        yield {}
        points = [point for _, point in results] or [self._space(following({}))]
        effects, ideas = self._effects(results), []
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
        for name in self._random.sample(list(knobs), min(count, len(knobs))):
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
