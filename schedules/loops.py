"""The elementwise schedule, and the pieces of it that the others share."""

from __future__ import annotations

from ..errors import ScheduleError, describe
from ..runtime.devices import TargetLike, resolve
from ..scheduling.loops import Loop
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage, StageLike
from ..target import Target
from . import gpu

# Independent vectors in flight, enough to hide the latency of an add or a multiply.
_CHAINS = 4
_MOST_LANES = 64


def elementwise(s: Schedule, tensor: StageLike, target: TargetLike = "cpu") -> Schedule:
    """One vectorized, parallel pass, with the producers that are read pointwise inlined."""
    stage, machine = require(stage_of(s, tensor), "plain", "elementwise"), resolve(target)
    inline_pointwise(stage, s)
    (spread_and_vectorize if machine.kind == "cpu" else gpu.elementwise)(stage, machine)
    return s


def stage_of(s: Schedule, tensor: StageLike) -> Stage:
    if not isinstance(s, Schedule):
        raise ScheduleError(f"the first argument must be a tv.Schedule, not {describe(s)}")
    return s[tensor]


def require(stage: Stage, kind: str, schedule: str) -> Stage:
    if stage.summary.kind != kind:
        raise ScheduleError(
            f"schedules.{schedule} is for a {kind} stage, and {stage.name} is a "
            f"{stage.summary.kind} stage"
        )
    if set(stage.loops) != {*stage.axes, *stage.reduce_axes}:
        raise ScheduleError(
            f"schedules.{schedule} needs the loops of {stage.name} as first defined"
        )
    return stage


def private_producers(stage: Stage, s: Schedule) -> list[Stage]:
    """The stages that only `stage` needs, consumers first."""
    group = [stage]
    for other in reversed(s.stages[: s.stages.index(stage)]):
        readers = other.readers
        if readers and not other.is_output and all(reader in group for reader in readers):
            group.append(other)
    return group[1:]


def is_read_pointwise(producer: Stage) -> bool:
    """Whether inlining it would compute no element twice."""
    readers = producer.readers
    reads = [r for reader in readers for r in reader.summary.reads if r.stage == producer.name]
    plain = all(each.summary.kind == "plain" for each in (producer, *readers))
    return plain and bool(reads) and all(read.pointwise for read in reads)


def inline_pointwise(stage: Stage, s: Schedule) -> None:
    group = [stage]
    for producer in private_producers(stage, s):
        if is_read_pointwise(producer) and all(reader in group for reader in producer.readers):
            producer.compute_inline()
            group.append(producer)


def lanes_of(stage: Stage, target: Target) -> int:
    summary = stage.summary
    return max(map(target.lanes, (*summary.dtypes, *(read.dtype for read in summary.reads))))


def chain_lanes(stage: Stage, target: Target) -> int:
    """Enough lanes that a reduction, or a long function such as exp, does not wait on itself."""
    return min(_CHAINS * min(map(target.lanes, stage.summary.dtypes)), _MOST_LANES)


def vectorize_in_chains(stage: Stage, axis: Loop, target: Target) -> None:
    extent, lanes = stage.summary.extents[axis], chain_lanes(stage, target)
    if extent is not None and extent < 4 * lanes:
        stage.vectorize(axis)
    else:
        stage.vectorize(stage.split(axis, lanes)[1])


def spread(stage: Stage, loops: list[Loop]) -> None:
    """Runs adjacent loops in parallel, as one."""
    if loops:
        stage.parallel(stage.fuse(*loops) if len(loops) > 1 else loops[0])


def spread_and_vectorize(stage: Stage, target: Target) -> None:
    if not stage.axes:
        return
    *outer, last = stage.axes
    if not outer:
        blocks, last = stage.split(last, target.l1_bytes // 8)
        outer = [blocks]
    stage.vectorize(last)
    spread(stage, outer)
