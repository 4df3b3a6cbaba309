"""Where each element of a stage's region is kept."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..analysis.algebra import ceil_quotient, greatest, least, modulo, product
from ..analysis.bounds import relax
from ..analysis.definition import Field, Span
from ..analysis.facts import Facts
from ..analysis.term import ZERO, Term, const
from ..ast.table import Op
from ..base.errors import ScheduleError
from ..directives.inlining import ScheduleSpec
from ..directives.layout import Layout
from .levels import Level
from .regions import Window

# Up to this many elements, a buffer is sized for a full tile, so that its strides are constants.
_MOST_FIXED_ELEMENTS = 1 << 22
_SLOT_ALIGNMENT = 16
# In elements of four bytes.
_LINE, _LONG_ROW = 16, 250


class Storage(NamedTuple):
    """A dense array of `shape`, allocated at `level`."""

    level: Level
    shape: list[Term]
    origin: list[Term]
    ring: int | None = None
    layout: Layout | None = None
    # Of a pipelined stage: the shape of what each row of `shape` holds for one iteration.
    slot_shape: list[Term] | None = None

    def position(self, indices: Sequence[Term]) -> list[Term]:
        relative = [index - start for index, start in zip(indices, self.origin, strict=True)]
        if self.ring is not None:
            relative[self.ring] = modulo(relative[self.ring], self.shape[self.ring])
        position = self.layout(relative) if self.layout else relative
        if self.slot_shape is None or self.level.loop is None:
            return position
        flat = ZERO
        for index, extent in zip(position, self.slot_shape, strict=True):
            flat = flat * extent + index
        return [modulo(self.level.loop.var, self.level.stages), flat]

    def in_slots(self) -> Storage:
        """With room for each stage of the pipeline that it is in. Each slot is aligned alike."""
        room = ceil_quotient(product(self.shape), _SLOT_ALIGNMENT) * _SLOT_ALIGNMENT
        return self._replace(shape=[const(self.level.stages), room], slot_shape=self.shape)


def at_root(schedule: ScheduleSpec, field: Field) -> Storage:
    """Of an array that is kept whole. It does not depend on how its readers run."""
    stage, root = schedule.makers.get(field), Level(None, Facts())
    if stage is not None and stage.layout and field in schedule.dense:
        raise ScheduleError(
            f"{schedule.dense[field].name} takes {stage.name} as a dense array, so that can have "
            f"no layout{stage.line('layout')}"
        )
    if stage is None or stage.is_output or field in schedule.dense:
        return Storage(root, [x.extent for x in field.domain], [x.start for x in field.domain])
    name = stage.name + stage.line("layout")
    everything = Window(list(field.domain), list(field.domain))
    return for_window(name, field.domain, everything, root, root.facts, stage.layout, False)


def for_window(
    name: str,
    domain: Sequence[Span],
    window: Window,
    level: Level,
    facts: Facts,
    layout: Layout | None,
    vectorized: bool,
) -> Storage:
    """Storage for a stage that is computed at `level`."""
    spans = list(window.needed)
    bounds = [facts.constant_bound(span.extent) for span in spans]
    ring = None
    if (dim := window.dim) is not None:
        rows = bounds[dim]
        # In a ring along the last dimension, a vector could wrap around.
        if rows is not None and layout is None and not (vectorized and dim == len(spans) - 1):
            ring, bounds[dim] = dim, 1 << max(rows - 1, 0).bit_length()
            spans[dim] = Span(ZERO, const(1 << max(rows - 1, 0).bit_length()))
        else:
            spans[dim] = _swept(spans[dim], domain[dim], level)
            bounds[dim] = level.outer().facts.constant_bound(spans[dim].extent)
        level = level.outer()
    fixed = math.prod(bound for bound in bounds if bound) <= _MOST_FIXED_ELEMENTS
    extents = [
        const(bound) if fixed and bound is not None else greatest(span.extent, 0)
        for span, bound in zip(spans, bounds, strict=True)
    ]
    if vectorized and layout is None and len(extents) > 1 and level.kernel is None:
        extents[-1] = _padded(extents[-1])
    shape = [greatest(n, 0) for n in layout.shape(extents, name)] if layout else extents
    return Storage(level, shape, [span.start for span in spans], ring, layout)


def _padded(row: Term) -> Term:
    """Long rows start on a cache line, and are spread over the cache's sets."""
    if row.op is not Op.CONST or row.attr < _LONG_ROW:
        return row
    return const((-(-row.attr // _LINE) | 1) * _LINE)


def _swept(span: Span, domain: Span, level: Level) -> Span:
    """All that `span` covers as the loop of `level` runs."""
    start, last = relax(span.start, level.ranges, False), relax(span.last, level.ranges, True)
    start = greatest(start or domain.start, domain.start)
    return Span(start, least(last or domain.last, domain.last) - start + 1)
