"""`tvm.target`: the old target strings."""

from __future__ import annotations

import re
from typing import Any, ClassVar, NamedTuple

import tvmfront as tv

from ..base.errors import BuildError, DeviceError, describe
from .nd import KINDS

__all__ = ["Target", "create", "cuda"]

_TRIPLES = {"x86_64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


class Kind(NamedTuple):
    name: str


class Target:
    """Such as "llvm -mcpu=core-avx2" or "cuda". Of the options, `-mtriple` and `-arch` count."""

    _entered: ClassVar[list[Target]] = []

    def __init__(self, target: str | dict[str, Any] | Target, host: object = None) -> None:
        if isinstance(target, dict):
            options = (f"-{key}={value}" for key, value in target.items() if key != "kind")
            target = " ".join([str(target.get("kind")), *options])
        self._text = str(target).strip()
        name, *words = self._text.split() or [""]
        if not isinstance(target, str | Target) or name not in KINDS:
            raise BuildError(
                f'{describe(target)} is not a target of tvmfront.classic; use "llvm", "cuda", '
                '"opencl" or "vulkan"'
            )
        self.kind, self.host = Kind("llvm" if name == "cpu" else name), host
        self.attrs = dict(word.lstrip("-").partition("=")[::2] for word in words)
        triple = self.attrs.get("mtriple") or self.attrs.get("target")
        if triple and not (triple.partition("-")[0] in _TRIPLES and re.search("linux", triple)):
            raise BuildError(
                f"cannot build for {triple}; use an x86_64 or aarch64 Linux triple, or tv.export, "
                "which also has WebAssembly and Cortex-M"
            )
        self._cpu = _TRIPLES[triple.partition("-")[0]] if triple else tv.Target.host().arch

    @property
    def max_num_threads(self) -> int:
        return self._machine().max_threads

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """The target of the innermost `with`."""
        if not Target._entered and not allow_none:
            raise BuildError('there is no current target; use `with tvm.target.Target("llvm"):`')
        return Target._entered[-1] if Target._entered else None

    def __enter__(self) -> Target:
        Target._entered.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        Target._entered.pop()

    def __repr__(self) -> str:
        return self._text

    def _machine(self) -> tv.Target:
        """This machine's CPU or GPU where it will do, so that what is built can run."""
        kind = KINDS[self.kind.name]
        if kind == "cpu":
            host = tv.Target.host()
            return host if self._cpu == host.arch else tv.Target(arch=self._cpu)
        if kind == "cuda" and "arch" in self.attrs:
            return tv.Target(arch=self.attrs["arch"])
        try:
            return tv.device(kind).target
        except DeviceError:
            return tv.Target(arch="sm_80" if kind == "cuda" else kind)

    def _exported(self) -> tv.Target | str:
        """A CPU library runs on any CPU of its kind."""
        if KINDS[self.kind.name] == "cpu":
            return "x86-64" if self._cpu == "x86_64" else self._cpu
        return self._machine()


create = Target


def cuda(model: str = "unknown", arch: str | None = None) -> Target:
    return Target("cuda" if arch is None else f"cuda -arch={arch}")
