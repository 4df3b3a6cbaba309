"""The tuner's own inputs, and what the reference says of the outputs."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..ast.expr import Expr
from ..ast.signature import Signature
from ..ast.table import Op
from ..ast.tensor import Operation, Tensor
from ..base import arrays, dtypes
from ..base.arrays import Array
from ..base.errors import TuningError
from ..base.graph import postorder
from ..reference.evaluate import bind
from ..reference.interpreter import Interpreter
from ..reference.tolerance import Expected, Reference
from .jobs import Sample

# For each sample. The first round is finished however long it takes.
_REFERENCE_SECONDS = 0.75
_FIRST_ROUND = 64
_LARGEST_INTEGER = 100


class Answers(NamedTuple):
    # Whether random floats may be negative.
    signed: bool
    shapes: Sequence[tuple[int, ...]]
    expected: Sequence[Expected]


def arguments(signature: Signature, sample: Sample, signed: bool) -> list[Array]:
    """The same in every process."""
    if sample.examples is not None:
        return [np.array(each, order="C") for each in sample.examples]
    sizes: dict[Expr, Array] = {x: np.array(sample.sizes[x.name]) for x in signature.sizes}
    shape_of, random = Interpreter(sizes, {}).shape, np.random.default_rng(0)
    indexed = [
        extent
        for op in signature.operations
        for tensor, indices in _accesses(op)
        for extent, index in zip(shape_of(tensor._op), indices, strict=False)
        if _uses_data(index)
    ]
    made = []
    for parameter in signature.inputs:
        shape = shape_of(parameter._op) if isinstance(parameter, Tensor) else ()
        array = arrays.allocate(shape, parameter.name, parameter.dtype)
        if dtypes.is_float(parameter.dtype):
            low = -1 if signed and shape else 0.25
            array[...] = low + (1 - low) * random.random(shape)
        else:
            # Any integer may be an index.
            stop = min(indexed, default=_LARGEST_INTEGER)
            stop = max(min(stop, int(dtypes.highest(parameter.dtype)) + 1), 1)
            array[...] = random.integers(0, stop, shape) if shape else min(stop - 1, 1)
        made.append(array)
    return made


def answers(signature: Signature, sample: Sample) -> Answers:
    found = _answers(signature, sample, signed=True)
    finite = np.concatenate([np.isfinite(each.values) for each in found.expected])
    if sample.examples is None and (not finite.size or finite.mean() < 0.9):
        found = _answers(signature, sample, signed=False)  # For logarithms and roots.
    for tensor, shape, each in zip(signature.outputs, found.shapes, found.expected, strict=True):
        if math.prod(shape) and not each.positions.size:
            raise TuningError(
                f"no element of {tensor.name} can be checked, since rounding could change each of "
                "them entirely; pass examples= on which the program is better conditioned"
            )
    return found


def problem(signature: Signature, wanted: Answers, results: Sequence[Array]) -> str | None:
    for tensor, each, result in zip(signature.outputs, wanted.expected, results, strict=True):
        if (wrong := each.mismatches(result)).size:
            n = wrong[0]
            within = f" within {each.tolerances[n]:.2g}" * bool(each.tolerances[n])
            return (
                f"{element(tensor, result, each.positions[n])} is "
                f"{result.flat[each.positions[n]]}, not {each.values[n]}{within}; "
                f"{wrong.size} of {each.positions.size} checked elements are wrong"
            )
    return None


def element(tensor: Tensor, array: Array, position: int) -> str:
    indices = np.unravel_index(position, array.shape) if array.ndim else ()
    return f"{tensor.name}[{', '.join(map(str, indices))}]"


def is_steered_by_data(signature: Signature) -> bool:
    """Whether values decide which elements are read or written, or how long a loop is."""
    ops = signature.operations
    axes = [
        x for op in ops for node in op.nodes() if node._op is Op.REDUCE for x in node._attr.axes
    ]
    bounds = [
        bound for axis in (*axes, *(x for op in ops for x in op.axes)) for bound in axis._bounds
    ]
    indices = [index for op in ops for _, each in _accesses(op) for index in each]
    return any(map(_uses_data, (*bounds, *indices)))


def _answers(signature: Signature, sample: Sample, signed: bool) -> Answers:
    reference = Reference(*bind(signature, arguments(signature, sample, signed), sample.sizes))
    shapes = [reference.shape(tensor._op) for tensor in signature.outputs]
    expected = []
    for tensor, shape in zip(signature.outputs, shapes, strict=True):
        start, parts = time.monotonic(), []
        for positions in _rounds(shape):
            parts.append(reference.expected(tensor, positions))
            # The next round would take as long as all before it.
            if 2 * (time.monotonic() - start) > _REFERENCE_SECONDS / len(shapes):
                break
        joined = [np.concatenate(each) for each in zip(*parts, strict=True)]
        once = np.unique(joined[0], return_index=True)[1]
        expected.append(Expected(*(each[once] for each in joined)))
    return Answers(signed, shapes, expected)


def _rounds(shape: tuple[int, ...]) -> Iterator[Array]:
    """Ever more positions, then all. Corners come first, and half of the rest are near a border."""
    size, count, random = math.prod(shape), _FIRST_ROUND, np.random.default_rng(0)
    while count < size / 2:
        indices = []
        for dim, extent in enumerate(shape):
            index = random.integers(0, extent, count)
            depth = np.minimum(random.geometric(0.25, count) - 1, extent - 1)
            border = np.where(random.random(count) < 0.5, depth, extent - 1 - depth)
            index = np.where(random.random(count) < 1 - 0.5 ** (1 / len(shape)), border, index)
            corners = np.arange(min(2 ** len(shape), count // 2))
            index[: len(corners)] = (corners >> dim & 1) * (extent - 1)
            index[-1] = extent - 1
            indices.append(index)
        yield np.ravel_multi_index(indices, shape)
        count *= 2
    yield np.arange(size)


def _accesses(op: Operation) -> Iterator[tuple[Tensor, Sequence[Expr]]]:
    if op.targets:
        yield op.outputs[0], op.targets
    yield from ((node._attr, node._args) for node in op.nodes() if node._op is Op.READ)


def _uses_data(index: Expr) -> bool:
    return any(x._op in (Op.READ, Op.SCALAR) for x in postorder([index], lambda node: node._args))
