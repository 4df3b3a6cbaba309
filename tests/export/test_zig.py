"""With the extra `compiler`, exports and custom C need nothing on the path."""

import shutil

import numpy as np
import pytest
from exporting import compile_c, ops, run_bare, symbols
from support import vector

import tvmfront as tv

pytestmark = pytest.mark.slow


@pytest.fixture
def export(tmp_path, monkeypatch):
    def without_a_path(name, *target):
        with monkeypatch.context() as patch:
            patch.delenv("CC", raising=False)
            patch.setenv("PATH", "/nonexistent")
            tv.export(ops(), tmp_path / name, *target)
        return tmp_path / name

    return without_a_path


def test_a_shared_library_works_and_leaves_no_handlers_behind(export, tmp_path):
    library = export("libops.so")
    assert run_bare(compile_c("calls.c", tmp_path, library)).startswith(("x86-64-v", "aarch64"))
    program = compile_c("unloading.c", tmp_path, flags=["-pthread", "-ldl"])
    assert run_bare(program, library) == "unloaded\n"


def test_a_static_library_for_arm(export, tmp_path):
    library = export("libops.a", "aarch64")
    shown = symbols(library, "--extern-only", "--defined-only", nm="aarch64-linux-gnu-nm")
    assert "matmul" in shown and not [name for name in shown if name.startswith("tvf_")]
    flags = ["-static", "-lm", "-pthread"]
    program = compile_c("calls.c", tmp_path, library, compiler="aarch64-linux-gnu-gcc", flags=flags)
    assert run_bare(shutil.which("qemu-aarch64"), program).startswith("aarch64")


@pytest.mark.filterwarnings("error")
def test_a_sort_compiles_its_c_and_so_does_not_warn(monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "/nonexistent")
    assert tv.build(np.sort(X := vector()), [X])([3, 1, 2]).tolist() == [1, 2, 3]
