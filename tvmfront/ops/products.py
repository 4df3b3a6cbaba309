"""Contractions: einsum, and the products that are cases of it."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ast import functions, reductions, tracer
from ..ast.expr import Expr
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, describe
from . import shapes
from .arranging import flip, moveaxis, pad, reshaped, stack
from .elementwise import as_tensor, at, copy, made
from .shapes import Dim
from .writes import viewing

# What `...` stands for, counted from its right.
_BROADCAST = [f"b{n}" for n in range(16)]

# What a size counts as when nothing is known about it.
_OPEN_SIZE = 1000
# Each operand's labels; and for each step, the positions of the operands that it contracts.
_Terms = Sequence[Sequence[str]]
_Order = Sequence[Sequence[int]]


class _Operand(NamedTuple):
    tensor: Tensor
    labels: Sequence[str]


def einsum(subscripts: str, *operands: object, optimize: object = True) -> Tensor:
    """`np.einsum`. More than two operands are always contracted in pairs.

    opt-einsum chooses their order in `tv.jit`, and elsewhere with `optimize="auto"`.
    """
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
    return _contracted(parts, result, "einsum", set(used), optimize)


def numpy_einsum(subscripts: str, *operands: object, optimize: object = False) -> Tensor:
    """NumPy gives a view of a single operand, if nothing is summed."""
    result = einsum(subscripts, *operands, optimize=optimize)
    is_view = len(operands) == 1 and all(x._op is not Op.REDUCE for x in result._op.nodes())
    return viewing(result, operands[0]) if is_view else result


def _labels(term: str, rank: int) -> list[str]:
    before, dots, after = term.partition("...")
    hidden = rank - len(before + after)
    if hidden < 0 or (hidden and not dots):
        raise DefinitionError(f"the einsum term {term!r} does not fit {rank} dimensions")
    return [*before, *reversed(_BROADCAST[:hidden]), *after]


def _contracted(
    parts: list[_Operand],
    result: Sequence[str],
    name: str,
    stretchy: set[str],
    optimize: object = None,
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
    terms = [part.labels for part in parts]
    for pair in _order(terms, result, dims, optimize)[:-1]:
        labels = _joined([part.labels for part in parts], pair, result)[0]
        joined = _product([parts[n] for n in pair], labels, dims, dtypes.widened(dtype), name)
        parts = [_Operand(joined, labels), *(x for n, x in enumerate(parts) if n not in pair)]
    return _product(parts, result, dims, dtype, name)


def _joined(terms: _Terms, pair: Sequence[int], result: Sequence[str]) -> _Terms:
    """The terms once `pair` is contracted. Its own, which has what is still needed, is first."""
    rest = [term for n, term in enumerate(terms) if n not in pair]
    needed = {*result, *itertools.chain(*rest)}
    return [list(dict.fromkeys(x for n in pair for x in terms[n] if x in needed)), *rest]


def _order(terms: _Terms, result: Sequence[str], dims: dict[str, Dim], optimize: object) -> _Order:
    """Saved schedules name the stages of the plain order, which therefore stays the default."""
    plain, left = list[Sequence[int]](), terms
    while len(left) > 1:
        pairs = itertools.combinations(range(len(left)), 2)
        plain.append(min(pairs, key=lambda pair: len(_joined(left, pair, result)[0])))
        left = _joined(left, plain[-1], result)
    if len(terms) < 3 or not (tracer.active.get() or optimize == "auto"):
        return plain
    import opt_einsum  # Few programs need it.

    sizes = {label: _roughly(dim) for label, dim in dims.items()}
    letters = {label: opt_einsum.get_symbol(n) for n, label in enumerate(dims)}
    *given, wanted = ("".join(map(letters.__getitem__, term)) for term in (*terms, result))
    extents = [[sizes[x] for x in term] for term in terms]
    path = opt_einsum.contract_path(f"{','.join(given)}->{wanted}", *extents, shapes=True)[0]
    # It puts each result last, and we put it first.
    best, ours, theirs = list[Sequence[int]](), [*range(len(terms))], [*range(len(terms))]
    for new, step in enumerate(path, len(terms)):
        taken = [theirs[n] for n in step]
        best.append(sorted(map(ours.index, taken)))
        ours = [new, *(x for x in ours if x not in taken)]
        theirs = [*(x for x in theirs if x not in taken), new]

    def cost(order: _Order) -> int:
        total, left = 0, terms
        for pair in order:
            total += math.prod(map(sizes.__getitem__, {x for n in pair for x in left[n]}))
            left = _joined(left, pair, result)
        return total

    return min(plain, best, key=cost)


def _roughly(dim: Dim) -> int:
    """In `tv.jit`, the kernel is then used only where it lies between the same powers of 4."""
    trace = tracer.active.get()
    if isinstance(dim, int) or trace is None or (now := trace.peek(dim)) is None:
        return max(dim, 1) if isinstance(dim, int) else _OPEN_SIZE
    top = 4 ** ((int(now).bit_length() + 1) // 2)
    trace.look((dim < top) & (dim >= top // 4))
    return max(int(now), 1)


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


def multi_dot(arrays: Sequence[Any]) -> Any:
    ranks, names = [np.ndim(x) for x in arrays], string.ascii_letters
    if not 1 < len(arrays) < len(names) or {*ranks[1:-1]} - {2} or {*ranks} - {1, 2}:
        raise DefinitionError("multi_dot takes 2 to 51 matrices; the first and last may be vectors")
    terms = [names[n : n + 2] for n in range(len(arrays))]
    terms[0], terms[-1] = terms[0][-ranks[0] :], terms[-1][: ranks[-1]]
    return np.einsum(f"{','.join(terms)}->{terms[0][:-1]}{terms[-1][1:]}", *arrays, optimize="auto")


def inner(a: object, b: object) -> Tensor:
    left, right = as_tensor(a), as_tensor(b)
    return tensordot(left, right, (-1, -1) if left.ndim and right.ndim else 0)


def vdot(a: object, b: object) -> Tensor:
    return tensordot(as_tensor(a).reshape(-1), as_tensor(b).reshape(-1), 1)


def _batched(subscripts: str, name: str, a: object, b: object) -> Tensor:
    *terms, result = re.split("[,>]", subscripts)
    tensors = as_tensor(a), as_tensor(b)
    parts = [_Operand(x, _labels(f"...{t}", x.ndim)) for x, t in zip(tensors, terms, strict=True)]
    batch = [x for x in _BROADCAST if any(x in part.labels for part in parts)]
    return _contracted(parts, [*reversed(batch), *result], name, set(batch))


def vecdot(a: object, b: object, axis: int = -1) -> Tensor:
    return _batched("k,k>", "vecdot", moveaxis(a, axis, -1), moveaxis(b, axis, -1))


def matvec(a: object, b: object) -> Tensor:
    return _batched("ik,k>i", "matvec", a, b)


def vecmat(a: object, b: object) -> Tensor:
    return _batched("k,kj>j", "vecmat", a, b)


def kron(a: object, b: object) -> Tensor:
    left, right = as_tensor(a), as_tensor(b)
    rank = max(left.ndim, right.ndim)
    left, right = (x[(None,) * (rank - x.ndim) + (...,)] for x in (left, right))
    pairs = left[(slice(None), None) * rank] * right[(None, slice(None)) * rank]
    return reshaped(as_tensor(pairs), list(map(operator.mul, left.shape, right.shape)))


def cross(a: object, b: object, axis: int = -1) -> Tensor:
    u, v = (moveaxis(x, axis, -1) for x in (a, b))
    if any(shapes.unified(x.shape[-1], 3) is None for x in (u, v)):
        raise DefinitionError(f"cross takes vectors of 3, not {shapes.texts([u.shape, v.shape])}")
    parts = [u[..., m] * v[..., n] - u[..., n] * v[..., m] for m, n in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, axis)


def correlate(a: object, v: object, mode: str = "valid") -> Tensor:
    return _sliding(a, v, mode, "correlate")


def convolve(a: object, v: object, mode: str = "full") -> Tensor:
    return _sliding(a, v, mode, "convolve")


def _sliding(a: object, v: object, mode: str, name: str) -> Tensor:
    signal, window = as_tensor(a), as_tensor(v)
    if (signal.ndim, window.ndim) != (1, 1) or mode not in ("full", "same", "valid"):
        raise DefinitionError(f'{name} takes two vectors, and mode="full", "same" or "valid"')
    if shapes.turns_out(signal.shape[0] * window.shape[0] == 0):
        raise DefinitionError(f"{name} cannot take an empty vector")
    if shapes.turns_out(signal.shape[0] < window.shape[0]):
        swapped = _sliding(window, signal, mode, name)
        return swapped if name == "convolve" else copy(flip(swapped))
    width = window.shape[0]
    before = {"full": width - 1, "same": width // 2, "valid": 0}[mode]
    after = 0 if mode == "valid" else width - 1 - before * (mode == "same")
    padded = pad(signal, [[shapes.simplest(functions.maximum(n, 0)) for n in (before, after)]])
    taps = flip(window) if name == "convolve" else window
    k, dtype = reductions.reduce_axis(width), dtypes.promote(signal.dtype, window.dtype)
    wide = dtypes.widened(dtype)

    def element(i: Sequence[Expr]) -> Expr:
        term = at(padded, [i[0] + k]).astype(wide) * at(taps, [k]).astype(wide)
        return reductions.sum(term, k, dtype=wide).astype(dtype)

    return made([shapes.simplest(padded.shape[0] - width + 1)], element, name)
