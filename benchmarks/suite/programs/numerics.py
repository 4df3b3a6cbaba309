"""Formulas in float64, and arrays with tiny last dimensions, beside NumPy and Numba."""

import functools
import math
from collections.abc import Callable

import numba
import numpy as np
import scipy.special

import tvmfront as tv

from ..workload import Workload, aligned, copy_of, normal, rng

compiled = numba.njit(parallel=True, fastmath=True, error_model="numpy")
EARTH_KM, RATE, SOFTENING = 6371.0, 0.02, 0.01


def uniform(low: float, high: float) -> np.ndarray:
    return copy_of(rng.uniform(low, high, 1_000_000))


def close_in_float64(got: np.ndarray, wanted: np.ndarray) -> None:
    np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-11 * np.abs(wanted).max())


def great_circle(lat1, lon1, lat2, lon2):
    lat1, lon1, lat2, lon2 = (x * (np.pi / 180) for x in (lat1, lon1, lat2, lon2))
    north, east = np.sin((lat2 - lat1) / 2), np.sin((lon2 - lon1) / 2)
    return 2 * EARTH_KM * np.arcsin(np.sqrt(north**2 + np.cos(lat1) * np.cos(lat2) * east**2))


@compiled
def numba_great_circle(lat1, lon1, lat2, lon2, out):
    for n in numba.prange(len(out)):
        a, b = math.radians(lat1[n]), math.radians(lat2[n])
        north, east = math.sin((b - a) / 2), math.sin(math.radians(lon2[n] - lon1[n]) / 2)
        haversine = north * north + math.cos(a) * math.cos(b) * east * east
        out[n] = 2 * EARTH_KM * math.asin(math.sqrt(haversine))
    return out


def distances() -> Workload:
    arrays = [uniform(-limit, limit) for limit in (90, 180, 90, 180)]
    out = aligned(arrays[0].shape, "float64")
    peers = {
        "NumPy": lambda: great_circle(*arrays),
        "Numba": lambda: numba_great_circle(*arrays, out),
    }
    return Workload(great_circle, (), arrays, lambda: peers, check=close_in_float64)


def log_sum_exp(x):
    top = x.max(axis=1)
    return top + np.log(np.exp(x - top[:, None]).sum(axis=1))


@compiled
def numba_log_sum_exp(x, out):
    for n in numba.prange(len(x)):
        top, total = x[n, 0], 0.0
        for k in range(x.shape[1]):
            top = max(top, x[n, k])
        for k in range(x.shape[1]):
            total += math.exp(x[n, k] - top)
        out[n] = top + math.log(total)
    return out


def log_sums() -> Workload:
    x, out = normal(2000, 1000, dtype="float64"), aligned((2000,), "float64")
    peers = {"NumPy": lambda: log_sum_exp(x), "Numba": lambda: numba_log_sum_exp(x, out)}
    return Workload(log_sum_exp, (), [x], lambda: peers, check=close_in_float64)


def black_scholes(spot, strike, years, volatility, erf=tv.erf):
    """The prices of European calls and puts."""
    spread = volatility * np.sqrt(years)
    d = (np.log(spot / strike) + RATE * years) / spread + spread / 2
    discounted = strike * np.exp(-RATE * years)
    first, second = (0.5 + 0.5 * erf(x * math.sqrt(0.5)) for x in (d, d - spread))
    call = spot * first - discounted * second
    return call, call - spot + discounted


@compiled
def numba_black_scholes(spot, strike, years, volatility, calls, puts):
    for n in numba.prange(len(spot)):
        spread = volatility[n] * math.sqrt(years[n])
        d = (math.log(spot[n] / strike[n]) + RATE * years[n]) / spread + spread / 2
        discounted = strike[n] * math.exp(-RATE * years[n])
        first = 0.5 + 0.5 * math.erf(d * math.sqrt(0.5))
        second = 0.5 + 0.5 * math.erf((d - spread) * math.sqrt(0.5))
        call = spot[n] * first - discounted * second
        calls[n], puts[n] = call, call - spot[n] + discounted
    return calls, puts


def options() -> Workload:
    arrays = [uniform(50, 150), uniform(50, 150), uniform(0.1, 3), uniform(0.1, 0.6)]
    out = [aligned(arrays[0].shape, "float64") for _ in range(2)]
    peers = {
        "NumPy": lambda: black_scholes(*arrays, scipy.special.erf),
        "Numba": lambda: numba_black_scholes(*arrays, *out),
    }
    return Workload(black_scholes, (), arrays, lambda: peers, check=close_in_float64)


def small_products(size: int) -> Workload:
    a, b = (normal(100_000, size, size) for _ in range(2))
    outs = [aligned(a.shape) for _ in range(3)]

    @compiled
    def multiply(a, b, out):
        """On flat arrays, so that the strides are constants as well as the loops' lengths."""
        for n in numba.prange(len(out) // (size * size)):
            for i in range(size):
                for j in range(size):
                    total = np.float32(0)
                    for k in range(size):
                        total += a[(n * size + i) * size + k] * b[(n * size + k) * size + j]
                    out[(n * size + i) * size + j] = total

    @compiled
    def multiply_indexed(a, b, out):
        for n in numba.prange(len(out)):
            for i in range(size):
                for j in range(size):
                    total = np.float32(0)
                    for k in range(size):
                        total += a[n, i, k] * b[n, k, j]
                    out[n, i, j] = total
        return out

    flat = [x.reshape(-1) for x in (a, b, outs[2])]
    peers = {
        "NumPy": lambda: np.matmul(a, b, out=outs[0]),
        "Numba": lambda: multiply_indexed(a, b, outs[1]),
        "Numba, flat": lambda: (multiply(*flat), outs[2])[1],
    }
    return Workload(lambda a, b: a @ b, (), [a, b], lambda: peers)


def gravity(positions, masses):
    gaps = positions[None, :, :] - positions[:, None, :]
    squares = (gaps**2).sum(axis=-1) + SOFTENING
    pulls = masses / (squares * np.sqrt(squares))
    return masses[:, None] * (gaps * pulls[..., None]).sum(axis=1)


@compiled
def numba_gravity(positions, masses, out):
    """Copies each coordinate to an array of its own, so that the inner loop is whole vectors."""
    x, y, z = positions[:, 0].copy(), positions[:, 1].copy(), positions[:, 2].copy()
    for i in numba.prange(len(x)):
        fx = fy = fz = np.float32(0)
        for j in range(len(x)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            square = dx * dx + dy * dy + dz * dz + np.float32(SOFTENING)
            pull = masses[j] / (square * np.sqrt(square))
            fx += dx * pull
            fy += dy * pull
            fz += dz * pull
        out[i, 0], out[i, 1], out[i, 2] = masses[i] * fx, masses[i] * fy, masses[i] * fz
    return out


def bodies() -> Workload:
    positions, masses = normal(4096, 3), copy_of(rng.uniform(0.5, 2, 4096), "float32")
    out = aligned(positions.shape)
    peers: dict[str, Callable] = {"Numba": lambda: numba_gravity(positions, masses, out)}
    return Workload(gravity, (), [positions, masses], lambda: peers)


FLOAT64 = {
    "a million great-circle distances": distances,
    "log-sum-exp 2000x1000": log_sums,
    "a million option prices": options,
}
TINY = {
    "100,000 3x3 products": functools.partial(small_products, 3),
    "100,000 4x4 products": functools.partial(small_products, 4),
    "forces among 4096 bodies": bodies,
}
