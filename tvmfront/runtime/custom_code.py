"""Compiles users' C and C++ into objects, each of which shows the linker only one name."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from ..base.target import Target
from .tools import run_tool, write_files

_FLAGS = ["-O3", "-g0", "-fPIC", "-fvisibility=hidden"]
# An argument that does not fit its parameter is only a warning to older compilers.
_MISMATCHES = "incompatible-pointer-types", "discarded-qualifiers", "int-conversion", "pointer-sign"
_OF_LANGUAGE = {
    "c": [f"-Werror={name}" for name in (*_MISMATCHES, "implicit-function-declaration")],
    # An exception could not pass through a kernel.
    "c++": ["-std=gnu++17", "-fno-exceptions", "-fno-gnu-unique"],
}
# Older compilers refuse these as flags. A function can ask for them with its `target` attribute.
_TOO_NEW = frozenset(("avx512bf16", "avxvnni", "amx-tile", "amx-int8", "amx-bf16"))


class Unit(NamedTuple):
    """The user's `text`, and a function `symbol` that makes the `call`."""

    name: str
    language: str
    text: str
    symbol: str
    parameters: str
    call: str
    target: Target


def compile_units(units: Sequence[Unit], compiler: str, folder: str) -> list[str]:
    """Returns the objects' names in `folder`. `compiler` may have arguments of its own."""
    objects = []
    for n, unit in enumerate(units):
        source, made = f"custom{n}.txt", f"custom{n}.o"
        write_files(folder, {source: _source(unit).encode()})
        flags = [*_FLAGS, *_OF_LANGUAGE[unit.language], *_machine_flags(unit.target)]
        flags = [x for x in flags if "clang" not in compiler or x != "-fno-gnu-unique"]
        cure = "install gcc and g++, or name a compiler in CC"
        command = [*flags, "-x", unit.language, "-c", source, "-o", made]
        run_tool(compiler, command, folder, f"compile {unit.name}", cure)
        objcopy = run_tool(compiler, ["-print-prog-name=objcopy"], folder, "find objcopy", cure)
        # Without its groups, each object keeps its own copy of C++'s inline functions.
        hiding = ["--remove-section=.group", f"--keep-global-symbol={unit.symbol}", made]
        run_tool(shlex.quote(objcopy.strip()), hiding, folder, "hide names", "install binutils")
        objects.append(made)
    return objects


def libraries(units: Sequence[Unit]) -> list[str]:
    return ["-Wl,--as-needed", "-lstdc++"] * any(unit.language == "c++" for unit in units)


def _source(unit: Unit) -> str:
    linkage = 'extern "C" ' * (unit.language == "c++")
    return (
        f'#include <stdbool.h>\n#include <stdint.h>\n#line 1 "source"\n{unit.text}\n\n'
        f'#line 1 "the call from tvmfront"\n'
        f"{linkage}int32_t {unit.symbol}({unit.parameters}) {{ {unit.call}; return 0; }}\n"
    )


def _machine_flags(target: Target) -> list[str]:
    if target.arch == "aarch64":
        return ["-march=armv8.2-a+dotprod" if "dotprod" in target.features else "-march=armv8-a"]
    features = sorted(target.features - _TOO_NEW)
    return ["-march=x86-64", *(f"-m{feature}" for feature in features)]
