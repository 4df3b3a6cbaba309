"""All that tvmfront asks of an operating system beyond POSIX. A port gives these names."""

from .linux import (
    C_LIBRARIES,
    SHARED_LIBRARY_FLAGS,
    allowed_cores,
    as_file_to_load,
    cache_sizes,
    cpu_flags,
    cpu_name,
    library_file,
    link,
    restrict_to_cores,
    triple,
    wait_for_hang_up,
    writable_bytes,
)

__all__ = [
    "C_LIBRARIES",
    "SHARED_LIBRARY_FLAGS",
    "allowed_cores",
    "as_file_to_load",
    "cache_sizes",
    "cpu_flags",
    "cpu_name",
    "library_file",
    "link",
    "restrict_to_cores",
    "triple",
    "wait_for_hang_up",
    "writable_bytes",
]
