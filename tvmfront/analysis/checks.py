"""Decides when each unproved access is checked: now, at the call, or as the kernel runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..ast.expr import Expr
from ..ast.table import Op
from ..ast.tensor import Operation
from ..base.errors import DefinitionError
from . import safety
from .algebra import ReadRewriter, below, both, conjuncts, negate, nonneg, select
from .bounds import Range
from .definition import Check, Definition, Site
from .facts import Facts
from .scope import Scope, Unproved, enclosing_ranges, union_of_guards
from .term import FALSE, TRUE, ZERO, Term, Var, accesses, const


class Precondition(NamedTuple):
    """A check that needs no data. Its loops run, before anything else, only if `suspect` holds."""

    suspect: Term
    ranges: list[Range]
    check: Check


class Body(NamedTuple):
    """A translated scope, before its guards are known."""

    scope: Scope
    definition: Definition
    # Expressions evaluated in the innermost loop, each with the condition it is used under.
    roots: list[tuple[Expr, Term]]
    # The bounds of the last loops of `scope.own`.
    bounds: list[tuple[Expr, ...]]


class Checker:
    """Finishes the stages of one operation, adding to `sites` and `preconditions`."""

    def __init__(
        self,
        op: Operation,
        bodies: Sequence[Body],
        ranges: dict[Var, Range],
        sites: list[Site],
        preconditions: list[Precondition],
        is_sure_to_run: bool,
    ) -> None:
        """`bodies` has inner scopes before the ones that use them, and the operation's own last."""
        self._op, self._bodies, self._ranges = op, bodies, ranges
        self._sites, self._preconditions = sites, preconditions
        self._is_sure_to_run = is_sure_to_run
        self._top = bodies[-1].scope
        self._inner_fields = {field for body in bodies[:-1] for field in body.scope.fields}
        self._used_when: dict[Scope, Term] = {self._top: TRUE}
        self._checking_stages: list[Definition] = []
        self._coupled: set[int] = set()
        # What holds at each of its elements once the call's preconditions have passed.
        self._settled: set[Term] = set()

    def definitions(self) -> list[Definition]:
        # Consumers first, since a scope's guard comes from the places that use it.
        own, *inner = [self._finish(body) for body in reversed(self._bodies)]
        own = own._replace(coupled=frozenset(self._coupled))
        if self._settled and self._op.kind in ("compute", "scatter"):
            # Bounds and results are evaluated even where a reduction has no terms.
            unmasked = own.rewritten(ReadRewriter(self._unmasked))
            own = unmasked._replace(reduced=own.reduced, finish=own.finish)
        return [*reversed(inner), *self._checking_stages, own]

    def _unmasked(self, read: Term) -> Term:
        tests = (x for x in conjuncts(read.args[0]) if x not in self._settled)
        element: Term = read.attr.read(read.args[1:], both(*tests))
        return element

    def _finish(self, body: Body) -> Definition:
        scope, definition = body.scope, body.definition
        guard = both(self._used_when.get(scope, FALSE), *map(self._in_range, scope.captured))
        guard = Facts().simplify(guard)
        if local := self._is_local(guard, scope):
            guard = _safe_in(scope, guard)

        depth, checks = len(scope.own), []
        found = [(access, guard, depth) for access in scope.wild_bounds]
        found += self._accesses(scope, body.roots, guard, depth)
        for n, pair in enumerate(body.bounds, depth - len(body.bounds)):
            found += self._accesses(scope, [(bound, TRUE) for bound in pair], guard, n)
        for access, active, loops in found:
            if check := self._check(access, active, scope, scope.own[:loops]):
                if local and loops == depth:
                    checks.append(check)
                else:
                    self._add_checking_stage(check, scope, scope.own[:loops])

        if local and definition.reducer and definition.owner:
            definition = _skipping(definition, guard)
        return definition._replace(checks=tuple(checks))

    def _accesses(
        self, scope: Scope, roots: list[tuple[Expr, Term]], guard: Term, loops: int
    ) -> list[tuple[Unproved, Term, int]]:
        """Each unproved access under `roots`, with the condition under which it counts."""
        found: list[tuple[Unproved, Term, int]] = []
        if not (scope.children or self._op.state or any(scope.unproved.values())):
            return found
        for node, narrowed in scope.guards(roots).items():
            active = both(guard, narrowed)
            if child := scope.children.get(node):
                self._used_when[child] = union_of_guards(self._used_when.get(child, FALSE), active)
            if node._op is Op.READ and node._attr._op.kind == "state":
                self._check_state_read(scope, node, active)
            found += [(access, active, loops) for access in scope.unproved.get(node, ())]
        return found

    def _in_range(self, box: Range) -> Term:
        real = self._ranges[box.var]
        if real == box:
            return TRUE
        return both(nonneg(real.var - real.start), nonneg(real.last - real.var))

    def _is_local(self, guard: Term, scope: Scope) -> bool:
        """Whether the scope's own stage can evaluate `guard`."""
        loops = {var for var in guard.free if var in self._ranges}
        fields = {read.attr for read in accesses([guard])}
        return loops <= {each.var for each in scope.captured} and not fields & self._inner_fields

    def _loops_around(self, term: Term, scope: Scope, loops: Sequence[Range]) -> list[Range]:
        variables = term.free.union(each.var for each in (*scope.captured, *loops))
        return enclosing_ranges(variables, self._ranges)

    def _check(
        self, access: Unproved, active: Term, scope: Scope, loops: Sequence[Range]
    ) -> Check | None:
        """The check to run in the kernel, unless the access can be settled sooner."""
        op = self._op
        spatial = self._top.own[: len(op.shape)] if op.kind != "scatter" else []
        ranges = self._loops_around(active, scope, [*spatial, *loops])
        facts = _inside(ranges)
        inside = facts.assuming(active).simplify(access.inside)
        if inside is TRUE or facts.simplify(active) is FALSE:
            return None
        text = f"{access.subject} in {op.name} {access.problem}"
        failed = both(active, negate(access.inside))
        known_early = not failed.reads and not any(r.start.reads or r.extent.reads for r in ranges)
        # `tv.jit` may have matched its operands' lengths only at sizes at which it is empty.
        is_matched = op.is_elementwise and any(each.var in access.value.free for each in spatial)
        is_decided = known_early and self._is_sure_to_run and not is_matched
        if is_decided and (point := safety.certain_failure(failed, ranges)):
            raise DefinitionError(
                f"{text} (defined at {op.location}): the index reaches {point(access.value)}, and "
                f"there are {access.extent} elements. Guard it with tv.where in the tensor that "
                "makes the read, or read through tv.extend"
            )
        self._sites.append(Site(text, op.location))
        check = Check(const(len(self._sites) - 1), failed, access.value, access.extent)
        if not known_early:
            return check
        # An extended tensor that is empty fails at any index, even one that is still to be read.
        check = check._replace(value=ZERO) if check.value.reads else check
        relevant = safety.relevant_ranges(failed, ranges)
        self._preconditions.append(Precondition(safety.may_fail(inside, ranges), relevant, check))
        # With no size in it, the stage might run during the build, before any check.
        if is_decided and active is TRUE and scope is self._top:
            if any(var.is_outermost for var in access.inside.free):
                self._settled.update(conjuncts(access.inside))
        return None

    def _add_checking_stage(self, check: Check, scope: Scope, loops: Sequence[Range]) -> None:
        """For a check whose guard is out of reach of the stage that makes the access."""
        op, ranges = self._op, tuple(self._loops_around(check.failed, scope, loops))
        stage = Definition(f"{op.name}.check", op.location, (), (), (), (check,), reduced=ranges)
        if op.state and any(f.earlier_values_of or f in self._inner_fields for f in stage.inputs()):
            raise DefinitionError(
                f"cannot tell whether {self._sites[-1].text} (defined at {op.location}), "
                "since that depends on the scan's own state; clamp the index with tv.clip"
            )
        self._checking_stages.append(stage)

    def _check_state_read(self, scope: Scope, node: Expr, active: Term) -> None:
        op, own = self._op, [each.var for each in self._top.own]
        indices = scope.exact([scope.terms[arg] for arg in node._args[: node._attr.ndim]])
        facts = _inside(self._loops_around(active, scope, scope.own)).assuming(active)
        if active is not FALSE and not facts.holds(below(indices[op.time], own[op.time])):
            time = op.axes[op.time].name
            raise DefinitionError(
                f"{node} in the step of {op.name} (defined at {op.location}) must provably read an "
                f"earlier time, such as {time} - 1 or tv.minimum(..., {time} - 1)"
            )
        for dim, index in enumerate(indices):
            if dim != op.time and facts.simplify(index) is not own[dim]:
                self._coupled.add(dim)


def _inside(ranges: Sequence[Range]) -> Facts:
    facts = Facts()
    for each in ranges:
        facts = facts.looping(each.var, each.extent, each.start)
    return facts


def _safe_in(scope: Scope, guard: Term) -> Term:
    """`guard` with its reads masked anew: they were proved in bounds in other loops."""
    facts = _inside(scope.captured)

    def masked(read: Term) -> Term:
        pairs = zip(read.args[1:], read.attr.domain, strict=True)
        tests = (both(nonneg(i - span.start), nonneg(span.last - i)) for i, span in pairs)
        element: Term = read.attr.read(read.args[1:], facts.simplify(both(read.args[0], *tests)))
        return element

    return ReadRewriter(masked)(guard)


def _skipping(reduction: Definition, guard: Term) -> Definition:
    """An inner reduction that does no work, or at least no unbounded work, where it is not used."""
    first, *rest = reduction.reduced
    if any(each.start.reads or each.extent.reads for each in reduction.reduced):
        first = first._replace(extent=select(guard, first.extent, ZERO))
        return reduction._replace(reduced=(first, *rest))
    if guard.reads:
        return reduction
    return reduction._replace(condition=both(guard, reduction.condition))
