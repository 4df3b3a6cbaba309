"""Tries a custom reducer on sample terms, to find whether a schedule could change its result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ..base import dtypes
from ..base.arrays import Array
from ..base.graph import postorder
from . import meaning
from .expr import Expr
from .table import Op

_State: TypeAlias = "list[Array]"
_Combine: TypeAlias = "Callable[[_State, _State], _State]"

_TRIALS, _TERMS = 256, 4
# Floats are tried in float64, so that a larger difference is not from rounding.
_TOLERANCE = 1e-9
_ORDINARY = (1, 2, 3, 5, 6, 8, 11, 13)
_AWKWARD = (0, 1, -1, 2, -3, 7, -7, 100, -120, 30_000)
_SIZE_OR_SCALAR = 7


class Flaw(NamedTuple):
    """A law that a custom reducer breaks."""

    problem: str
    # Otherwise only on some data, such as ties, which the user may know that theirs is free of.
    on_ordinary_terms: bool


class Laws(NamedTuple):
    """Why the result changes if terms change places, and if runs of them are reduced apart."""

    reordered: Flaw | None = None
    regrouped: Flaw | None = None

    @property
    def in_order(self) -> bool:
        """Whether the terms must be combined one by one, from first to last."""
        return bool(self.reordered or self.regrouped)


def laws_of(
    operands: Sequence[Expr],
    combined: Sequence[Expr],
    identity: Sequence[Expr],
    terms: Sequence[Expr],
) -> Laws:
    """What a reducer gets wrong on ordinary terms, or else on ties, zeros and negative ones."""

    def combine(a: _State, b: _State) -> _State:
        return _values(combined, dict(zip(operands, a + b, strict=True)))

    reordered = regrouped = None
    with np.errstate(all="ignore"):
        for ordinary in True, False:
            samples = _samples(terms, ordinary)
            start = _values(identity, {})
            serial = functools.reduce(combine, samples, start)
            for problem, moves_terms, found in _other_ways(combine, start, samples, ordinary):
                if _differ(serial, found, samples):
                    if moves_terms:
                        reordered = reordered or Flaw(problem, ordinary)
                    else:
                        regrouped = regrouped or Flaw(problem, ordinary)
    return Laws(reordered, regrouped)


def _other_ways(
    combine: _Combine, start: _State, terms: list[_State], ordinary: bool
) -> Iterator[tuple[str, bool, _State]]:
    """The results that schedules could give, each after what is wrong if it is not the serial one.

    Every partial result begins at `start`, which is harmless for a maximum that starts at 0.
    """

    def fold(*items: _State) -> _State:
        return functools.reduce(combine, items, start)

    a, b, c, d = terms
    when = "" if ordinary else " on ties, or on terms that are zero, negative or large"
    yield f"is not commutative{when}", True, fold(d, c, b, a)
    yield f"is not commutative{when}", True, fold(a, c, b, d)
    yield f"has a start value that is not an identity{when}", False, fold(fold(a), b, c, d)
    # An empty part often makes 0 / 0 in a reducer that is sound otherwise.
    if not ordinary:
        empty = combine(start, start)
        yield "cannot combine a part that has no terms", False, fold(empty, a, b, c, d, empty)
    yield f"is not associative{when}", False, fold(fold(a, b), fold(c, d))
    yield f"is not associative{when}", False, fold(combine(a, combine(b, c)), d)


def _samples(terms: Sequence[Expr], ordinary: bool) -> list[_State]:
    """The terms are computed from sampled reads, so a count of 1 stays 1 and a square positive."""
    random = np.random.default_rng(0)
    known: dict[Expr, Array] = {}
    for node in postorder(terms, _operands):
        if node._op in (Op.READ, Op.RESULT):
            if ordinary:
                drawn = random.permuted(np.tile(_ORDINARY, (_TRIALS, 1)), axis=1).T[:_TERMS]
            else:
                drawn = random.choice(_AWKWARD, (_TERMS, _TRIALS))
            drawn = drawn / 4 if dtypes.is_float(node.dtype) else drawn
            drawn = drawn % 2 if node.dtype == "bool" else drawn
            known[node] = meaning.cast(drawn, _precise(node.dtype))
        elif node._op in (Op.AXIS, Op.INDEX):
            known[node] = np.arange(_TERMS)[:, None] + random.integers(0, 4, _TRIALS)
    values = [np.broadcast_to(value, (_TERMS, _TRIALS)) for value in _values(terms, known)]
    return [list(state) for state in zip(*values, strict=True)]


def _values(roots: Sequence[Expr], given: Mapping[Expr, Array]) -> _State:
    known = dict(given)
    for node in postorder(roots, _operands):
        dtype = _precise(node.dtype)
        if node._op is Op.CONST:
            known[node] = np.array(node._attr, dtype)
        elif node._op in (Op.SIZE, Op.SCALAR):
            known[node] = np.array(_SIZE_OR_SCALAR, dtype)
        elif node not in known:
            known[node] = meaning.apply(node._op, dtype, [known[arg] for arg in node._args])
    return [known[root] for root in roots]


def _operands(node: Expr) -> Sequence[Expr]:
    return () if node._op in (Op.READ, Op.RESULT) else node._args


def _precise(dtype: str) -> str:
    return "float64" if dtypes.is_float(dtype) else dtype


def _differ(serial: _State, found: _State, terms: list[_State]) -> bool:
    """Trials in which even the serial result is not finite are outside the reducer's domain."""
    sizes = [np.abs(x) for state in terms for x in state if x.dtype.kind == "f"]
    slack = _TOLERANCE * functools.reduce(np.maximum, sizes, np.zeros(_TRIALS))
    wrong, counts = np.zeros(_TRIALS, bool), np.isfinite(slack)
    for x, y in zip(serial, found, strict=True):
        counts &= np.isfinite(x)
        wrong |= ~(abs(x - y) <= slack + _TOLERANCE * abs(x)) if x.dtype.kind == "f" else x != y
    return bool((wrong & counts).any())
