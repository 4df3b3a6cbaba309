"""A reduction on its own. Threads lie along memory, and long ones are shared among blocks."""

from __future__ import annotations

import math
from typing import NamedTuple

from ...directives.loops import Loop
from ...directives.summary import Summary
from ...scheduling.stage import Stage
from ..graph import count, fused, is_short, varying
from .threads import (
    MOST_THREADS,
    USUAL_THREADS,
    WARP,
    WIDEST_ITEM,
    Block,
    Setting,
    deal,
    lanes_along,
    over_blocks,
    power_of_two,
    threads_for_a_row,
)

# With this many threads at work, a large device has no room for more.
_ENOUGH_THREADS = 1 << 17
# How many vectors each thread may take of a part. With 0, there are no parts.
_TURNS = (0, 2, 4, 8, 16, 32, 64)
_TURNS_ALONG, _TURNS_ACROSS = 4, 16
_MOST_LEVELS = 3
# Parts come in multiples of this, so that each turn starts at a whole sector.
_ALIGNED_PARTS = 8


class _Way(NamedTuple):
    # Whether neighbouring threads take neighbouring terms, and not neighbouring results.
    along_terms: bool
    lanes: int
    block: Block
    turns: int
    # Whether all the results are one loop.
    flat: bool = True


def schedule_reduction(
    setting: Setting, stage: Stage, summary: Summary, level: int = 1, in_parts: bool = True
) -> None:
    """Each level but the last makes partial results, which the next one reduces."""
    if not stage.reduce_axes:
        return
    suffix = f".{level}" * (level > 1)
    turns = _TURNS if in_parts and level < _MOST_LEVELS and not summary.in_order else (0,)
    results, terms = varying(summary, stage.axes), varying(summary, stage.reduce_axes)
    is_across = bool(results) and (not terms or _reads_across(summary, results[-1], terms))
    along = not is_across and (not results or count(summary, terms[-1:]) >= _ALIGNED_PARTS)
    # Partial results are few enough to be read in any order.
    if results and not summary.in_order and (level > 1 or not is_across):
        along = setting.choices.whether(stage, f"along_terms{suffix}", along)
    if summary.in_order and not results:
        return
    choose = _along_terms if along and not summary.in_order else _across_results
    way = choose(setting, stage, summary, suffix, turns)
    if not way.turns:
        _bind(stage, summary, way)
        return
    s = setting.schedule
    partial = s[s.rfactor(stage, _parts(stage, way))]
    _bind(partial, partial.summary, way)
    schedule_reduction(setting, stage, stage.summary, level + 1)


def _reads_across(summary: Summary, last: Loop, terms: list[Loop]) -> bool:
    """Whether neighbouring results take their terms from neighbouring elements."""
    return any(last in x.contiguous and not x.uses.isdisjoint(terms) for x in summary.reads)


def _threads(setting: Setting, stage: Stage, summary: Summary, suffix: str, usual: int) -> int:
    room = max(setting.target.shared_bytes // (2 * WIDEST_ITEM * summary.states), 1)
    return setting.threads(stage, f"threads{suffix}", usual, min(MOST_THREADS, room))


def _turns(
    setting: Setting, stage: Stage, suffix: str, options: tuple[int, ...], usual: int, most: float
) -> int:
    options = tuple(x for x in options if 2 * x <= most or not x)
    if len(options) == 1:
        return 0
    return setting.choices.pick(stage, f"part{suffix}", usual * (usual in options), *options)


def _along_terms(
    setting: Setting, stage: Stage, summary: Summary, suffix: str, turns: tuple[int, ...]
) -> _Way:
    last = (varying(summary, stage.reduce_axes) or stage.reduce_axes)[-1]
    terms, results = (setting.length(stage, x) for x in (stage.reduce_axes, stage.axes))
    widest = lanes_along(summary, last, setting.target, writes=False)
    lanes = setting.choices.pick(
        stage, f"lanes{suffix}", widest if terms > widest else 1, 1, widest
    )
    threads = _threads(setting, stage, summary, suffix, MOST_THREADS if suffix else USUAL_THREADS)
    block = setting.rows_and_columns(stage, threads, threads_for_a_row(terms / lanes), suffix)
    whole = count(summary, stage.reduce_axes) / (block.x * lanes)
    is_idle = results * block.x < _ENOUGH_THREADS and whole > 4 * _TURNS_ALONG and not suffix
    each = _turns(setting, stage, suffix, turns, _TURNS_ALONG * is_idle, whole)
    few = math.inf if each else count(summary, stage.axes)
    return _Way(True, lanes, block._replace(y=power_of_two(min(block.y, few))), each)


def _across_results(
    setting: Setting, stage: Stage, summary: Summary, suffix: str, turns: tuple[int, ...]
) -> _Way:
    choices, last = setting.choices, varying(summary, stage.axes)[-1]
    terms, results = count(summary, stage.reduce_axes), count(summary, stage.axes)
    # Results of an unknown number may be very few, so the terms must fill the device.
    is_idle = not (summary.in_order or is_short(stage, summary))
    is_idle = is_idle and not _ENOUGH_THREADS <= results < math.inf
    is_first = is_idle and not suffix and len(turns) > 1 and terms >= 4 * _TURNS_ACROSS
    widest = lanes_along(summary, last, setting.target, writes=False)
    plain = all(read.is_plain for read in summary.reads)
    usual = widest if plain and (is_first or not is_idle) and terms * results > 1 << 16 else 1
    lanes = choices.pick(stage, f"lanes{suffix}", usual, 1, widest)
    usual = WARP if is_first else MOST_THREADS if is_idle else USUAL_THREADS
    threads = _threads(setting, stage, summary, suffix, usual)
    if summary.in_order or is_short(stage, summary):
        block = Block(min(threads, setting.target.max_block[0]), 1)
    else:
        width = min(power_of_two(min(results, WARP)), WARP) if is_idle and not is_first else threads
        block = setting.rows_and_columns(stage, threads, width, suffix)
    is_long = is_first or (is_idle and terms > 8 * _TURNS_ACROSS * block.y)
    each = _turns(setting, stage, suffix, turns, _TURNS_ACROSS * is_long, terms / block.y)
    columns = summary.typical[last]
    if columns is None or not (each or len(varying(summary, stage.axes)) > 1):
        return _Way(False, lanes, block, each)
    flat = choices.whether(stage, f"flatten{suffix}", columns < block.x * lanes)
    return _Way(False, lanes, block, each, flat)


def _parts(stage: Stage, way: _Way) -> Loop:
    terms = fused(stage, stage.reduce_axes)
    if way.along_terms:
        return stage.split(terms, way.turns * way.block.x * way.lanes)[0]
    # Parts take turns with the rows, so that neighbouring parts read neighbouring memory.
    if not way.flat:
        return stage.split_into(terms, way.turns * way.block.y)[1]
    groups, row = stage.split(terms, _ALIGNED_PARTS)
    return stage.fuse(stage.split_into(groups, way.turns * way.block.y)[1], row)


def _bind(stage: Stage, summary: Summary, way: _Way) -> None:
    (x, y), axes = way.block, stage.axes
    if way.along_terms:
        deal(stage, fused(stage, stage.reduce_axes), x, way.lanes)
        if axes:
            over_blocks(stage, deal(stage, fused(stage, axes), y, along="y"))
        return
    if y > 1:
        deal(stage, fused(stage, stage.reduce_axes), y, along="y")
    start = 0 if way.flat else axes.index(varying(summary, axes)[-1])
    rows = fused(stage, axes[:start]) if start else None
    over_blocks(stage, deal(stage, fused(stage, axes[start:]), x, way.lanes), rows)
