"""Tensors, and the operations and procedures that make them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from ..base import dtypes, limits
from ..base.arrays import from_numbers, is_masked_array
from ..base.errors import CallError, DefinitionError, describe, user_location
from ..base.graph import postorder
from ..base.snapshots import Snapshot, snapshot
from . import tracer, whole
from .expr import (
    Expr,
    ExprLike,
    NoValueError,
    Variable,
    as_index,
    checked_name,
    contains,
    loop_variables,
    subexpressions,
    tensors_read,
)
from .functions import where
from .reductions import Combiner
from .table import Op
from .text import shape_text

ShapeLike: TypeAlias = "ExprLike | Sequence[ExprLike]"
_OPERATIONS_PICKLED_AT_ONCE = 12
next_serial = itertools.count().__next__


class Pullback(NamedTuple):
    """`function` gives a cotangent for each of `sources`, from the result's."""

    sources: Sequence[Tensor]
    function: Callable[[Tensor], Sequence[Tensor]]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """What makes one or more tensors of one shape, with one of `types` each. It never changes.

    kind is placeholder, constant, compute, scan, scatter, state (a scan's earlier values), call (a
    result of `procedure`), or schedule (a name for a stage that a directive added).
    """

    kind: str
    name: str
    shape: tuple[Expr, ...]
    types: Sequence[str]
    location: str
    axes: tuple[Variable, ...] = ()
    values: tuple[Expr, ...] = ()
    # Enclosing indices that the body uses, when it is written inside another definition.
    captured: tuple[Variable, ...] = ()
    data: Snapshot | None = None
    procedure: Procedure | None = None
    # Of a scan: its time dimension, and what its step reads.
    time: int = 0
    state: Operation | None = None
    # Of a scatter: where each value goes, and how values meet there.
    targets: tuple[Expr, ...] = ()
    reducer: Combiner | None = None
    # Of a placeholder that `tv.jit` made: how many leading dimensions have strides of their own.
    strided_dims: int | None = None
    # Of a whole-tensor operation. A view's function reads its source in its place.
    view: Callable[[Sequence[Expr]], Expr] | None = None
    is_permutation: bool = False
    is_elementwise: bool = False
    stops_gradient: bool = False
    # A better way to its gradient than its definition is.
    pullback: Pullback | None = None
    # Of a constant of one element, which is read at a count of faults. Its name says of what.
    counts_faults: bool = False
    # It tells which of two operations was written first.
    serial: int = dataclasses.field(default_factory=next_serial)

    def __post_init__(self) -> None:
        checked_name(self.name)

    def __getstate__(self) -> object:
        """Pickle recurses, so operands come first, and every so often all earlier operations."""
        band = self._depth // _OPERATIONS_PICKLED_AT_ONCE
        starts = any(0 < x._depth // _OPERATIONS_PICKLED_AT_ONCE < band for x in self._producers)
        earlier = postorder(self._producers, Operation.producers) if starts else ()
        # These functions are only shortcuts, and cannot be pickled.
        return earlier, self._nodes, vars(self) | {"view": None, "pullback": None}

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        vars(self).update(state[-1])

    @functools.cached_property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(Tensor(self, n) for n in range(len(self.types)))

    @property
    def is_computed(self) -> bool:
        return bool(self.values) or self.procedure is not None

    def expressions(self) -> list[Expr]:
        if self.procedure:
            return self.procedure.expressions()
        bounds = [bound for axis in self.axes for bound in axis._bounds]
        combined = (*self.reducer.combined, *self.reducer.identity) if self.reducer else ()
        return [*self.shape, *bounds, *self.targets, *self.values, *combined]

    def nodes(self) -> Sequence[Expr]:
        """Every expression node in the definition, after its operands."""
        return self._nodes

    def producers(self) -> Sequence[Operation]:
        return self._producers

    @functools.cached_property
    def _depth(self) -> int:
        below = postorder(self._producers, lambda x: () if "_depth" in vars(x) else x._producers)
        return 1 + max((each._depth for each in below), default=0)

    @functools.cached_property
    def _nodes(self) -> tuple[Expr, ...]:
        return tuple(postorder(self.expressions(), operands))

    @functools.cached_property
    def _producers(self) -> tuple[Operation, ...]:
        return tuple({node._attr._op: None for node in self._nodes if node._op is Op.READ})


def operands(node: Expr) -> Sequence[Expr]:
    """A node's arguments, and for a reduction its reducer's expressions too."""
    if node._op is not Op.REDUCE:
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
        return dtypes.PUBLIC[self._dtype]

    @property
    def ndim(self) -> int:
        return len(self._op.shape)

    @property
    def shape(self) -> tuple[Any, ...]:
        """Ints for fixed dimensions, expressions for the others."""
        return tuple([x._attr if x._op is Op.CONST else tracer.handle(x) for x in self._op.shape])

    @shape.setter
    def shape(self, shape: object) -> None:
        raise DefinitionError(
            f"the shape of a tensor cannot be set (at {user_location()}); write x = x.reshape(...)"
        )

    def _indices(self, key: object) -> list[Expr]:
        given = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, slice) or item is None or item is Ellipsis for item in given):
            raise DefinitionError(
                f"tv.extend is read one element at a time; use tv.pad on {self.name}"
            )
        if len(given) != self.ndim:
            raise DefinitionError(
                f"{self.name} has shape {shape_text(self.shape)}, so it takes {self.ndim} "
                f"{'index' if self.ndim == 1 else 'indices'}, not {len(given)}"
            )
        return [as_index(item, f"an index of {self.name}") for item in given]

    def _as_expr(self) -> Expr:
        indices = ", ".join("ijklmnopqrstuvwx"[: self.ndim])
        raise DefinitionError(
            f"{self.name} is a whole tensor, and one value is needed; it takes {self.ndim} "
            f"{'index' if self.ndim == 1 else 'indices'}, as in {self.name}[{indices}]"
        )

    def __repr__(self) -> str:
        return f"<tensor {self.name}: {self.dtype} {shape_text(self.shape)}>"


def _whole() -> whole.WholeOperations[Tensor]:
    return whole.operations


def _operator(name: str, swapped: bool = False) -> Callable[..., Tensor]:
    def method(*operands: object) -> Tensor:
        return _whole().operator(name, operands[:: -1 if swapped else 1])

    return method


def _in_place(name: str) -> Callable[..., Tensor]:
    def method(self: Tensor, other: object) -> Tensor:
        return _whole().update(self, _whole().operator(name, (self, other)), name)

    return method


def _method(name: str) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: object, **options: object) -> Tensor:
        return _whole().function(getattr(np, name), (self, *args), options)

    method.__doc__ = f"As `np.{name}`."
    return method


class Tensor(Indexable):
    """An input, a constant or a computed array. It has NumPy's operators, slices and methods.

    With an index for every dimension, `A[i, j]` is one element.
    """

    # What `a == b` is to Python's `in` and `if`: whether they are one tensor.
    _compares_the_same: bool | None = None
    # If a jitted function was given a list for it, that argument's name.
    _list_name: str | None = None

    def __init__(self, op: Operation, position: int) -> None:
        self._op = op
        self._position = position
        self._dtype = op.types[position]
        self._name = str(op.name) if len(op.types) == 1 else f"{op.name}.{position}"

    def __getitem__(self, key: object) -> Any:
        given = key if isinstance(key, tuple) else (key,)
        if len(given) < self.ndim or any(map(_selects_several, given)):
            return _whole().getitem(self, key)
        return _whole().element(self, key)

    def _element(self, key: object) -> Expr:
        """As it was defined, whatever has been written since."""
        return self._element_at([*map(self._position_along, self._indices(key), self._op.shape)])

    def _element_at(self, position: Sequence[Expr]) -> Expr:
        """None of these counts from the end."""
        indices = self._indices(tuple(position))
        op = self._op
        return op.view(indices) if op.view and op.is_permutation else self._read_defined(indices)

    def _position_along(self, item: object, extent: Any) -> Expr:
        """A negative constant counts from the end. In `tv.jit`, so does any one fixed value."""
        index = as_index(item, f"an index of {self.name}")
        if index._op is Op.CONST and index._attr < 0:
            return index + as_index(extent, "a dimension")
        if not index._free and loop_variables([index]):
            return _whole().position(index, extent)
        if index._free or not tracer.active.get():
            return index
        is_data = contains(index, Op.SCALAR, Op.READ)
        return where(index < 0, index + extent, index) if is_data else index

    def __setitem__(self, key: object, value: object) -> None:
        _whole().setitem(self, key, value)

    def fill(self, value: object) -> None:
        self[...] = value

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")
    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")
    __ifloordiv__, __imod__ = _in_place("floor_divide"), _in_place("remainder")
    __ipow__, __imatmul__ = _in_place("power"), _in_place("matmul")
    __iand__, __ior__ = _in_place("bitwise_and"), _in_place("bitwise_or")
    __ilshift__, __irshift__ = _in_place("left_shift"), _in_place("right_shift")
    __ixor__ = _in_place("bitwise_xor")
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return self._compared("equal", other, self is other)

    def __ne__(self, other: object) -> Any:
        return self._compared("not_equal", other, self is not other)

    def _compared(self, name: str, other: object, as_objects: bool) -> Any:
        """Outside `tv.jit`, two tensors also compare as objects, so that they work in lists."""
        other = tuple(other) if isinstance(other, range) else other
        is_numbers = isinstance(other, Tensor | Expr | int | float | complex | list | tuple)
        if not (is_numbers or hasattr(other, "dtype")):
            return NotImplemented
        if not isinstance(other, Tensor | tuple) or tracer.active.get():
            return _operator(name)(self, other)
        try:
            result = _operator(name)(self, other)
        except DefinitionError:
            return as_objects
        result._compares_the_same = as_objects
        return result

    def __bool__(self) -> bool:
        if self._compares_the_same is None:
            self._has_no_value()
        return self._compares_the_same

    def _has_no_value(self, *args: object, **options: object) -> NoReturn:
        raise NoValueError(
            f"{self.name} has no values until the kernel runs, so Python cannot use them; "
            "write tv.where for `if`, .astype(...) for a conversion, and tv.take to index an array",
            self,
        )

    __array__ = __int__ = __float__ = __index__ = item = tolist = _has_no_value

    def __len__(self) -> int:
        if not self.ndim:
            raise DefinitionError(f"{self.name} has no dimensions, so it has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[n] for n in range(len(self)))

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **options: object
    ) -> Any:
        return _whole().ufunc(ufunc, method, args, options)

    def __array_function__(self, function: Any, types: object, args: Any, options: Any) -> Any:
        return _whole().function(function, args, options)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return _whole().namespace

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise whole.missing_attribute(name)

    sum, prod, max, min = _method("sum"), _method("prod"), _method("max"), _method("min")
    any, all, cumsum = _method("any"), _method("all"), _method("cumsum")
    argmax, argmin = _method("argmax"), _method("argmin")
    mean, var, std = _method("mean"), _method("var"), _method("std")
    clip, round, dot, take = _method("clip"), _method("round"), _method("dot"), _method("take")
    squeeze, swapaxes, copy = _method("squeeze"), _method("swapaxes"), _method("copy")
    ravel, repeat, cumprod = _method("ravel"), _method("repeat"), _method("cumprod")
    diagonal, trace, argsort = _method("diagonal"), _method("trace"), _method("argsort")
    searchsorted, nonzero = _method("searchsorted"), _method("nonzero")
    conj = conjugate = _method("real")
    real, imag = property(_method("real")), property(_method("imag"))
    device = "cpu"

    def sort(self, axis: int = -1, **options: object) -> None:
        _whole().update(self, _method("sort")(self, axis, **options), "sort")

    def flatten(self, order: str = "C") -> Tensor:
        return _whole().flatten(self, order)

    def astype(self, dtype: object, copy: bool = True) -> Tensor:
        return _whole().astype(self, dtype, copy)

    def reshape(self, *shape: Any, order: str = "C") -> Tensor:
        given = shape[0] if len(shape) == 1 else shape
        if order != "C":
            raise DefinitionError('reshape takes only order="C"; transpose before and after')
        return _whole().reshape(self, given)

    def __divmod__(self, other: object) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def transpose(self, *axes: Any) -> Tensor:
        given = axes[0] if len(axes) == 1 else axes or None
        return _whole().transpose(self, given)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        return self.swapaxes(-1, -2)

    @property
    def flat(self) -> Tensor:
        return _whole().flat(self)

    @flat.setter
    def flat(self, value: object) -> None:
        self.flat[...] = value

    @property
    def size(self) -> Any:
        return _whole().size(self)

    def _as_expr(self) -> Expr:
        if not self.ndim:
            return self._read(())
        # The mistake is most likely an operand's missing indices.
        culprit = self
        while culprit._op.is_elementwise or culprit._op.view:
            operands = [op.outputs[0] for op in culprit._op.producers() if op.shape]
            if not operands:
                break
            culprit = operands[0]
        return Indexable._as_expr(culprit)

    def _read(self, indices: Sequence[Expr]) -> Expr:
        return _whole().current(self)._read_defined(indices)

    def _read_defined(self, indices: Sequence[Expr]) -> Expr:
        if self._op.kind == "schedule":
            raise DefinitionError(f"{self.name} exists only in its schedule, and cannot be read")
        return Expr(Op.READ, self._dtype, (*indices, *self._op.captured), self)


def _selects_several(item: object) -> bool:
    is_array = getattr(item, "ndim", 0) > 0 if not isinstance(item, Expr) else False
    return is_array or item is None or item is Ellipsis or isinstance(item, slice | list | tuple)


def checked_shape(shape: object, name: object) -> tuple[Expr, ...]:
    given = shape if isinstance(shape, tuple | list) else (shape,)
    if len(given) > limits.MAX_RANK:
        raise DefinitionError(f"{name} has {len(given)} dimensions; the limit is {limits.MAX_RANK}")
    what = f"a dimension of {name}"
    return tuple([_checked_dim(as_index(dim, what), name) for dim in given])


def _checked_dim(dim: Expr, name: object) -> Expr:
    nodes = subexpressions([dim]) if dim._args else [dim]
    if any(node._op is Op.SCALAR for node in nodes) and (value := tracer.look(dim)) is not None:
        nodes = [dim := as_index(value, "a dimension")]
    for node in nodes:
        if node._op in (Op.READ, Op.REDUCE, Op.SCALAR) or (node._free and not node._args):
            raise NoValueError(
                f"the shape of {name} uses {node}, but a shape may use only ints and tv.size",
                *tensors_read([dim]),
                *loop_variables([dim]),
            )
    if dim._op is Op.CONST and not 0 <= dim._attr <= limits.MAX_SIZE:
        raise DefinitionError(f"a dimension of {name} is {dim}; it must be from 0 to 2**48")
    return dim


def placeholder(shape: ShapeLike, dtype: object = "float32", name: str = "input") -> Tensor:
    """An input array. Its shape mixes ints, sizes and arithmetic on them."""
    dims, types = checked_shape(shape, name), [dtypes.parse(dtype)]
    return Operation("placeholder", name, dims, types, user_location()).outputs[0]


def constant(array: object, dtype: object = None, name: str = "constant") -> Tensor:
    """A tensor that always has the values that `array` has now."""
    try:
        if is_masked_array(array):
            raise ValueError("it is a masked array; pass .filled(value)")
        data = np.asarray(array)
        element = dtypes.parse(data.dtype if dtype is None else dtype)
        if dtype is not None and data.dtype.name != element:
            data = from_numbers(data.tolist(), name, element).reshape(data.shape)
    except (TypeError, ValueError, CallError) as error:
        raise DefinitionError(f"cannot make {name} from {describe(array)}: {error}") from None
    dims = checked_shape(data.shape, name)
    kept = snapshot(data, element)
    return Operation("constant", name, dims, [element], user_location(), data=kept).outputs[0]


def held(value: Expr) -> Expr:
    """A node of its own. It changes no value, but the keys of tuning records count it."""
    return Expr(Op.CAST, value._dtype, (value,))


def require_no_elements(name: str, values: Iterable[Expr]) -> None:
    for value in values:
        if value._free or contains(value, Op.READ):
            raise DefinitionError(
                f"{name} takes whole tensors, numbers, sizes and scalars, not {value}"
            )


class Procedure:
    """Reads `arrays` and `values`. Each of its `results` is an operation of the kind "call"."""

    # What it is, for messages.
    noun = ""
    # The arrays whose places its first results would best take.
    overwritten: tuple[Tensor, ...] = ()

    def __init__(self, name: str, arrays: Sequence[Tensor], values: Sequence[Expr]) -> None:
        self.name, self.location = name, user_location()
        self.arrays, self.values = tuple(arrays), tuple(map(held, values))
        self.results: tuple[Tensor, ...] = ()
        for op in (array._op for array in arrays):
            if op.captured:
                raise DefinitionError(unbound_message(op, op.captured[0]))
        require_no_elements(name, values)
        self._reads = [array._read_defined(()) for array in arrays]

    def add_result(self, shape: tuple[Expr, ...], dtype: str) -> Tensor:
        op = Operation("call", self.name, shape, [dtype], user_location(), procedure=self)
        self.results += op.outputs
        return op.outputs[0]

    def expressions(self) -> list[Expr]:
        return [*self._reads, *self.values, *(x for each in self.results for x in each._op.shape)]


def unbound_message(op: Operation, variable: Variable) -> str:
    start = f"{op.name} (defined at {op.location}) uses {variable.name}"
    if variable._op is Op.AXIS:
        return f"{start} outside any reduction over it; write tv.sum(..., axis={variable.name})"
    if op.kind != "compute":
        return f"{start}, an enclosing index; give the {op.kind} a dimension for it instead"
    return f"{start}, an index of another definition, so it can be used only inside that one"
