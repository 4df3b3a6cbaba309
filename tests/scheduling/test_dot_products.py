"""Dot-product instructions give the answers of plain loops, and automatic schedules use them."""

import dataclasses
import re

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support import AVX2, AVX512, K, M, N, assembly_for, assert_gives, device_named

import tvmfront as tv
from tvmfront.base.instructions import INSTRUCTIONS
from tvmfront.reference.tolerance import Reference

HOST = tv.Target.host()
VNNI = dataclasses.replace(AVX512, features=AVX512.features | {"avx512vnni", "avx512bf16"})
ARM = tv.Target(arch="aarch64", features={"neon", "dotprod"})
NARROW = "int8", "uint8", "int16", "bfloat16", "float16"
SHAPES = [(1, 1, 1), (3, 0, 5), (9, 7, 33), (17, 66, 70), (40, 1031, 19)]


def extremes(shape, dtype, seed=0):
    """Mostly the ends of the type's range; for floats, whole numbers whose sums are exact."""
    rng = np.random.default_rng(seed)
    if "int" not in dtype:
        return rng.integers(-8, 9, shape).astype(bfloat16 if dtype == "bfloat16" else dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    ends = rng.choice([low, high], shape)
    return np.where(rng.random(shape) < 0.7, ends, rng.integers(low, high, shape)).astype(dtype)


def product(left, right, total=None, depth=K):
    A, B = tv.placeholder((M, depth), left, name="A"), tv.placeholder((depth, N), right, name="B")
    k, wide = tv.reduce_axis(depth, name="k"), "int32" if "int" in left else "float32"

    def element(i, j):
        return tv.sum(A[i, k].astype(wide) * B[k, j].astype(wide), axis=k, dtype=total or wide)

    return A, B, tv.compute((M, N), element, name="C")


def assert_multiplies(kernel, A, B, C, shapes=SHAPES):
    wide = "int64" if "int" in C.dtype else "float64"
    for m, k, n in shapes:
        a, b = extremes((m, k), str(A.dtype)), extremes((k, n), str(B.dtype), 1)
        assert_gives(kernel, [a, b], (a.astype(wide) @ b.astype(wide)).astype(str(C.dtype)))


def instructions_in(s):
    return re.findall(r'use_instruction\("[^"]*", "[^"]*", "(\w+)"', s.to_python())


@pytest.mark.parametrize(
    "left, right",
    [("uint8", "int8"), ("int8", "uint8"), *((x, x) for x in NARROW)],
)
def test_the_automatic_schedule_is_exact_at_any_size(left, right):
    A, B, C = product(left, right)
    s = tv.schedules.default(C)
    assert instructions_in(s) == [tv.Schedule(C).instructions_for(C, "k")[0]]
    assert_multiplies(tv.build(s, [A, B]), A, B, C)


@pytest.mark.parametrize("lanes", [1, 3, 20])
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_every_row_runs_here_whether_or_not_the_cpu_has_it(name, lanes):
    is_float = "float" in INSTRUCTIONS[name].total
    A, B, C = product(*(["bfloat16"] * 2 if is_float else ["int8", "uint8"]))
    s = tv.Schedule(C)
    s.use_instruction(C, "k", name)
    s[C].vectorize(s[C].split("j", lanes)[1])
    replayed = tv.Schedule.from_json(C, s.to_json())
    assert_multiplies(tv.build(replayed, [A, B]), A, B, C, SHAPES[:4])


@pytest.mark.parametrize(
    "features", ["", "avx avx2 fma", "avx avx2 fma avxvnni", "avx avx2 fma avx512f avx512bw"]
)
def test_older_x86_cpus(features):
    A, B, C = product("int8", "uint8")
    target = tv.Target(arch="x86_64", features=features.split())
    s = tv.schedules.default(C, target)
    assert ("vpdpbusd" if "vnni" in features else "pmaddwd") in assembly_for(s, [A, B], target)
    if not HOST._lacks(target):
        assert_multiplies(tv.build(s, [A, B], target), A, B, C)


@pytest.mark.parametrize(
    "target, left, right, name, sums",
    [
        (VNNI, "uint8", "int8", "vpdpbusd", 0),
        (VNNI, "int8", "uint8", "vpdpbusd", 0),
        (VNNI, "int8", "int8", "vpdpbusd", 1),
        (VNNI, "int16", "int8", "vpdpwssd", 0),
        (VNNI, "bfloat16", "bfloat16", "vdpbf16ps", 0),
        (VNNI, "bfloat16", "float32", "float32", 0),
        (AVX2, "bfloat16", "bfloat16", "float32", 0),
        (ARM, "int8", "int8", "sdot", 0),
        (ARM, "uint8", "uint8", "udot", 0),
        (ARM, "uint8", "int8", "sdot", 1),
        (tv.Target(arch="aarch64"), "int8", "int8", "int32", 0),
    ],
)
def test_which_instruction_is_chosen(target, left, right, name, sums):
    s = tv.schedules.default(product(left, right)[2], target)
    assert instructions_in(s) == [name]
    assert sum(stage.name.endswith(".sums") for stage in s.stages) == sums


def test_wide_types_gpus_and_microcontrollers_get_none():
    narrow = product("int8", "int8")[2]
    for C, target in [
        (product("int32", "int32")[2], VNNI),
        (product("float32", "float32")[2], VNNI),
        (narrow, tv.Target(arch="sm_80")),
        (narrow, tv.Target(arch="cortex-m4")),
    ]:
        assert instructions_in(tv.schedules.default(C, target)) == []


def test_a_schedule_with_an_instruction_runs_on_a_gpu():
    A, B, C = product("int8", "int8")
    s = tv.Schedule(C)
    s.use_instruction(C, "k", "vpdpbusd")
    assert_multiplies(tv.build(s, [A, B], device_named("opencl")), A, B, C, SHAPES[2:4])


@pytest.mark.parametrize(
    "dtype, total, depth",
    [("int8", "int64", K), ("uint8", "int64", 66), ("int16", "int64", K), ("int8", "int8", K)],
)
def test_totals_of_other_widths(dtype, total, depth):
    A, B, C = product(dtype, dtype, total, depth)
    kernel = tv.build(C, [A, B])
    assert_multiplies(kernel, A, B, C, [(17, 66, 70)])
    if depth is K:  # Past what 32 bits hold.
        a = np.full((2, 140_001), np.iinfo(dtype).min, dtype)
        assert_gives(
            kernel, [a, a.T.copy()], (a.astype("int64") @ a.T.astype("int64")).astype(total)
        )


def test_zero_points_an_epilogue_and_constant_weights():
    def layer(x, w):
        total = (x.astype("int32") - 3) @ (w.astype("int32") - 200).T
        return np.clip(total >> 9, -128, 127).astype("int8")

    X, w = tv.placeholder((M, 37), "uint8", name="X"), extremes((21, 37), "uint8")
    out, x = layer(X, tv.constant(w)), extremes((19, 37), "uint8", 1)
    assert instructions_in(tv.schedules.default(out, VNNI)) == ["vpdpbusd"]
    assert_gives(tv.build(out, [X]), [x], layer(x, w))


@pytest.mark.parametrize("name", [x for x, row in INSTRUCTIONS.items() if row.total == "int32"])
def test_inlined_stages_add_nothing_past_the_last_term_or_a_border(name):
    X, W = tv.placeholder((M, 37), "uint8", name="X"), tv.placeholder((37, 5), "uint8", name="W")
    left, right, k = X.astype("int32") - 3, W.astype("int32") - 200, tv.reduce_axis(37, name="k")
    padded = tv.extend(left, "constant", 0)
    out = tv.compute((M, 5), lambda i, j: tv.sum(padded[i - 1, k] * right[k, j], k, dtype="int32"))
    s = tv.Schedule(out)
    for stage in s.stages[:-1]:
        stage.compute_inline()
    for words in s.use_instruction(out, k, name)[:2]:
        s[words].compute_inline()
    arrays = extremes((4, 37), "uint8"), extremes((37, 5), "uint8", 1)
    assert_gives(tv.build(s, [X, W]), arrays, tv.evaluate(out, [X, W])(*arrays))


def test_constant_weights_are_packed_and_summed_when_the_kernel_is_built():
    X, w = tv.placeholder((M, 64), "int8", name="X"), tv.constant(extremes((64, 4096), "int8"))
    s = tv.schedules.default(X.astype("int32") @ w.astype("int32"), VNNI)
    added = [(x.name.rpartition(".")[2], s.is_constant(x)) for x in s.stages if x.is_added]
    assert sorted(added) == [("sums", True), ("words", False), ("words", True)]


@pytest.mark.parametrize("dtype, border", [("int8", 0), ("int8", -7), ("bfloat16", 0)])
@pytest.mark.parametrize("channels_last", [True, False])
def test_a_convolution_with_a_border(dtype, border, channels_last):
    wide, c = "int32" if dtype == "int8" else "float32", tv.reduce_axis(7, name="c")
    r, q = tv.reduce_axis(3, name="r"), tv.reduce_axis(3, name="q")
    X = tv.placeholder((M, N, 7) if channels_last else (7, M, N), dtype, name="X")
    W, padded = tv.placeholder((3, 3, 7, 20), dtype, name="W"), tv.extend(X, "constant", border)

    def element(y, x, f):
        at = y + r - 1, x + q - 1
        pixel = padded[(*at, c) if channels_last else (c, *at)]
        return tv.sum(pixel.astype(wide) * W[r, q, c, f].astype(wide), [r, q, c], dtype=wide)

    out = tv.compute((M, N, 20), element)
    arrays = (
        extremes((5, 11, 7) if channels_last else (7, 5, 11), dtype),
        extremes((3, 3, 7, 20), dtype),
    )
    s = tv.schedules.default(out)
    assert instructions_in(s)
    assert_gives(tv.build(s, [X, W]), arrays, tv.evaluate(out, [X, W])(*arrays))


def test_a_batch_of_products_with_itself_inside_an_expression():
    X, k = tv.placeholder((3, M, K), "int8", name="X"), tv.reduce_axis(K)

    def element(n, i, j):
        return tv.sum(X[n, i, k].astype("int32") * X[n, j, k], k, dtype="int32") // 3 + X[n, i, 0]

    out, x = tv.compute((3, M, M), element), extremes((3, 21, 35), "int8")
    s = tv.schedules.default(out)
    assert instructions_in(s)
    assert_gives(tv.build(s, [X]), [x], tv.evaluate(out, [X])(x))


def test_the_tolerance_covers_bfloat16_denormals_and_rounding():
    A, B, C = product("bfloat16", "bfloat16", depth=64)
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(8, 64)), rng.normal(size=(64, 16))
    a[:4] *= 1e-39
    b[:, :8] *= 1e30
    a, b = a.astype(bfloat16), b.astype(bfloat16)
    reference = Reference({M: np.array(8), N: np.array(16)}, {A: a, B: b})
    expected = reference.expected(C, np.arange(128))
    flushed = np.where(abs(a.astype("float32")) < 2.0**-126, 0, a.astype("float32"))
    assert len(expected.positions) == 128
    for result in tv.build(C, [A, B])(a, b), flushed @ b.astype("float32"):
        assert not len(expected.mismatches(result))
    assert len(expected.mismatches(flushed @ b.astype("float32") * 1.001)) >= 60


def test_refusals_leave_the_schedule_as_it_was():
    A, B, C = product("int8", "int16")
    k = tv.reduce_axis(K, name="k")

    def summed(term, **options):
        return tv.compute((M, N), lambda i, j: tv.sum(term(i, j), k, **options), name="C")

    for out, loop, name, problem in [
        (C, "k", "vpdpbusx", "is not an instruction; use one of vpdpbusd"),
        (C, "k", "vpdpbusd", "takes uint8 and int8, and these run from -128 to 127 and -32768"),
        (C, "k", "vdpbf16ps", "needs bfloat16 factors"),
        (C, "j", "pmaddwd", "needs a whole axis of the reduction, and there are: k"),
        (summed(lambda i, j: A[i, k] * B[k, j]), "k", "pmaddwd", "products wrap in int16"),
        (summed(lambda i, j: A[i, k] + B[k, j]), "k", "pmaddwd", "not a product"),
        (summed(lambda i, j: A[i, k // 2] * B[k, j]), "k", "pmaddwd", "not one whole index"),
        (summed(lambda i, j: A[i, k] * B[k, j], where=k < 9), "k", "pmaddwd", "leaves out terms"),
    ]:
        s = tv.Schedule(out)
        with pytest.raises(tv.ScheduleError, match=problem):
            s.use_instruction(out, loop, name)
        assert s.to_json() == tv.Schedule(out).to_json() and len(s.stages) == 1
    s = tv.Schedule(C)
    with pytest.raises(tv.ScheduleError, match="needs a whole axis"):
        s.use_instruction(C, s[C].split("k", 8)[1], "pmaddwd")


def test_other_directives_apply_to_the_words():
    A, B, C = product("int8", "int8", "int64")
    s = tv.Schedule(C)
    *words, sums = s.use_instruction(C, "k", "vpdpbusd", along="j")
    assert [x.name for x in (*words, sums)] == ["A.words", "B.words", "B.sums"]
    s.rfactor(C, s[C].split("k", 5)[0])
    s[sums].compute_at(C, "j")
    s[words[0]].compute_inline()
    assert_multiplies(tv.build(s, [A, B]), A, B, C, SHAPES[:4])
