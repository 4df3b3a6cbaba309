"""OpenCL kernels beside hand-written ones with the same tiling, under pyopencl on the same device.

Arrays stay on the device, sizes are arguments on both sides, and each call is waited for.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pyopencl as cl
from harness import Race, print_table, run

import tvmfront as tv

BY_HAND = """
__kernel __attribute__((reqd_work_group_size(256, 1, 1)))
void saxpy(float a, __global const float *restrict x, __global const float *restrict y,
           __global float *restrict out, long n) {
  long i = get_global_id(0);
  if (i < n) out[i] = a * x[i] + y[i];
}

__kernel __attribute__((reqd_work_group_size(16, 16, 1)))
void matmul(__global const float *restrict a, __global const float *restrict b,
            __global float *restrict c, int m, int n, int depth) {
  __local float left[64][17], right[16][64];
  int x = get_local_id(0), y = get_local_id(1), thread = y * 16 + x;
  int top = get_group_id(1) * 64, first = get_group_id(0) * 64;
  float4 total[4] = {0, 0, 0, 0};
  for (int start = 0; start < depth; start += 16) {
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma unroll
    for (int v = 0; v < 4; v++) {
      int row = thread / 4, k = thread % 4 * 4 + v;
      left[row][k] = top + row < m && start + k < depth ? a[(top + row) * depth + start + k] : 0;
      int j = x * 4 + v;
      right[y][j] = start + y < depth && first + j < n ? b[(start + y) * n + first + j] : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    BEFORE_K
    for (int k = 0; k < 16; k++)
      #pragma unroll
      for (int i = 0; i < 4; i++) total[i] += left[y * 4 + i][k] * vload4(x, right[k]);
  }
  #pragma unroll
  for (int i = 0; i < 4; i++)
    #pragma unroll
    for (int j = 0; j < 4; j++)
      if (top + y * 4 + i < m && first + x * 4 + j < n)
        c[(top + y * 4 + i) * n + first + x * 4 + j] = total[i][j];
}
"""
# PoCL's speed turns on how the inner loop is written, so the peer is the best of these.
INNER_LOOPS = "", "#pragma unroll", "if (top + y * 4 < m && first + x * 4 < n)"

rng = np.random.default_rng(0)
device = tv.device("opencl")
same = next(d for p in cl.get_platforms() for d in p.get_devices() if d.name == device.name)
context = cl.Context([same])
queue = cl.CommandQueue(context)


def by_hand(name: str, scalar_types: list, before_k: str = "") -> cl.Kernel:
    kernel = cl.Kernel(cl.Program(context, BY_HAND.replace("BEFORE_K", before_k)).build(), name)
    kernel.set_scalar_arg_dtypes(scalar_types)  # pyopencl's quickest way to pass them
    return kernel


def buffers(*arrays: np.ndarray) -> list[cl.Buffer]:
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    return [cl.Buffer(context, flags, hostbuf=array) for array in arrays]


def check(race: Race, ours: tv.DeviceArray, theirs: cl.Buffer, expected: np.ndarray) -> Race:
    race.ours(), race.theirs()
    cl.enqueue_copy(queue, result := np.empty_like(expected), theirs)
    for got in ours.numpy(), result:
        np.testing.assert_allclose(got, expected, rtol=1e-4)
    return race


def saxpy_race(work: str, n: int, launches: int, goal: float) -> Race:
    N, a = tv.size("N"), tv.scalar("a", "float32")
    X, Y = tv.placeholder((N,)), tv.placeholder((N,))
    out = tv.compute((N,), lambda i: a * X[i] + Y[i])
    kernel = tv.build(tv.schedules.elementwise(tv.Schedule(out), out, device), [a, X, Y], device)
    peer = by_hand("saxpy", [np.float32, None, None, None, np.int64])
    arrays = [rng.random(n, np.float32) for _ in range(3)]
    (x, y, z), (bx, by, bz) = map(device.array, arrays), buffers(*arrays)
    grid = (-(-n // 256) * 256,)

    def ours() -> None:
        for _ in range(launches):
            kernel(2.5, x, y, out=z)
        device.synchronize()

    def theirs() -> None:
        for _ in range(launches):
            peer(queue, grid, (256,), 2.5, bx, by, bz, n)
        queue.finish()

    race = Race(work, "by hand, pyopencl", ours, theirs, goal)
    return check(race, z, bz, 2.5 * arrays[0] + arrays[1])


def saxpy() -> Iterator[Race]:
    yield saxpy_race("saxpy, 4,000,037 elements", 4_000_037, 1, 0.9)


def launch() -> Iterator[Race]:
    yield saxpy_race("one launch on 16 elements", 16, 1, 1.0)
    yield saxpy_race("100 launches, then one wait", 16, 100, 1.0)


def matmul() -> Iterator[Race]:
    M, N, K = tv.sizes("M N K")
    A, B, k = tv.placeholder((M, K)), tv.placeholder((K, N)), tv.reduce_axis(K)
    C = tv.compute((M, N), lambda i, j: tv.sum(A[i, k] * B[k, j], axis=k))
    kernel = tv.build(tv.schedules.matmul(tv.Schedule(C), C, device), [A, B], device)

    def race(m: int, n: int, depth: int, before_k: str) -> Race:
        peer = by_hand("matmul", [None] * 3 + [np.int32] * 3, before_k)
        arrays = [rng.random(shape, np.float32) for shape in ((m, depth), (depth, n), (m, n))]
        (a, b, c), (ba, bb, bc) = map(device.array, arrays), buffers(*arrays)
        grid = -(-n // 64) * 16, -(-m // 64) * 16

        def ours() -> None:
            kernel(a, b, out=c)
            device.synchronize()

        def theirs() -> None:
            peer(queue, grid, (16, 16), ba, bb, bc, m, n, depth).wait()

        made = Race(f"tiled matmul {m}x{n}x{depth}", "by hand, pyopencl", ours, theirs, 0.9)
        return check(made, c, bc, arrays[0] @ arrays[1])

    for sizes in (512, 512, 512), (509, 521, 523):
        races = [race(*sizes, before_k) for before_k in INNER_LOOPS]
        yield min(races, key=lambda each: run(each, 2)[1])


def main() -> None:
    workloads = {each.__name__: each for each in (saxpy, matmul, launch)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(workloads)}")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print(f"{device.name}, {same.platform.version}, pyopencl {cl.VERSION_TEXT}\n")
    print_table(
        (r for name in options.names or workloads for r in workloads[name]()), options.rounds
    )


if __name__ == "__main__":
    main()
