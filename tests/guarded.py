"""Arrays that end, or start, at an unmapped page, so that a stray access crashes."""

import ctypes
import mmap

import numpy as np

POISON = 0xA5
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def poisoned(shape, dtype, at_end=True):
    dtype = np.dtype(dtype)
    count = int(np.prod(shape))
    size, page = count * dtype.itemsize, mmap.PAGESIZE
    room = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    memory[:] = POISON
    for guard in (0, page + room):
        assert _libc.mprotect(memory.ctypes.data + guard, page, 0) == 0
    start = page + (room - size if at_end else 0)
    return memory[start : start + size].view(dtype).reshape(shape)


def guarded(array, at_end=True):
    copy = poisoned(array.shape, array.dtype, at_end)
    copy[...] = array
    return copy
