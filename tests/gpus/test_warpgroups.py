"""Products by wgmma, as the automatic schedule for sm_90a writes them."""

import dataclasses

import fake_cuda
import ml_dtypes
import numpy as np
import pytest
from fake_cuda import machine_code
from fake_cuda.libraries import driver_calls
from support import K, M, N, assert_gives, device_named, matmul, whole_numbers

import tvmfront as tv
from tvmfront import tile
from tvmfront.runtime.owners import Stream

SM_90A = tv.Target(arch="sm_90a")


def on_wgmma(outputs, target=SM_90A, **options):
    return "with wgmma:" in tv.schedules.default(outputs, target, **options).to_text(target)


def built(result, inputs, hopper, shape=None):
    """Two blocks take all the tiles in turn."""
    target = dataclasses.replace(hopper.target, cores=2)
    choices = {}
    for what in "epilogue", "register_tile", "tensor_cores", "warpgroups", *["tile"] * bool(shape):
        offered = (x for x in tv.schedules.space(result, target, choices) if x.endswith(f".{what}"))
        choices |= dict.fromkeys(offered, shape if what == "tile" else True)
    s = tv.Schedule.from_json(result, tv.schedules.default(result, target, choices).to_json())
    kernel = tv.build(s, inputs, hopper)
    assert "wgmma.mma_async" in kernel.source()
    return kernel


def numbers(shape, dtype="float16", seed=0):
    kind = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    return (whole_numbers(shape, "f", seed) - 3).astype(kind)


def product(a, b):
    return a.astype("f") @ b.astype("f")


def test_only_large_products_of_halves_get_it():
    C = matmul("float16")[2]
    assert on_wgmma(C) and on_wgmma(matmul("bfloat16")[2]) and on_wgmma(tv.softmax(C))
    assert on_wgmma(C, sizes={"M": 1024, "N": 1024, "K": 1024})
    for sizes in {"M": 256, "N": 256}, {"M": 8}, {"K": 32}:
        assert not on_wgmma(C, sizes=sizes)
    assert not on_wgmma(matmul()[2]) and not on_wgmma(C, tv.Target(arch="sm_90"))
    images, filters = (tv.placeholder(x, "float16") for x in ((8, 128, 99, 99), (128, 128, 1, 3)))
    assert not on_wgmma(tv.conv2d(images, filters))


@pytest.mark.parametrize("dtype, shape", [("float16", "128x256"), ("bfloat16", "64x128")])
def test_any_size(hopper, dtype, shape):
    A, B, C = matmul(dtype)
    kernel = built(C, [A, B], hopper, shape)
    for m, n, k in (130, 264, 200), (257, 131, 333), (1, 1, 1), (3, 8, 0), (0, 8, 8), (9, 16, 64):
        a, b = numbers((m, k), dtype), numbers((k, n), dtype, 1)
        assert_gives(kernel, [a, b], product(a, b).astype(a.dtype))


@pytest.mark.skipif(fake_cuda.HAS_REAL_GPU, reason="it counts the test driver's calls")
def test_only_an_operand_that_tma_cannot_read_is_copied(hopper):
    A, B, C = matmul("float16")
    kernel, flat, b = built(C, [A, B], hopper), numbers(4 * 64 + 1), numbers((64, 8))
    there, right = hopper.array(flat), hopper.array(b)
    for start, launches in (0, 1), (1, 2):
        a = Stream(hopper, 0).view(there._address + 2 * start, (4, 64), "float16")
        with driver_calls() as calls:
            result = kernel(a, right)
        assert calls.count("cuLaunchKernel") == launches
        assert np.array_equal(result.numpy(), product(flat[start:][:256].reshape(4, 64), b))


@pytest.mark.slow
def test_transposes_batches_and_an_epilogue(hopper):
    A, B = tv.placeholder((3, K, M), "float16", "A"), tv.placeholder((N, K), "float16", "B")
    bias = tv.placeholder((N,), "float32", "bias")
    result = np.maximum(np.einsum("bkm,nk->bmn", A, B) + bias, 0)
    kernel = built(result, [A, B, bias], hopper, "128x128")
    for m, n, k in (136, 72, 72), (67, 13, 5):
        a, b, c = numbers((3, k, m)), numbers((n, k), seed=1), numbers(n, "f")
        assert_gives(kernel, [a, b, c], np.maximum(product(a.swapaxes(1, 2), b.T) + c, 0))


@pytest.mark.slow
def test_operands_that_are_expressions_or_the_same_array(hopper):
    X = tv.placeholder((70, 80), "float32", "X")
    H = tv.placeholder((70, 80), "float16", "H")
    x, h = numbers((70, 80), "f"), numbers((70, 80), seed=1)
    for function in (
        lambda x, h: (x + 1).astype("float16")[2:].T @ h[:-2, ::-1],
        lambda x, h: h[:, :70] @ h[:, :70].T,
        lambda x, h: h @ h.T,
    ):
        assert_gives(built(function(X, H), [X, H], hopper), [x, h], function(x, h))


def by_hand(rows=100, columns=40):
    A, B, C = matmul("float16")
    s = tv.Schedule(C)
    y, x, i, _ = s[C].tile("i", "j", rows, columns)
    s[C].bind(y, "blockIdx.y")
    s[C].bind(x, "blockIdx.x")
    s[C].tensorize(i, "wgmma")
    return s, [A, B]


@pytest.mark.parametrize(
    "columns, name", [(40, "hopper"), (13, "hopper"), (40, "cuda"), (4, "cpu")]
)
def test_by_hand_with_any_tile_on_any_target(hopper, columns, name):
    kernel = tv.build(*by_hand(100, columns), hopper if name == "hopper" else device_named(name))
    assert ("wgmma" in kernel.source()) == (name == "hopper")
    a, b = numbers((110, 72)), numbers((72, 48), seed=1)
    assert_gives(kernel, [a, b], product(a, b).astype("float16"))


@pytest.mark.parametrize(
    "rows, more, message",
    [
        (200, lambda s: None, "up to 128 rows"),
        (64, lambda s: s["C"].split("k", 64), "a whole reduction"),
        (64, lambda s: s[s.cache_read("A", "shared", "C")].compute_at("C", "j.outer"), "at root"),
    ],
)
def test_misuse_is_explained(rows, more, message):
    s, _ = by_hand(rows)
    with pytest.raises(tv.ScheduleError, match=message):
        more(s)
        s.to_text(SM_90A)


@pytest.mark.slow
def test_in_a_compiled_loop_and_in_a_tile_map(hopper):
    def twice(x, steps):
        for _ in range(steps):
            x = x @ x
        return x

    X, steps = tv.placeholder((N, N), "float16", "X"), tv.scalar("steps", "int64")
    kernel = tv.build(tv.jit(twice)(X, steps), [X, steps], hopper)
    x = np.roll(np.eye(24, dtype="float16"), 1, 0)
    assert "wgmma" in kernel.source() and np.array_equal(kernel(x, 3), twice(x, 3))
    mapped = tv.jit(lambda x: tile.map(np.matmul, x, x), target=hopper)
    assert np.array_equal(np.asarray(mapped(tile.put_replicated(x, [0, 1])))[1], x @ x)


@pytest.mark.slow
def test_machine_code():
    A, B, C = matmul("float16")
    source = tv.build(C, [A, B], SM_90A).source()
    code = machine_code.of(source, SM_90A)
    assert all(x in code.listing for x in ("HGMMA.64x256x16", "UTMALDG", "USETMAXREG", "STG.E.128"))
    assert not code.counts()["spills"] and not machine_code.warnings_about(source, SM_90A)
