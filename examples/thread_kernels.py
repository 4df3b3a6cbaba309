"""Three kernels written a thread at a time, on every GPU that is here."""

import numpy as np

import tvmfront as tv
from tvmfront import threads
from tvmfront.threads import barrier, block_dim, block_idx, grid_dim, thread_idx

SIDE, BLOCK = 16, 128


@threads.kernel
def saxpy(a, x, y):
    row = block_idx.y * block_dim.y + thread_idx.y
    column = block_idx.x * block_dim.x + thread_idx.x
    if row < y.shape[0] and column < y.shape[1]:
        y[row, column] += a * x[row, column]


@threads.kernel
def add_up(x, total):
    partial, t = threads.shared(BLOCK, x.dtype), thread_idx.x
    partial[t] = 0
    for i in range(block_idx.x * BLOCK + t, len(x), grid_dim.x * BLOCK):
        partial[t] += x[i]
    half = BLOCK // 2
    while half > 0:
        barrier()
        if t < half:
            partial[t] += partial[t + half]
        half //= 2
    if t == 0:
        threads.atomic_add(total, (), partial[0])


@threads.kernel
def matmul(a, b, c):
    left, right = threads.shared((SIDE, SIDE), a.dtype), threads.shared((SIDE, SIDE), b.dtype)
    y, x, depth = thread_idx.y, thread_idx.x, a.shape[1]
    i, j, total = block_idx.y * SIDE + y, block_idx.x * SIDE + x, 0
    for start in range(0, depth, SIDE):
        left[y, x] = a[i, start + x] if i < a.shape[0] and start + x < depth else 0
        right[y, x] = b[start + y, j] if start + y < depth and j < b.shape[1] else 0
        barrier()
        for k in range(SIDE):
            total += left[y, k] * right[k, x]
        barrier()
    if i < c.shape[0] and j < c.shape[1]:
        c[i, j] = total


def covering(shape):
    """A grid and a block with a thread for each element."""
    return tuple((n + SIDE - 1) // SIDE for n in shape[::-1]), (SIDE, SIDE)


def layer(a, b):
    """A thread kernel as one stage among others."""
    shape = a.shape[0], b.shape[1]
    return tv.maximum(matmul[covering(shape)](a - 3, b, threads.output(shape)), 0)


def main():
    rng = np.random.default_rng(0)
    x, y, w = (rng.integers(0, 8, n).astype("f") for n in ((70, 45), (70, 45), (45, 33)))
    for gpu in (each for each in tv.devices() if each.kind != "cpu"):
        # The copies and the launch are queued, and only the last event is waited for.
        there, result = [gpu.empty(x.shape, x.dtype) for _ in range(2)], np.empty_like(y)
        there[0].copy_from(x)
        there[1].copy_from(y)
        saxpy[covering(x.shape)](2.0, *there)
        there[1].copy_to(result).wait()
        assert np.array_equal(result, 2 * x + y)

        total = np.zeros((), "f")
        add_up[4, BLOCK, gpu](x.ravel(), total)
        assert total == x.sum()

        assert np.array_equal(tv.jit(layer, target=gpu)(x, w), np.maximum((x - 3) @ w, 0))
        print(f"{gpu}: each kernel matches NumPy")


if __name__ == "__main__":
    main()
