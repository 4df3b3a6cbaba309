"""A whole program as a list of stage definitions, with every access accounted for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .. import dtypes, limits
from ..ast.expr import Expr, Variable
from ..ast.signature import operations
from ..ast.tensor import Operation, Tensor
from ..ast.text import shape_text
from ..errors import DefinitionError
from . import safety
from .algebra import below, both, cast, negate, nonneg
from .bounds import Range
from .definition import Check, Definition, Field, Site, Span
from .facts import Facts
from .indices import Indices
from .scope import Access, Scope, enclosing_ranges, union_of_guards
from .term import FALSE, TRUE, ZERO, Term, Var, accesses


class Precondition(NamedTuple):
    """A check that needs no data. Its loops run, before anything else, only if `suspect` holds."""

    suspect: Term
    ranges: list[Range]
    check: Check


class _Body(NamedTuple):
    """A translated scope, before its guards are known."""

    scope: Scope
    definition: Definition
    # Expressions evaluated in the innermost loop, each with the condition it is used under.
    roots: list[tuple[Expr, Term]]
    # Expressions evaluated as the bounds of `scope.own[n]`.
    bounds: list[tuple[Expr, ...]]


class Program:
    """Everything that `outputs` need. `definitions` lists producers before their consumers."""

    def __init__(self, outputs: Sequence[Tensor]) -> None:
        self.indices = Indices()
        self.ranges: dict[Var, Range] = {}
        self.sources: dict[Var, Variable] = {}
        self.parameters: dict[Variable, Var] = {}
        self.definitions: list[Definition] = []
        self.preconditions: list[Precondition] = []
        self.sites: list[Site] = []
        self.shapes: list[tuple[Operation, tuple[Span, ...]]] = []
        self._fields: dict[Tensor, Field] = {}
        self._inner: dict[object, Scope] = {}
        self._bodies: list[_Body] = []
        for op in operations(outputs):
            if op.values and not op.captured:
                self._op = op
                self._define(op)
        self.outputs = [self.field(tensor) for tensor in outputs]

    def parameter(self, variable: Variable) -> Var:
        """The term for a size or a scalar."""
        if variable not in self.parameters:
            span = (0, limits.MAX_SIZE) if variable._op == "size" else None
            var = self.parameters[variable] = Var(variable.name, span, variable.dtype, True)
            if span:
                self.indices.declare_size(var)
        return self.parameters[variable]

    def field(self, tensor: Tensor) -> Field:
        if tensor not in self._fields:
            domain = self._domain(tensor._op)
            for each in tensor._op.outputs:
                self._fields[each] = Field(each.name, each.dtype, domain, each)
        return self._fields[tensor]

    def site(self, text: str, location: str) -> int:
        self.sites.append(Site(text, location))
        return len(self.sites) - 1

    def _domain(self, op: Operation) -> tuple[Span, ...]:
        extents = Scope(self, {}).translate(op.shape, as_indices=True)
        domain = tuple(Span(ZERO, self.indices.saturated(extent)) for extent in extents)
        if any(span.extent.high < 0 for span in domain):
            raise DefinitionError(
                f"{op.name} (defined at {op.location}) has negative shape {shape_text(op.shape)}"
            )
        self.shapes.append((op, domain))
        return domain

    def inner(self, parent: Scope, source: Expr | Operation) -> Scope:
        """The scope of a reduction inside an expression, or of a tensor that uses outer indices."""
        free = source._free if isinstance(source, Expr) else source.captured
        outer = {
            v: parent.variables[v] for v in sorted(free, key=lambda v: parent.variables[v].order)
        }
        key = source, self._op, *outer.values()
        if key not in self._inner:
            scope = Scope(self, outer)
            domain = [Span(each.start, each.extent) for each in scope.captured]
            if isinstance(source, Expr):
                name = (
                    f"{self._op.name}.{source._attr.reducer.name.replace('the reducer', 'reduce')}"
                )
                types = [operand.dtype for operand in source._attr.reducer.left]
                scope.fields = tuple(Field(name, dtype, domain) for dtype in types)
                body = self._reduction(scope, source, self._start(name, scope, self._op))
            else:
                domain += self._domain(source)
                scope.fields = tuple(Field(t.name, t.dtype, domain, t) for t in source.outputs)
                body = self._stage(scope, source)
            owner = self.field(self._op.outputs[0])
            self._bodies.append(body._replace(definition=body.definition._replace(owner=owner)))
            self._inner[key] = scope
        return self._inner[key]

    def _define(self, op: Operation) -> None:
        scope = Scope(self, {})
        scope.fields = tuple(map(self.field, op.outputs))
        for state, field in zip(op.state.outputs if op.state else (), scope.fields, strict=False):
            self._fields[state] = Field(field.name, field.dtype, field.domain)
            self._fields[state].earlier_values_of = field
        self._bodies = []
        body = self._scatter(scope, op) if op.kind == "scatter" else self._stage(scope, op)
        self._bodies.append(body)
        self._add_checks()

    def _start(self, name: str, scope: Scope, op: Operation) -> Definition:
        return Definition(name, op.location, scope.fields, (*scope.captured, *scope.own), ())

    def _stage(self, scope: Scope, op: Operation) -> _Body:
        for axis in op.axes:
            scope.bind(axis)
        definition = self._start(op.name, scope, op)
        results = [_plain_result(value) for value in op.values]
        if results[0] is not None and all(
            r is not None and r._args[0] is results[0]._args[0] for r in results
        ):
            body = self._reduction(scope, results[0]._args[0], definition)
            assert body.definition.reducer is not None
            after = Scope(self, {})
            after.terms = {
                r: body.definition.reducer.left[r._attr] for r in results if r is not None
            }
            finish = tuple(after.translate(op.values))
            return body._replace(definition=body.definition._replace(finish=finish))
        definition = definition._replace(
            values=tuple(scope.translate(op.values)), time=op.time if op.state else None
        )
        return _Body(scope, definition, [(value, TRUE) for value in op.values], [])

    def _reduction(self, scope: Scope, node: Expr, definition: Definition) -> _Body:
        reducer = scope.reducer(node._attr.reducer)
        reduced = tuple(scope.bind(axis) for axis in node._attr.axes)
        *terms, where = node._args[: len(reducer.left) + 1]
        *values, condition = scope.translate([*terms, where])
        definition = definition._replace(
            values=tuple(values),
            reduced=reduced,
            reducer=reducer,
            finish=reducer.left,
            condition=condition,
        )
        roots = [(where, TRUE), *((term, condition) for term in terms)]
        return _Body(scope, definition, roots, [axis._bounds for axis in node._attr.axes])

    def _scatter(self, scope: Scope, op: Operation) -> _Body:
        assert op.reducer is not None
        reducer = scope.reducer(op.reducer)
        loops = [scope.bind(axis) for axis in op.axes]
        (field,) = scope.fields
        write = op.outputs[0]._read(op.targets)
        indices = scope.translate(op.targets, as_indices=True)
        scope.terms[write] = ZERO
        targets, inside = scope.bounded(write, str(write), indices, field.domain)
        # A loop whose variable is itself an index never writes where another iteration does.
        dependent = frozenset().union(*(each.start.free | each.extent.free for each in loops))
        apart = [
            each
            for each in loops
            if each.var in targets
            and not any(var in self.ranges for var in each.start.free | each.extent.free)
            and not (each.start.reads or each.extent.reads or each.var in dependent)
        ]
        definition = Definition(
            op.name,
            op.location,
            scope.fields,
            tuple(apart),
            tuple(scope.translate(op.values)),
            reduced=tuple(each for each in loops if each not in apart),
            reducer=reducer,
            finish=(cast(reducer.left[0], field.dtype),),
            condition=inside,
            targets=tuple(targets),
        )
        roots = [(write, TRUE), (op.values[0], TRUE)]
        return _Body(scope, definition, roots, [axis._bounds for axis in op.axes])

    def _add_checks(self) -> None:
        """Finds each scope's guard, consumers first, and files its unproved accesses."""
        top = self._bodies[-1]
        used: dict[Scope, Term] = {top.scope: TRUE}
        finished: list[Definition] = []
        separate: list[Definition] = []
        coupled: set[int] = set()
        for body in reversed(self._bodies):
            scope, definition = body.scope, body.definition
            guard = both(used.get(scope, FALSE), *map(self._in_range, scope.captured))
            guard = Facts().simplify(guard)
            checks = []
            first_bound = len(scope.own) - len(body.bounds)
            places = [(body.roots, len(scope.own))]
            places += [
                ([(b, TRUE) for b in pair], first_bound + n) for n, pair in enumerate(body.bounds)
            ]
            for roots, depth in places:
                loops = scope.own[:depth]
                for node, local in scope.guards(roots).items():
                    active = both(guard, local)
                    if child := scope.children.get(node):
                        used[child] = union_of_guards(used.get(child, FALSE), active)
                    if node._op == "read" and node._attr._op.kind == "state":
                        coupled |= self._check_state_read(scope, node, active, top.scope)
                    for access in scope.unproved.get(node, ()):
                        if check := self._check(access, active, scope, loops, top.scope):
                            if depth == len(scope.own) and self._is_local(guard, scope):
                                checks.append(check)
                            else:
                                separate.append(self._checking_stage(check, scope, loops))
            if definition.reducer and definition.owner and self._is_local(guard, scope):
                definition = definition._replace(condition=both(guard, definition.condition))
            finished.append(definition._replace(checks=tuple(checks)))
        last = finished[0]._replace(coupled=frozenset(coupled))
        self.definitions += [*reversed(finished[1:]), *separate, last]

    def _in_range(self, box: Range) -> Term:
        real = self.ranges[box.var]
        return (
            TRUE
            if real == box
            else both(nonneg(real.var - real.start), nonneg(real.last - real.var))
        )

    def _is_local(self, guard: Term, scope: Scope) -> bool:
        """Whether the scope's own stage can evaluate `guard`."""
        loops = {var for var in guard.free if var in self.ranges}
        visible = {each.var for each in scope.captured}
        return loops <= visible and not guard.reads

    def _loops_around(self, term: Term, scope: Scope, loops: Sequence[Range]) -> list[Range]:
        variables = term.free.union(each.var for each in (*scope.captured, *loops))
        return enclosing_ranges(variables, self.ranges)

    def _facts(self, ranges: Sequence[Range], active: Term) -> Facts:
        facts = Facts()
        for each in ranges:
            facts = facts.looping(each.var, each.extent, each.start)
        return facts.assuming(active)

    def _check(
        self, access: Access, active: Term, scope: Scope, loops: Sequence[Range], top: Scope
    ) -> Check | None:
        """The check to run in the kernel, unless the access can be settled sooner."""
        spatial = top.own[: len(self._op.shape)] if self._op.kind != "scatter" else []
        ranges = self._loops_around(active, scope, [*spatial, *loops])
        facts = self._facts(ranges, active)
        inside = facts.simplify(access.inside)
        if inside is TRUE or self._facts(ranges, TRUE).simplify(active) is FALSE:
            return None
        text = f"{access.text} in {self._op.name} is out of bounds in dimension {access.dim}"
        failed = both(active, negate(access.inside))
        known_early = not failed.reads and not any(r.start.reads or r.extent.reads for r in ranges)
        if known_early and (point := safety.certain_failure(failed, ranges)):
            raise DefinitionError(
                f"{text} (defined at {self._op.location}): the index reaches "
                f"{point(access.value)}, and there are {access.extent} elements. Guard it with "
                "tv.where, or read through tv.extend"
            )
        check = Check(self.site(text, self._op.location), failed, access.value, access.extent)
        if not known_early:
            return check
        relevant = safety.relevant_ranges(failed, ranges)
        self.preconditions.append(Precondition(safety.may_fail(inside, ranges), relevant, check))
        return None

    def _checking_stage(self, check: Check, scope: Scope, loops: Sequence[Range]) -> Definition:
        """A stage of its own for a check whose guard is out of reach of the stage that reads."""
        ranges = tuple(self._loops_around(check.failed, scope, loops))
        stage = Definition(
            f"{self._op.name}.check", self._op.location, (), (), (), (check,), reduced=ranges
        )
        inner = {field for body in self._bodies[:-1] for field in body.scope.fields}
        fields = [read.attr for read in accesses(stage.terms())]
        if self._op.state and any(f.earlier_values_of or f in inner for f in fields):
            raise DefinitionError(
                f"{self.sites[check.site].text} unless a condition on the scan's own state holds "
                f"(defined at {self._op.location}); clamp the index with tv.clip"
            )
        return stage

    def _check_state_read(self, scope: Scope, node: Expr, active: Term, top: Scope) -> set[int]:
        """The dimensions in which the read is not of the step's own position."""
        indices = [scope.terms[arg] for arg in node._args[: node._attr.ndim]]
        time = self._op.time
        facts = self._facts(self._loops_around(active, scope, scope.own), active)
        if active is not FALSE and not facts.holds(below(indices[time], top.own[time].var)):
            raise DefinitionError(
                f"{node} in the step of {self._op.name} (defined at {self._op.location}) must read "
                f"an earlier time, such as {self._op.axes[time].name} - 1"
            )
        own = [each.var for each in top.own]
        return {n for n, i in enumerate(indices) if n != time and facts.simplify(i) is not own[n]}


def _plain_result(value: Expr) -> Expr | None:
    """The reduction result that `value` is, apart from its final conversion."""
    if value._op == "position" or (value._op == "cast" and value.dtype in dtypes.HALVES):
        value = value._args[0]
    return value if value._op == "result" else None
