"""The whole schedule, checked and worked out: every stage's place, region, loops and storage.

Stages are planned consumers first. A producer's region comes from the reads in its consumers'
finished loops, so it covers them whatever the directives were and in whatever order they came.
"""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence

from ..analysis.algebra import greatest, least, substitute
from ..analysis.definition import Definition, Field, Span
from ..analysis.facts import Facts
from ..analysis.term import ONE, accesses
from ..ast.table import Op
from ..base import dtypes, limits
from ..base.errors import ScheduleError, listing
from ..base.target import Target
from ..directives.inlining import Scheduled
from ..directives.loops import Loop
from ..directives.micro_kernels import WGMMA
from ..directives.specs import Place, StageSpec
from . import launches, matching, pipelines, storage, teams, tensor_cores, tensorizing, warpgroups
from .levels import Level, Use
from .nest import Nest
from .regions import Window, in_whole_vectors, needed_region, sliding
from .streams import stream_of


class Plan:
    def __init__(
        self, schedule: Scheduled, target: Target, stages: Sequence[StageSpec] | None = None
    ) -> None:
        """Of the whole schedule, or of the `stages` of some of its groups."""
        self.schedule = schedule._frozen()
        self.program, self.target = self.schedule.program, target
        self.root = Level(None, Facts(), "root")
        self.nests: dict[StageSpec, Nest] = {}
        self._storage: dict[Field, storage.Storage] = {}
        self._uses: defaultdict[Field, list[Use]] = defaultdict(list)
        live = self.schedule.live
        self._definitions = live if stages is None else {stage: live[stage] for stage in stages}
        self._makers = {f: stage for stage, d in self._definitions.items() for f in d.fields}
        self._hosts = {
            place.loop
            for stage in self._definitions
            for place in (stage.placement, stage.store)
            if isinstance(place, Place)
        } | {loop for stage in self._definitions for _, loop, _ in stage.prefetches}
        for stage in reversed(self._definitions):
            self._plan(stage, self._definitions[stage])
        pipelines.check({field: self.nests[stage] for field, stage in self._makers.items()})
        # For each stage that is launched on a GPU, its block's threads along x, y and z.
        self.block_shapes: dict[Nest, tuple[int, ...]] = {}
        for stage, nest in self.nests.items():
            for field, loop, distance in stage.prefetches if nest.role == "cpu" else ():
                self._plan_prefetch(nest, field, loop, distance)
            if nest.role == "kernel":
                self._plan_launch(nest)
            elif nest.role == "private":
                self._check_state_stays_private(nest)

    def launched_with(self, kernel: Nest) -> list[Nest]:
        """A stage that is launched, and all that are computed inside its blocks."""
        return [kernel, *(x for x in self.nests.values() if x.levels[0].kernel is kernel)]

    def storage(self, field: Field) -> storage.Storage:
        field = field.earlier_values_of or field
        if field not in self._storage:
            self._storage[field] = storage.at_root(self.schedule, field)
        return self._storage[field]

    def _plan(self, stage: StageSpec, definition: Definition) -> None:
        fields = definition.fields
        uses = [use for field in fields for use in self._uses[field]]
        domain = fields[0].domain if fields and not definition.call else ()
        level = self._level(stage, domain, uses)
        self._check_state_is_ready(stage, definition, level)
        role = "cpu" if self.target.kind == "cpu" else teams.role_of(stage, definition, level, uses)
        region = [] if definition.call else self._region(stage, definition, uses, level, role)
        slides = role == "cpu" and self._may_slide(stage, level) and definition.time is None
        window = sliding(region, level) if slides and definition.targets is None else None
        nest = self._nest(stage, definition, level, window or Window(region, region), uses, role)
        self._finish(nest)
        self.nests[stage] = nest
        level.producers.insert(0, nest)
        for field, use in nest.uses():
            self._uses[field].append(use)
        if level is self.root:
            self._storage.update((field, self.storage(field)) for field in fields)
            return
        nests = [nest, *(use.reader for use in uses)]
        kept = storage.for_window(
            stage.name + stage.line("layout"),
            domain,
            nest.window,
            level,
            nest.outer_facts,
            stage.layout,
            vectorized=any(loop.lanes > 1 for each in nests for loop in each.loops),
        )
        kept = kept.in_slots() if nest.is_pipelined else kept
        self._storage.update(dict.fromkeys(fields, kept))
        if kept.level is not level:
            kept.level.allocations.append(nest)

    def _finish(self, nest: Nest) -> None:
        """Checks what depends on all its loops, and notes where its threads must wait."""
        if replaced := tensorizing.replaced_on(nest.stage, self.target):
            if (kernel := replaced[1]) == WGMMA:
                written = self._definitions[nest.stage]
                nest.tensorized = warpgroups.match(nest, written, self.target)
            elif isinstance(kernel, str):
                nest.tensorized = tensor_cores.match(nest, self.target)
            else:
                nest.tensorized = matching.match(nest, kernel)
        if nest.role in ("kernel", "team"):
            pipelines.mark(nest)
        if nest.role == "team":
            teams.require_barrier(nest.levels[0].outer(), nest.stage)
        if nest.reduces_across_threads:
            teams.require_barrier(nest.levels[nest.accumulators[0]], nest.stage)
        if nest.step_depth:
            teams.require_barrier(nest.levels[nest.step_depth], nest.stage)

    def _level(self, stage: StageSpec, domain: Sequence[Span], uses: Sequence[Use]) -> Level:
        """Where the stage runs."""
        place = stage.placement
        if place == "root" or not uses:
            return self.root
        deepest = uses[0].ready
        for use in uses:
            deepest = deepest.shared_with(use.ready)
        if not isinstance(place, Place):
            region = needed_region(domain, uses, deepest)
            used = {var for span in region for bound in span for var in bound.free}
            held = self._levels_of_inputs(stage)
            while deepest.loop and deepest.loop.var not in used and not self._reads_bounds(deepest):
                if deepest in held:
                    break
                deepest = deepest.outer()
            return self._out_of_kernel(stage, domain, deepest) or deepest
        level, host = self._level_of(stage, place, "compute_at"), self._host(place)
        if host.tensorized and level.depth > host.deepest.depth:
            problem = f"{stage.name} is computed at {place}, which it replaces"
            raise tensorizing.refusal(host.stage, problem)
        for use in uses:
            if use.ready.path_from(level) is None:
                reader = use.reader.stage.name
                reader = f"the loop bounds of {reader}" if reader == place.stage else reader
                places = [each.label for each in deepest.path_from(self.root) or () if each.loop]
                raise ScheduleError(
                    f"{stage.name} cannot be computed at {place}{stage.line('compute_at')}: it is "
                    f"also read outside that loop, by {reader}. Legal places: "
                    f"{listing(['root', *places])}"
                )
        return level

    def _levels_of_inputs(self, stage: StageSpec) -> list[Level]:
        """Where what it reads is placed, itself or through stages that follow it."""
        found = []
        for maker in map(self._makers.get, self._definitions[stage].inputs()):
            place = maker and maker.placement
            if isinstance(place, Place) and self.schedule.named[place.stage] in self.nests:
                found.append(self._host(place).level_of(place.loop))
            elif maker and place == "auto":
                found += self._levels_of_inputs(maker)
        return found

    def _out_of_kernel(
        self, stage: StageSpec, domain: Sequence[Span], level: Level
    ) -> Level | None:
        """The host's level, for an inner stage that many threads would each compute alike."""
        kernel = level.kernel
        if kernel is None or kernel.spread_by_default <= {x.var for x in stage.definition.axes}:
            return None
        nests = self.launched_with(kernel)
        inside = {nest.stage.name for nest in nests}
        places = (other.placement for other in self._definitions)
        if (
            any(span.extent.low > limits.MAX_SPLIT_FACTOR for span in domain)
            or any(nest.is_inside_a_step(level) for nest in nests)
            or any(isinstance(x, Place) and x.stage in inside for x in places)
        ):
            return None
        return kernel.levels[kernel.host_depth]

    def _plan_launch(self, kernel: Nest) -> None:
        nests = self.launched_with(kernel)
        if isinstance(kernel.tensorized, tensorizing.WarpgroupTile) and len(nests) > 1:
            problem = f"it loads its own operands, so compute {nests[1].stage.name} at root"
            raise tensorizing.refusal(kernel.stage, problem)
        shape = self.block_shapes[kernel] = launches.block_shape(nests, self.target)
        launches.check_shared_memory(nests, math.prod(shape), self.storage, self.target)

    def _check_state_stays_private(self, scan: Nest) -> None:
        for field, uses in self._uses.items():
            for use in uses if field.earlier_values_of in scan.definition.fields else ():
                if reader := teams.team_between(scan.levels[0], use.level):
                    raise ScheduleError(
                        f"each thread computes the scan {scan.stage.name} for itself, so the "
                        f"threads that compute {reader} together cannot read its earlier steps; "
                        f"use compute_root on {scan.stage.name}"
                    )

    def _reads_bounds(self, level: Level) -> bool:
        return level.evaluated != level.outer().evaluated and any(t.reads for t in level.evaluated)

    def _level_of(self, stage: StageSpec, place: Place, directive: str) -> Level:
        if (host := self.schedule.named[place.stage]) not in self.nests:
            why = "is inlined" if host.placement == "inline" else "is never needed"
            raise ScheduleError(
                f"{stage.name} is placed at {place}{stage.line(directive)}, but "
                f"{place.stage} {why}, so it has no loops; place it in one of "
                f"{listing(each.name for each in self.nests)}, or at root"
            )
        return self._host(place).level_of(place.loop)

    def _host(self, place: Place) -> Nest:
        return self.nests[self.schedule.named[place.stage]]

    def _check_state_is_ready(self, stage: StageSpec, definition: Definition, level: Level) -> None:
        for field in definition.inputs():
            scan = self._makers.get(field.earlier_values_of or field)
            if field.earlier_values_of and scan is not None and scan is not stage:
                step = [loop for loop in scan.order if scan.is_time(loop)][-1]
                if level.path_from(self.nests[scan].level_of(step)) is None:
                    raise ScheduleError(
                        f"{stage.name} reads earlier steps of the scan {scan.name}, so it and its "
                        f"readers must be computed at {scan.name}.{step} or further in"
                        + (stage.line("compute_at") or stage.line("compute_root"))
                    )

    def _shares_state(self, stage: StageSpec, definition: Definition) -> bool:
        return definition.time is not None and any(
            field.earlier_values_of in definition.fields
            for other, inner in self._definitions.items()
            if other is not stage
            for field in inner.inputs()
        )

    def _region(
        self, stage: StageSpec, definition: Definition, uses: Sequence[Use], level: Level, role: str
    ) -> list[Span]:
        domain = definition.fields[0].domain if definition.fields else ()
        region = list(domain)
        whole = definition.targets is not None or self._shares_state(stage, definition)
        if level is not self.root and not whole:
            region = needed_region(domain, uses, level, role == "team")
            for dim in () if definition.time is None else (definition.time, *definition.coupled):
                region[dim] = domain[dim]
            if role == "team" and _is_free_copy_in_vectors(stage, definition):
                lanes = self.target.vector_bytes // dtypes.itemsize(definition.fields[0].dtype)
                region[-1] = in_whole_vectors(region[-1], domain[-1], lanes, level)
        if any(span.extent.low > limits.MAX_SIZE for span in region):
            raise ScheduleError(
                f"{stage.name} is indexed by a reduction axis whose bounds come from data, so it "
                "must be computed inside that axis's loops"
            )
        return region

    def _may_slide(self, stage: StageSpec, level: Level) -> bool:
        if stage.store is None:
            return False
        path = level.path_from(self._level_of(stage, stage.store, "store_at"))
        if path is None:
            places = [each.label for each in level.path_from(self.root) or () if each.loop]
            raise ScheduleError(
                f"{stage.name} is stored at {stage.store}{stage.line('store_at')}, which does "
                f"not enclose the place where it is computed. Legal places: {listing(places)}"
            )
        for inner in path:
            if inner.loop is not None and inner.loop.kind == "parallel":
                raise ScheduleError(
                    f"{stage.name} is stored at {stage.store}{stage.line('store_at')} and "
                    f"computed inside the parallel loop {inner.label}, so threads would overwrite "
                    f"each other's window; store it at {inner.label} or further in"
                )
        return bool(path)

    def _nest(
        self,
        stage: StageSpec,
        definition: Definition,
        level: Level,
        window: Window,
        uses: Sequence[Use],
        role: str,
    ) -> Nest:
        hosts = self._hosts | self._loops_around_automatic_stages(stage, definition)
        common = window, self.target, hosts, role, self._shares_state(stage, definition)
        untouched = not (stage.kinds or stage.relations or stage.tensorize)
        if stage.placement == "auto" and untouched and role in ("cpu", "private"):
            # Left alone under a vectorized reader, a reduction is computed for all lanes at once.
            lanes = {x.reader.loops[-1].var for x in uses if x.reader.deepest is not x.level}
            for dim in reversed(range(len(window.needed))):
                is_along_lanes = any(lanes & use.indices[dim].free for use in uses)
                if window.needed[dim].extent is not ONE and is_along_lanes:
                    with contextlib.suppress(ScheduleError):
                        return Nest(stage, definition, level, *common, stage.axes[dim])
        return Nest(stage, definition, level, *common)

    def _loops_around_automatic_stages(self, stage: StageSpec, definition: Definition) -> set[Loop]:
        """The loops that index a producer which has been left to follow its reader."""
        variables = {
            var
            for read in accesses(definition.terms())
            if read.attr in self._makers and self._makers[read.attr].placement == "auto"
            for var in read.free
        }
        roots = {loop for loop, each in stage.ranges.items() if each.var in variables}
        return {loop for loop in stage.order if roots.intersection(loop._roots)}

    def _plan_prefetch(self, nest: Nest, field: Field, loop: Loop, distance: int) -> None:
        stage, level = nest.stage, nest.level_of(loop)
        uses = [use for use in self._uses[field] if use.level.path_from(level) is not None]
        maker = self._makers.get(field)
        if not uses or (maker and self.nests[maker] not in self.root.producers):
            raise ScheduleError(
                f"cannot prefetch {field.name} at {stage.name}.{loop}{stage.line('prefetch')}: it "
                "must be an input or a stage at root, and be read inside that loop"
            )
        if level.loop is None:
            return
        if self.storage(field).layout and not (nest.tensorized or nest.stream):
            depth = nest.levels.index(level)
            nest.stream = stream_of(field, nest.definition.values, nest.loops, depth, distance)
            if nest.stream:
                level.prefetches.append((field, []))
                return
        ahead = {level.loop.var: level.loop.var + distance}
        region = []
        for span, edge in zip(needed_region(field.domain, uses, level), field.domain, strict=True):
            if span.start.reads or span.extent.reads:
                return
            start = greatest(substitute(span.start, ahead), edge.start)
            region.append(Span(start, least(substitute(span.last, ahead), edge.last) - start + 1))
        level.prefetches.append((field, region))


def _is_free_copy_in_vectors(stage: StageSpec, definition: Definition) -> bool:
    """A "shared" stage must fit, and a layout may count on its size, so those are never widened."""
    is_plain = definition.reducer is None and definition.time is None
    is_copy = is_plain and [x.op for x in definition.values] == [Op.READ]
    in_vectors = bool(stage.axes) and stage.kinds.get(stage.axes[-1]) == "vectorize"
    return is_copy and in_vectors and stage.scope != "shared" and stage.layout is None
