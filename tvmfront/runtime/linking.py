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


def link(folder: str, object_name: str, description: Description) -> bytes:
    """Works in `folder`, where the object is."""
    files = {f"constant{n}": data for n, data in enumerate(description.constants)}
    files["kernel.c"] = _c_source(description).encode()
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


def _array(kind: str, items: Iterable[str]) -> str:
    body = ", ".join(items)
    return f"({kind} const[]){{{body}}}" if body else "0"


def _c_source(kernel: Description) -> str:
    lines = ['#include "tvmfront.h"']
    for name in kernel.functions:
        lines.append(f"int32_t {name}(const tvf_api *, tvf_call *, int64_t, int64_t, int64_t *);")
    constants = [f"constant{n}" for n in range(len(kernel.constants))]
    for name in constants:
        directives = f'.pushsection .rodata; .balign 64; tvf_{name}: .incbin \\"{name}\\"; .zero 8'
        lines += [f'__asm__("{directives}; .popsection");', f"extern const char tvf_{name}[];"]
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
        _array("tvf_size_source", ("{" + ", ".join(map(str, s)) + "}" for s in kernel.sources)),
        _array("const void *", (f"tvf_{name}" for name in constants)),
        _array("const char *", map(_text, kernel.sites)),
        _array("tvf_function", kernel.functions),
    ]
    return "\n".join([*lines, "const tvf_kernel tvf_the_kernel = {", ",\n".join(members), "};\n"])
