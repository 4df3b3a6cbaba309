"""Puts stages' loops together into groups, and estimates how long each group takes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..analysis.definition import Definition, Field
from ..base.target import Target
from ..directives.loops import Loop
from ..directives.specs import Place
from ..directives.summary import Summary
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from .indices import assumed_sizes
from .instructions import cycles_of, least_cycles, relative_load
from .launches import Launch, launch_of
from .nests import Level, Nest
from .traffic import Traffic
from .work import Work, work_of

# Into L1, L2 and L3: the bytes that one core moves in a cycle, and what starting a run costs.
_BYTES_A_CYCLE, _START_BYTES = (96, 24, 10), (128, 512, 1024)
# Until the prefetcher has found a new stretch of memory, a core waits.
_NEW_STREAM = 150
# From memory, to all the cores together.
_MOST_BYTES_A_CYCLE = 64
_CORES_SHARING_L3 = 8
# Of the shorter of computing and moving, the share that the longer does not hide.
_EXPOSED = 0.3
_FEW, _WASTEFUL = 4, 2
_WAKING, _WAKING_EACH = 4000, 200
# An array of more elements, such as attention's scores, costs these cycles for each to allocate.
_HUGE, _NEW_PAGES = 1 << 28, 2


class Estimate(NamedTuple):
    """In cycles. `computing` and `moving` are as if on one core."""

    cycles: float
    computing: float
    moving: float
    tasks: float
    launch: Launch | None = None


class Site(NamedTuple):
    """A loop in which a stage could be computed."""

    host: Stage
    loop: Loop
    # Where to store a window that would slide there.
    store: tuple[Stage, Loop] | None


class Model:
    """Of one schedule, as it changes. For a CPU, it does not see stages that are inlined later."""

    def __init__(self, schedule: Schedule, target: Target) -> None:
        self.schedule, self.target = schedule, target
        self._sizes = assumed_sizes(schedule._program, schedule._typical)
        self._spec = schedule._frozen()
        self._works: dict[int, tuple[Definition, Work, list[Field]]] = {}

    def work(self, stage: Stage) -> tuple[Work, list[Field]]:
        written = stage._spec.definition
        if id(written) not in self._works:
            self._works[id(written)] = (
                written,
                *work_of(self._spec.expanded(stage._spec), self._sizes),
            )
        _, work, arrays = self._works[id(written)]
        makers = filter(None, map(self.schedule._makers.get, arrays))
        if self.target.kind != "cpu" and any(x._spec.placement == "inline" for x in makers):
            return work_of(self.schedule._frozen().expanded(stage._spec), self._sizes)
        return work, arrays

    def lengths(self, stage: Stage) -> dict[Loop, float]:
        """Of its axes, at the sizes that are typical or assumed."""
        return dict(
            zip((*stage.axes, *stage.reduce_axes), self.work(stage)[0].extents, strict=True)
        )

    def summary(self, stage: Stage) -> Summary:
        """With the inlined stages written in, however directives have changed it since."""
        return stage._summarize(self._spec.expanded(stage._spec))

    def reading(self, reader: Stage, producer: Stage) -> tuple[float, float]:
        """How often one of the reads takes each element, and its `relative_load`."""
        work, arrays = self.work(reader)
        fields, rank = producer._spec.definition.fields, len(reader.axes)
        reads = [x for array, x in zip(arrays, work.accesses, strict=True) if array in fields]
        if not reads or self.target.kind != "cpu":
            return 1, 1
        long = [n for n, extent in enumerate(work.extents) if extent > _FEW]
        axes = [n for n in long if n < rank][-1:] + [n for n in long if n >= rank][-1:]
        lanes = self.target.lanes("float32")
        loads = [max(relative_load(x, axis, lanes) for x in reads) for axis in axes]
        return math.prod(work.extents) / math.prod(reads[0].shape), min(loads, default=1)

    def allocating(self, stage: Stage) -> float:
        """The cycles that it takes to get memory for the whole of a stage."""
        elements = math.prod(self.work(stage)[0].extents[: len(stage.axes)])
        return elements * _NEW_PAGES if elements > _HUGE else 0

    def trying(self) -> contextlib.AbstractContextManager[None]:
        """Takes back the directives that are given inside it."""
        return self.schedule._journal.undoing()

    def of_each_group(self) -> dict[Stage, Estimate]:
        """By the stage that is at root."""
        sketch = Sketch(self)
        for spec in reversed(self._spec.live):
            if spec.definition.fields and not spec.definition.call:
                sketch.add(self.schedule[spec.name])
        return sketch.estimates()


class Sketch:
    """Some of a schedule's stages, which are added consumers first."""

    def __init__(self, model: Model) -> None:
        self._model, self._schedule = model, model.schedule
        self._nests: dict[Stage, Nest] = {}
        self._stages: dict[Nest, Stage] = {}
        self._readers: dict[Field, list[Nest]] = {}
        # For each copy or partial result, the stage that it was made for.
        self._served: dict[Stage, Stage] = {}
        self._packed = _Packed(model.schedule)

    def add(self, stage: Stage) -> None:
        """With the copies and partial results that directives have made for it."""
        if stage in self._nests or stage._spec.placement == "inline":
            return
        nest = self._nests[stage] = self._nest(stage, self._level(stage))
        self._stages[nest], makers = stage, self._schedule._makers
        inputs = list(dict.fromkeys(nest.arrays[len(nest.spec.definition.fields) :]))
        for array in inputs:
            self._readers.setdefault(array, []).append(nest)
        for array in inputs:
            if array in makers and makers[array].name not in self._model._spec.named:
                self._served[makers[array]] = self._served.get(stage, stage)
                self.add(makers[array])

    @contextlib.contextmanager
    def trying(self) -> Iterator[None]:
        """Takes back the directives, and the stages that are added."""
        count = len(self._nests)
        with self._model.trying():
            yield
        while len(self._nests) > count:
            nest = self._stages.popitem()[0]
            self._nests.popitem()
            for array in dict.fromkeys(nest.arrays[len(nest.spec.definition.fields) :]):
                self._readers[array].pop()

    def sites(self, stage: Stage) -> list[Site]:
        """The loops that hold all its readers, from the task inwards."""
        path = [x for x in self._around_readers(stage) if x.depth]
        loops = [x.nest.loops[x.depth - 1] for x in path]
        start = next((n for n, x in enumerate(loops) if x.kind == "parallel"), 0)
        start = start if path and not path[start].nest.path else 0
        found: list[Site] = []
        for level, loop in zip(path[start:], loops[start:], strict=True):
            if loop.kind in ("unroll", "vectorize") or level.nest.spec.placement == "auto":
                break
            slides = found and loop.kind == "serial" and self._nest(stage, level).overlaps(level)
            found.append(
                Site(self._stages[level.nest], loop.handle, found[-1][:2] if slides else None)
            )
        return found

    def is_worth_trying(self, site: Site) -> bool:
        """A loop that runs once is no different from the one around it."""
        nest = self._nests[site.host]
        depth = nest.spec.order.index(site.loop)
        return nest.loops[depth].trips > 1.5 or not (depth or nest.path)

    def wasteful(self) -> set[Stage]:
        """Those for which other loops might be much faster. `cycles` must have been called."""
        target, nests = self._model.target, self._nests.items()
        slow = (stage for stage, x in nests if x.cycles > _WASTEFUL * least_cycles(x, target))
        return {self._served.get(stage, stage) for stage in slow}

    def allocating(self, stages: Iterable[Stage]) -> float:
        return sum(map(self._model.allocating, stages))

    def cycles(self) -> float:
        return sum(each.cycles for each in self.estimates().values())

    def estimates(self) -> dict[Stage, Estimate]:
        groups: dict[Nest, list[Nest]] = {}
        for nest in self._nests.values():
            groups.setdefault(nest.path[0].nest if nest.path else nest, []).append(nest)
        # What depends only on constants runs when the kernel is built.
        roots = (x for x in groups if not self._schedule.is_constant(self._stages[x]))
        return {self._stages[root]: self._estimate(groups[root]) for root in roots}

    def _estimate(self, nests: Sequence[Nest]) -> Estimate:
        target, root = self._model.target, nests[0]
        if target.kind != "cpu":
            launch = launch_of(nests)
            computing, moving = launch.limits["instructions"], launch.limits["memory"]
            return Estimate(launch.cycles, computing, moving, launch.blocks, launch)
        for nest in nests:
            nest.cycles = nest.cycles or cycles_of(nest, self._packed, target)
        computing, traffic = sum(nest.cycles for nest in nests), Traffic(nests, self._packed)
        l3_share = target.l3_bytes / min(target.cores, _CORES_SHARING_L3)
        moved = list(map(traffic.into, (target.l1_bytes, target.l2_bytes, l3_share), _START_BYTES))
        moving = sum(count / rate for count, rate in zip(moved, _BYTES_A_CYCLE, strict=True))
        cycles = max(computing, moving) + _EXPOSED * min(computing, moving)
        waiting = traffic.streams(target.l2_bytes) * _NEW_STREAM
        cycles, moving, tasks = cycles + waiting, moving + waiting, 1.0
        if (depth := next((n for n, x in enumerate(root.loops) if x.kind == "parallel"), -1)) >= 0:
            tasks, cores = root.loops[depth].trips, min(root.loops[depth].trips, target.cores)
            # Cores do not finish together, however evenly the tasks divide among them.
            rounds = math.ceil(tasks / target.cores) + 0.25 * (cores > 1)
            waking = Level(root, depth).visits * (_WAKING + _WAKING_EACH * cores)
            cycles = min(cycles * rounds / tasks + waking, cycles)
        return Estimate(max(cycles, moved[-1] / _MOST_BYTES_A_CYCLE), computing, moving, tasks)

    def _nest(self, stage: Stage, level: Level | None) -> Nest:
        work, arrays = self._model.work(stage)
        return Nest(stage._spec, work, arrays, self._readers_of(stage), level, self._model.target)

    def _readers_of(self, stage: Stage) -> list[Nest]:
        fields = stage._spec.definition.fields
        return list({x: None for field in fields for x in self._readers.get(field, ())})

    def _level(self, stage: Stage) -> Level | None:
        place = stage._spec.placement
        if isinstance(place, Place):
            host = self._nests[self._schedule[place.stage]]
            return Level(host, host.spec.order.index(place.loop) + 1)
        path = self._around_readers(stage) if place == "auto" else []
        # A stage that follows its reader leaves the loops that do not move it.
        while path and path[-1].depth and not self._moves(stage, path[-1]):
            path.pop()
        return path[-1] if path else None

    def _moves(self, stage: Stage, level: Level) -> bool:
        reads = level.nest.reads_of(stage._spec.definition.fields)
        return not reads or any(x.axes & level.nest.loops[level.depth - 1].axes for x in reads)

    def _around_readers(self, stage: Stage) -> list[Level]:
        paths = [_deepest(reader).path for reader in self._readers_of(stage)]
        shared = [x[0] for x in zip(*paths, strict=False) if len(set(x)) == 1]
        return shared


def _deepest(nest: Nest) -> Level:
    """The innermost level that is sure to come before all its reads."""
    definition, order = nest.spec.definition, nest.spec.order
    if any(each.start.reads or each.extent.reads for each in definition.reduced):
        return Level(nest, 0)
    return Level(nest, order.index(nest.spec.tensorize[0]) if nest.spec.tensorize else len(order))


class _Packed:
    def __init__(self, schedule: Schedule) -> None:
        self._makers = schedule._makers

    def __contains__(self, array: object) -> bool:
        return (
            isinstance(array, Field)
            and array in self._makers
            and bool(self._makers[array]._spec.layout)
        )
