"""What is noted while the body of a run-time loop or branch is being traced."""

from __future__ import annotations

import contextvars
from typing import Any

from ..analysis.bounds import Range
from ..analysis.facts import Facts
from ..analysis.term import Term
from ..ast.control import Conditions, Requirement
from ..ast.expr import Expr, LoopVariable
from ..ast.tensor import Tensor, next_serial


class Body:
    def __init__(self, outer: Body | None) -> None:
        self.outer, self._serial = outer, next_serial()
        # The loop variables in scope, outermost first, and what is known about them.
        self.ranges: list[Range] = list(outer.ranges) if outer else []
        self.facts: Facts = outer.facts if outer else Facts()
        # The outermost loop states these for all that are inside it.
        self.assumptions: dict[Term, Expr] = outer.assumptions if outer else {}
        self.requirements: dict[Term, Requirement] = {}
        self.measures: list[tuple[LoopVariable, Tensor]] = []
        # The placeholder for each array from outside that it uses, and each array's latest value.
        self.stand_ins: dict[Tensor, Tensor] = {}
        self.values: dict[Tensor, Any] = {}

    def has_made(self, tensor: Tensor) -> bool:
        return tensor._op.serial > self._serial

    def changed(self) -> dict[Tensor, Any]:
        """The latest values of the arrays from outside that it has written."""
        return {
            root: value
            for root, value in self.values.items()
            if not self.has_made(root) and value is not self.stand_ins.get(root)
        }

    def conditions(self) -> Conditions:
        assumed = () if self.outer else tuple(self.assumptions.values())
        return Conditions(assumed, tuple(self.requirements.values()), tuple(self.measures))


active: contextvars.ContextVar[Body | None] = contextvars.ContextVar("body", default=None)
