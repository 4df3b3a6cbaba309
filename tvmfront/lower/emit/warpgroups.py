"""Writes a stage that is tensorized with wgmma, in the form of the last Hopper lesson.

One thread loads slices of both operands by TMA, into a ring of stages in shared memory. The other
warpgroups each multiply 64 rows of them. If a block has several tiles, the ring goes on from one to
the next, so their loads overlap the stores of the results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...analysis.algebra import (
    Rewriter,
    Substitution,
    below,
    both,
    cast,
    ceil_quotient,
    greatest,
    least,
    modulo,
    quotient,
)
from ...analysis.term import ONE, ZERO, Term, Var, const, make, walk
from ...ast.table import Op
from ...base import dtypes
from ...directives.loops import BLOCKS
from ...planning.nest import Nest
from ...planning.plan import Plan
from ...planning.tensorizing import WarpgroupTile
from ...planning.warpgroups import DEPTH, RESULT_COLUMNS, ROWS, THREADS, threads_of
from ..ir import (
    Allocate,
    Block,
    Buffer,
    Call,
    For,
    Grid,
    If,
    Let,
    Statement,
    Store,
    rewrite_terms,
    scoped,
)
from . import hopper
from .memory import Buffers
from .tma_operands import SWIZZLE, TmaOperand

_WARP, _WARP_ROWS = 32, 16
_PRODUCER_REGISTERS, _CONSUMER_REGISTERS = 40, 232
# TMA refuses a longer reduction, and this keeps the counters in 32 bits.
_MOST_SLICES = 2**31 // DEPTH


class Warpgroups:
    def __init__(self, nest: Nest, tile: WarpgroupTile, plan: Plan, memory: Buffers) -> None:
        self._nest, self._tile = nest, tile
        self._thread = Var("thread", (0, threads_of(tile.shape[0]) - 1))
        self._allocations: list[Allocate] = []
        self._operands = [TmaOperand(nest, tile, side, plan, memory) for side in (0, 1)]
        dtype = tile.operands[0].dtype
        self._rings = [self._allocate("slices", dtype, tile.stages * n * DEPTH) for n in tile.shape]
        for ring in self._rings:
            ring.alignment = hopper.alignment(SWIZZLE)
        self._full, self._empty = (
            self._allocate(x, "uint64", tile.stages) for x in ("full", "empty")
        )
        # How many slices earlier tiles have had, modulo two turns of the ring.
        self._earlier = self._allocate("earlier", "int32", 1, "private").at(ZERO)
        terms = greatest(tile.written.reduced[0].extent, 0)
        self._slices = least(ceil_quotient(terms, DEPTH), _MOST_SLICES)

    def launch(self, place: Term) -> Block:
        """The host's code. `place` is a result's, in terms of the stage's loops."""
        nest, thread, (height, _), stages = self._nest, self._thread, *self._tile[2:4]
        producer: Block = (If(below(thread, 1), self._each_tile(self._load)),)
        consumers = self._each_tile(lambda first: self._multiply(first, place))
        if height > ROWS:
            producer = (Call("release_registers", (), (const(_PRODUCER_REGISTERS),)), *producer)
            consumers = (Call("claim_registers", (), (const(_CONSUMER_REGISTERS),)), *consumers)
        mbarriers = (self._full, stages, 1), (self._empty, stages, height // _WARP_ROWS)
        body = (
            *self._allocations,
            Store((self._earlier,), (const(0, "int32"),)),
            *hopper.start_mbarriers(thread, mbarriers),
            If(below(thread, THREADS), producer, consumers),
        )
        bound = {loop.kind: (loop.var, loop.full) for loop in nest.loops}
        blocks, extents = zip(*(bound.get(x) or (Var(x, (0, 0)), ONE) for x in BLOCKS), strict=True)
        threads = thread, Var("unused", (0, 0)), Var("unused", (0, 0))
        grid = Grid(nest.stage.name, blocks, extents, threads, body, explicit=True)
        allocations = [x for each in self._operands for x in each.allocations]
        return scoped(
            allocations, [*(x for each in self._operands for x in each.preparation), grid]
        )

    def _allocate(self, name: str, dtype: str, length: int, scope: str = "shared") -> Buffer:
        buffer = Buffer(name, dtype, accumulator=scope == "private", scope=scope)
        self._allocations.append(Allocate(buffer, (const(length),)))
        return buffer

    def _each_tile(self, work: Callable[[Term], Block]) -> Block:
        """`work` takes the number of the tile's first slice."""
        period = 2 * self._tile.stages
        first = Var("first", (0, period - 1))
        after = Store((self._earlier,), (cast(modulo(first + self._slices, period), "int32"),))
        body: Block = (Let(first, cast(self._earlier, "int64")), *work(first), after)
        body = _with_corner_named(body, self._nest.indices, self._tile)
        for loop in reversed(self._nest.loops[: self._nest.tensorized_depth]):
            body = (If(both(below(loop.var, loop.extent), *loop.guards), body),)
            body = body if loop.kind in BLOCKS else (For(loop.var, loop.extent, body),)
        return body

    def _ring(self, number: Term) -> tuple[Term, Term]:
        """A slice's stage, and which phase of that stage it is."""
        return modulo(number, self._tile.stages), quotient(number, self._tile.stages)

    def _slice_of(self, side: int, stage: Term, length: int, start: Term = ZERO) -> hopper.Tile:
        """`length` rows of the left operand or columns of the right one, from `start`."""
        offset = (stage * self._tile.shape[side] + start) * DEPTH
        shape = (length, DEPTH) if self._operands[side].along_depth else (DEPTH, length)
        return hopper.Tile(self._rings[side], offset, shape, SWIZZLE)

    def _load(self, first: Term) -> Block:
        n = Var("slice", (0, _MOST_SLICES - 1))
        stage, phase = self._ring(first + n)
        full, shape = self._full.at(stage), self._tile.shape
        body = [hopper.wait(self._empty.at(stage), phase + 1)]
        body.append(hopper.arrive(full, sum(shape) * DEPTH * 2))
        loads = (
            operand.load(self._slice_of(side, stage, shape[side]), n * DEPTH, full)
            for side, operand in enumerate(self._operands)
        )
        return (For(n, self._slices, (*body, *(x for each in loads for x in each))),)

    def _multiply(self, first: Term, place: Term) -> Block:
        n, (height, width) = Var("slice", (0, _MOST_SLICES - 1)), self._tile.shape
        total = hopper.Accumulator(self._allocate("total", "float32", width // 2, "private"), width)
        stage, phase = self._ring(first + n)
        top = modulo(quotient(self._thread, THREADS) - 1, height // ROWS) * ROWS
        left, right = self._slice_of(0, stage, ROWS, top), self._slice_of(1, stage, width)

        def release_before(number: Term) -> If:
            """Each warp says when it has finished with a slice."""
            empty = self._empty.at(self._ring(first + number + self._tile.stages - 1)[0])
            leads = below(modulo(self._thread, _WARP), 1)
            return If(both(below(0, number), leads), (hopper.arrive(empty),))

        step = (
            hopper.wait(self._full.at(stage), phase),
            *hopper.wgmma_fence([total]),
            *total.add_product(left, right, [each.along_depth for each in self._operands]),
            Call("wgmma_commit"),
            *hopper.wgmma_wait([total], 1),
            release_before(n),
        )
        return (
            *total.clear(),
            For(n, self._slices, step),
            *hopper.wgmma_wait([total], 0),
            release_before(self._slices),
            *self._store(total, place),
        )

    def _store(self, total: hopper.Accumulator, place: Term) -> Block:
        """A thread has pairs of columns, so a warp rearranges them to store 16 bytes a thread."""
        (height, width), lane = self._tile.shape, modulo(self._thread, _WARP)
        passing = self._allocate("results", "float32", height * RESULT_COLUMNS)
        top = modulo(quotient(self._thread - THREADS, _WARP), height // _WARP_ROWS) * _WARP_ROWS
        code: list[Statement] = []
        for left in range(0, width, RESULT_COLUMNS):
            for n in range(RESULT_COLUMNS // 2):
                row = top + quotient(lane, 4) + n // 2 % 2 * 8
                cell = _cell(row, modulo(lane, 4) * 2 + n // 4 * 8 + n % 2)
                code.append(Store((passing.at(cell),), (total.buffer.at(const(left // 2 + n)),)))
            stores = self._from(passing, top, left, place)
            code += Call("warp_barrier"), stores, Call("warp_barrier")
        return tuple(code)

    def _from(self, passing: Buffer, top: Term, left: int, place: Term) -> For:
        """Finishes a warp's rows of the columns from `left`."""
        (rows, columns), own = self._tile.loops, self._nest.definition
        assert own.reducer is not None
        lanes = min(hopper.PIECE_BYTES // dtypes.itemsize(place.dtype), 8)
        turn = Var("turn", (0, _WARP_ROWS * RESULT_COLUMNS // (lanes * _WARP) - 1))
        element = (turn * _WARP + modulo(self._thread, _WARP)) * lanes
        row, start = top + quotient(element, RESULT_COLUMNS), modulo(element, RESULT_COLUMNS)
        n = Var("lane", (0, lanes - 1))
        at = Substitution({rows.var: row, columns.var: left + start + n})
        state = Substitution({own.reducer.left[0]: passing.at(_cell(row, start + n))})
        store = Store((at(place),), (at(state(own.finish[0])),))
        remaining = columns.spatial_extent - left - start
        whole = For(n, const(lanes), (store,), "vectorize", lanes)
        edge = For(n, least(remaining, lanes), (store,))
        inside = If(
            below(row, rows.spatial_extent), (If(below(lanes - 1, remaining), (whole,), (edge,)),)
        )
        return For(turn, const(turn.high + 1), (inside,))


def _cell(row: Term, column: Term) -> Term:
    """Pairs trade places, so that a warp's writes and its reads each use all the banks."""
    pair = make(Op.BITWISE_XOR, "int64", quotient(column, 2), modulo(row, 4) * 5)
    pair = make(Op.BITWISE_AND, "int64", pair, const(RESULT_COLUMNS // 2 - 1))
    return row * RESULT_COLUMNS + pair * 2 + modulo(column, 2)


def _with_corner_named(body: Block, indices: Sequence[Term], tile: WarpgroupTile) -> Block:
    """A tile's position takes divisions, which every store would otherwise repeat."""
    inner, rewriter = {x.var for x in tile.loops}, Rewriter(lambda x: x, lambda _: True)
    lets = []
    for term in walk(indices):
        if term.op in (Op.QUOTIENT, Op.MODULO) and inner.isdisjoint(term.free):
            lets.append(Let(Var("corner", (term.low, term.high)), term))
            rewriter.replace(term, lets[-1].var)
    return (*lets, *rewrite_terms(body, rewriter))
