"""With no schedule written, each kind of program gets the loops that suit it."""

import re
import runpy

import numpy as np
import pytest
from support import AVX2, ROOT, K, M, N, assert_all_give, assert_gives, blur, loop_ir, whole_numbers

import tvmfront as tv
from tvmfront.analysis.term import accesses
from tvmfront.lower.ir import all_terms
from tvmfront.lower.passes.vectorize import strided

A, B = tv.placeholder((M, K), name="A"), tv.placeholder((K, N), name="B")


def loops(outputs, target=AVX2):
    return tv.schedules.default(outputs, target).to_text(target)


def at_root(text):
    return re.findall(r"^allocate (\S+):", text, re.MULTILINE)


def gathers(outputs, inputs):
    offsets = (
        x.args[1] for x in accesses(all_terms(loop_ir(tv.schedules.default(outputs), inputs)))
    )
    return [offset for offset in offsets if offset.lanes > 1 and not strided(offset)]


def test_cheap_stages_are_inlined_and_costly_ones_are_not_repeated():
    assert "allocate" not in loops(tv.tanh(A.T * 2)[::-1] + 1)
    assert at_root(loops(tv.exp(A[0]) * A)) == ["exp"]


def test_a_stencil_chain_slides():
    text = loops(blur()[2])
    assert "a ring" in text and not at_root(text)


@pytest.mark.parametrize("function", [tv.softmax, tv.layer_norm, lambda x: x.var(1)])
@pytest.mark.parametrize("target", [AVX2, tv.Target(arch="sm_80")], ids=["cpu", "gpu"])
def test_row_reductions_run_with_their_readers(function, target):
    assert not at_root(loops(function(A), target))


CONTRACTIONS = {
    "transposed": (lambda a, b: a.T @ b.T, (19, 70), (35, 19)),
    "batched": (lambda a, b: a @ b, (3, 1, 13, 9), (2, 9, 21)),
    "einsum": (lambda a, b: np.einsum("bik,kbj->jbi", a, b), (2, 17, 9), (9, 2, 11)),
    "broadcast and summed": (lambda a, b: (a[:, :, None] * b).sum(1), (13, 9), (9, 21)),
    "min-plus": (lambda a, b: (a[:, :, None] + b).min(1), (13, 9), (9, 21)),
    "skinny": (lambda a, b: a @ b, (2, 300), (300, 50)),
    "narrow": (lambda a, b: a @ b, (50, 300), (300, 2)),
    "with an epilogue": (lambda a, b: np.maximum(a @ b - b[0], 0).T, (101, 300), (300, 37)),
    "of computed operands": (lambda a, b: (a * a) @ (b // 2), (13, 9), (9, 21)),
}


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_contractions_get_a_register_tile(name, device):
    function, *shapes = CONTRACTIONS[name]
    inputs, arrays = list(map(tv.placeholder, shapes)), list(map(whole_numbers, shapes))
    out, choices = function(*inputs), {}
    # These are too small for a GPU to be given one unasked.
    for what, value in [(".register_tile", True), (".rows", 4), (".columns", 4)]:
        offered = tv.schedules.space(out, device, choices) if device.kind != "cpu" else ()
        choices |= {name: value for name in offered if name.endswith(what)}
    s = tv.schedules.default(out, device, choices)
    assert re.search(r"accumulate \S+ in \[\d+, \d+", s.to_text(device))
    assert_gives(tv.build(s, inputs, device), arrays, function(*arrays))


def test_an_epilogue_is_fused_and_the_operand_packed():
    bias, k = tv.placeholder((N,)), tv.reduce_axis(K)
    written_inside = tv.compute(
        (M, N), lambda i, j: tv.tanh(tv.sum(A[i, k] * B[k, j], k) + bias[j])
    )
    for out in tv.tanh(A @ B + bias), written_inside:
        assert not at_root(text := loops(out)) and "B.local" in text and "in [6, 16]" in text
        assert not at_root(loops(out, tv.Target(arch="sm_80")))


def test_a_narrow_contraction_takes_its_producers_in_bands():
    queries, keys = tv.placeholder((M, 16), name="Q"), tv.placeholder((N, 16), name="K")
    scores = queries @ keys.T
    out = (scores - scores.max(1, keepdims=True)) @ keys
    assert set(at_root(loops(out))) == {"K.global"}
    q, k = whole_numbers((131, 16)), whole_numbers((77, 16), seed=1)
    assert_gives(tv.build(out, [queries, keys]), [q, k], tv.evaluate(out, [queries, keys])(q, k))


def test_resampling_runs_in_bands_with_no_gather():
    image = tv.placeholder((M, N, 3), "uint8")
    out = runpy.run_path(ROOT / "examples/resize.py")["resized"](image, *tv.sizes("H W"))
    assert {*at_root(loops(out))} <= {"resized.sum"} and not gathers(out, [image])
    pixels, kernel = whole_numbers((36, 44, 3), "uint8") * 4, tv.build(out, [image])
    assert_gives(kernel, [pixels], pixels.reshape(18, 2, 22, 2, 3).mean((1, 3)).astype("uint8"))


def test_a_wide_stencil_loads_whole_vectors():
    a = tv.extend(A, "edge")
    down = tv.extend(
        tv.compute(A.shape, lambda y, x: sum(a[y + n, x] for n in range(-3, 4))), "edge"
    )
    assert not gathers(
        tv.compute(A.shape, lambda y, x: sum(down[y, x + n] for n in range(-3, 4))), [A]
    )


def test_scatters_run_in_parallel():
    n, d = tv.reduce_axis(M), tv.reduce_axis(K)
    label, a = tv.placeholder((M,), "uint8"), whole_numbers((70_001, 131))
    labels = a[:, 0].astype("uint8")
    counts = tv.scatter((8,), label[n], 1, axis=n)
    sums = tv.scatter((8, K), (label[n], d), A[n, d], axis=[n, d])
    assert "partial" in loops(counts) and "parallel" in loops(counts)
    assert re.search(r"range\(\(M \+ \d+\) // \d+\):\n.*parallel", loops(sums))
    wanted = np.bincount(labels), np.stack([a[labels == n].sum(0) for n in range(8)])
    assert_gives(tv.build([counts, sums], [label, A]), [labels, a], wanted)


def test_a_symbolic_scatter_has_private_copies_only_by_choice():
    n, d = tv.reduce_axis(M), tv.reduce_axis(K)
    label = tv.placeholder((M,), "int32")
    sums = tv.scatter((8, K), (label[n], d), A[n, d], axis=[n, d], name="sums")
    assert "partial" not in loops(sums)
    s = tv.schedules.default(sums, choices={"sums.copies": 4})
    assert "allocate sums.partial: float32[4, 8, K]" in str(s)
    kernel = tv.build(s, [label, A])
    for rows in 0, 1, 5, 1001:
        a, labels = whole_numbers((rows, 131)), np.arange(rows, dtype="int32") % 7
        assert_gives(kernel, [labels, a], np.stack([a[labels == k].sum(0) for k in range(8)]))


def test_reductions_are_blocked():
    few_rows = tv.placeholder((100, K))
    assert re.search(r"parallel.*\n.*k0.outer.*\n.*\n.*accumulate", loops(few_rows.sum(0)))
    assert re.search(r"allocate sum.partial: float32\[\(M \+ \d+\) // \d+, K", loops(A.sum(0)))
    assert "allocate sum.partial" in loops(A.sum()) and "parallel" in loops(A.sum())


def test_small_work_stays_serial():
    small = tv.placeholder((16, 16))
    for out in small + 1, small @ small, tv.softmax(small), small.sum(0):
        assert "parallel" not in loops(out)


def test_names_decide_nothing():
    def steps(*names):
        a, b = tv.placeholder((M, K), name=names[0]), tv.placeholder((K, N), name=names[1])
        k = tv.reduce_axis(K, "k")
        out = tv.compute((M, N), lambda i, j: tv.sum(a[i, k] * b[k, j], k), names[2])
        return re.sub("|".join(names), "", tv.schedules.default(out).to_json())

    assert steps("AA", "BB", "matmul") == steps("image", "blur", "softmax")


def test_the_result_can_be_saved_edited_and_varied():
    out = tv.maximum(A @ B, 0)
    space = tv.schedules.space(out)
    assert {"matmul.rows", "matmul.depth", "matmul.pack.B", "matmul.epilogue"} <= set(space)
    usual = tv.schedules.default(out)
    assert (
        tv.schedules.default(out, choices={k: v[0] for k, v in space.items()}).to_json()
        == usual.to_json()
    )
    varied = tv.schedules.default(out, choices={"matmul.rows": 2, "matmul.pack.B": "not at all"})
    assert "B.local" not in str(varied)
    edited = tv.Schedule.from_json(out, varied.to_json())
    edited["matmul"].prefetch(B, "k.inner.outer", 4)
    a, b = whole_numbers((9, 20)), whole_numbers((20, 33))
    assert_gives(tv.build(edited, [A, B]), [a, b], a @ b)
    for choices, message in (
        ({"matmul.rows": 7}, "use one of"),
        ({"rows": 2}, "not a choice"),
        ([1], "a dict"),
    ):
        with pytest.raises(tv.ScheduleError, match=message):
            tv.schedules.default(out, choices=choices)


@pytest.mark.slow
@pytest.mark.parametrize("gram", [lambda x: x @ x.T, lambda x: x.T @ x])
def test_a_product_of_a_matrix_with_itself_is_packed_too(gram):
    X, x = tv.placeholder((M, N), name="X"), whole_numbers((37, 53))
    C = gram(X)
    s = tv.schedules.default(C)
    assert (
        ".layout(" in s.to_python()
        and tv.Schedule.from_json(C, s.to_json()).to_json() == s.to_json()
    )
    assert tv.schedules.default(C, tv.Target(arch="sm_80")).to_python().count('"shared"') == 2
    assert_all_give(C, [X], [x], gram(x))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_deep_convolution_with_channels_first_is_vectorized_across_its_filters(stride):
    X, W = tv.placeholder((1, 32, M, N), name="X"), tv.placeholder((32, 32, 3, 3), name="W")
    Y = tv.maximum(tv.conv2d(X, W, padding=1, stride=stride) - 3000, 0)
    s = tv.schedules.default(Y)
    assert 'cache_read("W"' in s.to_python()
    arrays = [whole_numbers((1, 32, 5, 13)), whole_numbers(W.shape)]
    assert_gives(tv.build(s, [X, W]), arrays, tv.evaluate(Y, [X, W])(*arrays))
