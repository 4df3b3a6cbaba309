"""Removes the tests, clamps and loops that the enclosing loops and conditions make needless.

Before:
    for i in range(N):
      if i < N:
        B[i] = A[min(N - 1, i)]
After:
    for i in range(N):
      B[i] = A[i]
"""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import Substitution, below, negate
from ...analysis.facts import Facts
from ...analysis.term import FALSE, TRUE, ZERO, const
from ..ir import Block, For, Grid, If, Parallel, Statement, rewrite_terms, with_terms


def simplify(block: Block, facts: Facts | None = None) -> Block:
    """`facts` are what holds around the block."""
    known = facts or Facts()
    return tuple(result for statement in block for result in _statement(statement, known))


def inside(loop: For, facts: Facts) -> Facts:
    """What holds in the loop's body, given what holds around it."""
    return facts.looping(loop.var, loop.extent)


def inside_grid(grid: Grid, facts: Facts) -> Facts:
    for var, extent in zip(grid.blocks, grid.extents, strict=True):
        facts = facts.looping(var, extent)
    return facts


def _statement(original: Statement, facts: Facts) -> Sequence[Statement]:
    statement = with_terms(original, facts.simplify)
    if isinstance(statement, If):
        condition = statement.condition
        body = () if condition is FALSE else simplify(statement.body, facts.assuming(condition))
        if condition is TRUE:
            return body
        otherwise = statement.otherwise
        otherwise = otherwise and simplify(otherwise, facts.assuming(negate(condition)))
        if condition is FALSE or not (body or otherwise):
            return otherwise
        return (statement._replace(body=body, otherwise=otherwise),)
    if isinstance(statement, For):
        return _loop(statement, facts)
    if isinstance(statement, Parallel | Grid):
        within = inside_grid(statement, facts) if isinstance(statement, Grid) else facts
        body = simplify(statement.body, within)
        return (statement._replace(body=body),) if body else ()
    return () if statement is None else (statement,)


def _loop(loop: For, facts: Facts) -> Sequence[Statement]:
    full = loop.var.high + 1
    if facts.nonneg(-loop.extent):
        return ()
    if full == 1 and loop.window is None:
        once = rewrite_terms(loop.body, Substitution({loop.var: ZERO}))
        return _statement(If(below(0, loop.extent), once), facts)
    if facts.nonneg(loop.extent - full):
        loop = loop._replace(extent=const(full))
    body = simplify(loop.body, inside(loop, facts))
    return (loop._replace(body=body),) if body else ()
