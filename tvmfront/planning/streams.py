"""Finds the prefetches that can be spread over a reduction's loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..analysis.definition import Field
from ..analysis.term import Term, accesses
from .levels import PlannedLoop

_LARGEST_SLICE = 1 << 20
_LARGEST_STEP = 256


class Stream(NamedTuple):
    """A read that takes a packed array one slice after another."""

    read: Term
    # How many loops are outside a slice, and the serial loops that are inside it.
    depth: int
    loops: Sequence[PlannedLoop]
    # The elements in a slice, and in an iteration of the last of those loops.
    slice: int
    step: int
    distance: int


def stream_of(
    field: Field, values: Sequence[Term], loops: Sequence[PlannedLoop], depth: int, distance: int
) -> Stream | None:
    """None unless serial loops, of which the last reduces, lead from `depth` to a tile."""
    reads, inner = [x for x in accesses(values) if x.attr is field], loops[depth:]
    count = next((n for n, x in enumerate(inner) if x.kind != "serial"), 0)
    if len(reads) != 1 or not count or not inner[count - 1].reduces:
        return None
    (read,) = reads
    if any(index.reads for index in read.args[1:]) or any(x.extent.reads for x in inner):
        return None
    size, step = (
        math.prod(x.var.high + 1 for x in part if x.var in read.free)
        for part in (inner, inner[count:])
    )
    fits = 0 < size <= _LARGEST_SLICE and step <= _LARGEST_STEP
    return Stream(read, depth, inner[:count], size, step, distance) if fits else None
