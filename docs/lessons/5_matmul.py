"""Lesson 5: a fast matrix multiplication, in three steps, with the speed of each."""

import numpy as np

import tvmfront as tv

M, N, K = tv.sizes("M N K")
A, B = tv.placeholder((M, K), name="A"), tv.placeholder((K, N), name="B")
k = tv.reduce_axis(K, name="k")
C = tv.compute((M, N), lambda i, j: tv.sum(A[i, k] * B[k, j], axis=k), name="C")

a, b = np.random.default_rng(0).random((2, 512, 512), np.float32)


def measure(s):
    matmul = tv.build(s, [A, B])
    assert np.allclose(matmul(a, b), a @ b, rtol=1e-4)
    print(f"{2 * 512**3 / matmul.profile(a, b).seconds / 1e9:.1f} GFLOP/s")


# Plain loops load two numbers for each multiplication, and each addition waits for the last.
s = tv.Schedule(C)
measure(s)
# | ... GFLOP/s

# Step 1: a register tile. With k outside a 6x16 tile, 22 numbers feed 96 independent sums. Those
# fill 12 of AVX2's 16 registers; tv.Target.host() has the widths of this machine.
io, jo, ii, ji = s[C].tile(*s[C].axes, 6, 16)
s[C].reorder(io, jo, k, ii, ji)
s[C].unroll(ii)
s[C].vectorize(ji)
print(s)
# | for i.outer in range((M + 5) // 6):
# |   for j.outer in range((N + 15) // 16):
# |     accumulate C in [6, 16]
# |     for k in range(K):
# |       for i.inner in unrolled(min(6, M - i.outer * 6)):
# |         for j.inner in vectorized(min(16, N - j.outer * 16), lanes=16):
# |           C[i.outer * 6 + i.inner, j.outer * 16 + j.inner] = sum(..., A, B)
measure(s)
# | ... GFLOP/s

# Step 2: pack B. The tile reads 16 elements from each of its rows, which are far apart. A copy in
# panels 16 wide puts them in the order in which they are read.
packed = s.cache_read(B, "global", [C])
s[packed].layout(lambda k, j: (j // 16, k, j % 16))
s[packed].vectorize(s[packed].split(s[packed].axes[1], 16)[1])
measure(s)
# | ... GFLOP/s

# Step 3: blocks that fit the caches, and threads. A slice of a panel, 256 deep, stays in the
# nearest cache while 16 tiles use it.
block, io = s[C].split(io, 16)
ko, ki = s[C].split(k, 256)
s[C].reorder(block, ko, jo, io, ki)
s[C].parallel(block)
print(s)
# | allocate B.global: float32[(N + 15) // 16, K, 16]
# | ...
# | for i.outer.outer in parallel(...):
# |   for k.outer in range((K + 255) // 256):
# |     for j.outer in range((N + 15) // 16):
# |       for i.outer.inner in range(...):
# |         accumulate C in [6, 16]
# |         for k.inner in range(min(256, K - k.outer * 256)):
# |           ...
measure(s)
# | ... GFLOP/s

# tv.schedules.matmul makes such a schedule from the target's registers and caches.
measure(tv.schedules.matmul(tv.Schedule(C), C))
# | ... GFLOP/s
