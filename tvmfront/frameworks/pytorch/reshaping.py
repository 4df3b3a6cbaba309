"""Reshapes that leave no division in the indices of their readers.

PyTorch joins dimensions before each matrix product, and parts them again after it. So a tensor with
joined dimensions remembers the one in which they were apart, and operators that can, use that one.
"""

from __future__ import annotations

import collections
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import tvmfront as tv

from ...ast.tensor import Operation, Tensor
from ...ops.elementwise import at, view
from ...ops.shapes import Dim, is_one, provably_equal
from ..common.assumptions import normal, product

# For each dimension, its factors. One of length 1 has none.
Factors = Sequence[Sequence[Dim]]
_apart = weakref.WeakKeyDictionary[Operation, tuple[Tensor, Factors]]()


def factors_of(x: Tensor) -> Factors:
    return _apart[x._op][1] if x._op in _apart else [[] if is_one(n) else [n] for n in x.shape]


def flat(factors: Factors) -> list[Dim]:
    return list(itertools.chain(*factors))


def apart(x: Tensor) -> Tensor:
    """With a dimension for each factor."""
    return _apart[x._op][0] if x._op in _apart else _parted(x, factors_of(x))


def is_joined(x: Tensor) -> bool:
    return x._op in _apart


def places(factors: Factors, axes: Sequence[int]) -> list[int]:
    """Where the factors of those dimensions are, among all."""
    starts = [0, *itertools.accumulate(map(len, factors))]
    return [n for axis in axes for n in range(starts[axis], starts[axis + 1])]


def _parted(x: Tensor, factors: Factors) -> Tensor:
    def element(i: Sequence[Any]) -> Any:
        rest, position = iter(i), []
        for dims in factors:
            index = next(rest) if dims else 0
            for dim in dims[1:]:
                index = index * dim + next(rest)
            position.append(index)
        return at(x, position)

    return x if all(len(dims) == 1 for dims in factors) else view(flat(factors), element, "view")


def joined(x: Tensor, factors: Factors) -> Tensor:
    """`x` has a dimension for each factor."""

    def element(*i: Any) -> Any:
        position = []
        for index, dims in zip(i, factors, strict=True):
            for n, dim in enumerate(dims):
                whole = index if n == len(dims) - 1 else index // product(dims[n + 1 :])
                position.append(whole % dim if n else whole)
        return at(x, position)

    shape = list(map(product, factors))
    if all(len(dims) <= 1 for dims in factors):
        return x if all(factors) else view(shape, lambda i: element(*i), "view")
    result: Tensor = tv.compute(shape, element, "joined")
    _apart[result._op] = x, factors
    return result


def _quotient(total: Dim, divisor: Dim) -> Dim | None:
    if provably_equal(total, divisor):
        return 1
    rest = normal(total % divisor)
    return normal(total // divisor) if isinstance(rest, int) and not rest else None


def reshaped(x: Tensor, shape: Sequence[Dim]) -> Any:
    if len(shape) == x.ndim and all(map(provably_equal, shape, x.shape)):
        return x
    if any(isinstance(n, int) and not n for n in shape):
        return tv.full(shape, 0, x.dtype)
    left = collections.deque(enumerate(flat(factors_of(x))))
    old: list[list[Dim]] = [[] for _ in left]
    new: list[list[Dim]] = [[] for _ in shape]
    for factors, wanted in zip(new, shape, strict=True):
        while left and not is_one(wanted):
            n, dim = left.popleft()
            if (rest := _quotient(wanted, dim)) is not None:
                wanted = rest
            elif (rest := _quotient(dim, wanted)) is not None:
                left.appendleft((n, rest))
                dim, wanted = wanted, 1
            else:
                return x.reshape(shape)
            old[n].append(dim)
            factors.append(dim)
    return x.reshape(shape) if left else joined(_parted(apart(x), old), new)


def permuted(x: Tensor, order: Sequence[int]) -> Any:
    if not is_joined(x):
        return x.transpose(order)
    factors = factors_of(x)
    return joined(apart(x).transpose(places(factors, order)), [factors[n] for n in order])
