"""Assignment, `out=` and `inplace=` mean what they do in NumPy."""

import numpy as np
import pytest
from support import as_numpy_does, loops_of, whole_numbers

import tvmfront as tv

pytestmark = pytest.mark.filterwarnings("error")


def items_and_slices(x, y):
    x[0, 0], x[-1, -2] = x[-1, -2], x[0, 0]
    x[1] = 7
    x[1:, ::2] = y[None, None, ::2]
    x[::-2, -1] += 2.5
    x[2][1:3][-1] = y.sum()
    x.T[0, 1:] = 9
    x[5:2] = 1
    y[:] = [1, 2, 3, 4, 5, 6]


def overlaps(x, y):
    y[1:] = y[:-1]
    y[:] = y[::-1]
    y[:-1] += y[1:]
    x[:3, :3] = x[:3, :3].T
    x[:, 1] = x[:, 0] * x[:, 1]
    first = x[0].copy()
    x[0] = x[1]
    x[1] = first
    return first


def indices_and_masks(x, y):
    places = np.array([4, 0, -1, 0])
    y[places] = x[:, 1]
    y[places] += 1
    x[[2, 0], 1:3] = 5
    x[y.argmin() % 4] = y
    x[x > 5] = -1
    x[:, y > 3] = x[:, :1]
    x[x[:, 0] > 0, 2] = 0
    np.add.at(y, x[1].astype("int32") % 3, 2)
    np.maximum.at(x, (places % 4, places), y[:4])


def filled_afterwards(x, y):
    a, b = np.zeros((x.shape[0], 2)), np.empty(3, np.int32)
    a[:, 0] = x[:, 1]
    b.fill(2)
    b[1] = y[0] * 1.9
    np.multiply(y, 2, out=y)
    np.add(x, 1, x, where=x > 3)
    x.sum(axis=1, out=a[:, 1])
    np.fill_diagonal(x, y[:4])
    np.copyto(y, 3, where=y > 8)
    c = np.arange(4) * 2
    c[0] = b[1]
    return a, b, c


FUNCTIONS = [items_and_slices, overlaps, indices_and_masks, filled_afterwards]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_results_and_arguments_are_numpys(function):
    as_numpy_does(function, whole_numbers((4, 6)), whole_numbers(6, seed=1))


def test_on_a_gpu(gpu):
    def both(x, y):
        indices_and_masks(x, y)
        return overlaps(x, y)

    as_numpy_does(both, whole_numbers((4, 6)), whole_numbers(6, seed=1), target=gpu)


def set_first(x):
    x[0] = 9
    return x


def test_the_flag_decides_what_the_caller_sees():
    x = np.float32([1, 2])
    with pytest.raises(tv.DefinitionError, match="argument x .*inplace=True.*inplace=False"):
        tv.jit(set_first)(x)
    assert tv.jit(set_first, inplace=False)(x).tolist() == [9, 2] and x.tolist() == [1, 2]
    assert tv.jit(set_first, inplace=True)(x) is x and x.tolist() == [9, 2]

    def nested(x):
        kept, changed = x * 1, x * 1
        tv.jit(set_first, inplace=False)(kept), tv.jit(set_first, inplace=True)(changed)
        return kept, changed

    assert [y.tolist() for y in tv.jit(nested)(x - 1)] == [[8, 1], [9, 1]]


def test_arguments_of_any_layout_are_written():
    f, whole = tv.jit(set_first, inplace=True), np.zeros((4, 6), np.float32)
    f(whole.T), f(whole[1::2, 1::2]), f(swapped := np.ones((2, 2), ">f4"))
    wanted = np.zeros((4, 6))
    wanted[:, 0] = wanted[1, 1::2] = 9
    assert whole.tolist() == wanted.tolist() and swapped.tolist() == [[9, 9], [1, 1]]
    with pytest.raises(tv.CallError, match="is a list"):
        f([1.0, 2.0])
    whole.flags.writeable = False
    with pytest.raises(tv.CallError, match="read-only"):
        f(whole.T)


def test_arguments_that_share_memory_are_refused():
    @tv.jit(inplace=True)
    def f(x, y):
        x[1:] = y[:-1]

    x = np.arange(8.0)
    f(x[:4], x[4:])
    assert x.tolist() == [0, 4, 5, 6, 4, 5, 6, 7]
    with pytest.raises(tv.CallError, match="x is written, and shares memory with y"):
        f(x[:4], x[2:6])


def test_an_index_is_checked_against_the_view_that_it_is_for():
    @tv.jit(inplace=True)
    def f(x, n):
        x[1:3][n] = 1

    f(x := np.zeros(6), -1)
    for n in 2, -3:
        with pytest.raises(tv.BoundsError, match="the write to x .*assignment.py"):
            f(x, n)
    assert x.tolist() == [0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    "write, message",
    [
        (lambda y: y.__setitem__(slice(2), y), r"shape \(3,\) to a place of shape \(2,\)"),
        (lambda y: np.broadcast_to(y, (2, 3)).fill(1), "read-only"),
        (lambda y: np.divide(y, 2, out=y), "result is float64"),
        (lambda y: y.fill(300), "does not fit"),
        (lambda y: np.multiply.at(y, [0], 2), "multiply.at"),
    ],
)
def test_what_cannot_be_written_is_refused(write, message):
    with pytest.raises(tv.DefinitionError, match=message):
        tv.jit(lambda y: write(y), inplace=True)(np.int8([1, 2, 3]))


def test_a_write_in_place_copies_nothing():
    def f(x, y):
        x[1:-1] = y[2:] - y[:-2]
        x[0] = x[1]
        x[2:] *= 2

    assert "allocate" not in loops_of(f, np.ones(9), np.ones(9))


def test_slices_of_slices_of_placeholders_broadcast():
    A = u = tv.placeholder((tv.size("N"),))
    x = wanted = whole_numbers(14)
    for _ in range(5):
        u, wanted = (v[:-2] + v[1:-1] + v[2:] for v in (u, wanted))
    kernel = tv.build(u, [A])
    assert kernel(x).tolist() == wanted.tolist() and kernel(x[:7]).size == 0
