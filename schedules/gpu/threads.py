"""The pieces that a GPU's schedules share: blocks' shapes, and loops dealt out to threads."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...base import dtypes
from ...base.target import Target
from ...costs.launches import MULTIPROCESSORS
from ...costs.model import Model
from ...directives.loops import Loop
from ...directives.summary import Read, Summary
from ...scheduling.schedule import Schedule
from ...scheduling.stage import Stage
from ..choices import Choices
from ..graph import fused

WARP = 32
# In bytes: a bank of shared memory, and the widest element.
BANK_BYTES, WIDEST_ITEM = 4, 8
# Small enough that a million elements make hundreds of blocks, even at 16 to a thread.
USUAL_THREADS, MOST_THREADS = 128, 256
# Typical sizes are rounded up, so three for each multiprocessor leave it at least two.
ENOUGH_BLOCKS = 3 * MULTIPROCESSORS
# The loads that a thread should have under way at once.
_LOADS_IN_FLIGHT = 4
# Past this many instructions in all its lanes, a thread is no longer waiting for memory.
_LONGEST_VECTOR_BODY = 400


class Setting(NamedTuple):
    model: Model
    choices: Choices

    @property
    def schedule(self) -> Schedule:
        return self.model.schedule

    @property
    def target(self) -> Target:
        return self.model.target

    def length(self, stage: Stage, axes: Sequence[Loop]) -> float:
        """The iterations that the model expects of these axes together."""
        lengths = self.model.lengths(stage)
        return math.prod(lengths[axis] for axis in axes)

    def threads(self, stage: Stage, what: str, usual: int, most: int = MOST_THREADS) -> int:
        """A choice of a power of two, for a block or for its rows."""
        most = min(most, self.target.max_threads)
        options = [1 << n for n in range(most.bit_length())]
        options = options[-4:] if what.startswith("threads") else options
        return self.choices.pick(stage, what, min(max(usual, options[0]), options[-1]), *options)

    def rows_and_columns(self, stage: Stage, threads: int, width: int, suffix: str = "") -> Block:
        x = self.threads(stage, f"width{suffix}", width, min(threads, self.target.max_block[0]))
        return Block(x, min(threads // x, self.target.max_block[1]))


class Block(NamedTuple):
    x: int
    y: int


def power_of_two(least: float) -> int:
    return 1 << (max(math.ceil(least), 1) - 1).bit_length()


def threads_for_a_row(vectors: float) -> int:
    """A part of a warp for a short row, and more for a long one."""
    return max(min(power_of_two(vectors), WARP), power_of_two(vectors / _LOADS_IN_FLIGHT))


def lanes_along(summary: Summary, axis: Loop, target: Target, writes: bool = True) -> int:
    """How many elements make 16 bytes of the widest array that `axis` runs along."""
    reads = [read for read in summary.reads if axis in read.uses]
    types = [*(read.dtype for read in reads), *(summary.dtypes if writes else ())]
    is_regular = not summary.checks and all(axis in x.contiguous and x.nearby for x in reads)
    if not types or not (is_regular or all(takes_rows(x, axis) for x in reads)):
        return 1
    lanes = target.vector_bytes // max(map(dtypes.itemsize, types))
    while lanes > 1 and lanes * (summary.cost + len(summary.reads)) > _LONGEST_VECTOR_BODY:
        lanes //= 2
    return lanes


def takes_rows(read: Read, axis: Loop) -> bool:
    """Whether `axis` goes along whole rows, however those are picked."""
    return read.indices[-1:] == (axis,) and axis in read.contiguous


def reads_alone(stage: Stage, summary: Summary) -> list[Read]:
    """The reads that can have a copy to themselves."""
    times = Counter(read.tensor for read in summary.reads)
    return [] if stage.inner_stages else [x for x in summary.reads if times[x.tensor] == 1]


def deal(stage: Stage, loop: Loop, threads: int, lanes: int = 1, along: str = "x") -> Loop:
    """Gives neighbouring threads neighbouring vectors, and returns the loop over their turns."""
    if lanes > 1:
        loop, lane = stage.split(loop, lanes)
        stage.vectorize(lane)
    if threads > 1:
        loop, thread = stage.split(loop, threads)
        stage.bind(thread, f"threadIdx.{along}")
    return loop


def over_blocks(stage: Stage, x: Loop, y: Loop | None = None, z: Sequence[Loop] = ()) -> None:
    """Moves these loops outermost, and binds them. Those of `z` share a dimension."""
    outer = [*z, *filter(None, [y]), x]
    stage.reorder(*outer, *(loop for loop in stage.loops if loop not in outer))
    for loop, along in (x, "x"), (y, "y"), (fused(stage, z) if z else None, "z"):
        if loop is not None:
            stage.bind(loop, f"blockIdx.{along}")


def pad_rows(stage: Stage, row: int, column: int, stride: int) -> None:
    """Stores dimension `column` innermost, and the steps of `row` `stride` elements apart."""

    def position(*index: Any) -> tuple[Any, ...]:
        rest = (x for n, x in enumerate(index) if n not in (row, column))
        return *rest, index[row] * stride + index[column]

    if stride > 1:  # Rows of one element lie like that already.
        stage.layout(position)
