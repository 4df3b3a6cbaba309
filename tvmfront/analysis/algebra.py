"""Constructors that keep indices and conditions in normal form, and rewriting through them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from ..ast.table import Op
from ..base import dtypes, limits
from .term import (
    BORDERS,
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Term,
    Var,
    combination,
    const,
    from_linear,
    linear,
    make,
    order_of,
)

_MOST_ALTERNATIVES = 8


def index(value: Term | int) -> Term:
    return value if isinstance(value, Term) else const(value)


def product(values: Iterable[Term]) -> Term:
    return functools.reduce(Term.__mul__, values, ONE)


def _divide_out(x: Term, d: int) -> tuple[Term, Term]:
    """`(whole, rest)` with `x = whole * d + rest`, moving all that plainly divides to `whole`."""
    coefficients, constant = linear(x)
    whole = {atom: k // d for atom, k in coefficients.items() if k % d == 0}
    rest = {atom: k for atom, k in coefficients.items() if k % d}
    return from_linear(whole, constant // d), from_linear(rest, constant % d)


def _coarser(x: Term, d: int) -> tuple[int, Term, Term] | None:
    """`(g, whole, rest)` with `x = whole * g + rest` and `0 <= rest < g`, for a factor g of d."""
    for g in sorted({math.gcd(k, d) for k in linear(x)[0].values()} - {1}, reverse=True):
        whole, rest = _divide_out(x, g)
        if rest.low >= 0 and rest.high < g:
            return g, whole, rest
    return None


def quotient(x: Term, divisor: Term | int) -> Term:
    """`x // divisor` for a divisor that is not negative; 0 when it is 0."""
    d = index(divisor)
    if x is ZERO or d is ZERO:
        return ZERO
    if d.op is not Op.CONST:
        return make(Op.QUOTIENT, "int64", x, d)
    n: int = d.attr
    whole, rest = _divide_out(x, n)
    if rest.low // n == rest.high // n:
        return whole + rest.low // n
    if split := _coarser(rest, n):
        return whole + quotient(split[1], n // split[0])
    if rest.op is Op.QUOTIENT and rest.args[1].op is Op.CONST:
        return whole + quotient(rest.args[0], rest.args[1].attr * n)
    return whole + make(Op.QUOTIENT, "int64", rest, d)


def modulo(x: Term, divisor: Term | int) -> Term:
    """`x % divisor` for a divisor that is not negative; 0 when it is 0."""
    d = index(divisor)
    if x is ZERO or d is ZERO:
        return ZERO
    if d.op is not Op.CONST:
        return make(Op.MODULO, "int64", x, d)
    n: int = d.attr
    rest = _divide_out(x, n)[1]
    if rest.low // n == rest.high // n:
        return rest - rest.low // n * n
    if split := _coarser(rest, n):
        return modulo(split[1], n // split[0]) * split[0] + split[2]
    return make(Op.MODULO, "int64", rest, d)


def ceil_quotient(x: Term, d: int) -> Term:
    return quotient(x + (d - 1), d)


def alternatives(value: Term, op: Op) -> list[Term]:
    """Terms whose least (or greatest, by `op`) is `value`."""
    for atom, k in linear(value)[0].items():
        if atom.op in (Op.LEAST, Op.GREATEST) and (atom.op == op) == (k > 0):
            return [combination(((1, value), (-k, atom), (k, arg))) for arg in atom.args]
    return [value]


def extreme(op: Op, values: Iterable[Term], never_above: Callable[[Term, Term], bool]) -> Term:
    """The least or greatest of `values`, less those that `never_above` shows cannot be it."""
    given = list(values)
    if len(given) == 1:
        return given[0]
    flat = [part for value in given for part in alternatives(value, op)]
    kept: list[Term] = []

    def covers(a: Term, b: Term) -> bool:
        return a is b or (never_above(a, b) if op is Op.LEAST else never_above(b, a))

    for value in sorted(flat if len(flat) <= _MOST_ALTERNATIVES else given, key=order_of):
        if not any(covers(other, value) for other in kept):
            kept = [other for other in kept if not covers(value, other)] + [value]
    if len(kept) == 1:
        return kept[0]
    # What they all share goes outside, where a vector's lanes can still be seen to be adjacent.
    shared = set.intersection(*(set(linear(value)[0].items()) for value in kept))
    outside = combination((k, atom) for atom, k in shared if atom.op is Op.VAR and atom.order[0])
    return make(op, "int64", *sorted((value - outside for value in kept), key=order_of)) + outside


def _past_every_index(constant: int) -> bool:
    """A bound on a product of sizes may not fit in 64 bits, so it must not reach the code."""
    return constant > limits.MAX_INDEX


def _plainly_not_above(a: Term, b: Term) -> bool:
    if (a.free and _past_every_index(b.low)) or (b.free and _past_every_index(-a.high)):
        return True
    if a.high <= b.low or a.free.isdisjoint(b.free):
        return a.high <= b.low
    (gap, low), (minus, constant) = linear(b), linear(a)
    for atom, k in minus.items():
        gap[atom] = gap.get(atom, 0) - k
    return low - constant + sum(k * (x.low if k > 0 else x.high) for x, k in gap.items()) >= 0


def least(*values: Term | int) -> Term:
    return extreme(Op.LEAST, map(index, values), _plainly_not_above)


def greatest(*values: Term | int) -> Term:
    return extreme(Op.GREATEST, map(index, values), _plainly_not_above)


def border(mode: Op, x: Term, extent: Term) -> Term:
    """`x` folded into `range(extent)` as `np.pad` does."""
    return x if x.low >= 0 and x.high < extent.low else make(mode, "int64", x, extent)


def nonneg(x: Term) -> Term:
    """The condition `x >= 0`."""
    if x.low >= 0 or x.high < 0:
        return TRUE if x.low >= 0 else FALSE
    coefficients, constant = linear(x)
    if _past_every_index(abs(constant)):
        return TRUE if constant > 0 else FALSE
    g = math.gcd(*coefficients.values())
    if g > 1:
        return nonneg(from_linear({a: k // g for a, k in coefficients.items()}, constant // g))
    if len(coefficients) == 1:
        ((atom, k),) = coefficients.items()
        if atom.op is Op.QUOTIENT and atom.args[1].op is Op.CONST:
            inner, d = atom.args[0], atom.args[1].attr
            return nonneg(inner * k + (constant * d + (d - 1 if k < 0 else 0)))
    return make(Op.NONNEG, "bool", x)


def below(a: Term | int, b: Term | int) -> Term:
    """The condition `a < b`."""
    return nonneg(b - (a + 1) if isinstance(b, Term) else (b - 1) - index(a))


def negate(condition: Term) -> Term:
    if condition.op is Op.CONST:
        return FALSE if condition.attr else TRUE
    if condition.op is Op.NONNEG:
        return nonneg(-1 - condition.args[0])
    if condition.op is Op.INVERT:
        return condition.args[0]
    if condition.op in (Op.BITWISE_AND, Op.BITWISE_OR) and condition.order[1] < 16:
        if not condition.reads:  # De Morgan, so that an else branch has facts too.
            join = either if condition.op is Op.BITWISE_AND else both
            return join(*map(negate, condition.args))
    return make(Op.INVERT, "bool", condition)


def _join(op: Op, conditions: Sequence[Term], neutral: Term) -> Term:
    result = neutral
    for condition in conditions:
        if condition.op is Op.CONST and condition is not neutral:
            return condition
        if result is neutral:
            result = condition
        elif condition is not neutral and condition is not result:
            result = make(op, "bool", result, condition)
    return result


def both(*conditions: Term) -> Term:
    return _join(Op.BITWISE_AND, conditions, TRUE)


def either(*conditions: Term) -> Term:
    return _join(Op.BITWISE_OR, conditions, FALSE)


def conjuncts(condition: Term) -> list[Term]:
    found: dict[Term, None] = {}
    pending = [condition]
    while pending:
        term = pending.pop()
        if term not in found:
            found[term] = None
            pending += reversed(term.args) if term.op is Op.BITWISE_AND else ()
    return [term for term in found if term.op is not Op.BITWISE_AND and term is not TRUE]


def select(condition: Term, a: Term, b: Term) -> Term:
    if condition is TRUE or a is b:
        return a
    return b if condition is FALSE else make(Op.WHERE, a.dtype, condition, a, b)


def cast(value: Term, dtype: str) -> Term:
    if value.dtype == dtype:
        return value
    if value.op is Op.CONST and not dtypes.is_float(value.dtype):
        if dtype == "bool":
            return TRUE if value.attr else FALSE
        if dtypes.is_integer(dtype):
            return const(dtypes.wrap(value.attr, dtype), dtype)
    return make(Op.CAST, dtype, value)


def bits_as(value: Term, dtype: str) -> Term:
    return value if value.dtype == dtype else make(Op.BITS, dtype, value)


def rebuild(term: Term, args: Sequence[Term]) -> Term:
    """`term` with new operands, in normal form."""
    if tuple(args) == term.args:
        return term
    match term.op:
        case Op.SUM:
            return combination(zip(term.attr[0], args, strict=True), term.attr[1])
        case Op.PRODUCT:
            return product(args)
        case Op.QUOTIENT:
            return quotient(*args)
        case Op.MODULO:
            return modulo(*args)
        case Op.LEAST:
            return least(*args)
        case Op.GREATEST:
            return greatest(*args)
        case Op.NONNEG:
            return nonneg(args[0])
        case Op.WHERE:
            return select(*args)
        case Op.CAST if term.attr is None:
            return cast(args[0], term.dtype)
        case Op.BITWISE_AND if term.dtype == "bool":
            return both(*args)
        case Op.BITWISE_OR if term.dtype == "bool":
            return either(*args)
        case Op.INVERT if term.dtype == "bool":
            return negate(args[0])
        case Op.READ | Op.LOAD if args[0] is FALSE:
            return const(0, term.dtype)
        case mode if mode in BORDERS:
            return border(mode, *args)
    return make(term.op, term.dtype, *args, attr=term.attr)


class Rewriter:
    """Applies `rule` to every `affected` subterm, operands first, and remembers the results."""

    def __init__(self, rule: Callable[[Term], Term], affected: Callable[[Term], bool]) -> None:
        self._rule, self._affected = rule, affected
        self._done: dict[Term, Term] = {}

    def __call__(self, root: Term) -> Term:
        done, affected = self._done, self._affected
        pending = [root]
        while pending:
            term = pending[-1]
            if term in done:
                pending.pop()
            elif not affected(term):
                done[pending.pop()] = term
            else:
                args, waiting = [], len(pending)
                for arg in term.args:
                    if arg in done:
                        args.append(done[arg])
                    elif affected(arg):
                        pending.append(arg)
                    else:
                        args.append(arg)
                if len(pending) == waiting:
                    done[pending.pop()] = self._finish(term, args)
        return done[root]

    def replace(self, old: Term, new: Term) -> None:
        self._done[old] = new

    def _finish(self, term: Term, args: list[Term]) -> Term:
        return self._rule(rebuild(term, args))


class Substitution(Rewriter):
    """Replaces variables, all at once."""

    def __init__(self, values: Mapping[Var, Term]) -> None:
        replaced = frozenset(values)
        super().__init__(lambda term: term, lambda term: not replaced.isdisjoint(term.free))
        self._done.update(values.items())


class ReadRewriter(Rewriter):
    """Replaces each read by `rule(read)`, whose indices are already rewritten."""

    def __init__(self, rule: Callable[[Term], Term]) -> None:
        super().__init__(rule, lambda term: term.reads)

    def _finish(self, term: Term, args: list[Term]) -> Term:
        rebuilt = rebuild(term, args)
        return self._rule(rebuilt) if term.op == rebuilt.op in (Op.READ, Op.LOAD) else rebuilt


def substitute(term: Term, values: Mapping[Var, Term]) -> Term:
    return Substitution(values)(term)
