"""The values that an array had when it became one of a program's constants."""

from __future__ import annotations

import tempfile
import threading
import weakref
from typing import Any

import numpy as np

from . import arrays
from .arrays import Array

# By where they were copied from, so that a weight that is used or traced twice is kept once.
_taken: weakref.WeakValueDictionary[object, Snapshot] = weakref.WeakValueDictionary()
_WORTH_SHARING_BYTES = 4096


class Snapshot:
    def __init__(self, values: Array, dtype: str) -> None:
        copy = arrays.aligned(values.shape, dtype)
        self.shape, self.dtype, self.nbytes = values.shape, dtype, copy.nbytes
        copy[...] = values
        copy.flags.writeable = False
        self._values: Array | tuple[Shelf, int] = copy

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.array(), self.dtype)

    def array(self) -> Array:
        if isinstance(values := self._values, np.ndarray):
            return values
        return values[0].read(values[1], arrays.aligned(self.shape, self.dtype))

    def set_aside(self, shelf: Shelf) -> None:
        """Gives up its memory, if the shelf has room."""
        if isinstance(self._values, np.ndarray) and self.nbytes:
            if (start := shelf.add(self._values)) is not None:
                self._values = shelf, start


class Shelf:
    """A temporary file for weights that are now needed only to export or to build again."""

    def __init__(self) -> None:
        self._file: Any = None
        self._lock = threading.Lock()

    def add(self, values: Array) -> int | None:
        try:
            with self._lock:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(prefix="tvmfront-")  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                start: int = self._file.seek(0, 2)
                self._file.write(arrays.as_bytes(values))
                self._file.flush()
        except OSError:
            return None
        return start

    def read(self, start: int, into: Array) -> Array:
        # A forked process shares the file's position, so that is not used.
        source = np.memmap(self._file, np.uint8, "r", start, (into.nbytes,))
        arrays.as_bytes(into)[:] = source
        return into


def snapshot(values: Array, dtype: str) -> Snapshot:
    if (
        values.nbytes < _WORTH_SHARING_BYTES
        or values.dtype.name != dtype
        or not values.dtype.isnative
    ):
        return Snapshot(values, dtype)
    source = values.ctypes.data, values.shape, values.strides, values.dtype
    known, bits = _taken.get(source), f"u{values.itemsize}"
    if known is None or not np.array_equal(known.array().view(bits), values.view(bits)):
        known = _taken[source] = Snapshot(values, dtype)
    return known
