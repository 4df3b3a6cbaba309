"""A tensor has one value for all its readers, and a long sum is as good as NumPy's."""

import numpy as np
import pytest
from support import AVX2, N, assembly_for, device_named, implementations, matmul, vector

import tvmfront as tv

RANDOM = np.random.default_rng(0)


def on(device, function, *arrays):
    inputs = [
        tv.placeholder([tv.size(f"n{d}") for d in range(x.ndim)], x.dtype, name=f"x{n}")
        for n, x in enumerate(arrays)
    ]
    return np.asarray(tv.build(function(*inputs), inputs, device)(*arrays))


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def above_least(x):
    y = x * 0.3
    return np.sqrt(y + -y.min())


SHARED_PRODUCTS = {
    "softmax of a product": lambda x: softmax(x * 1e10),
    "softmax far from zero": lambda x: softmax((x - 1e30) * 0.3),
    "added to its negated minimum": above_least,
    "written twice": lambda x: np.sqrt(x * 0.3 + -(0.3 * x).min()),
    "through a view": lambda x: np.sqrt((x * 0.3).T + -(x * 0.3).min()),
    "a determinant": lambda x: np.sqrt(x * (x + 1) - (x + 1) * x),
}


@pytest.mark.parametrize("name", SHARED_PRODUCTS)
def test_a_product_that_others_see_is_rounded(device, name):
    x = RANDOM.standard_normal((5, 131), np.float32)
    function = SHARED_PRODUCTS[name]
    np.testing.assert_allclose(on(device, function, x), function(x), rtol=1e-6)


def test_a_product_written_in_two_definitions_is_rounded_in_both():
    X, k = vector(), tv.reduce_axis(N)
    least = tv.compute((), lambda: tv.min(X[k] * 0.3, axis=k))
    above = tv.compute((N,), lambda i: X[i] * 0.3 + -least[()])
    x = RANDOM.standard_normal(100, np.float32)
    for kernel in implementations(above, [X]):
        np.testing.assert_array_equal(kernel(x), x * 0.3 - (x * 0.3).min())


def test_copies_of_an_inlined_multiply_add_agree(device):
    X = vector()
    y = tv.tanh(X * 0.3 + 0.7) * X + 0.1
    below_most = y.max() - y
    s = tv.Schedule(below_most)
    for stage in s.stages:
        if stage.summary.kind == "plain" and not stage.is_output:
            stage.compute_inline()
    kernel = tv.build(s, [X], device)
    for size in range(1, 40):
        assert np.asarray(kernel(RANDOM.standard_normal(size, np.float32))).min() == 0


def test_products_that_nobody_else_sees_are_still_fused():
    A, B, C = matmul()
    X, Y = vector(name="X"), vector(name="Y")
    for output, inputs in (C, [A, B]), (X * 0.3 + Y, [X, Y]), ((X * Y).sum(), [X, Y]):
        assert "vfmadd" in assembly_for(tv.schedules.default(output, AVX2), inputs, AVX2)
    y = X * 0.3
    assert "vfm" not in assembly_for(tv.schedules.default([y + Y, y - Y], AVX2), [X, Y], AVX2)


def assert_as_good_as_numpy(found, function, x):
    exact = function(x.astype(np.longdouble))
    allowed = np.maximum(np.abs(function(x) - exact), np.spacing(exact.astype(x.dtype)) / 2)
    assert np.all(np.abs(found - exact) <= 10 * allowed.max())


LONG_SUMS = {
    "rows": ((2, 20_000_000), lambda x: x.sum(1)),
    "planes": ((2, 3000, 4000), lambda x: x.mean((1, 2))),
    "planes of short rows": ((2, 300_000, 20), lambda x: x.sum((1, 2))),
    "everything": ((20_000_000,), lambda x: x.sum()),
    "outer and inner": ((3, 2, 2_000_000), lambda x: x.sum((0, 2))),
    "a transpose's columns": ((3, 3_000_000), lambda x: x.T.sum(0)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums(name, dtype):
    shape, function = LONG_SUMS[name]
    x = np.full(shape, 0.1, dtype)
    assert_as_good_as_numpy(on("cpu", function, x), function, x)


@pytest.mark.parametrize("shape", [(400_000, 3), (100_000, 2, 3)])
def test_long_columns_are_as_good_as_numpy_is_along_memory(shape):
    x = np.asfortranarray(np.full(shape, 0.1, np.float32))
    assert_as_good_as_numpy(tv.jit(lambda x: x.sum(0))(x), lambda x: x.sum(0), x)


@pytest.mark.parametrize("name", ["opencl", "cuda"])
def test_long_sums_on_gpus(name):
    x = np.full((2, 600_000), 0.1, np.float32)
    for function in (lambda x: x.sum(1)), (lambda x: x - x + x.mean(1, keepdims=True)):
        assert_as_good_as_numpy(on(device_named(name), function, x), function, x)


def test_a_long_sum_with_no_schedule():
    X = vector()
    x = np.full(3_000_000, 0.1, np.float32)
    assert_as_good_as_numpy(tv.build(tv.Schedule(X.sum()), [X])(x), np.sum, x)


def test_the_spread_of_long_rows_far_from_zero():
    x = (1e6 + 10 * RANDOM.standard_normal((2, 1_000_000))).astype(np.float32)
    np.testing.assert_allclose(tv.jit(lambda x: x.std(axis=1))(x), x.std(axis=1), rtol=1e-3)


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 3e38])
def test_a_long_sum_keeps_infinities(device, special):
    x = np.ones((2, 40_000), np.float32)
    x[0, 5:4000:64] = special
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(on(device, lambda x: x.sum(1), x), x.sum(1))
