"""The C runtime is clean under the address, undefined-behaviour and thread sanitizers."""

import os
import platform
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_runtime(sanitizer, tmp_path):
    runtime = sorted((ROOT / "native").glob("*.c"))
    flags = ["-g", "-O1", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-pthread"]
    glad = "--api=vulkan=1.2", "--extensions=", "--reproducible", f"--out-path={tmp_path}", "c"
    subprocess.run([sys.executable, "-m", "glad", "--quiet", *glad], check=True)
    flags += ["-I", ROOT / "native", "-I", ROOT / "tvmfront/include", "-I", tmp_path / "include"]
    flags += ["-Wno-unused-parameter"]
    everything = [*runtime, *(ROOT / "native/export").glob("*.c")]
    subprocess.run(
        ["cc", *flags, "-Wall", "-Wextra", "-Werror", "-fsyntax-only", *everything], check=True
    )
    program = tmp_path / "stress"
    subprocess.run(
        ["cc", *flags, *runtime, ROOT / "tests/runtime_stress.c", "-o", program], check=True
    )
    # Older sanitizers cannot start under the wide address randomisation of newer kernels.
    fixed = ["setarch", platform.machine(), "-R"]
    prefix = fixed if subprocess.run([*fixed, "true"], capture_output=True).returncode == 0 else []
    environment = os.environ | {"TVMFRONT_NUM_THREADS": "4"}
    done = subprocess.run(
        [*prefix, program], env=environment, capture_output=True, text=True, timeout=600
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "clean\n", "")
