"""The part of a stage that names its loops, and keeps its `StageSpec` up to date."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections import Counter
from collections.abc import Callable, Container
from typing import Any

from ..analysis.definition import Definition
from ..base.errors import ScheduleError, listing
from ..directives.loops import Loop, Split, extents_of
from ..directives.specs import StageSpec


class Namer:
    """Makes names unique among those that are `taken`, by numbering the later ones."""

    def __init__(self, taken: Container[str]) -> None:
        self._taken, self._repeats = taken, Counter[str]()

    def __call__(self, name: str) -> str:
        while (result := self._candidate(name)) in self._taken:
            self._repeats[name] += 1
        return result

    def saved(self) -> Callable[[], None]:
        return functools.partial(setattr, self, "_repeats", self._repeats.copy())

    def _candidate(self, name: str) -> str:
        return f"{name}#{self._repeats[name] + 1}" if self._repeats[name] else name


class LoopState:
    _known: dict[str, Loop]

    def __init__(self, name: str, definition: Definition, is_output: bool, scope: str) -> None:
        self._name = name
        self._spec = StageSpec(
            name=name,
            is_output=is_output,
            placement="auto" if definition.owner else "root",
            scope=scope,
            **self._fresh_loops(definition),
        )

    def _change(self, **changes: Any) -> None:
        self._spec = dataclasses.replace(self._spec, **changes)

    def _saved(self) -> Callable[[], None]:
        spec, known = self._spec, dict(self._known)

        def restore() -> None:
            self._spec, self._known, self._unused_name = spec, known, Namer(known)

        return restore

    def _fresh_loops(self, definition: Definition) -> dict[str, Any]:
        """The definition, with one serial loop for each of its axes."""
        self._known = {}
        self._unused_name = Namer(self._known)
        axes = [self._new_loop(each.var.name, False) for each in definition.axes]
        reduced = [self._new_loop(each.var.name, True) for each in definition.reduced]
        order = axes + reduced
        if definition.targets is not None:  # A scatter's loops start in the order written.
            ranges = dict(zip(order, (*definition.axes, *definition.reduced), strict=True))
            order.sort(key=lambda loop: ranges[loop].var.order)
        elif definition.time is not None and definition.coupled:
            time = order.pop(definition.time)
            order.insert(min(definition.time, *definition.coupled), time)
        loops = {"axes": tuple(axes), "reduce_axes": tuple(reduced), "order": tuple(order)}
        return {"definition": definition, "relations": (), **loops}

    def _keep_spatial_loops(self, definition: Definition, kept: Loop | None) -> None:
        """Takes a new body, with at most one of its reduction's loops."""
        spec = self._spec
        if spec.definition.targets is not None:
            self._change(**self._fresh_loops(definition))
            return
        self._change(
            definition=definition,
            relations=tuple(each for each in spec.relations if not each.whole._reduces),
            order=tuple(loop for loop in spec.order if not loop._reduces or loop is kept),
            reduce_axes=() if kept is None else (kept,),
        )
        if kept is not None:
            kept._roots = (kept,)

    def _keep_axes(self, definition: Definition) -> None:
        """Takes a new body with the same axes, and with a reduction's loops of its own."""
        loops = tuple(self._new_loop(each.var.name, True) for each in definition.reduced)
        self._change(definition=definition, reduce_axes=loops, order=(*self._spec.axes, *loops))

    def _require_laws(self, action: str, reorders: bool = True, regroups: bool = True) -> None:
        """Before a directive that moves a reduction's terms, or makes partial results of them."""
        if (reducer := self._spec.definition.reducer) is None:
            return
        laws = reducer.laws
        flaws = [x for x in (reorders and laws.reordered, regroups and laws.regrouped) if x]
        for flaw in flaws:
            if flaw.on_ordinary_terms:
                raise ScheduleError(
                    f"cannot {action} of {self._name}: {reducer.name} {flaw.problem}, so the "
                    "result would change. Its terms must be combined in order; choose from: "
                    f"{listing(self._spec.spatial_loops())}"
                )
        if flaws:
            warnings.warn(
                f"to {action} of {self._name} can change its result: {reducer.name} "
                f"{flaws[0].problem}",
                stacklevel=3,
            )

    def _new_loop(self, name: str, reduces: bool, roots: tuple[Loop, ...] = ()) -> Loop:
        loop = Loop(self._unused_name(name), reduces, roots)
        self._known[loop.name] = loop
        return loop

    def _split(self, loop: Loop, factor: int, counts_parts: bool = False) -> tuple[Loop, Loop]:
        outer = self._new_loop(f"{loop}.outer", loop._reduces, loop._roots)
        inner = self._new_loop(f"{loop}.inner", loop._reduces, loop._roots)
        order, position = self._spec.order, self._spec.order.index(loop)
        self._change(
            relations=(*self._spec.relations, Split(loop, outer, inner, factor, counts_parts)),
            order=(*order[:position], outer, inner, *order[position + 1 :]),
        )
        return outer, inner

    def _require_steady(self, loops: list[Loop], action: str) -> None:
        ranges = self._spec.ranges
        own = {each.var for each in ranges.values()}
        extents = extents_of(self._spec.relations, {loop: r.extent for loop, r in ranges.items()})
        for loop in loops:
            if extents[loop].free & own or extents[loop].reads:
                raise ScheduleError(
                    f"cannot {action} {loop} of {self._name}: its extent varies with other loops"
                )

    def _reordered(self, loops: list[Loop]) -> tuple[Loop, ...]:
        queue = iter(loops)
        return tuple(next(queue) if loop in loops else loop for loop in self._spec.order)
