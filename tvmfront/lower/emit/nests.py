"""Writes a plan out as loops. Tails are still loop bounds and guards; later passes remove them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from ...analysis.algebra import (
    Substitution,
    below,
    bits_as,
    cast,
    ceil_quotient,
    greatest,
    modulo,
    select,
)
from ...analysis.bounds import Range
from ...analysis.definition import Field, Reducer, Span
from ...analysis.term import ONE, TRUE, ZERO, Term, Var, const, like, make
from ...ast.table import Op
from ...base import dtypes
from ...directives.loops import BOUND
from ...planning.levels import Level, PlannedLoop
from ...planning.nest import Nest
from ...planning.plan import Plan
from ...planning.tensorizing import Matched
from ..ir import (
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Let,
    Parallel,
    Prefetch,
    Statement,
    Store,
    rewrite_terms,
    scoped,
    statements,
)
from .frame import dense_strides
from .memory import Buffers, flat_offset
from .micro_calls import micro_call
from .notes import between_notes
from .streams import with_prefetches

_CACHE_LINE = 64
# LLVM's time grows faster than a function does, so past this each stage is a function of its own.
_MOST_STAGES_TOGETHER = 8
Places = tuple[Term, ...]
Element = Callable[[Sequence[Term]], Term]


def over_ranges(ranges: Sequence[Range], body: Block, lanes: int = 1) -> Block:
    for var, start, extent in reversed(ranges):
        offset = Var(var.name, (0, extent.high - 1))
        body = rewrite_terms(body, Substitution({var: start + offset}))
        body = (For(offset, extent, body, "vectorize" if lanes > 1 else "serial", lanes),)
        lanes = 1
    return body


class Writer:
    """For a CPU."""

    def __init__(self, plan: Plan, memory: Buffers, call: Callable[[Nest], Block]) -> None:
        """`call` writes the stages that are procedures."""
        self._plan, self._memory, self._call = plan, memory, call
        self.timed: Mapping[Nest, Term] = {}
        self._carries: dict[Var, tuple[int, Block]] = {}

    def _noted(self, nest: Nest, code: Block) -> Block:
        return between_notes(self.timed[nest], code) if nest in self.timed else code

    def producers(self, level: Level, threaded: bool) -> list[Block]:
        """The code of each stage at `level`. `threaded` says that an enclosing loop is parallel."""
        stages = [self._noted(nest, self._stage(nest, threaded)) for nest in level.producers]
        has_loops = [any(type(x) is For for x in statements(code)) for code in stages]
        if sum(has_loops) <= _MOST_STAGES_TOGETHER:
            return stages
        # A parallel loop of one iteration is a plain call.
        return [
            (Parallel(Var("begin"), Var("end"), ONE, ZERO, code),) if is_long else code
            for code, is_long in zip(stages, has_loops, strict=True)
        ]

    def _stage(self, nest: Nest, threaded: bool) -> Block:
        definition = nest.definition
        if definition.call:
            return self._call(nest)
        if definition.targets is not None:
            return self._scatter(nest, threaded)
        places = tuple(self._memory.element(field, nest.indices) for field in definition.fields)
        body = self._from_depth(nest, 0, places, threaded)
        bound = [Let(each.var, nest.window.first_new or ZERO) for each in nest.window.bound]
        return (*bound, If(nest.nonempty, body))

    def _from_depth(self, nest: Nest, depth: int, places: Places, threaded: bool) -> Block:
        """The contents of `nest.levels[depth]`. Results, or running totals, go to `places`."""
        body = self._own_work(nest, depth, places, threaded)
        return self._with_producers(nest.levels[depth], body, threaded)

    def _own_work(self, nest: Nest, depth: int, places: Places, threaded: bool) -> Block:
        if depth in nest.accumulators:
            return self._accumulated(nest, depth, places, threaded)
        body, reducer = self._next_loop(nest, depth, places, threaded), nest.definition.reducer
        starts_here = depth == nest.first_reduction and all(x > depth for x in nest.accumulators)
        if reducer and nest.definition.targets is None and starts_here:
            start = (Store(places, reducer.identity),)
            return (*self._spatial(nest.loops[depth:], start, threaded), *body)
        return body

    def _with_producers(self, level: Level, body: Block, threaded: bool) -> Block:
        local = [nest for nest in level.producers if nest not in level.outer().allocations]
        fields = [field for nest in local + level.allocations for field in nest.definition.fields]
        prefetches = [code for each in level.prefetches for code in self._prefetch(*each)]
        producers = [statement for code in self.producers(level, threaded) for statement in code]
        return scoped(self._memory.allocations(fields), [*prefetches, *producers, *body])

    def _next_loop(self, nest: Nest, depth: int, places: Places, threaded: bool) -> Block:
        if depth == len(nest.loops):
            return guarded(nest.update_guards, self._update(nest, places))
        loop = nest.loops[depth]
        body = self._from_depth(nest, depth + 1, places, threaded or loop.kind == "parallel")
        body = (*guarded(loop.guards, body), *self._carry_at(nest, depth))
        body = (code := self._loop(loop, loop.extent, body, threaded),)
        if nest.stream and nest.stream.loops[-1] is loop and isinstance(code, For):
            return with_prefetches(nest, nest.stream, code, self._memory)
        if isinstance(nest.tensorized, Matched) and depth == nest.tensorized_depth:
            return micro_call(nest, nest.tensorized, places[0], self._memory, body)
        return body

    def _carry_at(self, nest: Nest, depth: int) -> Block:
        """What ends an iteration of a loop of a long sum."""
        period, carry = self._carries.get(nest.loops[depth].var, (1, ()))
        due = below(period - 2, modulo(self._turn(nest.loops[depth]), period))
        return (If(due, carry),) if carry else ()

    def _turn(self, loop: PlannedLoop) -> Term:
        """How many iterations of `loop` this thread has done."""
        return loop.var

    def _loop(self, loop: PlannedLoop, extent: Term, body: Block, threaded: bool) -> Statement:
        if loop.kind != "parallel":
            return For(
                loop.var, extent, body, loop.kind, loop.lanes, overrun_is_unused=loop.only_spatial
            )
        if threaded or extent.high <= 1:
            return For(loop.var, extent, body)
        begin, end = (Var(name, (0, loop.var.high + 1)) for name in ("begin", "end"))
        return Parallel(
            begin, end, extent, ZERO, (For(loop.var, extent, body, window=(begin, end)),)
        )

    def _update(self, nest: Nest, places: Places) -> Block:
        definition = nest.definition
        reducer, values, atomic = definition.reducer, definition.values, None
        if not places:
            return definition.checks
        if definition.targets is not None:
            places = tuple(place.attr.at(place.args[1], definition.condition) for place in places)
            threads = (loop.var for loop in nest.loops if loop.reduces and loop.kind == "parallel")
            collides = any(var not in definition.targets for var in threads)
            atomic = atomic_operation(reducer) if reducer and collides else None
        if reducer and not atomic:
            counted = TRUE if definition.targets is not None else definition.condition
            combined = zip(reducer.combine(places, values), places, strict=True)
            values = tuple(select(counted, new, old) for new, old in combined)
        return (*definition.checks, Store(places, values, atomic))

    def _accumulated(self, nest: Nest, depth: int, places: Places, threaded: bool) -> Block:
        definition, reducer = nest.definition, nest.definition.reducer
        assert reducer is not None
        spatial = [loop for loop in nest.loops[depth:] if not loop.reduces]
        # Along a loop that is bound, each thread has just its own element.
        own = [loop for loop in spatial if loop.kind not in BOUND]
        if isinstance(nest.tensorized, Matched):  # It takes them in the order of its own axes.
            tile = [loop for loop in nest.tensorized.loops.values() if not loop.reduces]
            own = [*(loop for loop in own if loop not in tile), *tile]
        innermost = depth == nest.accumulators[-1] and nest.role == "cpu"
        lanes = [x for x in nest.loops[depth:] if x.reduces and x.lanes > 1 and innermost]
        shape = [room_for(loop) for loop in own + lanes]
        offset = flat_offset([loop.var for loop in own + lanes], dense_strides(shape))
        scope = "" if nest.role == "cpu" else "private"
        buffers = [Buffer(f"{nest.stage.name}.total", x.dtype, True, scope) for x in reducer.left]
        totals = tuple(buffer.at(offset) for buffer in buffers)

        def in_each_cell(store: Store, outside: Sequence[PlannedLoop] = ()) -> Block:
            body: Block = (store,)
            for loop, room in reversed(list(zip(own + lanes, shape, strict=True))):
                body = body if loop in outside else (self._loop(loop, room, body, threaded=True),)
            return body

        start = in_each_cell(Store(totals, reducer.identity))
        added_up: Block = ()
        if periods := nest.carrying_loops(depth):
            more = [Buffer(f"{nest.stage.name}.carried", x.dtype, True, scope) for x in totals]
            buffers, carried = buffers + more, tuple(buffer.at(offset) for buffer in more)
            start += in_each_cell(Store(carried, reducer.identity))
            for n, period in periods.items():
                carry = in_each_cell(_carry(totals, carried), nest.loops[:n])
                self._carries[nest.loops[n].var] = period, carry
            added_up = in_each_cell(Store(totals, tuple(reducer.combine(carried, totals))))
        work = self._next_loop(nest, depth, totals, threaded) + added_up
        finish: Block = ()
        for loop in lanes:
            finish = _fold_lanes(loop, totals, reducer.combine)
            totals = tuple(map(Substitution({loop.var: ZERO}), totals))
        if depth <= nest.first_reduction:
            final = Substitution(dict(zip(reducer.left, totals, strict=True)))
            results = [final(term) for term in definition.finish]
        else:
            results = reducer.combine(places, totals)
        finish = self._spatial(spatial, (*finish, Store(places, tuple(results))), threaded)
        if depth == nest.accumulators[0] and nest.reduces_across_threads:
            finish = self._across_threads(nest, own, totals, finish)
        return scoped([Allocate(buffer, tuple(shape)) for buffer in buffers], start + work + finish)

    def _across_threads(
        self, nest: Nest, loops: Sequence[PlannedLoop], totals: Places, finish: Block
    ) -> Block:
        raise TypeError("a CPU has no threads to reduce across")

    def _spatial(self, loops: Sequence[PlannedLoop], body: Block, threaded: bool) -> Block:
        """`body` for every element that `loops` cover."""
        loops = [loop for loop in loops if not loop.reduces]
        for n, loop in reversed(list(enumerate(loops))):
            inside = threaded or any(outer.kind == "parallel" for outer in loops[:n])
            body = guarded(loop.spatial_guards, body)
            body = (self._loop(loop, loop.spatial_extent, body, inside),)
        return body

    def _scatter(self, nest: Nest, threaded: bool) -> Block:
        definition, reducer = nest.definition, nest.definition.reducer
        assert reducer is not None and definition.targets is not None
        (field,), (state,) = definition.fields, reducer.left
        shape, totals = [span.extent for span in field.domain], self._totals(nest, field, state)

        def total(indices: Sequence[Term]) -> Term:
            if totals is None:
                return self._memory.element(field, indices)
            return totals.at(flat_offset(indices, dense_strides(shape)))

        convert = bits_as if dtypes.is_float(state.dtype) else cast
        everywhere = [span.loop("i") for span in field.domain]
        here = [each.var for each in everywhere]
        identity = convert(reducer.identity[0], totals.dtype if totals else state.dtype)
        start = self._everywhere(nest, everywhere, Store((total(here),), (identity,)))
        work = (If(nest.nonempty, self._updates(nest, total, identity, threaded)),)
        if totals is None:
            return start + work
        result = Substitution({state: convert(total(here), state.dtype)})(definition.finish[0])
        store = Store((self._memory.element(field, here),), (result,))
        finish = self._everywhere(nest, everywhere, store)
        return scoped([Allocate(totals, tuple(shape))], start + work + finish)

    def _updates(self, nest: Nest, total: Element, identity: Term, threaded: bool) -> Block:
        """A scatter's loops. Its totals are at `total(indices)`, and have started as `identity`."""
        return self._from_depth(nest, 0, (total(nest.definition.targets or ()),), threaded)

    def _totals(self, nest: Nest, field: Field, state: Var) -> Buffer | None:
        """Where a scatter keeps its totals, if its result cannot hold them."""
        scope = self._memory.buffer(field).scope
        return None if nest.in_place else Buffer(f"{field.name}.total", state.dtype, scope=scope)

    def _everywhere(self, nest: Nest, ranges: Sequence[Range], store: Store) -> Block:
        return over_ranges(ranges, (store,), self._plan.target.lanes(store.values[0].dtype))

    def _prefetch(self, field: Field, region: list[Span]) -> Block:
        if not region:
            return ()
        step = _CACHE_LINE // dtypes.itemsize(field.dtype)
        lines = Span(ZERO, ceil_quotient(region[-1].extent, step))
        ranges = [span.loop("i") for span in (*region[:-1], lines)]
        indices = [*(each.var for each in ranges[:-1]), region[-1].start + ranges[-1].var * step]
        return over_ranges(ranges, (Prefetch(self._memory.element(field, indices)),))


def atomic_operation(reducer: Reducer) -> str:
    return "max" if (reducer.name, reducer.left[0].dtype) == ("sum", "bool") else reducer.name


def room_for(loop: PlannedLoop) -> Term:
    """An accumulator's size along `loop`."""
    if loop.kind == "vectorize":
        return const(loop.lanes)
    return const(loop.var.high + 1) if loop.kind == "unroll" else greatest(loop.full, 0)


def guarded(guards: Sequence[Term], body: Block) -> Block:
    for guard in reversed(guards):
        body = (If(guard, body, likely=True),)
    return body


def _carry(totals: Places, carried: Places) -> Store:
    """Adds the totals to `carried`, and leaves in them what that lost: Kahan's summation."""
    sums, rests = [], []
    for total, old in zip(totals, carried, strict=True):
        sums.append(new := old + total)
        is_finite = make(Op.LESS, "bool", make(Op.ABSOLUTE, new.dtype, new), like(math.inf, new))
        rests.append(select(is_finite, total - (new - old), like(0, new)))
    return Store((*totals, *carried), (*rests, *sums))


def _fold_lanes(
    loop: PlannedLoop, totals: Places, combine: Callable[[Places, Places], list[Term]]
) -> Block:
    """Combines the lanes' partial results, by halves, into lane 0."""
    steps: list[Statement] = []
    count = loop.lanes
    while count > 1:
        half, count = count // 2, count - count // 2
        var = Var(loop.var.name, (0, half - 1))
        low, high = (tuple(map(Substitution({loop.var: var + at}), totals)) for at in (0, count))
        body = (Store(low, tuple(combine(low, high))),)
        steps.append(For(var, const(half), body, "vectorize" if half > 1 else "serial", half))
    return tuple(steps)
