"""Reads and appends to a file of records, which other processes may be doing too."""

from __future__ import annotations

import codecs
import contextlib
import fcntl
import json
import os
from collections.abc import Iterator, Sequence
from typing import BinaryIO, TypeAlias

from ..base.errors import TuningError, describe
from .trials import START, Trial, from_line, to_line

Path: TypeAlias = "str | os.PathLike[str]"


def read(path: Path) -> list[Trial]:
    """Every trial in the file. A last line that was cut off as it was written is left out."""
    with _opened(path, "rb", fcntl.LOCK_SH) as file:
        *lines, last = file.read().split(b"\n")
    trials = []
    for number, line in enumerate(lines if _is_torn(last) else [*lines, last], 1):
        try:
            if text := _bare(line).decode():
                trials.append(from_line(text))
        except ValueError as error:
            problem = "it is not UTF-8" if isinstance(error, UnicodeError) else error
            raise TuningError(f"{path}, line {number}: {problem}") from None
    return trials


def create(path: Path) -> None:
    """Finds out, before any time is spent, whether the file can be written."""
    with _opened(path, "ab", fcntl.LOCK_SH):
        pass


def append(path: Path, trials: Sequence[Trial]) -> None:
    with _opened(path, "a+b", fcntl.LOCK_EX) as file:
        text = "".join(map(to_line, trials)).encode()
        end = file.seek(0, os.SEEK_END)
        if end and os.pread(file.fileno(), 1, end - 1) != b"\n":
            file.seek(0)
            last = file.read().rpartition(b"\n")[2]
            if _is_torn(last):
                file.truncate(end - len(last))
            else:
                text = b"\n" + text
        file.write(text)


def _bare(line: bytes) -> bytes:
    """Joined files may have a byte-order mark on any line."""
    return line.removeprefix(codecs.BOM_UTF8).strip()


def _is_torn(line: bytes) -> bool:
    # A file system may leave zeros where a crash kept the data from being written.
    text = _bare(line).rstrip(b"\0").decode(errors="replace")
    try:
        json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return text[: len(START)] == START[: len(text)]
    return False


@contextlib.contextmanager
def _opened(path: Path, mode: str, lock: int) -> Iterator[BinaryIO]:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise TuningError(f"records must be the path of a file, not {describe(path)}")
    try:
        with open(path, mode) as file:
            with contextlib.suppress(OSError):  # Not every file system has locks.
                fcntl.flock(file, lock)
            yield file  # type: ignore[misc]
    except OSError as error:
        verb = "read" if mode == "rb" else "write"
        raise TuningError(f"cannot {verb} the records {path}: {error.strerror}") from None
