"""Stencils, alone or in a chain. A block first puts what its tile needs into shared memory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from ...base import dtypes
from ...costs.work import Access
from ...directives.loops import Loop
from ...scheduling.stage import Stage
from ..graph import count
from .threads import BANK_BYTES, ENOUGH_BLOCKS, MOST_THREADS, WARP, Setting, deal, over_blocks

# An array is worth a copy if each element of the result reads this many, which lie this close.
_FEWEST_READS, _WIDEST_WINDOW = 3, 16
# A tile's rows are this long, so that their ends are a small part of the sectors that they touch.
_ROW_BYTES = 256
_HEIGHTS = (8, 16, 32)
_MOST_UNROLLED_READS = 320


def schedule_stencils(
    setting: Setting, stage: Stage, position: int, producers: Sequence[Stage]
) -> None:
    """Neighbouring threads take neighbouring elements along the axis at `position`."""
    producers = [x for x in producers if not x.summary.inner]
    if position == len(stage.axes) - 1 and (fetched := read_in_windows(setting, stage, producers)):
        schedule_windows(setting, stage, fetched, producers)
        return
    tile = _in_narrow_tiles(setting, stage, position)
    for producer in producers:
        producer.compute_at(stage, tile)


def schedule_windows(
    setting: Setting, stage: Stage, fetched: dict[str, list[Stage]], producers: Sequence[Stage] = ()
) -> None:
    """`fetched` is what `read_in_windows` has found."""
    copies = [_copy_for(setting, name, readers) for name, readers in fetched.items()]
    tile = _in_wide_tiles(setting, stage, shared := [*producers, *copies])
    for each in shared:
        each.compute_at(stage, tile)
    for copy in copies:
        copy.vectorize(copy.axes[-1])


def _copy_for(setting: Setting, name: str, readers: list[Stage]) -> Stage:
    """`cache_read` leaves the reads in inlined stages, if the reader also has some of its own."""
    s = setting.schedule
    first = s[s.cache_read(name, "global", readers)]
    left = [x for x in readers if name in (y.name for y in setting.model.work(x)[1])]
    if not left:
        return first
    second = s[s.cache_read(name, "global", [*left, first])]
    first.compute_inline()
    return second


def read_in_windows(
    setting: Setting, stage: Stage, producers: Sequence[Stage] = ()
) -> dict[str, list[Stage]]:
    """The arrays of which a tile needs a slightly larger tile, and which of these read each."""
    if len(stage.axes) < 2 or min(count(stage.summary, [x]) for x in stage.axes[-2:]) < WARP:
        return {}
    members = {x: setting.model.summary(x) for x in (stage, *producers)}
    if any(x.inner_stages or summary.checks for x, summary in members.items()):
        return {}
    readers, wanted = defaultdict[str, list[Stage]](list), set[str]()
    names, reads = {x.name for x in members}, (y for x in members.values() for y in x.reads)
    unsuited = {x.tensor for x in reads if x.stage in names or not x.nearby}
    for member in members:
        work, arrays = setting.model.work(member)
        for array, access in zip(arrays, work.accesses, strict=True):
            if access.writes:
                continue
            if member in readers[array.name] or not _is_window(access, len(member.axes)):
                unsuited.add(array.name)
            if member is not stage or access.times >= _FEWEST_READS:
                wanted.add(array.name)
            readers[array.name].append(member)
    return {name: each for name, each in readers.items() if name in wanted - unsuited}


def _is_window(access: Access, rank: int) -> bool:
    """Whether it takes a few neighbours in the last two dimensions, and one place in the others."""
    slopes = [index.slopes for index in access.indices[-2:]]
    return slopes == [((rank - 2, 1),), ((rank - 1, 1),)] and all(
        x.high - x.low <= (_WIDEST_WINDOW if n < 2 else 0) and not (x.scattered or x.anywhere)
        for n, x in enumerate(reversed(access.indices))
    )


def _in_narrow_tiles(setting: Setting, stage: Stage, position: int) -> Loop:
    target, (*planes, x) = setting.target, stage.axes[: position + 1]
    threads = min(MOST_THREADS, target.max_threads)
    columns = min(WARP if planes else threads, threads, target.max_block[0])
    strips, bands = deal(stage, x, columns), None
    if planes:
        y = min(threads // columns, target.max_block[1])
        rows = setting.choices.pick(stage, "rows", 1, 2, 4)
        bands = deal(stage, planes.pop(), y, along="y")
        bands = stage.split(bands, rows)[0] if rows > 1 else bands
    over_blocks(stage, strips, bands, planes)
    return strips


def _in_wide_tiles(setting: Setting, stage: Stage, shared: Sequence[Stage]) -> Loop:
    """Each thread makes a few rows of its columns, whose windows overlap."""
    target, summary = setting.target, setting.model.summary(stage)
    *planes, row, column = stage.axes
    items = [dtypes.itemsize(dtype) for each in shared for dtype in each.summary.dtypes]
    lanes = max(BANK_BYTES // max(items), 1)
    x = min(_ROW_BYTES // BANK_BYTES, target.max_block[0], target.max_threads)
    while x > WARP // 4 and x * lanes > count(summary, [column]):
        x //= 2
    y = min(MOST_THREADS // x, target.max_threads // x, target.max_block[1], _HEIGHTS[0])
    room = target.shared_bytes // (sum(items) * (x * lanes + 2 * _WIDEST_WINDOW)) - _HEIGHTS[0]
    tallest = min(room, setting.length(stage, stage.axes) / (x * lanes * ENOUGH_BLOCKS))
    usual = max((n for n in _HEIGHTS if n <= tallest), default=_HEIGHTS[0])
    height = setting.choices.pick(stage, "height", usual, *_HEIGHTS)

    bands, rows = stage.split(row, height)
    threads, own = stage.split(rows, each := math.ceil(height / y))
    stage.bind(threads, "threadIdx.y")
    strips = deal(stage, column, x, lanes)
    across = [loop for loop in stage.loops if column in loop.axes][1:]
    stage.reorder(threads, *across[: x > 1], own, *across[x > 1 :])
    if each * lanes * len(summary.reads) <= _MOST_UNROLLED_READS:
        stage.unroll(own)
    over_blocks(stage, strips, bands, planes)
    return strips
