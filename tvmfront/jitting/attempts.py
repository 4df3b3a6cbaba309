"""Traces a function again, in another way, when a loop of it turns out not to compile.

A loop is compiled if it can be. If its body needs Python's own values or has an effect in Python,
the function starts again and that loop is unrolled. Likewise, an array that NumPy made starts again
as a tensor once a tensor is written into it. The last resort is to run it all as plain Python.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..ast.expr import NoValueError
from ..ast.tensor import Tensor, next_serial
from ..base.errors import DefinitionError, user_location
from ..base.graph import postorder
from ..ops import bodies, shapes, writes
from . import captures
from .arguments import ListsNeeded
from .converting import Site

T = TypeVar("T")
# More unrolled work than this would take minutes to build.
_MOST_ASSIGNMENTS, _MOST_OPERATIONS = 256, 40_000


class Plan:
    """What earlier attempts have found out."""

    def __init__(self, home: str, is_plain: bool) -> None:
        """`home` is the package of the function, which counts as the user's even if installed."""
        self.home, self.is_plain = home, is_plain
        # For each loop that could not be compiled, the reasons. Each led to a plainer way.
        self.failures: dict[Site, list[Exception]] = {}
        # The calls of NumPy whose results must be tensors.
        self.promoted: set[object] = set()
        # Whether all of the function is a branch, for its sizes from data. None until it is tried.
        self.is_a_body: bool | None = None


class _Compiled(NamedTuple):
    site: Site
    # The serial numbers of the operations that were made for it.
    serials: range
    rebinds_arrays: bool


class TooLong(DefinitionError):
    """Plain Python may still run the loop, on NumPy's own arrays."""


class Attempt:
    def __init__(self, plan: Plan) -> None:
        self.plan, self._start = plan, next_serial()
        # Whether it has done anything that plain Python would not.
        self.has_departed = False
        # How many copies unrolling makes of the code that is being traced.
        self.copies = 1
        self.indices: dict[object, Site] = {}
        self._compiled: list[_Compiled] = []
        self._failed: list[Site] = []
        # By id: the arrays that NumPy has made, with their calls; and lists and dicts, with the
        # bodies that they were made in.
        self._arrays: dict[int, tuple[object, object]] = {}
        self._containers: dict[int, tuple[object, object]] = {}

    @contextlib.contextmanager
    def compiling(self, site: Site, rebinds_arrays: bool) -> Iterator[None]:
        self.has_departed, start = True, next_serial()
        try:
            yield
        except Exception:
            self._failed.append(site)
            raise
        finally:
            self._compiled.append(_Compiled(site, range(start, next_serial()), rebinds_arrays))

    def note_array(self, array: np.ndarray[Any, Any], call: object) -> None:
        self._arrays.setdefault(id(owner := _owner(array)), (owner, call))

    def has_made(self, array: object) -> bool:
        return id(_owner(array)) in self._arrays

    def note_container(self, container: object) -> None:
        self._containers[id(container)] = container, bodies.active.get()

    def is_local(self, container: object) -> bool:
        """Whether each run of the body that is being traced has one of its own."""
        return self._containers.get(id(container), (None, None))[1] is bodies.active.get()

    def require_short(self, site: Site) -> None:
        """After each iteration of a loop that is unrolled only because it must be."""
        table = writes.active.get()
        is_long = table is not None and table.assignments > _MOST_ASSIGNMENTS
        if is_long or next_serial() - self._start > _MOST_OPERATIONS * (
            1 if self.plan.is_plain else 10
        ):
            reasons: Any = self.plan.failures.get(site) or ["a loop around it is unrolled"]
            raise TooLong(
                f"the loop at {site.location} is too long to unroll, and cannot be compiled: "
                f"{reasons[0]}"
            )

    def learns_from(self, error: Exception) -> bool:
        """Changes the plan so that another attempt may do better, if it can."""
        plan = self.plan
        if isinstance(error, writes.NeedsATensor):
            made = self._arrays.get(id(_owner(error.array)))
            calls = {made[1]} if made else {call for _, call in self._arrays.values()}
            if not calls <= plan.promoted:
                plan.promoted |= calls
                plan.failures.clear()
                return True
        if isinstance(error, shapes.FromData) and plan.is_a_body is None and not plan.is_plain:
            plan.is_a_body = True
            return True
        if site := next(self._suspects(error), None):
            plan.failures.setdefault(site, []).append(error)
        elif plan.is_a_body:
            plan.is_a_body, plan.failures = False, {}
            return True
        return site is not None

    def _suspects(self, error: Exception) -> Iterator[Site]:
        unknown = error.tensors if isinstance(error, NoValueError) else ()
        yield from (self.indices[x] for x in unknown if x in self.indices)
        sources = [x._op for x in unknown if isinstance(x, Tensor)]
        for op in reversed(postorder(sources, lambda op: () if op.shape else op.producers())):
            if not op.shape and (op.procedure or op.kind == "placeholder"):
                yield from (x.site for x in self._compiled if op.serial in x.serials)
        yield from self._failed
        if isinstance(error, writes.MayHaveChanged):
            yield from (x.site for x in reversed(self._compiled) if x.rebinds_arrays)
        if isinstance(error, NameError):
            yield from (x.site for x in reversed(self._compiled) if error.name in x.site.assigned)


def _owner(array: Any) -> object:
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    return array


active: contextvars.ContextVar[Attempt | None] = contextvars.ContextVar("attempt", default=None)


def traced(trace: Callable[[], T], function: object, is_plain: bool = False) -> T:
    """`trace` must start afresh each time."""
    plan = Plan(captures.home_of(function), is_plain)
    while True:
        token = active.set(attempt := Attempt(plan))
        try:
            return trace()
        except Exception as error:
            if isinstance(error, ListsNeeded | writes.Forbidden):
                raise
            if isinstance(error, TooLong) or not attempt.learns_from(error):
                failure = error
                break
        finally:
            active.reset(token)
    if attempt.has_departed and not is_plain:
        try:
            return traced(trace, function, is_plain=True)
        except Exception as error:
            if isinstance(error, ListsNeeded):
                raise
    raise failure


def cannot_be_compiled(what: str) -> DefinitionError:
    return DefinitionError(
        f"{what} (at {user_location()}) cannot be inside a compiled loop or a branch on data, "
        "since Python runs that code only once; keep what changes in arrays or plain variables"
    )
