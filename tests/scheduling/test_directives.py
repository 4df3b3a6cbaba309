"""Each directive keeps the answer at awkward sizes, and does to the code what it says."""

import numpy as np
import pytest
from support import (
    M,
    N,
    assert_gives,
    blur,
    innermost_loops,
    loop_ir,
    matmul,
    numpy_blur,
    uses_vectors,
    vector,
    whole_numbers,
)

import tvmfront as tv
from tvmfront.analysis.term import TRUE, accesses, walk
from tvmfront.lower import ir

MATMUL_SIZES = [(0, 3, 2), (3, 5, 0), (1, 1, 1), (6, 16, 256), (97, 33, 259), (199, 50, 521)]
IMAGE_SIZES = [(1, 1), (2, 3), (7, 16), (33, 67), (70, 300)]


def check_matmul(s, A, B):
    kernel = tv.build(s, [A, B])
    for m, n, k in MATMUL_SIZES:
        a, b = whole_numbers((m, k), A.dtype), whole_numbers((k, n), B.dtype, 1)
        assert_gives(kernel, [a, b], a.astype(s.outputs[0].dtype) @ b)
    return kernel


def check_blur(s, image, mode="edge"):
    kernel = tv.build(s, [image])
    for shape in IMAGE_SIZES:
        data = whole_numbers(shape, image.dtype)
        assert_gives(kernel, [data], numpy_blur(data, mode))


def test_split_into_fixes_the_outer_extent():
    A, B, C = matmul()
    s = tv.Schedule(C)
    part, _ = s[C].split_into("i", 4)
    s[C].parallel(part)
    s[s.cache_read(A, "local", [C])].compute_at(C, part)
    s[C].vectorize(s[C].split_into(s[C].split("j", 24)[1], 3)[1])
    s[s.rfactor(C, s[C].split_into("k", 5)[0])].compute_at(C, part)
    assert "for i.outer in parallel(4):" in str(s) and "lanes=8" in str(s)
    check_matmul(tv.Schedule.from_json(C, s.to_json()), A, B)


def test_split_into_refuses_an_extent_that_varies():
    A = vector()
    s = tv.Schedule(tv.compute((N,), lambda i: tv.sum(A[k := tv.reduce_axis(i)], k), name="S"))
    with pytest.raises(tv.ScheduleError, match="split_into on k of S: its extent varies"):
        s["S"].split_into("k", 2)


def packed_matmul():
    A, B, C = matmul()
    s = tv.Schedule(C)
    i, j = s[C].axes
    io, jo, ii, ji = s[C].tile(i, j, 6, 16)
    ic, io = s[C].split(io, 16)
    ko, ki = s[C].split(s[C].reduce_axes[0], 256)
    s[C].reorder(ic, ko, jo, io, ki, ii, ji)
    s[C].accumulate_at(io)
    s[C].unroll(ii)
    s[C].vectorize(ji)
    s[C].parallel(ic)
    Ap = s.cache_read(A, "local", [C])
    s[Ap].compute_at(s[C], ko)
    s[Ap].layout(lambda i, k: (i // 6, k, i % 6))
    Bp = s.cache_read(B, "global", [C])
    s[Bp].layout(lambda k, j: (j // 16, k, j % 16))
    return s, A, B


def is_clean(loop):
    """Vector code with no guard, mask, clamp or gather that varies inside the loop."""
    body, terms = list(ir.statements(loop.body)), ir.all_terms(loop.body)
    clamps = [
        t for t in walk(terms) if t.op in ("least", "greatest", "reflect", "symmetric", "wrap")
    ]
    return (
        all(isinstance(each, ir.Store) and each.places[0].lanes > 1 for each in body)
        and all(load.args[0] is TRUE for load in accesses(terms))
        and not any(loop.var in clamp.free or clamp.lanes > 1 for clamp in clamps)
    )


def written_by_clean_loops(s, inputs):
    loops = filter(is_clean, innermost_loops(loop_ir(s, inputs)))
    return {loop.body[0].places[0].attr.name: loop for loop in loops}


def test_packed_matmul():
    s, A, B = packed_matmul()
    assert uses_vectors(check_matmul(s, A, B), "fma")
    assert "allocate A.local: float32[16, 256, 6]" in str(s)
    assert len(written_by_clean_loops(s, [A, B])["C.total"].body) == 6


def test_255_split_by_64():
    A, B = (tv.placeholder((255,)) for _ in range(2))
    C = tv.compute((255,), lambda i: A[i] + B[i])
    s = tv.Schedule(C)
    s[C].vectorize(s[C].split("i", 64)[1])
    kernel, a = tv.build(s, [A, B]), whole_numbers(255)
    assert_gives(kernel, [a, a], a + a)
    assert uses_vectors(kernel, "add")


@pytest.mark.parametrize("mode", ["edge", "constant", "reflect", "wrap"])
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_interior_tiles_have_no_guard_or_clamp(mode, dtype):
    image, across, out = blur(dtype, mode)
    s = tv.Schedule(out)
    yo, xo, _, xi = s[out].tile("y", "x", 8, 128)
    s[out].vectorize(s[out].split(xi, 16)[1])
    s[out].parallel(yo)
    s[across].compute_at(out, xo)
    s[across].vectorize("x")
    check_blur(s, image, mode)
    assert set(written_by_clean_loops(s, [image])) == {"across", "out"}
    if mode != "wrap":  # A window that wraps reaches both ends.
        assert f"allocate across: {dtype}[10, 128]" in str(s)


def test_code_does_not_double_with_each_split():
    def stores(splits):
        image, across, _ = blur()
        s = tv.Schedule(across)
        x = "x"
        for factor in (1000, 301, 97, 43, 16)[-splits:]:
            x = s[across].split(x, factor)[1]
        s[across].vectorize(x)
        return sum(isinstance(each, ir.Store) for each in ir.statements(loop_ir(s, [image])))

    assert stores(5) <= stores(1) + 1


def test_sliding_window_folds_its_storage():
    image, across, out = blur()
    s = tv.Schedule(out)
    yo, yi = s[out].split("y", 16)
    s[out].parallel(yo)
    s[across].compute_at(out, yi)
    s[across].store_at(out, yo)
    for stage in across, out:
        s[stage].vectorize("x")
    check_blur(s, image)
    assert "allocate across: uint16[4, N]  # a ring" in str(s)
    assert "first_new" in str(s)


def test_producer_at_the_inner_loop_of_a_split_with_a_tail():
    A, k = tv.placeholder((101, 101)), tv.reduce_axis(101)
    sums = tv.compute((101,), lambda i: tv.sum(A[i, k], axis=k))
    out = tv.compute((101,), lambda i: sums[i])
    s = tv.Schedule(out)
    s[sums].compute_at(out, s[out].split("i", 100)[1])
    a = whole_numbers((101, 101))
    assert_gives(tv.build(s, [A]), [a], a.sum(1))


@pytest.mark.parametrize("place", ["x", "y"])
def test_producer_inside_a_vectorized_loop(place):
    image, across, out = blur()
    s = tv.Schedule(out)
    s[across].compute_at(out, place)
    s[out].vectorize(place)
    check_blur(s, image)


def test_parallel_loops_nest_and_hold_reductions():
    A, B, C = matmul()
    s = tv.Schedule(C)
    s[C].parallel("i")
    s[C].parallel("j")
    s[s.cache_write(C, "local")].compute_at(C, "i")
    s["C.local"].reorder("k", "j")
    s["C.local"].parallel("j")
    check_matmul(s, A, B)


def test_padded_layout_of_a_stage_with_a_producer_attached():
    image, across, out = blur()
    s = tv.Schedule(out)
    s[s.cache_read(image, "local", [across])].compute_at(across, "y")
    s[across].layout(lambda y, x: (x // 8, y + y // 3, x % 8))
    check_blur(s, image)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_fuse_rfactor_prefetch_and_outer_reduction_loops(dtype):
    A, B, C = matmul(dtype)
    s = tv.Schedule(C)
    ko, ki = s[C].split("k", 100)
    partial = s[s.rfactor(C, ko)]
    partial.vectorize(ki.name)
    partial.parallel(partial.fuse(*partial.axes[:2]))
    partial.prefetch(B, "j", 2)
    s[C].reorder(ko, "i", "j")
    s[C].vectorize(s[C].fuse("i", "j"))
    assert any(word in check_matmul(s, A, B).source() for word in ("prefetch", "prfm"))


def test_fused_axes_vectorize_as_one_row():
    A = tv.placeholder((M, N, 3))
    out = tv.compute(A.shape, lambda *i: A[i] * 2)
    s = tv.Schedule(out)
    s[out].vectorize(s[out].fuse(*s[out].axes))
    kernel, a = tv.build(s, [A]), whole_numbers((9, 7, 3))
    assert_gives(kernel, [a], a * 2)
    np.testing.assert_array_equal(kernel(a[::2, 1:]), a[::2, 1:] * 2)
    assert not any(term.op == "modulo" for term in walk(ir.all_terms(loop_ir(s, [A]))))


def test_a_reduction_inside_an_expression_is_a_stage():
    A, k = tv.placeholder((M, N), name="A"), tv.reduce_axis(N, "k")
    out = tv.compute((M, N), lambda i, j: A[i, j] - tv.max(A[i, k], axis=k), name="out")
    s = tv.Schedule(out)
    (largest,) = s[out].reductions
    assert not s[out].reduce_axes
    assert str(s).index("out.max[i] =") < str(s).index("for j")
    largest.vectorize(k)
    largest.compute_root()
    a = whole_numbers((5, 43))
    assert_gives(tv.build(s, [A]), [a], a - a.max(1, keepdims=True))


def test_area_resize_with_a_window_that_depends_on_sizes():
    H, W, OH, OW = tv.sizes("H W OH OW")
    image = tv.placeholder((H, W), "uint8", name="image")
    linear = tv.compute((H, W), lambda y, x: image[y, x].astype("float32"), name="linear")

    def window(i, old, new):
        return i * old // new, ((i + 1) * old + new - 1) // new

    def area(y, x):
        r, c = tv.reduce_axis(window(y, H, OH), "r"), tv.reduce_axis(window(x, W, OW), "c")
        return tv.sum(linear[r, c], axis=[r, c])

    out = tv.compute((OH, OW), area, name="out")
    s = tv.Schedule(out)
    yo, xo, _, xi = s[out].tile("y", "x", 4, 8)
    s[out].vectorize(xi)
    s[out].parallel(yo)
    s[linear].compute_at(out, xo)
    s[linear].vectorize("x")
    kernel = tv.build(s, [image])
    for h, w, oh, ow in (37, 101, 5, 19), (3, 4, 7, 9), (1, 1, 1, 1), (8, 8, 0, 3):
        data = whole_numbers((h, w), "uint8")
        cells = [
            data[slice(*window(y, h, oh)), slice(*window(x, w, ow))].sum()
            for y in range(oh)
            for x in range(ow)
        ]
        assert_gives(kernel, [data], np.float32(cells).reshape(oh, ow), OH=oh, OW=ow)


def test_a_placed_producer_needs_memory_for_a_tile_only():
    A = vector()
    huge = tv.compute((2**20, 2**20, N), lambda a, b, i: A[i] + a - b, name="huge")
    out = tv.compute((N,), lambda i: huge[i % 7, 2, i])
    s = tv.Schedule(out)
    a = whole_numbers(1000)
    with pytest.raises(MemoryError, match="compute_at"):
        tv.build(s, [A])(a)
    s[huge].compute_at(out, s[out].split("i", 64)[0])
    assert_gives(tv.build(s, [A]), [a], np.float32(a + np.arange(1000) % 7 - 2))


def test_printing():
    _, _, C = matmul()
    s = tv.Schedule(C)
    jo, ji = s[C].split("j", 4)
    s[C].reorder(jo, "k", ji)
    s[C].vectorize(ji)
    s[C].parallel("i")
    assert str(s).splitlines() == [
        "for i in parallel(M):",
        "  for j.outer in range((N + 3) // 4):",
        "    accumulate C in [4]",
        "    for k in range(K):",
        "      for j.inner in vectorized(min(4, N - j.outer * 4), lanes=4):",
        "        C[i, j.outer * 4 + j.inner] = sum(..., A, B)",
    ]


def test_vectorizing_along_a_ring_of_one_element():
    A, B, C = matmul("int32")
    s = tv.Schedule(C)
    partial = s[s.rfactor(C, "k")]
    partial.vectorize(partial.split("k", 5)[1])
    partial.compute_at(C, "k")
    partial.store_at(C, "i")
    check_matmul(s, A, B)
