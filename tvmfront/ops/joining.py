"""NumPy's other ways to join tensors and to split them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ast.tensor import Tensor
from ..base.errors import DefinitionError, describe
from . import shapes
from .arranging import broadcast_to, concatenate, moveaxis, reshape
from .creating import array, asarray
from .elementwise import astype, fitted, is_whole
from .indexing import take


def _at_least(rank: int, *arrays: object) -> Any:
    def raised(x: Tensor) -> Any:
        return (
            array(x, copy=None, ndmin=min(rank, 2))[..., None]
            if x.ndim < rank == 3
            else array(x, copy=None, ndmin=rank)
        )

    results = tuple(raised(asarray(x)) for x in arrays)
    return results[0] if len(results) == 1 else results


atleast_1d, atleast_2d, atleast_3d = (functools.partial(_at_least, rank) for rank in (1, 2, 3))


def hstack(tensors: Sequence[object]) -> Tensor:
    parts = list(map(atleast_1d, tensors))
    return concatenate(parts, int(any(x.ndim > 1 for x in parts)))


def vstack(tensors: Sequence[object]) -> Tensor:
    return concatenate(list(map(atleast_2d, tensors)), 0)


def dstack(tensors: Sequence[object]) -> Tensor:
    return concatenate(list(map(atleast_3d, tensors)), 2)


def column_stack(tensors: Sequence[object]) -> Tensor:
    return concatenate([x if x.ndim > 1 else x[:, None] for x in map(atleast_1d, tensors)], 1)


def block(arrays: Any) -> Any:
    def depth(item: Any) -> int:
        inner = set(map(depth, item)) if isinstance(item, list) else {-1}
        if len(inner) != 1 or isinstance(item, tuple):
            raise DefinitionError("block takes lists that are nested equally deep, and none empty")
        return inner.pop() + 1

    def rank(item: Any) -> int:
        return max(map(rank, item)) if isinstance(item, list) else asarray(item).ndim

    def joined(item: Any, level: int) -> Any:
        if not level:
            return array(item, ndmin=most)
        return concatenate([joined(part, level - 1) for part in item], -level)

    most = max(depth(arrays), rank(arrays))
    return joined(arrays, depth(arrays))


def append(x: object, values: object, axis: Any = None) -> Tensor:
    return concatenate([x, values], axis)


def _along(x: object, axis: Any, name: str) -> tuple[Any, int]:
    tensor = reshape(x, -1) if axis is None else asarray(x)
    return tensor, shapes.one_axis(axis or 0, tensor.ndim, name)


def _cut(x: Tensor, along: int, ends: Sequence[Any]) -> list[Any]:
    return [x[(slice(None),) * along + (slice(*pair),)] for pair in itertools.pairwise(ends)]


def delete(x: object, obj: Any, axis: Any = None) -> Tensor:
    tensor, along = _along(x, axis, "delete")
    try:
        gone = obj if isinstance(obj, slice | list | tuple) else np.asarray(obj)
        kept = np.delete(np.arange(int(tensor.shape[along])), gone)
    except (IndexError, ValueError) as error:
        raise DefinitionError(f"delete: {error}") from None
    return take(tensor, kept, along)


def insert(x: object, obj: Any, values: object, axis: Any = None) -> Tensor:
    tensor, along = _along(x, axis, "insert")
    if is_whole(obj) or isinstance(obj, slice):
        raise DefinitionError("np.insert on tensors takes one position; use np.concatenate")
    place, extent = shapes.integer(obj, "the position"), tensor.shape[along]
    if shapes.turns_out(extent < abs(place)):
        raise DefinitionError(f"cannot insert at {place} in shape {shapes.texts([tensor.shape])}")
    new = moveaxis(
        array(astype(fitted(values, tensor.dtype), tensor.dtype), ndmin=tensor.ndim), 0, along
    )
    shape = [new.shape[n] if n == along else dim for n, dim in enumerate(tensor.shape)]
    before, after = _cut(tensor, along, [None, place, None])
    return concatenate([before, broadcast_to(new, shape), after], along)


def array_split(x: object, sections: Any, axis: int = 0) -> list[Tensor]:
    tensor, along = _along(x, axis, "split")
    if is_whole(sections):
        return _cut(tensor, along, [None, *sections, None])
    if (count := shapes.integer(sections, "the number of sections")) < 1:
        raise DefinitionError(f"cannot split into {count} sections")
    extent = tensor.shape[along]
    longer = int(extent % count)
    ends = [extent // count * n + min(n, longer) for n in range(1, count)]
    return _cut(tensor, along, [None, *ends, None])


def split(x: object, sections: Any, axis: int = 0) -> list[Tensor]:
    parts, shape = array_split(x, sections, axis), asarray(x).shape
    if not is_whole(sections) and shape[axis] % len(parts):
        raise DefinitionError(
            f"shape {shapes.texts([shape])} does not split into {describe(len(parts))} equal parts "
            f"along axis {axis}; use np.array_split"
        )
    return parts


def hsplit(x: object, sections: Any) -> list[Tensor]:
    return split(x, sections, int(asarray(x).ndim > 1))


def vsplit(x: object, sections: Any) -> list[Tensor]:
    return split(x, sections, 0)


def dsplit(x: object, sections: Any) -> list[Tensor]:
    return split(x, sections, 2)


def unstack(x: object, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(moveaxis(x, axis, 0))


def broadcast_arrays(*arrays: object) -> tuple[Tensor, ...]:
    shape = shapes.broadcast([asarray(x).shape for x in arrays], "broadcast_arrays")
    return tuple(broadcast_to(x, shape) for x in arrays)
