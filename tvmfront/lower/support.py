"""Refuses a device function that needs what the device lacks."""

from __future__ import annotations

from .. import dtypes
from ..analysis.term import walk
from ..errors import DeviceError, ScheduleError
from ..target import Target
from .ir import DeviceFunction, Store, all_terms, statements

# GLSL has these exactly. Its other functions are too coarse, so ours work in float64.
GLSL_FUNCTIONS = ("absolute", "sqrt", "floor", "ceil", "trunc", "rint", "copysign")
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "negative", "where", "cast", "bits")


def is_function(op: str, dtype: str) -> bool:
    """Whether a primitive term is a call of a math function."""
    return dtypes.is_float(dtype) and op not in (*_ARITHMETIC, "const", "var", "load")


def check_supported(function: DeviceFunction, target: Target) -> None:
    def require(feature: str, subject: str, cure: str) -> None:
        if feature not in target.features:
            raise DeviceError(f"{subject}, and this {target.kind} device lacks {feature}; {cure}")

    name, terms = function.name, walk(all_terms(function.body))
    for term in [term for term in terms if term.op == "load"]:
        subject, bits = f"{term.attr.name} is {term.attr.dtype}", dtypes.bits(term.dtype)
        if term.dtype == "float64":
            require("float64", subject, "use float32")
        if target.kind == "vulkan" and bits < 32:
            require(f"int{bits}", subject, "use a type of 32 bits")
    for term in terms:
        if term.dtype == "float64":
            require("float64", f"{name} computes in float64", 'convert with .astype("float32")')
        if target.kind == "vulkan" and is_function(term.op, term.dtype):
            if term.op not in GLSL_FUNCTIONS:
                require("float64", f"{term.op} in {name} is computed in float64", "use OpenCL")
    for store in statements(function.body):
        if isinstance(store, Store) and store.atomic and dtypes.bits(store.places[0].dtype) == 64:
            require("atomics64", f"{name} needs atomic updates of 64 bits", "use a type of 32 bits")
    if (count := len(function.buffers) + function.checked) > target.max_buffers:
        raise ScheduleError(
            f"{name} uses {count} arrays in one launch, and the device allows "
            f"{target.max_buffers}; inline less, or use more stages"
        )
