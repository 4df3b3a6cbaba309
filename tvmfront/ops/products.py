"""Contractions: einsum, and the products that are cases of it."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..ast import reductions
from ..ast.expr import Expr
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, describe
from . import shapes
from .elementwise import as_tensor, at, made
from .shapes import Dim

# What `...` stands for, counted from its right.
_BROADCAST = [f"b{n}" for n in range(16)]


class _Operand(NamedTuple):
    tensor: Tensor
    labels: Sequence[str]


def einsum(subscripts: str, *operands: object, optimize: object = True) -> Tensor:
    """`np.einsum`. More than two operands are always contracted in pairs."""
    tensors = [as_tensor(each) for each in operands]
    term = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
    text = subscripts.replace(" ", "") if isinstance(subscripts, str) else "?"
    given, arrow, wanted = text.partition("->")
    terms = given.split(",")
    if len(terms) != len(tensors) or not all(re.fullmatch(term, x) for x in (*terms, wanted)):
        raise DefinitionError(
            f'einsum takes subscripts such as "ij,jk->ik" and an operand for each term, not '
            f"{describe(subscripts)} and {len(tensors)}"
        )
    parts = [_Operand(x, _labels(t, x.ndim)) for t, x in zip(terms, tensors, strict=True)]
    used = [label for part in parts for label in part.labels]
    spread = [label for label in _BROADCAST if label in used]
    if not arrow:
        wanted = "..." + "".join(sorted(x for x in used if len(x) == 1 and used.count(x) == 1))
    result = _labels(wanted, len(wanted.replace("...", "")) + len(spread) * ("..." in wanted))
    if len(set(result)) != len(result) or not {*spread} <= {*result} <= {*used}:
        raise DefinitionError(
            f"the output of einsum({subscripts!r}) must use its inputs' labels, once each"
        )
    return _contracted(parts, result, "einsum", stretchy=set(used))


def _labels(term: str, rank: int) -> list[str]:
    before, dots, after = term.partition("...")
    hidden = rank - len(before + after)
    if hidden < 0 or (hidden and not dots):
        raise DefinitionError(f"the einsum term {term!r} does not fit {rank} dimensions")
    return [*before, *reversed(_BROADCAST[:hidden]), *after]


def _contracted(
    parts: list[_Operand], result: Sequence[str], name: str, stretchy: set[str]
) -> Tensor:
    """The labels in `stretchy` broadcast."""
    dims: dict[str, Dim] = {}
    for tensor, labels in parts:
        for label, dim in zip(labels, tensor.shape, strict=True):
            join = shapes.broadcast_dim if label in stretchy else shapes.unified
            dims[label] = join(dims.get(label, dim), dim)
            first = tensor.shape[labels.index(label)]
            if dims[label] is None or shapes.unified(first, dim) is None:
                given = shapes.texts(part.tensor.shape for part in parts)
                raise DefinitionError(f"{name} cannot multiply shapes {given}")
    dtype = functools.reduce(dtypes.promote, (part.tensor.dtype for part in parts))
    while len(parts) > 2:
        pairs = list(itertools.combinations(range(len(parts)), 2))
        needed = [_still_needed(parts, pair, result) for pair in pairs]
        labels, pair = min(zip(needed, pairs, strict=True), key=lambda each: len(each[0]))
        joined = _product([parts[n] for n in pair], labels, dims, dtypes.widened(dtype), name)
        parts = [_Operand(joined, labels), *(x for n, x in enumerate(parts) if n not in pair)]
    return _product(parts, result, dims, dtype, name)


def _still_needed(
    parts: Sequence[_Operand], pair: Sequence[int], result: Sequence[str]
) -> list[str]:
    others = {*result, *(x for n, part in enumerate(parts) if n not in pair for x in part.labels)}
    return list(dict.fromkeys(x for n in pair for x in parts[n].labels if x in others))


def _product(
    parts: Sequence[_Operand], result: Sequence[str], dims: dict[str, Dim], dtype: str, name: str
) -> Tensor:
    summed = dict.fromkeys(x for part in parts for x in part.labels if x not in result)
    axes = {label: reductions.reduce_axis(dims[label], label) for label in summed}
    wide = dtypes.widened(dtype)

    def element(i: Sequence[Expr]) -> Expr:
        index: dict[str, Any] = dict(zip(result, i, strict=True)) | axes
        factors = []
        for tensor, labels in parts:
            pairs = zip(labels, tensor.shape, strict=True)
            position = [0 if shapes.stretches(dim, dims[x]) else index[x] for x, dim in pairs]
            factors.append(at(tensor, position).astype(wide))
        term = functools.reduce(Expr.__mul__, factors)
        total = reductions.sum(term, list(axes.values()), dtype=wide) if axes else term
        return total.astype(dtype)

    return made([dims[label] for label in result], element, name)


def matmul(a: object, b: object) -> Tensor:
    """`a @ b`, with NumPy's rules for vectors and batches."""
    left, right = as_tensor(a), as_tensor(b)
    if not (left.ndim and right.ndim):
        raise DefinitionError("matmul needs at least one dimension in each operand; use *")
    rows, columns = "i" * (left.ndim > 1), "j" * (right.ndim > 1)
    parts = [
        _Operand(left, _labels(f"...{rows}k", left.ndim)),
        _Operand(right, _labels(f"...k{columns}", right.ndim)),
    ]
    batch = _BROADCAST[: max(left.ndim, right.ndim, 2) - 2]
    return _contracted(parts, [*reversed(batch), *rows, *columns], "matmul", set(batch))


def tensordot(a: object, b: object, axes: Any = 2) -> Tensor:
    left, right = as_tensor(a), as_tensor(b)
    if not isinstance(axes, tuple | list):
        count = shapes.integer(axes, "axes")
        axes = list(range(-count, 0)), list(range(count))
    if len(axes) != 2:
        raise DefinitionError(f"tensordot takes a count or two lists of axes, not {describe(axes)}")
    own = shapes.some_axes(axes[0], left.ndim, "tensordot")
    other = shapes.some_axes(axes[1], right.ndim, "tensordot")
    if len(own) != len(other):
        raise DefinitionError(f"tensordot needs as many axes of each operand, not {describe(axes)}")
    first = [f"k{own.index(n)}" if n in own else f"i{n}" for n in range(left.ndim)]
    second = [f"k{other.index(n)}" if n in other else f"j{n}" for n in range(right.ndim)]
    result = [label for label in first + second if label[0] != "k"]
    return _contracted([_Operand(left, first), _Operand(right, second)], result, "dot", set())


def dot(a: object, b: object) -> Tensor:
    left, right = as_tensor(a), as_tensor(b)
    return tensordot(left, right, (-1, -min(right.ndim, 2)) if left.ndim and right.ndim else 0)


def outer(a: object, b: object) -> Tensor:
    return tensordot(as_tensor(a).reshape(-1), as_tensor(b).reshape(-1), 0)
