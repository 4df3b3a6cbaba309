"""Writes a GPU's plan out as launches. A bound loop becomes a guard on the thread's own index."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...analysis.algebra import (
    Substitution,
    below,
    both,
    cast,
    ceil_quotient,
    quotient,
)
from ...analysis.bounds import Range
from ...analysis.definition import Field
from ...analysis.term import ONE, Term, Var, accesses
from ...base import dtypes
from ...directives.loops import BLOCKS, BOUND, TEAM, THREADS
from ...planning import teams
from ...planning.levels import Level, PlannedLoop
from ...planning.nest import Nest
from ...planning.tensorizing import WarpgroupTile
from ..ir import (
    Block,
    Buffer,
    For,
    Grid,
    If,
    Statement,
    Store,
    Synchronize,
    Together,
    all_terms,
    rewrite_terms,
)
from .block_totals import BlockTotals, suit_blocks
from .flat_grids import flat_grid
from .nests import Element, Places, Writer, atomic_operation, guarded, over_ranges, room_for
from .pipelines import pipelined
from .tensor_cores import TensorCores
from .thread_totals import combined_across, flat_thread
from .warpgroups import Warpgroups

_MOST_UNROLLED_ROUNDS = 4


class GpuWriter(Writer):
    _threads: tuple[Var, ...] = ()
    _barrier = Synchronize()
    _tensor_cores: Mapping[Nest, TensorCores] = {}

    def producers(self, level: Level, threaded: bool) -> list[Block]:
        code: list[Block] = []
        unready: set[Buffer] = set()
        # Some threads may still be reading what the last iteration left.
        in_use = _is_repeated(level)
        for nest in (each for each in level.producers if not each.is_pipelined):
            body = self._producer(nest, threaded)
            is_team = nest.role == "team"
            if (is_team and in_use) or any(x.attr in unready for x in accesses(all_terms(body))):
                body, unready, in_use = (self._barrier, *body), set(), False
            if is_team:
                unready.update(map(self._memory.buffer, nest.definition.fields))
            code.append(body)
        return [*code, (self._barrier,)] if unready else code

    def _producer(self, nest: Nest, threaded: bool) -> Block:
        return rewrite_terms(self._noted(nest, self._stage(nest, threaded)), self._memory.loads)

    def _stage(self, nest: Nest, threaded: bool) -> Block:
        body = super()._stage(nest, threaded)
        return (Together(self._without_idle_threads(nest, body)),) if nest.role == "team" else body

    def _own_work(self, nest: Nest, depth: int, places: Places, threaded: bool) -> Block:
        if nest.role != "kernel" or depth != nest.host_depth:
            body = super()._own_work(nest, depth, places, threaded)
            return (*body, self._barrier) if 0 < depth == nest.step_depth else body
        if isinstance(tile := nest.tensorized, WarpgroupTile):
            return Warpgroups(nest, tile, self._plan, self._memory).launch(places[0])
        nests, shape = self._plan.launched_with(nest), self._plan.block_shapes[nest]
        self._threads = tuple(_thread(*each, nests) for each in zip(THREADS, shape, strict=True))
        has_scan = any(each.definition.time is not None for each in nests)
        self._barrier = Synchronize("global" if has_scan else "shared")
        self._tensor_cores = TensorCores.of_launch(nests, self._plan, self._memory, self._threads)
        body = self._without_idle_threads(nest, super()._own_work(nest, depth, places, threaded))
        bound = {loop.kind: (loop.var, loop.full) for loop in nest.loops}
        blocks, extents = zip(*(bound.get(x) or (Var(x, (0, 0)), ONE) for x in BLOCKS), strict=True)
        return (Grid(nest.stage.name, blocks, extents, self._threads, body),)

    def _without_idle_threads(self, nest: Nest, body: Block) -> Block:
        """Along a dimension that the stage does not use, only the first thread works."""
        kinds = {loop.kind for loop in nest.loops} | set(THREADS[:1] if nest.tensorized else ())
        idle = [x for tag, x in zip(THREADS, self._threads, strict=True) if tag not in kinds]
        return body if TEAM in kinds else (If(both(*(below(x, 1) for x in idle)), body),)

    def _next_loop(self, nest: Nest, depth: int, places: Places, threaded: bool) -> Block:
        if (cores := self._tensor_cores.get(nest)) and depth == cores.depth:
            return cores.update(places[0])
        level = nest.levels[depth + 1] if depth < len(nest.loops) else None
        if not (level and level.loop and level.synchronizes) or level.loop.kind in BOUND:
            return super()._next_loop(nest, depth, places, threaded)
        loop, extent = level.loop, teams.uniform_extent(level)
        assert extent is not None
        body = guarded(loop.guards, self._from_depth(nest, depth + 1, places, threaded))
        body = (*body, *self._carry_at(nest, depth))
        body = body if extent is loop.extent else (If(below(loop.var, loop.extent), body),)
        written = For(loop.var, extent, body, "serial" if loop.kind == "serial" else "unroll")
        if level.stages == 1:
            return (written,)
        caches = [each for each in level.producers if each.is_pipelined]
        early = (x for cache in caches for x in self._producer(cache, threaded))
        # The loop's variable is replaced, and a cache's slot depends on it.
        written = written._replace(body=rewrite_terms(body, self._memory.loads))
        fill = guarded(loop.guards, tuple(early))
        return (pipelined(written, fill, level.stages, self._barrier, self._plan.target),)

    def _accumulated(self, nest: Nest, depth: int, places: Places, threaded: bool) -> Block:
        if nest not in self._tensor_cores:
            return super()._accumulated(nest, depth, places, threaded)
        return self._tensor_cores[nest].accumulated(
            places[0],
            lambda total: self._next_loop(nest, depth, (total,), threaded),
            lambda loops, body: self._spatial(loops, body, threaded),
        )

    def _turn(self, loop: PlannedLoop) -> Term:
        return quotient(loop.var, flat_thread(self._threads)[1]) if loop.kind == TEAM else loop.var

    def _loop(self, loop: PlannedLoop, extent: Term, body: Block, threaded: bool) -> Statement:
        if loop.kind not in BOUND:
            return super()._loop(loop, extent, body, threaded)
        body = rewrite_terms((If(below(loop.var, extent), body),), self._memory.loads)
        if loop.kind in BLOCKS:
            return body[0]
        threads = self._threads if loop.kind == TEAM else [self._threads[THREADS.index(loop.kind)]]
        number, count = flat_thread(threads)
        if loop.kind != TEAM:
            # The guard is made anew, since the block may have more threads than this loop.
            inside = rewrite_terms(body, Substitution({loop.var: number}))
            return If(below(number, loop.var.high + 1), inside)
        rounds = ceil_quotient(extent, count)
        turn = Var(loop.var.name, (0, -(-(loop.var.high + 1) // count) - 1))
        turn.order, position = loop.var.order, turn * count + number
        inside = rewrite_terms(body, Substitution({loop.var: position}))
        kind = "unroll" if turn.high < _MOST_UNROLLED_ROUNDS else "serial"
        return For(turn, rounds, (If(below(position, loop.var.high + 1), inside),), kind)

    def _across_threads(
        self, nest: Nest, loops: Sequence[PlannedLoop], totals: Places, finish: Block
    ) -> Block:
        """The first thread of each group finishes."""
        assert nest.definition.reducer is not None
        kinds = {loop.kind for loop in nest.loops if loop.reduces}
        tagged = zip(THREADS, self._threads, strict=True)
        along = [var for tag, var in tagged if tag in kinds or TEAM in kinds]
        body = combined_across(
            self._threads,
            along,
            nest.definition.reducer,
            totals,
            self._plan.target,
            self._barrier,
            is_repeated=bool(loops) or _is_repeated(nest.levels[nest.accumulators[0]]),
        )
        for loop in reversed(loops):
            kind = "unroll" if loop.kind == "vectorize" else "serial"
            body = (For(loop.var, room_for(loop), body, kind),)
        return (*body, If(below(flat_thread(along)[0], 1), finish))

    def _update(self, nest: Nest, places: Places) -> Block:
        definition = nest.definition
        if definition.reducer is None or not _collides(nest):
            return super()._update(nest, places)
        (place,), (value,) = places, definition.values
        value = value if dtypes.is_float(value.dtype) else cast(value, place.dtype)
        masked = place.attr.at(place.args[1], definition.condition)
        update = Store((masked,), (value,), atomic_operation(definition.reducer))
        return (*definition.checks, update)

    def _updates(self, nest: Nest, total: Element, identity: Term, threaded: bool) -> Block:
        if not (_collides(nest) and suit_blocks(nest, identity.dtype, self._plan.target)):
            return super()._updates(nest, total, identity, threaded)
        own = BlockTotals(nest, total, identity)
        body = super()._updates(nest, own.element, identity, threaded)
        name = nest.stage.name
        return tuple(own.around(x) if isinstance(x, Grid) and x.name == name else x for x in body)

    def _totals(self, nest: Nest, field: Field, state: Var) -> Buffer | None:
        """Atomics work on integers of 32 and 64 bits, so other totals are held as those."""
        bits, is_float = dtypes.bits(state.dtype), dtypes.is_float(state.dtype)
        if not _collides(nest) or (bits >= 32 and not is_float):
            return super()._totals(nest, field, state)
        return Buffer(field.name, f"uint{bits}" if is_float else "int32", scope="global")

    def _everywhere(self, nest: Nest, ranges: Sequence[Range], store: Store) -> Block:
        if nest.role != "kernel":
            return over_ranges(ranges, (store,))
        return flat_grid(nest.stage.name, ranges, store, self._plan.target)


def _thread(tag: str, count: int, nests: Sequence[Nest]) -> Var:
    var = Var(tag, (0, count - 1))
    # Proofs work from the inside out, so it takes the place of the first loop that it stands for.
    orders = [loop.var.order for nest in nests for loop in nest.loops if loop.kind == tag]
    var.order = min(orders, default=var.order)
    return var


def _collides(nest: Nest) -> bool:
    scatters = nest.definition.targets is not None
    return scatters and any(loop.reduces and loop.kind in BOUND for loop in nest.loops)


def _is_repeated(level: Level) -> bool:
    while level.kernel is not None:
        loop = level.loop
        if loop and loop.kind not in (*BLOCKS, *THREADS) and loop.full is not ONE:
            return True
        level = level.outer()
    return False
