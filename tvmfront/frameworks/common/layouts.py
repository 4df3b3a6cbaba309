"""Keeps images in the layout that suits convolutions, from one of them to the next.

Channels are last, and a small image has all its pixels in one row. Other operators are handed a
view of that with channels first.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ...ast.tensor import Operation, Tensor
from ...ops.shapes import Dim

# A row that is no longer would leave much of its last tile of registers empty.
_SHORT_ROW = 16
# What each view shows.
_transposed = weakref.WeakKeyDictionary[Operation, Tensor]()
_reshaped = weakref.WeakKeyDictionary[Operation, Tensor]()


def channels_first(image: Tensor) -> Tensor:
    view = image.transpose(0, image.ndim - 1, *range(1, image.ndim - 1))
    _transposed[view._op] = image
    return view


def channels_last(x: Tensor) -> Tensor:
    if x.ndim < 3:
        raise ValueError(f"an image has a batch, channels and more, not {x.ndim} dimensions")
    return _transposed[x._op] if x._op in _transposed else x.transpose(0, *range(2, x.ndim), 1)


def has_channels_last(x: Tensor) -> bool:
    return x._op in _transposed


def axis_with_channels_last(axis: int, rank: int) -> int:
    return (0, rank - 1, *range(1, rank - 1))[axis]


def has_short_rows(extents: Sequence[Dim]) -> bool:
    is_fixed = all(isinstance(n, int) for n in extents)
    return is_fixed and len(extents) > 1 and 1 < extents[-1] <= _SHORT_ROW


def from_one_row(rows: Tensor, extents: Sequence[int]) -> Tensor:
    image = rows.reshape(rows.shape[0], *extents, rows.shape[-1])
    _reshaped[image._op] = rows
    return image


def in_one_row(image: Tensor) -> Tensor:
    batch, *extents, channels = image.shape
    if image._op in _reshaped:
        return _reshaped[image._op]
    return image.reshape(batch, math.prod(extents), channels)


def in_their_layout(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """An elementwise `function`, computed in the layout in which an operand is stored."""
    arrays = {n: x for n, x in enumerate(inputs) if isinstance(x, Tensor) and x.ndim}
    rank = max((x.ndim for x in arrays.values()), default=0)
    if not any(x._op in _transposed and x.ndim == rank for x in arrays.values()):
        return function(*inputs)

    def applied(layout: Callable[[Tensor], Tensor]) -> Any:
        return function(*(layout(images[n]) if n in images else x for n, x in enumerate(inputs)))

    images = {
        n: channels_last(x if x.ndim == rank else x[(None,) * (rank - x.ndim)])
        for n, x in arrays.items()
    }
    extents = next((x.shape[1:-1] for x in images.values() if x._op in _reshaped), None)
    if extents and all(x.shape[1:-1] in (extents, (1,) * len(extents)) for x in images.values()):
        return channels_first(from_one_row(applied(in_one_row), extents))
    return channels_first(applied(lambda x: x))
