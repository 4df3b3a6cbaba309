"""What is known about indices at a point in the program, and what follows from it.

To prove `e >= 0`, take the innermost atom of `e`, replace it by one of its bounds, and go on.
That is Fourier-Motzkin elimination with a budget: sound, quick, and incomplete.

Most questions come again under other facts. Each answer is kept with the facts that were consulted
for it, and serves wherever those are the same, so it never depends on what was asked before.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

from ..ast.table import Op
from .algebra import Rewriter, alternatives, conjuncts, extreme, nonneg, product
from .term import BORDERS, CONDITIONAL, FALSE, TRUE, ZERO, Term, from_linear, linear, order_of

_STEPS_PER_PROOF = 300
_DEEPEST_PROOF = 60
_LARGEST_CONSTANT_BOUND = 1 << 20
_MOST_ANSWERS = 32

_Linear = tuple[dict[Term, int], int]
_Filed = dict[Term, tuple[Term, ...]]
_Answer = TypeVar("_Answer")


class Facts:
    """An immutable set of inequalities `e >= 0`, filed under their innermost atoms."""

    def __init__(self, by_atom: _Filed | None = None) -> None:
        self._by_atom = by_atom or {}
        self._simplifier: Rewriter | None = None

    def assuming(self, *conditions: Term) -> Facts:
        by_atom = dict(self._by_atom)
        for condition in conditions:
            for part in conjuncts(condition):
                if part.op is Op.NONNEG:
                    _file(by_atom, part.args[0], 3)
        return self if by_atom == self._by_atom else Facts(by_atom)

    def looping(self, var: Term, extent: Term, start: Term = ZERO) -> Facts:
        """The facts inside `for var in range(start, start + extent)`."""
        if start is ZERO and var.low >= 0 and extent.low > var.high:
            return self
        inside = nonneg(var - start), nonneg(start + extent - 1 - var)
        return self.assuming(*inside, nonneg(extent - 1))

    def nonneg(self, index: Term) -> bool:
        """Whether `index >= 0` can be proved."""
        if index.low >= 0 or index.high < 0:
            return index.low >= 0
        return self._answer(_Prover.nonneg, index)

    def holds(self, condition: Term) -> bool:
        return self.simplify(condition) is TRUE

    def simplify(self, term: Term) -> Term:
        """`term` without the clamps and tests that cannot matter here."""
        if self._simplifier is None:
            self._simplifier = Rewriter(self._simplify_top, lambda term: term.conditional)
        return self._simplifier(term)

    def constant_bound(self, index: Term) -> int | None:
        """The smallest constant, not below 0, that `index` provably never exceeds."""
        if index.op is Op.CONST:
            return max(index.high, 0)
        high = min(index.high, _LARGEST_CONSTANT_BOUND)
        if not self.nonneg(high - index):
            return None
        if high > 0 and not self.nonneg(high - 1 - index):
            return high
        low, step = 0, 1
        while low < high:
            middle = min(low + step, (low + high) // 2)
            if self.nonneg(middle - index):
                high = middle
            else:
                low, step = middle + 1, step * 4
        return max(high, 0)

    def _simplify_top(self, term: Term) -> Term:
        return self._answer(_Prover.simplified, term) if term.op in CONDITIONAL else term

    def _answer(self, question: Callable[[_Prover, Term], _Answer], term: Term) -> _Answer:
        # A sum may have been made only to ask this, but its innermost atom lasts.
        keeper = term.args[-1] if term.op is Op.SUM else term
        if keeper.answers is None:
            keeper.answers = {}
        answer: _Answer
        answers = keeper.answers.setdefault((question, term), [])
        for atoms, facts, answer in reversed(answers):
            if [*map(self._by_atom.get, atoms)] == facts:
                return answer
        prover = _Prover(self._by_atom)
        answer, atoms = question(prover, term), tuple(prover.consulted)
        answers.append((atoms, [*map(self._by_atom.get, atoms)], answer))
        del answers[:-_MOST_ANSWERS]
        return answer


def _file(by_atom: _Filed, fact: Term, expansions: int) -> None:
    if fact.op is Op.CONST:
        return
    lead = fact.args[-1] if fact.op is Op.SUM else fact
    known = by_atom.get(lead, ())
    if fact not in known:
        by_atom[lead] = (fact, *known)
    if lead.op is Op.PRODUCT and fact is lead - 1 and all(x.low >= 0 for x in lead.args):
        for factor in lead.args:  # So a position in a flattened array can be divided by them.
            _file(by_atom, factor - 1, 0)
    if expansions and lead.op in (Op.LEAST, Op.GREATEST):
        parts = alternatives(fact, Op.LEAST)
        # If a slice has `max(0, n - 2)` elements and is not empty, it has `n - 2`.
        possible = [x for x in alternatives(fact, Op.GREATEST) if x.high >= 0]
        for part in (
            parts if len(parts) > 1 else possible * (len(possible) == 1 and fact not in possible)
        ):
            condition = nonneg(part)
            if condition.op is Op.NONNEG:
                _file(by_atom, condition.args[0], expansions - 1)


def _mix(a: int, x: _Linear, b: int, y: _Linear) -> _Linear:
    """`a * x + b * y`."""
    total = x[0].copy() if a == 1 else {atom: a * k for atom, k in x[0].items()}
    for atom, k in y[0].items():
        if value := total.get(atom, 0) + b * k:
            total[atom] = value
        else:
            total.pop(atom, None)
    return total, a * x[1] + b * y[1]


class _Prover:
    """Answers one question, and notes the atoms whose facts it consulted."""

    def __init__(self, by_atom: _Filed) -> None:
        self._by_atom = by_atom
        self.consulted: set[Term] = set()
        self._failed: set[object] = set()

    def nonneg(self, index: Term) -> bool:
        return self._proves(linear(index))

    def simplified(self, term: Term) -> Term:
        op, args = term.op, term.args
        if op is Op.NONNEG:
            if self.nonneg(args[0]):
                return TRUE
            return FALSE if self._proves(_mix(-1, linear(args[0]), -1, ({}, 1))) else term
        if op in (Op.LEAST, Op.GREATEST):
            return extreme(op, args, lambda a, b: self._proves(_mix(1, linear(b), -1, linear(a))))
        if self.nonneg(args[1] - 1 - args[0]) and self.nonneg(args[0]):
            return ZERO if op is Op.QUOTIENT else args[0]
        return term

    def _proves(self, goal: _Linear) -> bool:
        self._steps = _STEPS_PER_PROOF
        self._failed.clear()
        return self.shows(goal)

    def _facts_about(self, atom: Term) -> tuple[Term, ...]:
        self.consulted.add(atom)
        return self._by_atom.get(atom, ())

    def shows(self, goal: _Linear, depth: int = 0) -> bool:
        coefficients, constant = goal
        low = high = constant
        for atom, k in coefficients.items():
            low += k * (atom.low if k > 0 else atom.high)
            high += k * (atom.high if k > 0 else atom.low)
        self._steps -= 1
        if low >= 0 or high < 0 or self._steps < 0 or depth > _DEEPEST_PROOF:
            return low >= 0
        if (g := math.gcd(*coefficients.values())) > 1:
            goal = {atom: k // g for atom, k in coefficients.items()}, constant // g
        key = frozenset(goal[0].items()), goal[1]
        if key in self._failed:  # Different routes often reach the same goal.
            return False
        # Splitting into cases that must all hold loses nothing, so it comes before any choice.
        splits = [
            a for a, k in coefficients.items() if a.op is (Op.LEAST if k > 0 else Op.GREATEST)
        ]
        lead = max(splits or coefficients, key=order_of)
        for parts in self._ways(goal, lead, depth + 1):
            for part in parts:
                if not self.shows(part, depth + 1):
                    break
            else:
                return True
        self._failed.add(key)
        return False

    def _ways(self, goal: _Linear, lead: Term, depth: int) -> Iterator[list[_Linear]]:
        """Lists of goals without `lead`; any one list, proved whole, proves `goal`."""
        k = goal[0][lead]
        rest = goal[0].copy(), goal[1]
        del rest[0][lead]

        def replaced_by(bound: Term) -> _Linear:
            return _mix(1, rest, k, linear(bound))

        def eliminated_by(fact: Term) -> Iterator[list[_Linear]]:
            form = linear(fact)
            c = form[0].get(lead, 0)
            if c * k > 0:
                # The goal is an integer, so it is enough that it exceeds -1.
                terms, constant = _mix(abs(c), goal, -abs(k), form)
                yield [(terms, constant + abs(c) - 1)]

        for fact in self._facts_about(lead):
            yield from eliminated_by(fact)
        op, args = lead.op, lead.args
        if op in (Op.LEAST, Op.GREATEST):
            if (op is Op.LEAST) == (k > 0):
                yield [replaced_by(arg) for arg in args]
            else:
                yield from ([replaced_by(arg)] for arg in reversed(args))
            return
        if op is Op.WHERE:
            yield [replaced_by(args[1]), replaced_by(args[2])]
            return
        if op in (Op.QUOTIENT, Op.MODULO, *BORDERS):
            x, d = args
            largest_remainder = _mix(1, linear(d), -1, ({}, 1))
            positive = self.shows(largest_remainder, depth)
            if positive and op is Op.QUOTIENT:
                # d * goal > -d, with d * quotient between x - (d - 1) and x.
                if d.op is Op.CONST:
                    scaled = _mix(d.attr, rest, k, linear(x))
                else:
                    scaled = _mix(1, linear(from_linear(*rest) * d), k, linear(x))
                yield [_mix(1, scaled, 1 - max(k, 0), largest_remainder)]
            elif positive and k < 0:
                yield [_mix(1, rest, k, largest_remainder)]
        elif op is Op.PRODUCT:
            inner, others = args[-1], product(args[:-1])
            if self.shows(linear(others), depth):
                for fact in (*self._facts_about(inner), inner - inner.low):
                    yield from eliminated_by(fact * others)
        yield [(rest[0], rest[1] + k * (lead.low if k > 0 else lead.high))]
