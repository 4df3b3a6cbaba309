"""Large products on Hopper: a block for each multiprocessor, which takes tile after tile."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...costs.warpgroups import product_cycles
from ...directives.loops import Loop
from ...directives.micro_kernels import WGMMA
from ...planning.warpgroups import DEPTH, MOST_AXES, ROWS, stages_that_fit, threads_of
from ...scheduling.stage import Stage
from ..graph import count
from .threads import Setting

_TILES = ((128, 256), (128, 128), (64, 256), (128, 64), (64, 128))
# With fewer, so many multiprocessors would idle that smaller tiles and a shared reduction win.
_FEWEST_TILES = 64
_FEWEST_STAGES = 3
_UNKNOWN_LENGTH = 4096


def on_warpgroups(
    setting: Setting, named: Stage, stage: Stage, sides: Sequence[Loop], depths: Sequence[Loop]
) -> bool:
    """Schedules a product that suits tensor cores, unless it is too small or too irregular."""
    target, summary = setting.target, setting.model.summary(stage)

    def length(*axes: Loop) -> float:
        known = (count(summary, [axis]) for axis in axes)
        return math.prod(_UNKNOWN_LENGTH if math.isinf(n) else n for n in known)

    others = [axis for axis in stage.axes if axis not in sides]

    def tiles(shape: tuple[int, int]) -> float:
        along = (math.ceil(length(axis) / n) for axis, n in zip(sides, shape, strict=True))
        return length(*others) * math.prod(along)

    shapes = [
        (height, width)
        for height, width in _TILES
        if stages_that_fit(height, width, target) >= _FEWEST_STAGES
        and threads_of(height) <= min(target.max_threads, target.max_block[0])
    ]
    # TMA would need such an operand, as a convolution has, to be written out in full.
    slides = any(len(used) > 1 for x in summary.reads if depths[0] in x.uses for used in x.axes)
    inner = [setting.schedule[x.stage].summary.inner for x in summary.reads if x.stage]
    if (
        not (target._is_hopper and shapes and len(depths) == 1 and len(stage.axes) <= MOST_AXES)
        or any([slides, summary.inner, *inner])
        or min(map(length, sides)) < ROWS
        or length(*depths) < DEPTH
    ):
        return False
    is_large = max(map(tiles, shapes)) >= _FEWEST_TILES
    if not setting.choices.whether(named, "warpgroups", is_large):
        return False
    shapes.sort(key=lambda x: product_cycles(tiles(x), x, length(*depths), target.cores))
    shape = setting.choices.pick(named, "tile", *(f"{x}x{y}" for x, y in shapes))
    height, width = map(int, shape.split("x"))
    bands, strips, i, j = stage.tile(sides[0], sides[1], height, width)
    stage.reorder(*others, bands, strips, i, j, *depths)
    turns, blocks = stage.split(stage.fuse(*others, bands, strips), target.cores)
    stage.reorder(blocks, turns)
    stage.bind(blocks, "blockIdx.x")
    stage.tensorize(i, WGMMA)
    return True
