"""`tv.Driver`: how another package adds a device."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any

from ..base.errors import DeviceError, describe
from ..base.target import Target

ENTRY_POINTS = "tvmfront.devices"


class Driver(abc.ABC):
    """The runtime of one device. Its methods are called by one thread at a time.

    The work they queue must run in order. Memory and modules are any objects, and are dropped when
    they are no longer needed.
    """

    name: str
    # Its arch chooses the language of the source: OpenCL C, GLSL or CUDA C.
    target: Target
    memory_bytes: int

    @abc.abstractmethod
    def allocate(self, size: int) -> Any:
        """Memory for `size` bytes."""

    @abc.abstractmethod
    def write(self, memory: Any, data: memoryview) -> None:
        """Copies `data` to the start of `memory`. `data` is valid only during the call."""

    @abc.abstractmethod
    def read(self, memory: Any, data: memoryview) -> None:
        """Fills `data` from the start of `memory`, after all queued work, before it returns."""

    def copy(self, destination: Any, source: Any, size: int) -> None:
        data = memoryview(bytearray(size))
        self.read(source, data)
        self.write(destination, data)

    @abc.abstractmethod
    def load(self, source: str) -> Any:
        """Compiles what `kernel.source()` returns into a module."""

    @abc.abstractmethod
    def launch(
        self,
        module: Any,
        function: str,
        blocks: tuple[int, int, int],
        threads: tuple[int, int, int],
        buffers: Sequence[Any],
        words: Sequence[int],
    ) -> None:
        """Queues a function, whose arguments are `buffers` and then the 64-bit `words`."""

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Waits for all queued work."""


def installed() -> dict[str, Callable[[], Any]]:
    """For each plug-in's kind of device, what loads its entry point."""
    from importlib import metadata  # Slow to import.

    return {entry.name: entry.load for entry in metadata.entry_points(group=ENTRY_POINTS)}


def drivers(load: Callable[[], Any]) -> list[Driver]:
    try:
        found = list(load()())
    except Exception as error:
        raise DeviceError(f"its plug-in raised {type(error).__name__}: {error}") from None
    for driver in found:
        target, size = getattr(driver, "target", None), getattr(driver, "memory_bytes", None)
        if not (
            isinstance(driver, Driver)
            and isinstance(getattr(driver, "name", None), str)
            and (isinstance(target, Target) and target.kind != "cpu")
            and (isinstance(size, int) and 0 < size < 2**62)
        ):
            raise DeviceError(
                f"its plug-in returned {describe(driver)}, which is not a tv.Driver with a name, "
                "a GPU target and memory_bytes"
            )
    if not found:
        raise DeviceError("its plug-in finds no device")
    return found
