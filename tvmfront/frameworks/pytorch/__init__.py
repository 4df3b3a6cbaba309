"""`tv.torch_operator`. Only this module and `functions` can be imported without PyTorch."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Callable
from typing import Any

from ...base.errors import DefinitionError, describe


def torch_operator(name: str, function: Callable[..., Any], outputs: int = 1) -> Any:
    """Registers a kernel, or a function for `tv.jit`, as a custom operator, and returns that.

    It has a gradient, and `torch.compile` keeps it in the graph. `name` is as in "mine::blur".
    `outputs` is the number of a function's results. Its parameters are tensors, unless they are
    annotated as `int`, `float` or `bool`.
    """
    if not isinstance(name, str) or not re.fullmatch(r"(?a)(?!\d)\w+::(?!\d)\w+", name):
        raise DefinitionError(f'an operator\'s name is like "mine::blur", not {describe(name)}')
    if not callable(function):
        raise DefinitionError(
            f"torch_operator takes a kernel or a function, not {describe(function)}"
        )
    if type(outputs) is not int or outputs < 1:
        raise DefinitionError(f"outputs must be a positive int, not {describe(outputs)}")
    if importlib.util.find_spec("torch") is None:
        raise DefinitionError("tv.torch_operator needs PyTorch; pip install torch")
    from .custom import registered

    return registered(name, function, outputs)
