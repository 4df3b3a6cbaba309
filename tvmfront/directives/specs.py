"""A schedule as immutable data. Directives make it, and the planner only reads it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..analysis.bounds import Range
from ..analysis.definition import Definition, Field
from ..base import limits
from ..base.errors import ScheduleError, listing
from .layout import Layout
from .loops import Loop, Relation
from .micro_kernels import MicroKernel


class Place(NamedTuple):
    """The body of a loop."""

    stage: str
    loop: Loop

    def __str__(self) -> str:
        return f"{self.stage}.{self.loop}"


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class StageSpec:
    """One stage, as its directives have left it."""

    name: str
    definition: Definition
    is_output: bool = False
    # One loop for each of the definition's axes, and the splits and fuses that lead to `order`.
    axes: tuple[Loop, ...] = ()
    reduce_axes: tuple[Loop, ...]
    relations: tuple[Relation, ...] = ()
    order: tuple[Loop, ...]
    kinds: Mapping[Loop, str] = dataclasses.field(default_factory=dict)
    accumulate: Loop | None = None
    tensorize: tuple[Loop, MicroKernel | str] | None = None
    # For each pipelined loop, its number of stages.
    pipelines: Mapping[Loop, int] = dataclasses.field(default_factory=dict)
    # "root", "inline", a Place, or "auto": as deep in its readers as its indices need.
    placement: str | Place = "root"
    store: Place | None = None
    layout: Layout | None = None
    scope: str = "global"
    prefetches: tuple[tuple[Field, Loop, int], ...] = ()
    # Where the user last gave each directive.
    lines: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def ranges(self) -> dict[Loop, Range]:
        ranges = (*self.definition.axes, *self.definition.reduced)
        return dict(zip(self.axes + self.reduce_axes, ranges, strict=True))

    def line(self, directive: str) -> str:
        """For an error that is found after `directive` was given."""
        return f" ({directive} at {self.lines[directive]})" if directive in self.lines else ""

    def is_time(self, loop: Loop) -> bool:
        time = self.definition.time
        return time is not None and self.axes[time] in loop._roots

    def spatial_loops(self) -> list[Loop]:
        return [loop for loop in self.order if not loop._reduces and not self.is_time(loop)]

    def check_steps(self, order: Sequence[Loop], steps: list[Loop]) -> None:
        if steps != [loop for loop in order if self.is_time(loop)]:
            raise ScheduleError(
                f"the steps of the scan {self.name} must stay in order: {listing(steps)}"
                + self.line("tile")
            )

    def check_unroll(self, loop: Loop, count: int | None) -> None:
        if count is None or count > limits.MAX_UNROLL:
            extent = "is not bounded by a constant" if count is None else f"is {count}"
            raise ScheduleError(
                f"cannot unroll {loop} of {self.name}{self.line('unroll')}: its extent {extent}, "
                f"and the limit is {limits.MAX_UNROLL}. Split it and unroll the inner loop"
            )
