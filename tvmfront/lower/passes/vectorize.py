"""Turns vectorized loops into vector statements, and picks a way to finish each one's tail.

A tail is masked where the machine has masked loads and stores for its types. Otherwise the last
vector of a long loop is shifted back to overlap the one before, and what is left runs as scalars.

Before:
    for i in vectorized(N, lanes=8):
      B[i] = A[i] * 2.0
After:
    for i in range(N // 8):
      B[lanes(8) + i * 8] = A[lanes(8) + i * 8] * 2.0
    if N // 8 * 8 < N:
      _1 = N // 8 * 8 + lanes(8) < N
      _2 = N // 8 * 8 + lanes(8)
      B[_2, when(_1)] = A[_2, when(_1)] * 2.0
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ...analysis.algebra import (
    ReadRewriter,
    Substitution,
    below,
    both,
    conjuncts,
    greatest,
    nonneg,
    quotient,
    select,
)
from ...analysis.definition import Check
from ...analysis.term import (
    BORDERS,
    FALSE,
    TRUE,
    ZERO,
    Term,
    Var,
    accesses,
    from_linear,
    linear,
    make,
    walk,
)
from ...ast.table import Op
from ...base.target import Target
from ..ir import (
    Block,
    For,
    If,
    Lane,
    Statement,
    Store,
    all_terms,
    rewrite_terms,
    statements,
    transform,
)

# The widest stride at which whole vectors and shuffles beat going lane by lane.
MOST_CHANNELS = 8


def vectorize(block: Block, target: Target) -> Block:
    # Copies of one loop share their lanes, so that their terms can be compared.
    lane = functools.cache(Lane)
    # They also have most of their terms in common.
    replacing = functools.cache(lambda var, value: Substitution({var: value}))

    def rule(statement: Statement) -> Sequence[Statement]:
        if isinstance(statement, For) and statement.kind == "vectorize":
            lanes = [lane(count) for count in _pieces(statement.lanes, target)]
            return _Vectorizer(statement, lanes, target, replacing).code()
        return (statement,)

    return transform(block, rule)


def strided(offset: Term) -> tuple[Term, int] | None:
    """`(base, stride)` if the offsets of a vector's lanes are evenly spaced by a constant."""
    if offset.lanes == 1:
        return None
    coefficients, constant = linear(offset)
    vectors = [atom for atom in coefficients if atom.lanes > 1]
    if len(vectors) != 1 or not isinstance(vectors[0], Lane):
        return None
    stride = coefficients.pop(vectors[0])
    return from_linear(coefficients, constant), stride


def is_interleaved(access: Term) -> bool:
    """Whether all its lanes are on or off together, and they are a few elements apart."""
    form = strided(access.args[1])
    return form is not None and 1 < abs(form[1]) <= MOST_CHANNELS and access.args[0].lanes == 1


def _is_contiguous(access: Term) -> bool:
    vectors = [(x, k) for x, k in linear(access.args[1])[0].items() if x.lanes > 1]
    return len(vectors) == 1 and isinstance(vectors[0][0], Lane) and vectors[0][1] == 1


def _reads_what_it_writes(block: Block) -> bool:
    """If so, as when an output reuses an input's memory, no element may be computed twice."""
    stores = [each for each in statements(block) if isinstance(each, Store)]
    read = accesses([value for store in stores for value in store.values])
    written = {(place.attr, place.args[1]) for store in stores for place in store.places}
    return not written.isdisjoint((load.attr, load.args[1]) for load in read)


def _pieces(lanes: int, target: Target) -> list[int]:
    """Powers of two where a vector is several registers. LLVM keeps one of three in memory."""
    if lanes % (target.vector_bytes // 8) or lanes <= target.vector_bytes // 4:
        return [lanes]
    return [1 << bit for bit in reversed(range(lanes.bit_length())) if lanes >> bit & 1]


class _Vectorizer:
    def __init__(
        self,
        loop: For,
        lanes: Sequence[Lane],
        target: Target,
        replacing: Callable[[Var, Term], Substitution],
    ) -> None:
        self._loop, self._lanes, self._target, self._replacing = loop, lanes, target, replacing

    def code(self) -> Block:
        loop, lanes = self._loop, self._loop.lanes
        start, stop = loop.window or (ZERO, loop.extent)
        if loop.window is None and loop.var.high < lanes:
            whole = below(lanes - 1, stop)
            if whole is not TRUE and (masked := self._masked(ZERO, stop)):
                return masked
            full = self._vector(ZERO)
            if full is None:
                return self._scalar(start, stop)
            return full if whole is TRUE else (If(whole, full, self._scalar(start, stop)),)

        count = quotient(greatest(stop - start, 0), lanes)
        step = Var(loop.var.name, (0, count.high - 1))
        full = self._vector(start + step * lanes)
        if full is None:
            return self._scalar(start, stop)
        done = start + count * lanes
        may_repeat = not loop.border and not _reads_what_it_writes(loop.body)
        # Under a mask, interleaved elements are loaded one by one.
        shuffles = may_repeat and any(map(is_interleaved, accesses(all_terms(full))))
        tail = None if shuffles else self._masked(done, stop)
        if tail is None:
            tail = self._scalar(done, stop)
            shifted = self._vector(stop - lanes) if may_repeat else None
            if shifted and self._gathers(shifted) <= self._gathers(full):
                tail = (If(below(done, stop), (If(nonneg(stop - lanes - start), shifted, tail),)),)
        return (For(step, count, full), *tail)

    def _scalar(self, start: Term, stop: Term) -> Block:
        return (self._loop._replace(kind="serial", lanes=1, window=(start, stop)),)

    def _masked(self, start: Term, stop: Term) -> Block | None:
        if below(start, stop) is FALSE:
            return ()
        body = self._vector(start, stop)
        return body and (If(below(start, stop), body),)

    def _vector(self, base: Term, stop: Term | None = None) -> Block | None:
        """The body for the lanes from `base` up to `stop`; None if scalar code would be better."""
        body: Block = ()
        for lane in self._lanes:
            index = base + lane
            mask = TRUE if stop is None else below(index, stop)
            piece = rewrite_terms(self._loop.body, self._replacing(self._loop.var, index))
            if mask is not FALSE:
                body += _under_mask(piece, mask, TRUE if self._loop.overrun_is_unused else mask)
            base += lane.lanes
        for statement in statements(body):
            if isinstance(statement, Store):
                masked = [place for place in statement.places if place.args[0].lanes > 1]
                # In a ring of one element, every lane has the same place.
                shared = any(place.args[1].lanes == 1 for place in statement.places)
                if statement.atomic or shared or not all(map(self._can_mask, masked)):
                    return None
        if stop is not None or self._loop.border:
            for load in accesses(all_terms(body)):
                mask, offset = load.args
                if mask.lanes > 1 and _is_contiguous(load) and not self._can_mask(load):
                    return None
                clamps = (t for t in walk([offset]) if t.op in (Op.LEAST, Op.GREATEST, *BORDERS))
                if self._loop.border and any(t.lanes > 1 and not t.reads for t in clamps):
                    return None
        return body

    def _can_mask(self, access: Term) -> bool:
        return _is_contiguous(access) and self._target._masks(access.dtype)

    def _gathers(self, block: Block) -> int:
        return sum(
            x.args[1].lanes > 1 and not _is_contiguous(x) for x in accesses(all_terms(block))
        )


def _under_mask(block: Block, mask: Term, blend: Term) -> Block:
    """`block` acting only on the lanes of `mask`. Some lane of the loop's whole vector is on.

    Accumulators stay in registers by being stored whole; `blend` picks the lanes that change.
    """

    def masked_load(load: Term) -> Term:
        if load.args[1].lanes == 1 and load.args[0].lanes == 1:
            return load
        if load.attr.accumulator and _is_contiguous(load):
            return load
        return load.attr.at(load.args[1], both(mask, load.args[0]))  # type: ignore[no-any-return]

    masked = ReadRewriter(masked_load) if mask is not TRUE else lambda term: term
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, If):
            parts = conjuncts(masked(statement.condition))
            uniform = both(*(part for part in parts if part.lanes == 1))
            narrowed = both(mask, *(part for part in parts if part.lanes > 1))
            body = _under_mask(statement.body, narrowed, blend if narrowed is mask else narrowed)
            if narrowed is not mask:
                body = (If(make(Op.ANY, "bool", narrowed), body),)
            result.append(If(uniform, body))
        elif isinstance(statement, Store):
            places, values = (
                tuple(map(masked, statement.places)),
                tuple(map(masked, statement.values)),
            )
            if places[0].attr.accumulator:
                values = tuple(
                    select(blend, new, old) for new, old in zip(values, places, strict=True)
                )
            result.append(Store(places, values, statement.atomic))
        else:
            assert isinstance(statement, Check)
            check = statement.rewritten(masked)
            result.append(check._replace(failed=both(mask, check.failed)))
    return tuple(result)
