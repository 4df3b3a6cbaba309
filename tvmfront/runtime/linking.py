"""Links a kernel's object code with its description into a shared library, using `cc`."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .. import dtypes
from ..errors import BuildError

_HEADERS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "include")


class Parameter(NamedTuple):
    name: str
    shape: str
    role: str
    dtype: str
    rank: int
    pitched: int


class DeviceFunction(NamedTuple):
    threads: tuple[int, ...]
    buffer_count: int
    word_count: int
    checked: bool


class DeviceCode(NamedTuple):
    kind: str
    source: str
    images: Sequence[bytes]
    functions: Sequence[DeviceFunction]


class Description(NamedTuple):
    """The contents of a `tvf_kernel`."""

    name: str
    parameters: Sequence[Parameter]
    sizes: Sequence[str]
    sources: Sequence[tuple[int, int, int, int, int]]
    constants: Sequence[bytes]
    sites: Sequence[str]
    index_site_count: int
    functions: Sequence[str]
    device_code: DeviceCode | None


def link(folder: str, object_name: str, description: Description) -> bytes:
    """Works in `folder`, where the object is."""
    files: dict[str, bytes] = {}
    files["kernel.c"] = _c_source(description, files).encode()
    files["symbols"] = b"{ global: tvf_the_kernel; local: *; };"
    for name, data in files.items():
        with open(os.path.join(folder, name), "wb") as file:
            file.write(data)
    compiler = os.environ.get("CC") or "cc"
    flags = ["-shared", "-fPIC", "-pipe", "-Wl,--version-script=symbols,-S,-z,noexecstack"]
    arguments = [*flags, "-I", _HEADERS, "-o", "kernel.so", "kernel.c", object_name, "-lm"]
    try:
        command = [*shlex.split(compiler), *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except (OSError, ValueError) as error:
        raise BuildError(
            f"tvmfront links kernels with a C compiler, and cannot run {compiler!r} ({error}); "
            "install gcc or clang, or name one in CC"
        ) from None
    if done.returncode:
        raise BuildError(f"{compiler} could not link {description.name}:\n{done.stderr.strip()}")
    with open(os.path.join(folder, "kernel.so"), "rb") as file:
        return file.read()


def _text(text: str) -> str:
    """A C string. Everything but letters and digits is escaped, so names stay text."""
    data = text.encode(errors="backslashreplace")
    return (
        '"' + "".join(chr(b) if b < 128 and chr(b).isalnum() else f"\\{b:03o}" for b in data) + '"'
    )


def _braced(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _array(kind: str, items: Iterable[str]) -> str:
    body = ", ".join(items)
    return f"({kind} const[]){{{body}}}" if body else "0"


def _c_source(kernel: Description, files: dict[str, bytes]) -> str:
    """Adds to `files` the data that the source includes."""
    lines = ['#include "tvmfront.h"']
    for name in kernel.functions:
        lines.append(f"int32_t {name}(const tvf_api *, tvf_call *, int64_t, int64_t, int64_t *);")

    def embedded(data: bytes) -> str:
        files[name := f"tvf_data{len(files)}"] = data
        directives = f'.pushsection .rodata; .balign 64; {name}: .incbin \\"{name}\\"; .zero 8'
        lines.extend([f'__asm__("{directives}; .popsection");', f"extern const char {name}[];"])
        return name

    def blobs(items: Sequence[bytes]) -> str:
        return _array("tvf_blob", [f"{{{embedded(data)}, {len(data)}}}" for data in items])

    device_code = "0"
    if code := kernel.device_code:
        functions = (
            f"{{{_braced(f.threads)}, {f.buffer_count}, {f.word_count}, {int(f.checked)}}}"
            for f in code.functions
        )
        parts = [_text(code.kind), blobs(code.images), embedded(code.source.encode())]
        parts += [str(len(code.images)), str(len(code.functions))]
        parts.append(_array("tvf_device_function", functions))
        device_code = _array("tvf_device_code", [_braced(parts)])
    parameters = (
        f"{{{_text(p.name)}, {_text(p.shape)}, TVF_{p.role.upper()}, "
        f"{dtypes.NAMES.index(p.dtype)}, {dtypes.itemsize(p.dtype)}, {p.rank}, {p.pitched}}}"
        for p in kernel.parameters
    )
    counted = kernel.parameters, kernel.sizes, kernel.sources, kernel.constants
    members = [
        "TVF_ABI_VERSION",
        _text(kernel.name),
        *(str(len(items)) for items in counted),
        str(kernel.index_site_count),
        _array("tvf_parameter", parameters),
        _array("const char *", map(_text, kernel.sizes)),
        _array("tvf_size_source", map(_braced, kernel.sources)),
        blobs(kernel.constants),
        _array("const char *", map(_text, kernel.sites)),
        _array("tvf_function", kernel.functions),
        device_code,
    ]
    return "\n".join([*lines, "const tvf_kernel tvf_the_kernel = {", ",\n".join(members), "};\n"])
