"""The reference's values at chosen points, and how far a correct kernel may be from them.

It is the interpreter with every float made complex: the real part is the value, and the imaginary
part bounds what rounding could have changed. A comparison or a conversion that rounding could tip
is marked as a bad read is, and whatever it reaches is left unchecked.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..ast import meaning
from ..ast.expr import Expr
from ..ast.reductions import Combiner
from ..ast.table import COMPARISONS, Op
from ..ast.tensor import Operation, Tensor
from ..base import dtypes
from ..base.arrays import Array
from .interpreter import Interpreter, Scope, Value, first_fault

_UNDECIDED = -1
_POINTS_AT_ONCE = 1 << 16


class Expected(NamedTuple):
    """Elements of one tensor, by their positions in row-major order."""

    positions: Array
    values: Array
    tolerances: Array

    def mismatches(self, result: Array) -> Array:
        """Which of them `result` gets wrong."""
        got = result.reshape(-1)[self.positions].astype(self.values.dtype)
        right = (got == self.values) | ((got != got) & (self.values != self.values))
        if self.values.dtype.kind == "f":
            with np.errstate(all="ignore"):
                right |= np.abs(got - self.values) <= self.tolerances
        return np.flatnonzero(~right)


class Reference(Interpreter):
    """Computes only the elements that are asked for, and those that they need."""

    def __init__(self, variables: dict[Expr, Array], arrays: dict[Tensor, Array]) -> None:
        super().__init__(variables, dict(arrays))
        self._known: dict[Operation, Array] = {}
        self._undecided: dict[Operation, Array] = {}
        # How many terms the innermost reduction has, and whether they are being combined.
        self._terms, self._combining = 1, False

    def expected(self, tensor: Tensor, positions: Array) -> Expected:
        """Those of `positions` that can be checked."""
        with np.errstate(all="ignore"):
            self._require(tensor._op, positions)
        found = self.arrays[tensor].reshape(-1)[positions]
        keep = ~self._undecided[tensor._op].reshape(-1)[positions] & np.isfinite(found.imag)
        # Twice, since the reference rounds too.
        return Expected(positions[keep], found.real[keep], 2 * found.imag[keep])

    def _require(self, op: Operation, positions: Array) -> None:
        if op not in self._known:
            self._start(op)
        if self._known[op][positions].all():
            return
        wanted = np.zeros(self._known[op].size, bool)
        wanted[positions] = True
        missing = np.flatnonzero(wanted & ~self._known[op])
        for start in range(0, len(missing), _POINTS_AT_ONCE):
            self._compute(op, missing[start : start + _POINTS_AT_ONCE])

    def _start(self, op: Operation) -> None:
        shape = self.shape(op)
        self._known[op] = np.full(math.prod(shape), op.kind != "compute")
        self._undecided[op] = np.zeros(shape, bool)
        for tensor in op.outputs:
            carrier = complex if dtypes.is_float(tensor.dtype) else tensor.dtype
            self.arrays[tensor] = np.zeros(shape, carrier)
        if op.kind == "scatter":
            self._scatter(op, self.arrays[op.outputs[0]])
        elif op.state is not None:
            for earlier, tensor in zip(op.state.outputs, op.outputs, strict=True):
                self.arrays[earlier] = self.arrays[tensor]
            self._undecided[op.state] = self._undecided[op]
            for step in np.moveaxis(np.arange(math.prod(shape)).reshape(shape), op.time, 0):
                self._compute(op, step.reshape(-1))

    def _compute(self, op: Operation, positions: Array) -> None:
        shape = self._undecided[op].shape
        indices = np.unravel_index(positions, shape) if shape else ()
        outer, self._terms = self._terms, 1
        values = self._values(op.values, dict(zip(op.axes, map(Value, indices), strict=True)))
        self._terms = outer
        for tensor, value in zip(op.outputs, values, strict=True):
            self.arrays[tensor].reshape(-1)[positions] = value.data
            if value.fault is not None:
                self._raise_fault(op, value.fault)
                self._undecided[op].reshape(-1)[positions] |= value.fault != 0
        self._known[op][positions] = True

    def _raise_fault(self, op: Operation, fault: Array | None) -> None:
        if fault is not None and op.kind == "scatter" and (fault == _UNDECIDED).any():
            self._undecided[op][...] = True
        super()._raise_fault(op, None if fault is None else np.maximum(fault, 0))

    def _scatter(self, op: Operation, result: Array) -> None:
        if not dtypes.is_float(op.outputs[0].dtype):
            return super()._scatter(op, result)
        assert op.reducer is not None
        positions, terms = self._scattered(op, result.shape)
        values = self._gathered(op, result.size, positions, terms.real)
        errors, counts, sizes = (
            np.bincount(positions, weights, result.size)
            for weights in (terms.imag, None, np.abs(terms.real))
        )
        # An atomic sum takes its terms in any order, one by one.
        one_rounding = _rounding(op.values[0].dtype, sizes)
        errors = errors + one_rounding * np.sqrt(counts) * np.log2(counts + 2)
        stored = op.outputs[0].dtype
        found = _joined(meaning.cast(values, stored), errors + _rounding(stored, values))
        result[...] = found.reshape(result.shape)

    def _stored(self, tensor: Tensor, indices: Sequence[Array]) -> Value:
        op = tensor._op
        if op.kind in ("placeholder", "constant"):
            given = self.arrays[tensor] if op.data is None else op.data.array()
            return Value(np.asarray(given[*indices]))
        if op.kind != "state":
            flat = np.ravel_multi_index(indices, self.shape(op)) if indices else np.array(0)
            self._require(op, flat)
        fault = _marked(self._undecided[op][*indices])
        return Value(np.asarray(self.arrays[tensor][*indices]), fault)

    def _reduce(self, node: Expr, scope: Scope, level: int = 0) -> list[Value]:
        outer, axes = self._terms, node._attr.axes
        if level < len(axes):
            low, high = self._values(axes[level]._bounds, scope)
            extent = int(np.max(high.data - low.data, initial=1))
            self._terms = extent * (outer if level else 1)
        found = super()._reduce(node, scope, level)
        self._terms = outer
        return found

    def _combine(self, reducer: Combiner, left: list[Value], right: list[Value]) -> list[Value]:
        self._combining = True
        found = super()._combine(reducer, left, right)
        self._combining = False
        return found

    def _node(self, node: Expr, args: list[Value], scope: Scope) -> Value:
        is_float = dtypes.is_float(node.dtype)
        if node._op is Op.WHERE:
            fault = super()._node(node, [Value(x.data.real, x.fault) for x in args], scope).fault
            return Value(np.where(args[0].data, args[1].data, args[2].data), fault)
        if not args or node._op is Op.READ:
            data, fault = super()._node(node, args, scope)
            return Value(data.astype(np.float64) if is_float and data.itemsize < 4 else data, fault)
        operands = [
            arg.data.real.astype(dtypes.to_numpy(each.dtype), copy=False)
            for arg, each in zip(args, node._args, strict=True)
        ]
        errors = [arg.data.imag if arg.data.dtype.kind == "c" else None for arg in args]
        value = meaning.apply(node._op, node.dtype, operands)
        fault = first_fault([arg.fault for arg in args])
        if not is_float:
            tipped = _could_tip(node, value, operands, errors)
            return Value(value, first_fault([fault, _marked(tipped)]))
        error = _carried(node, value, operands, errors)
        if node._op is Op.CAST and node._args[0].dtype == "bfloat16":
            # A dot-product instruction takes a denormal for zero, however large the other factor.
            is_denormal = np.abs(value) < float(dtypes.finfo("bfloat16").tiny)
            error = error + np.where(is_denormal, np.abs(value), 0)
        if node._op is Op.CAST:
            return Value(_joined(value, error + (error > 0) * _rounding(node.dtype, value)), fault)
        roundings: float = node._op.roundings
        # The reference adds in pairs, and a kernel may add in one long chain.
        roundings *= math.sqrt(self._terms) if self._combining else 1
        if roundings:
            error = error + roundings * _rounding(node.dtype, value)
        return Value(_joined(value, error), fault)


def _marked(undecided: Array) -> Array | None:
    return np.where(undecided, _UNDECIDED, 0) if undecided.any() else None


def _rounding(dtype: str, values: Array) -> Array:
    """A share of each value, and the denormals that a GPU may flush."""
    epsilon, tiny = float(dtypes.finfo(dtype).eps), float(dtypes.finfo(dtype).tiny)
    size = np.abs(values.astype(np.float64))
    return np.where(size < np.inf, epsilon * size + tiny, 0)


def _joined(values: Array, errors: Array) -> Array:
    both = np.empty(np.broadcast_shapes(values.shape, errors.shape), complex)
    both.real, both.imag = values, errors
    return both


def _at_ends(node: Expr, operands: list[Array], n: int, error: Array) -> list[Array]:
    """The operation in float64, with operand `n` at each end of its range."""
    wide = [x.astype(np.float64) if dtypes.is_float(x.dtype.name) else x for x in operands]
    dtype = "float64" if dtypes.is_float(node.dtype) else node.dtype
    ends = wide[n] - error, wide[n], wide[n] + error
    return [meaning.apply(node._op, dtype, [*wide[:n], end, *wide[n + 1 :]]) for end in ends]


def _carried(node: Expr, value: Array, operands: list[Array], errors: list[Array | None]) -> Array:
    """How much the operands' errors can change a float."""
    total = np.zeros(())
    if node._op in (Op.MAXIMUM, Op.MINIMUM):
        a, b = (total if error is None else error for error in errors)
        apart = np.abs(operands[0].astype(np.float64) - operands[1].astype(np.float64)) > a + b
        return np.where(apart, np.where(value == operands[0], a, b), np.maximum(a, b))
    for n, error in enumerate(errors):
        if error is None or node._op in (Op.ADD, Op.SUBTRACT, Op.NEGATIVE, Op.ABSOLUTE):
            total = total if error is None else total + error
            continue
        low, middle, high = _at_ends(node, operands, n, error)
        change = np.fmax(np.abs(low - middle), np.abs(high - middle))
        # One end may leave the function's domain, as sqrt's does just below 0.
        unstable = (np.isnan(low) != np.isnan(high)) | ~np.isfinite(error)
        if node._op.pole == n:
            unstable |= error > np.abs(operands[n].astype(np.float64)) / 2
        total = total + np.where(unstable, np.inf, np.where(np.isnan(change), 0, change))
    return total


def _could_tip(
    node: Expr, value: Array, operands: list[Array], errors: list[Array | None]
) -> Array:
    """Where the operands' errors can change a bool or an integer."""
    if all(error is None for error in errors):
        return np.array(False)
    if node._op in COMPARISONS:
        a, b = (np.zeros(()) if error is None else error for error in errors)
        gap = np.abs(operands[0].astype(np.float64) - operands[1].astype(np.float64))
        # With the same value and the same error, they are taken to be one quantity.
        return np.asarray((gap <= a + b) & ((gap > 0) | (a != b)))
    assert errors[0] is not None
    low, _, high = _at_ends(node, operands, 0, errors[0])
    spans_zero = node.dtype == "bool" and np.abs(operands[0]) < errors[0]
    return np.asarray((low != value) | (high != value) | spans_zero)
