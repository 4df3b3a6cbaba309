"""Keeps images with their channels last from one convolution to the next.

A convolution's result is handed on as a transposed view, which takes no memory and is no stage.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ...ast.tensor import Operation, Tensor

_viewed = weakref.WeakKeyDictionary[Operation, Tensor]()


def channels_first(image: Tensor) -> Tensor:
    view = image.transpose(0, image.ndim - 1, *range(1, image.ndim - 1))
    _viewed[view._op] = image
    return view


def channels_last(x: Tensor) -> Tensor:
    if x.ndim < 3:
        raise ValueError(f"an image has a batch, channels and more, not {x.ndim} dimensions")
    return _viewed[x._op] if x._op in _viewed else x.transpose(0, *range(2, x.ndim), 1)


def in_their_layout(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """An elementwise `function`, with channels last if that is how an operand is stored."""
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    rank = max((x.ndim for x in tensors), default=0)
    if not any(x._op in _viewed and x.ndim == rank for x in tensors):
        return function(*inputs)

    def moved(x: Any) -> Any:
        if not isinstance(x, Tensor) or not x.ndim:
            return x
        return channels_last(x if x.ndim == rank else x[(None,) * (rank - x.ndim)])

    return channels_first(function(*map(moved, inputs)))
