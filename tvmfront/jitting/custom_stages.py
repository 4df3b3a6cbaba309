"""`@tv.custom`: a C or C++ function as a stage, with a portable definition for other targets."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..ast import tracer
from ..ast.expr import Expr, settled
from ..ast.procedures import CFunction, c_function
from ..ast.tensor import Tensor
from ..base.errors import CallError, DefinitionError, describe, listing
from ..base.target import Target
from ..ops.custom import custom_stage
from ..ops.elementwise import as_tensor, is_whole
from .arguments import is_traced
from .jitted import jit

# A list, or a function from a call's arguments to one.
_Extras: TypeAlias = "Sequence[Any] | Callable[..., Sequence[Any]]"


def custom(
    source: str,
    *,
    language: str = "c",
    function: str | None = None,
    constants: _Extras = (),
    scratch: _Extras = (),
    needs: Target | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a function of tensors, whose work a function in `source` then does on the CPU.

    That one has the same name, unless `function` gives another. It takes the arguments, the
    outputs, the arrays in `constants`, memory for each `(shape, dtype)` in `scratch`, and then the
    dimensions of the arguments. A target that lacks what `needs` has uses the Python definition.
    """
    c_function(source, language, "unnamed" if function is None else function, needs)

    def decorate(portable: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(portable):
            raise DefinitionError(f"tv.custom decorates a function, not {describe(portable)}")
        code = c_function(source, language, function or getattr(portable, "__name__", ""), needs)

        @functools.wraps(portable)
        def stage(*positional: Any, **keywords: Any) -> Any:
            args = _in_order(portable, code, positional, keywords)
            if not is_traced(args):
                return jitted(*args)
            given = [as_tensor(x) if is_whole(x) else tracer.handle(settled(x)) for x in args]
            extras = [_listed(each, given, code) for each in (constants, scratch)]
            return custom_stage(code, portable, given, *extras)

        jitted = jit(stage)
        return stage

    return decorate


def _in_order(
    portable: Callable[..., Any], code: CFunction, args: Sequence[Any], keywords: dict[str, Any]
) -> Sequence[Any]:
    """Every argument, with the defaults, since C has neither those nor keywords."""
    try:
        bound = inspect.signature(portable).bind(*args, **keywords)
    except ValueError:  # It has no signature.
        bound = inspect.signature(lambda *args, **keywords: None).bind(*args, **keywords)
    except TypeError as error:
        raise CallError(f"{code.function}: {error}") from None
    bound.apply_defaults()
    if bound.kwargs:
        raise CallError(
            f"{code.function} cannot have keyword-only arguments: {listing(bound.kwargs)}"
        )
    return bound.args


def _listed(extras: _Extras, args: Sequence[Tensor | Expr], code: CFunction) -> Sequence[Any]:
    items = extras(*args) if callable(extras) else extras
    if not isinstance(items, list | tuple):
        raise DefinitionError(
            f"the constants and the scratch of {code.function} are lists, not {describe(items)}"
        )
    return items
