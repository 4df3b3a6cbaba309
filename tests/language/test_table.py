"""The interpreter, the derivatives and every back end cover the table of operations."""

import pickle

import numpy as np
import pytest
from support import AVX2, assembly_for

import tvmfront as tv
from tvmfront.analysis.term import Term
from tvmfront.ast import functions
from tvmfront.ast.expr import Expr
from tvmfront.ast.table import TABLE, Op
from tvmfront.autodiff.reverse import gradients

# Only thread kernels, PoCL, guarded vectors, shuffles, gathers and dots make these, and test them.
ELSEWHERE = {Op.LOCAL, Op.ANY_THREAD, Op.ANY, Op.SHUFFLE, Op.PERMUTE, Op.GATHER, Op.DOT}
TYPES = {"float32": "f", "float64": "f", "int32": "i", "bool": "b"}


def applied(op, x, y):
    """Through the function that users reach."""
    return functions.for_ufunc(op)(*(x, y)[: op.arity])


def rows(kind):
    return [op for op in TABLE.values() if kind in op.takes]


def samples(dtype):
    """Away from every jump and kink, and in each function's domain somewhere."""
    x, y = np.array([[0.3, 0.7, 1.3, 2.9, -0.4, -2.2], [0.8, 0.2, 2.1, 1.2, 3.0, 2.0]])
    if dtype == "bool":
        return x > 1, y > 1
    return (x * 3 if dtype == "int32" else x).astype(dtype), y.astype(dtype)


def stacked(ops, dtype):
    """One stage whose row n is operation n."""
    X, Y = (tv.placeholder((6,), dtype, name) for name in "XY")

    def element(n, i):
        result = X[i].astype("int32" if dtype == "bool" else dtype)
        for number, op in enumerate(ops):
            result = tv.where(n == number, applied(op, X[i], Y[i]), result)
        return result

    return tv.compute((len(ops), 6), element), [X, Y]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES)
def test_the_interpreter_and_each_back_end_agree_on_every_row(device, dtype):
    ops, arrays = rows(TYPES[dtype]), samples(dtype)
    result, inputs = stacked(ops, dtype)
    wanted, got = tv.evaluate(result, inputs)(*arrays), tv.build(result, inputs, device)(*arrays)
    for op, ours, reference in zip(ops, np.asarray(got), wanted, strict=True):
        assert not np.isnan(reference).all(), f"no sample is in the domain of {op}"
        np.testing.assert_allclose(ours, reference, rtol=1e-5, err_msg=op)


@pytest.mark.parametrize("op", [op for op in rows("f") if op.gives is None])
def test_every_derivative_is_the_slope_of_its_operation(op):
    X, Y = (tv.placeholder((6,), "float64", name) for name in "XY")
    Z = tv.compute((6,), lambda i: applied(op, X[i], Y[i]))
    value, (x, y), h = tv.evaluate(Z, [X, Y]), samples("float64"), 1e-6
    slopes = tv.evaluate(gradients([Z], [tv.full((6,), 1, "float64")], [X, Y]), [X, Y])(x, y)
    differences = value(x + h, y) - value(x - h, y), value(x, y + h) - value(x, y - h)
    for slope, difference in zip(slopes, differences, strict=True):
        defined = ~np.isnan(difference)
        np.testing.assert_allclose(slope[defined], difference[defined] / (2 * h), 1e-5, 1e-8)


def test_a_row_is_its_name_and_stays_itself():
    assert repr((Op.ADD,)) == "('add',)" and hash(Op.ADD) == hash("add")
    assert pickle.loads(pickle.dumps(tv.exp(tv.size("n"))))._op is Op.EXP


def with_the_other_rows():
    M, N = tv.sizes("M N")
    A, at = tv.placeholder((M, N), name="A"), tv.placeholder((N,), "int64", "at")
    scale, k = tv.scalar("scale"), tv.reduce_axis(M, name="k")
    borders = [tv.extend(A, mode) for mode in ("edge", "reflect", "symmetric", "wrap")]

    def element(i, j):
        total = sum(each[i - 2, j + 1] for each in borders) + A[i // 2, (i * j) % N]
        total += tv.where(at[j] * 3 < j, tv.sin(A[i, j]) * scale, A[i, j] % 3)
        return total + tv.argmax(A[k, j], axis=k).astype("float32")

    return tv.compute((M, N), element), [A, at, scale]


@pytest.mark.slow
def test_a_program_with_the_other_rows_runs_on_each_back_end(device):
    result, inputs = with_the_other_rows()
    arrays = np.random.default_rng(0).random((5, 19), np.float32), np.arange(19) % 5, 2.0
    wanted = tv.evaluate(result, inputs)(*arrays)
    np.testing.assert_allclose(tv.build(result, inputs, device)(*arrays), wanted, rtol=1e-5)


def test_those_programs_leave_out_no_row(monkeypatch):
    seen = set()
    for node in Expr, Term:

        def noting(self, op, *args, make=node.__init__, **options):
            assert type(op) is Op
            seen.add(op)
            make(self, op, *args, **options)

        monkeypatch.setattr(node, "__init__", noting)
    for dtype, kind in TYPES.items():
        stacked(rows(kind), dtype)
    result, inputs = with_the_other_rows()
    assembly_for(tv.schedules.default(result, AVX2), inputs, AVX2)
    # A microcontroller leaves the most to the C library.
    assembly_for(tv.Schedule(result), inputs, tv.Target(arch="cortex-m4"))
    assert set(TABLE.values()) - seen == ELSEWHERE
