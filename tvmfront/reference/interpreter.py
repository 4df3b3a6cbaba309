"""Runs definitions on NumPy arrays. It shares nothing with the compiler, which it keeps honest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..ast import meaning
from ..ast.expr import Expr
from ..ast.reductions import Combiner
from ..ast.table import Op
from ..ast.tensor import Operation, Tensor
from ..ast.text import shape_text
from ..base import dtypes
from ..base.arrays import Array, allocate
from ..base.errors import BoundsError, CallError
from ..base.graph import postorder

# How many terms of a reduction are held at once, over all the elements being computed.
_BLOCK_ELEMENTS = 1 << 21


class Value(NamedTuple):
    data: Array
    # Where nonzero, the value came from a bad read; the number picks the message. A bad read is
    # an error only if it reaches a result, which is how `tv.where` guards its branches.
    fault: Array | None = None


Scope = dict[Expr, Value]
# How values meet in a scatter or an atomic update.
COMBINING = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def first_fault(faults: Sequence[Array | None]) -> Array | None:
    result = None
    for fault in faults:
        if fault is not None:
            result = fault if result is None else np.where(result != 0, result, fault)
    return result


def _only_where(condition: Array, fault: Array | None) -> Array | None:
    return None if fault is None else np.where(condition, fault, 0)


class Interpreter:
    """One call: the values of its sizes, scalars and tensors."""

    def __init__(self, variables: dict[Expr, Array], arrays: dict[Tensor, Array]) -> None:
        self._variables = variables
        self.arrays = arrays
        self._messages = [""]

    def shape(self, op: Operation) -> tuple[int, ...]:
        shape = tuple(int(value.data) for value in self._values(op.shape, {}))
        if min(shape, default=0) < 0:
            raise CallError(
                f"{op.name} has shape {shape_text(op.shape)}, which is {shape} at these sizes"
            )
        return shape

    def run(self, op: Operation) -> None:
        if op.data is not None:
            self.arrays[op.outputs[0]] = op.data.array()
        if not op.values or op.captured:
            return
        shape = self.shape(op)
        results = [allocate(shape, tensor.name, tensor.dtype) for tensor in op.outputs]
        self.arrays.update(zip(op.outputs, results, strict=True))
        if op.kind == "scatter":
            self._scatter(op, results[0])
        elif math.prod(shape):
            self._fill(op, results)

    def _fill(self, op: Operation, results: list[Array]) -> None:
        shape = results[0].shape
        grid: list[Array] = list(np.indices(shape, sparse=True))
        window = [slice(None)] * len(shape)
        if op.state is not None:
            self.arrays.update(zip(op.state.outputs, results, strict=True))
        for time in range(shape[op.time] if op.state else 1):
            if op.state is not None:
                grid[op.time] = np.full((1,) * len(shape), time)
                window[op.time] = slice(time, time + 1)
            scope: Scope = {axis: Value(index) for axis, index in zip(op.axes, grid, strict=True)}
            for result, value in zip(results, self._values(op.values, scope), strict=True):
                self._raise_fault(op, value.fault)
                result[tuple(window)] = value.data

    def _scatter(self, op: Operation, result: Array) -> None:
        state = self._gathered(op, result.size, *self._scattered(op, result.shape))
        result[...] = meaning.cast(state, op.outputs[0].dtype).reshape(result.shape)

    def _scattered(self, op: Operation, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Each term's position in row-major order, and the terms."""
        scope: Scope = {}
        active = np.array(True)
        for axis in op.axes:
            low, high = self._values(axis._bounds, scope)
            self._raise_fault(op, _only_where(active, first_fault([low.fault, high.fault])))
            count = int(np.max(np.where(active, high.data - low.data, 0), initial=0))
            index = low.data + np.arange(count).reshape((-1,) + (1,) * len(scope))
            scope[axis] = Value(index)
            active = active & (index < high.data)
        *targets, term = self._values([*op.targets, op.values[0]], scope)
        fault = self._bounds_fault(f"{op.name}[...]", shape, targets)
        self._raise_fault(op, _only_where(active, first_fault([fault, term.fault])))
        flat = sum(target.data * math.prod(shape[n + 1 :]) for n, target in enumerate(targets))
        active, flat, terms = np.broadcast_arrays(active, flat, term.data)
        return flat[active], terms[active]

    def _gathered(self, op: Operation, size: int, positions: Array, terms: Array) -> Array:
        assert op.reducer is not None
        state = np.full(size, self._values(op.reducer.identity, {})[0].data, terms.dtype)
        COMBINING[op.reducer.name].at(state, positions, terms)
        return state

    def _raise_fault(self, op: Operation, fault: Array | None) -> None:
        if fault is not None and fault.any():
            message = self._messages[int(fault.max())]
            raise BoundsError(f"{op.name} (defined at {op.location}): {message}")

    def _values(self, roots: Sequence[Expr], scope: Scope) -> list[Value]:
        known = dict(scope)
        results: dict[Expr, list[Value]] = {}
        for node in postorder(roots, lambda node: () if node._op is Op.REDUCE else node._args):
            if node in known:
                continue
            if node._op is Op.REDUCE:
                results[node] = self._reduce(node, scope)
            elif node._op is Op.RESULT:
                known[node] = results[node._args[0]][node._attr]
            else:
                known[node] = self._node(node, [known[arg] for arg in node._args], scope)
        return [known[root] for root in roots]

    def _node(self, node: Expr, args: list[Value], scope: Scope) -> Value:
        if node._op is Op.CONST:
            return Value(np.array(node._attr, dtypes.to_numpy(node.dtype)))
        if node._op in (Op.SIZE, Op.SCALAR):
            return Value(self._variables[node])
        if node._op is Op.READ:
            return self._read(node, args[: node._attr.ndim], scope)
        faults = [arg.fault for arg in args]
        if node._op is Op.WHERE:
            faults[1:] = _only_where(args[0].data, faults[1]), _only_where(~args[0].data, faults[2])
        data = meaning.apply(node._op, node.dtype, [arg.data for arg in args])
        return Value(data, first_fault(faults))

    def _read(self, node: Expr, indices: list[Value], scope: Scope) -> Value:
        tensor: Tensor = node._attr
        op = tensor._op
        shape = self.arrays[tensor].shape if tensor in self.arrays else self.shape(op)
        fault = self._bounds_fault(str(node), shape, indices)
        if op.counts_faults:
            fault = self._fault(indices[0].data != 0, f"{tensor.name} must be 0")
        if op.kind == "state":
            too_late = indices[op.time].data >= scope[op.captured[0]].data
            late = self._fault(too_late, f"{node} does not read an earlier step")
            fault = first_fault([fault, late])
        if not math.prod(shape):
            return Value(np.zeros((), dtypes.to_numpy(node.dtype)), fault)
        safe = [np.clip(index.data, 0, n - 1) for index, n in zip(indices, shape, strict=True)]
        if op.kind == "compute" and op.captured:
            inner = scope | dict(zip(op.axes, map(Value, safe), strict=True))
            (value,) = self._values([op.values[tensor._position]], inner)
        else:
            value = self._stored(tensor, safe)
        return Value(value.data, first_fault([fault, value.fault]))

    def _stored(self, tensor: Tensor, indices: Sequence[Array]) -> Value:
        return Value(np.asarray(self.arrays[tensor][tuple(indices)]))

    def _bounds_fault(
        self, read: str, shape: tuple[int, ...], indices: list[Value]
    ) -> Array | None:
        faults = [index.fault for index in indices]
        for dim, (index, extent) in enumerate(zip(indices, shape, strict=True)):
            outside = (index.data < 0) | (index.data >= extent)
            message = f"{read} is out of bounds in dimension {dim}, which has {extent} elements"
            faults.append(self._fault(outside, message))
        return first_fault(faults)

    def _fault(self, where: Array, message: str) -> Array | None:
        if not where.any():
            return None
        self._messages.append(message)
        return np.where(where, len(self._messages) - 1, 0)

    def _reduce(self, node: Expr, scope: Scope, level: int = 0) -> list[Value]:
        """The reduction over the axes from `level` on. Each adds a leading dimension to arrays."""
        reducer, axes = node._attr.reducer, node._attr.axes
        count = len(reducer.identity)
        if reducer.laws.in_order:
            return self._in_order(node, scope, self._values(reducer.identity, {}), np.array(True))
        if level == len(axes):
            *terms, condition = self._values(node._args[: count + 1], scope)
            return self._masked(reducer, terms, condition)
        low, high = self._values(axes[level]._bounds, scope)
        # An empty range stands in for bounds that came from a bad read.
        fault = first_fault([low.fault, high.fault])
        stop = high.data if fault is None else np.where(fault != 0, low.data, high.data)
        outer = np.broadcast_shapes(*(value.data.shape for value in scope.values()))
        extent = int(np.max(np.where(stop > low.data, stop - low.data, 0), initial=0))
        block = max(1, _BLOCK_ELEMENTS // max(1, math.prod(outer)))
        total = self._values(reducer.identity, {})
        for start in range(0, extent, block):
            spoilt = total[0].fault
            if spoilt is not None and not np.any((spoilt == 0) & (stop - low.data > start)):
                break  # Every result still open has a bad read, and its bound may be absurd.
            offsets = np.arange(start, min(start + block, extent))
            index = low.data + offsets.reshape((-1,) + (1,) * len(outer))
            terms = self._reduce(node, scope | {axes[level]: Value(index)}, level + 1)
            terms = self._masked(reducer, terms, Value(index < stop))
            total = self._combine(reducer, total, self._fold(reducer, terms))
        return [Value(value.data, first_fault([fault, value.fault])) for value in total]

    def _in_order(
        self, node: Expr, scope: Scope, total: list[Value], active: Array, level: int = 0
    ) -> list[Value]:
        """`total`, with the terms combined into it one by one wherever `active` holds."""
        reducer, axes = node._attr.reducer, node._attr.axes
        if level == len(axes):
            *terms, keep = self._values(node._args[: len(total) + 1], scope)
            keep = Value(keep.data & active, _only_where(active, keep.fault))
            merged = self._combine(reducer, total, self._masked(reducer, terms, keep))
            pairs = zip(merged, total, strict=True)
            return [Value(np.where(keep.data, new.data, old.data), new.fault) for new, old in pairs]
        low, high = self._values(axes[level]._bounds, scope)
        fault = _only_where(active, first_fault([low.fault, high.fault]))
        total = [Value(value.data, first_fault([fault, value.fault])) for value in total]
        index = low.data
        while True:
            active = active & (index < high.data) & (total[0].fault is None or total[0].fault == 0)
            if not active.any():
                return total
            inner = scope | {axes[level]: Value(index)}
            total = self._in_order(node, inner, total, active, level + 1)
            index = index + 1

    def _masked(self, reducer: Combiner, terms: list[Value], keep: Value) -> list[Value]:
        of_terms = _only_where(keep.data, first_fault([term.fault for term in terms]))
        fault = first_fault([keep.fault, of_terms])
        return [
            Value(np.where(keep.data, term.data, identity.data), fault)
            for term, identity in zip(terms, self._values(reducer.identity, {}), strict=True)
        ]

    def _fold(self, reducer: Combiner, terms: list[Value]) -> list[Value]:
        """Combines along the leading dimension, in pairs so that rounding errors stay small."""
        fault = terms[0].fault
        arrays = np.broadcast_arrays(*(term.data for term in terms))
        while (length := len(arrays[0])) > 1:
            half = length // 2
            left, right = ([Value(a[at : at + half]) for a in arrays] for at in (0, half))
            merged = self._combine(reducer, left, right)
            arrays = tuple(
                np.concatenate([np.broadcast_to(value.data, a[:half].shape), a[2 * half :]])
                for value, a in zip(merged, arrays, strict=True)
            )
        worst = None if fault is None else np.where(top := fault.max(0), top, fault.min(0))
        return [Value(np.asarray(a[0]), worst) for a in arrays]

    def _combine(self, reducer: Combiner, left: list[Value], right: list[Value]) -> list[Value]:
        fault = first_fault([value.fault for value in left + right])
        operands = zip((*reducer.left, *reducer.right), left + right, strict=True)
        scope: Scope = {operand: Value(value.data) for operand, value in operands}
        return [Value(value.data, fault) for value in self._values(reducer.combined, scope)]
