"""Convolutions and pooling."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ...ast.tensor import Tensor
from ...base import dtypes
from ..common.assumptions import product
from ..common.helpers import Unsupported
from ..common.windows import average_pool, conv, conv_transpose, max_pool
from .table import operator

_Ints = Sequence[int]


def _window(rank: int, padding: _Ints, **lists: _Ints) -> dict[str, Any]:
    """One number stands for itself in every dimension."""
    each = {name: [*map(int, x)] * (rank // len(x)) for name, x in lists.items()}
    return each | {"pads": [*map(int, padding)] * (2 * rank // len(padding))}


@operator("convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: _Ints,
    padding: _Ints,
    dilation: _Ints,
    transposed: bool,
    output_padding: _Ints,
    groups: int,
) -> Any:
    window = _window(x.ndim - 2, padding, strides=stride, dilations=dilation)
    if not transposed:
        return conv(x, weight, bias, int(groups), **window)
    extra = [*output_padding] * ((x.ndim - 2) // len(output_padding))
    return conv_transpose(x, weight, bias, int(groups), output_padding=extra, **window)


def _max_pool(
    rank: int,
    x: Tensor,
    size: _Ints,
    stride: _Ints = (),
    padding: _Ints = (0,),
    dilation: _Ints = (1,),
    ceil_mode: bool = False,
) -> Any:
    if x.ndim == rank + 1:
        return [y[0] for y in _max_pool(rank, x[None], size, stride, padding, dilation, ceil_mode)]
    window = _window(rank, padding, kernel_shape=size, strides=stride or size, dilations=dilation)
    largest, positions = max_pool(x, outputs=2, ceil_mode=ceil_mode, **window)
    return largest, positions % product(x.shape[2:])


def _average_pool(
    rank: int,
    x: Tensor,
    size: _Ints,
    stride: _Ints = (),
    padding: _Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if divisor_override is not None or not dtypes.is_float(x.dtype):
        raise Unsupported("it has integers, or a divisor of its own")
    window = _window(rank, padding, kernel_shape=size, strides=stride or size)
    is_batch = x.ndim == rank + 2
    y = average_pool(x if is_batch else x[None], count_include_pad, ceil_mode=ceil_mode, **window)
    return y if is_batch else y[0]


for _rank in 2, 3:
    operator(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    operator(f"avg_pool{_rank}d")(functools.partial(_average_pool, _rank))
