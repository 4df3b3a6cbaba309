"""Trains a small classifier on scikit-learn's digits. Each step of training is one kernel.

The images are from the UCI "Optical Recognition of Handwritten Digits" set, by E. Alpaydin and
C. Kaynak.
"""

import time

import numpy as np
from sklearn.datasets import load_digits

import tvmfront as tv


def scores(params, images):
    """Written for NumPy, so it runs on arrays as it does on tensors."""
    hidden = np.tanh(images @ params["w1"] + params["b1"])
    return hidden @ params["w2"] + params["b2"]


def loss(params, images, labels):
    log_odds = tv.log_softmax(scores(params, images))
    return -log_odds[tv.arange(labels.shape[0]), labels].mean()


@tv.jit
def step(params, images, labels, rate):
    value, gradients = tv.value_and_grad(loss)(params, images, labels)
    return value, {name: params[name] - rate * gradients[name] for name in params}


def main():
    digits, rng = load_digits(), np.random.default_rng(0)
    order = rng.permutation(len(digits.target))
    images, labels = (digits.data[order] / 16).astype(np.float32), digits.target[order]
    shapes = {"w1": (64, 32), "b1": 32, "w2": (32, 10), "b2": 10}
    params = {name: rng.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}

    step(params, images[:50], labels[:50], 0.0)  # Compiles, for every batch size and rate.
    start = time.perf_counter()
    for epoch in range(40):
        for first in range(0, 1400, 50):
            batch = slice(first, first + 50)
            value, params = step(params, images[batch], labels[batch], 0.5 * 0.97**epoch)
    print(f"40 epochs in {time.perf_counter() - start:.2f} s; the last loss was {value:.3f}")

    unseen = tv.jit(scores)(params, images[1400:])
    accuracy = (unseen.argmax(1) == labels[1400:]).mean()
    np.testing.assert_allclose(unseen, scores(params, images[1400:]), atol=1e-4)
    assert accuracy > 0.95
    print(f"{accuracy:.1%} right on {len(unseen)} unseen images; the model matches NumPy")


if __name__ == "__main__":
    main()
