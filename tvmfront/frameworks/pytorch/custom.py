"""A kernel, or a function for `tv.jit`, as one of PyTorch's custom operators."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

import tvmfront as tv

from ..._native import results_for
from ...ast.signature import Signature
from ...base import dtypes, trees
from ...base.errors import CallError, DefinitionError
from ...jitting.jitted import Jitted
from ...ops.elementwise import as_tensor
from ...runtime.kernel import Kernel
from ..common.assumptions import Assumptions
from ..common.kernels import backward_of, parameters, signature_of
from .calls import as_array
from .functions import pullback_of, to_torch
from .sizes import hint, value_of
from .table import DTYPES

_NUMBERS = {"int": "SymInt", "float": "float", "bool": "bool"}
# A result's shape and type.
_Result = tuple[Sequence[Any], str]


class _Operator:
    """`kinds` has the type of each argument, as a schema writes it."""

    def __init__(
        self, name: str, function: Callable[..., Any], kinds: Sequence[str], outputs: int
    ) -> None:
        self.name, self.function, self.kinds, self.outputs = name, function, kinds, outputs

    def results(self, args: Sequence[Any]) -> list[_Result]:
        """For tensors with no data, whose dimensions may be symbolic."""
        raise NotImplementedError

    def backward(self, name: str, varied: Sequence[int], used: Sequence[int]) -> _Operator:
        """It also takes the cotangents of the `used` results, and gives the `varied` arguments'."""
        raise NotImplementedError

    def passed_back(self, backward: Any, args: Sequence[Any], cotangents: Sequence[Any]) -> Any:
        """What that one is called with."""
        return *args, *cotangents

    def _packed(self, results: Sequence[Any]) -> Any:
        if len(results) != self.outputs:
            raise CallError(f"{self.name} has {len(results)} results; pass outputs={len(results)}")
        return results[0] if self.outputs == 1 else tuple(results)

    def _run(self, *args: Any) -> Any:
        given = [as_array(x) if torch.is_tensor(x) and x.is_cpu else _plain(x) for x in args]
        results = trees.flatten(self.function(*given))[0]
        return self._packed([to_torch(x).contiguous() for x in results])

    def _fake(self, *args: Any) -> Any:
        device = next((x.device for x in args if torch.is_tensor(x)), None)
        made = [(shape, getattr(torch, dtype)) for shape, dtype in self.results(args)]
        return self._packed([torch.empty(x, dtype=dtype, device=device) for x, dtype in made])

    def registered(self) -> Any:
        arguments = ", ".join(f"{kind} arg{n}" for n, kind in enumerate(self.kinds))
        results = "Tensor" if self.outputs == 1 else f"({', '.join(['Tensor'] * self.outputs)})"
        schema = f"({arguments}) -> {results}"
        made = torch.library.custom_op(self.name, self._run, mutates_args=(), schema=schema)
        made.register_fake(self._fake)

        @functools.cache
        def pullback(varied: tuple[int, ...], used: tuple[int, ...]) -> Any:
            name = "_".join(map(str, (self.name, "d", *varied, "from", *used)))
            return (backward := self.backward(name, varied, used)), backward.registered()

        def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            ctx.save_for_backward(*filter(torch.is_tensor, inputs))
            ctx.numbers = {n: x for n, x in enumerate(inputs) if not torch.is_tensor(x)}
            results = [output] if self.outputs == 1 else output
            ctx.used = tuple(n for n, x in enumerate(results) if x.is_floating_point())

        def backward(ctx: Any, *cotangents: Any) -> Any:
            saved, places = iter(ctx.saved_tensors), range(len(self.kinds))
            args = [ctx.numbers[n] if n in ctx.numbers else next(saved) for n in places]
            varied = tuple(n for n in places if ctx.needs_input_grad[n])
            operator, call = pullback(varied, ctx.used)
            found = call(*self.passed_back(operator, args, [cotangents[n] for n in ctx.used]))
            gradients = dict(zip(varied, [found] if len(varied) == 1 else found, strict=True))
            return tuple(map(gradients.get, places))

        made.register_autograd(backward, setup_context=save)
        return made


def _plain(x: Any) -> Any:
    return x.detach().contiguous() if torch.is_tensor(x) else x


def _dtype(x: torch.Tensor) -> str:
    return DTYPES.get(x.dtype, str(x.dtype))


class _OfKernel(_Operator):
    """Sizes that the inputs do not settle are further arguments."""

    def __init__(self, name: str, kernel: Kernel) -> None:
        self._kernel, self._signature = kernel, signature_of(kernel)
        self._inputs, self._outputs = parameters(kernel)
        self._open = _open_sizes(self._signature) if self._signature else []
        kinds = ["Tensor" if x.role == "input" else _kind(x.dtype) for x in self._inputs]
        super().__init__(name, self._call, kinds + ["SymInt"] * len(self._open), len(self._outputs))

    def _sizes(self, args: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._open, args[len(self._inputs) :], strict=True))

    def _call(self, *args: Any) -> Any:
        return self._kernel(*args[: len(self._inputs)], **self._sizes(args))

    def solved(self, args: Sequence[Any]) -> dict[str, Any]:
        assert self._signature is not None
        sizes = self._sizes(args)
        for size, n, dim, scale, offset in self._signature.sources:
            if n < len(self._inputs):
                name = self._signature.sizes[size].name
                sizes.setdefault(name, (args[n].shape[dim] - offset) // scale)
        return sizes

    def results(self, args: Sequence[Any]) -> list[_Result]:
        shapes = [getattr(x, "shape", ()) for x in args[: len(self._inputs)]]
        if self._signature is None:  # This ties the graph to these shapes.
            made = results_for(self._kernel, [[*map(int, x)] for x in shapes], {})[0]
        else:
            given = {name: hint(n) for name, n in self._sizes(args).items()}
            example = [[*map(hint, x)] for x in shapes]
            if not any(None in x for x in (*example, given.values())):
                results_for(self._kernel, example, given)  # It refuses shapes that do not fit.
            sizes = self.solved(args)
            made = [tuple(value_of(n, sizes) for n in x.shape) for x in self._signature.outputs]
        return [(shape, x.dtype) for shape, x in zip(made, self._outputs, strict=True)]

    def backward(self, name: str, varied: Sequence[int], used: Sequence[int]) -> _Operator:
        return _OfKernel(name, backward_of(self._kernel, varied, used, {}))

    def passed_back(self, backward: Any, args: Sequence[Any], cotangents: Sequence[Any]) -> Any:
        sizes = self._sizes(args)
        return *args[: len(self._inputs)], *cotangents, *(sizes[name] for name in backward._open)


class _OfFunction(_Operator):
    function: Jitted

    def results(self, args: Sequence[Any]) -> list[_Result]:
        sizes: dict[str, Any] = {}

        def dim(value: Any) -> Any:
            if not isinstance(value, torch.SymInt) or value.node.expr.is_Integer:
                return hint(value)
            sizes[name := str(value)] = value
            return tv.size(name)

        def argument(x: Any) -> Any:
            if not torch.is_tensor(x):
                return dim(x)
            return tv.placeholder([*map(dim, x.shape)], _dtype(x))

        given = list(map(argument, args))
        assumed = Assumptions(list(sizes), {name: hint(x) for name, x in sizes.items()})
        with assumed.active():
            tensors = [as_tensor(x) for x in trees.flatten(self.function(*given))[0]]
        for condition in assumed.conditions:
            bool(value_of(condition, sizes))  # PyTorch guards on it.
        return [([value_of(n, sizes) for n in x.shape], x.dtype) for x in tensors]

    def backward(self, name: str, varied: Sequence[int], used: Sequence[int]) -> _Operator:
        def floats(*args: Any) -> Any:
            results = trees.flatten(self.function(*args))[0]
            return tuple(results[n] for n in used)

        pullback = pullback_of(floats, [n in varied for n in range(len(self.kinds))])
        kinds = [*self.kinds, *["Tensor"] * len(used)]
        return _OfFunction(name, tv.jit(pullback, target=self.function._target), kinds, len(varied))


def _kind(dtype: str) -> str:
    return "bool" if dtype == "bool" else "float" if dtypes.is_float(dtype) else "SymInt"


def _open_sizes(signature: Signature) -> list[str]:
    settled = {x.size for x in signature.sources if x.parameter < len(signature.inputs)}
    return [size.name for n, size in enumerate(signature.sizes) if n not in settled]


def registered(name: str, function: Callable[..., Any], outputs: int) -> Any:
    if isinstance(function, Kernel):
        return _OfKernel(name, function).registered()
    jitted = function if isinstance(function, Jitted) else tv.jit(function)
    if jitted._inplace:
        raise DefinitionError(f"{jitted._name} changes its arguments; return new tensors instead")
    kinds = []
    for each in inspect.signature(function).parameters.values():
        if each.kind > each.POSITIONAL_OR_KEYWORD:
            raise DefinitionError(f"an operator has only plain parameters, and {each} is not one")
        kinds.append(_NUMBERS.get(getattr(each.annotation, "__name__", each.annotation), "Tensor"))
    return _OfFunction(name, jitted, kinds, outputs).registered()
