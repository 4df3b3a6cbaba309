"""Attention in one launch. A block takes some queries, and the keys a part at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ...base import dtypes
from ...base.errors import ScheduleError
from ...base.target import Target
from ...costs.model import Model
from ...directives.loops import Loop
from ...directives.summary import Summary
from ...scheduling.schedule import Schedule
from ...scheduling.stage import Stage
from ..choices import Choices
from ..forms import contraction_in, with_axes
from ..graph import count
from .contractions import (
    CORES_BYTES,
    SIDE,
    WARPS,
    Product,
    Tile,
    in_tiles,
    operands_of,
    suits_tensor_cores,
)
from .threads import USUAL_THREADS, WARP, Setting, over_blocks, pad_rows, power_of_two

_QUERIES, _KEYS = 32, (64, 32)
# A wider result would have its scores computed again for each strip of it.
_NARROWEST, _WIDEST = 32, 128
_THREADS = (8, 16)
# With fewer blocks, separate launches have more of the device at work.
_FEWEST_BLOCKS = 64
_VECTOR_BYTES = 16


class _Parts(NamedTuple):
    """The stages that `split_softmax` makes."""

    scores: Stage
    peaks: Stage
    weights: Stage
    masses: Stage
    sums: Stage


class _Form(NamedTuple):
    # The stage's axes, and the position of the queries among those of the scores.
    queries: Loop
    features: Loop
    row: int
    keys: int
    tiles: tuple[Tile, Tile]


def schedule_attention(s: Schedule, target: Target, choices: Choices) -> set[Stage]:
    """It follows inlining. Returns the stages that it has scheduled."""
    if sum(bool(x.reduce_axes) for x in s.stages) < 4 or target.max_threads < USUAL_THREADS:
        return set()
    setting, summaries, done = Setting(Model(s, target), choices), s.summaries(), set[Stage]()
    for stage in reversed(summaries):
        if stage in done or not contraction_in(stage, summaries[stage]):
            continue
        with setting.model.trying():
            form = _form(setting, stage, summaries)
        if form is None:
            continue
        blocks = count(summaries[stage], [x for x in stage.axes if x is not form.features])
        if choices.whether(stage, "running_softmax", blocks >= _QUERIES * _FEWEST_BLOCKS):
            before = set(s.stages)
            parts, product = _split(s, stage, form.keys, summaries)
            _schedule(setting, stage, parts, form)
            done.update((stage, product), set(s.stages) - before)
    return done


def _split(
    s: Schedule, stage: Stage, keys: int, summaries: Mapping[Stage, Summary]
) -> tuple[_Parts, Stage]:
    """Also returns the contraction that the scores come from, and which they absorb."""
    parts = _Parts(*(s[x] for x in s.split_softmax(stage, keys)))
    for read in parts.scores.summary.reads:
        product = s[read.stage] if read.stage else None
        if product and product in summaries and contraction_in(product, summaries[product]):
            parts.scores.absorb(product)
            return parts, product
    raise ScheduleError("the scores do not come from a contraction")


def _form(setting: Setting, stage: Stage, summaries: Mapping[Stage, Summary]) -> _Form | None:
    summary, target = summaries[stage], setting.target
    whole = contraction_in(stage, summary)
    assert whole is not None
    has_halves = suits_tensor_cores(setting, stage, summary, whole.rows, whole.columns)
    try:
        parts = _split(setting.schedule, stage, _KEYS[0], summaries)[0]
    except ScheduleError:
        return None
    rows, own = stage.summary.reads[0].indices[:-1], setting.model.summary(parts.scores)
    if (whole.rows in rows) == (whole.columns in rows) or summary.checks:
        return None
    queries, features = (whole.rows, whole.columns)[:: 1 if whole.rows in rows else -1]
    row, width = rows.index(queries), count(summary, [features])
    sides = parts.scores.axes[row], parts.scores.axes[-1]
    if width > _WIDEST or count(summary, [queries]) < SIDE or own.checks:
        return None
    if not with_axes(parts.scores, own, *sides) or min(target.max_block[:2]) < WARP:
        return None

    width = max(power_of_two(width), _NARROWEST)
    on_cores = suits_tensor_cores(setting, parts.scores, own, *sides)
    on_cores = on_cores and has_halves
    products = _products(stage, parts, queries, features, row)
    first, second = (operands_of(setting, x, on_cores) for x in products)
    second = [x for x in second if x.read.tensor != parts.weights.name]
    score, weight = (dtypes.itemsize(x.summary.dtypes[0]) for x in (parts.scores, parts.weights))
    threads, side = ((WARPS, WARPS), SIDE) if on_cores else (_THREADS, 1)
    for keys in _KEYS:
        tiles = [
            Tile(on_cores, threads, (_QUERIES // (threads[0] * side), x // (threads[1] * side)), y)
            for x, y in ((keys, 32 if on_cores else 16), (width, 32 if on_cores else 16))
        ]
        own_bytes = _QUERIES * (keys * (score + weight) + (width + 2) * score + 3 * _VECTOR_BYTES)
        copies = sum(
            x.shared_bytes(y) for z, y in zip((first, second), tiles, strict=True) for x in z
        )
        if own_bytes + copies + CORES_BYTES * on_cores <= target.shared_bytes:
            return _Form(queries, features, row, keys, (tiles[0], tiles[1]))
    return None


def _products(
    stage: Stage, parts: _Parts, queries: Loop, features: Loop, row: int
) -> tuple[Product, Product]:
    scores, sums = parts.scores, parts.sums
    i, j = (sums.axes[1 + stage.axes.index(axis)] for axis in (queries, features))
    first = Product(scores, (scores.axes[row], scores.axes[-1]), scores.reduce_axes)
    return first, Product(sums, (i, j), sums.reduce_axes)


def _schedule(setting: Setting, stage: Stage, parts: _Parts, form: _Form) -> None:
    s, (part,), width = setting.schedule, stage.reduce_axes, form.tiles[1].shape[1]
    others = [x for x in stage.axes if x is not form.queries and x is not form.features]
    bands, strips, i, j = stage.tile(form.queries, form.features, _QUERIES, width)
    # A thread has few rows, since each of its elements rescales itself by the row's largest score.
    along = {"z": WARPS, "y": WARPS} if form.tiles[0].on_cores else {"y": _THREADS[0]}
    rows, row = stage.split(i, WARP if form.tiles[0].on_cores else _THREADS[1])
    threads, columns = {"x": row}, width
    for tag, n in along.items():
        threads[tag], j = stage.split(j, columns := columns // n)
    vectors, lane = stage.split(j, min(columns, setting.target.lanes("float32")))
    stage.reorder(part, *threads.values(), rows, vectors, lane)
    for tag, loop in threads.items():
        stage.bind(loop, f"threadIdx.{tag}")
    stage.unroll(rows)
    stage.unroll(vectors)
    stage.vectorize(lane)
    over_blocks(stage, bands, strips, others)

    weights = s[s.cache_read(parts.weights, "shared", [parts.masses, parts.sums])]
    parts.weights.compute_inline()
    for each in parts.scores, parts.peaks, weights, parts.masses, parts.sums:
        each.compute_at(stage, part)
    for each in parts.peaks, parts.masses:
        each.vectorize(each.reduce_axes[0])
    products = _products(stage, parts, form.queries, form.features, form.row)
    dims = [parts.sums.axes.index(axis) for axis in products[1].sides]
    last = len(weights.axes) - 1
    for each, down, across, length in (
        (parts.scores, form.row, last, form.keys),
        (weights, form.row, last, form.keys),
        (parts.sums, dims[0], dims[1], width),
    ):
        padding = _VECTOR_BYTES // dtypes.itemsize(each.summary.dtypes[0])
        pad_rows(each, down, across, length + padding)
    for product, tile in zip(products, form.tiles, strict=True):
        in_tiles(setting, product, tile, ready=weights.name)
