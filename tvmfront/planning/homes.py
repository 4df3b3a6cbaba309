"""Decides which arrays at root share memory, so that a write or a loop needs no copy.

    B = write(A, part)      B takes A's place if nothing reads A later, and `part` is computed
                            straight into B unless it reads elements that it would replace

It looks only at the final order of the groups, so it is right whatever the schedule was.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ..analysis.algebra import Substitution, below
from ..analysis.bounds import relax
from ..analysis.definition import Definition, Field, Placement
from ..analysis.facts import Facts
from ..analysis.term import Term, accesses
from ..ast.thread_code import ThreadKernel
from ..directives.inlining import ScheduleSpec
from .groups import Group


class Homes:
    def __init__(
        self,
        schedule: ScheduleSpec,
        groups: Sequence[Group],
        successors: Mapping[Field, Field],
        may_swap: bool = False,
    ) -> None:
        """The inputs in `successors` may be overwritten, best by the output that each leads to.

        With `may_swap`, another output may end up in such an input's memory.
        """
        self._schedule, self._groups = schedule, groups
        self._roots = [schedule.live[group[-1]] for group in groups]
        # For each field that shares memory, the first one that lives there.
        self.first: dict[Field, Field] = {}
        # The parts that are computed straight into place, each with its write.
        self.direct: dict[Field, Definition] = {}
        self._readers: dict[Field, list[float]] = {}
        for n, group in enumerate(groups):
            for field in {x for stage in group for x in schedule.live[stage].inputs()}:
                self._readers.setdefault(field, []).append(n)
        for field in schedule.program.outputs:
            self._readers.setdefault(field, []).append(math.inf)
        # For each result of a write or a loop, the array that it updates in place.
        self.updates: dict[Field, Field] = {}
        ends = self._link(successors, may_swap)
        self._share(ends, successors)
        for n in range(1, len(groups)):
            self._compute_in_place(n)

    def of(self, field: Field) -> Field:
        return self.first.get(field, field)

    def _last_read(self, field: Field) -> float:
        return self._readers.get(field, [-1])[-1]

    def _link(self, successors: Mapping[Field, Field], may_swap: bool) -> dict[Field, Field]:
        """Returns the last field of each chain of updates, by the earlier ones."""
        made = {field for root in self._roots for field in root.fields}
        ends: dict[Field, Field] = {}
        for n, root in reversed(list(enumerate(self._roots))):
            operands = [value.attr for value in root.values]
            for result, base in root.overwrites():
                end = ends.get(result, result)
                if base in successors:
                    is_free = may_swap or end is successors[base] or self._last_read(end) < math.inf
                else:
                    is_free = base in made
                if is_free and self._last_read(base) == n and operands.count(base) == 1:
                    self.updates[result], ends[base] = base, end
        return ends

    def _share(self, ends: Mapping[Field, Field], successors: Mapping[Field, Field]) -> None:
        wanted = {output: source for source, output in successors.items()}
        tenants = {source: source for source in successors}
        for n, root in enumerate(self._roots):
            for field in root.fields:
                old = self.updates.get(field)
                if old is None and (home := wanted.get(ends.get(field, field))):
                    old = tenants[home] if self._can_replace(n, tenants[home], field) else None
                if old is not None:
                    self.first[field] = self.of(old)
                    tenants[self.of(old)] = field

    def _can_replace(self, n: int, old: Field, new: Field) -> bool:
        """So if each element is read only by earlier groups, and by the step that replaces it."""
        root, last = self._roots[n], self._last_read(old)
        if root.call and isinstance(kernel := root.call.procedure, ThreadKernel):
            results = [x.result for x in kernel.memory if x.initial is old.tensor]
            return last < n or (last == n and len(results) == 1 and results[0] is new.tensor)
        if root.call:
            # A write starts on its result when the group before it does.
            return last < n - isinstance(root.call.detail, Placement)
        if last != n:
            return last < n
        here = [each.var for each in root.axes]
        return old.domain == new.domain and self._reads_only(n, old, here, ())

    def _compute_in_place(self, n: int) -> None:
        write, maker = self._roots[n], self._roots[n - 1]
        if not write.call or not isinstance(place := write.call.detail, Placement):
            return
        base, part = (value.attr for value in write.values[:2])
        is_simple = not (maker.call or maker.targets or self._groups[n - 1][-1].tensorize)
        if not is_simple or maker.fields != (part,) or self._readers[part] != [n] or part is base:
            return
        if place.within or any(x.reads for x in place.targets):
            return
        pairs = zip(place.ranges, maker.axes, strict=True)
        targets = map(Substitution({own.var: its.var for own, its in pairs}), place.targets)
        window = [
            (relax(x, place.ranges, False), relax(x, place.ranges, True)) for x in place.targets
        ]
        if write.fields[0] not in self.updates or self._reads_only(n - 1, base, [*targets], window):
            self.direct[part] = write

    def _reads_only(
        self,
        n: int,
        field: Field,
        own: Sequence[Term],
        window: Sequence[tuple[Term | None, Term | None]],
    ) -> bool:
        """Whether a group reads `field` only at `own`, as it replaces that, or off `window`."""
        for stage in self._groups[n]:
            each = self._schedule.live[stage]
            is_plain = not (each.reducer or each.time is not None or stage.tensorize)
            facts = self._schedule.program.facts
            for loop in (*each.axes, *each.reduced):
                facts = facts.looping(loop.var, loop.extent, loop.start)
            for read in (x for x in accesses(each.terms()) if x.attr is field):
                is_own = each is self._roots[n] and is_plain and [*read.args[1:]] == own
                if not is_own and not _is_outside(read, window, facts):
                    return False
        return True


def _is_outside(
    read: Term, window: Sequence[tuple[Term | None, Term | None]], facts: Facts
) -> bool:
    return any(
        (low and facts.holds(below(index, low))) or (high and facts.holds(below(high, index)))
        for index, (low, high) in zip(read.args[1:], window, strict=False)
    )
