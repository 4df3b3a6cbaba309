"""The system's side of tvmfront on Linux, with glibc."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import glob
import itertools
import os
import pathlib
import select
from collections.abc import Iterator, Mapping, Sequence

C_LIBRARIES = "libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2"
# For a C compiler. The library lacks no symbol, and its own never give way to the process's.
SHARED_LIBRARY_FLAGS = "-shared", "-Wl,-Bsymbolic,-S,-z,noexecstack,-z,defs"

_loads = itertools.count(1)


def library_file(name: str, version: str) -> str:
    return f"lib{name}.so.{version}"


def triple(arch: str) -> str:
    """LLVM's name for this system on a CPU."""
    return f"{arch}-unknown-linux-gnu"


def link(
    objects: Sequence[bytes], data: Mapping[str, bytes], table: str, entries: Sequence[str]
) -> bytes:
    """A shared library whose one symbol, `table`, holds the addresses of `entries`. Each of those
    names a function in `objects`, or an item of `data`, 64-byte aligned and followed by zeros."""
    from .elf_linker import shared_library

    return shared_library(objects, data, table, entries)


@contextlib.contextmanager
def as_file_to_load(library: bytes) -> Iterator[str]:
    """A path for `dlopen`. It is always a new one, since for one it knows, that returns old code.

    Debuggers and TVM's traces later open each library by its path, so it must then lead nowhere,
    and not to whichever file has the descriptor's number by then.
    """
    detour = "".join("./" if bit == "1" else "/" for bit in f"{next(_loads):b}")
    with open(os.memfd_create("tvmfront-kernel"), "wb") as file:
        file.write(library)
        file.flush()
        folder = os.open("/proc/self/fd", os.O_PATH)
        try:
            yield f"/proc/self/fd/{folder}/../fd/{detour}{file.fileno()}"
        finally:
            os.close(folder)


def allowed_cores() -> set[int]:
    """Those that this thread may run on."""
    return os.sched_getaffinity(0)


def restrict_to_cores(cores: set[int]) -> None:
    os.sched_setaffinity(0, cores)


def cpu_flags() -> list[str]:
    """The instruction sets that programs may use, by the names in `base/target.py`."""
    fields = _first_core()
    flags = fields.get("flags", fields.get("Features", "")).split()
    if "amx_tile" in flags and not _may_use_matrices():
        return [flag for flag in flags if not flag.startswith("amx")]
    return flags


def _may_use_matrices() -> bool:
    """Linux ends a process that uses AMX before it has asked to."""
    arch_prctl, request_permission, tile_data = map(ctypes.c_long, (158, 0x1023, 18))
    return not ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data)


def cpu_name() -> str:
    fields = _first_core()
    # A virtual machine may give several generations one name, and Arm gives none.
    numbers = [
        fields[x] for x in ("cpu family", "model", "CPU implementer", "CPU part") if x in fields
    ]
    return f"{fields.get('model name', 'CPU')} {'/'.join(numbers)}".strip()


@functools.cache
def _first_core() -> dict[str, str]:
    try:
        with open("/proc/cpuinfo") as lines:
            fields = (line.partition(":") for line in itertools.takewhile(str.strip, lines))
            return {name.strip(): value.strip() for name, _, value in fields}
    except OSError:
        return {}


def cache_sizes() -> dict[int, int]:
    """The bytes of each level of a core's data caches, as far as they are known."""
    sizes = {}
    for folder in glob.glob("/sys/devices/system/cpu/cpu0/cache/index*"):
        paths = (pathlib.Path(folder, name) for name in ("type", "level", "size"))
        try:
            kind, level, size = (path.read_text().strip() for path in paths)
            kibibytes = int(size.removesuffix("K"))
        except (OSError, ValueError):
            continue
        if kind != "Instruction" and level in ("1", "2", "3") and kibibytes > 0:
            sizes[int(level)] = kibibytes << 10
    return sizes


def writable_bytes() -> int:
    """This process's memory, as `RLIMIT_DATA` counts it."""
    with open("/proc/self/status") as lines:
        return next(int(x.split()[1]) << 10 for x in lines if x.startswith("VmData"))


def wait_for_hang_up(socket: int) -> None:
    """Until its other end is closed. It reads nothing."""
    hang_up = select.poll()
    hang_up.register(socket, select.POLLRDHUP)
    hang_up.poll()
