"""Matrix multiplication: packed operands and a tile of registers."""

from __future__ import annotations

from ..errors import ScheduleError
from ..runtime.devices import TargetLike, resolve
from ..scheduling.loops import Loop
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage, StageLike
from ..scheduling.summary import Read
from . import gpu
from .loops import require, stage_of


def matmul(s: Schedule, tensor: StageLike, target: TargetLike = "cpu") -> Schedule:
    """For `C[i, j] = reduction over k of f(A[i, k], B[k, j])`; either operand may be transposed."""
    stage, machine = require(stage_of(s, tensor), "reduction", "matmul"), resolve(target)
    left, right = _operands(stage)
    if machine.kind != "cpu":
        gpu.matmul(s, stage, left, right, machine)
        return s
    (i, j), (k,) = stage.axes, stage.reduce_axes

    lanes = machine.lanes(stage.summary.dtypes[0])
    item = machine.vector_bytes // lanes
    # Besides the tile, the registers hold one row of B and two broadcasts of A.
    vectors = 2 if machine.vector_registers <= 16 else 3
    rows, columns = (machine.vector_registers - vectors - 2) // vectors, vectors * lanes
    rows = min(rows, 8)
    # A panel of B stays in L1 while a block of A streams from L2.
    depth = max(machine.l1_bytes // 2 // (columns * item) // 16 * 16, 128)
    panels = max(min(machine.l2_bytes // 8 // (depth * rows * item), 16), 1)

    io, jo, ii, ji = stage.tile(i, j, rows, columns)
    block, io = stage.split(io, panels)
    ko, ki = stage.split(k, depth)
    stage.reorder(block, ko, jo, io, ki, ii, ji)
    stage.accumulate_at(io)
    stage.unroll(ii)
    stage.vectorize(ji)
    stage.parallel(block)

    if left.tensor == right.tensor:  # One copy would serve both reads, in a layout for only one.
        return s
    packed = s[s.cache_read(right.tensor, "global", [stage])]
    k_first = k in right.axes[0]
    kk, jj = packed.axes if k_first else packed.axes[::-1]
    packed.layout(
        lambda *index: (
            index[not k_first] // depth,
            index[k_first] // columns,
            index[not k_first] % depth,
            index[k_first] % columns,
        )
    )
    band, panel, row, column = packed.tile(kk, jj, 16, columns)
    packed.reorder(band, panel, row, column)
    packed.vectorize(column)
    packed.parallel(band)

    near = s[s.cache_read(left.tensor, "local", [stage])]
    near.compute_at(stage, ko)
    near.vectorize(near.axes[-1])
    return s


def _operands(stage: Stage) -> tuple[Read, Read]:
    def reads_of(*axes: Loop) -> list[Read]:
        wanted = {frozenset([axis]) for axis in axes}
        return [r for r in stage.summary.reads if len(r.axes) == 2 and set(r.axes) == wanted]

    if len(stage.axes) == 2 and len(stage.reduce_axes) == 1 and not stage.summary.in_bounds:
        (i, j), (k,) = stage.axes, stage.reduce_axes
        left, right = reads_of(i, k), reads_of(k, j)
        if left and right:
            return left[0], right[0]
    raise ScheduleError(
        f"schedules.matmul is for C[i, j] reduced over k from A[i, k] and B[k, j], and "
        f"{stage.name} has another form"
    )
