"""Lesson 8: let the machine choose a schedule's numbers, and keep the result.

The best size of a tile differs from one machine to the next. Tuning finds it by trying several, and
timing each.
"""

import tempfile

import numpy as np

import tvmfront as tv

M, N, K = tv.sizes("M N K")
A, B = tv.placeholder((M, K), name="A"), tv.placeholder((K, N), name="B")
k = tv.reduce_axis(K, name="k")
C = tv.compute((M, N), lambda i, j: tv.sum(A[i, k] * B[k, j], axis=k), name="C")


# This is the first step of lesson 5, with the shape of the tile left open. Such parameters are
# called knobs.
def schedule(rows, columns):
    s = tv.Schedule(C)
    io, jo, ii, ji = s[C].tile(*s[C].axes, rows, columns)
    s[C].reorder(io, jo, k, ii, ji)
    s[C].unroll(ii)
    s[C].vectorize(ji)
    return s


print(schedule(rows=4, columns=16))
# | for i.outer in range((M + 3) // 4):
# |   for j.outer in range((N + 15) // 16):
# |     accumulate C in [4, 16]
# |     for k in range(K):
# |       for i.inner in unrolled(min(4, M - i.outer * 4)):
# |         for j.inner in vectorized(min(16, N - j.outer * 16), lanes=16):
# |           C[i.outer * 4 + i.inner, j.outer * 16 + j.inner] = sum(..., A, B)

with tempfile.TemporaryDirectory() as folder:
    records = f"{folder}/matmul.jsonl"

    # Each trial compiles one candidate, checks its answer against the definition, and times it
    # beside the best so far, at these sizes. The automatic schedule runs first, and is kept unless
    # another beats it.
    sizes, knobs = {"M": 48, "N": 64, "K": 200}, {"rows": [4, 2, 6], "columns": [16, 8]}
    result = tv.tune(schedule, [A, B], sizes, knobs=knobs, trials=3, records=records)
    print(result)
    # | C: 3 trials
    # |   M=48, K=200, N=64: ... times as fast as the automatic schedule

    # The file of records is text, so you can commit it. With it, any later process builds the
    # winner with no search, and another tv.tune goes on where this one stopped.
    matmul = tv.build(C, [A, B], records=records)

# The sizes only guided the search. The kernel is right at all of them.
a, b = np.ones((5, 3), np.float32), np.ones((3, 7), np.float32)
assert np.array_equal(matmul(a, b), a @ b)

# You can also tune with no function and no knobs, as in tv.tune(C, [A, B], sizes, seconds=30). That
# searches the automatic scheduler's own choices, which tv.schedules.space lists.
assert "C.rows" in tv.schedules.space(C)
