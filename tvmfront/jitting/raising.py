"""A `raise` that data decides. The kernel fails there, and the call then raises the exception.

No result depends on such a branch, so it writes the trace's alarm, which is one more result.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..ast import tracer
from ..base import trees
from ..base.errors import BoundsError, DefinitionError
from ..ops import bodies, writes
from ..ops.elementwise import at, checked
from . import attempts
from .tracing import Trace


class Raised(DefinitionError):
    """It unwinds to the branch that it is in. Where there is none, it is a refusal."""

    error: BaseException

    def compile(self) -> None:
        trace = tracer.active.get()
        assert isinstance(trace, Trace)
        alarm, what = writes.current(trace.alarm), _counted(len(trace.raises))
        trace.raises.append(self.error)
        writes.table().write(trace.alarm, checked(alarm, at(alarm, [0]), what, "raise"))


def raised(error: Any) -> Any:
    """What to raise in the place of `error`."""
    if not bodies.active.get():
        return error
    error = error() if isinstance(error, type) else error
    if any(hasattr(type(x), "_as_expr") for x in trees.flatten(error.args)[0]):
        return attempts.cannot_be_compiled("`raise` with a value from the kernel")
    if not isinstance(tracer.active.get(), Trace):
        return attempts.cannot_be_compiled("`raise` on placeholders")
    if _may_be_caught(sys._getframe(1)):
        return attempts.cannot_be_compiled("`raise` under `try` or `with`")
    found = Raised(*attempts.cannot_be_compiled("`raise`").args)
    found.error = error
    return found


def _may_be_caught(frame: FrameType | None) -> bool:
    """By the jitted function, or by what it calls."""
    while frame and frame.f_code is not Trace.run.__code__:
        if not frame.f_globals.get("__name__", "").startswith("tvmfront."):
            guarded = vars(dis.Bytecode(frame.f_code))["exception_entries"]
            if any(each.start <= frame.f_lasti < each.end for each in guarded):
                return True
        frame = frame.f_back
    return False


def _counted(number: int) -> str:
    return f"exceptions from raise {number} of the function"


def with_exceptions(trace: Trace, call: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    try:
        return call(*args, **options)
    except BoundsError as failure:
        for number, error in enumerate(trace.raises):
            if _counted(number) in str(failure):
                raise error.with_traceback(None) from failure
        raise
