"""A device from another package: memory in NumPy arrays, and blocks of one thread in a loop."""

import ctypes
import itertools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tvmfront as tv

THREADS_H = Path(__file__).parent.parent / "fake_cuda/threads.h"


class Toy(tv.Driver):
    name, memory_bytes = "a toy", 1 << 20
    target = tv.Target(arch="sm_80", max_threads=1, max_grid=(100, 1, 1))
    launches = 0

    def allocate(self, size):
        return np.zeros(size, np.uint8)

    def write(self, memory, data):
        memory[: len(data)] = np.frombuffer(data, np.uint8)

    def read(self, memory, data):
        data[:] = memory[: len(data)].tobytes()

    def load(self, source):
        with tempfile.TemporaryDirectory() as folder:
            command = ["c++", "-w", "-shared", "-fPIC", "-include", THREADS_H, "-x", "c++", "-"]
            subprocess.run([*command, "-o", f"{folder}/toy.so"], input=source.encode(), check=True)
            return ctypes.CDLL(f"{folder}/toy.so")

    def launch(self, module, function, blocks, threads, buffers, words):
        Toy.launches += 1
        position = (ctypes.c_uint * 8)()
        ctypes.c_void_p.in_dll(module, "tvf_host").value = ctypes.addressof(position)
        arguments = [ctypes.c_int64(x) for x in (*(b.ctypes.data for b in buffers), *words)]
        for position[:3] in itertools.product(*map(range, blocks)):
            getattr(module, function)(*arguments)

    def synchronize(self):
        """Every launch has finished already."""


def drivers():
    return [Toy()]


def broken():
    raise OSError("no such bus")
