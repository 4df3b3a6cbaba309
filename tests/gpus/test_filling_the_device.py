"""With no schedule written, kernels are right at odd sizes, coalesced, and have enough blocks."""

import re

import fake_cuda
import numpy as np
import pytest
from fake_cuda import machine_code, sectors
from support import K, M, N, assert_gives, device_named, whole_numbers

import tvmfront as tv
from tvmfront.base import dtypes

SM_80 = tv.Target(arch="sm_80")
X = tv.placeholder((M, N), name="X")
on_the_test_driver = pytest.mark.skipif(fake_cuda.HAS_REAL_GPU, reason="only it can count")
FUNCTIONS = {
    "total": lambda x: x.sum(),
    "column sums": lambda x: x.sum(0),
    "row maxima": lambda x: x.argmax(1),
    "transpose": lambda x: x.T + 1,
    "broadcast": lambda x: x + x[0].copy() * 2,
    "centred": lambda x: x * 2 - x.max(1, keepdims=True) + x.sum(1, keepdims=True),
    "running rows": lambda x: np.cumsum(x, 1),
    "running columns": lambda x: np.maximum.accumulate(x, 0),
}


def cross(x):
    padded = np.pad(x, 1, "edge")
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]


def histogram(x):
    at = tuple(map(tv.reduce_axis, x.shape))
    return tv.scatter((256,), (x[at],), 1, axis=list(at))


# Each has a form of its own at these typical sizes, which leaves this mark in its loops.
FORMS = {
    "strips": (lambda x: np.cumsum(x, 0), "float32", "a pipeline of 2 stages"),
    "windows": (cross, "uint8", "uint8[34, 288] for the block"),
    "counts": (histogram, "uint8", "uint8[1, 16] for the thread"),
    "rows": (lambda x: x[x[:, 0].astype("int32")], "float32", "lanes=4"),
}


def automatic(out, inputs, device, **sizes):
    """With none of the sizes as a constant."""
    return tv.build(tv.schedules.default(out, device, sizes=sizes), inputs, device)


@pytest.mark.parametrize(
    ("name", "kind"),
    [(x, y) for n, x in enumerate(FUNCTIONS) for y in ("cuda", ("opencl", "vulkan")[n % 2])],
)
def test_schedules_for_large_arrays_are_right_at_any_size(name, kind):
    kernel = automatic(FUNCTIONS[name](X), [X], device_named(kind), M=1024, N=1024)
    for shape in (1, 1), (3, 4099), (2053, 3), (130, 68):
        x = whole_numbers(shape)
        assert_gives(kernel, [x], FUNCTIONS[name](x))


@on_the_test_driver
@pytest.mark.parametrize(
    ("function", "shape"),
    [(np.transpose, (256, 256)), (lambda x: x.sum(0), (349_526, 3)), (tv.softmax, (64, 1000))],
)
def test_hardly_more_sectors_are_touched_than_must_be(function, shape):
    A, x, device = tv.placeholder(shape), whole_numbers(shape), device_named("cuda")
    result, launches = sectors.launches(lambda: tv.build(function(A), [A], device), [x])
    np.testing.assert_allclose(result, tv.evaluate(function(A), [A])(x), rtol=1e-5)
    assert 1 <= sum(each.requested for each in launches) / sectors.least([x, result]) <= 1.25


@pytest.mark.parametrize("name", FORMS)
def test_scans_stencils_histograms_and_gathers_are_right_at_any_size(name, gpu):
    function, dtype, mark = FORMS[name]
    out = function(A := tv.placeholder((M, N), dtype))
    s = tv.schedules.default(out, gpu, sizes={"M": 4096, "N": 4096})
    assert mark in s.to_text(SM_80)
    kernel = tv.build(s, [A], gpu)
    for shape in (1, 1), (3, 1030), (530, 3), (70, 528):
        x = np.random.default_rng(0).integers(0, min(shape[0], 60), shape).astype(dtype)
        assert_gives(kernel, [x], tv.evaluate(out, [A])(x))


@on_the_test_driver
@pytest.mark.parametrize("name", FORMS)
def test_scans_stencils_histograms_and_gathers_read_each_sector_about_once(name):
    function, dtype, _ = FORMS[name]
    out, device = function(A := tv.placeholder((M, N), dtype)), device_named("cuda")
    x = np.random.default_rng(0).integers(0, 60, (128, 1024)).astype(dtype)
    result, launches = sectors.launches(lambda: automatic(out, [A], device, M=4096, N=4096), [x])
    assert sum(each.requested for each in launches) / sectors.least([x, result]) <= 1.25


def test_running_sums_along_many_short_rows(gpu):
    A, x = tv.placeholder((M, 10)), whole_numbers((300, 10))
    assert_gives(tv.build(np.cumsum(A, 1), [A], gpu), [x], np.cumsum(x, 1))


def test_a_bad_row_of_a_wide_gather_is_reported(gpu):
    rows = tv.placeholder((K,), "int32", name="rows")
    kernel = automatic(X[rows], [X, rows], gpu, M=4096, N=4096, K=4096)
    with pytest.raises(tv.BoundsError, match="7"):
        kernel(whole_numbers((3, 64)), np.int32([0, 7, 2]))


@on_the_test_driver
def test_the_count_shows_a_read_that_is_not_coalesced():
    x, device = whole_numbers((64, 64)), device_named("cuda")
    _, (launch,) = sectors.launches(lambda: tv.build(tv.Schedule(X.T), [X], device), [x])
    # Each element that is read has a sector to itself, and a block has four columns.
    assert launch == (16, 256, 64 * 64 + 512, 16 * 64 + 512)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_million_elements_make_two_blocks_for_each_multiprocessor(name):
    for shape in (1024, 1024), (349_526, 3), (3, 349_526), (32, 32_768):
        text = tv.schedules.default(FUNCTIONS[name](tv.placeholder(shape)), SM_80).to_text(SM_80)
        launches = re.split(r"\n(?=for)", text)
        blocks = (np.prod([*map(int, re.findall(r"blockIdx..\((\d+)\)", x))]) for x in launches)
        assert max(blocks) >= 2 * 132, shape


def test_a_row_stays_in_registers_and_a_short_one_has_part_of_a_warp():
    A = tv.placeholder((M, 32))
    source = tv.build(tv.softmax(A), [A], SM_80).source()
    assert source.count("tvf_load4(") == 2 and source.count("tvf_exchange(") == 1 + 2 * 3
    # Only each row's maximum and sum are shared.
    assert re.findall(r"__shared__ .*\[(\d+)\]", source) == ["16", "16"]
    counts = machine_code.of(source, SM_80).counts()
    assert (counts["spills"], counts["shuffles"], counts["16-byte global"]) == (0, 6, 2)


@pytest.mark.slow
def test_bfloat16_goes_to_tensor_cores_with_its_epilogue():
    A, B = tv.placeholder((M, K), "bfloat16"), tv.placeholder((N, K), "bfloat16")
    bias, bfloat16 = tv.placeholder((N,)), dtypes.to_numpy("bfloat16")
    out = np.maximum((A @ B.T) - bias, 0)
    kernel = automatic(out, [A, B, bias], device_named("cuda"), M=1024, N=1024, K=1024)
    assert kernel.source().count("__global__") == 1
    counts = machine_code.of(kernel.source(), SM_80).counts()
    assert counts["HMMA"] and counts["16-byte global"] and not counts["spills"]
    for m, n, k in (1, 1, 0), (70, 33, 40), (20, 17, 19):
        arrays = whole_numbers((m, k), bfloat16), whole_numbers((n, k), bfloat16), whole_numbers(n)
        assert_gives(kernel, arrays, tv.evaluate(out, [A, B, bias])(*arrays))


def attention(dtype):
    q, k, v = (tv.placeholder((2, n, 24), dtype) for n in (M, N, N))
    scores = q @ np.swapaxes(k, 1, 2) * 0.25
    masked = tv.compute((2, M, N), lambda b, i, j: tv.where(j >= 2 * i, scores[b, i, j], -np.inf))
    return tv.softmax(masked) @ v, [q, k, v]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "dtype"), [("cuda", "float16"), ("vulkan", "float32")])
def test_attention_is_one_launch_with_no_square_buffer(kind, dtype):
    (out, inputs), device = attention(dtype), device_named(kind)
    s = tv.schedules.default(out, device, sizes={"M": 2048, "N": 2048})
    assert not re.search(r"^allocate", s.to_text(device), re.M)
    kernel, random = tv.build(s, inputs, device), np.random.default_rng(0)
    assert ("wmma.mma" in kernel.source()) == (kind == "cuda")
    # Late rows have whole parts masked, and the last ones every key.
    for m, n in (1, 1), (70, 131):
        arrays = [random.standard_normal((2, x, 24)).astype(dtype) for x in (m, n, n)]
        expected = tv.evaluate(out, inputs)(*arrays)
        np.testing.assert_allclose(kernel(*arrays), expected, atol=8 * np.finfo(dtype).eps)


def test_attention_whose_weights_are_needed_too_is_left_apart():
    q, v = tv.placeholder((M, 32)), tv.placeholder((M, 32))
    weights = tv.softmax(q @ q.T)
    assert "split_softmax" in tv.schedules.default(weights @ v, SM_80).to_python()
    assert "split_softmax" not in tv.schedules.default([weights @ v, weights], SM_80).to_python()


def test_the_model_sees_coalescing_bank_conflicts_and_occupancy():
    def estimate(s):
        return re.search(r"About ([\d,]+) cycles in (.*)", tv.build(s, [A], SM_80).explain())

    def cycles(s):
        return int(estimate(s)[1].replace(",", ""))

    A = tv.placeholder((2048, 2048))
    out = tv.compute(A.shape, lambda i, j: A[j, i], name="out")
    tiled = tv.schedules.default(out, SM_80)
    padded = tv.Schedule.from_json(out, tiled.to_json())
    unpadded = tv.Schedule.from_json(out, tiled.to_json().replace("* 33", "* 32"))
    assert cycles(padded) < cycles(unpadded) < cycles(tv.Schedule(out))
    assert estimate(tiled)[2].startswith("4,096 blocks of 128, with room for")
