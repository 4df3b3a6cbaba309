"""Stands in for NVIDIA's driver on a machine with no GPU."""

import ctypes
import fcntl
import functools
import hashlib
import importlib.util
import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent.resolve()
HAS_REAL_GPU = os.path.exists("/dev/nvidiactl")


def cuda_headers():
    """The folder of the real cuda.h, from NVIDIA's wheel."""
    tops = importlib.util.find_spec("nvidia").submodule_search_locations
    return next(header.parent for top in tops for header in Path(top).glob("*/include/cuda.h"))


@functools.cache
def driver():
    """libcuda, loaded. A later `dlopen` of its name finds this one."""
    if HAS_REAL_GPU:
        return ctypes.CDLL("libcuda.so.1")
    sources = sorted([*HERE.glob("*.cpp"), *HERE.glob("*.h")])
    digest = hashlib.sha256(b"".join([bytes(HERE), *map(Path.read_bytes, sources)])).hexdigest()
    folder = HERE.parent.parent / "build" / f"fake-cuda-{digest[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "libcuda.so.1").exists():
            flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
            flags += ["-I", cuda_headers(), f'-DTHREADS_H="{HERE / "threads.h"}"']
            flags += [f'-DHOPPER_H="{HERE / "hopper.h"}"']
            subprocess.run(["c++", *flags, HERE / "driver.cpp", "-o", folder / "new"], check=True)
            (folder / "new").rename(folder / "libcuda.so.1")
    return ctypes.CDLL(folder / "libcuda.so.1")
