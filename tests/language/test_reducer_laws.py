"""A custom reducer gives its serial result, or the directive that would change it is refused."""

import functools

import numpy as np
import pytest
from support import M, N

import tvmfront as tv
from tvmfront.classic import te

X = tv.placeholder((M, N), "int32", name="X")
F = tv.placeholder((M, N), "float32", name="F")
UNLAWFUL = {
    "starts at 100": (lambda a, b: a + b, 100),
    "last wins": (lambda a, b: b, 0),
    "hash": (lambda a, b: (a * 31 + b) % 1009, 1),
}


def over_rows(reduce, terms=lambda i, k: X[i, k]):
    k = tv.reduce_axis(N, name="k")
    return tv.compute((M,), lambda i: reduce(terms(i, k), k), name="R")


def serially(combine, start, rows):
    return [functools.reduce(combine, row, start) for row in rows.tolist()]


@pytest.mark.parametrize("kind", UNLAWFUL)
def test_the_automatic_schedule_gives_the_serial_result(kind, device):
    combine, start = UNLAWFUL[kind]
    reduce = tv.reducer(combine, start)
    r, c = tv.reduce_axis(M), tv.reduce_axis(N)
    rows = over_rows(reduce)
    outputs = [
        tv.compute((M, N), lambda i, j: X[i, j] - rows[i]),
        tv.compute((N,), lambda j: reduce(X[r, j], r)),
        tv.compute((), lambda: reduce(X[r, c], [r, c], where=X[r, c] > 2)),
        tv.compute((M, M), lambda i, j: reduce(X[i, c] * X[j, c], c) + 1),
    ]
    x = np.random.default_rng(0).integers(1, 9, (19, 70), np.int32)
    expected = [
        x - np.array(serially(combine, start, x))[:, None],
        serially(combine, start, x.T),
        serially(combine, start, x[x > 2][None])[0],
        np.reshape(serially(combine, start, (x[:, None] * x).reshape(-1, 70)), (19, 19)) + 1,
    ]
    kernels = [tv.build(outputs, [X], target=device)]
    for kernel in kernels + [tv.evaluate(outputs, [X])] * (device.kind == "cpu"):
        for found, wanted in zip(kernel(x), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)


def test_a_start_value_counts_once_in_long_sums(device):
    from_100, r = tv.reducer(*UNLAWFUL["starts at 100"]), tv.reduce_axis(M)
    outputs = [
        over_rows(from_100, lambda i, k: F[i, k]),
        tv.compute((N,), lambda j: from_100(F[r, j], r)),
    ]
    rows, columns = tv.build(outputs, [F], target=device)(np.ones((300, 20_000), np.float32))
    assert set(rows) == {20_100} and set(columns) == {400}


@pytest.mark.parametrize(
    "kind, problem", [("starts at 100", "not an identity"), ("last wins", "not commutative")]
)
@pytest.mark.parametrize(
    "directive",
    [
        lambda s, inner: s["R"].vectorize(inner),
        lambda s, inner: s["R"].bind(inner, "threadIdx.x"),
        lambda s, inner: s.rfactor("R", inner),
    ],
)
def test_sharing_the_terms_is_refused(kind, problem, directive):
    s = tv.Schedule(over_rows(tv.reducer(*UNLAWFUL[kind])))
    _, inner = s["R"].split("k", 8)
    before = s.to_json()
    with pytest.raises(tv.ScheduleError, match=f"{problem}.*choose from: i"):
        directive(s, inner)
    assert s.to_json() == before


def test_only_directives_that_change_the_result_are_refused():
    x = np.random.default_rng(0).integers(1, 9, (5, 37), np.int32)
    for kind, (combine, start) in UNLAWFUL.items():
        s = tv.Schedule(over_rows(tv.reducer(combine, start)))
        outer, inner = s["R"].split("k", 8)
        s["R"].reorder(outer, "i", inner)
        s["R"].accumulate_at("i")
        if kind == "starts at 100":
            s["R"].reorder(inner, outer)
        else:
            with pytest.raises(tv.ScheduleError, match="cannot reorder k.outer, k.inner of R"):
                s["R"].reorder(inner, outer)
            with pytest.raises(tv.ScheduleError, match="cannot tile"):
                s["R"].tile(outer, inner, 2, 2)
        assert tv.build(s, [X])(x).tolist() == serially(combine, start, x)


def test_an_associative_reducer_may_be_cut_into_runs():
    first_nonzero = tv.reducer(lambda a, b: tv.where(a != 0, a, b), 0)
    s = tv.Schedule(over_rows(first_nonzero))
    outer, inner = s["R"].split("k", 4)
    with pytest.raises(tv.ScheduleError, match="not commutative"):
        s.rfactor("R", inner)
    s.rfactor("R", outer)
    assert tv.build(s, [X])(np.int32([[0, 0, 0, 0, 0, 0, 7, 8, 9, 5]])).tolist() == [7]


def moments(a, b):
    count, step = a[0] + b[0], b[1] - a[1]
    share = b[0] / tv.maximum(count, 1)
    return count, a[1] + step * share, a[2] + b[2] + step * step * a[0] * share


@pytest.mark.parametrize(
    "combine, start, terms",
    [
        (tv.hypot, 0, lambda i, k: F[i, k]),
        (tv.maximum, 0, lambda i, k: F[i, k]),
        (lambda a, b: a + b - a * b, 0, lambda i, k: F[i, k]),
        (lambda a, b: a * b % 1009, 1, lambda i, k: X[i, k].astype("int64")),
        (lambda a, b: a ^ b, False, lambda i, k: X[i, k] > 2),
        (moments, (0, 0, 0), lambda i, k: (np.float32(1), F[i, k], np.float32(0))),
    ],
)
def test_a_lawful_reducer_is_still_shared(combine, start, terms):
    s = tv.schedules.default(over_rows(tv.reducer(combine, start), terms))
    assert 'vectorize("k' in s.to_python()


def test_a_flaw_on_ties_keeps_the_order_unless_the_user_insists():
    def larger(a, b):
        return tv.where(a[1] >= b[1], a[0], b[0]), tv.maximum(a[1], b[1])

    where, _ = over_rows(tv.reducer(larger, (-1, -np.inf)), lambda i, k: (k, F[i, k]))
    x = np.zeros((1, 300), np.float32)
    x[0, [37, 64, 256]] = 1
    assert tv.build(where, [F])(x).tolist() == [37]
    s = tv.Schedule(where)
    with pytest.warns(UserWarning, match="not commutative on ties"):
        s[where].vectorize("k")
    x[0, 64] = 2
    assert tv.build(s, [F])(x).tolist() == [64]


def test_a_classic_reducer_is_tried_too():
    from tvmfront import classic

    A, k = te.placeholder((64,), name="A"), te.reduce_axis((0, 64), name="k")
    from_100 = te.comm_reducer(lambda a, b: a + b, lambda t: te.const(100, t), name="from_100")
    B = te.compute((1,), lambda i: from_100(A[k], axis=k), name="B")
    s = te.create_schedule(B.op)
    a, b = classic.nd.array(np.ones(64, np.float32)), classic.nd.array(np.zeros(1, np.float32))
    classic.build(s, [A, B])(a, b)
    assert b.numpy().tolist() == [164]
    with pytest.raises(
        tv.ScheduleError, match="from_100 has a start value that is not an identity"
    ):
        s.rfactor(B, s[B].split(k, factor=8)[1])
        classic.build(s, [A, B])
