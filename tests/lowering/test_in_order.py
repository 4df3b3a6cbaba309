"""Scans and scatters in vectors: the same answers as one step at a time, and their code."""

import numpy as np
import pytest
from support import AVX2, AVX512, M, N, assembly_for, assert_gives, innermost_loops, loop_ir

import tvmfront as tv
from tvmfront.analysis.term import TRUE, accesses, walk
from tvmfront.ast.table import Op
from tvmfront.lower import ir

SHAPES = (0, 3), (1, 1), (3, 40), (8, 8), (8, 9), (17, 10), (20, 45), (3, 1100)


def numbers(shape, dtype):
    return (np.random.default_rng(0).random(shape) * 100).astype(dtype)


def assert_as_plain_loops(outputs, x, what=None, target="cpu", shapes=SHAPES):
    kernel, plain = tv.build(what or outputs, [x], target), tv.build(tv.Schedule(outputs), [x])
    for n, shape in enumerate(shapes):
        array = numbers((*shape, *x.shape[2:]), x.dtype)
        assert_gives(kernel, [array], plain(array), at_end=n % 2 == 0)
    view = numbers((40, 60, *x.shape[2:]), x.dtype)[::-2, 7:]
    np.testing.assert_array_equal(kernel(view), plain(view))


def smoothed(x, axis=1):
    def step(S, *i):
        return S[(*i[:axis], i[axis] - 1, *i[axis + 1 :])] * 0.9 + x[i] * 0.1

    return tv.scan(x.shape, lambda *i: x[(*i[:axis], 0, *i[axis:])] * 0.1, step, axis)


def second_order(x):
    def step(S, r, t):
        return x[r, N - 1 - t] + S[r, t - 1] / 2 - tv.extend(S, "constant")[r, t - 2] / 4

    return tv.scan(x.shape, lambda r: x[r, 0], step, 1)


def two_states(x):
    def step(S, r, t):
        return S[1][r, t - 1] + x[r, t], tv.maximum(S[0][r, t - 1], t.astype("int32"))

    return list(tv.scan(x.shape, lambda r: (x[r, 0], x[r, 0]), step, 1))


def rotating_channels(x):
    def step(S, r, t, c):
        return S[r, t - 1, (c + 1) % 3] + x[r, t, c]

    return tv.scan(x.shape, lambda r, c: x[r, 0, c], step, 1)


@pytest.mark.parametrize(
    "program, dtype, channels",
    [
        (smoothed, "float32", ()),
        (smoothed, "float32", (3,)),
        (smoothed, "float16", (2,)),
        (second_order, "float64", ()),
        (two_states, "int32", ()),
        (rotating_channels, "uint8", (3,)),
        (lambda x: smoothed(x, 0), "float32", (3,)),
        (lambda x: np.cumsum(x[..., ::-1], 0), "uint8", (2,)),
        (lambda x: np.cumsum(np.cumsum(x, 0), 1, "int32")[:, ::-1] + 1, "uint8", ()),
    ],
)
def test_scans_are_right_at_every_size(program, dtype, channels):
    x = tv.placeholder((M, N, *channels), dtype)
    assert_as_plain_loops(program(x), x)


def test_a_step_may_read_the_next_row():
    x = tv.placeholder((M, 12), "int32")

    def step(S, r, t):
        return tv.extend(S, "constant")[r - 1, t - 1] + S[r, t - 1] + x[r, t]

    s = tv.Schedule(out := tv.scan(x.shape, lambda r: x[r, 0], step, 1))
    row, time = s[out].axes
    s[out].reorder(time, row)
    s[out].vectorize(row)
    array = numbers((40, 12), "int32")
    assert_gives(tv.build(s, [x]), [array], tv.evaluate(out, [x])(array))


@pytest.mark.parametrize("target", [AVX2, AVX512, tv.Target(arch="aarch64")])
def test_a_scan_along_rows_loads_and_stores_whole_vectors(target):
    s = tv.schedules.default(smoothed(x := tv.placeholder((M, N))), target)
    text = tv.watch(s, [x], target)["scan_in_squares"].text
    squares = text.partition(".last = allocate")[2].partition("free(")[0].partition("for ")[2]
    assert "shuffle" in squares and "* lanes(" not in squares
    assert assembly_for(s, [x], target)


def histogram(x, limit=49):
    y, k = tv.reduce_axis(M), tv.reduce_axis(N)
    place = tv.minimum(tv.sqrt(x[y, k]) * 6, limit).astype("int32")
    return tv.scatter((50,), place, tv.exp(x[y, k] / 50), axis=[y, k])


def test_work_that_is_done_ahead_changes_nothing():
    x = tv.placeholder((M, N))
    outputs = [histogram(x), np.cumsum(np.sqrt(x[0]))]
    s, array = tv.Schedule(outputs), numbers((2, 600), "float32")
    vectors = (
        x for loop in innermost_loops(loop_ir(s, [x])) for x in walk(ir.all_terms(loop.body))
    )
    assert any(x.op is Op.EXP and x.lanes > 1 for x in vectors)
    kernel = tv.build(outputs, [x])
    for width in 1, 255, 256, 257, 600:
        part = array[:, :width]
        places = np.minimum(np.sqrt(part) * 6, 49).astype(int)
        counts, sums = kernel(part)
        wanted = np.bincount(places.ravel(), np.exp(part / 50).ravel(), 50)
        np.testing.assert_allclose(counts, wanted, 1e-5)
        np.testing.assert_array_equal(sums, np.cumsum(np.sqrt(part[0])))
    with pytest.raises(tv.Error, match="out of bounds"):
        tv.build(histogram(x, 50), [x])(array)


def test_a_flattened_array_is_read_with_no_test():
    x = tv.placeholder((M, N), "uint8")
    counts = np.histogram(x, 7, (3, 90))[0]
    loops = innermost_loops(loop_ir(tv.schedules.default(counts), [x]))
    assert {
        y.args[0] for z in loops for y in accesses(ir.all_terms(z.body)) if y.dtype == "uint8"
    } == {TRUE}
    array = numbers((9, 50), "uint8")
    assert_gives(tv.build(counts, [x]), [array], np.histogram(array, 7, (3, 90))[0])
