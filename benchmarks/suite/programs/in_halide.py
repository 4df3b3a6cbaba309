"""Halide's applications in Halide, with hand schedules after their authors'.

Each takes the input and its shape, and returns the result and a function that schedules it.
Halide is told every size, which can only help it.
"""

import warnings
from collections.abc import Callable
from pathlib import Path

import halide as hl
import numpy as np

from tvmfront import _native

from ..workload import aligned
from .constants import ALPHA, BINS, CELL, DECAY, FALLOFF, GAUSSIAN, LEVELS, SHADES

warnings.filterwarnings("ignore", "The floating-point value .* float32 by Halide")
TARGET = hl.get_host_target()
LANES = TARGET.natural_vector_size(hl.Float(32))
TYPES = {"float32": hl.Float(32), "uint8": hl.UInt(8), "uint16": hl.UInt(16)}
x, y, z, c, i, j, xo, yo, yi = (hl.Var(name) for name in (*"xyzcij", "xo", "yo", "yi"))


def func(indices, value) -> hl.Func:
    made = hl.Func()
    made[indices] = value
    return made


def luma(image) -> hl.Func:
    red, green, blue = (hl.f32(image[x, y, n]) for n in range(3))
    return func((x, y), 0.299 * red + 0.587 * green + 0.114 * blue)


def equalized(image, shape):
    _, height, width = shape
    grey, column, row, shade = (
        luma(image),
        *(hl.RDom([r]) for r in ((0, width), (0, height), (1, 255))),
    )
    by_row, counts = func((x, y), 0), func(x, 0)
    by_row[hl.i32(hl.clamp(grey[column.x, y], 0, 255)), y] += 1
    counts[x] += by_row[x, row.x]
    below = func(x, counts[0])
    below[shade.x] = below[shade.x - 1] + counts[shade.x]
    rank = hl.f32(below[hl.u8(hl.clamp(grey[x, y], 0, 255))])
    even = hl.clamp(rank * (255 / (height * width)), 0, 255)
    red, blue = ((hl.f32(image[x, y, n]) - grey[x, y]) * k for n, k in ((0, 0.713), (2, 0.564)))
    planes = even + 1.4 * red, even - 0.343 * blue - 0.711 * red, even + 1.765 * blue
    result = func((x, y, c), hl.mux(c, [hl.u8(hl.clamp(each, 0, 255)) for each in planes]))

    def schedule():
        own_grey, rows = grey.clone_in(by_row), by_row.in_()
        rows.compute_root().vectorize(x, LANES).parallel(y, 4)
        own_grey.compute_at(rows, y).vectorize(x, LANES)
        by_row.compute_at(rows, y).vectorize(x, LANES).update().reorder(y, column.x).unroll(y)
        counts.compute_root().vectorize(x, LANES)
        adding = counts.update().reorder(x, row.x).vectorize(x, LANES).unroll(x, 4)
        adding.parallel(x).reorder(row.x, x)
        below.bound(x, 0, 256).compute_root()
        result.reorder(c, x, y).unroll(c).parallel(y, 8).vectorize(x, 2 * LANES)

    return result, schedule


def non_local_means(image, _):
    edge = hl.BoundaryConditions.repeat_edge(image)
    patch, search = hl.RDom([(-3, 7)]), hl.RDom([(-3, 7), (-3, 7)])
    apart = [edge[x, y, n] - edge[x + i, y + j, n] for n in range(3)]
    gaps = func((x, y, i, j), sum(each * each for each in apart))
    tall = func((x, y, i, j), hl.sum(gaps[x, y + patch.x, i, j]))
    patches = func((x, y, i, j), hl.sum(tall[x + patch.x, y, i, j]))
    weight = hl.fast_exp(patches[x, y, search.x, search.y] * FALLOFF)
    # A fourth plane of ones adds up the weights.
    planes = [*(edge[x + search.x, y + search.y, n] for n in range(3)), hl.f32(1)]
    sums = func((x, y, c), hl.f32(0))
    sums[x, y, c] += weight * hl.mux(c, planes)
    result = func((x, y, c), hl.clamp(sums[x, y, c] / sums[x, y, 3], 0, 1))

    def schedule():
        result.reorder(c, x, y).tile(x, y, xo, yo, x, y, 16, 8).parallel(yo).vectorize(x, LANES)
        for each in gaps, tall.reorder(y, x):
            each.compute_at(result, xo).hoist_storage(result, yo).vectorize(x, LANES)
        sums.compute_at(result, x).bound(c, 0, 4).reorder(c, x, y).unroll(c).vectorize(x, LANES)
        sums.update().reorder(c, x, y, search.x, search.y).unroll(c).vectorize(x, LANES)
        patches.compute_at(sums, x).vectorize(x, LANES)

    return result, schedule


def iir_blurred(image, shape):
    passes = []
    for length in shape[1:]:
        blur, steps = func((x, y, c), hl.undef(hl.Float(32))), hl.RDom([(1, length - 1)])
        down, up = steps.x, length - 1 - steps.x
        blur[x, 0, c] = image[x, 0, c]
        blur[x, down, c] = DECAY * blur[x, down - 1, c] + (1 - DECAY) * image[x, down, c]
        blur[x, up, c] = DECAY * blur[x, up + 1, c] + (1 - DECAY) * blur[x, up, c]
        image = func((x, y, c), blur[y, x, c])
        passes.append((blur, down, image))

    def schedule():
        for blur, step, turned in passes:
            turned.compute_root().tile(x, y, xo, yo, x, y, LANES, 4 * LANES).split(y, y, yi, LANES)
            turned.vectorize(yi).vectorize(x).fuse(yo, c, z).parallel(z)
            blur.compute_at(turned, z).update(0).vectorize(x)
            for n in 1, 2:
                blur.update(n).reorder(x, step).vectorize(x)

    return image, schedule


def harris(image, _):
    def sobel(at):
        return (at(1, -1) - at(-1, -1) + 2 * (at(1, 0) - at(-1, 0)) + at(1, 1) - at(-1, 1)) / 12

    def window(p, q):
        return sum(p[x + a, y + b] * q[x + a, y + b] for a in (1, 2, 3) for b in (1, 2, 3))

    grey = luma(image)
    dx = func((x, y), sobel(lambda a, b: grey[x + a, y + b]))
    dy = func((x, y), sobel(lambda a, b: grey[x + b, y + a]))
    xx, xy, yy = window(dx, dx), window(dx, dy), window(dy, dy)
    result = func((x, y), xx * yy - xy * xy - 0.04 * (xx + yy) * (xx + yy))

    def schedule():
        result.split(y, y, yi, 32).parallel(y).vectorize(x, LANES)
        for each in grey, dx, dy:
            each.store_at(result, y).compute_at(result, yi).vectorize(x, LANES)
        dx.compute_with(dy, x)

    return result, schedule


def unsharp(image, _):
    def smoothed(at):
        return sum((at(n) + at(-n) if n else at(0)) * GAUSSIAN[3 + n] for n in range(4))

    grey = luma(hl.BoundaryConditions.repeat_edge(image))
    tall = func((x, y), smoothed(lambda n: grey[x, y + n]))
    gain = func((x, y), (2 * grey[x, y] - smoothed(lambda n: tall[x + n, y])) / grey[x, y])
    result = func((x, y, c), gain[x, y] * image[x, y, c])

    def schedule():
        result.split(y, yo, yi, 32).reorder(x, c, yi, yo).parallel(yo).vectorize(x, LANES)
        for each in grey, tall, gain:
            each.store_at(result, yo).compute_at(result, yi).vectorize(x, LANES)

    return result, schedule


def bilateral_grid(image, _):
    def blurred(at):
        return func((x, y, z, c), at(-2) + 4 * at(-1) + 6 * at(0) + 4 * at(1) + at(2))

    edge, r = hl.BoundaryConditions.repeat_edge(image), hl.RDom([(0, CELL), (0, CELL)])
    value = hl.clamp(edge[x * CELL + r.x - CELL // 2, y * CELL + r.y - CELL // 2], 0, 1)
    grid = func((x, y, z, c), hl.f32(0))
    grid[x, y, hl.i32(value * BINS + 0.5), c] += hl.mux(c, [value, hl.f32(1)])
    deep = blurred(lambda n: grid[x, y, z + n, c])
    wide = blurred(lambda n: deep[x + n, y, z, c])
    tall = blurred(lambda n: wide[x, y + n, z, c])
    depth = hl.clamp(image[x, y], 0, 1) * BINS

    def sliced(plane):
        def across(row, z):
            ends = (tall[x / CELL + n, row, z, plane] for n in (0, 1))
            return hl.lerp(*ends, hl.f32(x % CELL) / CELL)

        def down(z):
            return hl.lerp(across(y / CELL, z), across(y / CELL + 1, z), hl.f32(y % CELL) / CELL)

        return hl.lerp(down(hl.i32(depth)), down(hl.i32(depth) + 1), depth - hl.i32(depth))

    result = func((x, y), sliced(0) / sliced(1))

    def schedule():
        result.parallel(y, 8).vectorize(x, 8)
        tall.compute_at(result, y).store_in(hl.MemoryType.Stack).reorder_storage(c, z, x, y)
        tall.reorder(c, x, y, z).vectorize(x, 8).unroll(c)
        wide.compute_root().reorder(c, x, z, y).parallel(y).vectorize(x, 8).unroll(c)
        deep.compute_at(wide, y).reorder(c, z, x, y).vectorize(x, 8).unroll(c)
        grid.compute_at(deep, y).update().reorder(c, r.x, r.y, x, y).unroll(c)

    return result, schedule


def local_laplacian(image, shape, own_edges=False, lanes=8):
    def extended(level, n):
        if not own_edges:
            return level
        return hl.BoundaryConditions.repeat_edge(level, [(0, k >> n) for k in shape[:0:-1]])

    def pyramid(base, *rest):
        def halved(at):
            return func((x, y, *rest), (at(-1) + 3 * (at(0) + at(1)) + at(2)) / 8)

        def downsampled(fine):
            short = halved(lambda n: fine[x, 2 * y + n, *rest])
            return halved(lambda n: short[2 * x + n, y, *rest])

        levels = [base]
        for n in range(LEVELS - 1):
            levels.append(downsampled(extended(levels[-1], n)))
        return levels

    def upsampled(coarse, n, *rest):
        def doubled(at, v):
            return hl.lerp(at((v + 1) / 2), at((v - 1) / 2), hl.f32(v % 2 * 2 + 1) / 4)

        coarse = extended(coarse, n)
        wide = func((x, y, *rest), doubled(lambda n: coarse[n, y, *rest], x))
        return doubled(lambda n: wide[x, n, *rest], y)

    edge, top = hl.BoundaryConditions.repeat_edge(image), 256 * (SHADES - 1)
    grey, gap = luma(func((x, y, c), hl.f32(edge[x, y, c]) / 65535)), hl.f32(x) / 256
    boost = func(x, ALPHA * gap * hl.exp(-gap * gap / 2))
    step = hl.clamp(hl.i32(grey[x, y] * top), 0, top)
    # Twice, so that it can be stored for the pyramid and inlined where two shades are picked.
    stored, inlined = (func((x, y, z), grey[x, y] + boost[step - 256 * z]) for _ in range(2))
    copies = [inlined, *pyramid(stored, z)[1:]]
    guides, sums = pyramid(grey), {}
    for n in reversed(range(LEVELS)):
        details, coarser = copies[n], 0
        if sums:
            details = func((x, y, z), copies[n][x, y, z] - upsampled(copies[n + 1], n + 1, z))
            coarser = upsampled(sums[n + 1], n + 1)
        shade = guides[n][x, y] * (SHADES - 1)
        k = hl.clamp(hl.i32(shade), 0, SHADES - 2)
        sums[n] = func((x, y), coarser + hl.lerp(details[x, y, k], details[x, y, k + 1], shade - k))
    colour = hl.f32(image[x, y, c]) * (sums[0][x, y] + 0.01) / (grey[x, y] + 0.01)
    result = func((x, y, c), hl.u16(hl.clamp(colour, 0, 65535)))

    def schedule():
        whole = hl.TailStrategy.RoundUp
        result.reorder(c, x, y).split(y, yo, y, 64).parallel(yo).vectorize(x, lanes)
        boost.compute_root()
        grey.compute_root().never_partition([y]).parallel(y, 32).vectorize(x, lanes)
        sums[0].compute_at(result, y).hoist_storage(result, yo).vectorize(x, lanes, whole)
        for n in range(1, 5):
            guides[n].compute_root().parallel(y, 32).vectorize(x, lanes)
            copies[n].compute_root().reorder_storage(x, z, y).reorder(z, y).split(y, yo, y, 8)
            copies[n].parallel(yo).vectorize(x, lanes)
            sums[n].store_at(result, yo).compute_at(result, y).fold_storage(y, 4)
            sums[n].vectorize(x, lanes, whole)
            if n > 1 and not own_edges:
                guides[n].never_partition_all()
                copies[n].never_partition_all()
        stored.store_at(copies[1], yo).compute_at(copies[1], y).vectorize(x, lanes)
        for n in range(5, LEVELS):
            guides[n].compute_root()
            copies[n].compute_root().parallel(z)
            sums[n].compute_root()

    return result, schedule


def with_edges_at_each_level(image, shape):
    """Less work than the authors' own, whose every level reaches far outside the image."""
    return local_laplacian(image, shape, own_edges=True, lanes=LANES)


# Adams2019's usual search is slow on these, so it is greedy unless `--thorough` is given.
GREEDY = {non_local_means, bilateral_grid, local_laplacian}


def adams2019(greedy: bool) -> hl.AutoschedulerParams:
    hl.load_plugin(str(next(Path(hl.__file__).parent.rglob("libautoschedule_adams2019.so"))))
    settings = {"parallelism": str(_native.thread_count()), "beam_size": "1" if greedy else "32"}
    return hl.AutoschedulerParams("Adams2019", settings)


def compiled(application: Callable, data: np.ndarray, by_hand: bool) -> Callable:
    shape = tuple(n - 4 for n in data.shape[1:]) if application is harris else data.shape
    image, out = hl.ImageParam(TYPES[data.dtype.name], data.ndim), aligned(shape, data.dtype)
    for n, (length, stride) in enumerate(zip(data.shape[::-1], data.strides[::-1], strict=True)):
        image.dim(n).set_bounds(0, length).set_stride(stride // data.itemsize).set_estimate(
            0, length
        )
    result, schedule = application(image, data.shape)
    for var, length in zip((x, y, c), shape[::-1], strict=False):
        result.bound(var, 0, length).set_estimate(var, 0, length)
    whole = hl.Pipeline(result)
    if by_hand:
        schedule()
    else:
        whole.apply_autoscheduler(TARGET, adams2019(application in GREEDY))
    call, given, filled = (
        whole.compile_to_callable([image], TARGET),
        hl.Buffer(data),
        hl.Buffer(out),
    )
    return lambda: (call(given, filled), out)[1]


def peers(data: np.ndarray, application: Callable, *variants: Callable) -> dict[str, Callable]:
    names = {f"Halide by hand, {each.__name__.replace('_', ' ')}": each for each in variants}
    by_hand = {"Halide by hand": application} | names
    made = {name: compiled(each, data, True) for name, each in by_hand.items()}
    automatic = "Halide, Adams2019" + ", greedy" * (application in GREEDY)
    return made | {automatic: compiled(application, data, False)}
