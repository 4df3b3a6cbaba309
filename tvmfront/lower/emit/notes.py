"""For `kernel.profile`: has the code note when stages and tasks run, and what is allocated."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ...analysis.algebra import product
from ...analysis.term import Term, const
from ...base import dtypes
from ...directives.specs import StageSpec
from ...planning.nest import Nest
from ...planning.plan import Plan
from ..ir import Allocate, Block, Buffer, Free, Grid, Note, Parallel, Statement, with_blocks

# The kinds of note. The subject of SIZE is a size, and that of the others a stage.
ENTER, LEAVE, MEMORY, SIZE = range(4)
# In place of a stage: a thread's share of a parallel loop; memory that is no stage's result.
TASK = NO_STAGE = -1
# Reading the clock would take longer than less work, or than using less memory.
_FEWEST_ITERATIONS, _FEWEST_BYTES = 256, 1024


def timed_stages(plan: Plan, nested: bool) -> list[Nest]:
    def is_worth_timing(nest: Nest) -> bool:
        path = nest.levels[0].path_from(plan.root) or ()
        written_out = any(x.loop and x.loop.kind in ("unroll", "vectorize") for x in path)
        iterations = math.prod(
            nest.levels[0].facts.constant_bound(loop.extent) or _FEWEST_ITERATIONS
            for loop in nest.loops
        )
        return nest.role == "cpu" and not written_out and iterations >= _FEWEST_ITERATIONS

    at_root = plan.root.producers
    return [x for x in plan.nests.values() if x in at_root or (nested and is_worth_timing(x))]


def between_notes(stage: Term, code: Block) -> Block:
    return (Note(ENTER, stage), *code, Note(LEAVE, stage))


def note_tasks_and_memory(block: Block, numbers: Mapping[StageSpec, Term], nested: bool) -> Block:
    owners = {field.name: n for stage, n in numbers.items() for field in stage.definition.fields}
    noted: dict[Buffer, Note] = {}

    def visit(block: Block, memory: bool) -> Block:
        return tuple(result for statement in block for result in rule(statement, memory))

    def rule(statement: Statement, memory: bool) -> Sequence[Statement]:
        if isinstance(statement, Allocate) and memory and not statement.buffer.accumulator:
            size = product(statement.shape) * dtypes.itemsize(statement.buffer.dtype)
            if size.high >= _FEWEST_BYTES:
                owner = owners.get(statement.buffer.name, const(NO_STAGE))
                noted[statement.buffer] = Note(MEMORY, owner, -size)
                return statement, Note(MEMORY, owner, size)
        if isinstance(statement, Free) and statement.buffer in noted:
            return noted.pop(statement.buffer), statement
        if isinstance(statement, Parallel):
            body = visit(statement.body, nested)
            return (statement._replace(body=between_notes(const(TASK), body)),)
        if isinstance(statement, Grid):
            return (statement,)
        return (with_blocks(statement, lambda body: visit(body, memory)),)

    return visit(block, True)


def note_sizes(frame: Buffer, count: int) -> Block:
    return tuple(Note(SIZE, const(n), frame.at(const(n))) for n in range(count))
