"""Stencils at 2001x3001, and resizing a photograph."""

import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import halide as hl
import numpy as np
import skimage.data
from resize import resized

import tvmfront as tv
from tvmfront import _native

from .workload import Workload, aligned, close, rng, within

H, W = tv.sizes("H W")
warnings.filterwarnings("ignore", "The floating-point value .* float32 by Halide")
GAUSSIAN = cv2.getGaussianKernel(7, 1.5, cv2.CV_32F).ravel().tolist()
EDGE = cv2.BORDER_REPLICATE
# From a function of (y, x) to a stage that is read like one. Each pipeline serves both compilers.
Stage = Callable[[Callable], Callable]


def total(terms):
    return functools.reduce(operator.add, terms)


def blur(stage: Stage, image: Callable, divided: Callable) -> Callable:
    across = stage(lambda y, x: divided(image(y, x - 1) + image(y, x) + image(y, x + 1), 3))
    return lambda y, x: divided(across(y - 1, x) + across(y, x) + across(y + 1, x), 3)


def unsharp(stage: Stage, image: Callable, _: Callable) -> Callable:
    def smoothed(at):
        return total((at(n) + at(-n) if n else at(0)) * GAUSSIAN[3 + n] for n in range(4))

    down = stage(lambda y, x: smoothed(lambda n: image(y + n, x)))
    return lambda y, x: image(y, x) * 2 - smoothed(lambda n: down(y, x + n))


def harris(stage: Stage, image: Callable, _: Callable) -> Callable:
    def sobel(at):
        return (at(1, -1) - at(-1, -1) + (at(1, 0) - at(-1, 0)) * 2 + at(1, 1) - at(-1, 1)) * (
            1 / 12
        )

    dx = stage(lambda y, x: sobel(lambda a, b: image(y + b, x + a)))
    dy = stage(lambda y, x: sobel(lambda a, b: image(y + a, x + b)))

    def response(y, x):
        window = [(y + a, x + b) for a in (-1, 0, 1) for b in (-1, 0, 1)]
        pairs = (dx, dx), (dx, dy), (dy, dy)
        xx, xy, yy = (total(p(*at) * q(*at) for at in window) for p, q in pairs)
        return xx * yy - xy * xy - (xx + yy) * (xx + yy) * 0.04

    return response


def in_halide(pipeline: Callable, data: np.ndarray, schedule: tuple[int, int] | None) -> Callable:
    """With a band's rows and a tile's columns, where 0 is a sliding window; or by Adams2019."""
    source = hl.ImageParam(hl.UInt(16) if data.dtype == np.uint16 else hl.Float(32), 2)
    x, y, xi, yi = (hl.Var(name) for name in ("x", "y", "xi", "yi"))
    edge, stages, target = hl.BoundaryConditions.repeat_edge(source), [], hl.get_host_target()

    def stage(element):
        stages.append(function := hl.Func())
        function[x, y] = element(y, x)
        return lambda y, x: function[x, y]

    stage(pipeline(stage, lambda y, x: edge[x, y], operator.truediv))
    result, lanes = stages.pop(), target.natural_vector_size(source.type())
    whole = hl.Pipeline(result)
    if schedule is None:
        for each in source, result:
            each.set_estimates([hl.Range(0, n) for n in data.shape[::-1]])
        hl.load_plugin(str(next(Path(hl.__file__).parent.rglob("libautoschedule_adams2019.so"))))
        settings = {"parallelism": str(_native.thread_count())}
        whole.apply_autoscheduler(target, hl.AutoschedulerParams("Adams2019", settings))
    elif schedule[1]:
        result.tile(x, y, xi, yi, *schedule[::-1]).vectorize(xi, lanes).parallel(y)
        for each in stages:
            each.compute_at(result, x).vectorize(x, lanes)
    else:
        result.split(y, y, yi, schedule[0]).parallel(y).vectorize(x, lanes)
        for each in stages:
            each.store_at(result, y).compute_at(result, yi).vectorize(x, lanes)
    compiled, out = whole.compile_to_callable([source], target), aligned(data.shape, data.dtype)
    given, filled = hl.Buffer(data), hl.Buffer(out)
    return lambda: (compiled(given, filled), out)[1]


def in_opencv(pipeline: Callable, data: np.ndarray) -> Callable:
    out = aligned(data.shape, data.dtype)
    if pipeline is blur:
        return lambda: cv2.blur(data, (3, 3), out, borderType=EDGE)
    if pipeline is harris:
        return lambda: cv2.cornerHarris(data, 3, 3, 0.04, out, EDGE)
    smooth = functools.partial(cv2.GaussianBlur, data, (7, 7), 1.5, out, borderType=EDGE)
    return lambda: cv2.addWeighted(data, 2, smooth(), -1, 0, out)


def stencil(pipeline: Callable, scale: int = 1) -> Workload:
    data = aligned((2001 * scale, 3001), "uint16" if pipeline is blur else "float32")
    data[...] = rng.random(data.shape, np.float32) * (2**14 if pipeline is blur else 1)
    image = tv.placeholder((H, W), data.dtype)

    def reader(tensor):
        extended = tv.extend(tensor, "edge")
        return lambda y, x: extended[y, x]

    def stage(element):
        return reader(tv.compute((H, W), element))

    def peers() -> dict[str, Callable]:
        by_hand = {
            f"Halide by hand, {rows} rows": in_halide(pipeline, data, (rows, 0))
            for rows in (32, 128)
        }
        return by_hand | {
            "Halide by hand, tiles": in_halide(pipeline, data, (32, 256)),
            "Halide, Adams2019": in_halide(pipeline, data, None),
            "OpenCV": in_opencv(pipeline, data),
        }

    def check(got, wanted):
        """Halide clamps only the input, and OpenCV rounds a mean once."""
        inner = got[1:-1, 1:-1], wanted[1:-1, 1:-1]
        within(2, *inner) if pipeline is blur else close(*inner)

    result = tv.compute((H, W), pipeline(stage, reader(image), operator.floordiv))
    return Workload(result, [image], [data], peers, check=check)


def resize(size: Sequence[int], scale: int = 1) -> Workload:
    """The photograph is NASA's, of Eileen Collins, enlarged."""
    photo = cv2.resize(
        skimage.data.astronaut(), (4000, 3000 * scale), interpolation=cv2.INTER_CUBIC
    )
    image, (rows, columns) = tv.placeholder((H, W, 3), "uint8"), size

    def peers() -> dict[str, Callable]:
        out = aligned((rows, columns, 3), "uint8")
        return {
            "OpenCV": lambda: cv2.resize(photo, (columns, rows), out, interpolation=cv2.INTER_AREA)
        }

    result, sizes = resized(image, *tv.sizes("OH OW")), {"OH": rows * scale, "OW": columns}
    return Workload(result, [image], [photo], peers, 0, sizes, functools.partial(within, 1))


WORKLOADS = {
    "uint16 blur 2001x3001": functools.partial(stencil, blur),
    "unsharp mask 2001x3001": functools.partial(stencil, unsharp),
    "Harris corners 2001x3001": functools.partial(stencil, harris),
    "area resize 3000x4000 to 768x1024": functools.partial(resize, (768, 1024)),
    "area resize 3000x4000 to 750x1000": functools.partial(resize, (750, 1000)),
}
