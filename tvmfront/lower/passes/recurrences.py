"""Runs a scan along memory, with a lane for each row, in squares that turn in registers.

The steps that the next square needs stay in registers too.

Before:
    for t in range(N):
      B[t + M * lanes(4) + 1] = B[t + M * lanes(4)] * 0.5
After:
    if N >= 4:
      B.last = allocate(float32, [4], accumulator=True)
      B.last[lanes(4)] = B[M * lanes(4)]
      for t in range(N // 4):
        _1 = B.last[lanes(4)] * 0.5
        _2 = shuffle(_1, _1 * 0.5 * 0.5, (0, 1, 4, 5))
        _3 = _1 * 0.5 * 0.5 * 0.5
        _4 = shuffle(_1 * 0.5, _3, (0, 1, 4, 5))
        _5 = shuffle(_1, _1 * 0.5 * 0.5, (2, 3, 6, 7))
        _6 = shuffle(_1 * 0.5, _3, (2, 3, 6, 7))
        with values_first:
          B[lanes(4) + t * 4 + 1] = shuffle(_2, _4, (0, 4, 2, 6))
          B[M + lanes(4) + t * 4 + 1] = shuffle(_2, _4, (1, 5, 3, 7))
          B[M * 2 + lanes(4) + t * 4 + 1] = shuffle(_5, _6, (0, 4, 2, 6))
          B[M * 3 + lanes(4) + t * 4 + 1] = shuffle(_5, _6, (1, 5, 3, 7))
          B.last[lanes(4)] = _3
      free(B.last)
    for t in range(N)[N // 4 * 4:N]:
      B[t + M * lanes(4) + 1] = B[t + M * lanes(4)] * 0.5
"""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import ReadRewriter, Substitution, below, greatest, quotient
from ...analysis.term import TRUE, ZERO, Term, Var, accesses, const, linear
from ..ir import Allocate, Block, Buffer, For, If, Lane, Statement, Store, scoped, transform
from .transposes import from_rows, rows_of, squares, transposed

# A square has at least as many steps, so what lies this far back is in the lane's own row.
_FARTHEST_STEP = 4
_MOST_CHANNELS = 4


def scan_in_squares(block: Block) -> Block:
    def rule(statement: Statement) -> Sequence[Statement]:
        return (isinstance(statement, For) and _in_squares(statement)) or (statement,)

    return transform(block, rule)


def _in_squares(loop: For) -> Block | None:
    stores = [x for x in loop.body if isinstance(x, Store) and not x.atomic]
    if len(stores) < len(loop.body) or (earlier := _earlier_steps(stores, loop.var)) is None:
        return None
    start, stop = loop.window or (ZERO, loop.extent)
    side = stores[0].places[0].lanes
    count = quotient(greatest(stop - start, 0), side)
    square = Var(loop.var.name, (0, count.high - 1))

    def at(step: Term) -> Substitution:
        return Substitution({loop.var: step})

    first = start + square * side
    buffers = [Buffer(f"{x.attr.name}.last", x.dtype, accumulator=True) for x in earlier]
    lane = Lane(side)
    kept = tuple(x.at(lane) for x in buffers)
    known, stored = dict(zip(map(at(first), earlier), kept, strict=True)), list[Term]()

    def forwarded(load: Term) -> Term:
        return known.get(load, load)

    for step in (at(first + n) for n in range(side)):
        for store in stores:
            forward = ReadRewriter(forwarded)
            values = [forward(step(value)) for value in store.values]
            stored += (places := list(map(step, store.places)))
            known |= zip(places, values, strict=True)
    by_row: dict[Term, Term] = {}
    for rows, columns in squares(stored):
        turned = transposed([known[place] for place in columns])
        by_row |= zip(rows_of(rows, columns), turned, strict=True)
    if len(by_row) < len(stored):
        return None
    values = [*by_row.values(), *(known[x] for x in map(at(first + side), earlier))]
    body = Store((*by_row, *kept), from_rows(values) or tuple(values))
    code = Store(kept, tuple(map(at(start), earlier))), For(square, count, (body,))
    code_with_state = scoped([Allocate(x, (const(side),)) for x in buffers], code)
    return If(below(0, count), code_with_state), loop._replace(window=(start + count * side, stop))


def _earlier_steps(stores: Sequence[Store], time: Var) -> list[Term] | None:
    """Its places as they were in earlier steps, from the last back to the first that it reads.

    None unless it is a scan that moves along memory, and in which each lane keeps to its own row.
    """
    places = [place for store in stores for place in store.places]
    for place in places:
        mask, offset = place.args
        pace = linear(offset)[0].get(time, 0)
        is_steady = 0 < pace <= _MOST_CHANNELS and time not in (offset - time * pace).free
        if mask is not TRUE or not is_steady or offset.reads or place.lanes != places[0].lanes:
            return None
    if not places or places[0].lanes < _FARTHEST_STEP or len(places) > 2 * _MOST_CHANNELS:
        return None
    written = {place.attr for place in places}
    read = {x for x in accesses(x for store in stores for x in store.values) if x.attr in written}
    earlier: list[Term] = []
    for back in range(1, _FARTHEST_STEP + 1):
        earlier += map(Substitution({time: time - back}), places)
        if read and read.issubset(earlier):
            return earlier
    return None
