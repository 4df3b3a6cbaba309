"""NumPy's larger functions through `tv.jit`, beside NumPy. Arguments choose rows by their text."""

import sys
import time

import numpy as np

import tvmfront as tv

rng = np.random.default_rng(0)


def real(*shape, dtype="float64"):
    return rng.standard_normal(shape).astype(dtype)


def wave(*shape, dtype="complex128"):
    return (real(*shape) + 1j * real(*shape)).astype(dtype)


def definite(*shape):
    a = real(*shape, shape[-1])
    return a @ a.mT + shape[-1] * np.eye(shape[-1])


MILLION = 1 << 20
# An expression, and what makes its `x` and its `y`.
ROWS = [
    ("np.sort(x)", lambda: [real(MILLION, dtype="float32")]),
    ("np.sort(x)", lambda: [real(MILLION)]),
    ("np.sort(x)", lambda: [real(4096, 256, dtype="float32")]),
    ("np.argsort(x)", lambda: [real(MILLION)]),
    ("np.argsort(x, stable=True)", lambda: [real(MILLION)]),
    ("np.median(x)", lambda: [real(MILLION)]),
    ("np.searchsorted(x, y)", lambda: [np.sort(real(10_000)), real(MILLION)]),
    ("np.histogram(x, 100)[0]", lambda: [real(MILLION)]),
    ("np.histogram(x, 1000, weights=y)[0]", lambda: [real(MILLION), real(MILLION)]),
    ("np.bincount(x, minlength=256)", lambda: [rng.integers(0, 256, MILLION)]),
    ("np.roll(x, 1, 0) + np.roll(x, -1, 1)", lambda: [real(1024, 1024)]),
    ("np.exp(x) * x / (x + 2)", lambda: [wave(MILLION)]),
    ("x * y", lambda: [wave(MILLION), wave(MILLION)]),
    ("x @ y", lambda: [wave(512, 512), wave(512, 512)]),
    ("np.fft.fft(x)", lambda: [wave(MILLION)]),
    ("np.fft.fft(x)", lambda: [wave(4096)]),
    ("np.fft.fft(x)", lambda: [wave(1000, 1000, dtype="complex64")]),
    ("np.fft.fft(x)", lambda: [wave(100, 1009)]),
    ("np.fft.rfft(x)", lambda: [real(1024, 1024)]),
    ("np.fft.fft2(x)", lambda: [wave(512, 512)]),
    ("np.linalg.cholesky(x)", lambda: [definite(2000)]),
    ("np.linalg.cholesky(x)", lambda: [definite(200)]),
    ("np.linalg.solve(x, y)", lambda: [real(1000, 1000), real(1000)]),
    ("np.linalg.solve(x, y)", lambda: [wave(200, 200), wave(200, 400)]),
    ("np.linalg.inv(x)", lambda: [real(500, 500)]),
    ("np.linalg.inv(x)", lambda: [real(10_000, 4, 4)]),
    ("x[x > 0].mean()", lambda: [real(MILLION)]),
]


def seconds(function, args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def main(wanted):
    print("| Call | Arguments | NumPy, ms | Ours, ms | Times as fast | First call, s |")
    print("|---|---|---|---|---|---|")
    for text, arguments in ROWS:
        if wanted and not any(word in text for word in wanted):
            continue
        args = arguments()
        plain = eval(f"lambda {', '.join('xy'[: len(args)])}: {text}")
        first, expected = seconds(jitted := tv.jit(plain), args), plain(*args)
        error = np.abs(jitted(*args) - expected).max() / np.abs(expected).max()
        assert error < (1e-5 if args[0].real.dtype == "float32" else 1e-8), (text, error)
        # Apart, since BLAS's threads spin after a call.
        ours, theirs = (min(seconds(f, args) for _ in range(12)) for f in (jitted, plain))
        given = ", ".join(f"{x.dtype} {' x '.join(map(str, x.shape))}" for x in args)
        figures = f"{theirs * 1e3:.3g} | {ours * 1e3:.3g} | {theirs / ours:.2f} | {first:.1f}"
        print(f"| `{text}` | {given} | {figures} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
