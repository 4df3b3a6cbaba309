"""NumPy's functions that write to their first argument, as the assignments that they stand for."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..base.errors import DefinitionError
from . import shapes, writes
from .creating import arange, asarray, indices
from .elementwise import fitted
from .numerics import unravel_index


def _target(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        raise writes.NeedsATensor(x)
    return x


def _cycled(values: object, positions: Any) -> Any:
    """The values repeat, if there are too few."""
    flat = asarray(values).reshape(-1)
    return flat[positions % flat.shape[0]]


def putmask(x: Any, mask: Any, values: object) -> None:
    new = _cycled(fitted(values, x.dtype), arange(x.size).reshape(x.shape))
    _target(x)[...] = np.where(asarray(mask).reshape(x.shape), new.astype(x.dtype), x)


def place(x: Any, mask: Any, values: object) -> None:
    chosen = asarray(mask, bool).reshape(x.shape)
    putmask(x, chosen, _cycled(fitted(values, x.dtype), chosen.cumsum() - 1))


def put(x: Any, places: object, values: object) -> None:
    flat = asarray(places).reshape(-1)
    key = unravel_index(np.where(flat < 0, flat + x.size, flat), x.shape)
    _target(x)[key] = _cycled(fitted(values, x.dtype), arange(flat.shape[0]))


def put_along_axis(x: Any, places: object, values: object, axis: int) -> None:
    if asarray(places).ndim != x.ndim:
        raise DefinitionError("put_along_axis needs indices with as many dimensions as the array")
    key = list(indices(x.shape, sparse=True))
    key[shapes.one_axis(axis, x.ndim, "put_along_axis")] = asarray(places)
    _target(x)[tuple(key)] = values
