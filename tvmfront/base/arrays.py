"""Turns whatever a caller passes into NumPy arrays and scalars, or says why it cannot."""

from __future__ import annotations

import math
import operator
import sys
from typing import Any

import numpy as np

from . import dtypes, limits
from .errors import AllocationError, CallError, describe, listing

Array = np.ndarray[Any, Any]
# Ordinary memory, and memory that is pinned for CUDA.
_DLPACK_HOST = (1, 3)
DLPACK_CUDA, DLPACK_ROCM, DLPACK_CUDA_MANAGED = 2, 10, 13


def is_masked_array(value: object) -> bool:
    masked = sys.modules.get("numpy.ma")
    return masked is not None and isinstance(value, masked.MaskedArray)


def is_on_a_device(value: Any) -> bool:
    """Whether it is another library's array, in memory other than the CPU's."""
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] not in _DLPACK_HOST
    return hasattr(value, "__cuda_array_interface__") and not isinstance(value, type)


def is_immutable(value: object) -> bool:
    """JAX's arrays are, though DLPack does not always say so."""
    return hasattr(value, "aval")


def as_array(value: object, name: str) -> Array:
    """`value` with the dtype that it has."""
    array = _view(value, name, copy=None)
    if array.dtype.name not in dtypes.NAMES:
        raise CallError(f"{name} is {array.dtype.name}; use one of {listing(dtypes.NAMES)}")
    return array


def require_plain_values(value: Any, name: str) -> None:
    """DLPack would hand over a tensor's memory without a pending negation."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor) and value.is_neg():
        raise CallError(f"{name} is a lazily negated view; pass .resolve_neg()")


def as_input(value: object, name: str, dtype: str) -> Array:
    """`value` as an array of `dtype`, in either byte order; a view wherever one is possible."""
    if type(value) in (list, tuple, range, bool, int, float):
        return from_numbers(value, name, dtype)
    array = _view(value, name, copy=None)
    _require_dtype(array, name, dtype, f'convert it with .astype("{dtype}")')
    return array


def as_output(value: object, name: str, dtype: str) -> Array:
    """A writable view of `value`, which was passed as `out=`."""
    label = f"out= for {name}"
    if isinstance(value, list | tuple | int | float | np.generic):
        raise CallError(f"{label} must be an array to write into, not {describe(value)}")
    array = _view(value, label, copy=False)
    _require_dtype(array, label, dtype, f'make it with np.empty(shape, "{dtype}")')
    if not array.flags.writeable or is_immutable(value):
        raise CallError(f"{label} is read-only; pass a writable array, or leave out= out")
    return array


def as_scalar(value: object, name: str, dtype: str) -> Array:
    """`value` as a rank-0 array of `dtype`. Floats round; nothing else may change."""
    if not isinstance(value, bool | int | float):
        array = _view(value, name, copy=None) if not isinstance(value, list | tuple) else None
        if array is None or array.ndim or array.dtype.name not in dtypes.NAMES:
            raise CallError(f"{name} must be one {dtype} number, not {describe(value)}")
        value = float(array) if dtypes.is_float(array.dtype.name) else array.item()
    return from_numbers(value, name, dtype)


def as_size(value: Any, name: str) -> int:
    try:
        number = -1 if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = -1
    if not 0 <= number <= limits.MAX_SIZE:
        raise CallError(f"size {name} must be an integer from 0 to 2**48, not {describe(value)}")
    return number


def as_outputs(out: object, names: list[str]) -> list[Any]:
    """The `out=` argument as one entry, possibly None, for each output."""
    if out is None:
        return [None] * len(names)
    given = list(out) if isinstance(out, tuple | list) else [out]
    if len(given) != len(names):
        wanted = "an array" if len(names) == 1 else f"a tuple of {len(names)} arrays"
        raise CallError(f"out= must be {wanted}, for {', '.join(names)}; got {describe(out)}")
    return given


def allocate(shape: tuple[int, ...], name: str, dtype: str) -> Array:
    try:
        return np.empty(shape, dtypes.to_numpy(dtype))
    except (MemoryError, ValueError):
        size = math.prod(shape) * dtypes.itemsize(dtype)
        raise AllocationError(
            f"cannot allocate {size} bytes for {name}, of shape {shape}"
        ) from None


def _require_dtype(array: Array, name: str, dtype: str, cure: str) -> None:
    if array.dtype.name != dtype:
        raise CallError(f"{name} must be {dtype}, but it is {array.dtype.name}; {cure}")


def from_numbers(value: Any, name: str, dtype: str) -> Array:
    try:
        found = np.asarray(value)
        if dtypes.is_float(dtype):
            if found.dtype.kind not in "biufO" and found.dtype.name != "bfloat16":
                raise TypeError("it does not hold real numbers")
            if found.dtype.kind == "O":  # Huge ints are fine, but NumPy would read None as NaN.
                found = np.array([x * 1.0 for x in found.flat], float).reshape(found.shape)
            with np.errstate(over="raise"):
                return found.astype(dtypes.to_numpy(dtype))
        # One at a time, since NumPy makes floats of a list that mixes -1 with 2**63.
        items = np.asarray(value, object)
        numbers = [int(x) if isinstance(x, np.bool_) else operator.index(x) for x in items.flat]
        low, high = dtypes.integer_range(dtype)
        if not all(low <= number <= high for number in numbers):
            raise OverflowError(f"{dtype} holds {low} to {high}")
        return np.array(numbers, dtype).reshape(items.shape)
    except (TypeError, ValueError, OverflowError, FloatingPointError) as error:
        raise CallError(f"{name} must be {dtype}, and {describe(value)} is not: {error}") from None


def _view(value: Any, name: str, copy: bool | None) -> Array:
    if is_masked_array(value):
        raise CallError(f"{name} is a masked array, and kernels have no masks; pass .filled(value)")
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    try:
        if is_on_a_device(value):
            raise CallError(f"{name} is not in the CPU's memory; copy it there first")
        if hasattr(value, "__dlpack__"):
            return _from_dlpack(value, name, copy)
        array = np.asarray(value, copy=copy)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise CallError(f"{name} cannot be used as an array: {error}") from None
    if array.dtype.kind in "OUS":
        raise CallError(f"{name} must be an array of numbers, not {describe(value)}")
    return array


def _from_dlpack(value: Any, name: str, copy: bool | None) -> Array:
    require_plain_values(value, name)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.dtype == torch.bfloat16 and not value.requires_grad:
            return np.from_dlpack(value.view(torch.int16)).view(dtypes.to_numpy("bfloat16"))
    elif str(getattr(value, "dtype", "")) == "bfloat16":  # NumPy's DLPack lacks this type.
        return np.asarray(value, copy=copy)
    return np.from_dlpack(value)


def aligned(shape: tuple[int, ...], dtype: str) -> Array:
    """Zeros that start a cache line. Even an empty array has an element that can be read."""
    size = math.prod(shape) * dtypes.itemsize(dtype)
    try:
        memory = np.zeros(size + 128, np.uint8)
    except (MemoryError, ValueError):
        raise AllocationError(f"cannot allocate {size} bytes for a constant") from None
    start = -memory.ctypes.data % 64
    return np.ndarray(shape, dtypes.to_numpy(dtype), memory, start)


def as_bytes(array: Array) -> Array:
    """A view of a dense array."""
    return array.reshape(-1).view(np.uint8)
