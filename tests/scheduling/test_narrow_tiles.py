"""An edge that fits in half of a register tile runs in half of its lanes."""

import numpy as np
import pytest
from support import AVX2, K, M, N, assert_gives, loop_ir, whole_numbers

import tvmfront as tv
from tvmfront.lower.ir import Store, statements


def tiled(columns, lanes, reduce=tv.sum):
    A, B, k = tv.placeholder((M, K)), tv.placeholder((K, columns)), tv.reduce_axis(K)
    C = tv.compute((M, columns), lambda i, j: reduce(A[i, k] * B[k, j], axis=k))
    s = tv.Schedule(C)
    io, jo, ii, ji = s[C].tile(*s[C].axes, 3, lanes)
    s[C].reorder(io, jo, k, ii, ji)
    s[C].unroll(ii)
    s[C].vectorize(ji)
    return s, [A, B]


@pytest.mark.parametrize(
    ("columns", "lanes", "widths"),
    [(N, 16, {8, 16}), (40, 16, {8, 16}), (44, 16, {16}), (48, 16, {16}), (N, 8, {8})],
)
def test_only_an_edge_that_can_save_a_register_gets_a_copy(columns, lanes, widths):
    stores = (x for x in statements(loop_ir(*tiled(columns, lanes), AVX2)) if isinstance(x, Store))
    assert {x.places[0].lanes for x in stores if x.places[0].attr.accumulator} == widths


@pytest.mark.parametrize(("ours", "numpys"), [(tv.sum, np.sum), (tv.argmax, np.argmax)])
def test_every_width_of_edge(ours, numpys):
    lanes = 2 * tv.Target.host().lanes("float32")
    kernel = tv.build(*tiled(N, lanes, ours))
    for columns in range(2 * lanes + 2):
        a, b = whole_numbers((7, 5)), whole_numbers((5, columns), seed=1)
        assert_gives(kernel, [a, b], numpys(a[:, :, None] * b, axis=1))
