"""`tvm.nd`: devices, and arrays on them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import tvmfront as tv

from ..base import dtypes
from ..base.errors import CallError, DeviceError, describe
from ..runtime.device_arrays import DLPACK_DEVICE_TYPES
from .missing import explaining_missing

__all__ = ["Device", "NDArray", "array", "cpu", "cuda", "device", "empty", "from_dlpack"]

# tvmfront's kind of device for each old name of a device or a target.
KINDS = {"llvm": "cpu", "cpu": "cpu", "cuda": "cuda", "nvptx": "cuda", "gpu": "cuda"}
KINDS |= {"opencl": "opencl", "cl": "opencl", "vulkan": "vulkan"}
_ABSENT = ("rocm", "metal", "webgpu", "hexagon")
_DEVICE_TYPES = DLPACK_DEVICE_TYPES | {"metal": 8, "rocm": 10}


@explaining_missing("Device")
class Device:
    """A device, which need not exist until an array is put on it."""

    def __init__(self, kind: str, device_id: int = 0) -> None:
        self._kind, self.device_id = kind, device_id
        self.device_type = _DEVICE_TYPES.get(kind, 0)

    @functools.cached_property
    def _real(self) -> tv.Device:
        return tv.device(f"{self._kind}:{self.device_id}")

    @property
    def exist(self) -> bool:
        try:
            return self._real is not None
        except DeviceError:
            return False

    @property
    def device_name(self) -> str:
        return self._real.name

    @property
    def max_threads_per_block(self) -> int:
        return self._real.target.max_threads

    @property
    def max_shared_memory_per_block(self) -> int:
        return self._real.target.shared_bytes

    def sync(self) -> None:
        self._real.synchronize()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"{self._kind}({self.device_id})"


def device(dev_type: object, dev_id: int = 0) -> Device:
    """The device for a name, a target, or a DLPack device type."""
    name = next((kind for kind, number in _DEVICE_TYPES.items() if number == dev_type), None)
    name = name or str(dev_type).strip().partition(" ")[0]
    if name not in KINDS and name not in _ABSENT:
        raise DeviceError(f"{describe(dev_type)} is not a device; use cpu, cuda, opencl or vulkan")
    return Device(KINDS.get(name, name), dev_id)


cpu, cuda, opencl, vulkan = (
    functools.partial(device, kind) for kind in ("cpu", "cuda", "opencl", "vulkan")
)


@explaining_missing("NDArray")
class NDArray:
    """An array on a device, from `tvm.nd.array` or `tvm.nd.empty`."""

    def __init__(self, memory: tv.DeviceArray) -> None:
        if not isinstance(memory, tv.DeviceArray):
            raise CallError("make arrays with tvm.nd.array or tvm.nd.empty")
        self._memory = memory

    @property
    def shape(self) -> tuple[int, ...]:
        return self._memory.shape

    @property
    def dtype(self) -> str:
        return self._memory.dtype.name

    @property
    def device(self) -> Device:
        return Device(self._memory.device.kind, self._memory.device.index)

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy on the host."""
        return self._memory.numpy()

    asnumpy, ctx = numpy, device

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise CallError("NumPy can only copy an NDArray; np.from_dlpack gives a view")
        return np.asarray(self.numpy(), dtype)

    def copyfrom(self, source_array: object) -> NDArray:
        """Fills this array, converting to its dtype."""
        self._memory.copy_from(_on_host(source_array).astype(self._memory.dtype)).wait()
        return self

    def copyto(self, target: NDArray | Device) -> NDArray:
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self, target)

    def __setitem__(self, key: object, value: object) -> None:
        if not isinstance(key, slice) or key != slice(None):
            raise CallError("an NDArray is set whole, with a[:] = value")
        self.copyfrom(np.full(self.shape, value) if np.isscalar(value) else value)

    def __dlpack__(self, **options: Any) -> object:
        return self._memory.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._memory.__dlpack_device__()

    def __str__(self) -> str:
        return str(self.numpy())

    def __repr__(self) -> str:
        return f"<tvm.nd.NDArray shape={self.shape}, {self.device}>\n{self.numpy()!r}"


def _on_host(value: object) -> np.ndarray[Any, Any]:
    try:
        host = value.numpy() if isinstance(value, NDArray) else np.asarray(value)
        dtypes.parse(host.dtype)
    except (ValueError, TypeError, tv.DefinitionError):
        raise CallError(f"{describe(value)} is not an array of numbers") from None
    return host


def real_device(given: object) -> tv.Device:
    if not isinstance(given, Device | None):
        raise DeviceError(f"expected a device, such as tvm.cpu(0), not {describe(given)}")
    return (given or cpu())._real


def array(arr: object, device: Device | None = None, *, ctx: Device | None = None) -> NDArray:
    """A copy of `arr`, on the CPU by default."""
    return NDArray(real_device(device or ctx).array(_on_host(arr)))


def empty(
    shape: Sequence[Any],
    dtype: object = "float32",
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> NDArray:
    """An array with unspecified contents."""
    return NDArray(real_device(device or ctx).empty(shape, dtype))


def from_dlpack(dltensor: Any) -> NDArray:
    """A view of another library's CPU or CUDA array."""
    if not hasattr(dltensor, "__dlpack_device__"):
        raise CallError("from_dlpack takes the other library's array itself, not a capsule")
    kind, index = dltensor.__dlpack_device__()
    return NDArray(device(int(kind), index)._real.from_dlpack(dltensor))
