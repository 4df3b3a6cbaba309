"""PyTorch's and CuPy's CUDA arrays on the test driver: the streams, the caching allocator, and the
few operations that tvmfront asks of them. The tensors are real ones, in the driver's memory."""

import collections
import contextlib
import ctypes
import functools
import math
import sys
import types
import weakref
from ctypes import byref, c_size_t, c_void_p

import numpy as np

import fake_cuda

_HOST_FUNCTION = ctypes.CFUNCTYPE(None, c_void_p)
_ARENA_BYTES = 16 << 20


def cu(name, *args):
    status = getattr(fake_cuda.driver(), f"cu{name}")(*args)
    assert status == 0, f"cu{name} gave {status}"


def made_by(name, *args):
    cu(name, byref(handle := c_void_p()), *args)
    return handle


@contextlib.contextmanager
def on_device(index):
    cu("Init", 0)
    cu("CtxPushCurrent_v2", made_by("DevicePrimaryCtxRetain", index))
    try:
        yield
    finally:
        cu("CtxPopCurrent_v2", byref(c_void_p()))


@contextlib.contextmanager
def driver_calls():
    """A list that gets the names of the calls made meanwhile."""
    take, names = fake_cuda.driver().take_calls, []
    take.restype = ctypes.c_char_p
    take(True)
    try:
        yield names
    finally:
        names += take(False).decode().split()


class Gpu:
    """What a library keeps for one device. A freed block is at once ready for its own stream."""

    def __init__(self, index):
        self.index, self.stream, self.is_capturing = index, 0, False
        self._free, self._callbacks = collections.defaultdict(list), []
        with on_device(index):
            self._next = made_by("MemAlloc_v2", c_size_t(_ARENA_BYTES)).value
        self._end = self._next + _ARENA_BYTES

    def allocate(self, size):
        size = max(-(-size // 512), 1) * 512
        free = self._free[size, self.stream, self.is_capturing]
        if not free:
            if self._next + size > self._end:
                raise MemoryError("out of memory")
            free.append(self._next)
            self._next += size
        block = (ctypes.c_char * size).from_address(address := free.pop())
        weakref.finalize(block, free.append, address)
        return block

    def queue(self, work):
        """As the library's own kernels are."""
        self._callbacks.append(_HOST_FUNCTION(lambda _: work()))
        with on_device(self.index):
            cu("LaunchHostFunc", c_void_p(self.stream), self._callbacks[-1], None)

    def read(self, array):
        """As its current stream sees it."""
        with on_device(self.index):
            cu("StreamSynchronize", c_void_p(self.stream))
        return array.tolist()

    @contextlib.contextmanager
    def on_new_stream(self):
        with on_device(self.index):
            self.stream, before = made_by("StreamCreate", 1).value, self.stream
        try:
            yield
        finally:
            self.stream = before

    def captured(self, work):
        """What `work` returns, and a function that replays what it queued."""
        with on_device(self.index):
            cu("StreamBeginCapture_v2", stream := c_void_p(self.stream), 0)
            self.is_capturing = True
            try:
                result = work()
            finally:
                self.is_capturing = False
                cu("StreamEndCapture", stream, byref(graph := c_void_p()))
            ready = made_by("GraphInstantiateWithFlags", graph, ctypes.c_uint64())

        def replay():
            with on_device(self.index):
                cu("GraphLaunch", ready, stream)

        return result, replay


gpu = functools.cache(Gpu)


def _bare(address, dtype, shape, strides):
    """Queued work holds no reference to its arrays."""
    span = dtype.itemsize + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    return np.ndarray(shape, dtype, (ctypes.c_char * span).from_address(address), 0, strides)


def _queue_copy(index, to, source):
    gpu(index).queue(lambda: np.copyto(to, source))


def pytorch(monkeypatch):
    """Returns `array(values, device=0)`, whose contents are still on their way."""
    import torch

    plain_empty = torch.empty

    def bare(x):
        strides = [step * x.element_size() for step in x.stride()]
        dtype = np.dtype(str(x.dtype).removeprefix("torch."))
        return _bare(x.data_ptr(), dtype, tuple(x.shape), strides)

    class OnGpu(torch.Tensor):
        def __dlpack_device__(self):
            return 2, self.gpu_index

        def __dlpack__(self, **_):
            raise BufferError("Can't export tensors on a different CUDA device index")

        def contiguous(self):
            if self.is_contiguous():
                return self
            return empty(self.shape, dtype=self.dtype, device=f"cuda:{self.gpu_index}").copy_(self)

        def copy_(self, source):
            _queue_copy(self.gpu_index, bare(self), bare(source))
            return self

    classes = [type("OnGpu", (OnGpu,), {"gpu_index": n}) for n in range(2)]

    def empty(shape, *rest, device=None, **options):
        if not str(device).startswith("cuda"):
            return plain_empty(shape, *rest, device=device, **options)
        index, dtype, count = int(str(device)[5:]), options["dtype"], math.prod(shape)
        try:
            block = gpu(index).allocate(count * dtype.itemsize)
        except MemoryError:
            raise torch.OutOfMemoryError("CUDA out of memory") from None
        flat = torch.frombuffer(block, dtype=dtype)[:count]
        return flat.view(tuple(shape)).detach().as_subclass(classes[index])

    def array(values, device=0):
        host = np.array(values, np.float32) if isinstance(values, list) else values
        made = empty(host.shape, dtype=getattr(torch, host.dtype.name), device=f"cuda:{device}")
        if host.size:
            _queue_copy(device, bare(made), host)
        return made

    current = lambda index: types.SimpleNamespace(cuda_stream=gpu(index).stream)  # noqa: E731
    monkeypatch.setattr(torch, "empty", empty)
    monkeypatch.setattr(torch.cuda, "current_stream", current)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    return array


def cupy(monkeypatch):
    """As `pytorch` does."""
    module, selected = types.ModuleType("cupy"), [0]

    class ndarray:
        def __init__(self, held, index):
            self.held, self.device = held, types.SimpleNamespace(id=index)
            self.data = types.SimpleNamespace(ptr=held.ctypes.data)
            self.shape, self.dtype, self.strides = held.shape, held.dtype, held.strides
            self.flags, self.tolist = held.flags, held.tolist

        def __dlpack_device__(self):
            return 2, self.device.id

        def __getitem__(self, key):
            return ndarray(self.held[key], self.device.id)

        def __setitem__(self, key, source):
            _queue_copy(self.device.id, self[key].bare(), source.bare())

        def bare(self):
            return _bare(self.data.ptr, self.dtype, self.shape, self.strides)

        T = property(lambda self: ndarray(self.held.T, self.device.id))

    @contextlib.contextmanager
    def device_of(index):
        selected.append(index)
        try:
            yield
        finally:
            selected.pop()

    def empty(shape, dtype):
        block = gpu(selected[-1]).allocate(math.prod(shape) * np.dtype(dtype).itemsize)
        return ndarray(np.ndarray(shape, dtype, block), selected[-1])

    def ascontiguousarray(source):
        (made := empty(source.shape, source.dtype))[...] = source
        return made

    def array(values, device=0):
        host = np.array(values, np.float32) if isinstance(values, list) else values
        with device_of(device):
            made = empty(host.shape, host.dtype)
        if host.size:
            _queue_copy(device, made.bare(), host)
        return made

    current = lambda: types.SimpleNamespace(ptr=gpu(selected[-1]).stream)  # noqa: E731
    module.cuda = types.SimpleNamespace(Device=device_of, get_current_stream=current)
    module.ndarray, module.empty, module.ascontiguousarray = ndarray, empty, ascontiguousarray
    monkeypatch.setitem(sys.modules, "cupy", module)
    return array
