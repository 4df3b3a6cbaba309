"""Loads and stores interleaved channels as whole vectors, with shuffles where lanes must move.

Channels that are all computed alike, from elements that are interleaved alike, need no shuffles.

Before:
    B[lanes(4) * 2] = A[lanes(4) * 2 + 1]
    B[lanes(4) * 2 + 1] = A[lanes(4) * 2]
    C[lanes(4) * 2] = A[lanes(4) * 2] + A[lanes(4) * 2 + 2]
    C[lanes(4) * 2 + 1] = A[lanes(4) * 2 + 1] + A[lanes(4) * 2 + 3]
After:
    B[lanes(8)] = shuffle(A[lanes(8)], (1, 0, 3, 2, 5, 4, 7, 6))
    C[lanes(4)], C[lanes(4) + 4] = A[lanes(4)] + A[lanes(4) + 2], A[lanes(4) + 4] + A[lanes(4) + 6]
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from ...analysis.algebra import ReadRewriter, Rewriter, rebuild
from ...analysis.term import Term, accesses, linear, make
from ...ast.table import Op
from ...base.graph import postorder
from ..ir import Block, Lane, Statement, Store, terms_of, with_blocks, with_terms
from .vectorize import MOST_CHANNELS, is_interleaved, strided

# One term for each channel.
_Channels = tuple[Term, ...]
_lane = functools.cache(Lane)


def shuffle_interleaved(block: Block) -> Block:
    inner = (with_blocks(statement, shuffle_interleaved) for statement in block)
    result: list[Statement] = []
    for stores, run in itertools.groupby(inner, lambda x: isinstance(x, Store)):
        if stores:
            result += _with_whole_loads(list(_with_whole_stores(list(run))))
        else:
            result += (x for statement in run for x in _with_whole_loads([statement]))
    return tuple(result)


def _with_whole_stores(run: list[Statement]) -> Iterator[Statement]:
    at = 0
    while at < len(run):
        channels = _stored_channels(run[at : at + MOST_CHANNELS])
        yield _joined(*zip(*channels, strict=True)) if channels else run[at]
        at += len(channels) or 1


def _stored_channels(run: Sequence[Statement]) -> list[tuple[Term, Term]]:
    """The places and values, in memory's order, of first stores that leave no gap between them."""
    first = terms_of(run[0])[0]
    if not is_interleaved(first):
        return []
    stores = [x for x in run[: _form(first)[1]] if isinstance(x, Store) and not x.atomic]
    pairs = [(x.places[0], x.values[0]) for x in stores if len(x.places) == 1]
    pairs.sort(key=lambda pair: linear(pair[0].args[1])[1])
    if not pairs or not _are_adjacent(tuple(place for place, _ in pairs)):
        return []
    # Every value will be computed before any is stored.
    for place, value in pairs:
        if any(x.attr is place.attr and x is not place for x in accesses([value, *place.args])):
            return []
    return pairs


def _form(access: Term) -> tuple[Term, int]:
    form = strided(access.args[1])
    assert form is not None
    return form


def _are_adjacent(channels: _Channels) -> bool:
    """Whether they are accesses that take turns through one stretch of memory."""
    first = channels[0]
    if first.op is not Op.LOAD or not is_interleaved(first):
        return False
    base, stride = _form(first)
    return stride == len(channels) and all(
        (x.op, x.attr, x.lanes) == (Op.LOAD, first.attr, first.lanes)
        and x.args[0] is first.args[0]
        and strided(x.args[1]) == (base + n, stride)
        for n, x in enumerate(channels)
    )


def _stretch(access: Term, start: Term, lanes: int) -> Term:
    return make(Op.LOAD, access.dtype, access.args[0], start + _lane(lanes), attr=access.attr)


def _pieces(access: Term) -> _Channels:
    """The vectors that cover the channels of which `access` is the first."""
    (base, stride), lanes = _form(access), access.lanes
    return tuple(_stretch(access, base + n * lanes, lanes) for n in range(stride))


def _joined(places: _Channels, values: _Channels) -> Store:
    first, count, lanes = places[0], len(places), places[0].lanes
    order = [(n % count, n // count) for n in range(count * lanes)]
    nodes = postorder([values], _operands)
    leaves = [x for x in nodes if not _operands(x)]
    whole = sum(map(_are_adjacent, leaves))
    shuffled = sum(any(term.lanes > 1 for term in x) for x in leaves) - whole
    masks = any(x[0].dtype == "bool" and (x[0].lanes > 1 or len(set(x)) > 1) for x in leaves)
    # Otherwise each load is shuffled apart, and the results are shuffled together.
    if shuffled > whole or masks:
        return Store((_stretch(first, _form(first)[0], len(order)),), (_shuffle(values, order),))
    done: dict[_Channels, _Channels] = {}
    for node in nodes:
        if operands := _operands(node):
            by_piece = zip(*map(done.__getitem__, operands), strict=True)
            done[node] = tuple(rebuild(node[0], args) for args in by_piece)
        elif _are_adjacent(node):
            done[node] = _pieces(node[0])
        elif len(set(node)) == 1 and node[0].lanes == 1:
            done[node] = node
        else:
            done[node] = tuple(_shuffle(node, order[n * lanes :][:lanes]) for n in range(count))
    return Store(_pieces(first), done[values])


def _operands(channels: _Channels) -> list[_Channels]:
    """Those of an operation that every channel applies lane by lane to what it has loaded."""
    first = channels[0]
    kinds = {(x.op, x.attr, x.lanes, *(arg.dtype for arg in x.args)) for x in channels}
    if len(kinds) > 1 or first.lanes == 1 or first.op is Op.SHUFFLE or len(set(channels)) == 1:
        return []
    looks_up = first.op is Op.LOAD and all(x.args[1].reads for x in channels)
    if not first.reads or (first.op is Op.LOAD and (not looks_up or strided(first.args[1]))):
        return []
    return list(zip(*(x.args for x in channels), strict=True))


def _shuffle(vectors: Sequence[Term], order: Sequence[tuple[int, int]]) -> Term:
    """The lanes in `order`, each given by its vector's number and its own."""
    chosen = [(vectors[n], lane) for n, lane in order]
    sources = list(dict.fromkeys(vector for vector, _ in chosen))
    starts = dict(zip(sources, itertools.accumulate((x.lanes for x in sources), initial=0)))  # noqa: B905
    numbers = tuple(starts[vector] + lane % vector.lanes for vector, lane in chosen)
    return make(Op.SHUFFLE, sources[0].dtype, *sources, attr=numbers)


def _with_whole_loads(run: list[Statement]) -> list[Statement]:
    """All the loads in `run` are made, so whatever lies between two of one array may be read."""
    groups: dict[tuple[object, ...], dict[int, list[Term]]] = {}
    for load in filter(is_interleaved, accesses(x for each in run for x in read_by(each))):
        base, stride = _form(load)
        shift = linear(base)[1]
        key = load.attr, load.args[0], base - shift, stride, load.lanes
        groups.setdefault(key, {}).setdefault(shift, []).append(load)
    if not groups:
        return run
    whole: dict[Term, Term] = {}
    for found in groups.values():
        while found:
            low = min(found)
            near = [x for x in sorted(found) if x < low + abs(_form(found[low][0])[1])]
            whole |= _from_one_stretch([load for x in near for load in found.pop(x)])
    loads = ReadRewriter(lambda load: load)
    for old, new in whole.items():
        loads.replace(old, new)
    composed = Rewriter(_composed, lambda term: term.lanes > 1)
    return [with_reads(statement, lambda term: composed(loads(term))) for statement in run]


def read_by(statement: Statement) -> list[Term]:
    if isinstance(statement, Store):
        return [*statement.values, *(arg for place in statement.places for arg in place.args)]
    return terms_of(statement)


def with_reads(statement: Statement, rewrite: Callable[[Term], Term]) -> Statement:
    """Like `with_terms`, but a place that is stored to stays a place."""
    if isinstance(statement, Store):
        places = (rebuild(place, [*map(rewrite, place.args)]) for place in statement.places)
        return Store(tuple(places), tuple(map(rewrite, statement.values)), statement.atomic)
    return with_terms(statement, rewrite) or statement


def _from_one_stretch(loads: Sequence[Term]) -> Iterator[tuple[Term, Term]]:
    first, lanes = loads[0], loads[0].lanes
    base, stride = _form(first)
    start = base + min(stride * (lanes - 1), 0)
    firsts = [(_form(load)[0] - start).attr for load in loads]
    span = abs(stride) * (lanes - 1) + firsts[-1] - firsts[0] + 1
    # A load of an odd length is many small ones, so the last vector overlaps the one before.
    width = lanes if span % lanes else span
    starts = [min(n, span - width) for n in range(0, span, width)]
    vectors = [_stretch(first, start + n, width) for n in starts]
    for load, at in zip(loads, firsts, strict=True):
        wanted = range(at, at + stride * lanes, stride)
        yield load, _shuffle(vectors, [(n // width, n - starts[n // width]) for n in wanted])


def _composed(term: Term) -> Term:
    """A shuffle of shuffles of the same vectors is one shuffle."""
    if term.op is not Op.SHUFFLE or any(x.op is not Op.SHUFFLE for x in term.args):
        return term
    if len({x.args for x in term.args}) > 1:
        return term
    lanes = [n for x in term.args for n in x.attr]
    return make(Op.SHUFFLE, term.dtype, *term.args[0].args, attr=tuple(lanes[n] for n in term.attr))
