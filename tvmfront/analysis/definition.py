"""What one stage computes, in terms that are safe to evaluate anywhere in its domain."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from ..ast.laws import Laws
from ..ast.table import Op
from ..ast.tensor import Procedure, Tensor
from ..base import dtypes
from .algebra import Substitution, both, conjuncts
from .bounds import Range
from .term import TRUE, Term, Var, accesses, const, make

# What constants may grow by, when a stage's result is kept in their place.
_SMALL_TABLE_BYTES = 64 << 10


class Span(NamedTuple):
    """`range(start, start + extent)`."""

    start: Term
    extent: Term

    @property
    def last(self) -> Term:
        return self.start + self.extent - 1

    def loop(self, name: str) -> Range:
        """A new variable that runs over it."""
        return Range(Var(name, (self.start.low, self.last.high)), *self)


class Field:
    """An array as the compiler sees it: an input, a constant, or one result of a stage."""

    def __init__(
        self, name: str, dtype: str, domain: Sequence[Span], tensor: Tensor | None = None
    ) -> None:
        self.name, self.dtype, self.domain, self.tensor = name, dtype, tuple(domain), tensor
        # Set on what a scan's step reads, so that the graph of stages has no cycle.
        self.earlier_values_of: Field | None = None

    @property
    def is_given_constant(self) -> bool:
        return self.tensor is not None and self.tensor._op.kind == "constant"

    def read(self, indices: Sequence[Term], mask: Term = TRUE) -> Term:
        """The element at `indices` where `mask` holds. Elsewhere no memory is touched.

        It is then 0, unless the stage is inlined, which may give any value.
        """
        return make(Op.READ, self.dtype, mask, *indices, attr=self)


class Site(NamedTuple):
    """A place in the user's program that can fail, for error messages."""

    text: str
    location: str


class Check(NamedTuple):
    """Raise, naming site number `site`, wherever `failed` holds."""

    site: Term
    failed: Term
    value: Term
    extent: Term

    def rewritten(self, rewrite: Callable[[Term], Term]) -> Check:
        return Check(*map(rewrite, self))


class Reducer(NamedTuple):
    name: str
    left: tuple[Var, ...]
    right: tuple[Var, ...]
    combined: tuple[Term, ...]
    identity: tuple[Term, ...]
    laws: Laws

    def combine(self, a: Sequence[Term], b: Sequence[Term]) -> list[Term]:
        operands = Substitution(dict(zip((*self.left, *self.right), (*a, *b), strict=True)))
        return [operands(term) for term in self.combined]


class Placement(NamedTuple):
    """Of a write: for each point of `ranges`, the part's element there goes to `targets`."""

    ranges: tuple[Range, ...]
    targets: tuple[Term, ...]
    # The checks that run once, and those that run at each point.
    before: tuple[Check, ...]
    within: tuple[Check, ...]


class Iteration(NamedTuple):
    """Of a run-time loop."""

    var: Var
    # The start and the stop, and the site of the check that they are within the limit on sizes.
    ends: tuple[Term, ...]
    site: Term
    before: tuple[Check, ...]
    # The body's results that are sizes to its later stages.
    measures: tuple[tuple[Field, Var], ...]


class ProcedureCall(NamedTuple):
    procedure: Procedure
    # Of a thread kernel: from here on, there is a site for each dimension of each access.
    first_site: int
    detail: Placement | Iteration | None = None


class Definition(NamedTuple):
    """One of five things.

    A plain stage stores `values` at `axes`. A scan does too, and has a `time` dimension.
    A reduction combines `values` over `reduced`, then stores `finish`, a function of
    `reducer.left`. A scatter combines `values` into the elements at `targets`.
    A call's `values` are its procedure's arrays, as reads with no indices, and then its values,
    and then reads of whatever else must be stored before it runs.
    With no fields, a stage only runs its checks.
    """

    name: str
    location: str
    fields: tuple[Field, ...]
    axes: tuple[Range, ...]
    values: tuple[Term, ...]
    checks: tuple[Check, ...] = ()
    reduced: tuple[Range, ...] = ()
    reducer: Reducer | None = None
    finish: tuple[Term, ...] = ()
    # A term does not count where this is false.
    condition: Term = TRUE
    # Where one of these is false, the term must not even be evaluated.
    limits: tuple[Term, ...] = ()
    targets: tuple[Term, ...] | None = None
    time: int | None = None
    # Of a scan: the dimensions in which a step reads positions other than its own.
    coupled: frozenset[int] = frozenset()
    # The stage in whose body this one was written.
    owner: Field | None = None
    call: ProcedureCall | None = None

    def body(self) -> list[Term]:
        """What is evaluated in the innermost loop."""
        of_checks = [term for c in self.checks for term in (c.failed, c.value, c.extent)]
        return [*self.values, self.condition, *(self.targets or ()), *of_checks]

    def terms(self) -> list[Term]:
        bounds = [bound for each in self.reduced for bound in (each.start, each.extent)]
        return [*self.body(), *self.limits, *bounds, *(x for x in self.finish if x.reads)]

    def inputs(self) -> list[Field]:
        return list({read.attr: None for read in accesses(self.terms())})

    def factors(self) -> tuple[Term, ...]:
        """Of a sum of products in float32, both factors, as they were before any widening."""
        if self.reducer is None or self.reducer.identity != (const(0, "float32"),):
            return ()
        (total,), product = self.reducer.combined, unwidened(self.values[0])
        adds = total.op is Op.ADD and {*total.args} == {*self.reducer.left, *self.reducer.right}
        return tuple(map(unwidened, product.args)) if adds and product.op is Op.MULTIPLY else ()

    @property
    def placement(self) -> Placement:
        """Of a write."""
        assert self.call and isinstance(self.call.detail, Placement)
        return self.call.detail

    def overwrites(self) -> list[tuple[Field, Field]]:
        """Of a write or a loop: each result, with the array that it starts from."""
        count = len(self.call.procedure.overwritten) if self.call else 0
        return [(self.fields[n], self.values[n].attr) for n in range(count)]

    def is_constant(self, constants: Container[Field]) -> bool:
        """Whether it can be computed once, from `constants` alone, and is small enough to keep."""
        if self.call or self.checks or not self.fields:
            return False
        read = [field for field in self.inputs() if not field.earlier_values_of]
        if not all(field in constants for field in read):
            return False
        extents = [bound for field in self.fields for span in field.domain for bound in span]
        terms = (*self.terms(), *extents, *(bound for each in self.axes for bound in each[1:]))
        if self.reducer:
            terms += (*self.reducer.combined, *self.reducer.identity)
        if any(var.is_outermost for term in terms for var in term.free):
            return False
        # Some dot-product instructions take 8-bit weights only as 16-bit terms.
        allowed = sum(_bytes(x) * (2 if x.dtype in ("int8", "uint8") else 1) for x in read)
        return sum(map(_bytes, self.fields)) <= allowed + _SMALL_TABLE_BYTES

    def rewritten(self, rewrite: Callable[[Term], Term]) -> Definition:
        return self._replace(
            values=tuple(map(rewrite, self.values)),
            checks=tuple(check.rewritten(rewrite) for check in self.checks),
            reduced=tuple(Range(r.var, rewrite(r.start), rewrite(r.extent)) for r in self.reduced),
            finish=tuple(map(rewrite, self.finish)),
            condition=rewrite(self.condition),
            limits=tuple(map(rewrite, self.limits)),
            targets=None if self.targets is None else tuple(map(rewrite, self.targets)),
        )

    def with_limits_from_condition(self) -> Definition:
        """Moves the tests of indices alone to `limits`, where they can shorten loops."""
        if self.checks:  # They must still run where the condition fails.
            return self
        parts = conjuncts(self.condition)
        limits = [part for part in parts if part.op is Op.NONNEG and not part.reads]
        rest = both(*(part for part in parts if part not in limits))
        return self._replace(limits=(*self.limits, *limits), condition=rest)


def unwidened(term: Term) -> Term:
    """The float16 or bfloat16 that a float32 was made from, or else the term itself."""
    widens = term.op is Op.CAST and term.dtype == "float32" and term.args[0].dtype in dtypes.HALVES
    return term.args[0] if widens else term


def _bytes(field: Field) -> int:
    return math.prod(span.extent.high for span in field.domain) * dtypes.itemsize(field.dtype)
