"""NumPy's functions give what NumPy gives: in types, in NaN, and on empty arrays."""

import itertools

import numpy as np
import pytest
from beside_numpy import (
    assert_same,
    cases,
    check,
    check_compiled,
    function_of,
    in_numpy,
    interpreted,
)
from support import N, vector

import tvmfront as tv

rng = np.random.default_rng(0)
ARRAYS = {
    "a": rng.standard_normal((5, 6, 7), np.float32),
    "m": rng.standard_normal((6, 7)),
    "v": rng.standard_normal(7),
    "w": rng.standard_normal(40, np.float32),
    "n": rng.integers(-9, 9, (6, 7), np.int8),
    "u": rng.integers(0, 5, 40, np.uint8),
    "b": rng.random((6, 7)) < 0.5,
    "h": rng.standard_normal(9).astype("float16"),
    "gaps": np.array([[1, np.nan, -3, 1], [np.nan] * 4, [0, np.inf, -0.0, 2]], "float32"),
    "e": np.zeros((0, 3), "float32"),
    "k": 3,
    "t": 0.25,
}
CASES = cases("""
np.average(m, (1, 0), abs(m.T)); np.delete(v, []); np.delete(v, [0, k]); np.percentile(v, range(9))
a[1, ..., None, [True, False] * 3 + [True]]; np.isin(n, u); np.isin(u, n)
np.isin(u.astype("int64") + 2**62, u.astype("uint64") + 2**62 + 3); np.dot(v[v == v[0]], v[:1])
np.zeros_like(a, shape=(2, k)); np.empty_like(n).shape; np.full_like(n, t); np.full_like(m, v)
np.linspace(t, 2, 7); np.linspace(t, 2, k, False, True); np.linspace(v, m, 4, axis=-1)
np.linspace(w[0], 1, 1); np.linspace(t, 1, 0); np.linspace(-k, 9, 5, dtype=int)
np.logspace(t, 2, 5, base=2); np.geomspace(t, 8, 6); np.geomspace(-t, -8, 3, False)
np.meshgrid(v, u); np.meshgrid(v, u, h, indexing="ij", sparse=True); m[np.ix_(u[:3], u[:2])]
np.vander(v); np.vander(u, 3, True); np.arange(k, 20, 4, like=v); np.arange(9, k, -2, like=v)
np.eye(k, 5, 1, like=v); np.tri(4, k, -1, "int8", like=v); np.identity(k, like=v)
np.array([v, v * 2], like=v); np.array([[t, 1], [w[0], k]], like=v); np.sum([m, n], 0, where=b)
np.result_type(n, 1.0) == "float64" + "" * int(k); np.iscomplexobj(v); np.size(a, 1); np.roll(a, 2)
np.roll(a, -1, 1); np.roll(a, (k, -20), (0, 2)); np.roll(n, 1, (0, 1)); np.roll(e, k, 0)
np.roll(v, u[0]); np.roll(e, 1, 0); np.fft.fftshift(a); np.fft.ifftshift(m, 1); np.tile(v, 2)
np.tile(n, (2, 1, k)); np.tile(a, (0, 2)); np.tile(e, 2); np.tile(v[0], 2); np.repeat(m, 2)
m.repeat(k, 0); np.repeat(v, [1, 0, 2, 0, 0, 3, 1]); np.repeat(e, 2, 1); v.repeat(0); np.triu(a)
np.tril(n, -2); np.triu(b, k); np.triu(v); np.tril(e); np.triu(gaps, 2); np.diag(v); np.diag(u, -2)
np.diag(v, 1); np.diag(m, 2); np.diag(m, -9); np.diagflat(b); np.diag(e); a.diagonal(1, 2, 0)
np.trace(a); n.trace(-1); np.fliplr(a); np.flipud(v); np.matrix_transpose(a)
[np.rot90(a, turns, (2, 0)) for turns in range(-1, 4)]; m.ravel("F"); a.flatten("F")
np.lib.stride_tricks.sliding_window_view(m, (2, k))
np.lib.stride_tricks.sliding_window_view(a, 2, -1); np.hstack([v, u, t]); np.hstack((m, n))
np.concatenate(a); np.vstack([v, m]); np.dstack([m, n]); np.dstack([v, v])
np.column_stack([v, m.T]); np.block([[m, n], [v, v]]); np.block([v, 1]); np.append(m, 1)
np.append(m, [v], 0); np.delete(m, [0, -1], 1); np.delete(v, slice(1, 3)); np.delete(m, 4)
np.insert(m, 1, 5, 0); np.insert(m, -1, v[:6], 1); np.insert(u, 0, [1, 2])
np.atleast_3d(v[0], v, m, a); np.split(m, 2); np.split(v, [2, k, 20]); np.array_split(w, 7)
np.hsplit(a, 3); np.vsplit(m, [1]); np.dsplit(a, 7); np.unstack(m, axis=1)
np.broadcast_arrays(v, m[:, :1], t); np.atleast_2d(v); np.fix(m); np.sinc(n); np.sinc(w)
np.nan_to_num(gaps); np.nan_to_num(-gaps, nan=t, neginf=-1); np.isposinf(gaps); np.isneginf(-gaps)
np.isclose(gaps, 1.000001); np.isclose(gaps, gaps, equal_nan=True); np.allclose(m, m + 1e-9)
np.array_equal(m, v); np.array_equal(n, n * 1.0); np.array_equal(v, w)
np.select([m > 1, b], [n, a], -1); np.select([b], [n]); np.choose(u % 3, [w, -w, u])
np.choose(u, [1, 2], mode="wrap"); np.around(m, 1); m.real; n.imag; n.conj(); np.angle(m)
np.isreal(v); np.nan_to_num(h / 0); np.unravel_index(m.argmax(), m.shape)
np.unravel_index(u, (2, 3)); np.ravel_multi_index((u, u), (5, k), "clip"); np.diff(n, 2)
np.diff(b, axis=0); np.diff(m, prepend=0, append=m); np.ediff1d(m); np.diff(e); np.gradient(m)
np.gradient(a, t, axis=1, edge_order=2); np.gradient(n, 2, 3)
np.gradient(v, np.cumsum(v * v), edge_order=2); np.trapezoid(m, v); np.trapezoid(a, dx=t, axis=0)
np.polyval(v, m); np.polyval([1, 2, 3], w); np.interp(w, np.sort(v), v)
np.interp(gaps, [0, 1, 2], [5, 3, 4], -1, 9); np.interp(v, [0], [1]); np.cumprod(v); n.cumprod(1)
np.cumulative_sum(m, axis=1, include_initial=True); np.cumulative_prod(u); np.maximum.accumulate(m)
np.add.accumulate(n, 1); np.logical_or.accumulate(n); np.fmin.accumulate(gaps, 1)
np.add.outer(v, n); np.minimum.outer(u, 2); np.subtract.outer([1, 2], v); np.logaddexp.reduce(m, 1)
np.bitwise_xor.reduce(n, None); np.bitwise_and.reduce(u); np.logical_xor.reduce(b)
np.hypot.reduce(a, (0, 2)); np.sum(a, initial=1); n.max(0, initial=3); np.min(e, 0, initial=t)
m.mean(0, where=b); a.std(-1, where=b, ddof=1); np.count_nonzero(n, 1); np.ptp(a, 0)
np.average(m, 1, v); np.average(n, weights=b, returned=True); np.average(a); np.nansum(gaps, 1)
np.nanprod(gaps, 0); np.nanmax(gaps, 1); np.nanmin(gaps); np.nanmean(gaps, 1); np.nanmean(n)
np.nanstd(gaps, 0, ddof=1); np.nanvar(gaps[:2]); np.nanargmax(gaps, 0); np.nanargmin(gaps)
np.nancumsum(gaps); np.nancumprod(gaps, 1); np.cov(m); np.cov(n, rowvar=False, bias=True)
np.cov(v, m[0]); np.cov(w); np.corrcoef(m); np.corrcoef(w, u); np.median(a); np.median(n, 0)
np.median(a, (0, 2), keepdims=True); np.median(gaps, 0); np.median(e, 0); np.median(e, 1)
np.quantile(w, t); np.quantile(a, [0, 0.3, 1], 1); np.percentile(n, 30, keepdims=True)
np.percentile(w, [5, 95])
[np.quantile(u, [0.1, 0.5], method=x) for x in ("lower", "higher", "nearest", "midpoint")]
np.nanmedian(gaps, 1); np.nanquantile(gaps[:2], 0.4); np.nanpercentile(gaps[:2], [10, 50], axis=0)
np.sort(a); np.sort(n, 0); np.sort(gaps, None); np.sort(b); np.sort(h); np.sort(e); np.sort(e, 0)
np.sort(v[:1]); np.argsort(n, kind="stable"); gaps.argsort(0, stable=True); np.argsort(w)
np.lexsort((w, u)); np.lexsort(n); np.partition(w, 5)[5]; np.argpartition(w, -3)[-3]; np.isin(n, u)
np.isin(gaps, gaps[0], invert=True); np.isin(v, e); np.searchsorted(np.sort(u), n)
np.sort(u).searchsorted(n, "right"); np.searchsorted(v, t, sorter=np.argsort(v))
np.searchsorted(np.sort(gaps, None), gaps, "right"); np.searchsorted(e[:, 0], v)
np.searchsorted([0, 1], w); np.digitize(w, [-1, 0, 1]); np.digitize(u, [3, 2, 1], True)
np.digitize(n, np.sort(v)); np.histogram(a); np.histogram(u, 4); np.histogram(n, k, (-2, 7))
np.histogram(w, 5, weights=u); np.histogram(e); np.histogram(m, [-1, 0, 0.5, 3], density=True)
np.histogram(gaps, 4, (-3, 1)); np.histogram(v[:1]); np.histogram(m, weights=m)
np.histogram2d(w, u, (3, 4)); np.histogramdd(m[:, :3], 2, density=True)
np.histogram_bin_edges(w, 3); np.bincount(u, minlength=7); np.bincount(u, w, 5)
np.bincount(b[0], minlength=k); np.inner(a, m); np.vdot(m, n); np.kron(m, v); np.kron(v, n)
np.cross(m[:, :3], v[:3]); np.vecdot(a, m); np.vecdot(m, n, axis=0)
""")


@pytest.mark.parametrize("case", CASES)
def test_functions(case, monkeypatch):
    check(case, ARRAYS, monkeypatch)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions_of_every_length(mode, monkeypatch):
    def both(x, y):
        return np.convolve(x, y, mode), np.correlate(x, y, mode)

    for m, n in itertools.product((1, 2, 3, 4, 7), repeat=2):
        x, y = ARRAYS["w"][:m], ARRAYS["u"][:n]
        assert_same(interpreted(both, x, y, monkeypatch=monkeypatch), both(x, y))


UFUNCS = "deg2rad degrees divmod float_power fmax fmin fmod frexp heaviside logaddexp logaddexp2"
UFUNCS += " modf nextafter spacing conjugate"


def special_values(dtype):
    if np.dtype(dtype).kind != "f":
        return np.array([0, 1, -1, 2, 7, -7, 100, -128]).astype(dtype)
    info = np.finfo(dtype)
    values = [
        0,
        1,
        0.5,
        3,
        1 - info.epsneg,
        info.smallest_subnormal,
        info.smallest_normal,
        info.max,
    ]
    return np.array([*values, *np.negative(values), np.inf, -np.inf, np.nan], dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint16"])
def test_ufuncs_at_special_values(dtype):
    def every(x, y):
        found = [(f := getattr(np, name))(*(x, y)[: f.nin]) for name in UFUNCS.split()]
        found += [np.ldexp(x, np.array([[-3000], [-1074], [-140], [-9], [0], [30], [1030]]))]
        found += [np.bitwise_count(x)] if "int" in dtype else []
        return [part for each in found for part in (each if isinstance(each, tuple) else [each])]

    x = special_values(dtype)
    wanted = in_numpy(every, x, x[:, None])
    for n, (ours, theirs) in enumerate(zip(tv.jit(every)(x, x[:, None]), wanted, strict=True)):
        error = (
            4 * np.finfo(theirs.dtype).eps
            if theirs.dtype.kind == "f" and n in (0, 1, 4, 11, 12)
            else 0
        )
        np.testing.assert_allclose(ours, theirs, error, error, strict=True, err_msg=str(n))


@pytest.mark.slow
def test_compiled_on_every_device(device):
    check_compiled(
        cases("""
        np.roll(m, (1, k), (0, 1)); np.tile(np.triu(n), 2) + np.repeat(n, 2, 1); np.diag(v, 1)
        np.sort(gaps); np.argsort(u, stable=True); np.median(w); np.histogram(w, 5)
        np.interp(w, np.linspace(t, 2, 7), v); np.convolve(w, v, "same")
        """),
        ARRAYS,
        device,
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "uint32", "bool"])
def test_sorting_at_every_length(dtype):
    X = tv.placeholder((2, N), dtype)
    kernel = tv.build([tv.sort(X), tv.argsort(X), *tv.top_k(X, 30)], [X])
    for length in 0, 1, 2, 24, 25, 300, 70_000:
        spread = rng.standard_normal(length) * 10.0 ** rng.integers(-9, 9, length)
        with np.errstate(invalid="ignore"):
            x = (
                np.array(
                    [
                        spread.astype("int64" if "int" in dtype else dtype),
                        rng.choice(special_values(dtype), length),
                    ],
                    dtype,
                )
                if "int" not in dtype
                else np.array(
                    [
                        spread.astype("int64").astype(dtype),
                        rng.choice(special_values(dtype), length),
                    ]
                )
            )
        values, order, best, places = kernel(x)
        np.testing.assert_array_equal(values, np.sort(x), strict=True)
        np.testing.assert_array_equal(order, np.argsort(x, stable=True), strict=True)
        descending = length - 1 - np.argsort(x[:, ::-1], stable=True)[:, ::-1]
        np.testing.assert_array_equal(places, descending[:, :30])
        np.testing.assert_array_equal(best, values[:, ::-1][:, :30])


def test_a_kernel_of_symbolic_size_searches_and_sorts_anywhere():
    X, V = vector(), tv.placeholder((3,))
    outputs = [np.searchsorted(tv.sort(X), V), tv.argsort(X, descending=True)]
    for kernel in tv.evaluate(outputs, [X, V]), tv.build(outputs, [X, V], "opencl"):
        found, order = kernel([5, 1, 5, 3, 0], [-1, 3, 9])
        assert (found.tolist(), order.tolist()) == ([0, 2, 5], [0, 2, 3, 1, 4])


def test_gradients_go_through_sorting():
    def f(x):
        return (np.sort(x) * np.arange(4)).sum() + 10 * np.median(x) + 100 * tv.top_k(x, 1)[0][0]

    assert tv.grad(f)(np.array([3.0, 9, 1, 2])).tolist() == [7, 103, 0, 6]


def test_calls_that_numpy_would_not_hand_over(monkeypatch):
    def f(m, v):
        lists = np.mean([m, m * m], axis=0), np.maximum.reduce([v, -v]), np.sqrt([v[0] ** 2, 4])
        return lists, np.fft.fftfreq(v.shape[0], 0.5), np.zeros(m.shape, order="F") + m

    given = ARRAYS["m"], ARRAYS["v"]
    assert_same(interpreted(f, *given, monkeypatch=monkeypatch), f(*given))


def test_results_are_copies_or_views_as_in_numpy(monkeypatch):
    def f(m):
        y = m * 1
        made = [
            np.roll(y, 0, 0),
            np.tile(y, 1),
            y.repeat(1, 0),
            np.sort(y),
            np.diag(y),
            np.fliplr(y),
        ]
        made += [np.fft.fftshift(y, ()), np.meshgrid(y[0])[0], np.hstack([y]), np.split(y, 2)[1]]
        y += 1
        y.sort(0)
        return made, y

    assert_same(interpreted(f, ARRAYS["m"], monkeypatch=monkeypatch), f(ARRAYS["m"]))


@pytest.mark.parametrize(
    "case, message",
    [
        ("np.linalg.eigh(m)", r"np.linalg.eigh does not work on tensors \(called at <string>:1\)"),
        ("np.piecewise(v, [v > 0], [1])", "use np.select"),
        ("np.add.reduceat(v, [0, 2])", "np.bincount"),
        ("np.cov(m, fweights=u)", r"np.cov on tensors \(called at <string>:1\).*fweights"),
        ("np.nanvar(m, mean=m)", "nanvar.*unexpected keyword argument .mean"),
        ("v.tobytes()", r"no .tobytes \(used at <string>:1\)"),
        ("np.bincount(u)", "pass a minlength="),
        ("np.histogram(v, 'auto')", "pass a number"),
        ("np.split(v, 2)", "use np.array_split"),
        ("np.quantile(v, 2)", "from 0 to 1"),
        ("tv.top_k(v, 8)", "cannot take 8"),
        ("np.repeat(v, -1)", "must be from 0"),
        ("v[np.array([True, False])]", "a mask must match"),
        ("a[..., None, [True] * 6]", "a mask must match"),
        ("m.copy().__setitem__((0, [True] * 6), 1)", "a mask must match"),
        ("np.full_like(u, 300)", "300 does not fit"),
        ("np.full_like(u, -k)", "-3 does not fit"),
        ("np.insert(u, 1, 300)", "300 does not fit"),
        ("np.putmask(u.copy(), u > 1, 300)", "300 does not fit"),
        ("np.max(u, initial=-1)", "-1 does not fit"),
        ("np.average(m, 0, m[:1])", "weights of the array's shape"),
        ("np.histogram(m, weights=m.T)", "in the same shape"),
        ("np.histogram(m, range=(1,))", "is a pair"),
        ("np.searchsorted(v, 1, sorter=u[:2])", "a position for each"),
        ("np.put_along_axis(m.copy(), u[:6], 1, 1)", "as many dimensions"),
        ("np.linspace(t, 1, -k)", "cannot be negative"),
        ("np.ix_(n, u)", "vectors of integers"),
        ("np.choose(u, [])", "at least one"),
    ],
)
def test_refusals(case, message):
    function, args = function_of([case], ARRAYS)
    with pytest.raises(tv.DefinitionError, match=message):
        tv.jit(function)(*args)


@pytest.mark.parametrize(
    "case, message",
    [
        ("np.histogram(gaps)", "ranges that are reversed or not finite in histogram must be 0"),
        ("np.dot(w[w > 0], w[:1])", "too many or too few"),
        ("np.digitize(w, v)", "edges out of order"),
        ("np.bincount(u, minlength=2)", "out of bounds"),
        ("np.nanargmax(gaps, 1)", r"slices of only NaN .*: it is 1.*<string>:1\)"),
    ],
)
def test_bad_data_fails_the_call(case, message, monkeypatch):
    function, args = function_of([case], ARRAYS)
    with pytest.raises(tv.CallError, match=message):
        tv.jit(function)(*args)
    with pytest.raises(tv.CallError):
        interpreted(function, *args, monkeypatch=monkeypatch)
