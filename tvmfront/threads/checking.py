"""Refuses a barrier that only some threads may reach, and a value used outside its branch."""

from __future__ import annotations

from collections.abc import Sequence

from ..ast import thread_code as code
from ..ast.expr import Expr
from ..base.errors import DefinitionError


def check(kernel: code.ThreadKernel) -> None:
    _check_scopes(kernel, kernel.body, {*kernel.blocks, *kernel.threads})
    # The variables and private arrays that may differ between the threads of a block.
    threads = zip(kernel.threads, kernel.block_shape, strict=True)
    varying: set[object] = {index for index, count in threads if count > 1}
    count = -1
    while count != (count := len(varying)):
        _spread(kernel.body, varying, False)


def _check_scopes(
    kernel: code.ThreadKernel, block: Sequence[code.ThreadStatement], outer: set[Expr]
) -> None:
    known = set(outer)
    for statement in block:
        bound = getattr(statement, "variable", getattr(statement, "previous", None))
        known |= set() if bound is None else {bound}
        for stray in (x for each in code.own_expressions(statement) for x in each._free - known):
            raise DefinitionError(
                f"{kernel.name} uses a value from {stray.name} outside the branch or loop that "
                "made it; keep it in a variable or in threads.local, and not in a Python object"
            )
        for inner in getattr(statement, "body", ()), getattr(statement, "otherwise", ()):
            _check_scopes(kernel, inner, known)
        known -= {bound} if isinstance(statement, code.ForRange) else set()


def _spread(block: Sequence[code.ThreadStatement], varying: set[object], divergent: bool) -> None:
    for statement in block:
        differs = any(not varying.isdisjoint(x._free) for x in code.own_expressions(statement))
        match statement:
            case code.Load(variable, access) if differs or access.array in varying:
                varying.add(variable)
            case code.Write(access, _, _, previous):
                varying.update([] if previous is None else [previous])
                if access.array.scope == "private" and (differs or divergent):
                    varying.add(access.array)
            case code.Branch(_, body, otherwise):
                _spread([*body, *otherwise], varying, divergent or differs)
            case code.ForRange(variable, body):
                varying.update([variable] * differs)
                _spread(body, varying, divergent or differs)
            case code.RepeatUntil(body, until):
                _spread(body, varying, divergent or until in varying)
            case code.ThreadBarrier(location) if divergent:
                raise DefinitionError(
                    f"{location}: some of a block's threads may not reach this barrier, since a "
                    "condition, loop or return before it depends on the thread; move it out of "
                    "that, and guard only the work"
                )
