"""The explicit forms of loops and branches, which need no source."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..ast.expr import Expr
from ..base import trees
from ..base.errors import DefinitionError
from ..base.limits import MAX_SIZE
from . import bodies, updates, writes
from .branches import branch
from .carrying import State, is_number, truth
from .elementwise import as_tensor
from .loops import repeat


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, Any], Any], state: Any) -> Any:
    """`for i in range(lower, upper): state = body(i, state)`, as one compiled loop.

    `state` is tensors and numbers, in any containers. The body works on its own copy of it.
    """

    def step(index: Expr, now: State) -> State:
        return {"state": body(index, now["state"])}

    # Typical sizes go by name, so nested loops need different ones.
    name = f"i{len(outer.ranges)}" if (outer := bodies.active.get()) else "i"
    return _explicitly(lambda: repeat(lower, upper, 1, step, {"state": state}, name, copies=True))


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """`while condition(state): state = body(state)`, as one compiled loop."""

    def tested(value: Any) -> State:
        return {"state": value, "condition": truth(condition(value))}

    def step(_: Expr, now: State) -> State:
        return tested(body(now["state"]))

    return _explicitly(
        lambda: repeat(0, MAX_SIZE, 1, step, tested(state), proceeds="condition", copies=True)
    )


def cond(
    condition: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands) if condition else if_false(*operands)`. The kernel runs only one."""

    def arm(function: Callable[..., Any]) -> Callable[[], State]:
        return lambda: {"state": function(*operands)}

    return _explicitly(lambda: branch(condition, arm(if_true), arm(if_false), copies=True))


def _explicitly(trace: Callable[[], State]) -> Any:
    if writes.active.get():
        return trace()["state"]

    def alone() -> Any:
        result, table = trace()["state"], writes.active.get()
        if table and table.values:
            raise DefinitionError(
                f"{next(iter(table.values)).name} cannot be changed outside tv.jit; make it part "
                "of the state"
            )
        parts, structure = trees.flatten(result)
        return trees.unflatten(structure, [as_tensor(x) if is_number(x) else x for x in parts])

    return updates.called(alone, [], [])
