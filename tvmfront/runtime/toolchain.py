"""Finds the programs and libraries that building needs."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import glob
import importlib.util
import os
import shutil

from ..system import library_file

INSTALL_NVRTC_12 = "pip install nvidia-cuda-nvrtc-cu12"
HOW_TO_INSTALL = {
    "cuda": "there is neither NVRTC nor nvcc; pip install 'nvidia-cuda-nvrtc>=13,<14', or for a "
    f"driver older than 580, {INSTALL_NVRTC_12}",
    "vulkan": "there is no glslang; apt install glslang-tools",
}


def nvrtc(capability: int = 0) -> ctypes.CDLL | None:
    """One that compiles for such a GPU, as 80 means sm_80.

    A driver takes cubins from compilers up to its own major version, so this is the newest of
    those. Otherwise it is the oldest, whose code the most drivers take.
    """
    able = [x for x in all_nvrtcs() if not capability or capability in architectures(x)]
    driver = driver_version()
    taken = [x for x in able if driver and nvrtc_version(x)[0] <= driver[0]]
    return max(taken, key=nvrtc_version) if taken else min(able, key=nvrtc_version, default=None)


@functools.cache
def all_nvrtcs() -> list[ctypes.CDLL]:
    """From NVIDIA's wheels, then from the system."""
    wheels = importlib.util.find_spec("nvidia")
    folders = (wheels.submodule_search_locations or []) if wheels else []
    own, needed = library_file("nvrtc", "*"), library_file("nvrtc-builtins", "*")
    paths = [x for top in folders for x in glob.glob(f"{glob.escape(top)}/*/lib/{own}")]
    found: dict[str, ctypes.CDLL] = {}
    for path in (*sorted(paths), library_file("nvrtc", "13"), library_file("nvrtc", "12")):
        folder, name = os.path.split(path)
        with contextlib.suppress(OSError):
            if name not in found:
                # It opens this one by name, and the wheel's folder is on no search path.
                for builtins in glob.glob(f"{glob.escape(folder)}/{needed}"):
                    ctypes.CDLL(builtins)
                found[name] = ctypes.CDLL(path)
    return list(found.values())


def architectures(library: ctypes.CDLL) -> list[int]:
    count = ctypes.c_int()
    library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    found = (ctypes.c_int * count.value)()
    library.nvrtcGetSupportedArchs(found)
    return list(found)


def libcuda() -> ctypes.CDLL | None:
    """Loading it starts nothing, so a fork may follow."""
    try:
        return ctypes.CDLL(library_file("cuda", "1"))
    except OSError:
        return None


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that NVIDIA's driver is for."""
    number, driver = ctypes.c_int(), libcuda()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(number)):
        return None
    return number.value // 1000, number.value % 1000 // 10


def cuda_compiler(capability: int) -> str:
    """What tells the compiler for such a GPU from others."""
    if library := nvrtc(capability):
        return "NVRTC {}.{}".format(*nvrtc_version(library))
    return f"{path} of {os.stat(path).st_mtime_ns}" if (path := nvcc()) else ""


def nvrtc_version(library: ctypes.CDLL) -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def nvcc() -> str | None:
    return shutil.which("nvcc")


def glslang() -> str | None:
    return shutil.which("glslangValidator") or shutil.which("glslang")
