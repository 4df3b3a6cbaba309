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

from .. import system
from ..base.errors import BuildError
from ..base.target import Target
from .tools import run_tool, write_files

EXTRA = "pip install 'ziglang>=0.17,<0.18'"
_FPUS = {"cortex-m4": "fpv4-sp-d16", "cortex-m7": "fpv5-sp-d16", "cortex-m33": "fpv5-sp-d16"}
_DEBIAN_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}
# The oldest that the wheels support.
_GLIBC = "2.28"
# Zig leaves these out of a shared library, whose handlers for fork and exit would then outlive it.
_FINALIZER = b"""
__attribute__((visibility("hidden"))) void *__dso_handle = &__dso_handle;
void __cxa_finalize(void *);
__attribute__((destructor)) static void finalize(void) { __cxa_finalize(__dso_handle); }
typedef void handler(void);
int __register_atfork(handler *, handler *, handler *, void *);
__attribute__((visibility("hidden"))) int pthread_atfork(handler *a, handler *b, handler *c) {
    return __register_atfork(a, b, c, __dso_handle);
}
"""


class Compiler(NamedTuple):
    command: str
    flags: Sequence[str]
    how_to_install: str
    # The path of `zig`, if it is that.
    zig: str = ""

    def run(self, arguments: Sequence[str], folder: str, purpose: str) -> str:
        command = [*self.flags, *arguments]
        return run_tool(self.command, command, folder, purpose, self.how_to_install)

    def link_shared(self, arguments: Sequence[str], folder: str, name: str) -> None:
        """Writes the file `result`."""
        if self.zig:
            write_files(folder, {"finalizer.c": _FINALIZER})
            self.run(["-O2", "-c", "finalizer.c"], folder, f"link {name}")
            arguments = ["finalizer.o", *arguments]
        self.run([*system.SHARED_LIBRARY_FLAGS, "-o", "result", *arguments], folder, f"link {name}")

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
    if not machine._runs_linux:
        return _for_no_system(machine, named)
    usual = f"{arch}-linux-gnu-gcc"
    packages = f"gcc-{arch.replace('_', '-')}-linux-gnu libc6-dev-{_DEBIAN_NAMES[arch]}-cross"
    cure = f"{EXTRA}, or apt install {packages}, or name one in compiler="
    if arch == Target.host().arch:
        usual, named = "cc", named or os.environ.get("CC")
        cure = f"{EXTRA}, or install gcc or clang, or name one in CC"
    # The runtime must run on any CPU, whatever the compiler takes for granted.
    if (named == "zig" or not (named or shutil.which(usual))) and (zig := _zig()):
        flags = ["-fPIC", f"--target={arch}-linux-gnu.{_GLIBC}", "-mcpu=baseline"]
        return Compiler(shlex.join([zig, "cc"]), flags, cure, zig)
    if named == "zig":
        raise BuildError(f"Zig's C compiler is not installed; {EXTRA}")
    baseline = "-march=x86-64" if arch == "x86_64" else "-march=armv8-a"
    return Compiler(named or usual, ["-fPIC", baseline], cure)


def _for_no_system(machine: Target, named: str | None) -> Compiler:
    arch = machine.arch
    if arch == "wasm32":
        usual, packages = "clang", "clang lld wasi-libc libclang-rt-dev-wasm32"
        flags = ["--target=wasm32-wasi"]
    else:
        usual, packages = "arm-none-eabi-gcc", "gcc-arm-none-eabi"
        hard = ["-mfloat-abi=hard", f"-mfpu={_FPUS.get(arch)}"]
        flags = [f"-mcpu={arch}", "-mthumb", *(hard if machine.features else ["-mfloat-abi=soft"])]
    if named == "zig":
        raise BuildError(f"tvmfront uses Zig only for Linux; for {arch}, apt install {packages}")
    return Compiler(named or usual, flags, f"apt install {packages}, or name one in compiler=")


def _zig() -> str | None:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        return None
    return os.path.join(os.path.dirname(package.origin), "zig")
