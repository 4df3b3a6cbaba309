"""Tensors, and the operations that make them."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from .. import dtypes, limits
from ..arrays import from_numbers, is_masked_array
from ..errors import CallError, DefinitionError, describe, user_location
from ..graph import postorder
from .expr import Expr, ExprLike, Variable, as_index, checked_name
from .reductions import Combiner
from .text import shape_text

ShapeLike: TypeAlias = "ExprLike | Sequence[ExprLike]"


class Operation:
    """What makes one or more tensors of one shape.

    kind is placeholder, constant, compute, scan, scatter, state (a scan's earlier values), or
    schedule (a name for a stage that a directive added).
    """

    def __init__(self, kind: str, name: object, shape: tuple[Expr, ...]) -> None:
        self.kind = kind
        self.name = checked_name(name)
        self.shape = shape
        self.location = user_location()
        self.outputs: tuple[Tensor, ...] = ()
        self.axes: tuple[Variable, ...] = ()
        self.values: tuple[Expr, ...] = ()
        # Enclosing indices that the body uses, when it is written inside another definition.
        self.captured: tuple[Variable, ...] = ()
        self.data: np.ndarray[Any, Any] | None = None
        # Of a scan: its time dimension, and what its step reads.
        self.time = 0
        self.state: Operation | None = None
        # Of a scatter: where each value goes, and how values meet there.
        self.targets: tuple[Expr, ...] = ()
        self.reducer: Combiner | None = None

    def with_outputs(self, types: Sequence[str]) -> Operation:
        self.outputs = tuple(Tensor(self, n, dtype, len(types)) for n, dtype in enumerate(types))
        return self

    def expressions(self) -> list[Expr]:
        bounds = [bound for axis in self.axes for bound in axis._bounds]
        combined = (*self.reducer.combined, *self.reducer.identity) if self.reducer else ()
        return [*self.shape, *bounds, *self.targets, *self.values, *combined]

    def nodes(self) -> list[Expr]:
        """Every expression node in the definition."""
        return postorder(self.expressions(), operands)

    def producers(self) -> list[Operation]:
        return list({node._attr._op: None for node in self.nodes() if node._op == "read"})


def operands(node: Expr) -> Sequence[Expr]:
    """A node's arguments, and for a reduction its reducer's expressions too."""
    if node._op != "reduce":
        return node._args
    return (*node._args, *node._attr.reducer.combined, *node._attr.reducer.identity)


class Indexable:
    """Something with a shape, whose elements are read with `[i, j]`."""

    _op: Operation
    _dtype: str
    _name: str

    @property
    def name(self) -> str:
        return self._name

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._op.shape)

    @property
    def shape(self) -> tuple[Any, ...]:
        """Ints for fixed dimensions, expressions for the others."""
        return tuple(dim._attr if dim._op == "const" else dim for dim in self._op.shape)

    def _indices(self, key: object) -> list[Expr]:
        given = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, slice) or item is None or item is Ellipsis for item in given):
            raise DefinitionError(
                f"{self.name} is read one element at a time; write a slice with tv.compute"
            )
        if len(given) != self.ndim:
            raise DefinitionError(
                f"{self.name} has shape {shape_text(self.shape)}, so it takes {self.ndim} "
                f"{'index' if self.ndim == 1 else 'indices'}, not {len(given)}"
            )
        return [as_index(item, f"an index of {self.name}") for item in given]

    def _as_expr(self, *args: object, **options: object) -> NoReturn:
        indices = ", ".join("ijklmnopqrstuvwx"[: self.ndim]) or "()"
        raise DefinitionError(
            f"{self.name} is a whole tensor; read one element as {self.name}[{indices}] "
            "inside tv.compute"
        )

    __iter__ = __neg__ = __abs__ = __lt__ = __le__ = __gt__ = __ge__ = __matmul__ = _as_expr
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _as_expr
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _as_expr
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __invert__ = __bool__ = _as_expr
    __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = _as_expr
    __array_ufunc__ = __array_function__ = _as_expr
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        """Identity, so that tensors work in lists; `A == 0` is a forgotten index."""
        if isinstance(other, numbers.Number | np.generic) or type(other) is Expr:
            self._as_expr()
        return self is other

    def __repr__(self) -> str:
        return f"<tensor {self.name}: {self.dtype} {shape_text(self.shape)}>"


class Tensor(Indexable):
    """An input, a constant or a computed array. Index it to read an element."""

    def __init__(self, op: Operation, position: int, dtype: str, among: int) -> None:
        self._op = op
        self._position = position
        self._dtype = dtype
        self._name = op.name if among == 1 else f"{op.name}.{position}"

    def __getitem__(self, key: ExprLike | tuple[ExprLike, ...]) -> Expr:
        indices = self._indices(key)
        for n, (index, extent) in enumerate(zip(indices, self._op.shape, strict=True)):
            if index._op == "const" and index._attr < 0:
                indices[n] = extent + index
        return self._read(indices)

    def _read(self, indices: Sequence[Expr]) -> Expr:
        if self._op.kind == "schedule":
            raise DefinitionError(f"{self.name} exists only in its schedule, and cannot be read")
        return Expr("read", self._dtype, (*indices, *self._op.captured), self)


def checked_shape(shape: object, name: object) -> tuple[Expr, ...]:
    given = shape if isinstance(shape, tuple | list) else (shape,)
    if len(given) > limits.MAX_RANK:
        raise DefinitionError(f"{name} has {len(given)} dimensions; the limit is {limits.MAX_RANK}")
    dims = tuple(as_index(dim, f"a dimension of {name}") for dim in given)
    for node in postorder(dims, lambda node: node._args):
        if node._op in ("read", "reduce", "scalar") or (node._free and not node._args):
            raise DefinitionError(
                f"the shape of {name} uses {node}, but a shape may use only ints and tv.size"
            )
    for dim in dims:
        if dim._op == "const" and not 0 <= dim._attr <= limits.MAX_SIZE:
            raise DefinitionError(f"a dimension of {name} is {dim}; it must be from 0 to 2**48")
    return dims


def placeholder(shape: ShapeLike, dtype: object = "float32", name: str = "input") -> Tensor:
    """An input array. Its shape mixes ints, sizes and arithmetic on them."""
    op = Operation("placeholder", name, checked_shape(shape, name))
    return op.with_outputs([dtypes.parse(dtype)]).outputs[0]


def constant(array: object, dtype: object = None, name: str = "constant") -> Tensor:
    """A copy of `array`, compiled into the kernel."""
    try:
        if is_masked_array(array):
            raise ValueError("it is a masked array; pass .filled(value)")
        data = np.asarray(array)
        element = dtypes.parse(data.dtype if dtype is None else dtype)
        if dtype is not None and data.dtype.name != element:
            data = from_numbers(data.tolist(), name, element).reshape(data.shape)
    except (TypeError, ValueError, CallError) as error:
        raise DefinitionError(f"cannot make {name} from {describe(array)}: {error}") from None
    op = Operation("constant", name, checked_shape(data.shape, name))
    op.data = np.array(data, dtypes.to_numpy(element), order="C")
    op.data.flags.writeable = False
    return op.with_outputs([element]).outputs[0]
