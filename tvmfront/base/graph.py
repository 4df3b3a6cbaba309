"""Traversal of shared graphs. It keeps its own stack, so depth is no concern."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

Node = TypeVar("Node")


def postorder(roots: Iterable[Node], children: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Every node reachable from `roots`, once, after its children."""
    order: list[Node] = []
    seen: set[Node] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(children(root)))]
        while stack:
            node, remaining = stack[-1]
            for child in remaining:
                if child not in seen:
                    seen.add(child)
                    if below := children(child):
                        stack.append((child, iter(below)))
                        break
                    order.append(child)
            else:
                order.append(node)
                stack.pop()
    return order
