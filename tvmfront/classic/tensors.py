"""Tensors, and the operations that make them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from ..base import dtypes
from ..base.errors import DefinitionError, describe, user_location
from ..base.graph import postorder
from .expressions import IterVar, Node, PrimExpr, Var, as_expr, as_integer, const
from .reducers import as_list, require_callable


class Operation(Node):
    """What makes one or more tensors."""

    def __init__(self, name: str, tag: str = "", attrs: dict[str, Any] | None = None) -> None:
        if not isinstance(name, str):
            raise DefinitionError(f"a name must be text, not {describe(name)}")
        self.name, self.tag, self.attrs = name, tag, attrs or {}
        self._outputs: list[Tensor] = []
        self._location = user_location()

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    @property
    def input_tensors(self) -> list[Tensor]:
        return []

    def output(self, index: int) -> Tensor:
        if index not in range(self.num_outputs):
            raise DefinitionError(f"{self.name} has no output {describe(index)}")
        return self._outputs[index]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"


class PlaceholderOp(Operation):
    """An input."""


class ComputeOp(Operation):
    """Tensors whose elements at `axis` are `body`."""

    def __init__(
        self,
        name: str,
        shape: Sequence[PrimExpr],
        axis: Sequence[IterVar],
        body: Sequence[PrimExpr],
        tag: str = "",
        attrs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(name, tag, attrs)
        self.axis, self.body = list(axis), list(body)
        self._outputs = [Tensor(self, n, shape, value.dtype) for n, value in enumerate(body)]
        sources = {value._args[0] if value._op == "result" else None for value in body}
        reduction = sources.pop() if len(sources) == 1 else None
        self.reduce_axis: list[IterVar] = [] if reduction is None else list(reduction._attr.axes)

    @property
    def input_tensors(self) -> list[Tensor]:
        return list({node._attr: None for node in nodes(self.body) if node._op == "read"})


class ScanOp(Operation):
    """Tensors whose first rows are `init`, and whose others are `update`."""

    def __init__(
        self, name: str, init: list[Tensor], update: list[Tensor], state: list[Tensor], tag: str
    ) -> None:
        super().__init__(name, tag)
        self.init, self.update, self.state_placeholder = init, update, state
        self.scan_axis = IterVar(f"{name}.idx", (init[0].shape[0], state[0].shape[0]))
        self._outputs = [Tensor(self, n, x.shape, x.dtype) for n, x in enumerate(state)]

    @property
    def input_tensors(self) -> list[Tensor]:
        return [*self.init, *self.update]


class Tensor(Node):
    """Read an element with `A[i, j]`, `A[i][j]` or `A(i, j)`."""

    def __init__(
        self, op: Operation, value_index: int, shape: Sequence[PrimExpr], dtype: str
    ) -> None:
        self.op: Any = op
        self.value_index, self.shape, self.dtype = value_index, list(shape), dtype

    @property
    def name(self) -> str:
        return f"{self.op.name}{f'.v{self.value_index}' * (self.op.num_outputs > 1)}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: Any) -> PrimExpr:
        if len(indices) != self.ndim:
            raise DefinitionError(
                f"{self.name} has shape {self.shape}, so it takes {self.ndim} indices, not "
                f"{len(indices)}"
            )
        args = tuple(as_integer(index, f"an index of {self.name}") for index in indices)
        return PrimExpr("read", self.dtype, args, self)

    def __getitem__(self, key: object) -> Any:
        return TensorSlice(self, ())[key]

    def _arithmetic(self, symbol: str, *operands: object) -> PrimExpr:
        if self.ndim:
            raise DefinitionError(
                f"{self.name} is a whole tensor; index it inside te.compute, or use the operators "
                "of tv.Tensor (with `import tvmfront as tv`)"
            )
        return getattr(self(), symbol)(*operands)  # type: ignore[no-any-return]

    def __iter__(self) -> NoReturn:
        raise DefinitionError(f"{self.name} is one tensor, and cannot be unpacked")

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, op.name={self.op.name})"


_BINARY = "add", "sub", "mul", "truediv", "floordiv", "mod"
_METHODS = [f"__{side}{name}__" for name in _BINARY for side in ("", "r")]
for _name in *_METHODS, "__neg__", "__lt__", "__le__", "__gt__", "__ge__", "astype":
    setattr(Tensor, _name, functools.partialmethod(Tensor._arithmetic, _name))


class TensorSlice:
    """A tensor with its first few indices given."""

    def __init__(self, tensor: Tensor, indices: tuple[object, ...]) -> None:
        self.tensor, self.indices = tensor, indices

    def __getitem__(self, key: object) -> Any:
        indices = (*self.indices, *(key if isinstance(key, tuple) else (key,)))
        if len(indices) < self.tensor.ndim:
            return TensorSlice(self.tensor, indices)
        return self.tensor(*indices)

    def _lacks_indices(self, *operands: object) -> PrimExpr:
        return self.tensor(*self.indices)

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __neg__ = _lacks_indices
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __lt__ = __gt__ = astype = _lacks_indices

    def __repr__(self) -> str:
        return f"{self.tensor.name} with {len(self.indices)} of its {self.tensor.ndim} indices"


def operands(node: PrimExpr) -> Sequence[PrimExpr]:
    return node._bounds if isinstance(node, IterVar) and node._reduces else node._args


def nodes(roots: Iterable[PrimExpr]) -> list[PrimExpr]:
    return postorder(roots, operands)


def operations(roots: Iterable[Operation]) -> list[Operation]:
    """Everything that `roots` depend on, producers first."""
    return postorder(roots, lambda op: [tensor.op for tensor in op.input_tensors])


def cell_of(scan: ScanOp) -> list[Operation]:
    """The operations that depend on a scan's state, and so run once in each of its steps."""
    inside = dict.fromkeys(state.op for state in scan.state_placeholder)
    for op in operations(update.op for update in scan.update):
        if any(tensor.op in inside for tensor in op.input_tensors):
            inside[op] = None
    return [op for op in inside if not isinstance(op, PlaceholderOp)]


def var(name: str = "tindex", dtype: object = "int32") -> Var:
    """A size, if a shape uses it. Otherwise a scalar, to list among the arguments."""
    return Var(name, dtypes.parse(dtype))


def size_var(name: str = "size", dtype: object = "int32") -> Var:
    """The same as `var`."""
    return var(name, dtype)


def _shape(shape: object, name: object) -> list[PrimExpr]:
    return [as_integer(extent, f"a dimension of {name}") for extent in as_list(shape)]


def placeholder(shape: Any, dtype: object = None, name: str = "placeholder") -> Tensor:
    """An input, of float32 by default."""
    op = PlaceholderOp(name)
    op._outputs = [Tensor(op, 0, _shape(shape, name), dtypes.parse(dtype or "float32"))]
    return op._outputs[0]


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: dict[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose elements are `fcompute(*indices)`, or a tuple of them."""
    extents, names = _shape(shape, name), list[str]()
    bound = require_callable(fcompute, len(extents), f"the fcompute of {name}")
    for parameter, given in bound.arguments.items():
        names += [f"i{n}" for n in given] if isinstance(given, tuple) else [parameter]
    if varargs_names:
        names = [*names[: -len(varargs_names)], *varargs_names][-len(names) :]
    axis = [IterVar(x, (const(0), extent)) for x, extent in zip(names, extents, strict=False)]
    body = [as_expr(value) for value in as_list(fcompute(*axis))]
    if not body:
        raise DefinitionError(f"the fcompute of {name} returns nothing")
    return one_or_all(ComputeOp(name, extents, axis, body, tag, attrs))


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: dict[str, Any] | None = None,
) -> Any:
    """A recurrence along the first dimension. `update` reads earlier rows of the placeholder."""
    starts, updates, states = map(as_list, (init, update, state_placeholder))
    if not all(isinstance(each, Tensor) and each.ndim for each in (*starts, *updates, *states)):
        raise DefinitionError(f"{name} takes tensors whose first dimension is time")
    if not 0 < len(starts) == len(updates) == len(states):
        raise DefinitionError(f"{name} needs one init and one update for each state")
    for start, step, state in zip(starts, updates, states, strict=True):
        if not isinstance(state.op, PlaceholderOp):
            raise DefinitionError(f"the state of {name} must be a placeholder, not {state.name}")
        for other, first in (start, 1), (step, 0):
            pairs = zip(other.shape[first:], state.shape[first:], strict=False)
            differs = any(a._op == b._op == "const" and a.value != b.value for a, b in pairs)
            if differs or (other.ndim, other.dtype) != (state.ndim, state.dtype):
                raise DefinitionError(
                    f"{other.name} is {other.dtype}{other.shape}, which does not match the state "
                    f"of {name}, {state.dtype}{state.shape}"
                )
    op = ScanOp(name, starts, updates, states, tag)
    op.attrs = attrs or {}
    return one_or_all(op)


def one_or_all(op: Operation) -> Any:
    return op._outputs[0] if op.num_outputs == 1 else tuple(op._outputs)
