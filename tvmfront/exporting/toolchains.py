"""Which C compiler makes a library for a machine, and with which flags."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from ..base.target import Target
from ..runtime import linking
from ..runtime.tools import run_tool

_FPUS = {"cortex-m4": "fpv4-sp-d16", "cortex-m7": "fpv5-sp-d16", "cortex-m33": "fpv5-sp-d16"}
_DEBIAN_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}


class Toolchain(NamedTuple):
    compiler: str
    flags: Sequence[str]
    how_to_install: str

    def run(self, arguments: Sequence[str], folder: str, purpose: str) -> str:
        command = [*self.flags, *arguments]
        return run_tool(self.compiler, command, folder, purpose, self.how_to_install)

    def run_sibling(self, tool: str, arguments: Sequence[str], folder: str) -> None:
        """Runs the `ar` or `objcopy` that goes with the compiler."""
        path = self.run([f"-print-prog-name={tool}"], folder, f"find {tool}").strip()
        run_tool(shlex.quote(path), arguments, folder, "make the library", "install binutils")


def toolchain(machine: Target, compiler: str | None) -> Toolchain:
    arch, flags = machine.arch, list[str]()
    if arch == "wasm32":
        usual, packages = "clang", "clang lld wasi-libc libclang-rt-dev-wasm32"
        flags = ["--target=wasm32-wasi"]
    elif not machine._runs_linux:
        usual, packages = "arm-none-eabi-gcc", "gcc-arm-none-eabi"
        hard = ["-mfloat-abi=hard", f"-mfpu={_FPUS.get(arch)}"]
        flags = [f"-mcpu={arch}", "-mthumb", *(hard if machine.features else ["-mfloat-abi=soft"])]
    else:
        usual = f"{arch}-linux-gnu-gcc"
        packages = f"gcc-{arch.replace('_', '-')}-linux-gnu libc6-dev-{_DEBIAN_NAMES[arch]}-cross"
        # The runtime must run on any CPU, whatever the compiler takes for granted.
        flags = ["-fPIC", "-march=x86-64" if arch == "x86_64" else "-march=armv8-a"]
        if arch == Target.host().arch:
            return Toolchain(compiler or linking.host_compiler(), flags, linking.HOW_TO_GET_CC)
    return Toolchain(compiler or usual, flags, f"apt install {packages}, or name one in compiler=")
