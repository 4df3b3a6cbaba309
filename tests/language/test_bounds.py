"""No read or write leaves its array, and each fault is found as early as it can be."""

import numpy as np
import pytest
from guarded import guarded
from support import M, N, assert_all_give, assert_gives, implementations, paranoid, vector

import tvmfront as tv


def test_certain_faults_are_refused_by_build_time_and_name_the_read():
    short, A, k = tv.placeholder((3,), name="short"), vector(), tv.reduce_axis(64)
    programs = {
        r"short\[k\].*reaches 3.*3 elements": (short, (), lambda: tv.sum(short[k], axis=k)),
        r"A\[i \+ 1\].*reaches N": (A, (N,), lambda i: A[i + 1]),
        r"A\[i - 1\].*reaches -1": (A, (N,), lambda i: tv.where(i >= 0, A[i - 1], 0)),
        r"short\[i \* 7 % 4\]": (short, (3,), lambda i: short[i * 7 % 4]),
    }
    for message, (tensor, shape, body) in programs.items():
        with pytest.raises(tv.DefinitionError, match=message) as caught:
            tv.build(tv.compute(shape, body), [tensor])
        assert "test_bounds.py:" in str(caught.value)


def test_faults_that_depend_on_sizes_are_found_before_anything_is_written():
    A = vector()
    out = tv.compute((M,), lambda i: tv.where(i % 2 == 1, A[i - 1], -1), name="out")
    a = np.float32([1, 2, 3])
    for kernel in implementations(out, [A]):
        assert_gives(kernel, [a], np.float32([-1, 1, -1, 3, -1]))
        untouched = np.zeros(6, np.float32)
        with pytest.raises(tv.BoundsError, match=r"A\[i - 1\]"):
            kernel(a, out=untouched)
        assert not untouched.any()


def test_an_empty_output_reads_nothing():
    A = vector()
    out = tv.compute((M,), lambda i: A[0] + A[i])
    assert_all_give(out, [A], [np.float32([])], np.float32([]))


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_gather(dtype):
    A, index = vector(), tv.placeholder((M,), dtype, name="index")
    out = tv.compute((M,), lambda i: A[index[i]], name="out")
    a = guarded(np.arange(10, dtype=np.float32))
    good = np.arange(20_000).astype(dtype) % 10
    for kernel in implementations(out, [A, index]):
        for bad in 10, -1, 2**30, np.iinfo(dtype).max, np.iinfo(dtype).min or 11:
            for position in 0, 9_000, 19_999:
                indices = good.copy()
                indices[position] = np.array(bad).astype(dtype)
                with paranoid(), pytest.raises(IndexError, match=r"A\[.*index\[i\]") as caught:
                    kernel(a, indices)
                assert isinstance(caught.value, tv.CallError)
                assert "test_bounds.py:" in str(caught.value)
        with pytest.raises(IndexError):
            kernel(a[:0], good)
        np.testing.assert_array_equal(kernel(a, good), a[good])


def test_where_guards_a_gather_even_through_reductions_and_inlining():
    A, index, k = vector(), tv.placeholder((M,), "int32"), tv.reduce_axis(2)
    valid = lambda i: (index[i] >= 0) & (index[i] < N - 1)  # noqa: E731
    direct = tv.compute((M,), lambda i: tv.where(valid(i), A[index[i]], -1))
    summed = tv.compute((M,), lambda i: tv.where(valid(i), tv.sum(A[index[i] + k], axis=k), -1))
    masked = tv.compute((M,), lambda i: tv.sum(A[index[i] + k], axis=k, where=valid(i)))
    shifted = tv.compute((M,), lambda i: tv.where(i > 0, direct[i - 1], 0))
    arrays = [np.float32([1, 2, 4]), np.int32([1, -5, 2**30, 0, 2])]
    expected = tuple(map(np.float32, ([6, -1, -1, 3, -1], [6, 0, 0, 3, 0], [0, 2, -1, -1, 1])))
    outputs = [summed, masked, shifted]
    assert_all_give(outputs, [A, index], arrays, expected)
    s = tv.Schedule(outputs)
    s[direct].compute_inline()
    s[shifted].vectorize("i")
    assert_gives(tv.build(s, [A, index]), arrays, expected)


def test_a_guard_that_is_too_weak_still_raises():
    A, index, k = vector(), tv.placeholder((M,), "int32"), tv.reduce_axis(2)
    out = tv.compute((M,), lambda i: tv.where(index[i] >= 0, tv.sum(A[index[i] + k], axis=k), 0))
    for kernel in implementations(out, [A, index]):
        assert kernel([1, 2, 4], [1, -1]).tolist() == [6, 0]
        with pytest.raises(IndexError):
            kernel([1, 2, 4], [2, -1])


@pytest.mark.slow
def test_scatter_and_reduction_bounds_from_data_are_checked():
    A, index, n = vector(), vector("int32", "index"), tv.reduce_axis(N)
    counts = tv.scatter((3,), index[n], A[n], axis=n, name="counts")

    def prefix(i):
        k = tv.reduce_axis(index[i])
        return tv.sum(A[k], axis=k)

    for out in counts, tv.compute((N,), prefix):
        for kernel in implementations(out, [A, index]):
            with pytest.raises(IndexError):
                kernel([1, 2], [1, 3])


def test_a_scan_reads_only_earlier_steps():
    A = vector()
    for step in lambda S, t: S[t], lambda S, t: S[N - 1 - t]:
        with pytest.raises(tv.DefinitionError, match="earlier time"):
            tv.build(tv.scan((N,), lambda: A[0], step), [A])


def test_sizes_that_make_a_shape_negative_or_an_index_overflow():
    A = vector()
    with pytest.raises(tv.CallError, match=r"\(N - 2,\).*negative.*N=1"):
        tv.build(tv.compute((N - 2,), lambda i: A[i + 2]), [A])([1.0])
    kernel = tv.build(tv.compute((2,), lambda i: A[i * M * M % N]), [A])
    assert kernel([1, 2, 3], M=2).tolist() == [1, 2]
    with pytest.raises(tv.CallError, match="size M is limited to"):
        kernel([1, 2, 3], M=2**40)


def test_a_scan_of_one_step_reads_nothing_earlier():
    A = tv.placeholder((1,))
    out = tv.scan((1,), lambda: A[0], lambda S, t: tv.extend(S, "edge")[t - 1])
    assert_all_give(out, [A], [np.float32([3])], np.float32([3]))


@pytest.mark.slow
def test_a_condition_on_indices_does_not_hide_a_fault():
    A, index = vector(), tv.placeholder((M,), "int64")
    n, k = tv.reduce_axis(index[0]), tv.reduce_axis(M)
    counts = tv.scatter((4,), n, 1, axis=n)
    total = tv.compute((), lambda: tv.sum(1, axis=k, where=(k < 1) & (A[index[k]] > 0)))
    for out, bad in (counts, [6, 0]), (total, [0, 99]):
        for kernel in implementations(out, [A, index]):
            assert kernel([1, 2], [1, 1]).sum() == 1
            with pytest.raises(IndexError):
                kernel([1, 2], bad)


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric"])
def test_an_extended_tensor_takes_any_index_from_data(mode):
    A, index = vector(), tv.placeholder((M,), "int64")
    out = tv.compute((M,), lambda i: tv.extend(A, mode)[index[i]])
    a, at = np.float32([1, 2, 4]), np.arange(-9, 12)
    wild = np.int64([-(2**63), 2**63 - 1])
    for kernel in implementations(out, [A, index]):
        assert_gives(kernel, [a, at], np.pad(a, 9, mode))
        assert_gives(kernel, [a, wild], tv.evaluate(out, [A, index])(a, wild))
        with pytest.raises(IndexError):
            kernel(a[:0], at)


def test_reduction_bounds_from_data_are_right_or_refused():
    J, A = vector("int64"), tv.placeholder((M,))

    def three(i):
        return tv.sum(1, axis=tv.reduce_axis((J[i], J[i] + 3)))

    kernel = tv.build(tv.compute((N,), three), [J])
    assert kernel([5, -(2**59), 2**63 - 2]).tolist() == [3, 3, 0]
    for huge in 2**60 - 1, 2**62, -(2**62):
        with pytest.raises(tv.CallError, match=r"a bound of k .* limit of 2\*\*60"):
            kernel([5, huge])

    def guarded_prefix(i):
        k = tv.reduce_axis(J[i])
        return tv.where(J[i] <= M, tv.sum(A[k], axis=k), -1)

    arrays = [np.int64([2, 2**63 - 1, -4]), np.float32([1, 2, 4])]
    assert_all_give(tv.compute((N,), guarded_prefix), [J, A], arrays, np.float32([3, -1, 0]))


def test_a_scan_can_look_back_by_data():
    J = vector("int64")
    clipped = tv.scan((N,), lambda: 0, lambda S, t: S[tv.clip(J[t], 0, t - 1)] + 1)
    tested = tv.scan(
        (N,), lambda: 0, lambda S, t: tv.where((J[t] >= 0) & (J[t] < t), S[J[t]] + 1, 0)
    )
    parents = np.int64([0, 0, 1, 2**63 - 1, -(2**63), 2])
    expected = np.int64([0, 1, 2, 3, 1, 3]), np.int64([0, 1, 2, 0, 0, 3])
    assert_all_give([clipped, tested], [J], [parents], expected)


def test_clip_to_a_size_is_exact_for_a_narrow_index():
    A, U = vector(), tv.placeholder((M,), "uint8")
    out = tv.compute((M,), lambda i: A[tv.clip(U[i], 0, N - 1)])
    arrays = [np.arange(300, dtype=np.float32), np.uint8([10, 100, 200])]
    assert_all_give(out, [A, U], arrays, np.float32([10, 100, 200]))
