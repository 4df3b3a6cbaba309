"""Element types, by name, and NumPy 2's rules for combining them."""

from __future__ import annotations

import functools
from importlib import import_module
from typing import Any

import numpy as np

from .errors import DefinitionError, describe, listing

# The position in this tuple is the type's code in include/tvmfront.h.
NAMES = (
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
)
HALVES = ("float16", "bfloat16")
# C has no type for the halves, so they are passed as their bits.
IN_C = {name: "uint16_t" if name in HALVES else f"{name}_t" for name in NAMES}
IN_C |= {"bool": "bool", "float32": "float", "float64": "double"}

_BITS = {name: 8 if name == "bool" else int(name.lstrip("abfilnotu")) for name in NAMES}


class DType(str):
    """A type's name, which also equals NumPy's type and has its attributes."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return str.__eq__(self, other)
        return isinstance(other, type | np.dtype) and to_numpy(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getattr__(self, name: str) -> Any:
        if name not in ("name", "kind", "itemsize", "type", "char"):
            raise AttributeError(f"a dtype has no attribute {name!r}")
        return getattr(to_numpy(self), name)


PUBLIC = {name: DType(name) for name in NAMES}


def parse(dtype: object) -> str:
    """The name of anything that NumPy accepts as a dtype."""
    if isinstance(dtype, str) and dtype in _BITS:
        return str(dtype)
    try:
        name = "" if dtype is None else np.dtype(dtype).name  # type: ignore[call-overload]
    except (TypeError, ValueError, SyntaxError):
        name = ""
    if name not in _BITS:
        raise DefinitionError(f"{describe(dtype)} is not a dtype; use one of {listing(NAMES)}")
    return name


@functools.cache
def to_numpy(dtype: str) -> np.dtype[Any]:
    # ml_dtypes is slow to import, and only this type needs it.
    return np.dtype(import_module("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype)


def bits(dtype: str) -> int:
    return _BITS[dtype]


def itemsize(dtype: str) -> int:
    return _BITS[dtype] // 8


def is_float(dtype: str) -> bool:
    return "float" in dtype


def is_integer(dtype: str) -> bool:
    return "int" in dtype


def is_signed(dtype: str) -> bool:
    return dtype.startswith("int")


@functools.cache
def integer_range(dtype: str) -> tuple[int, int]:
    if dtype == "bool":
        return 0, 1
    width = bits(dtype)
    return (-(2 ** (width - 1)), 2 ** (width - 1) - 1) if is_signed(dtype) else (0, 2**width - 1)


def wrap(value: int, dtype: str) -> int:
    """`value` reduced modulo the type's range."""
    low, high = integer_range(dtype)
    return (value - low) % (high - low + 1) + low


def widened(dtype: str) -> str:
    """The type that holds `dtype` in registers and accumulators."""
    return "float32" if dtype in HALVES else dtype


@functools.cache
def promote(a: str, b: str) -> str:
    """`np.result_type` of two array types."""
    if "bfloat16" not in (a, b):
        return np.promote_types(a, b).name
    other = b if a == "bfloat16" else a
    return "bfloat16" if other == "bfloat16" or bits(other) == 8 else promote("float32", other)


def float_for(dtype: str) -> str:
    """The type that NumPy's math functions return for `dtype`."""
    return dtype if is_float(dtype) else promote(dtype, "float16")


def sum_type(dtype: str) -> str:
    """The type that `np.sum` and `np.prod` return for `dtype`."""
    if is_float(dtype):
        return dtype
    return "uint64" if dtype.startswith("uint") else "int64"


def lowest(dtype: str) -> int | float:
    return -np.inf if is_float(dtype) else integer_range(dtype)[0]


def highest(dtype: str) -> int | float:
    return np.inf if is_float(dtype) else integer_range(dtype)[1]


def rounded(value: float, dtype: str) -> float:
    """The float of type `dtype` that is nearest to `value`."""
    if dtype == "float64":
        return float(value)
    with np.errstate(all="ignore"):
        return float(np.float64(value).astype(to_numpy(dtype)))


@functools.cache
def finfo(dtype: str) -> Any:
    """NumPy's own does not know bfloat16."""
    return (import_module("ml_dtypes") if dtype == "bfloat16" else np).finfo(to_numpy(dtype))


def is_numpy_scalar(value: object) -> bool:
    """A bfloat16 is one too."""
    return isinstance(value, np.generic)
