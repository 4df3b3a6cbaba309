"""Constants stay out of the code, and what depends only on them runs once."""

import pickle

import numpy as np
import pytest
from support import M, N, vector, whole_numbers

import tvmfront as tv


def layer(weights):
    X = tv.placeholder((M, len(weights)), name="X")
    return X @ tv.constant(weights, name="W"), [X]


def test_other_values_need_no_new_code(device):
    x = whole_numbers((5, 24))
    for seed in 1, 2:
        weights = whole_numbers((24, 40), seed=seed)
        kernel = tv.build(*layer(weights), device)
        assert np.array_equal(kernel(x), x @ weights)
    assert "scheduling" not in kernel.explain()


def test_weights_are_packed_at_the_build_and_not_at_each_call():
    kernel = tv.build(*layer(whole_numbers((24, 40))))
    assert "W.global: ran once, on constants" in kernel.explain()
    assert [x.name for x in kernel.profile(whole_numbers((50, 24))).stages] == ["matmul"]


def test_arithmetic_on_constants_runs_once(device):
    X, variance = tv.placeholder((N, 3)), tv.constant([1, 4, 16], "float32")
    kernel = tv.build(X * (tv.sqrt(variance) / variance.sum()), [X], device)
    assert "divide" in [x for x in kernel.explain().splitlines() if "ran once" in x][-1]
    np.testing.assert_allclose(kernel(np.ones((2, 3), "f")), [[1 / 21, 2 / 21, 4 / 21]] * 2)


def test_what_is_much_larger_than_its_constants_is_not_kept():
    column = tv.constant(np.ones((1000, 1), np.float32))
    X, square = tv.placeholder((1000, 1000)), column * column.T
    assert "ran once" not in tv.build(tv.Schedule(X + square), [X]).explain()


def test_a_stage_of_constants_and_a_scalar_runs_at_each_call():
    scale, X = tv.scalar("scale"), tv.placeholder((2,))
    kernel = tv.build(tv.Schedule(X + tv.constant([1, 2], "float32") * scale), [X, scale])
    assert [kernel([0, 0], n).tolist() for n in (1, 3)] == [[1, 2], [3, 6]]


def test_a_constant_keeps_the_values_that_it_was_made_with():
    values, X = np.ones(2000, np.float32), tv.placeholder((2000,))
    first, same = tv.constant(values), tv.constant(values)
    values[1234] = 5
    changed = tv.constant(values)
    assert first._op.data is same._op.data
    kernel = tv.build([X + first, X + changed], [X])
    values[1234] = 7
    assert [x[1234] for x in kernel(np.zeros(2000, np.float32))] == [1, 5]


def test_an_empty_constant():
    X = vector()
    assert tv.build(X + tv.constant(np.zeros(0, np.float32)).sum(), [X])([2]).tolist() == [2]


@pytest.mark.slow
def test_packed_weights_leave_memory_and_still_export(monkeypatch, tmp_path):
    monkeypatch.setattr("tvmfront.runtime.preparing._WORTH_SETTING_ASIDE", 0)
    x, weights = whole_numbers((5, 24)), whole_numbers((24, 40), seed=1)
    output, inputs = layer(weights)
    kernel = tv.build(output, inputs)
    (snapshot,) = kernel._recipe.signature.snapshots()
    assert not isinstance(snapshot._values, np.ndarray)
    kernel.export(tmp_path / "liblayer.so", "x86-64" if kernel.target.arch == "x86_64" else None)
    again = pickle.loads(pickle.dumps((output, inputs)))
    for each in kernel, tv.load(tmp_path / "liblayer.so"), tv.evaluate(*again):
        assert np.array_equal(each(x), x @ weights)


def test_bytes_that_were_swapped_are_a_new_constant():
    values = np.arange(2000, dtype=">i4")
    first = tv.constant(values)
    values.byteswap(inplace=True)
    found = tv.evaluate([first + 0, tv.constant(values) + 0], [])()
    assert np.array_equal(found, [np.arange(2000), values])


def test_an_empty_constant_can_be_set_aside(monkeypatch):
    monkeypatch.setattr("tvmfront.runtime.preparing._WORTH_SETTING_ASIDE", 0)
    X, empty = vector(), tv.constant(np.zeros(0, np.float32))
    total = tv.compute((1,), lambda i: empty.sum() + 0)
    output = tv.compute(X.shape, lambda i: X[i] + total[0])
    assert tv.build(tv.Schedule(output), [X])([2]).tolist() == [2]
    assert tv.evaluate(output, [X])([2]).tolist() == [2]


def test_copies_of_an_inlined_stage_of_constants_agree(device):
    a, b, c = map(tv.constant, np.random.default_rng(0).random((3, 64), np.float32))
    X, shared = tv.placeholder((64,)), tv.compute((64,), lambda i: tv.exp(a[i] * b[i] + c[i]))
    s = tv.Schedule(-shared + (X + shared))
    s[shared].compute_inline()
    assert not np.asarray(tv.build(s, [X], device)(np.zeros(64, np.float32))).any()
