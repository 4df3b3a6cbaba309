"""A scatter into a small result, such as a histogram. Each block takes a long run of its terms."""

from __future__ import annotations

import math

from ...base import dtypes
from ...directives.summary import Summary
from ...scheduling.stage import Stage
from ..graph import count, fused, varying
from .threads import (
    ENOUGH_BLOCKS,
    MOST_THREADS,
    WIDEST_ITEM,
    Setting,
    deal,
    over_blocks,
    reads_alone,
    takes_rows,
)

_MOST_CELLS, _FEW_TERMS = 4096, 1 << 16
# How many vectors each thread may take.
_TURNS = (1, 2, 4, 8, 16, 32)


def schedule_scatter(setting: Setting, stage: Stage, summary: Summary) -> None:
    """Any other keeps the default binding, with one term for each thread."""
    s, target, loops = setting.schedule, setting.target, stage.reduce_axes
    cells = math.prod(math.inf if n is None else n for n in summary.shape)
    is_wide = dtypes.itemsize(summary.dtypes[0]) == WIDEST_ITEM
    if cells > _MOST_CELLS or (is_wide and "atomics64" not in target.features):
        return
    if stage.axes or stage.inner_stages or count(summary, loops) < _FEW_TERMS:
        return
    last = varying(summary, loops)[-1]
    rows = [x for x in reads_alone(stage, summary) if x.is_plain and takes_rows(x, last)]
    lanes = min((target.vector_bytes // dtypes.itemsize(x.dtype) for x in rows), default=1)
    lanes = lanes if count(summary, [last]) >= 4 * lanes else 1
    threads = min(MOST_THREADS, target.max_threads, target.max_block[0])
    vectors = setting.length(stage, loops) / (lanes * threads)
    usual = max((n for n in _TURNS if vectors >= n * ENOUGH_BLOCKS), default=1)
    turns = setting.choices.pick(stage, "turns", usual, *_TURNS)

    copies = [s[s.cache_read(x.tensor, "local", [stage])] for x in rows if lanes > 1]
    stage.reorder(*(others := [x for x in loops if x is not last]), last)
    if lanes > 1:
        last, lane = stage.split(last, lanes)
        stage.unroll(lane)
    blocks, own = stage.split(fused(stage, [*others, last]), turns * threads)
    deal(stage, own, threads)
    over_blocks(stage, blocks)
    for copy in copies:
        copy.compute_at(stage, stage.loops[-2])
        copy.vectorize(copy.axes[-1])
