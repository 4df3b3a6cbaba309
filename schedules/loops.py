"""The elementwise schedule, and the pieces of it that the others share."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..base.errors import ScheduleError, describe
from ..base.target import Target
from ..costs.model import Model
from ..directives.loops import Loop
from ..directives.summary import Summary
from ..runtime.devices import TargetLike, resolve
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage, StageLike
from .choices import Choices
from .gpu import plain as on_gpus
from .gpu.threads import Setting
from .graph import Graph, count, count_at_most, fused, varying

# Independent vectors in flight, enough to hide the latency of an add or a multiply.
_CHAINS = 4
_MOST_LANES = 64
# An element of this many instructions is too long to overlap with the next vector's.
_LONG_CHAIN = 24
# Fewer instructions than this are done before a second thread would have started.
_WORTH_A_THREAD = 20_000
_TASKS_A_CORE = 4
_SHORT_ROW = 32
_FEW_CHANNELS = 4
_TRANSPOSED_TILE = {"height": 128, "width": 32}
_TILE_OF_SQUARES = {"height": 32, "width": 512}
_SMALLEST_SQUARE, _LARGEST_SQUARE = 4, 16
_CHEAP_ENOUGH_TO_UNROLL = 16


def elementwise(s: Schedule, tensor: StageLike, target: TargetLike = "cpu") -> Schedule:
    """One vectorized, parallel pass, with the producers that are read pointwise inlined."""
    stage, machine = require(stage_of(s, tensor), "plain", "elementwise"), resolve(target)
    inline_pointwise(stage, s, readers=math.inf)
    if machine.kind == "cpu":
        schedule_plain(stage, s.summaries()[stage], machine, Choices())
    else:
        on_gpus.schedule_plain(Setting(Model(s, machine), Choices()), stage, s.summaries()[stage])
    return s


def stage_of(s: Schedule, tensor: StageLike) -> Stage:
    if not isinstance(s, Schedule):
        raise ScheduleError(f"the first argument must be a tv.Schedule, not {describe(s)}")
    if s[tensor] not in s.summaries():
        raise ScheduleError(f"{s[tensor].name} is inlined or never needed, so it has no loops")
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


def inline_pointwise(
    stage: Stage, s: Schedule, readers: float, through_stencils: bool = False
) -> None:
    """Of the stages that only `stage` needs, those with few readers that repeat no element."""
    graph, group = Graph(s), [stage]
    for producer in graph.candidates(group):
        uses = graph.uses[producer]
        plain = all(graph.summaries[x].kind == "plain" for x in (producer, *dict(uses)))
        once = plain and len(dict(uses)) <= readers and all(read.pointwise for _, read in uses)
        if once:
            producer.compute_inline()
        if once or through_stencils:
            group.append(producer)


def lanes_of(summary: Summary, target: Target) -> int:
    return max(map(target.lanes, (*summary.dtypes, *(read.dtype for read in summary.reads))))


def chain_lanes(summary: Summary, target: Target) -> int:
    """Enough lanes that a reduction, or a long function such as exp, does not wait on itself."""
    return min(_CHAINS * min(map(target.lanes, summary.dtypes)), _MOST_LANES)


def even_lanes(summary: Summary, axis: Loop, target: Target) -> int:
    """Fewer chains, if they then cover a row of channels with none masked."""
    most, one = chain_lanes(summary, target), min(map(target.lanes, summary.dtypes))
    extent = summary.extents.get(axis) or most
    return next((n for n in range(most, one, -one) if extent % n == 0), most)


def vectorize_in_chains(
    stage: Stage, axis: Loop, summary: Summary, target: Target, choices: Choices
) -> None:
    if summary.in_order and axis in stage.reduce_axes:
        return
    extent, usual = summary.extents.get(axis), chain_lanes(summary, target)
    one = min(map(target.lanes, summary.dtypes))
    if summary.from_data:  # Such runs are often short, and a gather is no faster in a vector.
        gathers = any(axis in read.uses and not read.nearby for read in summary.reads)
        if (lanes := choices.pick(stage, "lanes", 1 if gathers else one, 1, one, usual)) > 1:
            stage.vectorize(stage.split(axis, lanes)[1])
    elif extent is not None and extent < 4 * usual:
        stage.vectorize(axis)
    else:
        while usual > one and usual >= 2 * (summary.typical.get(axis) or usual):
            usual //= 2
        lanes = choices.pick(
            stage, "lanes", usual, max(usual // 4, 1), usual // 2, min(usual * 2, _MOST_LANES)
        )
        stage.vectorize(stage.split(axis, lanes)[1])


def spread(stage: Stage, loops: Sequence[Loop], work: float) -> Loop:
    """Makes adjacent loops one, which is parallel unless `work`, in instructions, is small."""
    loop = fused(stage, loops)
    if work >= _WORTH_A_THREAD:
        stage.parallel(loop)
    return loop


def work_of(stage: Stage, summary: Summary) -> float:
    return (
        count_at_most(summary, (*stage.axes, *stage.reduce_axes))
        * (summary.cost + len(summary.reads) + 1)
        / 8
    )


def vector_axis(summary: Summary, axes: Sequence[Loop]) -> int:
    """The last axis, unless that is only a few channels of pixels."""
    position = len(axes) - 1
    while (
        position
        and axes[-1] in summary.extents
        and count_at_most(summary, axes[position:]) <= _FEW_CHANNELS
    ):
        position -= 1
    return position


def with_channels_fused(stage: Stage, summary: Summary, choices: Choices) -> list[Loop]:
    """The axes, with columns and their few channels as one if every read has them adjacent."""
    axes = list(stage.axes)
    position = vector_axis(summary, axes) if axes else 0
    last, channels = tuple(axes[position:]), tuple(summary.extents[x] for x in axes[position + 1 :])
    if not channels or not (summary.in_values | summary.in_bounds).isdisjoint(last):
        return axes
    for read in summary.reads:
        adjacent = read.indices[-len(last) :] == last and read.shape[-len(channels) :] == channels
        if not read.uses.isdisjoint(last) and not adjacent:
            return axes
    # Stages inside it would have only the channels to make vectors of.
    fuses = choices.whether(stage, "fuse_channels", not stage.inner_stages)
    return [*axes[:position], stage.fuse(*last)] if fuses else axes


def schedule_plain(stage: Stage, summary: Summary, target: Target, choices: Choices) -> None:
    axes, work = list(stage.axes), work_of(stage, summary)
    if not axes:
        return
    can_flatten = len(axes) > 1 and _can_flatten(stage, summary)
    if can_flatten and choices.whether(stage, "flatten", _should_flatten(stage, summary)):
        axes = [stage.fuse(*axes)]
    else:
        axes = with_channels_fused(stage, summary, choices)
    position = vector_axis(summary, axes)
    outer, last = axes[:position], axes[position]
    for channel in axes[position + 1 :]:
        stage.unroll(channel)
    crossing = [
        x
        for read in summary.reads
        if last in read.uses - read.contiguous
        for x in read.contiguous
        if x in outer
    ]
    if crossing:  # Read along one axis and written along another: both stay in cache.
        side = square_side(summary, (crossing[0], last), target) if last is axes[-1] else 0
        squares = side > 0 and choices.whether(stage, "squares")
        tile = _TILE_OF_SQUARES if squares else _TRANSPOSED_TILE
        sides = (choices.size(stage, *each) for each in tile.items())
        outer.remove(crossing[0])
        band, strip, row, last = stage.tile(crossing[0], last, *sides)
        stage.reorder(*outer, band, strip, row, last)
        outer.append(band)
        if squares:
            in_squares(stage, row, last, side)
            spread(stage, outer, work)
            return
    elif not varying(summary, outer) or _are_too_few(stage, summary, target):
        blocks, last = stage.split(last, choices.size(stage, "block", target.l1_bytes // 8))
        outer.append(blocks)
    last = in_phases(stage, summary, last, choices) if not crossing else last
    is_long = summary.cost >= _LONG_CHAIN and count(summary, stage.axes[-1:]) >= 4 * _MOST_LANES
    vectors = choices.pick(stage, "vectors", 2 if is_long else 1, 1, 2, 4)
    if vectors > 1:
        last = stage.split(last, min(vectors * lanes_of(summary, target), _MOST_LANES))[1]
    stage.vectorize(last)
    spread(stage, outer, work)


def in_phases(stage: Stage, summary: Summary, column: Loop, choices: Choices) -> Loop:
    """Upsampling reads `x // 2`, which is a whole vector for the even columns, and for the odd."""
    position = vector_axis(summary, stage.axes)
    period, channels = summary.periods[position], stage.axes[position + 1 :]
    if stage.inner_stages or period == 1 or (channels and column is not stage.axes[position]):
        return column
    if period > _FEW_CHANNELS or period * count_at_most(summary, channels) > 2 * _FEW_CHANNELS:
        return column
    if choices.whether(stage, "phases"):
        column, phase = stage.split(column, period)
        stage.unroll(phase)
    return column


def _are_too_few(stage: Stage, summary: Summary, target: Target) -> bool:
    """Whether it has a few long rows, which could not keep all the cores busy."""
    position = vector_axis(summary, stage.axes)
    rows, row = count(summary, stage.axes[:position]), count(summary, stage.axes[position:])
    return rows < _TASKS_A_CORE * target.cores and target.l1_bytes <= row < math.inf


def square_side(summary: Summary, axes: Sequence[Loop], target: Target) -> int:
    """The side of the squares to transpose in registers, or 0 if they would not pay."""
    side = min(lanes_of(summary, target), _LARGEST_SQUARE)
    fits = all((summary.extents.get(axis) or side) >= side for axis in axes)
    cheap = summary.cost + len(summary.reads) <= _CHEAP_ENOUGH_TO_UNROLL
    return side if fits and cheap and side >= _SMALLEST_SQUARE else 0


def in_squares(stage: Stage, rows: Loop, columns: Loop, side: int) -> None:
    """The compiler reads an unrolled square by rows, and transposes it in registers."""
    *_, row, lane = stage.tile(rows, columns, side, side)
    stage.unroll(row)
    stage.vectorize(lane)


def _can_flatten(stage: Stage, summary: Summary) -> bool:
    """Whether its loops can run as one over memory: every read is of the same element, or fixed."""
    own = varying(summary, stage.axes)
    return (
        all(
            not read.uses or (read.is_plain and varying(summary, filter(None, read.indices)) == own)
            for read in summary.reads
        )
        and not summary.in_values
    )


def _should_flatten(stage: Stage, summary: Summary) -> bool:
    """Rows that may be apart would have to be copied together first."""
    reads = [read for read in summary.reads if read.uses]
    if any(read.dense is False for read in reads):
        return False
    is_long = count(summary, stage.axes[-1:]) >= _SHORT_ROW
    if stage.inner_stages and (is_long or len(varying(summary, stage.axes)) > 2):
        return False  # For each vector, they would be computed over whole rows.
    channels = count(summary, stage.axes[-1:])
    if channels <= _FEW_CHANNELS and any(read.shape[-1:] != (channels,) for read in reads):
        return False  # Pixels of different lengths need shuffles.
    return all(read.dense for read in reads) or count(summary, stage.axes[-1:]) < _SHORT_ROW
