"""Writing at positions that come from data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tvmfront as tv

from ...ast.tensor import Tensor
from .helpers import chosen


def from_end(index: Any, extent: Any) -> Any:
    wide = index.astype("int64")
    return tv.where(wide < 0, wide + extent, wide)


def scattered(
    x: Tensor, updates: Tensor, rows: int, place: Callable[..., Sequence[Any]], reduction: str
) -> Any:
    """The first `rows` indices of `updates` give, by `place`, the first indices of `x`."""
    if not rows:
        return scattered(x, updates[None], 1, lambda _: place(), reduction)
    axes = [tv.reduce_axis(n) for n in updates.shape]
    target = place(*axes[:rows])
    if reduction != "none":
        join = chosen(
            "the reduction",
            reduction,
            {"add": Tensor.__add__, "max": tv.maximum, "min": tv.minimum},
        )
        index = *target, *axes[rows:]
        return join(
            x, tv.scatter(x.shape, index, updates[tuple(axes)], axes, reduction, dtype=x.dtype)
        )
    order: Any = 0
    for axis, extent in zip(axes[:rows], updates.shape, strict=False):
        order = order * extent + axis
    last = tv.scatter(x.shape[: len(target)], target, order, axes[:rows], "max", "last_update")

    def element(*i: Any) -> Any:
        found = rest = last[i[: len(target)]]
        source: list[Any] = []
        for extent in reversed(updates.shape[1:rows]):
            source, rest = [rest % extent, *source], rest // extent
        return tv.where(found < 0, x[i], updates[(rest, *source, *i[len(target) :])])

    return tv.compute(x.shape, element, "scatter")
