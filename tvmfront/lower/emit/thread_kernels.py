"""A thread-level kernel as a grid. Accesses that cannot be proved in bounds are checked."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence

from ...analysis.algebra import below, bits_as, both, greatest, negate, nonneg, product, select
from ...analysis.definition import Check, Definition, Span
from ...analysis.fusable import FusableMarker, only_added, products
from ...analysis.scope import Scope
from ...analysis.term import ONE, TRUE, ZERO, Term, Var, const, make
from ...ast import thread_code as code
from ...ast.expr import Variable
from ...ast.table import Op
from ...base import dtypes
from ...base.errors import BuildError, listing
from ...base.target import Target
from ...planning.launches import padded_bytes
from ...planning.plan import Plan
from .. import ir
from . import hopper
from .flat_grids import flat_grid
from .frame import dense_strides
from .memory import Buffers, flat_offset
from .nests import over_ranges
from .thread_totals import flat_thread


def thread_kernel(definition: Definition, plan: Plan, memory: Buffers) -> ir.Block:
    assert definition.call is not None
    kernel, first_site, _ = definition.call
    assert isinstance(kernel, code.ThreadKernel)
    alignments = _alignments(kernel)
    _check_fits(kernel, plan.target, alignments)
    scope = Scope(plan.program, {})
    writer = _ThreadWriter(kernel, first_site)
    initial, results = iter(definition.values), iter(definition.fields)
    host: list[ir.Statement] = []
    for array in kernel.memory:
        shape = writer.shapes[array] = scope.exact(scope.translate(array.shape, as_indices=True))
        source = None if array.initial is None else memory.buffer(next(initial).attr)
        held = writer.held(array)
        if array.scope != "global":
            alignment = alignments.get(array, 0)
            room = [const(_room(array, alignment) // dtypes.itemsize(held))] if alignment else shape
            writer.buffers[array] = writer.allocate(array.name, held, array.scope, room)
            writer.buffers[array].alignment = alignment
        elif array.result is None:
            assert source is not None
            writer.buffers[array] = source
        else:
            result = writer.buffers[array] = memory.buffer(next(results))
            if source and source is not result:
                each = Span(ZERO, product(shape)).loop("i")
                store = ir.Store((result.at(each.var),), (source.at(each.var),))
                copying = flat_grid(kernel.name, [each], store, plan.target)
                host.append(ir.If(below(0, each.extent), copying))
            if held != array.dtype:
                bits = writer.buffers[array] = ir.Buffer(array.name, held, scope="global")
                host.append(ir.Pointer(bits, make(Op.ADDRESS, "int64", attr=result)))
    extents = scope.exact(definition.values[len(kernel.arrays) :])
    blocks = [Var(x.name, (0, n.high - 1)) for x, n in zip(kernel.blocks, extents, strict=True)]
    for variable, var, extent in zip(kernel.blocks, blocks, extents, strict=True):
        scope.variables[variable], scope.facts = var, scope.facts.looping(var, extent)
        plan.program.indices.declare_loop(var, ZERO, extent)
    threads = tuple(scope.bind(variable).var for variable in kernel.threads)
    writer.thread = flat_thread(threads)[0]
    body = writer.block(kernel.body, scope)
    added = only_added(ir.all_terms(body), ())
    body = ir.rewrite_terms(body, FusableMarker(x for x in products(added) if added[x]))
    body = (*writer.allocations, *body)
    grid = ir.Grid(kernel.name, tuple(blocks), tuple(extents), threads, body, explicit=True)
    maps = writer.tensor_maps.values()
    launch = ir.scoped([each.allocation for each in maps], [*(each.fill for each in maps), grid])
    return (*host, ir.If(both(*(below(0, extent) for extent in extents)), launch))


def _alignments(kernel: code.ThreadKernel) -> dict[code.ThreadArray, int]:
    """Of the shared arrays that Hopper's instructions use."""
    found: dict[code.ThreadArray, int] = {}
    for name, _, accesses, *_ in kernel.instructions():
        tiles = {"wgmma": accesses[1:], "tma_load": accesses[:1], "tma_store": accesses[:1]}
        found |= {x.array: hopper.alignment(x.array.swizzle) for x in tiles.get(name, ())}
        found |= {x.array: hopper.PIECE_BYTES for x in accesses if name == "start_mbarriers"}
    return found


def _room(array: code.ThreadArray, alignment: int) -> int:
    """In bytes."""
    size = padded_bytes(math.prod(dim._args[0]._attr for dim in array.shape), array.dtype)
    return size + -size % max(alignment, 1)


def _check_fits(
    kernel: code.ThreadKernel, target: Target, alignments: Mapping[code.ThreadArray, int]
) -> None:
    name, shape = f"{kernel.name} (launched at {kernel.location})", kernel.block_shape
    if target.kind == "cpu":
        raise BuildError(
            f"{name} is a thread kernel, which needs a GPU; tv.evaluate runs it slowly"
        )
    if kernel.instructions() and not target._is_hopper:
        raise BuildError(
            f"{name} uses mbarriers, TMA or wgmma, which need sm_90a, an H100 or H200; this is "
            f"{target.arch}. tv.evaluate runs it slowly"
        )
    if math.prod(shape) > target.max_threads or any(map(int.__gt__, shape, target.max_block)):
        raise BuildError(
            f"{name} has blocks of {shape} threads, and the device allows {target.max_threads} in "
            f"all, within {target.max_block}"
        )
    sizes = [_room(x, alignments.get(x, 0)) for x in kernel.memory if x.scope == "shared"]
    if sum(sizes) > target.shared_bytes:
        raise BuildError(
            f"{name} needs {sum(sizes)} bytes of shared memory ({listing(sizes)}), and the device "
            f"has {target.shared_bytes}"
        )


class _ThreadWriter:
    def __init__(self, kernel: code.ThreadKernel, first_site: int) -> None:
        self.buffers: dict[code.ThreadArray, ir.Buffer] = {}
        self.shapes: dict[code.ThreadArray, list[Term]] = {}
        self.allocations: list[ir.Statement] = []
        self.tensor_maps: dict[object, hopper.TensorMap] = {}
        self.thread: Term = ZERO
        # Those that have been cleared, in the blocks around the current statement.
        self._accumulators: list[hopper.Accumulator] = []
        self._site = first_site
        every = list(code.statements(kernel.body))
        self._atomic = {x.access.array for x in every if isinstance(x, code.Write) and x.atomic}
        shares = any(isinstance(x, code.Write) and x.access.array.scope == "global" for x in every)
        self._barrier = ir.Synchronize("global" if shares else "shared")

    def held(self, array: code.ThreadArray) -> str:
        """Atomics work on integers, so floats that need them are held as their bits."""
        as_bits = array in self._atomic and dtypes.is_float(array.dtype)
        return f"uint{dtypes.bits(array.dtype)}" if as_bits else array.dtype

    def allocate(self, name: str, dtype: str, scope: str, shape: Sequence[Term] = ()) -> ir.Buffer:
        buffer = ir.Buffer(name, dtype, accumulator=not shape, scope=scope)
        self.allocations.append(ir.Allocate(buffer, (greatest(product(shape), ONE),)))
        return buffer

    def block(
        self, block: Sequence[code.ThreadStatement], outer: Scope, condition: Term = TRUE
    ) -> ir.Block:
        scope = _inside(outer)
        scope.facts = scope.facts.assuming(condition)
        before = list(self._accumulators)
        written = tuple(x for statement in block for x in self._statement(statement, scope))
        self._accumulators = before
        return written

    def _statement(self, statement: code.ThreadStatement, scope: Scope) -> Sequence[ir.Statement]:
        match statement:
            case code.Load(variable, access):
                checks, place = self._place(access, scope)
                return (*checks, _bound(variable, bits_as(place, variable.dtype), scope))
            case code.Write(access, value, atomic, previous):
                checks, place = self._place(access, scope)
                (term,) = scope.translate([value])
                if previous is None:
                    return (*checks, ir.Store((place,), (bits_as(term, place.dtype),)))
                old = self.allocate("previous", term.dtype, "private").at(ZERO)
                update = ir.Store((old,), (term,)), ir.Store((place, old), (term, term), atomic)
                return (*checks, *update, _bound(previous, old, scope))
            case code.Branch(condition, body, otherwise):
                (test,) = scope.translate([condition])
                taken = self.block(body, scope, test)
                return (ir.If(test, taken, self.block(otherwise, scope, negate(test))),)
            case code.ForRange(variable, body):
                each = (scope := _inside(scope)).bind(variable)
                return over_ranges([each], self.block(body, scope))
            case code.RepeatUntil(body, until):
                return (ir.DoUntil(self.block(body, scope), self.buffers[until].at(ZERO)),)
            case code.Instruction(accesses=accesses):
                found = [self._place(each, scope, as_start=True) for each in accesses]
                work = self._instruction(statement, [place for _, place in found], scope)
                return (*(check for checks, _ in found for check in checks), *work)
        return (self._barrier,)

    def _instruction(self, given: code.Instruction, places: list[Term], scope: Scope) -> ir.Block:
        name, _, accesses, _, options = given
        values = scope.exact(scope.translate(given.values, as_indices=True))
        match name:
            case "start_mbarriers":
                lengths = [product(self.shapes[each.array]).attr for each in accesses]
                arrays = zip((x.attr for x in places), lengths, options, strict=True)
                return hopper.start_mbarriers(self.thread, list(arrays))
            case "arrive":
                return (hopper.arrive(places[0], *options),)
            case "wait":
                return (hopper.wait(places[0], *values),)
            case "tma_load" | "tma_store":
                return self._tma(given, places, values, scope)
            case "clear" | "wgmma":
                columns = 2 * self.shapes[accesses[0].array][0].attr
                if (total := hopper.Accumulator(places[0].attr, columns)) not in self._accumulators:
                    self._accumulators.append(total)
                if name == "clear":
                    return total.clear()
                a, b = (self._tile(accesses[n], places[n], 2) for n in (1, 2))
                return total.add_product(a, b, (not options[0], bool(options[1])))
            case "wgmma_fence":
                return hopper.wgmma_fence(self._accumulators)
            case "wgmma_wait":
                return hopper.wgmma_wait(self._accumulators, *options)
        return (ir.Call(name, (), tuple(map(const, options))),)

    def _tile(self, access: code.Access, start: Term, rank: int) -> hopper.Tile:
        shape = tuple(extent.attr for extent in self.shapes[access.array][-rank:])
        return hopper.Tile(start.attr, start.args[1], shape, access.array.swizzle)

    def _tma(
        self, given: code.Instruction, places: list[Term], corner: list[Term], scope: Scope
    ) -> ir.Block:
        name, location, (shared, (array, *_), *_), _, (rank,) = given
        tile = self._tile(shared, places[0], rank)
        # That would end the launch, and with it all of the process's work on the GPU.
        if name == "tma_store" and not all(map(scope.facts.nonneg, corner)):
            raise BuildError(f"{location}: tma_store's position may be negative; use max(0, ...)")
        box = (*[1] * (len(corner) - rank), *tile.shape[:-1], tile.width)
        if (key := (array, box, tile.swizzle)) not in self.tensor_maps:
            address = make(Op.ADDRESS, "int64", attr=self.buffers[array])
            self.tensor_maps[key] = hopper.TensorMap.of(
                address, self.shapes[array], box, array.dtype, tile.swizzle
            )
        if name == "tma_store":
            return self.tensor_maps[key].store(tile, corner)
        return self.tensor_maps[key].load(tile, corner, places[2])

    def _place(
        self, access: code.Access, scope: Scope, as_start: bool = False
    ) -> tuple[list[Check], Term]:
        """`as_start` is for an instruction, which takes no mask, and so needs a safe address."""
        given = scope.translate(access.indices, as_indices=True)
        array, shape = access.array, self.shapes[access.array][: len(given)]
        indices, checks, mask = scope.exact(given), [], TRUE
        for value, index, extent in zip(given, indices, shape, strict=True):
            inside = scope.facts.simplify(both(nonneg(index), below(index, extent)))
            if inside is not TRUE:
                checks.append(Check(const(self._site), negate(inside), value, extent))
            self._site, mask = self._site + 1, both(mask, inside)
        offset = flat_offset(indices, dense_strides(shape))
        if as_start:
            return checks, self.buffers[array].at(select(mask, offset, ZERO))
        if array.swizzle:
            offset = flat_offset([*indices[:-2], ZERO, ZERO], dense_strides(shape))
            rows, (row, column) = shape[-2].attr, indices[-2:]
            offset += hopper.swizzled(row, column, rows, array.swizzle, array.dtype)
        return checks, self.buffers[array].at(offset, mask)


def _inside(outer: Scope) -> Scope:
    scope = copy.copy(outer)
    scope.terms = dict(outer.terms)
    return scope


def _bound(variable: Variable, value: Term, scope: Scope) -> ir.Let:
    var = scope.variables[variable] = Var(variable.name, dtype=variable.dtype)
    return ir.Let(var, value)
