"""What writes have done to the tensors of a jitted function.

No operation is ever changed. A write makes a new tensor, and this table leads from the one that
the user holds to it. A view is a recipe over its base, so a write to either reaches the other:

    y = x * 2        y stands for itself
    row = y[0]       row is `getitem(y, 0)`, of whatever y stands for
    row += 1         y stands for `Write(y, row + 1, at row 0)`

The new tensors are never handed to the user, so they always stand for themselves. In the body of a
run-time loop, an array from outside stands for a placeholder.
"""

from __future__ import annotations

import contextlib
import contextvars
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..ast.expr import Expr
from ..ast.tensor import Operation, Tensor
from ..base.errors import DefinitionError, user_location
from . import bodies
from .bodies import Body

Locate = Callable[[Sequence[Expr]], Sequence[Expr]]


class View(NamedTuple):
    base: Tensor
    # The view's value, from the base's.
    read: Callable[[Tensor], Tensor]
    # Where one of its elements is in the base. None if it cannot be written.
    locate: Locate | None
    # What was between the brackets that made it.
    key: object = None


class Unknown(NamedTuple):
    """In place of a value that a write may or may not have changed."""

    written_at: str


class _Argument(NamedTuple):
    name: str
    inplace: bool | None


class Writes:
    def __init__(self) -> None:
        # Of the arrays that have been written outside any loop. Views have none of their own.
        self.values: dict[Tensor, Tensor | Unknown] = {}
        # The value that each copy was made from, which a result can be in its place.
        self.originals: dict[Tensor, Tensor] = {}
        # Tile arrays are immutable, and hold these without a copy.
        self.on_tiles: set[Tensor] = set()
        self.views: dict[Tensor, View] = {}
        # The views that `.flat` made. A slice of one is a copy.
        self.flats: set[Tensor] = set()
        # Arrays that share memory in some runs of the function in NumPy, but perhaps not in all.
        self.aliases: dict[Tensor, dict[Tensor, None]] = {}
        self.assignments = 0
        # What `masks.py` has counted of each mask's value.
        self.censuses: dict[Tensor, Any] = {}
        # Of the calls in progress.
        self._arguments: dict[Tensor, _Argument] = {}
        # Each view's value, after the value of its base that it was made from.
        self._read: dict[Tensor, tuple[Tensor, Tensor]] = {}
        self._warned: set[Tensor] = set()

    def is_array(self, tensor: Tensor) -> bool:
        """Otherwise it is like NumPy's scalars, which cannot be changed."""
        return tensor.ndim > 0 or tensor in self.views or tensor in self._arguments

    def may_change(self, tensor: Tensor) -> bool:
        """Whether more writes to it are likely."""
        root = self.root(tensor)
        is_open = root in self._arguments and self._arguments[root].inplace is not None
        return is_open or root in self.values or bodies.active.get() is not None

    @contextlib.contextmanager
    def calling(
        self, arguments: dict[Tensor, str], inplace: bool | None
    ) -> Iterator[Callable[[Tensor], bool]]:
        """Undoes a call's writes to its arguments. Gives a test for the tensors that it affects."""
        earlier = self._arguments
        roots = {
            self.root(x): _Argument(name, inplace)
            for x, name in arguments.items()
            if self.is_array(x) or x._op.kind == "placeholder"
        }
        self._arguments = roots | earlier if inplace else earlier | roots
        before = {} if inplace else {root: self.value(root) for root in roots}

        def is_written(tensor: Tensor) -> bool:
            root = self.root(tensor)
            return root in before and self.value(root) is not before[root]

        try:
            yield is_written
        finally:
            for root in list(filter(is_written, before)):
                self.set(root, before[root])
            self._arguments = earlier

    def add_view(self, tensor: Tensor, view: View) -> None:
        self.views[tensor], self._read[tensor] = view, (current(view.base), tensor)

    def sharing(self, tensor: Tensor) -> list[Tensor]:
        """The arrays whose memory it may be in."""
        root = self.root(tensor)
        return [root, *self.aliases.get(root, ())]

    def add_aliases(self, root: Tensor, others: Iterable[Tensor]) -> None:
        for other in others:
            self.aliases.setdefault(root, {})[other] = None
            self.aliases.setdefault(other, {})[root] = None

    def forget_aliases(self, body: Body) -> None:
        """Of the arrays that it made."""
        self.aliases = {
            root: {x: None for x in others if not body.has_made(x)}
            for root, others in self.aliases.items()
            if not body.has_made(root)
        }

    def root(self, tensor: Tensor) -> Tensor:
        while tensor in self.views:
            tensor = self.views[tensor].base
        return tensor

    def value(self, tensor: Tensor) -> Tensor | Unknown:
        if (body := bodies.active.get()) is None and not self.values:
            return tensor
        views = []
        while tensor in self.views:
            views.append(tensor)
            tensor = self.views[tensor].base
        value = self._of_root(tensor, body)
        for each in reversed(views):
            if isinstance(value, Unknown):
                break
            if self._read[each][0] is not value:
                with using(None):
                    self._read[each] = value, self.views[each].read(value)
            value = self._read[each][1]
        return value

    def _of_root(self, root: Tensor, body: Body | None) -> Tensor | Unknown:
        if body is None:
            return self.values.get(root, root)
        if root not in body.values and not body.has_made(root) and self._is_mutable(root):
            if isinstance(outer := self._of_root(root, body.outer), Unknown):
                return outer
            body.values[root] = body.stand_ins[root] = stand_in(root)
        value: Tensor | Unknown = body.values.get(root, root)
        return value

    def _is_mutable(self, root: Tensor) -> bool:
        return self.is_array(root) and not root._op.captured and root._op.kind != "state"

    def set(self, root: Tensor, value: Tensor | Unknown) -> None:
        body = bodies.active.get()
        (body.values if body else self.values)[root] = value

    def permit(self, tensor: Tensor, is_assignment: bool) -> None:
        """Refuses a write, or warns of it. `+=` is not an assignment."""
        self.assignments += is_assignment
        for root in self.sharing(tensor):
            if root in self.on_tiles:
                raise DefinitionError(
                    f"{root.name} is on tiles, so it cannot be changed; write x = x + y for x += y"
                )
            name, inplace = self._arguments.get(root, ("", False))
            choice = "Use tv.jit(inplace=True) to change it, or inplace=False to work on a copy"
            if inplace is None and is_assignment:
                raise Forbidden(f"the argument {name} cannot be changed by default. {choice}")
            if inplace is None and root not in self._warned:
                self._warned.add(root)
                warn(
                    f"this writes to a copy of the argument {name}, so the caller's array does "
                    f"not change. {choice}"
                )

    def write(self, root: Tensor, new: Tensor) -> None:
        self.value(root)
        self.set(root, new)
        for other in self.aliases.get(root, ()):
            self.set(other, Unknown(user_location()))


class Forbidden(DefinitionError):
    """No other way of tracing the function would allow it."""


class NeedsATensor(DefinitionError):
    """A NumPy array has been written where only a tensor can be."""

    def __init__(self, array: object) -> None:
        super().__init__(
            "a NumPy array that the function did not make cannot be changed when the kernel runs; "
            "pass it as an argument, or start from np.zeros_like(tensor) or tv.full. Write "
            "a = a + x, not a += x"
        )
        self.array = array

    def __reduce__(self) -> tuple[object, ...]:
        return DefinitionError, self.args


def stand_in(model: Tensor, name: str = "") -> Tensor:
    shape, types = model._op.shape, [model.dtype]
    op = Operation("placeholder", name or model.name, shape, types, user_location(), strided_dims=0)
    return op.outputs[0]


active: contextvars.ContextVar[Writes | None] = contextvars.ContextVar("writes", default=None)


@contextlib.contextmanager
def using(table: Writes | None) -> Iterator[None]:
    """With None, every tensor stands for itself."""
    token = active.set(table)
    try:
        yield
    finally:
        active.reset(token)


def table() -> Writes:
    found = active.get()
    assert found is not None
    return found


def current(tensor: Tensor) -> Tensor:
    """The value that `tensor` has after the writes so far."""
    table = active.get()
    value = tensor if table is None else table.value(tensor)
    if isinstance(value, Unknown):
        raise MayHaveChanged(tensor, value)
    return value


class MayHaveChanged(DefinitionError):
    def __init__(self, tensor: Tensor, value: Unknown) -> None:
        super().__init__(
            f"the write at {value.written_at} may have changed {tensor.name}, which is used after "
            "it. Whether the two share memory depends on the run, as after a reshape, or when a "
            "loop or a branch rebinds a name. There, write x = x + y for x += y, or take a .copy()"
        )

    def __reduce__(self) -> tuple[object, ...]:
        return DefinitionError, self.args


def to_read(tensor: Tensor) -> Tensor:
    """Its value, or what that is a copy of. A copy must not change a tuning record's key."""
    table, value = active.get(), current(tensor)
    return value if table is None else table.originals.get(value, value)


def viewing(
    tensor: Tensor,
    base: object,
    read: Callable[[Tensor], Tensor] | None = None,
    locate: Locate | None = None,
    key: object = None,
) -> Tensor:
    """Notes that `tensor` shares its base's memory, or with no `read`, that it may.

    A row at the index of a `tv.compute` is only a value.
    """
    table = active.get()
    if table and isinstance(base, Tensor) and table.is_array(base) and not tensor._op.captured:
        if read is None:
            table.add_aliases(tensor, table.sharing(base))
        else:
            table.add_view(tensor, View(base, read, locate, key))
    return tensor


def warn(message: str) -> None:
    """At the user's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tvmfront."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
