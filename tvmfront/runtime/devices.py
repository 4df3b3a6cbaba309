"""`tv.Device`, and finding the devices that this machine has."""

from __future__ import annotations

import atexit
import collections
import contextlib
import operator
import os
import threading
from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from .._native import Queue, device_count
from ..base import arrays, dtypes, limits
from ..base.errors import BuildError, CallError, DefinitionError, DeviceError, describe, listing
from ..base.target import Target
from . import plugins
from .device_arrays import DLPACK_DEVICE_TYPES, DeviceArray, Event

TargetLike: TypeAlias = "str | Target | Device"

BUILT_IN = ("cpu", "cuda", "opencl", "vulkan")
HOW_TO_INSTALL = {
    "cuda": "install NVIDIA's driver",
    "opencl": "install your GPU's OpenCL driver, or to run on the CPU: apt install pocl-opencl-icd",
    "vulkan": "install your GPU's Vulkan driver, or for Mesa's: apt install mesa-vulkan-drivers",
}

_found: dict[str, list[Device]] = {}
_finding = threading.RLock()
os.register_at_fork(after_in_child=_finding._at_fork_reinit)  # type: ignore[attr-defined]


class Device(Queue):
    """A target, and a queue that runs its kernels and copies in order. Get one from `tv.device`."""

    kind: str
    index: int
    name: str
    target: Target
    memory_bytes: int
    # Whether a CPU is standing in for a GPU.
    is_software: bool
    # The host's arrays that queued copies are using, oldest first.
    _kept: collections.deque[tuple[Event, object]]
    _keeping: threading.RLock

    def __init__(self) -> None:
        raise DeviceError('get devices from tv.device("opencl") or tv.devices()')

    def empty(self, shape: int | Sequence[int], dtype: object = "float32") -> DeviceArray:
        """An array with unspecified contents."""
        try:
            name = dtypes.parse(dtype)
            given = shape if isinstance(shape, Sequence) else (shape,)
            extents = tuple(map(operator.index, given))
        except DefinitionError as error:
            raise DeviceError(str(error)) from None
        except TypeError:
            extents = (-1,)
        if len(extents) > limits.MAX_RANK or not all(0 <= n <= limits.MAX_SIZE for n in extents):
            raise CallError(
                f"a shape is up to {limits.MAX_RANK} integers from 0 to 2**48, not "
                + describe(shape)
            )
        return self._empty(extents, name)  # type: ignore[no-any-return]

    def array(self, value: object) -> DeviceArray:
        """A copy of an array. `value` may be changed as soon as this returns."""
        source = value if isinstance(value, DeviceArray) else arrays.as_array(value, "the array")
        made = self.empty(source.shape, source.dtype.name)
        if isinstance(source, DeviceArray) and source.device is self:
            made._copy(source)
        else:
            made._transfer(host := np.asarray(source, made.dtype, order="C"), True)
            self.synchronize()
            del host
        return made

    def from_dlpack(self, value: Any) -> DeviceArray:
        """A view of another library's dense array, ordered after the work queued on its stream."""
        ours = DLPACK_DEVICE_TYPES.get(self.kind), self.index
        try:
            if self.kind not in ("cpu", "cuda"):
                raise CallError("DLPack shares only CPU and CUDA arrays; use device.array")
            if tuple(value.__dlpack_device__()) != ours:
                raise CallError("it is on another device")
            arrays.require_plain_values(value, "it")
            try:
                capsule = value.__dlpack__(stream=self._stream(), max_version=(1, 0))
            except TypeError:  # From before DLPack 1.0.
                capsule = value.__dlpack__(stream=self._stream())
            return self._borrow(capsule)  # type: ignore[no-any-return]
        except (AttributeError, BufferError, CallError, RuntimeError, TypeError) as error:
            raise CallError(f"cannot use {describe(value)} on {self}: {error}") from None

    def event(self) -> Event:
        """Marks the end of what has been queued so far."""
        event = Event.__new__(Event)
        event._record(self)
        return event

    def synchronize(self) -> None:
        """Waits for everything that has been queued."""
        self._flush(True)
        if self._kept:
            self._forget_finished_copies()

    @property
    def used_bytes(self) -> int:
        return self._memory(False)[0]

    @property
    def pooled_bytes(self) -> int:
        """Memory that was freed, and is kept for the next arrays."""
        return self._memory(False)[1]

    def empty_pool(self) -> None:
        """Gives pooled memory back to the driver."""
        self._memory(True)

    def _event_keeping(self, host: object) -> Event:
        event = self.event()
        self._kept.append((event, host))
        self._forget_finished_copies()
        return event

    def _forget_finished_copies(self) -> None:
        with self._keeping:
            while self._kept and self._kept[0][0].done:
                self._kept.popleft()

    def __str__(self) -> str:
        return f"{self.kind}:{self.index}"

    def __repr__(self) -> str:
        return f"<device {self}, {self.name}>"

    def __reduce__(self) -> NoReturn:
        raise DeviceError(f'a device cannot be pickled or copied; use tv.device("{self}")')


def devices() -> list[Device]:
    """Every device that works here, the CPU first."""
    found = []
    for kind in kinds():
        with contextlib.suppress(DeviceError):
            found += of_kind(kind)
    return found


def device(name: str | Device = "cpu") -> Device:
    """The device with a name such as "cuda" or "opencl:1". The most capable of a kind is 0."""
    if isinstance(name, Device):
        return name
    kind, colon, number = name.partition(":") if isinstance(name, str) else ("", "", "")
    numbered = number.isascii() and number.isdigit() and len(number) < 9
    if not _is_kind(kind) or (colon and not numbered):
        raise DeviceError(f"{describe(name)} is not a device; use one of {listing(kinds())}")
    found = of_kind(kind)
    if int(number or 0) >= len(found):
        raise DeviceError(f"there is no {name}; this machine has {listing(found)}")
    return found[int(number or 0)]


def kinds() -> list[str]:
    return list(dict.fromkeys((*BUILT_IN, *plugins.installed())))


def of_kind(kind: str) -> list[Device]:
    with _finding:
        if kind not in _found:
            try:
                _found[kind] = _discover(kind)
            except DeviceError as error:
                cure = f"; {HOW_TO_INSTALL[kind]}" if kind in HOW_TO_INSTALL else ""
                cure = "" if "fork" in str(error) else cure
                raise DeviceError(f"there is no {kind} device: {error}{cure}") from None
        return _found[kind]


def resolve(target: object) -> Target:
    """The `Target` that a `target=` argument names."""
    chosen = place(target)
    return chosen.target if isinstance(chosen, Device) else chosen


def place(target: object) -> Target | Device:
    if isinstance(target, Target | Device):
        return target
    if isinstance(target, str) and target == "cpu":
        return Target.host()
    if isinstance(target, str) and _is_kind(target.partition(":")[0]):
        return device(target)
    names = ", ".join(f'"{kind}"' for kind in kinds())
    raise BuildError(f"{describe(target)} is not a target; use {names}, a tv.Target or a device")


def able_to_run(target: Target, preferred: Sequence[Device]) -> Device:
    """A device for a kernel that was built for a `Target`."""
    candidates = [each for each in preferred if each.kind == target.kind] or of_kind(target.kind)
    for each in candidates:
        if not each.target._lacks(target):
            return each
    lacks = listing(candidates[0].target._lacks(target))
    raise DeviceError(
        f"{candidates[0]} cannot run code for that target: it lacks {lacks}. Build with "
        f'target="{candidates[0]}"'
    )


def _is_kind(kind: str) -> bool:
    return kind in BUILT_IN or kind in _found or kind in plugins.installed()


def _discover(kind: str) -> list[Device]:
    drivers = [] if kind in BUILT_IN else plugins.drivers(plugins.installed()[kind])
    found = [Device.__new__(Device) for _ in drivers or range(device_count(kind))]
    for index, each in enumerate(found):
        each.kind, each.index = kind, index
        each._kept, each._keeping = collections.deque(), threading.RLock()
        if drivers:
            driver, each.is_software = drivers[index], False
            each._open_plugin(driver, driver.name, driver.memory_bytes, DeviceArray)
            each.name, each.memory_bytes = driver.name, driver.memory_bytes
            each.target = driver.target
        else:
            info = each._open(kind, index, DeviceArray)
            each.name, each.memory_bytes = info["name"], info["memory_bytes"]
            each.is_software = info["is_software"]
            each.target = Target.host() if kind == "cpu" else Target(**info["target"])
    return found


@atexit.register
def _finish_queued_work() -> None:
    """Copies may be writing to arrays that are about to be freed."""
    for found in _found.values():
        for each in found:
            with contextlib.suppress(DeviceError):
                if each._was_used():
                    each.synchronize()
