"""`tv.attention` beside PyTorch's, and the half of it that a causal mask leaves out."""

import numpy as np
import pytest
import torch
from support import AVX2

import tvmfront as tv

rng = np.random.default_rng(0)
flash = torch.nn.functional.scaled_dot_product_attention


def normal(*shape):
    return rng.normal(size=shape).astype("float32")


def test_causal_attention_at_any_lengths():
    L, S = tv.sizes("L S")
    inputs = [tv.placeholder((2, n, 8)) for n in (L, S, S)]
    s = tv.schedules.default(tv.attention(*inputs, causal=True))
    assert "\nallocate einsum" not in f"\n{s}"
    kernel = tv.build(s, inputs)
    for queries, keys in (1, 1), (37, 37), (300, 290), (5, 70):
        arrays = [normal(2, n, 8) for n in (queries, keys, keys)]
        expected = flash(*map(torch.from_numpy, arrays), is_causal=True)
        np.testing.assert_allclose(kernel(*arrays), expected, atol=1e-5)


def test_a_tile_stops_at_the_edge_of_a_triangle():
    A, k = tv.placeholder((512, 512), name="A"), tv.reduce_axis(512, "k")
    C = tv.compute((512, 512), lambda i, j: tv.sum(A[i, k] * A[k, j], k, where=k <= i))
    (loop, *_) = (
        x for x in tv.schedules.default(C, AVX2).to_text(AVX2).splitlines() if "for k.inner in" in x
    )
    assert "i.inner.outer" in loop


@pytest.mark.parametrize("mask", [normal(5, 7), normal(3, 1, 7) > 0, normal(5, 1) > 0])
def test_masks_and_shared_keys(mask):
    arrays = normal(3, 5, 4), normal(1, 7, 4), normal(1, 7, 6), mask
    got = tv.evaluate(tv.attention(*arrays, scale=0.3), [])()
    np.testing.assert_allclose(got, flash(*map(torch.from_numpy, arrays), scale=0.3), atol=1e-5)


def test_its_gradient():
    q, k, v = (normal(6, 4) for _ in range(3))
    ours = tv.grad(lambda q: (tv.attention(q, k, v, causal=True) ** 2).sum())(q)
    given = torch.from_numpy(q).requires_grad_()
    (flash(given, *map(torch.from_numpy, (k, v)), is_causal=True) ** 2).sum().backward()
    np.testing.assert_allclose(ours, given.grad, atol=1e-5)


@pytest.mark.parametrize("shapes", [[(4,), (3, 4), (3, 4)], [(2, 4), (3, 4), (2, 4)]])
def test_shapes_that_do_not_fit(shapes):
    with pytest.raises(tv.DefinitionError, match="attention takes queries"):
        tv.attention(*map(tv.placeholder, shapes))
