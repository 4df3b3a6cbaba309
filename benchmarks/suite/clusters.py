"""A step of k-means, and a histogram."""

import functools
from collections.abc import Callable

import numba
import numpy as np
from kmeans import step

import tvmfront as tv
from tvmfront import _native

from .workload import Workload, normal, rng

N, K = tv.sizes("N K")
FEATURES, PARTS = 784, 16


@numba.njit(parallel=True, fastmath=True)
def numba_step(points, centres, labels):
    sums, counts = (
        np.zeros((PARTS, len(centres), FEATURES), np.float32),
        np.zeros((PARTS, len(centres))),
    )
    for part in numba.prange(PARTS):
        for n in range(len(points) * part // PARTS, len(points) * (part + 1) // PARTS):
            best, least = 0, np.float32(3e38)
            for k in range(len(centres)):
                distance = np.float32(0)
                for d in range(points.shape[1]):
                    gap = points[n, d] - centres[k, d]
                    distance += gap * gap
                if distance < least:
                    best, least = k, distance
            labels[n] = best
            counts[part, best] += 1
            for d in range(points.shape[1]):
                sums[part, best, d] += points[n, d]
    return sums.sum(0) / counts.sum(0).reshape(-1, 1)


def numpy_step(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    labels = ((centres * centres).sum(1) / 2 - points @ centres.T).argmin(1)
    members = (labels == np.arange(len(centres))[:, None]).astype(np.float32)
    return members @ points / members.sum(1, keepdims=True)


def sklearn_step(points: np.ndarray, centres: np.ndarray) -> Callable:
    """The one iteration inside `KMeans.fit`, without its checks and its further passes."""
    from sklearn.cluster._k_means_lloyd import lloyd_iter_chunked_dense
    from threadpoolctl import ThreadpoolController

    weights, labels = np.ones(len(points), np.float32), np.empty(len(points), np.int32)
    moved, (counts, shifts) = np.empty_like(centres), np.empty((2, len(centres)), np.float32)
    pools = ThreadpoolController()

    def call() -> np.ndarray:
        with pools.limit(limits=1, user_api="blas"):
            arguments = points, weights, centres, moved, counts, labels, shifts
            lloyd_iter_chunked_dense(*arguments, _native.thread_count())
        return moved

    return call


def kmeans(count: int, scale: int = 1) -> Workload:
    """The points are far enough from any boundary that every contender labels them alike."""
    points, centres = normal(60_000 * scale, FEATURES), normal(count, FEATURES)
    for rows in np.array_split(points, 60 * scale):
        rows += centres[rng.integers(0, count, len(rows))]
    inputs = [tv.placeholder((size, FEATURES)) for size in (N, K)]

    def peers() -> dict[str, Callable]:
        labels = np.empty(len(points), np.int64)
        return {
            "scikit-learn": sklearn_step(points, centres),
            "Numba": lambda: numba_step(points, centres, labels),
            "NumPy": lambda: numpy_step(points, centres),
        }

    return Workload(step(*inputs), inputs, [points, centres], peers, 2 * points.size * count)


@numba.njit(parallel=True)
def numba_histogram(values):
    counts = np.zeros((PARTS, 256), np.int64)
    for part in numba.prange(PARTS):
        own = np.zeros(256, np.int64)
        chunk = values[len(values) * part // PARTS : len(values) * (part + 1) // PARTS]
        for n in range(len(chunk)):
            own[chunk[n]] += 1
        counts[part] = own
    return counts.sum(0)


def histogram(scale: int = 1) -> Workload:
    values = rng.integers(0, 256, 12_000_000 * scale, np.uint8)
    V, n = tv.placeholder((N,), "uint8"), tv.reduce_axis(N)

    def peers() -> dict[str, Callable]:
        return {"Numba": lambda: numba_histogram(values), "NumPy": lambda: np.bincount(values)}

    counts = tv.scatter((256,), V[n], 1, axis=n)
    return Workload(counts, [V], [values], peers, check=np.testing.assert_array_equal)


WORKLOADS = {
    "k-means step 60,000x784, 10 centres": functools.partial(kmeans, 10),
    "k-means step 60,000x784, 100 centres": functools.partial(kmeans, 100),
    "histogram of 12 million bytes": histogram,
}
