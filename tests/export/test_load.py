"""Exported libraries come back into Python, and files that are not whole are refused."""

import gzip
import shutil

import ml_dtypes
import numpy as np
import pytest
import torch
from exporting import ops, plus, run
from support import ROOT, assert_gives, matmul, run_python, whole_numbers

import tvmfront as tv
from tvmfront.runtime import metadata
from tvmfront.scheduling.variants import Recipe, Variant

SCALARS = ["bool", "int8", "uint16", "int64", "uint64", "float16", "bfloat16", "float32", "float64"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    scalars = [tv.scalar(name, name) for name in SCALARS]
    echo = [tv.compute((1,), lambda i, x=x: x, name=f"echo{n}") for n, x in enumerate(scalars)]
    path = tmp_path_factory.mktemp("ops") / "libops.so"
    tv.export(ops() | {"echo": (echo, scalars)}, path)
    return path


@pytest.mark.slow
def test_a_loaded_kernel_is_called_like_a_built_one(library):
    loaded, (A, B, C) = tv.load(library, name="matmul"), matmul()
    assert type(loaded) is tv.Kernel and repr(loaded) == repr(tv.build(C, [A, B], name="matmul"))
    a, b = whole_numbers((70, 130)), whole_numbers((45, 130))
    assert_gives(loaded, [a, b.T.copy()], a @ b.T)
    assert np.array_equal(loaded(torch.from_numpy(a)[::2], b.T), a[::2] @ b.T)
    assert tv.load(library, "differences")([1, 2, 4], K=1).tolist() == [11, 41]
    with pytest.raises(tv.CallError, match=r"B has shape \(45, 130\), but it must be \(K, N\)"):
        loaded(a, b)
    with pytest.raises(tv.BoundsError, match=r"X\[rows\[i\]\].*the index is 2"):
        tv.load(library, "pick")([1, 2], [2], 1.0)
    with pytest.raises(tv.Error, match="objdump"):
        loaded.source()
    with pytest.raises(tv.BuildError, match="only machine code"):
        loaded.export(library)


@pytest.mark.slow
def test_the_exported_code_is_the_built_code(tmp_path):
    from tvmfront.building.builder import BuiltKernel

    # Two schedules, chosen by size, which add in different orders.
    A, B, C = matmul()
    fast, plain = tv.build(C, [A, B])._recipe, tv.Schedule(C)
    variants = [Variant(tv.schedules.default(C), [(9, 2000, 40)]), Variant(plain, [(1, 2000, 1)])]
    built = BuiltKernel(Recipe("both", fast.signature, variants), tv.Target.host())
    built.export(tmp_path / "libboth.so")
    for rows, columns in (9, 40), (1, 1):
        a, b = np.random.default_rng(0).random((2, 2000, 40), np.float32)
        a, b = a.T[:rows], b[:, :columns]
        assert tv.load(tmp_path / "libboth.so")(a, b).tobytes() == built(a, b).tobytes()


def test_loading_needs_neither_tvm_nor_a_compiler(library):
    code = f"""
        import sys, tvmfront as tv
        print(tv.load({str(library)!r}, "matmul")([[2]], [[3]]))
        print([x for x in ("tvm", "tvm_ffi", "tvmfront.compiling.compiler") if x in sys.modules])
    """
    assert run_python(code, PATH="/nonexistent") == "[[6.]]\n[]\n"


def test_tvms_ffi_calls_it(library):
    import tvm_ffi

    module = tvm_ffi.load_module(str(library))
    a, c = whole_numbers((5, 3)), np.empty((5, 5), np.float32)
    module.matmul(a, torch.from_numpy(a).T, tvm_ffi.from_dlpack(c))
    assert np.array_equal(c, a @ a.T)
    module.differences(np.float32([1, 2, 4]), steps := np.empty(2, np.float32), 1)
    assert steps.tolist() == [11, 41]
    for call, error, message in [
        (lambda: module.matmul(a, a, c), ValueError, "B has shape"),
        (lambda: module.matmul(a, a), ValueError, "expected 3 arguments, not 2"),
        (lambda: module.matmul(a, None, c), ValueError, "B must be a tensor"),
        (lambda: module.differences(a[0], steps, 0.5), ValueError, "must be an integer"),
        (lambda: module.pick(a[0], np.int32([0, 3]), 1.0, steps), IndexError, "the index is 3"),
    ]:
        with pytest.raises(error, match=message):
            call()

    types = [ml_dtypes.bfloat16 if name == "bfloat16" else name for name in SCALARS]
    outputs = [torch.empty(1, dtype=getattr(torch, name)) for name in SCALARS]
    for x in 0.1, -2049.0, 2051, 65519.0, 65520.0, 1e39, 3e-8, 6.1e-5, 1e-39, -0.0, -np.inf, np.nan:
        given = [True, -128, 65535, -(2**63), 2**63 - 1, *[x] * 4]
        module.echo(*given, *outputs)
        with np.errstate(over="ignore"):
            expected = [np.array(each).astype(to) for each, to in zip(given, types, strict=True)]
        got = [each.view(torch.uint8).numpy().tobytes() for each in outputs]
        assert got == [each.tobytes() for each in expected], x
    for n, wrong in (0, 2), (1, 128), (1, -129), (2, 65536), (2, -1), (3, 0.5), (7, "1"):
        with pytest.raises(ValueError, match=f"{SCALARS[n]} must be a number that its type can"):
            module.echo(*given[:n], wrong, *given[n + 1 :], *outputs)


def test_a_rewritten_path_gives_the_new_code_and_leaves_the_old(tmp_path):
    path, loaded = tmp_path / "libplus.so", []
    for amount in 1, 2:
        plus(amount).export(path)
        loaded.append(tv.load(path))
    path.write_bytes(b"")
    assert [kernel([0]).tolist() for kernel in loaded] == [[1], [2]]


def test_a_stripped_library_loads(library, tmp_path):
    run("strip", "-o", tmp_path / "stripped", library)
    assert (tmp_path / "stripped").stat().st_size < library.stat().st_size
    assert tv.load(tmp_path / "stripped", "matmul")([[2]], [[3]]).tolist() == [[6]]


def test_files_that_are_not_whole_libraries_are_refused(library, tmp_path):
    whole, path = library.read_bytes(), tmp_path / "libbad.so"
    middle, heading = len(whole) // 3, whole.index(b"tvmfront library 1 ")
    cuts = [*range(0, len(whole), 997), len(whole) - 1, *range(heading, heading + 99, 7)]
    for data, message in [
        *((whole[:cut], "cut short") for cut in cuts),
        (whole[:middle] + bytes(64) + whole[middle + 64 :], "has changed"),
        (whole.replace(b'"rank":2', b'"rank":3'), "has changed"),
        (whole[:40] + b"\xff" * 8 + whole[48:], "cut short"),
        (whole.replace(b"library 1 ", b"library 3 "), "format 3, from a newer tvmfront"),
        (b"just some text", "not a library that tvmfront exported$"),
    ]:
        path.write_bytes(data)
        with pytest.raises(tv.LoadError, match=message):
            tv.load(path, "matmul")
    plus(1).export(tmp_path / "libplus.a")
    for arguments, message in [
        ([shutil.which("ls")], "not a library that tvmfront exported"),
        ([tv._native.__file__], "not a library that tvmfront exported"),
        ([tmp_path / "libplus.a"], "not a shared library"),
        ([tmp_path / "missing.so"], "No such file"),
        ([tmp_path], "not a file"),
        ([3], "expected the path"),
        ([library], "several kernels; pass name= with one of matmul, pick"),
        ([library, "other"], "no kernel named 'other'"),
        ([library, "pick", "opencl"], "exported for cpu, so it cannot run on opencl"),
    ]:
        with pytest.raises(tv.LoadError, match=message):
            tv.load(*arguments)


def test_code_for_another_cpu_is_refused(library, tmp_path, monkeypatch):
    host = tv.Target.host()
    other = "aarch64" if host.arch == "x86_64" else "x86-64-v1"
    plus(1).export(tmp_path / "libother.so", other)
    with pytest.raises(tv.LoadError, match=f"and this is {host.arch}"):
        tv.load(tmp_path / "libother.so")
    monkeypatch.setattr(tv.device("cpu"), "target", tv.Target(arch=host.arch))
    with pytest.raises(tv.LoadError, match="this CPU cannot run pick.* it lacks .*(sse4|neon)"):
        tv.load(library, "pick")


def test_a_library_in_the_first_format_still_loads(tmp_path):
    """Never export this file again: it stands for those that users have."""
    path = tmp_path / "libops.so"
    path.write_bytes(gzip.decompress((ROOT / "tests/data/library-v1.so.gz").read_bytes()))
    names = [kernel["name"] for kernel in metadata.read(path)[1]["kernels"]]
    assert names == ["matmul", "pick", "differences", "pick_opencl", "differences_opencl"]
    if tv.Target.host().arch != "x86_64":
        return
    a = whole_numbers((70, 130))
    assert_gives(tv.load(path, "matmul"), [a, a.T.copy()], a @ a.T)
    for suffix in "", "_opencl":
        assert tv.load(path, f"differences{suffix}")([1, 2, 4], K=1).tolist() == [11, 41]
        assert tv.load(path, f"pick{suffix}")([1, 2], [1], 4).tolist() == [8]
        with pytest.raises(tv.BoundsError, match="the index is 2"):
            tv.load(path, f"pick{suffix}")([1, 2], [2], 4)
