"""Makes the copies that fill a pipeline asynchronous, on CUDA.

Before:
    S = allocate(float32, [4], scope="shared", pipelined=True)
    for i in vectorized(4, lanes=4):
      S[i] = A[i]
After:
    S = allocate(float32, [4], scope="shared", pipelined=True)
    start_copy16(address(S[0]), address(A[0]))
"""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.term import TRUE, Term, Var
from ...ast.table import Op
from ...base import dtypes
from ...base.target import Target
from ..ir import Block, Call, For, Statement, Store, transform

_COPIED_BYTES = (4, 8, 16)


def copy_asynchronously(block: Block, target: Target) -> Block:
    def whole_vector(loop: Statement) -> Sequence[Statement]:
        if isinstance(loop, For) and loop.kind == "vectorize" and loop.extent.op is Op.CONST:
            if len(loop.body) == 1 and loop.window is None:
                return (_copy(loop.body[0], loop.var, loop.extent.attr) or loop,)
        return (loop,)

    if not target._copies_asynchronously:
        return block
    return transform(transform(block, whole_vector), lambda x: (_copy(x, None, 1) or x,))


def _copy(store: Statement, lane: Var | None, elements: int) -> Call | None:
    if not isinstance(store, Store) or len(store.places) != 1:
        return None
    (place,), (value,) = store.places, store.values
    if not place.attr.pipelined or value.op is not Op.LOAD or value.attr.scope != "global":
        return None
    starts: list[Term] = []
    for end in place, value:
        start = end.args[1] - lane if lane else end.args[1]
        if end.args[0] is not TRUE or lane in start.free:
            return None
        starts.append(end.attr.at(start))
    size = elements * dtypes.itemsize(place.dtype)
    return Call(f"start_copy{size}", tuple(starts)) if size in _COPIED_BYTES else None
