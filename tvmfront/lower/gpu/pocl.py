"""Rewrites a kernel as one loop around one barrier, which is a shape that PoCL compiles correctly.

PoCL makes a loop over threads from the code between two barriers. With barriers in several loops or
branches, it can give every thread the first one's path. So the stretches between barriers become
numbered states, and each turn of the loop runs as far as the next barrier.

Before:
    for [b], [t] in grid([1], [64]):
      S[t] = A[t]
      barrier("shared")
      B[t] = S[0]
After:
    for [b], [t] in grid([1], [64]):
      state = allocate(int32, [1], scope="private")
      state_2 = allocate(int32, [1], scope="private")
      state_2[0] = 0
      while True:
        state[0] = state_2[0]
        if any_thread():
          if state[0] == 0:
            S[t] = A[t]
            state[0], state_2[0] = -1, 1
          if state[0] == 1:
            B[t] = S[0]
            state[0], state_2[0] = -1, -1
        barrier("global")
        if state_2[0] == -1: break
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ...analysis.algebra import below, select
from ...analysis.term import ZERO, Term, const, make
from ...ast.table import Op
from .. import ir

_DONE = -1


def flatten_barriers(block: ir.Block) -> ir.Block:
    def rule(grid: ir.Statement) -> Sequence[ir.Statement]:
        if not isinstance(grid, ir.Grid) or not ir.synchronizes(grid):
            return (grid,)
        return (grid._replace(body=_Machine().run(grid.body)),)

    return ir.transform(block, rule)


class _Machine:
    def __init__(self) -> None:
        self._allocations: list[ir.Statement] = []
        # Where to go on from in this turn, and in the next.
        self._now, self._later = self._cell("int32"), self._cell("int32")
        self._states: list[list[ir.Statement]] = []

    def run(self, block: ir.Block) -> ir.Block:
        self._start([])
        self._add(block, [])
        self._states[-1].append(self._jump(_number(_DONE), waits=True))
        states = (
            ir.If(make(Op.EQUAL, "bool", self._now, _number(n)), tuple(body))
            for n, body in enumerate(self._states)
        )
        # PoCL adds barriers of its own to inner loops, unless they seem to differ between threads.
        turn = (
            ir.Store((self._now,), (self._later,)),
            ir.If(make(Op.ANY_THREAD, "bool"), tuple(states)),
        )
        done = make(Op.EQUAL, "bool", self._later, _number(_DONE))
        start = ir.Store((self._later,), (_number(0),))
        return (*self._allocations, start, ir.DoUntil((*turn, ir.Synchronize("global")), done))

    def _cell(self, dtype: str) -> Term:
        buffer = ir.Buffer("state", dtype, scope="private")
        self._allocations.append(ir.Allocate(buffer, (const(1),)))
        return buffer.at(ZERO)

    def _start(self, counters: list[ir.Let]) -> Term:
        self._states.append([*counters])
        return _number(len(self._states) - 1)

    def _jump(self, state: Term, waits: bool = False) -> ir.Store:
        return ir.Store((self._now, self._later), (_number(_DONE) if waits else state, state))

    def _add(self, block: ir.Block, counters: list[ir.Let]) -> None:
        for waits, run in itertools.groupby(block, ir.synchronizes):
            if not waits:
                self._states[-1] += (plain := list(run))
                for let in [each for each in plain if isinstance(each, ir.Let)]:
                    cell = self._cell(let.var.dtype)
                    self._states[-1].append(ir.Store((cell,), (let.var,)))
                    counters = [*counters, ir.Let(let.var, cell)]
                continue
            for statement in run:
                before = self._states[-1]
                if isinstance(statement, ir.For):
                    self._add_loop(statement, counters)
                elif isinstance(statement, ir.If):
                    self._add_branches(statement, counters)
                elif isinstance(statement, ir.DoUntil):
                    before.append(self._jump(first := self._start(counters)))
                    self._add(statement.body, counters)
                    last, after = self._states[-1], self._start(counters)
                    last.append(self._jump(select(statement.until, after, first)))
                else:
                    before.append(self._jump(self._start(counters), waits=True))

    def _add_branches(self, branch: ir.If, counters: list[ir.Let]) -> None:
        before, firsts, lasts = self._states[-1], [], []
        for block in (branch.body, branch.otherwise) if branch.otherwise else (branch.body,):
            firsts.append(self._start(counters))
            self._add(block, counters)
            lasts.append(self._states[-1])
        after = self._start(counters)
        before.append(self._jump(select(branch.condition, *(*firsts, after)[:2])))
        for last in lasts:
            last.append(self._jump(after))

    def _add_loop(self, loop: ir.For, counters: list[ir.Let]) -> None:
        count, before = self._cell("int64"), self._states[-1]
        inside = [*counters, ir.Let(loop.var, count)]
        first = self._start(inside)
        self._add(loop.body, inside)
        last, after = self._states[-1], self._start(counters)
        for state, position in (before, ZERO), (last, loop.var + 1):
            state.append(ir.Store((count,), (position,)))
            state.append(self._jump(select(below(position, loop.extent), first, after)))


def _number(state: int) -> Term:
    return const(state, "int32")
