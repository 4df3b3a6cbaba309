"""Work on a 4096x1000 matrix that memory's speed should limit."""

import functools
import math
from collections.abc import Callable

import numba
import numpy as np
import torch

import tvmfront as tv

from .workload import Workload, aligned, normal, with_torch, with_xla

M, N = tv.sizes("M N")
ROWS, COLUMNS = 4096, 1000
compiled = numba.njit(parallel=True, fastmath=True, error_model="numpy")


def _workload(
    ours: Callable, arrays: list, eager: Callable, plain: Callable, xla: Callable, loops: Callable
) -> Workload:
    """`eager` and `loops` take the output as one more argument."""
    inputs = [tv.placeholder((M, N)[-x.ndim :]) for x in arrays]

    def peers() -> dict[str, Callable]:
        out = aligned(plain(*map(torch.from_numpy, arrays)).shape)

        def into(*args):
            return args[-1].copy_(plain(*args[:-1]))

        return {
            "PyTorch": with_torch(eager, *arrays, out),
            "torch.compile": with_torch(into, *arrays, out, compiled=True),
            "XLA": with_xla(xla, *arrays),
            "Numba": lambda: (loops(*arrays, out), out)[1],
        }

    return Workload(ours(*inputs), inputs, arrays, peers)


def softmax(scale: int = 1) -> Workload:
    import jax

    @compiled
    def loops(x, out):
        for i in numba.prange(x.shape[0]):
            top, total = x[i, 0], np.float32(0)
            for j in range(x.shape[1]):
                top = max(top, x[i, j])
            for j in range(x.shape[1]):
                out[i, j] = math.exp(x[i, j] - top)
                total += out[i, j]
            for j in range(x.shape[1]):
                out[i, j] /= total

    eager, plain = lambda x, y: torch.softmax(x, 1, out=y), lambda x: torch.softmax(x, 1)
    return _workload(
        tv.softmax, [normal(ROWS * scale, COLUMNS)], eager, plain, jax.nn.softmax, loops
    )


def layer_norm(scale: int = 1) -> Workload:
    @compiled
    def loops(x, weight, bias, out):
        n = x.shape[1]
        for i in numba.prange(x.shape[0]):
            mean = squares = np.float32(0)
            for j in range(n):
                mean += x[i, j]
            mean /= np.float32(n)
            for j in range(n):
                squares += (x[i, j] - mean) * (x[i, j] - mean)
            factor = np.float32(1 / math.sqrt(squares / n + 1e-5))
            for j in range(n):
                out[i, j] = (x[i, j] - mean) * factor * weight[j] + bias[j]

    def plain(x, weight, bias, out=None):
        return torch.layer_norm(x, (COLUMNS,), weight, bias)

    def xla(x, weight, bias):
        centred = x - x.mean(1, keepdims=True)
        return centred * ((centred * centred).mean(1, keepdims=True) + 1e-5) ** -0.5 * weight + bias

    arrays = [normal(ROWS * scale, COLUMNS), normal(COLUMNS), normal(COLUMNS)]
    return _workload(tv.layer_norm, arrays, plain, plain, xla, loops)


def chain(scale: int = 1) -> Workload:
    import jax

    @compiled
    def loops(u, v, out):
        for i in numba.prange(u.shape[0]):
            for j in range(u.shape[1]):
                out[i, j] = math.tanh(u[i, j]) * v[i, j] + math.exp(-u[i, j] * u[i, j])

    def using(library, u, v):
        return library.tanh(u) * v + library.exp(-u * u)

    def eager(u, v, out):
        return torch.mul(u, u, out=out).neg_().exp_().addcmul_(u.tanh(), v)

    ours, plain, xla = (functools.partial(using, each) for each in (tv, torch, jax.numpy))
    return _workload(ours, [normal(ROWS * scale, COLUMNS) for _ in "uv"], eager, plain, xla, loops)


def column_sums(scale: int = 1) -> Workload:
    @compiled
    def loops(x, out):
        parts = np.zeros((16, x.shape[1]), np.float32)
        for part in numba.prange(16):
            for i in range(x.shape[0] * part // 16, x.shape[0] * (part + 1) // 16):
                for j in range(x.shape[1]):
                    parts[part, j] += x[i, j]
        out[:] = 0
        for part in range(16):
            for j in range(x.shape[1]):
                out[j] += parts[part, j]

    def plain(x):
        return x.sum(0)

    arrays = [normal(ROWS * scale, COLUMNS)]
    return _workload(plain, arrays, lambda x, y: torch.sum(x, 0, out=y), plain, plain, loops)


def transpose(scale: int = 1) -> Workload:
    @compiled
    def loops(x, out):
        for band in numba.prange((x.shape[1] + 31) // 32):
            for top in range(0, x.shape[0], 32):
                for j in range(band * 32, min(band * 32 + 32, x.shape[1])):
                    for i in range(top, min(top + 32, x.shape[0])):
                        out[j, i] = x[i, j]

    def plain(x):
        return x.T

    arrays = [normal(ROWS * scale, COLUMNS)]
    return _workload(plain, arrays, lambda x, y: y.copy_(x.T), plain, plain, loops)


WORKLOADS = {
    "softmax 4096x1000": softmax,
    "layer norm 4096x1000": layer_norm,
    "elementwise chain 4096x1000": chain,
    "column sums 4096x1000": column_sums,
    "transpose 4096x1000": transpose,
}
