"""An exported library works from C and C++, alone and beside others, and exporting is safe."""

import os
import re
import resource
import shutil

import numpy as np
import pytest
from exporting import (
    FFI_HEADERS,
    SOURCES,
    STRICT,
    compile_c,
    needed_libraries,
    ops,
    plus,
    run,
    run_bare,
    symbols,
)
from support import N, run_python, vector

import tvmfront as tv
from tvmfront.commands.cli import main

ODD_NAMES = ['a"b', "é x", "2x", "int", "*/", "??/", "\\", "中", "class", "NULL", "size_t", "tvf"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("ops") / "libops.so"
    assert tv.export(ops(), path) == str(path.with_name("ops.h"))
    return path


@pytest.fixture(scope="module")
def oddly_named(tmp_path_factory):
    """Kernel n adds n to its input. The last has all the names for its parameters."""
    X = vector()
    names = [*ODD_NAMES, "a b", "a-b", "a_b_dl", "odd_names_last_error", "free", "exp"]
    kernels = {
        name: (tv.Schedule(tv.compute((N,), lambda i, n=n: X[i] + (1 if n == 17 else n))), [X])
        for n, name in enumerate(names)
    }
    size = tv.size("int")
    inputs = [tv.placeholder((size,), name=name) for name in (*ODD_NAMES, "same", "same")]
    total = tv.compute((size,), lambda i: sum(x[i] for x in inputs), name="same")
    path = tmp_path_factory.mktemp("odd") / "libodd names.so"
    tv.export(kernels | {"main": (tv.Schedule(total), inputs)}, path)
    return path


def test_right_and_wrong_calls_from_c(library, tmp_path):
    program = compile_c("calls.c", tmp_path, library)
    assert run_bare(program).startswith(("x86-64-v", "aarch64"))
    prototype = (
        "int matmul(const float *A, const float *B, float *C, int64_t M, int64_t K, int64_t N);"
    )
    assert prototype in library.with_name("ops.h").read_text()


@pytest.mark.slow
def test_the_entries_are_free_of_undefined_behaviour(tmp_path):
    flags = ["-fsanitize=undefined", "-fno-sanitize-recover=all"]
    tv.export(ops(), path := tmp_path / "libops.a", compiler=" ".join(["cc", *flags]))
    program = compile_c("calls.c", tmp_path, path, flags=[*flags, "-lm", "-pthread"])
    assert run_bare(program).startswith(("x86-64-v", "aarch64"))


def test_it_is_small_and_shows_only_what_its_header_declares(library, tmp_path):
    assert needed_libraries(library) <= {"libc", "libm", "libpthread"}
    code = re.sub(r"/\*.*?\*/", "", library.with_name("ops.h").read_text(), flags=re.DOTALL)
    assert symbols(library, "--dynamic", "--defined-only") == set(re.findall(r"(\w+)[(\[]", code))
    plus(1).export(tmp_path / "libplus.so")
    assert (tmp_path / "libplus.so").stat().st_size < 100_000


def test_threads_forks_and_dlclose(library, tmp_path):
    program = compile_c("unloading.c", tmp_path, flags=["-pthread", "-ldl"])
    assert run_bare(program, library) == "unloaded\n"


def test_a_bad_thread_setting_is_an_error(library, tmp_path):
    source = """#include <stdio.h>\n#include "ops.h"
        int main(void) { int n = matmul(0, 0, 0, 0, 0, 0); puts(ops_last_error()); return n; }"""
    printed = run_bare(compile_c(source, tmp_path, library), status=1, TVMFRONT_NUM_THREADS="many")
    assert "TVMFRONT_NUM_THREADS must be from 1 to 1024" in printed


def test_four_libraries_share_a_cpp_program_built_by_cmake(library, oddly_named, tmp_path):
    archives = [tmp_path / "libfirst.a", tmp_path / "libsecond.a"]
    plus(3, "first").export(archives[0])
    plus(2, "second").export(archives[1])
    assert all("first" in name for name in symbols(archives[0], "--extern-only", "--defined-only"))
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in "cmake", "make", "c++", "as", "ld", "uname":
        (tools / name).symlink_to(shutil.which(name))
    libraries = ";".join(map(str, [library, oddly_named, *archives]))
    run("cmake", "-S", SOURCES, "-B", tmp_path / "build", f"-DLIBRARIES={libraries}", PATH=tools)
    run("cmake", "--build", tmp_path / "build", PATH=tools)
    assert run_bare(tmp_path / "build/together") == "64 7 [first: X is NULL] [] 2.718\n"


@pytest.mark.parametrize("language", ["cc -xc -std=c99", "c++ -xc++ -std=c++11", "clang -xc++"])
def test_names_stay_text_in_the_header(language, oddly_named, tmp_path):
    system = ["errno", "math", "stdio", "stdlib", "string", "dlpack/dlpack"]
    included = [*(f"<{name}.h>" for name in system), *['"odd names.h"'] * 2]
    (source := tmp_path / "use").write_text("".join(f"#include {name}\n" for name in included))
    folders = "-I", oddly_named.parent, "-isystem", FFI_HEADERS
    assert run(*language.split(), *STRICT, *folders, "-fsyntax-only", source) == ""


def test_odd_names_keep_their_kernels_apart(oddly_named):
    for n, name in enumerate([*ODD_NAMES, "a b", "a-b", "a_b_dl"]):
        assert tv.load(oddly_named, name)([0]).tolist() == [n]
    assert tv.load(oddly_named, "main")(*[[1]] * 14).tolist() == [14]
    visible = symbols(oddly_named, "--dynamic", "--defined-only")
    assert {"kernel_free", "kernel_exp", "kernel_2x", "e_x", "a_b", "a_b_2", "a_b_3"} <= visible
    assert not visible & {"free", "exp", "main"}


@pytest.mark.slow
def test_it_is_the_same_in_any_process_and_folder(tmp_path):
    code = """
        import exporting, tvmfront as tv
        {}
        for name in "libops.so", "libops.a":
            tv.export({{"pick": exporting.ops()["pick"]}}, "{}/" + name)
    """
    run_python(code.format("exporting.plus(1)", tmp_path / "there"), PYTHONHASHSEED=7)
    for name in "libops.so", "libops.a":
        tv.export({"pick": ops()["pick"]}, tmp_path / "here" / name)
        for each in name, "ops.h":
            assert (
                str(SOURCES.parent.parent).encode() not in (tmp_path / "here" / each).read_bytes()
            )
        assert (tmp_path / "here" / name).read_bytes() == (tmp_path / "there" / name).read_bytes()
    assert (tmp_path / "here/ops.h").read_text() == (tmp_path / "there/ops.h").read_text()


def test_a_failed_export_leaves_the_old_files(tmp_path, monkeypatch):
    path, replacement = tmp_path / "out" / "libplus.so", plus(2, "other")
    plus(1).export(path)
    before = {each: each.read_bytes() for each in path.parent.iterdir()}
    with pytest.raises(tv.BuildError, match="cannot run 'no-such-cc'"):
        replacement.export(path, compiler="no-such-cc")

    # The disk fills up after the header has been written, part of the way through the library.
    limits, make_folders = resource.getrlimit(resource.RLIMIT_FSIZE), os.makedirs

    def then_fill_the_disk(folder, *args, **options):
        make_folders(folder, *args, **options)
        if folder == str(path.parent):
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))

    monkeypatch.setattr(os, "makedirs", then_fill_the_disk)
    try:
        with pytest.raises(tv.BuildError, match="cannot write .*libplus.so"):
            replacement.export(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {each: each.read_bytes() for each in path.parent.iterdir()} == before


def test_what_cannot_be_exported_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.h").write_text("int mine;")
    (tmp_path / "libfolder.so").mkdir()
    k, in_place = plus(1), tv.jit(lambda x: x + 1)
    in_place(x := np.zeros(9, np.float32), out=x)
    for what, path, options, message in [
        (k, "libk.dll", {}, "must end in .so"),
        (k, None, {}, "expected a path"),
        (k, "libmine.so", {}, "would replace mine.h"),
        (k, "libfolder.so", {}, "is not a file"),
        (k, "mine.h/libk.so", {}, "cannot write"),
        ([], "libk.so", {}, "nothing to export"),
        (vector(), "libk.so", {}, "cannot export"),
        ([k, k], "libk.so", {}, "two kernels are named plus"),
        ({3: k}, "libk.so", {}, "a name must be"),
        (in_place.kernels, "libk.so", {}, "overwrite an input"),
        (k, "libk.so", {"target": "x86"}, "not a target.*x86-64-v3"),
        (k, "libk.so", {"target": []}, "is empty"),
        (k, "libk.so", {"target": ["aarch64", "x86-64-v2"]}, "a library for each"),
        (k, "libk.so", {"target": "wasm32"}, "go together"),
        (k, "k.wasm", {}, "go together"),
        (k, "libk.so", {"freestanding": True}, "end its path in .a"),
        (k, "libk.a", {"target": "cortex-m4"}, "needs fixed shapes.*sizes N"),
        (k, "libk.a", {"target": ["cortex-m4", "cortex-m4f"]}, "name one"),
        (k, "libk.a", {"target": "sm_80", "freestanding": True}, "cannot be freestanding"),
        (k, "libk.so", {"compiler": 3}, "must be a command"),
        (k, "libk.so", {"compiler": "true"}, "true wrote nothing"),
    ]:
        with pytest.raises(tv.Error, match=message):
            tv.export(what, path, **options)
    assert set(os.listdir()) - {"cache"} == {"mine.h", "libfolder.so"}
    assert (tmp_path / "mine.h").read_text() == "int mine;"


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(
        "from exporting import ops, plus\npick = ops()['pick']\nboth = [plus(1), pick]\n"
    )
    assert main(["export", "model.py:pick"]) == 0
    assert main(["export", "model.py:both", "-o", "lib/libboth.a", "--target", "aarch64"]) == 0
    assert tv.load("libpick.so")([1, 2], [1], 4).tolist() == [8]
    assert capsys.readouterr().out.splitlines() == [
        "wrote libpick.so and pick.h",
        "wrote lib/libboth.a and lib/both.h",
    ]
    assert main(["inspect", "lib/libboth.a"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "lib/libboth.a: a static library for aarch64"
    assert lines[4:] == [
        "picked(X: float32[N], rows: int32[M], scale: float32) -> picked: float32[M]",
        "  int picked(const float *X, const int32_t *rows, float scale, float *picked, int64_t N, "
        "int64_t M);",
        "  target aarch64, which needs neon",
    ]
    assert main(["inspect", "model.py"]) == main(["export", "model.py:ops", "-o", "x"]) == 1
    assert "model.py is not a library that tvmfront exported" in capsys.readouterr().err
