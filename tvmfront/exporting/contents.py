"""What goes into a library: its kernels, each compiled for one target or more."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..ast.signature import Signature
from ..base.target import Target
from ..runtime.custom_code import Unit

if TYPE_CHECKING:
    from ..compiling.compiler import Compiled


class Build(NamedTuple):
    label: str
    code: Compiled


class Member(NamedTuple):
    name: str
    # The name of its C function, which starts those of its others.
    symbol: str
    signature: Signature
    # The best first.
    builds: Sequence[Build]

    @property
    def kind(self) -> str:
        return self.builds[0].code.needs.kind


class Contents(NamedTuple):
    # What the names of the library's own functions start with.
    prefix: str
    # shared, static, wasm or freestanding
    form: str
    # The CPU that all its host code is for.
    machine: Target
    members: Sequence[Member]

    @property
    def gpu(self) -> str | None:
        return next((each.kind for each in self.members if each.kind != "cpu"), None)

    @property
    def units(self) -> list[Unit]:
        builds = (build for member in self.members for build in member.builds)
        return list({x.symbol: x for build in builds for x in build.code.units}.values())

    @property
    def has_threads(self) -> bool:
        return self.form in ("shared", "static")
