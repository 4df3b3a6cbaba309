"""Descriptions of the machines that kernels are built for."""

from __future__ import annotations

import functools
import glob
import os
from dataclasses import dataclass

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
}
_FEATURES = {"x86_64": _X86_FEATURES, "aarch64": {"neon": "asimd", "dotprod": "asimddp"}}


@dataclass(frozen=True, kw_only=True)
class Target:
    """A machine to compile for. `Target.host()` is this one; `dataclasses.replace` varies it."""

    arch: str
    features: frozenset[str] = frozenset()
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 8 << 20

    def __post_init__(self) -> None:
        if not isinstance(self.arch, str) or self.arch not in _FEATURES:
            raise BuildError(f"cannot compile for {self.arch!r}; use one of {listing(_FEATURES)}")
        if not isinstance(self.features, set | frozenset | list | tuple):
            raise BuildError(f"features must be a set of names, not {describe(self.features)}")
        object.__setattr__(self, "features", frozenset(map(str, self.features)))
        for size in self.l1_bytes, self.l2_bytes, self.l3_bytes:
            if not isinstance(size, int) or not 1 << 10 <= size <= 1 << 34:
                raise BuildError(f"a cache size must be from 2**10 to 2**34, not {describe(size)}")
        known = _FEATURES[self.arch]
        if unknown := sorted(self.features - set(known)):
            raise BuildError(
                f"unknown {self.arch} features {listing(unknown)}; choose from {listing(known)}"
            )

    @staticmethod
    def host() -> Target:
        """The CPU that this process runs on."""
        return _detect_host()

    @property
    def vector_bytes(self) -> int:
        """The width of one vector register."""
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if "avx512f" in self.features or self.arch == "aarch64" else 16

    def lanes(self, dtype: object) -> int:
        """How many elements of `dtype` are computed in one vector register."""
        return self.vector_bytes // dtypes.itemsize(dtypes.widened(dtypes.parse(dtype)))

    def _masks(self, dtype: str) -> bool:
        """Whether one instruction loads or stores chosen lanes of `dtype`."""
        return ("avx" if dtypes.itemsize(dtype) >= 4 else "avx512bw") in self.features


def resolve(target: object) -> Target:
    """The `Target` that a `target=` argument names."""
    if isinstance(target, Target):
        return target
    if isinstance(target, str) and target == "cpu":
        return Target.host()
    raise BuildError(f'{describe(target)} is not a target; use "cpu" or a tv.Target')


@functools.cache
def _detect_host() -> Target:
    arch = os.uname().machine
    flags = _cpu_flags()
    features = frozenset(name for name, flag in _FEATURES.get(arch, {}).items() if flag in flags)
    return Target(arch=arch, features=features, **_cache_sizes())


def _cpu_flags() -> set[str]:
    try:
        with open("/proc/cpuinfo") as lines:
            for line in lines:
                if line.startswith(("flags", "Features")):
                    return set(line.partition(":")[2].split())
    except OSError:
        pass
    return set()


def _cache_sizes() -> dict[str, int]:
    sizes = {}
    for folder in glob.glob("/sys/devices/system/cpu/cpu0/cache/index*"):
        try:
            kind, level, size = (_read(f"{folder}/{name}") for name in ("type", "level", "size"))
            kibibytes = int(size.removesuffix("K"))
        except (OSError, ValueError):
            continue
        if kind != "Instruction" and level in ("1", "2", "3") and kibibytes > 0:
            sizes[f"l{level}_bytes"] = kibibytes << 10
    return sizes


def _read(path: str) -> str:
    with open(path) as file:
        return file.read().strip()
