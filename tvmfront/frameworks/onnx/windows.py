"""Convolutions and pooling."""

from __future__ import annotations

from typing import Any

import tvmfront as tv

from ...ast.tensor import Tensor
from ..common.helpers import cast, widened
from ..common.layouts import channels_first, channels_last
from ..common.windows import Windows, average_pool, conv_transpose, max_pool
from .table import operator

WINDOW = "kernel_shape", "strides", "dilations", "pads", "auto_pad"

operator("ConvTranspose")(conv_transpose)
operator("MaxPool", also=(*WINDOW, "ceil_mode"))(max_pool)
operator("AveragePool", also=(*WINDOW, "ceil_mode"))(average_pool)


@operator("LpPool", also=(*WINDOW, "ceil_mode"))
def lp_pool(x: Tensor, p: int = 2, **window: Any) -> Any:
    windows = Windows(abs(widened(channels_last(x))) ** p, **window)
    return channels_first(cast(windows.pooled(tv.sum, 0, "lp_pool") ** (1 / p), x.dtype))


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Any:
    return tv.mean(x, tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Any:
    return tv.max(x, tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, p: int = 2) -> Any:
    total = tv.sum(abs(widened(x)) ** p, tuple(range(2, x.ndim)), keepdims=True)
    return cast(total ** (1 / p), x.dtype)
