"""A digest of everything about a program that its compiled code depends on."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Sequence
from typing import Any

from ..base.arrays import as_bytes
from ..base.graph import postorder
from . import functions
from .control import Loop, Write
from .expr import Expr, Variable
from .procedures import CustomStage, TileMap
from .signature import Signature, operations
from .table import Op
from .tensor import Operation, Procedure, Tensor, operands
from .thread_code import ThreadKernel


def or_nan(test: Expr, value: Expr) -> Expr:
    """`test | isnan(value)`, which counts as `test` alone in the key of tuning records.

    Records that are stored for a gradient have the key of the plain test, and must still apply.
    """
    return Expr(Op.BITWISE_OR, "bool", (test, functions.isnan(value)), "correction")


def fingerprint(signature: Signature, with_memory: bool = True) -> str:
    """Equal for programs that were written alike, in any process. Source lines do not count.

    Stored tuning records are found by the one without `tv.jit`'s assumptions about memory, so
    that must never change.
    """
    inputs = [p for p in signature.inputs if isinstance(p, Tensor)]
    digest = _digest(signature.parameters, inputs, signature.operations, with_memory)
    if not with_memory:
        return digest
    places = {op: n for n, op in enumerate(signature.operations)}
    homes = {output: places.get(x._op) for x, output in signature.lives_in.items()}
    memory = [(homes.get(output), output in signature.dense) for output in signature.outputs]
    return hashlib.sha256(f"{digest}{memory}".encode()).hexdigest()


def _digest(
    parameters: Sequence[Tensor | Variable],
    inputs: Sequence[Tensor],
    ops: Sequence[Operation],
    with_memory: bool,
) -> str:
    digest = hashlib.sha256()
    numbers: dict[object, int] = {}

    def counted(node: Expr) -> Expr:
        return node._args[0] if node._op is Op.BITWISE_OR and node._attr else node

    def number(*things: Any) -> list[int]:
        keys = [(x._op, x._position) if type(x) is Tensor else x for x in things]
        keys = keys if with_memory else [counted(x) if type(x) is Expr else x for x in keys]
        return [numbers.setdefault(key, len(numbers)) for key in keys]

    def record(*fields: object) -> None:
        digest.update(repr(fields).encode())

    for parameter in parameters:
        record(number(parameter), parameter.name, parameter.dtype)
    for op in (*(each._op for each in inputs), *ops):
        if procedure := op.procedure:
            record(procedure in numbers or _outline(procedure))
            record(number(procedure, *procedure.results))
        record(op.kind, op.name, op.time, op.reducer and op.reducer.name, len(op.shape))
        if with_memory:
            record(op.strided_dims)
        record(number(*op.outputs), [tensor.dtype for tensor in op.outputs])
        record(number(*op.axes), [axis.name for axis in op.axes], number(*op.captured))
        record(number(*op.state.outputs) if op.state else None)
        nodes = op.nodes()
        if not with_memory:
            nodes = postorder(op.expressions(), lambda x: [*map(counted, operands(x))])
        for node in nodes:
            attr = node._attr
            if node._op is Op.READ:
                attr = number(attr)
            elif node._op is Op.REDUCE:
                reducer = attr.reducer
                parts = (*reducer.left, *reducer.right, *reducer.combined, *reducer.identity)
                attr = reducer.name, number(*attr.axes, *parts), [axis.name for axis in attr.axes]
            elif isinstance(attr, float):
                attr = struct.pack("<d", attr)
            record(number(node, *node._args), node._op, node._dtype, attr)
        record(number(*op.expressions()))
        if op.data is not None and not with_memory:
            digest.update(as_bytes(op.data.array()).data)
    return digest.hexdigest()


def _outline(procedure: Procedure) -> object:
    if isinstance(procedure, ThreadKernel):
        return procedure.outline()
    if isinstance(procedure, Write):
        return len(procedure.targets), len(procedure.limits), procedure.subject
    if isinstance(procedure, Loop):
        return _outline_of_loop(procedure)
    assert isinstance(procedure, TileMap | CustomStage)
    inputs, outputs = procedure.inputs, procedure.outputs
    inner = _digest((*inputs, *outputs), inputs, operations(outputs), False)
    if isinstance(procedure, TileMap):
        return inner, procedure.tiles, procedure.timed
    return inner, procedure.code.identity, procedure.parameters


def _outline_of_loop(loop: Loop) -> object:
    tests = Operation("compute", "tests", (), [], "", values=(*loop.tests, *loop.values))
    parameters: list[Tensor | Variable] = [*loop.inputs, *loop.roots, *loop.bound]
    inner = _digest(parameters, loop.inputs, [*operations(loop.roots), tests], False)
    problems = [each.problem for each in loop.conditions.requirements]
    return inner, len(loop.outputs), loop.steps[3:], loop.proceeds, loop.is_independent, problems
