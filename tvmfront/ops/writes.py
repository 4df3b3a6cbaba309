"""What `+=` and its kin have done to the tensors of a jitted function.

No operation is ever changed. A write makes a new tensor, and this table leads from the one that
the user holds to it. A view is a recipe over its base, so a write to either reaches the other:

    y = x * 2        y stands for itself
    row = y[0]       row is `getitem(y, 0)`
    row += 1         row stands for `row + 1`, and y for itself with that row replaced

The new tensors are never handed to the user, so they always stand for themselves.
"""

from __future__ import annotations

import contextlib
import contextvars
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..ast.tensor import Tensor
from ..base.errors import DefinitionError, user_location

# A view's value, from its base's.
_Read = Callable[[Tensor], Tensor]
# A base's new value, from its old one and the view's new one.
_Write = Callable[[Tensor, Tensor], Tensor]


class View(NamedTuple):
    """Without `read` and `write`, NumPy may have made a view or a copy."""

    base: Tensor
    read: _Read | None
    write: _Write | None


class Unknown(NamedTuple):
    """In place of a value that a write may or may not have changed."""

    written_at: str


class Writes:
    def __init__(self) -> None:
        self.values: dict[Tensor, Tensor | Unknown] = {}
        # The value that each copy was made from, which a result can be in its place.
        self.originals: dict[Tensor, Tensor] = {}
        # Tile arrays are immutable, and hold these without a copy.
        self.on_tiles: set[Tensor] = set()
        # The names of the arguments of the calls in progress.
        self._arguments: dict[Tensor, str] = {}
        self._views: dict[Tensor, View] = {}
        # The value that each view's base had when the view's own was last right.
        self._seen: dict[Tensor, Tensor | Unknown] = {}
        self._warned: set[Tensor] = set()

    def is_array(self, tensor: Tensor) -> bool:
        """Otherwise it is like NumPy's scalars, which cannot be changed."""
        return tensor.ndim > 0 or tensor in self._views or tensor in self._arguments

    @contextlib.contextmanager
    def calling(self, arguments: dict[Tensor, str]) -> Iterator[Callable[[Tensor], bool]]:
        """Undoes a call's writes to its arguments. Gives a test for the tensors that it affects."""
        earlier, values, seen = self._arguments, self.values.copy(), self._seen.copy()
        roots = {
            self.root(x): name
            for x, name in arguments.items()
            if self.is_array(x) or x._op.kind == "placeholder"
        }

        def is_written(tensor: Tensor) -> bool:
            root = self.root(tensor)
            return root in roots and self.values.get(root) is not values.get(root)

        self._arguments = earlier | roots
        try:
            yield is_written
        finally:
            self._arguments = earlier
            for tensor in list(filter(is_written, self.values)):
                self.values[tensor] = values.get(tensor, tensor)
                if tensor in self._views:
                    self._seen[tensor] = seen.get(tensor, Unknown(user_location()))

    def add_view(self, tensor: Tensor, view: View) -> None:
        self._views[tensor], self._seen[tensor] = view, self.value(view.base)

    def root(self, tensor: Tensor) -> Tensor:
        while tensor in self._views:
            tensor = self._views[tensor].base
        return tensor

    def value(self, tensor: Tensor) -> Tensor | Unknown:
        if not self.values:
            return tensor
        views = []
        while tensor in self._views:
            views.append(tensor)
            tensor = self._views[tensor].base
        value = self.values.get(tensor, tensor)
        for each in reversed(views):
            if self._seen[each] is not value:
                self._seen[each], self.values[each] = value, self._reread(each, value)
            value = self.values.get(each, each)
        return value

    def _reread(self, tensor: Tensor, base: Tensor | Unknown) -> Tensor | Unknown:
        read = self._views[tensor].read
        if isinstance(base, Unknown):
            return base
        if read is None:
            return Unknown(base._op.location)
        with using(None):
            return read(base)

    def write(self, tensor: Tensor, new: Tensor) -> None:
        value: Tensor | Unknown = new
        root = self.root(tensor)
        if root in self.on_tiles:
            raise DefinitionError(
                f"{root.name} is on tiles, so it cannot be changed; write x = x + y for x += y"
            )
        if root in self._arguments and root not in self._warned:
            self._warned.add(root)
            warn(
                f"this writes to a copy of the argument {self._arguments[root]}, so the caller's "
                "array does not change. Return the result; and write x = x + y for x += y"
            )
        while view := self._views.get(tensor):
            base = self.value(view.base)
            self.values[tensor] = value
            if view.write is None or isinstance(base, Unknown) or isinstance(value, Unknown):
                value = Unknown(user_location())
            else:
                with using(None):
                    value = view.write(base, value)
            self._seen[tensor], tensor = value, view.base
        self.values[tensor] = value


active: contextvars.ContextVar[Writes | None] = contextvars.ContextVar("writes", default=None)


@contextlib.contextmanager
def using(table: Writes | None) -> Iterator[None]:
    """With None, every tensor stands for itself."""
    token = active.set(table)
    try:
        yield
    finally:
        active.reset(token)


def current(tensor: Tensor) -> Tensor:
    """The value that `tensor` has after the writes so far."""
    table = active.get()
    value = tensor if table is None else table.value(tensor)
    if isinstance(value, Unknown):
        raise DefinitionError(
            f"the write at {value.written_at} may have changed {tensor.name}, which is used after "
            "it: the two are related by a reshape or the like, which NumPy may or may not copy. "
            "There, write x = x + y for x += y, or take a .copy() first"
        )
    return value


def to_read(tensor: Tensor) -> Tensor:
    """Its value, or what that is a copy of. A copy must not change a tuning record's key."""
    table, value = active.get(), current(tensor)
    return value if table is None else table.originals.get(value, value)


def viewing(
    tensor: Tensor, base: object, read: _Read | None = None, write: _Write | None = None
) -> Tensor:
    """Notes that `tensor` shares its base's memory. A row at a loop's index is only a value."""
    table = active.get()
    if table and isinstance(base, Tensor) and table.is_array(base) and not tensor._op.captured:
        table.add_view(tensor, View(base, read, write))
    return tensor


def warn(message: str) -> None:
    """At the user's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tvmfront."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
