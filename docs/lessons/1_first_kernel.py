"""Lesson 1: define, schedule, build and call.

Run a lesson with `python docs/lessons/1_first_kernel.py`. Comments that start with a bar show what
it prints, where `...` stands for a part that is left out or that depends on the machine.
"""

import numpy as np

import tvmfront as tv

# A size is known only at the call, so one kernel serves every shape.
M, N = tv.sizes("M N")
image = tv.placeholder((M, N), "float32", name="image")
gain = tv.scalar("gain", "float32")

# A definition says what each element is, and nothing about the order of the work. The function
# runs once, on symbolic indices, so Python's `min` and `if` become tv.minimum and tv.where.
bright = tv.compute((M, N), lambda y, x: tv.minimum(image[y, x] * gain, 1), name="bright")

# A schedule says how to run it. A new one has a serial loop for each index.
s = tv.Schedule(bright)
print(s)
# | for y in range(M):
# |   for x in range(N):
# |     bright[y, x] = f(image)

# Building compiles it. The list gives the order of the arguments, whose shapes give the sizes.
brighten = tv.build(s, [image, gain], name="brighten")
pixels = np.float32([[0.125, 0.25, 0.75]])
print(brighten(pixels, 2))
# | [[0.25 0.5  1.  ]]

# A kernel allocates its output, unless you pass one.
result = np.empty_like(pixels)
brighten(pixels, 2, out=result)

# tv.evaluate runs the definition slowly in NumPy, with no compiler. It is the answer that every
# schedule must give.
assert np.array_equal(result, tv.evaluate(bright, [image, gain])(pixels, 2))

# Arguments are checked at each call, and so is any read that might leave its array.
try:
    brighten(np.ones((2, 3)), 2)
except tv.CallError as error:
    print(error)
# | brighten: image must be float32, but it is float64; convert it with .astype("float32")
