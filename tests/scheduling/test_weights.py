"""Layers with constant weights: their tiles, their prefetches, and what is fused with them."""

import numpy as np
import pytest
from support import AVX2, M, loop_ir, whole_numbers

import tvmfront as tv
from tvmfront.lower import ir

AVX512 = tv.Target(arch="x86_64", features={*AVX2.features, "avx512f", "avx512bw", "avx512vl"})


def layer(depth, width):
    x, w = tv.placeholder((M, depth), name="x"), whole_numbers((depth, width))
    return x, w, np.maximum(x @ tv.constant(w, name="w") + 1, 0)


@pytest.mark.parametrize("depth, width", [(24, 24), (301, 200), (1000, 96)])
def test_a_layer_is_right_for_any_number_of_rows(depth, width):
    x, w, y = layer(depth, width)
    kernel = tv.build(y, [x])
    for rows in 0, 1, 9, 16, 75:
        given = whole_numbers((rows, depth))
        np.testing.assert_array_equal(kernel(given), np.maximum(given @ w + 1, 0))


def test_a_single_row_does_not_pay_for_a_whole_tile():
    x, _, y = layer(64, 64)
    loops = (x for x in ir.statements(loop_ir(tv.schedules.default(y), [x])) if type(x) is ir.For)
    lengths = {len(loop.body) for loop in loops if loop.var.name.startswith("k")}
    assert min(lengths) * 4 <= max(lengths)


def test_short_rows_of_pixels_share_their_weights():
    x, w = whole_numbers((2, 11, 7, 300)), whole_numbers((300, 96))
    X = tv.placeholder((M, 11, 7, 300))
    for finish in (lambda y: y), (lambda y: y + 1):
        np.testing.assert_array_equal(tv.build(finish(X @ tv.constant(w)), [X])(x), finish(x @ w))


@pytest.mark.parametrize("width, tile", [(384, "[8, 48]"), (64, "[6, 64]"), (32, "[8, 32]")])
def test_the_tile_suits_the_weights(width, tile):
    assert f"in {tile}" in tv.schedules.default(layer(64, width)[2], AVX512).to_text(AVX512)


def test_large_weights_are_prefetched_between_multiplications():
    x, _, y = layer(512, 512)
    loops = (x for x in ir.statements(loop_ir(tv.schedules.default(y), [x])) if type(x) is ir.For)
    kinds = [{*map(type, loop.body)} for loop in loops]
    assert {ir.Prefetch} not in kinds and {ir.Prefetch, ir.Store} in kinds


def test_a_bias_stays_with_its_product_when_heads_are_split_off():
    y = layer(256, 256)[2]
    heads = y.reshape(M, 8, 32).transpose(1, 0, 2)
    text = tv.schedules.default(heads @ heads.mT, AVX2).to_text(AVX2)
    assert "\nallocate maximum:" in text and "allocate reshape:" not in text


@pytest.mark.parametrize("bits, block, rows", [(4, 32, ()), (4, 16, (M,)), (2, 64, (M,))])
def test_quantized_weights_are_unpacked_in_registers(bits, block, rows):
    def product(packed, scales, x):
        places = [packed >> shift & 2**bits - 1 for shift in range(0, 8, bits)]
        levels = np.stack(places, -1).reshape(7, 3, block).astype("float32")
        return x @ ((levels - 2) * scales[..., None]).reshape(7, -1).T

    packed = np.random.default_rng(0).integers(0, 256, (7, 3, block * bits // 8), "uint8")
    arrays = packed, whole_numbers((7, 3)), whole_numbers((6, 3 * block)[1 - len(rows) :])
    inputs = [tv.placeholder(x.shape, x.dtype) for x in arrays[:2]]
    inputs.append(tv.placeholder((*rows, 3 * block), name="x"))
    s = tv.schedules.default(product(*inputs))
    assert [x.name for x in s.summaries()] == ["x.global", "matmul"]
    np.testing.assert_array_equal(tv.build(s, inputs)(*arrays), product(*arrays))
