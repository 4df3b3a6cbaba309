"""A pipelined loop fills shared memory some iterations ahead, on CUDA by asynchronous copies."""

from __future__ import annotations

from collections.abc import Sequence

from .. import dtypes
from ..analysis.algebra import Substitution, below, greatest, nonneg
from ..analysis.term import TRUE, Term, Var, const
from ..target import Target
from .ir import Barrier, Block, Call, For, If, Statement, Store, Together, rewrite_terms, transform

_COPIED_BYTES = (4, 8, 16)


def pipelined(loop: For, fill: Block, stages: int, barrier: Barrier, target: Target) -> For:
    """`fill` makes what the same iteration of `loop` reads, in one of `stages` slots.

    One barrier is enough: it shows the oldest slot to be full, and the one before to be free.
    """
    ahead, step = stages - 1, Var(loop.var.name, (0, loop.var.high + stages - 1))
    step.order = loop.var.order
    filling = If(below(step, loop.extent), rewrite_terms(fill, Substitution({loop.var: step})))
    using = If(
        nonneg(step - ahead), rewrite_terms(loop.body, Substitution({loop.var: step - ahead}))
    )
    body: Block = (barrier, filling, using)
    if target._copies_asynchronously:
        wait, commit = Call("wait_for_copies", (), (const(ahead - 1),)), Call("commit_copies")
        body = (Together((wait,)), barrier, filling, Together((commit,)), using)
    return For(step, greatest(loop.extent, 0) + ahead, body, loop.kind)


def copy_asynchronously(block: Block, target: Target) -> Block:
    def whole_vector(loop: Statement) -> Sequence[Statement]:
        if isinstance(loop, For) and loop.kind == "vectorize" and loop.extent.op == "const":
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
    if not place.attr.pipelined or value.op != "load" or value.attr.scope != "global":
        return None
    starts: list[Term] = []
    for end in place, value:
        start = end.args[1] - lane if lane else end.args[1]
        if end.args[0] is not TRUE or lane in start.free:
            return None
        starts.append(end.attr.at(start))
    size = elements * dtypes.itemsize(place.dtype)
    return Call(f"start_copy{size}", tuple(starts)) if size in _COPIED_BYTES else None
