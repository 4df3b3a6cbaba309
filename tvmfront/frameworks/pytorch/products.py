"""Products of matrices, and attention."""

from __future__ import annotations

import math
from typing import Any

import tvmfront as tv

from ...ast.tensor import Tensor
from ...ops.attention import weighted_mean
from ..common.assumptions import normal
from ..common.helpers import Unsupported, widened
from .reshaping import factors_of, reshaped
from .table import converted, operator


@operator("mm")
def mm(a: Tensor, b: Tensor) -> Any:
    return a @ b


@operator("bmm")
def bmm(a: Tensor, b: Tensor) -> Any:
    """Dimensions that were joined into the batch are taken apart again."""
    batch = max(factors_of(a)[0], factors_of(b)[0], key=len)
    y = reshaped(a, [*batch, *a.shape[1:]]) @ reshaped(b, [*batch, *b.shape[1:]])
    return reshaped(y, [a.shape[0], *y.shape[-2:]])


@operator("addmm")
def addmm(bias: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
    def scaled(x: Tensor, factor: Any) -> Any:
        wide = widened(x)
        return wide if factor == 1 else wide * converted(factor, wide.dtype)

    return scaled(a @ b, alpha) if beta == 0 else scaled(a @ b, alpha) + scaled(bias, beta)


def _grouped(x: Tensor, keys: Tensor) -> Any:
    """Heads that share their keys get a dimension of their own."""
    batch, heads, *rest = x.shape
    return reshaped(widened(x), [batch, keys.shape[1], normal(heads // keys.shape[1]), *rest])


def _ungrouped(x: Tensor) -> Any:
    return reshaped(x, [x.shape[0], normal(x.shape[1] * x.shape[2]), *x.shape[3:]])


def _scale(q: Tensor, scale: Any) -> Any:
    return converted(1 / math.sqrt(int(q.shape[-1])) if scale is None else scale, widened(q).dtype)


def _scores(q: Tensor, k: Tensor, dropout: float, is_causal: bool, mask: Any, scale: Any) -> Any:
    if dropout or (mask is not None and mask.dtype == "bool"):
        raise Unsupported("it has dropout, or a mask of bools")
    scores = tv.einsum("bhgik,bhjk->bhgij", _grouped(q, k), widened(k)) * _scale(q, scale)
    if mask is not None:
        scores = scores + _grouped(tv.broadcast_to(mask, (*q.shape[:3], k.shape[2])), k)
    if is_causal:
        is_past = tv.arange(k.shape[2]) <= tv.arange(q.shape[2])[:, None]
        scores = tv.where(is_past, scores, -math.inf)
    return scores


@operator("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    """With the logarithm of each row's total. A row that is all masked gives zeros."""
    scores = _scores(q, k, dropout_p, False, attn_mask, scale)
    results = weighted_mean(scores, widened(v)[:, :, None], is_causal, scores.dtype)
    return tuple(map(_ungrouped, results))


@operator("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    result: Tensor,
    logarithms: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    scores, g = _scores(q, k, dropout_p, is_causal, attn_mask, scale), _grouped(gradient, k)
    weights = tv.exp(scores - _grouped(logarithms, k)[..., None])
    mean = tv.sum(g * _grouped(result, k), -1, keepdims=True)
    d_scores = weights * (tv.einsum("bhgik,bhjk->bhgij", g, widened(v)) - mean) * _scale(q, scale)
    return (
        _ungrouped(tv.einsum("bhgij,bhjk->bhgik", d_scores, widened(k))),
        tv.einsum("bhgij,bhgik->bhjk", d_scores, _grouped(q, k)),
        tv.einsum("bhgij,bhgik->bhjk", weights, g),
    )
