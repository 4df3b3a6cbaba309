"""New tensors: filled ones, ranges and grids."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ast import functions
from ..ast.expr import Expr, as_expr, common_type, settled
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, describe
from . import elementwise, shapes
from .arranging import broadcast_to, moveaxis, reshape
from .complexes import as_complex, is_complex
from .compounds import Compound
from .elementwise import apply, as_tensor, astype, at, copy, fitted, is_whole, made, view
from .writes import viewing


def full(shape: object, fill_value: Any, dtype: object = None) -> Any:
    if not is_whole(fill_value):
        return elementwise.full(shape, fitted(fill_value, dtype), dtype)
    return copy(broadcast_to(asarray(fill_value, dtype), shape))


def full_like(x: Any, fill_value: Any, dtype: object = None, shape: object = None) -> Any:
    model = asarray(x)
    return full(model.shape if shape is None else shape, fill_value, dtype or model.dtype)


def _filled(value: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return (
        lambda shape, dtype=None: full(shape, value, dtype or "float64"),
        lambda x, dtype=None, shape=None: full_like(x, value, dtype, shape),
    )


zeros, zeros_like = empty, empty_like = _filled(0)
ones, ones_like = _filled(1)


def asarray(x: object, dtype: object = None, copy: bool | None = None) -> Any:
    convert = as_complex if is_complex(x) else as_tensor
    tensor: Any = x if isinstance(x, Tensor | Compound) else convert(x)
    if dtype is not None and tensor.dtype != np.dtype(dtype):  # type: ignore[call-overload]
        return tensor.astype(dtype)
    return tensor.copy() if copy else tensor


def ascontiguousarray(x: object, dtype: object = None) -> Any:
    """Whether NumPy copies depends on the strides."""
    result = asarray(x, dtype)
    return viewing(elementwise.copy(result), x) if result is x else result


def array(x: object, dtype: object = None, copy: bool | None = True, ndmin: int = 0) -> Any:
    result = asarray(x, dtype, copy)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


def arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: object = None) -> Tensor:
    start, stop = (0, start) if stop is None else (start, stop)
    first, last, stride = map(as_expr, (start, stop, 1 if step is None else step))
    if dtypes.is_float(common_type([first, last, stride])):
        # The length depends on how floats round, so NumPy finds the values.
        given = [x._number() if isinstance(x, Expr) else x for x in (start, stop, step)]
        return copy(as_tensor(np.arange(*given, dtype=dtype)))  # type: ignore[call-overload]
    if not (by := shapes.integer(1 if step is None else step, "the step of arange")):
        raise DefinitionError("the step of arange cannot be 0")
    span = shapes.dimension(stop - start if by > 0 else start - stop, "the length of arange")
    count = shapes.simplest(functions.maximum(span + (abs(by) - 1), 0) // abs(by))
    return view([count], lambda i: (i[0] * by + first).astype(dtype or "int64"), "arange")


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: object = None,
    axis: int = 0,
) -> Any:
    ends = [as_tensor(x) if is_whole(x) else as_expr(x) for x in (start, stop)]
    samples = [at(x, [0] * x.ndim) if isinstance(x, Tensor) else x for x in ends]
    wide = common_type([*samples, as_expr(1.0)])
    if shapes.turns_out((count := shapes.dimension(num, "the number of samples")) < 0):
        raise DefinitionError("the number of samples cannot be negative")
    first, last = (astype(x, wide) for x in ends)
    gaps = count - 1 if endpoint else count
    position = arange(count)[(slice(None), *[None] * max(first.ndim, last.ndim))]
    values = apply(functools.partial(spaced, gaps), [position, first, last], "linspace")
    if dtype is not None:
        values = astype(np.floor(values) if np.dtype(dtype).kind in "iu" else values, dtype)  # type: ignore[call-overload]
    values = moveaxis(values, 0, axis)
    step = apply(
        lambda a, b: functions.where(gaps > 0, (b - a) / gaps, np.nan), [first, last], "step"
    )
    return (values, step) if retstep else values


def spaced(gaps: Any, position: Expr, first: Expr, last: Expr) -> Expr:
    """An element of `linspace`, to the bit. A subtraction is never fused with a product."""
    step = (last - first) / functions.maximum(gaps, 1)
    value = position.astype(first.dtype) * step - -first
    return functions.where((position == gaps) & (position > 0), last, value)


def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: object = None,
) -> Any:
    return asarray(base ** linspace(start, stop, num, endpoint), dtype)


def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: object = None
) -> Any:
    first, last = (astype(x, "float64") for x in (start, stop))
    values = np.sign(first) * logspace(
        np.log10(abs(first)), np.log10(last * np.sign(first)), num, endpoint
    )
    count = values.shape[0]
    position = arange(count)[(slice(None), *[None] * (values.ndim - 1))]
    values = np.where((position == count - 1) & bool(endpoint), last, values)
    return asarray(np.where(position == 0, first, values), dtype)


def _by_diagonal(test: Callable[[Expr, Any], Any], name: str) -> Callable[..., Tensor]:
    def matrix(N: Any, M: Any = None, k: Any = 0, dtype: object = None) -> Any:
        shape = shapes.dimensions([N, N if M is None else M], "a dimension")
        flags = view(shape, lambda i: settled(test(i[1] - i[0], k)), name)
        return flags.astype(dtype or "float64")

    return matrix


eye, tri = _by_diagonal(operator.eq, "eye"), _by_diagonal(operator.le, "tri")


def identity(n: Any, dtype: object = None) -> Tensor:
    return eye(n, dtype=dtype)


def meshgrid(*vectors: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise DefinitionError(f'meshgrid takes indexing="xy" or "ij", not {describe(indexing)}')
    places = list(range(len(vectors)))
    if indexing == "xy" and len(places) > 1:
        places[:2] = 1, 0
    lines = [
        reshape(x, -1)[tuple(slice(None) if n == place else None for n in range(len(places)))]
        for x, place in zip(vectors, places, strict=True)
    ]
    shape = shapes.broadcast([x.shape for x in lines], "meshgrid")
    return tuple(copy(x if sparse else broadcast_to(x, shape)) for x in lines)


def ix_(*vectors: Any) -> tuple[Tensor, ...]:
    if any(x.dtype == "bool" or x.ndim != 1 for x in map(as_tensor, vectors)):
        raise DefinitionError("np.ix_ on tensors takes vectors of integers, not masks or matrices")
    return meshgrid(*vectors, sparse=True, indexing="ij")


def indices(dimensions: Sequence[Any], dtype: object = None, sparse: bool = False) -> Any:
    grids = meshgrid(*(arange(n, dtype=dtype) for n in dimensions), sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)


def vander(x: object, N: Any = None, increasing: bool = False) -> Tensor:
    base = as_tensor(x)
    if base.ndim != 1:
        raise DefinitionError(f"vander takes a vector, not shape {shapes.texts([base.shape])}")
    count = base.shape[0] if N is None else shapes.dimension(N, "N")
    dtype = dtypes.promote(base.dtype, "int64")

    def element(i: Sequence[Expr]) -> Expr:
        return at(base, i[:1]).astype(dtype) ** (i[1] if increasing else count - 1 - i[1])

    return made([base.shape[0], count], element, "vander")
