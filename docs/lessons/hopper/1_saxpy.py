"""Hopper lesson 1: saxpy through TMA, with an mbarrier.

TMA is an engine that copies a tile between global and shared memory while the threads do other
work. One thread starts a copy, and an mbarrier tells the others when its bytes have arrived.
"""

import numpy as np

import tvmfront as tv
from tvmfront import threads

TILE = 256


@threads.kernel
def saxpy(a, x, y, out):
    xs, ys = threads.shared(TILE), threads.shared(TILE)
    loaded = threads.mbarrier(arrivals=1)
    t, start = threads.thread_idx.x, threads.block_idx.x * TILE

    if t == 0:
        # The barrier's phase ends once this thread has arrived, and that many bytes have too.
        loaded.arrive(expect=xs.nbytes + ys.nbytes)
        threads.tma_load(xs, x, start, loaded)
        threads.tma_load(ys, y, start, loaded)
    loaded.wait(phase=0)

    # TMA reads zeros past the end of an array, and writes nothing there, so no test is needed.
    ys[t] += a * xs[t]

    # TMA sees a thread's writes only after a fence, and must finish before the block ends.
    threads.async_fence()
    threads.barrier()
    if t == 0:
        threads.tma_store(out, start, ys)
        threads.tma_wait()


# TMA moves 16 bytes at a time, so N must be a multiple of 4.
N = tv.size("N")
inputs = [tv.scalar("a"), tv.placeholder((N,), name="x"), tv.placeholder((N,), name="y")]
result = saxpy[(N + TILE - 1) // TILE, TILE](*inputs, threads.output((N,)))

if __name__ == "__main__":
    # With no H100 here, the interpreter runs the kernel.
    hopper = [each for each in tv.devices() if each.target.arch == "sm_90a"]
    run = tv.build(result, inputs, hopper[0]) if hopper else tv.evaluate(result, inputs)
    x, y = np.arange(1000, dtype="f"), np.ones(1000, "f")
    assert np.array_equal(run(2.0, x, y), 2 * x + y)
    print("saxpy matches NumPy")
