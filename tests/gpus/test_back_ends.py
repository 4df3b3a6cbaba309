"""Each GPU back end, judged by its platform's own compilers and checkers."""

import os
import re
import shutil
import subprocess
import sys

import fake_cuda
import pytest
from fuzz.cases import Case
from support import ROOT, N, blur, device_named, matmul, vector

import tvmfront as tv
from tvmfront.codegen import cuda, vulkan
from tvmfront.runtime import toolchain

pytestmark = pytest.mark.slow

DEVICE_TESTS = ["tests/gpus/test_gpu_schedules.py", "tests/fuzz/test_random_programs.py"]


def sources(target):
    A, B, C = matmul()
    yield tv.build(tv.schedules.matmul(tv.Schedule(C), C, target), [A, B], target).source()
    image, _, out = blur("uint8")
    yield tv.build(tv.schedules.stencil(tv.Schedule(out), out, target), [image], target).source()
    X, at, n = vector("float16"), vector("int32"), tv.reduce_axis(N)
    totals = tv.scatter((4,), at[n], tv.arcsin(X[n] / 3), axis=n)
    yield tv.build(totals, [X, at], target).source()


def run_tests(selection, *wrapper, **environment):
    """Runs some of our tests under a checker, and returns all that was printed."""
    code = "import sys, pytest; sys.modules['torch'] = None; sys.exit(pytest.main())"
    command = [*wrapper, sys.executable, "-c", code, "-qs", "-p", "no:cacheprovider", *selection]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
    return done.stdout + done.stderr


OCLGRIND = "oclgrind", "--data-races", "--uniform-writes", "--check-api", "--log"


def test_opencl_is_clean_under_oclgrind(tmp_path):
    # It exits with 0 whatever it finds.
    selection = [*DEVICE_TESTS, "-k", "not automatic and opencl and not folded and not opencl-40"]
    run_tests(selection, *OCLGRIND, tmp_path / "log")
    assert (tmp_path / "log").read_text() == ""


def test_oclgrind_would_see_a_missing_barrier(tmp_path):
    code = """if True:
    import sys; sys.modules['torch'] = None
    from support import *
    from tvmfront.codegen import opencl
    opencl._HELPERS["tvf_shared_barrier"] = "#define tvf_shared_barrier()"
    A, B, C = matmul()
    tv.build(C, [A, B], "opencl")([[1] * 5], [[1]] * 5)
    """
    command = [*OCLGRIND, tmp_path / "log", sys.executable, "-c", code]
    subprocess.run(command, cwd=ROOT / "tests", check=True)
    assert "data race" in (tmp_path / "log").read_text()


def test_vulkan_is_clean_under_the_validation_layers():
    selection = [
        *DEVICE_TESTS,
        "tests/gpus/test_devices.py",
        "-k",
        "not automatic and vulkan and not vulkan-40",
    ]
    printed = run_tests(
        selection,
        VK_INSTANCE_LAYERS="VK_LAYER_KHRONOS_validation",
        VK_LAYER_ENABLES="VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
        VK_LOADER_DEBUG="layer",
    )
    assert re.search(r"Insert\w* instance layer .?VK_LAYER_KHRONOS_validation", printed)
    assert re.findall(r".*(?:VUID|SYNC-HAZARD|Validation (?:Error|Warning)).*", printed) == []


def test_spirv_is_valid():
    target = tv.device("vulkan").target
    cases = (Case(seed, "vulkan") for seed in range(60, 80))
    random = [tv.build(case.schedule, case.program.inputs, target).source() for case in cases]
    modules = [m for code in (*sources(target), *random) for m in vulkan.images(code, target)]
    assert len(modules) > 25
    for module in modules:
        subprocess.run(["spirv-val", "--target-env", "vulkan1.2", "-"], input=module, check=True)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_real_cubins_with_exact_math(arch):
    target = tv.Target(arch=arch)
    made = [cuda.images(code, target) for code in sources(target)]
    for cubin, ptx in made:
        machine = int.from_bytes(cubin[18:20], "little")
        assert (cubin[:4], machine) == (b"\x7fELF", 190) and f".target {arch}".encode() in ptx
    product, _, scatter = (ptx.decode() for _, ptx in made)
    assert all(x in product for x in ("fma.rn.f32", "bar.sync", ".shared", "cp.async.cg"))
    assert ".local" not in product  # The accumulators are registers.
    assert "div.rn.f32" in scatter and "div.approx" not in scatter and "div.full" not in scatter


def test_nvcc_serves_when_nvrtc_is_missing(monkeypatch):
    monkeypatch.setattr(toolchain, "all_nvrtcs", list)
    out, target = tv.compute((3,), lambda i: i * i), device_named("cuda")
    with monkeypatch.context() as patch:
        patch.setattr(toolchain, "nvcc", lambda: None)
        with pytest.raises(tv.DeviceError, match="pip install 'nvidia-cuda-nvrtc"):
            tv.build(out, [], target)
    if not shutil.which("nvcc"):  # NVIDIA's wheel has it, off the path.
        monkeypatch.setenv("PATH", str(fake_cuda.cuda_headers().parent / "bin"), prepend=":")
    assert tv.build(out, [], target)().tolist() == [0, 1, 4]


def test_our_declarations_match_the_real_cuda_h(tmp_path):
    (tmp_path / "check.c").write_text("""
    #include <cuda.h>
    #include "cuda_api.h"
    #define FUNCTION(name, suffix, ...) _Static_assert(__builtin_types_compatible_p( \\
        __typeof__(cu##name##suffix), unsigned(__VA_ARGS__)), #name);
    #define CONSTANT(name, value) _Static_assert((int)name == value, #name);
    TVF_CUDA_FUNCTIONS(FUNCTION)
    TVF_CUDA_12_FUNCTIONS(FUNCTION)
    TVF_CUDA_CONSTANTS(CONSTANT)
    """)
    flags = ["-fsyntax-only", "-I", fake_cuda.cuda_headers(), "-I", ROOT / "native"]
    assert subprocess.run(["cc", *flags, tmp_path / "check.c"]).returncode == 0
