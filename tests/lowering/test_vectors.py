"""Interleaved channels, narrow arithmetic and lookups: their answers, and their code."""

import re

import numpy as np
import pytest
from support import (
    AVX2,
    AVX512,
    TARGETS,
    M,
    N,
    assembly_for,
    assert_gives,
    innermost_loops,
    loop_ir,
    on_each_target,
)

import tvmfront as tv
from tvmfront.lower import ir

WIDTHS = (1, 5, 63, 64, 66, 131)


def pixels(*shape, dtype="uint8"):
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


def brightest_neighbour(a):
    padded = np.pad(a, ((0, 0), (1, 1), (0, 0)), "edge")
    return np.maximum(padded[:, :-2], padded[:, 2:])


# The channels that are read and written, an element, and the whole result.
CHANNELS = {
    "swap": (3, 3, lambda a, y, x, c: a[y, x, 2 - c], lambda a: a[..., ::-1]),
    "drop": (4, 3, lambda a, y, x, c: a[y, x, c], lambda a: a[..., :3]),
    "pick": (3, 1, lambda a, y, x, c: a[y, x, 1], lambda a: a[..., 1:2]),
    "repeat": (1, 4, lambda a, y, x, c: a[y, x, 0], lambda a: a.repeat(4, 2)),
    "mirror": (2, 2, lambda a, y, x, c: a[y, N - 1 - x, c], lambda a: a[:, ::-1]),
    "weigh": (3, 3, lambda a, y, x, c: a[y, x, c] * a[y, x, 0], lambda a: a * a[..., :1]),
    "dilate": (
        3,
        3,
        lambda a, y, x, c: tv.maximum(*(tv.extend(a, "edge")[y, x + n, c] for n in (-1, 1))),
        brightest_neighbour,
    ),
}


def on_channels(name, dtype="uint8"):
    given, made, element, _ = CHANNELS[name]
    image = tv.placeholder((M, N, given), dtype)
    return tv.compute((M, N, made), lambda y, x, c: element(image, y, x, c)), [image]


def assembly(out, inputs, target):
    return assembly_for(tv.schedules.default(out, target), inputs, target)


@on_each_target
@pytest.mark.parametrize("name", CHANNELS)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_channels_are_right_to_both_ends_of_memory(name, dtype, target):
    kernel, (given, *_, whole) = tv.build(*on_channels(name, dtype), target), CHANNELS[name]
    for width in WIDTHS:
        image = pixels(2, width, given, dtype=dtype)
        for at_end in True, False:
            assert_gives(kernel, [image], whole(image), at_end)


@pytest.mark.parametrize("name", CHANNELS)
def test_channels_are_not_moved_a_byte_at_a_time(name):
    code = assembly(*on_channels(name), AVX2)
    assert "%ymm" in code
    assert "vpextrb" not in code and "vpinsrb" not in code


def test_channels_that_are_computed_alike_are_not_shuffled():
    code = assembly(*on_channels("dilate"), AVX512)
    assert re.search("vpmaxub.*zmm", code)
    assert not re.search("(shuf|perm).*zmm", code)


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_an_unsigned_integer_that_wrapped_becomes_a_large_float(dtype):
    a, image = tv.placeholder((N, 4), "uint8"), pixels(3, 4)
    out = tv.compute(
        a.shape, lambda i, c: (2 - tv.clip(a[i, c].astype(dtype), 0, 257)).astype("float32")
    )
    expected = (2 - image.astype(dtype)).astype("float32")
    assert_gives(tv.build(tv.Schedule(out), [a]), [image], expected)


# Each holds for tensors' elements and for arrays. Some just fit a type, and some just do not.
ARITHMETIC = {
    "mean": lambda a, b: (a * 77 + b * 178 + 127) // 255,
    "fits": lambda a, b: (a * 256 + b) >> 9,
    "spills": lambda a, b: (a * 256 + b + 1) >> 9,
    "signed": lambda a, b: (a * 128 - b * 128) // 7 + (a - b) % 5,
    "lowest": lambda a, b: abs(-a * 128 - 128) + (~b >> 1),
    "compared": lambda a, b: (a - b < 3) * (a ^ -b) + (a + b == 510),
    "wraps": lambda a, b: (a * b * 40_000 << 3) // 1000,
}


def on_pairs(formula, wide, result):
    a, b = (tv.placeholder((N,), "uint8") for _ in range(2))
    return tv.compute(
        (N,), lambda i: formula(a[i].astype(wide), b[i].astype(wide)).astype(result)
    ), [a, b]


@pytest.mark.parametrize("name", ARITHMETIC)
@pytest.mark.parametrize("wide, result", [("int32", "uint8"), ("int64", "int64")])
def test_narrowed_arithmetic_is_right_for_every_pair_of_bytes(name, wide, result):
    a, b = (x.astype("uint8") for x in np.divmod(np.arange(256 * 256 + 7), 256))
    expected = ARITHMETIC[name](a.astype(wide), b.astype(wide)).astype(result)
    for target in TARGETS:
        kernel = tv.build(*on_pairs(ARITHMETIC[name], wide, result), target)
        assert_gives(kernel, [a, b], expected)


@pytest.mark.parametrize("wide", ["int32", "int64"])
def test_a_mean_of_bytes_is_taken_in_16_bits(wide):
    code = assembly(*on_pairs(ARITHMETIC["mean"], wide, "uint8"), AVX512)
    assert "vpmulhuw" in code
    assert not re.search("vpmul(ld|u?dq)", code)


def test_channels_may_be_converted_from_different_types():
    a, b = tv.placeholder((N, 2), "uint8"), tv.placeholder((N, 2), "int16")
    out = tv.compute(
        a.shape, lambda i, c: tv.where(c == 0, *(x[i, c].astype("int32") for x in (a, b)))
    )
    arrays = pixels(131, 2), -pixels(131, 2, dtype="int16")
    assert_gives(tv.build(out, [a, b]), arrays, np.where([True, False], *arrays).astype("int32"))


def through_a_table(size, dtype="uint8", mode="edge"):
    image, table = tv.placeholder((M, N, 3), "uint8"), tv.placeholder((size,), dtype)
    extended = tv.extend(table, mode)
    return tv.compute(image.shape, lambda *i: extended[image[i]]), [image, table]


@on_each_target
@pytest.mark.parametrize(
    "size, dtype, mode",
    [(256, "uint8", "edge"), (129, "int8", "constant"), (5, "uint8", "wrap"), (33, "bool", "edge")],
)
def test_a_table_is_looked_up_and_never_overrun(size, dtype, mode, target):
    kernel = tv.build(*through_a_table(size, dtype, mode), target)
    table = (pixels(size) % (2 if dtype == "bool" else 255)).astype(dtype)
    for width in WIDTHS:
        image = pixels(3, width, 3)
        for at_end in True, False:
            assert_gives(kernel, [image, table], np.pad(table, (0, 256), mode)[image], at_end)


def test_a_table_of_bytes_is_held_in_registers():
    vbmi = tv.Target(arch="x86_64", features=AVX512.features | {"avx512vbmi"})
    for target, permute in (vbmi, "vperm[it]2b"), (AVX2, "vpshufb"):
        code = assembly(*through_a_table(256), target)
        assert re.search(permute, code) and "vpinsrb" not in code


def over_a_window(finish):
    image, k = tv.placeholder((M, N, 3), "uint8"), tv.reduce_axis(5)
    a = tv.extend(image, "edge")
    out = tv.compute(image.shape, lambda y, x, c: finish(tv.max(a[y, x + k - 2, c], axis=k)))
    return out, [image]


@on_each_target
@pytest.mark.parametrize("finish", [lambda x: x, lambda x: x // 3], ids=["alone", "inner"])
def test_a_window_over_channels_is_right(finish, target):
    kernel = tv.build(*over_a_window(finish), target)
    for width in (*WIDTHS, 200):
        image = pixels(2, width, 3)
        padded = np.pad(image, ((0, 0), (2, 2), (0, 0)), "edge")
        expected = np.max([padded[:, n : n + width] for n in range(5)], axis=0)
        assert_gives(kernel, [image], finish(expected))


def test_a_window_takes_its_channels_side_by_side():
    out, inputs = over_a_window(lambda x: x)
    loops = innermost_loops(loop_ir(tv.schedules.default(out), inputs))
    assert {len(loop.body) for loop in loops if not loop.border} == {3}


def test_a_window_is_not_repeated_for_whole_rows():
    out, inputs = over_a_window(lambda x: x // 3)
    loops = ir.statements(loop_ir(tv.schedules.default(out), inputs))
    assert not any(n.free for x in loops if isinstance(x, ir.Allocate) for n in x.shape)


@pytest.mark.parametrize(
    "weight, held", [(85, "uint16"), (86, "int32"), (-42, "int16"), (-43, "int32")]
)
def test_a_stage_is_stored_in_the_narrowest_type_that_holds_it(weight, held):
    image = tv.placeholder((M + 2, N + 1), "uint8")
    wide = tv.compute(
        (M, N + 1),
        lambda y, x: weight * sum(image[y + n, x].astype("int32") for n in range(3)),
        name="wide",
    )
    s = tv.Schedule(out := tv.compute((M, N), lambda y, x: (wide[y, x] + wide[y, x + 1]) // 7))
    s[wide].compute_at(out, "y")
    for stage in wide, out:
        s[stage].vectorize("x")
    assert f"wide = allocate({held}," in tv.watch(s, [image])["narrow_storage"].text
    array = np.random.default_rng(0).choice(np.uint8([0, 255, 255]), (9, 78))
    assert_gives(tv.build(s, [image]), [array], tv.evaluate(out, [image])(array))


@pytest.mark.parametrize("channels", [(), (3,)], ids=["grey", "RGB"])
def test_reductions_over_windows_run_as_stencils(channels):
    image = tv.placeholder((M, N, *channels), "uint8")
    a, r, k = tv.extend(image, "edge"), tv.reduce_axis((-1, 2)), tv.reduce_axis((-2, 3))
    outputs = [
        tv.compute(image.shape, lambda y, x, *c: reduce(a[y + r, x + k, *c]))  # noqa: B023
        for reduce in (
            lambda term: tv.min(term, axis=[r, k], where=(r != 0) | (k != 0)),
            lambda term: (tv.sum(term, axis=[r, k]) // 15).astype("uint8"),
        )
    ]
    s = tv.schedules.default(outputs)
    assert [x.kind for x in s.summaries().values()] == ["plain", "plain"]
    kernel = tv.build(tv.Schedule.from_json(outputs, s.to_json()), [image])
    for width in WIDTHS:
        array = np.random.default_rng(0).integers(0, 256, (4, width, *channels), "uint8")
        assert_gives(kernel, [array], tv.evaluate(outputs, [image])(array))


def test_only_a_reduction_of_constant_length_is_written_out():
    x = tv.placeholder((M, N))
    s = tv.Schedule(mean := (total := x.sum(1)) / 2)
    for stage, problem in (total, "is not a constant"), (mean, "is not one reduction"):
        with pytest.raises(tv.ScheduleError, match=problem):
            s[stage].unroll_reduction()


def test_a_reduction_inside_a_long_row_is_not_repeated_for_each_vector():
    x, k = tv.placeholder((M, N + 99)), tv.reduce_axis(100)
    out = tv.compute((M, N), lambda i, j: tv.sum(x[i, j + k], axis=k) / 100)
    assert "fuse" not in tv.schedules.default(out).to_python()
