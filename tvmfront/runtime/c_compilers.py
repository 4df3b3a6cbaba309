"""Which C compiler makes code for a machine, and with which flags.

One that the user names comes first, then the machine's usual one, then Zig's, from the extra.
"""

from __future__ import annotations

import importlib.util
import os
import pathlib
import shlex
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from ..base.errors import BuildError
from ..base.target import Target
from .tools import run_tool

EXTRA = "pip install 'tvmfront[compiler]'"
_FPUS = {"cortex-m4": "fpv4-sp-d16", "cortex-m7": "fpv5-sp-d16", "cortex-m33": "fpv5-sp-d16"}
_DEBIAN_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}
# The oldest that TVM's wheel supports.
_GLIBC = "2.27"


class Compiler(NamedTuple):
    command: str
    flags: Sequence[str]
    how_to_install: str
    # The path of `zig`, if it is that.
    zig: str = ""

    def run(self, arguments: Sequence[str], folder: str, purpose: str) -> str:
        command = [*self.flags, *arguments]
        return run_tool(self.command, command, folder, purpose, self.how_to_install)

    def run_sibling(self, tool: str, arguments: Sequence[str], folder: str) -> None:
        """Runs the `ar` or `objcopy` that goes with the compiler."""
        command = [self.zig, tool]
        if not self.zig:
            command = [self.run([f"-print-prog-name={tool}"], folder, f"find {tool}").strip()]
        run_tool(shlex.join(command), arguments, folder, "make the library", "install binutils")

    def output(self, folder: str, name: str) -> bytes:
        try:
            return pathlib.Path(folder, name).read_bytes()
        except FileNotFoundError:
            raise BuildError(f"{self.command} wrote nothing; is it a C compiler?") from None

    def exists(self) -> bool:
        return bool(self.zig or os.environ.get("CC") or shutil.which(self.command))


def for_this_cpu() -> Compiler:
    return for_machine(Target.host(), None)


def for_machine(machine: Target, named: str | None) -> Compiler:
    arch = machine.arch
    if arch.startswith("cortex-m"):
        hard = ["-mfloat-abi=hard", f"-mfpu={_FPUS.get(arch)}"]
        flags = [f"-mcpu={arch}", "-mthumb", *(hard if machine.features else ["-mfloat-abi=soft"])]
        cure = "apt install gcc-arm-none-eabi, or name one in compiler="
        return Compiler(named or "arm-none-eabi-gcc", flags, cure)
    if arch == "wasm32":
        usual, flags = "clang", ["--target=wasm32-wasi"]
        zig_flags = flags
        cure = f'{EXTRA} and pass compiler="zig", or apt install clang lld wasi-libc '
        cure += "libclang-rt-dev-wasm32"
    else:
        # The runtime must run on any CPU, whatever the compiler takes for granted.
        flags = ["-fPIC", "-march=x86-64" if arch == "x86_64" else "-march=armv8-a"]
        zig_flags = ["-fPIC", f"--target={arch}-linux-gnu.{_GLIBC}", "-mcpu=baseline"]
        usual = f"{arch}-linux-gnu-gcc"
        cure = f"{EXTRA}, or apt install gcc-{arch.replace('_', '-')}-linux-gnu "
        cure += f"libc6-dev-{_DEBIAN_NAMES[arch]}-cross, or name one in compiler="
        if arch == Target.host().arch:
            usual, named = "cc", named or os.environ.get("CC")
            cure = f"{EXTRA}, or install gcc or clang, or name one in CC"
    if (named == "zig" or not (named or shutil.which(usual))) and (zig := _zig()):
        return Compiler(shlex.join([zig, "cc"]), zig_flags, cure, zig)
    if named == "zig":
        raise BuildError(f"Zig's C compiler is not installed; {EXTRA}")
    return Compiler(named or usual, flags, cure)


def _zig() -> str | None:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        return None
    return os.path.join(os.path.dirname(package.origin), "zig")
