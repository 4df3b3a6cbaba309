"""Math functions are vector code, within their stated errors, and exact where users rely on it."""

import dataclasses
import functools
import re

import numpy as np
import pytest
import scipy.special
from support import N, assembly_for, uses_vectors, vector

import tvmfront as tv


def erf(x):
    """SciPy has no long double. This series has only positive terms."""
    if x.dtype == np.float64:
        return scipy.special.erf(x)
    term = total = x = np.clip(x, -6.5, 6.5)
    for n in range(3, 260, 2):
        term = np.where(abs(term) < abs(total) * 1e-30, 0 * x, term * (2 * x * x / n))
        total = total + term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


NAMES = """exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh
arcsinh arccosh arctanh cbrt erf sigmoid"""
OF_ONE = NAMES.split()
OF_TWO = ["power", "arctan2", "hypot"]
DIVISIONS = ["floor_divide", "remainder"]
NOT_IN_NUMPY = {"erf": erf, "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
EVERY = (*OF_ONE, *OF_TWO, *DIVISIONS)
HOST = tv.Target.host()
WITHOUT_FMA = dataclasses.replace(HOST, features=HOST.features & {"avx"})

each_type = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_cpu = pytest.mark.parametrize("target", [HOST, WITHOUT_FMA], ids=["host", "without FMA"])


def program(names, dtype):
    X, Y = vector(dtype, "X"), vector(dtype, "Y")

    def apply(name, x, y):
        if name in DIVISIONS:
            return x % y if name == "remainder" else x // y
        return getattr(tv, name)(*((x,) if name in OF_ONE else (x, y)))

    return tv.compute((N,), lambda i: tuple(apply(name, X[i], Y[i]) for name in names)), [X, Y]


@functools.cache
def kernel_for(names, dtype, target):
    return tv.build(*program(names, dtype), target)


def results(names, x, y, target):
    return dict(zip(names, kernel_for(tuple(names), x.dtype.name, target)(x, y), strict=True))


def exact(name, x, y):
    wide = np.float64 if x.dtype == np.float32 else np.longdouble
    function = NOT_IN_NUMPY.get(name) or getattr(np, name)
    with np.errstate(all="ignore"):
        return function(*(each.astype(wide) for each in ((x,) if name in OF_ONE else (x, y))))


def assert_same(got, wanted, name):
    np.testing.assert_array_equal(got, wanted, name)
    assert (np.signbit(got) == np.signbit(wanted))[wanted == wanted].all(), name


def ulps(got, wanted, name):
    limits = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        nearest = wanted.astype(got.dtype)
    ordinary = np.isfinite(nearest) & (wanted != 0)
    assert_same(got[~ordinary], nearest[~ordinary], name)
    got, wanted = got[ordinary], wanted[ordinary]
    place = np.maximum(np.frexp(wanted)[1] - 1, limits.minexp) - limits.nmant
    return float(np.max(np.ldexp(np.abs(got - wanted), -place), initial=0))


def edges(dtype):
    """Every pair of the values at which something changes."""
    limits = np.finfo(dtype)
    some = [0.5, 1, 2, 3, 2**22, 2**26, 2 / limits.eps, limits.tiny, limits.smallest_subnormal]
    some += [limits.maxexp, limits.nmant - limits.minexp, np.log(limits.max), np.pi / 2]
    some += [np.log(limits.max) + np.log(2), -np.log(limits.smallest_subnormal), limits.max / 2]
    some = np.array(some, dtype)
    sizes = [some, np.nextafter(some, 0), np.nextafter(some, np.inf), [limits.max, np.inf, np.nan]]
    sizes = np.concatenate(sizes).astype(dtype)
    return [each.ravel() for each in np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2)]


def samples(dtype, count, seed=0):
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    uniform = functools.partial(rng.uniform, size=count)

    def spread():
        places = rng.integers(limits.minexp - limits.nmant, limits.maxexp, count)
        return np.ldexp(uniform(-1, 1), places)

    bases = uniform(0.5, 2)
    pairs = [
        edges(dtype),
        (spread(), spread()),
        (spread(), uniform(-1, 1)),
        *((uniform(-n, n), uniform(-n, n)) for n in (0.6, 1.2, 3, 20, 1.1 * limits.maxexp)),
        (uniform(-9, 9), np.rint(uniform(-40, 40))),
        (1 + uniform(-1, 1) * 2 ** uniform(-limits.nmant, 0), 2 ** uniform(0, 30)),
        (2 ** uniform(-30, 30), uniform(-2, 2)),
        (np.rint(2 ** uniform(0, 22)) * (np.pi / 2), np.full(count, np.pi / 2)),
        # Powers magnify the logarithm's error most just before they overflow.
        (bases, uniform(-1, 1) * limits.maxexp / np.log2(bases)),
    ]
    return [np.concatenate(each).astype(dtype) for each in zip(*pairs, strict=True)]


@pytest.mark.slow
@each_type
@each_cpu
def test_within_the_stated_error(dtype, target):
    x, y = samples(dtype, 20_000 if dtype == "float32" else 4000)
    for name, got in results(EVERY, x, y, target).items():
        if name in DIVISIONS:
            with np.errstate(all="ignore"):
                assert_same(got, getattr(np, name)(x, y), name)
        else:
            limit = 4 if dtype == "float32" else 2
            assert ulps(got, exact(name, x, y), name) <= limit, name


@pytest.mark.slow
@each_type
@each_cpu
def test_exact_results(dtype, target):
    limits = np.finfo(dtype)

    def check(name, wanted, x, y=0):
        x, y, wanted = (np.array(each, dtype) for each in np.broadcast_arrays(x, y, wanted))
        assert_same(results(EVERY, x, y, target)[name], wanted, name)

    places = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    check("exp2", np.ldexp(1.0, places), places)
    check("power", np.ldexp(1.0, places), 2, places)
    check("log2", places, np.ldexp(1.0, places))
    digits = np.arange(int(np.log10(limits.tiny)), int(np.log10(limits.max)) + 1)
    check("log10", digits, [float(f"1e{n}") for n in digits])
    check("power", [float(f"1e{n}") for n in range(-22, 23)], 10, range(-22, 23))
    whole = [(b**n, b, n) for b in range(-200, 200) for n in range(54)]
    check("power", *np.transpose([row for row in whole if abs(row[0]) <= 2 / float(limits.eps)]))
    n = np.arange(1.0, 256)
    check("power", n, n * n, 0.5)
    check("cbrt", -n, -(n**3))
    check("hypot", 5 * n, 3 * n, 4 * n)


@each_type
def test_constant_exponents(dtype):
    X, x = vector(dtype), samples(dtype, 100)[0]
    powers = tv.compute((N,), lambda i: (X[i] ** 0.5, X[i] ** -1, X[i] ** 2))
    with np.errstate(all="ignore"):
        for got, wanted in zip(tv.build(powers, [X])(x), (np.sqrt(x), 1 / x, x * x), strict=True):
            assert_same(got, wanted, "power")


@each_type
def test_exponents_that_become_products_and_roots(dtype):
    X, x, exponents = vector(dtype), samples(dtype, 2000)[0], (3, 4, 5, 8, -0.5, 1.5, -1.5)
    kernel = tv.build(tv.compute((N,), lambda i: tuple(X[i] ** y for y in exponents)), [X])
    for y, got in zip(exponents, kernel(x), strict=True):
        assert ulps(got, exact("power", x, np.full_like(x, y)), str(y)) <= max(3, y - 1)


@pytest.mark.slow
@each_type
def test_scalar_code_gives_the_same_values(dtype):
    x, y = samples(dtype, 1000)
    outputs, inputs = program(EVERY, dtype)
    plain = tv.build(tv.Schedule(outputs), inputs)(x, y)
    for (name, got), wanted in zip(results(EVERY, x, y, HOST).items(), plain, strict=True):
        assert_same(got, wanted, name)


def library_calls(assembly):
    return set(re.findall(r"\t(?:callq?|bl)\t(?!tvf_)([a-z]\w*)", assembly))


@pytest.mark.slow
@each_type
def test_only_rare_lanes_call_the_library(dtype):
    kernel, suffix = kernel_for(EVERY, dtype, HOST), "f" * (dtype == "float32")
    calls = library_calls(kernel.source()) - ({"pow" + suffix} if HOST.vector_bytes < 32 else set())
    assert calls == {name + suffix for name in ("sin", "cos", "tan", "fmod")}
    assert dtype == "float64" or uses_vectors(kernel, "fma")


def test_a_microcontroller_keeps_its_code_small():
    outputs, inputs = program(["exp", "power", "arctan"], "float32")
    target = tv.Target(arch="cortex-m4", features={"fpu"})
    assert library_calls(assembly_for(tv.Schedule(outputs), inputs, target)) == {"powf", "atanf"}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_on_gpus_within_16_ulp(gpu, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    spread = np.ldexp(
        rng.uniform(-1, 1, 8000), rng.integers(limits.minexp + 9, limits.maxexp, 8000)
    )
    x = np.concatenate([spread, *(rng.uniform(-n, n, 4000) for n in (1, 8, 80))]).astype(dtype)
    y = rng.uniform(-9, 9, x.size).astype(dtype)
    names = [*OF_ONE, *OF_TWO]
    with np.errstate(all="ignore"):
        for name, got in results(names, x, y, gpu).items():
            slack = {"rtol": 8 * limits.eps, "atol": limits.tiny, "err_msg": name}
            np.testing.assert_allclose(got, exact(name, x, y).astype(dtype), **slack)
