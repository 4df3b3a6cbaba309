"""What a definition may ask of the `tv.jit` call that it is written in, if there is one."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from .table import Op

T = TypeVar("T")


class Tracer(Protocol):
    """A call of a jitted function, whose sizes and scalars have values. See `jitting/tracing.py`.

    A `value` is an expression or a number.
    """

    def peek(self, value: object) -> Any:
        """What it is now, or None if it needs more than this call's sizes and scalars."""

    def look(self, value: object) -> Any:
        """The same, and the kernel is then used only where it is that."""

    def equate(self, a: object, b: object) -> bool:
        """Whether two dimensions are equal now. If so, the kernel is used only where they are."""

    def as_in_python(self, op: Op, operands: Sequence[object], make: Callable[[], Any]) -> Any:
        """`make()`, or Python's own int if that leaves int64. The kernel is then tied to it."""

    def require_fit(self, value: object, dtype: str) -> None:
        """An int must fit `dtype` now, and the kernel is used only where it does."""

    def require_use(self, tensors: Sequence[Any], complaint: str) -> None:
        """Makes it an error if the function's results need none of `tensors`."""

    def as_sizes(self, value: Any) -> Any:
        """An int, with a size in the place of each scalar that is not negative now."""

    def handle(self, value: T) -> T:
        """What the function is given for `value`, so that what a call knows can be a key."""


active: contextvars.ContextVar[Tracer | None] = contextvars.ContextVar("tracer", default=None)


def look(value: object) -> Any:
    return None if (current := active.get()) is None else current.look(value)


def handle(value: T) -> T:
    return value if (current := active.get()) is None else current.handle(value)
