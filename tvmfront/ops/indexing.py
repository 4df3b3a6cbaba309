"""Slices, and indexing by tensors of integers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from ..analysis.algebra import greatest
from ..ast import functions, tracer
from ..ast.expr import Expr, as_expr, as_index, binary, contains
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError
from . import bodies, shapes, writes
from .elementwise import as_tensor, at, broadcast_reader, is_whole, made, stored, view
from .shapes import Dim


class Selection(NamedTuple):
    """The elements that a key picks out."""

    shape: Sequence[Dim]
    # Where the one at some position comes from.
    locate: writes.Locate
    # Whether the key has more than slices, and whether it has tensors.
    picks: bool
    gathers: bool

    def of(self, x: Tensor) -> Tensor:
        def element(i: Sequence[Expr]) -> Expr:
            # Only a slice is sure to stay within x, which may itself be a view of more.
            return x._element_at(self.locate(i)) if self.picks else at(x, self.locate(i))

        return (made if self.gathers else view)(self.shape, element, "slice")


def getitem(x: Tensor, key: object) -> Tensor:
    given, tensor = key if isinstance(key, tuple) else (key,), as_tensor(x)
    chosen = selection(tensor, given)
    is_flat = (table := writes.active.get()) and x in table.flats
    if is_flat or any(is_whole(item) and getattr(item, "ndim", 1) for item in given):
        return chosen.of(tensor)
    return writes.viewing(chosen.of(tensor), x, chosen.of, chosen.locate, key)


def element(x: Tensor, key: object) -> Expr:
    """Read lazily, an element would keep the old array alive past the next write to it."""
    value, table = writes.to_read(x)._element(key), writes.active.get()
    return stored(value, "element") if table and not value._free and table.may_change(x) else value


def position_in_a_loop(index: Expr, extent: Dim) -> Expr:
    if not contains(index, Op.READ):
        behind = binary(Op.ADD, index, extent)
        if shapes.never_negative(index):
            # If this holds too, the kernel need not test it.
            shapes.never_negative(binary(Op.SUBTRACT, binary(Op.SUBTRACT, extent, index), 1))
            return index
        if shapes.never_negative(binary(Op.SUBTRACT, -1, index)):
            return behind
    return from_end(index, extent)


def takes_all(key: object) -> bool:
    return all(
        x is Ellipsis or (isinstance(x, slice) and x.start is x.stop is x.step is None)
        for x in (key if isinstance(key, tuple) else [key])
    )


def is_mask(item: Any) -> bool:
    if isinstance(item, Tensor | np.ndarray):
        return bool(item.dtype == "bool")
    return isinstance(item, list | tuple) and bool(item) and as_tensor(item).dtype == "bool"


def around_mask(x: Tensor, given: Sequence[Any]) -> tuple[Tensor, Tensor, int]:
    """The view that a key gives with whole slices for its mask; the mask; and its first axis."""
    at_mask, *others = [n for n, item in enumerate(given) if is_whole(item)]
    apart = _picking(given)[-1] - _picking(given)[0] >= len(_picking(given))
    if others or apart:
        raise DefinitionError("a mask goes only with slices, and with single indices next to it")
    mask, after = as_tensor(given[at_mask]), given[at_mask + 1 :]
    whole = getitem(x, (*given[:at_mask], *[slice(None)] * mask.ndim, *after))
    kept = [[y for y in side if isinstance(y, slice | None)] for side in (given[:at_mask], after)]
    from_the_end = any(item is Ellipsis for item in given[:at_mask])
    axis = whole.ndim - len(kept[1]) - mask.ndim if from_the_end else len(kept[0])
    require_match(mask.shape, whole.shape[axis:], x)
    return whole, mask, axis


def require_match(mask_shape: Sequence[Dim], dims: Sequence[Dim], x: Tensor) -> None:
    """`dims` are those of `x` from the mask's first on."""
    if any(dim is None for dim in map(shapes.unified, mask_shape, dims)):
        given = shapes.texts([mask_shape, x.shape])
        raise DefinitionError(f"a mask must match what it indexes, not shapes {given}")


def selection(x: Tensor, given: tuple[Any, ...]) -> Selection:
    items = spelled_out(x, given)
    arrays = {n: _index_tensor(item, x) for n, item in enumerate(items) if is_whole(item)}
    picked = shapes.broadcast([each.shape for each in arrays.values()], "indexing")
    readers = {n: broadcast_reader(each, picked) for n, each in arrays.items()}
    first = _first_picking(items, given)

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

    def locate(i: Sequence[Expr]) -> list[Expr]:
        return [each if isinstance(each, Expr) else each(i) for each in sources]

    return Selection(shape, locate, bool(_picking(items)), bool(arrays))


def _first_picking(items: Sequence[object], given: Sequence[object]) -> int:
    """As in NumPy, the picked dimensions go first unless their indices are next to each other."""
    single, written = _picking(items), _picking(given)
    return single[0] if single and written[-1] - written[0] == len(written) - 1 else 0


def first_picked(x: Tensor, given: tuple[Any, ...]) -> int:
    """Where in `x[given]` the dimensions that come from its index tensors start."""
    return _first_picking(spelled_out(x, given), given)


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
    return selection(tensor, (*before, as_tensor(indices))).of(tensor)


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


def spelled_out(x: Any, key: tuple[Any, ...]) -> list[Any]:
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
    in_a_loop = bodies.active.get() is not None
    ends = [x if x is None else _bound(x, in_a_loop) for x in bounds]
    if all(x is None or isinstance(x, int) for x in (*ends, extent)):
        positions = range(extent)[slice(ends[0], ends[1], step)]
        return positions.start, step, len(positions)
    if ends[0] is None and ends[1] is None and step == 1:
        return 0, 1, extent
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    clamp = _clamped_in_a_loop if in_a_loop else _clamped
    begin, end = (
        default if given is None else clamp(given, extent, low, high)
        for given, default in zip(ends, (low, high) if step > 0 else (high, low), strict=True)
    )
    span = end - begin if step > 0 else begin - end
    span = span if in_a_loop and shapes.never_negative(span) else functions.maximum(span, 0)
    length = span if abs(step) == 1 else (span + (abs(step) - 1)) // abs(step)
    if in_a_loop:
        return shapes.normal(begin), step, shapes.normal(length)
    first, last = (0 if x is None else x for x in ends)
    if step == 1 and isinstance(first, int) and isinstance(last, int):
        if first >= 0 and (last < 0 or ends[1] is None):
            # In this form the clamps of slices of slices merge, so that their lengths compare.
            shapes.known_as(as_expr(length), greatest(shapes.term_of(extent) - first + last, 0))
    return shapes.simplest(begin), step, shapes.simplest(length)


def _bound(bound: Any, in_a_loop: bool) -> Dim:
    """In a run-time loop it may come from data."""
    if in_a_loop and isinstance(bound, Expr | Tensor):
        if contains(value := as_index(as_expr(bound), "a slice's bound"), Op.READ):
            return value
    return shapes.dimension(bound, "a slice's bound")


def _clamped_in_a_loop(bound: Dim, extent: Dim, low: Dim, high: Dim) -> Dim:
    if isinstance(bound, int):
        bound = max(min(bound, 2**49), -(2**49))
    elif contains(bound, Op.READ):
        return shapes.measured(from_end(bound.astype("int64"), extent), low, high)
    if shapes.never_negative(bound):
        return bound if shapes.never_negative(high - bound) else functions.minimum(bound, high)
    behind = extent + bound
    behind = behind if shapes.never_negative(behind - low) else functions.maximum(behind, low)
    if shapes.never_negative(-1 - bound):
        return behind
    return functions.where(bound < 0, behind, functions.minimum(bound, high))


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
