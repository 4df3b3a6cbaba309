"""A stage's loops, and how splits and fuses relate them to its axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..analysis.algebra import below, ceil_quotient, greatest, modulo, quotient
from ..analysis.term import Term, const, linear
from ..base.errors import ScheduleError
from ..base.limits import MAX_SIZE

BLOCKS = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREADS = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
# The kind of a loop whose iterations are dealt out to all the threads of a block.
TEAM = "threads"
BOUND = (*BLOCKS, *THREADS, TEAM)
_LONGEST_TILE = 1 << 16


class Loop:
    """A handle on one loop of a stage, to pass to its directives."""

    def __init__(self, name: str, reduces: bool, roots: Sequence[Loop] = ()) -> None:
        self._name, self._reduces = name, reduces
        # The axes that this loop runs over a part of.
        self._roots: tuple[Loop, ...] = tuple(roots) or (self,)

    @property
    def name(self) -> str:
        return self._name

    @property
    def axes(self) -> tuple[Loop, ...]:
        """Those that it runs over a part of."""
        return self._roots

    def __repr__(self) -> str:
        return self._name


class Split(NamedTuple):
    whole: Loop
    outer: Loop
    inner: Loop
    factor: int
    # Whether `factor` is the extent of the outer loop, not of the inner one.
    counts_parts: bool = False


class Fuse(NamedTuple):
    whole: Loop
    outer: Loop
    inner: Loop


Relation = Split | Fuse


def extents_of(relations: Sequence[Relation], roots: Mapping[Loop, Term]) -> dict[Loop, Term]:
    """Every loop's extent, taking each split's last tile as full."""
    extents = dict(roots)
    for relation in relations:
        if isinstance(relation, Split) and relation.counts_parts:
            whole = greatest(extents[relation.whole], 0)
            # A tile's parts keep their length where the tile is cut short.
            longest = const(whole.high) if whole.high <= _LONGEST_TILE else whole
            extents[relation.outer] = const(relation.factor)
            extents[relation.inner] = ceil_quotient(longest, relation.factor)
        elif isinstance(relation, Split):
            whole = extents[relation.whole]
            extents[relation.outer] = ceil_quotient(whole, relation.factor)
            extents[relation.inner] = const(max(min(relation.factor, whole.high), 0))
        else:
            outer, inner = (greatest(extents[part], 0) for part in relation[1:])
            extents[relation.whole] = outer * inner
            coefficients, constant = linear(outer * inner)
            if max((constant, *coefficients.values())) > MAX_SIZE:
                raise ScheduleError(
                    f"the fused loop {relation.whole} has {outer * inner} iterations, since it "
                    "runs every tile in full; the limit is 2**48. Split by smaller factors"
                )
    return extents


def positions_of(
    relations: Sequence[Relation], extents: Mapping[Loop, Term], leaves: Mapping[Loop, Term]
) -> tuple[dict[Loop, Term], list[tuple[Loop, Term]]]:
    """Every loop's position from the innermost pieces, and for each split its tail's limit."""
    positions = dict(leaves)
    limits = []
    for relation in reversed(relations):
        if isinstance(relation, Split):
            whole, outer, inner, factor, counts_parts = relation
            length = extents[inner] if counts_parts else factor
            positions[whole] = positions[outer] * length + positions[inner]
            if counts_parts:
                has_tail = extents[inner] * factor is not extents[whole]
            else:
                coefficients, constant = linear(extents[whole])
                has_tail = any(k % factor for k in (*coefficients.values(), constant))
            if has_tail:
                limits.append((whole, below(positions[whole], extents[whole])))
        else:
            fused, width = positions[relation.whole], greatest(extents[relation.inner], 0)
            positions[relation.outer] = quotient(fused, width)
            positions[relation.inner] = modulo(fused, width)
    return positions, limits


def pieces_of(relations: Sequence[Relation], root: Loop) -> list[Loop]:
    """The loops that `root` has become, in the one order that visits it from first to last."""
    pieces = [root]
    for relation in relations:
        whole, parts = [relation.whole], [relation.outer, relation.inner]
        old, new = (whole, parts) if isinstance(relation, Split) else (parts, whole)
        if old[0] in pieces:
            position = pieces.index(old[0])
            pieces[position : position + len(old)] = new
    return pieces
