"""Hopper lesson 2: a 128x128x64 product with wgmma.

A warpgroup is 128 consecutive threads. Its wgmma multiplies 64 rows of one tile in shared memory by
another tile, and adds the result to an accumulator in the threads' registers.
"""

import numpy as np

import tvmfront as tv
from tvmfront import threads


@threads.kernel
def gemm(A, B, C):
    # A swizzle shuffles each row, so that a column is spread over the banks. Indices hide that.
    a = threads.shared((2, 64, 64), "float16", swizzle=128)
    b = threads.shared((64, 128), "float16", swizzle=128)
    loaded = threads.mbarrier()
    t = threads.thread_idx.x
    group = t // 128

    if t == 0:
        loaded.arrive(expect=a.nbytes + b.nbytes)
        threads.tma_load(a[0], A, (0, 0), loaded)
        threads.tma_load(a[1], A, (64, 0), loaded)
        threads.tma_load(b, B, (0, 0), loaded)
    total = threads.accumulator(128)
    loaded.wait(0)

    # wgmma runs by itself too. The fence hands it the accumulator, and the wait takes that back.
    threads.wgmma_fence()
    threads.wgmma(total, a[group], b)
    threads.wgmma_commit()
    threads.wgmma_wait()

    for row, column, value in total:
        C[64 * group + row, column] = value


inputs = [tv.placeholder((128, 64), "float16", "A"), tv.placeholder((64, 128), "float16", "B")]
result = gemm[1, 256](*inputs, threads.output((128, 128)))

if __name__ == "__main__":
    hopper = [each for each in tv.devices() if each.target.arch == "sm_90a"]
    run = tv.build(result, inputs, hopper[0]) if hopper else tv.evaluate(result, inputs)
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 5, shape).astype("float16") for shape in ((128, 64), (64, 128)))
    assert np.array_equal(run(a, b), a.astype("f") @ b.astype("f"))
    print("the product matches NumPy")
