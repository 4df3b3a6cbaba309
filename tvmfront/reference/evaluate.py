"""`tv.evaluate`: the reference that every schedule must agree with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ast.control import Loop, Write
from ..ast.expr import Expr, Variable
from ..ast.procedures import Subprogram, TileMap
from ..ast.signature import Signature, checked_outputs, checked_sizes, operations
from ..ast.tensor import Operation, Tensor
from ..ast.text import shape_text
from ..ast.thread_code import ThreadKernel
from ..base import arrays, dtypes
from ..base.arrays import Array
from ..base.errors import CallError, listing
from .control import run_loop, run_write
from .interpreter import Interpreter
from .lockstep import Lockstep


def evaluate(
    outputs: Tensor | Sequence[Tensor], inputs: Sequence[Tensor | Variable]
) -> Callable[..., Any]:
    """A slow NumPy version of a kernel, which is called the same way. It needs no compiler."""
    return functools.partial(_call, Signature(checked_outputs(outputs), inputs))


def _call(signature: Signature, /, *args: object, out: object = None, **sizes: int) -> Any:
    given = _arguments(signature, args, out)
    interpreter = Interpreter(*_bound(signature, given, sizes))
    with np.errstate(all="ignore"):
        _run(interpreter, signature.operations)
    results: list[Any] = [interpreter.arrays[tensor] for tensor in signature.outputs]
    originals = arrays.as_outputs(out, [tensor.name for tensor in signature.outputs])
    for n, view in enumerate(given[len(args) :]):
        if view is not None:
            view[...] = results[n]
            results[n] = originals[n]
    return results[0] if len(results) == 1 else tuple(results)


def _run(interpreter: Interpreter, ops: Sequence[Operation]) -> None:
    for op in ops:
        if op.procedure is None:
            interpreter.run(op)
        elif op.outputs[0] in interpreter.arrays:
            continue
        elif isinstance(op.procedure, Write):
            run_write(interpreter, op.procedure)
        elif isinstance(op.procedure, Loop):
            run_loop(interpreter, op.procedure, _run)
        elif isinstance(op.procedure, Subprogram):
            _run_subprogram(interpreter, op.procedure, op.procedure.live(ops))
        else:
            assert isinstance(op.procedure, ThreadKernel)
            Lockstep(op.procedure, interpreter).run()


def _run_subprogram(outer: Interpreter, procedure: Subprogram, live: Sequence[int]) -> None:
    """A count of cycles is 0."""
    for result in procedure.results:
        outer.arrays[result] = arrays.allocate(outer.shape(result._op), result.name, result.dtype)
        outer.arrays[result][...] = 0
    tiles = np.ndindex(len(procedure.tiles)) if isinstance(procedure, TileMap) else [()]
    for tile in tiles:
        given = zip(procedure.inputs, procedure.arrays, strict=False)
        shards = {own: outer.arrays[x][*tile[: x.ndim - own.ndim], ...] for own, x in given}
        inner = Interpreter(outer._variables, shards)
        _run(inner, operations(procedure.outputs[n] for n in live))
        for n in live:
            outer.arrays[procedure.results[n]][*tile, ...] = inner.arrays[procedure.outputs[n]]


def bind(
    signature: Signature, args: Sequence[object], sizes: dict[str, int]
) -> tuple[dict[Expr, Array], dict[Tensor, Array]]:
    """The values of a call's sizes and scalars, and of its tensors."""
    return _bound(signature, _arguments(signature, args, None), sizes)


def _bound(
    signature: Signature, given: Sequence[Array | None], sizes: dict[str, int]
) -> tuple[dict[Expr, Array], dict[Tensor, Array]]:
    variables = _solve_sizes(signature, given, sizes)
    tensors: dict[Tensor, Array] = {}
    for parameter, array in zip(signature.inputs, given, strict=False):
        assert array is not None
        native = array.astype(dtypes.to_numpy(parameter.dtype), copy=False)
        if isinstance(parameter, Tensor):
            tensors[parameter] = native
        else:
            variables[parameter] = native
    interpreter = Interpreter(variables, tensors)
    with np.errstate(all="ignore"):
        for parameter, array in zip(signature.parameters, given, strict=True):
            if array is not None and isinstance(parameter, Tensor):
                if array.shape != interpreter.shape(parameter._op):
                    raise _wrong_shape(parameter, array)
    return variables, tensors


def _arguments(signature: Signature, args: Sequence[object], out: object) -> list[Array | None]:
    if len(args) != len(signature.inputs):
        names = listing(parameter.name for parameter in signature.inputs)
        raise CallError(f"expected {len(signature.inputs)} inputs ({names}), not {len(args)}")
    given: list[Array | None] = []
    for parameter, value in zip(signature.inputs, args, strict=True):
        coerce = arrays.as_input if isinstance(parameter, Tensor) else arrays.as_scalar
        given.append(coerce(value, parameter.name, parameter.dtype))
    originals = arrays.as_outputs(out, [tensor.name for tensor in signature.outputs])
    for tensor, value in zip(signature.outputs, originals, strict=True):
        given.append(None if value is None else arrays.as_output(value, tensor.name, tensor.dtype))
    for parameter, array in zip(signature.parameters, given, strict=True):
        if array is not None and isinstance(parameter, Tensor) and array.ndim != parameter.ndim:
            raise _wrong_shape(parameter, array)
    return given


def _solve_sizes(
    signature: Signature, given: Sequence[Array | None], keywords: dict[str, int]
) -> dict[Expr, Array]:
    names = [size.name for size in signature.sizes]
    known = checked_sizes(signature.sizes, keywords)
    for source in signature.sources:
        array = given[source.parameter]
        if array is not None:
            solved = (array.shape[source.dim] - source.offset) // source.scale
            known.setdefault(names[source.size], max(solved, 0))
    if missing := [name for name in names if name not in known]:
        raise CallError(f"the arrays do not settle size {missing[0]}; pass {missing[0]}=...")
    return {size: np.array(known[size.name], np.int64) for size in signature.sizes}


def _wrong_shape(tensor: Tensor, array: Array) -> CallError:
    return CallError(f"{tensor.name} must have shape {shape_text(tensor.shape)}, not {array.shape}")
