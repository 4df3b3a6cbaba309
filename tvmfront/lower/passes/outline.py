"""Moves each parallel loop's body into a function of its own, which the runtime's threads call.

Before:
    for begin, end in parallel(N):
      for i in range(N)[begin:end]:
        B[i] = 0.0
After:
    def entry(frame):
      frame_2 = allocate(int64, [2])
      frame_2[0], frame_2[1] = N, address(B)
      run_tasks(0, N, frame_2, work=0)
      free(frame_2)
    def task_0(frame, begin, end):
      N = frame[0]
      B = pointer(float32, frame[1])
      for i in range(N)[begin:end]:
        B[i] = 0.0
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...analysis.term import Term, Var, const, make, walk
from ...ast.table import Op
from .. import ir
from ..emit.frame import from_word, to_word


def outline_tasks(code: ir.Code, first_number: Term) -> ir.Code:
    """The runtime knows the new functions by consecutive numbers, from `first_number`."""
    tasks: list[ir.Function] = []

    def rule(statement: ir.Statement) -> Sequence[ir.Statement]:
        if not isinstance(statement, ir.Parallel):
            return (statement,)
        outside, inside = ir.Buffer("frame", "int64"), ir.Buffer("frame", "int64")
        words: list[Term] = []
        unpack: list[ir.Statement] = []
        for n, item in enumerate(captured(statement.body, (statement.begin, statement.end))):
            word = inside.at(const(n))
            if isinstance(item, Var):
                words.append(to_word(item))
                unpack.append(ir.Let(item, from_word(word, item.dtype)))
            else:
                words.append(make(Op.ADDRESS, "int64", attr=item))
                unpack.append(ir.Pointer(item, word))
        number = first_number + len(tasks)
        tasks.append(
            ir.Function(inside, statement.begin, statement.end, (*unpack, *statement.body))
        )
        return (
            ir.Allocate(outside, (const(len(words)),)),
            ir.Store(tuple(outside.at(const(n)) for n in range(len(words))), tuple(words)),
            ir.RunTasks(number, statement.iterations, statement.work, outside, statement.tiles),
            ir.Free(outside),
        )

    return code.with_entry(ir.transform(code.entry, rule), *tasks)


def captured(body: ir.Block, given: Iterable[Var]) -> list[Var | ir.Buffer]:
    """What the body uses and does not define, in order of first use."""
    defined: set[Var | ir.Buffer] = set(given)
    for statement in ir.statements(body):
        if isinstance(statement, ir.For | ir.Let):
            defined.add(statement.var)
        elif isinstance(statement, ir.Allocate):
            defined.add(statement.buffer)
    used: Iterator[Any] = (
        term.attr if term.op in (Op.LOAD, Op.ADDRESS) else term
        for term in walk(ir.all_terms(body))
        if term.op in (Op.LOAD, Op.ADDRESS) or (term.op is Op.VAR and term.lanes == 1)
    )
    return [item for item in dict.fromkeys(used) if item not in defined]
