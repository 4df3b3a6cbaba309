"""The settings of Halide's applications, which both compilers get as constants."""

import math

# Non-local means: from the squared distance between two 7x7 patches to the log of their weight.
FALLOFF = -1 / (0.12 * 7) ** 2
# The IIR blur: what each pixel keeps of the one before it.
DECAY = 0.9
# The unsharp mask's seven taps, for a deviation of 1.5.
GAUSSIAN = [math.exp(-n * n / 4.5) / math.sqrt(4.5 * math.pi) for n in range(-3, 4)]
# The bilateral grid: pixels along a cell, and cells from black to white.
CELL, BINS = 8, 10
# The local Laplacian: levels of a pyramid, shades that each get a pyramid, and the boost of detail.
LEVELS, SHADES, ALPHA = 8, 8, 1 / 7
