"""Writes and run-time loops in terms, and what must be stored before they overwrite an array."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from ..ast.control import Write
from ..ast.table import Op
from ..ast.tensor import Operation, Procedure, Tensor
from ..base.limits import MAX_SIZE
from .algebra import below, both, either, negate, nonneg, select
from .bounds import relax
from .definition import Check, Placement, Site
from .scope import Context, Scope
from .term import FALSE, Term, const, linear, make


def stored_first(ops: Sequence[Operation]) -> dict[Procedure, list[Tensor]]:
    """For each write or loop, the values that are made from what it overwrites, and outlive it.

    Left to be computed inside their readers, they would need the old array, and so a copy of it.
    `ops` are in the order that they run.
    """
    starts: dict[object, int] = {}
    position = {op: starts.setdefault(op.procedure or op, n) for n, op in enumerate(ops)}
    readers: defaultdict[Operation, list[Operation]] = defaultdict(list)
    for op in ops:
        for producer in op.producers():
            readers[producer].append(op)
    found: dict[Procedure, list[Tensor]] = {}
    for procedure in dict.fromkeys(op.procedure for op in ops if op.procedure):
        now, found[procedure] = starts[procedure], []
        direct = (readers[each._op] for each in procedure.overwritten)
        pending = [op for each in direct if all(position[x] <= now for x in each) for op in each]
        seen = set[Operation]()
        while pending:
            if (op := pending.pop()) in seen or op.procedure:
                continue
            seen.add(op)
            if not op.captured and any(position[x] > now for x in readers[op]):
                found[procedure].append(op.outputs[0])
            else:
                pending += (x for x in readers[op] if position[x] < now)
    return found


def placement(write: Write, context: Context, sites: list[Site]) -> Placement:
    scope = Scope(context, {})
    ranges = tuple(map(scope.bind, write.axes))
    base, variables = write.arrays[0], [each.var for each in ranges]
    extents = [span.extent for span in context.field(base).domain]
    given = scope.translate(write.targets, as_indices=True)
    pairs = [scope.translate(pair, as_indices=True) for pair in write.limits]
    has_elements = both(*(below(0, each.extent) for each in ranges))
    before, within = [], []
    for value, extent in dict.fromkeys((*map(tuple, pairs), *zip(given, extents, strict=True))):
        index, extent = scope.exact([value, extent])
        failed = negate(scope.facts.simplify(both(nonneg(index), below(index, extent))))
        if failed is FALSE:
            continue
        site = const(len(sites))
        sites.append(Site(f"the write to {write.subject} is out of bounds", write.location))
        low, high = (relax(index, ranges, upper) for upper in (False, True))
        if low is None or high is None or index.reads or not _is_affine(index, variables):
            within.append(Check(site, failed, value, extent))
        else:
            failed = both(has_elements, negate(both(nonneg(low), below(high, extent))))
            before.append(Check(site, failed, select(below(low, 0), low, high), extent))
    return Placement(ranges, tuple(scope.exact(given)), tuple(before), tuple(within))


def beyond_sizes(value: Term, site: Term) -> Check:
    too_low = make(Op.LESS, "bool", value, const(-MAX_SIZE))
    failed = either(too_low, make(Op.LESS, "bool", const(MAX_SIZE), value))
    is_safe = max(-value.low, value.high) <= MAX_SIZE
    return Check(site, FALSE if is_safe else failed, value, const(-1))


def _is_affine(index: Term, variables: Collection[Term]) -> bool:
    return all(x.op is Op.VAR or x.free.isdisjoint(variables) for x in linear(index)[0])
