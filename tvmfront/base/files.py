"""Writing a file so that readers see the old contents or the new, never a part."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping

from .errors import BuildError


def write_atomically(path: str, data: bytes, mode: int = 0o666) -> None:
    write_together({path: (data, mode)})


def write_file(path: str | os.PathLike[str], data: bytes) -> None:
    """For a file that the user has named."""
    try:
        write_atomically(os.fspath(path), data)
    except (OSError, ValueError) as error:
        raise BuildError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


def write_together(files: Mapping[str, tuple[bytes, int]]) -> None:
    """Takes each path's contents and mode. None is replaced until all have been written."""
    partials = {path: f"{path}.{os.urandom(8).hex()}.partial" for path in files}
    try:
        for path, (data, mode) in files.items():
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(partials[path], flags, mode), "wb") as file:
                file.write(data)
        for path, partial in partials.items():
            os.replace(partial, path)
    except BaseException:
        for partial in partials.values():
            with contextlib.suppress(OSError):
                os.unlink(partial)
        raise
