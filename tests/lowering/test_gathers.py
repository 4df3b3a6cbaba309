"""Reads at computed positions: their answers at both ends of memory, and their code."""

import mmap

import numpy as np
import pytest
from support import AVX2, AVX512, K, M, N, assembly_for, assert_gives, loop_ir, on_each_target

import tvmfront as tv
from tvmfront.analysis.term import walk
from tvmfront.ast.table import Op
from tvmfront.lower import ir

ARM = tv.Target(arch="aarch64")
TYPES = "float64", "int64", "int32"
EXTREMES = [-(2**31), -(2**31) + 1, -1, 2**31 - 2, 2**31 - 1]


def pixels(*shape, dtype="uint8"):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


def neighbours(dtype, mode, channels):
    image = tv.placeholder((M, N, channels), dtype)
    rows, columns = (tv.placeholder((K,), "int32") for _ in range(2))
    a = tv.extend(image, mode)

    def element(n, c):
        return a[rows[n], columns[n], c] - a[rows[n], columns[n] + 1, c]

    return tv.compute((K, channels), element), [image, rows, columns]


def positions(height, width):
    """Runs that are close together, far apart, and outside."""
    numbers, along = np.random.default_rng(1), np.arange(-40, width + 40)
    runs = along, along[::-1], along * 3 // 2, numbers.integers(-2, width + 2, 99), EXTREMES
    columns = np.tile(np.concatenate(runs), 3)
    count = len(columns) // 3
    rows = [0] * count, [height - 1] * count, numbers.integers(-1, height + 1, count)
    return np.concatenate(rows).astype("int32"), columns.astype("int32")


@on_each_target
@pytest.mark.parametrize(
    "dtype, mode, channels",
    [
        ("uint8", "constant", 1),
        ("uint8", "edge", 3),
        ("float16", "reflect", 2),
        ("float32", "constant", 3),
        ("float64", "edge", 1),
    ],
)
def test_neighbours_are_right_to_both_ends_of_memory(dtype, mode, channels, target):
    out, inputs = neighbours(dtype, mode, channels)
    kernel, reference = tv.build(out, inputs, target), tv.evaluate(out, inputs)
    for height, width in (1, 1), (1, 3), (2, 17), (3, 150):
        arrays = pixels(height, width, channels, dtype=dtype), *positions(height, width)
        for at_end in True, False:
            assert_gives(kernel, arrays, reference(*arrays), at_end)
    image, where = pixels(6, 90, channels, dtype=dtype), positions(3, 70)
    for view in image[::2, 5:75], image[::-2, :70], np.broadcast_to(image[0], image.shape):
        np.testing.assert_array_equal(kernel(view, *where), reference(view, *where))


@pytest.mark.parametrize("size, dtype", [(40, "float32"), (N, "float32"), ((100, 3), "uint8")])
def test_a_table_of_words_is_never_overrun(size, dtype):
    table = tv.placeholder(size if isinstance(size, tuple) else (size,), dtype)
    index = tv.placeholder((K,), "uint8")
    kernel = tv.build(table[index], [table, index])
    for entries in (1, 255, 256) if size is N else (table.shape[0],):
        values = pixels(entries, *table.shape[1:], dtype=dtype)
        chosen = (np.arange(700) * 7 % entries).astype("uint8")
        for at_end in True, False:
            assert_gives(kernel, [values, chosen], values[chosen], at_end)
    with pytest.raises(tv.Error, match="out of bounds"):
        kernel(values[:200], np.uint8([0] * 70 + [200]))


def test_an_array_of_more_than_2_gib_is_gathered_from():
    size = 2**32 + 100
    table = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANON), np.uint8)
    chosen = np.tile([5, 2**31 + 5, 2**32 + 5, -1], 20)
    table[chosen[:4]] = 1, 2, 3, 4
    assert tv.jit(lambda x, i: x[i])(table, chosen).tolist() == [1, 2, 3, 4] * 20


def test_an_index_that_passes_32_bits_on_the_way_is_right():
    a, x = tv.placeholder((N,), "float32"), np.arange(70_000, dtype=np.float32)
    kernel = tv.build(tv.compute((K,), lambda i: a[i * N // K]), [a])
    for count in 100, 90_000:
        assert_gives(kernel, [x], x[np.arange(count) * len(x) // count], K=count)


@pytest.mark.parametrize("target", [AVX2, AVX512, ARM], ids=["AVX2", "AVX-512", "Arm"])
def test_the_channels_of_two_pixels_are_one_load_with_no_check(target):
    image, at = tv.placeholder((N, 3), "uint8"), tv.placeholder((K,), "int32")
    out = tv.compute((K, 3), lambda n, c: image[at[n], c] + image[at[n] + 1, c])
    s = tv.schedules.default(out, target)
    branches = (x for x in ir.statements(loop_ir(s, [image, at], target)) if isinstance(x, ir.If))
    *_, quick = (x.body for x in branches if "is_done" in {y.name for y in ir.written(x.body)})
    assert all(isinstance(each, ir.Store) for each in quick)
    gathers = [x for x in walk(ir.all_terms(quick)) if x.op is Op.GATHER]
    # Each takes half of the lanes, and two words for each.
    assert [(x.dtype, x.attr) for x in gathers] == [("uint32", 2)] * 2
    assert assembly_for(s, [image, at], target)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_positions_from_floats_saturate_and_round_towards_zero(dtype):
    table, places = tv.placeholder((N,), "int16"), tv.placeholder((K,), dtype)
    a = tv.extend(table, "constant")
    at = tv.compute((K,), lambda n: places[n].astype("int32"))
    out = tv.compute((K,), lambda n: a[at[n]] + a[at[n] + 1] * 2 + a[at[n] + 60])
    kernel, reference = tv.build(out, [table, places]), tv.evaluate(out, [table, places])
    odd = [np.nan, np.inf, -np.inf, 2.0**31, -(2.0**31), -1, -0.5, -0.0, 38.9, 39, 39.9, 40, 99.5]
    # Each of them alone among ordinary ones, and then filling whole vectors.
    alone = np.where(np.arange(64) == 5, np.c_[odd], np.linspace(0, 30, 64))
    where = np.concatenate([alone.ravel(), np.repeat(odd, 64)]).astype(dtype)
    for size in 30, 61, 100:
        arrays = pixels(size, dtype="int16"), where
        assert_gives(kernel, arrays, reference(*arrays))


def test_gathered_indices_count_from_the_end_and_are_checked():
    values, first, second = (tv.placeholder((n,), t) for n, t in zip((M, N, K), TYPES, strict=True))
    kernel = tv.build(values[first[second]], [values, first, second])
    x, i, j = pixels(100, dtype="float64"), pixels(100, dtype="int64"), pixels(200, dtype="int32")
    i[7], j[100] = -3, -1
    assert_gives(kernel, [x, i, j], x[i[j]])
    for wrong in 100, 2**32 + 1, -(2**63):
        i[j[20]] = wrong
        with pytest.raises(tv.Error, match="out of bounds"):
            kernel(x, i, j)


@on_each_target
def test_indices_that_lie_close_together_are_right_to_both_ends_of_memory(target):
    table, indices = tv.placeholder((N,)), tv.placeholder((K,), "int32")
    kernel = tv.build(table[indices], [table, indices], target)
    for size in 1, 5, 16, 33, 200:
        steps = [np.arange(0, size, step) for step in (0.3, 1, 1.9, 2.1, 2.2, 3)]
        dips = np.arange(64) // 2 - (np.arange(64) % 7 == 3) * 9
        taken = np.concatenate([*(np.resize(x, 256) for x in steps), dips % size]).astype("int32")
        values = pixels(size, dtype="float32")
        for at_end in True, False:
            assert_gives(kernel, [values, taken], values[taken], at_end)


@pytest.mark.parametrize("target", [AVX2, AVX512])
def test_floats_that_lie_close_together_are_permuted(target):
    table, indices = tv.placeholder((N,)), tv.placeholder((K,), "int32")
    s = tv.schedules.default(table[indices], target)
    assert "vperm" in assembly_for(s, [table, indices], target)
