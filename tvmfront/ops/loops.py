"""Traces a run-time loop, with placeholders for what changes from one iteration to the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ast import tracer
from ..ast.control import Carried, Steps
from ..ast.expr import (
    Expr,
    LoopVariable,
    as_expr,
    as_index,
    binary,
    contains,
    literal,
)
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import trees
from ..base.errors import DefinitionError
from ..base.limits import MAX_SIZE
from . import bodies, shapes, writes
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
)
from .complexes import flatten_variables
from .elementwise import as_tensor, full, stored

_MOST_TRIES = 12


class _Slot:
    """One number or array in a loop's state. What the body turns out to do may widen it."""

    def __init__(self, name: str, initial: Any, copies: bool) -> None:
        self.name, self.initial, self.copies = name, initial, copies
        self.is_number = is_number(initial)
        self.model = as_expr(initial) if self.is_number else as_tensor(initial)
        self.dtype, self.weak = self.model.dtype, self.is_number and as_expr(initial)._weak
        # The arrays from outside, and the other slots, whose memory it has in some iteration.
        self.aliases = {} if copies else dict.fromkeys(sharing(initial))
        self.twins: set[_Slot] = set()

    def start(self) -> Tensor:
        if isinstance(self.model, Tensor):
            return self.model
        return single(self.model, self.dtype, self.name)

    def given(self, tensor: Tensor) -> Any:
        """What the function holds for it, in the body or after the loop."""
        self.tensor = tensor
        writes.table().add_aliases(tensor, self.aliases)
        return number_in(tensor, self.weak) if self.is_number else tensor

    def widens_for(self, value: Any, body: Body) -> bool:
        if isinstance(self.model, Tensor):
            if not is_array(value) or not are_alike(self.model, as_tensor(value)):
                raise changes(self.name, self.model, value, "in a compiled loop")
            known = len(self.aliases)
            self.aliases |= {} if self.copies else dict.fromkeys(sharing(value, body))
            return len(self.aliases) > known
        if not is_number(value):
            raise changes(self.name, self.initial, value, "in a compiled loop")
        own = self.model if self.weak else number_in(self.tensor, False)
        own = own if own.dtype == self.dtype else literal(0, self.dtype, self.weak)
        before = self.dtype, self.weak
        self.dtype, self.weak = joined_type(own, as_expr(value))
        return before != (self.dtype, self.weak)

    def following(self, value: Any) -> Tensor:
        return single(value, self.dtype, self.name) if self.is_number else as_tensor(value)


def _pair_up(slots: Sequence[_Slot], values: Sequence[Any]) -> bool:
    """Notes which slots may share memory. Returns whether any of that is news."""
    pairs = [(slot, x) for slot, x in zip(slots, values, strict=True) if not slot.copies]
    found = [(a, b) for a, x in pairs for b, y in pairs if a is not b and may_share(x, y)]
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
            leaves, structure = flatten_variables(value)
            self._add(name, [self._slot(name, x) for x in leaves], structure)
        _pair_up(self.slots, [slot.initial for slot in self.slots])

    def _slot(self, name: str, value: Any) -> Any:
        return _Slot(name, value, self._copies) if is_number(value) or is_array(value) else value

    def _add(self, name: str, parts: list[Any], structure: trees.Structure) -> None:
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
            if new != structure or not all(is_same(*pair) for pair in fixed):
                old = [x.initial if isinstance(x, _Slot) else x for x in parts]
                where = "in a compiled loop"
                raise changes(name, trees.unflatten(structure, old), state.get(name), where)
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

    def adopts(self, state: State, body: Body, bound: Sequence[Expr]) -> bool:
        """Takes in the variables that the body sets first, if they could have a value before it."""
        count = len(self._trees)
        for name in [each for each in state if each not in self._trees]:
            leaves, structure = flatten_variables(state[name])
            if all(outlasts(x, bound) for x in leaves):
                parts = (
                    x if needs_no_room(x, body) else self._slot(name, _blank(x)) for x in leaves
                )
                self._add(name, list(parts), structure)
        return len(self._trees) > count


def _blank(value: Any) -> Any:
    """Stands for a variable that has no value yet."""
    if is_number(value):
        return literal(0, (number := as_expr(value)).dtype, number._weak)
    return full(value.shape, 0, value.dtype)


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
        with inside(Body(bodies.active.get())) as body:
            shapes.enter(body, steps.variable)
            owns = [writes.stand_in(x, slot.name) for x, slot in zip(initials, slots, strict=True)]
            ended = step(steps.variable, variables.holding(owns))
            values = variables.leaves_of(ended)
            news = [slot.widens_for(x, body) for slot, x in zip(slots, values, strict=True)]
            news += _pair_up(slots, values), variables.releases(values)
            lasts = [] if any(news) else list(map(_Slot.following, slots, values))
        writes.table().forget_aliases(body)
        bound = [steps.variable, *(size for size, _ in body.measures)]
        if not variables.adopts(ended, body, bound) and not any(news):
            flag = next((n for n, slot in enumerate(slots) if slot.name == proceeds), None)
            carried = list(map(Carried, owns, initials, lasts))
            return variables.holding(closed(body, steps, carried, flag))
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
