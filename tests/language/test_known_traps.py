"""Arithmetic and names that other tensor compilers have got wrong."""

import re

import numpy as np
import pytest
from support import (
    AVX512,
    GPUS,
    M,
    N,
    assembly_for,
    assert_all_give,
    assert_gives,
    device_named,
    implementations,
    vector,
)

import tvmfront as tv

INT_MIN, INT_MAX = -(2**31), 2**31 - 1


def elementwise(function, *arrays):
    inputs = [vector(array.dtype.name, f"x{n}") for n, array in enumerate(arrays)]
    return tv.compute((N,), lambda i: function(*(x[i] for x in inputs))), inputs


def test_nan_survives_algebra():
    x = np.float32([np.nan])
    outputs, inputs = elementwise(lambda x: (x != x, x * 0, x - x, ~(x < 1)), x)
    assert_all_give(outputs, inputs, [x], (np.array([True]), x, x, np.array([True])))


def test_integer_edges():
    x = np.int32([INT_MIN, INT_MAX, 1])
    outputs, inputs = elementwise(lambda x: (x // 0, x % 0, x // -1, x << 33, x + 1 > x), x)
    zeros = np.int32([0, 0, 0])
    expected = zeros, zeros, np.int32([INT_MIN, -INT_MAX, -1]), zeros, np.array([True, False, True])
    assert_all_give(outputs, inputs, [x], expected)


def test_rounding_is_the_same_folded_or_not():
    x = np.float32([0.5, 2.5, -0.5])
    out, inputs = elementwise(tv.round, x)
    folded = tv.compute(
        (3,),
        lambda i: tv.where(i == 0, tv.round(0.5), tv.where(i == 1, tv.round(2.5), tv.round(-0.5))),
    )
    for kernel in implementations([out, folded], inputs):
        for result in kernel(x):
            assert [str(value) for value in result.tolist()] == ["0.0", "2.0", "-0.0"]


def test_tanh_of_a_tiny_number():
    x = np.float32([1e-8])
    assert_all_give(*elementwise(tv.tanh, x), [x], x)


@pytest.mark.slow
def test_unsigned_types():
    a, k = np.uint8([200, 200]), tv.reduce_axis(N)
    wrapped, (A,) = elementwise(lambda x: x + 100, a)
    total = tv.compute((), lambda: tv.sum(A[k], axis=k))
    assert_all_give([wrapped, total], [A], [a], (np.uint8([44, 44]), np.uint64(400)))
    pair = [np.uint32([1]), np.int32([-1])]
    assert_all_give(*elementwise(lambda u, i: u < i, *pair), pair, np.array([False]))


@pytest.mark.slow
def test_empty_and_rank_0():
    A, k = tv.placeholder((M, N)), tv.reduce_axis(N)
    outputs = (
        tv.compute((M,), lambda i: tv.sum(A[i, k], axis=k)),
        tv.compute((M, N), lambda i, j: -A[i, j]),
    )
    empty = np.empty((2, 0), np.float32)
    assert_all_give(outputs, [A], [empty], (np.float32([0, 0]), empty))
    X = tv.placeholder(())
    assert_all_give(
        tv.compute((), lambda: X[()] + 1), [X], [np.array(2, np.float32)], np.float32(3)
    )


def reduction_schedules(out):
    for steps in range(5):
        s = tv.Schedule(out)
        outer, inner = s[out].split("k", 2 if steps < 4 else 8)
        if steps == 1:
            s[out].reorder(inner, outer)
        elif steps == 2:
            s[out].vectorize(inner)
        elif steps > 2:
            partial = s[s.rfactor(out, outer if steps == 3 else inner)]
            partial.parallel(partial.axes[0])
        yield s


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, values, expected",
    [
        ("max", [9, np.nan, 2, 3], np.float32(np.nan)),
        ("argmin", [8, np.nan, 3, 1, 5], np.int64(1)),
        ("argmax", [0, 5, 5, 0], np.int64(1)),
        ("argmax", [-np.inf] * 3, np.int64(0)),
        ("max", [-np.inf] * 5, np.float32(-np.inf)),
        ("sum", [1, 2, 3, 4, 5], np.float32(15)),
    ],
)
def test_reductions_under_every_schedule(name, values, expected):
    A, k = vector(), tv.reduce_axis(N, "k")
    out = tv.compute((), lambda: getattr(tv, name)(A[k], axis=k))
    for kernel in (
        *implementations(out, [A]),
        *(tv.build(s, [A]) for s in reduction_schedules(out)),
    ):
        assert_gives(kernel, [np.float32(values)], expected)


@pytest.mark.parametrize("dtype, count", [("float32", 10**8), ("float16", 5000)])
def test_long_sums_under_the_default_schedule(dtype, count, device):
    count = min(count, 3 * 10**7) if device.kind in ("vulkan", "cuda") else count  # Their memory.
    A, k = vector(dtype), tv.reduce_axis(N)
    kernel = tv.build(tv.compute((), lambda: tv.sum(A[k], axis=k)), [A], device)
    assert kernel(np.ones(count, dtype)) == count


@pytest.mark.parametrize(
    "name", ['a"b', "é x", "2x", "local", "int", "%s%n", "*/ \\", "??/", "exp"]
)
def test_names_stay_text(name):
    size = tv.size(name)
    A, B = (tv.placeholder((size,), name=name) for _ in range(2))
    k = tv.reduce_axis(size, name)
    inner = tv.compute(
        (size,), lambda i: A[i] + tv.constant(np.float32(1), name=name)[()], name=name
    )
    out = tv.compute((size,), lambda i: inner[i] * tv.sum(B[k], axis=k), name=name)
    s = tv.schedules.default(out)
    namespace = {}
    exec(s.to_python(), namespace)
    replayed = tv.Schedule(out)
    namespace["schedule"](replayed)
    assert str(replayed) == str(tv.Schedule.from_json(out, s.to_json())) == str(s)
    for gpu in GPUS:
        assert tv.build(out, [A, B], device_named(gpu), name)([1, 2], [3, 4]).tolist() == [14, 21]
    kernel = tv.build(s, [A, B], name=name)
    assert kernel([1, 2], [3, 4]).tolist() == [14, 21]
    with pytest.raises(tv.CallError) as caught:
        kernel([1, 2], [3])
    assert (
        str(caught.value)
        == f"{name}: {name} has shape (1,), but it must be ({name},), with {name}=2"
    )


def test_an_index_divided_by_a_size_of_zero():
    A = vector()
    out = tv.compute((N,), lambda i: A[i // M * M + i % M])
    a = np.float32([1, 2, 3])
    for kernel in implementations(out, [A]):
        assert_gives(kernel, [a], a, M=2)
        assert_gives(kernel, [a], np.float32([1, 1, 1]), M=0)


@pytest.mark.parametrize("wide, narrow", [("int64", "int32"), ("int32", "uint8")])
def test_a_narrowed_store_of_one_lane_leaves_its_neighbours(wide, narrow):
    A = tv.placeholder((65,), wide)
    out = tv.compute((65,), lambda i: (A[i] * A[i] >> 3).astype(narrow))
    s = tv.Schedule(out)
    s[out].vectorize("i")
    a = np.arange(65, dtype=wide) * 1001
    assert_gives(tv.build(s, [A]), [a], (a * a >> 3).astype(narrow))
    assert re.search(r"\) \{%k\d\}$", assembly_for(s, [A], AVX512), re.MULTILINE)


def test_whole_powers_of_doubles_with_an_exponent_from_data():
    x, y = np.float64([6, 7, -6, -7, 5]), np.float64([3, 3, 3, 2, 3])
    out, inputs = elementwise(np.power, x, y)
    assert_all_give(out, inputs, [x, y], x**y)
