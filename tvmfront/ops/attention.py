"""Attention, written so that a block of queries needs only its own scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..ast import functions, reductions
from ..ast.expr import Expr
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, describe
from . import shapes
from .elementwise import apply, as_tensor, astype, at, made, stop_gradient
from .products import einsum


def attention(
    q: object, k: object, v: object, mask: object = None, causal: bool = False, scale: Any = None
) -> Tensor:
    """`softmax(q @ k.mT * scale + mask) @ v`, as PyTorch's `scaled_dot_product_attention`.

    A mask of bools is true where a key counts. With `causal`, query i takes only keys 0 to i, and
    no time is spent on the others. A query with no keys gives zeros.
    """
    given = [as_tensor(each) for each in (q, k, v)]
    pairs = ((given[0].shape[-1:], given[1].shape[-1:]), (given[1].shape[-2:], given[2].shape[-2:]))
    if min(x.ndim for x in given) < 2 or any(shapes.unified(a[0], b[0]) is None for a, b in pairs):
        raise DefinitionError(
            "attention takes queries (..., L, E), keys (..., S, E) and values (..., S, V), not "
            + shapes.texts(x.shape for x in given)
        )
    if not isinstance(causal, bool):
        raise DefinitionError(f"causal must be True or False, not {describe(causal)}")
    dtype = dtypes.float_for(
        dtypes.promote(dtypes.promote(*(x.dtype for x in given[:2])), given[2].dtype)
    )
    wide = dtypes.widened(dtype)
    queries, keys, values = (x if x.dtype == wide else astype(x, wide) for x in given)
    if scale is None:
        depth = queries.shape[-1]
        scale = (
            max(depth, 1) ** -0.5 if isinstance(depth, int) else functions.rsqrt(depth.astype(wide))
        )
    scores = einsum("...ik,...jk->...ij", queries, keys) * scale
    if mask is not None and (mask := as_tensor(mask)).dtype == "bool":
        scores = apply(lambda x, on: functions.where(on, x, -math.inf), [scores, mask], "masked")
    elif mask is not None:
        scores = apply(lambda x, bias: x + bias.astype(wide), [scores, mask], "masked")
    return weighted_mean(scores, values, causal, dtype)[0]


def weighted_mean(
    scores: Tensor, values: Tensor, causal: bool, dtype: str
) -> tuple[Tensor, Tensor]:
    """`softmax(scores) @ values`, and the logarithm of the sum of each row's exponentials."""
    *batch, queries, keys = scores.shape
    j = reductions.reduce_axis(keys, "j")

    def seen(query: Expr, key: Expr = j) -> Any:
        return key <= query if causal else True

    def over_keys(reduce: Any, x: Tensor, name: str) -> Tensor:
        return made([*batch, queries], lambda i: reduce(at(x, [*i, j]), j, where=seen(i[-1])), name)

    largest = stop_gradient(over_keys(reductions.max, scores, "largest"))
    shift = apply(lambda x: functions.where(x == -math.inf, 0, x), [largest], "shift")

    def power(i: Sequence[Expr]) -> Expr:
        exponent = at(scores, i) - at(shift, i[:-1])
        return functions.exp(
            functions.where(seen(*i[-2:]), exponent, -math.inf) if causal else exponent
        )

    powers = made(scores.shape, power, "powers")
    total = over_keys(reductions.sum, powers, "total")
    divisor = apply(lambda x: functions.where(x == 0, 1, x), [total], "divisor")
    outer = shapes.broadcast([batch, values.shape[:-2]], "attention")

    def index(x: Tensor, i: Sequence[Expr]) -> list[Any]:
        own = zip(x.shape[-3::-1], outer[::-1], i[-3::-1], strict=False)
        return [0 if shapes.stretches(dim, whole) else n for dim, whole, n in own][::-1]

    def weighted(i: Sequence[Expr]) -> Expr:
        weight, value = (
            at(powers, [*index(powers, i), i[-2], j]),
            at(values, [*index(values, i), j, i[-1]]),
        )
        return reductions.sum(weight * value, j, where=seen(i[-2]))

    sums = made([*outer, queries, values.shape[-1]], weighted, "weighted")
    factor = apply(lambda x: 1 / x, [divisor], "factor")
    mean = apply(lambda x, y: (x * y).astype(dtype), [sums, factor[..., None]], "attention")
    return mean, apply(lambda a, b: a + functions.log(b), [shift, divisor], "logarithm")
