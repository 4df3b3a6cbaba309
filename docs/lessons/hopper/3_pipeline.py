"""Hopper lesson 3: a pipeline, so that later tiles load while this one is multiplied.

Its four stages take 128 KiB. Past 48 KiB, tvmfront asks for dynamic shared memory by itself.
"""

import numpy as np

import tvmfront as tv
from tvmfront import threads

STAGES = 4


def load(A, B, a, b, full, step):
    """A function that a kernel calls is written out in it."""
    stage, top, left = step % STAGES, threads.block_idx.y * 128, threads.block_idx.x * 128
    full[stage].arrive(expect=a[stage].nbytes + b[stage].nbytes)
    threads.tma_load(a[stage, 0], A, (top, step * 64), full[stage])
    threads.tma_load(a[stage, 1], A, (top + 64, step * 64), full[stage])
    threads.tma_load(b[stage], B, (step * 64, left), full[stage])


@threads.kernel
def pipelined(A, B, C):
    a = threads.shared((STAGES, 2, 64, 64), "float16", swizzle=128)
    b = threads.shared((STAGES, 64, 128), "float16", swizzle=128)
    full = threads.mbarrier(count=STAGES)
    t, steps = threads.thread_idx.x, (A.shape[1] + 63) // 64
    group = t // 128

    if t == 0:
        for step in range(min(STAGES - 1, steps)):
            load(A, B, a, b, full, step)

    total = threads.accumulator(128)
    for step in range(steps):
        # Each time round the stages is one more phase of their barriers.
        full[step % STAGES].wait(phase=step // STAGES)
        threads.wgmma_fence()
        threads.wgmma(total, a[step % STAGES, group], b[step % STAGES])
        threads.wgmma_commit()
        # This product goes on. Once everyone has finished the one before, its stage is free.
        threads.wgmma_wait(pending=1)
        threads.barrier()
        if t == 0 and step + STAGES - 1 < steps:
            load(A, B, a, b, full, step + STAGES - 1)
    threads.wgmma_wait()

    for row, column, value in total:
        i, j = threads.block_idx.y * 128 + 64 * group + row, threads.block_idx.x * 128 + column
        if i < C.shape[0] and j < C.shape[1]:
            C[i, j] = value


# TMA needs rows that are a multiple of 16 bytes, so K and N must be multiples of 8.
M, N, K = tv.sizes("M N K")
inputs = [tv.placeholder((M, K), "float16", "A"), tv.placeholder((K, N), "float16", "B")]
grid = (N + 127) // 128, (M + 127) // 128
result = pipelined[grid, 256](*inputs, threads.output((M, N)))

if __name__ == "__main__":
    hopper = [each for each in tv.devices() if each.target.arch == "sm_90a"]
    run = tv.build(result, inputs, hopper[0]) if hopper else tv.evaluate(result, inputs)
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 5, shape).astype("float16") for shape in ((130, 360), (360, 72)))
    assert np.array_equal(run(a, b), a.astype("f") @ b.astype("f"))
    print("the pipelined product matches NumPy")
