"""Looks bytes up in a small table with permutes of registers, and not one lane at a time.

Before:
    T = allocate(uint8, [16])
    A = pointer(uint8, p)
    A[lanes(32)] = T[int64(A[lanes(32)])]
    free(T)
After:
    T = allocate(uint8, [16])
    A = pointer(uint8, p)
    _1 = shuffle(T[lanes(16)], (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))
    A[lanes(32)] = permute(_1, uint8(int64(A[lanes(32)])) & 15)
    free(T)
"""  # noqa: E501

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import ReadRewriter, cast, select
from ...analysis.term import TRUE, Term, const, make
from ...ast.table import Op
from ...base import dtypes, limits
from ...base.target import Target
from ..ir import Block, Buffer, Lane, transform
from .arithmetic import equal, operate
from .interleave import with_reads

# For a feature, the lanes of its permute, and the entries of the table that it chooses from.
_PERMUTES = {"avx512vbmi": (64, 128), "avx2": (32, 16)}


def is_held_in_registers(table: Buffer, target: Target) -> bool:
    small = dtypes.itemsize(table.dtype) == 1 and 1 < table.elements <= limits.MAX_TABLE_BYTES
    return small and not target.features.isdisjoint(_PERMUTES)


def look_up_in_registers(block: Block, target: Target) -> Block:
    permutes = [shape for feature, shape in _PERMUTES.items() if feature in target.features]
    if not permutes:
        return block
    lanes, entries = permutes[0]

    def rule(load: Term) -> Term:
        (mask, offset), size = load.args, load.attr.elements
        small = is_held_in_registers(load.attr, target)
        # Each permute must spare a few lanes their own loads.
        if not (small and offset.reads and offset.lanes >= max(2 * size // entries, 8)):
            return load
        table = make(Op.LOAD, load.dtype, TRUE, Lane(size), attr=load.attr)
        index = cast(offset, "uint8")
        starts = range(0, index.lanes, lanes)
        found = [_looked_up(table, _part(index, n, lanes, lanes), entries) for n in starts]
        return select(mask, _shuffle(found, range(index.lanes)), const(0, load.dtype))

    rewrite = ReadRewriter(rule)
    return transform(block, lambda statement: (with_reads(statement, rewrite),))


def _shuffle(vectors: Sequence[Term], order: Sequence[int]) -> Term:
    if list(order) == list(range(vectors[0].lanes)):
        return vectors[0]
    return make(Op.SHUFFLE, vectors[0].dtype, *vectors, attr=tuple(order))


def _part(vector: Term, start: int, length: int, lanes: int) -> Term:
    """`length` lanes from `start`, repeated to fill `lanes`. The last stands for any past it."""
    return _shuffle([vector], [min(start + n % length, vector.lanes - 1) for n in range(lanes)])


def _looked_up(table: Term, index: Term, entries: int) -> Term:
    """The low bits of the index choose within each part of the table, and the others among them."""
    lanes, low = index.lanes, operate(Op.BITWISE_AND, index, entries - 1)
    length, found = min(entries, lanes), []
    for start in range(0, table.lanes, entries):
        held = [_part(table, n, length, lanes) for n in range(start, start + entries, length)]
        found.append(make(Op.PERMUTE, table.dtype, *held, cast(low, table.dtype)))
    while len(found) > 1:
        even = equal(operate(Op.BITWISE_AND, index, entries), 0)
        found = [select(even, found[n], found[n : n + 2][-1]) for n in range(0, len(found), 2)]
        entries *= 2
    return found[0]
