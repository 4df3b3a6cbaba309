"""Short programs of many kinds, on which the cost model is compared with measurements."""

from collections.abc import Callable

import numpy as np

import tvmfront as tv

# Each function, with the shapes of its float32 arguments.
SKETCHES: dict[str, tuple[Callable, tuple[tuple[int, ...], ...]]] = {}


def on(*shapes: tuple[int, ...]) -> Callable[[Callable], Callable]:
    def register(function: Callable) -> Callable:
        SKETCHES[function.__name__.replace("_", " ")] = function, shapes
        return function

    return register


def taps(x, axis, weights):
    def part(n):
        return x[(slice(None),) * axis + (slice(n, n + 1 - len(weights) or None),)]

    return sum(weight * part(n) for n, weight in enumerate(weights))


def blurred(x, first=0):
    weights = [1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16]
    return taps(taps(x, first, weights), first + 1, weights)


@on((1200, 1600, 3))
def interleaved_blur(x):
    return blurred(x)


@on((2000, 3000))
def four_Jacobi_steps(x):
    for _ in range(4):
        x = (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) * 0.25
    return x


@on((160, 180, 200))
def two_steps_of_heat_in_3D(x):
    for _ in range(2):
        around = x[:-2, 1:-1, 1:-1] + x[2:, 1:-1, 1:-1] + x[1:-1, :-2, 1:-1] + x[1:-1, 2:, 1:-1]
        x = 0.4 * x[1:-1, 1:-1, 1:-1] + 0.1 * (around + x[1:-1, 1:-1, :-2] + x[1:-1, 1:-1, 2:])
    return x


@on((1500, 2000))
def thin_edges(x):
    x = blurred(x)
    dx, dy = x[1:-1, 2:] - x[1:-1, :-2], x[2:, 1:-1] - x[:-2, 1:-1]
    size = np.sqrt(dx * dx + dy * dy)
    sideways = (abs(dx) > abs(dy))[1:-1, 1:-1]
    rival = np.where(
        sideways,
        np.maximum(size[1:-1, 2:], size[1:-1, :-2]),
        np.maximum(size[2:, 1:-1], size[:-2, 1:-1]),
    )
    return np.where(size[1:-1, 1:-1] > rival, size[1:-1, 1:-1], 0)


@on((3, 1400, 2000))
def band_of_a_pyramid(x):
    small = tv.extend(blurred(x, 1)[:, ::2, ::2], "edge")
    return tv.compute(
        x.shape,
        lambda c, i, j: (
            x[c, i, j] - (small[c, i // 2, j // 2] + small[c, (i + 1) // 2, (j + 1) // 2]) / 2
        ),
    )


@on((1500, 2000), (1500, 2000))
def guided_filter(guide, x):
    def mean(y):
        return blurred(np.pad(y, 2, mode="edge"))

    g, m = mean(guide), mean(x)
    slope = (mean(guide * x) - g * m) / (mean(guide * guide) - g * g + 0.1)
    return mean(slope) * guide + mean(m - slope * g)


@on((600, 800), (600, 800))
def stereo_matching(left, right):
    shifted = tv.extend(right, "edge")
    gaps = tv.compute((24, *left.shape), lambda d, i, j: abs(left[i, j] - shifted[i, j - d]))
    return taps(taps(gaps, 1, [1] * 7), 2, [1] * 7).argmin(0)


@on((1080, 1920, 3), (3, 3))
def colour_matrix(x, matrix):
    return np.sqrt(np.maximum(x @ matrix, 0))


@on((16, 32, 100, 100))
def group_norm(x):
    centred = x - x.mean((2, 3), keepdims=True)
    return centred / np.sqrt((centred * centred).mean((2, 3), keepdims=True) + 1e-5)


@on((32, 64, 56, 56))
def batch_norm(x):
    centred = x - x.mean((0, 2, 3), keepdims=True)
    return centred / np.sqrt((centred * centred).mean((0, 2, 3), keepdims=True) + 1e-5)


@on((4, 21, 250, 250))
def softmax_over_planes(x):
    return tv.softmax(x, 1)


@on((300_000, 10))
def softmax_of_short_rows(x):
    return tv.softmax(x, 1)


@on((4, 48, 130, 130), (48, 3, 3))
def depthwise_convolution_and_pooling(x, w):
    i, j = tv.reduce_axis(3), tv.reduce_axis(3)
    n, c, height, width = x.shape
    y = tv.compute(
        (n, c, height - 2, width - 2),
        lambda n, c, a, b: tv.sum(x[n, c, a + i, b + j] * w[c, i, j], [i, j]),
    )
    return tv.max_pool2d(np.maximum(y, 0), 2)


@on((3000, 3), (2000, 3))
def nearest_points(a, b):
    return ((a[:, None] - b) ** 2).sum(-1).min(1)


@on((1500, 24), (1200, 24), (1200,))
def kernel_regression(a, b, y):
    weights = np.exp(-((a[:, None] - b) ** 2).sum(-1) / 24)
    return weights @ y / weights.sum(1)


@on((1_000_000, 3))
def unit_vectors(x):
    return x / np.sqrt((x * x).sum(1, keepdims=True))


@on((200_000, 4, 4), (200_000, 4))
def tiny_matrices_times_vectors(a, x):
    return (a * x[:, None]).sum(-1)


@on((20_000, 32), (32, 64), (64, 16))
def narrow_network(x, a, b):
    return tv.softmax(np.tanh(x @ a) @ b, 1)


@on((8, 400, 48), (8, 400, 48), (8, 400, 48))
def attention(q, k, v):
    return tv.softmax(q @ k.transpose(0, 2, 1) / 7, -1) @ v


@on((4000, 600))
def standardized_columns(x):
    return (x - x.mean(0)) / x.std(0)


@on((6_000_000,))
def filtered_and_decimated(x):
    return taps(np.tanh(taps(x, 0, [0.1, 0.2, 0.4, 0.2, 0.1])), 0, [1 / 9] * 9)[::2]


@on((1500, 1500), (1500, 1500))
def symmetric_part(a, b):
    c = np.exp(a) * b
    return c + c.T
