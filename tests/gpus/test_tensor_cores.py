"""wmma and `pipeline`. The test driver lands each asynchronous copy only when it is waited for."""

import re

import fake_cuda
import numpy as np
import pytest
from support import GPUS, K, M, N, assert_gives, device_named, matmul, whole_numbers

import tvmfront as tv
from tvmfront.codegen import cuda
from tvmfront.lower.emit import pipelines

SIZES = (64, 128, 64), (70, 136, 136), (33, 131, 101), (1, 1, 1), (5, 7, 0)


def in_float32(A, B, a=lambda A, i, k: A[i, k], b=lambda B, k, j: B[k, j], shape=(M, N, K)):
    k = tv.reduce_axis(shape[2], "k")

    def element(i, j):
        return tv.sum(a(A, i, k).astype("float32") * b(B, k, j).astype("float32"), axis=k)

    return tv.compute(shape[:2], element, name="C")


def halves(*shapes):
    return [
        tv.placeholder(shape, "float16", name) for shape, name in zip(shapes, "AB", strict=True)
    ]


def on_tensor_cores(C, **options):
    return tv.schedules.tensor_core_matmul(tv.Schedule(C), C, **options)


def assert_multiplies(kernel, sizes=SIZES, dtype="float16", result="float32", turn=lambda x: x):
    for m, n, k in sizes:
        a, b = whole_numbers((m, k), dtype), whole_numbers((k, n), dtype, seed=1)
        expected = (a.astype("float32") @ b.astype("float32")).astype(result)
        assert_gives(kernel, [turn(a), turn(b)], expected)


@pytest.mark.slow
@pytest.mark.parametrize("stages", [2, 3])
def test_the_matmul_is_right_at_odd_sizes(stages):
    A, B = halves((M, K), (K, N))
    kernel = tv.build(
        on_tensor_cores(in_float32(A, B), stages=stages), [A, B], device_named("cuda")
    )
    assert "wmma.mma" in kernel.source() and "tvf_start_copy16" in kernel.source()
    assert_multiplies(kernel)


@pytest.mark.slow
def test_transposed_batched_and_fixed_shapes():
    device = device_named("cuda")
    A, B = halves((K, M), (N, K))
    C = in_float32(A, B, lambda A, i, k: A[k, i], lambda B, k, j: B[j, k])
    kernel = tv.build(on_tensor_cores(C), [A, B], device)
    assert "tvf_wmma_multiply_col_col" in kernel.source()
    assert_multiplies(kernel, turn=lambda x: x.T.copy())
    for left, right in ((3, 20, 40), (3, 40, 9)), ((1, 5), (5, 2)):
        A, B = halves(left, right)
        a, b = whole_numbers(left, "float16"), whole_numbers(right, "float16")
        assert_gives(tv.build(on_tensor_cores(A @ B), [A, B], device), [a, b], a @ b)


def test_operands_may_be_anywhere_and_have_borders():
    A, B = halves((M, K), (K, N))
    C = in_float32(A, B, lambda A, i, k: tv.extend(A, "constant", 1)[i - 1, k])
    s = tv.Schedule(C)
    y, x, i, j = s[C].tile("i", "j", 16, 16)
    steps, k = s[C].split("k", 16)
    s[C].reorder(steps, k, j, i)
    s[C].bind(y, "blockIdx.y")
    s[C].bind(x, "blockIdx.x")
    s[C].tensorize(k, "wmma")
    s = tv.Schedule.from_json(C, s.to_json())
    a, b = whole_numbers((19, 21), "float16"), whole_numbers((21, 35), "float16")
    expected = np.vstack([np.ones((1, 21), "float32"), a[:-1]]) @ b
    assert_gives(tv.build(s, [A, B], device_named("cuda")), [a, b], expected)


@pytest.mark.parametrize("name", ["cpu", "opencl"])
def test_other_targets_run_the_same_schedule_as_loops(name):
    A, B, C = matmul("float16")
    kernel = tv.build(on_tensor_cores(C, stages=2), [A, B], device_named(name))
    assert_multiplies(kernel, SIZES[2:], result="float16")


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_real_code_has_the_instructions_and_no_spills(arch):
    A, B, C = matmul("float16")
    source = tv.build(on_tensor_cores(C), [A, B], device_named("cuda")).source()
    cubin, ptx = cuda.images(source, tv.Target(arch=arch))
    for instruction in b"wmma.load.a", b"wmma.mma.sync", b"cp.async.cg", b"cp.async.wait_group 1":
        assert instruction in ptx
    assert b".local" not in ptx and stack_bytes(cubin) == 0


def stack_bytes(cubin):
    """The frame size in the .nv.info section. Spilled registers are kept there."""
    (size,) = re.findall(rb"(?s)\x04\x11\x08\x00....(....)", cubin)
    return int.from_bytes(size, "little")


def test_a_spill_would_be_seen():
    source = """extern "C" __global__ void __launch_bounds__(1024) f(volatile float *x) {
        float kept[200];
        _Pragma("unroll") for (int n = 0; n < 200; n++) kept[n] = x[n];
        _Pragma("unroll") for (int n = 0; n < 200; n++) x[n] = kept[199 - n];
    }"""
    assert stack_bytes(cuda.images(source, tv.Target(arch="sm_80"))[0]) > 0


def pipelined_matmul(device, stages):
    A, B, C = matmul()
    s = tv.schedules.matmul(tv.Schedule(C), C, tv.Target(arch="opencl", max_threads=64))
    s[C].pipeline("k.outer", stages)
    return tv.build(s, [A, B], device)


@pytest.mark.parametrize("name", GPUS)
@pytest.mark.parametrize("stages", [2, 4])
def test_a_pipeline_changes_no_answer(name, stages):
    kernel = pipelined_matmul(device_named(name), stages)
    assert ("cp.async" in kernel.source()) == (name == "cuda")
    assert_multiplies(kernel, dtype="float32")


def test_the_driver_would_show_a_missing_wait(monkeypatch):
    if fake_cuda.HAS_REAL_GPU:
        pytest.skip("a real copy may land in time")
    call = pipelines.Call
    late = lambda name, *rest: call("commit_copies") if "wait" in name else call(name, *rest)  # noqa: E731
    monkeypatch.setattr(pipelines, "Call", late)
    monkeypatch.setenv("TVMFRONT_CACHE_DIR", "/dev/null")
    with pytest.raises(AssertionError):
        assert_multiplies(pipelined_matmul(device_named("cuda"), 3), dtype="float32")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (lambda s: s["C"].pipeline("k.outer", 1), "from 2 to 8"),
        (lambda s: s["C"].pipeline("k.outer", 4), "bytes of shared memory"),
        (lambda s: s["C"].pipeline("j.outer"), "one after another"),
        (lambda s: s["C"].pipeline("k.inner.outer"), "nothing to fill"),
        (lambda s: s[s.cache_read("A", "shared", "A.shared")].compute_at("C", "k.outer"), "early"),
        (lambda s: s["C"].bind("i.inner.inner.inner", "threadIdx.x"), "threadIdx.x"),
        (lambda s: s["C"].split("k.inner.inner", 4), "loops of 16"),
        (lambda s: s["C"].accumulate_at("k.outer"), "accumulate_at must be outside"),
    ],
)
def test_misuse_is_explained(more, message):
    s = on_tensor_cores(matmul("float16")[2])
    with pytest.raises(tv.ScheduleError, match=message):
        more(s)
        str(s)


def test_only_halves_go_to_tensor_cores():
    with pytest.raises(tv.ScheduleError, match="float16"):
        on_tensor_cores(matmul()[2])
    C, target = matmul("float16")[2], tv.Target(arch="sm_90")
    assert "wmma" in on_tensor_cores(C).to_text(target)
    for dtype, arch, suits in [
        ("float16", "sm_75", True),
        ("bfloat16", "sm_75", False),
        ("bfloat16", "sm_80", True),
        ("float32", "sm_80", False),
    ]:
        s = tv.schedules.default(matmul(dtype)[2], tv.Target(arch=arch))
        assert ("wmma" in s.to_python()) == suits


def test_a_reducer_that_is_only_named_sum_is_refused():
    def sum(a, b):
        return tv.maximum(a, b)

    (A, B), k = halves((M, K), (K, N)), tv.reduce_axis(K)
    C = tv.compute((M, N), lambda i, j: tv.reducer(sum, 0)(A[i, k] * B[k, j], k))
    with pytest.raises(tv.ScheduleError, match="sums products"):
        str(on_tensor_cores(C))
