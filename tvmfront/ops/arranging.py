"""The same elements in another shape: reshape, transpose, concatenate, pad."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..ast import functions
from ..ast.expr import Expr, binary, settled
from ..ast.extend import extend
from ..ast.table import Op
from ..ast.tensor import Pullback, Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, describe
from . import shapes, writes
from .elementwise import as_tensor, at, broadcast_reader, copy, made, view
from .indexing import getitem
from .shapes import Dim
from .writes import viewing


def _same_array(x: object) -> Tensor:
    """Unlike `as_tensor`'s result, it follows later writes."""
    return x if isinstance(x, Tensor) else as_tensor(x)


def transpose(x: object, axes: Sequence[int] | None = None) -> Tensor:
    """The dimensions in the order `axes`, or reversed."""
    tensor = as_tensor(x)
    order = shapes.some_axes(axes, tensor.ndim, "transpose")[:: -1 if axes is None else 1]
    if len(order) != tensor.ndim:
        raise DefinitionError(f"transpose needs all {tensor.ndim} axes, not {describe(axes)}")
    if order == sorted(order):
        return x if isinstance(x, Tensor) else tensor
    back = [order.index(n) for n in range(len(order))]
    shape = [tensor.shape[n] for n in order]
    source = writes.to_read(tensor)
    result = view(shape, lambda i: source._element_at([i[n] for n in back]), "transpose", True)
    return viewing(result, x, lambda y: transpose(y, order), lambda i: [i[n] for n in back])


def swapaxes(x: object, axis1: int, axis2: int) -> Tensor:
    order = list(range(as_tensor(x).ndim))
    a, b = (shapes.one_axis(axis, len(order), "swapaxes") for axis in (axis1, axis2))
    order[a], order[b] = b, a
    return transpose(x, order)


def moveaxis(x: object, source: Any, destination: Any) -> Tensor:
    rank = as_tensor(x).ndim
    moved, places = (shapes.some_axes(axis, rank, "moveaxis") for axis in (source, destination))
    if len(moved) != len(places):
        raise DefinitionError("moveaxis needs a destination for each source")
    rest = (n for n in range(rank) if n not in moved)
    order = [moved[places.index(n)] if n in places else next(rest) for n in range(rank)]
    return transpose(x, order)


def flip(x: object, axis: Any = None) -> Tensor:
    tensor = _same_array(x)
    flipped = shapes.some_axes(axis, tensor.ndim, "flip")
    key = tuple(slice(None, None, -1 if n in flipped else 1) for n in range(tensor.ndim))
    return getitem(tensor, key)


def broadcast_to(x: object, shape: object) -> Tensor:
    """`x` repeated to fill `shape`, by NumPy's rules."""
    tensor, wanted = as_tensor(x), shapes.dimensions(shape, "a dimension")
    result = shapes.broadcast([wanted, tensor.shape], "broadcast_to")
    if len(result) != len(wanted) or any(map(shapes.stretches, wanted, result)):
        given, asked = shapes.texts([tensor.shape]), shapes.texts([wanted])
        raise DefinitionError(f"cannot broadcast shape {given} to {asked}")
    spread = view(result, broadcast_reader(tensor, result), "broadcast")
    return viewing(spread, x, lambda base: broadcast_to(base, result))


def expand_dims(x: object, axis: Any) -> Tensor:
    tensor = _same_array(x)
    rank = tensor.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    added = shapes.some_axes(axis, rank, "expand_dims")
    return getitem(tensor, tuple(None if n in added else slice(None) for n in range(rank)))


def squeeze(x: object, axis: Any = None) -> Tensor:
    tensor = _same_array(x)
    gone = shapes.some_axes(axis, tensor.ndim, "squeeze")
    gone = [n for n in gone if axis is not None or shapes.turns_out_one(tensor.shape[n])]
    if any(shapes.unified(tensor.shape[n], 1) is None for n in gone):
        raise DefinitionError(f"cannot squeeze axis {axis} of shape {shapes.texts([tensor.shape])}")
    return reshape(tensor, [dim for n, dim in enumerate(tensor.shape) if n not in gone])


def reshape(x: object, shape: object) -> Tensor:
    """The elements in row-major order, in a new shape. One dimension may be -1."""
    tensor = as_tensor(x)
    result = reshaped(tensor, shape)
    # Whether NumPy can join dimensions without a copy depends on their strides.
    old, new = tensor.shape, result.shape
    if any(len(sources) > 1 for sources, _ in _groups(old, new)):
        return viewing(result, x)
    return viewing(result, x, lambda base: reshaped(base, new), _unraveler(old, new))


def flatten(x: object, order: str = "C") -> Tensor:
    if order not in ("C", "F"):
        raise DefinitionError('flatten and ravel take only order="C" or "F"')
    return reshaped(as_tensor(x if order == "C" else transpose(x)), -1)


def flat(x: Tensor) -> Tensor:
    """`x.flat`, through which a write reaches `x` however that lies in memory."""
    result = flatten(x)
    if table := writes.active.get():
        table.flats.add(result)
    return viewing(result, x, flatten, _unraveler(x.shape, result.shape))


def ravel(x: object, order: str = "C") -> Tensor:
    return viewing(flatten(x, order), x)


def reshaped(tensor: Tensor, shape: object) -> Tensor:
    """As `reshape`, but always a copy."""
    wanted = shapes.dimensions(shape, "a dimension")
    old = tensor.shape
    open_ = [n for n, dim in enumerate(wanted) if isinstance(dim, int) and dim < 0]
    new = list(wanted)
    if len(open_) == 1 and new[open_[0]] == -1:
        new[open_[0]] = _missing(old, [dim for n, dim in enumerate(new) if n != open_[0]])
    total = shapes.product(old)
    is_negative = any(isinstance(x, int) and x < 0 for x in new)
    if is_negative or shapes.unified(shapes.product(new), total) is None:
        given, asked = shapes.texts([old]), shapes.texts([wanted])
        raise DefinitionError(f"cannot reshape {tensor.name} from {given} to {asked}")
    groups, locate = _groups(old, new), _unraveler(old, new)

    def element(i: Sequence[Expr]) -> Expr:
        return at(tensor, locate(i))

    if all(len(sources) == len(targets) == 1 for sources, targets in groups):
        return view(new, element, "reshape")
    back = Pullback([tensor], lambda g: [reshaped(g, old)])
    return made(new, element, "reshape", pullback=back)


def _unraveler(old: Sequence[Dim], new: Sequence[Dim]) -> writes.Locate:
    groups = _groups(old, new)

    def locate(i: Sequence[Expr]) -> list[Expr]:
        indices: list[Any] = [0] * len(old)
        for sources, targets in groups:
            flat: Any = i[targets[0]] if targets else 0
            for n in targets[1:]:
                flat = flat * new[n] + i[n]
            for n in reversed(sources):
                indices[n], flat = (flat, 0) if n == sources[0] else (flat % old[n], flat // old[n])
        return list(map(settled, indices))

    return locate


def _missing(old: Sequence[Dim], known: Sequence[Dim]) -> Dim:
    """What the -1 stands for, with the factors that both shapes have cancelled."""
    left, divisors = list(old), []
    for dim in known:
        same = next((n for n, other in enumerate(left) if shapes.provably_equal(dim, other)), None)
        if same is None:
            divisors.append(dim)
        else:
            del left[same]
    total, divisor = shapes.product(left), shapes.product(divisors)
    if isinstance(divisor, int) and divisor in (0, 1):
        return total if divisor else -1
    if isinstance(total, int) and isinstance(divisor, int):
        return total // divisor
    # Not Python's //, since an empty tensor may have a divisor of 0.
    return shapes.simplest(binary(Op.FLOOR_DIVIDE, total, divisor))


def _groups(old: Sequence[Dim], new: Sequence[Dim]) -> list[tuple[list[int], list[int]]]:
    """Runs of old and new dimensions that hold the same elements, leaving out those of length 1."""
    sources = [n for n, dim in enumerate(old) if not shapes.is_one(dim)]
    targets = [n for n, dim in enumerate(new) if not shapes.is_one(dim)]
    groups = []
    for end in 0, -1:
        while sources and targets and shapes.provably_equal(old[sources[end]], new[targets[end]]):
            groups.append(([sources.pop(end)], [targets.pop(end)]))
    return [*groups, (sources, targets)] if sources or targets else groups


def concatenate(tensors: Sequence[object], axis: int | None = 0) -> Tensor:
    """The tensors end to end along `axis`."""
    parts = _several(tensors, "concatenate")
    if axis is None:
        parts, axis = [reshape(part, -1) for part in parts], 0
    along, shape = shapes.one_axis(axis, parts[0].ndim, "concatenate"), list(parts[0].shape)
    starts: list[Dim] = [0]
    for part in parts:
        pairs = zip(shape, part.shape, strict=False)
        shape = [a if n == along else shapes.unified(a, b) for n, (a, b) in enumerate(pairs)]
        if part.ndim != parts[0].ndim or any(dim is None for dim in shape):
            given = shapes.texts(each.shape for each in parts)
            raise DefinitionError(f"cannot concatenate shapes {given} along axis {axis}")
        starts.append(starts[-1] + part.shape[along])
    shape[along] = starts[-1]
    dtype = functools.reduce(dtypes.promote, (part.dtype for part in parts))

    def element(i: Sequence[Expr], first: int = 0, stop: int = len(parts)) -> Expr:
        if stop - first == 1:
            position = [*i[:along], i[along] - starts[first], *i[along + 1 :]]
            return at(parts[first], position).astype(dtype)
        middle = (first + stop) // 2
        is_early = i[along] < starts[middle]
        return functions.where(is_early, element(i, first, middle), element(i, middle, stop))

    return made(shape, element, "concatenate")


def stack(tensors: Sequence[object], axis: int = 0) -> Tensor:
    """The tensors side by side along a new `axis`."""
    if isinstance(tensors, Tensor) and tensors.ndim and writes.active.get():
        return copy(moveaxis(tensors, 0, axis))
    return concatenate([expand_dims(part, axis) for part in _several(tensors, "stack")], axis)


def _several(tensors: object, what: str) -> list[Tensor]:
    tensors = list(tensors) if isinstance(tensors, Tensor) and tensors.ndim else tensors
    if not isinstance(tensors, tuple | list) or not tensors:
        raise DefinitionError(
            f"{what} takes a list of one or more tensors, not {describe(tensors)}"
        )
    return [as_tensor(each) for each in tensors]


def pad(x: object, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Tensor:
    """`np.pad`, with the modes of `tv.extend` and one constant value."""
    tensor = as_tensor(x)

    def repeated(value: Any, count: int) -> list[Any]:
        items = list(value) if isinstance(value, tuple | list) else [value]
        if len(items) not in (1, count):
            raise DefinitionError(f"cannot pad {tensor.ndim} dimensions by {describe(pad_width)}")
        return items * (count // len(items))

    given = pad_width.tolist() if hasattr(pad_width, "tolist") else pad_width
    nested = isinstance(given, tuple | list) and any(isinstance(x, tuple | list) for x in given)
    rows = repeated(given if nested else [given], tensor.ndim)
    widths = [shapes.dimensions(repeated(row, 2), "a width of padding") for row in rows]
    if any(shapes.term_of(width).low < 0 for pair in widths for width in pair):
        raise DefinitionError(f"widths of padding cannot be negative, as in {describe(pad_width)}")
    if isinstance(constant_values, tuple | list):
        raise DefinitionError("pad takes one constant value for all sides")
    padded = [not (isinstance(a + b, int) and a + b == 0) for a, b in widths]
    extended = extend(tensor, mode, constant_values)
    dims = zip(tensor.shape, widths, padded, strict=True)
    shape = [n + a + b if is_padded else n for n, (a, b), is_padded in dims]

    def element(i: Sequence[Expr]) -> Expr:
        moved = [x - a if p else x for x, (a, _), p in zip(i, widths, padded, strict=True)]
        return extended._read_beyond(moved, padded)

    return made(shape, element, "pad") if any(padded) else copy(x)
