"""Sorting, and searching in what is sorted. NaN comes last, and ties keep their order.

A CPU runs `sorting.c`. Every other target runs the sorting network here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ast import functions, reductions, tracer
from ..ast.compute import compute, scatter
from ..ast.expr import Expr, settled
from ..ast.extend import extend
from ..ast.functions import isnan, where
from ..ast.table import Op
from ..ast.tensor import Tensor, constant
from ..base import dtypes
from ..base.errors import DefinitionError, describe
from ..base.limits import MAX_SIZE
from . import shapes
from .arranging import moveaxis, reshape
from .control import fori_loop
from .custom import custom_stage, own_c_function
from .elementwise import apply, as_floats, as_tensor, astype, at, checked, made, with_gradient
from .indexing import take_along_axis
from .shapes import Dim

_MOST_LEVELS = MAX_SIZE.bit_length() - 1


def sort(x: object, axis: int | None = -1, *, descending: bool = False) -> Tensor:
    """The elements in order along `axis`, or flattened. NaN counts as the largest."""
    rows, along = _as_rows(x, axis, "sort")
    return moveaxis(in_order(rows, descending=descending), -1, along)


def argsort(x: object, axis: int | None = -1, *, descending: bool = False) -> Tensor:
    """The positions that put `x` in order. Equal elements keep theirs."""
    rows, along = _as_rows(x, axis, "argsort")
    return moveaxis(_sorted(rows, True, descending, 0, rows.shape[-1]), -1, along)


def top_k(x: object, k: Any, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest along `axis`, best first, and their positions."""
    (rows, along), count = _as_rows(x, axis, "top_k"), shapes.dimension(k, "k")
    if shapes.turns_out(count < 0) or shapes.turns_out(count > rows.shape[-1]):
        given = shapes.texts([as_tensor(x).shape])
        raise DefinitionError(f"top_k cannot take {describe(k)} along axis {axis} of shape {given}")
    if not tracer.active.get():
        count = shapes.simplest(functions.minimum(count, rows.shape[-1]))
    positions = _sorted(rows, True, largest, 0, count)
    return moveaxis(take_along_axis(rows, positions), -1, along), moveaxis(positions, -1, along)


def partition(x: object, kth: object, axis: int | None = -1) -> Tensor:
    return sort(x, axis)


def argpartition(x: object, kth: object, axis: int | None = -1) -> Tensor:
    return argsort(x, axis)


def lexsort(keys: Any, axis: int = -1) -> Tensor:
    first, *others = keys
    order = argsort(first, axis)
    for key in others:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


def _as_rows(x: object, axis: int | None, name: str) -> tuple[Tensor, int]:
    tensor = as_tensor(x) if axis is not None else reshape(x, -1)
    along = shapes.one_axis(axis or 0, tensor.ndim, name)
    return moveaxis(tensor, along, -1), along


def in_order(rows: Tensor, start: Dim = 0, count: Dim = None, descending: bool = False) -> Tensor:
    """`count` elements of each sorted row, which must have that many from `start` on."""
    count = rows.shape[-1] if count is None else count

    def back(cotangent: Tensor) -> list[Tensor]:
        positions = _sorted(rows, True, descending, start, count)
        k = [reductions.reduce_axis(dim) for dim in cotangent.shape]
        return [scatter(rows.shape, [*k[:-1], at(positions, k)], at(cotangent, k), k)]

    values = _sorted(rows, False, descending, start, count)
    values = values if values.dtype == rows.dtype else astype(values, rows.dtype)
    return with_gradient(values, [rows], back)


def _sorted(rows: Tensor, positions: bool, descending: bool, start: Dim, count: Dim) -> Tensor:
    """Part of each sorted row: its values, or where they were."""
    dtype, (*batch, length) = dtypes.widened(rows.dtype), rows.shape

    def portable(own: Tensor, *_: object) -> Tensor:
        found = _network(own, positions, descending)
        return made([*batch, count], lambda i: at(found, [*i[:-1], i[-1] + start]), "sort")

    bits = max(dtypes.bits(dtype), 32)
    macros = {"VALUE": dtypes.IN_C[dtype], "BITS": bits, "IS_FLOAT": dtypes.is_float(dtype)}
    macros |= {
        "IS_UNSIGNED": "uint" in dtype,
        "POSITIONS": positions,
        "DESCENDING": bool(descending),
    }
    code = own_c_function("sorting.c", "sort_rows", **macros)
    given = rows if rows.dtype == dtype else astype(rows, dtype)
    sizes = map(settled, (shapes.product(batch), length, start, count))
    scratch = [(2 * length, f"int{bits}"), (2 * length * int(positions), "int64")]
    result: Tensor = custom_stage(code, portable, [given, *sizes], [], scratch)
    return result


def _precedes(a: Expr, b: Expr) -> Expr:
    return (a < b) | (isnan(b) & ~isnan(a)) if dtypes.is_float(a.dtype) else a < b


def _network(rows: Tensor, positions: bool, descending: bool) -> Tensor:
    """A bitonic sort. Every step puts the lesser of each pair first, so any length will do."""
    length = rows.shape[-1]
    levels = functions.call(Op.LOG2, functions.maximum(2.0 * length - 1, 1)).astype("int64")
    # An element's partner is at its own position with these bits flipped.
    flips: list[int] = []
    for level in range(_MOST_LEVELS):
        flips += [(2 << level) - 1, *(1 << n for n in reversed(range(level)))]
    table = extend(constant(flips, name="partners"), "edge")

    def step(t: Expr, state: Sequence[Tensor]) -> Any:
        def exchanged(*i: Expr) -> list[Expr]:
            other = i[-1] ^ table[t]
            own, theirs = ([extend(x, "edge")[(*i[:-1], k)] for x in state] for k in (i[-1], other))
            a, b = (own, theirs) if descending else (theirs, own)
            ahead, behind = _precedes(a[0], b[0]), _precedes(b[0], a[0])
            if positions:
                ahead |= ~behind & (theirs[1] < own[1])
                behind = ~ahead
            swaps = (other < length) & where(other > i[-1], ahead, behind)
            return [where(swaps, y, x) for x, y in zip(own, theirs, strict=True)]

        return compute(rows.shape, exchanged, "exchange")

    start = (rows, made(rows.shape, lambda i: i[-1], "positions"))[: 1 + positions]
    last: Tensor = fori_loop(0, levels * (levels + 1) // 2, step, start)[-1]
    return last


def _steps_of_a_search(length: Dim) -> int:
    trace = tracer.active.get()
    known = length if isinstance(length, int) else trace.peek(length) if trace else None
    if known is None:
        return _MOST_LEVELS
    shapes.turns_out(length < 1 << int(known).bit_length())
    return int(known).bit_length()


def searchsorted(a: object, v: object, side: str = "left", sorter: object = None) -> Tensor:
    table, values = as_tensor(a), as_tensor(v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise DefinitionError('searchsorted takes a sorted vector, and side="left" or "right"')
    if sorter is not None and not shapes.are_same(as_tensor(sorter).shape, table.shape):
        raise DefinitionError("the sorter of searchsorted needs a position for each element")
    table = table if sorter is None else table[sorter]
    length, dtype = table.shape[0], dtypes.promote(table.dtype, values.dtype)
    levels, items = _steps_of_a_search(length), extend(table, "edge")

    def position(value: Expr) -> Expr:
        found, value = settled(0).astype("int64"), value.astype(dtype)
        for step in (1 << level for level in reversed(range(levels))):
            item = items[found + (step - 1)].astype(dtype)
            passes = _precedes(item, value) if side == "left" else ~_precedes(value, item)
            found |= passes.astype("int64") * step
        return where(length > 0, functions.minimum(found, length), 0)

    result: Tensor = apply(position, [values], "searchsorted")
    return result


def digitize(x: object, bins: object, right: bool = False) -> Any:
    edges, side = as_tensor(bins), "left" if right else "right"
    if edges.ndim != 1:
        raise DefinitionError("digitize takes a vector of edges")
    falls = (edges[:1] > edges[-1:]).any()
    rising: Any = np.where(falls, edges[::-1], edges)
    found = searchsorted(rising, x, side)
    found = checked(found, (rising[1:] < rising[:-1]).sum(), "edges out of order", "digitize")
    return np.where(falls, edges.shape[0] - found, found)


def isin(
    x: object, test_elements: object, assume_unique: bool = False, invert: bool = False
) -> Any:
    values, table = as_tensor(x), sort(test_elements, None)
    # A signed type and uint64 would meet in float64, which rounds.
    are_integers = dtypes.is_integer(values.dtype) and dtypes.is_integer(table.dtype)
    sought = astype(values, table.dtype) if are_integers else values
    present = searchsorted(table, sought, "right") > searchsorted(table, sought)
    return (present & (sought == values)) ^ bool(invert)


def interp(x: object, xp: object, fp: object, left: Any = None, right: Any = None) -> Any:
    points, knots, heights = (astype(as_floats(each), "float64") for each in (x, xp, fp))
    fits = (
        knots.ndim == heights.ndim == 1
        and shapes.unified(knots.shape[0], heights.shape[0]) is not None
    )
    if not fits or shapes.turns_out(knots.shape[0] == 0):
        raise DefinitionError("interp takes two vectors of one length, which is not 0")
    last = knots.shape[0] - 1

    def height(point: Expr, after: Expr) -> Expr:
        ends = [[functions.clip(n, 0, last)] for n in (after - 1, after)]
        (x0, x1), (y0, y1) = ([at(each, n) for n in ends] for each in (knots, heights))
        flat = (point == x0) | (y0 == y1)
        line = where(flat, y0, (y1 - y0) / where(flat, 1, x1 - x0) * (point - x0) + y0)
        line = line if left is None else where(after == 0, left, line)
        line = line if right is None else where(point > at(knots, [last]), right, line)
        return where(isnan(point) & (last > 0), point, line)

    return apply(height, [points, searchsorted(knots, points, "right")], "interp")
