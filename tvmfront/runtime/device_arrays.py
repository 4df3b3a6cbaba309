"""`tv.DeviceArray` and `tv.Event`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .._native import Marker, Memory
from ..base import arrays, dtypes
from ..base.errors import CallError, DeviceError, describe
from . import owners

if TYPE_CHECKING:
    from .devices import Device

DLPACK_DEVICE_TYPES = {"cpu": 1, "cuda": 2, "opencl": 4, "vulkan": 7}
_DLPACK_EXTENSION = 12
_NO_STREAM = -1


class NotShareable(DeviceError, BufferError):
    """DLPack's consumers expect a BufferError."""


class Event(Marker):
    """A point in a device's queue, from `device.event()`."""

    __slots__ = ()

    def __init__(self) -> None:
        raise DeviceError("get events from device.event()")

    @property
    def done(self) -> bool:
        """Whether all that was queued before it has finished."""
        return self._reached(False)

    def wait(self) -> None:
        """Raises if a check has failed in the work that was queued."""
        self._reached(True)
        self._device._raise_late_failure()

    def __reduce__(self) -> NoReturn:
        raise DeviceError("an event is a place in one queue, and cannot be pickled or copied")

    def seconds_since(self, start: Event) -> float:
        """Waits for both events, and returns the device's time from `start` to this one."""
        if not isinstance(start, Event) or start._device is not self._device:
            raise DeviceError(f"expected an event of {self._device}, not {describe(start)}")
        start.wait()
        self.wait()
        return self._since(start)


class DeviceArray(Memory):
    """A dense array in a device's memory, from `device.array`, `device.empty` or a kernel."""

    __slots__ = ()

    def __init__(self) -> None:
        raise DeviceError("make device arrays with device.array or device.empty")

    @property
    def device(self) -> Device:
        return self._device  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtypes.to_numpy(self._dtype)

    @property
    def nbytes(self) -> int:
        return self._bytes

    def numpy(self) -> arrays.Array:
        """Waits for the device, and returns a copy."""
        host = arrays.allocate(self._shape, "the copy", self._dtype)
        if self._owner is not None:  # It may have been made on another stream than the current one.
            self.device._wait()
        self._transfer(host, False)
        self.device.synchronize()
        return host

    def copy_from(self, source: object) -> Event:
        """Queues a copy into this array. Leave `source` unchanged until the event is done."""
        if self._read_only:
            raise CallError("cannot copy into a read-only array")
        if isinstance(source, DeviceArray) and source.device is self.device:
            self._require_like(source, "the source")
            self._copy(source)
            return self.device._mark()
        value = source.numpy() if isinstance(source, DeviceArray) else source
        host = arrays.as_input(value, "the source", self._dtype)
        self._require_like(host, "the source")
        return self._queue_transfer(np.asarray(host, self.dtype, order="C"), True)

    def copy_to(self, destination: object) -> Event:
        """Copies into a dense array on the host, which is valid once the event is done.

        CUDA waits here, unless that is pinned memory. Other devices only queue the copy.
        """
        if isinstance(destination, DeviceArray):
            return destination.copy_from(self)
        host = arrays.as_output(destination, "the copy", self._dtype)
        self._require_like(host, "the destination")
        if not (host.flags.c_contiguous and host.dtype.isnative):
            raise CallError("the destination must be dense, row-major and in native byte order")
        return self._queue_transfer(host, False)

    def _transfer(self, host: arrays.Array, to_device: bool) -> None:
        with self._on_own_queue():
            super()._transfer(host, to_device)

    def _copy(self, source: Any) -> None:
        with self._on_own_queue(), source._on_own_queue():
            super()._copy(source)

    @contextlib.contextmanager
    def _on_own_queue(self) -> Iterator[None]:
        """What the device's queue gets meanwhile takes its turn in the owner's stream."""
        streams = () if self._owner is None else (self._owner.stream(), self.device._stream())
        if streams:
            self.device._order(*streams)
        yield
        if streams:
            self.device._order(*reversed(streams))

    def _queue_transfer(self, host: arrays.Array, to_device: bool) -> Event:
        self._transfer(host, to_device)
        return self.device._event_keeping(host)

    def _require_like(self, other: DeviceArray | arrays.Array, name: str) -> None:
        if (other.shape, other.dtype.name) != (self._shape, self._dtype):
            raise CallError(
                f"{name} must be {self._dtype} of shape {self._shape}, but it is "
                f"{other.dtype.name} of shape {other.shape}"
            )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> arrays.Array:
        if copy is False:
            raise NotShareable(f"an array on {self.device} must be copied; use .numpy()")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_DEVICE_TYPES.get(self.device.kind, _DLPACK_EXTENSION), self.device.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Shares the memory. On CUDA, `stream` is made to wait for what has been queued."""
        if self.device.kind not in ("cpu", "cuda"):
            raise NotShareable(f"DLPack shares CPU and CUDA arrays, not {self}; use .numpy()")
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise NotShareable(f"{self} cannot be shared with another device; use .numpy()")
        versioned = max_version is not None and max_version[0] >= 1
        if self._read_only and not versioned and not copy:
            raise NotShareable("a read-only array needs a consumer of DLPack 1.0")
        if self.device.kind == "cpu" or stream == _NO_STREAM:
            stream = None
        elif stream is None or stream == 0:
            stream = owners.DEFAULT_STREAM
        elif not isinstance(stream, int) or not 0 < stream < 2**63:
            raise NotShareable(f"{describe(stream)} is not a CUDA stream")
        lent, device = self.device.array(self) if copy else self, self.device
        if stream is not None:
            device._order(lent._owner.stream() if lent._owner else device._stream(), stream)
            # Later calls on this array must be in order with the consumer's work too.
            lent._owner = lent._owner or owners.library_using(stream, device)
        return lent._lend(versioned)

    def __repr__(self) -> str:
        return f"<{self._dtype} array of shape {self._shape} on {self.device}>"

    def __reduce__(self) -> NoReturn:
        raise DeviceError(f"{self} cannot be pickled or copied; use .numpy() or device.array")
