"""`tv.torch_function`: a function of tensors as a `torch.autograd.Function`."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...base.errors import CallError, DefinitionError, describe
from ...jitting.gradients import vjp
from ...jitting.jitted import jit


def torch_function(function: Callable[..., Any]) -> Any:
    """A subclass of `torch.autograd.Function`, whose forward and backward passes are kernels.

    Call its `apply` with tensors and numbers. `function` returns a tensor or a tuple of them.
    """
    if not callable(function):
        raise DefinitionError(f"torch_function takes a function, not {describe(function)}")
    if importlib.util.find_spec("torch") is None:
        raise DefinitionError("tv.torch_function needs PyTorch; pip install torch")
    import torch

    kernel = jit(function, target=getattr(function, "_target", None))
    pullbacks: dict[tuple[int, tuple[bool, ...]], Any] = {}

    def forward(context: Any, *args: Any) -> Any:
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        context.save_for_backward(*tensors)
        context.others = {n: x for n, x in enumerate(args) if not isinstance(x, torch.Tensor)}
        result = kernel(*(x.detach() if isinstance(x, torch.Tensor) else x for x in args))
        return tuple(map(to_torch, result)) if isinstance(result, tuple) else to_torch(result)

    def backward(context: Any, *cotangents: Any) -> Any:
        needed, saved = tuple(context.needs_input_grad), iter(context.saved_tensors)
        others = context.others
        args = [others[n] if n in others else next(saved) for n in range(len(needed))]
        if (key := (len(cotangents), needed)) not in pullbacks:
            # Itself such a function, so that PyTorch can differentiate again.
            pullbacks[key] = torch_function(pullback_of(function, needed))
        found = iter(pullbacks[key].apply(*args, *cotangents))
        return tuple(next(found) if wanted else None for wanted in needed)

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(getattr(function, "__name__", "function"), (torch.autograd.Function,), members)


def pullback_of(function: Callable[..., Any], needed: Sequence[bool]) -> Callable[..., Any]:
    def pullback(*args: Any) -> Any:
        def partial(*primals: Any) -> Any:
            varied = iter(primals)
            given = (next(varied) if wanted else x for wanted, x in zip(needed, args, strict=False))
            result = function(*given)
            return result if isinstance(result, tuple) else (result,)

        chosen = (x for wanted, x in zip(needed, args, strict=False) if wanted)
        return vjp(partial, *chosen)[1](args[len(needed) :])

    return pullback


def to_torch(array: Any) -> Any:
    import torch
    from torch.utils import dlpack

    if isinstance(array, np.ndarray) and array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    if isinstance(source := getattr(array, "_source", None), torch.Tensor):
        return source  # PyTorch allocated it.
    if not hasattr(array, "__dlpack__"):
        raise CallError(f"for PyTorch, return a tensor or a tuple of them, not {describe(array)}")
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else dlpack.from_dlpack(array)
