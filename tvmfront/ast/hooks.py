"""How expressions and tensors reach the layers above: whole-tensor operations, and `tv.jit`."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from .expr import Expr
    from .tensor import Tensor

# By NumPy's names. `tvmfront.ops` fills it in.
whole_tensor: dict[str, Callable[..., Any]] = {}


class Trace(Protocol):
    """A call of a jitted function, whose sizes and scalars have values."""

    def peek(self, expr: Expr) -> Any:
        """Its value, or None if it needs more than this call's sizes and scalars."""

    def look(self, expr: Expr) -> Any:
        """The same, and the kernel is then used only where `expr` has that value."""

    def exact(self, expr: Expr) -> Any:
        """As `peek`, but with Python's ints, which do not wrap."""

    def require_range(self, expr: Expr, dtype: str) -> None:
        """Uses the kernel only where that exact value fits `dtype`, as it does now."""

    def equate(self, a: Expr, b: Expr) -> None:
        """Uses the kernel only where two dimensions are equal, as they are now."""

    def require_use(self, tensors: Sequence[Tensor], complaint: str) -> None:
        """Makes it an error if the function's results need none of `tensors`."""


trace: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("trace", default=None)


def look(expr: Expr) -> Any:
    current = trace.get()
    return None if current is None else current.look(expr)
