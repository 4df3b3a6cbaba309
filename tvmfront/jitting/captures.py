"""Finds what a function reads besides its arrays and numbers, so that a call can see it change.

From the function and its static arguments, a walk follows globals, closed-over variables, items,
and the attributes that the code it meets has a name for. It does not enter installed libraries.
Each step is a `Reading`, which `_native.first_change` repeats. A reading keeps a path and not the
objects along it, so it keeps none of them alive.
"""

from __future__ import annotations

import dis
import functools
import inspect
import operator
import site
import sys
import sysconfig
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._native import first_change

_MOST_READINGS = 4096
# A longer list or dict is compared only by its identity and its length.
_MOST_ITEMS = 256
# A larger array is compared at about this many evenly spread elements.
_MOST_ELEMENTS = 4096
_SAMPLES = 256

_PLAIN = (bool, int, float, complex, str, bytes, types.NoneType, np.generic, np.dtype, range)
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
# Attributes that lead to code with no mention of their names.
_IMPLICIT = ("__call__", "__getitem__", "__iter__", "__len__", "__wrapped__")


class Reading(NamedTuple):
    """`get(value of an earlier reading, key)`. With no `same`, it only leads to others."""

    source: int
    get: Callable[[Any, Any], Any]
    key: Any
    # It holds if the value is `expected`, or else if `same(value, expected)`.
    expected: Any
    same: Callable[[Any, Any], bool] | None
    name: str


def readings(function: Callable[..., Any], statics: dict[str, Any]) -> list[Reading]:
    """`statics` are by name, and may be weak references."""
    walk = _Walk(function)
    known = None
    # Code that is met late may name an attribute of an object that was met early.
    while known != (known := (len(walk.codes), len(walk.names))):
        walk.run({"": function} | statics)
    return _pruned(walk.readings)


def without_changed(found: list[Reading]) -> list[Reading]:
    """What tracing itself changes, such as a counter or a cache, is no reason to trace again."""
    while (changed := first_change(found)) >= 0:
        gone = {changed}
        for n, each in enumerate(found):
            if each.source in gone:
                gone.add(n)
        found = _pruned([x._replace(same=None) if n in gone else x for n, x in enumerate(found)])
    return found


def _pruned(found: Sequence[Reading]) -> list[Reading]:
    needed: set[int] = set()
    for n in reversed(range(len(found))):
        if found[n].same or n in needed:
            needed |= {n, found[n].source}
    places = {old: new for new, old in enumerate(sorted(needed - {-1}))}
    return [found[n]._replace(source=places.get(found[n].source, -1)) for n in places]


class _Walk:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.readings: list[Reading] = []
        self.codes: dict[types.CodeType, list[str]] = {}
        # For each name in the code, the constant keys that follow it; None for any other use.
        self.names: dict[str, set[Any]] = {}
        self._attributes = set(_IMPLICIT)
        self._waiting: deque[tuple[int, Any, str]] = deque()
        self._is_users = functools.partial(is_users, home=home_of(function))

    def run(self, roots: dict[str, Any]) -> None:
        self.readings, seen = [], {}
        for name, root in roots.items():
            self._add(-1, None, _referent if type(root) is weakref.ref else _itself, root, name)
        while self._waiting:
            n, value, name = self._waiting.popleft()
            visit = id(value), name if isinstance(value, dict | list | tuple) else ""
            if visit not in seen and len(self.readings) < _MOST_READINGS:
                seen[visit] = value
                self._enter(n, value, name)

    def _add(
        self, source: int, holder: Any, get: Any, key: Any, name: str, may_change: bool = False
    ) -> int | None:
        try:
            value = get(holder, key)
        except (LookupError, AttributeError, ValueError):  # It is not set yet.
            return None
        expected, same = _expectation(value) if may_change else (None, None)
        self.readings.append(Reading(source, get, key, expected, same, name))
        if not _is_plain(value):
            self._waiting.append((len(self.readings) - 1, value, name))
        return len(self.readings) - 1

    def _path(self, source: int, get: Any, key: Any) -> int:
        """A step to something that is not to be entered."""
        self.readings.append(Reading(source, get, key, None, None, ""))
        return len(self.readings) - 1

    def _enter(self, n: int, value: Any, name: str) -> None:
        if isinstance(value, np.ndarray):
            step = 1 if value.size <= _MOST_ELEMENTS else (value.size // _SAMPLES) | 1
            self._add(n, value, _contents, step, name, may_change=True)
        elif isinstance(value, types.FunctionType):
            self._enter_function(n, value)
        elif isinstance(value, types.MethodType):
            self._add(n, value, getattr, "__func__", name)
            self._add(n, value, getattr, "__self__", "self")
        elif isinstance(value, functools.partial):
            self._add(n, value, getattr, "func", name)
            self._enter_fixed(n, value, "args")
            self._enter_fixed(n, value, "keywords")
        elif isinstance(value, types.ModuleType):
            if self._is_users(value.__name__):
                for key in sorted(self._attributes.intersection(vars(value))):
                    self._add(n, value, getattr, key, f"{name}.{key}", may_change=True)
        else:
            if isinstance(value, dict | list | tuple):
                self._enter_items(n, value, name)
            self._enter_attributes(n, value, name)

    def _enter_items(self, n: int, value: Any, name: str) -> None:
        kind: Any = next(x for x in (dict, list, tuple) if isinstance(value, x))
        keys: Any = self.names.get(name.rpartition(".")[2], {None})
        if None in keys:
            self._add(n, value, _keys, None, name, may_change=True)
            every = value if kind is dict else range(len(value))
            keys = list(every) if len(value) <= _MOST_ITEMS else []
        for key in keys:
            if kind is dict:
                self._add(n, value, dict.get, key, f"{name}[{key!r}]", may_change=True)
            elif isinstance(key, int):
                self._add(n, value, operator.getitem, key, f"{name}[{key}]", may_change=True)

    def _enter_attributes(self, n: int, value: Any, name: str) -> None:
        is_class = isinstance(value, type)
        classes = (value if is_class else type(value)).__mro__
        if str(classes[0].__module__).partition(".")[0] == "tvmfront":
            self._add(n, value, getattr, "__wrapped__", name)
            return
        users = [each for each in classes if self._is_users(each.__module__)]
        own = {} if is_class else getattr(value, "__dict__", {})
        named = self._attributes | ({"__init__", "__post_init__"} if is_class else set())
        for key in sorted(named & {x for each in (own, *map(vars, users)) for x in each}):
            found = [vars(each)[key] for each in users if key in vars(each)]
            is_slot = found and isinstance(found[0], types.MemberDescriptorType) and not is_class
            if key in own or is_slot or not hasattr(type(found[0]), "__get__"):
                self._add(n, value, getattr, key, f"{name}.{key}", key not in _IMPLICIT)
            for method in found:
                for holder in ("fget", "func", "__func__"):
                    method = getattr(method, holder, method)
                if callable(method) and not isinstance(method, type):
                    self._add(-1, None, _itself, method, key)

    def _enter_fixed(self, n: int, value: Any, attribute: str) -> None:
        """Arguments that are bound for good, though what is inside them may change."""
        items, source = getattr(value, attribute) or (), self._path(n, getattr, attribute)
        for key in items if isinstance(items, dict) else range(len(items)):
            self._add(source, items, operator.getitem, key, f"{attribute}[{key!r}]")

    def _enter_function(self, n: int, function: types.FunctionType) -> None:
        """A library's function counts only as a wrapper, which may close over the user's."""
        is_own = self._is_users(function.__globals__.get("__name__"))
        code = function.__code__
        if is_own:
            if code not in self.codes:
                self.codes[code] = list(dict.fromkeys(self._scan(code)))
            source = self._path(-1, _itself, function.__globals__)
            for name in self.codes[code]:
                self._add(source, function.__globals__, operator.getitem, name, name, True)
            self._enter_fixed(n, function, "__defaults__")
            self._enter_fixed(n, function, "__kwdefaults__")
        cells = self._path(n, getattr, "__closure__")
        for position, cell in enumerate(function.__closure__ or ()):
            source, name = self._path(cells, operator.getitem, position), code.co_freevars[position]
            if is_own or _may_hold_code(cell):
                self._add(source, cell, getattr, "cell_contents", name, is_own)

    def _scan(self, code: types.CodeType) -> Iterator[str]:
        """Notes the names in `code`, and gives its globals."""
        steps = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
        for n, step in enumerate(steps):
            if isinstance(step.argval, types.CodeType):
                yield from self._scan(step.argval)
            elif step.opname.startswith("LOAD") and isinstance(step.argval, str):
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    yield step.argval
                elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "LOAD_CONST"):
                    self._attributes.add(step.argval)  # Text may be for `getattr`.
                if step.opname != "LOAD_CLOSURE":
                    key = _constant_key(steps[n + 1 : n + 3])
                    self.names.setdefault(step.argval, set()).add(key)


def home_of(function: Any) -> str:
    return str(getattr(inspect.unwrap(function), "__module__", "")).partition(".")[0]


def is_users(module: object, home: str) -> bool:
    package = str(module).partition(".")[0]
    if package in ("tvmfront", "numpy"):
        return False
    if package in (home, "__main__"):
        return True
    path = getattr(sys.modules.get(str(module)), "__file__", None) or ""
    is_built_in = not path and package in sys.stdlib_module_names
    return not (is_built_in or path.startswith(_LIBRARIES))


def _constant_key(steps: Sequence[dis.Instruction]) -> Any:
    if len(steps) == 2 and steps[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
        if steps[1].opname == "BINARY_SUBSCR" or steps[1].argrepr == "[]":
            return steps[0].argval if isinstance(steps[0].argval, str | int) else None
    return None


def _may_hold_code(cell: types.CellType) -> bool:
    try:
        return callable(cell.cell_contents)
    except ValueError:
        return False


def _is_plain(value: object) -> bool:
    return isinstance(value, _PLAIN) or (type(value) is tuple and all(map(_is_plain, value)))


def _expectation(value: Any) -> tuple[Any, Callable[[Any, Any], bool] | None]:
    if isinstance(value, types.ModuleType):
        return None, None
    if type(value) is bytes:
        return value, _same_bytes
    if _is_plain(value):
        return value, _same_value
    if isinstance(value, dict | list | tuple) and len(value) <= _MOST_ITEMS:
        return type(value), isinstance  # Its items have readings of their own.
    if isinstance(value, set) and all(map(_is_plain, value)):
        return frozenset(value), operator.eq
    try:
        return weakref.ref(value), _is_referent
    except TypeError:
        # Attributes may lead back to `self`. They have readings of their own, should an id recur.
        return (id(value), _has_id) if hasattr(value, "__dict__") else (value, operator.is_)


def _same_value(value: Any, expected: Any) -> bool:
    """By their text too, which tells 2 from 2.0 and 0.0 from -0.0, and lets NaN match."""
    if type(value) is not type(expected):
        return False
    if type(value) is tuple:
        return len(value) == len(expected) and all(map(_same_value, value, expected))
    return bool(value == expected and value != 0) or repr(value) == repr(expected)


def _same_bytes(value: object, expected: bytes) -> bool:
    return type(value) is bytes and value == expected


def _has_id(value: object, expected: int) -> bool:
    return id(value) == expected


def _is_referent(value: object, reference: weakref.ref[Any]) -> bool:
    return value is not None and reference() is value


def _itself(_: None, value: Any) -> Any:
    return value


def _referent(_: None, reference: weakref.ref[Any]) -> Any:
    return reference()


def _keys(container: Any, _: None) -> Any:
    is_listed = isinstance(container, dict) and len(container) <= _MOST_ITEMS
    return tuple(container) if is_listed and all(map(_is_plain, container)) else len(container)


def _contents(array: np.ndarray[Any, Any], step: int) -> bytes:
    return (array if step == 1 else array.flat[::step]).tobytes()
