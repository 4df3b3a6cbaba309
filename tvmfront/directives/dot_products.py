"""The definitions that `use_instruction` makes: a sum of products becomes one over words of terms.

An instruction may want unsigned terms where the program has signed ones, or the reverse. Those are
shifted into its range, and the total is corrected at the end: `(a + s) * b - s * b` is `a * b`.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from ..analysis.algebra import (
    Rewriter,
    Substitution,
    below,
    both,
    cast,
    ceil_quotient,
    greatest,
    select,
)
from ..analysis.bounds import Range
from ..analysis.definition import Definition, Field, Reducer, Span
from ..analysis.fusable import FUSABLE
from ..analysis.term import FALSE, TRUE, ZERO, Term, Var, accesses, const, make, walk
from ..ast.table import Op
from ..base import dtypes
from ..base.errors import ScheduleError
from ..base.instructions import INSTRUCTIONS, Instruction
from ..base.target import Target

_Bounds = tuple[int, int]


class Factor(NamedTuple):
    """One side of the product: a function of one read."""

    value: Term
    read: Term
    # The dimension of the read that the terms run along.
    dim: int
    # The value with inlined stages written in, which shows what it can be.
    source: Term
    is_constant: bool
    # Its value where the read is beyond a border, if it can be.
    beyond: int | None

    def reading(self, element: Term) -> Term:
        """Its value within any border, with `element` in place of its read."""
        return _replaced(self.value, {self.read: element, self.read.args[0]: TRUE})


class Operand(NamedTuple):
    """A factor as an instruction takes it: in `dtype`, once `shift` has been added."""

    factor: Factor
    dtype: str
    shift: int = 0

    @property
    def filler(self) -> int:
        """What every term of a word is beyond a border."""
        return 0 if self.factor.beyond is None else self.factor.beyond + self.shift


class Rewritten(NamedTuple):
    # The new stages, each with the `source` of the factor that it is made from.
    added: list[tuple[Definition, Term]]
    definition: Definition


class SumOfProducts:
    """A reduction that instructions may serve. It raises a ScheduleError if there can be none."""

    def __init__(
        self,
        definition: Definition,
        depth: Range,
        inlined: Callable[[Term], Term],
        constants: Container[Field],
    ) -> None:
        self._old, self._depth, self._constants = definition, depth, constants
        if definition.reducer is None or definition.targets or not _is_sum(definition.reducer):
            raise ScheduleError("it is not a sum")
        if definition.checks or definition.condition is not TRUE or definition.limits:
            raise ScheduleError("it checks indices, or leaves out terms, as it goes")
        bounds = [x for each in (*definition.axes, *definition.reduced) for x in each[1:]]
        if depth.start is not ZERO or not all(map(_is_steady, bounds)):
            raise ScheduleError("that loop must start at 0, and no loop's bounds may vary")
        (product,) = definition.values
        self._total = product.dtype
        if product.op is Op.CAST and all(
            dtypes.is_integer(x.dtype) for x in (product, *product.args)
        ):
            (product,) = product.args
        if product.op is not Op.MULTIPLY or product.dtype == "bool":
            raise ScheduleError("its term is not a product of two numbers")
        self._product = product
        self._factors = [self._factor(x, inlined(x)) for x in product.args]

    def _factor(self, value: Term, source: Term) -> Factor:
        reads, var = accesses([value]), self._depth.var
        if len(reads) != 1:
            raise ScheduleError(f"{value} is not a function of one element")
        (read,) = reads
        mask, *indices = read.args
        field, beyond = read.attr, None
        if field.earlier_values_of or not all(_is_steady(x) for span in field.domain for x in span):
            raise ScheduleError(f"{field.name} is not a whole tensor")
        if var not in indices or sum(var in x.free for x in read.args) > 1:
            raise ScheduleError(f"{var} is not one whole index of {read}")
        if mask is not TRUE:
            outside = _replaced(value, {mask: FALSE})
            is_zero = _without_casts(outside) is const(0, _without_casts(outside).dtype)
            beyond, highest = _bounds(outside)
            if beyond != highest or (dtypes.is_float(value.dtype) and not is_zero):
                raise ScheduleError(f"{value} is not a whole number beyond its border, or 0.0")
        is_constant = all(each.attr in self._constants for each in accesses([source]))
        factor = Factor(value, read, indices.index(var), source, is_constant, beyond)
        if not _is_steady(factor.reading(const(0, read.dtype))):
            raise ScheduleError(f"{value} is not a function of one element")
        return factor

    def instructions_on(self, target: Target) -> tuple[str, ...]:
        ranks = {}
        for name, instruction in INSTRUCTIONS.items():
            with contextlib.suppress(ScheduleError):
                if instruction.forms_on(target):
                    ranks[name] = -instruction.terms, _corrections(self._operands(instruction))
        return tuple(sorted(ranks, key=ranks.__getitem__))

    def _operands(self, instruction: Instruction, along: Sequence[Var] = ()) -> list[Operand]:
        """The way to give it the factors that leaves the least to correct."""
        types = instruction.left, instruction.right
        if dtypes.is_float(instruction.total):
            halves = dtypes.HALVES if instruction.terms == 1 else types
            fit = [_holds_only(x.source, halves) for x in self._factors]
            if self._total != instruction.total or not (any if instruction.terms == 1 else all)(
                fit
            ):
                raise ScheduleError(f"it needs {halves[0]} factors, multiplied in float32")
            return [Operand(*pair) for pair in zip(self._factors, types, strict=True)]
        if not dtypes.is_integer(self._total):
            raise ScheduleError("it needs integers")
        low, high = self._products()
        lowest, highest = dtypes.integer_range(self._product.dtype)
        if dtypes.bits(self._product.dtype) < dtypes.bits(self._total):
            if low < lowest or high > highest:
                raise ScheduleError(
                    f"its products wrap in {self._product.dtype}; widen the factors"
                )
        ways = [_shifted(order, types) for order in (self._factors, self._factors[::-1])]
        possible = [way for way in ways if way and not self._overflows(way, instruction)]
        if not possible:
            ranges = " and ".join("{} to {}".format(*_bounds(x.source)) for x in self._factors)
            raise ScheduleError(f"it takes {types[0]} and {types[1]}, and these run from {ranges}")
        return min(possible, key=lambda way: _corrections(way, along))

    def _products(self) -> _Bounds:
        first, second = (_bounds(x.source) for x in self._factors)
        corners = [x * y for x in first for y in second]
        return min(corners), max(corners)

    def _running_type(self, instruction: Instruction) -> str:
        """32 bits will do if no more of the sum are kept, or if it cannot need more."""
        if dtypes.bits(self._total) <= 32:
            return instruction.total
        count = math.prod(each.extent.high for each in self._old.reduced)
        return "int32" if count * max(map(abs, self._products())) < 2**31 else self._total

    def _overflows(self, operands: Sequence[Operand], instruction: Instruction) -> bool:
        """Whether one word's products could wrap on their way to a wider total."""
        largest = (max(abs(end + x.shift) for end in _bounds(x.factor.source)) for x in operands)
        is_wide = self._running_type(instruction) != instruction.total
        return is_wide and instruction.terms * math.prod(largest) >= 2**31

    def rewritten(self, instruction: Instruction, along: Sequence[Var]) -> Rewritten:
        old, depth, operands = self._old, self._depth, self._operands(instruction, along)
        assert old.reducer is not None
        count = ceil_quotient(greatest(depth.extent, 0), instruction.terms)
        words = Range(Var(depth.var.name, (0, count.high - 1)), ZERO, count)
        added, reads = [], []
        for operand in operands:
            factor = operand.factor
            if instruction.terms == 1 and factor.is_constant:  # It is best kept small.
                reads.append(cast(factor.value, operand.dtype))
                continue
            packed = self._in_words(operand, count, instruction.terms)
            added.append((packed, factor.source))
            mask, *indices = factor.read.args
            read = packed.fields[0].read(indices, mask)
            filled = const(0, read.dtype)
            if operand.filler:
                filled = _word([const(operand.filler, "int32")] * instruction.terms, operand.dtype)
            # Even for 0, since a masked read of a stage that is inlined can have any value.
            reads.append(select(mask, read, filled))
        if instruction.terms > 1:
            value = make(Op.DOT, instruction.total, *reads, attr=instruction.name)
        else:
            fusable = FUSABLE if dtypes.is_float(instruction.total) else None
            value = make(Op.MULTIPLY, instruction.total, *reads, attr=fusable)

        reducer = _sum_in(self._running_type(instruction), old.reducer)
        (total,) = reducer.left
        result: Term = total
        first, second = operands
        for shift, summed in (first.shift, second), (second.shift, first._replace(shift=0)):
            if shift:
                sums = self._sums(summed, reducer)
                added.append((sums, summed.factor.source))
                found = sums.fields[0].read([each.var for each in sums.axes])
                extra = make(Op.MULTIPLY, total.dtype, found, _number(shift, total.dtype))
                result = make(Op.SUBTRACT, total.dtype, result, extra)
        finished = Substitution({old.reducer.left[0]: cast(result, self._total)})
        definition = old._replace(
            values=(Substitution({depth.var: words.var})(cast(value, total.dtype)),),
            reduced=tuple(words if each.var is depth.var else each for each in old.reduced),
            reducer=reducer,
            finish=tuple(map(finished, old.finish)),
        )
        return Rewritten(added, definition)

    def _in_words(self, operand: Operand, count: Term, terms: int) -> Definition:
        """Past the last term, a word has zeros."""
        factor, field = operand.factor, operand.factor.read.attr
        domain, edge = list(field.domain), field.domain[factor.dim]
        domain[factor.dim] = Span(ZERO, count)
        axes = [span.loop(f"i{n}") for n, span in enumerate(domain)]
        found, is_given = [], field.tensor is not None and not field.tensor._op.is_computed
        for n in range(terms):
            indices: list[Term] = [each.var for each in axes]
            k = indices[factor.dim] = indices[factor.dim] * terms + n
            counts = below(k, self._depth.extent)
            inside = both(counts, below(edge.start - 1, k), below(k, edge.last + 1))
            value = factor.reading(field.read(indices, inside))
            if dtypes.is_integer(operand.dtype):
                value = cast(value, "int32")
                value = value + operand.shift if operand.shift else value
            if not is_given or _without_casts(value).op is not Op.READ:
                value = select(counts, value, const(0, value.dtype))
            found.append(value)
        word = _word(found, operand.dtype)
        words = Field(f"{field.name}.words", word.dtype, domain)
        return Definition(words.name, self._old.location, (words,), tuple(axes), (word,))

    def _sums(self, operand: Operand, reducer: Reducer) -> Definition:
        """The sum of an operand's terms, for each element that has different ones."""
        old, dtype = self._old, reducer.left[0].dtype
        value = cast(operand.factor.value, dtype)
        if operand.shift:
            value = make(Op.ADD, dtype, value, _number(operand.shift, dtype))
        axes = tuple(each for each in old.axes if each.var in value.free)
        sums = Field(f"{operand.factor.read.attr.name}.sums", dtype, [Span(*x[1:]) for x in axes])
        return Definition(
            sums.name, old.location, (sums,), axes, (value,), (), old.reduced, reducer, reducer.left
        )


def _corrections(operands: Sequence[Operand], along: Sequence[Var] = ()) -> tuple[int, ...]:
    """Ranks what the shifts add to each call. The sums of a constant add nothing."""
    summed = [other.factor for own, other in (operands, operands[::-1]) if own.shift]
    later = [factor for factor in summed if not factor.is_constant]
    return len(later), len(summed), sum(x.value.free.isdisjoint(along) for x in later)


def _is_steady(term: Term) -> bool:
    return not term.reads and all(var.is_outermost for var in term.free)


def _is_sum(reducer: Reducer) -> bool:
    (combined, *others), start = reducer.combined, reducer.identity[0]
    adds = combined.op is Op.ADD and {*combined.args} == {*reducer.left, *reducer.right}
    return adds and not others and start is const(0, start.dtype)


def _sum_in(dtype: str, old: Reducer) -> Reducer:
    left, right = (Var(x[0].name, dtype=dtype) for x in (old.left, old.right))
    combined = make(Op.ADD, dtype, left, right)
    return Reducer(old.name, (left,), (right,), (combined,), (const(0, dtype),), old.laws)


def _replaced(value: Term, parts: Mapping[Term, Term]) -> Term:
    rewriter = Rewriter(lambda term: term, lambda term: bool(term.args))
    for old, new in parts.items():
        rewriter.replace(old, new)
    return rewriter(value)


def _number(value: int, dtype: str) -> Term:
    return const(dtypes.wrap(value, dtype), dtype)


def _without_casts(value: Term) -> Term:
    while value.op is Op.CAST:
        (value,) = value.args
    return value


def _word(values: Sequence[Term], dtype: str) -> Term:
    """From int32 or float32 values that `dtype` holds exactly."""
    if len(values) == 1:
        return values[0]
    bits, parts = dtypes.bits(dtype), []
    for n, value in enumerate(values):
        if dtypes.is_float(dtype):
            value = make(
                Op.RIGHT_SHIFT, "uint32", make(Op.BITS, "uint32", value), const(16, "uint32")
            )
        low = cast(cast(value, f"uint{bits}"), "uint32")
        parts.append(make(Op.LEFT_SHIFT, "uint32", low, const(n * bits, "uint32")) if n else low)
    return cast(functools.reduce(lambda a, b: make(Op.BITWISE_OR, "uint32", a, b), parts), "int32")


def _shifted(factors: Sequence[Factor], types: Sequence[str]) -> list[Operand]:
    """Empty if no shifts bring the factors into those types."""
    operands = []
    for factor, dtype in zip(factors, types, strict=True):
        (low, high), (lowest, highest) = _bounds(factor.source), dtypes.integer_range(dtype)
        if high - low > highest - lowest or max(-low, high) > 2**16:
            return []
        operands.append(Operand(factor, dtype, max(lowest - low, 0) + min(highest - high, 0)))
    # A filler is there even past the last term, where the other operand must then have 0.
    return [] if all(x.filler for x in operands) else operands


def _bounds(value: Term) -> _Bounds:
    """Of an integer. A term's own bounds do not follow arithmetic that may wrap."""
    found: dict[Term, _Bounds] = {}
    for term in walk([value]):
        found[term] = term.low, term.high
        numbers = term.args[term.op is Op.WHERE :]
        if not numbers or not all(dtypes.is_integer(x.dtype) for x in (term, *numbers)):
            continue
        (a, b), (c, d) = found[numbers[0]], found[numbers[-1]]
        low, high = {
            Op.CAST: (a, b),
            Op.ADD: (a + c, b + d),
            Op.SUBTRACT: (a - d, b - c),
            Op.NEGATIVE: (-b, -a),
            Op.WHERE: (min(a, c), max(b, d)),
            Op.MINIMUM: (min(a, c), min(b, d)),
            Op.MAXIMUM: (max(a, c), max(b, d)),
        }.get(term.op, found[term])
        lowest, highest = dtypes.integer_range(term.dtype)
        if lowest <= low and high <= highest:
            found[term] = max(low, term.low), min(high, term.high)
    return found[value]


def _holds_only(value: Term, halves: Sequence[str]) -> bool:
    """Whether a float is always a value of one of those types."""
    pending = [value]
    while pending:
        term = pending.pop()
        if term.dtype in halves or (term.op is Op.CONST and not term.attr):
            continue
        if term.op not in (Op.CAST, Op.WHERE) or term.dtype != "float32":
            return False
        pending += term.args[term.op is Op.WHERE :]
    return True
