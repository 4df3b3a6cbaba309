"""Copies a few operations out as a program of their own, with names that depend only on its form.

Stored records are found by the key of such a copy, so its names and their order may not change.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import Any

from ..ast.expr import Expr, Variable, size
from ..ast.reductions import Combiner
from ..ast.signature import Signature
from ..ast.table import Op
from ..ast.tensor import Operation, Tensor, constant, operands
from ..base.arrays import Array
from ..base.graph import postorder

_PREFIXES = {Op.SIZE: "n", Op.SCALAR: "s", Op.INDEX: "i", Op.AXIS: "k"}


class Excerpt:
    """The operations in `members` that `root` needs. What else they read becomes an input.

    What is `fixed` becomes a constant instead, which has data only if there are `values` for those
    that are computed. The `shared` members are named apart, so that this counts in the key.
    """

    def __init__(
        self,
        root: Operation,
        members: Container[Operation],
        shared: Container[Operation],
        fixed: Container[Operation],
        values: Mapping[Tensor, Array] | None = None,
    ) -> None:
        self._fixed, self._values = fixed, values
        # Each original, with its copy.
        self.computed: dict[Tensor, Tensor] = {}
        self.constants: dict[Tensor, Tensor] = {}
        self.inputs: dict[Any, Any] = {}
        self.sizes: dict[Variable, Variable] = {}
        self._counts = Counter[str]()
        # Equal expressions become one, so that it does not count which of them were shared.
        self._alike: dict[tuple[object, ...], Expr] = {}
        ops = postorder([root], lambda x: [p for p in x.producers() if p.captured or p in members])
        for op in ops:
            if not op.captured:
                self._define(op, "shared" if op in shared else "t")
        outputs = [self.computed[each] for each in root.outputs]
        self.signature = Signature(outputs, list(self.inputs.values()))

    def _define(self, op: Operation, prefix: str) -> None:
        """With the tensors that were written inside it. No other operation shares its axes."""
        self._copies: dict[Expr, Expr] = {}
        self._inner: dict[Tensor, Tensor] = {}
        self._counts["i"] = self._counts["k"] = 0
        self._exprs(op.axes)
        for each in postorder(filter(None, [op.state, op]), _written_inside):
            made = Operation(
                each.kind,
                self._name(prefix),
                self._exprs(each.shape),
                each.types,
                each.location,
                axes=self._exprs(each.axes),
                captured=self._exprs(each.captured),
                targets=self._exprs(each.targets),
                values=self._exprs(each.values),
                reducer=each.reducer and self._reducer(each.reducer),
                state=each.state and self._inner[each.state.outputs[0]]._op,
                time=each.time,
            )
            copies = self.computed if each is op else self._inner
            copies.update(zip(each.outputs, made.outputs, strict=True))

    def _name(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"

    def _exprs(self, roots: Sequence[Expr]) -> tuple[Any, ...]:
        for node in postorder(roots, lambda x: () if x in self._copies else _needs(x)):
            if node not in self._copies:
                is_leaf = isinstance(node, Variable)
                self._copies[node] = self._variable(node) if is_leaf else self._node(node)
        return tuple(self._copies[root] for root in roots)

    def _variable(self, old: Any) -> Variable:
        known = self.sizes if old._op is Op.SIZE else self.inputs if old._op is Op.SCALAR else {}
        if old not in known:
            name = self._name(_PREFIXES[old._op]) if old._op in _PREFIXES else old.name
            bounds = self._exprs(old._bounds)
            made = size(name) if old._op is Op.SIZE else Variable(old._op, name, old._dtype, bounds)
            known[old] = made
        return known[old]

    def _node(self, old: Expr) -> Expr:
        args, attr = tuple(self._copies[arg] for arg in old._args), old._attr
        if old._op is Op.REDUCE:
            attr = attr._replace(reducer=self._reducer(attr.reducer), axes=self._exprs(attr.axes))
            return Expr(old._op, old._dtype, args, attr)
        if old._op is Op.READ:
            attr = self._tensor(attr)
        form = old._op, old._dtype, id(attr) if old._op is Op.READ else repr(attr), *map(id, args)
        return self._alike.setdefault(form, Expr(old._op, old._dtype, args, attr, old._weak))

    def _reducer(self, old: Combiner) -> Combiner:
        parts = (old.left, old.right, old.combined, old.identity)
        left, right, combined, identity = map(self._exprs, parts)
        return old._replace(left=left, right=right, combined=combined, identity=identity)

    def _tensor(self, old: Tensor) -> Tensor:
        for copies in (self._inner, self.computed, self.constants, self.inputs):
            if old in copies:
                return copies[old]
        is_fixed = old._op in self._fixed
        kind, name = ("constant", self._name("c")) if is_fixed else ("placeholder", self._name("x"))
        shape, data = self._exprs(old._op.shape), None
        if is_fixed and self._values is not None:
            data = (constant(self._values[old]) if old._op.is_computed else old)._op.data
        strided = old._op.strided_dims if old._op.kind == "placeholder" else 0
        location = old._op.location
        op = Operation(kind, name, shape, [old._dtype], location, data=data, strided_dims=strided)
        (self.constants if is_fixed else self.inputs)[old] = op.outputs[0]
        return op.outputs[0]


def _written_inside(op: Operation) -> list[Operation]:
    return [each for each in op.producers() if each.captured]


def _needs(node: Expr) -> Sequence[Expr]:
    return node._bounds if isinstance(node, Variable) else operands(node)
