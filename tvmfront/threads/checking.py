"""Refuses what only some of the threads that it needs may reach, and a value outside its branch."""

from __future__ import annotations

from collections.abc import Sequence

from ..ast import thread_code as code
from ..ast.expr import Expr
from ..ast.table import Op
from ..base.errors import DefinitionError
from ..base.graph import postorder


def check(kernel: code.ThreadKernel) -> None:
    _check_scopes(kernel, kernel.body, {*kernel.blocks, *kernel.threads})
    for in_warpgroup in (False, True) if kernel.instructions() else (False,):
        # The variables and private arrays that may differ within a block, or within a warpgroup.
        threads = zip(kernel.threads, kernel.block_shape, strict=True)
        varying: set[object] = {index for index, count in threads if count > 1}
        count = -1
        while count != (count := len(varying)):
            _spread(kernel.body, varying, False, kernel.threads[0] if in_warpgroup else None)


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


def _differs(value: Expr, varying: set[object], x: Expr | None) -> bool:
    """With `x`, the thread's index, what depends only on its warpgroup does not count."""
    if x is None or x not in value._free:
        return not varying.isdisjoint(value._free)
    found = postorder([value], lambda node: () if _is_of_warpgroup(node, x) else node._args)
    return not varying.isdisjoint(found)


def _is_of_warpgroup(node: Expr, x: Expr) -> bool:
    """As `x // 128`, `x < 256` and `128 <= x` are."""
    if node._op not in (Op.FLOOR_DIVIDE, Op.LESS, Op.LESS_EQUAL):
        return False
    a, b = node._args
    if a is x and b._op is Op.CONST:
        return bool((b._attr + (node._op is Op.LESS_EQUAL)) % code.WARPGROUP == 0)
    is_bound = b is x and a._op is Op.CONST and node._op is not Op.FLOOR_DIVIDE
    return is_bound and (a._attr + (node._op is Op.LESS)) % code.WARPGROUP == 0


def _spread(
    block: Sequence[code.ThreadStatement], varying: set[object], divergent: bool, x: Expr | None
) -> None:
    for statement in block:
        differs = any(_differs(each, varying, x) for each in code.own_expressions(statement))
        match statement:
            case code.Load(variable, access) if differs or access.array in varying:
                varying.add(variable)
            case code.Write(access, _, _, previous):
                varying.update([] if previous is None else [previous])
                if access.array.scope == "private" and (differs or divergent):
                    varying.add(access.array)
            case code.Branch(_, body, otherwise):
                _spread([*body, *otherwise], varying, divergent or differs, x)
            case code.ForRange(variable, body):
                varying.update([variable] * differs)
                _spread(body, varying, divergent or differs, x)
            case code.RepeatUntil(body, until):
                _spread(body, varying, divergent or until in varying, x)
            case code.ThreadBarrier(location) if divergent:
                raise DefinitionError(
                    f"{location}: some of a block's threads may not reach this barrier, since a "
                    "condition, loop or return before it depends on the thread; move it out of "
                    "that, and guard only the work"
                )
            case code.Instruction(name, location, accesses) if name in code.FOR_A_WARPGROUP:
                varying.update(each.array for each in accesses[:1])
                if x is not None and (divergent or differs):
                    raise DefinitionError(
                        f"{location}: all of a warpgroup's threads must run the same {name}, so "
                        "it may depend on the thread only by way of thread_idx.x // 128"
                    )
