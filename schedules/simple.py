"""What `tv.build` gives bare tensors: each stage on its own, vectorized and parallel."""

from __future__ import annotations

from collections.abc import Sequence

from ..ast.tensor import Tensor
from ..runtime.devices import TargetLike, resolve
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from ..scheduling.summary import Summary
from ..target import Target
from . import gpu
from .loops import chain_lanes, spread, spread_and_vectorize, vectorize_in_chains


def default(outputs: Tensor | Sequence[Tensor], target: TargetLike = "cpu") -> Schedule:
    """A legal schedule for any program."""
    s, machine = Schedule(outputs), resolve(target)
    if machine.kind != "cpu":
        gpu.default(s)
        return s
    summaries = {stage: stage.summary for stage in s.stages}
    for stage, summary in summaries.items():
        follows = summary.inner and not _would_be_recomputed(stage, summaries)
        if summary.inner and not follows:
            stage.compute_root()
        if summary.kind == "reduction":
            _reduction(stage, summary, machine, follows)
        elif summary.kind == "plain" and not follows:
            spread_and_vectorize(stage, machine)
        else:
            _in_order(stage, summary)
    return s


def _would_be_recomputed(stage: Stage, summaries: dict[Stage, Summary]) -> bool:
    """Whether a stage inside another ignores a loop that it would be placed in, and can leave."""
    ignores = False
    for reader in stage.readers:
        summary = summaries[reader]
        # Only the loops of a stage at root are known to have bounds that hold at root.
        if summary.inner:
            return False
        for read in summary.reads:
            if read.stage == stage.name:
                if summary.kind == "scatter" or read.uses & {summary.time, *reader.reduce_axes}:
                    return False
                ignores |= not read.uses.issuperset(reader.axes[:-1] or reader.axes)
    return ignores


def _reduction(stage: Stage, summary: Summary, target: Target, follows: bool) -> None:
    outer, k = list(stage.axes), stage.reduce_axes[-1]
    lanes = chain_lanes(stage, target)
    extent = summary.extents[k]
    short = bool(summary.in_bounds) or (extent is not None and extent < lanes // 4)
    across = bool(outer) and outer[-1] not in summary.in_bounds
    if across and (short or any(outer[-1] in read.contiguous for read in summary.reads)):
        if not follows:  # One that follows is vectorized along with its reader.
            outer[-1], lane = stage.split(outer[-1], lanes)
            stage.vectorize(lane)
    elif not short:
        vectorize_in_chains(stage, k, target)
    if not follows:
        spread(stage, outer[:-1] or outer)


def _in_order(stage: Stage, summary: Summary) -> None:
    """Scans, scatters and what is computed inside them keep their order of loops."""
    loops = list(stage.loops)
    if loops and loops[-1] is not summary.time and loops[-1] not in stage.reduce_axes:
        stage.vectorize(loops[-1])
    if summary.time is not None:
        spread(stage, loops[: loops.index(summary.time)])
