"""Each construct of the language, against NumPy."""

import numpy as np
import pytest
import scipy.signal
from support import K, M, N, assert_all_give, assert_gives, implementations, vector, whole_numbers

import tvmfront as tv
from tvmfront.base import dtypes


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_extend_is_np_pad(mode):
    A = tv.placeholder((M, N), "int16")
    wide = tv.extend(A, mode, 9)
    out = tv.compute((M + 14, N + 40), lambda i, j: wide[i - 7, j - 20])
    options = {"constant_values": 9} if mode == "constant" else {}
    for kernel in implementations(out, [A]):
        for shape in (1, 1), (2, 3), (9, 50):
            a = whole_numbers(shape, "int16")
            assert_gives(kernel, [a], np.pad(a, [(7, 7), (20, 20)], mode, **options))


def test_scalars_constants_and_several_outputs():
    A, alpha, shift = vector(), tv.scalar("alpha"), tv.scalar("shift", "uint8")
    table = tv.constant(np.arange(256, dtype=np.int16) ** 2 % 101)
    scaled = tv.compute((N,), lambda i: alpha * A[i])
    looked_up = tv.compute((N,), lambda i: table[scaled[i].astype("uint8") + shift])
    a = whole_numbers(37)
    expected = 2 * a, (np.arange(256, dtype=np.int16) ** 2 % 101)[(2 * a).astype(np.uint8) + 250], a
    assert_all_give([scaled, looked_up, A], [alpha, A, shift], [2.0, a, 250], expected)


@pytest.mark.parametrize("dtype", dtypes.NAMES)
def test_a_scalar_of_every_type_reaches_the_threads(dtype):
    value = tv.scalar("value", dtype)
    out = tv.compute((N, 3), lambda i, j: value)
    assert_all_give(out, [value], [1], np.ones((50, 3), dtypes.to_numpy(dtype)), N=50)


def test_constant_indices_count_from_the_end():
    A = vector()
    a = np.arange(5, dtype=np.float32)
    assert_all_give(tv.compute((), lambda: A[-1] * 10 + A[np.int32(-2)]), [A], [a], np.float32(43))


def test_sizes_are_solved_from_shapes_out_or_keywords():
    A = tv.placeholder((2 * N + 1,), "int64", name="A")
    out = tv.compute((N, M), lambda i, j: A[2 * i] + j * K)
    a = np.arange(7)
    expected = a[:6:2, None] + np.arange(2) * 10
    for kernel in implementations(out, [A]):
        np.testing.assert_array_equal(kernel(a, M=2, K=10), expected)
        np.testing.assert_array_equal(kernel(a, out=np.empty((3, 2), int), K=10), expected)
        with pytest.raises(tv.CallError, match=r"A .*\(2 \* N \+ 1,\)"):
            kernel(a[:6], M=2, K=10)
        with pytest.raises(tv.CallError, match="pass M="):
            kernel(a, K=10)


@pytest.mark.slow
def test_nested_reductions_and_where():
    A = tv.placeholder((M, N), "int32")
    i, k = tv.reduce_axis(M, "i"), tv.reduce_axis(N, "k")
    out = tv.compute((), lambda: tv.max(tv.sum(A[i, k], axis=k, where=A[i, k] > 3) - i, axis=i) + 1)
    a = whole_numbers((9, 21), "int32")
    assert_all_give(out, [A], [a], (a.sum(1, where=a > 3) - np.arange(9)).max() + 1)


@pytest.mark.slow
def test_an_inner_reduction_may_reuse_the_axis():
    A, k = vector(), tv.reduce_axis(N)
    out = tv.compute((), lambda: tv.sum(A[k] - tv.max(A[k], axis=k), axis=k))
    a = whole_numbers(40)
    assert_all_give(out, [A], [a], (a - a.max()).sum())


def test_extents_that_depend_on_outer_indices():
    A = vector()

    def body(i):
        j = tv.reduce_axis(i + 1, "j")
        k = tv.reduce_axis((j, i), "k")
        return tv.sum(A[j] * A[k], axis=[k, j])

    a = whole_numbers(19)
    expected = [sum(a[j] * a[j:i].sum() for j in range(i + 1)) for i in range(19)]
    assert_all_give(tv.compute((N,), body), [A], [a], np.float32(expected))


def test_sparse_rows_with_bounds_from_data():
    start, column = tv.placeholder((M + 1,), "int32"), tv.placeholder((K,), "int32")
    X, r = vector(), tv.reduce_axis(3, "r")

    def row(i):
        k = tv.reduce_axis((start[i], start[i + 1]))
        return tv.sum(X[column[k]] * tv.sum(column[k] + r, axis=r).astype("float32"), axis=k)

    starts, columns, x = np.int32([0, 2, 2, 5]), np.int32([1, 3, 0, 2, 3]), whole_numbers(4)
    terms = x[columns] * (3 * columns + 3)
    expected = np.float32([terms[:2].sum(), 0, terms[2:].sum()])
    assert_all_give(tv.compute((M,), row), [start, column, X], [starts, columns, x], expected)


@pytest.mark.slow
def test_argmax_gives_axis_values_and_minus_one_when_empty():
    A = tv.placeholder((M, N))
    i, j, tail = tv.reduce_axis(M, "i"), tv.reduce_axis(N, "j"), tv.reduce_axis((2, N))
    row, column = tv.compute((), lambda: tv.argmax(A[i, j], axis=[i, j]))
    late = tv.compute((M,), lambda r: tv.argmin(A[r, tail], axis=tail))
    a = np.float32([[1, 0, 7, 3], [7, 2, 2, 7]])
    for kernel in implementations([row, column, late], [A]):
        assert_gives(kernel, [a], (np.int64(0), np.int64(2), np.int64([3, 2])))
        assert_gives(kernel, [a[:, :0]], (np.int64(-1), np.int64(-1), np.int64([-1, -1])))


@pytest.mark.slow
def test_custom_and_tuple_reducers():
    A, k = vector("int32"), tv.reduce_axis(N)
    any_bit = tv.reducer(lambda a, b: a | b, 0)
    span = tv.reducer(
        lambda a, b: (tv.minimum(a[0], b[0]), tv.maximum(a[1], b[1])),
        lambda low, high: (np.iinfo(low).max, np.iinfo(high).min),
    )
    outputs = [
        tv.compute((), lambda: any_bit(A[k], k)),
        *tv.compute((), lambda: span((A[k], A[k]), k)),
    ]
    a = np.int32([8, 2, 66] * 20)
    assert_all_give(outputs, [A], [a], (np.int32(74), np.int32(2), np.int32(66)))


@pytest.mark.parametrize("dtype", dtypes.HALVES)
def test_halves_accumulate_in_float32_and_round_between_stages(dtype):
    A, k = vector(dtype), tv.reduce_axis(N)
    total = tv.compute((), lambda: tv.sum(A[k], axis=k))
    numpy_type = dtypes.to_numpy(dtype)
    assert_all_give(total, [A], [np.ones(4096, numpy_type)], np.array(4096, numpy_type))

    X = vector()
    narrow = tv.compute((N,), lambda i: X[i].astype(dtype))
    out = tv.compute((N,), lambda i: narrow[i].astype("float32"))
    s = tv.Schedule(out)
    s[narrow].compute_inline()
    x = np.float32([1.0001, 3.14159])
    assert_gives(tv.build(s, [X]), [x], x.astype(numpy_type).astype(np.float32))


@pytest.mark.parametrize("axis", [0, 1])
def test_cumulative_sum(axis):
    X = tv.placeholder((M, N))
    if axis == 0:
        out = tv.scan((M, N), lambda i: X[0, i], lambda S, t, i: S[t - 1, i] + X[t, i])
    else:
        out = tv.scan((M, N), lambda i: X[i, 0], lambda S, i, t: S[i, t - 1] + X[i, t], axis=-1)
    for kernel in implementations(out, [X]):
        for shape in (0, 4), (4, 0), (1, 1), (13, 37):
            x = whole_numbers(shape)
            assert_gives(kernel, [x], x.cumsum(axis))


def test_second_order_iir_filter():
    X = vector("float64")
    out = tv.scan(
        (N,),
        init=lambda: X[0],
        step=lambda Y, t: X[t] + 0.5 * Y[t - 1] - 0.25 * tv.where(t >= 2, Y[t - 2], 0),
    )
    x = np.random.default_rng(0).standard_normal(100)
    for kernel in implementations(out, [X]):
        np.testing.assert_allclose(kernel(x), scipy.signal.lfilter([1], [1, -0.5, 0.25], x))


@pytest.mark.slow
def test_recurrent_cell_with_several_stages_and_states():
    X, W = tv.placeholder((M, K, N), name="X"), tv.placeholder((N, N), name="W")
    k = tv.reduce_axis(N)

    def step(state, t, b, i):
        h, c = state
        mixed = tv.compute((N,), lambda j: tv.sum(h[t - 1, b, k] * W[k, j], axis=k), name="mixed")
        gate = tv.compute((N,), lambda j: tv.sigmoid(mixed[j] + X[t, b, j]), name="gate")
        cell = gate[i] * c[t - 1, b, i] + (1 - gate[i]) * tv.tanh(mixed[i])
        return tv.tanh(cell), cell

    outputs = tv.scan((M, K, N), lambda b, i: (X[0, b, i], X[0, b, i]), step, name="cell")
    rng = np.random.default_rng(0)
    x, w = (
        rng.standard_normal((6, 3, 11), np.float32),
        rng.standard_normal((11, 11), np.float32) / 3,
    )
    h, c = x.copy(), x.copy()
    for t in range(1, 6):
        gate = scipy.special.expit(h[t - 1] @ w + x[t])
        c[t] = gate * c[t - 1] + (1 - gate) * np.tanh(h[t - 1] @ w)
        h[t] = np.tanh(c[t])

    s = tv.Schedule(outputs)
    t, b, i = s["cell"].axes
    s["cell"].reorder(b, t, i)
    s["cell"].parallel(b)
    s["cell"].vectorize(i)
    for name in "mixed", "gate":
        s[name].compute_at("cell", t)
        s[name].vectorize("j")
    for kernel in (*implementations(outputs, [X, W]), tv.build(s, [X, W])):
        np.testing.assert_allclose(kernel(x, w), (h, c), atol=1e-5)


def centroid_sums(op, dtype):
    X, label = tv.placeholder((M, N), dtype, name="X"), tv.placeholder((M,), "int32", name="label")
    n, d = tv.reduce_axis(M, "n"), tv.reduce_axis(N, "d")
    return [X, label], tv.scatter((5, N), (label[n], d), X[n, d], axis=[n, d], op=op, name="sums")


@pytest.mark.parametrize("op", ["add", "min", "max"])
@pytest.mark.parametrize("dtype", ["float32", "int16", "float16"])
def test_scatter_serial_atomic_and_private(op, dtype):
    inputs, out = centroid_sums(op, dtype)
    x, labels = whole_numbers((300, 19), dtype), whole_numbers(300, "int32", 1) % 4
    if dtype == "float32":
        x[17, 3] = np.nan
    start = {"add": 0, "min": dtypes.highest(dtype), "max": dtypes.lowest(dtype)}[op]
    expected = np.full((5, 19), start, out.dtype)
    with np.errstate(invalid="ignore"):
        {"add": np.add, "min": np.minimum, "max": np.maximum}[op].at(expected, labels, x)

    atomic, private = tv.Schedule(out), tv.Schedule(out)
    atomic[out].parallel("n")
    blocks, _ = private[out].split("n", 64)
    copies = private[private.rfactor(out, blocks)]
    copies.parallel(copies.axes[0])
    copies.vectorize("d")
    for kernel in (
        *implementations(out, inputs),
        tv.build(atomic, inputs),
        tv.build(private, inputs),
    ):
        assert_gives(kernel, [x, labels], expected)


def test_histogram():
    image = tv.placeholder((M, N), "uint8")
    y, x = tv.reduce_axis(M, "y"), tv.reduce_axis(N, "x")
    counts = tv.scatter((256,), image[y, x], 1, axis=[y, x])
    data = np.random.default_rng(0).integers(0, 256, (40, 77), np.uint8)
    assert_all_give(counts, [image], [data], np.bincount(data.ravel(), minlength=256))


def test_an_unused_input_is_checked_and_leaves_no_trace_in_the_schedule():
    A, unused = vector(), tv.placeholder((M * K - 1, M, K), name="unused")
    s = tv.Schedule(tv.compute((N,), lambda i: A[i]))
    with pytest.raises(tv.CallError, match="unused has shape"):
        tv.build(s, [A, unused])([1], np.zeros((2, 2, 2), np.float32))
    assert tv.build(s, [A])([1]).tolist() == [1]
