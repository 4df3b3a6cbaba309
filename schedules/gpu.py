"""What each kind of schedule does on a GPU."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

from ..base.errors import ScheduleError
from ..base.target import Target
from ..directives.loops import Loop
from ..directives.summary import Summary
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from .choices import Choices
from .forms import Contraction
from .graph import Graph, count, fused, item_bytes, varying

_THREADS = 256
_WARP = 32
_TERMS_PER_PARTIAL_RESULT = 8192
_ENOUGH_RESULTS = 1024
_WIDEST_ITEM = 8


def _threads(target: Target) -> int:
    return min(_THREADS, target.max_threads, target.max_block[0])


def fits(graph: Graph, group: Sequence[Stage], target: Target) -> bool:
    """Whether one launch has room for the arrays of all these stages, and their threads' totals."""
    summaries = [graph.summaries[stage] for stage in group]
    arrays = {read.tensor for each in summaries for read in each.reads}
    results = sum(len(each.dtypes) for each in summaries)
    totals = sum(each.states for each in summaries) * _WIDEST_ITEM * _threads(target)
    return target.kind == "cpu" or (
        len(arrays) + results + 2 <= target.max_buffers and totals <= target.shared_bytes
    )


def elementwise(stage: Stage, target: Target, block: int = 0, each: int = 1) -> None:
    """A block has `block` threads, and a thread `each` neighbouring elements."""
    if stage.axes:
        elements = fused(stage, stage.axes)
        if each > 1:
            elements, own = stage.split(elements, each)
            stage.vectorize(own)
        blocks, threads = stage.split(elements, block or _threads(target))
        stage.bind(blocks, "blockIdx.x")
        stage.bind(threads, "threadIdx.x")


def contraction(
    s: Schedule, form: Contraction, host: Stage, i: Loop, j: Loop, target: Target, choices: Choices
) -> None:
    """A block stages slices of both operands in shared memory; a thread has a tile of registers."""
    stage = form.stage
    widest = min(math.isqrt(_threads(target)), target.max_block[1])
    side = choices.pick(stage, "threads", widest, max(widest // 2, 1))
    rows, columns = (choices.pick(stage, what, 4, 1, 2, 8) for what in ("rows", "columns"))
    others = [axis for axis in host.axes if axis is not i and axis is not j]
    block_y, block_x, i, j = host.tile(i, j, side * rows, side * columns)
    thread_y, thread_x, i, j = host.tile(i, j, rows, columns)
    host.reorder(*others, block_y, block_x, thread_y, thread_x, i, j)
    if others:
        host.bind(fused(host, others), "blockIdx.z")
    for loop, index in (
        (block_y, "blockIdx.y"),
        (block_x, "blockIdx.x"),
        (thread_y, "threadIdx.y"),
        (thread_x, "threadIdx.x"),
    ):
        host.bind(loop, index)
    shared = [*form.packable[:1], *filter(None, [form.near])] if len(form.depths) == 1 else []
    shared = [read for read in shared if read.is_plain and form.depths[0] in read.indices]
    for each in dict.fromkeys((host, stage)):
        if each is not host:
            each.compute_at(host, thread_x)
            i, j = form.rows, form.columns
        each.unroll(i)
        # What is wider than one access would otherwise become a loop, and leave the registers.
        dtypes = *each.summary.dtypes, *(read.dtype for read in each.summary.reads)
        (each.vectorize if min(4, *map(target.lanes, dtypes)) >= columns else each.unroll)(j)

    depth = choices.pick(stage, "depth", 16, 8, 32)
    item = max((item_bytes(read.dtype) for read in shared), default=0)
    while depth > 1 and side * (rows + columns) * (depth + 1) * item + 32 > target.shared_bytes:
        depth //= 2
    slices, k = stage.split(form.depths[-1], depth) if shared else (None, form.depths[-1])
    leading = [x for x in stage.axes if x is not form.rows and x is not form.columns]
    stage.reorder(
        *(leading if host is not stage else ()), *filter(None, [slices]), *form.depths[:-1], k, i, j
    )
    for read in shared if slices else ():
        copy = form.copy(s, read, "shared")
        copy.compute_at(stage, slices or k)
        copy.vectorize(copy.axes[-1])
        if read.indices[-1] is form.depths[0]:
            # Padded, so that threads in different rows read different banks.
            copy.layout(lambda *x: (*x[:-2], x[-2] * (depth + 1) + x[-1]))


def stencils(
    stage: Stage, position: int, windows: Sequence[Stage], target: Target, choices: Choices
) -> None:
    """A block computes the part of each producer that its tile needs, into shared memory."""
    *planes, x = stage.axes[: position + 1]
    columns = min(_WARP, _threads(target)) if planes else _threads(target)
    strip, column = stage.split(x, columns)
    if planes:
        most = min(_threads(target) // columns, target.max_block[1])
        band, row = stage.split(planes.pop(), choices.pick(stage, "band", most, max(most // 2, 1)))
        stage.reorder(band, strip, row, column)
        stage.bind(fused(stage, [*planes, band]), "blockIdx.y")
        stage.bind(row, "threadIdx.y")
    stage.bind(strip, "blockIdx.x")
    stage.bind(column, "threadIdx.x")
    for producer in windows:
        if not producer.summary.inner:
            producer.compute_at(stage, strip)


def rows(graph: Graph, group: Sequence[Stage], rank: int, target: Target, choices: Choices) -> None:
    """A block for each row. Its threads share the row's reductions, and recompute the rest."""
    stage, most = group[0], _threads(target)
    row = fused(stage, stage.axes[:rank])
    stage.bind(row, "blockIdx.x")
    threads = choices.pick(stage, "threads", most, max(most // 2, 1), max(most // 8, 1))
    for member in group:
        summary = graph.summaries[member]
        across = varying(summary, member.axes[rank:])
        if member is not stage:
            if across and summary.kind == "plain" and len(group) <= 4 and not summary.inner:
                member.compute_inline()
                continue
            member.compute_at(stage, row)
        if along := across or (() if summary.in_order else member.reduce_axes):
            member.bind(member.split(along[-1], threads)[1], "threadIdx.x")


def alone(s: Schedule, stage: Stage, summary: Summary, target: Target, choices: Choices) -> None:
    """The default binding serves, once a long reduction to few results has been given more."""
    long = count(summary, stage.reduce_axes) > _TERMS_PER_PARTIAL_RESULT and not summary.in_order
    if long and count(summary, stage.axes) < _ENOUGH_RESULTS and not summary.in_bounds:
        with contextlib.suppress(ScheduleError):  # Its bounds vary, or come from data.
            terms = choices.size(stage, "part", _TERMS_PER_PARTIAL_RESULT)
            s.rfactor(stage, stage.split(fused(stage, stage.reduce_axes), terms)[0])
    elif stage.axes and not (summary.in_bounds or summary.from_data):
        most = min(target.max_threads, target.max_block[0])
        # 0 leaves it to the default binding.
        threads = choices.pick(
            stage, "threads", 0, *(n for n in (32, 64, 128, 256, 512) if n <= most)
        )
        if threads:
            plain = summary.kind == "plain" and not stage.inner_stages
            elementwise(
                stage, target, threads, choices.pick(stage, "elements", 1, 2, 4) if plain else 1
            )
