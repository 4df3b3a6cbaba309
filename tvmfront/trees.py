"""Nested tuples, lists and dicts of arguments or results, and their leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

# None for a leaf; or the container's type, its keys if it is a dict, and its items' structures.
Structure: TypeAlias = Any


def flatten(
    value: Any, is_leaf: Callable[[Any], bool] = lambda _: False
) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def visit(item: Any) -> Structure:
        kind = type(item)
        if kind is dict:
            return dict, tuple(item), tuple(map(visit, item.values()))
        if (kind in (tuple, list) or _is_named_tuple(item)) and not is_leaf(item):
            return kind, (), tuple(map(visit, item))
        leaves.append(item)
        return None

    return leaves, visit(value)


def unflatten(structure: Structure, leaves: Sequence[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, parts = structure
    items = [_build(part, leaves) for part in parts]
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    return kind(items) if kind in (tuple, list) else kind(*items)


def _is_named_tuple(item: object) -> bool:
    return isinstance(item, tuple) and hasattr(item, "_fields")
