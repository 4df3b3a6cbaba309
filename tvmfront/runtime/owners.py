"""Other libraries' CUDA arrays as ours, with the stream and the allocator that go with them.

A call runs on the stream of its first array that has an `Owner`. So an adapter that is handed a
stream and addresses launches there with `kernel(Stream(device, handle).view(...), ..., out=...)`.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from ..base import arrays, dtypes, limits
from ..base.errors import CallError, DeviceError, listing
from . import toolchain

if TYPE_CHECKING:
    from .device_arrays import DeviceArray
    from .devices import Device

# CUDA and DLPack both know the default stream by this number.
DEFAULT_STREAM = 1
_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9


class Owner:
    """A library, on one device. Its memory stays good for what is already on its stream."""

    # Without that, results and intermediates are from the pool, and a call cannot be captured.
    allocates = False

    def __init__(self, device: Device) -> None:
        self.device = device

    def stream(self) -> int:
        """The one that it would use now."""
        raise NotImplementedError

    def allocate(self, shape: tuple[int, ...], dtype: str) -> tuple[object, int]:
        """A dense array of its own, and the address of that. Raises `DeviceError`."""
        raise NotImplementedError

    def copy_back(self, array: DeviceArray) -> None:
        """Brings the `_original` of a dense copy up to date."""
        raise NotImplementedError

    def view(
        self, address: int, shape: tuple[int, ...], dtype: str, source: object = None
    ) -> DeviceArray:
        """A dense array at `address`, which keeps `source` alive."""
        array = _view(self.device, address, shape, dtype)
        array._owner, array._source = self, source
        return array

    def empty(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        source, address = self.allocate(shape, dtype)
        return self.view(address, shape, dtype, source)


class Stream(Owner):
    """One given stream."""

    def __init__(self, device: Device, handle: int) -> None:
        super().__init__(device)
        self._handle = handle or DEFAULT_STREAM

    def stream(self) -> int:
        return self._handle


class _Library(Owner):
    allocates = True

    def __init__(self, device: Device, module: Any) -> None:
        super().__init__(device)
        self._module = module

    def borrow(self, value: Any, may_copy: bool) -> DeviceArray:
        dtype = str(value.dtype).removeprefix("torch.")
        dense = self._dense(value)
        if dense is not value and not may_copy:
            raise CallError("it is not dense and row-major; pass a contiguous copy")
        array = self.view(self._address(dense), tuple(value.shape), dtype, dense)
        if dense is not value:
            steps = zip(self._strides(value), value.shape, strict=True)
            array._original, array._read_only = value, any(n > 1 and not x for x, n in steps)
        return array

    def _dense(self, value: Any) -> Any:
        raise NotImplementedError

    def _address(self, value: Any) -> int:
        raise NotImplementedError

    def _strides(self, value: Any) -> tuple[int, ...]:
        raise NotImplementedError


class _PyTorch(_Library):
    """Not by DLPack, which refuses a tensor that is not on the current device."""

    def stream(self) -> int:
        return self._module.cuda.current_stream(self.device.index).cuda_stream or DEFAULT_STREAM

    def allocate(self, shape: tuple[int, ...], dtype: str) -> tuple[object, int]:
        torch = self._module
        try:
            made = torch.empty(shape, dtype=getattr(torch, dtype), device=str(self.device))
        except RuntimeError as error:
            raise DeviceError(f"PyTorch cannot allocate it: {error}") from None
        return made, made.data_ptr()

    def copy_back(self, array: DeviceArray) -> None:
        array._original.copy_(array._source)

    def _dense(self, value: Any) -> Any:
        if value.requires_grad:
            raise CallError("it requires a gradient; pass .detach(), or use tv.torch_function")
        if value.layout != self._module.strided:
            raise CallError(f"its layout is {value.layout}; pass .to_dense()")
        return value.contiguous()

    def _address(self, value: Any) -> int:
        return int(value.data_ptr())

    def _strides(self, value: Any) -> tuple[int, ...]:
        return tuple(value.stride())


class _CuPy(_Library):
    def stream(self) -> int:
        with self._module.cuda.Device(self.device.index):
            return self._module.cuda.get_current_stream().ptr or DEFAULT_STREAM

    def allocate(self, shape: tuple[int, ...], dtype: str) -> tuple[object, int]:
        try:
            with self._module.cuda.Device(self.device.index):
                made = self._module.empty(shape, dtypes.to_numpy(dtype))
        except (MemoryError, ValueError) as error:
            raise DeviceError(f"CuPy cannot allocate it: {error}") from None
        return made, made.data.ptr

    def copy_back(self, array: DeviceArray) -> None:
        with self._module.cuda.Device(self.device.index):
            array._original[...] = array._source

    def _dense(self, value: Any) -> Any:
        if value.flags.c_contiguous:
            return value
        with self._module.cuda.Device(self.device.index):
            return self._module.ascontiguousarray(value)

    def _address(self, value: Any) -> int:
        return int(value.data.ptr)

    def _strides(self, value: Any) -> tuple[int, ...]:
        return tuple(value.strides)


_LIBRARIES = {"torch": (_PyTorch, "Tensor"), "cupy": (_CuPy, "ndarray")}


@functools.cache
def _library(name: str, module: Any, device: Device) -> _Library:
    return _LIBRARIES[name][0](device, module)


def library_of(value: object, device: Device) -> _Library | None:
    for name, (_, array_type) in _LIBRARIES.items():
        if (module := sys.modules.get(name)) and isinstance(value, getattr(module, array_type)):
            return _library(name, module, device)
    return None


def library_using(stream: int, device: Device) -> Owner | None:
    """The one whose current stream that is."""
    for name in _LIBRARIES:
        module = sys.modules.get(name)
        if module and (name != "torch" or module.cuda.is_initialized()):
            if (library := _library(name, module, device)).stream() == stream:
                return library
    return None


class Kept:
    """Holds another library's memory for the work that the device's own queue has been given."""

    def __init__(self, device: Device, held: object, may_change: bool) -> None:
        self._device, self._held, self._may_change = device, held, may_change

    def __del__(self) -> None:
        with contextlib.suppress(DeviceError):
            if self._may_change:
                self._device._wait()
            else:
                self._device._event_keeping(self._held)


def device_index(value: Any) -> int:
    """Of an array that is not in the CPU's memory."""
    if hasattr(value, "__dlpack_device__"):
        kind, index = value.__dlpack_device__()
        if kind == arrays.DLPACK_ROCM:
            raise CallError(
                "it is a ROCm array, and tvmfront reaches AMD's GPUs only through OpenCL and "
                "Vulkan; copy it to the CPU first"
            )
        if kind not in (arrays.DLPACK_CUDA, arrays.DLPACK_CUDA_MANAGED):
            raise CallError(
                f"it is on a device of DLPack type {int(kind)}, and only CPU and CUDA arrays can "
                "be shared; copy it to the CPU first"
            )
        # DLPack gives managed memory no device, but CuPy runs its work on one.
        return int(getattr(getattr(value, "device", None), "id", 0) if kind > 2 else index)
    ordinal, driver = ctypes.c_int(), toolchain.libcuda()
    address = ctypes.c_uint64(value.__cuda_array_interface__["data"][0])
    if address.value and driver and not driver.cuInit(0):
        which = _POINTER_ATTRIBUTE_DEVICE_ORDINAL
        if driver.cuPointerGetAttribute(ctypes.byref(ordinal), which, address):
            raise CallError("its __cuda_array_interface__ gives an address that is on no GPU")
    return ordinal.value


def by_array_interface(value: Any, device: Device) -> DeviceArray:
    interface = value.__cuda_array_interface__
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if interface.get("mask") is not None or not dtype.isnative:
        raise CallError("it has a mask, or its bytes are swapped")
    steps = zip(interface.get("strides") or (), shape, strict=False)
    for dim, (stride, extent) in enumerate(steps if all(shape) else ()):
        if extent > 1 and stride != math.prod(shape[dim + 1 :]) * dtype.itemsize:
            raise CallError("it is not dense and row-major; pass a contiguous copy")
    address, read_only = interface["data"]
    # Before version 3 it named no stream, and libraries used the default one.
    if stream := interface.get("stream") if interface["version"] >= 3 else DEFAULT_STREAM:
        array = Stream(device, stream).view(address, shape, dtype.name, value)
    else:
        array = _view(device, address, shape, dtype.name)
        array._source = Kept(device, value, may_change=True)
    array._read_only = bool(read_only)
    return array


def _view(device: Device, address: int, shape: tuple[int, ...], dtype: str) -> DeviceArray:
    if dtype not in dtypes.NAMES:
        raise CallError(f"its dtype is none of {listing(dtypes.NAMES)}")
    if len(shape) > limits.MAX_RANK:
        raise CallError(f"it has more than {limits.MAX_RANK} dimensions")
    if 0 in shape:  # Its address may be null, and kernels may read element 0 of anything.
        address = _one_element(device)._address
    elif not address:
        raise CallError("it has no memory of its own")
    elif address % dtypes.itemsize(dtype):
        raise CallError("it is not aligned for its dtype; pass a copy")
    return device._at(address, shape, dtype)  # type: ignore[no-any-return]


@functools.cache
def _one_element(device: Device) -> DeviceArray:
    return device.empty(1, "int64")
