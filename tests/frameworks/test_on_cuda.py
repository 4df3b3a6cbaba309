"""The adapters launch on their callers' streams. The callers are imitations, on the test driver."""

import ctypes
import subprocess
from pathlib import Path

import fake_cuda
import jax
import numpy as np
import pytest
import torch
from fake_cuda import libraries
from support import device_named

import tvmfront as tv
from tvmfront import _native
from tvmfront.frameworks.pytorch import backend
from tvmfront.frameworks.pytorch.calls import Calls
from tvmfront.frameworks.xla.calls import _key

pytestmark = pytest.mark.skipif(fake_cuda.HAS_REAL_GPU, reason="the callers are imitations")


def waits(calls):
    return [name for name in calls if "Synchronize" in name]


def test_a_compiled_graph_only_launches_on_pytorchs_stream(monkeypatch):
    """The graph is traced on the CPU, since PyTorch itself has no CUDA here."""
    device_named("cuda")
    regions = []

    def noted(region, sizes, device, options):
        regions.append(Calls(region, sizes, torch.device("cuda:0"), options))
        return Calls(region, sizes, device, options)

    monkeypatch.setattr(backend, "Calls", noted)
    torch.compiler.reset()
    x = torch.arange(6.0).reshape(2, 3)
    wanted = torch.compile(lambda x: (x - x.sum(0)).T * 2, backend="tvmfront")(x.T)
    array, gpu = libraries.pytorch(monkeypatch), libraries.gpu(0)

    def empty_strided(shape, strides, **options):
        return torch.empty([torch.Size(shape).numel()], **options).as_strided(shape, strides)

    monkeypatch.setattr(torch, "empty_strided", empty_strided)
    with gpu.on_new_stream():
        regions[0](array(x.numpy() * 0).T)
        given = array(x.numpy()).T
        with libraries.driver_calls() as calls:
            (result,) = regions[0](given)
        assert gpu.read(result) == wanted.tolist()
    assert "cuLaunchKernel" in calls and not waits(calls)


def test_xlas_call_runs_on_its_stream(tmp_path, monkeypatch):
    device, array, gpu = device_named("cuda"), libraries.cupy(monkeypatch), libraries.gpu(0)
    source, built = Path(__file__).with_name("xla_on_cuda.c"), tmp_path / "xla.so"
    flags = "-shared", "-fPIC", "-I", jax.ffi.include_dir()
    subprocess.run(["c++", "-x", "c", *flags, source, "-o", built], check=True)
    call = ctypes.CDLL(built).call
    call.restype = ctypes.c_char_p
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    handler = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))
    handler = ctypes.c_void_p(handler(_native.xla_handlers()["CUDA"], None))

    def run(kernel, *arrays, ordinal=0):
        data = np.array([x.data.ptr for x in arrays])
        lengths = np.array([x.shape[0] if x.shape else -1 for x in arrays])
        words, stream = np.array([_key(kernel), lengths[0]]), ctypes.c_void_p(gpu.stream)
        rest = data.ctypes, lengths.ctypes, words.ctypes, ctypes.c_size_t(2)
        return call(handler, stream, ordinal, len(arrays), *rest)

    X, a = tv.placeholder((tv.size("N"),), name="X"), tv.scalar("a")
    centred, scaled = tv.build(X - X.mean(), [X], device), tv.build(X * a, [X, a], device)
    with gpu.on_new_stream():
        x, y, z = array([1, 2, 6]), array([0, 0, 0]), array([0, 0, 0])
        with libraries.driver_calls() as calls:
            assert run(centred, x, y) is None
        assert run(scaled, y, array(np.array(2, "f")), z) is None
        assert gpu.read(z) == [-4, -2, 6] and not waits(calls)
        assert b"are on cuda:1; build it for" in run(centred, x, y, ordinal=1)
        assert b"are on cuda:0; build it for" in run(tv.build(X + 1, [X]), x, y)
