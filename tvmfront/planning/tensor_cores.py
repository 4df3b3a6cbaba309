"""Checks that the loops given to `tensorize` are a tile that CUDA's tensor cores can multiply."""

from __future__ import annotations

import math

from ..analysis.term import ONE, TRUE
from ..base.errors import listing
from ..base.target import Target
from ..directives.loops import BOUND, THREADS
from ..directives.micro_kernels import WMMA
from .matching import require_plain_loops
from .nest import Nest
from .tensorizing import TensorCoreTile, computed_text, refusal

WMMA_SIDE, WARP = 16, 32
# More would not stay in registers.
_MOST_FRAGMENTS = 16


def match(nest: Nest, target: Target) -> TensorCoreTile:
    require_plain_loops(nest)
    depth = nest.tensorized_depth
    own, loops = nest.definition, nest.loops[depth:]
    kinds = {loop.kind for loop in nest.loops}
    if nest.role == "private" or THREADS[0] in kinds or nest.reduces_across_threads:
        raise refusal(
            nest.stage,
            f"a warp does the work, as {THREADS[0]}; so the stage's other axes must be bound to "
            "blocks, threadIdx.y and threadIdx.z",
        )
    spatial, reduced = ([x for x in loops if x.reduces == kind] for kind in (False, True))
    inner = {loop.var for loop in loops}
    if (len(spatial), len(reduced)) != (2, 1) or any(x.full.high > WMMA_SIDE for x in loops):
        raise refusal(
            nest.stage,
            f"{WMMA} takes loops of {WMMA_SIDE} over two axes and a reduction, and these have "
            f"({listing(x.full for x in loops)})",
        )
    if any(x.guards or x.extent.free & inner or x.extent.reads for x in loops):
        raise refusal(nest.stage, "which terms count differs from one element of a tile to another")
    if own.checks or own.condition is not TRUE:
        raise refusal(nest.stage, "data decides which terms count, or where they are")
    operands = list(own.factors())
    rows, columns = spatial
    operands.sort(key=lambda x: (columns.var in x.free, rows.var not in x.free))
    if not (
        len(own.fields) == 1
        and [x.dtype for x in operands] in ([x] * 2 for x in target.tensor_core_types)
        and columns.var not in operands[0].free
        and rows.var not in operands[1].free
    ):
        raise refusal(
            nest.stage,
            f"{WMMA} sums products of {' or '.join(target.tensor_core_types)}, one for each row by "
            f"one for each column, in float32; these loops compute {computed_text(own)}",
        )
    (total,) = nest.accumulators[:1]
    held = [x for x in nest.loops[total:depth] if not x.reduces and x.kind not in BOUND]
    if (
        len(nest.accumulators) > 1
        or any(x.kind != "unroll" and x.full is not ONE for x in held)
        or math.prod(x.var.high + 1 for x in held) > _MOST_FRAGMENTS
    ):
        raise refusal(
            nest.stage,
            f"a warp keeps at most {_MOST_FRAGMENTS} tiles for the whole reduction, so any loops "
            "over them must be unrolled, and accumulate_at must be outside the reduction's loops",
        )
    return TensorCoreTile(rows, columns, reduced[0], *operands)
