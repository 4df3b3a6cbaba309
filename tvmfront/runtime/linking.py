"""Links a kernel's object code with its description into a shared library, using `cc`."""

from __future__ import annotations

import os
import pathlib
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence

from ..errors import BuildError
from .description import CSource, Description

HEADERS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "include")
HOW_TO_GET_CC = "install gcc or clang, or name one in CC"


def link(machine_code: bytes, description: Description) -> bytes:
    source = CSource("tvmfront.h")
    source.define_kernel("const tvf_kernel tvf_the_kernel", description)
    files = source.files | {"kernel.c": str(source).encode(), "code.o": machine_code}
    files["symbols"] = b"{ global: tvf_the_kernel; local: *; };"
    flags = ["-shared", "-fPIC", "-pipe", "-Wl,--version-script=symbols,-S,-z,noexecstack"]
    arguments = [*flags, "-I", HEADERS, "-o", "kernel.so", "kernel.c", "code.o", "-lm"]
    with tempfile.TemporaryDirectory(prefix="tvmfront-") as folder:
        write_files(folder, files)
        run_tool(host_compiler(), arguments, folder, f"link {description.name}", HOW_TO_GET_CC)
        return pathlib.Path(folder, "kernel.so").read_bytes()


def host_compiler() -> str:
    return os.environ.get("CC") or "cc"


def write_files(folder: str, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        pathlib.Path(folder, name).write_bytes(data)


def run_tool(tool: str, arguments: Sequence[str], folder: str, purpose: str, cure: str) -> str:
    """Returns what it printed. `tool` may have arguments of its own."""
    try:
        command = [*shlex.split(tool), *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except (OSError, ValueError) as error:
        raise BuildError(
            f"tvmfront links kernels with a C compiler, and cannot run {tool!r} ({error}); {cure}"
        ) from None
    if done.returncode:
        raise BuildError(f"{tool} could not {purpose}:\n{done.stderr.strip()}")
    return done.stdout
