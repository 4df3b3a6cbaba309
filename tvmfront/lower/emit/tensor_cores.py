"""Writes a stage that is tensorized with wmma. A warp holds each 16x16 tile as a *fragment*.

A fragment's layout is the hardware's secret, so it moves only to and from shared memory. An
operand that is not a whole, aligned tile there passes through a tile that belongs to the warp.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ...analysis.algebra import (
    ReadRewriter,
    Substitution,
    below,
    both,
    modulo,
    product,
    quotient,
    select,
)
from ...analysis.term import ONE, TRUE, ZERO, Term, Var, const, linear
from ...ast.table import Op
from ...directives.loops import BOUND
from ...planning.levels import PlannedLoop
from ...planning.nest import Nest
from ...planning.plan import Plan
from ...planning.tensor_cores import WARP, WMMA_SIDE
from ...planning.tensorizing import TensorCoreTile
from ..ir import Allocate, Block, Buffer, Call, For, If, Statement, Store, scoped
from .frame import dense_strides
from .memory import Buffers, flat_offset
from .nests import guarded, room_for

_ELEMENTS = WMMA_SIDE * WMMA_SIDE
# Each thread's share of a fragment, of whatever kind.
_REGISTERS = 8
_WAIT_FOR_WARP = Call("warp_barrier")


class TensorCores:
    @staticmethod
    def of_launch(
        nests: Sequence[Nest], plan: Plan, memory: Buffers, threads: Sequence[Var]
    ) -> dict[Nest, TensorCores]:
        """Its stages take turns with the warps' own tiles."""
        own_tiles = functools.cache(lambda dtype: Buffer("tile", dtype, scope="shared"))
        return {
            nest: TensorCores(nest, nest.tensorized, plan, memory, threads, own_tiles)
            for nest in nests
            if isinstance(nest.tensorized, TensorCoreTile)
        }

    def __init__(
        self,
        nest: Nest,
        tile: TensorCoreTile,
        plan: Plan,
        memory: Buffers,
        threads: Sequence[Var],
        own_tiles: Callable[[str], Buffer],
    ) -> None:
        self._nest, self._tile, self._plan, self._memory = nest, tile, plan, memory
        self._lane, y, z = threads
        self._own = ((z if z.high else ZERO) * (y.high + 1) + (y if y.high else ZERO)) * _ELEMENTS
        self._room = (const((y.high + 1) * (z.high + 1) * _ELEMENTS),)
        self._halves = own_tiles(tile.left.dtype)
        self._results = own_tiles("float32")
        self._suffix = "_bf16" * (tile.left.dtype == "bfloat16")
        # The loops over tiles just outside, across which an operand's fragments are reused.
        self.depth = nest.tensorized_depth
        while self.depth > nest.accumulators[0] and _is_over_tiles(nest, self.depth - 1):
            self.depth -= 1

    def accumulated(
        self,
        place: Term,
        work: Callable[[Term], Block],
        over: Callable[[Sequence[PlannedLoop], Block], Block],
    ) -> Block:
        """`work` adds to the fragment that it is given; `over` writes loops over results."""
        nest, (rows, columns, *_) = self._nest, self._tile
        loops = nest.loops[nest.accumulators[0] : nest.tensorized_depth]
        spatial = [x for x in loops if not x.reduces]
        allocation, total = _fragments("float32", [x for x in spatial if x.kind not in BOUND])
        n = Var("register", (0, allocation.shape[0].attr - 1))
        clear = Store((allocation.buffer.at(n),), (const(0, "float32"),))

        assert nest.definition.reducer is not None
        results = self._results
        (state,) = nest.definition.reducer.left

        def store(element: Term, at: Substitution) -> Block:
            inside = both(*(below(at(x.var), x.spatial_extent) for x in (rows, columns)))
            value = Substitution({state: results.at(element)})(nest.definition.finish[0])
            return (If(inside, (Store((at(place),), (at(value),)),), likely=True),)

        finish = (
            Call("wmma_store", (results.at(self._own), total)),
            _WAIT_FOR_WARP,
            self._each_element(rows, columns, store),
            _WAIT_FOR_WARP,
        )
        start = For(n, allocation.shape[0], (clear,), "unroll")
        tiles = (Allocate(x, self._room) for x in (results, self._halves))
        return scoped([allocation, *tiles], (start, *work(total), *over(spatial, finish)))

    def update(self, total: Term) -> Block:
        rows, columns, terms, left, right = self._tile
        loops = self._nest.loops[self.depth : self._nest.tensorized_depth]
        allocations, places, body = [], [], list[Statement]()
        layouts = ""
        for name, value, down, across in ("a", left, rows, terms), ("b", right, terms, columns):
            needed, used = list[PlannedLoop](), value.free | down.extent.free | across.extent.free
            for loop in reversed(loops):
                if loop.var in used:
                    needed.insert(0, loop)
                    used = used.union(loop.extent.free, *(x.free for x in loop.guards))
            allocation, fragment = _fragments("uint32", needed)
            layout, load = self._load(name, fragment, value, down, across)
            allocations.append(allocation)
            places.append(fragment)
            body += _unrolled(needed, load)
            layouts += f"_{layout}"
        body += _unrolled(loops, (Call(f"wmma_multiply{layouts}{self._suffix}", (total, *places)),))
        return scoped(allocations, [If(below(0, terms.extent), tuple(body))])

    def _load(
        self, name: str, fragment: Term, value: Term, down: PlannedLoop, across: PlannedLoop
    ) -> tuple[str, Block]:
        """Whether the fragment is in the order of "row" or of "col", and the code that fills it."""
        found = self._in_place(value, down, across)
        layout = found[0] if found else "row"

        def store(element: Term, at: Substitution) -> Block:
            inside = both(*(below(at(x.var), x.extent) for x in (down, across)))
            masked = ReadRewriter(lambda x: x.attr.read(x.args[1:], both(inside, x.args[0])))
            padded = masked(at(value))
            if value.op is not Op.READ:
                padded = select(inside, padded, const(0, value.dtype))
            return (Store((self._halves.at(element),), (padded,)),)

        def load(start: Term, stride: int) -> Call:
            return Call(
                f"wmma_load_{name}_{layout}{self._suffix}", (fragment, start), (const(stride),)
            )

        copied = (
            self._each_element(*((down, across) if layout == "row" else (across, down)), store),
            _WAIT_FOR_WARP,
            load(self._halves.at(self._own), WMMA_SIDE),
            _WAIT_FOR_WARP,
        )
        if found is None:
            return layout, copied
        # Whatever lies beyond the last row or column reaches only results that are never stored.
        is_whole = below(WMMA_SIDE - 1, self._tile.terms.extent)
        return layout, (If(is_whole, (load(*found[1:]),), copied),)

    def _in_place(
        self, value: Term, down: PlannedLoop, across: PlannedLoop
    ) -> tuple[str, Term, int] | None:
        """The layout, start and stride of an operand that the instruction can load as it lies."""
        if value.op is not Op.READ or value.args[0] is not TRUE:
            return None
        load = self._memory.loads(value)
        offset = self._nest.levels[-1].facts.simplify(load.args[1])
        steps = [linear(offset)[0].get(x.var, 0) for x in (down, across)]
        start = offset - down.var * steps[0] - across.var * steps[1]
        size = product(self._plan.storage(value.attr).shape)
        if (
            load.attr.scope != "shared"
            or not start.free.isdisjoint((down.var, across.var))
            or min(steps) != 1
            or max(steps) % 8
            or modulo(start, 16) is not ZERO
            or start.low < 0
            or start.high + (WMMA_SIDE - 1) * sum(steps) >= size.low
        ):
            return None
        return "row" if steps[1] == 1 else "col", load.attr.at(start), max(steps)

    def _each_element(
        self, outer: PlannedLoop, inner: PlannedLoop, body: Callable[[Term, Substitution], Block]
    ) -> For:
        """The warp's threads share out a tile."""
        turn = Var("turn", (0, _ELEMENTS // WARP - 1))
        n = turn * WARP + self._lane
        at = Substitution({outer.var: quotient(n, WMMA_SIDE), inner.var: modulo(n, WMMA_SIDE)})
        return For(turn, const(turn.high + 1), body(self._own + n, at))


def _is_over_tiles(nest: Nest, depth: int) -> bool:
    loop = nest.loops[depth]
    unrolled = loop.kind == "unroll" or (loop.kind == "serial" and loop.full is ONE)
    return unrolled and not loop.reduces and not nest.levels[depth + 1].producers


def _fragments(dtype: str, loops: Sequence[PlannedLoop]) -> tuple[Allocate, Term]:
    """Registers for a fragment in each iteration of `loops`, and the place of the current one."""
    shape = [room_for(loop) for loop in loops]
    buffer = Buffer("fragment", dtype, True, "private")
    offset = flat_offset([loop.var for loop in loops], dense_strides(shape)) * _REGISTERS
    return Allocate(buffer, (product(shape) * _REGISTERS,)), buffer.at(offset)


def _unrolled(loops: Sequence[PlannedLoop], body: Block) -> Block:
    for loop in reversed(loops):
        body = (For(loop.var, loop.extent, guarded(loop.guards, body), "unroll"),)
    return body
