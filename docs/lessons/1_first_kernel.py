"""Lesson 1: define, schedule, build and call.

NumPy decides both what to compute and how. Here you say those separately. A definition gives the
value of each element, and a schedule gives the loops that compute them. tvmfront compiles the two
into a kernel, which you call like a function.

Run this lesson with `python docs/lessons/1_first_kernel.py`. Comments that start with a bar show
what it prints. In them, `...` stands for a part that is left out or that depends on the machine.
"""

import numpy as np

import tvmfront as tv

# First describe the inputs. A placeholder stands for an array that you will pass later, and a
# scalar for a number. M and N are sizes: lengths that are known only at the call, so that one
# kernel serves every shape.
M, N = tv.sizes("M N")
image = tv.placeholder((M, N), "float32", name="image")
gain = tv.scalar("gain", "float32")

# tv.compute defines a tensor, which is an array with no values yet, by a formula for the element at
# (y, x). The formula runs only once, on stand-ins for the indices. Since those have no values,
# write tv.minimum and tv.where in place of Python's `min` and `if`.
bright = tv.compute((M, N), lambda y, x: tv.minimum(image[y, x] * gain, 1), name="bright")

# A new schedule has one plain loop for each index. When it is printed, f(image) stands for the
# formula, and shows which tensors that reads.
s = tv.Schedule(bright)
print(s)
# | for y in range(M):
# |   for x in range(N):
# |     bright[y, x] = f(image)

# tv.build compiles the schedule. The list gives the order of the kernel's arguments. At each call,
# the kernel finds M and N from the shape of the image.
brighten = tv.build(s, [image, gain], name="brighten")
pixels = np.float32([[0.125, 0.25, 0.75]])
print(brighten(pixels, 2))
# | [[0.25 0.5  1.  ]]

# A kernel makes a new array for its output, unless you pass one.
result = np.empty_like(pixels)
brighten(pixels, 2, out=result)

# tv.evaluate runs the definition slowly in NumPy, with no compiler. It gives the answer that every
# schedule must give.
assert np.array_equal(result, tv.evaluate(bright, [image, gain])(pixels, 2))

# Each call checks its arguments, and any read that might fall outside its array.
try:
    brighten(np.ones((2, 3)), 2)
except tv.CallError as error:
    print(error)
# | brighten: image must be float32, but it is float64; convert it with .astype("float32")
