"""Gives a tile of dot products to the CPU's matrix unit, 16 words at a time.

It looks for a loop over words, around one over at most 32 rows that is not unrolled, around one
over at most 32 columns. The loop stays, for the words that are left over. The call's numbers are
the rows, the columns, the words in a step, the steps, and the distance between each array's rows.

Before:
    A = pointer(int32, p)
    B = pointer(int32, q)
    T = allocate(int32, [32, 32], accumulator=True)
    for k in range(40):
      for i in range(32):
        for j in vectorized(32, lanes=32):
          T[i * 32 + j] = T[i * 32 + j] + dot(A[k + i * 40], B[k * 64 + j], 'vpdpbusd')
    free(T)
After:
    A = pointer(int32, p)
    B = pointer(int32, q)
    T = allocate(int32, [32, 32], accumulator=True)
    tdpbusd(address(T[0]), address(A[0]), address(B[0]), 32, 32, 16, 2, 32, 40, 64)
    for k in range(40)[32:40]:
      for i in range(32):
        for j in vectorized(32, lanes=32):
          T[i * 32 + j] = T[i * 32 + j] + dot(A[k + i * 40], B[k * 64 + j], 'vpdpbusd')
    free(T)
"""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import Substitution, below, both, least, quotient, select
from ...analysis.term import ONE, TRUE, ZERO, Term, Var, const, linear
from ...ast.table import Op
from ...base.instructions import INSTRUCTIONS, MATRIX_SIDE, MATRIX_TILE
from ...base.target import Target
from ..ir import Block, Call, For, If, Statement, Store, transform


def use_matrix_tiles(block: Block, target: Target) -> Block:
    if "amx-tile" not in target.features:
        return block
    return transform(block, lambda statement: _on_matrices(statement, target) or (statement,))


def _on_matrices(words: Statement, target: Target) -> Sequence[Statement]:
    match words:
        case For(kind="serial", body=(For(kind="serial", body=(For() as columns,)) as rows,)):
            loops = words, rows, columns
        case _:
            return ()
    variables = [loop.var for loop in loops]
    if max(rows.var.high, columns.var.high) >= MATRIX_TILE or any(
        x.window or x.proviso or x.extent.reads or x.extent.free & {*variables} for x in loops
    ):
        return ()
    if (found := _product(columns.body)) is None:
        return ()
    total, dot = found
    form = INSTRUCTIONS[dot.attr].matrix_on(target)
    swapped = columns.var in dot.args[0].free
    places = total, *(dot.args[::-1] if swapped else dot.args)
    strides = [_strides(place, variables) for place in places]
    match strides:
        case [[t0, of_totals, t2], [a0, of_rows, a2], [of_words, b1, b2]] if form and (
            t0,
            t2,
            a0,
            a2,
            b1,
            b2,
        ) == (ZERO, ONE, ONE, ZERO, ZERO, ONE):
            first = tuple(map(Substitution(dict.fromkeys(variables, ZERO)), places))
        case _:
            return ()
    # A short loop is one step of its own length.
    is_short, whole = below(words.extent, MATRIX_SIDE), quotient(words.extent, MATRIX_SIDE)
    depth, steps = least(words.extent, const(MATRIX_SIDE)), select(is_short, ONE, whole)
    numbers = rows.extent, columns.extent, depth, steps, of_totals, of_rows, of_words
    done = select(is_short, words.extent, whole * MATRIX_SIDE)
    work = (
        Call(form.mnemonics[swapped], first, numbers),
        words._replace(window=(done, words.extent)),
    )
    has_work = both(*(below(ZERO, loop.extent) for loop in loops))
    return work if has_work is TRUE else (If(has_work, work),)


def _product(body: Block) -> tuple[Term, Term] | None:
    """The total and the `dot`, if all that `body` does is add the one to the other."""
    match body:
        case (Store((total,), (value,), None),) if total.attr.accumulator and value.op is Op.ADD:
            for old, dot in value.args, value.args[::-1]:
                if old is total and dot.op is Op.DOT:
                    return total, dot
    return None


def _strides(place: Term, variables: Sequence[Var]) -> list[Term]:
    """How far each variable moves it. Empty unless it is an unmasked load, linear in them."""
    if place.op is not Op.LOAD or place.args[0] is not TRUE or place.args[1].reads:
        return []
    offset = place.args[1]
    for atom in linear(offset)[0]:
        factors = atom.args if atom.op is Op.PRODUCT else (atom,)
        moving = [x for x in factors if not x.free.isdisjoint(variables)]
        if len(moving) > 1 or (moving and moving[0] not in variables):
            return []
    start: dict[Var, Term] = dict.fromkeys(variables, ZERO)
    return [Substitution(start | {x: ONE})(offset) - Substitution(start)(offset) for x in variables]
