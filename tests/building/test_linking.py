"""Kernels are linked without a C compiler, for either kind of CPU."""

import ctypes
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from exporting import compile_c, run, run_bare
from support import ROOT, N, vector

import tvmfront as tv
from tvmfront import system
from tvmfront.ast.signature import Signature
from tvmfront.compiling.accounts import Account
from tvmfront.compiling.compiler import compile_objects
from tvmfront.scheduling.variants import Recipe

HOST = tv.Target.host().arch
# Functions that each return 7 by way of one or two kinds of relocation.
ARM_LOAD = "adrp x1, {0}\n {1}, [x1, :lo12:{0}]\n {2}\n ret"
RELOCATED = {
    "x86_64": [
        "movl seven(%rip), %eax\n ret",
        "movq shared@GOTPCREL(%rip), %rax\n movl (%rax), %eax\n ret",
        "movl $-7, %edi\n jmp abs@PLT",
        "movl $-7, %edi\n jmp *abs@GOTPCREL(%rip)",
        "jmp elsewhere@PLT",
    ],
    "aarch64": [
        *(ARM_LOAD.format("seven", x, "") for x in ("ldrb w0", "ldrh w0", "ldr w0", "ldr x0")),
        ARM_LOAD.format("seven", "ldr q0", "fmov w0, s0"),
        "adrp x1, seven\n add x1, x1, :lo12:seven\n ldr w0, [x1]\n ret",
        "adrp x1, :got:shared\n ldr x1, [x1, :got_lo12:shared]\n ldr w0, [x1]\n ret",
        "adr x1, 1f\n ldrsw x2, [x1]\n ldr w0, [x1, x2]\n ret\n 1: .word seven - .",
        "mov w0, -7\n b abs",
        "mov x9, x30\n bl elsewhere\n ret x9",
        # At the end of a page.
        "b 1f\n .balign 4096\n .skip 4092\n 1: " + ARM_LOAD.format("seven", "ldr w0", ""),
    ],
}
ELSEWHERE = {"x86_64": "movl $7, %eax\n ret", "aarch64": "mov w0, 7\n ret"}


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "/nonexistent")
    monkeypatch.setitem(sys.modules, "ziglang", None)


def compiler_for(arch):
    return "cc" if arch == HOST else f"{arch}-linux-gnu-gcc"


def run_on(arch, *command):
    emulator = [shutil.which(f"qemu-{arch}"), "-L", f"/usr/{arch}-linux-gnu"] * (arch != HOST)
    return run_bare(*emulator, *command)


def assembled(text, folder, arch=HOST):
    (folder / "code.s").write_text(text + "\n")
    run(compiler_for(arch), "-c", folder / "code.s", "-o", folder / "code.o")
    return (folder / "code.o").read_bytes()


def mixture(x):
    """Several groups, vector constants, float16's helpers and libm."""
    rounded = np.exp(x / 9).astype("float16").astype("float64")
    return rounded[::-1] / rounded.sum() + np.sin(x * 1e9) + x % 0.7 - rounded.max()


def test_kernels_build_and_run_with_no_compiler(no_compiler):
    x, weights = np.arange(37) + 0.25, np.arange(37.0)
    np.testing.assert_allclose(tv.jit(mixture)(x), mixture(x), rtol=1e-12)
    X = tv.placeholder((37,), "float64")
    prepared = tv.build(X * np.cumsum(tv.constant(weights)), [X])
    assert np.array_equal(prepared(x), x * weights.cumsum())


def test_what_needs_a_compiler_names_the_extra(no_compiler, tmp_path):
    X = vector()
    custom = tv.custom("void f(const float *x, float *y, long n) {}", function="f")(lambda x: x)
    for needy in (
        lambda: tv.build(custom(X), [X]),
        lambda: tv.export((X + 1, [X]), tmp_path / "libk.so"),
        lambda: tv.export((X + 1, [X]), tmp_path / "libk.so", compiler="zig"),
    ):
        with pytest.raises(tv.BuildError, match="pip install 'ziglang"):
            needy()
    assert not list(tmp_path.glob("*k.*"))


def test_sorts_and_transforms_do_without_one_and_say_so(no_compiler):
    x = np.random.default_rng(0).normal(size=(3, 12))
    with pytest.warns(UserWarning, match="pip install 'ziglang"):
        ordered, spectrum = tv.jit(lambda x: (np.sort(x), abs(np.fft.fft(x))))(x)
    assert np.array_equal(ordered, np.sort(x)) and np.allclose(spectrum, abs(np.fft.fft(x)))


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_a_kernel_runs_under_each_cpus_loader(arch, tmp_path, monkeypatch):
    monkeypatch.setattr("tvmfront.compiling.compiler._LONGEST_OPTIMIZED_DRIVER", 0)
    X = tv.placeholder((N,), "float64", name="X")
    recipe = Recipe("mixture", Signature([mixture(X)], [X]), [])
    code = compile_objects(recipe, tv.Target(arch=arch), "f", Account())
    library = system.link(list(code.objects.values()), {}, "table", code.description.functions)
    (tmp_path / "kernel.so").write_bytes(library)
    flags = ["-std=c11", "-I", ROOT / "tvmfront/include", "-ldl"]
    source = Path(__file__).with_name("loader.c").read_text()
    loader = compile_c(source, tmp_path, compiler=compiler_for(arch), flags=flags)
    printed = run_on(arch, loader, tmp_path / "kernel.so").split()
    np.testing.assert_allclose(np.float64(printed), mixture(np.arange(37) + 0.25), rtol=1e-12)


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_each_kind_of_relocation(arch, tmp_path):
    names = [f"f{n}" for n in range(len(RELOCATED[arch]))]
    text = "".join(f".globl {x}\n{x}: {y}\n" for x, y in zip(names, RELOCATED[arch], strict=True))
    seven = ".section .rodata\n.skip 5000\n.balign 16\n{}: .quad 7, 0"
    other = f".globl elsewhere, shared\nelsewhere: {ELSEWHERE[arch]}\n" + seven.format("shared")
    objects = [assembled(x, tmp_path, arch) for x in (other, text + seven.format("seven"))]
    (tmp_path / "all.so").write_bytes(system.link(objects, {}, "table", names))
    source = f"""#include <dlfcn.h>
        #include <stdio.h>
        int main(void) {{
            int (**table)(void) = dlsym(dlopen("{tmp_path}/all.so", RTLD_NOW), "table");
            for (int n = 0; n < {len(names)}; n++) printf("%d", table[n]());
        }}"""
    program = compile_c(source, tmp_path, compiler=compiler_for(arch), flags=["-ldl"])
    assert run_on(arch, program) == "7" * len(names)


def test_data_is_aligned_and_no_page_is_both_writable_and_executable(tmp_path):
    data = {"first": b"abc", "empty": b"", "large": b"x" * 100_001}
    library = system.link([assembled(".globl f\nf: ret", tmp_path)], data, "table", list(data))
    (path := tmp_path / "data.so").write_bytes(library)
    table = (ctypes.c_void_p * 3).in_dll(ctypes.CDLL(path), "table")
    assert [(x % 64, ctypes.string_at(x)) for x in table] == [(0, x) for x in data.values()]
    mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    modes = {x[1] for x in mappings if x[-1] in (str(path), "[stack]")}
    assert modes - {"---p"} == {"r-xp", "rw-p"}


@pytest.mark.parametrize(
    "text, problem", [(".long x - .\n.data\nx: .long 1", "writable"), (".quad abs", "relocation")]
)
def test_what_it_cannot_link_is_refused(text, problem, tmp_path):
    with pytest.raises(ValueError, match=problem):
        system.link([assembled(f".globl f\nf: ret\n{text}", tmp_path)], {}, "table", ["f"])
