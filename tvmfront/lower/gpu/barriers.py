"""Takes barriers out from under the guards that differ between threads: all must reach them.

Before:
    for [b], [t] in grid([1], [64]):
      if t < N:
        S[t] = A[t]
        barrier("shared")
        B[t] = S[0]
After:
    for [b], [t] in grid([1], [64]):
      if True:
        if t < N:
          S[t] = A[t]
        barrier("shared")
        if t < N:
          B[t] = S[0]
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ...analysis.algebra import both, conjuncts
from ...analysis.term import Var
from .. import ir


def sink_guards(block: ir.Block) -> ir.Block:
    def rule(statement: ir.Statement) -> Sequence[ir.Statement]:
        if not isinstance(statement, ir.Grid) or statement.explicit:
            return (statement,)
        return (statement._replace(body=_sunk(statement.body, (), frozenset(statement.threads))),)

    return ir.transform(block, rule)


def _sunk(block: ir.Block, guards: tuple[ir.If, ...], threads: frozenset[Var]) -> ir.Block:
    """`block` as run by the threads that pass `guards`, in code that every thread runs."""
    result: list[ir.Statement] = []
    for waits, run in itertools.groupby(block, ir.synchronizes):
        body = tuple(run)
        for guard in () if waits else reversed(guards):
            body = (guard._replace(body=body),)
        for statement in body:
            if isinstance(statement, ir.Together):
                result += _sunk(statement.body, (), threads)
            elif waits and isinstance(statement, ir.If):
                parts = conjuncts(statement.condition)
                uniform = [x for x in parts if not x.reads and x.free.isdisjoint(threads)]
                rest = statement._replace(condition=both(*(x for x in parts if x not in uniform)))
                inside = _sunk(statement.body, (*guards, rest), threads)
                result.append(ir.If(both(*uniform), inside))
            elif waits and isinstance(statement, ir.For):
                assert statement.extent.free.isdisjoint(threads) and not statement.extent.reads
                result.append(statement._replace(body=_sunk(statement.body, guards, threads)))
            else:
                result.append(statement)
    return tuple(result)
