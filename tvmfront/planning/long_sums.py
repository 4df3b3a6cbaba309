"""Finds where a long sum of floats must carry its total on, so that its error does not grow.

A float32 total that has taken a million terms rounds most of the next one away. So an accumulator
takes only a few terms before it is added to a second one, and keeps what that addition lost.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..analysis.definition import Definition
from ..analysis.term import ONE
from ..ast.table import Op
from ..base import dtypes
from ..directives.loops import BLOCKS, THREADS
from .levels import PlannedLoop

# As in NumPy's pairwise sum.
_TERMS_IN_A_ROW = 16
_LARGEST_EXTRA_TILE = 4096


def carrying_loops(
    definition: Definition, loops: Sequence[PlannedLoop], accumulator: int, stop: int
) -> dict[int, int]:
    """For each loop that carries, by its depth, after how many of its iterations it does.

    The accumulator is outside `loops[accumulator]`, and takes the terms of the loops up to `stop`.
    """
    if not _is_float_sum(definition) or _is_tiled_contraction(definition, loops):
        return {}
    counts = {n: _count(loops[n]) for n in range(accumulator, stop) if _takes_turns(loops[n])}
    if math.prod(counts.values()) <= 4 * _TERMS_IN_A_ROW:
        return {}
    periods, inside = {}, 1
    for depth, count in reversed(counts.items()):
        period = max(_TERMS_IN_A_ROW // inside, 1)
        if count > period:
            periods[depth] = period
        inside *= max(count, 1)
    return periods


def needs_outer_accumulator(
    definition: Definition, loops: Sequence[PlannedLoop], first: int, inner: int
) -> bool:
    """Whether a small tile of results would otherwise take a long sum in memory."""
    tile = math.prod(x.full.high for x in loops[first:] if not x.reduces)
    return tile <= _LARGEST_EXTRA_TILE and bool(carrying_loops(definition, loops, first, inner))


def _is_float_sum(definition: Definition) -> bool:
    reducer = definition.reducer
    if reducer is None or reducer.laws.in_order or definition.targets is not None:
        return False
    return all(
        dtypes.is_float(left.dtype) and total.op is Op.ADD and {*total.args} == {left, right}
        for total, left, right in zip(reducer.combined, reducer.left, reducer.right, strict=True)
    )


def _is_tiled_contraction(definition: Definition, loops: Sequence[PlannedLoop]) -> bool:
    """It has no registers to spare, and rounds as a BLAS library's matrix product does."""
    first = next((n for n, loop in enumerate(loops) if loop.reduces), len(loops))
    tile = {x.var for x in loops[first:] if not x.reduces and x.full is not ONE}
    (term, *_) = definition.values
    while term.op is Op.CAST:
        (term,) = term.args
    if term.op not in (Op.MULTIPLY, Op.DOT):
        return False
    left, right = (tile & factor.free for factor in term.args)
    return bool(left - right and right - left)


def _takes_turns(loop: PlannedLoop) -> bool:
    return loop.reduces and loop.kind not in ("vectorize", *BLOCKS, *THREADS)


def _count(loop: PlannedLoop) -> int:
    return min(loop.var.high + 1, loop.extent.high)
