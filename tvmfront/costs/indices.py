"""Sizes and indices as plain numbers, which are quick to work with and need not be exact."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ..analysis.program import Program
from ..analysis.term import Term, Var, linear
from ..ast.table import Op

# The first position and the last.
Interval: TypeAlias = tuple[float, float]

# Sizes that nobody has given are taken to make arrays of this many elements.
_LARGE_ARRAY = 1 << 22
_SHORTEST_UNKNOWN, _UNKNOWN_SIZE, _UNKNOWN_SCALAR = 64, 1024, 4


class Index(NamedTuple):
    """A sum of multiples of a stage's axes, which are numbered, and of something in a range."""

    slopes: tuple[tuple[int, float], ...] = ()
    low: float = 0
    high: float = 0
    # A bit for each axis along which it jumps about.
    scattered: int = 0
    # Whether the planner can say nothing of where it points.
    anywhere: bool = False
    # Whether it turns back at a border, so that no window can slide along it.
    turns: bool = False

    def over(self, box: Sequence[Interval]) -> Interval:
        low, high = self.low, self.high
        for axis, slope in self.slopes:
            first, last = box[axis]
            low += slope * (first if slope > 0 else last)
            high += slope * (last if slope > 0 else first)
        return low, high

    @property
    def axes(self) -> int:
        return self.scattered | sum(1 << axis for axis, _ in self.slopes)

    @property
    def is_fixed(self) -> bool:
        return not (self.slopes or self.anywhere)


def weighted_sum(parts: Sequence[tuple[float, Index]], constant: float = 0) -> Index:
    slopes: dict[int, float] = {}
    low = high = constant
    scattered, anywhere, turns = 0, False, False
    for k, part in parts:
        for axis, slope in part.slopes:
            slopes[axis] = slopes.get(axis, 0) + k * slope
        low, high = low + min(k * part.low, k * part.high), high + max(k * part.low, k * part.high)
        scattered, anywhere, turns = (
            scattered | part.scattered,
            anywhere or part.anywhere,
            turns or part.turns or (k < 0 and bool(part.slopes)),
        )
    kept = tuple(sorted(each for each in slopes.items() if each[1]))
    return Index(kept, low, high, scattered, anywhere, turns)


class Numbers:
    """Turns terms into indices, given those of the variables."""

    def __init__(self, sizes: Mapping[Var, float]) -> None:
        self._sizes = sizes
        self.known: dict[Term, Index] = {}

    def value(self, term: Term) -> float:
        index = self.index(term)
        return _UNKNOWN_SCALAR if index.anywhere else (index.low + index.high) / 2

    def axes(self, term: Term) -> int:
        """A bit for each axis that it depends on."""
        found = 0
        for var in term.free:
            found |= self.index(var).axes
        return found

    def index(self, term: Term) -> Index:
        if term not in self.known:
            self.known[term] = self._index(term)
        return self.known[term]

    def _index(self, term: Term) -> Index:
        op = term.op
        if isinstance(term, Var):
            size = self._sizes.get(term, _UNKNOWN_SCALAR)
            return Index((), size, size)
        if op is Op.CONST:
            return Index((), term.attr, term.attr)
        if op is Op.SUM:
            coefficients, constant = linear(term)
            return weighted_sum([(k, self.index(x)) for x, k in coefficients.items()], constant)
        if op.on_indices or (op is Op.WHERE and not term.reads):
            parts = [self.index(arg) for arg in term.args[op is Op.WHERE :]]
            if (found := _combined(op, parts)) is not None:
                return found
        return Index(scattered=self.axes(term), anywhere=True)


def _combined(op: Op, parts: Sequence[Index]) -> Index | None:
    moving = [part for part in parts if not part.is_fixed]
    fixed = [part.high for part in parts if part.is_fixed]
    if op in (Op.LEAST, Op.GREATEST, Op.WHERE):
        value = (min if op is Op.LEAST else max)(fixed, default=0)
        # Away from the borders, a clamp does nothing.
        return max(moving, key=lambda x: x.anywhere) if moving else Index((), value, value)
    if op is Op.PRODUCT and len(moving) < 2:
        return weighted_sum([(math.prod(fixed), moving[0] if moving else Index((), 1, 1))])
    if op is Op.SATURATE:
        return parts[0]
    if len(parts) != 2 or not parts[1].is_fixed:
        return None
    dividend, divisor = parts[0], max(parts[1].high, 1)
    if not moving:
        value = dividend.high // divisor if op is Op.QUOTIENT else dividend.high % divisor
        return Index((), value, value)
    if op is Op.QUOTIENT:
        return weighted_sum([(1 / divisor, dividend)])
    if op in (Op.REFLECT, Op.SYMMETRIC, Op.WRAP):
        return dividend._replace(turns=True, anywhere=dividend.anywhere or op is Op.WRAP)
    return None


def assumed_sizes(program: Program, typical: Mapping[str, int]) -> dict[Var, float]:
    """The typical sizes, and for the others, ones that make the inputs and outputs large."""
    named = {var: x.name for x, var in program.parameters.items() if x._op is Op.SIZE}
    sizes: dict[Var, float] = {var: typical[x] for var, x in named.items() if typical.get(x)}
    if len(sizes) == len(named):
        return sizes
    made = {field for each in program.definitions for field in each.fields}
    read = {field for each in program.definitions for field in each.inputs()}
    numbers, guesses = Numbers(sizes), dict[Var, float]()
    for field in (read - made).union(program.outputs):
        unknown = [x for x in field.domain if not x.extent.free <= sizes.keys()]
        rest = math.prod(max(numbers.value(x.extent), 1) for x in field.domain if x not in unknown)
        for var in (var for span in unknown for var in span.extent.free):
            side = 2 ** round(math.log2(_LARGE_ARRAY / rest) / len(unknown))
            guesses[var] = min(guesses.get(var, side), side)
    return {x: max(guesses.get(x, _UNKNOWN_SIZE), _SHORTEST_UNKNOWN) for x in named} | sizes
