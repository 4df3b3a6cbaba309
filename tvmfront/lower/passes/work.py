"""Estimates each parallel loop's work, so that the runtime wakes no thread for a small one.

Before:
    for begin, end in parallel(N):
      for i in range(N)[begin:end]:
        B[i] = exp(A[i])
After:
    for begin, end in parallel(N, work=int64(0.0 + float64(N) * 1.0 * 22.0)):
      for i in range(N)[begin:end]:
        B[i] = exp(A[i])
"""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import Substitution, cast, greatest, quotient
from ...analysis.cost import cost_of
from ...analysis.term import Term, Var, const
from ..ir import Block, For, If, Let, Parallel, Statement, Store, transform

_UNKNOWN_EXTENT = 1e6


def estimate_work(block: Block) -> Block:
    def rule(statement: Statement) -> Sequence[Statement]:
        if isinstance(statement, Parallel):
            return (statement._replace(work=cast(_cycles(statement.body, {}), "int64")),)
        return (statement,)

    return transform(block, rule)


def _cycles(block: Block, typical: dict[Var, Term]) -> Term:
    """In floats, which cannot overflow. Each loop's middle iteration stands for all of them."""
    fixed, parts = 0, []
    for statement in block:
        if isinstance(statement, For):
            extent = Substitution(typical)(statement.extent)
            known = not extent.reads
            count = (
                cast(greatest(extent, 0), "float64") if known else const(_UNKNOWN_EXTENT, "float64")
            )
            middle = quotient(extent - 1, 2) if known else const(0)
            parts.append(
                count
                * (1 / statement.lanes)
                * _cycles(statement.body, typical | {statement.var: middle})
            )
        elif isinstance(statement, If):
            parts.append(_cycles((*statement.body, *statement.otherwise), typical))
        elif isinstance(statement, Let):
            typical = typical | {statement.var: Substitution(typical)(statement.value)}
        elif isinstance(statement, Store):
            fixed += 1 + cost_of(statement.values)
    return sum(parts, const(fixed, "float64"))
