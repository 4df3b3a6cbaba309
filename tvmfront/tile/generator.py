"""Counter-based random numbers. They use only integers, so every target gives the same bits."""

from __future__ import annotations

import functools
import statistics

from ..ast.expr import Expr, ExprLike, as_expr, literal
from ..ast.functions import maximum, where
from ..ast.tensor import Tensor, constant
from ..base import dtypes
from ..base.errors import DefinitionError
from ..ops.elementwise import lifted

# Threefry-2x32 with 20 rounds: Salmon, Moraes, Dror and Shaw, "Parallel random numbers" (2011).
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
# The normal's table has this many pieces for each halving of the tail's probability.
_PIECES = 32
# Its values count units of 2**-26, and results units of 2**-21, which float32 holds exactly.
_TABLE_BITS, _RESULT_BITS = 26, 21


def as_word(value: ExprLike, what: str) -> Expr:
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise DefinitionError(f"a {what} must fit in 64 bits")
        return literal(value % 2**64, "uint64")
    word = as_expr(value)
    if not dtypes.is_integer(word.dtype):
        raise DefinitionError(f"a {what} must be an integer, but {word} is {word.dtype}")
    return word.astype("uint64")


def _threefry(seed: ExprLike, counter: ExprLike) -> tuple[Expr, Expr]:
    key, count = (
        [word.astype("uint32"), (word >> 32).astype("uint32")]
        for word in (as_word(seed, "seed"), as_word(counter, "counter"))
    )
    key.append(key[0] ^ key[1] ^ _PARITY)
    low, high = count[0] + key[0], count[1] + key[1]
    for n in range(1, 6):
        for bits in _ROTATIONS[1 - n % 2]:
            low = low + high
            high = ((high << bits) | (high >> 32 - bits)) ^ low
        low, high = low + key[n % 3], high + key[(n + 1) % 3] + n
    return low, high


@lifted
def random_bits(seed: ExprLike, counter: ExprLike) -> Expr:
    """Number `counter` of the stream `seed`, as a uint64. It is Threefry-2x32 with 20 rounds."""
    low, high = _threefry(seed, counter)
    return (high.astype("uint64") << 32) | low.astype("uint64")


@lifted
def uniform(seed: ExprLike, counter: ExprLike) -> Expr:
    """A float32 from 0 up to 1, made of the top 24 of the `random_bits`."""
    return (_threefry(seed, counter)[1] >> 8).astype("int32").astype("float32") * 2.0**-24


@lifted
def normal(seed: ExprLike, counter: ExprLike) -> Expr:
    """A standard normal float32: the quantile, within 2e-6, of 33 of the `random_bits`."""
    sign, tail = _threefry(seed, counter)
    tail, halvings = maximum(tail, 1), literal(0, "int32")
    for bits in 16, 8, 4, 2, 1:
        small = tail < 1 << 32 - bits
        tail, halvings = where(small, tail << bits, tail), where(small, halvings + bits, halvings)
    row = (halvings * _PIECES + (tail >> 26).astype("int32") - _PIECES) & 32 * _PIECES - 1
    within, table = (tail & (1 << 26) - 1).astype("int64"), _quantiles()
    slope = table[row, 1] + (table[row, 2] * within >> 26)
    size = (table[row, 0] + (slope * within >> 26) >> _TABLE_BITS - _RESULT_BITS).astype("int32")
    return where((sign & 1) != 0, -size, size).astype("float32") * 2.0**-_RESULT_BITS


@functools.cache
def _quantiles() -> Tensor:
    """For each piece, the parabola through its ends and its middle."""
    quantile, rows = statistics.NormalDist().inv_cdf, []
    for halvings in range(32):
        for piece in range(_PIECES):
            tails = ((1 + (piece + x) / _PIECES) / 2 ** (halvings + 2) for x in (0, 0.5, 1))
            a, b, c = (round(-quantile(p) * 2**_TABLE_BITS) for p in tails)
            rows.append((a, 4 * b - 3 * a - c, 2 * (a + c) - 4 * b))
    return constant(rows, "int32", "normal_quantiles")
