"""Scalar expressions and their type rules."""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, SupportsIndex, TypeAlias

import numpy as np

from ..base import dtypes, limits
from ..base.errors import DefinitionError, describe
from ..base.graph import postorder
from . import tracer, whole
from .table import COMPARISONS, Op
from .text import to_text

ExprLike: TypeAlias = "Expr | bool | int | float | np.generic"

_OF_TENSORS = {"shape", "ndim", "size", "T", "reshape", "ravel", "squeeze", "clip", "round"}
_OF_TENSORS |= {"sum", "prod", "max", "min", "any", "all", "mean", "real", "imag", "conjugate"}
_NO_VARIABLES: frozenset[Variable] = frozenset()


class NoValueError(DefinitionError):
    """Python needs a value that is in `tensors`, and so exists only when the kernel runs."""

    def __init__(self, message: str, *tensors: object) -> None:
        super().__init__(message)
        self.tensors = tensors

    def __reduce__(self) -> tuple[Any, ...]:
        return DefinitionError, self.args


def subexpressions(roots: Iterable[Expr]) -> list[Expr]:
    """Every node once, operands first."""
    return postorder(roots, lambda node: node._args)


def contains(root: Expr, *ops: Op) -> bool:
    return any(node._op in ops for node in subexpressions([root]))


def tensors_read(exprs: Sequence[Expr]) -> list[Any]:
    return [x._attr for x in subexpressions(exprs) if x._op is Op.READ]


def _operator(op: Op, swapped: bool = False) -> Callable[[Expr, ExprLike], Expr]:
    def method(self: Expr, other: ExprLike) -> Expr:
        operands = (other, self) if swapped else (self, other)
        if _meets_a_whole(self, other):
            return whole.operations.operator(op, operands)  # type: ignore[no-any-return]
        if op in COMPARISONS or op is Op.DIVIDE:
            return binary(op, *operands)
        return _as_in_python(op, operands, lambda: binary(op, *operands))  # type: ignore[no-any-return]

    return method


def _of_its_number(convert: Callable[[Any], Any]) -> Callable[[Expr], Any]:
    return lambda value: convert(value._number())


def _as_in_python(op: Op, operands: Sequence[object], make: Callable[[], Expr]) -> Any:
    trace = tracer.active.get()
    if trace is None or not all(map(_is_python_int, operands)):
        return make()
    return trace.as_in_python(op, operands, make)


def _is_python_int(value: object) -> bool:
    if isinstance(value, Expr):
        return value._weak and not value._free and not dtypes.is_float(value._dtype)
    return isinstance(value, int)


def _meets_a_whole(value: Expr, other: object) -> bool:
    """An array next to a value that uses indices is more likely a mistake."""
    is_array = isinstance(other, np.ndarray) and other.ndim > 0
    is_complex = isinstance(other, complex | np.complex64) or hasattr(type(other), "_is_compound")
    return (is_array and not value._free) or is_complex or hasattr(type(other), "_read")


class Expr:
    """One scalar value. Combine expressions with Python's operators and `tv`'s functions."""

    __slots__ = ("__weakref__", "_args", "_attr", "_depth", "_dtype", "_free", "_op", "_weak")

    def __init__(
        self, op: Op, dtype: str, args: tuple[Expr, ...] = (), attr: Any = None, weak: bool = False
    ) -> None:
        self._op = op
        self._dtype = dtype
        self._args = args
        self._attr = attr
        self._weak = weak
        depth, free = 0, _NO_VARIABLES
        for arg in args:
            depth = arg._depth if arg._depth > depth else depth
            if not arg._free <= free:
                free = free | arg._free if free else arg._free
        if depth >= limits.MAX_EXPRESSION_DEPTH:
            raise DefinitionError(
                f"this expression is nested deeper than the limit of {limits.MAX_EXPRESSION_DEPTH} "
                "operations; use a reduction, or compute part of it as a tensor of its own"
            )
        if op is Op.REDUCE:
            free = free.difference(attr.axes)
        self._depth: int = depth + 1
        # The indices, reduction axes and reducer operands that something outside must bind.
        self._free: frozenset[Variable] = free

    @property
    def dtype(self) -> str:
        return dtypes.PUBLIC[self._dtype]

    def _as_expr(self) -> Expr:
        return self

    def __getattr__(self, name: str) -> Any:
        """One element has a tensor's methods, as a NumPy scalar has an array's."""
        if name not in _OF_TENSORS or self._free:
            raise AttributeError(f"one value has no attribute {name!r}")
        return getattr(whole.operations.copy(self), name)

    def astype(self, dtype: object) -> Expr:
        """Convert as NumPy does; from float to integer it saturates, and NaN becomes 0."""
        name = dtypes.parse(dtype)
        return self if name == self._dtype and not self._weak else Expr(Op.CAST, name, (self,))

    __add__, __radd__ = _operator(Op.ADD), _operator(Op.ADD, True)
    __sub__, __rsub__ = _operator(Op.SUBTRACT), _operator(Op.SUBTRACT, True)
    __mul__, __rmul__ = _operator(Op.MULTIPLY), _operator(Op.MULTIPLY, True)
    __truediv__, __rtruediv__ = _operator(Op.DIVIDE), _operator(Op.DIVIDE, True)
    __floordiv__, __rfloordiv__ = _operator(Op.FLOOR_DIVIDE), _operator(Op.FLOOR_DIVIDE, True)
    __mod__, __rmod__ = _operator(Op.REMAINDER), _operator(Op.REMAINDER, True)
    __pow__, __rpow__ = _operator(Op.POWER), _operator(Op.POWER, True)
    __and__, __rand__ = _operator(Op.BITWISE_AND), _operator(Op.BITWISE_AND, True)
    __or__, __ror__ = _operator(Op.BITWISE_OR), _operator(Op.BITWISE_OR, True)
    __xor__, __rxor__ = _operator(Op.BITWISE_XOR), _operator(Op.BITWISE_XOR, True)
    __lshift__, __rlshift__ = _operator(Op.LEFT_SHIFT), _operator(Op.LEFT_SHIFT, True)
    __rshift__, __rrshift__ = _operator(Op.RIGHT_SHIFT), _operator(Op.RIGHT_SHIFT, True)
    __lt__, __gt__ = _operator(Op.LESS), _operator(Op.LESS, True)
    __le__, __ge__ = _operator(Op.LESS_EQUAL), _operator(Op.LESS_EQUAL, True)
    __eq__ = _operator(Op.EQUAL)  # type: ignore[assignment]
    __ne__ = _operator(Op.NOT_EQUAL)  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        if self._dtype == "bool":
            raise DefinitionError(f"cannot negate the bool {self}; use ~ to invert it")
        return self._unary(Op.NEGATIVE)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return self._unary(Op.ABSOLUTE)

    def _unary(self, op: Op) -> Expr:
        made = Expr(op, self._dtype, (self,), weak=self._weak)
        return _as_in_python(op, [self], lambda: made)  # type: ignore[no-any-return]

    def __invert__(self) -> Expr:
        if dtypes.is_float(self._dtype):
            raise DefinitionError(f"~ needs a bool or an integer, but {self} is {self._dtype}")
        return Expr(Op.INVERT, self._dtype, (self,), weak=self._weak)

    def __bool__(self) -> bool:
        if (value := tracer.look(as_condition(self))) is not None:
            return bool(value)
        raise NoValueError(
            f"{self} has no value until the kernel runs, so Python cannot test it. Write "
            "tv.where(c, a, b) for `if`; (a) & (b), (a) | (b) and ~(a) for `and`, `or` and `not`; "
            "(a < b) & (b < c) for a < b < c; tv.maximum and tv.minimum for max and min",
            *tensors_read([self]),
            *loop_variables([self]),
        )

    def _not_a_number(self, *_: object) -> NoReturn:
        raise NoValueError(
            f"{self} has no value until the kernel runs, so Python cannot use it as a number. "
            "Write .astype(...) for int() and float(); tv.exp, tv.round and the like for math's "
            "functions; tv.reduce_axis for range(); tv.constant(array)[i] to index an array",
            *tensors_read([self]),
            *loop_variables([self]),
        )

    def _number(self) -> Any:
        """In `tv.jit`, sizes and scalars have values, and looking at one specialises the kernel."""
        return self._not_a_number() if (value := tracer.look(self)) is None else value

    __index__, __float__ = _of_its_number(operator.index), _of_its_number(float)
    __int__ = __trunc__ = _of_its_number(int)
    __floor__, __ceil__ = _of_its_number(math.floor), _of_its_number(math.ceil)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._number(), digits)

    def __divmod__(self, other: ExprLike) -> tuple[Expr, Expr]:
        return self // other, self % other

    def __getitem__(self, key: object) -> NoReturn:
        raise DefinitionError(
            f"{self} is one value, and cannot be indexed; write A[i, j], not A[i][j]"
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._number(), dtype or dtypes.to_numpy(self._dtype))

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **options: object
    ) -> Expr:
        """`np.exp(e)` is `tv.exp(e)`. This is also the route of `np.float32(2) * e`."""
        if any(_meets_a_whole(self, arg) for arg in args):
            return whole.operations.ufunc(ufunc, method, args, options)  # type: ignore[no-any-return]
        function = whole.operations.for_ufunc(ufunc.__name__)
        if function is None or method != "__call__" or options:
            raise DefinitionError(f"np.{ufunc.__name__} cannot be used like this on {self}")
        result: Expr = function(*(None if arg is None else as_expr(arg) for arg in args))
        return result

    def __array_function__(
        self, function: Any, types: object, args: Sequence[object], options: dict[str, object]
    ) -> Expr:
        takes = {"where": 3, "clip": 3, "round": 1}
        of_a_whole = not self._free and function.__name__ not in takes
        if of_a_whole or any(_meets_a_whole(self, arg) for arg in args):
            return whole.operations.function(function, args, options)  # type: ignore[no-any-return]
        method = "__call__" if takes.get(function.__name__) == len(args) else ""
        return self.__array_ufunc__(function, method, *args, **options)

    def __repr__(self) -> str:
        return to_text(self)


class Variable(Expr):
    """A named leaf. Its kind is size, scalar, index, axis (of a reduction) or operand."""

    __slots__ = ("_bounds", "_name", "_serial")
    _serials = itertools.count()

    def __init__(
        self, kind: Op, name: str, dtype: str = "int64", bounds: tuple[Expr, ...] = ()
    ) -> None:
        super().__init__(kind, dtype, attr=name, weak=kind in (Op.SIZE, Op.INDEX, Op.AXIS))
        self._name = name
        self._bounds = bounds
        self._serial = next(Variable._serials)
        if kind not in (Op.SIZE, Op.SCALAR):
            self._free = frozenset([self])

    @property
    def name(self) -> str:
        return self._name

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """A size that is copied or unpickled is still the one size of its name."""
        return (size, (self._name,)) if self._op is Op.SIZE else super().__reduce_ex__(protocol)


class LoopVariable(Variable):
    """To the body of a run-time loop, a size: its index, or a length that it finds in data.

    It lies in `range(*_bounds)`, and may be negative.
    """

    __slots__ = ()

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return object.__reduce_ex__(self, protocol)


def loop_variables(roots: Iterable[Expr]) -> list[LoopVariable]:
    return [node for node in subexpressions(roots) if isinstance(node, LoopVariable)]


_sizes: weakref.WeakValueDictionary[str, Variable] = weakref.WeakValueDictionary()


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise DefinitionError(f"a name must be non-empty printable text, not {describe(name)}")
    return name


def size(name: str) -> Variable:
    """A size that is known only at the call. Sizes with the same name are the same size."""
    if checked_name(name) == "out":
        raise DefinitionError('a size cannot be named "out": calls use that keyword for outputs')
    return _sizes.setdefault(name, Variable(Op.SIZE, name))


def sizes(names: str) -> tuple[Variable, ...]:
    """Several sizes at once: `M, N = tv.sizes("M N")`."""
    return tuple(size(name) for name in checked_name(names).replace(",", " ").split())


def scalar(name: str, dtype: object = "float32") -> Variable:
    """A value that is passed at the call. List it among the kernel's inputs."""
    return Variable(Op.SCALAR, checked_name(name), dtypes.parse(dtype))


def literal(value: float, dtype: str, weak: bool = False) -> Expr:
    """The constant `value` as a `dtype`; an error if it does not fit."""
    stored: float
    if dtypes.is_float(dtype):
        too_wide = isinstance(value, int) and value.bit_length() > 1023
        stored = math.inf if too_wide else dtypes.rounded(float(value), dtype)
        fits = not too_wide and (math.isfinite(stored) or not math.isfinite(value))
    else:
        low, high = dtypes.integer_range(dtype)
        fits = low <= value <= high and value == int(value)
        stored = (bool if dtype == "bool" else int)(value) if fits else 0
    if not fits:
        raise DefinitionError(
            f"{describe(value)} does not fit in {dtype}; convert the other operand to a wider "
            "type with .astype(...)"
        )
    return Expr(Op.CONST, dtype, attr=stored, weak=weak)


def as_expr(value: object) -> Expr:
    """An expression for anything that users may write in one."""
    if isinstance(value, Expr):
        return value._as_expr()
    if dtypes.is_numpy_scalar(value) or (isinstance(value, np.ndarray) and value.ndim == 0):
        array = np.asarray(value)
        dtype = dtypes.parse(array.dtype)
        return literal(float(array) if dtypes.is_float(dtype) else int(array), dtype)
    if isinstance(value, bool):
        return literal(value, "bool", weak=True)
    if isinstance(value, int):
        # Checked only where it meets a type, since uint64 and the floats go beyond int64.
        return Expr(Op.CONST, "int64", attr=int(value), weak=True)
    if isinstance(value, float):
        return literal(value, "float64", weak=True)
    if hasattr(value, "_as_expr"):
        result: Expr = value._as_expr()
        return result
    hint = "; wrap it in tv.constant and index it" if isinstance(value, np.ndarray | list) else ""
    hint = hint or "; pass it as an argument" * hasattr(value, "__dlpack__")
    raise DefinitionError(f"expected a number or an expression, not {describe(value)}{hint}")


def convert(value: Expr, dtype: str) -> Expr:
    """`value` as an operand of type `dtype`."""
    if value._op is Op.CONST and value._weak:
        return literal(value._attr, dtype, weak=dtype == value._dtype)
    if value._dtype == dtype:
        return value
    trace = tracer.active.get()
    if trace and value._dtype == "int64" and dtypes.is_integer(dtype) and _is_python_int(value):
        trace.require_fit(value, dtype)
    return Expr(Op.CAST, dtype, (value,))


def settled(value: object) -> Expr:
    """`value` in its own type: what is stored, or used with no other operand."""
    expr = as_expr(value)
    return convert(expr, expr._dtype)


def _kind(dtype: str) -> int:
    return 0 if dtype == "bool" else 1 if dtypes.is_integer(dtype) else 2


def common_type(operands: Sequence[Expr]) -> str:
    """`np.result_type`, in which a weak operand counts only by its kind."""
    result = "bool"
    for operand in operands:
        if not operand._weak:
            result = dtypes.promote(result, operand._dtype)
    for operand in operands:
        if operand._weak and _kind(operand._dtype) > _kind(result):
            result = operand._dtype
    return result


def apply(op: Op, operands: Sequence[Expr], dtype: str, result: str | None = None) -> Expr:
    """`op` on `operands`, all converted to `dtype`. It is weak when all of them are."""
    args = tuple(convert(operand, dtype) for operand in operands)
    return Expr(op, result or dtype, args, weak=all(operand._weak for operand in operands))


def binary(op: Op, left: object, right: object) -> Expr:
    a, b = as_expr(left), as_expr(right)
    if op in COMPARISONS:
        return _compare(op, a, b)
    dtype = common_type((a, b))
    if op is Op.DIVIDE and not dtypes.is_float(dtype):
        dtype = "float64"
    elif "f" not in op.takes and dtypes.is_float(dtype):
        raise DefinitionError(
            f"{op} needs integers with a common type, not {a} ({a._dtype}) and {b} ({b._dtype}); "
            "convert with .astype(...). Comparisons need brackets: (a < b) & (c < d)"
        )
    elif dtype == "bool" and op in (Op.ADD, Op.SUBTRACT) and a._weak and b._weak:
        dtype = "int64"  # As in Python.
    elif dtype == "bool" and op is Op.SUBTRACT:
        raise DefinitionError(f"cannot subtract the bools {a} and {b}; use ^, or .astype(...)")
    elif dtype == "bool" and "b" not in op.takes:
        dtype = "int64" if a._weak and b._weak else "int8"
    if op is Op.POWER and dtype == "int64" and a._weak and b._weak and _is_negative(b):
        dtype = "float64"
    if op is Op.POWER and dtypes.is_integer(dtype) and b._op is Op.CONST and b._attr < 0:
        raise DefinitionError(f"cannot raise the integer {a} to a negative power; use a float")
    if op is Op.POWER and b._op is Op.CONST and b._attr == 0.5:
        # As in NumPy: (-0.0) ** 0.5 is -0.0.
        return Expr(Op.SQRT, dtype, (convert(a, dtype),), weak=a._weak and b._weak)
    return apply(op, (a, b), dtype)


def _is_negative(exponent: Expr) -> bool:
    """In `tv.jit`, a power of Python's ints may be a fraction."""
    return bool(tracer.active.get() and tracer.look(exponent < 0))


def _compare(op: Op, a: Expr, b: Expr) -> Expr:
    if dtypes.is_float(a._dtype) or dtypes.is_float(b._dtype):
        return apply(op, (a, b), common_type((a, b)), "bool")
    # Integers compare exactly, so neither side may wrap into the other's type.
    (low_a, high_a), (low_b, high_b) = _value_range(a), _value_range(b)
    for dtype in (common_type((a, b)), "int64", "uint64"):
        if not dtypes.is_float(dtype):
            low, high = dtypes.integer_range(dtype)
            if low <= min(low_a, low_b) and max(high_a, high_b) <= high:
                return apply(op, (a, b), dtype, "bool")
    if high_a < low_b or high_b < low_a:
        holds = op is Op.NOT_EQUAL or (op is not Op.EQUAL and high_a < low_b)
        return literal(holds, "bool", weak=a._weak and b._weak)
    # One side may be negative, and the other may be beyond int64.
    signed = a if low_a < 0 else b
    wrapped = [x if x._op is Op.CONST else x.astype("uint64") for x in (a, b)]
    unsigned_result = apply(op, wrapped, "uint64", "bool")
    unsigned_result._weak = a._weak and b._weak
    if op is Op.NOT_EQUAL or (op is not Op.EQUAL and signed is a):
        return (signed < 0) | unsigned_result
    return (signed >= 0) & unsigned_result


def _value_range(value: Expr) -> tuple[int, int]:
    if value._op is Op.CONST:
        return value._attr, value._attr
    return dtypes.integer_range(value._dtype)


def as_index(value: object, what: str) -> Expr:
    """`value` as an int64 index or extent."""
    expr = as_expr(value)
    if not dtypes.is_integer(expr._dtype):
        raise DefinitionError(
            f"{what} must be an integer, but {expr} is {expr._dtype}; use // for division, "
            'or .astype("int64")'
        )
    if expr._op is Op.CONST:
        return literal(expr._attr, "int64", expr._weak)
    if expr._dtype == "uint64":  # Beyond int64 it must stay out of range, not wrap into it.
        expr = binary(Op.MINIMUM, expr, 2**63 - 1)
    return convert(expr, "int64")


def as_condition(value: object) -> Expr:
    """`value != 0`, as NumPy reads a condition."""
    expr = as_expr(value)
    return expr if expr._dtype == "bool" else binary(Op.NOT_EQUAL, expr, 0)
