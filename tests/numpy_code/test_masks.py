"""What a mask selects can be computed with, reduced, assigned and returned, as in NumPy."""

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

import tvmfront as tv

rng = np.random.default_rng(0)
ARRAYS = {
    "a": rng.standard_normal((4, 6, 7), np.float32),
    "m": rng.standard_normal((6, 7)),
    "z": rng.standard_normal((6, 7)) + 1j * rng.standard_normal((6, 7)),
    "v": rng.standard_normal(7),
    "n": rng.integers(-6, 6, (6, 7), np.int8),
    "b": rng.random((6, 7)) < 0.5,
    "r": np.array([True, False, True, True, False, False]),
    "c": np.array([False, True, False, True, False, False, True]),
    "gaps": np.array([1, np.nan, -3, 1, np.nan, np.inf]),
    "e": np.zeros(0),
    "k": 2,
}
CASES = cases("""
m[b]; a[:, b]; a[..., c]; m[r]; m[r, 1:3]; m[r, 0]; a[1, r]; z[b]; b[b]; e[e > 0]; m[m > 9]
m[:, np.arange(7) > 3]; np.sqrt(m[m > 0]) * k; m[b] + n[b]; m[r] - v; a[:, b] * a[:, :1, 0]
np.where(m[b] > 0, n[b], 0.5); n[b].astype(float); z[b] * 1j + m[b]; abs(z[b]); z[b].imag; m[b] * 1j
m[b].clip(0, 1); divmod(n[b], 4); np.ones_like(m[r]); v[c][:, None] * v; m[r][:, [0, 2]]
m[b][m[b] > 0]; m[r][:, 1]; m[r][1]; m[b][-1]; m[b][[0, k]]; m[b][1:-2]; np.diff(m[b])
v[c] + m[0, :3]; v[c] + m[r, 0]; m[b].sum(); n[b].sum(); m[r].sum(0); m[r].sum(1); a[:, b].max(1)
a[:, b].min(0); m[b].prod(); z[b].mean(); m[m > 9].sum(); m[r].mean(axis=0); m[b].std(ddof=1)
m[m > 9].mean(); (m[b] > 2).any(); n[b].all(); np.ptp(m[b]); np.count_nonzero(n[b]); m[b].argmax()
m[r].argmin(); m[r].argmax(1); np.median(m[b]); np.percentile(m[r], [20, 70], axis=0)
np.nanmax(gaps[r]); m[b].size; m[r].shape; m[b] @ n[b]; m[r] @ v; np.linalg.norm(m[b])
np.allclose(m[b], m[b]); m[r].ravel(); m[b].cumsum(); np.sort(m[b]); np.sort(n[b])
np.sort(gaps[gaps != 1]); np.histogram(m[b], 4); np.histogram(m[r], 3, weights=n[r])
np.bincount(n[n > 0], minlength=6); np.nonzero(n); np.where(b); np.argwhere(b)
np.flatnonzero(m > 1); np.nonzero(n[b]); m[np.where(m > 0)].sum(); v[n[n > 0]]
m[:, np.flatnonzero(c)]; m[n[:, 0], np.argmax(b, 1)][r]; np.where(c)[0][0]; np.extract(b, m)
np.compress(r[:4], m, 0); np.unique(n, True, True, True); np.unique(gaps, return_counts=True)
np.unique(n).size; np.unique(n[b]); np.unique(e)
""")


@pytest.mark.parametrize("case", CASES)
def test_selections(case, monkeypatch):
    check(case, ARRAYS, monkeypatch)


WRITES = cases("""
m[b] = 0; m[m > 0] = m[m > 0] ** -1.5; m[b] += n[b]; m[r] = v; m[r] *= 2; m[:, c] = m[:, :1]
n[b] = m[b] * 3; a[:, b] = m[b]; m[r, 0] = v[:3]; m[r, 1] = v[c]; v[c] = [1, 2, 3]
m[b] = m[::-1][b[::-1]]; z[b] = z[b] ** 2 + m[b]; z[abs(z) > 1] = 1j; m[m > 9] = e; b[b] = m[b] > 0
m[np.where(b)] = 5; m[np.nonzero(b)] += m[b]; v[n[n > 0]] = m[n > 0]; m[np.where(r)] = v; m.T[c] = 0
m[1][c] = k; m[:, np.arange(7) > 3] = 1; z[1:] *= 1j; z.imag[0] = v; z.real = 0; z[0, 0] = k
np.multiply(z, z, out=z); np.putmask(m, b, -m); np.copyto(m, v, where=b); np.fill_diagonal(m, k)
np.fill_diagonal(z[:, 1:], v[:6] * 1j); np.place(m, b, v[:3]); np.put(v, [0, -1], [5, 6])
np.put(m, [9, 20, 3], [1, 2]); np.put_along_axis(m, m.argmax(1, keepdims=True), 0, 1)
""")


@pytest.mark.parametrize("statement", WRITES)
def test_writes(statement, monkeypatch):
    names, space = ["a", "m", "z", "v", "n", "b"], {"np": np}
    copies = "".join(f"    {name} = {name}.copy()\n" for name in names)
    exec(
        f"def f({', '.join(ARRAYS)}):\n{copies}    {statement}\n    return {', '.join(names)}",
        space,
    )
    got = interpreted(space["f"], *ARRAYS.values(), monkeypatch=monkeypatch)
    assert_same(got, in_numpy(space["f"], *ARRAYS.values()))


def test_compiled_on_every_device(device):
    check_compiled(cases("m[r].mean(0); np.log(m[m > 0]); m[b].argmin()"), ARRAYS, device)


def test_masks_that_are_written_alike_move_nothing():
    @tv.jit
    def f(x):
        y = x + 1
        y[y > y.mean()] = 1 / y[y > y.mean()]
        return y

    assert f(np.float32([0, 3])).tolist() == [1, 0.25]
    assert "cumsum" not in f.kernels[0].explain()


def escape(c, steps):
    z, counts = np.zeros(c.shape, complex), np.zeros(c.shape, int)
    for n in range(steps):
        inside = abs(z) < 2
        if len(z[inside]) == 0:
            break
        counts[inside] = n
        z[inside] = z[inside] ** 2 + c[inside]
    return z, counts


def escape_by_elements(c, steps):
    counts = np.zeros(len(c), int)
    for i in range(len(c)):
        z = 0j
        while abs(z) < 2 and counts[i] < steps:
            z = z * z + complex(c[i].real, c[i].imag)
            counts[i] += 1
    return counts


@pytest.mark.parametrize("function", [escape, escape_by_elements])
def test_masks_and_complex_numbers_in_compiled_loops(function):
    c = ARRAYS["z"].ravel() / 2
    assert_same(tv.jit(function)(c, 30), function(c, 30), 1e6)


def test_what_is_not_selected_gives_no_nan_to_a_gradient():
    by_x, by_w = tv.grad(lambda x, w: (np.log(x[x > 0]) * w).sum(), (0, 1))(
        np.array([-1, 0, 2.0]), 3.0
    )
    assert by_x.tolist() == [0, 0, 1.5] and by_w == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    "case, error, message",
    [
        ("np.roll(m[b], 1)", tv.DefinitionError, "np.roll does not work on what a mask selects"),
        ("m[b][:, None] - m[b]", tv.DefinitionError, r"depends on data \(used at <string>:1\)"),
        ("m[c]", tv.DefinitionError, "a mask must match"),
        ("m[b] + v", tv.CallError, "elements too many or too few"),
        ("v[c][3]", tv.CallError, "indices beyond what is selected"),
    ],
)
def test_refusals(case, error, message):
    function, args = function_of([case], ARRAYS)
    with pytest.raises(error, match=message):
        tv.jit(function)(*args)
