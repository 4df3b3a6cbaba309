"""Exceptions, comprehensions and results of open length, as NumPy programs have them."""

import contextlib

import numpy as np
import pytest
from beside_numpy import assert_same, in_numpy, interpreted
from support import whole_numbers

import tvmfront as tv


class Singular(ArithmeticError):
    pass


def inverse_of(value):
    if value == 0:
        raise Singular("a pivot is 0")
    return 1 / value


def validated(x, y):
    assert (x < 100).all(), f"{len(x)} values are too large"
    for i in range(len(x)):
        if x[i] < 0:
            if x[i] < -5:
                raise OverflowError
            else:
                raise ValueError("it is negative")
        y[i] = inverse_of(x[i])
    return x.sum()


def test_data_decides_on_an_exception():
    f, y = tv.jit(validated, inplace=True), np.zeros(3)
    assert f(np.float64([1, 2, 4]), y) == 7 and y.tolist() == [1, 0.5, 0.25]
    for bad, kind, text in [
        (100, AssertionError, "3 values"),
        (-9, OverflowError, "^$"),
        (-1, ValueError, "negative"),
        (0, Singular, "pivot"),
    ]:
        with pytest.raises(kind, match=text):
            f(np.float64([1, bad, 4]), y)
    assert len(f.kernels) == 1
    assert f(np.ones(3), y, out=(out := np.zeros(()))) is out and out == 3


def test_a_check_runs_though_no_result_needs_it():
    def doubled(x):
        for value in x:
            assert value >= 0
        return x * 2

    f, gradient = tv.jit(doubled), tv.grad(lambda x: doubled(x).sum())
    assert f(np.ones(2)).tolist() == gradient(np.ones(2)).tolist() == [2, 2]
    for each in f, gradient:
        with pytest.raises(AssertionError):
            each(np.float64([1, -1]))


def test_an_exception_that_the_function_may_catch_is_refused():
    def f(x):
        with contextlib.suppress(Singular):
            x = x * inverse_of(x[0])
        return x

    with pytest.raises(tv.DefinitionError):
        tv.jit(f)(np.zeros(3))


def comprehensions(x, A):
    means = np.array([x[i : i + 4].sum() for i in range(len(x) - 3)], dtype=np.float32)
    rows = np.stack([row * n for n, row in enumerate(A)], axis=1)
    y = np.zeros_like(x)
    for i in range(len(x)):
        y[i] = x[i] - sum(A[i, 0] * y[k] % 3 for k in range(i))
    tests = any(v > 2 for v in x), all(x[i] < 99 for i in range(len(x))), any(x > 99)
    return means, rows, y, sum(x), sum(A), max(abs(v - 1) for v in x), tests, all(A[0] > 0)


def test_comprehensions_are_compiled_loops():
    f = tv.jit(comprehensions)
    for n in 40, 500:
        args = whole_numbers(n, "float64"), whole_numbers((n, 3), "float64")
        assert_same(f(*args), in_numpy(comprehensions, *args))
    assert len(f.kernels) == 1


def stepped(u):
    u += 1
    return u


def needs_python(x):
    u, weights = x[:2] * 1, np.array([2**i % 7 for i in range(34)])
    states = np.array([stepped(u) for _ in range(33)])
    return states, x[: weights[2]], np.array([x[i] if i else i for i in range(len(x))])


def attributes(x):
    A = x.reshape(2, -1).T * 1
    before = A.flat[1:4]
    A.flat[::3] = -1
    A.flat[1:3] += x[0].item()
    return A, before, A.flat[4], np.r_[0, x, x[1]], np.c_[x, x + 1], A.sum().item() / 2


def runs(x):
    starts = np.concatenate((np.where(np.concatenate(([1], np.diff(x))))[0], [len(x)]))
    return x[starts[:-1]], np.diff(starts)


def kept(x):
    found, count = np.zeros((x.shape[0], 2), x.dtype), 0
    for value in x:
        if value > 0:
            found[count], count = value, count + 1
    return found[:count], x[count:] + 1, count


def tables(x):
    gaps = np.array([[a - b for b in x] for a in x])
    return gaps, np.array([(a, a + 1) for a in x]), np.array([a + 1j for a in x])


def over_selections(x):
    (places,), y = np.nonzero(x > 3), np.zeros_like(x)
    for k in range(len(places)):
        y[k] = y[k - 1] % 5 + x[places[k]] + places.size
    for place in places:
        y[place] += y[0]
    return y, places[1], places.size, sum(x[x > 5])


def returns_early(x):
    y = x * 1
    for step in range(99):
        y += 1
        if y.sum() > 300:
            return y, step
    raise RuntimeError("it never got there")


@pytest.mark.parametrize(
    "function", [needs_python, attributes, runs, kept, tables, over_selections, returns_early]
)
def test_they_mean_what_they_do_in_numpy(function, monkeypatch):
    x = whole_numbers(34)
    assert_same(interpreted(function, x, monkeypatch=monkeypatch), in_numpy(function, x))


def test_a_results_length_may_come_from_data():
    f = tv.jit(kept)
    for x in whole_numbers(9), -np.ones(5, np.float32), np.ones(5, np.float32):
        assert_same(f(x), in_numpy(kept, x))
    assert len(f.kernels) == 1


def test_slices_that_are_alike_only_because_they_are_empty():
    f = tv.jit(lambda A: A.T[-1:1, :-2] + A[-1:1, 2:])
    assert f(np.ones((5, 5))).shape == (0, 3)


def test_a_selection_inside_a_definition(monkeypatch):
    def f(A):
        return tv.compute(A.shape[0], lambda i: A[i][A[i] > 3].sum())

    A = whole_numbers((3, 5))
    assert_same(interpreted(f, A, monkeypatch=monkeypatch), (A * (A > 3)).sum(1))
