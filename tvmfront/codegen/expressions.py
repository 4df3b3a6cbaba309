"""Primitive terms as TVM expressions.

Only node constructors are used: TVM's Python operators fold constants as if there were no NaN and
no overflow.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from tvm import ir, tirx
from tvm.ir import prim
from tvm.target.codegen import llvm_lookup_intrinsic_id

from ..analysis.term import TRUE, Term, Var, const, from_linear, linear
from ..ast.table import Op
from ..base import dtypes
from ..base.graph import postorder
from ..base.instructions import INSTRUCTIONS
from ..base.target import Target
from ..lower.ir import Buffer, Lane
from ..lower.passes.vectorize import strided
from . import gathers, helpers

Node: TypeAlias = Any

NODES = {
    Op.ADD: prim.Add,
    Op.SUBTRACT: prim.Sub,
    Op.MULTIPLY: prim.Mul,
    Op.DIVIDE: prim.Div,
    Op.MINIMUM: prim.Min,
    Op.MAXIMUM: prim.Max,
    Op.LEAST: prim.Min,
    Op.GREATEST: prim.Max,
    Op.PRODUCT: prim.Mul,
    Op.LEFT_SHIFT: prim.LShift,
    Op.RIGHT_SHIFT: prim.RShift,
    Op.BITWISE_AND: prim.BitwiseAnd,
    Op.BITWISE_OR: prim.BitwiseOr,
    Op.BITWISE_XOR: prim.BitwiseXor,
    Op.LESS: prim.LT,
    Op.LESS_EQUAL: prim.LE,
    Op.EQUAL: prim.EQ,
}
_INTRINSICS = (
    Op.SQRT,
    Op.FLOOR,
    Op.CEIL,
    Op.TRUNC,
    Op.RINT,
    Op.COPYSIGN,
    Op.ABSOLUTE,
    Op.MULTIPLY_ADD,
)
# TVM recurses over an expression, and recomputes whatever is shared.
_DEEPEST_TREE = 24
# How long a term keeps its value: it reads an accumulator, other memory, or nothing.
_FOR_A_STATEMENT, _UNTIL_A_WRITE, _FOR_THE_BLOCK = range(3)


def vector_type(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


@functools.lru_cache(maxsize=1024)
def integer(value: int, dtype: str = "int64") -> Node:
    return prim.IntImm(dtype, value)


def intrinsic(dtype: str, name: str, *args: Node) -> Node:
    number = integer(llvm_lookup_intrinsic_id(name), "uint32")
    return ir.Call("tirx.call_llvm_pure_intrin", [number, *args], ret_ty=dtype)


def reinterpret(dtype: Any, value: Node) -> Node:
    return ir.Call("tirx.reinterpret", [value], ret_ty=dtype)


def spread(value: Node, has: int, lanes: int) -> Node:
    return value if has == lanes else prim.Broadcast(value, lanes)


def new_buffer(dtype: str, elements: int = 1, alignment: int = -1) -> Node:
    """TVM takes 64-byte alignment for granted unless it is told otherwise."""
    return tirx.decl_buffer([integer(elements)], dtype, "b", data_alignment=alignment, layout=None)


def address_of(buffer: Node, offset: Node) -> Node:
    return tirx.op.address_of(tirx.BufferLoad(buffer, [offset]))


def lane_of(vector: Node, lanes: int, n: int) -> Node:
    return vector if lanes == 1 else prim.Shuffle([vector], [integer(n, "int32")])


def shuffle(vectors: Sequence[Node], order: Sequence[int]) -> Node:
    return prim.Shuffle(list(vectors), [integer(n, "int32") for n in order])


class Expressions:
    """Translates terms, appending to `code` the statements that they need first.

    What a block's statements share is computed once. LLVM would find that too, but much of the
    time to compile would go into making the copies and removing them.
    """

    def __init__(self, target: Target) -> None:
        self._target = target
        self.code: list[Node] = []
        # The functions in LLVM's IR that it calls, by name, besides those that every module has.
        self.helpers: dict[str, str] = {}
        self.variables: dict[Var, Node] = {}
        self.buffers: dict[Buffer, Node] = {}
        # By type and number. The function allocates them at its start.
        self.slots: dict[tuple[str, int], Node] = {}
        self._slots_taken: Counter[str] = Counter()
        self._operands = functools.cache(_operands)
        self._uses: Counter[Term] = Counter()
        self._lives: dict[Term, int] = {}
        # For each length of life, the values that are at hand.
        self._kept: list[dict[Term, Node]] = [{}, {}, {}]
        self._known: dict[Term, Node] = {}

    @contextlib.contextmanager
    def scope(self, terms: Sequence[Term]) -> Iterator[None]:
        """For a block whose own statements evaluate `terms`. It may run any number of times."""
        outside = self._uses, self._slots_taken.copy(), self._kept[_FOR_THE_BLOCK]
        self._kept = [{}, {}, self._kept[_FOR_THE_BLOCK].copy()]
        self._uses = self._count(terms)[1]
        yield
        self._uses, self._slots_taken, lasting = outside
        self._kept = [{}, {}, lasting]

    def forget_memory(self) -> None:
        """Must follow whatever may write anywhere but to an accumulator."""
        self._kept[_UNTIL_A_WRITE].clear()

    def bind(self, var: Var, value: Node) -> None:
        """Copies of a statement bind the same variable."""
        if var in self.variables:
            self._kept = [{x: kept[x] for x in kept if var not in x.free} for kept in self._kept]
        self.variables[var] = value

    def slot(self, value: Node, dtype: str) -> Node:
        """A buffer of one element that holds `value` until the block ends: a register, in the end.

        `Bind` would do, but TVM's analyser expands bound variables, in exponential time.
        """
        key = dtype, self._slots_taken[dtype]
        self._slots_taken[dtype] += 1
        if key not in self.slots:
            self.slots[key] = new_buffer(dtype)
        self.code.append(tirx.BufferStore(self.slots[key], value, [integer(0)]))
        return self.slots[key]

    def named(self, value: Node, dtype: str, lanes: int = 1) -> Node:
        """`value`, computed now, to be used any number of times."""
        if dtype == "bool":  # TVM allocates a bool vector as bits, and stores it as bytes.
            byte = self.named(prim.Cast(vector_type("int8", lanes), value), "int8", lanes)
            return prim.Cast(vector_type("bool", lanes), byte)
        return tirx.BufferLoad(self.slot(value, vector_type(dtype, lanes)), [integer(0)])

    def evaluate(self, terms: Sequence[Term]) -> list[Node]:
        """The terms' values as memory is now."""
        self._known, depth = {}, dict[Term, int]()
        order, uses = self._count(terms)
        for term in order:
            operands, life = self._operands(term), self._life(term)
            value, depth[term] = self._kept[life].get(term), 0
            if value is None:
                value = self._translate(term)
                depth[term] = 1 + max(map(depth.__getitem__, operands), default=0)
                shared = uses[term] > 1 or (life != _FOR_A_STATEMENT and self._uses[term] > 1)
                if operands and (shared or depth[term] > _DEEPEST_TREE):
                    value, depth[term] = self.named(value, term.dtype, term.lanes), 0
                if life != _FOR_A_STATEMENT and not (operands and depth[term]):
                    self._kept[life][term] = value
            self._known[term] = value
        return [self._known[term] for term in terms]

    def _count(self, roots: Sequence[Term]) -> tuple[list[Term], Counter[Term]]:
        """The terms that `roots` need, operands first, and how many uses each has."""
        (_, loaded, lasting), uses = self._kept, list(roots)

        def needed(term: Term) -> Sequence[Term]:
            operands = () if term in lasting or term in loaded else self._operands(term)
            uses.extend(operands)
            return operands

        return postorder(roots, needed), Counter(uses)

    def _life(self, term: Term) -> int:
        """Its operands have been asked about before."""
        if (life := self._lives.get(term)) is None:
            life = min(map(self._lives.__getitem__, self._operands(term)), default=_FOR_THE_BLOCK)
            if term.op is Op.ADDRESS or (term.op is Op.LOAD and term.attr.accumulator):
                life = _FOR_A_STATEMENT
            elif term.op in (Op.LOAD, Op.GATHER):
                life = min(life, _UNTIL_A_WRITE)
            self._lives[term] = life
        return life

    def _wide(self, term: Term, lanes: int) -> Node:
        return spread(self._known[term], term.lanes, lanes)

    def _translate(self, term: Term) -> Node:
        op, dtype, lanes = term.op, term.dtype, term.lanes
        if isinstance(term, Lane):
            return prim.Ramp(integer(0), integer(1), lanes)
        if isinstance(term, Var):
            return self.variables[term]
        if op is Op.CONST:
            return _constant(term.attr, dtype)
        if op is Op.ADDRESS:
            return reinterpret("int64", address_of(self.buffers[term.attr], integer(0)))
        if op is Op.LOAD:
            return self._load(term)
        if op is Op.GATHER:
            return self._gather(term)
        if op is Op.SUM:
            return self._sum(term)
        if op is Op.NONNEG:
            return self._nonneg(term)
        if op is Op.ANY:
            return self.any(self._known[term.args[0]], term.args[0].lanes)
        if op is Op.SHUFFLE:
            # TVM refuses to give more lanes than it is given.
            lacking = lanes - sum(arg.lanes for arg in term.args)
            spare = [spread(_constant(0, dtype), 1, lacking)] if lacking > 0 else []
            return shuffle([*map(self._known.__getitem__, term.args), *spare], term.attr)
        args = [self._wide(arg, lanes) for arg in term.args]
        whole = vector_type(dtype, lanes)
        if op is Op.CAST:
            if _may_lose_its_top(term):
                args[0] = prim.BitwiseXor(args[0], _hidden_zero(term.args[0].dtype))
            return prim.Cast(whole, args[0])
        if op is Op.BITS:
            return reinterpret(whole, args[0])
        if op is Op.PERMUTE and dtype == "float32":
            return intrinsic(whole, "llvm.x86.avx512.permvar.sf.512", *args)
        if op is Op.PERMUTE and len(args) == 2:
            return intrinsic(whole, "llvm.x86.avx2.pshuf.b", *args)
        if op is Op.PERMUTE:
            return intrinsic(whole, "llvm.x86.avx512.vpermi2var.qi.512", args[0], args[2], args[1])
        if op is Op.DOT:
            return self._dot(term, args)
        if op is Op.WHERE:
            return prim.Select(*args)
        if op is Op.LIBRARY_WHERE:
            return self._library_where(term, *args)
        if dtype == "bool" and term.args[0].dtype == "bool":
            return _logic(op, args, lanes)
        if op is Op.INVERT:
            return prim.BitwiseNot(args[0])
        if op is Op.NEGATIVE:
            return prim.Sub(spread(prim.FloatImm(dtype, -0.0), 1, lanes), args[0])
        if op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY) and dtypes.is_integer(dtype):
            return _wrapping(NODES[op], args, dtype, lanes)
        if op is Op.MULTIPLY and self._target.arch != "wasm32":
            # TVM lets LLVM fuse any product with any sum that it sees. WebAssembly cannot.
            return intrinsic(whole, "llvm.arithmetic.fence", prim.Mul(*args))
        if (op, whole) == (Op.DIVIDE, "uint64") and term.args[1].op is not Op.CONST:
            # Where LLVM can see such a division, it moves whatever uses it into the hot loop.
            scale = integer(0, "int32")
            return intrinsic(whole, "llvm.udiv.fix", *args, scale)
        if op in NODES:
            return functools.reduce(NODES[op], args)
        if op in _INTRINSICS:
            return intrinsic(whole, f"llvm.{op.c_name}", *args)
        return self._library_call(op, dtype, args, lanes)

    def any(self, mask: Node, lanes: int) -> Node:
        if lanes == 1:
            return mask
        return intrinsic("bool", "llvm.vector.reduce.or", mask)

    def _dot(self, term: Term, args: list[Node]) -> Node:
        """In pieces that the instruction takes. Spare lanes repeat the last one."""
        instruction, lanes = INSTRUCTIONS[term.attr], term.lanes
        forms = sorted(instruction.forms_on(self._target), key=lambda form: form.lanes)
        form = next((form for form in forms if form.lanes >= lanes), forms[-1])
        name, width = helpers.dot_name(instruction, form), form.lanes
        self.helpers[name] = helpers.dot_product(instruction, form)
        if lanes != width:
            args = [self.named(x, y.dtype, lanes) for x, y in zip(args, term.args, strict=True)]

        def piece(vector: Node, start: int) -> Node:
            if lanes in (1, width):
                return spread(vector, lanes, width)
            order = [min(n, lanes - 1) for n in range(start, start + width)]
            return shuffle([vector] * -(-width // lanes), order)

        whole = vector_type(term.dtype, width)
        calls = [
            tirx.op.call_pure_extern(whole, name, *(piece(arg, start) for arg in args))
            for start in range(0, lanes, width)
        ]
        return calls[0] if lanes == width else shuffle(calls, range(lanes))

    def _sum(self, term: Term) -> Node:
        parts = [self._wide(part, term.lanes) for part in self._operands(term)]
        return (prim.Mul if len(term.args) == 1 and not term.attr[1] else prim.Add)(*parts)

    def _nonneg(self, term: Term) -> Node:
        if (form := _lane_test(term)) is None:
            return prim.GE(self._known[term.args[0]], spread(integer(0), 1, term.lanes))
        # Compared in 32 bits, a mask takes half as many instructions.
        near = prim.Max(prim.Min(self._known[form[0]], integer(2**30)), integer(-(2**30)))
        steps = prim.Ramp(integer(0, "int32"), integer(-form[1], "int32"), term.lanes)
        return prim.LE(steps, prim.Broadcast(prim.Cast("int32", near), term.lanes))

    def _load(self, term: Term) -> Node:
        (mask, offset), lanes, buffer = term.args, term.lanes, self.buffers[term.attr]
        whole = vector_type(term.dtype, lanes)
        zero = None if mask is TRUE else spread(_constant(0, term.dtype), 1, lanes)
        if (form := _in_one_piece(term)) is not None:
            base, stride = self._known[form[0]], form[1]
            span = lanes - 1
            start = base if stride > 0 else prim.Sub(base, integer(span))
            ramp = prim.Ramp(start, integer(1), lanes)
            if mask.lanes > 1:
                loaded = tirx.op.masked_load(whole, buffer, ramp, on := self._known[mask])
                return prim.Select(on, loaded, zero)
            value = tirx.BufferLoad(buffer, [ramp])
            if stride != 1:
                value = shuffle([value], range(span, -1, -1))
            if mask is TRUE:
                return value
            return ir.Call("prim.if_then_else", [self._known[mask], value, zero], ret_ty=whole)
        if mask is TRUE:
            return tirx.BufferLoad(buffer, [self._opaque(self._known[offset], lanes)])
        on = spread(self._known[mask], mask.lanes, lanes)
        safe = prim.Select(on, self._wide(offset, lanes), spread(integer(0), 1, lanes))
        return prim.Select(on, tirx.BufferLoad(buffer, [self._opaque(safe, lanes)]), zero)

    def _gather(self, term: Term) -> Node:
        address, start, offsets = term.args
        name, self.helpers[name] = gathers.function(term, self._target)
        base = address_of(self.buffers[address.attr], self._known[start])
        whole = vector_type(term.dtype, term.lanes)
        return tirx.op.call_extern(whole, name, base, self._known[offsets])

    def _opaque(self, offset: Node, lanes: int) -> Node:
        return offset if lanes == 1 else self.named(offset, "int64", lanes)

    def _library_call(self, op: Op, dtype: str, args: list[Node], lanes: int) -> Node:
        name = op.c_name + "f" * (dtype == "float32")
        args = [self.named(arg, dtype, lanes) for arg in args]
        calls = [
            tirx.op.call_pure_extern(dtype, name, *(lane_of(arg, lanes, n) for arg in args))
            for n in range(lanes)
        ]
        return calls[0] if lanes == 1 else shuffle(calls, range(lanes))

    def _library_where(self, term: Term, rare: Node, usual: Node, *args: Node) -> Node:
        """The library's function of `args` where `rare` holds, called only if a lane needs it."""
        rare = self.named(rare, "bool", term.lanes)
        slot = self.slot(usual, vector_type(term.dtype, term.lanes))
        result = tirx.BufferLoad(slot, [integer(0)])
        outside, self.code = self.code, []
        exact = prim.Select(
            rare, self._library_call(term.attr, term.dtype, list(args), term.lanes), result
        )
        inside = tirx.SeqStmt([*self.code, tirx.BufferStore(slot, exact, [integer(0)])])
        nothing = tirx.Evaluate(integer(0))
        self.code = [*outside, tirx.IfThenElse(self.any(rare, term.lanes), inside, nothing)]
        return result


def _may_lose_its_top(cast: Term) -> bool:
    """When LLVM 22 joins scalars into a vector, it may narrow an unsigned integer that has wrapped
    below zero as if it were signed, and then convert the narrow one to a float."""
    (x,) = cast.args
    unsigned = x.dtype in ("uint16", "uint32", "uint64") and x.high >> dtypes.bits(x.dtype) - 1
    computed = bool(x.args) and x.op is not Op.LOAD
    return bool(unsigned) and computed and x.lanes == 1 and dtypes.is_float(cast.dtype)


def _hidden_zero(dtype: str) -> Node:
    """As far as LLVM knows, any of its upper bits may be set."""
    zero = prim.Cast(dtype, tirx.op.call_pure_extern("int32", "tvf_hidden_zero"))
    return prim.LShift(zero, _constant(dtypes.bits(dtype) // 2, dtype))


def _in_one_piece(load: Term) -> tuple[Term, int] | None:
    """`(base, stride)` if its lanes are adjacent, forwards or backwards."""
    form = strided(load.args[1])
    if form is None or abs(form[1]) != 1:
        return None
    return form if form[1] == 1 or load.args[0].lanes == 1 else None


def _lane_test(test: Term) -> tuple[Term, int] | None:
    form = strided(test.args[0])
    return form if form is not None and abs(form[1]) < 2**20 else None


def _parts(total: Term) -> tuple[Term, Term]:
    """The operands of the last addition, or else of the multiplication.

    Outermost atoms are added first, so that they can be hoisted, and shared by unrolled copies.
    """
    coefficients, constant = linear(total)
    if constant:
        return total - constant, const(constant)
    last = max(reversed(total.args), key=lambda atom: atom.lanes)
    k = coefficients.pop(last)
    return (from_linear(coefficients), last * k) if coefficients else (last, const(k))


def _operands(term: Term) -> Sequence[Term]:
    """The terms whose values the translation of `term` uses, once for each use."""
    if term.op is Op.LOAD:
        (mask, offset), form = term.args, _in_one_piece(term)
        return *[mask] * (1 if form and mask.lanes == 1 else 2), form[0] if form else offset
    if term.op is Op.GATHER:
        return term.args[1:]
    if term.op is Op.SUM:
        return _parts(term)
    if term.op is Op.NONNEG and (form := _lane_test(term)):
        return form[:1]
    return term.args


def _constant(value: float, dtype: str) -> Node:
    if dtypes.is_float(dtype):
        return prim.FloatImm(dtype, value)
    if dtype == "bool":
        return integer(int(value), dtype)
    signed = dtype.removeprefix("u")
    node = integer(dtypes.wrap(int(value), signed), signed)
    return node if signed == dtype else prim.Cast(dtype, node)


def _logic(op: Op, args: list[Node], lanes: int) -> Node:
    if op is Op.INVERT:
        return prim.Not(args[0])
    a, b = args
    # Selects, so that a mask can hide a second operand that overflowed.
    if op is Op.BITWISE_AND:
        return prim.Select(a, b, spread(integer(0, "bool"), 1, lanes))
    if op is Op.BITWISE_OR:
        return prim.Select(a, spread(integer(1, "bool"), 1, lanes), b)
    a, b = (prim.Cast(vector_type("uint8", lanes), arg) for arg in args)
    return prim.EQ(a, b) if op is Op.EQUAL else prim.NE(a, b)


def _wrapping(node: Callable[..., Node], args: list[Node], dtype: str, lanes: int) -> Node:
    """TVM tells LLVM that 32- and 64-bit arithmetic never wraps, so do it twice as wide.

    LLVM narrows it again, without that promise.
    """
    bits = dtypes.bits(dtype)
    if bits < 32:
        return node(*args)
    signed, wide = vector_type(f"int{bits}", lanes), vector_type(f"int{2 * bits}", lanes)
    widened = [prim.Cast(wide, prim.Cast(signed, arg)) for arg in args]
    return prim.Cast(vector_type(dtype, lanes), node(*widened))
