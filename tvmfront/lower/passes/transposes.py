"""Turns the gathers of an unrolled square into loads of its rows, transposed in registers.

Before:
    B[lanes(4)] = A[lanes(4) * 4]
    B[lanes(4) + 4] = A[lanes(4) * 4 + 1]
    B[lanes(4) + 8] = A[lanes(4) * 4 + 2]
    B[lanes(4) + 12] = A[lanes(4) * 4 + 3]
After:
    _1 = shuffle(A[lanes(4)], A[lanes(4) + 8], (0, 1, 4, 5))
    _2 = shuffle(A[lanes(4) + 4], A[lanes(4) + 12], (0, 1, 4, 5))
    _3 = shuffle(A[lanes(4)], A[lanes(4) + 8], (2, 3, 6, 7))
    _4 = shuffle(A[lanes(4) + 4], A[lanes(4) + 12], (2, 3, 6, 7))
    with values_first:
      B[lanes(4)] = shuffle(_1, _2, (0, 4, 2, 6))
      B[lanes(4) + 4] = shuffle(_1, _2, (1, 5, 3, 7))
      B[lanes(4) + 8] = shuffle(_3, _4, (0, 4, 2, 6))
      B[lanes(4) + 12] = shuffle(_3, _4, (1, 5, 3, 7))
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from ...analysis.algebra import ReadRewriter, substitute
from ...analysis.term import TRUE, Term, accesses, const, linear, make
from ...ast.table import Op
from ..ir import Block, Lane, Store, with_blocks
from .vectorize import strided

_SIDES = (4, 8, 16)


def transpose_in_registers(block: Block) -> Block:
    inner = (with_blocks(statement, transpose_in_registers) for statement in block)
    runs = itertools.groupby(inner, lambda x: isinstance(x, Store) and not x.atomic)
    return tuple(x for plain, run in runs for x in (_joined(tuple(run)) if plain else run))


def _joined(run: Block) -> Block:
    """The stores become one, so that they share the shuffles."""
    stores = [each for each in run if isinstance(each, Store)]
    if len(stores) < _SIDES[0]:
        return run
    places = tuple(place for store in stores for place in store.places)
    values = tuple(value for store in stores for value in store.values)
    loads = accesses([*values, *(arg for place in places for arg in place.args)])
    if not {x.attr for x in places}.isdisjoint(x.attr for x in loads):
        return run
    turned = from_rows(values)
    return (Store(places, turned),) if turned else run


def from_rows(values: Sequence[Term]) -> tuple[Term, ...] | None:
    """With each square loaded by its rows; None if they load no square."""
    columns: dict[Term, Term] = {}
    for lane, square in squares(accesses(values)):
        columns |= zip(square, transposed(rows_of(lane, square)), strict=True)
    return tuple(map(ReadRewriter(lambda x: columns.get(x, x)), values)) if columns else None


def rows_of(lane: Lane, square: Sequence[Term]) -> list[Term]:
    first = square[0]
    starts = (substitute(first.args[1], {lane: const(n)}) for n in range(lane.lanes))
    return [make(Op.LOAD, first.dtype, TRUE, x + lane, attr=first.attr) for x in starts]


def squares(loads: Sequence[Term]) -> Iterator[tuple[Lane, list[Term]]]:
    """Sets of as many gathers as they have lanes, each one element after the one before."""
    groups: dict[tuple[object, Term], dict[int, Term]] = {}
    for load in loads:
        mask, offset = load.args
        form, shift = strided(offset), linear(offset)[1]
        apart = form is None or abs(form[1]) >= load.lanes
        if mask is TRUE and load.lanes in _SIDES and apart and not offset.reads:
            groups.setdefault((load.attr, offset - shift), {})[shift] = load
    for (_, offset), found in groups.items():
        lanes = [var for var in offset.free if isinstance(var, Lane)]
        for first in sorted(found) if len(lanes) == 1 else ():
            shifts = range(first, first + lanes[0].lanes)
            if all(shift in found for shift in shifts):
                yield lanes[0], [found.pop(shift) for shift in shifts]


def transposed(rows: list[Term]) -> list[Term]:
    """Swaps blocks across the diagonal, from the largest down to single elements."""
    side = len(rows)
    step = side // 2
    while step:
        upper = tuple(side + n - step if n & step else n for n in range(side))
        lower = tuple(n + step for n in upper)
        for n in (n for n in range(side) if not n & step):
            pair = rows[n], rows[n + step]
            rows[n], rows[n + step] = (
                make(Op.SHUFFLE, pair[0].dtype, *pair, attr=order) for order in (upper, lower)
            )
        step //= 2
    return rows
