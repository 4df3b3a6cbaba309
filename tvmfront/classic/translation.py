"""Old tensors as tvmfront's."""

from __future__ import annotations

import functools
import inspect
import keyword
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import tvmfront as tv

from ..ast.table import OPERATORS
from ..base import dtypes
from ..base.errors import DefinitionError, attributed_to
from .expressions import COMPARISONS, INDEX_TYPES, IterVar, PrimExpr, Var
from .tensors import ComputeOp, Operation, PlaceholderOp, ScanOp, Tensor, cell_of, nodes, operations


class Inputs:
    """The placeholders, sizes and scalars, which all the translations of one kernel share."""

    def __init__(self, tensors: Sequence[Tensor], suffixes: Mapping[Tensor | Var, str]) -> None:
        """`tensors` are the arguments and the outputs. `suffixes` go on the names of some."""
        shapes = [x for op in operations(t.op for t in tensors) for x in op._outputs[0].shape]
        self.sizes = {node for node in nodes(shapes) if isinstance(node, Var)}
        self._suffixes = suffixes
        self._made: dict[Tensor | Var, Any] = {}
        # Unlike te.var, tv.size gives the same size for the same name.
        self._taken = {"out"}

    def __getitem__(self, item: Tensor | Var) -> Any:
        if item not in self._made:
            name, suffix = item.name or "unnamed", self._suffixes.get(item, "")
            if isinstance(item, Tensor):
                shape = Translation(self).values(item.shape, {})
                with attributed_to(item.op._location):
                    self._made[item] = tv.placeholder(shape, item.dtype, name + suffix)
            elif item in self.sizes:
                while name in self._taken:
                    name += "'"
                self._taken.add(name)
                self._made[item] = tv.size(name + suffix)
            else:
                self._made[item] = tv.scalar(name + suffix, item.dtype)
        return self._made[item]


class Translation:
    """`stages[op]` is a tensor of the stage that does the work of `op`."""

    def __init__(self, inputs: Inputs, suffix: str = "") -> None:
        self._inputs, self._suffix = inputs, suffix
        self.stages: dict[Operation, tv.Tensor] = {}
        self.tensors: dict[Tensor, Any] = {}
        # While a scan's step is being written: its operations, which lose their time dimension.
        self._cell: set[Operation] = set()

    def define(self, outputs: Sequence[Tensor]) -> None:
        needed = operations(tensor.op for tensor in outputs)
        in_cells = {x for op in needed if isinstance(op, ScanOp) for x in cell_of(op)}
        for reader in (op for op in needed if isinstance(op, ComputeOp) and op not in in_cells):
            outputs = [*outputs, *reader.input_tensors]
        for tensor in outputs:
            if tensor.op in in_cells:
                raise DefinitionError(
                    f"{tensor.name} reads a scan's state, so it exists only inside that scan; use "
                    "the tensor that te.scan returns"
                )
        for op in needed:
            if isinstance(op, ScanOp):
                self._scan(op)
            elif isinstance(op, ComputeOp) and op not in in_cells:
                self._compute(op, [])

    def values(self, roots: Sequence[PrimExpr], bound: Mapping[PrimExpr, Any]) -> list[Any]:
        """Those that are arithmetic on indices come out as int64."""
        done = dict(bound)
        for node in nodes(roots):
            if node not in done:
                done[node] = self._value(node, done)
        return [done[root] for root in roots]

    def _typed(self, roots: Sequence[PrimExpr], bound: Mapping[PrimExpr, Any]) -> list[Any]:
        return list(map(_narrowed, roots, self.values(roots, bound)))

    def _compute(self, op: ComputeOp, time: Sequence[tv.Expr]) -> None:
        def element(*indices: tv.Expr) -> list[Any]:
            return self._typed(op.body, dict(zip(op.axis, (*time, *indices), strict=True)))

        shape = self.values(op._outputs[0].shape[len(time) :], {})
        function = _with_parameters(element, [axis.name for axis in op.axis[len(time) :]])
        with attributed_to(op._location):
            made = tv.compute(shape, function, self._name(op))
        self.tensors.update(zip(op._outputs, made, strict=True))
        self.stages[op] = made[0]

    def _name(self, op: Operation) -> str:
        return (op.name or "unnamed") + self._suffix

    def _scan(self, op: ScanOp) -> None:
        """States of different shapes share a scan that is large enough for each."""
        shapes = [self.values(state.shape, {}) for state in op.state_placeholder]
        rank, cell = max(map(len, shapes)), cell_of(op)
        if nested := next((each for each in cell if not isinstance(each, ComputeOp)), None):
            raise DefinitionError(f"the scan {nested.name} cannot be inside the step of {op.name}")
        # Extents with the same text are the same, since sizes have unique names.
        choices = [{repr(s[n]): s[n] for s in shapes if n < len(s)} for n in range(rank)]
        shape = [functools.reduce(tv.maximum, each.values()) for each in choices]

        def within(n: int, indices: Sequence[Any], value: Any) -> Any:
            for index, extent, each in zip(indices, shapes[n], choices, strict=False):
                if len(each) > 1:
                    value = tv.where(index < extent, value, np.zeros((), value.dtype.type))
            return value

        def init(*others: tv.Expr) -> list[Any]:
            at = (0, *others)
            return [within(n, at, self._read(x, at[: x.ndim])) for n, x in enumerate(op.init)]

        def step(states: Sequence[tv.Tensor], *at: tv.Expr) -> list[Any]:
            self.tensors.update(zip(op.state_placeholder, states, strict=True))
            self._cell = set(cell)
            for each in cell:
                assert isinstance(each, ComputeOp)
                _require_same_step(each, self._cell)
                self._compute(each, at[:1])
            results = []
            for n, (start, update) in enumerate(zip(op.init, op.update, strict=True)):
                value = self._read(update, at[: update.ndim])
                if start.shape[0] != 1:
                    (rows,) = self.values(start.shape[:1], {})
                    value = tv.where(at[0] < rows, self._read(start, at[: start.ndim]), value)
                results.append(within(n, at, value))
            self._cell = set()
            return results

        names = ["state", "t", *(f"i{n}" for n in range(1, rank))]
        with attributed_to(op._location):
            made = tv.scan(shape, init, _with_parameters(step, names), name=self._name(op))
            self.stages[op] = made[0]
            for output, whole, extents in zip(op._outputs, made, shapes, strict=True):
                same = list(map(repr, extents)) == list(map(repr, shape))
                self.tensors[output] = whole if same else _corner(whole, extents, output.name)

    def _read(self, tensor: Tensor, indices: Sequence[Any]) -> Any:
        if tensor.op in self._cell:
            return self.tensors[tensor][tuple(indices[1:])]
        is_input = isinstance(tensor.op, PlaceholderOp) and tensor not in self.tensors
        source = self._inputs[tensor] if is_input else self.tensors[tensor]
        return source[(*indices, *[0] * (source.ndim - len(indices)))]

    def _value(self, node: PrimExpr, done: Mapping[PrimExpr, Any]) -> Any:
        op = node._op
        if op == "const":
            return _constant(node._attr, "int64" if node._is_index else node.dtype)
        if isinstance(node, IterVar) and node._reduces and node._bounds:
            low, high = (done[bound] for bound in node._bounds)
            return tv.reduce_axis((low, high), node.name or "rv")
        if isinstance(node, Var):
            if op != "var":
                raise DefinitionError(
                    f"{node.name} is not an axis of the te.compute that uses it; define each "
                    "tensor on its own, with a dimension for every index that it needs"
                )
            leaf = self._inputs[node]
            return leaf.astype("int64") if node._is_index and leaf.dtype != "int64" else leaf
        args = [done[arg] for arg in node._args]
        if op == "read":
            if any(x._op == "const" and x._attr < 0 for x in node._args):
                raise DefinitionError(f"{node} is out of bounds: an index cannot be negative")
            return self._read(node._attr, args)
        if op == "result":
            return args[0][node._attr]
        if op == "cast":
            return args[0] if node._is_index else _narrowed(node._args[0], args[0], node.dtype)
        if op == "reduce":
            return self._reduction(node, args)
        of_indices = op in COMPARISONS and all(arg._is_index for arg in node._args)
        if not (node._is_index or of_indices):
            args = list(map(_narrowed, node._args, args))
        result = ~args[0] if op == "~" else (OPERATORS.get(op) or getattr(tv, op))(*args)
        return result if node._is_index else result.astype(node.dtype)

    def _reduction(self, node: PrimExpr, args: list[Any]) -> Any:
        reduction = node._attr
        count = len(reduction.identity)

        def combine(left: Sequence[tv.Expr], right: Sequence[tv.Expr]) -> list[Any]:
            # Halves arrive as float32, in which tvmfront accumulates them.
            pairs = zip(reduction.operands, (*left, *right), strict=True)
            results = self._typed(reduction.combined, dict(pairs))
            return [result.astype(x.dtype) for result, x in zip(results, left, strict=True)]

        terms, axes = list(map(_narrowed, node._args[:count], args)), args[count + 1 :]
        (first, *others), (zero, *_) = reduction.combined, reduction.identity
        is_sum = not others and first._op == "+" and {*first._args} == {*reduction.operands}
        if is_sum and zero._op == "const" and zero._attr == 0:
            return (tv.sum(terms[0], axes, args[count], node.dtype),)
        combine.__name__ = reduction.name
        return tv.reducer(combine, self._typed(reduction.identity, {}))(terms, axes, args[count])


def _narrowed(node: PrimExpr, value: Any, dtype: str | None = None) -> Any:
    """`value` in the type of `node`, or in `dtype`."""
    if node._op == "const" and node.dtype in INDEX_TYPES and dtype is None:
        return _constant(node._attr, node.dtype)
    return value.astype(dtype or node.dtype) if node._is_index or dtype else value


def _constant(number: float, dtype: str) -> Any:
    stored = dtypes.rounded(number, dtype) if dtypes.is_float(dtype) else number
    # With no bounds, this only turns a number into an expression.
    return tv.clip(dtypes.to_numpy(dtype).type(stored), None, None)


def _corner(whole: tv.Tensor, shape: Sequence[Any], name: str) -> Any:
    return tv.compute(shape, lambda *i: whole[(*i, *[0] * (whole.ndim - len(i)))], name)


def _require_same_step(op: ComputeOp, cell: set[Operation]) -> None:
    for node in nodes(op.body):
        if node._op == "read" and node._attr.op in cell:
            if not (op.axis and node._args and node._args[0] is op.axis[0]):
                raise DefinitionError(
                    f"{op.name} (defined at {op._location}) reads {node}, but inside a scan only "
                    "a state can be read at another time; make that tensor a state too"
                )
    if not op.axis:
        raise DefinitionError(f"{op.name} reads a scan's state, so it needs a dimension for time")


def _with_parameters(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    """tvmfront names loops after a function's parameters."""
    if len(set(names)) == len(names) and all(
        name.isidentifier() and not keyword.iskeyword(name) for name in names
    ):
        parameters = [inspect.Parameter(x, inspect.Parameter.POSITIONAL_ONLY) for x in names]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function
