"""An operand of wgmma as TMA sees it: its own array if TMA can read that, and otherwise a copy.

TMA needs an array and its rows to start at multiples of 16 bytes, which only the call can tell.
"""

from __future__ import annotations

from ...analysis.algebra import (
    ReadRewriter,
    Substitution,
    below,
    both,
    ceil_quotient,
    either,
    greatest,
    modulo,
    product,
    select,
    substitute,
)
from ...analysis.bounds import Range
from ...analysis.definition import Span
from ...analysis.term import TRUE, ZERO, Term, accesses, const, make
from ...ast.table import Op
from ...planning.nest import Nest
from ...planning.plan import Plan
from ...planning.tensorizing import WarpgroupTile
from ...planning.warpgroups import DEPTH
from ..ir import Allocate, Block, Buffer, If, Store
from . import hopper
from .flat_grids import flat_grid
from .frame import dense_strides
from .memory import Buffers, flat_offset

SWIZZLE = 2 * DEPTH
# The elements in 16 bytes.
_PIECE = 8
_MOST_DIMENSIONS = 5


class TmaOperand:
    def __init__(
        self, nest: Nest, tile: WarpgroupTile, side: int, plan: Plan, memory: Buffers
    ) -> None:
        """`side` is 0 for the left one, and 1 for the right."""
        written, value = tile.written, tile.operands[side]
        own, terms = written.axes[tile.dims[side]], written.reduced[0]
        firsts = (substitute(x, {loop.var: ZERO for loop in tile.loops}) for x in nest.indices)
        at_corner = {each.var: x for each, x in zip(written.axes, firsts, strict=True)}
        is_aligned = modulo(at_corner[own.var], _PIECE) is ZERO

        address = None
        if _lies_whole(value, own, terms, plan, memory) and (
            is_aligned or value.args[-1] is terms.var
        ):
            indices, extents = list(value.args[1:]), plan.storage(value.attr).shape
            address = make(Op.ADDRESS, "int64", attr=memory.buffer(value.attr))
        else:
            lasts = (x.args[-1].free for x in accesses([value]) if len(x.args) > 1)
            runs_along_side = is_aligned and any(own.var in x for x in lasts)
            batches = [x for x in written.axes if x.var in value.free and x is not own]
            axes = [*batches, *((terms, own) if runs_along_side else (own, terms))]
            indices, extents = [x.var for x in axes], [x.extent for x in axes]
        self._term_dim, side_dim = indices.index(terms.var), indices.index(own.var)
        # Whether the rows of its slices run along the terms.
        self.along_depth = self._term_dim > side_dim
        self._corner = [substitute(x, at_corner | {terms.var: ZERO}) for x in indices]

        # Rows are padded with zeros, and so is an array that would be empty.
        shape = [greatest(extent, 1) for extent in extents]
        shape[-1] = ceil_quotient(shape[-1], _PIECE) * _PIECE
        ranges = [Span(ZERO, extent).loop("i") for extent in shape]
        positions: list[Term] = [each.var for each in ranges]
        if address is None:
            needs_copy = TRUE
            starts = zip(axes, positions, strict=True)
            value = Substitution({x.var: x.start + position for x, position in starts})(value)
        else:
            offset = make(Op.BITWISE_AND, "int64", address, const(hopper.PIECE_BYTES - 1))
            needs_copy = either(below(0, offset), *map(below, extents, shape))
            value = value.attr.read(positions)
        inside = both(*map(below, positions, extents))
        masked = ReadRewriter(lambda x: x.attr.read(x.args[1:], both(inside, x.args[0])))
        copy = Buffer("operand", value.dtype, scope="global")
        padded = select(inside, masked(value), const(0, value.dtype))
        fill = Store((copy.at(flat_offset(positions, dense_strides(shape))),), (padded,))

        copied = make(Op.ADDRESS, "int64", attr=copy)
        address = copied if address is None else select(needs_copy, copied, address)
        box = [1] * len(shape)
        box[self._term_dim], box[side_dim] = DEPTH, tile.shape[side] if self.along_depth else DEPTH
        self._map = hopper.TensorMap.of(address, shape, box, value.dtype, SWIZZLE)
        room = Allocate(copy, (select(needs_copy, product(shape), ZERO),))
        # The host's part.
        self.allocations = room, self._map.allocation
        copying = flat_grid(nest.stage.name, ranges, fill, plan.target)
        self.preparation = If(needs_copy, copying), self._map.fill

    def load(self, tile: hopper.Tile, first_term: Term, done: Term) -> Block:
        corner = list(self._corner)
        corner[self._term_dim] = first_term
        return self._map.load(tile, corner, done)


def _lies_whole(value: Term, own: Range, terms: Range, plan: Plan, memory: Buffers) -> bool:
    """Whether it is an array as it lies, along whose rows one of the two axes runs."""
    if value.op is not Op.READ or value.args[0] is not TRUE or value.attr in memory.direct:
        return False
    indices, storage, pair = value.args[1:], plan.storage(value.attr), {own.var, terms.var}
    moving = [x for x in indices if not pair.isdisjoint(x.free)]
    return (
        (len(moving), set(moving)) == (2, pair)
        and indices[-1] in pair
        and len(indices) <= _MOST_DIMENSIONS
        and not any(x.reads for x in indices)
        and storage.layout is None
        and all(x is ZERO for x in (terms.start, *storage.origin))
        # Past the last term, TMA must find the edge of the array.
        and storage.shape[indices.index(terms.var)] is terms.extent
    )
