"""Links a kernel's object code with its description into a shared library, using `cc`."""

from __future__ import annotations

import os
import pathlib
import tempfile
from collections.abc import Sequence

from .custom_code import Unit, compile_units, libraries
from .description import CSource, Description
from .tools import run_tool, write_files

HEADERS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "include")
HOW_TO_GET_CC = "install gcc or clang, or name one in CC"


def link(objects: Sequence[bytes], description: Description, units: Sequence[Unit]) -> bytes:
    source = CSource("tvmfront.h")
    source.define_kernel("const tvf_kernel tvf_the_kernel", description)
    code = {f"code{n}.o": each for n, each in enumerate(objects)}
    files = source.files | code | {"kernel.c": str(source).encode()}
    files["symbols"] = b"{ global: tvf_the_kernel; local: *; };"
    flags = ["-shared", "-fPIC", "-pipe", "-Wl,--version-script=symbols,-S,-z,noexecstack"]
    arguments = [*flags, "-I", HEADERS, "-o", "kernel.so", "kernel.c", *code, "-lm"]
    with tempfile.TemporaryDirectory(prefix="tvmfront-") as folder:
        write_files(folder, files)
        if units:
            arguments += [*compile_units(units, host_compiler(), folder), *libraries(units)]
            arguments += ["-lm", "-Wl,-z,defs"]
        run_tool(host_compiler(), arguments, folder, f"link {description.name}", HOW_TO_GET_CC)
        return pathlib.Path(folder, "kernel.so").read_bytes()


def host_compiler() -> str:
    return os.environ.get("CC") or "cc"
