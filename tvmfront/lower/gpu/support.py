"""Finds what device functions need, and refuses one that needs what the device lacks."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence

from ...analysis.term import walk
from ...ast.table import Op
from ...base import dtypes
from ...base.errors import DeviceError, ScheduleError
from ...base.target import Target
from ...planning.launches import padded_bytes
from ..ir import Allocate, Buffer, Call, DeviceFunction, Store, all_terms, statements

# GLSL has these exactly. Its other functions are too coarse, so ours work in float64.
GLSL_FUNCTIONS = (Op.SQRT, Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT, Op.COPYSIGN)
_STATIC_SHARED_BYTES = 48 << 10
_ONLY_IF_USED = frozenset(("float64", "atomics64", "int8", "int16"))


def check_supported(function: DeviceFunction, target: Target) -> None:
    for feature, subject, cure in _features_used(function, target.kind):
        if feature not in target.features:
            raise DeviceError(f"{subject}, and this {target.kind} device lacks {feature}; {cure}")
    if (count := len(function.buffers) + function.checked) > target.max_buffers:
        raise ScheduleError(
            f"{function.name} uses {count} arrays in one launch, and the device allows "
            f"{target.max_buffers}; inline less, or use more stages"
        )


def least_target(functions: Sequence[DeviceFunction], target: Target) -> Target:
    """All that a device must have to run functions that were compiled for `target`."""
    used = {use[0] for each in functions for use in _features_used(each, target.kind)}
    blocks = [(1, 1, 1), *(each.block_shape for each in functions)]
    return dataclasses.replace(
        target,
        features=(target.features - _ONLY_IF_USED) | used,
        max_threads=max(map(math.prod, blocks)),
        max_block=tuple(map(max, zip(*blocks, strict=True))),
        shared_bytes=max([1, *map(_shared_bytes, functions)]),
        max_buffers=max([1, *(len(each.buffers) + each.checked for each in functions)]),
    )


def covering(needs: Sequence[Target]) -> Target:
    """The least target that has all that these have."""
    return dataclasses.replace(
        needs[0],
        features=frozenset().union(*(each.features for each in needs)),
        max_threads=max(each.max_threads for each in needs),
        max_block=tuple(map(max, zip(*(each.max_block for each in needs), strict=True))),
        shared_bytes=max(each.shared_bytes for each in needs),
        max_buffers=max(each.max_buffers for each in needs),
    )


def shared_arrays(function: DeviceFunction) -> dict[Buffer, int]:
    """The bytes of each."""
    return {
        each.buffer: padded_bytes(math.prod(x.high for x in each.shape), each.buffer.dtype)
        for each in statements(function.body)
        if isinstance(each, Allocate) and each.buffer.scope == "shared"
    }


def dynamic_shared_memory(
    function: DeviceFunction, target: Target
) -> tuple[dict[Buffer, int], int]:
    """Each shared array's offset, and the bytes in all; or nothing, if they can be declared."""
    sizes, offsets, end = shared_arrays(function), {}, 0
    is_plain = sum(sizes.values()) <= _STATIC_SHARED_BYTES and not any(x.alignment for x in sizes)
    if target.kind != "cuda" or is_plain:
        return {}, 0
    calls = (each.function for each in statements(function.body) if isinstance(each, Call))
    least = 32 if "wmma_store" in calls else 16
    for buffer in sorted(sizes, key=lambda x: -x.alignment):
        offsets[buffer] = end + -end % max(buffer.alignment, least)
        end = offsets[buffer] + sizes[buffer]
    return offsets, end


def _shared_bytes(function: DeviceFunction) -> int:
    return sum(shared_arrays(function).values())


def _features_used(function: DeviceFunction, kind: str) -> Iterator[tuple[str, str, str]]:
    """Each feature, what uses it, and how to do without it."""
    name, terms = function.name, walk(all_terms(function.body))
    for term in [term for term in terms if term.op is Op.LOAD]:
        subject, bits = f"{term.attr.name} is {term.attr.dtype}", dtypes.bits(term.dtype)
        if term.dtype == "float64":
            yield "float64", subject, "use float32"
        if kind == "vulkan" and bits < 32:
            yield f"int{bits}", subject, "use a type of 32 bits"
    for term in terms:
        if term.dtype == "float64":
            yield "float64", f"{name} computes in float64", 'convert with .astype("float32")'
        is_function = term.op.doc or term.op in (Op.POWER, Op.FMOD)
        if kind == "vulkan" and is_function and term.op not in GLSL_FUNCTIONS:
            yield "float64", f"{term.op} in {name} is computed in float64", "use OpenCL"
    for store in statements(function.body):
        if isinstance(store, Store) and store.atomic and dtypes.bits(store.places[0].dtype) == 64:
            yield "atomics64", f"{name} needs atomic updates of 64 bits", "use a type of 32 bits"
