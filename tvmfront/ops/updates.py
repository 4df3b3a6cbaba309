"""`+=` and its kin in a jitted function, and the calls that keep them from their arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ast.tensor import Tensor
from ..base import dtypes, trees
from ..base.errors import DefinitionError
from . import shapes, writes
from .elementwise import astype, copy


def update(target: Tensor, result: Tensor, name: str) -> Tensor:
    """Stores `result` in `target`, by NumPy's rules. Outside `tv.jit`, only the name is rebound."""
    table = writes.active.get()
    if table is None or not table.is_array(target) or result._op.captured:
        return result
    if result.ndim != target.ndim or any(map(shapes.stretches, target.shape, result.shape)):
        raise DefinitionError(
            f"cannot {name} in place: the result has shape {shapes.texts([result.shape])}, and "
            f"{target.name} has {shapes.texts([target.shape])}; write x = x + y for x += y"
        )
    if result.dtype != target.dtype:
        source, wanted = dtypes.to_numpy(result.dtype), dtypes.to_numpy(target.dtype)
        if not (dtypes.is_float(target.dtype) or np.can_cast(source, wanted, "same_kind")):
            raise DefinitionError(
                f"cannot {name} in place: the result is {result.dtype}, and {target.name} is "
                f"{target.dtype}; write x = x + y for x += y, or convert with .astype(...)"
            )
        result = astype(result, target.dtype)
    table.write(target, result)
    return target


def called(function: Callable[..., Any], leaves: Sequence[Any], names: Sequence[str]) -> Any:
    """`function(*leaves)`, in which writes mean what they do in NumPy. `leaves` stay unchanged."""
    outer = writes.active.get()
    table = outer or writes.Writes()
    given = {x: name for x, name in zip(leaves, names, strict=True) if isinstance(x, Tensor)}

    def kept(x: Tensor) -> Tensor:
        if outer is None:
            value = writes.current(x)
            return table.originals.get(value, value)
        return copy(x) if is_written(x) else x

    with writes.using(table), table.calling(given) as is_written:
        parts, structure = trees.flatten(result := function(*leaves))
        if not (table.values or table.originals):
            return result
        return trees.unflatten(structure, [kept(x) if isinstance(x, Tensor) else x for x in parts])
