"""Reductions along rows, fused with what uses them: softmax, layer norm, row sums."""

from __future__ import annotations

from ..errors import ScheduleError
from ..runtime.devices import TargetLike, resolve
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage, StageLike
from . import gpu
from .loops import private_producers, stage_of, vectorize_in_chains


def row_reduction(s: Schedule, tensor: StageLike, target: TargetLike = "cpu") -> Schedule:
    """Rows in parallel. Every producer that works row by row runs while its row is in cache."""
    stage, machine = stage_of(s, tensor), resolve(target)
    kind = stage.summary.kind
    leading = stage.axes if kind == "reduction" else stage.axes[:-1]
    if not leading or kind not in ("plain", "reduction"):
        raise ScheduleError(
            f"schedules.row_reduction is for a tv.compute that has rows, and {stage.name} is not"
        )
    group = [stage]
    for producer in private_producers(stage, s):
        if _works_by_rows(producer, group, len(leading)):
            group.append(producer)
    if machine.kind != "cpu":
        gpu.row_reduction(stage, len(leading), group[1:], machine)
        return s
    row = stage.fuse(*leading) if len(leading) > 1 else leading[0]
    stage.parallel(row)
    for member in group:
        if member is not stage:
            member.compute_at(stage, row)
        if along := member.reduce_axes or member.axes[len(leading) :]:
            vectorize_in_chains(member, along[-1], machine)
    return s


def _works_by_rows(producer: Stage, group: list[Stage], rank: int) -> bool:
    """Whether each reader takes its own row from it."""
    if producer.summary.kind not in ("plain", "reduction") or len(producer.axes) > rank + 1:
        return False
    return all(
        reader in group and read.axes[:rank] == tuple(frozenset([a]) for a in reader.axes[:rank])
        for reader in producer.readers
        for read in reader.summary.reads
        if read.stage == producer.name
    )
