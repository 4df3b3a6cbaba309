"""The metadata inside an exported library, which is read without running anything.

It is a line with the format's number and a SHA-256, then JSON, then a zero byte. Every later
version must read every format, so take a new number for a change that an old reader cannot ignore.
Format 2 adds sm_90a, dynamic shared memory and tensor maps. A library without those has format 1.

The digest of a shared library covers the sections that are loaded, so that it survives `strip`.
That of an archive or a WebAssembly module covers the whole file.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import stat
import struct
from typing import Any, TypeAlias

from ..base.errors import BuildError, LoadError, describe

Metadata: TypeAlias = dict[str, Any]

FORMAT = 2
_HEADING = re.compile(rb"\x89tvmfront library ([0-9]{1,9}) ")
_DIGEST_LENGTH = 64
_ELF = b"\x7fELF"
_CONTAINERS = _ELF, b"!<arch>\n", b"\0asm"
_SECTION_IS_LOADED, _SECTION_HAS_NO_BYTES = 2, 8


def unsealed(metadata: Metadata) -> bytes:
    """To be linked into the library, ahead of all other data."""
    text = json.dumps(metadata, separators=(",", ":"))
    number = max(_format_of(x) for kernel in metadata["kernels"] for x in kernel["builds"])
    return b"\x89" + f"tvmfront library {number} {'0' * _DIGEST_LENGTH}\n{text}\0".encode()


def _format_of(build: Metadata) -> int:
    functions = build["device_code"]["functions"] if build["device_code"] else []
    is_dynamic = any("dynamic_shared_bytes" in each for each in functions)
    return 2 if is_dynamic or build["needs"]["arch"] == "sm_90a" else 1


def sealed(library: bytes) -> bytes:
    """The linked library, with its digest filled in."""
    heading = _HEADING.search(library)
    if heading is None:
        raise BuildError("the linker left out the library's metadata; try another compiler")
    return _with_digest(library, heading.end(), _digest(library))


def read(path: object) -> tuple[bytes, Metadata]:
    """A library that is whole, and its metadata."""
    library = _contents(path)
    heading = _HEADING.search(library) if library.startswith(_CONTAINERS) else None
    if heading is None:
        short = " or is cut short" if library.startswith(_CONTAINERS) or len(library) < 8 else ""
        raise LoadError(f"{path} is not a library that tvmfront exported{short}")
    if (number := int(heading[1])) > FORMAT:
        raise LoadError(
            f"{path} has format {number}, from a newer tvmfront; this one reads up to {FORMAT}. "
            "Upgrade tvmfront"
        )
    start, end = heading.end(), heading.end() + _DIGEST_LENGTH
    if library[start:end] != _digest(_with_digest(library, start, b"0" * _DIGEST_LENGTH)):
        raise LoadError(f"{path} is cut short, or has changed since it was exported")
    return library, json.loads(library[end : library.index(b"\0", end)])


def _contents(path: object) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise LoadError(f"expected the path of a library, not {describe(path)}")
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # Reading a pipe might never end.
            raise LoadError(f"{path} is not a file")
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError) as error:
        raise LoadError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _with_digest(library: bytes, start: int, digest: bytes) -> bytes:
    return library[:start] + digest + library[start + _DIGEST_LENGTH :]


def _digest(library: bytes) -> bytes:
    digest = hashlib.sha256()
    try:
        for part in _loaded_sections(library) if library.startswith(_ELF) else [library]:
            digest.update(part)
    except (struct.error, OverflowError):
        return b"unreadable"
    return digest.hexdigest().encode()


def _loaded_sections(library: bytes) -> list[bytes]:
    """Of a little-endian 64-bit ELF file. Its table of sections comes last, so any cut shows."""
    machine, table, count = struct.unpack_from("<16x4s20xQ12xH", library)
    parts = [machine]
    for n in range(count):
        kind, flags, start, size = struct.unpack_from("<4xIQ8xQQ24x", library, table + 64 * n)
        if flags & _SECTION_IS_LOADED and kind != _SECTION_HAS_NO_BYTES:
            parts.append(library[start : start + size])
    return parts
