"""Reshapes that leave no division in the indices of their readers.

PyTorch joins dimensions before each matrix product, and parts them again after it. So a tensor with
joined dimensions remembers the one in which they were apart, and a parted matrix remembers the
matrix. Work on rows is done on that, where it can fuse with the products.
"""

from __future__ import annotations

import collections
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tvmfront as tv

from ...ast.tensor import Operation, Tensor
from ...base import trees
from ...ops.elementwise import at, view
from ...ops.shapes import Dim, is_one, provably_equal
from ..common.assumptions import normal, product

# For each dimension, its factors. One of length 1 has none.
Factors = Sequence[Sequence[Dim]]
_apart = weakref.WeakKeyDictionary[Operation, tuple[Tensor, Factors]]()
_matrices = weakref.WeakKeyDictionary[Operation, Tensor]()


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
    if x._op in _matrices:
        return reshaped(_matrices[x._op], shape)
    result = _regrouped(x, shape)
    keeps_rows = x.ndim == 2 and len(shape) > 2 and provably_equal(x.shape[1], shape[-1])
    if keeps_rows and not is_joined(x):
        _matrices[result._op] = x
    return result


def matrix_of(x: Tensor) -> Tensor:
    """Or itself, if it is no parted matrix."""
    return _matrices.get(x._op, x)


def by_rows(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`function` treats each row alone. It gets matrices, if an operand is a parted one."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    rows = next((x.shape[:-1] for x in tensors if x._op in _matrices), ())

    def has_rows(x: Tensor) -> bool:
        return x.ndim == len(rows) + 1 and all(map(provably_equal, x.shape, rows))

    def is_one_row(x: Tensor) -> bool:
        return x.ndim <= len(rows) + 1 and all(map(is_one, x.shape[:-1]))

    def as_matrix(x: Any) -> Any:
        if not isinstance(x, Tensor) or x.ndim < 2:
            return x
        return reshaped(x, [product(x.shape[:-1]), x.shape[-1]])

    if not rows or not all(has_rows(x) or is_one_row(x) for x in tensors):
        return function(*operands)
    leaves, structure = trees.flatten(function(*map(as_matrix, operands)))
    return trees.unflatten(structure, [reshaped(y, [*rows, y.shape[-1]]) for y in leaves])


def _regrouped(x: Tensor, shape: Sequence[Dim]) -> Any:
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
