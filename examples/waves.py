"""A wave passes through two slits. It is plain NumPy, and all its steps run in one call."""

import time

import numpy as np

import tvmfront as tv


def simulate(open_water, damping, steps):
    """The height of the water, and each point's mean energy over the last quarter of the time."""
    before, now = np.zeros(open_water.shape), np.zeros(open_water.shape)
    energy = np.zeros(open_water.shape)
    for step in range(steps):
        after = np.zeros_like(now)
        centre = now[1:-1, 1:-1]
        curvature = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:] - 4 * centre
        speed = (centre - before[1:-1, 1:-1]) * (1 - damping[1:-1, 1:-1])
        after[1:-1, 1:-1] = (centre + speed + 0.4 * curvature) * open_water[1:-1, 1:-1]
        after[:, 1] = np.sin(0.25 * step)  # A paddle along the left side.
        before, now = now, after
        if 4 * step >= 3 * steps:
            energy += now**2
    return now, energy / (steps / 4)


def tank(height=300, width=500):
    """A wall with two slits, and beaches that take up the waves on three sides."""
    y, x = np.indices((height, width))
    slits = abs(abs(y - height // 2) - 28) < 6
    from_the_edge = np.minimum(np.minimum(y, height - 1 - y), width - 1 - x)
    beach = np.clip(1 - from_the_edge / 40, 0, 1) ** 2 * (x > 80)
    return (abs(x - 80) > 2) | slits, 0.2 * beach + 0.004 * (x < 80)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def main():
    import skimage.io

    (open_water, damping), compiled = tank(), tv.jit(simulate)
    compiled(open_water, damping, 4)  # Compiles, for any number of steps.
    (height, energy), seconds = timed(compiled, open_water, damping, 1000)
    wanted, numpy_seconds = timed(simulate, open_water, damping, 1000)
    np.testing.assert_allclose([height, energy], wanted, atol=1e-9)
    print(f"matches NumPy; 1,000 steps in {seconds:.2f} s, and NumPy's in {numpy_seconds:.2f} s")

    level, glow = np.tanh(3 * height)[..., None], np.tanh(3 * np.sqrt(energy))[..., None]
    pictures = [40, 110, 170] + level * [40, 85, 80], glow ** [1, 1.6, 3] * 255
    sheet = np.hstack([np.where(open_water[..., None], each, 235) for each in pictures])
    skimage.io.imsave("waves.jpg", sheet.astype(np.uint8))
    print("wrote waves.jpg")


if __name__ == "__main__":
    main()
