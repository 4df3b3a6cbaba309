"""Terms: the expressions that the compiler works on.

Equal terms are one object, so `is` compares them and common subexpressions are shared.

An int64 term is also an *index*: a "sum" of atoms with integer coefficients, where an atom is a
variable or any other int64 term. Python's `+`, `-` and `*` on int64 terms are exact index
arithmetic, which must never overflow. Arithmetic that may wrap is `make(Op.ADD, ...)`.
"""

from __future__ import annotations

import functools
import itertools
import operator
import struct
import weakref
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ..ast.table import Op
from ..base import dtypes
from ..base.graph import postorder

TermLike: TypeAlias = "Term | int | float"
BORDERS = (Op.REFLECT, Op.SYMMETRIC, Op.WRAP)
# Operations that facts about their operands can remove.
CONDITIONAL = frozenset((Op.LEAST, Op.GREATEST, Op.NONNEG, Op.QUOTIENT, Op.MODULO, *BORDERS))
_NAMING_ARRAYS = frozenset((Op.READ, Op.LOAD, Op.ADDRESS))
_READING = frozenset((Op.READ, Op.LOAD, Op.GATHER))
_NO_VARS: frozenset[Var] = frozenset()


class Term:
    __slots__ = (
        "__weakref__",
        "answers",
        "args",
        "attr",
        "conditional",
        "dtype",
        "free",
        "high",
        "lanes",
        "low",
        "op",
        "order",
        "reads",
    )

    def __init__(self, op: Op, dtype: str, args: tuple[Term, ...], attr: Any, label: str) -> None:
        self.op, self.dtype, self.args, self.attr = op, dtype, args, attr
        free, lanes, level, depth, digest = _NO_VARS, 1, 0, -1, _digest(op, dtype, label)
        reads, conditional = op in _READING, op in CONDITIONAL
        for arg in args:
            if not arg.free <= free:
                free = arg.free if free <= arg.free else free | arg.free
            lanes = arg.lanes if arg.lanes > lanes else lanes
            reads, conditional = reads or arg.reads, conditional or arg.conditional
            its_level, its_depth, its_digest = arg.order
            level = its_level if its_level > level else level
            depth = its_depth if its_depth > depth else depth
            digest = (digest * 1000003 + its_digest) & 0xFFFFFFFFFFFF
        self.free: frozenset[Var] = free
        lanes *= attr if op is Op.GATHER else 1
        self.lanes: int = 1 if op is Op.ANY else len(attr) if op is Op.SHUFFLE else lanes
        self.reads: bool = reads
        self.conditional: bool = conditional
        # What `Facts` has found out about it.
        self.answers: dict[object, Any] | None = None
        # Sorts by innermost variable, then by size; the same in every process.
        self.order: tuple[int, int, int] = (level, depth + 1, digest)
        self.low: int
        self.high: int
        self.low, self.high = (0, 0) if dtypes.is_float(dtype) else _interval(self)

    def __add__(self, other: TermLike) -> Term:
        if self.dtype != "int64":
            return make(Op.ADD, self.dtype, self, like(other, self))
        if not isinstance(other, Term):
            return _affine(self, 1, int(other))
        return combination(((1, self), (1, other)))

    def __sub__(self, other: TermLike) -> Term:
        if self.dtype != "int64":
            return make(Op.SUBTRACT, self.dtype, self, like(other, self))
        if not isinstance(other, Term):
            return self + -other
        return combination(((1, self), (-1, other)))

    def __mul__(self, other: TermLike) -> Term:
        if self.dtype != "int64":
            return make(Op.MULTIPLY, self.dtype, self, like(other, self))
        if not isinstance(other, Term):
            return _affine(self, int(other), 0)
        if other.op is Op.CONST:
            return _affine(self, other.attr, 0)
        return _product(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: TermLike) -> Term:
        if self.dtype == "int64" and not isinstance(other, Term):
            return _affine(self, -1, int(other))
        return like(other, self) - self

    def __neg__(self) -> Term:
        return self * -1 if self.dtype == "int64" else make(Op.NEGATIVE, self.dtype, self)

    def __repr__(self) -> str:
        return _text(self, 8)


class Var(Term):
    """A variable. One made later is taken to be further in, and proofs eliminate it first."""

    __slots__ = ("is_outermost", "name")
    _levels = itertools.count(1)

    def __init__(
        self,
        name: str,
        span: tuple[int, int] | None = None,
        dtype: str = "int64",
        outermost: bool = False,
    ) -> None:
        super().__init__(Op.VAR, dtype, (), None, name)
        self.name = name
        # Whether it is a size, a scalar or a stride, which no loop of a stage changes.
        self.is_outermost = outermost
        self.free = frozenset([self])
        self.order = (0 if outermost else next(Var._levels), 0, self.order[2])
        if span is not None:
            self.low, self.high = span[0], max(span)


@functools.lru_cache(maxsize=4096)
def _digest(op: Op, dtype: str, label: str) -> int:
    return zlib.crc32(f"{op}{dtype}{label}".encode())


_interned: weakref.WeakValueDictionary[object, Term] = weakref.WeakValueDictionary()


def make(op: Op, dtype: str, *args: Term, attr: Any = None) -> Term:
    """The term as given, with no simplification."""
    # By its bits, since 0.0 == -0.0 and NaN != NaN.
    identity = struct.pack("<d", attr) if isinstance(attr, float) else attr
    # A key must keep no term alive: an operand's `answers` may hold the term that the key is for.
    held = id(attr) if op in _NAMING_ARRAYS else identity
    key = (op, dtype, held, *map(id, args))
    term = _interned.get(key)
    if term is None:
        label = str(getattr(attr, "name", identity))
        term = _interned.setdefault(key, Term(op, dtype, args, attr, label))
    return term


def const(value: float, dtype: str = "int64") -> Term:
    stored = dtypes.rounded(value, dtype) if dtypes.is_float(dtype) else int(value)
    return make(Op.CONST, dtype, attr=stored)


def like(value: TermLike, model: Term) -> Term:
    return value if isinstance(value, Term) else const(value, model.dtype)


def linear(index: Term) -> tuple[dict[Term, int], int]:
    """An index's coefficients by atom, and its constant."""
    if index.op is Op.CONST:
        return {}, index.attr
    if index.op is Op.SUM:
        return dict(zip(index.args, index.attr[0], strict=False)), index.attr[1]
    return {index: 1}, 0


def from_linear(coefficients: Mapping[Term, int], constant: int = 0) -> Term:
    atoms = sorted(filter(coefficients.get, coefficients), key=order_of)
    return _sum(atoms, tuple(map(coefficients.__getitem__, atoms)), constant)


def _sum(atoms: Sequence[Term], coefficients: tuple[int, ...], constant: int) -> Term:
    if not atoms:
        return make(Op.CONST, "int64", attr=int(constant))
    if constant == 0 and coefficients == (1,):
        return atoms[0]
    return make(Op.SUM, "int64", *atoms, attr=(coefficients, constant))


def _affine(index: Term, scale: int, offset: int) -> Term:
    """`index * scale + offset`, whose atoms are in order already."""
    if scale == 1 and offset == 0:
        return index
    if index.op is Op.CONST or not scale:
        return _sum((), (), offset + (scale and scale * index.attr))
    if index.op is not Op.SUM:
        return _sum((index,), (scale,), offset)
    coefficients, constant = index.attr
    scaled = coefficients if scale == 1 else tuple([k * scale for k in coefficients])
    return _sum(index.args, scaled, constant * scale + offset)


def combination(parts: Iterable[tuple[int, Term]], constant: int = 0) -> Term:
    """The index `constant + sum(k * term)`."""
    total: dict[Term, int] = {}
    for scale, part in parts:
        if part.op is Op.CONST:
            constant += scale * part.attr
        elif part.op is not Op.SUM:
            total[part] = total.get(part, 0) + scale
        else:
            constant += scale * part.attr[1]
            for atom, k in zip(part.args, part.attr[0], strict=False):
                total[atom] = total.get(atom, 0) + scale * k
    return from_linear(total, constant)


def factors(atom: Term) -> tuple[Term, ...]:
    return atom.args if atom.op is Op.PRODUCT else (atom,)


order_of: Callable[[Term], tuple[int, int, int]] = operator.attrgetter("order")


def walk(roots: Iterable[Term]) -> list[Term]:
    """Every subterm once, operands first."""
    return postorder(roots, lambda term: term.args)


def accesses(roots: Iterable[Term]) -> list[Term]:
    """The reads and loads in `roots`."""
    found = postorder(roots, lambda term: term.args if term.reads else ())
    return [term for term in found if term.op in (Op.READ, Op.LOAD)]


def _product(a: Term, b: Term) -> Term:
    (left, left_constant), (right, right_constant) = linear(a), linear(b)
    parts = [(left_constant, b), *((k * right_constant, atom) for atom, k in left.items())]
    for x, kx in left.items():
        for y, ky in right.items():
            atom = make(Op.PRODUCT, "int64", *sorted(factors(x) + factors(y), key=order_of))
            parts.append((kx * ky, atom))
    return combination(parts)


def _interval(term: Term) -> tuple[int, int]:
    """Bounds that hold wherever the term is evaluated."""
    op, args = term.op, term.args
    if op is Op.CONST:
        return term.attr, term.attr
    if op is Op.SUM:
        low = high = term.attr[1]
        for k, atom in zip(term.attr[0], args, strict=True):
            low += k * (atom.low if k > 0 else atom.high)
            high += k * (atom.high if k > 0 else atom.low)
        return low, high
    if op is Op.PRODUCT:
        low = high = 1
        for arg in args:
            corners = [x * y for x in (low, high) for y in (arg.low, arg.high)]
            low, high = min(corners), max(corners)
        return low, high
    if op in (Op.LEAST, Op.MINIMUM):
        return min(arg.low for arg in args), min(arg.high for arg in args)
    if op in (Op.GREATEST, Op.MAXIMUM):
        return max(arg.low for arg in args), max(arg.high for arg in args)
    if op is Op.WHERE:
        return min(args[1].low, args[2].low), max(args[1].high, args[2].high)
    if op is Op.SHUFFLE:
        return min(arg.low for arg in args), max(arg.high for arg in args)
    if op is Op.QUOTIENT:
        x, d = args
        corners = [v // max(w, 1) for v in (x.low, x.high) for w in (d.low, d.high)]
        corners += [0] * (d.low == 0)
        return min(corners), max(corners)
    if op in (Op.MODULO, *BORDERS) or (op is Op.REMAINDER and args[1].low >= 0):
        return 0, max(args[1].high - 1, 0)
    if op is Op.SATURATE:
        return max(args[0].low, -term.attr), min(args[0].high, term.attr)
    if op is Op.BITWISE_AND and any(arg.low >= 0 for arg in args):
        return 0, min(arg.high for arg in args if arg.low >= 0)
    if op is Op.RIGHT_SHIFT and args[1].op is Op.CONST and 0 <= args[1].attr < 64:
        return args[0].low >> args[1].attr, args[0].high >> args[1].attr
    if op is Op.LOAD and term.attr.bounds:
        return term.attr.bounds  # type: ignore[no-any-return]
    whole = dtypes.integer_range(term.dtype)
    if op is Op.CAST and not dtypes.is_float(args[0].dtype) and term.dtype != "bool":
        if whole[0] <= args[0].low and args[0].high <= whole[1]:
            return args[0].low, args[0].high
    return whole


_FUNCTION_NAMES = {Op.LEAST: "min", Op.GREATEST: "max"}
_SYMBOLS = {Op.QUOTIENT: " // ", Op.MODULO: " % ", Op.PRODUCT: " * ", Op.BITWISE_AND: " and "}


def _text(term: Term, levels: int, bracket: bool = False) -> str:
    if isinstance(term, Var):
        return term.name
    if term.op is Op.CONST:
        return str(term.attr)
    if term.op in (Op.CAST, Op.SATURATE):
        return _text(term.args[0], levels, bracket)
    if levels == 0:
        return "..."
    if term.op is Op.SUM:
        text = ""
        for k, atom in sorted(zip(term.attr[0], term.args, strict=True), key=lambda p: p[0] < 0):
            scaled = abs(k) != 1
            part = _text(atom, levels - 1, scaled or (k < 0 and not text))
            text += (" - " if k < 0 else " + ") + part + (f" * {abs(k)}" if scaled else "")
        if constant := term.attr[1]:
            text += f" {'-' if constant < 0 else '+'} {abs(constant)}"
        text = text[3:] if text[1] == "+" else "-" + text[3:]
    elif term.op in _SYMBOLS:
        inner = term.op is not Op.BITWISE_AND
        text = _SYMBOLS[term.op].join(_text(arg, levels - 1, inner) for arg in term.args)
    elif term.op is Op.NONNEG:
        text = f"{_text(term.args[0], levels - 1)} >= 0"
    elif term.op in (Op.READ, Op.LOAD):
        return f"{term.attr.name}[{', '.join(_text(a, levels - 1) for a in term.args[1:])}]"
    else:
        name = _FUNCTION_NAMES.get(term.op, term.op)
        return f"{name}({', '.join(_text(arg, levels - 1) for arg in term.args)})"
    return f"({text})" if bracket else text


ZERO, ONE = const(0), const(1)
FALSE, TRUE = const(0, "bool"), const(1, "bool")
