"""All that tvmfront asks of an operating system beyond POSIX. A port gives linux.py's names."""

from .linux import *  # noqa: F403
