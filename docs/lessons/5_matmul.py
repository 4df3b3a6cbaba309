"""Lesson 5: a fast matrix multiplication, in three steps, with the speed of each.

A matrix product uses each number many times, so its speed depends on keeping those numbers near the
processor. Speeds are printed in GFLOP/s, which is billions of float operations a second.
"""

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


# The plain loops are slow. They load two numbers for each multiplication, and each addition waits
# for the one before.
s = tv.Schedule(C)
measure(s)
# | ... GFLOP/s

# Step 1: keep a tile of sums in registers, the processor's own few storage places. With the loop
# over k outside a 6x16 tile, 22 loaded numbers feed 96 independent sums. Unrolling writes out each
# iteration of a loop, so that each row of sums can have its own registers. On a CPU with 16 registers
# of 8 lanes, the tile fills 12. tv.Target.host() describes those of your machine.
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

# Step 2: pack B, which means to copy it into the order in which it will be read. A tile reads 16
# elements from each row of B, and the rows are far apart. cache_read adds a stage that copies B.
# layout then stores the copy as panels that are 16 columns wide, one after another.
packed = s.cache_read(B, "global", [C])
s[packed].layout(lambda k, j: (j // 16, k, j % 16))
s[packed].vectorize(s[packed].split(s[packed].axes[1], 16)[1])
measure(s)
# | ... GFLOP/s

# Step 3: work in blocks that fit the caches, and share the blocks among threads. A slice of a
# panel, 256 rows deep, now stays in the nearest cache while 16 tiles use it.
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

# You need not write all this each time. tv.schedules.matmul makes such a schedule, to fit the
# registers and caches of the machine.
measure(tv.schedules.matmul(tv.Schedule(C), C))
# | ... GFLOP/s
