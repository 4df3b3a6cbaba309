"""Finds the programs and libraries that building needs."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import glob
import importlib.util
import os
import shutil

HOW_TO_INSTALL = {
    "cuda": "there is neither NVRTC nor nvcc; pip install 'tvmfront[cuda]'",
    "vulkan": "there is no glslang; apt install glslang-tools",
}


@functools.cache
def nvrtc() -> ctypes.CDLL | None:
    """From NVIDIA's wheel, or else from the system."""
    wheels = importlib.util.find_spec("nvidia")
    folders = (wheels.submodule_search_locations or []) if wheels else []
    paths = [x for top in folders for x in glob.glob(f"{glob.escape(top)}/*/lib/libnvrtc.so.*")]
    for path in (*sorted(paths), "libnvrtc.so.13", "libnvrtc.so.12"):
        with contextlib.suppress(OSError):
            # It opens this one by name, and the wheel's folder is on no search path.
            folder = glob.escape(os.path.dirname(path))
            for builtins in glob.glob(f"{folder}/libnvrtc-builtins.so.*"):
                ctypes.CDLL(builtins)
            return ctypes.CDLL(path)
    return None


def nvrtc_version(library: ctypes.CDLL) -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def nvcc() -> str | None:
    return shutil.which("nvcc")


def glslang() -> str | None:
    return shutil.which("glslangValidator") or shutil.which("glslang")
