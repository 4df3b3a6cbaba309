"""Compiles a comprehension that goes straight into `np.array`, `sum`, `any` or one of their kin.

    np.array([f(i) for i in range(n)])      a loop that fills an array
    sum(f(i) for i in range(n))             sum([a loop that adds them up])

The function is still called, on something short that gives the same answer.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ast import whole
from ..ast.expr import Expr
from ..base.errors import user_location
from ..ops import bodies, carrying, loops, writes
from ..ops.carrying import State
from ..ops.complexes import Complex
from ..ops.creating import asarray
from . import attempts, calls, spans
from .calls import is_run_time
from .converting import Site

_STACKING = (np.array, np.asarray, np.stack, np.sum, np.mean, np.min, np.max, np.any, np.all)
_FOLDING = (sum, any, all, min, max)
_VALUE, _UNDECIDED = "the value of this comprehension", "whether it goes on"

_Step = Callable[[Expr, Any, State], State]


def gathered(function: Any, items: Any, comprehension: Callable[[Any], Any] = spans.plain) -> Any:
    """The argument for `function`, in the place of `comprehension(items)`."""
    attempt, span = attempts.active.get(), spans.span_of(items)
    is_known = any(function is each for each in (*_STACKING, *_FOLDING))
    if not (is_known and attempt and span and writes.active.get()) or attempt.plan.is_plain:
        return comprehension(spans.plain(items))
    site, count = Site(user_location(), (), frozenset(), frozenset()), span.length
    may_be_empty = is_run_time(count)
    is_worth_it = function in (sum, any, all) if may_be_empty else count > spans.MOST_UNROLLED
    if site in attempt.plan.failures or not is_worth_it:
        return comprehension(span.plain())

    first = None
    if not may_be_empty:
        (first,) = start = comprehension([span.nth(0)])
        is_stacked = function in _STACKING and type(start) is list
        if not (
            _is_from_the_kernel(first)
            if is_stacked
            else function in _FOLDING and is_run_time(first)
        ):
            rest = comprehension(itertools.islice(span.plain(), 1, None))
            return [first, *rest] if isinstance(start, list) else itertools.chain([first], rest)

    def loop(step: _Step, state: State) -> State:
        def run(n: Expr, now: State) -> State:
            attempt.indices[n] = site
            (item,) = comprehension([span.nth(n)])
            if (body := bodies.active.get()) and body.changed():
                raise attempts.cannot_be_compiled("a write in a comprehension")
            return step(n, item, now)

        return loops.repeat(0, count, 1, run, state, "item", _UNDECIDED)

    with attempt.compiling(site, rebinds_arrays=False):
        if function in _STACKING:
            return _stacked(loop, asarray(first), count)
        return [_folded(loop, function, first)]


def _is_from_the_kernel(item: Any) -> bool:
    is_a_row = isinstance(item, list | tuple) and any(map(_is_from_the_kernel, item))
    return is_a_row or is_run_time(item.real if isinstance(item, Complex) else item)


def _stacked(loop: Callable[[_Step, State], State], first: Any, count: Any) -> Any:
    result = whole.operations.function(np.empty, [(count, *first.shape), first.dtype], {})

    def step(n: Expr, item: Any, now: State) -> State:
        if not carrying.are_alike(first, item := asarray(item)):
            raise carrying.changes("an item", first, item, "in a compiled loop")
        result[n] = item
        return now

    loop(step, {})
    return result


def _folded(loop: Callable[[_Step, State], State], function: Any, first: Any) -> Any:
    if function in (any, all):

        def test(n: Expr, item: Any, now: State) -> State:
            return {_UNDECIDED: carrying.truth(item) == (function is all)}

        return loop(test, {_UNDECIDED: np.True_})[_UNDECIDED] == (function is all)
    if function is sum:
        zero = np.zeros_like(first + 0) if carrying.is_array(first) else 0
        return loop(lambda n, item, now: {_VALUE: now[_VALUE] + item}, {_VALUE: zero})[_VALUE]
    best = calls.of_a_library(function)
    return loop(lambda n, item, now: {_VALUE: best(now[_VALUE], item)}, {_VALUE: first})[_VALUE]
