"""Checks the functions that users pass."""

from __future__ import annotations

import inspect

from ..base.errors import DefinitionError, describe


def parameter_names(function: object, count: int, what: str) -> list[str]:
    """Names for `count` arguments of `function`, which must accept that many."""
    if not callable(function):
        raise DefinitionError(
            f"{what} must be callable, such as a lambda; got {describe(function)}"
        )
    try:
        signature = inspect.signature(function)
    except ValueError:
        return [f"i{n}" for n in range(count)]
    try:
        bound = signature.bind(*range(count))
    except TypeError:
        raise DefinitionError(
            f"{what} must take {count} argument{'s' * (count != 1)}, but it takes {signature}"
        ) from None
    names: list[str] = []
    for name, given in bound.arguments.items():
        names += [f"{name}{n}" for n in range(len(given))] if isinstance(given, tuple) else [name]
    return names
