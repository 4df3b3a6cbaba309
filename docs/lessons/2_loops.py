"""Lesson 2: reshape the loops, and run them on vectors and threads.

The order of the loops does not change the answer, but it can change the speed many times over. This
lesson adds one matrix to the transpose of another, and improves the loops a step at a time.
"""

import numpy as np

import tvmfront as tv

M, N = tv.sizes("M N")
A, B = tv.placeholder((M, N), name="A"), tv.placeholder((N, M), name="B")
C = tv.compute((M, N), lambda i, j: A[i, j] + B[j, i], name="C")

# The loops that compute one tensor are called a stage, and s[C] is the stage of C. Its methods, the
# directives, change those loops. A split makes one loop into two. N need not be a multiple of 8,
# because the last piece is simply shorter.
s = tv.Schedule(C)
i, j = s[C].axes
jo, ji = s[C].split(j, 8)
print(s)
# | for i in range(M):
# |   for j.outer in range((N + 7) // 8):
# |     for j.inner in range(min(8, N - j.outer * 8)):
# |       C[i, j.outer * 8 + j.inner] = f(A, B)

# A CPU loads memory into its cache in lines of 64 bytes. Each row of C reads a column of B, so it
# uses only one element of each line that it loads. It is better to work in tiles, which are small
# blocks of C, since a tile comes back for the other elements while the line is still there. Two
# splits and a reorder make tiles of 16 by 8. s[C].tile would do all three in one call.
io, ii = s[C].split(i, 16)
s[C].reorder(io, jo, ii, ji)

# A vector instruction works on several elements at once, each in its own lane. So run the innermost
# loop as one vector of 8 lanes, and share the outermost among the CPU's threads.
s[C].vectorize(ji)
s[C].parallel(io)
print(s)
# | for i.outer in parallel((M + 15) // 16):
# |   for j.outer in range((N + 7) // 8):
# |     for i.inner in range(min(16, M - i.outer * 16)):
# |       for j.inner in vectorized(min(8, N - j.outer * 8), lanes=8):
# |         C[i.outer * 16 + i.inner, j.outer * 8 + j.inner] = f(A, B)

# Each `min` handles a tile at the edge. Full tiles do not pay for it, because they get code of
# their own. The answer is right at every size.
add = tv.build(s, [A, B])
for rows, columns in (64, 64), (37, 101), (1, 3), (0, 5):
    a, b = np.random.default_rng(0).random((2, rows, columns), np.float32)
    assert np.array_equal(add(a, b.T.copy()), a + b)

# A schedule is only a list of directives. s.save(path) stores it, and to_python writes it as code.
print(s.to_python())
# | def schedule(s):
# |     s["C"].split("j", 8)
# |     s["C"].split("i", 16)
# |     s["C"].reorder("i.outer", "j.outer", "i.inner", "j.inner")
# |     s["C"].vectorize("j.inner")
# |     s["C"].parallel("i.outer")
# |
