"""Finds the choices for which the cost model expects a group to run fastest.

The rules' own choices are the start. One choice at a time is changed, and the change is kept if
the estimate falls by more than the model could be wrong.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..base.target import Target
from ..costs.model import Model, Sketch
from ..scheduling.stage import Stage
from .choices import Choices, Key, Reason, Weighing
from .graph import Graph
from .groups import Group, within_reach
from .tiles import NO_TILES

# The model sees what these do. The other choices are left to their rules, and to the tuner.
_FORMS = ("fuse_rows", "epilogue", "tiles", "register_tile")
_ORDERS = ("terms_outside",)
_LOOPS = (
    "vector_axis",
    "flatten",
    "fuse_channels",
    "phases",
    "in_parts",
    "blocked",
    "bands_of_rows",
)
_SIZES = ("band", "width", "panels")
# What a change must save, of the estimate. The model is least sure of what LLVM makes of a loop.
_GAINS = {_FORMS: 0.05, _ORDERS: 0.05, _LOOPS: 0.2, _SIZES: 0.03}
_NEGLIGIBLE_CYCLES = 2000
# Producers that do not fit in a cache beside wide tiles may do so beside these.
_NARROW_TILES = 4
_MOST_REMEMBERED = 512

_remembered: dict[Hashable, Mapping[Key, Any]] = {}


class Attempt(NamedTuple):
    cycles: float
    # What the producers that joined the group would have taken at root.
    spared: float
    computing: float
    decisions: Weighing
    # The stages whose instructions take much longer than their work needs.
    wasteful: Container[Stage]
    # The most that any of its parallel loops or launches has.
    tasks: float

    def gain_over(self, other: Attempt) -> float:
        return (other.cycles - other.spared) - (self.cycles - self.spared)


class Search:
    """For a CPU."""

    weighed: Sequence[str] = (*_FORMS, *_ORDERS, *_LOOPS, *_SIZES, "place")

    def __init__(self, graph: Graph, target: Target) -> None:
        self._graph, self._target, self._model = graph, target, Model(graph.schedule, target)
        self._at_root = functools.cache(self._cycles_at_root)

    def schedule(self, stage: Stage, choices: Choices) -> list[Stage]:
        """Returns the stages of its group. `choices` has the last word."""
        reach = self._reach(stage)
        if (values := _remembered.pop(key := self._key(reach), None)) is None:
            # The others follow from their rules, which see what `choices` overrides.
            values = {
                k: v
                for k, v in self._best(reach).decisions.values.items()
                if k.what in self.weighed
            }
        _remembered[key] = values
        if len(_remembered) > _MOST_REMEMBERED:
            _remembered.pop(next(iter(_remembered)), None)
        if choices.reasons is not None:
            choices.reasons[stage] = list(self._reasons(reach, self._attempt(reach, values)))
        weighing = Weighing(reach, values, self._at_root, choices)
        return self._members(reach, Sketch(self._model), weighing)

    def _reach(self, stage: Stage) -> list[Stage]:
        return within_reach(self._graph, stage)

    def _members(self, reach: list[Stage], sketch: Sketch, choices: Weighing) -> list[Stage]:
        """Gives the group its directives, and adds its stages to the sketch."""
        return Group(self._graph, reach, sketch, self._target, choices).schedule()

    def _best(self, reach: list[Stage]) -> Attempt:
        best = self._attempt(reach, {})
        if best.cycles + sum(map(self._at_root, reach[1:])) < _NEGLIGIBLE_CYCLES:
            return best

        def improves(key: Key, value: Any, afresh: bool = False) -> bool:
            nonlocal best
            other = self._changed(reach, best, key, value, afresh)
            gain, least = other.gain_over(best), next(x for y, x in _GAINS.items() if key.what in y)
            # Other loops are tried for their instructions. The model overrates their use of caches.
            quicker = key.what not in _LOOPS or other.computing < best.computing
            better = quicker and gain > least * best.cycles
            best = other if better else best
            return better

        for key in decisions(lambda: best, _FORMS + _ORDERS + _LOOPS):
            if key.what in _LOOPS and reach[key.stage] not in best.wasteful:
                continue
            for value in [
                x for x in best.decisions.options[key] if x != best.decisions.values[key]
            ]:
                improves(key, value)
        if sum(key.what == "place" for key in best.decisions.values) > 2:
            loops = {k: v for k, v in best.decisions.values.items() if k.what != "place"}
            deeper = self._attempt(reach, loops, daring=True)
            best = deeper if deeper.gain_over(best) > _GAINS[_SIZES] * best.cycles else best
        for key in (x for what in _SIZES for x in decisions(lambda: best, [what])):
            if (
                key.what == "width"
                and best.decisions.values.get(Key(0, "tiles", 0), NO_TILES) != NO_TILES
            ):
                improves(key, _NARROW_TILES, afresh=True)
            start = best.decisions.values[key]
            for factor in 0.5, 2:
                while size := int(best.decisions.values[key] * factor):
                    if not improves(key, size):
                        break
                if best.decisions.values[key] != start:
                    break
        return best

    def _changed(
        self, reach: list[Stage], old: Attempt, key: Key, value: Any, afresh: bool = False
    ) -> Attempt:
        """Producers are placed again if the loops that they were placed in have changed."""
        values = old.decisions.values
        if key.what in _FORMS and (key.stage == 0 or key.what == "epilogue"):
            values = {k: v for k, v in values.items() if k.what in _FORMS}
        elif afresh or (key.stage == 0 and key.what not in _SIZES):
            values = {k: v for k, v in values.items() if k.what != "place"}
        elif key.what == "place":
            values = {k: v for k, v in values.items() if k.what != "place" or k.stage < key.stage}
        return self._attempt(reach, {**values, key: value})

    def _attempt(
        self, reach: list[Stage], values: Mapping[Key, Any], daring: bool = False
    ) -> Attempt:
        sketch = Sketch(self._model)
        weighing = Weighing(reach, values, self._at_root, Choices(), daring)
        with self._model.trying():
            members = self._members(reach, sketch, weighing)
            estimates = sketch.estimates().values()
        cycles, computing = sum(x.cycles for x in estimates), sum(x.computing for x in estimates)
        spared = sum(map(self._at_root, members[1:]))
        tasks = max((x.tasks for x in estimates), default=0)
        return Attempt(cycles, spared, computing, weighing, sketch.wasteful(), tasks)

    def _cycles_at_root(self, stage: Stage) -> float:
        if self._graph.follows_its_reader(stage):
            return 0
        return self._attempt([stage], {}).cycles + self._model.allocating(stage)

    def _reasons(self, reach: list[Stage], best: Attempt) -> Iterator[Reason]:
        made = best.decisions
        for key in decisions(lambda: best, self.weighed):
            if key.what in _LOOPS and made.values[key] == made.options[key][0]:
                continue
            others = {
                x: 1 + best.gain_over(self._changed(reach, best, key, x)) / max(best.cycles, 1)
                for x in made.options[key]
                if x != made.values[key]
            }
            yield Reason(made.names[key], made.values[key], others)

    def _key(self, reach: list[Stage]) -> Hashable:
        """It holds what the rules and the model see, and no names, so equal layers share one."""
        numbers: dict[object, int] = {}
        graph, parts = self._graph, []
        for stage in reach:
            summary, (work, arrays) = graph.summaries[stage], self._model.work(stage)
            wiring = tuple((numbers.setdefault(x, len(numbers)), x.dtype) for x in arrays)
            reads = tuple((x.dense, graph.schedule.is_constant(x.tensor)) for x in summary.reads)
            loops = tuple(
                (extent, summary.typical[x], x in summary.in_values, x in summary.in_bounds)
                for x, extent in summary.extents.items()
            )
            kind = summary.kind, summary.in_order, summary.states, summary.periods, len(stage.axes)
            nesting = summary.inner, bool(stage.inner_stages), graph.follows_its_reader(stage)
            parts.append((work, wiring, reads, loops, kind, nesting))
        return self._target, *parts


def decisions(best: Callable[[], Attempt], kinds: Sequence[str]) -> Iterator[Key]:
    """Each once. One choice can bring others into play."""
    seen: set[Key] = set()
    while key := next(
        (x for x in best().decisions.values if x.what in kinds and x not in seen), None
    ):
        seen.add(key)
        yield key
