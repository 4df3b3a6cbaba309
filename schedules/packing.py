"""A contraction's tile, and the copy of an operand that is laid out for it."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..base.target import Target
from ..directives.loops import Loop
from ..directives.summary import Read
from ..scheduling.stage import Stage
from .forms import Contraction
from .graph import count_at_most
from .loops import in_squares, spread, square_side

# The rows that a packing loop reads at once. More would outnumber the ways of L1.
_STREAMS = 8
_MOST_LANES = 64
# What a step of a tile costs besides its loads and multiplications; and a tile that is masked.
_LOOP, _MASKED = 3, 1.3


class Tile(NamedTuple):
    rows: int
    columns: int
    # The terms in a slice of the reduction, or 0 for all of them.
    depth: int
    # A task covers this many tiles of rows, and this many columns.
    panels: int
    width: int


def most_rows(vectors: int, target: Target) -> int:
    """Besides the tile, the registers hold one row of B and two broadcasts of A."""
    return min((target.vector_registers - vectors - 2) // vectors, 8)


def possible_vectors(lanes: int) -> list[int]:
    return [n for n in (1, 2, 3, 4) if n * lanes <= _MOST_LANES]


def register_tile(height: float, width: float, lanes: int, target: Target) -> tuple[int, int]:
    """The rows and vectors that cover the results in the fewest instructions."""

    def instructions(tile: tuple[int, int]) -> float:
        rows, vectors = tile

        def step(used: float) -> float:
            return (used + 1) * vectors + used + _LOOP

        whole, rest = divmod(height, rows)
        panels = width // (vectors * lanes) + _MASKED * bool(width % (vectors * lanes))
        return panels * (whole * step(rows) + (step(rest) + rows if rest else 0))

    possible = possible_vectors(lanes)
    tiles = ((rows, n) for n in possible for rows in range(most_rows(n, target), 0, -1))
    return min(tiles, key=instructions)


def pack(
    packed: Stage, read: Read, form: Contraction, tile: Tile, in_slices: bool, target: Target
) -> Loop:
    """Lays the copy out in the order of the loops that read it. Returns its outermost loop."""
    across = read.indices.index(form.columns)
    depths = [next((n for n, used in enumerate(read.axes) if k in used), None) for k in form.depths]
    inner = list(dict.fromkeys(n for n in depths if n is not None))
    outer = [n for n in range(len(read.axes)) if n != across and n not in inner]
    sliced = in_slices and inner and read.indices[inner[0]] is not None

    def position(*index: Any) -> list[Any]:
        slices = [index[inner[0]] // tile.depth] if sliced else []
        terms = [index[inner[0]] % tile.depth] if sliced else [index[n] for n in inner]
        panel, lane = divmod(index[across], tile.columns)
        return [*(index[n] for n in outer), *slices, panel, *terms, lane]

    packed.layout(position)
    loops, summary = list(packed.axes), packed.summary
    tasks, rest = [loops[n] for n in outer], [loops[n] for n in inner]
    transposes = rest and form.columns not in read.contiguous and form.depths[-1] in read.contiguous
    side = square_side(summary, (rest[-1], loops[across]), target) if transposes else 0
    panel, lane = packed.split(loops[across], tile.columns)
    if side:
        tasks.append(panel)
        packed.reorder(*tasks, *rest, lane)
        in_squares(packed, rest[-1], lane, side)
    elif rest:
        band, rest[0] = packed.split(rest[0], _STREAMS)
        tasks.append(band)
        packed.reorder(*tasks, panel, *rest, lane)
    else:
        tasks.append(panel)
        packed.reorder(*tasks, lane)
    if not side:
        packed.vectorize(lane)
    return spread(packed, tasks, count_at_most(summary, loops))
