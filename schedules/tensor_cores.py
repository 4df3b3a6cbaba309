"""A float16 matmul on CUDA's tensor cores. The automatic scheduler does not choose it."""

from __future__ import annotations

from typing import Any

from ..base.errors import ScheduleError
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage, StageLike
from .forms import contraction_in
from .graph import fused
from .loops import require, stage_of

_SIDE, _DEPTH = 16, 32
# Along the rows and the columns: a block's warps, and a warp's tiles.
_WARPS, _TILES = (2, 2), (2, 4)
# Rows stay 16-byte aligned, and start in different banks.
_PADDING = 8


def tensor_core_matmul(s: Schedule, tensor: StageLike, stages: int | None = None) -> Schedule:
    """For a product of float16 matrices, transposed or batched too.

    Its pipeline has `stages`; by default 3, or 2 if shared memory has no room for that.
    """
    stage = require(stage_of(s, tensor), "reduction", "tensor_core_matmul")
    form = contraction_in(stage, stage.summary, any_size=True)
    if (
        form is None
        or len(form.depths) != 1
        or any(x.dtype != "float16" for x in form.summary.reads)
    ):
        raise ScheduleError(
            "schedules.tensor_core_matmul is for C[i, j] reduced over k from float16 A[i, k] and "
            f"B[k, j], and {stage.name} has another form"
        )
    others = [axis for axis in stage.axes if axis is not form.rows and axis is not form.columns]
    height, width = (_SIDE * tiles * warps for tiles, warps in zip(_TILES, _WARPS, strict=True))
    block_y, block_x, i, j = stage.tile(form.rows, form.columns, height, width)
    warp_z, warp_y, i, j = stage.tile(i, j, _SIDE * _TILES[0], _SIDE * _TILES[1])
    down, across, i, j = stage.tile(i, j, _SIDE, _SIDE)
    slices, k = stage.split(form.depths[0], _DEPTH)
    steps, k = stage.split(k, _SIDE)
    stage.reorder(*others, block_y, block_x, warp_z, warp_y, slices, steps, down, across, i, j, k)
    if others:
        stage.bind(fused(stage, others), "blockIdx.z")
    stage.bind(block_y, "blockIdx.y")
    stage.bind(block_x, "blockIdx.x")
    stage.bind(warp_z, "threadIdx.z")
    stage.bind(warp_y, "threadIdx.y")
    for loop in steps, down, across:
        stage.unroll(loop)
    stage.tensorize(i, "wmma")

    lengths = {form.rows: height, form.columns: width, form.depths[0]: _DEPTH}
    staged = [read for read in (form.near, *form.packable[:1]) if read and read.is_plain]
    for read in staged:
        copy = form.copy(s, read, "shared")
        copy.compute_at(stage, slices)
        if len(copy.axes) > 1 and (last := read.indices[-1]) in lengths:
            copy.vectorize(copy.axes[-1])
            _pad_rows(copy, lengths[last] + _PADDING)
    if staged:
        # Rows along the reduction are short, so more of B's room goes to padding.
        roomy = all(x.indices[-1] is form.columns for x in staged if form.columns in x.uses)
        stage.pipeline(slices, (3 if roomy else 2) if stages is None else stages)
    return s


def _pad_rows(copy: Stage, stride: int) -> None:
    def position(*index: Any) -> tuple[Any, ...]:
        return *index[:-2], index[-2] * stride + index[-1]

    copy.layout(position)
