"""A function of the loop IR as a TVM `PrimFunc` with the signature of `tvf_function`."""

from __future__ import annotations

import itertools
import math

from tvm import ir, tirx
from tvm.ir import prim

from ..analysis.definition import Check
from ..analysis.term import TRUE, ZERO, Term, walk
from ..ast.table import Op
from ..base import dtypes
from ..base.instructions import MATRIX_MNEMONICS
from ..base.target import Target
from ..lower import ir as loops
from ..lower.passes.narrow_types import storage_type
from ..lower.passes.vectorize import strided
from . import amx, helpers
from .expressions import (
    Expressions,
    Node,
    address_of,
    integer,
    intrinsic,
    new_buffer,
    reinterpret,
    shuffle,
    spread,
)

# A caller's thread may have a small stack; anything past these comes from the workspace.
_LARGEST_ON_STACK = 16 << 10
_STACK_PER_FUNCTION = 48 << 10
# The bytes in 32 vector registers of the widest kind.
_ALL_REGISTERS = 2048


def _pointer(dtype: str = "void") -> Node:
    return ir.PointerType(ir.PrimType(dtype))


def sequence(code: list[Node]) -> Node:
    return tirx.SeqStmt(code) if len(code) > 1 else code[0] if code else tirx.Evaluate(integer(0))


def _adjacent(place: Term) -> tuple[Term, int] | None:
    form = strided(place.args[1])
    return form if form and abs(form[1]) == 1 else None


def _evaluated(statement: loops.Statement) -> list[Term]:
    """For a store, the mask, the offset and the value of each place."""
    if not isinstance(statement, loops.Store):
        return loops.terms_of(statement)
    terms = []
    for place, value in zip(statement.places, statement.values, strict=True):
        form = _adjacent(place)
        terms += [place.args[0], form[0] if form else place.args[1], value]
    return terms


def _keeps_loads(statement: loops.Statement, following: loops.Statement | None) -> bool:
    """Unrolled stores to one array share their loads of others, which a stage cannot change."""
    if not isinstance(statement, loops.Store):
        return False
    arrays = {place.attr for place in statement.places if not place.attr.accumulator}
    if not arrays:
        return True
    if not isinstance(following, loops.Store) or loops.written((following,)) != arrays:
        return False
    used = walk([*following.values, *(x for place in following.places for x in place.args)])
    return arrays.isdisjoint(x.attr for x in used if x.op in (Op.LOAD, Op.ADDRESS))


class FunctionWriter(Expressions):
    def __init__(self, target: Target, atomics: set[tuple[str, str]], prefix: str) -> None:
        """Adds to `atomics` the operation and type of each one that the function uses."""
        super().__init__(target)
        self._atomics, self._prefix = atomics, prefix
        self._api, self._call = ir.Var("api", _pointer()), ir.Var("call", _pointer())
        self._stack_bytes = 0
        self._workspace: dict[loops.Buffer, Node] = {}

    def write(self, function: loops.Function) -> Node:
        begin, end = ir.Var("begin", "int64"), ir.Var("end", "int64")
        frame = ir.Var("frame", _pointer("int64"))
        self.variables |= {function.begin: begin, function.end: end}
        self._declare(function.frame, frame)
        self.code.append(self._block(function.body))
        parameters = [self._api, self._call, begin, end, frame]
        body = sequence([*map(tirx.AllocBuffer, self.slots.values()), *self.code])
        return tirx.PrimFunc(parameters, body, ret_type=ir.PrimType("int32"))

    def _block(self, block: loops.Block) -> Node:
        outside, self.code = self.code, []
        with self.scope([term for statement in block for term in _evaluated(statement)]):
            for statement, following in itertools.zip_longest(block, block[1:]):
                self._statement(statement)
                if not _keeps_loads(statement, following):
                    self.forget_memory()
        inside, self.code = self.code, outside
        return sequence(inside)

    def _branch(self, block: loops.Block) -> Node:
        """LLVM joins the last stores of branches, and takes a vector of odd length apart for it."""
        code = self._block(block)
        stores = (each for each in block if isinstance(each, loops.Store))
        if all(place.lanes.bit_count() == 1 for store in stores for place in store.places):
            return code
        return sequence([code, tirx.Evaluate(tirx.op.call_extern("int32", "tvf_stay_apart"))])

    def _statement(self, statement: loops.Statement) -> None:
        match statement:
            case loops.For():
                self._loop(statement)
            case loops.If():
                (condition,) = self.evaluate([statement.condition])
                # With no else, TVM marks the branch as almost always taken.
                branches = self._branch(statement.body), self._branch(statement.otherwise)
                self.code.append(tirx.IfThenElse(condition, *branches))
            case loops.Store():
                self._store(statement)
            case loops.Let(var, value):
                self.bind(var, self.named(self.evaluate([value])[0], var.dtype))
            case loops.Pointer(buffer, address):
                dtype = storage_type(buffer.dtype)
                self._declare(buffer, reinterpret(_pointer(dtype), self.evaluate([address])[0]))
            case loops.Allocate():
                self._allocate(statement)
            case loops.Free(buffer):
                if buffer in self._workspace:
                    address = reinterpret(_pointer(), self._workspace.pop(buffer))
                    release = "device_release" if buffer.scope else "release"
                    self.code.append(tirx.Evaluate(self._runtime("int32", release, address)))
            case loops.Prefetch(place, into_l1):
                address = self._address(place)
                read_into_cache = (integer(n, "int32") for n in (0, 2 + into_l1, 1))
                call = tirx.op.call_llvm_intrin("void", "llvm.prefetch", address, *read_into_cache)
                self.code.append(tirx.Evaluate(call))
            case loops.RunTasks(task, count, work, frame, tiles):
                args = *self.evaluate([count]), *self.evaluate([work])
                args = (args[0], self._address(tiles)) if tiles else args
                words, how = self._address(frame.at(ZERO)), "on_tiles" if tiles else "parallel_for"
                status = self._runtime("int32", how, *self.evaluate([task]), *args, words)
                self._return_if(prim.NE(status, integer(0, "int32")), [])
            case loops.RunGroup(symbol, frame):
                args = self._api, self._call, integer(0), integer(0), self._address(frame.at(ZERO))
                status = tirx.op.call_extern("int32", symbol, *args)
                self._return_if(prim.NE(status, integer(0, "int32")), [])
            case loops.Call(function, places, values):
                args = *map(self._address, places), *self.evaluate(values)
                if isinstance(function, str) and function in MATRIX_MNEMONICS:
                    self.helpers[function] = amx.product(function)
                    call = tirx.op.call_extern("int32", f"tvf_{function}", *args)
                    self.code.append(tirx.Evaluate(call))
                elif isinstance(function, str):
                    status = self._runtime("int32", function, *args)
                    self._return_if(prim.NE(status, integer(0, "int32")), [])
                else:
                    call = tirx.op.call_extern("int32", f"{self._prefix}_{function.name}", *args)
                    self.code.append(tirx.Evaluate(call))
            case loops.Dispatch(function, frame):
                words = address_of(self.buffers[frame], integer(0))
                status = self._runtime("int32", "dispatch", *self.evaluate([function]), words)
                self._return_if(prim.NE(status, integer(0, "int32")), [])
            case loops.Note(kind, subject, value):
                args = integer(kind), *self.evaluate([subject, value])
                self.code.append(tirx.Evaluate(self._runtime("int32", "note", *args)))
            case Check():
                self._check(statement)
            case _:
                raise TypeError(f"{type(statement).__name__} should have been lowered")

    def _address(self, place: Term) -> Node:
        return address_of(self.buffers[place.attr], self.evaluate([place.args[1]])[0])

    def _runtime(self, result: Node, name: str, *args: Node) -> Node:
        return tirx.op.call_extern(result, f"tvf_{name}", self._api, self._call, *args)

    def _return_if(self, failed: Node, first: list[Node]) -> None:
        """Returns -1. The runtime has the message, and takes back any workspace."""
        leave = tirx.Evaluate(ir.Call("tirx.tvm_throw_last_error", [], ret_ty="int32"))
        self.code.append(tirx.IfThenElse(failed, sequence([*first, leave]), sequence([])))

    def _declare(self, buffer: loops.Buffer, pointer: Node) -> None:
        dtype = storage_type(buffer.dtype)
        self.buffers[buffer] = new_buffer(dtype, alignment=dtypes.itemsize(dtype))
        self.code.append(tirx.DeclBuffer(self.buffers[buffer], data=pointer))

    def _loop(self, loop: loops.For) -> None:
        start, stop = loop.window or (ZERO, loop.extent)
        # Named, so that TVM's simplifier sees nothing to rewrite.
        first, last = (self.named(bound, "int64") for bound in self.evaluate([start, stop]))
        if loop.proviso:
            return self._while(loop, loop.proviso, first, last)
        self.bind(loop.var, var := ir.Var("i", "int64"))
        bounds = (integer(0), last) if start is ZERO else (first, prim.Sub(last, first))
        self.code.append(tirx.For(var, *bounds, tirx.ForKind.SERIAL, self._block(loop.body)))

    def _while(self, loop: loops.For, proviso: Term, first: Node, last: Node) -> None:
        """TVM's LLVM back end has no `break`, so the counter jumps to the end."""
        counter = self.slot(first, "int64")
        self.bind(loop.var, now := tirx.BufferLoad(counter, [integer(0)]))
        body, outside, self.code = self._block(loop.body), self.code, []
        with self.scope([proviso]):
            following = prim.Select(self.evaluate([proviso])[0], prim.Add(now, integer(1)), last)
        step = tirx.BufferStore(counter, following, [integer(0)])
        outside.append(tirx.While(prim.LT(now, last), sequence([body, *self.code, step])))
        self.code = outside

    def _allocate(self, allocation: loops.Allocate) -> None:
        buffer, shape = allocation
        dtype = storage_type(buffer.dtype)
        if not buffer.scope and all(extent.op is Op.CONST for extent in shape):
            elements = max(math.prod(extent.attr for extent in shape), 1)
            size = elements * dtypes.itemsize(dtype)
            # What lives in registers takes no stack, and a frame is gone after its launch.
            fits_registers = size <= _ALL_REGISTERS
            counted = 0 if fits_registers and (buffer.accumulator or size <= 256) else size
            if size <= _LARGEST_ON_STACK and self._stack_bytes + counted <= _STACK_PER_FUNCTION:
                self._stack_bytes += counted
                return self._on_stack(buffer, elements, aligned=not fits_registers)
        # In floats, so that an absurd size fails to allocate rather than wraps.
        total = prim.FloatImm("float64", dtypes.itemsize(dtype))
        for extent in self.evaluate(shape):
            total = prim.Mul(total, prim.Cast("float64", extent))
        size = prim.Cast("int64", prim.Min(total, prim.FloatImm("float64", 2.0**62)))
        allocate = "device_allocate" if buffer.scope else "allocate"
        address = reinterpret("int64", self._runtime(_pointer(), allocate, size))
        address = self._workspace[buffer] = self.named(address, "int64")
        self._return_if(prim.EQ(address, integer(0)), [])
        self._declare(buffer, reinterpret(_pointer(dtype), address))

    def _on_stack(self, buffer: loops.Buffer, elements: int, aligned: bool) -> None:
        """TVM aligns to 16 bytes at most, where a wide vector would lie across two cache lines."""
        dtype = storage_type(buffer.dtype)
        item = dtypes.itemsize(dtype)
        whole = self.buffers[buffer] = new_buffer(dtype, elements + aligned * 64 // item, 16)
        self.code.append(tirx.AllocBuffer(whole))
        if aligned:
            start = reinterpret("int64", address_of(whole, integer(0)))
            gap = prim.BitwiseAnd(prim.Sub(integer(0), start), integer(63))
            self._declare(buffer, address_of(whole, prim.Div(gap, integer(item))))

    def _store(self, store: loops.Store) -> None:
        forms, terms = list(map(_adjacent, store.places)), _evaluated(store)
        nodes = self.evaluate(terms)
        if len(store.places) > 1:
            nodes = [self.named(n, t.dtype, t.lanes) for n, t in zip(nodes, terms, strict=True)]
        for n, (place, form) in enumerate(zip(store.places, forms, strict=True)):
            mask, offset, value = nodes[3 * n : 3 * n + 3]
            buffer, lanes = self.buffers[place.attr], place.args[1].lanes
            value = spread(value, store.values[n].lanes, lanes)
            if form and form[1] < 0:
                value = shuffle([value], range(lanes - 1, -1, -1))
                offset = prim.Sub(offset, integer(lanes - 1))
            offset = prim.Ramp(offset, integer(1), lanes) if form else self._opaque(offset, lanes)
            if store.atomic:
                self._atomics.add((store.atomic, place.dtype))
                name = helpers.atomic_name(store.atomic, place.dtype)
                write = tirx.Evaluate(
                    tirx.op.call_extern("int32", name, address_of(buffer, offset), value)
                )
            elif place.args[0].lanes > 1:
                mask = self._safe_mask(mask, place.dtype, lanes)
                write = tirx.Evaluate(tirx.op.masked_store(buffer, value, offset, mask))
            else:
                write = tirx.BufferStore(buffer, value, [offset])
            guarded = place.args[0] is not TRUE and place.args[0].lanes == 1
            self.code.append(tirx.IfThenElse(mask, write, None) if guarded else write)

    def _safe_mask(self, mask: Node, dtype: str, lanes: int) -> Node:
        """`mask`, but never a constant where a store may narrow its integers.

        With AVX-512, LLVM 22 writes a lone lane at its width before narrowing, over its neighbours
        (https://github.com/llvm/llvm-project/issues/179489).
        """
        if "avx512f" not in self._target.features or dtype == "float32" or dtypes.bits(dtype) == 64:
            return mask
        zero = prim.Broadcast(tirx.op.call_pure_extern("int32", "tvf_hidden_zero"), lanes)
        numbers = prim.Ramp(integer(0, "int32"), integer(1, "int32"), lanes)
        return prim.And(mask, prim.LE(zero, numbers))

    def _check(self, check: Check) -> None:
        site, failed, value, extent = self.evaluate(check)
        lanes = max(check.failed.lanes, check.value.lanes)
        failed = self.named(spread(failed, check.failed.lanes, lanes), "bool", lanes)
        if lanes > 1:
            lowest = spread(integer(-(2**63)), 1, lanes)
            bad = prim.Select(failed, spread(value, check.value.lanes, lanes), lowest)
            value = intrinsic("int64", "llvm.vector.reduce.smax", bad)
        report = tirx.Evaluate(self._runtime("int32", "fail", site, value, extent))
        self._return_if(self.any(failed, lanes), [report])
