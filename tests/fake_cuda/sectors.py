"""What a kernel's launches do on the test driver: their blocks, and the sectors that they touch."""

import ctypes
import itertools
from typing import NamedTuple

import numpy as np

import tvmfront as tv

from . import driver

SECTOR_BYTES = 32
_OFF, _COUNTING, _ONLY_GRIDS = range(3)


class Launch(NamedTuple):
    blocks: int
    threads: int
    # The distinct sectors of each warp's request, as if there were no cache.
    requested: int
    # Those that each block reads, and that it writes, as if its cache forgot nothing.
    in_blocks: int


def launches(build, arrays, runs=True):
    """The results and the launches of one call of the kernel that `build()` makes.

    Unless it `runs`, no thread does: the results are garbage, and no sector is counted.
    """
    library, device = ctypes.CDLL(driver()._name, ctypes.RTLD_GLOBAL), tv.device("cuda")
    library.fake_launch_counts.restype = ctypes.POINTER(ctypes.c_longlong * len(Launch._fields))
    device.synchronize()
    library.fake_count_sectors(_COUNTING if runs else _ONLY_GRIDS)
    try:
        results = build()(*arrays)
        rows = itertools.takewhile(bool, map(library.fake_launch_counts, itertools.count()))
        return results, [Launch(*row.contents) for row in rows]
    finally:
        library.fake_count_sectors(_OFF)


def least(arrays):
    """The sectors that it takes to read or write each of these once."""
    return sum(-(-np.asarray(x).nbytes // SECTOR_BYTES) for x in arrays if np.ndim(x))
