"""Primitive terms as scalar TVM expressions that mean the same in CUDA C, OpenCL C and GLSL.

Integers of under 32 bits, the bits of a float16, and 64-bit ones that are known to be small are all
held as int32. Whatever the three languages spell differently is a call of a `tvf_` helper.
"""

from __future__ import annotations

import functools
import math
import struct
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tvm import ir, tirx
from tvm.ir import prim

from ..analysis.term import TRUE, Term, Var, walk
from ..ast.table import Op
from ..base import dtypes
from ..lower.ir import Buffer
from .expressions import NODES, Node, integer

_DEEPEST_TREE = 8
_WRAPPING = (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.LEFT_SHIFT)


class Held(NamedTuple):
    node: Node
    # The type that holds it.
    dtype: str

    def to(self, dtype: str) -> Node:
        if dtype == self.dtype:
            return self.node
        if isinstance(self.node, prim.IntImm) and dtype in ("int32", "int64"):
            return integer(dtypes.wrap(self.node.value, dtype), dtype)
        return prim.Cast(dtype, self.node)


def call(dtype: str, name: str, *args: Node) -> Node:
    return tirx.op.call_extern(dtype, name, *args)


def is_small(term: Term) -> bool:
    return max(-term.low, term.high) < 2**31 - 1


def holder(dtype: str) -> str:
    return dtype if dtype == "bool" or dtypes.bits(dtype) >= 32 else "int32"


def narrowest(term: Term) -> str:
    return "int32" if term.dtype in ("int64", "uint64") and is_small(term) else holder(term.dtype)


def constant(value: float, dtype: str) -> Held:
    if dtype == "bool":
        return Held(integer(int(value), dtype), dtype)
    if dtypes.is_float(dtype):
        # TVM prints seven digits.
        plain = math.isfinite(value) and float(f"{value:.6e}") == value
        if plain and (value or math.copysign(1, value) > 0):
            return Held(prim.FloatImm(dtype, value), dtype)
        code, bits = ("f", "uint32") if dtype == "float32" else ("d", "uint64")
        word = int.from_bytes(struct.pack(f"<{code}", value), "little")
        return Held(call(dtype, f"tvf_{dtype}", constant(word, bits).to(bits)), dtype)
    held = holder(dtype)
    if abs(value) < 2**31:
        return Held(integer(int(value), "int32"), "int32")
    signed = held.removeprefix("u")
    number = dtypes.wrap(int(value), signed)
    if number == dtypes.lowest(signed):  # C has no literal for it.
        node = prim.Sub(integer(number + 1, signed), integer(1, signed))
    else:
        node = integer(number, signed)
    return Held(Held(node, signed).to(held), held)


class DeviceExpressions:
    """Translates terms, appending to `code` the statements that they need first."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.code: list[Node] = []
        self.variables: dict[Var, Held] = {}
        self.buffers: dict[Buffer, Node] = {}
        self._names: Counter[str] = Counter()

    def name(self, prefix: str) -> str:
        """Users' own names never reach the source."""
        self._names[prefix] += 1
        return f"{prefix}{self._names[prefix] - 1}"

    def named(self, value: Held) -> Held:
        if isinstance(value.node, ir.Var | prim.IntImm):
            return value
        var = ir.Var(self.name("v"), value.dtype)
        self.code.append(tirx.Bind(var, value.node))
        return Held(var, value.dtype)

    def evaluate(self, terms: Sequence[Term]) -> list[Held]:
        order = walk(terms)
        uses = Counter([*terms, *(arg for term in order for arg in term.args)])
        known: dict[Term, Held] = {}
        depth: dict[Term, int] = {}
        for term in order:
            value = self._translate(term, [known[arg] for arg in term.args])
            if value.dtype in ("int64", "uint64") and is_small(term):
                value = Held(value.to("int32"), "int32")
            depth[term] = 1 + max((depth[arg] for arg in term.args), default=0)
            if term.args and (uses[term] > 1 or depth[term] > _DEEPEST_TREE):
                value, depth[term] = self.named(value), 0
            known[term] = value
        return [known[term] for term in terms]

    def element(self, buffer: Buffer, offset: Held) -> Node:
        return tirx.BufferLoad(self.buffers[buffer], [offset.node])

    def _translate(self, term: Term, args: list[Held]) -> Held:
        op, dtype, held = term.op, term.dtype, holder(term.dtype)
        if isinstance(term, Var):
            return self.variables[term]
        if op is Op.CONST:
            return constant(term.attr, dtype)
        if op is Op.ANY_THREAD:
            return Held(call("bool", "tvf_any_thread"), "bool")
        if op is Op.LOAD:
            node = Held(self.element(term.attr, args[1]), dtype).to(held)
            if term.args[0] is not TRUE:
                node = call(held, "tvf_select", args[0].node, node, constant(0, dtype).to(held))
            return Held(node, held)
        if op is Op.SUM:
            return _sum(term, args)
        if op is Op.CAST:
            return _cast(term, args[0])
        if op is Op.BITS:
            return _bits(term, args[0])
        if op is Op.WHERE:
            held = _common(args[1:], held)
            sides = (x.to(held) for x in args[1:])
            return Held(call(held, "tvf_select", args[0].node, *sides), held)
        if dtype == "bool":
            return Held(_condition(term, args), dtype)
        if not dtypes.is_float(dtype):
            return _integer_operation(term, args)
        nodes = [arg.node for arg in args]
        if op in NODES:
            return Held(NODES[op](*nodes), dtype)
        return Held(call(dtype, self._function_name(op, dtype), *nodes), dtype)

    def _function_name(self, op: Op, dtype: str) -> str:
        if op is Op.NEGATIVE and self.kind != "vulkan":
            return "tvf_negative"
        prefix = "tvf_" * (self.kind == "vulkan")
        return prefix + op.c_name + "f" * (self.kind != "opencl" and dtype == "float32")


def _common(values: Sequence[Held], held: str) -> str:
    """int32 if that holds them all, or else their proper type."""
    return "int32" if all(value.dtype == "int32" for value in values) and held != "uint32" else held


def _sum(term: Term, args: list[Held]) -> Held:
    """The parts that stay small are added in 32 bits."""
    coefficients, offset = term.attr
    parts: dict[str, list[Node]] = {"int64": [], "int32": []}
    reach = abs(offset) if abs(offset) < 2**30 else 0
    for atom, value, k in zip(term.args, args, coefficients, strict=True):
        size = abs(k) * max(-atom.low, atom.high, 1)
        held = "int32" if reach + size < 2**31 - 1 else "int64"
        reach += size * (held == "int32")
        node = value.to(held)
        parts[held].append(node if k == 1 else prim.Mul(node, _index(k).to(held)))
    if offset:
        held = "int32" if abs(offset) < 2**30 and not parts["int64"] else "int64"
        parts[held].append(_index(offset).to(held))
    small = [functools.reduce(prim.Add, parts["int32"])] if parts["int32"] else []
    if not parts["int64"]:
        return Held(small[0], "int32")
    wide = [*parts["int64"], *(prim.Cast("int64", node) for node in small)]
    return Held(functools.reduce(prim.Add, wide), "int64")


def _index(value: int) -> Held:
    return constant(dtypes.wrap(value, "int64"), "int64")


def _wrapped(node: Node, dtype: str) -> Held:
    """An int32, reduced to a narrower type's range."""
    if dtypes.bits(dtype) >= 32:
        return Held(node, dtype)
    low, high = dtypes.integer_range(dtype)
    node = prim.BitwiseAnd(node, integer(high - low, "int32"))
    if low:
        node = prim.Sub(prim.BitwiseXor(node, integer(-low, "int32")), integer(-low, "int32"))
    return Held(node, "int32")


def _cast(term: Term, value: Held) -> Held:
    source, dtype, held = term.args[0], term.dtype, holder(term.dtype)
    if "float16" in (source.dtype, dtype):
        name = "tvf_to_half" if dtype == "float16" else "tvf_from_half"
        return Held(call(held, name, value.node), held)
    if dtypes.is_float(dtype) or dtypes.is_float(source.dtype):
        return Held(value.to(held), held)
    low, high = dtypes.integer_range(dtype)
    if low <= source.low and source.high <= high:
        return Held(value.to(narrowest(term)), narrowest(term))
    return _wrapped(value.to(held), dtype)


def _bits(term: Term, value: Held) -> Held:
    source, dtype = term.args[0].dtype, term.dtype
    if "float16" in (source, dtype):
        return value
    word = f"uint{dtypes.bits(dtype)}"
    if dtypes.is_float(dtype):
        return Held(call(dtype, f"tvf_{dtype}", value.to(word)), dtype)
    return Held(Held(call(word, f"tvf_bits_of_{source}", value.node), word).to(dtype), dtype)


def _condition(term: Term, args: list[Held]) -> Node:
    op, operands = term.op, term.args[0].dtype
    if op is Op.NONNEG:
        return prim.LE(integer(0, args[0].dtype), args[0].node)
    if op is Op.INVERT:
        return prim.Not(args[0].node)
    if operands != "bool":
        held = _common(args, holder(operands))
        return NODES[op](*(arg.to(held) for arg in args))
    if op in (Op.BITWISE_AND, Op.BITWISE_OR):
        return (prim.And if op is Op.BITWISE_AND else prim.Or)(*(arg.node for arg in args))
    return (prim.EQ if op is Op.EQUAL else prim.NE)(*(arg.to("int32") for arg in args))


def _integer_operation(term: Term, args: list[Held]) -> Held:
    op, dtype, held = term.op, term.dtype, holder(term.dtype)
    if op is Op.INVERT:
        return _wrapped(prim.BitwiseNot(args[0].to(held)), dtype)
    if op in _WRAPPING:  # Signed overflow is undefined in C.
        unsigned = "u" + held.removeprefix("u")
        node = NODES[op](*(arg.to(unsigned) for arg in args))
        return _wrapped(Held(node, unsigned).to(held), dtype)
    widens = op is Op.PRODUCT and not (is_small(term) and len(args) == 2)
    if not widens and not (op is Op.RIGHT_SHIFT and term.args[1].high > 31):
        held = _common(args, held)
    return Held(functools.reduce(NODES[op], [arg.to(held) for arg in args]), held)
