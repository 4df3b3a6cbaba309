"""Checks that the loops given to `tensorize` are a tile that Hopper's warpgroups can multiply."""

from __future__ import annotations

from ..analysis.algebra import substitute
from ..analysis.definition import Definition
from ..analysis.term import ONE, ZERO
from ..base import dtypes
from ..base.errors import listing
from ..base.target import Target
from ..directives.loops import BLOCKS
from ..directives.micro_kernels import WGMMA
from .matching import require_plain_loops
from .nest import Nest
from .tensorizing import WarpgroupTile, computed_text, refusal

# A warpgroup's threads and rows, and the terms in a slice: a swizzled row of 128 bytes.
THREADS, ROWS, DEPTH = 128, 64, 64
_MOST_ROWS, _MOST_COLUMNS, MOST_AXES = 128, 256, 5
_MOST_STAGES = 6
# Each warp passes its 16 rows of results through shared memory, a few columns at a time.
RESULT_COLUMNS = 32
_MBARRIER_BYTES = 128


def match(nest: Nest, written: Definition, target: Target) -> WarpgroupTile:
    """`written` is the stage's definition in terms of its own axes."""
    require_plain_loops(nest)
    stage, depth = nest.stage, nest.tensorized_depth
    outside, loops = nest.loops[:depth], nest.loops[depth:]
    if nest.role != "kernel" or any(
        x.reduces or x.extent.reads or x.kind not in (*BLOCKS, "serial") for x in outside
    ):
        raise refusal(
            stage,
            "a whole block does the work, with the whole reduction; so the stage must be at root, "
            "and its outer loops over axes, and either serial or bound to blocks",
        )
    inside = zip(stage.order[depth:], loops, strict=True)
    sides = [(x, stage.axes.index(own._roots[0])) for own, x in inside if not x.reduces]
    if (len(loops), len(sides), len(written.reduced)) != (3, 2, 1) or any(
        x.full.high > most for (x, _), most in zip(sides, (_MOST_ROWS, _MOST_COLUMNS), strict=True)
    ):
        raise refusal(
            stage,
            f"{WGMMA} takes a loop of up to {_MOST_ROWS} rows, one of up to {_MOST_COLUMNS} "
            f"columns and a whole reduction, and these have ({listing(x.full for x in loops)})",
        )
    (rows, down), (columns, across) = sides
    _, first, count = written.reduced[0]
    own = {x.var for x in loops}
    is_box = down != across and len(written.axes) <= MOST_AXES and not written.limits
    for loop, dim in sides:
        step = nest.indices[dim] - substitute(nest.indices[dim], {loop.var: ZERO})
        is_box &= (step is loop.var or loop.full is ONE) and not loop.spatial_guards
        is_box &= own.isdisjoint(loop.spatial_extent.free)
    bounds = first, count, *(x.extent for x in written.axes)
    is_box &= not any(x.reads or not all(var.is_outermost for var in x.free) for x in bounds)
    if not is_box or any(x.start is not ZERO for x in written.axes):
        raise refusal(
            stage,
            f"its tile must be adjacent rows and columns of a stage with up to {MOST_AXES} axes, "
            "and every element must have the same terms",
        )
    i, j = written.axes[down].var, written.axes[across].var
    operands = sorted(written.factors(), key=lambda x: (j in x.free, i not in x.free))
    if not (
        len(written.fields) == 1
        and [x.dtype for x in operands] in ([x] * 2 for x in dtypes.HALVES)
        and j not in operands[0].free
        and i not in operands[1].free
    ):
        raise refusal(
            stage,
            f"{WGMMA} sums products of float16 or bfloat16, one for each row by one for each "
            f"column, in float32; these loops compute {computed_text(written)}",
        )
    height, width = (-(-max(x.full.high, 1) // ROWS) * ROWS for x in (rows, columns))
    stages = stages_that_fit(height, width, target)
    tile = WarpgroupTile(
        (rows, columns), (down, across), (height, width), stages, written, operands
    )
    if stages < 2 or threads_of(height) > min(target.max_threads, target.max_block[0]):
        raise refusal(stage, "the target allows a block too few threads, or too little memory")
    return tile


def threads_of(height: int) -> int:
    """One warpgroup loads the operands, and the others multiply them."""
    return (1 + height // ROWS) * THREADS


def stages_that_fit(height: int, width: int, target: Target) -> int:
    room = target.shared_bytes - height * RESULT_COLUMNS * 4 - _MBARRIER_BYTES
    return min(room // ((height + width) * DEPTH * 2), _MOST_STAGES)
