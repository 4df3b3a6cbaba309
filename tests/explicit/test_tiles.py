"""`tvmfront.tile`: placement, maps, gathers and barriers, on every device."""

import threading

import numpy as np
import pytest
from exporting import run
from support import N, assert_all_give, device_named, whole_numbers

import tvmfront as tv
from tvmfront import tile

TILES = (5, 0, 3)


def stages_of(function, *shapes):
    inputs = [tv.placeholder(shape, name=f"x{n}") for n, shape in enumerate(shapes)]
    return [stage.summary.kind for stage in tv.Schedule(function(*inputs)).stages]


def counts(x):
    k = tv.reduce_axis(x.shape[0])
    return tv.scatter((8,), x[k].astype("int64"), x[k] + 1, axis=k)


@pytest.mark.parametrize(
    "function, reference",
    [
        (lambda x, w: (x @ w).max(axis=1) - x.sum(), None),
        (lambda x, w: np.cumsum(x * w[0], axis=1), None),
        (
            lambda x, w: tv.constant(np.float32([3, 1, 4, 1, 5, 9, 2, 6]))[x.astype("int32")],
            lambda x, w: np.float32([3, 1, 4, 1, 5, 9, 2, 6])[x.astype("int32")],
        ),
        (
            lambda x, w: counts(x[1]),
            lambda x, w: np.bincount(x[1].astype(int), x[1] + 1, 8).astype("f"),
        ),
    ],
    ids=["contraction", "scan", "gather", "scatter"],
)
def test_a_map_runs_any_function_on_each_shard(function, reference):
    X, W = tv.placeholder((3, 19, N), name="X"), tv.placeholder((N, N), name="W")
    result = tile.map(function, tile.put_sharded(X, TILES), tile.put_replicated(W, TILES))
    x, w = whole_numbers((3, 19, 37)), whole_numbers((37, 37), seed=1)
    expected = np.stack([(reference or function)(shard, w) for shard in x])
    assert result.tiles == TILES
    assert_all_give(result.array, [X, W], [x, w], expected)


def test_arrays_are_mapped_at_once_and_stay_where_they_are(device):
    x = whole_numbers((3, 10))
    given = x if device.kind == "cpu" else device.array(x)
    sharded, replicated = tile.put_sharded(given, TILES), tile.put_replicated(given, TILES)
    results = tile.map(
        lambda a, b, c: {"sum": a + b[1] * c, "top": a.max()}, sharded, replicated, 2
    )
    moved = tile.gather(results["top"], [2, -1, 0, 1], range(4))
    assert type(moved.array) is type(given) and moved.tiles == (0, 1, 2, 3)
    assert np.array_equal(results["sum"], x + x[1] * 2)
    assert np.array_equal(moved, x.max(axis=1)[[2, 2, 0, 1]])


def test_a_tile_array_cannot_be_changed():
    x = np.zeros((3, 2))
    placed = tile.put_sharded(x, TILES)
    x += 1
    assert not np.asarray(placed).any()
    with pytest.raises(ValueError, match="read-only"):
        placed.array[0] = 1
    with pytest.raises(tv.DefinitionError, match="immutable"):
        placed[0] = 1


def test_jitted_functions_take_and_return_tile_arrays_at_any_size():
    @tv.jit
    def step(x, w, scale):
        product = tile.map(lambda a, b: a @ b * scale, x, tile.put_replicated(w, x.tiles))
        return tile.gather(product, [1, 2, 0], TILES)

    for n in 5, 9:
        x, w = whole_numbers((3, 4, n)), whole_numbers((n + 2, n))[:, ::-1].T
        result = step(tile.put_sharded(np.asfortranarray(x), TILES), w, n)
        assert result.tiles == TILES and np.array_equal(result, (x @ w * n)[[1, 2, 0]])
    assert len(step.kernels) == 1


def test_consecutive_maps_fuse_unless_a_barrier_is_between():
    def twice(between):
        return lambda x: (
            tile.map(np.exp, between(tile.map(np.sin, tile.put_sharded(x, TILES)))).array
        )

    assert stages_of(twice(lambda x: x), (3, N)) == ["call"]
    assert stages_of(twice(tile.barrier), (3, N)) == ["call", "call"]
    fused, x = tv.jit(twice(lambda x: x)), np.ones((3, 100_000), "f")
    assert np.allclose(fused(x), np.exp(np.sin(x)))
    assert fused.kernels[0].profile(x).workspace_bytes == 0


def test_a_barrier_puts_all_of_its_arrays_first():
    X = tv.placeholder((3, N), name="X")
    a, b = (tile.map(f, tile.put_sharded(X, t)) for f, t in ((np.sin, TILES), (np.cos, range(3))))
    a, b = tile.barrier(a, b)
    s = tv.Schedule([tile.map(np.exp, a).array, b.array])
    assert [stage.name for stage in s.stages] == ["sin", "cos", "exp"]


def test_results_that_are_needed_at_different_times_are_computed_once():
    def function(x):
        low, high = tile.map(lambda a: (a.min(), a.max()), tile.put_sharded(x, TILES))
        return low.array, high.array

    assert stages_of(function, (3, N)) == ["call"]


@tv.custom(
    """
    #include <sys/syscall.h>
    #include <unistd.h>
    void thread_id(const float *x, int64_t *id) { *id = syscall(SYS_gettid); }
    """
)
def thread_id(x):
    return tv.full((), 0, "int64")


def test_placement_decides_which_thread_runs_a_shard():
    """The tests have three threads."""
    threads_of = tv.jit(lambda x: tile.map(thread_id, x))
    found = {}

    def record(tiles):
        ids = np.asarray(threads_of(tile.put_sharded(np.zeros(len(tiles), "f"), tiles)))
        for number, thread in zip(tiles, ids, strict=True):
            caller = thread == threading.get_native_id()
            found.setdefault(number % 3, set()).add("caller" if caller else thread)

    def repeat():
        for tiles in [range(7), (4, 1), (8, 3, 2, 10)] * 50:
            record(tiles)

    callers = [threading.Thread(target=repeat) for _ in range(3)]
    for each in callers:
        each.start()
    for each in callers:
        each.join()
    assert found[0] == {"caller"}
    assert len(found[1]) == len(found[2]) == 1 and len(found[0] | found[1] | found[2]) == 3


def test_a_gpu_gives_each_tile_one_block():
    X = tv.placeholder((3, N, N), name="X")
    result = tile.map(lambda x: tv.softmax(x @ x), tile.put_sharded(X, TILES))
    source = tv.build(result.array, [X], tv.Target(arch="sm_80")).source()
    assert source.count("__global__") == 1 and "blockIdx.y" not in source


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_each_tile_counts_its_own_cycles(name):
    def work(n):
        k = tv.reduce_axis(n[()])
        return tv.sum(tv.sin(k.astype("float32")), axis=k)

    timed = tv.jit(lambda x: tile.map(work, x, cycles=True), target=device_named(name))
    result, cycles = timed(tile.put_sharded(np.array([1, 200_000]), (0, 1)))
    assert np.asarray(result)[0] == 0 and cycles.tiles == (0, 1) and cycles.dtype == "int64"
    assert np.asarray(cycles)[0] >= 0 and np.asarray(cycles)[1] > 0


def test_a_bad_index_on_one_tile_is_an_error(device):
    pick = tv.jit(lambda x, at: tile.map(tv.take, x, at), target=device)
    x = tile.put_sharded(whole_numbers((3, 4)), TILES)
    with pytest.raises(tv.BoundsError, match="9"):
        np.asarray(pick(x, tile.put_sharded([[0], [1], [9]], TILES)))
    assert np.array_equal(pick(x, tile.put_replicated([3], TILES)), x.array[:, 3:])


def test_a_tile_map_exports(tmp_path):
    X = tv.placeholder((3, 8), name="X")
    program = tile.map(lambda x: x - x.max(), tile.put_sharded(X, TILES)).array, [X]
    tv.export(program, tmp_path / "libtiles.so")
    x = whole_numbers((3, 8))
    assert np.array_equal(tv.load(tmp_path / "libtiles.so")(x), x - x.max(1, keepdims=True))
    tv.export(program, tmp_path / "tiles.wasm", "wasm32")
    tv.export(program, tmp_path / "libbare.a", "cortex-m4")
    assert "map" in run("nm", tmp_path / "libbare.a")


X = tv.placeholder((3, N), name="X")
PLACED = tile.put_sharded(X, TILES)


def timed_on(target):
    return tv.build(tile.map(np.exp, PLACED, cycles=True)[1].array, [X], target)


def scheduled(directive):
    doubled = X * 2
    result = tile.map(np.exp, tile.put_sharded(doubled, TILES)).array
    s = tv.Schedule(final := result + 1)
    directive(s[doubled], s[result], s[final])
    return tv.build(s, [X])


@pytest.mark.parametrize(
    "misuse, message",
    [
        (
            lambda: tile.map(np.add, PLACED, tile.put_sharded(X, (0, 3, 5))),
            "tiles 5, 0, 3.*tiles 0, 3, 5",
        ),
        (lambda: tile.put_sharded(X, range(4)), "first dimension of 4"),
        (lambda: tile.put_sharded(np.float32(1), [0]), "first dimension of 1"),
        (lambda: tile.put_sharded(X, (1, 2, 1)), "repeat"),
        (lambda: tile.put_replicated(X, 3), "list or a range"),
        (lambda: tile.put_replicated(X, ()), "at least one"),
        (lambda: tile.put_replicated(X, range(2**60)), "from 0 to 65535"),
        (lambda: tile.put_replicated(X, [0.5]), "integer"),
        (lambda: tile.map(np.add, PLACED, X), "need a placement"),
        (lambda: tile.map(lambda x: x + X[0], PLACED), "X, which is not one of its arguments"),
        (lambda: tile.map(lambda x: None, PLACED), "returns nothing"),
        (lambda: tile.map(PLACED, PLACED), "function first"),
        (
            lambda: tile.map(lambda x: tile.map(abs, tile.put_replicated(x, [0])).array, PLACED),
            "one tile",
        ),
        (lambda: tile.gather(PLACED, [3], [0]), "3 shards"),
        (lambda: tile.gather(PLACED, [0, 1], [0]), "an index for each"),
        (lambda: tile.barrier(X), "on tiles"),
        (lambda: PLACED + 1, "tile.map"),
        (lambda: timed_on("opencl"), "no clock"),
        (lambda: scheduled(lambda a, b, c: a.compute_inline()), "whole array"),
        (lambda: scheduled(lambda a, b, c: a.layout(lambda i, j: (j, i))), "dense array"),
        (lambda: scheduled(lambda a, b, c: a.compute_at(c, c.axes[0])), "also read outside"),
        (lambda: scheduled(lambda a, b, c: b.compute_at(c, c.axes[0])), "tile map"),
        (lambda: tv.tune(tile.map(np.exp, PLACED).array, [X], {"N": 4}), "cannot check"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(tv.Error, match=message):
        misuse()
