"""Lesson 2: reshape the loops, and run them on vectors and threads."""

import numpy as np

import tvmfront as tv

M, N = tv.sizes("M N")
A, B = tv.placeholder((M, N), name="A"), tv.placeholder((N, M), name="B")
C = tv.compute((M, N), lambda i, j: A[i, j] + B[j, i], name="C")

# s[C] is the stage that computes C, and its methods are the directives. A split makes one loop
# into two. N need not be a multiple of 8: the last tile is shorter.
s = tv.Schedule(C)
i, j = s[C].axes
jo, ji = s[C].split(j, 8)
print(s)
# | for i in range(M):
# |   for j.outer in range((N + 7) // 8):
# |     for j.inner in range(min(8, N - j.outer * 8)):
# |       C[i, j.outer * 8 + j.inner] = f(A, B)

# Each row of C reads a column of B, and uses one element of each cache line that it loads. Small
# tiles come back for the others while the line is still there. s[C].tile does these steps in one.
io, ii = s[C].split(i, 16)
s[C].reorder(io, jo, ii, ji)

# The innermost loop runs in vector lanes, and the outermost is shared among threads.
s[C].vectorize(ji)
s[C].parallel(io)
print(s)
# | for i.outer in parallel((M + 15) // 16):
# |   for j.outer in range((N + 7) // 8):
# |     for i.inner in range(min(16, M - i.outer * 16)):
# |       for j.inner in vectorized(min(8, N - j.outer * 8), lanes=8):
# |         C[i.outer * 16 + i.inner, j.outer * 8 + j.inner] = f(A, B)

# The `min`s are not paid for in full tiles, which get code of their own. The answer is the same at
# every size.
add = tv.build(s, [A, B])
for rows, columns in (64, 64), (37, 101), (1, 3), (0, 5):
    a, b = np.random.default_rng(0).random((2, rows, columns), np.float32)
    assert np.array_equal(add(a, b.T.copy()), a + b)

# A schedule is a list of directives. s.save(path) stores it, and this prints it as a function.
print(s.to_python())
# | def schedule(s):
# |     s["C"].split("j", 8)
# |     s["C"].split("i", 16)
# |     s["C"].reorder("i.outer", "j.outer", "i.inner", "j.inner")
# |     s["C"].vectorize("j.inner")
# |     s["C"].parallel("i.outer")
# |
