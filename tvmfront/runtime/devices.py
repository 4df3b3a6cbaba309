"""`tv.Device`, and finding the devices that this machine has."""

from __future__ import annotations

import atexit
import collections
import contextlib
import operator
import os
import shutil
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from .._native import Queue, device_count
from ..base import arrays, dtypes, limits
from ..base.errors import (
    BoundsError,
    BuildError,
    CallError,
    DefinitionError,
    DeviceError,
    describe,
    listing,
)
from ..base.target import Target
from . import owners, plugins
from .device_arrays import DeviceArray, Event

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
    # Arrays of the host or of JAX that queued work is using, oldest first.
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
        """A view of another library's dense array, kept in order with that library's work."""
        return self._view_of(value, may_copy=False)

    def _view_of(self, value: Any, may_copy: bool) -> DeviceArray:
        with _explaining(value, f" on {self}"):
            if self.kind not in ("cpu", "cuda"):
                raise CallError("DLPack shares only CPU and CUDA arrays; use device.array")
            index = owners.device_index(value) if arrays.is_on_a_device(value) else None
            if index != (self.index if self.kind == "cuda" else None):
                raise CallError("it is on another device")
            return self._view_here(value, may_copy)

    def _view_here(self, value: Any, may_copy: bool) -> DeviceArray:
        arrays.require_plain_values(value, "it")
        if self.kind == "cuda" and (library := owners.library_of(value, self)):
            return library.borrow(value, may_copy)
        if self.kind == "cuda" and not hasattr(value, "__dlpack__"):
            return owners.by_array_interface(value, self)
        try:
            capsule = value.__dlpack__(stream=self._stream(), max_version=(1, 0))
        except TypeError:  # From before DLPack 1.0.
            capsule = value.__dlpack__(stream=self._stream())
        is_fixed = self.kind == "cuda" and arrays.is_immutable(value)
        view: DeviceArray = self._borrow(capsule, not is_fixed)
        if is_fixed:
            view._source, view._read_only = owners.Kept(self, capsule, may_change=False), True
        elif isinstance(value, DeviceArray):
            view._owner = value._owner
        return view

    def event(self) -> Event:
        """Marks the end of what has been queued so far."""
        if self._guests_are_busy():  # No event of ours can follow the other libraries' streams.
            self._wait()
        return self._mark()

    def synchronize(self) -> None:
        """Waits for everything that has been queued, and raises if one of its checks failed."""
        self._wait()
        if self._kept:
            self._forget_finished_copies()
        self._raise_late_failure()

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

    def _mark(self) -> Event:
        event = Event.__new__(Event)
        event._record(self)
        return event

    def _event_keeping(self, host: object) -> Event:
        event = self._mark()
        self._kept.append((event, host))
        self._forget_finished_copies()
        return event

    def _forget_finished_copies(self) -> None:
        with self._keeping:
            while self._kept and self._kept[0][0]._reached(False):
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


def borrowed(value: object) -> DeviceArray:
    """Another library's GPU array, on the device that it is on. It may be a dense copy."""
    with _explaining(value):
        return device(f"cuda:{owners.device_index(value)}")._view_here(value, may_copy=True)


@contextlib.contextmanager
def _explaining(value: object, where: str = "") -> Iterator[None]:
    try:
        yield
    except (AttributeError, BufferError, CallError, KeyError, RuntimeError, TypeError) as error:
        if isinstance(error, DeviceError) and not isinstance(error, BufferError):
            raise
        raise CallError(f"cannot use {describe(value)}{where}: {error}") from None


def kinds() -> list[str]:
    return list(dict.fromkeys((*BUILT_IN, *plugins.installed())))


def of_kind(kind: str) -> list[Device]:
    with _finding:
        if kind not in _found:
            try:
                found = _discover(kind)
            except DeviceError as error:
                cure = f"; {HOW_TO_INSTALL[kind]}" if kind in HOW_TO_INSTALL else ""
                cure = "" if "fork" in str(error) else cure
                raise DeviceError(f"there is no {kind} device: {error}{cure}") from None
            _found[kind] = _able_to_link(found)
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


def _able_to_link(found: list[Device]) -> list[Device]:
    """On a CPU, PoCL runs `ld` for each kernel, and aborts the process if there is none."""
    able = [x for x in found if not (x.is_software and "pocl" in x.target.features)]
    if len(able) == len(found) or shutil.which("ld"):
        return found
    if not able:
        raise DeviceError(
            "PoCL needs the linker ld, which is not on the path; apt install binutils"
        )
    for index, each in enumerate(able):
        each.index = index
    return able


@atexit.register
def _finish_queued_work() -> None:
    """Copies may be writing to arrays that are about to be freed."""
    for found in _found.values():
        for each in found:
            try:
                if each._was_used():
                    each.synchronize()
            except BoundsError as error:
                warnings.warn(str(error), stacklevel=1)
            except DeviceError:
                pass
