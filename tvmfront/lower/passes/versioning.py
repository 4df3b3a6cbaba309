"""Gives each hot loop a second copy, for the interior, that has no guard, mask or clamp.

Working outward from a statement, we collect the conditions that hold in the interior. Loops with a
small fixed count belong to the tile, and the conditions are widened to cover them. The first other
loop that a condition depends on is split into interior and border iterations. Nothing outside it
is copied again, so code doubles once, not once for each split.

Before:
    for i in range(N):
      B[i] = A[i + 1, when(i + 1 < N)]
After:
    interior_end = max(0, N - 1)
    for i in range(N)[0:interior_end]:
      B[i] = A[i + 1]
    for i in range(N, border=True)[interior_end:N]:
      B[i] = A[i + 1, when(i + 1 < N)]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...analysis.algebra import (
    alternatives,
    below,
    both,
    conjuncts,
    greatest,
    least,
    negate,
    nonneg,
    quotient,
    select,
)
from ...analysis.bounds import Range, relax
from ...analysis.facts import Facts
from ...analysis.term import BORDERS, ONE, ZERO, Term, Var, accesses, const, linear, walk
from ...ast.table import Op
from ..ir import (
    Allocate,
    Block,
    Call,
    For,
    Grid,
    If,
    Let,
    Parallel,
    Statement,
    Store,
    Synchronize,
    statements,
    terms_of,
    transform,
)
from .simplify import inside, inside_grid, simplify

_LONGEST_TILE_LOOP = 8
_MOST_CONDITIONS = 64


class _Wish(NamedTuple):
    """`exact >= 0` would remove a test; `widened >= 0` ensures it for the whole tile."""

    exact: Term
    widened: Term
    # It removes only a clamp, and one that is the same for all lanes, so it can be hoisted.
    cheap: bool = False


# A block, and the wishes still open in it; None once it holds a loop that has been versioned.
_Visited = tuple[Block, list[_Wish] | None]


def version_hot_loops(block: Block) -> Block:
    return _one_by_one(block, Facts())


def _one_by_one(block: Block, facts: Facts) -> Block:
    return tuple(s for each in block for s in _closed(_statement(each, facts, None), facts))


def _closed(visited: _Visited, facts: Facts) -> Block:
    """Grants the open wishes with one test."""
    block, wishes = visited
    granted = _consistent([wish for wish in wishes or () if not wish.cheap], facts)
    if not granted:
        return block
    condition = both(*(nonneg(wish.widened) for wish in granted))
    fast = _interior(block, granted, facts)
    return fast if facts.holds(condition) else (If(condition, fast, _as_border(block)),)


def _block(block: Block, facts: Facts, lane: Var | None) -> _Visited:
    visited = [_statement(statement, facts, lane) for statement in block]
    wishes = [wish for _, found in visited for wish in found or ()]
    bound_here = {statement.var for statement in block if isinstance(statement, Let)}
    if any(found is None for _, found in visited) or any(w.exact.free & bound_here for w in wishes):
        return tuple(statement for each in visited for statement in _closed(each, facts)), None
    return tuple(statement for each, _ in visited for statement in each), wishes


def _statement(statement: Statement, facts: Facts, lane: Var | None) -> _Visited:
    if isinstance(statement, For):
        return _loop(statement, facts)
    if isinstance(statement, Parallel) and statement.tiles:
        return (statement._replace(body=_one_by_one(statement.body, facts)),), None
    if isinstance(statement, Grid) and statement.explicit:
        return (statement,), None
    if isinstance(statement, Parallel | Grid):
        facts = inside_grid(statement, facts) if isinstance(statement, Grid) else facts
        return (statement._replace(body=_closed(_block(statement.body, facts, None), facts)),), None
    if isinstance(statement, Synchronize | Call):  # Threads must not reach different copies of it.
        return (statement,), None
    if isinstance(statement, If):
        within = facts if statement.likely else facts.assuming(statement.condition)
        body, wishes = _block(statement.body, within, lane)
        if wishes is not None and statement.likely:
            wishes = [*_to_hold(statement.condition), *wishes]
        return (statement._replace(body=body),), wishes
    return (statement,), list(_of_accesses(statement, lane)) if isinstance(statement, Store) else []


def _to_hold(condition: Term) -> Iterator[_Wish]:
    for part in conjuncts(condition):
        if part.op is Op.NONNEG and not part.reads:
            yield from (_Wish(index, index) for index in alternatives(part.args[0], Op.LEAST))


def _of_accesses(store: Store, lane: Var | None) -> Iterator[_Wish]:
    loads = accesses(terms_of(store))
    for load in loads:
        yield from _to_hold(load.args[0])
    for term in walk(load.args[1] for load in loads if load.args[1].conditional):
        needs: list[Term] = []
        if term.reads or not all(
            abs(x) < 2**61 or arg.op is Op.SUM for arg in term.args for x in (arg.low, arg.high)
        ):
            continue
        if term.op in (Op.LEAST, Op.GREATEST):
            # The clamp is expected to pass through the operand that varies fastest.
            usual = _unclamped(max(term.args, key=lambda arg: arg.order[0]))
            sign = 1 if term.op is Op.LEAST else -1
            needs = [(arg - usual) * sign for arg in term.args if arg.order[0] < usual.order[0]]
        elif term.op in BORDERS:
            needs = [term.args[0], term.args[1] - 1 - term.args[0]]
        yield from (_Wish(index, index, lane not in index.free) for index in needs)


def _unclamped(index: Term) -> Term:
    while index.op in (Op.LEAST, Op.GREATEST):
        index = max(index.args, key=lambda arg: arg.order[0])
    return index


def _is_part_of_tile(loop: For) -> bool:
    if loop.window is not None:
        return False
    longest = loop.lanes if loop.kind == "vectorize" else _LONGEST_TILE_LOOP
    return loop.kind == "unroll" or (loop.var.high < longest and not _runs_over_tiles(loop))


def _runs_over_tiles(loop: For) -> bool:
    """On a CPU, one tile of registers at an edge must not send the others down the slow path."""
    inner = list(statements(loop.body))
    return any(isinstance(x, For) and x.kind == "unroll" for x in inner) and any(
        isinstance(x, Allocate) and x.buffer.accumulator and not x.buffer.scope for x in inner
    )


def _loop(loop: For, facts: Facts) -> _Visited:
    var, within = loop.var, inside(loop, facts)
    body, wishes = _block(loop.body, within, var if loop.kind == "vectorize" else None)
    loop = loop._replace(body=body)
    if wishes is None:
        return (loop,), None
    if _is_part_of_tile(loop):
        whole = [Range(var, ZERO, const(var.high + 1))]
        widened = [(wish, relax(wish.widened, whole, upper=False)) for wish in wishes]
        full = _to_hold(below(var.high, loop.extent)) if loop.kind != "serial" else ()
        return (loop,), [*full, *(w._replace(widened=x) for w, x in widened if x is not None)]
    wishes = _consistent([w for w in wishes if not w.cheap or var in w.widened.free], within)
    if not any(var in wish.widened.free for wish in wishes):
        return (loop,), wishes
    return _partitioned(loop, wishes, facts), None


def _consistent(wishes: Sequence[_Wish], facts: Facts) -> list[_Wish]:
    """The wishes, less any that cannot hold together with the ones before."""
    kept: list[_Wish] = []
    tests = 0
    for wish in dict.fromkeys(wishes):
        condition = nonneg(wish.widened)
        if not facts.nonneg(wish.widened):
            if tests == _MOST_CONDITIONS or facts.holds(negate(condition)):
                continue
            facts, tests = facts.assuming(condition), tests + 1
        kept.append(wish)
    return kept


def _interior(block: Block, wishes: Sequence[_Wish], facts: Facts) -> Block:
    granted = (nonneg(index) for wish in wishes for index in (wish.widened, wish.exact))
    return simplify(block, facts.assuming(*granted))


def _as_border(block: Block) -> Block:
    def mark(statement: Statement) -> Sequence[Statement]:
        return (statement._replace(border=True) if isinstance(statement, For) else statement,)

    return transform(block, mark)


def _solved(index: Term, var: Var) -> tuple[int, Term] | None:
    """`(k, rest)` such that `index >= 0` just when `k * var + rest >= 0`."""
    coefficients = linear(index)[0]
    atoms = [atom for atom in coefficients if var in atom.free]
    if len(atoms) != 1:
        return None
    (atom,), k = atoms, coefficients[atoms[0]]
    rest = index - atom * k
    if atom is var:
        return k, rest
    if atom.op is Op.QUOTIENT and atom.args[1].op is Op.CONST and abs(k) == 1:
        x, d = atom.args[0], atom.args[1].attr
        return _solved(x * k + rest * d + (d - 1 if k < 0 else 0), var)
    return None


def _partitioned(loop: For, wishes: list[_Wish], facts: Facts) -> Block:
    var, within = loop.var, inside(loop, facts)
    starts, stops, fixed, unsolved = [], [], [], []
    for wish in wishes:
        if var not in wish.widened.free:
            fixed.append(nonneg(wish.widened))
        elif (form := _solved(wish.widened, var)) is None:
            unsolved.append(wish)
        elif form[0] > 0:
            starts.append(-quotient(form[1], form[0]))
        else:
            stops.append(quotient(form[1], -form[0]) + 1)
    if unsolved and loop.kind != "vectorize":
        return (loop._replace(body=_closed((loop.body, wishes), within)),)
    wishes = [wish for wish in wishes if wish not in unsolved]
    if not wishes:
        return (loop,)

    begin, end = loop.window or (ZERO, greatest(loop.extent, 0))
    first, last = (Var(name, (0, var.high + 1)) for name in ("interior", "interior_end"))
    start = first if starts else begin
    stop = select(both(*fixed), greatest(least(end, *stops), start), start)
    bounds = [Let(first, least(greatest(begin, *starts), end))] if starts else []
    bounds.append(Let(last, stop))
    fast = loop._replace(body=_interior(loop.body, wishes, within), window=(start, last))
    (slow,) = _as_border((loop,))
    assert isinstance(slow, For)
    if not starts:
        return (*bounds, fast, slow._replace(window=(last, end)))
    # One copy of the border code serves both ends, and the iterations stay in order.
    side = Var("side", (0, 1))
    before = below(side, ONE)
    slow = slow._replace(window=(select(before, begin, last), select(before, first, end)))
    return (*bounds, For(side, const(2), (slow, If(before, (fast,)))))
