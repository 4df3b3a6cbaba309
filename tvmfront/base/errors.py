"""The exceptions tvmfront raises, and the user's source line to name in them."""

from __future__ import annotations

import contextlib
import contextvars
import os
import sys
from collections.abc import Iterable, Iterator
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_written_at = contextvars.ContextVar("written_at", default="")


class Error(Exception):
    """Base class of everything tvmfront raises."""


class DefinitionError(Error):
    """A tensor or an expression is not well defined."""


class ScheduleError(Error):
    """A schedule is illegal, or a saved one cannot be replayed."""


class BuildError(Error):
    """A kernel could not be compiled."""


class CallError(Error):
    """A kernel was called with arguments that do not fit it."""


class BoundsError(CallError, IndexError):
    """An index fell outside its tensor."""


class AllocationError(CallError, MemoryError):
    """There is not enough memory for an output or for a kernel's workspace."""


class DeviceError(Error):
    """A device or its driver is missing, or cannot do what was asked."""


class LoadError(Error):
    """A compiled library cannot be loaded."""


class TuningError(Error):
    """A tuning run cannot go ahead, or its records cannot be read or written."""


@contextlib.contextmanager
def attributed_to(location: str) -> Iterator[None]:
    """For code that defines or schedules now what the user wrote earlier, at `location`."""
    token = _written_at.set(location)
    try:
        yield
    finally:
        _written_at.reset(token)


def user_location() -> str:
    """`file:line` of the innermost caller outside tvmfront."""
    if location := _written_at.get():
        return location
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return "<unknown>" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def listing(names: Iterable[object], most: int = 24) -> str:
    """Choices to print in a message."""
    texts = [str(name) for name in names]
    if len(texts) > most:
        texts[most:] = [f"and {len(texts) - most} more"]
    return ", ".join(texts) or "none"


def describe(value: object) -> str:
    """A short form of any value that a user passed."""
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    text = repr(value)
    return text if len(text) <= 60 and "\n" not in text else f"a {type(value).__name__}"
