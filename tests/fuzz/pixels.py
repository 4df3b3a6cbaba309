"""Random programs on images with channels, whose rows hold several vectors of extreme values."""

import random

import numpy as np
from support import assert_gives

import tvmfront as tv
from tvmfront.base import dtypes

from .cases import Case
from .programs import MODES, Program

WIDTHS = (1, 2, 15, 33, 64, 65, 67, 131, 200)
PIXELS = ("uint8",) * 5 + ("int8", "int16", "uint16", "int32", "int64", "bool")
WIDE = ("int32",) * 4 + ("int64", "int64", "uint32", "uint64", "int16", "uint16")


def random_program(rng):
    H, W = tv.sizes("H W")
    dtype, wide = rng.choice(PIXELS), rng.choice(WIDE)
    given, made = rng.choice((1, 2, 3, 3, 4)), rng.choice((1, 2, 3, 3, 4))
    made = given if rng.random() < 0.5 else made
    image = tv.placeholder((H, W, given), dtype, name="image")
    table = tv.placeholder(
        (rng.choice((16, 100, 256, 256, 300)),), rng.choice(PIXELS), name="table"
    )
    extended = tv.extend(image, rng.choice(MODES), 1)

    def pixel(y, x, c):
        usual = c if made <= given else c % given
        channel = rng.choice((usual,) * 4 + (given - 1 - usual, rng.randrange(given)))
        column = rng.choice((x,) * 5 + (x - 1, x + 1, x + 2, W - 1 - x, x // 2))
        return extended[y + rng.choice((0, 0, 0, 1)), column, channel].astype(wide)

    def neighbours(y, x, c):
        shifts = rng.choice(((0,), (0, 1), (0, 1, 2, 3), (0, 5)))
        return sum(extended[y, x + n, c % given].astype(wide) * (n + 2) for n in shifts)

    def number(depth, *at):
        if not depth:
            return pixel(*at)
        a, b = (number(rng.choice((0, depth - 1, depth - 1)), *at) for _ in range(2))
        k, shift = rng.choice((2, 3, 7, 9, 77, 128, 255, 256, 257, 5000)), rng.randrange(18)
        forms = (
            lambda: a + b,
            lambda: a - b,
            lambda: a * b,
            lambda: a * k + b,
            lambda: k - a,
            lambda: a // k,
            lambda: a % k,
            lambda: a // b,
            lambda: a >> shift,
            lambda: a << shift,
            lambda: rng.choice((a & b, a | b, a ^ b, ~a, -a, a & k)),
            lambda: abs(a - b),
            lambda: rng.choice((tv.minimum, tv.maximum))(a, b),
            lambda: tv.clip(a, 0, k),
            lambda: tv.where(rng.choice((a < b, a == b, a >= k)), a, b + at[2]),
            lambda: a.astype(rng.choice(PIXELS)),
            lambda: table[tv.clip(a, 0, table.shape[0] - 1)],
            lambda: extended[a % 3, at[1] + b % 5, 0],
            lambda: neighbours(rng.choice((at[0], a % 4)), rng.choice((a, b % 300 - 9)), at[2]),
            lambda: neighbours(at[0], (at[1] * rng.choice((0.4, 1.5, -1, 3))).astype(wide), at[2]),
            lambda: neighbours(at[0], at[1] * k // rng.choice((3, 100, W)), at[2]),
        )
        return rng.choice(forms)().astype(wide)

    result = rng.choice((dtype, dtype, wide, "float32"))
    out = tv.compute((H, W, made), lambda *at: number(rng.randrange(4), *at).astype(result))
    return Program([out], [image, table], [H, W])


def extreme_values(shape, dtype, numbers):
    low, high = (0, 1) if dtype == "bool" else dtypes.integer_range(dtype)
    ends = numbers.choice([low, high], shape)
    anywhere = numbers.integers(low, high, shape, endpoint=True)
    return np.where(numbers.random(shape) < 0.5, ends, anywhere).astype(dtype)


class PixelCase(Case):
    def __init__(self, seed, device="cpu"):
        program = random_program(random.Random(seed))
        super().__init__(seed, device, "automatic" if seed % 4 else "directives", program)

    def check(self, schedule=None):
        (image, table), numbers = self.program.inputs, np.random.default_rng(self.seed)
        kernel = tv.build(schedule or self.schedule, [image, table], self.target)
        reference = tv.evaluate(self.program.outputs, [image, table])
        for n, width in enumerate(numbers.choice(WIDTHS, 4, replace=False)):
            shapes = (3, width, image.shape[2]), table.shape
            arrays = [
                extreme_values(shape, tensor.dtype, numbers)
                for shape, tensor in zip(shapes, (image, table), strict=True)
            ]
            assert_gives(kernel, arrays, reference(*arrays), at_end=n % 2 == 0)
