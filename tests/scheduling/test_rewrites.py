"""absorb, split_scan and split_softmax, and a cache of what is read through inlined stages."""

import numpy as np
import pytest
from support import M, N, assert_gives, matmul, vector, whole_numbers

import tvmfront as tv

X = tv.placeholder((M, N), name="X")


def replayed(s):
    return tv.Schedule.from_json(s.outputs, s.to_json())


def test_a_reader_absorbs_a_reduction_through_an_inlined_stage():
    A, B, C = matmul()
    doubled = tv.compute((M, N), lambda i, j: C[i, j] * 2)
    out = tv.compute((N, M), lambda j, i: doubled[i, j] + (i - j).astype("float32"), name="out")
    s = tv.Schedule(out)
    s[doubled].compute_inline()
    s[out].absorb(C)
    s.rfactor(out, s[out].split("k", 4)[0])
    assert "C[" not in str(s)
    kernel = tv.build(replayed(s), [A, B])
    for depth in 0, 9:
        a, b = whole_numbers((5, depth)), whole_numbers((depth, 3))
        assert_gives(kernel, [a, b], tv.evaluate(out, [A, B])(a, b))


@pytest.mark.parametrize(("axis", "function"), [(0, np.add), (1, np.minimum)])
def test_a_scan_in_parts_of_parts(axis, function):
    out = function.accumulate(X, axis)
    s = tv.Schedule(out)
    *_, earlier, within = s.split_scan(out, 7)
    s.split_scan(earlier, 2)
    s.split_scan(within, 3)
    kernel = tv.build(replayed(s), [X])
    for shape in (0, 0), (1, 1), (7, 8), (37, 43):
        x = whole_numbers(shape)
        assert_gives(kernel, [x], function.accumulate(x, axis))


def test_a_scan_that_starts_from_a_value_of_its_own_and_checks_its_indices():
    table, at = vector("int32"), vector("int32", "at")
    out = tv.scan((N,), lambda: table[0] + 100, lambda S, t: S[t - 1] * table[at[t]])
    s = tv.Schedule(out)
    s.split_scan(out, 4)
    kernel, arrays = tv.build(s, [table, at]), [whole_numbers(11, "int32", n) | 1 for n in (0, 1)]
    arrays[1][0] = 99  # No step reads it.
    assert_gives(kernel, arrays, tv.evaluate(out, [table, at])(*arrays))
    arrays[1][10] = 99
    with pytest.raises(tv.Error, match="99"):
        kernel(*arrays)


def test_a_softmax_in_parts_keeps_infinities_and_nans():
    V = tv.placeholder((N, 3))
    out = tv.softmax(X) @ V
    s = tv.Schedule(out)
    s.split_softmax(out, 4)
    x = whole_numbers((6, 11)) * 30
    x[0, :8], x[1], x[2, 5], x[3, 9], x[4, 4:] = -np.inf, -np.inf, np.nan, np.inf, -np.inf
    arrays = x, whole_numbers((11, 3))
    expected = tv.evaluate(out, [X, V])(*arrays)
    np.testing.assert_allclose(tv.build(replayed(s), [X, V])(*arrays), expected, 1e-5, 1e-9)


def test_a_cache_of_what_is_read_through_an_inlined_stage():
    out = (turned := tv.compute((N, M), lambda j, i: X[i, j] * 2)) + 1
    s = tv.Schedule(out)
    with pytest.raises(tv.ScheduleError, match="does not read X"):
        s.cache_read(X, "local", [out])
    s[turned].compute_inline()
    s[s.cache_read(X, "local", [out])].compute_at(out, s[out].axes[0])
    x = whole_numbers((5, 3))
    assert_gives(tv.build(replayed(s), [X]), [x], x.T * 2 + 1)


def test_refusals_change_nothing():
    sums, powers = X.sum(1), np.exp(X)
    decay = tv.scan((M, N), lambda j: X[0, j], lambda S, t, j: S[t - 1, j] / 2 + X[t, j])
    shifted, twice = sums + 1, tv.compute((M,), lambda i: sums[i] + sums[0])
    weighted, products = powers / powers.sum(1, keepdims=True) @ X.T, np.cumprod(X, 0)
    s = tv.Schedule([shifted, twice, decay, weighted, products])
    for directive, message in [
        (lambda: s[shifted].absorb(sums), "needed elsewhere"),
        (lambda: s[twice].absorb(sums), "at one position"),
        (lambda: s[weighted].absorb(powers), "loops of its own"),
        (lambda: s.split_scan(decay, 4), "the sum, maximum or minimum of the step before"),
        (lambda: s.split_scan(products, 4), "product in integers"),
        (lambda: s.split_scan(decay, 0), "must be an integer"),
        (lambda: s.split_softmax(weighted, 4), "a factor that is the softmax"),
    ]:
        with pytest.raises(tv.ScheduleError, match=message):
            directive()
    assert s.to_json() == tv.Schedule(s.outputs).to_json()
