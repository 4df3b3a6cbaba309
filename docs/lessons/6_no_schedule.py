"""Lesson 6: write NumPy, and let tvmfront choose the schedule and take the gradient.

Most programs need neither formulas for elements nor a schedule written by hand. NumPy's operations
write the formulas for you, and the automatic scheduler gives the directives.
"""

import numpy as np

import tvmfront as tv


# Each operation on whole tensors is a tv.compute that is written for you, so you can mix the two.
def normalized(x):
    return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-6)


X = tv.placeholder(tv.sizes("M N"), name="X")
Y = normalized(X)
print(len(tv.Schedule(Y).stages), "stages")
# | 6 stages

# This is the automatic schedule, which tv.build(Y, [X]) would use. It inlines the cheap stages, and
# finishes each row while that is in the cache. It is an ordinary schedule, so you can go on
# changing it.
s = tv.schedules.default(Y)
print(s)
# | for i0 in parallel(M):
# |   allocate sum: float32[1, 1]
# |   ...
# |       sum[i0, 0] = sum(..., X)
# |   allocate sqrt: float32[1, 1]
# |   sqrt[i0, 0] = f(sum)
# |   ...
# |       divide[i0, ...] = f(X, sqrt)

# tv.jit does all these steps at the first call. It makes placeholders like the arguments, calls the
# function on them, schedules the result and builds it. Another shape needs no new kernel.
fast = tv.jit(normalized)
rng = np.random.default_rng(0)
for shape in (4, 100), (33, 7):
    x = rng.random(shape, np.float32)
    assert np.allclose(fast(x), normalized(x))
assert len(fast.kernels) == 1


# tv.grad(loss) gives the gradient of `loss` with respect to its first argument. A gradient is just
# one more tensor, so this whole step of gradient descent is one kernel.
def loss(weights, x, y):
    return ((x @ weights - y) ** 2).mean()


@tv.jit
def step(weights, x, y):
    return weights - 0.5 * tv.grad(loss)(weights, x, y)


x = rng.standard_normal((200, 3), np.float32)
y, weights = x @ np.float32([1, -2, 3]), np.zeros(3, np.float32)
for _ in range(20):
    weights = step(weights, x, y)
print(weights.round(2))
# | [ 1. -2.  3.]
