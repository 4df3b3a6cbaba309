"""Runs compilers and linkers in a temporary folder."""

from __future__ import annotations

import pathlib
import shlex
import subprocess
from collections.abc import Mapping, Sequence

from ..base.errors import BuildError


def write_files(folder: str, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        pathlib.Path(folder, name).write_bytes(data)


def run_in(folder: str, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")


def run_tool(tool: str, arguments: Sequence[str], folder: str, purpose: str, cure: str) -> str:
    """Returns what it printed. `tool` may have arguments of its own."""
    try:
        done = run_in(folder, [*shlex.split(tool), *arguments])
    except (OSError, ValueError) as error:
        raise BuildError(
            f"exports and custom C need a C compiler, and tvmfront cannot run {tool!r} ({error}); "
            + cure
        ) from None
    if done.returncode:
        raise BuildError(f"{tool} could not {purpose}:\n{done.stderr.strip()}")
    return done.stdout
