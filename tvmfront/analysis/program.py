"""A whole program as a list of stage definitions, with every access accounted for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..ast.control import Loop, Write, in_program_order
from ..ast.expr import Expr, Variable, subexpressions
from ..ast.procedures import Subprogram
from ..ast.signature import operations
from ..ast.table import Op
from ..ast.tensor import Operation, Procedure, Tensor
from ..ast.text import shape_text
from ..base import dtypes, limits
from ..base.errors import DefinitionError
from .algebra import below, cast, either, nonneg
from .bounds import Range
from .checks import Body, Checker, Precondition
from .control import beyond_sizes, placement, stored_first
from .definition import Check, Definition, Field, Iteration, ProcedureCall, Site, Span
from .facts import Facts
from .fusable import with_fusable_products
from .indices import Indices
from .scope import Scope
from .term import TRUE, ZERO, Term, Var, const, make


class Program:
    """Everything that `outputs` need. `definitions` lists producers before their consumers."""

    def __init__(
        self,
        outputs: Sequence[Tensor],
        outer: Program | None = None,
        fixed: Mapping[str, int] | None = None,
        loop: Loop | None = None,
    ) -> None:
        """A subprogram shares the sizes and the checks of the `outer` one. It may be a loop's body.

        The sizes in `fixed` are taken to be those constants.
        """
        self.fixed = dict(fixed or {})
        self.tensors = tuple(outputs)
        self.ranges: dict[Var, Range] = {}
        self.sources: dict[Var, Variable] = {}
        self.definitions: list[Definition] = []
        self.indices: Indices = outer.indices if outer else Indices()
        self.parameters: dict[Variable, Var] = outer.parameters if outer else {}
        self.preconditions: list[Precondition] = outer.preconditions if outer and not loop else []
        # What holds throughout, and how many run-time loops it is in.
        self.facts: Facts = outer.facts if outer else Facts()
        self.depth: int = outer.depth + bool(loop and loop.steps.repeats) if outer else 0
        # Terms with narrower bounds, for the variables of loops and the scalars in their ranges.
        self._narrowed: dict[Variable, Term] = dict(outer._narrowed) if outer else {}
        self._is_sure_to_run: bool = not loop and (not outer or outer._is_sure_to_run)
        self.sites: list[Site] = outer.sites if outer else []
        self.shapes: list[tuple[Operation, tuple[Span, ...]]] = (
            outer.shapes if outer and not loop else []
        )
        # Each has an output for each of its stage's fields, apart from the cycles.
        self.subprograms: dict[Procedure, Program] = {}
        self._fields: dict[Tensor, Field] = {}
        self._inner: dict[object, Scope] = {}
        self._bodies: list[Body] = []
        if loop:
            self._enter(loop)
        ops, called = operations(outputs), set[Procedure]()
        self._stored_first: dict[Procedure, list[Tensor]] = {}
        if loop or any(op.procedure and op.procedure.overwritten for op in ops):
            self._stored_first = stored_first(ops := in_program_order(outputs))
        for op in ops:
            if op.values and not op.captured:
                self._op = op
                self._define(op)
            elif op.procedure and op.procedure not in called:
                called.add(op.procedure)
                self.definitions.append(self._call(op.procedure, ops))
        self.outputs = [self.field(tensor) for tensor in outputs]
        self.definitions = with_fusable_products(self.definitions, self.outputs)

    def parameter(self, variable: Variable) -> Var:
        """The term for a size or a scalar."""
        if variable not in self.parameters:
            span = (0, limits.MAX_SIZE) if variable._op is Op.SIZE else None
            var = self.parameters[variable] = Var(variable.name, span, variable.dtype, True)
            if span:
                self.indices.declare_size(var)
        return self.parameters[variable]

    def value(self, variable: Variable) -> Term:
        if variable in self._narrowed:
            return self._narrowed[variable]
        is_fixed = variable._op is Op.SIZE and variable.name in self.fixed
        return const(self.fixed[variable.name]) if is_fixed else self.parameter(variable)

    def field(self, tensor: Tensor) -> Field:
        if tensor not in self._fields:
            domain = self._domain(tensor._op)
            for each in tensor._op.outputs:
                self._fields[each] = Field(each.name, each.dtype, domain, each)
        return self._fields[tensor]

    def _domain(self, op: Operation) -> tuple[Span, ...]:
        extents = Scope(self, {}).translate(op.shape, as_indices=True)
        domain = tuple(Span(ZERO, self.indices.saturated(extent)) for extent in extents)
        if self._is_sure_to_run and any(span.extent.high < 0 for span in domain):
            raise DefinitionError(
                f"{op.name} (defined at {op.location}) has negative shape {shape_text(op.shape)}"
            )
        self.shapes.append((op, domain))
        return domain

    def inner(self, parent: Scope, source: Expr | Operation) -> Scope:
        """The scope of a reduction inside an expression, or of a tensor that uses outer indices."""
        free = source._free if isinstance(source, Expr) else source.captured
        ordered = sorted(free, key=lambda v: parent.variables[v].order)
        outer = {v: parent.variables[v] for v in ordered}
        key = source, self._op, *outer.values()
        if key not in self._inner:
            scope = Scope(self, outer)
            domain = [Span(each.start, each.extent) for each in scope.captured]
            if isinstance(source, Expr):
                reducer = source._attr.reducer
                name = f"{self._op.name}.{reducer.name.replace('the reducer', 'reduce')}"
                scope.fields = tuple(Field(name, x.dtype, domain) for x in reducer.left)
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
        checker = Checker(
            op, self._bodies, self.ranges, self.sites, self.preconditions, self._is_sure_to_run
        )
        self.definitions += checker.definitions()

    def _call(self, procedure: Procedure, ops: Sequence[Operation]) -> Definition:
        results, call = procedure.results, ProcedureCall(procedure, len(self.sites))
        if isinstance(procedure, Write):
            call = call._replace(detail=placement(procedure, self, self.sites))
        elif isinstance(procedure, Loop):
            call = call._replace(detail=self._iteration(procedure))
        elif isinstance(procedure, Subprogram):
            live = procedure.live(ops)
            results = (*(results[n] for n in live), *results[len(procedure.outputs) :])
            self.subprograms[procedure] = Program([procedure.outputs[n] for n in live], self)
        for array, indices, location in getattr(procedure, "accesses", ()):
            text = f"{array.name} in {procedure.name} is out of bounds in dimension"
            self.sites += [Site(f"{text} {dim}", location) for dim in range(len(indices))]
        arrays = [self.field(array).read([]) for array in procedure.arrays]
        values = (*arrays, *Scope(self, {}).translate(procedure.values, as_indices=True))
        values += tuple(self.field(x).read([]) for x in self._stored_first.get(procedure, ()))
        fields = tuple(map(self.field, results))
        return Definition(procedure.name, procedure.location, fields, (), values, call=call)

    def _site(self, text: str, location: str) -> Term:
        self.sites.append(Site(text, location))
        return const(len(self.sites) - 1)

    def _iteration(self, loop: Loop) -> Iteration:
        before, assumptions = [], loop.conditions.assumptions
        for node in subexpressions([*loop.steps.variable._bounds, *assumptions]):
            is_new = isinstance(node, Variable) and node not in self._narrowed
            if is_new and isinstance(node, Variable) and node._op is Op.SCALAR:
                if (var := self.parameter(node)).dtype == "int64":
                    site = self._site(f"{node} is beyond a loop's limit of 2**48", loop.location)
                    before.append(beyond_sizes(var, site))
                    self._narrowed[node] = make(Op.SATURATE, "int64", var, attr=limits.MAX_SIZE)
        for value in self._indices(assumptions):
            site = self._site(f"this loop was compiled for {value} >= 0", loop.location)
            before.append(Check(site, below(value, 0), value, const(-1)))
        site = self._site("an end of this range is beyond the limit of 2**48", loop.location)
        ends = tuple(self._indices(loop.steps[1:3]))
        self._indices(loop.values)  # The body takes a copy of the parameters that are known.
        body = self.subprograms[loop] = Program(loop.roots, self, self.fixed, loop)
        measures = ((body.field(x), body.parameters[size]) for size, x in loop.conditions.measures)
        index = body.parameters[loop.steps.variable]
        return Iteration(index, ends, site, tuple(before), tuple(measures))

    def _enter(self, loop: Loop) -> None:
        self.parameters = dict(self.parameters)
        self.facts = self.facts.assuming(*map(nonneg, self._indices(loop.conditions.assumptions)))
        for variable in loop.bound:
            low, high = self._indices(variable._bounds)
            span = max(low.low, -limits.MAX_SIZE), min(high.high - 1, limits.MAX_SIZE)
            # Proofs eliminate it before the sizes, though to each stage it is one of them.
            var = self.parameters[variable] = self._narrowed[variable] = Var(variable.name, span)
            var.is_outermost = True
            self.indices.declare_loop(var, low, high)
            self.facts = self.facts.looping(var, high - low, low)
        for given, problem, location in loop.conditions.requirements:
            (value,) = self._indices([given])
            failed = either(below(value, 0), below(0, value))
            check = Check(self._site(problem, location), failed, value, const(-1))
            self.preconditions.append(Precondition(TRUE, [], check))

    def _indices(self, values: Sequence[Expr]) -> list[Term]:
        scope = Scope(self, {})
        return scope.exact(scope.translate(values, as_indices=True))

    def _start(self, name: str, scope: Scope, op: Operation) -> Definition:
        return Definition(name, op.location, scope.fields, (*scope.captured, *scope.own), ())

    def _stage(self, scope: Scope, op: Operation) -> Body:
        for axis in op.axes:
            scope.bind(axis)
        definition = self._start(op.name, scope, op)
        results = [x for x in map(_plain_result, op.values) if x is not None]
        if len(results) == len(op.values) and len({x._args[0] for x in results}) == 1:
            body = self._reduction(scope, results[0]._args[0], definition)
            assert body.definition.reducer is not None
            after = Scope(self, {})
            after.terms = {x: body.definition.reducer.left[x._attr] for x in results}
            finish = tuple(after.translate(op.values))
            return body._replace(definition=body.definition._replace(finish=finish))
        values = tuple(scope.translate(op.values))
        definition = definition._replace(values=values, time=op.time if op.state else None)
        return Body(scope, definition, [(value, TRUE) for value in op.values], [])

    def _reduction(self, scope: Scope, node: Expr, definition: Definition) -> Body:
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
        return Body(scope, definition, roots, [axis._bounds for axis in node._attr.axes])

    def _scatter(self, scope: Scope, op: Operation) -> Body:
        assert op.reducer is not None
        reducer = scope.reducer(op.reducer)
        loops = [scope.bind(axis) for axis in op.axes]
        (field,) = scope.fields
        write = op.outputs[0]._read(op.targets)
        indices = scope.translate(op.targets, as_indices=True)
        scope.terms[write] = ZERO
        targets, inside = scope.bounded(write, indices, field.domain)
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
        return Body(scope, definition, roots, [axis._bounds for axis in op.axes])


def _plain_result(value: Expr) -> Expr | None:
    """The reduction result that `value` is, apart from its final conversion."""
    if value._op is Op.POSITION or (value._op is Op.CAST and value.dtype in dtypes.HALVES):
        value = value._args[0]
    return value if value._op is Op.RESULT else None
