"""What converted code calls. Each statement runs in Python if it can, and is compiled if it must.

A block is a function whose closure holds the variables that it sets.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ..ast import functions
from ..ast.expr import Expr, NoValueError, as_expr
from ..ast.tensor import Tensor
from ..base import trees
from ..base.errors import DefinitionError
from ..base.limits import MAX_SIZE
from ..ops import bodies, branches, carrying, control, loops, masks, writes
from ..ops.carrying import State
from ..ops.compounds import Compound
from . import attempts, calls, captures, converting, sources, spans
from .attempts import Attempt
from .calls import as_python as as_python
from .calls import changed as changed
from .calls import fresh as fresh
from .calls import is_run_time
from .calls import item_of as item_of
from .calls import read as read
from .calls import refuse_in_a_body as refuse_in_a_body
from .calls import target as target
from .converting import JUMP, RESULT, SITES, Site
from .gathering import gathered as gathered
from .raising import Raised
from .raising import raised as raised
from .spans import MOST_UNROLLED
from .syntax import FLOW

_MOST_UNROLLED_IF_HEAVY, _MOST_COPIES = 4, 64
_LONGEST_ROUND = 3
_PROCEEDS = "the loop's condition"
_TAKE_FUNCTIONS = (control.fori_loop, control.while_loop, control.cond, map, filter)

_Block = Callable[..., Any]
# By id, since equal code objects may be from different files.
_converted: dict[int, tuple[types.CodeType, list[Site]] | None] = {}


def converted(function: Any) -> Callable[..., Any] | None:
    """None unless it is a Python function whose source is at hand, or leads straight to one."""
    if isinstance(function, types.MethodType):
        inner = converted(function.__func__)
        return inner and types.MethodType(inner, function.__self__)
    if isinstance(function, functools.partial):
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if not isinstance(function, types.FunctionType):
        call = getattr(type(function), "__call__", None)  # noqa: B004
        return converted(call.__get__(function)) if isinstance(call, types.FunctionType) else None
    code, attempt = function.__code__, attempts.active.get()
    if attempt is None or not captures.is_users(
        function.__globals__.get("__name__"), attempt.plan.home
    ):
        return None
    if id(code) not in _converted:
        _converted[id(code)] = _code_for(function)
        weakref.finalize(code, _converted.pop, id(code), None)
    if (found := _converted[id(code)]) is None:
        return None
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells |= {FLOW: types.CellType(sys.modules[__name__]), SITES: types.CellType(found[1])}
    closure = tuple(cells[name] for name in found[0].co_freevars)
    twin = types.FunctionType(found[0], function.__globals__, None, function.__defaults__, closure)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin


def entered(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that tvmfront itself calls while it traces."""
    if (attempt := attempts.active.get()) is None:
        return function
    if not attempt.plan.is_a_body or bodies.active.get():
        return callee(function)

    def in_a_body(*args: Any, **options: Any) -> Any:
        def body() -> State:
            leaves, structure = trees.flatten(callee(function)(*args, **options))
            return {RESULT: trees.unflatten(structure, list(map(masks.at_full_length, leaves)))}

        if RESULT not in (state := branches.branch(True, body, dict)):
            raise DefinitionError("the shape of a result cannot come from data")
        return state[RESULT]

    return in_a_body


def _code_for(function: types.FunctionType) -> tuple[types.CodeType, list[Site]] | None:
    code = function.__code__
    tree = sources.tree_of(code, function.__globals__)
    if not (found := tree and converting.converted(tree, code.co_filename)):
        return None
    made = sources.compiled(found[0], code, (*code.co_freevars, FLOW, SITES))
    return made and (made, found[1])


def callee(function: Any) -> Callable[..., Any]:
    if any(function is each for each in _TAKE_FUNCTIONS):
        return lambda *args, **options: function(
            *(callee(x) if callable(x) else x for x in args), **options
        )
    return converted(function) or calls.of_a_library(function)


def lazily(function: Any) -> Callable[..., Any]:
    if own := next((x for name, x in spans.LAZY.items() if name is function), None):
        return own
    return lambda *args, **options: callee(function)(*map(spans.plain, args), **options)


class _Scope:
    """The variables that a loop or a branch sets."""

    def __init__(self, site: Site, block: Any) -> None:
        self._site = site
        self._cells = dict(zip(block.__code__.co_freevars, block.__closure__ or (), strict=True))

    @property
    def goes_on(self) -> Any:
        return self._cells[JUMP].cell_contents == 0 if self._site.stops else True

    def values(self, names: Iterable[str]) -> State:
        found = {}
        for name in sorted(names):
            with contextlib.suppress(ValueError):
                found[name] = self._cells[name].cell_contents
        return found

    def rebound(self) -> list[str]:
        """`+=` on an array rebinds nothing."""
        augmented = self.values(self._site.augmented)
        kept = [name for name, value in augmented.items() if _is_mutable(value)]
        return [name for name in self._site.assigned if name not in kept]

    def hold(self, names: Iterable[str], state: State) -> None:
        for name in names:
            if name in state:
                self._cells[name].cell_contents = state[name]
            else:
                del self._cells[name].cell_contents


def _is_mutable(value: object) -> bool:
    if isinstance(value, list | np.ndarray):
        return True
    arrays = (isinstance(x, Tensor) and writes.table().is_array(x) for x in trees.flatten(value)[0])
    return not isinstance(value, tuple) and any(arrays)


def _attempt_for(condition: object) -> Attempt | None:
    """If the kernel must decide it."""
    attempt = attempts.active.get()
    is_traced = attempt is not None and writes.active.get() is not None
    if not (attempt and is_traced and is_run_time(condition)) or attempt.plan.is_plain:
        return None
    attempt.has_departed = True
    return attempt


def pass_on_a_refusal() -> None:
    """A handler must not catch what plain Python would never have raised."""
    attempt, error = attempts.active.get(), sys.exception()
    is_ours = isinstance(error, DefinitionError | NameError) and attempt and attempt.has_departed
    if error and (is_ours or isinstance(error, writes.NeedsATensor)):
        raise error


def if_(site: Site, condition: Any, if_true: _Block, if_false: _Block) -> None:
    if not _attempt_for(condition):
        (if_true if condition else if_false)()
    else:
        _branch(site, _Scope(site, if_true), condition, if_true, if_false)


def _branch(site: Site, scope: _Scope, condition: Any, if_true: _Block, if_false: _Block) -> None:
    names = scope.rebound()
    before, raises = scope.values(names), list[Raised]()

    def arm(block: _Block) -> State:
        scope.hold(names, before)
        try:
            block()
        except Raised as error:
            error.compile()
            raises.append(error)
            return {}
        return scope.values(site.live.intersection(names))

    scope.hold(names, branches.branch(condition, lambda: arm(if_true), lambda: arm(if_false)))
    if len(raises) == 2:
        raise raises[1]


def chosen(condition: Any, if_true: _Block, if_false: _Block) -> Any:
    if not _attempt_for(condition):
        return if_true() if condition else if_false()
    name = "the value of this expression"
    return branches.branch(condition, lambda: {name: if_true()}, lambda: {name: if_false()})[name]


def both(first: Any, second: _Block) -> Any:
    return chosen(first, second, lambda: first)


def either(first: Any, second: _Block) -> Any:
    return chosen(first, lambda: first, second)


def negated(value: Any) -> Any:
    return calls.weak(~carrying.truth(value), "bool") if _attempt_for(value) else not value


def is_in(value: Any, items: Any) -> Any:
    is_numbers = isinstance(items, tuple | list | set) and {*map(type, items)} <= {int, float, bool}
    if isinstance(value, Expr) and is_numbers and items and _attempt_for(value):
        return functools.reduce(functions.logical_or, (value == item for item in sorted(items)))
    return calls.key_in(items, value) in items


def length_beside(other: object, length: Any) -> Any:
    """`len` in arithmetic stays a size if `other` is the kernel's too, as in `x / len(x)`."""
    stays = is_run_time(other) or isinstance(other, Compound) or is_run_time(length)
    return int(length) if isinstance(length, Expr) and not stays else length


def cleared(jump: Any, flag: int) -> Any:
    return (
        functions.where(jump == flag, 0, jump) if isinstance(jump, Expr) else jump * (jump != flag)
    )


def for_(site: Site, items: Any, body: _Block) -> None:
    attempt, span, scope = attempts.active.get(), spans.span_of(items), _Scope(site, body)
    if attempt is None or writes.active.get() is None or span is None:
        if iter(items := spans.plain(items)) is items and bodies.active.get():
            _require_own(items)
        return _unrolled(site, items, body, scope)
    count, failures = span.length, attempt.plan.failures.get(site, [])
    most = 1 if site.stops else _MOST_UNROLLED_IF_HEAVY if site.is_heavy else MOST_UNROLLED
    if isinstance(count, int) and count <= max(min(most, _MOST_COPIES // attempt.copies), 1):
        with _copying(attempt, count):
            return _unrolled(site, map(span.nth, range(count)), body, scope)
    if 0 < len(failures) <= _LONGEST_ROUND and not site.stops and not is_run_time(count):
        if all(isinstance(x, carrying.Changes | writes.MayHaveChanged) for x in failures):
            return _in_rounds(attempt, site, scope, span, body, len(failures))
    if failures or attempt.plan.is_plain:
        with _blaming(site, attempt):
            plain = iter(span.plain())
        return _unrolled(site, plain, body, scope, attempt)

    def step(index: Expr) -> Any:
        attempt.indices[index] = site
        body(span.item(index))
        return scope.goes_on

    return _compiled(attempt, site, scope, span[:3], step, np.True_ if site.stops else None)


def _in_rounds(
    attempt: Attempt, site: Site, scope: _Scope, span: spans.Span, body: _Block, period: int
) -> None:
    """Runs the first iteration by itself, and then `period` iterations at a time.

    Types often settle in the first, and names that trade arrays get their own back in a round.
    """
    if not (count := as_expr(span.length)) > 0:
        return
    body(span.nth(0))

    def step(index: Expr) -> None:
        attempt.indices[index] = site
        for n in range(period):
            body(span.nth(index * period + (1 + n)))

    _compiled(attempt, site, scope, (0, (count - 1) // period, 1), step, None)
    for left in range(int((count - 1) % period), 0, -1):
        body(span.nth(count - left))


def _require_own(iterator: Any) -> None:
    """One that a body makes for itself is the temporary value of a `for` statement."""
    if not isinstance(iterator, zip | enumerate | reversed | map | type(reversed([]))):
        refuse_in_a_body("taking items from an iterator")


def while_(site: Site, test: _Block, body: _Block) -> None:
    attempt, scope, count = attempts.active.get(), _Scope(site, body), 0
    while True:
        condition = both(scope.goes_on, test)
        if not isinstance(condition, Expr | Tensor) and not condition:
            return None
        if attempt and writes.active.get():
            is_forced = site in attempt.plan.failures or attempt.plan.is_plain
            is_long = site.is_heavy or count >= MOST_UNROLLED
            if not is_forced and (is_long or isinstance(condition, Expr | Tensor)):
                break
            with _blaming(site, attempt):
                if not condition:
                    return None
            if is_forced:
                attempt.require_short(site)
        elif not condition:
            return None
        body()
        count += 1

    def step(_: Expr) -> Any:
        body()
        return both(scope.goes_on, test)

    return _compiled(attempt, site, scope, (0, MAX_SIZE, 1), step, _truth(condition))


def _truth(value: Any) -> Any:
    return carrying.truth(value) if isinstance(value, Expr | Tensor) else np.bool_(bool(value))


@contextlib.contextmanager
def _blaming(site: Site, attempt: Attempt) -> Iterator[None]:
    """If a loop cannot be unrolled either, what matters is why it could not be compiled."""
    try:
        yield
    except NoValueError as error:
        if reasons := attempt.plan.failures.get(site):
            raise NoValueError(str(reasons[0]), *error.tensors).with_traceback(
                reasons[0].__traceback__
            ) from None
        raise


@contextlib.contextmanager
def _copying(attempt: Attempt, count: int) -> Iterator[None]:
    before = attempt.copies
    attempt.copies *= max(count, 1)
    try:
        yield
    finally:
        attempt.copies = before


def _unrolled(
    site: Site, items: Iterable[Any], body: _Block, scope: _Scope, forced: Attempt | None = None
) -> None:
    for item in items:
        if is_run_time(goes_on := scope.goes_on):
            guarded = site._replace(live=site.live | {JUMP})
            _branch(guarded, scope, goes_on, functools.partial(body, item), lambda: None)
        else:
            body(item)
        if forced:
            forced.require_short(site)
        if not is_run_time(goes_on := scope.goes_on) and not goes_on:
            break


def _compiled(
    attempt: Attempt,
    site: Site,
    scope: _Scope,
    steps: tuple[Any, ...],
    step: Callable[[Expr], Any],
    proceeds: Any,
) -> None:
    """`step` says whether to go on, which counts unless `proceeds` is None."""
    names = scope.rebound()
    live = site.live.intersection(names)

    def run(index: Expr, now: State) -> State:
        scope.hold(names, now)
        goes_on = step(index)
        return scope.values(live) | ({} if proceeds is None else {_PROCEEDS: _truth(goes_on)})

    state = scope.values(live) | ({} if proceeds is None else {_PROCEEDS: proceeds})
    with attempt.compiling(site, any(map(carrying.is_array, trees.flatten(state)[0]))):
        for array in filter(attempt.has_made, trees.flatten(state)[0]):
            raise writes.NeedsATensor(array)
        start, stop, by = steps
        scope.hold(names, loops.repeat(start, stop, by, run, state, site.name, _PROCEEDS))
