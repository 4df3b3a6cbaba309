"""CUDA arrays pass to and from other libraries with no copy, in the order of both streams."""

import ctypes
import gc
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import fake_cuda
import numpy as np
import pytest
from support import N, device_named, vector

import tvmfront as tv

DELETER = ctypes.CFUNCTYPE(None, c_void_p)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Managed(ctypes.Structure):
    _fields_ = (
        *[("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)],
        *[("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)],
        *[("shape", ctypes.POINTER(c_int64)), ("strides", ctypes.POINTER(c_int64))],
        *[("byte_offset", c_uint64), ("manager", c_void_p), ("deleter", DELETER)],
    )


def cu(name, *args):
    assert getattr(fake_cuda.driver(), f"cu{name}")(*args) == 0, name


@pytest.fixture
def stream():
    """Another library's stream, on the primary context."""
    device_named("cuda")
    context, made = c_void_p(), c_void_p()
    cu("DevicePrimaryCtxRetain", byref(context), 0)
    cu("CtxPushCurrent_v2", context)
    cu("StreamCreate", byref(made), 1)
    yield made
    cu("StreamSynchronize", made)
    cu("CtxPopCurrent_v2", byref(context))


class Foreign:
    """A float32 vector whose contents are still on their way."""

    def __init__(self, values, stream, stride=1):
        self.values, self.stream, self.address, self.loans = values, stream, c_void_p(), 0
        cu("MemAlloc_v2", byref(self.address), c_size_t(values.nbytes))
        host = c_void_p(values.ctypes.data)
        cu("MemcpyHtoDAsync_v2", self.address, host, c_size_t(values.nbytes), stream)
        shape, strides = (c_int64 * 1)(values.size // stride), (c_int64 * 1)(stride)
        deleter = DELETER(lambda _: setattr(self, "loans", self.loans - 1))
        self.managed = Managed(self.address, 2, 0, 1, 2, 32, 1, shape, strides, 0, None, deleter)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        event = c_void_p()
        cu("EventCreate", byref(event), 0)
        cu("EventRecord", event, self.stream)
        cu("StreamWaitEvent", c_void_p(stream), event, 0)
        self.loans += 1
        return new_capsule(ctypes.addressof(self.managed), b"dltensor", None)

    def read(self):
        return read(self.address, self.values.size, self.stream)


def read(address, count, stream):
    host = np.zeros(count, np.float32)
    cu("MemcpyDtoHAsync_v2", c_void_p(host.ctypes.data), address, c_size_t(host.nbytes), stream)
    cu("StreamSynchronize", stream)
    return host.tolist()


@pytest.fixture
def doubled():
    X = vector(name="X")
    return tv.build(tv.compute((N,), lambda i: X[i] * 2), [X], device_named("cuda"))


def test_we_wait_for_the_producer(stream, doubled):
    theirs = Foreign(np.float32([1, 2, 3]), stream)
    view = tv.device("cuda").from_dlpack(theirs)
    assert doubled(view).numpy().tolist() == [2, 4, 6] and theirs.loans == 1
    del view
    assert theirs.loans == 0


def test_foreign_arrays_as_arguments(stream, doubled):
    given, out = (Foreign(np.float32(x), stream) for x in ([1, 2, 3], [0, 0, 0]))
    assert doubled(given).numpy().tolist() == [2, 4, 6]
    assert doubled(given, out=out) is out
    assert out.read() == [2, 4, 6] and given.loans == out.loans == 0
    with pytest.raises(tv.CallError, match="for X, .*not dense and row-major"):
        doubled(Foreign(np.float32([1, 2, 3, 4]), stream, stride=2))


class ByInterface:
    """As Numba's arrays are. Converting it on the host would be a silent copy."""

    def __init__(self, foreign, **changes):
        self.foreign = foreign
        self.__cuda_array_interface__ = {
            "shape": foreign.values.shape,
            "typestr": "<f4",
            "data": (foreign.address.value, False),
            "stream": foreign.stream.value,
            "version": 3,
        } | changes

    def __array__(self, *_, **__):
        raise AssertionError("it was copied to the host")


def test_arrays_with_only_the_cuda_array_interface(stream, doubled):
    given, out = (Foreign(np.float32(x), stream) for x in ([1, 2], [0, 0]))
    doubled(ByInterface(given), out=ByInterface(out))
    assert out.read() == [2, 4]
    doubled(ByInterface(out, stream=None), out=ByInterface(given, stream=None))
    assert given.read() == [4, 8]
    assert tv.jit(lambda x: x + 1)(ByInterface(given)).numpy().tolist() == [5, 9]
    for changes, message in (
        ({"strides": (8,)}, "not dense"),
        ({"data": (64, False)}, "on no GPU"),
        ({"data": (out.address.value, True)}, "read-only"),
    ):
        with pytest.raises(tv.CallError, match=message):
            doubled(ByInterface(given), out=ByInterface(out, **changes))
    with pytest.raises(tv.CallError, match="not in the CPU's memory"):
        tv.build((X := vector()) + 1, [X])(ByInterface(given))


def test_managed_memory_is_taken_and_rocm_is_named(stream, doubled):
    theirs = Foreign(np.float32([1, 2]), stream)
    theirs.managed.device_type, theirs.__dlpack_device__ = 13, lambda: (13, 0)
    assert doubled(theirs).numpy().tolist() == [2, 4]
    theirs.__dlpack_device__ = lambda: (10, 0)
    for function in doubled, tv.jit(lambda x: x + 1):
        with pytest.raises(tv.CallError, match="it is a ROCm array"):
            function(theirs)


def test_an_array_of_jax_is_neither_written_nor_waited_for(stream, doubled):
    theirs = Foreign(np.float32([1, 2]), stream)
    theirs.aval = "as every array of JAX's has"
    result = doubled(theirs)
    assert fake_cuda.HAS_REAL_GPU or not tv.device("cuda")._kept[-1][0].done
    assert result.numpy().tolist() == [2, 4] and not tv.device("cuda")._kept
    with pytest.raises(tv.CallError, match="read-only"):
        doubled(result, out=theirs)


@pytest.mark.parametrize("default_stream", [False, True])
def test_the_consumer_waits_for_us(stream, doubled, default_stream):
    cuda = tv.device("cuda")
    ours = doubled(cuda.array(np.float32([1, 2, 3])))
    assert ours.__dlpack_device__() == (2, 0)
    capsule = ours.__dlpack__(stream=None if default_stream else stream.value)
    gc.collect()
    used = cuda.used_bytes
    del ours
    tensor = Managed.from_address(capsule_pointer(capsule, b"dltensor"))
    assert (tensor.ndim, tensor.shape[0], tensor.code, tensor.bits) == (1, 3, 2, 32)
    assert read(c_void_p(tensor.data), 3, None if default_stream else stream) == [2, 4, 6]
    assert cuda.used_bytes == used
    del capsule
    assert cuda.used_bytes < used


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_a_round_trip_shares_memory(name):
    device = device_named(name)
    first = device.array(np.int16([[1, 2], [3, 4]]))
    device.from_dlpack(first).copy_from([[5, 6], [7, 8]]).wait()
    assert first.numpy().tolist() == [[5, 6], [7, 8]]


def test_with_numpy_and_pytorch_on_the_cpu():
    import torch

    cpu, tensor = tv.device(), torch.arange(6.0).reshape(2, 3)
    np.from_dlpack(cpu.from_dlpack(tensor))[0, 0] = 9
    assert torch.from_dlpack(cpu.from_dlpack(tensor)).tolist() == [[9, 1, 2], [3, 4, 5]]
    fixed = np.zeros(3, np.float32)
    fixed.flags.writeable = False
    with pytest.raises(tv.CallError, match="read-only"):
        cpu.from_dlpack(fixed).copy_from([1, 2, 3])


def test_other_devices_refuse():
    with pytest.raises(BufferError, match="use .numpy()") as caught:
        tv.device("vulkan").empty(3).__dlpack__()
    assert isinstance(caught.value, tv.DeviceError)
