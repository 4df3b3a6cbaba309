"""The disk cache saves compiling, and can never change an answer."""

import dataclasses
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import N, run_python, vector

import tvmfront as tv
from tvmfront.compiling import compiler
from tvmfront.runtime import cache

PROGRAM = """
import sys
import tvmfront as tv
N = tv.size("N")
A = tv.placeholder((N,))
k = tv.reduce_axis(N)
kernel = tv.build(tv.compute((N,), lambda i: A[i] / tv.sum(A[k], axis=k)), [A])
print(kernel([1, 3]).tolist(), "tvm" in sys.modules or "tvm_ffi" in sys.modules)
"""


@pytest.fixture
def folder():
    return Path(os.environ["TVMFRONT_CACHE_DIR"])


@pytest.fixture
def compiles(monkeypatch):
    calls, real = [], compiler.compile_library
    monkeypatch.setattr(compiler, "compile_library", lambda *args: calls.append(1) or real(*args))
    return calls


def plus(value, table=(0,), split=None, target="cpu", swap=False):
    A, B, T = vector(), vector(), tv.constant(table, "float32")
    s = tv.Schedule(out := tv.compute((N,), lambda i: (A[i] + T[0]) * value - B[i]))
    if split:
        s[out].split("i", split)
    return tv.build(s, [B, A] if swap else [A, B], target)([1], [0]).item()


@pytest.mark.slow
def test_a_process_that_hits_never_imports_tvm(folder):
    assert run_python(PROGRAM, PYTHONHASHSEED=1) == "[0.25, 0.75] True\n"
    assert run_python("\n\n" + PROGRAM, PYTHONHASHSEED=2) == "[0.25, 0.75] False\n"
    (entry,) = folder.glob("*.kernel")
    assert (stat.S_IMODE(folder.stat().st_mode), stat.S_IMODE(entry.stat().st_mode)) == (
        0o700,
        0o600,
    )


@pytest.mark.slow
def test_concurrent_processes_agree(folder):
    with ThreadPoolExecutor(3) as pool:
        assert {text[:12] for text in pool.map(run_python, [PROGRAM] * 3)} == {"[0.25, 0.75]"}
    assert len(list(folder.glob("*.kernel"))) == 1 and not list(folder.glob("*.partial"))


def test_everything_that_matters_is_in_the_key(compiles, monkeypatch):
    assert [plus(2), plus(2)] == [2, 2] and len(compiles) == 1
    baseline = dataclasses.replace(tv.Target.host(), features=frozenset())
    results = [
        plus(3),
        plus(2, table=[5]),
        plus(2, swap=True),
        plus(2, split=4),
        plus(2, target=baseline),
    ]
    assert results == [3, 12, -1, 2, 2] and len(compiles) == 5  # A constant's values are not code.
    assert np.signbit([plus(0.0), plus(-0.0)]).tolist() == [False, True]
    monkeypatch.setattr(cache, "_compiler_identity", lambda: "another version")
    assert plus(2) == 2 and len(compiles) == 8


@pytest.mark.parametrize("damage", ["empty", "halved", "flipped", "another's"])
def test_a_damaged_entry_is_rebuilt(folder, compiles, damage):
    plus(3)
    (other,) = folder.glob("*.kernel")
    plus(2)
    (entry,) = set(folder.glob("*.kernel")) - {other}
    data = entry.read_bytes()
    flipped = data[:500] + bytes([data[500] ^ 1]) + data[501:]
    versions = {"empty": b"", "halved": data[: len(data) // 2], "flipped": flipped}
    entry.write_bytes(versions.get(damage, other.read_bytes()))
    assert [plus(2), plus(2)] == [2, 2] and len(compiles) == 3


def test_damage_does_not_reach_a_loaded_kernel(folder):
    A = vector()
    out = tv.compute((N,), lambda i: A[i] + 1)
    kernels = [tv.build(out, [A]) for _ in range(2)]
    for entry in folder.iterdir():
        entry.write_bytes(b"")
    assert [kernel([1]).item() for kernel in kernels] == [2, 2]


def test_an_unusable_folder_costs_only_speed(folder, compiles, monkeypatch):
    plus(2)
    folder.chmod(0o777)  # Others could plant code here.
    assert plus(2) == 2 and len(compiles) == 2
    monkeypatch.setenv("TVMFRONT_CACHE_DIR", str(next(folder.iterdir()) / "under a file"))
    assert plus(2) == 2 and len(compiles) == 3


def test_the_least_recently_used_go_first(folder, compiles, monkeypatch):
    plus(0)
    size = sum(entry.stat().st_size for entry in folder.iterdir())
    monkeypatch.setattr(cache, "MOST_BYTES", 4 * size)
    (folder / "notes.txt").write_bytes(bytes(9 * size))
    for n in range(1, 7):
        plus(n), plus(0)
    assert len(compiles) == 7 and (folder / "notes.txt").exists()
    assert sum(entry.stat().st_size for entry in folder.glob("?" * 64 + ".*")) <= cache.MOST_BYTES


@pytest.mark.slow
def test_a_loaded_kernel_does_not_lead_traces_into_files_opened_later(tmp_path):
    code = f"""
import tvmfront as tv
A = tv.placeholder((4,))
kernel = tv.build(tv.compute((4,), lambda i: A[i] * 3), [A])
files = [open({str(tmp_path)!r} + f"/{{n}}", "w") for n in range(8)]
print("tvf_function" in kernel.source())
"""
    # The second process finds the kernel in the cache, and imports TVM only for its source.
    assert [run_python(code) for _ in range(2)] == ["True\n"] * 2


def test_an_edit_in_a_linked_folder_changes_the_key(tmp_path, monkeypatch):
    (tmp_path / "package" / "runtime").mkdir(parents=True)
    (tmp_path / "schedules").mkdir()
    (tmp_path / "package" / "schedules").symlink_to("../schedules")
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "package" / "runtime" / "cache.py"))
    monkeypatch.setattr(cache, "_compiler_identity", cache._compiler_identity.__wrapped__)
    (tmp_path / "schedules" / "rows.py").write_text("ROWS = 8")
    before = cache.key("program")
    assert cache.key("program") == before
    (tmp_path / "schedules" / "rows.py").write_text("ROWS = 16")
    assert cache.key("program") != before
