"""Finds or builds the kernel for the shapes and types that JAX traces a call with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import tvmfront as tv

from ...ast.expr import Expr, Variable
from ...ast.table import Op
from ...ast.tensor import Tensor
from ...base import arrays, dtypes, trees
from ...base.errors import CallError, DefinitionError, describe, listing
from ...jitting.jitted import Jitted
from ...ops.elementwise import as_tensor
from ...runtime.kernel import Kernel
from ...tile import TileArray
from ..common.helpers import cast
from ..common.kernels import Parameter, parameters
from .calls import operation


class _Array(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    # As a Python number is.
    is_weak: bool


def wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return _of_kernel(function) if isinstance(function, Kernel) else _of_function(function)


def _is_array(x: object) -> bool:
    return isinstance(x, jax.Array | np.ndarray | np.generic)


def _described(x: Any) -> _Array:
    kind = jax.typeof(x)
    if kind.dtype.name not in dtypes.NAMES:
        raise CallError(f"an argument is {kind.dtype.name}; use one of {listing(dtypes.NAMES)}")
    if not all(isinstance(n, int) for n in kind.shape):
        raise CallError(f"an argument has the symbolic shape {kind.shape}; kernels need numbers")
    return _Array(kind.shape, kind.dtype.name, kind.weak_type and not kind.shape)


def _of_kernel(kernel: Kernel) -> Callable[..., Any]:
    inputs, outputs = parameters(kernel)

    def argument(x: Any, parameter: Parameter) -> Any:
        name, dtype, role = parameter
        if not isinstance(x, jax.Array):
            return (arrays.as_scalar if role == "scalar" else arrays.as_input)(x, name, dtype)
        fits = x.weak_type and (dtypes.is_float(dtype) or not dtypes.is_float(x.dtype.name))
        if x.dtype.name != dtype and not fits:
            raise CallError(f"{kernel.name}: {name} must be {dtype}, but it is {x.dtype.name}")
        return x if x.dtype.name == dtype else x.astype(dtypes.to_numpy(dtype))

    @functools.cache
    def found(shapes: Any, sizes: Any, has_64_bits: bool) -> Callable[..., Sequence[Any]]:
        return operation(kernel, shapes, dict(sizes))

    def call(*args: Any, **sizes: int) -> Any:
        if len(args) != len(inputs):
            names = listing(x.name for x in inputs)
            raise CallError(f"{kernel.name} takes {len(inputs)} inputs ({names}), not {len(args)}")
        given = list(map(argument, args, inputs))
        shapes = tuple(_described(x).shape for x in given)
        named = tuple((name, arrays.as_size(n, name)) for name, n in sizes.items())
        results = found(shapes, named, jax.enable_x64.value)(*given)
        return results[0] if len(outputs) == 1 else tuple(results)

    call.__name__ = kernel.name
    return call


def _of_function(function: Callable[..., Any]) -> Callable[..., Any]:
    jitted = function if isinstance(function, Jitted) else tv.jit(function)
    if jitted._inplace:
        raise DefinitionError(
            f"{jitted._name} changes its arguments, and JAX's arrays never change"
        )

    @functools.cache
    def found(tree: Any, kinds: Sequence[Any], has_64_bits: bool) -> tuple[Any, trees.Structure]:
        inputs = {n: _input(x, f"arg{n}") for n, x in enumerate(kinds) if isinstance(x, _Array)}
        leaves = [_held(inputs[n]) if n in inputs else x[0] for n, x in enumerate(kinds)]
        args, keywords = jax.tree.unflatten(tree, leaves)
        traced = jitted._call_on_tensors(*trees.flatten((tuple(args), keywords)))
        results, structure = trees.flatten(traced, lambda x: isinstance(x, TileArray))
        kernel = tv.build(
            list(map(_output, results)),
            list(inputs.values()),
            jitted._target or ("cuda" if jax.default_backend() == "gpu" else "cpu"),
            jitted._name,
            records=jitted._records,
        )
        return operation(kernel, [kinds[n].shape for n in inputs], {}), structure

    def call(*args: Any, **keywords: Any) -> Any:
        leaves, tree = jax.tree.flatten((args, keywords))
        given = {n: x for n, x in enumerate(leaves) if _is_array(x) or type(x) is float}
        kinds = tuple(_described(x) if n in given else _static(x) for n, x in enumerate(leaves))
        run, structure = found(tree, kinds, jax.enable_x64.value)
        return trees.unflatten(structure, run(*given.values()))

    return functools.update_wrapper(call, function, updated=())


def _static(x: object) -> tuple[object, type]:
    try:
        hash(x)
    except TypeError:
        raise CallError(
            f"an argument must be an array, a number or a hashable value, not {describe(x)}"
        ) from None
    return x, type(x)


def _input(kind: _Array, name: str) -> Tensor | Variable:
    return tv.scalar(name, kind.dtype) if kind.is_weak else tv.placeholder(*kind[:2], name)


def _held(x: Tensor | Variable) -> Any:
    """A number takes the type of the tensor that it meets, as in `tv.jit`."""
    if isinstance(x, Tensor):
        return x
    return Expr(Op.CAST, "float64" if dtypes.is_float(x.dtype) else "int64", (x,), weak=True)


def _output(result: Any) -> Any:
    """Without jax_enable_x64, JAX has no 64-bit types."""
    if not isinstance(result, TileArray | Tensor | Expr | int | float | np.ndarray | np.generic):
        raise DefinitionError(f"for JAX, return real tensors or numbers, not {describe(result)}")
    tensor = as_tensor(result.array if isinstance(result, TileArray) else result)
    return cast(tensor, jax.dtypes.canonicalize_dtype(dtypes.to_numpy(tensor.dtype)).name)
