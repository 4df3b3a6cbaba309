"""Resizes a photograph to any size by averaging over areas, on every device that is here.

The photograph is NASA's, of Eileen Collins, and comes with scikit-image.
"""

import time

import numpy as np

import tvmfront as tv


def averaged(read, position, old, new):
    """The mean of the `old` cells that one of `new` cells covers, each by the share it covers."""
    # In units of 1 / new of an old cell, all the edges are whole numbers.
    start, end = position * old, (position + 1) * old
    k = tv.reduce_axis((start // new, tv.minimum((end + new - 1) // new, old)))
    share = tv.minimum(end, (k + 1) * new) - tv.maximum(start, k * new)
    return tv.sum(read(k) * share.astype("float32"), axis=k) * (1 / old)


def resized(image, height, width):
    H, W, channels = image.shape
    rows = tv.compute(
        (height, W, channels),
        lambda y, x, c: averaged(lambda k: image[k, x, c], y, H, height),
        name="rows",
    )
    return tv.compute(
        (height, width, channels),
        lambda y, x, c: tv.round(averaged(lambda k: rows[y, k, c], x, W, width)).astype("uint8"),
        name="resized",
    )


def numpy_resized(photo, height, width):
    def weights(old, new):
        edges = np.linspace(0, old, new + 1)[:, None]
        covered = np.clip(edges - np.arange(old), 0, 1)
        return np.diff(covered, axis=0) * new / old

    down, across = weights(photo.shape[0], height), weights(photo.shape[1], width)
    return np.einsum("yh,hwc,xw->yxc", down, photo, across, optimize=True)


def main():
    import skimage.data
    import skimage.io

    photo = skimage.data.astronaut()
    image = tv.placeholder((*tv.sizes("H W"), 3), "uint8", name="image")
    result = resized(image, *tv.sizes("OH OW"))
    sizes = (256, 256), (161, 233), (47, 47), (600, 700)
    for device in tv.devices():
        kernel = tv.build(result, [image], device, name="resize")
        pictures = [kernel(photo, OH=height, OW=width) for height, width in sizes]
        for picture, size in zip(pictures, sizes, strict=True):
            assert np.abs(picture - numpy_resized(photo, *size)).max() < 0.51
        start = time.perf_counter()
        kernel(photo, OH=161, OW=233)
        print(f"{device}: matches NumPy; {(time.perf_counter() - start) * 1e3:.2f} ms")

    shown = [
        np.pad(x, ((0, 256 - len(x)), (0, 8), (0, 0)), constant_values=255) for x in pictures[:3]
    ]
    skimage.io.imsave("resize.png", np.hstack(shown))
    print("wrote resize.png")


if __name__ == "__main__":
    main()
