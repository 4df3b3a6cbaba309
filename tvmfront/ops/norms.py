"""`np.linalg`'s norms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..ast import functions
from ..base.errors import DefinitionError, describe
from . import reductions, shapes
from .complexes import is_complex
from .elementwise import apply, as_floats


def vector_norm(x: Any, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if isinstance(ord, str):
        raise DefinitionError(f"a vector has no norm of order {describe(ord)}")
    values = x if is_complex(x) else as_floats(x)
    if ord is None or ord == 2:
        squares = x.real * x.real + x.imag * x.imag if is_complex(x) else values * values
        return apply(functions.sqrt, [reductions.sum(squares, axis, keepdims=keepdims)], "norm")
    sizes = abs(values)
    if ord == math.inf:
        return sizes.max(axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return sizes.min(axis, keepdims=keepdims)
    if ord == 0:
        return (sizes != 0).sum(axis, sizes.dtype, keepdims=keepdims)
    if ord == 1:
        return sizes.sum(axis, keepdims=keepdims)
    return (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def matrix_norm(x: Any, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is None:
        return vector_norm(x, axis, keepdims)
    axes = shapes.some_axes(axis, np.ndim(x), "norm")
    if len(axes) == 1 or (len(axes) == 2 and isinstance(ord, str) and ord == "fro"):
        return vector_norm(x, axes, keepdims, ord if len(axes) == 1 else 2)
    if len(axes) != 2 or isinstance(ord, str) or not (abs(ord) == 1 or abs(ord) == math.inf):
        raise DefinitionError(
            f"np.linalg.norm on tensors has no order {describe(ord)} over {len(axes)} axes; those "
            'of a matrix are "fro", 1, -1, inf and -inf'
        )
    sums = vector_norm(x, axes[0] if abs(ord) == 1 else axes[1], True, 1)
    return vector_norm(sums, axes, keepdims, math.inf if ord > 0 else -math.inf)
