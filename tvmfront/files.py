"""Writing a file so that readers see the old contents or the new, never a part."""

from __future__ import annotations

import contextlib
import os


def write_atomically(path: str, data: bytes, mode: int = 0o666) -> None:
    partial = f"{path}.{os.urandom(8).hex()}.partial"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise
