"""Traces run-time loops and branches, and gives their explicit forms.

A body is traced with placeholders for what changes from one iteration to the next. The arrays
that it writes are found as it runs, and its caller names the variables that it rebinds.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..ast import functions, tracer
from ..ast.control import Carried, Loop, Steps
from ..ast.expr import (
    Expr,
    LoopVariable,
    as_condition,
    as_expr,
    as_index,
    binary,
    common_type,
    contains,
    convert,
    literal,
    loop_variables,
    settled,
)
from ..ast.rewriting import Replacer
from ..ast.table import Op
from ..ast.tensor import Operation, Tensor
from ..base import dtypes, trees
from ..base.errors import DefinitionError, describe, user_location
from ..base.graph import postorder
from ..base.limits import MAX_SIZE
from . import bodies, independent, shapes, updates, writes
from .bodies import Body
from .complexes import flatten_variables
from .elementwise import as_tensor, at, full, made, stored

# Variables by name. One that has no value yet is left out.
State = dict[str, Any]
_MOST_TRIES = 12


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
        return trees.unflatten(structure, [as_tensor(x) if _is_number(x) else x for x in parts])

    return updates.called(alone, [], [])


def truth(value: Any) -> Expr:
    """What Python's `if` would make of a number, or of a tensor with one element."""
    if isinstance(value, Tensor | np.ndarray):
        if not all(map(shapes.turns_out_one, (tensor := as_tensor(value)).shape)):
            raise writes.Forbidden(
                f"{tensor.name} has shape {shapes.texts([tensor.shape])}, so Python cannot test "
                "it; use .any() or .all(), or write tv.where for `if`"
            )
        value = at(tensor, [0] * tensor.ndim)
    return as_condition(value).astype("bool")


def _is_number(value: object) -> bool:
    if isinstance(value, Tensor | np.ndarray):
        return not value.ndim
    return isinstance(value, Expr | int | float) or dtypes.is_numpy_scalar(value)


def is_array(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray) and not _is_number(value)


@contextlib.contextmanager
def _inside(body: Body) -> Iterator[Body]:
    token = bodies.active.set(body)
    try:
        yield body
    finally:
        bodies.active.reset(token)


def _sharing(value: object, body: Body | None = None) -> list[Tensor]:
    """The arrays whose memory it may be in, apart from those that `body` made."""
    found = writes.table().sharing(value) if isinstance(value, Tensor) and is_array(value) else []
    return [each for each in found if not (body and body.has_made(each))]


def _may_share(a: object, b: object) -> bool:
    return not set(_sharing(a)).isdisjoint(_sharing(b)[:1])


def joined_type(a: Expr, b: Expr) -> tuple[str, bool]:
    """A type that holds both, and whether it is weak."""
    dtype = common_type((a, b))
    for each in (x for x in (a, b) if x._weak and x.dtype not in (dtype, "bool")):
        try:
            convert(each, dtype) if each._op is Op.CONST else None
        except DefinitionError:
            dtype = dtypes.promote(dtype, each.dtype)
        if each._op is not Op.CONST and dtypes.is_integer(dtype):
            dtype = dtypes.promote(dtype, each.dtype)
    return dtype, a._weak and b._weak


def _single(value: object, dtype: str, name: str) -> Tensor:
    return made((), lambda _: settled(convert(as_expr(value), dtype)), name)


def _number_in(tensor: Tensor, weak: bool) -> Expr:
    return Expr(Op.READ, tensor.dtype, (), tensor, weak)


class Changes(DefinitionError):
    """A variable's type or shape does."""


def _changes(name: str, old: object, new: object, where: str) -> Changes:
    def text(value: object) -> str:
        if isinstance(value, Tensor):
            return f"{value.dtype} of shape {shapes.texts([value.shape])}"
        return "a number" if _is_number(value) else describe(value)

    return Changes(
        f"{name} is {text(old)} and then {text(new)}, but a variable must keep its type and its "
        f"shape {where} (at {user_location()})"
    )


def _are_alike(a: Tensor, b: Tensor) -> bool:
    dims = map(shapes.unified, a.shape, b.shape)
    return a.ndim == b.ndim and a.dtype == b.dtype and all(dim is not None for dim in dims)


def _is_same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, str | int) and a == b)


class _Slot:
    """One number or array in a loop's state. What the body turns out to do may widen it."""

    def __init__(self, name: str, initial: Any, copies: bool) -> None:
        self.name, self.initial, self.copies = name, initial, copies
        self.is_number = _is_number(initial)
        self.model = as_expr(initial) if self.is_number else as_tensor(initial)
        self.dtype, self.weak = self.model.dtype, self.is_number and as_expr(initial)._weak
        # The arrays from outside, and the other slots, whose memory it has in some iteration.
        self.aliases = {} if copies else dict.fromkeys(_sharing(initial))
        self.twins: set[_Slot] = set()

    def start(self) -> Tensor:
        if isinstance(self.model, Tensor):
            return self.model
        return _single(self.model, self.dtype, self.name)

    def given(self, tensor: Tensor) -> Any:
        """What the function holds for it, in the body or after the loop."""
        self.tensor = tensor
        writes.table().add_aliases(tensor, self.aliases)
        return _number_in(tensor, self.weak) if self.is_number else tensor

    def widens_for(self, value: Any, body: Body) -> bool:
        if isinstance(self.model, Tensor):
            if not is_array(value) or not _are_alike(self.model, as_tensor(value)):
                raise _changes(self.name, self.model, value, "in a compiled loop")
            known = len(self.aliases)
            self.aliases |= {} if self.copies else dict.fromkeys(_sharing(value, body))
            return len(self.aliases) > known
        if not _is_number(value):
            raise _changes(self.name, self.initial, value, "in a compiled loop")
        own = self.model if self.weak else _number_in(self.tensor, False)
        own = own if own.dtype == self.dtype else literal(0, self.dtype, self.weak)
        before = self.dtype, self.weak
        self.dtype, self.weak = joined_type(own, as_expr(value))
        return before != (self.dtype, self.weak)

    def following(self, value: Any) -> Tensor:
        return _single(value, self.dtype, self.name) if self.is_number else as_tensor(value)


def _pair_up(slots: Sequence[_Slot], values: Sequence[Any]) -> bool:
    """Notes which slots may share memory. Returns whether any of that is news."""
    pairs = [(slot, x) for slot, x in zip(slots, values, strict=True) if not slot.copies]
    found = [(a, b) for a, x in pairs for b, y in pairs if a is not b and _may_share(x, y)]
    news = [(a, b) for a, b in found if b not in a.twins]
    for a, b in news:
        a.twins.add(b)
    return bool(news)


class _Variables:
    """A loop's state. Whatever is not a number or an array must stay as it is."""

    def __init__(self, state: State, copies: bool) -> None:
        self._trees: dict[str, tuple[list[Any], trees.Structure]] = {}
        self.slots: list[_Slot] = []
        self._copies = copies
        for name, value in state.items():
            self._add(name, *flatten_variables(value))
        _pair_up(self.slots, [slot.initial for slot in self.slots])

    def _add(self, name: str, leaves: Sequence[Any], structure: trees.Structure) -> None:
        parts = [
            _Slot(name, x, self._copies) if _is_number(x) or is_array(x) else x for x in leaves
        ]
        self.slots += (each for each in parts if isinstance(each, _Slot))
        self._trees[name] = parts, structure

    def holding(self, tensors: Sequence[Tensor]) -> State:
        values = {slot: slot.given(x) for slot, x in zip(self.slots, tensors, strict=True)}
        for slot in self.slots:
            writes.table().add_aliases(
                slot.tensor, [x.tensor for x in self.slots if x in slot.twins]
            )
        return {
            name: trees.unflatten(tree, [values[x] if isinstance(x, _Slot) else x for x in parts])
            for name, (parts, tree) in self._trees.items()
        }

    def leaves_of(self, state: State) -> list[Any]:
        found: list[Any] = []
        for name, (parts, structure) in self._trees.items():
            leaves, new = flatten_variables(state.get(name))
            fixed = (x for x in zip(parts, leaves, strict=False) if not isinstance(x[0], _Slot))
            if new != structure or not all(_is_same(*pair) for pair in fixed):
                old = [x.initial if isinstance(x, _Slot) else x for x in parts]
                where = "in a compiled loop"
                raise _changes(name, trees.unflatten(structure, old), state.get(name), where)
            found += (x for x, part in zip(leaves, parts, strict=True) if isinstance(part, _Slot))
        return found

    def releases(self, values: Sequence[Any]) -> bool:
        """A variable that ends with the array that it started with need not be carried."""
        pairs = zip(self.slots, values, strict=True)
        idle = {x for x, value in pairs if value is x.tensor and not (x.copies or x.is_number)}
        for parts, _ in self._trees.values():
            parts[:] = [x.initial if isinstance(x, _Slot) and x in idle else x for x in parts]
        self.slots = [each for each in self.slots if each not in idle]
        return bool(idle)

    def adopts(self, state: State, bound: Sequence[Expr]) -> bool:
        """Takes in the variables that the body sets first, if they could have a value before it."""
        count = len(self._trees)
        for name in [each for each in state if each not in self._trees]:
            leaves, structure = flatten_variables(state[name])
            if all(_outlasts(x, bound) for x in leaves):
                self._add(name, [_blank(x) for x in leaves], structure)
        return len(self._trees) > count


def _outlasts(value: Any, bound: Sequence[Expr]) -> bool:
    """Whether its shape means something outside the body that binds those variables."""
    used = loop_variables(value._op.shape) if isinstance(value, Tensor) else []
    return set(bound).isdisjoint(used)


def _blank(value: Any) -> Any:
    """Stands for a variable that has no value yet."""
    if _is_number(value):
        return literal(0, (number := as_expr(value)).dtype, number._weak)
    return full(value.shape, 0, value.dtype) if is_array(value) else value


def repeat(
    start: Any,
    stop: Any,
    by: int,
    step: Callable[[Expr, State], State],
    state: State,
    name: str = "i",
    proceeds: str | None = None,
    copies: bool = False,
) -> State:
    """Runs `step` over a range, while the variable `proceeds` is true.

    With `copies`, arrays in the state share no memory with anything else.
    """
    steps, variables = steps_over(start, stop, by, name), _Variables(state, copies)
    for _ in range(_MOST_TRIES):
        slots = list(variables.slots)
        initials = [slot.start() for slot in slots]
        with _inside(Body(bodies.active.get())) as body:
            shapes.enter(body, steps.variable)
            owns = [writes.stand_in(x, slot.name) for x, slot in zip(initials, slots, strict=True)]
            ended = step(steps.variable, variables.holding(owns))
            values = variables.leaves_of(ended)
            news = [slot.widens_for(x, body) for slot, x in zip(slots, values, strict=True)]
            news += _pair_up(slots, values), variables.releases(values)
            lasts = [] if any(news) else list(map(_Slot.following, slots, values))
        writes.table().forget_aliases(body)
        bound = [steps.variable, *(size for size, _ in body.measures)]
        if not variables.adopts(ended, bound) and not any(news):
            flag = next((n for n, slot in enumerate(slots) if slot.name == proceeds), None)
            carried = list(map(Carried, owns, initials, lasts))
            return variables.holding(_closed(body, steps, carried, flag))
    raise DefinitionError("the types of this loop's variables keep changing")


def steps_over(start: Any, stop: Any, by: int, name: str) -> Steps:
    first, last = (as_index(x, "an end of a range") for x in (start, stop))
    if trace := tracer.active.get():
        first, last = (x if contains(x, Op.READ) else trace.as_sizes(x) for x in (first, last))
    first, last = (stored(x, "end") if contains(x, Op.READ) else x for x in (first, last))
    low, high = (first, last) if by > 0 else (binary(Op.ADD, x, 1) for x in (last, first))
    low, high = (
        as_index(widest if contains(end, Op.READ) else shapes.normal(end), "an end of a range")
        for end, widest in ((low, -MAX_SIZE), (high, MAX_SIZE + 1))
    )
    return Steps(LoopVariable(Op.SIZE, name, bounds=(low, high)), first, last, by)


def _closed(
    body: Body, steps: Steps, variables: Sequence[Carried], proceeds: int | None = None
) -> Sequence[Tensor]:
    """Makes the loop, and gives the arrays that it writes their new values."""
    table, carried, given = writes.table(), list(variables), {}
    changed = {
        root: value
        for root, value in body.values.items()
        if not body.has_made(root) and value is not body.stand_ins.get(root)
    }
    roots = []
    for root, own in body.stand_ins.items():
        last = changed.get(root)
        if isinstance(last, writes.Unknown) and steps.repeats:
            raise writes.MayHaveChanged(root, last)
        if isinstance(last, Tensor):
            roots.append(root)
            carried.append(Carried(own, writes.current(root), last))
        else:
            given[own] = writes.to_read(root)
    results = looped(body, steps, carried, given, proceeds) if carried else ()
    changed |= zip(roots, results[len(variables) :], strict=True)
    for root, value in changed.items():
        table.set(root, value)
    return results[: len(variables)]


def looped(
    body: Body,
    steps: Steps,
    carried: Sequence[Carried],
    given: Mapping[Tensor, Tensor],
    proceeds: int | None = None,
) -> Sequence[Tensor]:
    """The results of a loop whose body may read tensors from before it."""
    owns, lasts = {each.own for each in carried}, list[Tensor]()
    for own, _, last in carried:
        may_stay = last is own or (steps.repeats and last in owns)
        is_new = body.has_made(last) and last._op.is_computed
        is_alike = all(map(shapes.are_one_term, own.shape, last.shape))
        if not (may_stay or is_new) or not is_alike or last in set(lasts):
            last = made(own.shape, functools.partial(at, last), own.name)
        lasts.append(last)
    conditions = body.conditions()
    inner = _operations_of(body, [*lasts, *(tensor for _, tensor in conditions.measures)])
    read = dict.fromkeys(x._attr for op in inner for x in op.nodes() if x._op is Op.READ)
    outer = {x: writes.stand_in(x) for x in read if not body.has_made(x)}
    if outer:
        lasts, conditions = Replacer(outer)([lasts, conditions])
    pairs = [(own, x) for x, own in outer.items()] + [x for x in given.items() if x[0] in read]
    carried = [each._replace(following=x) for each, x in zip(carried, lasts, strict=True)]
    return independent.results_of(Loop(steps, carried, pairs, conditions, proceeds))


def _operations_of(body: Body, tensors: Sequence[Tensor]) -> list[Operation]:
    def inside(ops: Sequence[Operation]) -> list[Operation]:
        return [op for op in ops if body.has_made(op.outputs[0])]

    return postorder(inside([x._op for x in tensors]), lambda op: inside(op.producers()))


class _Arm:
    """One side of a branch, traced."""

    def __init__(self, trace: Callable[[], State]) -> None:
        with _inside(Body(bodies.active.get())) as self.body:
            self.state = trace()
        self.carried: list[Carried] = []

    def value(self, leaf: Any) -> Any:
        with _inside(self.body):
            return as_expr(leaf) if _is_number(leaf) else as_tensor(leaf)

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
        body = self.body
        changed = (x for x, value in body.values.items() if value is not body.stand_ins.get(x))
        return not (body.measures or body.requirements) and all(map(body.has_made, changed))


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
            raise _changes(
                name, arms[0].state[name], arms[1].state[name], "on both sides of a branch"
            )
        sizes = [size for arm in arms for size, _ in arm.body.measures]
        if all(_outlasts(x, sizes) for side in sides if side for x in side[0]):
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
        is_kept = len(present) == 2 and _is_same(*present) and not (copies and is_array(present[0]))
        if is_kept or (len(present) == 1 and not (_is_number(*present) or is_array(*present))):
            results[n] = present[0]
            continue
        if all(_is_number(x) or is_array(x) for x in present):
            values[n] = [
                x if x is None else arm.value(x) for arm, x in zip(arms, leaves, strict=True)
            ]
            found = [x for x in values[n] if x is not None]
            if all(isinstance(x, Expr) or not x.ndim for x in found):
                values[n] = [x._read_defined(()) if isinstance(x, Tensor) else x for x in values[n]]
                continue
            if all(isinstance(x, Tensor) for x in found) and _are_alike(found[0], found[-1]):
                continue
        raise _changes(name, leaves[0], leaves[1], "on both sides of a branch")
    for n, sides in list(values.items()):
        if (chosen := _selected(test, arms, sides)) is not None:
            results[n] = chosen
            del values[n]

    shared = {n: [] if copies else _outer_arrays(arms, pairs[n][1]) for n in values}
    twins = [
        (n, m)
        for n in values
        for m in values
        if m < n and not copies and any(map(_may_share, pairs[n][1], pairs[m][1]))
    ]
    tensors, weak = {}, {}
    for n, sides in values.items():
        first, last = _ends(sides)
        if isinstance(first, Expr):
            dtype, weak[n] = joined_type(first, last)
            values[n] = [x if x is None else _single(x, dtype, pairs[n][0]) for x in sides]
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
        tensors |= zip(own, _closed(arm.body, steps, carried), strict=True)
    for n, tensor in tensors.items():
        writes.table().add_aliases(tensor, [*shared[n], *(tensors[m] for k, m in twins if k == n)])
        results[n] = _number_in(tensor, weak[n]) if n in weak else tensor
    return [results[n] for n in range(len(pairs))]


def _ends(sides: Sequence[Any]) -> tuple[Any, Any]:
    present = [x for x in sides if x is not None]
    return present[0], present[-1]


def _blank_tensor(model: Tensor) -> Tensor:
    return full(model.shape, 0, model.dtype)


def _outer_arrays(arms: Sequence[_Arm], leaves: Sequence[Any]) -> list[Tensor]:
    return [x for arm, leaf in zip(arms, leaves, strict=True) for x in _sharing(leaf, arm.body)]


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
