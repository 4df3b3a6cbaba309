"""Complex arrays and Fourier transforms give what NumPy gives."""

import numpy as np
import pytest
from beside_numpy import assert_same, cases, check, check_compiled, function_of, interpreted
from support import vector

import tvmfront as tv
from tvmfront.ops.complex_math import UFUNCS

rng = np.random.default_rng(0)


def noise(*shape, dtype="complex128"):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(dtype)


ARRAYS = {
    "z": noise(6, 7),
    "c": noise(7, dtype="complex64"),
    "f": noise(4, 7, 12)[::-1, :, ::2].T,
    "m": rng.standard_normal((6, 7)),
    "v": rng.standard_normal(7, np.float32),
    "n": rng.integers(-9, 9, 7, np.int8),
    "e": noise(0, 3),
    "s": 0.5 - 2j,
    "q": np.complex64(1j),
    "t": 0.25,
}
CASES = cases("""
z; f; e * 2; s; q * t; v * 1j; n * 1j; n + c; m + c; c * s; v / q; 2 / z; z - t; t * 1j; -c; 1j
v.astype("float16") + 1j; m.astype(complex); z.astype("complex64"); c.astype(bool)
v * np.exp(1j * np.arange(7)); z.real; f.imag; z.conj(); np.angle(z, True); abs(c); z == z[0]
c != 1j; v == 1j; np.iscomplex(z); np.iscomplexobj(z); z**2; z**-3; z**0; c**0.5; z**t; z**c; 2**z
np.power(s, n); (z * 0) ** t; np.round(z, 1); np.isclose(z, z + 1e-9); z[1]; z[1, 2] * s
z[[0, -1], 1:]; f[..., None, ::-1]; z.T; z.reshape(7, -1); z.flatten(); z.size; [x * 2 for x in c]
np.roll(z, 1); np.tile(c, 2); np.triu(z); np.diag(c); np.pad(c, 1, constant_values=s)
np.repeat(c, 2); np.split(z, 2); np.concatenate([c, v, n]); np.stack([m, z]); np.append(v, 1j)
np.where(m > 0, z, 1); np.where(n, v, 1j); np.zeros_like(z); np.ones_like(v, complex)
np.full_like(c, s); np.full_like(v, t, complex); np.ones_like(z, float); np.full_like(v, s)
np.where(z); np.where(z, m, 1); np.linspace(s, 1, 4); np.array([s, t], like=z); np.diff(z)
np.trace(z); np.interp(m, np.sort(v), c); np.polyval(c, z); z.sum(); f.sum(1, keepdims=True)
c.mean(); z.var(0); z.std(); z.cumsum(1); z.prod(0); c.prod(); np.cumprod(z, 1); e.sum(0)
np.sum(v, dtype=complex); np.any(z * 0); np.count_nonzero(z); np.linalg.norm(z)
np.linalg.norm(z, 1, 0); np.average(z, 1, v); z @ c; m @ z.T; z @ v; np.vdot(z, z * s)
np.vecdot(z, c); np.outer(c, v); np.kron(c, c); np.add.outer(c, v)
np.einsum("ij,kj,k->i", z, z, m[:, 0]); np.convolve(c, z[0, :4]); np.correlate(c, z[0, :4], "full")
np.fft.fft(z); np.fft.ifft(c); np.fft.fft(m, 5, 0); np.fft.fft(n, 40, norm="ortho")
np.fft.ifft(f, 9, 1, "forward"); np.fft.fft(c, 1); np.fft.fft(z, 131); np.fft.ifft(z, 262, 0)
np.fft.fft(c, 2310); np.fft.fft(z[0], 4096); np.fft.fft(e); np.fft.rfft(m); np.fft.rfft(v, 64)
np.fft.irfft(z); np.fft.irfft(c, 5); np.fft.irfft(z, 33, 0); np.fft.hfft(c); np.fft.ihfft(m)
np.fft.fft2(f); np.fft.ifft2(z, (4, 20)); np.fft.fftn(f); np.fft.ifftn(f, axes=(0, 2))
np.fft.rfft2(m); np.fft.irfft2(z); np.fft.rfftn(f.real); np.fft.irfftn(f, (3, 8), (0, 1))
np.fft.fftshift(z)
""")


@pytest.mark.parametrize("case", CASES)
def test_functions(case, monkeypatch):
    check(case, ARRAYS, monkeypatch)


@pytest.mark.parametrize("name", UFUNCS)
def test_ufuncs_on_both_sides_of_their_cuts(name, monkeypatch):
    ufunc, parts = getattr(np, name), [0.0, -0.0, 0.3, -0.6, 2.5, -7.0]
    z = np.array([complex(x, y) for x in parts for y in parts if x or y])
    operands = (z, z[:, None])[: ufunc.nin]
    got = interpreted(lambda *x: ufunc(*x), *operands, monkeypatch=monkeypatch)
    np.testing.assert_allclose(got, ufunc(*operands), 1e-14, 1e-15, strict=True)


def test_values_that_are_huge_or_not_finite(monkeypatch):
    def f(z):
        return (
            abs(z),
            np.sqrt(z),
            np.isnan(z),
            np.isinf(z),
            z / z[0],
            1 / z[:4],
            np.exp(z[1:5].real + 0j),
        )

    z = np.array([1e300 + 1e300j, 0, np.inf, -np.inf, np.nan, complex(1, np.inf)])
    with np.errstate(all="ignore"):
        for ours, theirs in zip(interpreted(f, z, monkeypatch=monkeypatch), f(z), strict=True):
            np.testing.assert_allclose(ours.real, theirs.real, 1e-15)
            np.testing.assert_allclose(np.imag(ours), theirs.imag, 1e-15)


def test_compiled_on_every_device(device):
    check_compiled(["np.exp(z * s) / c", "np.fft.fft(c, 18)"], ARRAYS, device)


def test_compiled_transforms_of_every_radix():
    lengths = (
        "np.fft.fft(f, 2 * 3 * 4 * 5 * 7, 1)",
        "np.fft.ifft(z[0], 1024)",
        "np.fft.rfft(m, 254)",
    )
    check_compiled(lengths, ARRAYS)


def test_a_complex_number_is_passed_at_the_call():
    scaled = tv.jit(lambda z, s: z * s)
    assert [scaled(np.ones(2), s)[0] for s in (1j, 2 - 1j)] == [1j, 2 - 1j]
    assert len(scaled.kernels) == 1


def test_results_go_to_out():
    z, both = ARRAYS["z"], tv.jit(lambda z: (z * 2, abs(z)))
    doubled, sizes, turned = np.empty_like(z), np.empty(z.shape), np.empty_like(z)
    both(z, out=(doubled, sizes))
    tv.jit(lambda z: z * 1j)(z, out=turned)
    assert_same((doubled, sizes, turned), (z * 2, abs(z), z * 1j))


def test_gradients():
    def power(x):
        return (abs(np.fft.fft(x)) ** 2).sum()

    x, z = ARRAYS["m"][0], ARRAYS["z"][0]
    assert_same(tv.grad(power)(x), 14 * x)
    # As in PyTorch, that of a complex argument has the two parts' derivatives as its parts.
    assert_same(tv.grad(power)(z), 14 * z)


def test_on_placeholders():
    X = vector()
    spectrum = np.fft.fft(X[:4] * 1j, 4)
    got = tv.evaluate([spectrum.real, spectrum.imag], [X])([1, 0, 0, 0, 9])
    assert [x.tolist() for x in got] == [[0] * 4, [1] * 4]
    with pytest.raises(tv.DefinitionError, match="compiled for one length.*pass n="):
        np.fft.fft(X)


@pytest.mark.parametrize(
    "case, message",
    [
        (
            "z.max()",
            r"np.max does not work on complex values \(called at <string>:1\); use its .real",
        ),
        ("z < 1", "np.less does not work on complex"),
        ("tv.exp(z)", "a real value is needed"),
        ("np.fft.rfft(z)", "rfft does not work on complex"),
        ("np.fft.fft(z, 0)", "at least one point"),
    ],
)
def test_refusals(case, message):
    function, args = function_of([case], ARRAYS)
    with pytest.raises(tv.DefinitionError, match=message):
        tv.jit(function)(*args)
