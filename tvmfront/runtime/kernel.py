"""`tv.Kernel`: a compiled program, ready to call."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from .. import system
from .._native import Exported, Library
from ..base.arrays import Array
from ..base.errors import BuildError, Error, LoadError
from ..base.notebook import Section, as_html
from ..base.target import Target
from . import devices

if TYPE_CHECKING:
    from ..profiling.results import Profile


class Loadable(NamedTuple):
    """A shared library, the name of its table of addresses, and the metadata of one kernel."""

    library: bytes
    table: str
    kernel: dict[str, Any]
    build: dict[str, Any]


class Kernel(Library):
    """What `tv.build` and `tv.load` return. Call it as `kernel(*inputs, out=None, **sizes)`.

    It returns its output, or a tuple of them, and may be called from several threads at once.
    """

    def __init__(
        self,
        code: Loadable,
        signature: str,
        place: Target | devices.Device,
        constants: Sequence[Array] = (),
    ) -> None:
        """An exported library holds its own constants."""
        self._name, self._signature = str(code.kernel["name"]), signature
        self._target = devices.resolve(place)
        # From memory, so that nothing done to the cache's files can harm a running kernel.
        try:
            with system.as_file_to_load(code.library) as path:
                super().__init__(
                    path, list(constants), Exported(code.table, code.kernel, code.build)
                )
        except OSError as error:
            raise LoadError(f"cannot load {self._name}: {error}") from None
        if isinstance(place, devices.Device) and place.kind != "cpu":
            self._load_on(place)

    @property
    def name(self) -> str:
        return self._name

    @property
    def target(self) -> Target:
        return self._target

    def source(self) -> str:
        """The generated assembly, CUDA C, OpenCL C or GLSL."""
        if (embedded := self._device_source()) is None:
            raise Error(f"the library of {self._name} does not keep its assembly; use objdump -d")
        return embedded

    def explain(self) -> str:
        """Its groups of stages, which of them share code, and where the time of its build went."""
        raise BuildError(f"{self._name} is only machine code; explain a kernel from tv.build")

    def profile(self, /, *inputs: Any, out: Any = None, **sizes: int) -> Profile:
        """Each stage's time, arithmetic and memory in a call with these arguments."""
        raise BuildError(f"{self._name} is only machine code; profile a kernel from tv.build")

    def export(
        self,
        path: str | os.PathLike[str],
        target: object = None,
        *,
        freestanding: bool = False,
        compiler: str | None = None,
    ) -> str:
        """`tv.export` of this kernel alone. Returns the path of the library's C header."""
        raise self._has_no_program()

    def _has_no_program(self) -> BuildError:
        return BuildError(
            f"{self._name} is only machine code, with no program to export; copy its library, or "
            "export a kernel from tv.build"
        )

    def _find_device(self, used: list[devices.Device]) -> None:
        """At the first call of a kernel that was built for a `Target`, or the first on a device."""
        self._load_on(devices.able_to_run(self._target, used))

    _borrowed = staticmethod(devices.borrowed)

    def __repr__(self) -> str:
        return f"<kernel {self._name}{self._signature}>"

    def _location(self, site: int) -> str:
        """The user's source line for a check of an index, if that is known."""
        return ""

    def _sections(self) -> list[Section]:
        return []

    def _repr_html_(self) -> str:
        loops = self._sections()
        source = Section("Source", self.source, is_open=not loops)
        return as_html(f"{self._name}{self._signature} for {self._target.arch}", [*loops, source])

    def __reduce__(self) -> NoReturn:
        raise Error(
            f"{self._name} is machine code, and cannot be pickled or copied; call tv.build in the "
            "other process, where the disk cache makes it quick, or tv.load"
        )
