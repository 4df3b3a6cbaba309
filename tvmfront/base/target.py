"""Descriptions of the machines that kernels are built for."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass
from typing import Any

from .. import system
from . import dtypes
from .errors import BuildError, describe, listing

# LLVM's name for each feature we may use, and its name in /proc/cpuinfo. The kernel's list is the
# one to trust: a virtual machine can hide features that its CPU model implies.
_X86_FEATURES = {
    "ssse3": "ssse3",
    "sse4.1": "sse4_1",
    "sse4.2": "sse4_2",
    "popcnt": "popcnt",
    "avx": "avx",
    "f16c": "f16c",
    "fma": "fma",
    "avx2": "avx2",
    "bmi": "bmi1",
    "bmi2": "bmi2",
    "avx512f": "avx512f",
    "avx512cd": "avx512cd",
    "avx512dq": "avx512dq",
    "avx512bw": "avx512bw",
    "avx512vl": "avx512vl",
    "avx512vbmi": "avx512vbmi",
    "avx512vnni": "avx512_vnni",
    "avx512bf16": "avx512_bf16",
    "avxvnni": "avx_vnni",
    "amx-tile": "amx_tile",
    "amx-int8": "amx_int8",
    "amx-bf16": "amx_bf16",
}
_FEATURES = {"x86_64": _X86_FEATURES, "aarch64": {"neon": "asimd", "dotprod": "asimddp"}}
# These are only ever exported to.
_FEATURES |= {"wasm32": {"simd128": ""}, "cortex-m0": {}, "cortex-m3": {}}
_FEATURES |= {arch: {"fpu": ""} for arch in ("cortex-m4", "cortex-m7", "cortex-m33")}

_GPU_FEATURES = {
    "cuda": ("float64", "atomics64"),
    "opencl": ("float64", "atomics64", "pocl"),
    # float_controls keeps infinities and signed zeros.
    "vulkan": ("float64", "atomics64", "int8", "int16", "float_controls", "lavapipe"),
}
# Drivers with faults that code for them must work around. That code runs on the others too.
FAULTY_DRIVERS = frozenset(("pocl", "lavapipe"))
_GPU_LIMITS = ("max_threads", "max_block", "max_grid", "shared_bytes", "max_buffers")
# Every CUDA device has these. The others' are what nearly all their devices have.
_USUAL_LIMITS = {
    "cuda": (1024, (1024, 1024, 64), (2**31 - 1, 65535, 65535), 48 << 10, 256),
    "opencl": (256, (256, 256, 64), (2**19, 65535, 65535), 32 << 10, 96),
    "vulkan": (256, (256, 256, 64), (65535, 65535, 65535), 16 << 10, 15),
}
CUDA_ARCHITECTURES = "sm_[0-9]{2,3}|sm_90a"
_HOPPER_SHARED_BYTES = 227 << 10
_USUAL_CORES, _USUAL_MULTIPROCESSORS = 8, 132
_GPU_VECTOR_BYTES = 16
# glslang refuses a larger block, whatever the device allows.
_GLSLANG_BLOCK = (1024, 1024, 64)


@dataclass(frozen=True, kw_only=True)
class Target:
    """A machine to compile for: `Target.host()`, `device.target`, or one such as
    `Target(arch="sm_90")`. `dataclasses.replace` varies it."""

    arch: str
    features: frozenset[str] = frozenset()
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 8 << 20
    # A GPU's are its multiprocessors. 0 stands for the usual number.
    cores: int = 0
    # A GPU's limits; 0 stands for the usual one. In a block: threads in all, and along x, y and z.
    max_threads: int = 0
    max_block: tuple[int, int, int] = (0, 0, 0)
    max_grid: tuple[int, int, int] = (0, 0, 0)
    shared_bytes: int = 0
    # The arrays that one launch can use.
    max_buffers: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.arch, str) or not (
            self.arch in (*_FEATURES, "opencl", "vulkan")
            or re.fullmatch(CUDA_ARCHITECTURES, self.arch)
        ):
            raise BuildError(
                f"cannot compile for {self.arch!r}; use one of {listing(_FEATURES)}, opencl, "
                "vulkan, or a CUDA architecture such as sm_80"
            )
        if not isinstance(self.features, set | frozenset | list | tuple):
            raise BuildError(f"features must be a set of names, not {describe(self.features)}")
        implied = _GPU_FEATURES["cuda"] if self.kind == "cuda" else ()
        object.__setattr__(self, "features", frozenset((*map(str, self.features), *implied)))
        for size in self.l1_bytes, self.l2_bytes, self.l3_bytes:
            if not isinstance(size, int) or not 1 << 10 <= size <= 1 << 34:
                raise BuildError(f"a cache size must be from 2**10 to 2**34, not {describe(size)}")
        if type(self.cores) is not int or not 0 <= self.cores <= 1 << 16:
            raise BuildError(f"cores must be from 1 to 2**16, not {describe(self.cores)}")
        known = _GPU_FEATURES.get(self.kind) or _FEATURES[self.arch]
        if unknown := sorted(self.features - set(known)):
            raise BuildError(
                f"unknown {self.arch} features {listing(unknown)}; choose from {listing(known)}"
            )
        if self._is_hopper and self.shared_bytes == 0:
            object.__setattr__(self, "shared_bytes", _HOPPER_SHARED_BYTES)
        cores = _USUAL_CORES if self.kind == "cpu" else _USUAL_MULTIPROCESSORS
        object.__setattr__(self, "cores", self.cores or cores)
        for name, usual in zip(_GPU_LIMITS, _USUAL_LIMITS.get(self.kind, ()), strict=False):
            object.__setattr__(self, name, _limit(name, getattr(self, name), usual))
        if self.kind == "vulkan":
            object.__setattr__(self, "max_block", tuple(map(min, self.max_block, _GLSLANG_BLOCK)))

    @property
    def kind(self) -> str:
        """cpu, cuda, opencl or vulkan."""
        return "cpu" if self.arch in _FEATURES else "cuda" if self.arch[:3] == "sm_" else self.arch

    @staticmethod
    @functools.cache
    def host() -> Target:
        """The CPU that this process runs on."""
        arch, cores, flags = os.uname().machine, len(system.allowed_cores()), system.cpu_flags()
        caches: dict[str, Any] = {f"l{n}_bytes": x for n, x in system.cache_sizes().items()}
        features = frozenset(x for x, flag in _FEATURES.get(arch, {}).items() if flag in flags)
        return Target(arch=arch, features=features, cores=cores, **caches)

    @property
    def vector_bytes(self) -> int:
        """The width of one vector register, or of a GPU thread's widest load."""
        if self.kind != "cpu":
            return _GPU_VECTOR_BYTES
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if "avx512f" in self.features or self.arch == "aarch64" else 16

    def lanes(self, dtype: object) -> int:
        """How many elements of `dtype` are computed in one vector register."""
        return self.vector_bytes // dtypes.itemsize(dtypes.widened(dtypes.parse(dtype)))

    @property
    def tensor_core_types(self) -> tuple[str, ...]:
        """The types whose products `tensorize(loop, "wmma")` can sum."""
        firsts = {"float16": 70, "bfloat16": 80}
        return tuple(x for x, first in firsts.items() if self._compute_capability >= first)

    @property
    def _runs_linux(self) -> bool:
        return self.arch in ("x86_64", "aarch64")

    @property
    def _copies_asynchronously(self) -> bool:
        return self._compute_capability >= 80

    @property
    def _compute_capability(self) -> int:
        """80 for sm_80, and 0 for what is not CUDA."""
        return int(self.arch[3:].removesuffix("a")) if self.kind == "cuda" else 0

    @property
    def _is_hopper(self) -> bool:
        """Whether it has Hopper's own instructions, which no later GPU runs."""
        return self.arch == "sm_90a"

    @property
    def _host(self) -> Target:
        """The CPU that runs a kernel's own functions. For a GPU, they only launch its work."""
        return self if self.kind == "cpu" else Target(arch=Target.host().arch)

    @property
    def _fuses_multiply_add(self) -> bool:
        """Whether one instruction does it, in float32 and in float64."""
        x86 = not self.features.isdisjoint(("fma", "avx512f"))
        gpu = self.kind != "cpu" and "lavapipe" not in self.features
        return gpu or self.arch == "aarch64" or x86

    def _masks(self, dtype: str) -> bool:
        """Whether one instruction loads or stores chosen lanes of `dtype`."""
        return ("avx" if dtypes.itemsize(dtype) >= 4 else "avx512bw") in self.features

    def _lacks(self, wanted: Target) -> list[str]:
        """What keeps this machine from running code for `wanted`."""
        newer = self._compute_capability >= wanted._compute_capability > 0
        if self.arch != wanted.arch and (wanted._is_hopper or not newer):
            return [wanted.arch]
        missing = sorted(wanted.features - self.features - FAULTY_DRIVERS)
        for driver in FAULTY_DRIVERS & self.features - wanted.features:
            missing.append(f"the workarounds that a target gets from the feature {driver}")
        for name in _GPU_LIMITS:
            ours, theirs = getattr(self, name), getattr(wanted, name)
            pairs = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
            if any(has < needs for has, needs in pairs):
                missing.append(f"{name}={theirs}")
        return missing

    def _code_depends_on(self) -> list[str]:
        return [self.arch, *sorted(self.features), *(str(getattr(self, n)) for n in _GPU_LIMITS)]

    def _schedules_depend_on(self) -> list[str]:
        machine = self.l1_bytes, self.l2_bytes, self.l3_bytes, self.cores
        return [*self._code_depends_on(), *map(str, machine)]


def _limit(name: str, given: object, usual: object) -> object:
    if isinstance(usual, tuple):
        if not isinstance(given, tuple | list) or len(given) != 3:
            raise BuildError(f"{name} must be three integers, not {describe(given)}")
        return tuple(_limit(name, *pair) for pair in zip(given, usual, strict=True))
    if type(given) is not int or not 0 <= given < 2**31:
        raise BuildError(f"{name} must be from 1 to 2**31 - 1, not {describe(given)}")
    return given or usual
