"""Everyday operations on 1080p images of bytes, grey and interleaved RGB, beside OpenCV."""

import functools
from collections.abc import Callable

import cv2
import numpy as np
import skimage.data

import tvmfront as tv

from ..workload import Workload, aligned, copy_of, within

EDGE = cv2.BORDER_REPLICATE


def photograph(rows: int = 1080, columns: int = 1920, grey: bool = False, seed: int = 0):
    """NASA's, of Eileen Collins, enlarged and given a sensor's noise."""
    photo = cv2.resize(skimage.data.astronaut(), (columns, rows), interpolation=cv2.INTER_CUBIC)
    noise = np.random.default_rng(seed).integers(-4, 5, photo.shape, np.int16)
    photo = np.clip(photo + noise, 0, 255).astype(np.uint8)
    return copy_of(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY) if grey else photo)


def padded(image, radius, mode="edge"):
    return np.pad(image, [(radius, radius)] * 2 + [(0, 0)] * (image.ndim - 2), mode=mode)


def to_bytes(values):
    return np.clip(np.round(values), 0, 255).astype(np.uint8)


def swapped(image):
    return image[..., ::-1]


def median(image):
    """Of three sorted columns: the middle one of the largest low, middle middle and least high."""

    def middle(a, b, c):
        return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))

    def across(x):
        return x[:, :-2], x[:, 1:-1], x[:, 2:]

    p = padded(image, 1)
    column = p[:-2], p[1:-1], p[2:]
    low, high = (functools.reduce(f, column) for f in (np.minimum, np.maximum))
    return middle(
        functools.reduce(np.maximum, across(low)),
        middle(*across(middle(*column))),
        functools.reduce(np.minimum, across(high)),
    )


def dilated(image):
    (h, w), p = image.shape[:2], padded(image, 3)
    tall = functools.reduce(np.maximum, (p[n : n + h] for n in range(7)))
    return functools.reduce(np.maximum, (tall[:, n : n + w] for n in range(7)))


def warped(image, matrix):
    """`matrix` takes a pixel of the result to its place in the image, outside which is black."""
    source = tv.extend(image, "constant")

    def pixel(y, x, *channel):
        u = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2]
        v = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]
        left, top = np.floor(u), np.floor(v)
        i, j, a, b = top.astype("int32"), left.astype("int32"), u - left, v - top
        upper = source[i, j, *channel] * (1 - a) + source[i, j + 1, *channel] * a
        lower = source[i + 1, j, *channel] * (1 - a) + source[i + 1, j + 1, *channel] * a
        return to_bytes(upper * (1 - b) + lower * b)

    return tv.compute(image.shape, pixel)


def resized(image, rows=720, columns=1280):
    def taps(old, new):
        place = np.clip((tv.arange(new, "float32") + 0.5) * (old / new) - 0.5, 0, old - 1)
        first = place.astype(np.int32)
        return first, np.minimum(first + 1, old - 1), place - np.floor(place)

    top, bottom, b = taps(image.shape[0], rows)
    left, right, a = taps(image.shape[1], columns)
    a, b = (a[:, None], b[:, None, None]) if image.ndim == 3 else (a, b[:, None])
    lines = image[top] * (1 - b) + image[bottom] * b
    return to_bytes(lines[:, left] * (1 - a) + lines[:, right] * a)


def integral(image):
    sums = np.cumsum(np.cumsum(image, axis=0, dtype=np.int32), axis=1, dtype=np.int32)
    return np.pad(sums, [(1, 0)] * 2 + [(0, 0)] * (image.ndim - 2))


def looked_up(image, table):
    return table[image]


def box_blurred(image):
    (h, w), p = image.shape[:2], padded(image, 7).astype(np.int32)
    tall = sum(p[n : n + h] for n in range(15))
    return ((sum(tall[:, n : n + w] for n in range(15)) + 112) // 225).astype(np.uint8)


def greyed(image):
    return to_bytes(image @ np.float32([0.299, 0.587, 0.114]))


def binomial_sums(image):
    (h, w), p = image.shape, padded(image, 2, "reflect").astype(np.int32)
    weights = list(enumerate([1, 4, 6, 4, 1]))
    tall = sum(weight * p[n : n + h] for n, weight in weights)
    return sum(weight * tall[:, n : n + w] for n, weight in weights)


def smoothed(image):
    return ((binomial_sums(image) + 128) >> 8).astype(np.uint8)


def halved(image):
    return smoothed(image)[::2, ::2]


def edges(image):
    p = padded(image, 1).astype(np.int16)
    tall, wide = p[:-2] + 2 * p[1:-1] + p[2:], p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]
    strength = np.abs(tall[:, 2:] - tall[:, :-2]) + np.abs(wide[2:] - wide[:-2])
    return np.minimum(strength, 255).astype(np.uint8)


def moved(frame, last):
    return np.where(np.abs(frame.astype(np.int16) - last) > 3, 255, 0).astype(np.uint8)


def turned(image):
    return image[::-1].T


def beside_opencv(
    ours: Callable,
    theirs: Callable,
    grey: bool = False,
    more: Callable[[], np.ndarray] | None = None,
    steps: int = 0,
) -> Callable[[], Workload]:
    """`theirs` takes the arrays, then its output. The results may be `steps` apart."""

    def make() -> Workload:
        arrays = [photograph(grey=grey), *([more()] if more else [])]

        def peers() -> dict[str, Callable]:
            out = copy_of(theirs(*arrays, None))
            return {"OpenCV": lambda: theirs(*arrays, out)}

        return Workload(ours, (), arrays, peers, check=functools.partial(within, steps))

    return make


def rotation() -> np.ndarray:
    return cv2.getRotationMatrix2D((960, 540), 10, 0.9).astype(np.float32)


def gamma_table() -> np.ndarray:
    return to_bytes(255 * np.linspace(0, 1, 256) ** (1 / 2.2))


def opencv_warp(image, matrix, out):
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, image.shape[1::-1], out, flags)


@functools.cache
def scratch(shape: tuple[int, ...], dtype: str, count: int) -> list[np.ndarray]:
    return [aligned(shape, dtype) for _ in range(count)]


def opencv_edges(image, out):
    dx, dy = cv2.spatialGradient(image, *scratch(image.shape, "int16", 2), 3, EDGE)
    a, b = scratch(image.shape, "uint8", 2)
    return cv2.add(cv2.convertScaleAbs(dx, a), cv2.convertScaleAbs(dy, b), out)


def opencv_moved(frame, last, out):
    out = cv2.absdiff(frame, last, out)
    return cv2.threshold(out, 3, 255, cv2.THRESH_BINARY, out)[1]


SQUARE = np.ones((7, 7), np.uint8)
dilation = functools.partial(beside_opencv, dilated, lambda x, out: cv2.dilate(x, SQUARE, out))
warp = functools.partial(beside_opencv, warped, opencv_warp, more=rotation, steps=1)
resize = functools.partial(
    beside_opencv, resized, lambda x, out: cv2.resize(x, (1280, 720), out), steps=1
)
integration = functools.partial(beside_opencv, integral, cv2.integral)

RGB = {
    "swap channels": beside_opencv(swapped, lambda x, out: cv2.cvtColor(x, cv2.COLOR_RGB2BGR, out)),
    "3x3 median": beside_opencv(median, lambda x, out: cv2.medianBlur(x, 3, out)),
    "7x7 dilate": dilation(),
    "affine warp": warp(),
    "bilinear resize to 720p": resize(),
    "integral image": integration(),
    "lookup table": beside_opencv(looked_up, cv2.LUT, more=gamma_table),
    "15x15 box blur": beside_opencv(
        box_blurred, lambda x, out: cv2.blur(x, (15, 15), out, borderType=EDGE), steps=1
    ),
    "to grey": beside_opencv(
        greyed, lambda x, out: cv2.cvtColor(x, cv2.COLOR_RGB2GRAY, out), steps=1
    ),
}
GREY = {
    "affine warp": warp(grey=True),
    "bilinear resize to 720p": resize(grey=True),
    "7x7 dilate": dilation(grey=True),
    "integral image": integration(grey=True),
    "5x5 Gaussian blur": beside_opencv(
        smoothed, lambda x, out: cv2.GaussianBlur(x, (5, 5), 0, out), grey=True
    ),
    "Sobel edges": beside_opencv(edges, opencv_edges, grey=True),
    "motion mask": beside_opencv(
        moved, opencv_moved, grey=True, more=lambda: photograph(grey=True, seed=1)
    ),
    "next pyramid level": beside_opencv(halved, cv2.pyrDown, grey=True),
    "quarter turn": beside_opencv(
        turned, lambda x, out: cv2.rotate(x, cv2.ROTATE_90_CLOCKWISE, out), grey=True
    ),
}
