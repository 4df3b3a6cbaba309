"""Exports for other CPUs, run under qemu-user and wasmtime, and freestanding ones."""

import ctypes
import re
import shutil

import numpy as np
import pytest
import wasmtime
from exporting import compile_c, needed_libraries, ops, plus, run, run_bare, symbols
from support import N, vector, whole_numbers

import tvmfront as tv
from tvmfront.runtime import metadata

pytestmark = pytest.mark.slow


def mixture():
    """Fixed shapes, and all that differs between CPUs: halves, 64 bits, atomics, libm, tails."""
    A, B = tv.placeholder((19, 37), name="A"), tv.placeholder((37, 21), "float16", name="B")
    labels = tv.placeholder((19,), "int64", name="labels")
    shares = tv.softmax(A @ B.astype("float32") / 64)
    table, n = tv.constant(np.arange(8) * 10**17), tv.reduce_axis(19, name="n")
    outputs = [
        shares.astype("float16"),
        tv.compute((19,), lambda i: table[labels[i]] * 31 // (labels[18 - i] - 3)),
        tv.compute((19,), lambda i: tv.arctan(shares[i, i].astype("float64"))),
        tv.compute((19,), lambda i: tv.sin(A[i, 0] * 1e6) + (A[i, 1] * 1e9).astype("int32") % 7),
        tv.scatter((8,), (labels[n],), A[n, 2], axis=[n], op="max"),
        tv.scatter((8,), (labels[n],), labels[n], axis=[n], op="add"),
    ]
    inputs = [A, B, labels]
    arrays = [whole_numbers(x.shape, str(x.dtype), seed) for seed, x in enumerate(inputs)]
    return (outputs, inputs), arrays, tv.evaluate(outputs, inputs)(*arrays)


def in_parallel(program, target):
    """The automatic schedule, with the scatters as atomic updates."""
    outputs, inputs = program
    s = tv.schedules.default(outputs, target)
    for scatter in outputs[-2:]:
        s[scatter].parallel(s[scatter].reduce_axes[0])
    return s, inputs


def assert_right(printed, expected):
    for wanted in expected:
        got, printed = (
            np.frombuffer(printed[: wanted.nbytes], wanted.dtype),
            printed[wanted.nbytes :],
        )
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(
                got, wanted.ravel(), rtol=2e-3 if got.itemsize == 2 else 1e-5
            )
        else:
            assert got.tolist() == wanted.ravel().tolist()
    assert printed == b""


def printing_program(arrays, expected, start="#include <unistd.h>", workspace=False):
    """C that calls `mixed` on the arrays, and writes the outputs' bytes."""
    lines = [start, '#include "mixed.h"']
    for n, array in enumerate([*arrays, *map(np.zeros_like, expected)]):
        words = np.frombuffer(array.tobytes() + bytes(-array.nbytes % 8), np.uint64)
        lines.append(f"static uint64_t a{n}[] = {{{', '.join(map(hex, words))}}};")
    arguments = [f"(void *)a{n}" for n in range(len(arrays) + len(expected))]
    if workspace:
        lines.append("static char room[mixed_WORKSPACE_BYTES];")
        arguments += ["room", "sizeof room"]
    lines.append(f"int main(void) {{\nint status = mixed({', '.join(arguments)});")
    for n, array in enumerate(expected, len(arrays)):
        lines.append(f"status |= write(1, a{n}, {array.nbytes}) != {array.nbytes};")
    return "\n".join([*lines, "return status;\n}\n"])


def emulator(arch, *options):
    return shutil.which(f"qemu-{arch}"), "-L", f"/usr/{arch}-linux-gnu", *options


def test_one_library_picks_the_x86_level_and_never_runs_what_the_cpu_lacks(tmp_path):
    source = r"""#include <stdio.h>
        #include "all.h"
        #include "new.h"
        int main(void) {
            float x[100] = {0}, y[100];
            int status = plus(x, y, 100);
            printf("%d %g %s\n", status, y[99], plus_target());
            status = recent(x, y, 100);
            printf("%d %s\n", status, status ? recent_last_error() : recent_target());
            return 0;
        }"""
    libraries = tmp_path / "liball.so", tmp_path / "libnew.so"
    # Before v3, float16 is converted by helpers, which each level's code has under the same names.
    X = vector()
    rounded = tv.compute((N,), lambda i: (X[i] + 1).astype("float16").astype("float32"))
    tv.build(rounded, [X], name="plus").export(libraries[0], "x86-64")
    plus(2, "recent").export(libraries[1], ["x86-64-v3", "x86-64-v4"])
    code = run("x86_64-linux-gnu-objdump", "-d", libraries[0])
    assert all(re.search(rf"addps.*%{register}mm", code) for register in "xyz")
    program = compile_c(source, tmp_path, *libraries, compiler="x86_64-linux-gnu-gcc")
    refusal = "5 recent: this CPU cannot run the library's code for x86-64-v3: it lacks avx"
    for cpu, level, second in [
        ("qemu64", 1, refusal),
        ("Nehalem", 2, refusal),
        ("SandyBridge", 2, refusal + "2"),
        ("Haswell,-xsave", 2, refusal),
        ("Haswell", 3, "0 x86-64-v3"),
    ]:
        printed = run_bare(*emulator("x86_64", "-cpu", cpu), program)
        assert printed.splitlines() == [f"0 1 x86-64-v{level}", second], cpu
    if (host := tv.Target.host()).arch == "x86_64":
        level = 4 if "avx512vl" in host.features else 3
        assert run_bare(program).startswith(f"0 1 x86-64-v{level}")
        loaded = tv.load(libraries[0])
        assert loaded.target.vector_bytes == host.vector_bytes and loaded([1]).tolist() == [2]


def test_a_built_kernel_runs_on_the_cpu_that_it_was_built_for(tmp_path):
    """C asks the CPU for each feature that Python found in /proc."""
    plus(1).export(tmp_path / "libplus.so")
    library = ctypes.CDLL(tmp_path / "libplus.so")
    library.plus_target.restype = ctypes.c_char_p
    (build,) = metadata.read(tmp_path / "libplus.so")[1]["kernels"][0]["builds"]
    assert library.plus_target().decode() == build["target"]
    assert set(build["needs"]["features"]) == tv.Target.host().features


@pytest.mark.parametrize("arch, target", [("aarch64", "aarch64"), ("x86_64", "x86-64-v1")])
def test_under_qemu(arch, target, tmp_path):
    program, arrays, expected = mixture()
    scheduled = in_parallel(program, tv.Target(arch=arch))
    tv.export({"mixed": scheduled}, path := tmp_path / "libmixed.so", target)
    assert needed_libraries(path) <= {"libc", "libm", "libpthread"}
    source, compiler = printing_program(arrays, expected), f"{arch}-linux-gnu-gcc"
    executable = compile_c(source, tmp_path, path, compiler=compiler)
    assert_right(run_bare(*emulator(arch), executable, text=False), expected)


def test_run_time_sizes_and_errors_on_aarch64(tmp_path):
    with_dot_products = tv.Target(arch="aarch64", features={"neon", "dotprod"})
    tv.export(ops(), path := tmp_path / "libops.a", ["aarch64", with_dot_products])
    flags = ["-lm", "-pthread"]
    program = compile_c("calls.c", tmp_path, path, compiler="aarch64-linux-gnu-gcc", flags=flags)
    for cpu, chosen in ("cortex-a53", "aarch64\n"), ("neoverse-n1", "aarch64+dotprod\n"):
        assert run_bare(*emulator("aarch64", "-cpu", cpu), program) == chosen


def test_webassembly(tmp_path):
    program, arrays, expected = mixture()
    scheduled = in_parallel(program, tv.Target(arch="wasm32", features={"simd128"}))
    tv.export(ops() | {"mixed": scheduled}, path := tmp_path / "ops.wasm", "wasm32")
    assert metadata.read(path)[1]["machine"] == "wasm32"
    store = wasmtime.Store()
    exports = wasmtime.Instance(store, wasmtime.Module.from_file(store.engine, path), []).exports(
        store
    )
    memory = exports["memory"]

    def put(array):
        address = exports["ops_allocate"](store, array.nbytes)
        memory.write(store, array.tobytes(), address)
        return address

    def get(address, size):
        return bytes(memory.read(store, address, address + size))

    def error():
        return get(exports["ops_last_error"](store), 200).partition(b"\0")[0].decode()

    outputs = [put(np.zeros_like(x)) for x in expected]
    assert exports["mixed"](store, *map(put, arrays), *outputs) == 0
    assert_right(b"".join(map(get, outputs, (x.nbytes for x in expected))), expected)

    a, b = whole_numbers((67, 300)), whole_numbers((300, 45))
    pointers = put(a), put(b), put(np.zeros((67, 45), np.float32))
    sizes = set()
    for _ in range(20):
        assert exports["matmul"](store, *pointers, 67, 300, 45) == 0
        sizes.add(memory.data_len(store))
    assert get(pointers[2], 67 * 45 * 4) == (a @ b).tobytes() and len(sizes) == 1
    assert exports["matmul"](store, *pointers, 2**20, 2**20, 1) == 1
    assert error() == "matmul: A has shape (M, K), which at these sizes cannot fit in memory"
    assert exports["pick"](store, pointers[0], put(np.int32([9])), 1.0, pointers[2], 4, 1) == 2
    assert "the index is 9, and there are 4 elements" in error()
    exports["ops_free"](store, pointers[0])


def test_freestanding_on_this_cpu(tmp_path):
    program, arrays, expected = mixture()
    path = tmp_path / "libmixed.a"
    header = tv.export({"mixed": in_parallel(program, "cpu")}, path, freestanding=True)
    allowed = {"memcpy", "memset", "atan", "sinf", "_GLOBAL_OFFSET_TABLE_"}
    assert symbols(path, "--undefined-only") <= allowed
    with open(header) as file:
        size = int(re.search(r"mixed_WORKSPACE_BYTES (\d+)", file.read())[1])
    run(
        "cc",
        "-shared",
        "-Wl,--whole-archive",
        path,
        "-Wl,--no-whole-archive",
        "-lm",
        "-o",
        f"{path}.so",
    )
    library = ctypes.CDLL(f"{path}.so")
    library.mixed_last_error.restype = ctypes.c_char_p
    outputs = [np.zeros_like(x) for x in expected]
    room = np.full(size + 200, 0xA5, np.uint8)

    def call(changes=(), start=room.ctypes.data + 1, length=size):
        addresses = dict(enumerate(x.ctypes.data for x in (*arrays, *outputs))) | dict(changes)
        status = library.mixed(*map(ctypes.c_void_p, (*addresses.values(), start, length)))
        return status, library.mixed_last_error().decode()

    assert call() == (0, "")
    assert_right(b"".join(x.tobytes() for x in outputs), expected)
    assert room[0] == 0xA5 and (room[size + 1 :] == 0xA5).all() and (room != 0xA5).any()
    assert call(length=size - 1) == (1, "mixed: the workspace is too small")
    assert call(start=None) == (1, "mixed: the workspace is NULL")
    assert call({1: None}) == (1, "mixed: B is NULL")
    assert call({0: arrays[0].ctypes.data + 1}) == (1, "mixed: A is not aligned for its type")
    assert call({0: room.ctypes.data}) == (1, "mixed: A overlaps the workspace")
    assert call({4: arrays[2].ctypes.data})[1].endswith("overlaps another array")
    arrays[2][5] = 8
    status, message = call()
    assert status == 2 and "labels[" in message


def test_a_freestanding_workspace_is_reused_and_limited(tmp_path):
    X = chain = tv.placeholder((1000,), name="X")
    for _ in range(6):
        chain = tv.compute((1000,), lambda i, x=chain: x[999 - i] + x[i])
    header = tv.export((tv.Schedule(chain), [X]), tmp_path / "libchain.a", freestanding=True)
    with open(header) as file:
        assert "_WORKSPACE_BYTES 8015\n" in file.read()
    wide = tv.compute((1 << 30,), lambda i: X[i % 1000], name="wide")
    with pytest.raises(
        tv.BuildError, match="with wide, the workspace could pass the limit of 2 GiB"
    ):
        tv.export((tv.Schedule(tv.sum(wide)), [X]), tmp_path / "libwide.a", freestanding=True)


@pytest.mark.parametrize(
    "target, flags",
    [
        ("cortex-m0", ["-mcpu=cortex-m0"]),
        ("cortex-m4f", ["-mcpu=cortex-m4", "-mfloat-abi=hard"]),
    ],
)
def test_cortex_m(target, flags, tmp_path):
    program, arrays, expected = mixture()
    machine = tv.Target(arch=target.removesuffix("f"))
    what = program if target == "cortex-m4f" else in_parallel(program, machine)
    tv.export({"mixed": what}, path := tmp_path / "libmixed.a", target)
    source = printing_program(arrays, expected, '#include "bare_thumb.h"', workspace=True)
    flags = [*flags, "-mthumb", "-O1", "-nostartfiles", "-Wl,--gc-sections,--fatal-warnings", "-lm"]
    executable = compile_c(source, tmp_path, path, compiler="arm-none-eabi-gcc", flags=flags)
    assert "Microcontroller" in run("readelf", "-A", executable)
    assert not symbols(executable, nm="arm-none-eabi-nm") & {"malloc", "_sbrk", "abort"}
    assert_right(run_bare(shutil.which("qemu-arm"), executable, text=False), expected)


def test_a_microcontroller_gets_no_packed_copies(tmp_path):
    A, B = tv.placeholder((32, 64), name="A"), tv.placeholder((64, 64), name="B")
    header = tv.export({"product": (A @ B, [A, B])}, tmp_path / "libproduct.a", "cortex-m4f")
    with open(header) as file:
        assert re.search(r"product_WORKSPACE_BYTES\D*0\b", file.read())


@pytest.mark.parametrize("arch", ["aarch64", "wasm32"])
def test_dot_products_of_every_sign(arch, tmp_path):
    rng, types = np.random.default_rng(0), ["int8", "uint8"] * 2
    shapes = (19, 37), (19, 37), (37, 21), (37, 21)
    inputs = [
        tv.placeholder(*each, name=f"x{n}")
        for n, each in enumerate(zip(shapes, types, strict=True))
    ]
    arrays = [rng.choice([0, 127, 128, 255], x.shape).astype(str(x.dtype)) for x in inputs]
    outputs, expected = (
        [a.astype("int32") @ b.astype("int32") for a in x[:2] for b in x[2:]]
        for x in (inputs, arrays)
    )
    if arch == "aarch64":
        target = tv.Target(arch=arch, features={"neon", "dotprod"})
        tv.export({"mixed": (outputs, inputs)}, path := tmp_path / "libmixed.so", target)
        code = run("aarch64-linux-gnu-objdump", "-d", path)
        assert "\tsdot\t" in code and "\tudot\t" in code
        source, compiler = printing_program(arrays, expected), "aarch64-linux-gnu-gcc"
        executable = compile_c(source, tmp_path, path, compiler=compiler)
        printed = run_bare(*emulator(arch, "-cpu", "neoverse-n1"), executable, text=False)
    else:
        tv.export({"mixed": (outputs, inputs)}, path := tmp_path / "dots.wasm", arch)
        store = wasmtime.Store()
        module = wasmtime.Module.from_file(store.engine, path)
        exports = wasmtime.Instance(store, module, []).exports(store)
        places = [exports["dots_allocate"](store, x.nbytes) for x in (*arrays, *expected)]
        for array, place in zip(arrays, places, strict=False):
            exports["memory"].write(store, array.tobytes(), place)
        assert exports["mixed"](store, *places) == 0
        printed = b"".join(exports["memory"].read(store, x, x + 19 * 21 * 4) for x in places[4:])
    assert_right(printed, expected)
