"""Typical sizes steer the automatic schedule, and bind nothing."""

import functools

import numpy as np
import pytest
from support import AVX2, M, N, assert_gives, matmul, vector, whole_numbers

import tvmfront as tv

LARGE = 40_000


def test_few_rows_are_not_worth_packing_for():
    _, _, C = matmul()
    assert tv.schedules.space(C, AVX2)["C.pack.B"][0] == "in each task"
    assert tv.schedules.space(C, AVX2, sizes={"M": 4})["C.pack.B"][0] == "not at all"


def test_few_results_share_their_terms_among_threads():
    sums = tv.placeholder((M, N)).sum(1)
    assert "rfactor" not in tv.schedules.default(sums).to_python()
    assert "rfactor" in tv.schedules.default(sums, sizes={M: 2}).to_python()


def test_a_steered_kernel_is_right_at_other_sizes(device):
    A, B, C = matmul()
    kernel = tv.build(C, [A, B], device, sizes={"M": 2, "K": 3, "N": 3})
    for m, k, n in (2, 3, 3), (50, 3, 3), (5, 3, 4), (33, 20, 19), (0, 0, 3):
        a, b = whole_numbers((m, k)), whole_numbers((k, n))
        assert_gives(kernel, [a, b], a @ b)


def test_a_small_last_dimension_gets_code_of_its_own():
    X = tv.placeholder((M, N))
    kernel = tv.build(X[:, ::-1] * 2, [X], sizes={"N": 3})
    assert "range(N)" not in kernel._sections()[1].text() and "schedule 2" in kernel.explain()
    assert "schedule 2" not in tv.build(X[:, ::-1] * 2, [X], sizes={"M": 3}).explain()
    profiles = [kernel.profile(np.ones((500, n), np.float32)) for n in (3, 4)]
    assert [each.stages[0].flops for each in profiles] == [1500, 2000]


def test_a_table_of_bytes_gets_code_for_its_length():
    look_up = tv.jit(lambda table, image: table[image])
    image = (np.arange(LARGE) % 200).astype(np.uint8)
    for length in 256, 200:
        table = np.arange(length, dtype=np.uint8)[::-1].copy()
        assert np.array_equal(look_up(table, image), table[image])
    (kernel,) = look_up.kernels
    assert "schedule 2" in kernel.explain()


@pytest.mark.parametrize(("rows", "tile"), [(2, "[2, 32]"), (10, "[5, 16]"), (500, "[6, 16]")])
def test_a_few_rows_fill_their_tiles(rows, tile):
    A, B, C = matmul()
    assert tile in tv.schedules.default(C, AVX2, sizes={"M": rows}).to_text(AVX2)
    kernel = tv.build(C, [A, B], sizes={"M": rows})
    for m in 1, rows, rows + 3:
        a, b = np.arange(m * 7, dtype="f").reshape(m, 7), np.ones((7, 150), "f")
        assert np.array_equal(kernel(a, b), a @ b)


def test_a_short_product_shares_its_columns_among_tasks():
    _, _, C = matmul()
    space = functools.partial(tv.schedules.space, C, AVX2)
    assert space(sizes={"M": 64, "N": 256})["C.width"][0] == 2 < space()["C.width"][0]


def test_errors_are_the_same_with_and_without_the_constant():
    X, index = tv.placeholder((M, N), name="X"), vector("int32", "index")
    picked = tv.compute((M, N), lambda i, j: X[i, index[j]] + X[i, 2], "picked")
    for typical in 2, 3:
        kernel = tv.build(picked, [X, index], sizes={"N": typical})
        with pytest.raises(tv.BoundsError, match=r"X\[i, 2\] in picked.*test_sizes.py"):
            kernel([[1, 2]], [0, 0])
        for row in [1, 2, 3], [1, 2, 3, 4]:
            with pytest.raises(tv.BoundsError, match=r"X\[i, index\[j\]\].*test_sizes.py"):
                kernel([row], [9] * len(row))


@pytest.mark.parametrize("sizes", [{"P": 1}, {"M": -1}, {"M": 1.5}, [3]], ids=str)
def test_bad_sizes_are_refused(sizes):
    A, B, C = matmul()
    with pytest.raises(tv.BuildError, match="size"):
        tv.build(C, [A, B], sizes=sizes)
    with pytest.raises(tv.ScheduleError, match="size"):
        tv.schedules.default(C, sizes=sizes)


def test_a_jitted_function_builds_again_only_for_very_different_shapes():
    sums, counts = tv.jit(lambda x: x.sum(1)), []
    for shape in (3, LARGE), (4, LARGE + 7), (9, LARGE), (LARGE, 600), (LARGE + 5, 700), (2, 5):
        assert np.array_equal(sums(x := np.ones(shape, np.float32)), x.sum(1))
        counts.append(len(sums.kernels))
    assert counts == [1, 1, 1, 2, 2, 2]


def test_one_kernel_serves_shapes_whose_schedules_are_the_same():
    doubled = tv.jit(lambda x: x * 2)
    for shape in (2, 3), (LARGE, 400), (20, LARGE):
        assert doubled(np.ones(shape, np.float32)).min() == 2
    assert len(doubled.kernels) == 1


@pytest.mark.slow
def test_a_jitted_function_has_at_most_four_schedules():
    sums = tv.jit(lambda x: x.sum(1))
    for shape in np.ndindex(3, 3, 3):
        x = np.ones([(2, 16, 128)[n] for n in shape] + [4], np.float32)
        assert np.array_equal(sums(x), x.sum(1))
    assert 1 < len(sums.kernels) <= 4
