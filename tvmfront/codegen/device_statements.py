"""A device function of the loop IR as a TVM `PrimFunc`, ready for any of the GPU back ends."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import tvm
from tvm import ir, tirx
from tvm.ir import prim

from ..analysis.algebra import bits_as, greatest, least, select
from ..analysis.definition import Check
from ..analysis.term import TRUE, ZERO, Term, Var, const, make
from ..ast.table import Op
from ..base import dtypes
from ..directives.loops import BLOCKS, THREADS
from ..lower import ir as loops
from ..lower.ir import synchronizes
from ..lower.passes.narrow_types import storage_type
from .device_expressions import DeviceExpressions, Held, call, constant, is_small, narrowest
from .expressions import Node, integer
from .statements import sequence

STATUS = "status"
_TVM_SCOPES = {"global": "global", "shared": "shared", "private": "local"}


# A function gets its number when a kernel is put together.
UNNUMBERED = "tvf_device_N"


def numbered(text: str, number: int) -> str:
    return text.replace(UNNUMBERED, f"tvf_device_{number}")


def prim_func(function: loops.DeviceFunction, kind: str) -> Node:
    attributes = {
        "global_symbol": UNNUMBERED,
        "calling_conv": 2,
        # `restrict` would let a compiler keep a value across a barrier.
        "tirx.noalias": not shares_global_memory(function),
    }
    return _DeviceWriter(kind).write(function).with_attr(attributes)


def shares_global_memory(function: loops.DeviceFunction) -> bool:
    return any(
        isinstance(each, loops.Synchronize) and each.scope == "global"
        for each in loops.statements(function.body)
    )


def printed_by_tvm(function: loops.DeviceFunction, target: dict[str, str]) -> str:
    machine = tvm.target.Target(target)
    written = prim_func(function, target["kind"]).with_attr("target", machine)
    build = tvm.get_global_func(f"target.build.{target['kind']}")
    return str(build(tvm.IRModule({UNNUMBERED: written}), machine).inspect_source())


def helpers_for(code: str, helpers: Mapping[str, str]) -> str:
    """The definitions that `code` uses. Each of `helpers` may use those before it."""
    used, chosen = set(re.findall(r"tvf_\w+", code)), []
    for name, text in reversed(list(helpers.items())):
        if name in used:
            used.update(re.findall(r"tvf_\w+", text))
            chosen.append(text.strip("\n") + "\n")
    return "".join(reversed(chosen))


class _DeviceWriter(DeviceExpressions):
    def write(self, function: loops.DeviceFunction) -> Node:
        self._status = loops.Buffer(STATUS, "uint32", scope="global")
        every, parameters = list(loops.statements(function.body)), []
        calls = (each.function for each in every if isinstance(each, loops.Call))
        self._alignment = 32 if "wmma_store" in calls else 16
        for buffer in (*function.buffers, *[self._status] * function.checked):
            name = STATUS if buffer is self._status else self.name("array")
            pointer = ir.PointerType(ir.PrimType(storage_type(buffer.dtype)), "global")
            parameters.append(ir.Var(name, pointer))
            self.code.append(tirx.DeclBuffer(self._declare(buffer, name, 1), data=parameters[-1]))
        for word in function.words:
            parameters.append(ir.Var(self.name("word"), "int64"))
            self._let(word, Held(parameters[-1], "int64"))
        self._uses_tma = bool(function.tensor_maps)
        for buffer in function.tensor_maps:
            parameters.append(
                ir.Var(self.name("map"), ir.PointerType(ir.PrimType("int64"), "global"))
            )
            declared = self._declare(buffer, parameters[-1].name, 1)
            self.code.append(tirx.DeclBuffer(declared, data=parameters[-1]))
        shapes = {x.buffer: x.shape for x in every if isinstance(x, loops.Allocate)}
        for buffer, shape in shapes.items():
            self._allocate(buffer, shape[0].attr)
        self._failed = loops.Buffer("failed", "int32", scope="private")
        if any(isinstance(each, Check) for each in every):
            self._allocate(self._failed, 1)
            self._statement(_assignment(self._failed, 0))

        indices = []
        for tag, var in zip(BLOCKS + THREADS, function.blocks + function.threads, strict=True):
            self.variables[var] = constant(0, "int32")
            if var.high:
                indices.append((ir.Var(tag, "int32"), var.high + 1))
                self.variables[var] = Held(ir.Var(tag.replace("Idx.", "_"), "int32"), "int32")
                self.code.append(tirx.Bind(self.variables[var].node, indices[-1][0]))
        body = sequence([*self.code, self._block(function.body)])
        for index, extent in reversed(indices):
            axis = tirx.IterVar(None, index, tirx.IterVar.ThreadIndex, index.name)
            body = tirx.AttrStmt(axis, "thread_extent", integer(extent, "int32"), body)
        return tirx.PrimFunc(parameters, body, ret_type=ir.TupleType([]))

    def _declare(self, buffer: loops.Buffer, name: str, elements: int) -> Node:
        self.buffers[buffer] = tirx.decl_buffer(
            [integer(elements, "int32")],
            storage_type(buffer.dtype),
            name,
            scope=_TVM_SCOPES[buffer.scope or "global"],
            data_alignment=self._alignment if buffer.scope == "shared" else 16,
            layout=None,
        )
        return self.buffers[buffer]

    def _allocate(self, buffer: loops.Buffer, elements: int) -> None:
        name = self.name("tile" if buffer.scope == "shared" else "own")
        self.code.append(tirx.AllocBuffer(self._declare(buffer, name, elements)))

    def _let(self, var: Var, value: Held) -> None:
        self.variables[var] = self.named(Held(value.to(narrowest(var)), narrowest(var)))

    def _block(self, block: loops.Block, last: Sequence[Node] = ()) -> Node:
        outside, self.code = self.code, []
        for statement in block:
            self._statement(statement)
        inside, self.code = self.code, outside
        return sequence([*inside, *last])

    def _branch(self, block: loops.Block) -> Node:
        """Unrolling copies a `Let`, and a copy in a branch must not hide the one outside it."""
        outside = dict(self.variables)
        written = self._block(block)
        self.variables |= outside
        return written

    def _do(self, name: str, *args: Node) -> None:
        self.code.append(tirx.Evaluate(call("int32", name, *args)))

    def _statement(self, statement: loops.Statement) -> None:
        match statement:
            case loops.For():
                self._loop(statement)
            case loops.If(condition, body, otherwise):
                (test,) = self.evaluate([condition])
                branches = self._branch(body), self._branch(otherwise) if otherwise else None
                self.code.append(tirx.IfThenElse(test.node, *branches))
            case loops.Store(atomic=None):
                self._store(statement)
            case loops.Store():
                self._atomic(statement)
            case loops.Let(var, value):
                self._let(var, self.evaluate([value])[0])
            case loops.Copy(destination, source, elements):
                offsets = self.evaluate([destination.args[1], source.args[1]])
                ends = zip((destination.attr, source.attr), offsets, strict=True)
                verb = "load" if source.attr.scope == "global" else "store"
                is_piece = self._uses_tma and elements * dtypes.itemsize(source.dtype) == 16
                name = "store_piece" if is_piece and verb == "store" else f"{verb}{elements}"
                self._do(f"tvf_{name}", *(self.element(*end) for end in ends))
            case loops.Synchronize(scope):
                self._do(f"tvf_{scope}_barrier")
            case loops.Call(str(function), places, values):
                found = self.evaluate([*(place.args[1] for place in places), *values])
                starts = [self.element(x.attr, at) for x, at in zip(places, found, strict=False)]
                self._do(f"tvf_{function}", *starts, *(x.node for x in found[len(places) :]))
            case loops.DoUntil(body, until):
                outside, self.code = self.code, []
                self.code.append(self._block(body, self._leave_on_failure(statement)))
                done = self.evaluate([until])[0].node
                inside = sequence([*self.code, tirx.IfThenElse(done, tirx.Break(), None)])
                self.code = [*outside, _forever(inside)]
            case loops.Allocate():
                pass
            case Check():
                self._check(statement)
            case _:
                raise TypeError(f"{type(statement).__name__} should have been lowered")

    def _loop(self, loop: loops.For) -> None:
        held, bounds = narrowest(loop.var), list(loop.window or (ZERO, loop.extent))
        if held == "int32":
            most = loop.var.high + 1
            bounds = [x if is_small(x) else least(greatest(x, 0), most) for x in bounds]
        first, last = (self.named(Held(x.to(held), held)).node for x in self.evaluate(bounds))
        counter = ir.Var(self.name("i"), held)
        count = last if loop.window is None else self.named(Held(prim.Sub(last, first), held)).node
        position = counter if loop.window is None else prim.Add(first, counter)
        self.variables[loop.var] = Held(position, held)
        body = self._block(loop.body, self._leave_on_failure(loop))
        self.code.append(tirx.For(counter, integer(0, held), count, tirx.ForKind.SERIAL, body))

    def _leave_on_failure(self, loop: loops.For | loops.DoUntil) -> list[Node]:
        """A bad index can come with a bound that would keep the loop going for years."""
        kinds = {type(x) for x in loops.statements(loop.body)}
        # A call may be an instruction that a warp's threads must all reach.
        if synchronizes(loop) or loops.Call in kinds or Check not in kinds:
            return []
        failed = prim.NE(self.evaluate([self._failed.at(ZERO)])[0].node, integer(0, "int32"))
        return [tirx.IfThenElse(failed, tirx.Break(), None)]

    def _store(self, store: loops.Store) -> None:
        pairs = list(zip(store.places, store.values, strict=True))
        values = self.evaluate([x for place, value in pairs for x in (*place.args, value)])
        values = [self.named(value) for value in values] if len(pairs) > 1 else values
        for n, place in enumerate(store.places):
            mask, offset, value = values[3 * n : 3 * n + 3]
            write = tirx.BufferStore(self.buffers[place.attr], value.to(place.dtype), [offset.node])
            is_masked = place.args[0] is not TRUE
            self.code.append(tirx.IfThenElse(mask.node, write, None) if is_masked else write)

    def _atomic(self, store: loops.Store) -> None:
        (place, *previous), term = store.places, store.values[0]
        mask, offset, value = map(self.named, self.evaluate([*place.args, term]))
        element, dtype = self.element(place.attr, offset), term.dtype
        outside, self.code = self.code, []
        if dtypes.is_float(dtype):
            built_in = self.kind == "cuda" and store.atomic == "sum"
        else:
            built_in = store.atomic == "sum" or dtypes.bits(dtype) == 32
        name = f"tvf_atomic_{store.atomic}_{dtype}"
        if not built_in:
            old = self._retry_until_swapped(element, place.dtype, store.atomic or "", dtype, value)
        elif previous:
            old = Var("previous", dtype=dtype)
            self._let(old, Held(call(dtype, name, element, value.to(dtype)), dtype))
        else:
            self._do(name, element, value.to(dtype))
        if previous:
            self._store(loops.Store(tuple(previous), (old,)))
        inside, self.code = sequence(self.code), outside
        self.code.append(tirx.IfThenElse(mask.node, inside, None))

    def _retry_until_swapped(
        self, element: Node, word: str, op: str, dtype: str, value: Held
    ) -> Term:
        """Returns what the element held."""
        guess, operand = loops.Buffer("guess", word, scope="private"), Var("operand", dtype=dtype)
        self._let(operand, value)
        self._allocate(guess, 1)
        # Only the swap reads the element, since a plain read would race with other threads' swaps.
        self._statement(_assignment(guess, 0))
        old = bits_as(guess.at(ZERO), dtype)
        new = make(Op.ADD, dtype, old, operand) if op == "sum" else _extreme(op, old, operand)
        outside, self.code = self.code, []
        terms = guess.at(ZERO), bits_as(new, word)
        expected, wanted = (self.named(x).to(word) for x in self.evaluate(terms))
        seen = self.named(Held(call(word, f"tvf_swap_{word}", element, expected, wanted), word))
        self.code.append(tirx.IfThenElse(prim.EQ(seen.node, expected), tirx.Break(), None))
        self.code.append(tirx.BufferStore(self.buffers[guess], seen.node, [integer(0, "int32")]))
        self.code = [*outside, _forever(sequence(self.code))]
        return old

    def _check(self, check: Check) -> None:
        """The first failure is reported. A thread cannot return, as others may be at a barrier."""
        (failed,) = self.evaluate([check.failed])
        outside, self.code = self.code, []
        halves = []
        for value in self.evaluate([check.value, check.extent]):
            wide = self.named(Held(value.to("int64"), "int64")).node
            halves += [prim.Cast("uint32", x) for x in (wide, prim.RShift(wide, integer(32)))]
        status = self.buffers[self._status]
        writes = [
            tirx.BufferStore(status, x, [integer(n, "int32")]) for n, x in enumerate(halves, 1)
        ]
        none, site = (x.to("uint32") for x in self.evaluate([ZERO, check.site + 1]))
        first_word = self.element(self._status, constant(0, "int32"))
        claim = call("uint32", "tvf_swap_uint32", first_word, none, site)
        self.code.append(tirx.IfThenElse(prim.EQ(claim, none), sequence(writes), None))
        self._statement(_assignment(self._failed, 1))
        self.code = [*outside, tirx.IfThenElse(failed.node, sequence(self.code), None)]


def _forever(body: Node) -> Node:
    """TVM refuses a constant condition."""
    return tirx.While(prim.EQ(call("int32", "tvf_always"), integer(1, "int32")), body)


def _assignment(buffer: loops.Buffer, value: int) -> loops.Store:
    return loops.Store((buffer.at(ZERO),), (const(value, buffer.dtype),))


def _extreme(op: str, old: Term, new: Term) -> Term:
    """The larger or the smaller, or a NaN if there is one."""
    kept = select(make(Op.LESS, "bool", *((new, old) if op == "max" else (old, new))), old, new)
    is_number = make(Op.EQUAL, "bool", old, old) if dtypes.is_float(old.dtype) else TRUE
    return select(is_number, kept, old)
