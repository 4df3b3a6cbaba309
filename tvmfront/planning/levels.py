"""The tree of places where a producer can be computed."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ..analysis.bounds import Range
from ..analysis.definition import Field, Span
from ..analysis.facts import Facts
from ..analysis.term import Term, Var

if TYPE_CHECKING:
    from .nest import Nest


class PlannedLoop(NamedTuple):
    """`for var in range(extent): if all(guards):`."""

    var: Var
    # serial, parallel, unroll, vectorize, or on a GPU one of `loops.BOUND`
    kind: str
    reduces: bool
    # The extent of a full tile.
    full: Term
    extent: Term
    guards: tuple[Term, ...]
    # The same two without the reduction's limits, for the loops that start and store results.
    spatial_extent: Term
    spatial_guards: tuple[Term, ...]
    lanes: int
    # Whether nothing but the edge of the region shortens it.
    only_spatial: bool


class Level:
    """The top of the kernel, the start of a stage, or the body of one of its loops."""

    def __init__(
        self,
        parent: Level | None,
        facts: Facts,
        label: str = "",
        loop: PlannedLoop | None = None,
        ranges: tuple[Range, ...] = (),
    ) -> None:
        self.parent, self.facts, self.label, self.loop = parent, facts, label, loop
        # The variables that are bound on the way in from the parent.
        self.ranges = ranges
        self.depth: int = parent.depth + 1 if parent else 0
        # Reads of memory that loop bounds have already made, so regions may make them too.
        self.evaluated: frozenset[Term] = parent.evaluated if parent else frozenset()
        # The conditions under which it is entered, besides the loop's extent.
        self.guards: tuple[Term, ...] = loop.guards if loop else ()
        # On a GPU: the stage whose launch runs this level, or None on the host.
        self.kernel: Nest | None = parent.kernel if parent else None
        # The name of the stage that starts here, if a block's threads compute it together.
        self.team: str | None = None
        # Whether there is a barrier in it, however deep.
        self.synchronizes = False
        # More than 1 if its shared caches are filled ahead, into that many slots.
        self.stages = 1
        self.producers: list[Nest] = []
        self.allocations: list[Nest] = []
        self.prefetches: list[tuple[Field, list[Span]]] = []

    def path_from(self, ancestor: Level) -> list[Level] | None:
        """The levels below `ancestor` down to this one; None if it is not an ancestor."""
        path = []
        level = self
        while level.parent is not None and level.depth > ancestor.depth:
            path.append(level)
            level = level.parent
        return path[::-1] if level is ancestor else None

    def outer(self) -> Level:
        return self.parent or self

    def shared_with(self, other: Level) -> Level:
        """The innermost level that contains both."""
        a, b = self, other
        while a is not b:
            a, b = (a.outer(), b) if a.depth >= b.depth else (a, b.outer())
        return a


class Use(NamedTuple):
    """A read of a field."""

    reader: Nest
    indices: tuple[Term, ...]
    level: Level
    # The innermost level whose producers have run when the read is made.
    ready: Level
