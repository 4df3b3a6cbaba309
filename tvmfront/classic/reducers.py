"""`te.reduce_axis`, `te.comm_reducer`, and the three standard reducers."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..base.errors import DefinitionError, describe
from .expressions import IterVar, PrimExpr, Var, as_condition, as_expr, as_integer, binary, const
from .functions import max_value, min_value


class Reduction(NamedTuple):
    """What a "reduce" node carries. Its arguments are the terms, the condition, then the axes."""

    name: str
    axes: tuple[IterVar, ...]
    # The left operands, then the right ones, of which `combined` is a function.
    operands: tuple[Var, ...]
    combined: tuple[PrimExpr, ...]
    identity: tuple[PrimExpr, ...]


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def require_callable(function: object, count: int, what: str) -> inspect.BoundArguments:
    try:
        return inspect.signature(function).bind(*range(count))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise DefinitionError(
            f"{what} must be a function of {count} argument{'s' * (count != 1)}"
        ) from None


def bounds_of(dom: object, name: object) -> tuple[PrimExpr, ...]:
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise DefinitionError(f"the range of {name} is a pair (start, stop), not {describe(dom)}")
    return tuple(as_integer(bound, f"a bound of {name}") for bound in dom)


def reduce_axis(dom: Sequence[Any], name: str = "rv") -> IterVar:
    """An axis to reduce over, from `dom[0]` up to `dom[1]`."""
    return IterVar(name, bounds_of(dom, name), reduces=True)


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A reducer, called like `te.sum`. `fidentity` takes the dtype of each value."""
    require_callable(fcombine, 2, f"the fcombine of {name}")

    def reducer(
        expr: Any, axis: Any, where: Any = None, init: Any = None, *more: Any
    ) -> PrimExpr | tuple[PrimExpr, ...]:
        axes = as_list(axis)
        if not all(isinstance(each, IterVar) and each._reduces for each in axes):
            if isinstance(axis, tuple | list):
                raise DefinitionError(f"{name} takes axes from te.reduce_axis, not {axes}")
            values = [as_expr(x) for x in (expr, axis, where, init, *more) if x is not None]
            return functools.reduce(fcombine, values)  # As in te.max(A[i], 0).
        if init is not None:
            raise DefinitionError(
                f"{name} takes no init=; combine its result with that value in a second te.compute"
            )
        several = isinstance(expr, tuple | list)
        terms = [as_expr(term) for term in as_list(expr)]
        types = [term.dtype for term in terms]
        left, right = ([Var(side, dtype, "operand") for dtype in types] for side in "xy")
        combined = fcombine(left, right) if several else fcombine(left[0], right[0])
        require_callable(fidentity, len(types), f"the fidentity of {name}")
        axes = axes or [reduce_axis((0, 1))]
        reduction = Reduction(
            name,
            tuple(axes),
            (*left, *right),
            _typed(combined, types, f"the fcombine of {name}"),
            _typed(fidentity(*types), types, f"the fidentity of {name}"),
        )
        condition = as_condition(True if where is None else where)
        node = PrimExpr("reduce", types[0], (*terms, condition, *axes), reduction)
        results = tuple(PrimExpr("result", dtype, (node,), n) for n, dtype in enumerate(types))
        return results if several else results[0]

    return reducer


def _typed(result: object, types: Sequence[str], what: str) -> tuple[PrimExpr, ...]:
    values = as_list(result)
    if len(values) != len(types) or not types:
        raise DefinitionError(f"{what} gives {len(values)} values for {len(types)} terms")
    return tuple(as_expr(value).astype(dtype) for value, dtype in zip(values, types, strict=True))


sum = comm_reducer(lambda x, y: x + y, lambda dtype: const(0, dtype), "sum")
min = comm_reducer(lambda x, y: binary("minimum", x, y), max_value, "min")
max = comm_reducer(lambda x, y: binary("maximum", x, y), min_value, "max")
