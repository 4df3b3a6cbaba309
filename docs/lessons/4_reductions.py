"""Lesson 4: reductions, and how to run one in parallel.

A reduction, such as a sum or a maximum, combines many terms into one result. Its iterations all
update the same total, so threads cannot simply share them.
"""

import numpy as np

import tvmfront as tv

M, N = tv.sizes("M N")
X, Y = tv.placeholder((N,), name="X"), tv.placeholder((N,), name="Y")

# A reduction runs over an index of its own, which tv.reduce_axis makes. This dot product is a
# single number, so its shape is (), and its formula takes no indices.
k = tv.reduce_axis(N, name="k")
dot = tv.compute((), lambda: tv.sum(X[k] * Y[k], axis=k), name="dot")
s = tv.Schedule(dot)
ko, ki = s[dot].split(k, 4096)

# If threads updated the total at the same time, some updates would be lost. A directive that could
# change the answer is refused. It leaves the schedule as it was, and says what to do instead.
try:
    s[dot].parallel(ko)
except tv.ScheduleError as error:
    print(error)
# | k.outer is a reduction loop of dot, ... Use s.rfactor(dot, k.outer) ...

# rfactor adds a stage that has a partial sum for each iteration of ko. Those are independent, so
# they can run in parallel. `dot` then only adds them up.
partial = s.rfactor(dot, ko)
s[partial].parallel(s[partial].axes[0])
print(s)
# | allocate dot.partial: float32[(N + 4095) // 4096]
# | for k.outer in parallel((N + 4095) // 4096):
# |   for k.inner in range(min(4096, N - k.outer * 4096)):
# |     dot.partial[k.outer] = sum(..., X, Y)
# | for k.outer in range((N + 4095) // 4096):
# |   dot[] = sum(..., dot.partial)

# Vectors need no such step, since each lane keeps its own total. Partial sums and vectors both
# change the order of the terms, so a sum of floats may round differently.
s[partial].vectorize(s[partial].reduce_axes[0])
x = np.random.default_rng(0).random(100_003, np.float32)
assert np.isclose(tv.build(s, [X, Y])(x, x), x @ x, rtol=1e-4)

# A reduction may stand inside a larger formula. It then becomes a stage of its own, which runs in
# the innermost loop that it depends on. So this mean is computed once for each row, and not once
# for each element.
A = tv.placeholder((M, N), name="A")
centred = tv.compute((M, N), lambda i, j: A[i, j] - tv.sum(A[i, k], axis=k) / N, name="centred")
s = tv.Schedule(centred)
print(s)
# | for i in range(M):
# |   allocate centred.sum: float32[1]
# |   for k in range(N):
# |     centred.sum[i] = sum(..., A)
# |   for j in range(N):
# |     centred[i, j] = f(A, centred.sum)

# That stage is listed in `reductions`, and takes directives like any other.
(total,) = s[centred].reductions
total.vectorize(k)
s[centred].vectorize("j")
s[centred].parallel("i")
assert tv.build(s, [A])([[1, 2, 6], [4, 4, 4]]).tolist() == [[-2, -1, 3], [0, 0, 0]]
