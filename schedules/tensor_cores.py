"""A float16 or bfloat16 matmul on CUDA's tensor cores, with one shape of tile for any target."""

from __future__ import annotations

from ..base import dtypes
from ..base.errors import ScheduleError
from ..base.target import Target
from ..costs.model import Model
from ..scheduling.schedule import Schedule
from ..scheduling.stage import StageLike
from .choices import Choices
from .forms import contraction_in
from .gpu.contractions import CORES_BYTES, WARPS, Product, Tile, fitted, in_tiles, operands_of
from .gpu.threads import Setting
from .loops import require, stage_of

_TILE = Tile(on_cores=True, threads=(WARPS, WARPS), each=(2, 4), depth=32, stages=3)


def tensor_core_matmul(s: Schedule, tensor: StageLike, stages: int | None = None) -> Schedule:
    """For a product of float16 or bfloat16 matrices, transposed or batched too.

    Its pipeline has `stages`; by default 3, or 2 if shared memory has no room for that.
    """
    stage = require(stage_of(s, tensor), "reduction", "tensor_core_matmul")
    form = contraction_in(stage, stage.summary, any_size=True)
    if (
        form is None
        or len(form.depths) != 1
        or any(x.dtype not in dtypes.HALVES for x in form.summary.reads)
    ):
        raise ScheduleError(
            "schedules.tensor_core_matmul is for C[i, j] reduced over k from float16 or "
            f"bfloat16 A[i, k] and B[k, j], and {stage.name} has another form"
        )
    setting = Setting(Model(s, Target(arch="sm_80")), Choices())
    product = Product(stage, (form.rows, form.columns), form.depths)
    operands = operands_of(setting, product, on_cores=True)
    tile = fitted(_TILE, operands, setting.target.shared_bytes - CORES_BYTES)
    in_tiles(setting, product, tile if stages is None else tile._replace(stages=stages))
    return s
