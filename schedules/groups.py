"""The ways to schedule a stage at root on a CPU, and to place its producers in its loops."""

from __future__ import annotations

from ..base.target import Target
from ..costs.model import Site, Sketch
from ..scheduling.stage import Stage
from .choices import Choices, Weighing
from .contraction import schedule_contraction
from .contraction_sizes import weight_bytes
from .forms import contraction_in, epilogue_of
from .graph import Graph, unpacks
from .in_order import schedule_in_order
from .loops import schedule_plain, vectorize_in_chains, work_of
from .reductions import runs_along_memory, schedule_reduction
from .rows import row_group, schedule_rows
from .stencils import is_local, stencil_group
from .streamed_tiles import is_streamed
from .tiles import (
    NO_TILES,
    kinds_of_tile,
    other_vector_axes,
    schedule_along,
    schedule_inside,
    schedule_tiles,
)
from .unpacking import schedule_unpacking

# A group is compiled as one function, and a long one takes more than its share of time.
_MOST_STAGES, _MOST_CONTRACTIONS = 24, 2
# Each read of neighbours widens the rim of a tile, and lengthens the bounds of its producers.
_LONGEST_CHAIN = 7
_USUAL = -1
_DARING = 0.9


def within_reach(graph: Graph, stage: Stage) -> list[Stage]:
    """`stage`, and the producers that could run in its loops, consumers first."""
    group, chains = [stage], {stage: 0}
    contractions = int(bool(contraction_in(stage, graph.summaries[stage])))
    for producer in graph.producers_of(group):
        chain = max(chains[x] + (not read.is_plain) for x, read in graph.uses[producer])
        if not graph.follows_its_reader(producer):
            form = contraction_in(producer, graph.summaries[producer])
            contracts = bool(form)
            if (
                form
                and is_streamed(graph.schedule, form)
                and not _is_epilogue(graph, stage, producer)
            ):
                continue
            if (found := epilogue_of(graph, producer)) and weight_bytes(graph.schedule, found[0]):
                continue  # It costs almost nothing where the product's tiles are.
            if not (graph.can_be_placed(producer) and graph.can_move(producer)):
                continue
            if (
                chain > _LONGEST_CHAIN
                or len(group) >= _MOST_STAGES
                or contractions + contracts > _MOST_CONTRACTIONS
            ):
                continue
            contractions += contracts
        chains[producer] = chain
        group.append(producer)
    return group


def _is_epilogue(graph: Graph, stage: Stage, producer: Stage) -> bool:
    found = epilogue_of(graph, stage)
    return found is not None and found[0].stage is producer


class Group:
    """Gives directives to the first of `reach`, and to those of the rest that join it."""

    def __init__(
        self, graph: Graph, reach: list[Stage], sketch: Sketch, target: Target, choices: Weighing
    ) -> None:
        self._graph, self._reach, self._sketch = graph, reach, sketch
        self._target, self._choices = target, choices
        # Operands that a contraction has scheduled. Nothing more is placed in them.
        self._taken: list[Stage] = []

    def schedule(self) -> list[Stage]:
        """Returns all the stages that it has scheduled."""
        graph, members = self._graph, self._first_members()
        self._draw(*members)
        for stage in self._reach:
            if stage in members + self._taken or any(
                x not in members for x, _ in graph.uses[stage]
            ):
                continue
            if graph.follows_its_reader(stage):
                schedule_follower(graph, stage, self._target, self._choices)
            elif not self._place(stage):
                continue
            self._draw(stage)
            members.append(stage)
        return members + self._taken

    def _draw(self, *stages: Stage) -> None:
        for stage in (*stages, *self._taken):
            self._sketch.add(stage)

    def _first_members(self) -> list[Stage]:
        graph, stage, target, choices = self._graph, self._reach[0], self._target, self._choices
        summary = graph.summaries[stage]
        if summary.inner:
            stage.compute_root()
        if summary.kind in ("scan", "scatter"):
            schedule_in_order(stage, summary, target, choices)
            return [stage]
        if unpacks(stage, summary) and choices.whether(stage, "unpack"):
            schedule_unpacking(graph.schedule, stage, summary, target, choices)
            return [stage]
        if len(self._reach) > 1 and not contraction_in(stage, summary):
            if (rows := row_group(graph, stage)) and choices.whether(stage, "fuse_rows"):
                schedule_rows(graph, *rows, target, choices)
                return rows[0]
            if (found := epilogue_of(graph, stage)) and choices.whether(found[0].stage, "epilogue"):
                self._taken += schedule_contraction(
                    graph, found[0], stage, found[1], target, choices
                )
                return [stage, found[0].stage]
        if kinds := self._kinds_of_tile(stage):
            usual = kinds[0] if self._ends_stencils(stage) else NO_TILES
            if (kind := choices.pick(stage, "tiles", usual, NO_TILES, *kinds)) != NO_TILES:
                work = sum(work_of(x, graph.summaries[x]) for x in self._reach)
                scans = any(graph.summaries[x].kind == "scan" for x in self._reach)
                schedule_tiles(stage, summary, kind, work, target, choices, whole_rows=scans)
                return [stage]
        self._own_loops(stage)
        return [stage]

    def _kinds_of_tile(self, stage: Stage) -> list[str]:
        """With nothing to place in them, only those that unroll planes can help."""
        summary = self._graph.summaries[stage]
        along_rows = summary.kind == "reduction" and runs_along_memory(stage, summary)
        if not stage.axes or along_rows or summary.from_data or contraction_in(stage, summary):
            return []
        alone = all(map(self._graph.follows_its_reader, self._reach[1:]))
        return kinds_of_tile(stage, summary)[2 * alone :]

    def _ends_stencils(self, stage: Stage) -> bool:
        summaries = self._graph.summaries
        return (
            len(self._reach) > 1
            and is_local(stage, summaries[stage])
            and any(not summaries[each].inner for each in stencil_group(self._graph, stage)[1:])
        )

    def _own_loops(self, stage: Stage) -> None:
        graph, target, choices = self._graph, self._target, self._choices
        summary = graph.summaries[stage]
        if summary.kind == "scan":
            schedule_in_order(stage, summary, target, choices)
            return
        form = contraction_in(stage, summary)
        if form and choices.whether(stage, "register_tile"):
            self._taken += schedule_contraction(graph, form, stage, stage.axes, target, choices)
            return
        others = other_vector_axes(stage, summary)
        position = choices.pick(stage, "vector_axis", _USUAL, *others) if others else _USUAL
        if position != _USUAL:
            schedule_along(stage, summary, position, target, choices)
        elif summary.kind == "plain" and not stage.is_placed:
            schedule_plain(stage, summary, target, choices)
        elif summary.kind == "plain" or (
            stage.is_placed and is_local(stage, summary) and not runs_along_memory(stage, summary)
        ):
            schedule_inside(stage, summary, target, choices)
        else:
            schedule_reduction(graph, stage, target, choices)

    def _place(self, stage: Stage) -> bool:
        """Inside how many loops is a choice, and 0 leaves it at root."""
        sites = self._sketch.sites(stage)
        if form := contraction_in(stage, self._graph.summaries[stage]):
            # It needs a tile of its own, and to stream its weights, tasks of its own.
            sites = [] if is_streamed(self._graph.schedule, form) else sites[:1]
        if self._graph.summaries[stage].kind == "scan":
            sites = [site for site in sites if self._runs_each_step_once(stage, site)]
        depths = [n for n, site in enumerate(sites, 1) if self._sketch.is_worth_trying(site)]
        if not depths:
            return False

        def cycles(depth: int) -> float:
            if not depth:
                kept_out = self._sketch.allocating(self._leading_to(stage))
                return self._sketch.cycles() + self._choices.at_root(stage) + kept_out
            with self._sketch.trying():
                count = len(self._taken)
                self._put(stage, sites[depth - 1])
                self._draw(stage)
                spared = sum(map(self._choices.at_root, self._taken[count:]))
                del self._taken[count:]
                return self._sketch.cycles() * discount**depth - spared

        # Its producers are not placed yet, so it seems to read them from far away.
        feeds = (x for producer in self._reach for x, _ in self._graph.uses[producer])
        discount = _DARING if self._choices.daring and stage in feeds else 1
        if depth := self._choices.cheapest(stage, "place", [0, *depths], cycles):
            self._put(stage, sites[depth - 1])
        return bool(depth)

    def _leading_to(self, stage: Stage) -> list[Stage]:
        """The producers that cannot join the group unless `stage` does."""
        found = [stage]
        for producer in self._reach:
            if any(reader in found for reader, _ in self._graph.uses[producer]):
                found.append(producer)
        return found[1:]

    def _runs_each_step_once(self, scan: Stage, site: Site) -> bool:
        """A scan always starts from its first step, which at other sizes could take very long."""
        summary, loops = self._graph.summaries[scan], site.host.loops
        around = {x for loop in loops[: loops.index(site.loop) + 1] for x in loop.axes}
        whole = [n for n, x in enumerate(scan.axes) if x is summary.time or x in summary.coupled]
        return all(
            reader is site.host is self._reach[0]
            and all(around.isdisjoint(read.axes[n]) for n in whole)
            for reader, read in self._graph.uses[scan]
        )

    def _put(self, stage: Stage, site: Site) -> None:
        stage.compute_at(site.host, site.loop)
        if site.store is not None:
            stage.store_at(*site.store)
        self._own_loops(stage)


def schedule_follower(graph: Graph, stage: Stage, target: Target, choices: Choices) -> None:
    """For a stage that stays inside the one that it was written in."""
    summary, owner = graph.summaries[stage], stage
    while graph.summaries[owner].inner and graph.uses[owner]:
        owner = graph.uses[owner][0][0]
    time = graph.summaries[owner].time
    if time is not None and not graph.has_irregular_stages and graph.is_repeated(stage):
        stage.compute_at(owner, time)
    if stage.reduce_axes and runs_along_memory(stage, summary) and not summary.in_bounds:
        vectorize_in_chains(stage, stage.reduce_axes[-1], summary, target, choices)
