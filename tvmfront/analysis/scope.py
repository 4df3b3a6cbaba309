"""Translates one body, such as a stage's or a reduction's, from expressions to terms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from ..ast.expr import Expr, Variable
from ..ast.reductions import Combiner
from ..ast.table import COMPARISONS, NOWHERE, Op
from ..ast.tensor import Operation, Tensor
from ..base import dtypes
from ..base.graph import postorder
from . import algebra
from .algebra import below, both, either, negate, nonneg, select
from .bounds import Range, relax, without_reads
from .definition import Field, Reducer, Span
from .facts import Facts
from .indices import ARITHMETIC_AND_CLAMPS, Indices
from .term import BORDERS, FALSE, TRUE, ZERO, Term, Var, const, make


class Unproved(NamedTuple):
    """A value that could not be proved `inside` its range. `extent` is -1 if it is no index."""

    subject: str
    problem: str
    value: Term
    extent: Term
    inside: Term


class Context(Protocol):
    """What the scopes of one program share."""

    facts: Facts
    indices: Indices
    ranges: dict[Var, Range]
    sources: dict[Var, Variable]

    def value(self, variable: Variable) -> Term: ...
    def field(self, tensor: Tensor) -> Field: ...
    def inner(self, parent: Scope, source: Expr | Operation) -> Scope: ...


class Scope:
    """A body, the loops it runs in, and what was found while translating it.

    Every read that is not provably in bounds is masked by its own bounds test. So a term is safe
    to evaluate whatever guards it, and guards matter only for deciding what is an error.
    """

    def __init__(self, context: Context, outer: dict[Variable, Var]) -> None:
        self._context = context
        self.variables = dict(outer)
        self.captured = [Range(var, *self._box(var)) for var in dict.fromkeys(outer.values())]
        self.own: list[Range] = []
        # Most bodies need no proof, so these loops join the facts only when those are asked for.
        self._facts, self._entered = context.facts, tuple(self.captured)
        self.fields: tuple[Field, ...] = ()
        self.terms: dict[Expr, Term] = {}
        self.unproved: dict[Expr, list[Unproved]] = {}
        self.wild_bounds: list[Unproved] = []
        self.children: dict[Expr, Scope] = {}

    @property
    def facts(self) -> Facts:
        for each in self._entered:
            self._facts = self._facts.looping(each.var, each.extent, each.start)
        self._entered = ()
        return self._facts

    @facts.setter
    def facts(self, facts: Facts) -> None:
        self._facts, self._entered = facts, ()

    def _box(self, var: Var) -> Span:
        """A fixed span that covers `var`, even if its range depends on other loops."""
        ranges = enclosing_ranges([var], self._context.ranges)
        ends = []
        for upper, fallback in ((False, var.low), (True, var.high)):
            end = relax(var, ranges, upper)
            end = end and without_reads(end, upper)
            ends.append(end or const(fallback))
        return Span(ends[0], ends[1] - ends[0] + 1)

    def bind(self, axis: Variable) -> Range:
        """Enters the loop over `axis`."""
        start, stop = self._exact_bounds(axis, *self.translate(axis._bounds, True))
        var = Var(axis.name, (start.low, stop.high - 1))
        self._context.indices.declare_loop(var, start, stop)
        self._context.sources[var] = axis
        extent = stop if start is ZERO else stop - start
        each = self._context.ranges[var] = Range(var, start, extent)
        self.variables[axis] = var
        self.own.append(each)
        self._entered += (each,)
        # What was translated before this loop may not rely on it; what follows may.
        self.terms = {node: term for node, term in self.terms.items() if axis not in node._free}
        return each

    def exact(self, indices: Sequence[Term]) -> list[Term]:
        return [self._context.indices.saturated(index) for index in indices]

    def _exact_bounds(self, axis: Variable, low: Term, high: Term) -> tuple[Term, Term]:
        """Bounds that may be anywhere in int64 are clamped, and it is an error if that matters."""
        start, stop = self.exact([low, high])
        for given, clamped in (low, start), (high, stop):
            if clamped is not given:
                subject, problem = f"a bound of {axis.name}", "is beyond the limit of 2**60"
                fits = make(Op.EQUAL, "bool", given, clamped)
                self.wild_bounds.append(Unproved(subject, problem, given, const(-1), fits))
        if start is not low and stop is not high:  # The check needs an iteration to run in.
            runs = make(Op.LESS, "bool", low, high)
            stop = select(runs, algebra.greatest(stop, start + 1), start)
        return start, stop

    def reducer(self, combiner: Combiner) -> Reducer:
        scope = Scope(self._context, {})
        for operand in (*combiner.left, *combiner.right):
            scope.variables[operand] = Var(operand.name, dtype=operand.dtype)
        left = tuple(scope.variables[operand] for operand in combiner.left)
        right = tuple(scope.variables[operand] for operand in combiner.right)
        combined, identity = scope.translate(combiner.combined), scope.translate(combiner.identity)
        return Reducer(combiner.name, left, right, tuple(combined), tuple(identity), combiner.laws)

    def translate(self, roots: Sequence[Expr], as_indices: bool = False) -> list[Term]:
        if not any(root._args for root in roots):  # As most shapes and bounds are.
            nodes = roots
        else:
            nodes = postorder(roots, lambda x: () if x in self.terms else local_operands(x))
        indexing = set(roots if as_indices else ())
        for node in reversed(nodes):
            if node in indexing or node._op is Op.READ or node._op in COMPARISONS:
                indexing.update(arg for arg in local_operands(node) if arg._dtype == "int64")
        for node in nodes:
            if node not in self.terms:
                args = [self.terms[arg] for arg in local_operands(node)]
                self.terms[node] = self._node(node, args, node in indexing)
        return [self.terms[root] for root in roots]

    def _node(self, node: Expr, args: list[Term], indexing: bool) -> Term:
        op, dtype, indices = node._op, node.dtype, self._context.indices
        if isinstance(node, Variable):
            return self.variables.get(node) or self._context.value(node)
        if op is Op.CONST:
            return const(node._attr, dtype)
        if op is Op.READ:
            return self._read(node, args)
        if op is Op.RESULT:
            child = self.children[node] = self._context.inner(self, node._args[0])
            return child.fields[node._attr].read([each.var for each in child.captured])  # type: ignore[no-any-return]
        if op is Op.CAST:
            return algebra.cast(args[0], dtype)
        if op is Op.WHERE:
            return select(*args)
        if op is Op.POSITION:
            return select(make(Op.EQUAL, "bool", args[0], const(NOWHERE)), const(-1), args[0])
        if op is Op.EDGE:
            return algebra.greatest(algebra.least(indices.saturated(args[0]), args[1] - 1), 0)
        if op in BORDERS:
            return algebra.border(op, *args)
        if op in COMPARISONS:
            return self._compare(op, *args)
        if dtype == "bool":
            return _logic(op, args)
        if dtype == "int64" and op in ARITHMETIC_AND_CLAMPS:
            return indices.apply(op, args, indexing) or make(op, dtype, *args)
        if op is Op.ABSOLUTE and dtypes.is_integer(dtype) and args[0].low >= 0:
            return args[0]
        return make(op, dtype, *args)

    def _compare(self, op: Op, a: Term, b: Term) -> Term:
        if a.dtype == "bool":
            a, b = algebra.cast(a, "uint8"), algebra.cast(b, "uint8")
        if a.dtype != "int64" or not any(map(self._context.indices.is_moderate, (a, b))):
            return make(op, "bool", a, b)
        a, b = self.exact([a, b])
        if op is Op.EQUAL:
            return both(nonneg(a - b), nonneg(b - a))
        if op is Op.NOT_EQUAL:
            return either(below(a, b), below(b, a))
        return below(a, b) if op is Op.LESS else nonneg(b - a)

    def _read(self, node: Expr, indices: list[Term]) -> Term:
        tensor: Tensor = node._attr
        op = tensor._op
        leading: list[Term] = []
        if op.kind == "compute" and op.captured:
            child = self.children[node] = self._context.inner(self, op)
            field = child.fields[tensor._position]
            leading = [each.var for each in child.captured]
        else:
            field = self._context.field(tensor)
        safe, mask = self.bounded(node, indices, field.domain[len(leading) :])
        if op.kind == "state":
            is_earlier = below(safe[op.time], self.variables[op.captured[0]])
            mask = both(mask, self.facts.simplify(is_earlier))
        return field.read([*leading, *safe], mask) if mask is not FALSE else const(0, node.dtype)

    def bounded(
        self, node: Expr, indices: Sequence[Term], domain: Sequence[Span]
    ) -> tuple[list[Term], Term]:
        """Exact indices for an access, and the condition under which they are in bounds."""
        safe, loops = self.exact(indices), (*self.captured, *self.own)
        unproved = self.unproved[node] = []
        for dim, (index, span) in enumerate(zip(safe, domain, strict=True)):
            if (index, ZERO, span.extent) in loops:
                continue
            if index.op in BORDERS and index.args[1] is span.extent:
                inside = below(0, span.extent)
            else:
                inside = both(nonneg(index), below(index, span.extent))
            if inside is not TRUE and (inside := self.facts.simplify(inside)) is not TRUE:
                told, extent = (str(node), f"is out of bounds in dimension {dim}"), span.extent
                if node._op is Op.READ and node._attr._op.counts_faults:
                    told, extent = (node._attr.name, "must be 0"), const(-1)
                unproved.append(Unproved(*told, indices[dim], extent, inside))
        return safe, both(*(access.inside for access in unproved))

    def guards(self, roots: Iterable[tuple[Expr, Term]]) -> dict[Expr, Term]:
        """For each node under `roots`, the condition under which its value is used."""
        guards: dict[Expr, Term] = {}

        def use(node: Expr, guard: Term) -> None:
            guards[node] = union_of_guards(guards.get(node, FALSE), guard)

        for root, guard in roots:
            use(root, guard)
        for node in reversed(postorder(list(guards), local_operands)):
            guard, operands = guards[node], local_operands(node)
            narrowed = [guard] * len(operands)
            if node._op is Op.WHERE:
                test = self.terms[operands[0]]
                narrowed[1:] = both(guard, test), both(guard, negate(test))
            for arg, its_guard in zip(operands, narrowed, strict=True):
                use(arg, its_guard)
        return guards


def union_of_guards(a: Term, b: Term) -> Term:
    """`a or b`, with what they share kept outside, where it can serve as a fact."""
    if a is b or a.op is Op.CONST or b.op is Op.CONST:
        return either(a, b)
    left, right = algebra.conjuncts(a), algebra.conjuncts(b)
    shared = set(left).intersection(right)
    x, y = (both(*(part for part in side if part not in shared)) for side in (left, right))
    rest = TRUE if x is negate(y) else either(x, y)
    return both(*(part for part in left if part in shared), rest)


def local_operands(node: Expr) -> Sequence[Expr]:
    """The operands that belong to the same scope as `node`."""
    if node._op is Op.READ:
        return node._args[: node._attr.ndim]
    return () if node._op is Op.RESULT else node._args


def enclosing_ranges(variables: Iterable[Var], ranges: dict[Var, Range]) -> list[Range]:
    """The ranges of the loop variables given and of those they depend on, outermost first."""

    def loops_among(found: Iterable[Var]) -> list[Var]:
        return sorted((var for var in found if var in ranges), key=lambda var: var.order)

    def needed(var: Var) -> list[Var]:
        return loops_among(ranges[var].start.free | ranges[var].extent.free)

    return [ranges[var] for var in loops_among(postorder(loops_among(variables), needed))]


def _logic(op: Op, args: list[Term]) -> Term:
    """Arithmetic on bools, as NumPy defines it."""
    if op in (Op.BITWISE_AND, Op.MULTIPLY, Op.MINIMUM):
        return both(*args)
    if op in (Op.BITWISE_OR, Op.ADD, Op.MAXIMUM):
        return either(*args)
    if op is Op.INVERT:
        return negate(args[0])
    return args[0] if op is Op.ABSOLUTE else make(op, "bool", *args)
