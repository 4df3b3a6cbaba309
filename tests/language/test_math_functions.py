"""float32 math functions are vector code, within 4 ulp."""

import dataclasses
import re

import numpy as np
import pytest
import scipy.special
from support import N, uses_vectors, vector

import tvmfront as tv

EXACT = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": scipy.special.expit,
    "erf": scipy.special.erf,
    "sin": np.sin,
    "cos": np.cos,
}


def kernel_for(name, target="cpu"):
    X = vector()
    return tv.build(tv.compute((N,), lambda i: getattr(tv, name)(X[i])), [X], target)


def worst_ulps(kernel, name, x):
    with np.errstate(all="ignore"):
        exact, got = EXACT[name](x.astype(np.float64)), kernel(x)
        nearest = exact.astype(np.float32)
    finite = np.isfinite(nearest)
    np.testing.assert_array_equal(got[~finite], nearest[~finite])
    spacing = np.ldexp(1.0, np.maximum(np.frexp(exact[finite])[1] - 24, -149))
    spacing[exact[finite] == 0] = 2.0**-149
    return np.max(np.abs(got[finite] - exact[finite]) / spacing, initial=0)


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("baseline", [False, True], ids=["host", "without FMA"])
def test_within_4_ulp(name, baseline):
    host = tv.Target.host()
    kernel = kernel_for(name, dataclasses.replace(host, features=frozenset()) if baseline else host)
    spread = np.arange(0, 2**32, 1021, dtype=np.uint64).astype(np.uint32).view(np.float32)
    near_zeros = (np.arange(1, 2**21, 3) * (np.pi / 2)).astype(np.float32)
    usual = np.linspace(-110, 110, 2_000_001, dtype=np.float32)
    assert worst_ulps(kernel, name, np.concatenate([spread, near_zeros, usual])) <= 4


@pytest.mark.parametrize("name", EXACT)
def test_is_vector_code(name):
    kernel = kernel_for(name)
    assert uses_vectors(kernel, "fma")
    calls = set(re.findall(r"\t(?:callq?|bl)\t([a-z]\w*)", kernel.source()))
    # Only angles beyond 2**22 go to the C library.
    assert calls <= ({f"{name}f"} if name in ("sin", "cos") else set())


OTHERS = (
    "exp2 expm1 log2 log10 log1p cbrt tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh"
)
ON_GPUS = EXACT | {name: getattr(np, name) for name in OTHERS.split()}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_on_gpus_within_16_ulp(gpu, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    spread = np.ldexp(
        rng.uniform(-1, 1, 8000), rng.integers(limits.minexp + 9, limits.maxexp, 8000)
    )
    x = np.concatenate([spread, *(rng.uniform(-n, n, 4000) for n in (1, 8, 80))]).astype(dtype)
    y = rng.uniform(-9, 9, x.size).astype(dtype)
    X, Y = vector(dtype), vector(dtype)
    pairs = {name: getattr(np, name) for name in ("power", "arctan2", "hypot")}

    def every_function(i):
        of_one = (getattr(tv, name)(X[i]) for name in ON_GPUS)
        return (*of_one, *(getattr(tv, name)(X[i], Y[i]) for name in pairs))

    results = tv.build(tv.compute((N,), every_function), [X, Y], gpu)(x, y)
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64), y.astype(np.float64)
        exact = [f(wide[0]) for f in ON_GPUS.values()] + [f(*wide) for f in pairs.values()]
        for name, got, wanted in zip([*ON_GPUS, *pairs], results, exact, strict=True):
            slack = {"rtol": 8 * limits.eps, "atol": limits.tiny, "err_msg": name}
            np.testing.assert_allclose(got, wanted.astype(dtype), **slack)
