"""A small scatter's totals, of which each block keeps its own in shared memory until it ends."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...analysis.algebra import below, bits_as, modulo, negate, quotient
from ...analysis.term import Term, Var, const, make
from ...ast.table import Op
from ...base import dtypes
from ...base.target import Target
from ...directives.loops import BLOCKS
from ...planning.nest import Nest
from ..ir import Allocate, Block, Buffer, For, Grid, If, Store, Synchronize, scoped
from .frame import dense_strides
from .memory import flat_offset
from .nests import Element, atomic_operation
from .thread_totals import flat_thread

# With fewer updates for each cell, starting and merging the copies would cost more than they save.
_UPDATES_A_CELL = 2


def suit_blocks(nest: Nest, dtype: str, target: Target) -> bool:
    """Whether the scatter gains by them, if its totals are of this type."""
    shape = [span.extent for span in nest.definition.fields[0].domain]
    if any(extent.op is not Op.CONST for extent in shape):
        return False
    cells, item = math.prod(extent.attr for extent in shape), dtypes.itemsize(dtype)
    updates = math.prod(x.var.high + 1 for x in nest.loops if x.kind not in BLOCKS)
    # In Vulkan, wide atomics on shared memory are a feature apart.
    if target.kind == "vulkan" and item == 8:
        return False
    return 0 < 2 * cells * item <= target.shared_bytes and updates >= _UPDATES_A_CELL * cells


class BlockTotals:
    def __init__(self, nest: Nest, total: Element, identity: Term) -> None:
        """`total` gives an element of the launch's totals, which start as `identity`."""
        (field,), self._reducer = nest.definition.fields, nest.definition.reducer
        self._shape = [span.extent for span in field.domain]
        self._total, self._identity = total, identity
        self._own = Buffer(f"{field.name}.block", identity.dtype, scope="shared")

    def element(self, indices: Sequence[Term]) -> Term:
        return self._own.at(flat_offset(indices, dense_strides(self._shape)))

    def around(self, grid: Grid) -> Grid:
        assert self._reducer is not None
        cells = math.prod(extent.attr for extent in self._shape)
        thread, threads = flat_thread(grid.threads)
        turn = Var("turn", (0, -(-cells // threads) - 1))
        cell = turn * threads + thread

        def for_each_cell(*body: If | Store) -> Block:
            return (For(turn, const(turn.high + 1), (If(below(cell, cells), body),)),)

        own, state = self._own.at(cell), self._reducer.left[0].dtype
        steps = zip(dense_strides(self._shape), self._shape, strict=True)
        place = self._total([modulo(quotient(cell, stride), extent) for stride, extent in steps])
        value = bits_as(own, state) if dtypes.is_float(state) else own
        merge = Store((place,), (value,), atomic_operation(self._reducer))
        is_used = negate(make(Op.EQUAL, "bool", own, self._identity))
        body = (
            *for_each_cell(Store((own,), (self._identity,))),
            Synchronize(),
            *grid.body,
            Synchronize(),
            *for_each_cell(If(is_used, (merge,))),
        )
        return grid._replace(body=scoped([Allocate(self._own, (const(cells),))], body))
