"""`tv.jax_function`. Only this module can be imported without JAX."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from typing import Any

from ...base.errors import DefinitionError, describe


def jax_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel, or a function for `tv.jit`, as a function of JAX's arrays.

    It works under `jax.jit`, `jax.grad` and `jax.vmap`, and XLA calls the kernel without Python.
    """
    if not callable(function):
        raise DefinitionError(
            f"jax_function takes a kernel or a function, not {describe(function)}"
        )
    if importlib.util.find_spec("jax") is None:
        raise DefinitionError("tv.jax_function needs JAX; pip install jax")
    from .functions import wrapped

    return wrapped(function)
