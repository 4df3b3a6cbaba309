"""Reverse mode over a graph of tensors. The gradients are ordinary tensors."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..ast import functions
from ..ast.compute import compute, scan, scatter
from ..ast.control import Loop, Write
from ..ast.expr import Expr, Variable, literal, settled
from ..ast.procedures import CustomStage, TileMap
from ..ast.rewriting import fresh_axes, substitute
from ..ast.table import Op
from ..ast.tensor import Operation, Tensor
from ..base import dtypes
from ..base.errors import DefinitionError
from ..base.graph import postorder
from ..ops.arranging import flip
from ..ops.elementwise import at, full
from .control import through_loop, through_write
from .flows import Backward
from .subprograms import through_subprogram
from .transposition import Flow, gathered, total_of, without_borders

_Flows = Iterator[tuple[Tensor, Flow]]
_TRANSPARENT = Write, Loop, TileMap, CustomStage


def gradients(
    outputs: Sequence[Tensor], cotangents: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """For each input, the sum over the outputs of cotangent times derivative."""
    ops, leaves = postorder([each._op for each in outputs], _sources), set(inputs)
    active = set(inputs)
    for op in ops:
        read = (node._attr for node in op.nodes() if node._op is Op.READ)
        varies = not active.isdisjoint(op.pullback.sources if op.pullback else read)
        if varies and not op.stops_gradient:
            active.update(each for each in op.outputs if dtypes.is_float(each.dtype))
    arrived: defaultdict[Tensor, list[Flow | Tensor]] = defaultdict(list)
    for output, cotangent in zip(outputs, cotangents, strict=True):
        arrived[output].append(cotangent)
    # A procedure's turn comes once all its results have their cotangents.
    firsts = {op.procedure: op for op in reversed(ops)}
    for op in reversed(ops):
        results = op.procedure.results if op.procedure else op.outputs
        wanted = [x for x in results if x in active and x in arrived and x not in leaves]
        if not wanted or (op.procedure and firsts[op.procedure] is not op):
            continue
        if op.procedure and not (op.pullback or isinstance(op.procedure, _TRANSPARENT)):
            raise DefinitionError(
                f"there is no gradient through the {op.procedure.noun} {op.name} (defined at "
                f"{op.location}); use tv.stop_gradient"
            )
        totals = {tensor: _total(tensor, arrived[tensor]) for tensor in wanted}
        for source, flow in _through(op, totals, active):
            arrived[source].append(flow)
    return [_total(tensor, arrived[tensor]) for tensor in inputs]


def _through(
    op: Operation, totals: dict[Tensor, Tensor], active: set[Tensor]
) -> Iterator[tuple[Tensor, Flow | Tensor]]:
    if isinstance(op.procedure, Loop):
        return through_loop(op.procedure, totals, active, gradients)
    if isinstance(op.procedure, Write):
        return through_write(op.procedure, totals[op.outputs[0]])
    if op.pullback:
        return zip(op.pullback.sources, op.pullback.function(totals[op.outputs[0]]), strict=True)
    if isinstance(op.procedure, TileMap | CustomStage):
        return through_subprogram(op.procedure, totals, active, gradients)
    return {"compute": _compute, "scan": _scan, "scatter": _scatter}[op.kind](op, totals, active)


def _sources(op: Operation) -> Sequence[Operation]:
    """What a reshape was given may be a view, which it does not read."""
    return [x._op for x in op.pullback.sources] if op.pullback else op.producers()


def _total(tensor: Tensor, parts: Sequence[Flow | Tensor]) -> Tensor:
    if not parts:
        return full(tensor.shape, 0, tensor.dtype)
    if len(parts) == 1 and isinstance(parts[0], Tensor):
        return parts[0]
    zero = settled(0)
    axes = tuple(Variable(Op.INDEX, "i", bounds=(zero, dim)) for dim in tensor._op.shape)
    flows = [Flow(axes, axes, (), at(x, axes)) if isinstance(x, Tensor) else x for x in parts]
    return total_of(flows, tensor.shape, f"d_{tensor.name}")


def _compute(op: Operation, cotangents: dict[Tensor, Tensor], active: set[Tensor]) -> _Flows:
    values = substitute(op.values, {})
    stored = {value: x._read(op.axes) for value, x in zip(values, op.outputs, strict=True)}
    seeds = [(values[x._position], at(g, op.axes)) for x, g in cotangents.items()]
    return Backward(active, stored, True).flows(seeds, op.axes)


def _scatter(op: Operation, cotangents: dict[Tensor, Tensor], active: set[Tensor]) -> _Flows:
    assert op.reducer is not None
    ((result, cotangent),) = cotangents.items()
    axes, renamed = fresh_axes(op.axes, {})
    value, *targets = substitute([*op.values, *op.targets], renamed)
    g = cotangent._read(targets).astype(value.dtype)
    guards: tuple[Expr, ...] = ()
    if op.reducer.name != "sum":
        guards = (value.astype(result.dtype) == result._read(targets),)
        ties = scatter(result.shape, targets, guards[0], axes, name="ties", dtype=value.dtype)
        g = g / functions.maximum(ties._read(targets), 1)
    return Backward(active, {}, True).flows([(value, g)], axes, guards)


def _scan(op: Operation, cotangents: dict[Tensor, Tensor], active: set[Tensor]) -> _Flows:
    """A second scan runs backward in time, and finds each step's whole cotangent."""
    assert op.state is not None
    shape, time = op.outputs[0].shape, op.time
    # Copies, so that reading the state is told apart from any other use of the result.
    earlier = {
        state: compute(shape, lambda *i, x=x: x._read(i), f"{x.name}.state")
        for state, x in zip(op.state.outputs, op.outputs, strict=True)
    }
    values = substitute(op.values, {}, lambda x, i: earlier[x]._read(i) if x in earlier else None)
    floats = [x for x in op.outputs if dtypes.is_float(x.dtype)]
    roots = [values[x._position] for x in floats]
    copies = [earlier[op.state.outputs[x._position]] for x in floats]

    # Each value is `where(t > 0, step, init)`, and a step that uses t cannot be part of an init.
    steps = {values[x._position]._args[1]: x for x in floats}
    stored = {step: x._read(op.axes) for step, x in steps.items() if op.axes[time] in step._free}

    def mirrored(indices: Sequence[Expr]) -> list[Expr]:
        return [shape[time] - 1 - x if n == time else x for n, x in enumerate(indices)]

    def from_outside(tensor: Tensor, indices: Sequence[Expr]) -> Expr:
        return at(cotangents[tensor], indices) if tensor in cotangents else literal(0, tensor.dtype)

    def last_step(*i: Expr) -> tuple[Expr, ...]:
        return tuple(from_outside(x, [*i[:time], shape[time] - 1, *i[time:]]) for x in floats)

    def step(later: tuple[Tensor, ...], *i: Expr) -> tuple[Expr, ...]:
        position = mirrored(i)
        seeds = [(x, g._read(mirrored(op.axes))) for x, g in zip(roots, later, strict=True)]
        terms = {copy: [from_outside(x, position)] for copy, x in zip(copies, floats, strict=True)}
        is_later = op.axes[time] > position[time]
        for copy, flow in Backward(set(copies), stored, False).flows(seeds, op.axes, (is_later,)):
            terms[copy] += (gathered(part, shape, position) for part in without_borders(flow))
        return tuple(functools.reduce(Expr.__add__, each) for each in terms.values())

    backward = scan(shape, last_step, step, time, f"d_{op.name}")
    seeds = [(x, at(flip(g, time), op.axes)) for x, g in zip(roots, backward, strict=True)]
    return Backward(active, stored, True).flows(seeds, op.axes)
