"""Index maps for `layout`: their text form, and the proof that no two elements collide."""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..analysis.algebra import Substitution, modulo, quotient
from ..analysis.bounds import Range, relax
from ..analysis.facts import Facts
from ..analysis.term import ZERO, Term, Var, const, linear
from ..ast.expr import Expr, Variable, as_index
from ..ast.reductions import as_tuple
from ..ast.table import Op
from ..ast.text import shape_text, to_text
from ..base import limits
from ..base.errors import DefinitionError, ScheduleError, describe

_ALLOWED = "a layout may use its indices, integers, +, -, and *, // and % by a positive integer"
_DEEPEST = 16
_SYNTAX = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


class Layout:
    """A map from an element's position in its stage's region to its position in memory."""

    def __init__(self, index_map: Callable[..., Any] | str, rank: int, name: str) -> None:
        self._vars = tuple(Var(f"i{n}", (0, limits.MAX_SIZE)) for n in range(rank))
        variables = [Variable(Op.INDEX, var.name) for var in self._vars]
        function = _parsed(index_map) if isinstance(index_map, str) else index_map
        try:
            mapped = [as_index(item, "a position") for item in as_tuple(function(*variables))]
        except (TypeError, DefinitionError) as error:
            raise ScheduleError(
                f"the layout of {name} must map {rank} indices to a tuple of positions: {error}"
            ) from None
        if len(mapped) > limits.MAX_RANK or any(item._depth > _DEEPEST for item in mapped):
            raise ScheduleError(f"a layout is limited to {limits.MAX_RANK} short expressions")
        renamed = dict(zip(variables, self._vars, strict=True))
        self._terms = [_term(item, renamed) for item in mapped]
        positions = shape_text(tuple(to_text(item, _DEEPEST) for item in mapped))
        self.text = f"lambda {', '.join(var.name for var in self._vars)}: {positions}"
        if any(term.low < 0 for term in self._terms):
            raise ScheduleError(f"the layout of {name}, {self.text}, can give a negative position")
        if not self._is_one_to_one(lambda term: True):
            raise self._collision(name)

    def __call__(self, indices: Sequence[Term]) -> list[Term]:
        at = Substitution(dict(zip(self._vars, indices, strict=True)))
        return [at(term) for term in self._terms]

    def shape(self, extents: Sequence[Term], name: str) -> list[Term]:
        """The shape in memory of a region with these extents."""
        ranges = [Range(var, ZERO, n) for var, n in zip(self._vars, extents, strict=True)]

        def fits(room: Term) -> bool:
            least_room = relax(room, ranges, upper=False)
            return least_room is not None and Facts().nonneg(least_room)

        ends = [relax(term, ranges, upper=True) for term in self._terms]
        if not self._is_one_to_one(fits) or None in ends:
            raise self._collision(name, f" at extents ({', '.join(map(str, extents))})")
        return [end + 1 for end in ends if end is not None]

    def _collision(self, name: str, when: str = "") -> ScheduleError:
        return ScheduleError(
            f"the layout of {name}, {self.text}, may put two elements in one place{when}. Keep "
            "every index, whole or as both i // n and i % n"
        )

    def _is_one_to_one(self, is_nonneg: Callable[[Term], bool]) -> bool:
        """Whether every index can be worked out again from the position."""
        known: set[Term] = set()
        while True:
            before = len(known)
            for term in self._terms:
                unknown = {a: k for a, k in linear(term)[0].items() if not _follows(a, known)}
                known.update(_digits(unknown, is_nonneg))
            for atom in list(known):
                if atom.op is Op.MODULO and _follows(quotient(*atom.args), known):
                    pieces = {a: k for a, k in linear(atom.args[0])[0].items() if a not in known}
                    known.update(_digits(pieces, is_nonneg))
            if len(known) == before:
                return known.issuperset(self._vars)


def _follows(term: Term, known: set[Term]) -> bool:
    return term in known or (term.op is not Op.VAR and all(_follows(x, known) for x in term.args))


def _digits(coefficients: dict[Term, int], is_nonneg: Callable[[Term], bool]) -> list[Term]:
    """The atoms that can be read back from their weighted sum."""
    if any(k < 0 for k in coefficients.values()):
        return list(coefficients) if len(coefficients) == 1 else []
    # `j + j // 32` rises with j, so it settles j.
    for var in coefficients:
        others = [atom for atom in coefficients if atom is not var]
        if var.op is Op.VAR and all(a.op is Op.QUOTIENT and a.args[0] is var for a in others):
            return [var]
    atoms = sorted(coefficients, key=coefficients.__getitem__)
    lower = ZERO
    for small, large in itertools.pairwise(atoms):
        lower += small * coefficients[small]
        if coefficients[large] == coefficients[small]:
            return []
        if not is_nonneg(coefficients[large] - 1 - lower):
            return []
    return atoms


def _term(node: Expr, variables: dict[Variable, Var]) -> Term:
    if isinstance(node, Variable) and node in variables:
        return variables[node]
    if node._op is Op.NEGATIVE:
        return -_term(node._args[0], variables)
    if node._op is Op.CONST and abs(node._attr) <= limits.MAX_SPLIT_FACTOR:
        return const(node._attr)
    if node._op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.FLOOR_DIVIDE, Op.REMAINDER):
        a, b = (_term(arg, variables) for arg in node._args)
        if node._op in (Op.ADD, Op.SUBTRACT):
            return a + b if node._op is Op.ADD else a - b
        if node._op is Op.MULTIPLY and Op.CONST in (a.op, b.op):
            coefficients, constant = linear(a * b)
            if max(map(abs, (constant, *coefficients.values()))) <= limits.MAX_SPLIT_FACTOR:
                return a * b
        elif node._op is not Op.MULTIPLY and b.op is Op.CONST and b.attr > 0:
            return quotient(a, b) if node._op is Op.FLOOR_DIVIDE else modulo(a, b)
    raise ScheduleError(f"{_ALLOWED}; not {node}")


def _parsed(text: str) -> Callable[..., Any]:
    """The function that a saved layout spells. The text is never executed."""
    try:
        tree = ast.parse(text.strip(), mode="eval").body if len(text) < 2000 else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        tree = None
    if not isinstance(tree, ast.Lambda):
        raise ScheduleError(f'a layout is written like "lambda i, j: (j, i)", not {describe(text)}')
    names, body = [arg.arg for arg in tree.args.args], tree.body

    def value(node: ast.expr, indices: dict[str, Expr], depth: int = 0) -> Any:
        if depth <= _DEEPEST:
            if isinstance(node, ast.Tuple):
                return tuple(value(item, indices, depth + 1) for item in node.elts)
            if isinstance(node, ast.Name) and node.id in indices:
                return indices[node.id]
            if isinstance(node, ast.Constant) and type(node.value) is int:
                return as_index(node.value, "a position")
            if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
                return -value(node.operand, indices, depth + 1)
            if isinstance(node, ast.BinOp) and type(node.op) in _SYNTAX:
                left, right = (value(side, indices, depth + 1) for side in (node.left, node.right))
                return _SYNTAX[type(node.op)](left, right)
        raise ScheduleError(f"{_ALLOWED}; not {describe(text)}")

    def function(*indices: Expr) -> Any:
        if len(indices) != len(names):
            raise TypeError(f"it takes {len(names)}")
        return value(body, dict(zip(names, indices, strict=True)))

    return function
