"""A stage's loops as its directives have left them."""

from __future__ import annotations

import warnings
from collections.abc import Container

from .. import limits
from ..analysis.bounds import Range
from ..analysis.definition import Definition
from ..errors import ScheduleError, listing
from .loops import Loop, Relation, Split, extents_of
from .micro_kernels import MicroKernel


def unused_name(name: str, taken: Container[str]) -> str:
    number, result = 1, name
    while result in taken:
        number += 1
        result = f"{name}#{number}"
    return result


class LoopState:
    def __init__(self, name: str, definition: Definition) -> None:
        self._name = name
        self._lines: dict[str, str] = {}
        self._define(definition)

    def _define(self, definition: Definition) -> None:
        """Takes a definition, with one serial loop for each of its axes."""
        self._definition = definition
        self._known: dict[str, Loop] = {}
        self._axes = [self._new_loop(each.var.name, False) for each in definition.axes]
        self._reduce_axes = [self._new_loop(each.var.name, True) for each in definition.reduced]
        self._order = self._axes + self._reduce_axes
        if definition.targets is not None:  # A scatter's loops start in the order written.
            self._order.sort(key=lambda loop: self._ranges()[loop].var.order)
        elif definition.time is not None and definition.coupled:
            time = self._order.pop(definition.time)
            self._order.insert(min(definition.time, *definition.coupled), time)
        self._relations: list[Relation] = []
        self._kinds: dict[Loop, str] = {}
        self._accumulate: Loop | None = None
        self._tensorize: tuple[Loop, MicroKernel | str] | None = None
        # For each pipelined loop, its number of stages.
        self._pipelines: dict[Loop, int] = {}

    def _line(self, directive: str) -> str:
        """Where the user gave `directive`, for an error that is found later."""
        return f" ({directive} at {self._lines[directive]})" if directive in self._lines else ""

    def _ranges(self) -> dict[Loop, Range]:
        ranges = (*self._definition.axes, *self._definition.reduced)
        return dict(zip(self._axes + self._reduce_axes, ranges, strict=True))

    def _spatial_loops(self) -> list[Loop]:
        return [loop for loop in self._order if not loop._reduces and not self._is_time(loop)]

    def _is_time(self, loop: Loop) -> bool:
        time = self._definition.time
        return time is not None and self._axes[time] in loop._roots

    def _check_steps(self, order: list[Loop], steps: list[Loop]) -> None:
        if steps != [loop for loop in order if self._is_time(loop)]:
            raise ScheduleError(
                f"the steps of the scan {self._name} must stay in order: {listing(steps)}"
                + self._line("tile")
            )

    def _require_laws(self, action: str, reorders: bool = True, regroups: bool = True) -> None:
        """Before a directive that moves a reduction's terms, or makes partial results of them."""
        if (reducer := self._definition.reducer) is None:
            return
        laws = reducer.laws
        flaws = [x for x in (reorders and laws.reordered, regroups and laws.regrouped) if x]
        for flaw in flaws:
            if flaw.on_ordinary_terms:
                raise ScheduleError(
                    f"cannot {action} of {self._name}: {reducer.name} {flaw.problem}, so the "
                    "result would change. Its terms must be combined in order; choose from: "
                    f"{listing(self._spatial_loops())}"
                )
        if flaws:
            warnings.warn(
                f"to {action} of {self._name} can change its result: {reducer.name} "
                f"{flaws[0].problem}",
                stacklevel=3,
            )

    def _new_loop(self, name: str, reduces: bool, roots: tuple[Loop, ...] = ()) -> Loop:
        loop = Loop(unused_name(name, self._known), reduces, roots)
        self._known[loop.name] = loop
        return loop

    def _split(self, loop: Loop, factor: int, counts_parts: bool = False) -> tuple[Loop, Loop]:
        outer = self._new_loop(f"{loop}.outer", loop._reduces, loop._roots)
        inner = self._new_loop(f"{loop}.inner", loop._reduces, loop._roots)
        self._relations.append(Split(loop, outer, inner, factor, counts_parts))
        position = self._order.index(loop)
        self._order[position : position + 1] = outer, inner
        return outer, inner

    def _require_steady(self, loops: list[Loop], action: str) -> None:
        ranges = self._ranges()
        own = {each.var for each in ranges.values()}
        extents = extents_of(self._relations, {loop: r.extent for loop, r in ranges.items()})
        for loop in loops:
            if extents[loop].free & own or extents[loop].reads:
                raise ScheduleError(
                    f"cannot {action} {loop} of {self._name}: its extent varies with other loops"
                )

    def _reordered(self, loops: list[Loop]) -> list[Loop]:
        queue = iter(loops)
        return [next(queue) if loop in loops else loop for loop in self._order]


def check_unroll(stage: LoopState, loop: Loop, count: int | None) -> None:
    if count is None or count > limits.MAX_UNROLL:
        extent = "is not bounded by a constant" if count is None else f"is {count}"
        raise ScheduleError(
            f"cannot unroll {loop} of {stage._name}{stage._line('unroll')}: its extent {extent}, "
            f"and the limit is {limits.MAX_UNROLL}. Split it and unroll the inner loop"
        )
