"""Reasoning about dynamic dimensions, and what a translation assumes where that is not enough.

While a graph is translated, `Assumptions` stands where `tv.jit`'s trace does. So whole-tensor
operations ask it whether two dimensions match, and Python's `if` and `int` work on sizes.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tvmfront as tv

from ...analysis import algebra
from ...analysis.facts import Facts
from ...analysis.term import ONE, ZERO, Term, Var, linear, order_of
from ...ast import tracer
from ...ast.expr import Expr, as_expr, subexpressions
from ...ast.meaning import value_at
from ...ast.table import COMPARISONS, Op
from ...base.errors import DefinitionError
from ...ops.shapes import Dim, term_of

_OF_TERMS: dict[Op, Callable[..., Any]] = {
    Op.PRODUCT: Expr.__mul__,
    Op.QUOTIENT: lambda a, b: a // b,
    Op.MODULO: lambda a, b: a % b,
    Op.LEAST: tv.minimum,
    Op.GREATEST: tv.maximum,
}


class NeedsValues(DefinitionError):
    """The graph's form depends on inputs or sizes that only a call can give."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(f"it needs the value of {', '.join(names)}")
        self.names = names


def _sizes_of(expr: Expr) -> list[str] | None:
    """None if it uses more than sizes."""
    leaves = [x for x in subexpressions([expr]) if not x._args or x._op is Op.READ]
    if any(x._op not in (Op.SIZE, Op.CONST) for x in leaves):
        return None
    return [x._attr for x in leaves if x._op is Op.SIZE]


class Assumptions:
    """`example` has a call's sizes, which decide what cannot be proved. Without it, guesses do."""

    def __init__(self, names: Sequence[str], example: Mapping[str, int] | None) -> None:
        self._places = {name: names.index(name) for name in names}
        self._example, self._facts = example, Facts()
        # The translation is right wherever all of these hold.
        self.conditions: list[Expr] = []
        self._nonzero: set[Term] = set()
        self._expressions: dict[Term, Dim] = {}
        self._solved: dict[Var, Term] = {}
        self._large = collections.defaultdict[str, int](itertools.count(128, 64).__next__)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = tracer.active.set(self)
        try:
            yield
        finally:
            tracer.active.reset(token)

    def solutions(self) -> dict[str, Dim]:
        """The sizes that have turned out to follow from the others."""
        return {size.name: self._expression(term) for size, term in self._solved.items()}

    def normal(self, dim: Dim) -> Dim:
        """An int, or one object for equal dimensions."""
        if isinstance(dim, int):
            return dim
        if dim._op in (Op.FLOOR_DIVIDE, Op.REMAINDER):
            exact = _divided(*map(self._term, dim._args))
            if exact is not None and self.holds(dim._args[1] != 0, usually=True):
                return self._expression(exact) if dim._op is Op.FLOOR_DIVIDE else 0
        return self._expression(self._term(dim))

    def _term(self, dim: Dim) -> Term:
        for node in subexpressions([as_expr(dim)]):
            if node._dtype == "int64" and (term := term_of(node)).op is Op.VAR:
                self._expressions.setdefault(term, node)
        return term_of(dim)

    def _expression(self, term: Term) -> Dim:
        if term.op is Op.CONST:
            return term.attr
        if term not in self._expressions:
            self._expressions[term] = self._written_out(term)
        return self._expressions[term]

    def _written_out(self, term: Term) -> Dim:
        """Operands are sorted, since the order of terms depends on what the process did before."""
        if term.op is Op.SUM:
            coefficients, constant = linear(term)
            parts = sorted(((self._expression(x), k) for x, k in coefficients.items()), key=str)
            total = functools.reduce(Expr.__add__, (x if k == 1 else x * k for x, k in parts))
            return total + constant if constant else total
        if term.op is Op.QUOTIENT and term.args[1].op is Op.CONST:
            # Strided layers give (n // 2 + 1) // 2, which exporters write as (n + 2) // 4.
            coefficients, constant = linear(term.args[0])
            (inner, k), *others = coefficients.items()
            if k == 1 and not others and inner.op is Op.QUOTIENT and inner.args[1].op is Op.CONST:
                total, divisor = (
                    inner.args[0] + inner.args[1] * constant,
                    inner.args[1] * term.args[1],
                )
                return self._expression(algebra.quotient(total, divisor))
        operands = list(map(self._expression, term.args))
        if term.op not in (Op.QUOTIENT, Op.MODULO):
            operands.sort(key=str)
        return functools.reduce(_OF_TERMS[term.op], operands)

    def proved(self, test: Expr) -> bool | None:
        """The outcome of a comparison, if it is the same at all sizes that are still allowed."""
        gap, nonneg = self._gap(test), self._facts.nonneg
        if gap is None:
            return None
        if test._op in (Op.LESS, Op.LESS_EQUAL):
            return True if nonneg(gap) else False if nonneg(-1 - gap) else None
        if nonneg(gap) and nonneg(-gap):
            return test._op is Op.EQUAL
        differ = self._nonzero.issuperset(_factors(gap)) or nonneg(gap - 1) or nonneg(-1 - gap)
        return test._op is Op.NOT_EQUAL if differ else None

    def _gap(self, test: Expr) -> Term | None:
        """For a comparison of integers, what is 0 where it only just holds."""
        if test._op not in COMPARISONS or test._args[0]._dtype != "int64":
            return None
        return self._term(test._args[1]) - self._term(test._args[0]) - int(test._op is Op.LESS)

    def _outcome(self, test: Expr, usually: bool | None) -> bool:
        if self._example is None and usually is not None:
            return usually
        return bool(value_at(test, self._large if self._example is None else self._example))

    def holds(self, test: Expr | bool, usually: bool | None = None) -> bool:
        """With no example and no `usually`, it guesses that sizes are large and different."""
        if not isinstance(test, Expr):
            return bool(test)
        if (outcome := self.proved(test)) is not None:
            return outcome
        outcome = self._outcome(test, usually)
        self.conditions.append(test if outcome else ~test)
        if (gap := self._gap(test)) is None:
            return outcome
        if test._op in (Op.LESS, Op.LESS_EQUAL):
            self._facts = self._facts.assuming(algebra.nonneg(gap if outcome else -1 - gap))
        elif test._op is (Op.EQUAL if outcome else Op.NOT_EQUAL):
            self._facts = self._facts.assuming(algebra.nonneg(gap), algebra.nonneg(-gap))
        else:
            self._nonzero.update(_factors(gap))
        return outcome

    def equate(self, a: object, b: object) -> bool:
        test = as_expr(a) == as_expr(b)
        if self.proved(test) is None and not self._outcome(test, True):
            return False
        if equal := self.holds(test, usually=True):
            self._solve(algebra.substitute(self._term(b) - self._term(a), self._solved))
        return equal

    def _solve(self, zero: Term) -> None:
        """For the latest size that is never negative when it is written with the others."""
        found = [(x, k) for x, k in linear(zero)[0].items() if isinstance(x, Var)]
        for size, k in sorted(found, key=lambda each: -self._places.get(each[0].name, 0)):
            if abs(k) == 1 and (rest := size - zero * k).low >= 0:
                only_sizes = all(self._expressions[x]._op is Op.SIZE for x in zero.free)
                if only_sizes and size not in rest.free:
                    replaced = algebra.Substitution({size: rest})
                    self._solved = {x: replaced(y) for x, y in self._solved.items()} | {size: rest}
                    return

    def peek(self, value: object) -> Any:
        names = _sizes_of(expr := as_expr(value))
        if names is None or (names and self._example is None):
            return None
        return value_at(expr, self._example or {})

    def look(self, value: object) -> Any:
        if (names := _sizes_of(expr := as_expr(value))) is None:
            return None
        if names and expr.dtype == "bool":
            return self.holds(expr)
        if (number := self.peek(expr)) is None:
            raise NeedsValues(names)
        for size in map(tv.size, names):
            self.equate(size, self.peek(size))
        return number

    def as_in_python(self, op: Op, operands: Sequence[object], make: Callable[[], Any]) -> Any:
        return make()

    def require_fit(self, value: object, dtype: str) -> None:
        """A graph's integers wrap."""

    def require_use(self, tensors: Sequence[Any], complaint: str) -> None:
        """A model may leave results unused."""

    def as_sizes(self, value: Any) -> Any:
        return value

    def handle(self, value: Any) -> Any:
        return value


def current() -> Assumptions:
    found = tracer.active.get()
    assert isinstance(found, Assumptions)
    return found


def normal(dim: Dim) -> Dim:
    return current().normal(dim)


def usually(test: Expr | bool) -> bool:
    return current().holds(test, usually=True)


def same(a: Dim, b: Dim) -> bool:
    return bool(a == b) if isinstance(a, int) and isinstance(b, int) else current().equate(a, b)


def product(dims: Sequence[Dim]) -> Dim:
    return normal(math.prod(dims))


def _factors(term: Term) -> Sequence[Term]:
    """It is 0 just where one of these is."""
    atoms, constant = linear(term)
    if constant or len(atoms) != 1:
        return term, -term
    (atom,) = atoms
    return atom.args if atom.op is Op.PRODUCT else [atom]


def _divided(total: Term, divisor: Term) -> Term | None:
    """Long division of polynomials; None if it leaves a remainder."""

    def leading(term: Term) -> tuple[collections.Counter[Term], int]:
        atoms, constant = linear(term)
        monomials = [(x.args if x.op is Op.PRODUCT else (x,), k) for x, k in atoms.items()]
        factors, k = max(
            [*monomials, ((), constant)], key=lambda x: (len(x[0]), sorted(map(order_of, x[0])))
        )
        return collections.Counter(factors), k

    (factors, k), result = leading(divisor), ZERO
    for _ in range(64):
        if total is ZERO:
            return result
        own, multiple = leading(total)
        if not k or multiple % k or factors - own:
            break
        step = algebra.product([ONE * (multiple // k), *(own - factors).elements()])
        total, result = total - step * divisor, result + step
    return None
