"""A kernel at given shapes as an operation of JAX, with its gradient. `native/xla.c` runs it."""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ..._native import lend_to_xla, results_for, xla_handlers
from ...ast.fingerprint import fingerprint
from ...ast.signature import Signature
from ...base import dtypes
from ...base.errors import CallError
from ...runtime.kernel import Kernel
from ..common.kernels import backward_of, parameters, signature_of

_TARGET = "tvmfront"
for _platform, _handler in xla_handlers().items():
    jax.ffi.register_ffi_target(_TARGET, _handler, _platform)
_numbers = itertools.count()


@functools.cache
def _key(kernel: Kernel) -> int:
    """A program gives the same keys in each run, so JAX's persistent cache still serves it."""
    signature = signature_of(kernel)
    text = repr((next(_numbers), kernel, signature and fingerprint(signature)))
    key = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], signed=True)
    lend_to_xla(kernel, key)
    return key


def require_kept(dtype: str, name: str, kernel: Kernel) -> None:
    if jax.dtypes.canonicalize_dtype(dtypes.to_numpy(dtype)) != dtypes.to_numpy(dtype):
        raise CallError(
            f"{kernel.name}: {name} is {dtype}, which JAX has only with jax_enable_x64 set"
        )


def operation(
    kernel: Kernel, shapes: Sequence[Sequence[int]], given: Mapping[str, int]
) -> Callable[..., Sequence[Any]]:
    """It takes an array for each input and scalar, and returns a list."""
    inputs, outputs = parameters(kernel)
    for name, dtype, _ in (*inputs, *outputs):
        require_kept(dtype, name, kernel)
    made, sizes = results_for(kernel, list(shapes), dict(given))
    types = [dtypes.to_numpy(x.dtype) for x in outputs]
    results = list(map(jax.ShapeDtypeStruct, made, types))
    words = np.array([_key(kernel), *sizes.values()], np.int64)

    @jax.custom_vjp
    def call(*arrays: Any) -> Any:
        return jax.ffi.ffi_call(_TARGET, results, vmap_method="expand_dims")(*arrays, call=words)

    def forward(*primals: Any) -> Any:
        arrays = [x.value for x in primals]
        # The keys of a dict stay Python's own.
        return call(*arrays), (arrays, {n: None for n, x in enumerate(primals) if x.perturbed})

    @functools.cache
    def pullback(varied: tuple[int, ...], used: tuple[int, ...]) -> Callable[..., Sequence[Any]]:
        backward = backward_of(kernel, varied, used, sizes)
        signature = signature_of(backward)
        assert isinstance(signature, Signature)
        own = {x.name: sizes[x.name] for x in signature.sizes}
        return operation(backward, [*shapes, *(made[n] for n in used)], own)

    def backward(saved: Any, cotangents: Sequence[Any]) -> Any:
        arrays, perturbed = saved
        varied = tuple(n for n in perturbed if dtypes.is_float(inputs[n].dtype))
        floats = (n for n, x in enumerate(outputs) if dtypes.is_float(x.dtype))
        used = tuple(n for n in floats if not isinstance(cotangents[n], SymbolicZero))
        found = {}
        if varied and used:
            gradients = pullback(varied, used)(*arrays, *(cotangents[n] for n in used))
            found = dict(zip(varied, gradients, strict=True))
        return tuple(map(found.get, range(len(arrays))))

    call.defvjp(forward, backward, symbolic_zeros=True)
    return jax.jit(call, inline=True)
