"""The definitions that split_softmax makes: a sum weighted by a softmax, taken a part at a time.

Each part has a softmax of its own, which needs no other part's scores. A part's weights are scaled
to the largest score so far as it joins the total.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from ..analysis.algebra import (
    ReadRewriter,
    Rewriter,
    Substitution,
    below,
    cast,
    ceil_quotient,
    greatest,
    quotient,
    select,
)
from ..analysis.bounds import Range
from ..analysis.definition import Definition, Field, Reducer, Span, unwidened
from ..analysis.term import TRUE, ZERO, Term, Var, const, like, make
from ..ast.laws import Laws
from ..ast.table import Op
from ..base import dtypes
from ..base.errors import ScheduleError
from .running_totals import standard_reducer

Maker = Callable[[Field], Definition | None]
# A softmax is a few stages, so there is no need to look through more than these.
_MOST_STAGES = 64


def in_parts(old: Definition, count: int, maker: Maker) -> tuple[list[Definition], Definition]:
    """The scores; each part's largest, weights, their sum and its weighted sum; then `old`."""
    weight, score = _Reader(old, maker).weight_and_score()
    assert old.reducer is not None
    (key,), dtype = old.reduced, score.dtype
    rows = [axis for axis in old.axes if axis.var in score.free]
    part = Span(ZERO, ceil_quotient(greatest(key.extent, 0), count)).loop("part")
    step = Span(ZERO, const(count)).loop(key.var.name)
    in_part = Substitution({key.var: part.var * count + step.var})

    def plain(name: str, axes: list[Range], value: Term) -> Definition:
        field = Field(f"{old.name}.{name}", value.dtype, [Span(x.start, x.extent) for x in axes])
        return Definition(field.name, old.location, (field,), tuple(axes), (value,))

    def of_each_part(name: str, axes: list[Range], op: Op, term: Term) -> Definition:
        reducer, limit = standard_reducer(op, dtype), below(in_part(key.var), key.extent)
        made = plain(name, axes, in_part(term))
        return made._replace(reduced=(step,), reducer=reducer, finish=reducer.left, limits=(limit,))

    def read(source: Definition) -> Term:
        return source.fields[0].read([x.var for x in source.axes])

    scores = plain("scores", [*rows, key], score)
    peaks = of_each_part("peaks", [*rows, part], Op.MAXIMUM, read(scores))
    peak = Substitution({part.var: quotient(key.var, count)})(read(peaks))
    # A part that is masked altogether has weights of 0.
    shift = select(make(Op.EQUAL, "bool", peak, like(-math.inf, peak)), like(0, peak), peak)
    power = make(Op.EXP, dtype, read(scores) - shift)
    weights = plain("weights", [*rows, key], cast(power, weight.dtype))
    masses = of_each_part("masses", [*rows, part], Op.ADD, cast(read(weights), dtype))
    reweighted = Rewriter(lambda term: term, lambda term: key.var in term.free)
    reweighted.replace(weight, read(weights))
    sums = of_each_part("sums", [part, *old.axes], Op.ADD, reweighted(old.values[0]))

    reducer = _rescaling(dtype)
    _, mass, total = reducer.left
    mean = select(below(0, key.extent), make(Op.DIVIDE, dtype, total, mass), total)
    rest = old._replace(
        values=(read(peaks), read(masses), read(sums)),
        reduced=(part,),
        reducer=reducer,
        finish=tuple(map(Substitution({old.reducer.left[0]: mean}), old.finish)),
    )
    return [scores, peaks, weights, masses, sums], rest


def _rescaling(dtype: str) -> Reducer:
    """Of a largest score, and a sum of weights and a weighted sum that are both relative to it."""
    left, right = (tuple(Var(f"{x}{n}", dtype=dtype) for n in range(3)) for x in "ab")
    rises, ties = (make(op, "bool", left[0], right[0]) for op in (Op.LESS, Op.EQUAL))
    gap = select(rises, left[0] - right[0], right[0] - left[0])
    scale = select(ties, const(1, dtype), make(Op.EXP, dtype, gap))
    pairs = zip(left[1:], right[1:], strict=True)
    sums = (select(rises, a, b) * scale + select(rises, b, a) for a, b in pairs)
    identity = tuple(const(x, dtype) for x in (-math.inf, 0, 0))
    combined = (select(rises, right[0], left[0]), *sums)
    return Reducer("softmax", left, right, combined, identity, Laws())


class _Reader:
    """Reads a sum's term back through the stages that it comes from."""

    def __init__(self, total: Definition, maker: Maker) -> None:
        self._total, self._maker, self._stages = total, maker, 0
        self._expand = ReadRewriter(self._written_out)

    def weight_and_score(self) -> tuple[Term, Term]:
        """The factor of the term that is a softmax, and what it is the softmax of."""
        total = self._total
        if _is_whole(total, Op.ADD) and not total.owner:
            product = unwidened(total.values[0])
            for factor in map(unwidened, product.args if product.op is Op.MULTIPLY else ()):
                score = self._score_of(self._expand(factor))
                if score is not None and score.dtype == total.values[0].dtype:
                    return factor, score
        raise ScheduleError(
            "it must be a sum of products over one axis, with a factor that is the softmax along "
            "that axis, computed in the type of the sum"
        )

    def _score_of(self, weight: Term) -> Term | None:
        weight = (
            weight.args[0] if weight.op is Op.CAST and weight.dtype in dtypes.HALVES else weight
        )
        ways = [weight.args] if weight.op is Op.DIVIDE else []
        for power, scale in (weight.args, weight.args[::-1]) if weight.op is Op.MULTIPLY else ():
            if scale.op is Op.DIVIDE and scale.args[0] is like(1, scale):
                ways.append((power, scale.args[1]))
        for power, mass in ways:
            if power.op is Op.EXP and power.args[0].op is Op.SUBTRACT:
                score, peak = power.args[0].args
                if (
                    self._term_of(mass, Op.ADD) is power
                    and self._term_of(peak, Op.MAXIMUM) is score
                ):
                    return score
        return None

    def _term_of(self, read: Term, op: Op) -> Term | None:
        """What `read` is the reduction of, if that is by `op`, and along the sum's own axis."""
        (key,) = self._total.reduced
        is_read = read.op is Op.READ and read.args[0] is TRUE and key.var not in read.free
        own = self._maker(read.attr) if is_read else None
        if own is None or not own.reducer or not _is_whole(own, op):
            return None
        if own.finish != own.reducer.left or own.reduced[0].extent is not key.extent:
            return None
        values = dict(zip((x.var for x in own.axes), read.args[1:], strict=True))
        return self._expand(Substitution(values | {own.reduced[0].var: key.var})(own.values[0]))

    def _written_out(self, read: Term) -> Term:
        own, self._stages = self._maker(read.attr), self._stages + 1
        if own is None or read.args[0] is not TRUE or self._stages > _MOST_STAGES:
            return read
        if own.reducer or own.call or own.time is not None or own.checks:
            return read
        at = Substitution(dict(zip((x.var for x in own.axes), read.args[1:], strict=True)))
        return self._expand(at(own.values[own.fields.index(read.attr)]))


def _is_whole(own: Definition, op: Op) -> bool:
    """Whether it is a plain sum or maximum of all the terms along one axis."""
    if own.reducer is None or own.targets is not None or len(own.reduced) != 1:
        return False
    (axis,), (combined, *others) = own.reduced, own.reducer.combined
    if others or combined.op is not op or not dtypes.is_float(combined.dtype):
        return False
    is_steady = all(x.is_outermost for x in axis.extent.free) and not axis.extent.reads
    return (
        {*combined.args} == {*own.reducer.left, *own.reducer.right}
        and own.reducer.identity == standard_reducer(op, combined.dtype).identity
        and (axis.start, own.condition, own.checks, own.limits) == (ZERO, TRUE, (), ())
        and is_steady
    )
