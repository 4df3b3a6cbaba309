"""What `target=` means in an export, where it may name machines that are not here."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence

from ..base.errors import BuildError, DeviceError, describe, listing
from ..base.target import CUDA_ARCHITECTURES, FAULTY_DRIVERS, Target
from ..runtime import devices

_V2 = frozenset(("ssse3", "sse4.1", "sse4.2", "popcnt"))
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_NAMED = {
    f"x86-64-v{level}": Target(arch="x86_64", features=features)
    for level, features in enumerate((frozenset[str](), _V2, _V3, _V4), 1)
}
_NAMED["aarch64"] = Target(arch="aarch64", features=frozenset(["neon"]))
_NAMED["wasm32"] = Target(arch="wasm32", features=frozenset(["simd128"]))
_NAMED |= {f"cortex-m{core}": Target(arch=f"cortex-m{core}") for core in (0, 3, 4, 7, 33)}
_NAMED |= {
    f"cortex-m{core}f": Target(arch=f"cortex-m{core}", features=frozenset(["fpu"]))
    for core in (4, 7, 33)
}
# A library asks a device only for the features that its code uses, so these can have them all.
_OPENCL = frozenset(("float64", "atomics64"))
_VULKAN = _OPENCL | {"int8", "int16", "float_controls"}
_FAMILIES = {
    "x86-64": [_NAMED[f"x86-64-v{level}"] for level in (1, 2, 3, 4)],
    "opencl-1.2": [Target(arch="opencl", features=x) for x in (_OPENCL, _OPENCL | {"pocl"})],
    "vulkan-1.2": [Target(arch="vulkan", features=x) for x in (_VULKAN, _VULKAN | {"lavapipe"})],
}


def resolved(target: object) -> list[Target]:
    """Targets of one kind, with the one to prefer first."""
    given = target if isinstance(target, list | tuple) else [target]
    found = [each for item in given for each in _expanded(item)]
    if not found:
        raise BuildError("target= is empty; name at least one")
    if len({each.arch if each.kind == "cpu" else each.kind for each in found}) > 1:
        raise BuildError(
            f"one kernel cannot be exported for all of {listing(map(label, found))}: its targets "
            "may differ only in features, or in CUDA architecture. Export a library for each"
        )
    unique = {tuple(each._code_depends_on()): each for each in found}
    return sorted(unique.values(), key=_preference)


def label(target: Target) -> str:
    """Its name, or else the nearest name and the features that it adds."""
    if target.kind != "cpu":
        return "+".join([target.arch, *sorted(target.features & FAULTY_DRIVERS)])
    below = {
        name: each.features
        for name, each in _NAMED.items()
        if each.arch == target.arch and each.features <= target.features
    }
    if not below:
        return "+".join([f"{target.arch}-baseline", *sorted(target.features)])
    nearest = max(below, key=lambda name: len(below[name]))
    return "+".join([nearest, *sorted(target.features - below[nearest])])


def without_system(targets: Sequence[Target]) -> list[Target]:
    """Only an operating system can say whether an Arm CPU has dot products."""
    return resolved([dataclasses.replace(x, features=x.features - {"dotprod"}) for x in targets])


def _expanded(item: object) -> list[Target]:
    if isinstance(item, str):
        if item in _NAMED or item in _FAMILIES:
            return _FAMILIES.get(item) or [_NAMED[item]]
        if re.fullmatch(CUDA_ARCHITECTURES, item):
            return [Target(arch=item)]
    try:
        return [devices.resolve(item)]
    except DeviceError as error:
        portable = "sm_80, opencl-1.2 or vulkan-1.2"
        raise DeviceError(f"{error}. To export with no device here, use {portable}") from None
    except BuildError:
        names = listing([*devices.kinds(), *_NAMED, *_FAMILIES, "sm_80 and the like"], 40)
        raise BuildError(
            f"{describe(item)} is not a target; use a tv.Target, a device, or one of {names}"
        ) from None


def _preference(target: Target) -> tuple[int, int, int]:
    version = 2 * target._compute_capability + target._is_hopper
    workarounds = len(target.features & FAULTY_DRIVERS)
    return -version, workarounds, -len(target.features)
