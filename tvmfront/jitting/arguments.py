"""The arguments of a traced function, and what a kernel is specialised to of each."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import types
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ast import tracer
from ..ast.expr import Expr, NoValueError
from ..ast.tensor import Tensor
from ..base import arrays, dtypes
from ..base.errors import CallError, describe
from ..runtime import devices
from ..runtime.device_arrays import DeviceArray

SCALAR_TYPES = {bool: "bool", int: "int64", float: "float64"}
# These need no conversion.
READY_TYPES = frozenset((np.ndarray, DeviceArray, *SCALAR_TYPES))


class ArrayKind(NamedTuple):
    """What a kernel is specialised to, of an array."""

    dtype: str
    # Its dimensions from the one with the longest stride to the one with the shortest.
    order: tuple[int, ...]
    # The rest are of the array transposed to that order.
    ones: tuple[bool, ...]
    # How many leading dimensions are not densely packed.
    strided: int


class Number(NamedTuple):
    dtype: str
    # As a Python number is, and a NumPy scalar is not.
    weak: bool


class Static(NamedTuple):
    """Any other argument, for each value of which the function is traced again."""

    value: Any
    kind: object
    # Whether `value` is a weak reference to it.
    is_weak: bool = False

    def given(self) -> Any:
        """What the function gets."""
        if self.is_weak:
            return self.value()
        return copy.deepcopy(self.value.items) if isinstance(self.value, PlainList) else self.value


@dataclasses.dataclass(frozen=True)
class PlainList:
    """A list of numbers that stays a list, since Python needs its values."""

    items: list[Any] = dataclasses.field(compare=False)


class ListsNeeded(Exception):
    """Python needs the values of the lists at the positions in `args`, so they cannot be arrays."""


@contextlib.contextmanager
def standing_for_lists(tensors: dict[int, Tensor], names: Sequence[str]) -> Iterator[None]:
    """Around a call that has these tensors in the place of lists."""
    for n, tensor in tensors.items():
        tensor._list_name = names[n]
    try:
        yield
    except NoValueError as error:
        if needed := [n for n, tensor in tensors.items() if tensor in set(error.tensors)]:
            raise ListsNeeded(*needed) from None
        raise
    finally:
        for tensor in tensors.values():
            tensor._list_name = None


def is_traced(leaves: Sequence[object]) -> bool:
    return tracer.active.get() is not None or any(isinstance(x, Tensor | Expr) for x in leaves)


def is_array_of_numbers(item: Any) -> bool:
    """A list of numbers is an array. A tuple of them is more often a shape, or axes."""
    while type(item) is list and item:
        if type(item[0]) in SCALAR_TYPES:
            return Tensor not in set(map(type, item))
        item = item[0]
    return False


def as_argument(leaf: Any, name: str) -> Any:
    """Another library's array as NumPy's or as ours. Anything else is left alone."""
    if type(leaf) in READY_TYPES:
        return leaf
    if isinstance(leaf, np.matrix):
        raise CallError(f"{name} is an np.matrix, which has its own * and **; pass np.asarray(it)")
    if arrays.is_on_a_device(leaf):
        try:
            return devices.borrowed(leaf)
        except CallError as error:
            raise CallError(f"for {name}, {error}") from None
    is_array = hasattr(leaf, "__dlpack__") or hasattr(leaf, "__array__") or type(leaf) is list
    if is_array and not isinstance(leaf, type) and not dtypes.is_numpy_scalar(leaf):
        return arrays.as_array(leaf, name)
    return leaf


def kind_of(leaf: Any) -> ArrayKind | Number | Static:
    if isinstance(leaf, np.ndarray):
        return _layout_of(arrays.as_array(leaf, "an argument").dtype.name, leaf.shape, leaf.strides)
    if isinstance(leaf, DeviceArray):
        return _layout_of(leaf.dtype.name, leaf.shape, None)
    if type(leaf) in SCALAR_TYPES:
        if type(leaf) is int and not -(2**63) <= leaf < 2**63:
            raise CallError(f"an int argument must fit int64, and {describe(leaf)} does not")
        return Number(SCALAR_TYPES[type(leaf)], weak=True)
    if dtypes.is_numpy_scalar(leaf) and leaf.dtype.name in dtypes.NAMES:
        return Number(leaf.dtype.name, weak=False)
    try:
        hash(leaf)
    except TypeError:
        raise CallError(
            f"an argument must be an array, a number or a hashable value, not {describe(leaf)}"
        ) from None
    if _is_held_weakly(leaf):
        return Static(weakref.ref(leaf), type(leaf), True)
    # Equal values may differ in the types of their parts, as 2 and 2.0 do.
    has_parts = dataclasses.is_dataclass(leaf) or isinstance(leaf, frozenset)
    return Static(leaf, repr(leaf) if has_parts else type(leaf))


def _is_held_weakly(leaf: object) -> bool:
    """An object that equals only itself, as a method's `self` mostly does, cannot come back."""
    kind: Any = type(leaf)
    is_code = kind is types.FunctionType or isinstance(leaf, type)
    return kind.__eq__ is object.__eq__ and bool(kind.__weakrefoffset__) and not is_code


def _layout_of(dtype: str, shape: Sequence[int], strides: Sequence[int] | None) -> ArrayKind:
    order, strided = list(range(len(shape))), 0
    if strides is not None and 0 not in shape:
        long = [n for n in order if shape[n] > 1]
        # A broadcast dimension is best walked slowest.
        ranked = iter(sorted(long, key=lambda n: (strides[n] != 0, -abs(strides[n]))))
        order = [next(ranked) if n in long else n for n in order]
        dense = dtypes.itemsize(dtype)
        for position in reversed(range(len(order))):
            if shape[order[position]] > 1 and strides[order[position]] != dense:
                strided = position + 1
                break
            dense *= shape[order[position]]
    return ArrayKind(dtype, tuple(order), tuple(shape[n] == 1 for n in order), strided)
