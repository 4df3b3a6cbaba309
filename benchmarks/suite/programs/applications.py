"""The applications that come with Halide, on a photograph 1536 wide and 2560 high, in planes."""

import functools
from collections.abc import Callable

import numpy as np

import tvmfront as tv

from ..workload import Workload, close, copy_of
from . import in_halide
from .constants import ALPHA, BINS, CELL, DECAY, FALLOFF, GAUSSIAN, LEVELS, SHADES
from .pictures import photograph

H, W = tv.sizes("H W")


def luma(image):
    return 0.299 * image[0] + 0.587 * image[1] + 0.114 * image[2]


def lerp(a, b, share):
    return a + (b - a) * share


def equalized(image):
    image = image.astype(np.float32)
    grey = luma(image)
    red, blue = (image[0] - grey) * 0.713, (image[2] - grey) * 0.564
    bins = np.clip(grey, 0, 255).astype(np.uint8)
    y, x = (tv.reduce_axis(n) for n in bins.shape)
    counts = tv.scatter((256,), bins[y, x], 1, axis=[y, x])
    even = np.clip(np.cumsum(counts).astype(np.float32) * (255 / bins.size), 0, 255)[bins]
    planes = even + 1.4 * red, even - 0.343 * blue - 0.711 * red, even + 1.765 * blue
    return np.clip(np.stack(planes), 0, 255).astype(np.uint8)


def non_local_means(image):
    """Each pixel is a mean of the 7x7 around it, weighted by how alike their 7x7 patches are."""
    p = np.pad(image, ((0, 0), (6, 6), (6, 6)), mode="edge")
    c, k, i, j = tv.reduce_axis(3), tv.reduce_axis(7), tv.reduce_axis(7), tv.reduce_axis(7)
    gaps = tv.compute(
        (7, 7, H + 6, W + 6),
        lambda a, b, y, x: tv.sum((p[c, y + 3, x + 3] - p[c, y + a, x + b]) ** 2, axis=c),
    )
    tall = tv.compute((7, 7, H, W + 6), lambda a, b, y, x: tv.sum(gaps[a, b, y + k, x], axis=k))
    patches = tv.compute((7, 7, H, W), lambda a, b, y, x: tv.sum(tall[a, b, y, x + k], axis=k))
    weights = np.exp(patches * FALLOFF)
    sums = tv.compute(
        image.shape,
        lambda c, y, x: tv.sum(weights[i, j, y, x] * p[c, y + i + 3, x + j + 3], axis=[i, j]),
    )
    return np.clip(sums / weights.sum(axis=(0, 1)), 0, 1)


def iir_blurred(image):
    def downward(x):
        return tv.scan(
            x.shape,
            init=lambda c, j: x[c, 0, j],
            step=lambda last, c, i, j: DECAY * last[c, i - 1, j] + (1 - DECAY) * x[c, i, j],
            axis=1,
        )

    def down_and_up(x):
        return downward(downward(x)[:, ::-1])[:, ::-1]

    return down_and_up(down_and_up(image).mT).mT


def harris(image):
    """Without the two pixels at each edge."""

    def window(x):
        tall = x[:-2] + x[1:-1] + x[2:]
        return tall[:, :-2] + tall[:, 1:-1] + tall[:, 2:]

    grey = luma(image)
    across, down = grey[:, 2:] - grey[:, :-2], grey[2:] - grey[:-2]
    dx = (across[:-2] + 2 * across[1:-1] + across[2:]) * (1 / 12)
    dy = (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) * (1 / 12)
    xx, xy, yy = window(dx * dx), window(dx * dy), window(dy * dy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def unsharp(image):
    grey = luma(image)
    (h, w), p = grey.shape, np.pad(grey, 3, mode="edge")
    tall = sum(weight * p[n : n + h] for n, weight in enumerate(GAUSSIAN))
    blurred = sum(weight * tall[:, n : n + w] for n, weight in enumerate(GAUSSIAN))
    return (2 * grey - blurred) / grey * image


def bilateral_grid(image):
    """Each grid starts two cells early along every axis, which its blur then takes away."""
    image = np.clip(image, 0, 1)
    rows, columns = ((n - 1) // CELL + 6 for n in image.shape)
    i, j = tv.reduce_axis(rows * CELL), tv.reduce_axis(columns * CELL)
    value = tv.extend(image, "edge")[i - CELL * 5 // 2, j - CELL * 5 // 2]
    cell = i // CELL, j // CELL, (value * BINS + 0.5).astype("int32") + 2

    def blurred(grid):
        for axis in 2, 1, 0:
            g = np.moveaxis(grid, axis, 0)
            grid = np.moveaxis(g[:-4] + 4 * g[1:-3] + 6 * g[2:-2] + 4 * g[3:-1] + g[4:], 0, axis)
        return grid

    def sliced(grid, y, x):
        depth = image[y, x] * BINS
        z = depth.astype("int32")

        def across(row, z):
            return lerp(grid[row, x // CELL, z], grid[row, x // CELL + 1, z], x % CELL / CELL)

        def down(z):
            return lerp(across(y // CELL, z), across(y // CELL + 1, z), y % CELL / CELL)

        return lerp(down(z), down(z + 1), depth - np.trunc(depth))

    sums, counts = (
        blurred(tv.scatter((rows, columns, BINS + 6), cell, each, axis=[i, j]))
        for each in (value, np.float32(1))
    )
    return tv.compute(image.shape, lambda y, x: sliced(sums, y, x) / sliced(counts, y, x))


def along(axis, length, image, element):
    """`element(read, n)` at each index along one axis, where `read` repeats the image's edges."""
    source, shape = tv.extend(image, "edge"), list(image.shape)
    shape[axis] = length
    return tv.compute(
        shape, lambda *at: element(lambda n: source[*at[:axis], n, *at[axis + 1 :]], at[axis])
    )


def downsampled(image):
    def element(read, n):
        return (read(2 * n - 1) + 3 * (read(2 * n) + read(2 * n + 1)) + read(2 * n + 2)) / 8

    for axis in image.ndim - 2, image.ndim - 1:
        image = along(axis, (image.shape[axis] + 1) // 2, image, element)
    return image


def upsampled(image, like):
    def element(read, n):
        return lerp(read((n + 1) // 2), read((n - 1) // 2), (n % 2 * 2 + 1) / 4)

    for axis in image.ndim - 1, image.ndim - 2:
        image = along(axis, like.shape[axis], image, element)
    return image


def local_laplacian(image):
    def pyramid(base):
        levels = [base]
        while len(levels) < LEVELS:
            levels.append(downsampled(levels[-1]))
        return levels

    def blended(details, guide):
        def pixel(y, x):
            shade = guide[y, x] * (SHADES - 1)
            k = np.clip(shade.astype("int32"), 0, SHADES - 2)
            return lerp(details[k, y, x], details[k + 1, y, x], shade - k.astype("float32"))

        return tv.compute(guide.shape, pixel)

    image, top = image.astype(np.float32), 256 * (SHADES - 1)
    grey = luma(image / 65535)
    gaps = (tv.arange(2 * top + 1, "float32") - top) / 256
    boost = ALPHA * gaps * np.exp(-gaps * gaps / 2)
    steps = np.clip((grey * top).astype(np.int32), 0, top)
    copies = pyramid(
        tv.compute((SHADES, H, W), lambda k, y, x: grey[y, x] + boost[steps[y, x] - 256 * k + top])
    )
    guides = pyramid(grey)
    result = blended(copies[-1], guides[-1])
    for n in reversed(range(LEVELS - 1)):
        details = copies[n] - upsampled(copies[n + 1], copies[n])
        result = upsampled(result, guides[n]) + blended(details, guides[n])
    return np.clip(image * (result + 0.01) / (grey + 0.01), 0, 65535).astype(np.uint16)


def nearly_all(steps: int, got: np.ndarray, wanted: np.ndarray) -> None:
    """Rounding may put a few pixels in the next bin of a table."""
    share = np.mean(np.abs(got.astype(np.int32) - wanted) > steps)
    assert share < 0.002, f"{share:.2%} of the values are more than {steps} apart"


def away_from_edges(got: np.ndarray, wanted: np.ndarray) -> None:
    """Halide's authors repeat the edges of the input alone, and we those of each level."""
    inner = np.s_[:, 320:-320, 320:-320]
    nearly_all(2, got[inner], wanted[inner])


def application(
    ours: Callable,
    *theirs: Callable,
    dtype: str = "float32",
    grey: bool = False,
    jitted: bool = True,
    check: Callable = close,
) -> Callable[[], Workload]:
    def make() -> Workload:
        photo = np.maximum(photograph(2560, 1536, grey), 1)
        white = 1 if dtype == "float32" else np.iinfo(dtype).max
        data = copy_of((photo if grey else photo.transpose(2, 0, 1)) * (white / 255), dtype)
        peers = functools.partial(in_halide.peers, data, *theirs)
        if jitted:
            return Workload(ours, (), [data], peers, check=check)
        image = tv.placeholder((*data.shape[:-2], H, W), dtype)
        typical = {"H": 2560, "W": 1536}
        return Workload(ours(image), [image], [data], peers, check=check, typical=typical)

    return make


WORKLOADS = {
    "histogram equalization": application(
        equalized, in_halide.equalized, dtype="uint8", check=functools.partial(nearly_all, 1)
    ),
    "non-local means": application(non_local_means, in_halide.non_local_means, jitted=False),
    "IIR blur": application(iir_blurred, in_halide.iir_blurred),
    "Harris corners": application(harris, in_halide.harris),
    "unsharp mask": application(unsharp, in_halide.unsharp),
    "bilateral grid": application(
        bilateral_grid, in_halide.bilateral_grid, grey=True, jitted=False
    ),
    "local Laplacian": application(
        local_laplacian,
        in_halide.local_laplacian,
        in_halide.with_edges_at_each_level,
        dtype="uint16",
        jitted=False,
        check=away_from_edges,
    ),
}
