"""Operators that read or write at positions which come from data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tvmfront as tv

from ...ast.tensor import Tensor
from ...ops import shapes
from ...ops.arranging import moveaxis
from ...ops.indexing import first_picked, selection
from ..common.helpers import Unsupported, replaced
from ..common.scatters import from_end, scattered
from .table import Like, axis_of, converted, operator


@operator("embedding")
def embedding(table: Tensor, indices: Tensor, *for_its_gradient: object, like: Like) -> Any:
    return tv.compute(like.shape, lambda *i: table[indices[i[:-1]], i[-1]], "embedding")


@operator("index_select")
def index_select(x: Tensor, dim: int, indices: Tensor, like: Like) -> Any:
    n, rows = axis_of(dim, x), indices.reshape(-1)
    return tv.compute(like.shape, lambda *i: x[replaced(i, n, rows[i[n]])], "index_select")


@operator("gather")
def gather(x: Tensor, dim: int, indices: Tensor, sparse_grad: bool = False) -> Any:
    n = axis_of(dim, x)
    return tv.compute(indices.shape, lambda *i: x[replaced(i, n, indices[i])], "gather")


def _key(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    if any(x is not None and x.dtype in ("bool", "uint8") for x in indices):
        raise Unsupported("it has a mask")
    return tuple(slice(None) if x is None else x for x in indices)


@operator("index.Tensor _unsafe_index.Tensor")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    return selection(x, _key(indices)).of(x)


@operator("index_put _unsafe_index_put")
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Any:
    key, given = _key(indices), {n: each for n, each in enumerate(indices) if each is not None}
    picked = shapes.broadcast([each.shape for each in given.values()], "indexing")
    rows, first = list(range(len(picked))), first_picked(x, key)
    spread = tv.broadcast_to(converted(values, x.dtype), selection(x, key).shape)
    updates = moveaxis(spread, [first + n for n in rows], rows)
    positions = {n: tv.broadcast_to(each, picked) for n, each in given.items()}

    def place(*i: Any) -> Sequence[Any]:
        return [from_end(each[i], x.shape[n]) for n, each in positions.items()]

    leading = moveaxis(x, list(given), list(range(len(given))))
    result = scattered(leading, updates, len(rows), place, "add" if accumulate else "none")
    return moveaxis(result, list(range(len(given))), list(given))


def _scatter(x: Tensor, dim: int, indices: Tensor, source: Any, reduction: str = "none") -> Any:
    def update(*i: Any) -> Any:
        return source[i] if isinstance(source, Tensor) else converted(source, x.dtype)

    n, updates = axis_of(dim, x), tv.compute(indices.shape, update, "updates")
    return scattered(x, updates, x.ndim, lambda *i: replaced(i, n, indices[i]), reduction)


operator("scatter.src scatter.value")(_scatter)
operator("scatter_add")(lambda x, dim, indices, source: _scatter(x, dim, indices, source, "add"))
