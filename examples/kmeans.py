"""Clusters handwritten digits with k-means, on every device that is here. A step is one kernel.

The images are from the UCI "Optical Recognition of Handwritten Digits" set, by E. Alpaydin and
C. Kaynak, and come with scikit-learn.
"""

import itertools
import time

import numpy as np

import tvmfront as tv


def step(points, centres):
    """The moved centres, and each point's label. A centre with no points stays where it is."""
    # Half of the squared distance, less the part that is the same for every centre.
    labels = ((centres * centres).sum(1) / 2 - points @ centres.T).argmin(1)
    n, d = (tv.reduce_axis(size) for size in points.shape)
    sums = tv.scatter(centres.shape, (labels[n], d), points[n, d], axis=[n, d], name="sums")
    counts = tv.scatter(centres.shape[:1], labels[n], 1, axis=n, name="counts", dtype="int32")[
        :, None
    ]
    return tv.where(counts > 0, sums / counts.astype("float32"), centres), labels


def main():
    import skimage.io
    from sklearn.datasets import load_digits

    digits = load_digits().data.astype(np.float32)
    for device in tv.devices():
        kernel = tv.jit(step, target=device)
        points, centres, before = device.array(digits), device.array(digits[:10]), None
        kernel(points, centres)  # Compiles.
        start = time.perf_counter()
        for steps in itertools.count(1):  # noqa: B007
            centres, labels = kernel(points, centres)
            if np.array_equal(labels := labels.numpy(), before):
                break
            before = labels
        seconds, means = time.perf_counter() - start, centres.numpy()
        np.testing.assert_allclose(
            means, [digits[labels == k].mean(0) for k in range(10)], atol=1e-4
        )
        assert (((digits[:, None] - means) ** 2).sum(2).argmin(1) == labels).all()
        print(f"{device}: matches NumPy; settled after {steps} steps, in {seconds * 1e3:.1f} ms")

    # A row for each cluster: its centre, then some of its members.
    rows = [[means[k], np.zeros(64), *digits[labels == k][:16]] for k in range(10)]
    sheet = np.block([[np.pad(image.reshape(8, 8), 1) for image in row] for row in rows])
    skimage.io.imsave("kmeans.png", np.kron(255 - sheet * 15.9, np.ones((3, 3))).astype(np.uint8))
    print("wrote kmeans.png")


if __name__ == "__main__":
    main()
