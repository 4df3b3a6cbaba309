"""Thread-level GPU kernels: a Python function says what one thread does."""

from .launching import ThreadFunction, kernel, output
from .recording import (
    atomic_add,
    atomic_max,
    atomic_min,
    barrier,
    block_dim,
    block_idx,
    grid_dim,
    local,
    shared,
    thread_idx,
)

__all__ = [
    "ThreadFunction",
    "atomic_add",
    "atomic_max",
    "atomic_min",
    "barrier",
    "block_dim",
    "block_idx",
    "grid_dim",
    "kernel",
    "local",
    "output",
    "shared",
    "thread_idx",
]
