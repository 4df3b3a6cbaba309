"""Lesson 3: choose where each stage of a pipeline is computed, and where it is stored.

A pipeline is a program in which one stage reads another. If you store all of the intermediate
result, you spend memory traffic. If you compute it wherever it is needed, you repeat work. This
lesson tries both, and then two schedules that lie between them.
"""

import numpy as np

import tvmfront as tv

H, W = tv.sizes("H W")
image = tv.placeholder((H, W), "uint16", name="image")

# This adds up the 3x3 box around each pixel, in two stages: first across, then down. tv.extend
# makes the image readable past its edges, by repeating the nearest pixel.
edged = tv.extend(image, "edge")
row = tv.compute((H + 2, W), lambda y, x: sum(edged[y - 1, x + d] for d in (-1, 0, 1)), name="row")
box = tv.compute((H, W), lambda y, x: row[y, x] + row[y + 1, x] + row[y + 2, x], name="box")

pixels = np.random.default_rng(0).integers(0, 256, (75, 101), np.uint16)
padded = np.pad(pixels, 1, "edge")
expected = sum(padded[y : y + 75, x : x + 101] for y in range(3) for x in range(3))


def show_and_check(s):
    print(s)
    assert np.array_equal(tv.build(s, [image])(pixels), expected)


# Every stage starts "at root", outside all other loops. So all of `row` is written before any is
# read, as it would be in NumPy. No work is repeated, but a large image has left the cache by then.
s = tv.Schedule(box)
show_and_check(s)
# | allocate row: uint16[H + 2, W]
# | for y in range(H + 2):
# |   for x in range(W):
# |     row[y, x] = f(image)
# | for y in range(H):
# |   for x in range(W):
# |     box[y, x] = f(row)

# Inlining puts the formula of `row` into that of `box`. Now `row` takes no memory, but each of its
# elements is computed three times.
s[row].compute_inline()
show_and_check(s)
# | for y in range(H):
# |   for x in range(W):
# |     box[y, x] = f(image)

# compute_at puts one stage inside a loop of another. Here the output is cut into bands of 32 lines,
# and each band computes the 34 lines of `row` that it reads. Little is repeated, and little is
# stored. The bands do not depend on each other, so they can run in parallel.
band, line = s[box].split("y", 32)
s[box].parallel(band)
s[row].compute_at(box, band)
show_and_check(s)
# | for y.outer in parallel((H + 31) // 32):
# |   allocate row: uint16[34, W]
# |   for y in range(min(H + 1, y.outer * 32 + 33) - y.outer * 32 + 1):
# |     for x in range(W):
# |       row[y.outer * 32 + y, x] = f(image)
# |   for y.inner in range(min(32, H - y.outer * 32)):
# |     for x in range(W):
# |       box[y.outer * 32 + y.inner, x] = f(row)

# store_at lets a stage's memory outlive the loop in which it is computed. Here `row` is computed
# for each line, but stored for the whole band. The first step computes three lines, and each later
# step only one more. This is called a sliding window. Its memory is a ring of four lines, in which
# the newest overwrites the oldest.
s[row].compute_at(box, line)
s[row].store_at(box, band)
show_and_check(s)
# | for y.outer in parallel((H + 31) // 32):
# |   allocate row: uint16[4, W]  # a ring along dimension 0
# |   for y.inner in range(min(32, H - y.outer * 32)):
# |     first_new = where(y.inner - 1 >= 0, y.outer * 32 + y.inner + 2, y.outer * 32 + y.inner)
# |     for y in range(y.outer * 32 + y.inner - first_new + 3):
# |       for x in range(W):
# |         row[first_new + y, x] = f(image)
# |     for x in range(W):
# |       box[y.outer * 32 + y.inner, x] = f(row)

# To finish, vectorize both stages. A long loop needs no split: it becomes a loop over vectors.
s[row].vectorize("x")
s[box].vectorize("x")
assert np.array_equal(tv.build(s, [image])(pixels), expected)
