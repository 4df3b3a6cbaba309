"""A tile map beside the same work as one parallel program, both scheduled automatically."""

import numpy as np
from harness import Race, print_table

import tvmfront as tv
from tvmfront import tile

TILES = range(8)
M, N = tv.sizes("M N")


def race(name, function, shape):
    X = tv.placeholder((len(TILES), M, N))
    mapped = tv.build(tile.map(function, tile.put_sharded(X, TILES)).array, [X])
    whole = tv.build(function(X), [X])
    x = np.random.default_rng(0).standard_normal((len(TILES), *shape), np.float32)
    out = whole(x)
    np.testing.assert_allclose(mapped(x), out, rtol=1e-4, atol=1e-4)
    work = f"{name}, 8 x {shape[0]}x{shape[1]}"
    return Race(work, "tv.compute", lambda: mapped(x, out=out), lambda: whole(x, out=out), 0.91)


def races():
    for shape in (32, 256), (512, 1000):
        yield race("tanh(x) * x + 1", lambda x: tv.tanh(x) * x + 1, shape)
    yield race("softmax", tv.softmax, (512, 1000))
    yield race("x @ xᵀ", lambda x: x @ x.mT, (256, 256))


if __name__ == "__main__":
    print_table(races(), rounds=15)
