"""Public objects cross to another process, or say what to send instead."""

import copy
import pickle

import numpy as np
import pytest
from support import N, device_named, matmul, whole_numbers

import tvmfront as tv
from tvmfront import classic
from tvmfront.classic import te


def hypot(a, b):
    return tv.sqrt(a * a + b * b)


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.mark.parametrize("copied", [pickled, copy.deepcopy])
def test_a_schedule_is_copied_with_its_directives(copied):
    A, B, C = matmul()
    s = tv.schedules.default(C)
    other, stage, inputs = copied((s, s[C], [A, B]))
    assert stage is other["C"] and stage is not s[C] and str(other) == str(s)
    a, b = whole_numbers((9, 21)), whole_numbers((21, 35))
    np.testing.assert_array_equal(tv.build(other, inputs)(a, b), a @ b)


def test_the_schedule_of_a_long_program_pickles():
    y = tv.placeholder((N,))
    for _ in range(200):
        y = y * 2
    assert len(pickled(tv.Schedule(y)).stages) == 200


@pytest.mark.parametrize("copied", [pickled, copy.deepcopy])
def test_a_long_program_and_its_evaluator_are_copied(copied):
    y = x = tv.placeholder((N,))
    for _ in range(100):
        y = y + y * 0 + x
    y = tv.compute((N,), lambda i, y=y: sum([y[i]] * 500))
    for f in tv.evaluate(*copied((y, [x]))), copied(tv.evaluate(y, [x])):
        assert f(np.float32([1, 2])).tolist() == [50_500, 101_000]


def test_a_pullback_pickles():
    pullback = pickled(tv.vjp(hypot, np.float32([3]), np.float32([4]))[1])
    np.testing.assert_allclose(pullback(np.float32([5])), [[3], [4]])


def test_a_schedule_takes_its_micro_kernels_along():
    X, A = tv.placeholder((4,), name="X"), tv.placeholder((8,), name="A")
    source = "void next(const float *x, float *y) { for (int n = 4; n--;) y[n] = x[n] + 1; }"
    s = tv.Schedule(tv.compute((8,), lambda i: A[i] + 1, name="B"))
    micro_kernel = tv.micro_kernel(tv.compute((4,), lambda i: X[i] + 1), [X], source, "next")
    s["B"].tensorize(s["B"].split("i", 4)[1], micro_kernel)
    kernel = tv.build(*pickled((s, [A])))
    assert kernel(np.arange(8, dtype=np.float32)).tolist() == [*range(1, 9)]


def test_a_reducer_pickles():
    A, k = tv.placeholder((N,)), tv.reduce_axis(N)
    norm = pickled(tv.reducer(hypot, 0))
    assert tv.evaluate(tv.compute((), lambda: norm(A[k], axis=k)), [A])(np.float32([3, 4])) == 5


def test_what_cannot_be_pickled_says_so():
    with pytest.raises(tv.DeviceError, match="cannot be pickled"):
        pickle.dumps(device_named("opencl").event())
    A = te.placeholder((4,), name="A")
    B = te.compute((4,), lambda i: A[i] + 1, name="B")
    with pytest.raises(tv.Error, match="cannot be pickled.*export_library"):
        pickle.dumps(classic.build(te.create_schedule(B.op), [A, B]))
