"""Writes and run-time loops. Both are procedures that make new tensors from old ones.

Nothing here changes memory. `planning/homes.py` lets a result take its old tensor's place.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..base.graph import postorder
from .expr import Expr, LoopVariable, tensors_read
from .procedures import Subprogram
from .tensor import Operation, Procedure, Tensor


class Write(Procedure):
    """`base`, with each element of `part` at the position that `targets` give for its `axes`.

    Targets may read tensors of indices. Where those name an element twice, the last one wins.
    """

    noun = "write"

    def __init__(
        self,
        base: Tensor,
        part: Tensor,
        targets: Sequence[Expr],
        limits: Sequence[tuple[Expr, Expr]],
        subject: str,
    ) -> None:
        """`limits` are the indices that were used on views of `base`, each with its extent."""
        self.subject = subject
        self.axes, self.targets, self.limits = part._op.axes, tuple(targets), tuple(limits)
        self._indices = [*targets, *(x for pair in limits for x in pair)]
        super().__init__("write", [base, part, *dict.fromkeys(tensors_read(self._indices))], ())
        self.overwritten = (base,)
        self.add_result(base._op.shape, base.dtype)

    @property
    def may_repeat(self) -> bool:
        return any(each.ndim for each in self.arrays[2:])

    def expressions(self) -> list[Expr]:
        return [*super().expressions(), *self.axes, *self._indices]


class Steps(NamedTuple):
    """`for variable in range(start, stop, step)`. The ends may read tensors of no dimensions."""

    variable: LoopVariable
    start: Expr
    stop: Expr
    step: int = 1
    # A branch is a loop that runs once or not at all.
    repeats: bool = True


class Carried(NamedTuple):
    """In the body it is `own`, which is `initial` at first and then the last body's `following`."""

    own: Tensor
    initial: Tensor
    following: Tensor


class Requirement(NamedTuple):
    """It is an error unless `value`, an int that reads no tensor, is 0."""

    value: Expr
    problem: str
    location: str


class Conditions(NamedTuple):
    # Ints of sizes and scalars that are not negative. Proofs in the body may rely on them.
    assumptions: Sequence[Expr] = ()
    requirements: Sequence[Requirement] = ()
    # Sizes that the body finds in its data. Each has the value of a tensor of no dimensions.
    measures: Sequence[tuple[LoopVariable, Tensor]] = ()


class Loop(Subprogram):
    """Its first inputs are carried, and it has a result for each of those.

    With `proceeds`, it ends early once the carried bool at that position is false.
    """

    noun = "loop"

    def __init__(
        self,
        steps: Steps,
        carried: Sequence[Carried],
        given: Sequence[tuple[Tensor, Tensor]],
        conditions: Conditions,
        proceeds: int | None = None,
    ) -> None:
        self.steps, self.conditions, self.proceeds = steps, conditions, proceeds
        # Whether its iterations can run in any order.
        self.is_independent = False
        assumptions, requirements, measures = conditions
        self.bound = (steps.variable, *(variable for variable, _ in measures))
        ends = [end for variable in self.bound for end in variable._bounds]
        self.tests = (*ends, *assumptions, *(each.value for each in requirements))
        self.outputs = tuple(each.following for each in carried)
        self.roots = (*self.outputs, *(tensor for _, tensor in measures))
        bindings = [*((each.own, each.initial) for each in carried), *given]
        name = "loop" if steps.repeats else "branch"
        read = list(dict.fromkeys(tensors_read(steps[1:3])))
        self._take(name, bindings, self.roots, (), read, self.tests, self.bound)
        self.overwritten = self.arrays[: len(carried)]
        for each in carried:
            self.add_result(each.initial._op.shape, each.initial.dtype)

    def expressions(self) -> list[Expr]:
        return [*super().expressions(), self.steps.start, self.steps.stop]


def in_program_order(tensors: Sequence[Tensor]) -> list[Operation]:
    """Everything that they depend on, in the order that it was written."""
    found = postorder([x._op for x in tensors], Operation.producers)
    return postorder(sorted(found, key=lambda op: op.serial), Operation.producers)
