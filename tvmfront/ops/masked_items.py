"""`x[key]` and `x[key] = value`, where the key has a mask or indices that a mask selected."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ast import functions, reductions
from ..ast.compute import scatter
from ..ast.tensor import Tensor
from ..base.errors import DefinitionError
from . import indexing
from .arranging import broadcast_to, reshape
from .creating import arange
from .elementwise import as_tensor, at, copy, is_whole
from .masks import Masked, first_masked, lined_up


def selected(x: Any, key: Sequence[Any]) -> Any:
    """`x[key]`, for a key that `has_a_mask`."""
    if (model := first_masked(key)) is None:
        if (plain := _with_positions(x, key)) is not None:
            return x[plain]
        whole, mask, axis = indexing.around_mask(x, key)
        return Masked(whole, copy(mask), axis)._with(whole)
    if model.dtype == "bool" or model.ndim > 1:
        model._as_expr()
    safe = [
        np.where(model._mask, lined_up(item, model), 0)
        if is_whole(item) or isinstance(item, Masked)
        else item
        for item in key
    ]
    values = x[tuple(safe)]
    axis = indexing.first_picked(x, tuple(safe))
    return Masked(values, model._mask, axis)._with(values)


def _with_positions(x: Any, key: Sequence[Any]) -> tuple[Any, ...] | None:
    """A key whose masks are NumPy's arrays, and so known now, with indices in their place."""
    masks = [item for item in key if indexing.is_mask(item)]
    if any(isinstance(item, Tensor) for item in masks):
        return None
    places = [np.nonzero(item) if indexing.is_mask(item) else [item] for item in key]
    taken = [
        0 if item is None or item is ... else len(each)
        for item, each in zip(key, places, strict=True)
    ]
    axis = 0
    for item, count in zip(key, taken, strict=True):
        if indexing.is_mask(item):
            indexing.require_match(np.shape(item), x.shape[axis:], x)
        axis += x.ndim - sum(taken) if item is ... else count
    return tuple(index for each in places for index in each)


def assign(x: Tensor, key: Sequence[Any], value: Any) -> None:
    """`x[key] = value`, for a key that `has_a_mask`."""
    if (model := first_masked(key)) is None:
        if (plain := _with_positions(x, key)) is not None:
            x[plain] = value
            return
        whole, mask, axis = indexing.around_mask(x, key)
        model = Masked(whole, mask, axis)
        whole[...] = np.where(model._where, _typed(lined_up(value, model), x.dtype), whole)
        return
    if (
        model.dtype == "bool"
        or model.ndim > 1
        or any(isinstance(item, slice | None) or item is ... for item in key)
    ):
        raise DefinitionError(
            "an assignment through selected indices takes only indices in its key"
        )
    target, mask = selected(x, key), model._mask
    new = broadcast_to(_typed(lined_up(value, target), x.dtype), target._values.shape)
    k = [reductions.reduce_axis(dim) for dim in mask.shape]
    chosen = [broadcast_to(lined_up(item, model), mask.shape) for item in key]
    places = [
        functions.where(at(mask, k), indexing.from_end(at(index, k), n), 0)
        for index, n in zip(chosen, x.shape, strict=False)
    ]
    # Where an element is named twice, the last one wins.
    turn = functions.where(at(mask, k), at(reshape(arange(mask.size), mask.shape), k), -1)
    last = scatter(x.shape[: len(key)], places, turn, k, "max", "last")
    flat = reshape(new, [mask.size, *x.shape[len(key) :]])
    x[...] = np.where((last >= 0)[(..., *[None] * target._after)], flat[np.maximum(last, 0)], x)


def _typed(value: Any, dtype: str) -> Any:
    """A Python int must fit, as in NumPy."""
    return value if type(value) is int and dtype != "bool" else as_tensor(value).astype(dtype)
