"""The table of operators.

A translation takes a node's inputs by position, with None for one that is left out, and its
attributes by name. What was an attribute in one version and is an input in another therefore
arrives in the same parameter. One that names `outputs` is told how many the node has.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Operator(NamedTuple):
    since: int
    translate: Callable[..., Any]
    parameters: frozenset[str]
    is_elementwise: bool


_OPERATORS: dict[str, list[Operator]] = {}


def operator(
    names: str, since: int = 1, elementwise: bool = False, also: Sequence[str] = ()
) -> Callable[[F], F]:
    """A name may start with a domain and a dot. `also` has the attributes that go to `**`."""

    def register(translate: F) -> F:
        parameters = frozenset((*inspect.signature(translate).parameters, *also))
        for name in names.split():
            _OPERATORS.setdefault(name, []).append(
                Operator(since, translate, parameters, elementwise)
            )
        return translate

    return register


def find(name: str, version: int) -> Operator | None:
    known = (each for each in _OPERATORS.get(name, ()) if each.since <= version)
    return max(known, key=lambda each: each.since, default=None)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} in a tensor of {rank} dimensions")
    return axis % rank
