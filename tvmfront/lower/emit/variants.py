"""Joins the loops of several schedules into one body, which runs the one meant for its sizes."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from ...analysis.algebra import both, cast
from ...analysis.term import TRUE, Term, Var, const, make
from ...ast.table import Op
from ..ir import Block, Buffer, If, Let


def chosen_variant(
    frame: Buffer,
    tests: Sequence[Term],
    samples: Sequence[Sequence[Sequence[int]]],
    bodies: Sequence[Block],
) -> Block:
    """A body runs only if its test passes. The first one's always does."""
    block: Block = ()
    for test in dict.fromkeys(tests):
        own = [n for n, each in enumerate(tests) if each is test]
        nearest = _nearest(frame, [samples[n] for n in own], [bodies[n] for n in own])
        block = nearest if test is TRUE else (If(test, nearest, block),)
    return block


def _nearest(
    frame: Buffer, samples: Sequence[Sequence[Sequence[int]]], bodies: Sequence[Block]
) -> Block:
    """Runs the body with the sample whose sizes are nearest: by the least product of ratios."""
    if len(bodies) == 1:
        return bodies[0]
    distances = (_folded(Op.MINIMUM, (_distance(frame, x) for x in own)) for own in samples)
    lets = [Let(Var("distance", dtype="float64"), distance) for distance in distances]
    block = bodies[-1]
    for n in reversed(range(len(bodies) - 1)):
        wins = (make(Op.LESS_EQUAL, "bool", lets[n].var, other.var) for other in lets[n + 1 :])
        block = (If(both(*wins), bodies[n], block),)
    return (*lets, *block)


def _distance(frame: Buffer, sample: Sequence[int]) -> Term:
    ratios = []
    for n, size in enumerate(sample):
        pair = cast(frame.at(const(n)) + 1, "float64"), const(size + 1.0, "float64")
        ends = (make(op, "float64", *pair) for op in (Op.MAXIMUM, Op.MINIMUM))
        ratios.append(make(Op.DIVIDE, "float64", *ends))
    return _folded(Op.MULTIPLY, ratios)


def _folded(op: Op, values: Iterable[Term]) -> Term:
    return functools.reduce(lambda a, b: make(op, "float64", a, b), values)
