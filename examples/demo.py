"""A matmul and a blur of a photograph, each checked and timed beside NumPy."""

import time
from collections.abc import Callable

import numpy as np
import skimage.data

import tvmfront as tv


def report(work: str, ours: Callable[[], object], numpy: Callable[[], object]) -> None:
    def milliseconds(call: Callable[[], object]) -> float:
        time.sleep(0.3)  # Lets the other one's threads go to sleep.
        times = []
        for _ in range(10):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return min(times) * 1e3

    print(f"{work}: matches NumPy. {milliseconds(ours):.2f} ms; NumPy {milliseconds(numpy):.2f} ms")


def matmul() -> None:
    M, N, K = tv.sizes("M N K")
    A = tv.placeholder((M, K), "float32", name="A")
    B = tv.placeholder((K, N), "float32", name="B")
    k = tv.reduce_axis(K, name="k")
    C = tv.compute((M, N), lambda i, j: tv.sum(A[i, k] * B[k, j], axis=k), name="C")
    kernel = tv.build(tv.schedules.matmul(tv.Schedule(C), C), [A, B], name="matmul")

    rng = np.random.default_rng(0)
    a, b = rng.random((1021, 1033), np.float32), rng.random((1033, 1031), np.float32)
    np.testing.assert_allclose(kernel(a, b), a @ b, rtol=1e-4)
    report("matmul 1021 x 1031 x 1033", lambda: kernel(a, b), lambda: a @ b)


def numpy_blur(photo: np.ndarray) -> np.ndarray:
    padded = np.pad(photo, 1, "edge").astype(np.uint16)
    across = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return ((across[:-2] + across[1:-1] + across[2:]) // 9).astype(np.uint8)


def blur() -> None:
    H, W = tv.sizes("H W")
    image = tv.placeholder((H, W), "uint8", name="image")
    a = tv.extend(image, "edge")
    across = tv.compute(
        (H, W), lambda y, x: a[y, x - 1].astype("uint16") + a[y, x] + a[y, x + 1], name="across"
    )
    b = tv.extend(across, "edge")
    blurred = tv.compute(
        (H, W),
        lambda y, x: ((b[y - 1, x] + b[y, x] + b[y + 1, x]) // 9).astype("uint8"),
        name="blurred",
    )

    s = tv.Schedule(blurred)
    band, row = s[blurred].split("y", 32)
    s[blurred].parallel(band)
    s[blurred].vectorize("x")
    s[across].compute_at(blurred, row)
    s[across].store_at(blurred, band)
    s[across].vectorize("x")
    print(f"\n{s}\n")
    kernel = tv.build(s, [image], name="blur")

    photo = skimage.data.camera()
    np.testing.assert_array_equal(kernel(photo), numpy_blur(photo))
    report("3 x 3 blur of a 512 x 512 photograph", lambda: kernel(photo), lambda: numpy_blur(photo))


if __name__ == "__main__":
    matmul()
    blur()
