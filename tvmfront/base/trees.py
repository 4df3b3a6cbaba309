"""Nested tuples, lists and dicts of arguments or results, and their leaves."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from types import NoneType
from typing import Any, TypeAlias

# None for a leaf; or the container's type, its keys if it is a dict, and its items' structures.
# The value None is a container with nothing in it. One of our own has `_as_tree` and `_from_tree`.
Structure: TypeAlias = Any


def flatten(
    value: Any, is_leaf: Callable[[Any], bool] = lambda _: False
) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def visit(item: Any) -> Structure:
        kind = type(item)
        if kind in (dict, OrderedDict):
            return kind, tuple(item), tuple(map(visit, item.values()))
        if hasattr(kind, "_as_tree") and not is_leaf(item):
            keys, part = item._as_tree()
            return kind, keys, (visit(part),)
        is_named_tuple = isinstance(item, tuple) and hasattr(item, "_fields")
        if (kind in (tuple, list, NoneType) or is_named_tuple) and not is_leaf(item):
            return kind, (), tuple(map(visit, item or ()))
        leaves.append(item)
        return None

    return leaves, visit(value)


def flatten_like(structure: Structure, value: Any) -> list[Any] | None:
    """What `value` has in the places of the structure's leaves, with dicts matched by key.

    None if it is arranged otherwise.
    """
    if structure is None:
        return [value]
    kind, keys, parts = structure
    if kind is NoneType:
        return [] if value is None else None
    if issubclass(kind, dict):
        if not isinstance(value, dict) or set(value) != set(keys):
            return None
        value = [value[key] for key in keys]
    if not isinstance(value, tuple | list) or len(value) != len(parts):
        return None
    found = list(map(flatten_like, parts, value))
    return None if any(x is None for x in found) else [x for each in found for x in each or ()]


def unflatten(structure: Structure, leaves: Sequence[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, parts = structure
    items = [_build(part, leaves) for part in parts]
    if hasattr(kind, "_from_tree"):
        return kind._from_tree(keys, *items)
    if issubclass(kind, dict):
        return kind(zip(keys, items, strict=True))
    return kind(items) if kind in (tuple, list) else kind(*items)
