"""Counter-based random numbers, and the tiles' streams."""

import hashlib

import numpy as np
import pytest
import scipy.special
from jax.extend.random import threefry_2x32
from support import N, assert_all_give

import tvmfront as tv
from tvmfront import tile

pytestmark = pytest.mark.slow

SEED = 0xFEDCBA9876543210


def test_the_bits_are_threefry():
    counters = np.uint64([0, 1, 2**32, 2**64 - 1])
    halves = counters.view(np.uint32).reshape(-1, 2).T.ravel()
    low, high = np.uint64(threefry_2x32(np.uint64([SEED]).view(np.uint32), halves)).reshape(2, -1)
    assert np.array_equal(tv.jit(lambda x: tile.random_bits(SEED, x))(counters), high << 32 | low)


def test_every_target_gives_the_same_bits_in_any_expression():
    seed = tv.scalar("seed", "uint64")
    outputs = tv.compute((N,), lambda i: (tile.uniform(seed, i) * 4, -tile.normal(seed, i * 3)))
    expected = tv.evaluate(outputs, [seed])(SEED, N=1001)
    assert_all_give(outputs, [seed], [SEED], expected)
    # Stored seeds must go on giving the same numbers.
    assert hashlib.sha256(np.array(expected).tobytes()).hexdigest()[:16] == "4da9c0aeff0edb1a"


def test_the_numbers_are_the_quantiles_of_the_bits():
    draw = tv.jit(lambda x: [f(7, x) for f in (tile.random_bits, tile.uniform, tile.normal)])
    bits, uniform, normal = draw(np.arange(2_000_000))
    assert np.array_equal(uniform, (bits >> 40) / 2**24)
    size = -scipy.special.ndtri(np.maximum(bits >> 32, 1) / 2**33)
    assert np.abs(normal - np.where(bits & 1, -size, size)).max() < 2e-6
    assert abs(normal.mean()) < 0.003 and abs(normal.std() - 1) < 0.003


def test_a_stream_belongs_to_its_tile_and_resumes_from_its_seeds():
    streams = tile.Streams((4, 9), seed=3)
    first, seeds, second = streams.normal((2, 3)), streams.get_seeds(), streams.normal(4)
    together = np.asarray(tile.Streams((0, 9, 4), seed=3).normal(10))
    assert np.array_equal(np.hstack([first.array.reshape(2, 6), second]), together[[2, 1]])
    assert len(np.unique(together)) == together.size and seeds.array[:, 1].tolist() == [6, 6]
    assert not np.array_equal(tile.Streams((0, 9, 4), seed=4).normal(10), together)
    streams.set_seeds(seeds.array)
    assert np.array_equal(streams.normal(4), second)


def test_seeds_pass_through_jitted_functions(device):
    @tv.jit(target=device)
    def noisy(x, seeds):
        streams = tile.Streams(x.tiles)
        streams.set_seeds(seeds)
        return tile.map(np.add, x, streams.uniform(x.shape[1:])), streams.get_seeds()

    streams, x = tile.Streams((1, 2), seed=5), tile.put_sharded(np.zeros((2, 7), "f"), (1, 2))
    seeds = streams.get_seeds()
    for _ in range(2):
        result, seeds = noisy(x, seeds)
        assert np.array_equal(result, streams.uniform(7))
    from_a_seed = tv.jit(lambda seed: tile.Streams((1, 2), seed).uniform(14), target=device)
    assert np.array_equal(np.asarray(from_a_seed(5))[:, 7:], result)


def test_misuse_is_explained():
    streams = tile.Streams(range(2))
    with pytest.raises(tv.DefinitionError, match="same numbers"):
        tv.jit(lambda: streams.uniform(3))()
    with pytest.raises(tv.DefinitionError, match="must be like"):
        streams.set_seeds(np.zeros((2, 2), np.int32))
    for seed in 0.5, 2**64, "one":
        with pytest.raises(tv.DefinitionError):
            tile.Streams(range(2), seed)


def test_streams_serve_a_definition_and_take_numpy_seeds():
    numbers = tile.Streams((0, 1), np.int64(3)).uniform((N,)).array
    assert np.array_equal(tv.build(numbers, [])(N=5), tile.Streams((0, 1), 3).uniform(5))
