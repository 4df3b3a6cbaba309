"""How a jitted function's results lie in memory, and which of them share a stage."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ast.compute import compute
from ..ast.signature import operations
from ..ast.tensor import Operation, Tensor
from ..ops import shapes
from ..ops.arranging import transpose
from ..ops.elementwise import at
from ..runtime.device_arrays import DeviceArray
from .arguments import ArrayKind, kind_of


def is_dense(out: object) -> bool:
    """In some order of its dimensions. One that is not given will be allocated so."""
    kind = kind_of(out) if isinstance(out, np.ndarray | DeviceArray) else None
    return out is None or (isinstance(kind, ArrayKind) and not kind.strided)


def is_well_behaved(x: object) -> bool:
    return isinstance(x, np.ndarray) and bool(x.flags.aligned and x.dtype.isnative and x.size)


def same_arrays(outs: Sequence[object], leaves: Sequence[object]) -> tuple[int | None, ...]:
    """For each of `outs`, the first argument that is exactly that well-behaved array."""

    def place(x: object) -> object:
        return repr(x.__array_interface__) if is_well_behaved(x) else None  # type: ignore[attr-defined]

    first = {place(leaves[n]): n for n in reversed(range(len(leaves) if outs else 0))}
    first.pop(None, None)
    return tuple(first.get(place(each)) for each in outs)


def orders_of(
    tensors: Sequence[Tensor], wanted: Sequence[ArrayKind | None], kinds: Sequence[object]
) -> list[tuple[int, ...]]:
    """As in NumPy, an elementwise result follows its operands' order in memory."""
    given = {x.order for x in kinds if isinstance(x, ArrayKind) and x.ones.count(False) > 1}
    ranks = Counter(map(len, given))
    followed = {len(order): order for order in given if ranks[len(order)] == 1 and unusual(order)}
    elementwise = _elementwise_operations(tensors) if followed else set()
    orders = []
    for tensor, layout in itertools.zip_longest(tensors, wanted):
        order = followed.get(tensor.ndim) if tensor._op in elementwise else None
        order = layout.order if layout and len(layout.order) == tensor.ndim else order
        orders.append(order or tuple(range(tensor.ndim)))
    return orders


def unusual(order: tuple[int, ...]) -> tuple[int, ...] | None:
    return None if order == tuple(sorted(order)) else order


def _elementwise_operations(tensors: Sequence[Tensor]) -> set[Operation]:
    """Those that come from the inputs by elementwise work and views alone."""
    found: set[Operation] = set()
    for op in operations(tensors):
        keeps_order = op.is_elementwise or op.view or not op.is_computed
        if keeps_order and found.issuperset(op.producers()):
            found.add(op)
    return found


def as_stored(
    tensors: Sequence[Tensor], orders: Sequence[Sequence[int]], most: int
) -> list[Tensor]:
    """Each result in memory's order. Up to `most` elementwise ones of one shape share a stage."""
    stored = [transpose(tensor, order) for tensor, order in zip(tensors, orders, strict=True)]
    # One that is read by other than elementwise work is best kept as a stage of its own.
    needed: set[Operation] = set()
    for op in reversed(operations(tensors) if len(tensors) > 1 else []):
        if op in needed or not (op.is_elementwise or op.is_permutation):
            needed.update(op.producers())
    groups: list[list[int]] = []
    # Shapes can be equal only if they have the same constants, and use the same sizes.
    similar: defaultdict[object, list[list[int]]] = defaultdict(list)
    for n, tensor in enumerate(tensors):
        if tensor._op.is_elementwise and tensor._op not in needed:
            shape = stored[n].shape
            rivals = similar[tuple(x.free or x for x in map(shapes.term_of, shape))]
            alike = (g for g in rivals if len(g) < most and _same_shape(stored[g[0]].shape, shape))
            if (group := next(alike, None)) is None:
                rivals.append(group := [])
                groups.append(group)
            group.append(n)
    for group in [each for each in groups if len(each) > 1]:
        parts = [stored[n] for n in group]
        together = compute(parts[0].shape, lambda *i, xs=parts: [at(x, i) for x in xs], "results")
        for n, tensor in zip(group, together, strict=True):
            stored[n] = tensor
    return stored


def _same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return all(map(shapes.provably_equal, a, b))
