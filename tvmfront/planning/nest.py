"""One stage's loops over one region: their extents, tails, lanes and accumulators."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..analysis.algebra import Substitution, below, both, least, nonneg, product, quotient
from ..analysis.bounds import Range, relax
from ..analysis.definition import Definition, Field
from ..analysis.term import ONE, TRUE, ZERO, Term, Var, accesses, const, from_linear, linear, walk
from ..ast.table import Op
from ..base import dtypes, limits
from ..base.errors import ScheduleError, listing
from ..base.target import Target
from ..directives.inlining import check_size
from ..directives.loops import (
    BLOCKS,
    BOUND,
    TEAM,
    THREADS,
    Loop,
    Split,
    extents_of,
    pieces_of,
    positions_of,
)
from ..directives.specs import StageSpec
from . import long_sums, teams, tensorizing
from .binding import DefaultBinding
from .levels import Level, PlannedLoop, Use
from .regions import Window
from .streams import Stream

# A loop moved outside the index that its extent depends on runs for the longest extent. Past this
# constant, the bound comes from a type's range rather than from the program.
_LONGEST_RELAXED_LOOP = 1 << 16
_ON_A_CPU = dict.fromkeys(BLOCKS, "parallel") | dict.fromkeys(THREADS, "serial")
_MOST_GPU_LANES = 16
_IN_REGISTERS = ("unroll", "vectorize", *BLOCKS, *THREADS)


class Nest:
    """`levels[0]` is the stage's start, and `levels[n + 1]` the body of `loops[n]`.

    Its `role` is cpu; or on a GPU, kernel for a stage that is launched, team for one that a block's
    threads compute together, and private for one that each thread computes for itself.
    """

    def __init__(
        self,
        stage: StageSpec,
        definition: Definition,
        parent: Level,
        window: Window,
        target: Target,
        hosts: set[Loop],
        role: str,
        shares_state: bool,
        vector_axis: Loop | None = None,
    ) -> None:
        """`hosts` are the loops that have something placed in them.

        `shares_state` says that other stages read the earlier steps of this scan.
        """
        self.stage, self.window, self.role = stage, window, role
        renamed = _ON_A_CPU if role == "cpu" else {"parallel": "serial"}
        self._kinds = {loop: renamed.get(kind, kind) for loop, kind in stage.kinds.items()}
        self._kinds |= {vector_axis: "vectorize"} if vector_axis else {}
        self._relations, self._order = list(stage.relations), list(stage.order)
        spans = window.computed if definition.targets is None else [r[1:] for r in definition.axes]
        self._ranges = {
            loop: Range(axis.var, *span)
            for loop, axis, span in zip(stage.axes, definition.axes, spans, strict=True)
        } | dict(zip(stage.reduce_axes, definition.reduced, strict=True))

        facts = teams.uniform_facts(parent) if role == "team" else parent.facts
        self.outer_facts = facts
        facts = facts.assuming(*(nonneg(each.var - each.start) for each in window.bound))
        self.nonempty = facts.simplify(both(*(below(0, span[1]) for span in spans)))
        self.levels = [Level(parent, facts.assuming(self.nonempty), ranges=window.bound)]
        self.levels[0].guards = (self.nonempty,)
        if role == "team":
            self.levels[0].team, self.levels[0].evaluated = stage.name, frozenset()
        self._true_extents: dict[Loop, Term] = {}
        if role in ("team", "private"):
            self._cover_with_constant_box()

        self._check_scan_order(definition)
        # Whether it is computed some iterations before those that read it.
        self.is_pipelined = role == "team" and stage.scope == "shared" and parent.stages > 1
        self._depths = {loop: n + 1 for n, loop in enumerate(self._order)}
        replaced = tensorizing.replaced_on(stage, target)
        self._lanes = self._place_vector_loop(definition, target, hosts)
        # The axes that the default binding has spread over threads.
        self.spread_by_default: set[Var] = set()
        if role in ("kernel", "team") and not any(kind in BOUND for kind in self._kinds.values()):
            if replaced:
                raise tensorizing.refusal(stage, "bind the loops outside it to blocks and warps")
            self._bind_by_default(definition, target)
        # How many loops run on the host, and the depth at whose end each step of a scan waits.
        self.host_depth, self.step_depth = 0, 0
        if role != "cpu" and (definition.coupled or shares_state):
            self._separate_steps()
        self.loops: list[PlannedLoop] = []
        self._plan_loops(definition)
        # How many loops are outside those that a micro-kernel replaces.
        self.tensorized_depth = self._order.index(replaced[0]) if replaced else len(self.loops)
        self.accumulators = self._accumulator_depths()
        self.stream: Stream | None = None
        self.tensorized: tensorizing.Tensorized | None = None

    def level_of(self, loop: Loop) -> Level:
        """The body of one of the user's loops. For a vectorized one, that of a whole vector."""
        return self.levels[self._depths[loop]]

    @property
    def deepest(self) -> Level:
        """The innermost level that can hold a producer."""
        if self.tensorized_depth < len(self.loops):
            return self.levels[self.tensorized_depth]
        vectorized = bool(self.loops) and self.loops[-1].kind == "vectorize"
        return self.levels[-2 if vectorized else -1]

    @property
    def first_reduction(self) -> int:
        """The depth at which totals must have been started."""
        outside = self.loops[: self.tensorized_depth]
        return next((n for n, loop in enumerate(outside) if loop.reduces), len(outside))

    @property
    def in_place(self) -> bool:
        """Whether the stage's own fields can hold the running state of its reduction."""
        reducer = self.definition.reducer
        return reducer is not None and self.definition.finish == reducer.left

    @property
    def reduces_across_threads(self) -> bool:
        is_reduction = self.definition.reducer is not None and self.definition.targets is None
        return is_reduction and any(x.reduces and x.kind in BOUND for x in self.loops)

    def is_inside_a_step(self, level: Level) -> bool:
        """Whether `level` is within a time loop of this scan that the host does not run."""
        steps = [n for n, loop in enumerate(self._order) if self.stage.is_time(loop)]
        inner = [self.levels[n + 1] for n in steps if n >= self.host_depth]
        return any(level.path_from(each) is not None for each in inner)

    def uses(self) -> Iterator[tuple[Field, Use]]:
        places = [(self.definition.body() + self.update_guards, self.levels[-1], self.deepest)]
        for loop, outer, inner in zip(self.loops, self.levels, self.levels[1:], strict=False):
            places += [([loop.extent], outer, outer), (list(loop.guards), inner, outer)]
        starts = [each.start for each in self.definition.reduced]
        places.append(
            ([*starts, *self.definition.finish], self.levels[-1], self.levels[self.first_reduction])
        )
        for terms, level, ready in places:
            for read in accesses(terms):
                yield read.attr, Use(self, read.args[1:], level, ready)

    def _check_scan_order(self, definition: Definition) -> None:
        stage = self.stage
        steps = [n for n, loop in enumerate(self._order) if stage.is_time(loop)]
        if definition.time is not None:
            stage.check_steps(self._order, pieces_of(self._relations, stage.axes[definition.time]))
        coupled = {stage.axes[dim] for dim in definition.coupled}
        for loop in self._order[: steps[-1] if steps else 0]:
            if coupled.intersection(loop._roots):
                raise ScheduleError(
                    f"a step of the scan {stage.name} reads other positions along {loop}, so that "
                    f"loop must be inside {self._order[steps[-1]]}{stage.line('reorder')}; its "
                    f"loops are {listing(self._order)}"
                )

    def _cover_with_constant_box(self) -> None:
        """Makes a tile's loops full-sized, so that they split and fuse by constants."""
        for loop in self.stage.axes:
            each = self._ranges[loop]
            bound = self.levels[0].facts.constant_bound(each.extent)
            if bound is not None and each.extent.op is not Op.CONST:
                self._true_extents[loop] = each.extent
                self._ranges[loop] = each._replace(extent=const(bound))

    def _bind_by_default(self, definition: Definition, target: Target) -> None:
        old, steps = self._order, [loop for loop in self._order if self.stage.is_time(loop)]
        binding = DefaultBinding(
            definition, self._ranges, self._extents(), self._kinds, old, steps, target
        )
        self._order = binding.over_grid() if self.role == "kernel" else binding.over_team()
        self._relations += binding.relations
        self._kinds |= binding.kinds
        self.spread_by_default = {self._ranges[r].var for x in binding.spread for r in x._roots}
        # What was placed in a loop stays inside it, and inside all that enclosed it.
        moved = [self._order.index(binding.successors[loop]) + 1 for loop in old]
        self._depths = {x: max(moved[:depth], default=0) for x, depth in self._depths.items()}

    def _separate_steps(self) -> None:
        """A step reads what other threads wrote in the one before, so it must wait for them."""
        stage = self.stage
        depth = max(n + 1 for n, loop in enumerate(self._order) if stage.is_time(loop))
        outside, inside = self._order[:depth], self._order[depth:]
        blocks = [loop for loop in inside if self._kinds.get(loop) in BLOCKS]
        bound = [loop for loop in outside if self._kinds.get(loop) in BOUND]
        if blocks and bound:
            raise ScheduleError(
                f"each step of the scan {stage.name} would need the blocks of {blocks[0]} to wait "
                f"for each other{stage.line('bind')}; move {bound[0]} inside {outside[-1]}, or "
                f"bind {blocks[0]} to threads"
            )
        if blocks:
            self.host_depth = depth
        elif any(self._kinds.get(loop) in (*THREADS, TEAM) for loop in inside):
            self.step_depth = depth

    def _extents(self) -> dict[Loop, Term]:
        return extents_of(self._relations, {loop: r.extent for loop, r in self._ranges.items()})

    def _place_vector_loop(self, definition: Definition, target: Target, hosts: set[Loop]) -> int:
        """Chooses the number of lanes, and moves the loop over them innermost."""
        loop = next((loop for loop, kind in self._kinds.items() if kind == "vectorize"), None)
        if loop is None:
            return 1
        bound = self.levels[0].facts.constant_bound(self._extents()[loop])
        lanes = _natural_lanes(definition, target)
        if _gathers(definition, {self._ranges[root].var for root in loop._roots}):
            lanes = min(lanes, target.vector_bytes // 2)  # Two registers of offsets.
        if self.role != "cpu":
            is_chosen = any(isinstance(x, Split) and x.inner is loop for x in self._relations)
            if bound is not None and bound <= (_MOST_GPU_LANES if is_chosen else lanes):
                lanes = max(bound, 1)
        elif bound is not None and bound <= limits.MAX_VECTOR_LANES:
            whole = bound % min(lanes, target.vector_bytes // 4) == 0
            lanes = max(bound, 1) if bound <= lanes or whole else lanes
        position = self._order.index(loop)
        inner = self._order[position + 1 :]
        if bound is None or bound > lanes:
            plain = self.role == "cpu" and definition.reducer is None
            channels = all(self._is_unrolled_whole(each) for each in inner)
            if plain and channels and hosts.isdisjoint((loop, *inner)):
                return lanes  # Its tail can overlap the last full vector.
            vectors, lane = (
                Loop(x, loop._reduces, loop._roots) for x in (loop.name, f"{loop}.lane")
            )
            self._relations.append(Split(loop, vectors, lane, lanes))
            self._order[position:] = [vectors, *inner, lane]
            self._kinds[lane] = "vectorize"
        else:
            self._order[position:] = [*inner, loop]
            self._depths |= {each: self._depths[each] - 1 for each in (loop, *inner)}
        return lanes

    def _is_unrolled_whole(self, loop: Loop) -> bool:
        known = loop in self._ranges and not self._ranges[loop].extent.free
        return known and self._kinds.get(loop) == "unroll"

    def _plan_loops(self, definition: Definition) -> None:
        extents = self._extents()
        facts = self.levels[0].facts
        variables = []
        for loop in self._order:
            bounded = self._kinds.get(loop) in ("unroll", "vectorize", *THREADS)
            bound = facts.constant_bound(extents[loop]) if bounded else None
            self._check_can_bind(loop, extents[loop], bound)
            variables.append(
                Var(loop.name, (0, (extents[loop].high if bound is None else bound) - 1))
            )
        leaves: dict[Loop, Term] = {
            loop: ZERO if extents[loop] is ONE else var
            for loop, var in zip(self._order, variables, strict=True)
        }
        positions, tails = positions_of(self._relations, extents, leaves)
        tails += [(x, below(positions[x], extent)) for x, extent in self._true_extents.items()]
        roots: dict[Var, Term] = {}
        for loop, each in self._ranges.items():
            roots[each.var] = Substitution(roots)(each.start) + positions[loop]
        at = Substitution(roots)
        self.definition = definition.rewritten(at)
        self.indices = [roots[each.var] for each in definition.axes]

        spatial = [at(limit) for loop, limit in tails if not loop._reduces]
        of_terms = [at(limit) for loop, limit in tails if loop._reduces]
        ranges = [
            Range(var, ZERO, at(extents[loop]))
            for loop, var in zip(self._order, variables, strict=True)
        ]
        for n in reversed(range(len(ranges))):
            if ranges[n].extent.free.intersection(variables[n + 1 :]):
                of_terms.insert(0, below(variables[n], ranges[n].extent))
                longest = self._longest(n, ranges)
                if variables[n].high < _LONGEST_RELAXED_LOOP:
                    longest = least(longest, variables[n].high + 1)
                ranges[n] = ranges[n]._replace(extent=longest)
        of_terms += self.definition.limits
        self._add_levels(ranges, spatial, of_terms)

    def _check_can_bind(self, loop: Loop, extent: Term, bound: int | None) -> None:
        kind, stage = self._kinds.get(loop), self.stage
        varies = extent.reads or any(each.var in extent.free for each in self._ranges.values())
        if (kind in THREADS and bound is None and extent.op is not Op.CONST) or (
            kind in BLOCKS and varies
        ):
            problem = (
                "varies with other loops"
                if kind in BLOCKS
                else "has no small constant bound; split it, and bind the inner loop"
            )
            raise ScheduleError(
                f"cannot bind {loop} of {stage.name} to {kind}{stage.line('bind')}: its extent, "
                f"{extent}, {problem}"
            )

    def _longest(self, n: int, ranges: Sequence[Range]) -> Term:
        """An extent for loop `n` that covers every iteration of the loops inside it."""
        reads = any(each.start.reads or each.extent.reads for each in self.definition.reduced)
        longest = None if reads else relax(ranges[n].extent, ranges[n + 1 :], upper=True)
        if longest is None or longest.low > max(_LONGEST_RELAXED_LOOP, ranges[n].extent.low):
            inner = [each.var for each in ranges[n + 1 :] if each.var in ranges[n].extent.free]
            raise ScheduleError(
                f"the extent of {ranges[n].var} in {self.stage.name} depends on {inner[0]} in a "
                f"way that has no useful bound, so {inner[0]} must stay outside it and cannot be "
                f"vectorized{self.stage.line('reorder') or self.stage.line('vectorize')}"
            )
        return longest

    def _add_levels(
        self, ranges: Sequence[Range], spatial: list[Term], of_terms: list[Term]
    ) -> None:
        position = {each.var: n for n, each in enumerate(ranges)}
        first = next((n for n, loop in enumerate(self._order) if loop._reduces), 0)

        def innermost(limit: Term, at_least: int) -> int:
            return max([at_least, *(position.get(var, 0) for var in limit.free)])

        # With no reduction loop to carry them, the limits guard the one update.
        looped = any(loop._reduces for loop in self._order)
        self.update_guards, of_terms = ([], of_terms) if looped else (of_terms, [])
        for n, (loop, (var, _, full)) in enumerate(zip(self._order, ranges, strict=True)):
            outer = self.levels[-1]
            own = _bounded(var, full, [x for x in spatial if innermost(x, 0) == n])
            if self.role == "cpu" and not loop._reduces:
                inner = [each.var for each in ranges[n + 1 :]]
                starts = [_at_first(x, var, inner) for x in spatial if innermost(x, 0) > n]
                own = _bounded(var, own[0], starts)[0], own[1]
            more = _bounded(var, own[0], [x for x in of_terms if innermost(x, first) == n], own[1])
            if self.role == "cpu" and loop._reduces:
                later = [
                    at_most
                    for x in self.definition.limits
                    if innermost(x, first) > n
                    for at_most in _at_best(x, var, ranges[n + 1 :])
                ]
                more = _bounded(var, more[0], later)[0], more[1]
            extent = outer.facts.simplify(more[0])
            kind = self._kinds.get(loop, "serial")
            if kind == "unroll":
                self.stage.check_unroll(loop, var.high + 1 if var.high < 2**20 else None)
            lanes = self._lanes if kind == "vectorize" else 1
            kind = "serial" if kind == "vectorize" and lanes == 1 else kind
            only_spatial = not loop._reduces and more[0] is own[0]
            planned = PlannedLoop(
                var, kind, loop._reduces, full, extent, more[1], *own, lanes, only_spatial
            )
            facts = outer.facts.looping(var, extent).assuming(*planned.guards)
            label = f"{self.stage.name}.{loop}"
            level = Level(outer, facts, label, planned, (Range(var, ZERO, extent),))
            if self.role == "kernel" and n >= self.host_depth:
                level.kernel = self
            if loop._reduces:
                starts = [each.start for each in self.definition.reduced]
                level.evaluated |= {atom for start in starts for atom in linear(start)[0]}
            self.loops.append(planned)
            self.levels.append(level)
        self._check_size()

    def _check_size(self) -> None:
        copies = 1
        level = self.levels[-1]
        if level.depth > limits.MAX_LOOP_NESTING:
            raise ScheduleError(
                f"{self.stage.name} would run inside more than the limit of "
                f"{limits.MAX_LOOP_NESTING} loops; place it, or one of its consumers, further out"
            )
        while level.parent is not None:
            if level.loop is not None and level.loop.kind == "unroll":
                copies *= level.loop.var.high + 1
            level = level.parent
        if copies > 1:
            work = [t for t in walk(self.definition.body()) if t.args and t.op is not Op.SUM]
            check_size(self.stage, copies * (len(work) + 1))

    def _accumulator_depths(self) -> list[int]:
        """For each local accumulator, outermost first, how many loops are outside it."""
        if self.definition.reducer is None or self.definition.targets is not None:
            return []
        first = self.first_reduction
        if self.stage.accumulate is not None:
            inner = [min(self._depths[self.stage.accumulate], self.tensorized_depth)]
        elif self.tensorized_depth < len(self.loops):
            inner = [] if self.role == "cpu" else [first]
        else:
            depth = len(self.loops)
            while depth > first and _fits_in_registers(self.loops[depth - 1]):
                depth -= 1
            inner = [n for n in range(depth, len(self.loops)) if self.loops[n].reduces][:1]
        if first == len(self.loops):  # After rfactor there may be one term, and no loop over it.
            return [self.levels.index(self.deepest)]
        if self.reduces_across_threads:  # Each thread needs a total of its own, over all its terms.
            return sorted({min([first, *inner]), *inner})
        shared = not self._may_carry or any(x.reduces and x.lanes > 1 for x in self.loops)
        if self.definition.reducer.laws.in_order and not shared:  # It can have no partial totals.
            inner = [depth for depth in inner if depth <= first]
        if inner and inner[0] <= first:
            return inner
        stop = inner[0] if inner else len(self.loops)
        too_long = self._may_carry and long_sums.needs_outer_accumulator(
            self.definition, self.loops, first, stop
        )
        return inner if self.in_place and not too_long else [first, *inner]

    @property
    def _may_carry(self) -> bool:
        return self.tensorized_depth == len(self.loops)

    def carrying_loops(self, accumulator: int) -> dict[int, int]:
        """The period of each loop that carries on the totals of the accumulator at that depth."""
        stop = next((n for n in self.accumulators if n > accumulator), len(self.loops))
        found = long_sums.carrying_loops(self.definition, self.loops, accumulator, stop)
        return found if self._may_carry else {}


def _fits_in_registers(loop: PlannedLoop) -> bool:
    return loop.reduces or loop.kind in _IN_REGISTERS or loop.full is ONE


def _at_first(limit: Term, var: Var, inner: Sequence[Var]) -> Term:
    """What a tail's limit asks of an outer loop, so that no tile lies wholly beyond the edge."""
    if limit.op is not Op.NONNEG or limit.reads or var not in limit.free:
        return TRUE
    coefficients = linear(limit.args[0])[0]
    falling = {x: k for x, k in coefficients.items() if x in inner and k < 0}
    rest = limit.args[0] - from_linear(falling)
    return nonneg(rest) if rest.free.isdisjoint(inner) else TRUE


def _at_best(limit: Term, var: Var, inner: Sequence[Range]) -> list[Term]:
    """What a limit on terms asks of an outer loop, so that a triangle's empty part is skipped."""
    if limit.op is not Op.NONNEG or limit.reads or var not in limit.free:
        return []
    best = relax(limit.args[0], inner, upper=True)
    return [] if best is None or best.reads else [nonneg(best)]


def _bounded(
    var: Var, extent: Term, conditions: Sequence[Term], guards: tuple[Term, ...] = ()
) -> tuple[Term, tuple[Term, ...]]:
    """A loop's extent, shortened by the conditions that can do that, and the others as guards."""
    for condition in conditions:
        k = linear(condition.args[0])[0].get(var, 0) if condition.op is Op.NONNEG else 0
        rest = condition.args[0] - var * k if k < 0 else var
        # A read in a condition may be safe only under the guards that come before it.
        if var not in rest.free and not (guards and rest.reads):
            extent = least(extent, quotient(rest, -k) + 1)
        elif condition is not TRUE:
            guards += (condition,)
    return extent, guards


def _gathers(definition: Definition, along: set[Var]) -> bool:
    """Whether its lanes read where data says, other than in a table that registers can hold."""
    for read in accesses(definition.values):
        size = product(span.extent for span in read.attr.domain)
        if size.high * dtypes.itemsize(read.dtype) > limits.MAX_TABLE_BYTES:
            data = (x for x in walk(read.args[1:]) if x.op in (Op.READ, Op.CAST))
            if any(not along.isdisjoint(x.free) for x in data):
                return True
    return False


def _natural_lanes(definition: Definition, target: Target) -> int:
    """Enough to fill a register with the narrowest array, within four registers of the widest."""
    types = [field.dtype for field in (*definition.fields, *definition.inputs())]
    if target.kind != "cpu":
        return target.vector_bytes // max(map(dtypes.itemsize, types))
    widths = [dtypes.itemsize(dtypes.widened(dtype)) for dtype in types]
    return min(target.vector_bytes // min(widths), 4 * target.vector_bytes // max(widths))
