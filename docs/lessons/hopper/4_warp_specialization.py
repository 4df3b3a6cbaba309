"""Hopper lesson 4: one warpgroup loads tiles, and two others multiply them.

They never meet at a barrier. Each stage has an mbarrier that says it is full, and another that says
it is empty. The automatic schedule gives large products this form.
"""

import numpy as np

import tvmfront as tv
from tvmfront import threads

STAGES = 4


@threads.kernel
def specialized(A, B, C):
    a = threads.shared((STAGES, 2, 64, 64), "float16", swizzle=128)
    b = threads.shared((STAGES, 64, 128), "float16", swizzle=128)
    full = threads.mbarrier(arrivals=1, count=STAGES)
    empty = threads.mbarrier(arrivals=8, count=STAGES)  # One for each warp that multiplies.
    t, steps = threads.thread_idx.x, (A.shape[1] + 63) // 64
    top, left = threads.block_idx.y * 128, threads.block_idx.x * 128

    if t < 128:
        threads.release_registers(40)  # The producer needs few, and the consumers many.
        if t == 0:
            for step in range(steps):
                stage = step % STAGES
                empty[stage].wait(phase=step // STAGES - 1)  # Phase -1 has already ended.
                full[stage].arrive(expect=a[stage].nbytes + b[stage].nbytes)
                threads.tma_load(a[stage, 0], A, (top, step * 64), full[stage])
                threads.tma_load(a[stage, 1], A, (top + 64, step * 64), full[stage])
                threads.tma_load(b[stage], B, (step * 64, left), full[stage])
    else:
        threads.claim_registers(232)
        half, total = t // 128 - 1, threads.accumulator(128)
        for step in range(steps):
            full[step % STAGES].wait(phase=step // STAGES)
            threads.wgmma_fence()
            threads.wgmma(total, a[step % STAGES, half], b[step % STAGES])
            threads.wgmma_commit()
            threads.wgmma_wait(pending=1)
            if step > 0 and t % 32 == 0:
                empty[(step - 1) % STAGES].arrive()
        threads.wgmma_wait()

        for row, column, value in total:
            i, j = top + 64 * half + row, left + column
            if i < C.shape[0] and j < C.shape[1]:
                C[i, j] = value


# TMA needs rows that are a multiple of 16 bytes, so K and N must be multiples of 8.
M, N, K = tv.sizes("M N K")
inputs = [tv.placeholder((M, K), "float16", "A"), tv.placeholder((K, N), "float16", "B")]
grid = (N + 127) // 128, (M + 127) // 128
result = specialized[grid, 384](*inputs, threads.output((M, N)))

if __name__ == "__main__":
    hopper = [each for each in tv.devices() if each.target.arch == "sm_90a"]
    run = tv.build(result, inputs, hopper[0]) if hopper else tv.evaluate(result, inputs)
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 5, shape).astype("float16") for shape in ((130, 360), (360, 72)))
    assert np.array_equal(run(a, b), a.astype("f") @ b.astype("f"))
    print("the warp-specialized product matches NumPy")
