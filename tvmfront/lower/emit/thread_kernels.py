"""A thread-level kernel as a grid. Accesses that cannot be proved in bounds are checked."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

from ...analysis.algebra import below, bits_as, both, greatest, negate, nonneg, product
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
from .frame import dense_strides
from .gpu_nests import flat_grid
from .memory import Buffers, flat_offset
from .nests import over_ranges


def thread_kernel(definition: Definition, plan: Plan, memory: Buffers) -> ir.Block:
    assert definition.call is not None
    kernel, first_site, _ = definition.call
    assert isinstance(kernel, code.ThreadKernel)
    _check_fits(kernel, plan.target)
    scope = Scope(plan.program, {})
    writer = _ThreadWriter(kernel, first_site)
    initial, results = iter(definition.values), iter(definition.fields)
    host: list[ir.Statement] = []
    for array in kernel.memory:
        shape = writer.shapes[array] = scope.exact(scope.translate(array.shape, as_indices=True))
        source = None if array.initial is None else memory.buffer(next(initial).attr)
        held = writer.held(array)
        if array.scope != "global":
            writer.buffers[array] = writer.allocate(array.name, held, array.scope, shape)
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
    body = writer.block(kernel.body, scope)
    added = only_added(ir.all_terms(body), ())
    body = ir.rewrite_terms(body, FusableMarker(x for x in products(added) if added[x]))
    body = (*writer.allocations, *body)
    grid = ir.Grid(kernel.name, tuple(blocks), tuple(extents), threads, body, explicit=True)
    return (*host, ir.If(both(*(below(0, extent) for extent in extents)), (grid,)))


def _check_fits(kernel: code.ThreadKernel, target: Target) -> None:
    name, shape = f"{kernel.name} (launched at {kernel.location})", kernel.block_shape
    if target.kind == "cpu":
        raise BuildError(
            f"{name} is a thread kernel, which needs a GPU; tv.evaluate runs it slowly"
        )
    if math.prod(shape) > target.max_threads or any(map(int.__gt__, shape, target.max_block)):
        raise BuildError(
            f"{name} has blocks of {shape} threads, and the device allows {target.max_threads} in "
            f"all, within {target.max_block}"
        )
    sizes = [
        padded_bytes(math.prod(dim._args[0]._attr for dim in x.shape), x.dtype)
        for x in kernel.memory
        if x.scope == "shared"
    ]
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
        return tuple(x for statement in block for x in self._statement(statement, scope))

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
        return (self._barrier,)

    def _place(self, access: code.Access, scope: Scope) -> tuple[list[Check], Term]:
        given, shape = scope.translate(access.indices, as_indices=True), self.shapes[access.array]
        indices, checks, mask = scope.exact(given), [], TRUE
        for value, index, extent in zip(given, indices, shape, strict=True):
            inside = scope.facts.simplify(both(nonneg(index), below(index, extent)))
            if inside is not TRUE:
                checks.append(Check(const(self._site), negate(inside), value, extent))
            self._site, mask = self._site + 1, both(mask, inside)
        offset = flat_offset(indices, dense_strides(shape))
        return checks, self.buffers[access.array].at(offset, mask)


def _inside(outer: Scope) -> Scope:
    scope = copy.copy(outer)
    scope.terms = dict(outer.terms)
    return scope


def _bound(variable: Variable, value: Term, scope: Scope) -> ir.Let:
    var = scope.variables[variable] = Var(variable.name, dtype=variable.dtype)
    return ir.Let(var, value)
