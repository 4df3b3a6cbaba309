"""Writes a run-time loop out: its body is a plan of its own, and its arrays stay where they are.

An array whose next value cannot take its place trades places with it, and nothing is copied:

    for t in range(steps):                  pool = allocate([2, n])
        u = smoothed(u)                     for t in range(steps):
                                              pool[spare:] = smoothed(pool[here:])
                                              here, spare = spare, here
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ...analysis.algebra import ReadRewriter, below, ceil_quotient, greatest, modulo
from ...analysis.checks import Precondition
from ...analysis.control import beyond_sizes
from ...analysis.definition import Definition, Field, Iteration
from ...analysis.term import ONE, ZERO, Term, Var, const, make
from ...ast.control import Loop
from ...ast.table import Op
from ...base import dtypes, limits
from ...planning.groups import groups_of
from ...planning.homes import Homes
from ...planning.plan import Plan
from .. import ir
from .memory import Buffers, RootStage, at_home, in_sequence
from .nests import over_ranges
from .writes import copied, in_one_thread, in_parallel, size_of, taken_over

# A loop that only works on single values looks for Ctrl-C once in this many iterations.
_BETWEEN_POLLS = 4096
_BETWEEN_POLLS_WITH_ROWS = 16
_POLL = ir.Call("poll")
_ALIGNMENT = 16
_OFFSETS = (0, limits.MAX_INDEX // 4)

_WriteStages = Callable[..., list[RootStage]]


class LoopWriter:
    def __init__(self, call: Definition, body: Plan, outer: Buffers, threaded: bool) -> None:
        assert call.call and isinstance(call.call.detail, Iteration)
        assert isinstance(call.call.procedure, Loop)
        self._loop, self._detail = call.call.procedure, call.call.detail
        self._call, self._plan, self._outer, self._threaded = call, body, outer, threaded
        self._target, program, count = body.target, body.program, len(call.fields)
        inputs = list(map(program.field, self._loop.inputs))
        self._following = dict(zip(inputs[:count], program.outputs, strict=False))
        groups = groups_of(body.schedule, body.target)
        self._homes = Homes(body.schedule, groups, self._following, self._loop.steps.repeats)
        arrays = [*call.fields, *(value.attr for value in call.values[count:])]
        self._given = dict(zip(inputs, map(outer.buffer, arrays), strict=False))
        # The carried fields whose next values are elsewhere, each with the home of that.
        homes = {own: self._homes.of(new) for own, new in self._following.items()}
        self._moved = {own: home for own, home in homes.items() if home is not own}

    def code(self, write_stages: _WriteStages) -> ir.Block:
        target, steps, outer = self._target, self._loop.steps, self._outer
        code: list[ir.Statement] = [*self._detail.before]
        start, stop = (self._on_host(end, code) for end in self._detail.ends)
        code += (beyond_sizes(end, self._detail.site) for end in (start, stop))
        for new, old in self._call.overwrites():
            code += taken_over(new, old, outer, target, self._threaded)
        span = stop - start if steps.step > 0 else start - stop
        count = ceil_quotient(greatest(span, 0), abs(steps.step))
        counter = Var(
            "count", (0, min(count.high, 2 * limits.MAX_SIZE) - 1 if steps.repeats else 0)
        )

        traded = {x: y for x, y in self._moved.items() if x.domain and steps.repeats}
        trading = _Trading(traded, outer)
        copying = {x: y for x, y in self._moved.items() if x not in trading.moved}
        spares = [x for x in self._moved.values() if x not in self._given]
        fresh = {x: outer.new_buffer(x) for x in (*trading.moved, *spares)}
        memory = Buffers(self._plan, self._given | fresh, {}, self._homes, outer.refilled)
        outer.refilled.update(self._given[own] for own in self._moved)
        wants_threads = self._loop.is_independent and target.kind == "cpu" and not self._threaded
        stages = write_stages(self._plan, memory, threaded=self._threaded or wants_threads)
        body = self._body(stages, memory)
        body = (*trading.lets, *trading.at_home(body, fresh), *trading.traded())
        body = (ir.Let(self._detail.var, start + counter * steps.step), *body)
        body += self._copies(copying, memory)
        loop = ir.For(counter, count, (*body, *self._poll(counter, body)))

        if wants_threads and outer.refilled.isdisjoint(map(self._given.get, self._following)):
            return (*code, *in_parallel(loop))
        run = self._until_it_stops(loop)
        for own in trading.moved:
            (first, to), (last, source) = trading.place(own), trading.place(own)
            home, rest = self._given[own].at(ZERO), (size_of(own), target, self._threaded)
            run = (first, *copied(to, home, *rest), *run, last, *copied(home, source, *rest))
        rooms = [ir.Allocate(fresh[x], (size_of(x),)) for x in copying.values() if x in spares]
        run = ir.scoped([*rooms, *trading.allocations()], (*trading.start(), *run))
        return (*code, ir.If(below(0, count), run))

    def _body(self, stages: Sequence[RootStage], memory: Buffers) -> ir.Block:
        """Each check that needs no data runs as soon as the sizes that it uses are known."""
        waiting, sizes = list(self._plan.program.preconditions), dict(self._detail.measures)

        def due() -> list[ir.Statement]:
            ready = [x for x in waiting if _variables(x).isdisjoint(sizes.values())]
            waiting[:] = [x for x in waiting if not any(x is other for other in ready)]
            return [ir.If(x.suspect, over_ranges(x.ranges, (x.check,))) for x in ready]

        steps: list[RootStage] = [((), tuple(due()))]
        for fields, code in stages:
            after: list[ir.Statement] = []
            for field in filter(sizes.__contains__, fields):
                value = self._fetched(memory.element(field, ()), after)
                after += [ir.Let(sizes.pop(field), value), *due()]
            steps.append((fields, (*code, *after)))
        return in_sequence(memory, steps)

    def _copies(self, copying: Mapping[Field, Field], memory: Buffers) -> ir.Block:
        """Single values may have traded places, so they are all read before any is written."""
        ends = {x: [memory.buffer(y).at(ZERO) for y in (x, copying[x])] for x in copying}
        single = [pair for own, pair in ends.items() if not own.domain]
        store = ir.Store(tuple(x for x, _ in single), tuple(x for _, x in single))
        code = in_one_thread((store,), self._target) if single else ()
        for own, (to, source) in ends.items():
            if own.domain:
                code += copied(to, source, size_of(own), self._target, self._threaded)
        return code

    def _until_it_stops(self, loop: ir.For) -> ir.Block:
        if self._loop.proceeds is None:
            return (loop,)
        flag = self._outer.element(self._call.fields[self._loop.proceeds], ())
        rooms: list[ir.Allocate] = []
        fetch: ir.Block = ()
        if flag.attr.scope:
            rooms = [ir.Allocate(copy := ir.Buffer(flag.attr.name, "bool"), (ONE,))]
            fetch, flag = _fetch(copy, flag), copy.at(ZERO)
        body = (ir.If(flag, (*loop.body, *fetch)),)
        return ir.scoped(rooms, (*fetch, loop._replace(body=body, proviso=flag)))

    def _poll(self, counter: Var, body: ir.Block) -> ir.Block:
        inner = list(ir.statements(body))
        period = _BETWEEN_POLLS
        if any(isinstance(x, ir.Parallel | ir.Grid) or x is _POLL for x in inner):
            period = 1 if self._plan.program.depth == 1 else _BETWEEN_POLLS_WITH_ROWS
        elif any(isinstance(x, ir.For) and x.var.high > 0 for x in inner):
            period = _BETWEEN_POLLS_WITH_ROWS
        is_due = below(period - 2, modulo(counter, period))
        return (ir.If(is_due, (_POLL,)),) if self._loop.steps.repeats else ()

    def _on_host(self, end: Term, code: list[ir.Statement]) -> Term:
        """An end of the range. The body may change what it reads, so it is read only once."""
        if not end.reads:
            return end
        value = ReadRewriter(lambda load: self._fetched(load, code))(self._outer.loads(end))
        code.append(let := ir.Let(Var("end", (end.low, end.high)), value))
        return let.var

    def _fetched(self, load: Term, code: list[ir.Statement]) -> Term:
        if not load.attr.scope:
            return load
        copy, var = ir.Buffer(load.attr.name, load.dtype), Var("fetched", dtype=load.dtype)
        fetching = (*_fetch(copy, load), ir.Let(var, copy.at(ZERO)))
        code += ir.scoped([ir.Allocate(copy, (ONE,))], fetching)
        return var


def _fetch(to: ir.Buffer, load: Term) -> ir.Block:
    source = make(Op.ADDRESS, "int64", attr=load.attr)
    return (ir.Call("fetch", (to.at(ZERO),), (source, const(dtypes.itemsize(to.dtype)))),)


def _variables(test: Precondition) -> frozenset[Var]:
    terms = (test.suspect, *test.check, *(end for each in test.ranges for end in each[1:]))
    return frozenset().union(*(term.free for term in terms))


class _Trading:
    """Arrays that trade places are slots of a pool. A table says which slot each one has now."""

    def __init__(self, moved: Mapping[Field, Field], outer: Buffers) -> None:
        self.moved, self._table = moved, ir.Buffer("slots", "int64")
        self._fields = list(dict.fromkeys((*moved, *moved.values())))
        # Each chain ends at a spare home, which gets the slot that the chain's start gives up.
        self._next = dict(moved)
        for start in (x for x in moved if x not in moved.values()):
            end = start
            while end in moved:
                end = moved[end]
            self._next[end] = start
        self._rings: dict[ir.Buffer, list[Field]] = {}
        self._pools: dict[Field, ir.Buffer] = {}
        for field in (x for x in self._fields if x not in self._pools):
            ring = self._rings[(pool := outer.new_buffer(field))] = []
            while field not in self._pools:
                ring.append(field)
                self._pools[field], field = pool, self._next[field]
        self._starts = {x: Var("slot", _OFFSETS) for x in self._fields}
        self.lets = [ir.Let(self._starts[x], self._entry(x)) for x in self._fields]

    def _entry(self, field: Field) -> Term:
        return self._table.at(const(self._fields.index(field)))

    def place(self, field: Field) -> tuple[ir.Let, Term]:
        """Where its slot starts now. The host reads the table, which a device cannot."""
        let = ir.Let(Var("slot", _OFFSETS), self._entry(field))
        return let, self._pools[field].at(let.var)

    def allocations(self) -> list[ir.Allocate]:
        found = [ir.Allocate(self._table, (const(len(self._fields)),))] if self.moved else []
        for pool, ring in self._rings.items():
            found.append(ir.Allocate(pool, (const(len(ring)), _room(ring[0]))))
        return found

    def start(self) -> ir.Block:
        rings = self._rings.values()
        return tuple(
            ir.Store((self._entry(x),), (_room(ring[0]) * n,))
            for ring in rings
            for n, x in enumerate(ring)
        )

    def at_home(self, body: ir.Block, buffers: Mapping[Field, ir.Buffer]) -> ir.Block:
        return at_home(body, {buffers[x]: (self._pools[x], self._starts[x]) for x in self._fields})

    def traded(self) -> ir.Block:
        pairs = self._next.items()
        return tuple(ir.Store((self._entry(x),), (self._starts[y],)) for x, y in pairs)


def _room(field: Field) -> Term:
    return ceil_quotient(size_of(field), _ALIGNMENT) * _ALIGNMENT
