"""GPU schedules give the unscheduled answer on every device, at sizes that fit no tile."""

import dataclasses
import re

import numpy as np
import pytest
from support import K, M, N, assert_gives, blur, matmul, numpy_blur, vector, whole_numbers

import tvmfront as tv

SM_80 = tv.Target(arch="sm_80")
MATMUL_SIZES = (1, 1, 1), (64, 16, 64), (67, 35, 130), (5, 0, 3), (0, 4, 4)


def check_matmul(kernel, dtype="float32"):
    for m, depth, n in MATMUL_SIZES:
        a, b = whole_numbers((m, depth), dtype), whole_numbers((depth, n), dtype, 1)
        assert_gives(kernel, [a, b], (a.astype(float) @ b.astype(float)).astype(dtype))


def tiled_matmul(rows=8, columns=8, depth=4):
    A, B, C = matmul()
    s = tv.Schedule(C)
    loops = s[C].tile("i", "j", rows, columns)
    for loop, index in zip(
        loops, ["blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x"], strict=True
    ):
        s[C].bind(loop, index)
    s[C].split("k", depth)
    return s, A, B, C


def test_shared_tiles_loaded_together_and_local_copies(device):
    s, A, B, C = tiled_matmul()
    left, right = (s[s.cache_read(X, "shared", [C])] for X in (A, B))
    for tile in left, right:
        tile.compute_at(C, "k.outer")
    left.layout(lambda i, k: (i * 5 + k,))
    rest, lanes = right.split(right.fuse(*right.axes), 4)
    right.bind(right.split(rest, 3)[1], "threadIdx.x")  # Fewer threads than the block has.
    right.vectorize(lanes)
    s[s.cache_read(left, "local", [C])].compute_at(C, "k.inner")
    kernel = tv.build(s, [A, B], device)
    check_matmul(kernel)
    assert ("tvf_load4" in kernel.source()) == (device.kind in ("opencl", "cuda"))


def test_a_shared_stage_may_use_more_threads_than_its_reader(device):
    s, A, B, C = tiled_matmul(3, 2, 16)
    tile = s[s.cache_read(A, "shared", [C])]
    tile.compute_at(C, "k.outer")
    tile.bind(tile.axes[1], "threadIdx.x")
    check_matmul(tv.build(s, [A, B], device))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_ready_made_matmul(gpu, dtype):
    A, B, C = matmul(dtype)
    s = tv.schedules.matmul(tv.Schedule(C), C, gpu)
    assert s.to_text(gpu).count("for the block") == 2
    tile = "4, 2, 2" if dtype == "int64" else "4, 4"
    tile = "2, 2, 16, 16" if (gpu.kind, dtype) == ("cuda", "float16") else tile
    assert f"accumulate C in [{tile}]" in s.to_text(gpu)
    check_matmul(tv.build(s, [A, B], gpu), dtype)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_ready_made_stencil_on_bytes(gpu, mode):
    image, _, out = blur("uint8", mode)
    s = tv.schedules.stencil(tv.Schedule(out), out, gpu)
    assert ("across: uint8[34, 256] for the block" in s.to_text(gpu)) == (mode != "wrap")
    kernel = tv.build(s, [image], gpu)
    for shape in (1, 1), (8, 32), (19, 71):
        data = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        assert_gives(kernel, [data], numpy_blur(data, mode))


def softmax():
    X, k = tv.placeholder((M, N), name="X"), tv.reduce_axis(N)
    E = tv.compute((M, N), lambda i, j: tv.exp(X[i, j] - tv.max(X[i, k], axis=k)), name="E")
    return X, tv.compute((M, N), lambda i, j: E[i, j] / tv.sum(E[i, k], axis=k), name="Y")


def test_softmax_by_rows_and_with_no_schedule(gpu):
    X, Y = softmax()
    by_rows = tv.schedules.row_reduction(tv.Schedule(Y), Y, gpu)
    # With no schedule, each row's maximum and sum get a launch, and are computed once.
    for s, launches in (by_rows, 1), (tv.Schedule(Y), 4):
        kernel = tv.build(s, [X], gpu)
        assert len(set(re.findall(r"tvf_device_\d", kernel.source()))) == launches
        for shape in (3, 1), (5, 777):
            x = np.random.default_rng(0).standard_normal(shape, np.float32)
            np.testing.assert_allclose(kernel(x), np.exp(x) / np.exp(x).sum(1)[:, None], rtol=1e-5)


def test_ready_made_elementwise(gpu):
    X = tv.placeholder((M, N), "int16")
    doubled = tv.compute((M, N), lambda i, j: X[i, j] * 2)
    out = tv.compute((M, N), lambda i, j: doubled[i, j] + 1)
    s = tv.schedules.elementwise(tv.Schedule(out), out, gpu)
    assert "allocate" not in s.to_text(gpu)
    x = whole_numbers((37, 41), "int16")
    assert_gives(tv.build(s, [X], gpu), [x], x * 2 + 1)


@pytest.mark.parametrize("name", ["sum", "argmax"])
@pytest.mark.parametrize("threads", [7, 32])
def test_reduction_across_threads(device, name, threads):
    X, k = tv.placeholder((M, N), "int32"), tv.reduce_axis(N, "k")
    out = tv.compute((M,), lambda i: getattr(tv, name)(X[i, k], axis=k))
    s = tv.Schedule(out)
    blocks, rows = s[out].split("i", 3)
    s[out].bind(blocks, "blockIdx.x")
    s[out].bind(rows, "threadIdx.y")
    s[out].bind(s[out].split(k, threads)[1], "threadIdx.x")
    kernel = tv.build(s, [X], device)
    for shape in (1, 1), (7, 5), (10, 101):
        x = whole_numbers(shape, "int32")
        assert_gives(kernel, [x], getattr(np, name)(x, axis=1))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float16", "float32", "float64"])
def test_atomic_scatter(device, dtype):
    X, bins, n = vector(dtype), vector("int32"), tv.reduce_axis(N, "n")
    outputs = [tv.scatter((6,), bins[n], X[n], axis=n, op=op) for op in ("add", "min", "max")]
    s = tv.Schedule(outputs)
    for out in outputs:
        blocks, threads = s[out].split(n, 32)
        s[out].bind(blocks, "blockIdx.x")
        s[out].bind(threads, "threadIdx.x")
    arrays = [whole_numbers(1001, dtype), whole_numbers(1001, "int32", 1) % 5]
    if "float" in dtype:
        arrays[0][500] = np.nan
    expected = tv.evaluate(outputs, [X, bins])(*arrays)
    assert_gives(tv.build(s, [X, bins], device), arrays, expected)


def diffusion():
    X = tv.placeholder((M, N), "int32", name="X")

    def step(S, t, i):
        return tv.extend(S, "wrap")[t - 1, i + 1] - S[t - 1, i] + X[t, i]

    return X, tv.scan((M, N), lambda i: X[0, i], step, name="S")


@pytest.mark.parametrize("over_blocks", [False, True])
def test_a_scan_whose_steps_read_other_threads_results(device, over_blocks):
    X, S = diffusion()
    s = tv.Schedule(S)
    outer, inner = s[S].split("i", 8)
    s[S].bind(inner, "threadIdx.x")
    if over_blocks:
        s[S].bind(outer, "blockIdx.x")
    x = whole_numbers((9, 43), "int32")
    assert_gives(tv.build(s, [X], device), [x], tv.evaluate(S, [X])(x))


def test_a_grid_beyond_the_device_is_folded(gpu):
    X = vector("int32")
    out = tv.compute((N,), lambda i: X[i] + i)
    s = tv.Schedule(out)
    s[out].bind("i", "blockIdx.z")
    x = whole_numbers(2 * 65535 + 5, "int32")
    assert_gives(tv.build(s, [X], gpu), [x], x + np.arange(x.size, dtype=np.int32))


def test_what_fits_neither_registers_nor_shared_memory_goes_to_scratch(gpu):
    s, A, B, C = tiled_matmul()
    s[s.cache_read(A, "local", [C])].compute_at(C, "j.inner")
    s[s.cache_read(B, "global", [C])].compute_at(C, "j.outer")
    check_matmul(tv.build(s, [A, B], gpu))


def test_many_scalars(gpu):
    scalars = [tv.scalar(f"a{n}", ["int8", "float32", "float16"][n % 3]) for n in range(40)]
    out = tv.compute((N,), lambda i: sum((x.astype("float32") for x in scalars), i))
    assert tv.build(out, scalars, gpu)(*range(40), N=2).tolist() == [780, 781]


def test_the_default_binding_grows_with_the_data_and_coalesces():
    X, k, r = tv.placeholder((M, N), name="X"), tv.reduce_axis(N, "k"), tv.reduce_axis(M, "r")

    def loops(out, schedule=tv.Schedule):
        return re.findall(r"for (\S+) in (\w+Idx\..)\((.*)\):", schedule(out).to_text(SM_80))

    blocks, threads = loops(tv.compute((M, N), lambda i, j: X[i, j] ** 2))
    assert re.fullmatch(r"\([MN] \* [MN] \+ 255\) // 256", blocks[2])
    assert threads[:2] == ("i.j.inner", "threadIdx.x")
    assert loops(tv.compute((M,), lambda i: tv.sum(X[i, k], axis=k)))[-1][:2] == (
        "k.inner",
        "threadIdx.x",
    )
    assert loops(tv.compute((N,), lambda j: tv.sum(X[r, j], axis=r)))[-1][:2] == (
        "j.inner",
        "threadIdx.x",
    )
    total = tv.compute((), lambda: tv.sum(X[r, k], axis=[r, k]))
    assert "N" in loops(total, lambda out: tv.schedules.default(out, SM_80))[0][2]


def refusal(s, target=SM_80):
    with pytest.raises(tv.ScheduleError) as caught:
        s.to_text(target)
    return str(caught.value)


def test_directives_that_would_race_are_refused():
    s, A, _, C = tiled_matmul()
    with pytest.raises(tv.ScheduleError, match="blocks would race.*rfactor"):
        s[C].bind("k.outer", "blockIdx.z")
    with pytest.raises(tv.ScheduleError, match="j.inner of C is already bound to threadIdx.x"):
        s[C].bind("k.inner", "threadIdx.x")
    with pytest.raises(tv.ScheduleError, match="use blockIdx.x, blockIdx.y"):
        s[C].bind("k.inner", "warp")
    _, S = diffusion()
    with pytest.raises(tv.ScheduleError, match="each step of the scan S needs the one before"):
        tv.Schedule(S)[S].bind("t", "threadIdx.x")

    tile = s[s.cache_read(A, "shared", [C])]
    assert "A.shared is in shared memory, which lasts only as long as a block" in refusal(s)
    tile.compute_at(C, "k.outer")
    tile.bind(tile.axes[0], "blockIdx.z")
    assert re.search(r"test_gpu_schedules.py:.*blocks cannot wait for each other", refusal(s))


def test_what_one_thread_owns_is_not_shared():
    s, A, _, C = tiled_matmul()
    own = s[s.cache_read(A, "local", [C])]
    own.compute_at(C, "k.outer")
    bound = tv.Schedule.from_json(C, s.to_json())
    bound[own.name].bind("i0", "threadIdx.x")
    assert "A.local is local, so each thread has its own" in refusal(bound)
    s[s.cache_read(own, "shared", [C])].compute_at(C, "k.inner")
    assert "the threads that compute A.local.shared together cannot read it" in refusal(s)


def test_a_barrier_in_a_loop_whose_length_comes_from_data_is_refused():
    X, lengths = vector(), vector("int32")

    def prefix(i):
        k = tv.reduce_axis(lengths[i], "k")
        return tv.sum(X[k], axis=k)

    out = tv.compute((N,), prefix, name="out")
    s = tv.Schedule(out)
    s[out].bind(s[out].split("i", 8)[1], "threadIdx.x")
    s[s.cache_read(X, "shared", [out])].compute_at(out, "k")
    assert "inside out.k, whose extent may differ from thread to thread" in refusal(s)


def test_a_block_fills_a_cache_whose_size_is_a_product_of_sizes(device):
    A, B, C = matmul()
    s = tv.Schedule(C)
    s[C].bind(s[C].split("j", 5)[1], "threadIdx.x")
    s[s.cache_read(B, "global", [C])].compute_at(C, "i")
    a, b = whole_numbers((3, 7), "float32"), whole_numbers((7, 11), "float32", 1)
    assert_gives(tv.build(s, [A, B], device), [a, b], a @ b)


def test_the_limits_of_a_block():
    assert "needs 2048 threads (32 for C.j.inner on threadIdx.x, 64" in refusal(
        tiled_matmul(64, 32)[0]
    )
    narrow = dataclasses.replace(SM_80, max_block=(4, 1024, 64))
    assert "needs 8 threads along threadIdx.x" in refusal(tiled_matmul()[0], narrow)

    s, A, _, C = tiled_matmul(depth=2048)
    tile = s[s.cache_read(A, "shared", [C])]
    tile.compute_at(C, "k.outer")
    assert (
        "needs 65536 bytes of shared memory (65536 for A.shared), and the device has 49152"
        in refusal(s)
    )
    tile.compute_at(C, "j.outer")
    assert "[8, K], has no small constant bound" in refusal(s)

    s = tv.Schedule(C)
    s[C].bind("i", "threadIdx.x")
    assert "its extent, M, has no small constant bound; split it" in refusal(s)


def test_bindings_are_saved():
    s, _, _, C = tiled_matmul()
    assert "for j.inner in threadIdx.x(" in str(s)
    assert str(tv.Schedule.from_json(C, s.to_json())) == str(s)


def test_totals_too_many_for_registers_are_still_combined_across_threads(gpu):
    A = tv.placeholder((M, N, K), name="A")
    s = tv.Schedule(total := A.sum(2))
    s[total].accumulate_at(s[total].axes[0])
    s[total].bind(s[total].split(s[total].reduce_axes[0], 32)[1], "threadIdx.x")
    a = whole_numbers((2, 5, 70))
    assert_gives(tv.build(s, [A], gpu), [a], a.sum(2))


def test_a_target_keeps_the_number_of_cores_that_it_is_given():
    assert [tv.Target(arch="sm_90a", cores=n).cores for n in (0, 8, 114)] == [132, 8, 114]
