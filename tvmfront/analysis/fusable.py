"""Marks the products that may stay unrounded inside a fused multiply-add.

A value must be the same for all its readers, however many copies of it a schedule makes. So the
choice is made once, on the program as written, and the back ends fuse nothing by themselves. A
product is fusable when its only use is to be added. Subtraction never fuses, since people subtract
in order to cancel. Nor does a product that is also written somewhere where it is rounded, as in
`exp(x * s + -(x * s).max())`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence

from ..ast.table import Op
from ..base import dtypes
from .algebra import Rewriter, rebuild
from .definition import Definition, Field
from .term import Term, make, walk

# The `attr` of such a product.
FUSABLE = "fusable"


def with_fusable_products(
    definitions: Sequence[Definition], outputs: Sequence[Field]
) -> list[Definition]:
    # For each use of a field, whether it only adds it.
    uses: defaultdict[Field, list[bool]] = defaultdict(list, {field: [False] for field in outputs})
    added: list[dict[Term, bool]] = []
    for definition in reversed(definitions):
        summed = _summed_terms(definition)
        if _is_plain(definition):
            pairs = zip(definition.values, definition.fields, strict=True)
            summed = [value for value, field in pairs if uses[field] == [True]]
        added.append(only_added(definition.terms(), summed))
        for term, is_added in added[-1].items():
            if term.op is Op.READ:
                uses[term.attr].append(is_added)
    added.reverse()

    forms = _Forms()
    for definition, terms in zip(definitions, added, strict=True):
        forms.learn(definition, terms)
    rounded = {forms.of[x] for terms in added for x in products(terms) if not terms[x]}
    result = []
    for definition, terms in zip(definitions, added, strict=True):
        # A sum's own term is no tensor, so a contraction fuses whatever else the program has.
        own = _summed_terms(definition)
        candidates = filter(terms.get, products(terms))
        chosen = [x for x in candidates if x in own or forms.of[x] not in rounded]
        result.append(definition.rewritten(FusableMarker(chosen)) if chosen else definition)
    return result


def _summed_terms(definition: Definition) -> list[Term]:
    """The values that a reduction only adds to its totals."""
    if (reducer := definition.reducer) is None:
        return []
    added = only_added(reducer.combined, ())
    pairs = zip(definition.values, reducer.right, strict=True)
    return [value for value, operand in pairs if added.get(operand)]


def only_added(roots: Sequence[Term], summed: Collection[Term]) -> dict[Term, bool]:
    """For every subterm, operands first, whether it has one use, in an addition or in `summed`."""
    uses: dict[Term, list[bool]] = {}
    for term in walk(roots):
        uses[term] = []
        for arg in term.args:
            uses[arg].append(term.op is Op.ADD)
    for root in roots:
        uses[root].append(root in summed)
    return {term: found == [True] for term, found in uses.items()}


def products(terms: Iterable[Term]) -> list[Term]:
    return [term for term in terms if term.op is Op.MULTIPLY and dtypes.is_float(term.dtype)]


class FusableMarker(Rewriter):
    """Marks the products that it is given."""

    def __init__(self, chosen: Iterable[Term]) -> None:
        super().__init__(lambda term: term, lambda term: bool(term.args))
        self._chosen = set(chosen)

    def _finish(self, term: Term, args: list[Term]) -> Term:
        if term in self._chosen:
            return make(Op.MULTIPLY, term.dtype, *args, attr=FUSABLE)
        return rebuild(term, args)


def _is_plain(definition: Definition) -> bool:
    has_loops = definition.reducer or definition.call or definition.time is not None
    return bool(definition.fields) and not has_loops


class _Forms:
    """Numbers terms by what they compute from the inputs, whatever the indices and the stages."""

    def __init__(self) -> None:
        self.of: dict[Term | Field, int] = {}
        self._numbers: dict[Hashable, int] = {}

    def learn(self, definition: Definition, terms: Iterable[Term]) -> None:
        for term in terms:
            self.of[term] = self._form(term)
        values = [self.of[value] for value in definition.values]
        for n, field in enumerate(definition.fields):
            self.of[field] = values[n] if _is_plain(definition) else self._number(n, *values)

    def _form(self, term: Term) -> int:
        if term.op is Op.READ:
            tensor = term.attr.tensor
            is_input = tensor is not None and tensor._op.kind == "placeholder"
            return self.of.get(term.attr, self._number(term.attr if is_input else "array"))
        if not term.reads and not dtypes.is_float(term.dtype):
            return self._number("index")
        if not term.args:
            return self._number(term)
        return self._number(term.op, term.dtype, *sorted(self.of[arg] for arg in term.args))

    def _number(self, *form: Hashable) -> int:
        return self._numbers.setdefault(form, len(self._numbers))
