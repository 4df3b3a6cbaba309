"""Small steps that many operators take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from ...ast.tensor import Tensor
from ...base.errors import DefinitionError

T = TypeVar("T")


class Unsupported(DefinitionError):
    """The model may be valid, and uses something that has no translation."""


def chosen(what: str, given: Any, options: Mapping[Any, T]) -> T:
    if given not in options:
        raise Unsupported(f"{what} {given} is not supported")
    return options[given]


def cast(x: Any, dtype: str) -> Any:
    return x if x.dtype == dtype else x.astype(dtype)


def widened(x: Any) -> Any:
    """Half floats are computed in float32."""
    return cast(x, "float32") if x.dtype in ("float16", "bfloat16") else x


def along(x: Tensor, axis: int, rank: int) -> Any:
    """A vector, ready to broadcast along one axis of a tensor."""
    return x[(slice(None), *[None] * (rank - 1 - axis))] if x.ndim == 1 else x


def replaced(items: Any, n: int, item: Any) -> tuple[Any, ...]:
    return *items[:n], item, *items[n + 1 :]
