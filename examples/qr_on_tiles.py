"""Householder QR with the columns dealt out to tiles, on every device that is here."""

import numpy as np

import tvmfront as tv
from tvmfront import tile

TILES = range(4)


def reflector(columns, own, k):
    """The vector v for which I - v vᵀ clears this tile's column `own` below row k."""
    (n,) = columns.shape[1:]
    x = tv.compute((n,), lambda i: tv.where(i >= k, columns[own, i], 0))
    norm = tv.sqrt((x * x).sum())
    v = tv.compute((n,), lambda i: x[i] + tv.where(i == k, tv.copysign(norm[()], x[i]), 0))
    size = (v * v).sum()
    return tv.where(size > 0, v * tv.sqrt(2 / size), 0)


def reflect(columns, v):
    return columns - (columns @ v)[:, None] * v


def step_led_by(owner, device):
    @tv.jit(target=device)
    def step(r, q, own, k):
        candidates = tile.map(reflector, r, own, k)
        v = tile.gather(candidates, [owner] * len(TILES), TILES)
        return tile.map(reflect, r, v), tile.map(reflect, q, v)

    return step


def qr(a, device):
    """For a square matrix whose side is a multiple of the number of tiles."""
    n = len(a)
    r, q = (
        tile.put_sharded(device.array(x.T.reshape(len(TILES), -1, n)), TILES)
        for x in (a, np.eye(n, dtype=a.dtype))
    )
    steps = [step_led_by(owner, device) for owner in TILES]
    for k in range(n - 1):
        owner, own = divmod(k, n // len(TILES))
        r, q = steps[owner](r, q, own, k)
    # The reflections have made the identity into Qᵀ, and its columns are Q's rows.
    return np.asarray(q).reshape(n, n), np.triu(np.asarray(r).reshape(n, n).T)


def main():
    a = np.random.default_rng(0).standard_normal((48, 48), np.float32)
    expected_q, expected_r = np.linalg.qr(a)
    for device in tv.devices():
        q, r = qr(a, device)
        np.testing.assert_allclose(q, expected_q, atol=1e-4)
        np.testing.assert_allclose(r, expected_r, atol=1e-4)
        print(f"{device}: matches NumPy; QR is within {np.abs(q @ r - a).max():.1e} of A")


if __name__ == "__main__":
    main()
