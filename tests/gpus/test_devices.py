"""Devices, their arrays, memory and events: one body of tests for them all."""

import dataclasses
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from support import DEVICES, M, N, device_named, run_python, vector, whole_numbers

import tvmfront as tv
from tvmfront.base import dtypes


def plus_one(device, dtype="float32"):
    X = vector(dtype, "X")
    return tv.build(tv.compute((N,), lambda i: X[i] + 1, name="plus"), [X], device)


def test_finding_devices():
    found = [device_named(name) for name in DEVICES]
    assert set(found) <= set(tv.devices()) and tv.devices()[0] is tv.device()
    assert tv.device("opencl:0") is found[1] and found[1].target.kind == "opencl"
    for name in "gpu", "opencl:x", "opencl:", "opencl:-1", 3, None:
        with pytest.raises(tv.DeviceError, match="is not a device; use one of cpu, cuda"):
            tv.device(name)
    with pytest.raises(tv.DeviceError, match="there is no vulkan:99; this machine has vulkan:0"):
        tv.device("vulkan:99")


@pytest.mark.parametrize("dtype", dtypes.NAMES)
def test_arrays_go_there_and_back(device, dtype):
    a = whole_numbers((5, 6)).astype(dtypes.to_numpy(dtype))
    for value in a, a.T, a[::-1, 1::2], a[:0], a[0, 0]:
        there = device.array(value)
        assert (there.shape, there.dtype, there.device) == (value.shape, value.dtype, device)
        assert device.array(there).numpy().tobytes() == value.tobytes()


def test_results_stay_on_the_device_between_kernels(device):
    kernel, a = plus_one(device), whole_numbers(1000)
    x = device.array(a)
    for _ in range(100):
        x = kernel(x)
        assert type(x) is tv.DeviceArray and x.device is device
    assert kernel(x, out=x) is x
    np.testing.assert_array_equal(x.numpy(), a + 101)
    assert type(kernel(a)) is np.ndarray
    np.testing.assert_array_equal(kernel(x, out=np.empty_like(a)), a + 102)
    np.testing.assert_array_equal(kernel(a, out=x).numpy(), a + 1)


def test_host_arrays_of_any_layout_and_overlap(gpu):
    X = tv.placeholder((M, N), "int32")
    kernel = tv.build(tv.compute((M, N), lambda i, j: X[M - 1 - i, j]), [X], gpu)
    a = np.arange(48, dtype=np.int32).reshape(6, 8)
    for value in a.T, a[::-2, 1:], a.astype(">i4"), np.broadcast_to(a[0], (3, 8)), a.tolist():
        np.testing.assert_array_equal(kernel(value), np.array(value)[::-1])
    wide = np.zeros((6, 16), np.int32)
    kernel(a, out=wide[:, ::2])
    assert (wide[:, ::2] == a[::-1]).all() and not wide[:, 1::2].any()
    for same in a.copy(), gpu.array(a):
        np.testing.assert_array_equal(kernel(same, out=same), a[::-1])


def test_arrays_that_do_not_fit_the_kernel(gpu):
    kernel = plus_one(gpu)
    other = device_named("vulkan" if gpu.kind == "opencl" else "opencl").array(np.float32([1]))
    with pytest.raises(tv.CallError, match=f"X is on {other.device}, and the kernel runs on {gpu}"):
        kernel(other)
    with pytest.raises(tv.CallError, match="the kernel runs on the CPU"):
        plus_one("cpu")(other)
    with pytest.raises(tv.CallError, match="X must be float32, but it is int32"):
        kernel(gpu.empty(3, "int32"))
    with pytest.raises(tv.CallError, match=r"out= for plus has shape \(4,\)"):
        kernel(gpu.empty(3), out=gpu.empty(4))
    np.testing.assert_array_equal(kernel(gpu.array(other)), [2])


def test_bad_requests_for_arrays(device):
    for shape in -1, (2.5,), "ab", (1,) * 17, None:
        with pytest.raises(tv.CallError, match="a shape is up to 16 integers"):
            device.empty(shape)
    with pytest.raises(tv.DeviceError, match="not a dtype"):
        device.empty(3, "complex64")
    for value in np.zeros(2, complex), "text", np.ma.array([1]):
        with pytest.raises(tv.CallError):
            device.array(value)
    x = device.empty(4)
    for bad in np.zeros(5, np.float32), np.zeros(4), np.zeros(8, np.float32)[::2]:
        with pytest.raises(tv.CallError):
            x.copy_to(bad)
    for thing in x, device:
        with pytest.raises(tv.DeviceError, match="pickled"):
            pickle.dumps(thing)


def test_copies_and_launches_are_queued_and_timed(device):
    kernel, a = plus_one(device), whole_numbers(100_000)
    x, result = device.empty(a.shape), np.zeros_like(a)
    source = a.copy()
    alive = weakref.ref(source)
    start = x.copy_from(source)
    del source  # The device keeps it until the copy is done.
    end = kernel(x).copy_to(result)
    end.wait()
    assert start.done and end.done
    np.testing.assert_array_equal(result, a + 1)
    assert 0 < end.seconds_since(start) < 60
    device.synchronize()
    assert alive() is None


def test_a_launch_does_not_wait():
    import fake_cuda

    cuda = device_named("cuda")
    kernel, x = plus_one(cuda), cuda.empty(1 << (10 if not fake_cuda.HAS_REAL_GPU else 27))
    for _ in range(20):
        x = kernel(x)
    assert not cuda.event().done
    cuda.synchronize()


def test_a_bad_index_in_a_queued_call_is_reported_at_the_next_wait(gpu):
    X, at = vector(name="X"), tv.placeholder((M,), "int32", name="at")
    pick = tv.build(tv.compute((M,), lambda i: X[at[i]], name="pick"), [X, at], gpu)
    x, good, bad = gpu.array(np.float32([5, 6])), gpu.array(np.int32([1])), gpu.array(np.int32([7]))
    for wait in gpu.synchronize, x.numpy, lambda: gpu.event().wait(), lambda: pick([1], [0]):
        pick(x, bad)
        with pytest.raises(tv.BoundsError, match=r"X\[at\[i\]\].*the index is 7, and there are 2"):
            wait()
        assert pick(x, good).numpy().tolist() == [6]
    pick(x, bad)
    pick = None  # Its failure outlives it.
    gc.collect()
    with pytest.raises(tv.BoundsError, match="pick: "):
        gpu.synchronize()


def test_memory_is_pooled(device):
    X = vector()
    first = tv.compute((N,), lambda i: X[i] + 1)
    kernel = tv.build(tv.compute((N,), lambda i: first[N - 1 - i]), [X], device)
    gc.collect()
    device.empty_pool()
    x, used = device.array(whole_numbers(50_000)), device.used_bytes
    kernel(x)
    pooled = device.pooled_bytes
    for _ in range(50):
        kernel(x)
    assert (device.used_bytes, device.pooled_bytes) == (used, pooled) and pooled >= x.nbytes
    device.empty_pool()
    assert device.pooled_bytes == 0


def test_exhausted_memory_is_an_error_and_loses_nothing(gpu):
    X, k = vector(), tv.reduce_axis(M)
    huge = tv.compute((M, M), lambda i, j: X[0] + i + j)
    kernel = tv.build(tv.Schedule(tv.compute((), lambda: tv.sum(huge[k, k], axis=k))), [X], gpu)
    x = gpu.array(np.float32([1]))
    kernel(x, M=1)
    gc.collect()
    used = gpu.used_bytes
    for attempt in lambda: gpu.empty((2**40, 2**40)), lambda: kernel(x, M=2**20):
        with pytest.raises(tv.DeviceError, match=r"out of memory: cannot allocate \d+ bytes"):
            attempt()
    assert gpu.used_bytes == used and kernel(x, M=2).numpy() == 4


def test_memory_runs_out_across_many_arrays():
    cuda, kept = device_named("cuda"), []
    with pytest.raises(tv.DeviceError, match="out of memory.*in use"):
        for _ in range(9):
            kept.append(cuda.empty(cuda.memory_bytes // 8, "uint8"))
    kept.clear()
    assert cuda.empty(cuda.memory_bytes // 2, "uint8").nbytes  # The pool makes room.


@pytest.mark.parametrize(
    "kind, feature, dtype",
    [("opencl", "float64", "float64"), ("vulkan", "int8", "uint8"), ("vulkan", "int16", "float16")],
)
def test_an_unsupported_dtype(kind, feature, dtype):
    target = tv.device(kind).target
    target = dataclasses.replace(target, features=target.features - {feature})
    with pytest.raises(
        tv.DeviceError, match=f" is {dtype}, and this {kind} device lacks {feature}"
    ):
        plus_one(target, dtype)


def test_weak_float64_needs_none_on_the_device():
    X = vector()
    out = tv.compute((N,), lambda i: X[i] / tv.sqrt(N))
    assert tv.build(out, [X], tv.Target(arch="opencl", features={"pocl"}))(
        [2, 4, 6, 8]
    ).tolist() == [1, 2, 3, 4]


def test_a_kernel_for_a_target_finds_its_device_at_the_call():
    cuda = device_named("cuda")
    with pytest.raises(
        tv.DeviceError, match="cannot run code for that target: it lacks max_threads"
    ):
        plus_one(dataclasses.replace(cuda.target, max_threads=2048))([1])
    assert plus_one(cuda.target)(cuda.array(np.float32([1]))).numpy().tolist() == [2]


def test_lavapipe_never_cuts_a_loop_short_in_silence():
    vulkan, X = tv.device("vulkan"), vector("int32")
    total = tv.scan((N,), lambda: X[0], lambda S, t: S[t - 1] + X[t])
    kernel = tv.build(total, [X], vulkan)
    for n in 60_000, 65_533, 65_534, 65_535, 65_536, 65_537, 70_000:
        try:
            assert kernel(np.ones(n, np.int32))[-1] == n
        except tv.DeviceError as error:
            assert n > 60_000 and vulkan.is_software and "65,535 iterations" in str(error)


def test_threads_share_a_device(device):
    kernel, results = plus_one(device), {}

    def work(n):
        x = device.array(np.full(500, n, np.float32))
        for _ in range(30):
            x = kernel(x)
        results[n] = set(x.numpy().tolist())

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: {n + 30} for n in range(4)}


def test_a_forked_child_is_told_to_spawn():
    code = """
    import os, tvmfront as tv
    x = tv.device("opencl").array([1.0])
    if not os.fork():
        try:
            x.numpy()
        except tv.DeviceError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
    print(x.numpy())
    """
    assert run_python(code).endswith('use multiprocessing\'s "spawn" method\n[1.]\n')


@pytest.mark.slow
def test_missing_drivers_say_what_to_install(tmp_path):
    code = """
    import tvmfront as tv, tvmfront.commands.cli
    assert [d.kind for d in tv.devices() if d.kind != "cuda"] == ["cpu"]
    try:
        tv.build(tv.compute((1,), lambda i: i), [], "opencl")
    except tv.DeviceError as error:
        print(error)
    assert tvmfront.commands.cli.main(["doctor"]) == 0
    """
    hidden = dict.fromkeys(["OCL_ICD_VENDORS", "VK_ICD_FILENAMES", "VK_DRIVER_FILES"], tmp_path)
    printed = run_python(code, **hidden)
    assert printed.startswith("there is no opencl device: libOpenCL finds no device; install")
    assert "cpu:0, the CPU: works" in printed and "apt install mesa-vulkan-drivers" in printed


def test_doctor_tries_every_device(capsys):
    from tvmfront.commands.cli import main

    device_named("cuda")
    assert main(["doctor"]) == 0
    assert capsys.readouterr().out.count(": works") >= len(DEVICES)


@pytest.mark.slow
def test_a_cached_gpu_kernel_needs_no_compiler():
    code = """
    import sys, tvmfront as tv
    kernel = tv.build(tv.compute((3,), lambda i: i * i), [], "vulkan")
    print(kernel(), "#version 450" in kernel.source(), "tvm" in sys.modules)
    """
    assert [run_python(code) for _ in range(2)] == ["[0 1 4] True True\n", "[0 1 4] True False\n"]
