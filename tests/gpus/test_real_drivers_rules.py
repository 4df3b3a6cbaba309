"""What GPUs' drivers and compilers refuse, and the software ones would let pass."""

import ctypes
import subprocess
import types
from pathlib import Path

import fake_cuda
import numpy as np
import pytest
from support import ROOT, N, device_named, matmul, run_python, vector

import tvmfront as tv
from tvmfront.codegen import cuda
from tvmfront.runtime import toolchain

on_the_test_driver = pytest.mark.skipif(fake_cuda.HAS_REAL_GPU, reason="it changes the driver")


def plus_one(target):
    X = vector()
    return tv.build(tv.compute((N,), lambda i: X[i] + 1), [X], target)


@pytest.fixture
def driver_version():
    version = ctypes.c_int.in_dll(fake_cuda.driver(), "driver_version")
    usual = version.value
    yield version
    version.value = usual


@on_the_test_driver
@pytest.mark.parametrize("version", [12000, 13000])
def test_ptx_serves_a_newer_gpu_on_an_older_driver(driver_version, version):
    driver_version.value = version
    assert plus_one(tv.Target(arch="sm_75"))([1]).tolist() == [2]


def test_that_ptx_is_valid_at_the_version_that_it_names(tmp_path):
    (A, B, C), X, at = matmul("float16"), vector("float64"), vector("int64")
    ptxas, target = fake_cuda.cuda_headers().parent / "bin/ptxas", tv.Target(arch="sm_80")
    outputs = [C, tv.softmax(tv.sin(X) ** X)[at // 3]]
    ptx = cuda.images(tv.build(outputs, [A, B, X, at], target).source(), target)[1]
    assert b".version 8.0" in ptx
    (tmp_path / "k.ptx").write_bytes(ptx.rstrip(b"\0"))
    subprocess.run([ptxas, "-arch=sm_90", "-O0", "k.ptx"], cwd=tmp_path, check=True)


@on_the_test_driver
def test_a_driver_that_is_too_old_is_told_its_cure(driver_version):
    driver_version.value = 11080
    with pytest.raises(tv.DeviceError, match="is for CUDA 11.8, .* for 13.*update the driver"):
        plus_one(device_named("cuda"))


@on_the_test_driver
def test_nvrtc_is_chosen_for_the_driver_and_the_gpu(driver_version, monkeypatch):
    old = types.SimpleNamespace(version=(12, 8), knows=[70, 80, 90])
    new = types.SimpleNamespace(version=(13, 5), knows=[80, 90, 110])
    monkeypatch.setattr(toolchain, "all_nvrtcs", lambda: [new, old])
    monkeypatch.setattr(toolchain, "nvrtc_version", lambda each: each.version)
    monkeypatch.setattr(toolchain, "architectures", lambda each: each.knows)
    for version, chosen in (12040, [old, old, new]), (13000, [old, new, new]):
        driver_version.value = version
        assert [toolchain.nvrtc(capability) for capability in (70, 80, 110)] == chosen


def test_a_gpu_that_nvrtc_has_dropped_is_told_its_cure(monkeypatch):
    newest = max(toolchain.all_nvrtcs(), key=toolchain.nvrtc_version)
    monkeypatch.setattr(toolchain, "all_nvrtcs", lambda: [newest])
    monkeypatch.setattr(toolchain, "nvcc", lambda: None)
    with pytest.raises(tv.DeviceError, match=r"sm_70.*from sm_75.*nvidia-cuda-nvrtc-cu12"):
        plus_one(tv.Target(arch="sm_70"))


def test_another_compiler_does_not_get_the_cached_kernel(monkeypatch):
    compiled, images = [], cuda.images
    monkeypatch.setattr(cuda, "images", lambda *args: compiled.append(1) or images(*args))
    for version in (13, 0), (13, 0), (13, 1):
        monkeypatch.setattr(toolchain, "nvrtc_version", lambda _, version=version: version)
        plus_one(tv.Target(arch="sm_80"))
    assert len(compiled) == 2


def test_a_copy_from_cuda_to_ordinary_memory_has_finished_when_it_returns():
    result, step = np.zeros(2, "f"), plus_one(gpu := device_named("cuda"))
    step(step(gpu.array(np.float32([1, 2])))).copy_to(result)
    assert result.tolist() == [3, 4]


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    ctypes.CDLL("libvulkan.so.1")
    mapped = Path("/proc/self/maps").read_text().split()
    loader = next(path for path in mapped if "/libvulkan.so" in path)
    made = tmp_path_factory.mktemp("strict") / "strict.so"
    flags = ["-shared", "-fPIC", "-Wl,-soname,libvulkan.so.1", f'-DVULKAN="{loader}"']
    flags += ["-I", ROOT / "native/glad/include", "-o", made]
    subprocess.run(["cc", *flags, Path(__file__).with_name("strict_drivers.c"), "-ldl"], check=True)
    return made


@pytest.mark.slow
def test_opencls_events_and_local_memory(strict, tmp_path):
    (tmp_path / "kernels.py").write_text("""if True:
    import numpy as np, tvmfront as tv
    from tvmfront import threads
    gpu = tv.device("opencl")

    @threads.kernel
    def fullest(x):
        room, t = threads.shared(gpu.target.shared_bytes // 4), threads.thread_idx.x
        room[room.size - 1 - t] = x[t]
        threads.barrier()
        x[t] = room[room.size - 2 + t]

    x, start = gpu.array(np.float32([1, 2])), gpu.event()
    fullest[1, 2](x)
    print(gpu.target.shared_bytes > 47 << 10, gpu.event().seconds_since(start) > 0, x.numpy())
    """)
    code = f"import runpy; runpy.run_path({str(tmp_path / 'kernels.py')!r})"
    assert run_python(code, LD_PRELOAD=strict) == "True True [2. 1.]\n"


@pytest.mark.slow
def test_vulkans_limits_on_allocations(strict):
    code = """
    import numpy as np, tvmfront as tv
    gpu, kept = tv.device("vulkan"), []
    for attempt in lambda: gpu.empty(1 << 19), lambda: kept.append(gpu.array(np.int32([7]))):
        try:
            while True:
                attempt()
        except tv.DeviceError as error:
            print(error)
    copies = [np.zeros(1, "int32") for _ in range(100)]
    [kept[0].copy_to(each) for each in copies][-1].wait()
    count = len(kept)
    kept.clear()
    print(count > 20, sum(copies), len([gpu.empty(5000) for _ in range(count)]) == count)
    """
    large, many, rest = run_python(code, LD_PRELOAD=strict).splitlines()
    assert "limited to 1048576" in large and "allows only 32 allocations" in many
    assert rest == "True [700] True"
