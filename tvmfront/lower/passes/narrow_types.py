"""Keeps float16 and bfloat16 as float32 in registers and as bits in memory, and bools as bytes.

Before:
    H = pointer(bfloat16, p)
    B[0] = float32(H[0])
After:
    H = pointer(bfloat16, p)
    B[0] = bits_as_float32(uint32(H[0]) << 16)
"""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import Rewriter, cast, rebuild, select
from ...analysis.term import Term, Var, const, make
from ...ast.table import Op
from ...base import dtypes
from ..ir import Block, Call, Copy, Let, Prefetch, Statement, Store, transform, with_terms


def storage_type(dtype: str) -> str:
    """The type that memory holds an element in."""
    return "uint16" if dtype in dtypes.HALVES else "uint8" if dtype == "bool" else dtype


def widen_narrow_types(block: Block) -> Block:
    widener = _Widener()

    def rule(statement: Statement) -> Sequence[Statement]:
        if isinstance(statement, Store):
            values = (widener.stored(widener(value), value.dtype) for value in statement.values)
            return (
                Store(tuple(map(widener.place, statement.places)), tuple(values), statement.atomic),
            )
        if isinstance(statement, Let):
            var = widener(statement.var)
            assert isinstance(var, Var)
            return (Let(var, widener(statement.value)),)
        if isinstance(statement, Prefetch):
            return (statement._replace(place=widener.place(statement.place)),)
        if isinstance(statement, Call):
            places, passed = map(widener.place, statement.places), map(widener, statement.values)
            return (Call(statement.function, tuple(places), tuple(passed)),)
        if isinstance(statement, Copy):
            ends = map(widener.place, statement[:2])
            return (Copy(next(ends), next(ends), statement.elements),)
        result = with_terms(statement, widener)
        return () if result is None else (result,)

    return transform(block, rule)


class _Widener(Rewriter):
    def __init__(self) -> None:
        super().__init__(lambda term: term, lambda term: True)
        self._bits: dict[tuple[Term, str], Term] = {}

    def place(self, load: Term) -> Term:
        return make(Op.LOAD, storage_type(load.dtype), *map(self, load.args), attr=load.attr)

    def stored(self, value: Term, dtype: str) -> Term:
        if dtype in dtypes.HALVES:
            return self._bits.get((value, dtype)) or _to_bits(value, dtype)
        return cast(value, storage_type(dtype))

    def _from_bits(self, bits: Term, dtype: str) -> Term:
        if dtype == "float16":
            value = make(Op.CAST, "float32", make(Op.BITS, "float16", bits))
        else:
            shifted = make(Op.LEFT_SHIFT, "uint32", cast(bits, "uint32"), const(16, "uint32"))
            value = make(Op.BITS, "float32", shifted)
        self._bits[value, dtype] = bits
        return value

    def _finish(self, term: Term, args: list[Term]) -> Term:
        op, dtype = term.op, term.dtype
        if op is Op.LOAD and dtype == "bool":
            return make(Op.NOT_EQUAL, "bool", self.place(term), const(0, "uint8"))
        if dtype not in dtypes.HALVES:
            return rebuild(term, args)
        if isinstance(term, Var):
            return Var(term.name, dtype="float32", outermost=True)
        if op is Op.CONST:
            return const(term.attr, "float32")
        if op in (Op.LOAD, Op.BITS):
            return self._from_bits(self.place(term) if op is Op.LOAD else args[0], dtype)
        if op is not Op.CAST:
            value = make(op, "float32", *args)
        elif args[0].dtype == "float64" and dtype == "float16":
            value = _rounded_to_odd(args[0])
        else:
            value = cast(args[0], "float32")
        return value if op.roundings == 0 else self._from_bits(self.stored(value, dtype), dtype)


def _to_bits(value: Term, dtype: str) -> Term:
    """Rounds a float32 to the nearest, ties to even."""
    if dtype == "float16":
        return make(Op.BITS, "uint16", make(Op.CAST, "float16", value))

    def top_half(word: Term) -> Term:
        return make(Op.RIGHT_SHIFT, "uint32", word, const(16, "uint32"))

    bits = make(Op.BITS, "uint32", value)
    odd = make(Op.BITWISE_AND, "uint32", top_half(bits), const(1, "uint32"))
    quiet = make(Op.BITWISE_OR, "uint32", bits, const(1 << 22, "uint32"))
    return cast(
        top_half(select(make(Op.EQUAL, "bool", value, value), bits + 0x7FFF + odd, quiet)), "uint16"
    )


def _rounded_to_odd(value: Term) -> Term:
    """A float32 that rounds to the same float16 as the float64 `value`; the nearest one may not."""
    nearest = cast(value, "float32")
    size, nearest_size = (
        make(Op.ABSOLUTE, "float64", x) for x in (value, cast(nearest, "float64"))
    )
    above, under = (
        make(Op.LESS, "bool", size, nearest_size),
        make(Op.LESS, "bool", nearest_size, size),
    )
    truncated = make(Op.BITS, "uint32", nearest) - cast(above, "uint32")
    inexact = cast(make(Op.BITWISE_OR, "bool", above, under), "uint32")
    return make(Op.BITS, "float32", make(Op.BITWISE_OR, "uint32", truncated, inexact))
