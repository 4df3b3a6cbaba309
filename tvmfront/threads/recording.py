"""What a kernel's code can call. Each access and barrier adds a statement to the recording."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Sequence
from typing import Any, NoReturn

from ..ast import thread_code as code
from ..ast import tracer
from ..ast.expr import Expr, Variable, as_expr, as_index, convert, literal, subexpressions
from ..ast.reductions import as_tuple
from ..ast.table import Op
from ..ast.tensor import Tensor, checked_shape, held
from ..ast.text import shape_text
from ..base import dtypes, limits
from ..base.errors import DefinitionError, describe, user_location
from ..ops import shapes

_MOST_ELEMENTS = 1 << 24


class Recorder:
    def __init__(self, grid: Sequence[Expr], block: Sequence[int]) -> None:
        self.grid, self.block = grid, block
        self.blocks, self.threads = _indices("block_idx", grid), _indices("thread_idx", block)
        self.memory: list[code.ThreadArray] = []
        # Where the next statement goes.
        self.out: list[code.ThreadStatement] = []
        self._count = 0
        # Each array of mbarriers, with the arrivals that end a phase.
        self.mbarriers: dict[code.ThreadArray, int] = {}

    def add(self, statement: code.ThreadStatement) -> None:
        self._count += 1
        if self._count > limits.MAX_STAGE_OPERATIONS:
            raise DefinitionError(
                f"a thread kernel is limited to {limits.MAX_STAGE_OPERATIONS} statements; loop "
                "over a range, which is not written out"
            )
        self.out.append(statement)

    def array(self, name: str, shape: Sequence[Expr], dtype: str, scope: str) -> code.ThreadArray:
        self.memory.append(code.ThreadArray(name, list(map(held, shape)), dtype, scope))
        return self.memory[-1]

    def given(self, name: str, tensor: Tensor) -> code.ThreadArray:
        array = self.array(name, tensor._op.shape, tensor.dtype, "global")
        array.initial = tensor
        return array

    def load(
        self, array: code.ThreadArray, indices: Sequence[Expr] = (), weak: bool = False
    ) -> Variable:
        variable = Variable(Op.LOCAL, array.name, array.dtype)
        variable._weak = weak
        self.add(code.Load(variable, self.access(array, indices)))
        return variable

    def write(
        self,
        array: code.ThreadArray,
        indices: Sequence[Expr],
        value: object,
        atomic: str | None = None,
    ) -> Variable | None:
        stored = self.pure(convert(as_expr(value), array.dtype))
        previous = Variable(Op.LOCAL, array.name, array.dtype) if atomic else None
        self.add(code.Write(self.access(array, indices), stored, atomic, previous))
        return previous

    def pure(self, root: Expr) -> Expr:
        """`root`, once the tensors that it reads have been loaded."""
        done: dict[Expr, Expr] = {}
        for node in subexpressions([root]):
            args = tuple(done[arg] for arg in node._args)
            if node._op is Op.REDUCE or (node._op is Op.READ and node._attr._op.captured):
                raise DefinitionError(f"a thread kernel cannot use {root}; write it as a loop")
            if node._op is Op.READ:
                found = (x for x in self.memory if x.initial is node._attr and x.name[0] == "<")
                array = next(found, None) or self.given(f"<{node._attr.name}>", node._attr)
                done[node] = self.load(array, args)
            elif all(new is old for new, old in zip(args, node._args, strict=True)):
                done[node] = node
            else:
                done[node] = Expr(node._op, node.dtype, args, node._attr, node._weak)
        return held(done[root])

    def access(self, array: code.ThreadArray, indices: Sequence[Expr]) -> code.Access:
        return code.Access(array, tuple(map(self.pure, indices)), user_location())


recorder: contextvars.ContextVar[Recorder | None] = contextvars.ContextVar("recorder", default=None)


def current_recorder(what: str) -> Recorder:
    if (found := recorder.get()) is None:
        raise DefinitionError(f"{what} is for use inside a function under @threads.kernel")
    return found


def _indices(name: str, extents: Sequence[Expr | int]) -> list[Variable]:
    return [
        Variable(Op.INDEX, f"{name}.{axis}", bounds=(literal(0, "int64"), as_expr(extent)))
        for axis, extent in zip("xyz", extents, strict=True)
    ]


def _along(n: int) -> Any:
    return property(lambda self: getattr(current_recorder(self._name), self._member)[n])


class _Dimensions:
    """As in CUDA, it has an `x`, a `y` and a `z`."""

    def __init__(self, name: str, member: str) -> None:
        self._name, self._member = f"threads.{name}", member

    x, y, z = _along(0), _along(1), _along(2)

    def __repr__(self) -> str:
        return f"{self._name}, which has an x, a y and a z"


thread_idx, block_idx = _Dimensions("thread_idx", "threads"), _Dimensions("block_idx", "blocks")
block_dim, grid_dim = _Dimensions("block_dim", "block"), _Dimensions("grid_dim", "grid")


class ArrayProxy:
    """Inside a kernel: an argument, or shared or local memory. Index it one element at a time.

    Fewer indices give a part of a shared array, whose `leading` indices are then fixed.
    """

    def __init__(self, array: code.ThreadArray, leading: Sequence[Expr] = ()) -> None:
        self._array, self._leading = array, tuple(leading)

    @property
    def shape(self) -> tuple[Any, ...]:
        dims = (dim._args[0] for dim in self._array.shape[len(self._leading) :])
        return tuple(dim._attr if dim._op is Op.CONST else tracer.handle(dim) for dim in dims)

    @property
    def ndim(self) -> int:
        return len(self._array.shape) - len(self._leading)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def dtype(self) -> str:
        return dtypes.PUBLIC[self._array.dtype]

    @property
    def nbytes(self) -> Any:
        return self.size * dtypes.itemsize(self._array.dtype)

    @property
    def T(self) -> Transposed:
        return Transposed(self)

    def __getitem__(self, key: object) -> Any:
        count = len(key) if isinstance(key, tuple) else 1
        if self._array.scope == "shared" and count < self.ndim:
            return ArrayProxy(self._array, self._indices(key, count))
        return self._recorder().load(self._array, self._indices(key))

    def __setitem__(self, key: object, value: object) -> None:
        self._recorder().write(self._array, self._indices(key), value)

    def _recorder(self) -> Recorder:
        if self._array not in (current := current_recorder(repr(self))).memory:
            raise DefinitionError(f"{self} belongs to another kernel")
        return current

    def _indices(self, key: object, count: int | None = None) -> list[Expr]:
        given = key if isinstance(key, tuple) else (key,)
        if len(given) != (count or self.ndim) or any(
            isinstance(x, slice) or x is ... for x in given
        ):
            raise DefinitionError(f"{self} takes {self.ndim} indices, each one integer")
        indices = [as_index(x, f"an index of {self._array.name}") for x in given]
        pairs = zip(indices, self.shape, strict=False)
        own = [x + extent if x._op is Op.CONST and x._attr < 0 else x for x, extent in pairs]
        return [*self._leading, *own]

    def _as_expr(self, *_: object, **__: object) -> NoReturn:
        raise DefinitionError(f"{self} is a whole array, and a thread uses one element at a time")

    __iter__ = __bool__ = __array__ = __add__ = __sub__ = __mul__ = __truediv__ = _as_expr
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __matmul__ = _as_expr

    def __repr__(self) -> str:
        return f"<array {self._array.name}: {self.dtype} {shape_text(self.shape)}>"


class Transposed:
    """`tile.T`, which only `wgmma` takes."""

    def __init__(self, tile: ArrayProxy) -> None:
        self.T = tile

    def _as_expr(self, *_: object) -> NoReturn:
        raise DefinitionError(f"only wgmma takes the transpose of {self.T}; swap the indices")

    __getitem__ = __setitem__ = _as_expr


def _allocate(what: str, shape: object, dtype: object, scope: str) -> ArrayProxy:
    current = current_recorder(f"threads.{what}")
    dims = [shapes.integer(x, f"a dimension of a {what} array") for x in as_tuple(shape)]
    if math.prod(dims) > _MOST_ELEMENTS:
        raise DefinitionError(f"a {what} array is limited to 2**24 elements, not {tuple(dims)}")
    return ArrayProxy(current.array(what, checked_shape(dims, what), dtypes.parse(dtype), scope))


def shared(shape: Any, dtype: object = "float32", swizzle: int = 0) -> ArrayProxy:
    """An array of a constant shape for the block's threads. It starts with no particular values.

    A `swizzle` of 32, 64 or 128 bytes lays it out as `wgmma` needs. Its indices stay the same.
    """
    made = _allocate("shared", shape, dtype, "shared")
    if (span := shapes.integer(swizzle, "swizzle")) not in (0, 32, 64, 128):
        raise DefinitionError(f"swizzle is 0, 32, 64 or 128 bytes, not {span}")
    width = span // dtypes.itemsize(made._array.dtype)
    if span and (made.ndim < 2 or made.shape[-2] % 8 or made.shape[-1] % width):
        raise DefinitionError(
            f"with swizzle={span}, the last two dimensions of a {made.dtype} array are multiples "
            f"of 8 and of {width}, and its shape is {made.shape}"
        )
    made._array.swizzle = span
    return made


def local(shape: Any, dtype: object = "float32") -> ArrayProxy:
    """An array of a constant shape for this thread alone. It starts with no particular values."""
    return _allocate("local", shape, dtype, "private")


def barrier() -> None:
    """Waits for all the block's threads, and makes their writes visible to each other."""
    current_recorder("threads.barrier").add(code.ThreadBarrier(user_location()))


def _atomic(op: str, array: ArrayProxy, index: object, value: object) -> Any:
    if not isinstance(array, ArrayProxy) or array._array.scope == "private":
        raise DefinitionError(
            "an atomic takes an argument or a shared array, an index and a value, "
            f"not {describe(array)}"
        )
    if dtypes.bits(array.dtype) < 32:
        raise DefinitionError(
            f"atomics need a type of 32 or 64 bits, and {array} has a smaller one"
        )
    return array._recorder().write(array._array, array._indices(index), value, op)


def atomic_add(array: ArrayProxy, index: Any, value: Any) -> Any:
    """`array[index] += value` in one step. Returns what was there."""
    return _atomic("sum", array, index, value)


def atomic_max(array: ArrayProxy, index: Any, value: Any) -> Any:
    """Keeps the larger of `array[index]` and `value`, in one step. Returns what was there."""
    return _atomic("max", array, index, value)


def atomic_min(array: ArrayProxy, index: Any, value: Any) -> Any:
    """Keeps the smaller of `array[index]` and `value`, in one step. Returns what was there."""
    return _atomic("min", array, index, value)
