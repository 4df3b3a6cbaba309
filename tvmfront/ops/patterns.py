"""Tensors that repeat, rotate or pick out another's elements: roll, tile, triu and their kin."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ast import functions
from ..ast.expr import Expr, as_index
from ..ast.extend import extend
from ..ast.reductions import as_tuple
from ..ast.tensor import Tensor
from ..base.errors import DefinitionError, describe
from . import reductions, shapes
from .arranging import broadcast_to, flip, moveaxis, reshape, reshaped, swapaxes
from .elementwise import as_tensor, at, copy, is_whole, made, view
from .indexing import take
from .writes import viewing

# Up to this shift, a roll is a border, which the loops peel off.
_SHORT_SHIFT = 8


def roll(x: object, shift: Any, axis: Any = None) -> Tensor:
    tensor = as_tensor(x)
    if axis is None:
        return reshaped(roll(reshape(tensor, -1), shift, 0), tensor.shape)
    shifts, axes = (as_tuple(y.tolist() if isinstance(y, np.ndarray) else y) for y in (shift, axis))
    count = max(len(shifts), len(axes))
    if {len(shifts), len(axes)} - {1, count}:
        raise DefinitionError(f"roll needs a shift for each axis, not {describe(shift)}")
    for by, along in zip(shifts * count, axes * count if len(axes) == 1 else axes, strict=False):
        tensor = _rolled(tensor, by, shapes.one_axis(along, tensor.ndim, "roll"))
    return tensor


def _rolled(x: Tensor, shift: Any, along: int) -> Tensor:
    by, extent = as_index(shift, "the shift of roll"), x.shape[along]

    def element(i: Sequence[Expr]) -> Expr:
        def moved(index: Expr) -> list[Expr]:
            return [*i[:along], index, *i[along + 1 :]]

        if isinstance(shift, int) and abs(shift) <= _SHORT_SHIFT:
            beyond = [n == along for n in range(x.ndim)]
            return extend(x, "wrap")._read_beyond(moved(i[along] - by), beyond)
        index = i[along] - functions.clip(by % functions.maximum(extent, 1), 0, extent)
        return functions.where(index < 0, at(x, moved(index + extent)), at(x, moved(index)))

    return made(x.shape, element, "roll")


def tile(x: object, reps: Any) -> Tensor:
    tensor, counts = as_tensor(x), shapes.dimensions(_listed(reps), "a number of repeats")
    rank = max(tensor.ndim, len(counts))
    counts = [1] * (rank - len(counts)) + counts
    tensor = reshape(tensor, [1] * (rank - tensor.ndim) + list(tensor.shape))
    pairs = list(zip(counts, tensor.shape, strict=True))

    def element(i: Sequence[Expr]) -> Expr:
        each = zip(i, pairs, strict=True)
        return at(tensor, [k if shapes.is_one(times) else k % n for k, (times, n) in each])

    return made([shapes.product(pair) for pair in pairs], element, "tile")


def _listed(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def repeat(x: object, repeats: Any, axis: Any = None) -> Tensor:
    tensor = as_tensor(x) if axis is not None else reshape(x, -1)
    along = shapes.one_axis(axis or 0, tensor.ndim, "repeat")
    if is_whole(repeats):
        counts = np.asarray(repeats)
        if counts.size == 1:
            return repeat(tensor, counts.item(), along)
        if (
            counts.ndim > 1
            or (counts < 0).any()
            or shapes.unified(tensor.shape[along], counts.size) is None
        ):
            raise DefinitionError(f"repeat needs a count for each element, not {describe(repeats)}")
        return take(tensor, np.arange(counts.size).repeat(counts), along)
    times = shapes.dimension(repeats, "the number of repeats")
    shape = [shapes.product([n, times]) if d == along else n for d, n in enumerate(tensor.shape)]
    spread = tensor[(slice(None),) * (along + 1) + (None,)]
    wider = [times if d == along + 1 else n for d, n in enumerate(spread.shape)]
    return reshaped(broadcast_to(spread, wider), shape)


def _triangle(keeps: Callable[[Expr, Any], Any], name: str, x: object, k: Any = 0) -> Tensor:
    tensor = as_tensor(x)
    if not tensor.ndim:
        raise DefinitionError(f"{name} needs at least one dimension")
    tensor = broadcast_to(tensor, tensor.shape * 2) if tensor.ndim == 1 else tensor
    offset = as_index(k, f"the diagonal of {name}")

    def element(i: Sequence[Expr]) -> Expr:
        return functions.where(keeps(i[-1] - i[-2], offset), at(tensor, i), False)

    return made(tensor.shape, element, name)


triu = functools.partial(_triangle, Expr.__ge__, "triu")
tril = functools.partial(_triangle, Expr.__le__, "tril")


def diagonal(x: object, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    matrices, k = moveaxis(as_tensor(x), (axis1, axis2), (-2, -1)), shapes.integer(offset, "offset")
    *batch, rows, columns = matrices.shape
    down, right = max(-k, 0), max(k, 0)
    length = rows if not k and shapes.provably_equal(rows, columns) else None
    if length is None:
        length = shapes.simplest(
            functions.maximum(functions.minimum(rows - down, columns - right), 0)
        )
    result = view(
        [*batch, length], lambda i: at(matrices, [*i[:-1], i[-1] + down, i[-1] + right]), "diagonal"
    )
    return viewing(result, x, lambda base: diagonal(base, k, axis1, axis2))


def diag(x: object, k: Any = 0) -> Tensor:
    tensor, offset = as_tensor(x), shapes.integer(k, "k")
    if tensor.ndim == 2:
        return diagonal(x, offset)
    if tensor.ndim != 1:
        raise DefinitionError(
            f"diag takes a vector or a matrix, not {shapes.texts([tensor.shape])}"
        )

    def element(i: Sequence[Expr]) -> Expr:
        value = extend(tensor, "constant", False)._read_beyond([i[offset < 0]], [offset != 0])
        return functions.where(i[1] - i[0] == offset, value, False)

    return made([tensor.shape[0] + abs(offset) if offset else tensor.shape[0]] * 2, element, "diag")


def diagflat(x: object, k: Any = 0) -> Tensor:
    return diag(reshape(x, -1), k)


def trace(x: object, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: object = None) -> Any:
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1, dtype=dtype)


def fliplr(x: object) -> Tensor:
    return flip(x, 1)


def flipud(x: object) -> Tensor:
    return flip(x, 0)


def matrix_transpose(x: object) -> Tensor:
    return swapaxes(x, -1, -2)


def rot90(x: object, k: Any = 1, axes: Any = (0, 1)) -> Tensor:
    turns, pair = shapes.integer(k, "k") % 4, shapes.some_axes(axes, as_tensor(x).ndim, "rot90")
    if len(pair) != 2:
        raise DefinitionError(f"rot90 takes two axes, not {describe(axes)}")
    flipped = flip(x, [(), pair[1], pair, pair[0]][turns])
    return swapaxes(flipped, *pair) if turns % 2 else flipped


def sliding_window_view(x: object, window_shape: Any, axis: Any = None) -> Tensor:
    tensor, widths = as_tensor(x), shapes.dimensions(window_shape, "a window's size")
    given = range(tensor.ndim) if axis is None else as_tuple(axis)
    axes = [shapes.one_axis(n, tensor.ndim, "sliding_window_view") for n in given]
    shape = list(tensor.shape)
    for along, width in zip(axes, widths, strict=False):
        shape[along] = shapes.simplest(shape[along] - width + 1)
    if len(axes) != len(widths) or any(shapes.turns_out(shape[n] < 1) for n in axes):
        raise DefinitionError(
            f"a window of {describe(window_shape)} does not fit in {shapes.texts([tensor.shape])}"
        )

    def element(i: Sequence[Expr]) -> Expr:
        position = list(i[: tensor.ndim])
        for along, step in zip(axes, i[tensor.ndim :], strict=True):
            position[along] += step
        return at(tensor, position)

    result = view([*shape, *widths], element, "windows")
    return viewing(result, x, lambda base: sliding_window_view(base, widths, axes))


def _centred(sign: int, x: object, axes: Any = None) -> Tensor:
    tensor = copy(as_tensor(x))
    for along in shapes.some_axes(axes, tensor.ndim, "fftshift"):
        tensor = _rolled(tensor, tensor.shape[along] // 2 * sign, along)
    return tensor


fftshift, ifftshift = functools.partial(_centred, 1), functools.partial(_centred, -1)
