"""`tv.Kernel`: a compiled program, ready to call."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from .._native import Exported, Library
from ..base.errors import BuildError, Error, LoadError
from ..base.notebook import Section, as_html
from ..base.target import Target
from . import devices
from .device_arrays import DeviceArray

if TYPE_CHECKING:
    from ..profiling.results import Profile
    from ..scheduling.variants import Recipe

_loads = itertools.count(1)


class Kernel(Library):
    """What `tv.build` and `tv.load` return. Call it as `kernel(*inputs, out=None, **sizes)`.

    It returns its output, or a tuple of them, and may be called from several threads at once.
    """

    _profile: Callable[..., Profile] | None = None

    def __init__(
        self,
        library: bytes,
        name: str,
        signature: str,
        locations: tuple[str, ...],
        source: Callable[[], str],
        place: Target | devices.Device,
        recipe: Recipe | None = None,
        export: Callable[..., str] | None = None,
        exported: Exported | None = None,
    ) -> None:
        """`export` is `tv.export`, which needs the compiler. `exported` is from `tv.load`."""
        self._recipe, self._export = recipe, export
        self._name, self._signature, self._source = name, signature, source
        self._target = devices.resolve(place)
        # From memory, so that nothing done to the cache's files can harm a running kernel.
        try:
            with open(os.memfd_create("tvmfront-kernel"), "wb") as file:
                file.write(library)
                file.flush()
                with _passing_path(file.fileno()) as path:
                    super().__init__(path, locations, exported)
        except OSError as error:
            raise LoadError(f"cannot load {name}: {error}") from None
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
        embedded = self._device_source()
        return self._source() if embedded is None else embedded

    def profile(self, /, *inputs: Any, out: Any = None, **sizes: int) -> Profile:
        """Each stage's time, arithmetic and memory in a call with these arguments."""
        if self._profile is None:
            raise BuildError(f"{self._name} is only machine code; profile a kernel from tv.build")
        return self._profile(inputs, out, sizes)

    def export(
        self,
        path: str | os.PathLike[str],
        target: object = None,
        *,
        freestanding: bool = False,
        compiler: str | None = None,
    ) -> str:
        """`tv.export` of this kernel alone. Returns the path of the library's C header."""
        if self._export is None:
            raise self._has_no_program()
        return self._export(self, path, target, freestanding=freestanding, compiler=compiler)

    def _has_no_program(self) -> BuildError:
        return BuildError(
            f"{self._name} is only machine code, with no program to export; copy its library, or "
            "export a kernel from tv.build"
        )

    def _find_device(self, arguments: list[object]) -> None:
        """At the first call of a kernel that was built for a `Target`."""
        given = [x for each in arguments for x in (each if type(each) is tuple else [each])]
        used = [each.device for each in given if isinstance(each, DeviceArray)]
        self._load_on(devices.able_to_run(self._target, used))

    def __repr__(self) -> str:
        return f"<kernel {self._name}{self._signature}>"

    def _repr_html_(self) -> str:
        variants = self._recipe.variants if self._recipe else ()
        loops = [
            Section(
                f"Loops, {n} of {len(variants)}" if len(variants) > 1 else "Loops",
                functools.partial(variant.schedule.to_text, self._target),
                is_open=n == 1,
            )
            for n, variant in enumerate(variants, 1)
        ]
        source = Section("Source", self.source, is_open=not loops)
        return as_html(f"{self._name}{self._signature} for {self._target.arch}", [*loops, source])

    def __reduce__(self) -> NoReturn:
        raise Error(
            f"{self._name} is machine code, and cannot be pickled or copied; call tv.build in the "
            "other process, where the disk cache makes it quick, or tv.load"
        )


@contextlib.contextmanager
def _passing_path(descriptor: int) -> Iterator[str]:
    """A new path to the open file: for one it knows, `dlopen` returns old code.

    Debuggers and TVM's traces later open each library by its path, so it must then lead nowhere,
    and not to whichever file has the descriptor's number by then.
    """
    detour = "".join("./" if bit == "1" else "/" for bit in f"{next(_loads):b}")
    folder = os.open("/proc/self/fd", os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/../fd/{detour}{descriptor}"
    finally:
        os.close(folder)
