"""GPU kernels export too, and `tvmfront pack` checks them where there is no TVM."""

import ctypes
import dataclasses
import io
import os
import sys
import zipfile
from pathlib import Path

import fake_cuda
import numpy as np
import pytest
from exporting import compile_c, needed_libraries, ops, plus, run, run_bare
from support import GPUS, N, device_named, vector, whole_numbers

import tvmfront as tv
from tvmfront.commands.cli import main
from tvmfront.runtime import metadata

pytestmark = pytest.mark.slow

PORTABLE = {"opencl": "opencl-1.2", "vulkan": "vulkan-1.2", "cuda": ["sm_75", "sm_120"]}


def driver_settings():
    """The test driver for CUDA runs the C++ compiler."""
    folder = os.path.dirname(fake_cuda.driver()._name)
    return {"LD_LIBRARY_PATH": folder, "PATH": os.defpath, "HOME": os.path.expanduser("~")}


@pytest.fixture(scope="module", params=GPUS)
def exported(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param) / "libops.so"
    tv.export({name: ops()[name] for name in ("matmul", "pick")}, path, PORTABLE[request.param])
    return request.param, path


def test_data_stays_on_the_device_between_calls_from_c(exported, tmp_path):
    kind, path = exported
    assert needed_libraries(path) <= {"libc", "libm", "libpthread", "libdl"}
    settings = driver_settings() | {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
    printed = run(compile_c("on_device.c", tmp_path, path), **settings)
    target, _, name = printed.strip().partition(" on ")
    assert name == device_named(kind).name
    assert target in {"sm_75", "sm_120", kind, "opencl+pocl", "vulkan+lavapipe"}
    program = compile_c("unloading_gpu.c", tmp_path, flags=["-ldl"])
    # Two of these would not fit on the test driver, which outlives the library.
    size = 600 << 20 if kind == "cuda" else 4
    assert run(program, str(size), path, **settings) == "unloaded\n"


def test_a_loaded_kernel_takes_device_arrays(exported):
    kind, path = exported
    gpu, a = device_named(kind), whole_numbers((33, 33))
    kernel = tv.load(path, "matmul", gpu)
    assert np.array_equal(kernel(a, a), a @ a) and "tvf_device_0" in kernel.source()
    assert np.array_equal(kernel(kernel(gpu.array(a), a), a).numpy(), a @ a @ a)
    with pytest.raises(tv.BoundsError, match="the index is 2"):
        tv.load(path, "pick")([1, 2], [2], 1.0)
    for build in metadata.read(path)[1]["kernels"][0]["builds"] if kind == "cuda" else ():
        assert len(build["device_code"]["images"]) == 2
        assert f".target {build['target']}".encode() in path.read_bytes()


def test_cuda_memory_passes_as_a_dltensor(tmp_path):
    import tvm_ffi

    gpu = device_named("cuda")
    plus(1).export(tmp_path / "libplus.so", gpu)
    x, y = gpu.array(np.float32([1, 2])), gpu.empty(2)
    tensors = [tvm_ffi.from_dlpack(each.__dlpack__()) for each in (x, y)]
    tvm_ffi.load_module(str(tmp_path / "libplus.so")).plus(*tensors)
    assert y.numpy().tolist() == [2, 3]


def test_a_library_asks_only_for_what_its_code_uses(tmp_path):
    here, X = tv.device("opencl").target, vector()
    larger = dataclasses.replace(
        here, max_threads=1 << 20, max_block=(1 << 20,) * 3, shared_bytes=1 << 30
    )
    out = tv.compute((N,), lambda i: X[i] + 1)
    s = tv.Schedule(out)
    blocks, threads = s[out].split(s[out].axes[0], 2 * here.max_threads)
    s[out].bind(blocks, "blockIdx.x")
    s[out].bind(threads, "threadIdx.x")
    kernels = [tv.build(what, [X], larger, name) for what, name in ((out, "fits"), (s, "wide"))]
    tv.export([*kernels, plus(5)], path := tmp_path / "libk.so")
    assert [tv.load(path, name)([1]).tolist() for name in ("fits", "plus")] == [[2], [6]]
    lacks = f"it lacks max_threads={2 * here.max_threads}"
    with pytest.raises(tv.DeviceError, match=lacks):
        tv.load(path, "wide")
    library = ctypes.CDLL(path)
    library.k_last_error.restype = library.fits_target.restype = ctypes.c_char_p
    assert library.fits_target().startswith(b"opencl")
    assert library.wide(None, None, ctypes.c_int64(0)) == 5
    assert lacks in library.k_last_error().decode()
    with pytest.raises(tv.BuildError, match="one kind of GPU, not opencl, vulkan"):
        tv.export([kernels[0], tv.build(out, [X], "vulkan")], path)


def test_a_missing_driver_is_an_error(tmp_path):
    plus(1).export(path := tmp_path / "libplus.a", "opencl-1.2")
    source = """#include <stdio.h>\n#include "plus.h"
        int main(void) { int n = plus(0, 0, 0); puts(plus_last_error()); return n; }"""
    program = compile_c(source, tmp_path, path, flags=["-lm", "-pthread", "-ldl"])
    printed = run_bare(program, status=4, OCL_ICD_VENDORS=tmp_path / "none")
    assert printed == "plus: there is no device 0: libOpenCL finds no device\n"


def with_only_numpy(tmp_path, *arguments, status=0):
    site = tmp_path / "site"
    if not site.exists():
        site.mkdir()
        for folder in Path(np.__file__).parent.parent.glob("numpy*"):
            (site / folder.name).symlink_to(folder)
    return run(
        sys.executable, "-S", *arguments, status=status, PYTHONPATH=site, **driver_settings()
    )


def test_the_standard_pack(tmp_path, monkeypatch):
    """Without the kernels that take long to compile."""
    from tvmfront.exporting import gpu_suite

    names = "axpy", "sin_float64", "argmax", "softmax_short", "narrow_sums", "histogram", "gather"
    suite = gpu_suite.standard_kernels()
    monkeypatch.setattr(gpu_suite, "standard_kernels", lambda: {x: suite[x] for x in names})
    assert main(["pack", "--target", "vulkan", "-o", str(tmp_path / "check.pyz")]) == 0
    printed = with_only_numpy(tmp_path, tmp_path / "check.pyz", "--quick")
    assert printed.endswith("7 passed, 0 failed, 0 skipped\n")


def test_a_pack_of_ones_own_kernels_times_them_and_catches_a_wrong_answer(tmp_path, capsys):
    (model := tmp_path / "model.py").write_text("from exporting import ops\npick = ops()['pick']")
    path, program = tmp_path / "check.pyz", f"{model}:pick"
    assert main(["pack", program, "--size", "M=1001", "-o", str(path)]) == 0
    lines = with_only_numpy(tmp_path, path).splitlines()
    assert [line.partition(":")[0] for line in lines[:6:2]] == ["cuda", "opencl", "vulkan"]
    assert all(
        line.split()[:3] == ["ok", "pick", "67x1001"] and "ms" in line for line in lines[1::2]
    )

    with (
        zipfile.ZipFile(path) as right,
        zipfile.ZipFile(wrong := tmp_path / "wrong.pyz", "w") as copy,
    ):
        arrays = dict(np.load(io.BytesIO(right.read("case0.npz"))))
        arrays["arr_3"][1000] *= 1.01
        np.savez(changed := io.BytesIO(), **arrays)
        for name in right.namelist():
            copy.writestr(name, changed.getvalue() if name == "case0.npz" else right.read(name))
    printed = with_only_numpy(tmp_path, wrong, "--only", "vulkan", status=1)
    assert "FAILED" in printed and "1 of 1001 differ; element 1000" in printed
    assert "not run" in with_only_numpy(tmp_path, path, "--device", "99", status=1)

    for arguments, message in [
        ([program, "--size", "Q=1"], "Q is not a size"),
        ([program, "--sizes", "M=1,Q=1", "--sizes", "N=2"], "Q is not a size"),
        ([program, "--size", "M"], "NAME=VALUE"),
        ([program, "--size", "M=999999999999"], "limit of 1 GiB"),
        ([program, "--size", "N=0"], "cannot check pick on random inputs"),
        ([program, "--lessons", str(tmp_path)], "has no lessons"),
        (["--target", "aarch64"], "a pack is for GPUs"),
    ]:
        assert main(["pack", *arguments]) == 1 and message in capsys.readouterr().err


def test_pytorch_does_what_numpy_does_for_each_standard_kernel():
    import torch

    from tvmfront.exporting import checker, gpu_suite

    for name, (_, inputs, *_) in gpu_suite.standard_kernels().items():
        parameters = [{"role": "input", "dtype": str(x.dtype)} for x in inputs]
        shapes = [[n if type(n) is int else 20 for n in getattr(x, "shape", ())] for x in inputs]
        arrays, peer = checker.random_inputs(parameters, shapes), checker.PEERS[name][1]
        if peer is not None:
            if peer not in checker.WITHOUT_TRITON:  # Triton must get it as one graph.
                torch.compiler.reset()
                peer = torch.compile(peer, backend="eager", fullgraph=True)
            result = peer(*checker.as_tensors(torch, parameters, arrays, "cpu"))
            expected = checker.expected_of(name, parameters, arrays)
            dtype = str(result.dtype).removeprefix("torch.")
            assert checker.mismatch(result.double().numpy(), expected, dtype) is None, name
    assert checker.time_peers(torch, peer, parameters, arrays).endswith(" ms")
    assert "not run (IndexError: " in checker.time_peers(torch, lambda *x: x[9], parameters, arrays)


def test_a_thread_kernel_packs_though_no_cpu_can_run_it(tmp_path):
    (model := tmp_path / "threaded.py").write_text(
        "import tvmfront as tv\n"
        "@tv.threads.kernel\n"
        "def double(x): x[tv.threads.thread_idx.x] *= 2\n"
        "X = tv.placeholder((4,))\n"
        "program = double[1, 4](X), [X]\n"
    )
    path = tmp_path / "check.pyz"
    assert main(["pack", f"{model}:program", "--target", "opencl-1.2", "-o", str(path)]) == 0
    assert with_only_numpy(tmp_path, path).splitlines()[1].split()[:2] == ["ok", "program"]
