"""Compiles users' C and C++ into objects, each of which shows the linker only one name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..base.target import Target
from ..system.elf import with_names_hidden
from .c_compilers import Compiler
from .tools import write_files

_FLAGS = ["-O3", "-g0", "-fno-common", "-fno-lto", "-fvisibility=hidden"]
# An argument that does not fit its parameter is only a warning to older compilers.
_MISMATCHES = "incompatible-pointer-types", "discarded-qualifiers", "int-conversion", "pointer-sign"
_OF_LANGUAGE = {
    "c": [f"-Werror={name}" for name in (*_MISMATCHES, "implicit-function-declaration")],
    # An exception could not pass through a kernel.
    "c++": ["-std=gnu++17", "-fno-exceptions"],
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


def compile_units(units: Sequence[Unit], compiler: Compiler, folder: str) -> list[str]:
    """Returns the objects' names in `folder`."""
    objects = {f"custom{n}.o": _compiled(unit, compiler, folder) for n, unit in enumerate(units)}
    write_files(folder, objects)
    return list(objects)


def _compiled(unit: Unit, compiler: Compiler, folder: str) -> bytes:
    source = "custom.c" if unit.language == "c" else "custom.cpp"
    write_files(folder, {source: _source(unit).encode()})
    flags = [*_FLAGS, *_OF_LANGUAGE[unit.language], *_machine_flags(unit.target, compiler)]
    # Zig finds C++'s headers only if it is told of their library.
    flags += ["-lc++"] * bool(compiler.zig and unit.language == "c++")
    compiler.run([*flags, "-c", source, "-o", "custom.o"], folder, f"compile {unit.name}")
    return with_names_hidden(compiler.output(folder, "custom.o"), lambda x: x != unit.symbol)


def libraries(units: Sequence[Unit]) -> list[str]:
    return ["-Wl,--as-needed", "-lstdc++"] * any(unit.language == "c++" for unit in units)


def _source(unit: Unit) -> str:
    linkage = 'extern "C" ' * (unit.language == "c++")
    return (
        f'#include <stdbool.h>\n#include <stdint.h>\n#line 1 "source"\n{unit.text}\n\n'
        f'#line 1 "the call from tvmfront"\n'
        f"{linkage}int32_t {unit.symbol}({unit.parameters}) {{ {unit.call}; return 0; }}\n"
    )


def _machine_flags(target: Target, compiler: Compiler) -> list[str]:
    """What it has beyond the baseline, for which the compiler has flags already."""
    if target.arch == "x86_64":
        return [f"-m{feature}" for feature in sorted(target.features - _TOO_NEW)]
    newer = "-mcpu=baseline+v8_2a+dotprod" if compiler.zig else "-march=armv8.2-a+dotprod"
    return [newer] * ("dotprod" in target.features)
