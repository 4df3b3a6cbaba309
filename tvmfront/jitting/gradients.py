"""`tv.grad`, `tv.value_and_grad` and `tv.vjp`. On arrays they compile; on tensors they define."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ast.expr import Expr
from ..ast.tensor import Tensor
from ..autodiff.reverse import gradients
from ..base import dtypes, trees
from ..base.errors import DefinitionError, describe
from ..ops import shapes, updates, writes
from ..ops.elementwise import as_tensor, astype, at, copy, full, made
from . import flow
from .arguments import is_array_of_numbers, is_traced
from .jitted import Jitted, jit

_Function = Callable[..., Any]


def grad(function: _Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Any:
    """The gradient of a function that returns one number, with respect to argument `argnums`.

    With `has_aux`, the function returns `(number, more)`, and this returns `(gradient, more)`.
    """
    both = _value_and_grad(function, argnums, has_aux)

    def gradient(*args: Any, **keywords: Any) -> Any:
        value, result = both(*args, **keywords)
        return (result, value[1]) if has_aux else result

    return _jitted(gradient, grad, function, argnums, has_aux)


def value_and_grad(
    function: _Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Any:
    """As `grad`, but it returns `(what the function returns, gradient)`, from one kernel."""
    both = _value_and_grad(function, argnums, has_aux)
    return _jitted(both, value_and_grad, function, argnums, has_aux)


def vjp(function: _Function, *primals: Any) -> tuple[Any, _Function]:
    """The function's result, and a function from its cotangent to a tuple of the primals'.

    On arrays, the second reads the primals again, so leave them unchanged until it has run. A
    function that is not jitted is traced at each call.
    """
    _require_callable(function)
    leaves, structure = trees.flatten(primals, is_array_of_numbers)
    if not is_traced(leaves):
        return _vjp_of_arrays(function, primals)
    sources = [_differentiable(leaf) for leaf in leaves]
    # Copies, so that other uses of the same tensors are not differentiated too.
    copies = [made(x.shape, functools.partial(at, x), f"{x.name}.varied") for x in sources]

    def call(*given: Tensor) -> Any:
        return flow.entered(function)(*trees.unflatten(structure, given))

    names = [x.name for x in sources]
    result = updates.called(call, copies, names) if writes.active.get() else call(*copies)
    results, layout = trees.flatten(result)
    outputs = [as_tensor(each) for each in results]

    def pullback(cotangent: Any) -> Any:
        given = _arranged(cotangent, layout, len(outputs))
        pairs = [
            (x, _cotangent(g, x))
            for x, g in zip(outputs, given, strict=True)
            if g is not None and dtypes.is_float(x.dtype)
        ]
        seeds = [g for _, g in pairs]
        with writes.using(None):  # Of the values as they were, whatever has been written since.
            found = gradients([x for x, _ in pairs], seeds, copies)
        return trees.unflatten(structure, [copy(x) if x in set(seeds) else x for x in found])

    held = [x if isinstance(x, Tensor) else y for x, y in zip(results, outputs, strict=True)]
    return trees.unflatten(layout, held), pullback


def _value_and_grad(function: _Function, argnums: int | Sequence[int], has_aux: bool) -> _Function:
    _require_callable(function)
    several = isinstance(argnums, tuple | list)
    numbers = [shapes.integer(n, "argnums") for n in (argnums if several else [argnums])]  # type: ignore[union-attr]

    def both(*args: Any, **keywords: Any) -> Any:
        if not all(-len(args) <= n < len(args) for n in numbers):
            raise DefinitionError(
                f"argnums is {argnums}, and there are {len(args)} positional arguments"
            )
        chosen = list(dict.fromkeys(n % len(args) for n in numbers))
        extra: list[Any] = []

        def partial(*primals: Any) -> Any:
            replaced = dict(zip(chosen, primals, strict=True))
            given = (replaced.get(n, arg) for n, arg in enumerate(args))
            result = flow.entered(function)(*given, **keywords)
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise DefinitionError(
                    f"with has_aux, the function must return a pair, not {describe(result)}"
                )
            extra.extend(result[1:] if has_aux else ())
            return _one_number(result[0] if has_aux else result)

        value, pullback = vjp(partial, *(args[n] for n in chosen))
        found = dict(zip(chosen, pullback(full((), 1, value.dtype)), strict=True))
        results = tuple(found[n % len(args)] for n in numbers)
        return (value, *extra) if has_aux else value, results if several else results[0]

    return both


def _vjp_of_arrays(function: _Function, primals: Sequence[Any]) -> tuple[Any, _Function]:
    forward = function if isinstance(function, Jitted) else jit(function)
    results, layout = trees.flatten(result := forward(*primals))
    # Unlike a closure, it can be pickled.
    return result, functools.partial(_pullback, forward, primals, layout, len(results))


def _pullback(
    forward: Jitted, primals: Sequence[Any], layout: trees.Structure, count: int, cotangent: Any
) -> Any:
    def backward(primals: Any, cotangent: Any) -> Any:
        return vjp(forward, *primals)[1](cotangent)

    forward._backward = forward._backward or jit(backward, target=forward._target)
    # As arrays, so that a list of them is not taken for one array.
    leaves = _arranged(cotangent, layout, count)
    given = [np.asarray(x) if type(x) in (int, float) else x for x in leaves]
    return forward._backward(primals, trees.unflatten(layout, given))


def _arranged(cotangent: object, layout: trees.Structure, count: int) -> list[Any]:
    given = trees.flatten_like(layout, cotangent)
    if given is None or any(isinstance(x, tuple | dict) for x in given):
        raise DefinitionError(f"expected {count} cotangents, arranged like the results")
    return given


def _jitted(derived: _Function, maker: _Function, function: _Function, *options: Any) -> Any:
    derived.__name__ = f"{maker.__name__}_{getattr(function, '__name__', 'function').strip('<>')}"
    derived.__wrapped__ = function  # type: ignore[attr-defined]
    jitted = jit(derived, target=getattr(function, "_target", None))
    jitted._made_by = maker, (function, *options)
    return jitted


def _require_callable(function: object) -> None:
    if not callable(function):
        raise DefinitionError(f"expected a function to differentiate, not {describe(function)}")


def _differentiable(leaf: object) -> Tensor:
    tensor = as_tensor(leaf)
    if not dtypes.is_float(tensor.dtype):
        name = leaf if isinstance(leaf, Expr) else tensor.name
        raise DefinitionError(f"gradients are with respect to floats, and {name} is {tensor.dtype}")
    return tensor


def _one_number(result: object) -> Tensor:
    if isinstance(result, tuple | list | dict | None):
        got = describe(result)
    elif (tensor := as_tensor(result)).ndim or not dtypes.is_float(tensor.dtype):
        got = f"{tensor.dtype} of shape {shapes.texts([tensor.shape])}"
    else:
        return tensor
    raise DefinitionError(
        f"tv.grad needs a function that returns one float, not {got}; sum it, or use tv.vjp"
    )


def _cotangent(given: object, output: Tensor) -> Tensor:
    tensor = as_tensor(given)
    if not shapes.are_same(tensor.shape, output.shape):
        raise DefinitionError(
            f"a cotangent and its result have shapes {shapes.texts([tensor.shape, output.shape])}"
        )
    return tensor if tensor.dtype == output.dtype else astype(tensor, output.dtype)
