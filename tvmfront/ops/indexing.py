"""Slices, and indexing by tensors of integers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any

from ..ast import functions, tracer
from ..ast.expr import Expr, as_expr, as_index
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError
from . import shapes, writes
from .elementwise import as_tensor, at, broadcast_reader, is_whole, made, view
from .shapes import Dim


def getitem(x: Tensor, key: object) -> Tensor:
    given = key if isinstance(key, tuple) else (key,)
    result = _selected(as_tensor(x), given)
    if any(is_whole(item) and getattr(item, "ndim", 1) for item in given):
        return result
    read, write = functools.partial(_selected, given=given), functools.partial(_replaced, given)
    return writes.viewing(result, x, read, write)


def _replaced(given: tuple[Any, ...], x: Tensor, part: Tensor) -> Tensor:
    """`x`, with `part` in the place that slices and single indices select."""

    def element(i: Sequence[Expr]) -> Expr:
        dims = zip(i, x.shape, strict=True)
        inside, position = as_expr(True), list[Any]()
        for item in _spelled_out(x, given):
            if item is None:
                position.append(0)
                continue
            index, extent = next(dims)
            if not isinstance(item, slice):
                inside &= index == x._position_along(item, extent)
            elif item.start is item.stop is item.step is None:
                position.append(index)
            else:
                begin, step, length = _sliced(item, extent)
                offset = index - begin if step > 0 else begin - index
                position.append(offset // abs(step))
                inside &= (offset >= 0) & (offset % abs(step) == 0) & (position[-1] < length)
        return functions.where(inside, at(part, position), at(x, i))

    return made(x.shape, element, "write")


def _selected(x: Tensor, given: tuple[Any, ...]) -> Tensor:
    items = _spelled_out(x, given)
    arrays = {n: _index_tensor(item, x) for n, item in enumerate(items) if is_whole(item)}
    picked = shapes.broadcast([each.shape for each in arrays.values()], "indexing")
    readers = {n: broadcast_reader(each, picked) for n, each in arrays.items()}
    # As in NumPy, the picked dimensions go first unless their indices are next to each other.
    single, written = _picking(items), _picking(given)
    first = single[0] if single and written[-1] - written[0] == len(written) - 1 else 0

    shape: list[Dim] = []
    # For each of x's dimensions, its index, or what gives that from the result's.
    sources: list[Expr | Callable[[Sequence[Expr]], Expr]] = []
    start = 0
    for n, item in enumerate(items):
        if n == first:
            start, shape = len(shape), [*shape, *picked]
        if item is None:
            shape.append(1)
            continue
        extent = x.shape[len(sources)]
        if isinstance(item, slice):
            begin, step, length = _sliced(item, extent)
            sources.append(functools.partial(_stepped, begin, step, len(shape)))
            shape.append(length)
        elif n in readers:
            span = slice(start, start + len(picked))
            sources.append(functools.partial(_picked, readers[n], span, extent))
        else:
            sources.append(x._position_along(item, extent))

    def element(i: Sequence[Expr]) -> Expr:
        indices = tuple(each if isinstance(each, Expr) else each(i) for each in sources)
        # Only a slice is sure to stay within x, which may itself be a view of more.
        return x._element(indices) if single else at(x, indices)

    return (made if arrays else view)(shape, element, "slice")


def _picking(items: Sequence[object]) -> list[int]:
    return [n for n, x in enumerate(items) if not isinstance(x, slice | EllipsisType | None)]


def _stepped(begin: Dim, step: int, dim: int, i: Sequence[Expr]) -> Expr:
    moved = i[dim] if step == 1 else i[dim] * step
    return moved if isinstance(begin, int) and begin == 0 else moved + begin


def _picked(
    read: Callable[[Sequence[Expr]], Expr], span: slice, extent: Dim, i: Sequence[Expr]
) -> Expr:
    return from_end(read(i[span]), extent)


def take(x: object, indices: object, axis: int | None = None) -> Tensor:
    """The elements at `indices` along `axis`, or in the flattened tensor. -1 is the last."""
    tensor = as_tensor(x)
    if axis is None:
        tensor, axis = tensor.reshape(-1), 0
    before = (slice(None),) * shapes.one_axis(axis, tensor.ndim, "take")
    return _selected(tensor, (*before, as_tensor(indices)))


def take_along_axis(x: object, indices: object, axis: int = -1) -> Tensor:
    tensor, chosen = as_tensor(x), as_tensor(indices)
    along = shapes.one_axis(axis, tensor.ndim, "take_along_axis")
    if _index_tensor(chosen, tensor).ndim != tensor.ndim:
        raise DefinitionError("take_along_axis needs as many dimensions in the indices as in x")
    rest = [1 if n == along else dim for n, dim in enumerate(tensor.shape)]
    shape = shapes.broadcast([chosen.shape, rest], "take_along_axis")
    index, fixed = broadcast_reader(chosen, shape), list(map(shapes.stretches, rest, shape))

    def element(i: Sequence[Expr]) -> Expr:
        position: list[Any] = [0 if f else each for f, each in zip(fixed, i, strict=True)]
        position[along] = from_end(index(i), tensor.shape[along])
        return tensor[tuple(position)]  # type: ignore[no-any-return]

    return made(shape, element, "take")


def from_end(index: Expr, extent: Dim) -> Expr:
    wide = as_index(index, "an index")
    return functions.where(wide < 0, wide + extent, wide) if dtypes.is_signed(index.dtype) else wide


def _spelled_out(x: Tensor, key: tuple[Any, ...]) -> list[Any]:
    dots = [n for n, item in enumerate(key) if item is Ellipsis]
    used = sum(item is not None and item is not Ellipsis for item in key)
    if used > x.ndim or len(dots) > 1:
        raise DefinitionError(
            f"{x.name} has shape {shapes.texts([x.shape])}, so it takes {x.ndim} "
            f"{'index' if x.ndim == 1 else 'indices'} and one ... at most, not {len(key)}"
        )
    gap = dots[0] if dots else len(key)
    return [*key[:gap], *[slice(None)] * (x.ndim - used), *key[gap + 1 :]]


def _index_tensor(item: object, x: Tensor) -> Tensor:
    tensor = as_tensor(item)
    if not dtypes.is_integer(tensor.dtype):
        mask = "; a mask would make the shape depend on data, so use tv.where"
        raise DefinitionError(
            f"{x.name} is indexed by integers, not {tensor.dtype}" + mask * (tensor.dtype == "bool")
        )
    return tensor


def _sliced(item: slice, extent: Dim) -> tuple[Dim, int, Dim]:
    """The first position, the step and the length."""
    step = 1 if item.step is None else shapes.integer(item.step, "a slice's step")
    if step == 0:
        raise DefinitionError("a slice's step cannot be 0")
    bounds = item.start, item.stop
    ends = [x if x is None else shapes.dimension(x, "a slice's bound") for x in bounds]
    if all(x is None or isinstance(x, int) for x in (*ends, extent)):
        positions = range(extent)[slice(ends[0], ends[1], step)]
        return positions.start, step, len(positions)
    if ends[0] is None and ends[1] is None and step == 1:
        return 0, 1, extent
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    begin, end = (
        default if given is None else _clamped(given, extent, low, high)
        for given, default in zip(ends, (low, high) if step > 0 else (high, low), strict=True)
    )
    span = functions.maximum(end - begin if step > 0 else begin - end, 0)
    length = span if abs(step) == 1 else (span + (abs(step) - 1)) // abs(step)
    return shapes.simplest(begin), step, shapes.simplest(length)


def _clamped(bound: Dim, extent: Dim, low: Dim, high: Dim) -> Dim:
    if isinstance(bound, int):
        bound = max(min(bound, 2**49), -(2**49))
    term = shapes.term_of(bound)
    # Where the sign is open, `tv.jit` looks at it; elsewhere the kernel chooses.
    negative = term.high < 0 if term.low >= 0 or term.high < 0 else tracer.look(bound < 0)
    ahead, behind = functions.minimum(bound, high), functions.maximum(extent + bound, low)
    if negative is None:
        return functions.where(bound < 0, behind, ahead)
    return behind if negative else ahead
