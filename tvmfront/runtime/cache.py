"""Compiled kernels and groups on disk. Whatever goes wrong here costs only a rebuild.

An entry is its data followed by a SHA-256 of its key and contents.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import stat
import time
from collections import OrderedDict

from ..base.files import write_atomically

MOST_BYTES = 512 << 20
_DIGEST_BYTES = 32
_ENTRY = re.compile(r"[0-9a-f]{64}\.(kernel|group|schedules|object)(\.[0-9a-f]+\.partial)?")
_ABANDONED_AFTER_SECONDS = 3600
# A group's code is some tens of kilobytes.
_MOST_REMEMBERED = 512
_remembered: OrderedDict[tuple[str, str], bytes] = OrderedDict()


def key(kind: str, *parts: str) -> str:
    """`kind` is kernel, group, schedules (that records chose) or object (of an export)."""
    described = repr((_compiler_identity(), os.environ.get("CC"), parts))
    return f"{hashlib.sha256(described.encode()).hexdigest()}.{kind}"


def fetch(key: str, in_memory: bool = False) -> bytes | None:
    """With `in_memory`, this process also keeps the entry, whether or not the disk can."""
    found = _remembered.get((_folder(), key)) or _read(key)
    if in_memory and found is not None:
        _remember(key, found)
    return found


def _remember(key: str, entry: bytes) -> None:
    _remembered[_folder(), key] = entry
    with contextlib.suppress(KeyError):  # Another thread has dropped it.
        _remembered.move_to_end((_folder(), key))
    if len(_remembered) > _MOST_REMEMBERED:
        _remembered.popitem(last=False)


def _read(key: str) -> bytes | None:
    try:
        with open(os.path.join(_private_folder(), key), "rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            entry = file.read()
            with contextlib.suppress(OSError):
                os.utime(file.fileno())  # The least recently used go first.
    except OSError:
        return None
    data, digest = entry[:-_DIGEST_BYTES], entry[-_DIGEST_BYTES:]
    return data if digest == _digest(key, data) else None


def store(key: str, data: bytes, in_memory: bool = False) -> None:
    if in_memory:
        _remember(key, data)
    if len(data) > MOST_BYTES // 2:
        return
    with contextlib.suppress(OSError):
        os.makedirs(_folder(), mode=0o700, exist_ok=True)
        folder = _private_folder()
        write_atomically(os.path.join(folder, key), data + _digest(key, data), 0o600)
        # Listing the folder is slow, so it is done about once for each 1/64 of the limit written.
        if int(key[:8], 16) / 16**8 * MOST_BYTES / 64 < len(data):
            _evict(folder)


def _folder() -> str:
    if chosen := os.environ.get("TVMFRONT_CACHE_DIR"):
        return os.path.expanduser(chosen)
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(caches, "tvmfront")


def _private_folder() -> str:
    """Entries are code that we run, so a folder that others can write to is not used."""
    folder = _folder()
    if not _is_private(os.stat(folder)):
        raise PermissionError(folder)
    return folder


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _digest(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def _evict(folder: str) -> None:
    entries = []
    for entry in os.scandir(folder):
        if _ENTRY.fullmatch(entry.name):  # The user's other files are not ours to delete.
            with contextlib.suppress(OSError):
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    total = 0
    for used, size, path in sorted(entries, reverse=True):
        total += size
        abandoned = path.endswith(".partial") and time.time() - used > _ABANDONED_AFTER_SECONDS
        if abandoned or total > MOST_BYTES * 7 // 8:
            with contextlib.suppress(OSError):
                os.unlink(path)


@functools.cache
def _compiler_identity() -> str:
    """Changes whenever a file of tvmfront or TVM's compiler does. It does not import TVM."""
    paths = []
    # In a checkout, `schedules` and `native` are links.
    package = os.path.dirname(os.path.dirname(__file__))
    for folder, subfolders, names in os.walk(package, followlinks=True):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        paths += [os.path.join(folder, name) for name in sorted(names)]
    tvm = importlib.util.find_spec("tvm")
    if tvm is not None and tvm.origin is not None:
        root = os.path.dirname(tvm.origin)
        paths += [os.path.join(root, name) for name in ("_version.py", "lib/libtvm_compiler.so")]
    marks = []
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            marks.append((os.path.basename(path), status.st_size, status.st_mtime_ns))
    return hashlib.sha256(repr(marks).encode()).hexdigest()
