"""Traces a run-time branch, and joins what its two sides give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ast import functions
from ..ast.control import Carried, Steps
from ..ast.expr import (
    Expr,
    LoopVariable,
    as_expr,
    binary,
    contains,
    convert,
    literal,
    settled,
)
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import trees
from ..base.graph import postorder
from . import bodies, writes
from .bodies import Body
from .carrying import (
    State,
    are_alike,
    changes,
    closed,
    inside,
    is_array,
    is_number,
    is_same,
    joined_type,
    may_share,
    needs_no_room,
    number_in,
    outlasts,
    sharing,
    single,
    truth,
)
from .complexes import flatten_variables
from .elementwise import as_tensor, full, stored


class _Arm:
    """One side of a branch, traced."""

    def __init__(self, trace: Callable[[], State]) -> None:
        with inside(Body(bodies.active.get())) as self.body:
            self.state = trace()
        self.carried: list[Carried] = []

    def value(self, leaf: Any) -> Any:
        with inside(self.body):
            return as_expr(leaf) if is_number(leaf) else as_tensor(leaf)

    def inlined(self, value: Expr) -> Expr | None:
        """`value` in terms of tensors from outside, if it needs only single values of this arm."""
        body, done = self.body, dict[Expr, Expr]()
        roots = {own: root for root, own in body.stand_ins.items()}

        def sources(node: Expr) -> Sequence[Expr]:
            is_own = node._op is Op.READ and body.has_made(node._attr) and node._attr not in roots
            return node._attr._op.values[node._attr._position :][:1] if is_own else node._args

        for node in postorder([value], sources):
            tensor = node._attr if node._op is Op.READ else None
            if tensor is not None and body.has_made(tensor) and tensor not in roots:
                if tensor.ndim or tensor._op.kind != "compute" or tensor._op.stops_gradient:
                    return None
                done[node] = done[sources(node)[0]]
            elif node._op is Op.REDUCE:
                return None
            elif node._args or tensor is not None:
                attr = writes.to_read(roots[tensor]) if tensor in roots else node._attr
                args = tuple(done[arg] for arg in node._args)
                done[node] = Expr(node._op, node._dtype, args, attr, node._weak)
            else:
                done[node] = node
        return done[value]

    @property
    def only_computes(self) -> bool:
        return not (self.body.measures or self.body.requirements or self.body.changed())


def branch(
    condition: Any,
    if_true: Callable[[], State],
    if_false: Callable[[], State],
    copies: bool = False,
) -> State:
    """Each side gives its variables. Each is a loop that runs once or not at all."""
    test = truth(condition)
    test = stored(test, "condition") if contains(test, Op.READ) else test
    arms = _Arm(if_true), _Arm(if_false)
    layouts, pairs = {}, list[tuple[str, list[Any]]]()
    for name in arms[0].state | arms[1].state:
        sides = [flatten_variables(arm.state[name]) if name in arm.state else None for arm in arms]
        (leaves, structure), *others = filter(None, sides)
        if any(other[1] != structure for other in others):
            raise changes(
                name, arms[0].state[name], arms[1].state[name], "on both sides of a branch"
            )
        sizes = [size for arm in arms for size, _ in arm.body.measures]
        if all(outlasts(x, sizes) for side in sides if side for x in side[0]):
            layouts[name] = len(leaves), structure
            pairs += ((name, [side and side[0][n] for side in sides]) for n in range(len(leaves)))
    merged = iter(_merged(test, arms, pairs, copies))
    return {
        name: trees.unflatten(structure, [next(merged) for _ in range(count)])
        for name, (count, structure) in layouts.items()
    }


def _merged(
    test: Expr, arms: Sequence[_Arm], pairs: Sequence[tuple[str, list[Any]]], copies: bool
) -> list[Any]:
    """Each pair has a leaf for each arm, or None if its variable has no value there."""
    results: dict[int, Any] = {}
    values: dict[int, list[Any]] = {}
    for n, (name, leaves) in enumerate(pairs):
        present = [x for x in leaves if x is not None]
        is_kept = len(present) == 2 and is_same(*present) and not (copies and is_array(present[0]))
        if is_kept or (
            len(present) == 1 and needs_no_room(present[0], arms[leaves[0] is None].body)
        ):
            results[n] = present[0]
            continue
        if all(is_number(x) or is_array(x) for x in present):
            values[n] = [
                x if x is None else arm.value(x) for arm, x in zip(arms, leaves, strict=True)
            ]
            found = [x for x in values[n] if x is not None]
            if all(isinstance(x, Expr) or not x.ndim for x in found):
                values[n] = [x._read_defined(()) if isinstance(x, Tensor) else x for x in values[n]]
                continue
            if all(isinstance(x, Tensor) for x in found) and are_alike(found[0], found[-1]):
                continue
        raise changes(name, leaves[0], leaves[1], "on both sides of a branch")
    for n, sides in list(values.items()):
        if (chosen := _selected(test, arms, sides)) is not None:
            results[n] = chosen
            del values[n]

    shared = {n: [] if copies else _outer_arrays(arms, pairs[n][1]) for n in values}
    twins = [
        (n, m)
        for n in values
        for m in values
        if m < n and not copies and any(map(may_share, pairs[n][1], pairs[m][1]))
    ]
    tensors, weak = {}, {}
    for n, sides in values.items():
        first, last = _ends(sides)
        if isinstance(first, Expr):
            dtype, weak[n] = joined_type(first, last)
            values[n] = [x if x is None else single(x, dtype, pairs[n][0]) for x in sides]
        tensors[n] = _blank_tensor(_ends(values[n])[0])
    runs = test.astype("int64")
    for side, (arm, count) in enumerate(
        zip(arms, (runs, binary(Op.SUBTRACT, 1, runs)), strict=True)
    ):
        writes.table().forget_aliases(arm.body)
        own = [n for n in values if values[n][side] is not None]
        carried = [Carried(writes.stand_in(tensors[n]), tensors[n], values[n][side]) for n in own]
        index = LoopVariable(Op.SIZE, "once", bounds=(settled(0), settled(1)))
        steps = Steps(index, settled(0), count, repeats=False)
        tensors |= zip(own, closed(arm.body, steps, carried), strict=True)
    for n, tensor in tensors.items():
        writes.table().add_aliases(tensor, [*shared[n], *(tensors[m] for k, m in twins if k == n)])
        results[n] = number_in(tensor, weak[n]) if n in weak else tensor
    return [results[n] for n in range(len(pairs))]


def _ends(sides: Sequence[Any]) -> tuple[Any, Any]:
    present = [x for x in sides if x is not None]
    return present[0], present[-1]


def _blank_tensor(model: Tensor) -> Tensor:
    return full(model.shape, 0, model.dtype)


def _outer_arrays(arms: Sequence[_Arm], leaves: Sequence[Any]) -> list[Tensor]:
    return [x for arm, leaf in zip(arms, leaves, strict=True) for x in sharing(leaf, arm.body)]


def _selected(test: Expr, arms: Sequence[_Arm], sides: Sequence[Any]) -> Expr | None:
    """A number that is cheap to find needs no branch, since `where` guards its reads."""
    if not isinstance(_ends(sides)[0], Expr) or not all(arm.only_computes for arm in arms):
        return None
    dtype, weak = joined_type(*_ends(sides))
    found = [
        literal(0, dtype) if x is None else arm.inlined(convert(x, dtype))
        for arm, x in zip(arms, sides, strict=True)
    ]
    if found[0] is None or found[1] is None:
        return None
    chosen = functions.where(test, found[0], found[1])
    chosen._weak = weak
    return stored(chosen, "chosen") if contains(chosen, Op.READ) else chosen
