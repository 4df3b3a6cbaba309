"""Programs and checks that several test files share."""

import contextlib
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import fake_cuda
import numpy as np
import pytest
from guarded import guarded, poisoned

import tvmfront as tv
from tvmfront import _native
from tvmfront.ast.signature import Signature
from tvmfront.compiling import compiler
from tvmfront.lower import ir
from tvmfront.lower.emit.frame import Frame
from tvmfront.lower.emit.programs import write_loops
from tvmfront.lower.pipeline import optimized
from tvmfront.lower.printer import printed
from tvmfront.planning.plan import Plan
from tvmfront.schedules.sizes import scheduled
from tvmfront.scheduling.variants import Recipe, Variant

ROOT = Path(__file__).parent.parent
M, N, K = tv.sizes("M N K")
AVX2 = tv.Target(arch="x86_64", features={"avx", "avx2", "fma"})
AVX512 = tv.Target(arch="x86_64", features=AVX2.features | {"avx512f", "avx512bw", "avx512vl"})
HOST = tv.Target.host()
# Those that this machine can run.
TARGETS = [HOST, *(x for x in (AVX2, tv.Target(arch=HOST.arch)) if not HOST._lacks(x))]
on_each_target = pytest.mark.parametrize("target", TARGETS, ids=lambda x: f"{x.vector_bytes}-bytes")
GPUS = ("opencl", "vulkan", "cuda")
DEVICES = ("cpu", *GPUS)


def device_named(name):
    """A missing driver raises, so that no test is skipped unnoticed."""
    if name == "cuda":
        fake_cuda.driver()
    return tv.device(name)


def whole_numbers(shape, dtype="float32", seed=0):
    """Small enough that sums and products are exact in any order."""
    return np.random.default_rng(seed).integers(0, 8, shape).astype(dtype)


def matmul(dtype="float32"):
    A, B = tv.placeholder((M, K), dtype, name="A"), tv.placeholder((K, N), dtype, name="B")
    k = tv.reduce_axis(K, name="k")
    return A, B, tv.compute((M, N), lambda i, j: tv.sum(A[i, k] * B[k, j], axis=k), name="C")


def blur(dtype="uint16", mode="edge"):
    image = tv.placeholder((M, N), dtype, name="image")
    a = tv.extend(image, mode)
    across = tv.compute((M, N), lambda y, x: a[y, x - 1] + a[y, x] + a[y, x + 1], name="across")
    b = tv.extend(across, mode)
    out = tv.compute((M, N), lambda y, x: b[y - 1, x] + b[y, x] + b[y + 1, x], name="out")
    return image, across, out


def numpy_blur(image, mode="edge"):
    padded, (rows, columns) = np.pad(image, 1, mode), image.shape
    return sum(padded[y : y + rows, x : x + columns] for y in range(3) for x in range(3))


def vector(dtype="float32", name="A"):
    return tv.placeholder((N,), dtype, name=name)


@contextlib.contextmanager
def paranoid():
    """Every parallel loop uses threads, and workspace is poisoned and guarded."""
    _native.set_paranoid(True)
    try:
        yield
    finally:
        _native.set_paranoid(False)


def assert_gives(kernel, arrays, expected, at_end=True, **sizes):
    """Calls the kernel on guarded inputs and poisoned outputs."""
    expected = expected if isinstance(expected, tuple) else (expected,)
    inputs = [guarded(x, at_end) if isinstance(x, np.ndarray) else x for x in arrays]
    out = tuple(poisoned(np.shape(x), np.asarray(x).dtype, at_end) for x in expected)
    with paranoid():
        kernel(*inputs, out=out, **sizes)
    for got, wanted in zip(out, expected, strict=True):
        _assert_equal(got, wanted, f"at {sizes}")
    for given, original in zip(inputs, arrays, strict=True):
        _assert_equal(given, original, "an input changed")


def _assert_equal(got, wanted, message):
    got, wanted = np.asarray(got), np.asarray(wanted)
    if got.tobytes() != wanted.tobytes():
        wide = np.float32 if got.dtype.name == "bfloat16" else got.dtype
        np.testing.assert_array_equal(got.astype(wide), wanted.astype(wide), message)


def implementations(outputs, inputs):
    """The reference, plain loops, and the default schedule on every device."""
    yield tv.evaluate(outputs, inputs)
    yield tv.build(tv.Schedule(outputs), inputs)
    for name in DEVICES:
        print("on", name)
        yield tv.build(outputs, inputs, device_named(name))


def assert_all_give(outputs, inputs, arrays, expected, **sizes):
    for kernel in implementations(outputs, inputs):
        assert_gives(kernel, arrays, expected, **sizes)


def loop_ir(s, inputs, target=None):
    plan = Plan(s, target or tv.Target.host())
    return optimized(write_loops(plan, Frame(plan, Signature(s.outputs, inputs))), plan.target)


def assembly_for(s, inputs, target):
    """For a machine that may not be here."""
    return compiler.assembly(Recipe("kernel", Signature(s.outputs, inputs), [Variant(s)]), target)


def innermost_loops(block):
    loops = [each for each in ir.statements(block) if isinstance(each, ir.For)]
    return [x for x in loops if not any(isinstance(y, ir.For) for y in ir.statements(x.body))]


def uses_vectors(kernel, operation):
    """Whether the assembly has a packed float32 `operation`: add, mul or fma."""
    x86 = {"add": "addps", "mul": "mulps", "fma": r"(fmadd\d+ps|mulps)"}[operation]
    arm = {"add": "fadd", "mul": "fmul", "fma": "fmla"}[operation]
    return bool(re.search(rf"{x86}|{arm}\s+v\d+\.4s", kernel.source()))


def run_python(code, timeout=300, **environment):
    """Runs `code` in a new process, and returns what it printed."""
    variables = os.environ | {"PYTHONPATH": str(ROOT / "tests")} | environment
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={name: str(value) for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def as_numpy_does(function, *arguments, target=None):
    """Compares its results, and what it leaves in its arguments. Returns the jitted function."""
    jitted, found = tv.jit(function, target=target, inplace=True), []
    for each in jitted, function:
        given = [x.copy() for x in arguments]
        result = each(*given)
        found.append([*given, *(result if isinstance(result, tuple) else [result])])
    for got, wanted in zip(*found, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    return jitted


def loops_of(function, *arguments):
    """The loop IR of a function that changes its arguments, as it is first written out."""
    (jitted := tv.jit(function, inplace=True))(*arguments)
    recipe = scheduled(jitted.kernels[0]._recipe, target := tv.Target.host())
    plan = Plan(recipe.variants[0].schedule, target)
    return printed(write_loops(plan, Frame(plan, recipe.signature)))
