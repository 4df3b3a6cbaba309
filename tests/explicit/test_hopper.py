"""mbarriers, TMA and wgmma from thread kernels, on the test driver's sm_90."""

import ctypes
import re
import runpy

import fake_cuda
import ml_dtypes
import numpy as np
import pytest
from fake_cuda import machine_code
from support import ROOT, whole_numbers

import tvmfront as tv
from tvmfront import threads

LESSONS = sorted(ROOT.glob("docs/lessons/hopper/*.py"))
SM_90A = tv.Target(arch="sm_90a")


def lesson(number):
    names = runpy.run_path(str(LESSONS[number - 1]))
    return names["result"], names["inputs"]


@pytest.mark.parametrize("interpreted", [False, True])
@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_the_lessons(path, interpreted, hopper, monkeypatch, capsys):
    monkeypatch.setattr(tv, "devices", lambda: [] if interpreted else [hopper])
    runpy.run_path(str(path), run_name="__main__")
    assert "matches NumPy" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("number", [3, 4])
def test_machine_code_has_the_instructions_and_keeps_them_asynchronous(number):
    source = tv.build(*lesson(number), SM_90A).source()
    code = machine_code.of(source, SM_90A)
    assert "HGMMA.64x128x16.F32" in code.listing and code.counts()["TMA"]
    assert ("USETMAXREG" in code.listing) == (number == 4)
    # With fewer to start from, the consumers' claims could never be met.
    assert number != 4 or "Used 168 registers" in machine_code.report_on(source, SM_90A)
    assert not code.counts()["spills"] and not machine_code.warnings_about(source, SM_90A)


@threads.kernel
def product(A, B, C, swizzle, a_turned, b_turned, by_tma):
    a, b = (threads.shared(x, A.dtype, int(swizzle)) for x in ((64, 64), (2, 64, 64)))
    loaded, t = threads.mbarrier(), threads.thread_idx.x
    if by_tma == "tma":
        if t == 0:
            loaded.arrive(expect=2 * a.nbytes)
            threads.tma_load(a, A, (0, 0), loaded)
            threads.tma_load(b[1], B, (0, 0), loaded)
        loaded.wait(0)
    else:
        for n in range(t, 64 * 64, 128):
            a[n // 64, n % 64], b[1][n // 64, n % 64] = A[n // 64, n % 64], B[n // 64, n % 64]
        threads.async_fence()
        threads.barrier()
    total = threads.accumulator(64)
    threads.wgmma_fence()
    threads.wgmma(total, a.T if a_turned == "T" else a, b[1].T if b_turned == "T" else b[1])
    threads.wgmma_commit()
    threads.wgmma_wait()
    for row, column, value in total:
        C[row, column] = value


@pytest.mark.parametrize(
    "dtype, swizzle, turns, filling",
    [
        ("float16", "128", "TT", "plain"),
        ("bfloat16", "64", "NN", "plain"),
        ("float16", "32", "NT", "plain"),
        ("bfloat16", "64", "TT", "tma"),
        ("float16", "32", "TN", "tma"),
    ],
)
def test_each_swizzle_and_transpose(hopper, dtype, swizzle, turns, filling):
    kind = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    a, b = (whole_numbers((64, 64), "f", seed) for seed in (0, 1))
    expected = (a.T if turns[0] == "T" else a) @ (b.T if turns[1] == "T" else b)
    inputs = [tv.placeholder((64, 64), dtype) for _ in "ab"]
    result = product[1, 128](*inputs, threads.output((64, 64)), swizzle, *turns, filling)
    for run in tv.build(result, inputs, hopper), tv.evaluate(result, inputs):
        np.testing.assert_array_equal(run(a.astype(kind), b.astype(kind)), expected)


@threads.kernel
def moved(x, out, down, across):
    tile, loaded = threads.shared((8, 64), x.dtype, swizzle=64), threads.mbarrier()
    loaded.arrive(expect=tile.nbytes)
    threads.tma_load(tile, x, (1, down, 4 * across), loaded)
    loaded.wait(0)
    tile[7, 63] = tile[3, 21] + 100
    threads.async_fence()
    threads.tma_store(out, (0, 0), tile)
    threads.tma_wait()


def test_tiles_may_hang_over_any_edge(hopper):
    x = whole_numbers((2, 6, 40), "int32") + 1
    padded = np.pad(x[1], 80)
    for down, across in (0, 0), (-2, -3), (3, 7), (2**32, 0), (0, -(2**40)):
        out = np.full((9, 68), -1, "int32")
        moved[1, 1, hopper](x, out, down, across)
        tile = padded[80 + down :, max(80 + 4 * across, 0) :][:8, :64].copy()
        tile = tile if tile.size else np.zeros((8, 64), "int32")
        tile[7, 63] = tile[3, 21] + 100
        np.testing.assert_array_equal(out, np.pad(tile, ((0, 1), (0, 4)), constant_values=-1))
    for bad, message in (x[:, :, :38], "rows of 38 elements"), (x[:, :0], "from 1 to 2"):
        with pytest.raises(tv.DeviceError, match=f"TMA takes arrays .*{message}"):
            moved[1, 1, hopper](bad, out, 0, 0)


def test_a_vector_that_a_store_would_overrun_is_refused(hopper):
    x = np.ones(1001, "f")
    with pytest.raises(tv.DeviceError, match="multiple of 16 bytes, .* 1001 elements"):
        tv.build(*lesson(1), hopper)(2.0, x, x)


@pytest.mark.parametrize(
    "number, line, fault",
    [
        (1, "loaded.wait(phase=0)", "a tile is used while TMA fills it"),
        (1, "threads.async_fence()", "a plain write lacks its fence"),
        (1, "threads.tma_wait()", "a block ends while TMA reads its tile"),
        (1, " + ys.nbytes", "a tile is used while TMA fills it"),
        (1, "loaded.arrive(expect=xs.nbytes + ys.nbytes)", "threads would wait for ever"),
        (2, "threads.wgmma_fence()", "wgmma lacks its fence"),
        (2, "threads.wgmma_commit()", "a thread ends before its wgmma"),
        (2, "threads.wgmma_wait()", "a thread ends before its wgmma"),
        (3, "threads.barrier()", "a tile is (written|used) while"),
        (4, "empty[stage].wait(phase=step // STAGES - 1)", "a tile is used|too many|no thread"),
        (4, "threads.release_registers(40)", "threads would wait for ever"),
    ],
)
@pytest.mark.slow
@pytest.mark.skipif(fake_cuda.HAS_REAL_GPU, reason="a real one would race, or hang")
def test_the_driver_fails_a_lesson_that_lacks_a_step(hopper, tmp_path, number, line, fault):
    text = LESSONS[number - 1].read_text()
    assert text.count(line) == 1
    (tmp_path / "broken.py").write_text(text.replace(line, "" if line[0] == " " else "pass"))
    found = fault_of(lambda: runpy.run_path(str(tmp_path / "broken.py"), run_name="__main__"))
    assert re.match(fault, found), found


def fault_of(launch):
    take_fault = fake_cuda.driver().take_fault
    take_fault.restype = ctypes.c_char_p
    try:
        with pytest.raises(tv.DeviceError, match="719"):
            launch()
    finally:
        found = take_fault().decode()
    return found


@pytest.mark.slow
@pytest.mark.skipif(fake_cuda.HAS_REAL_GPU, reason="a real one might do anything")
def test_the_driver_wants_a_wait_between_phases_and_between_changes_of_registers(hopper):
    @threads.kernel
    def twice(out, skipped):
        met = threads.mbarrier(arrivals=128)
        threads.release_registers(64)
        if skipped != 1:
            threads.barrier()
        threads.release_registers(32)
        met.arrive()
        threads.barrier()
        if skipped != 2:
            met.wait(0)
        threads.barrier()
        met.arrive()
        out[threads.thread_idx.x] = 1

    launch, out = twice[1, 128, hopper], np.zeros(128, "f")
    launch(out, 0)
    assert out.all()
    assert fault_of(lambda: launch(out, 1)) == "setmaxnreg lacks its barrier"
    assert fault_of(lambda: launch(out, 2)) == "no thread waited for a phase"


def staged(body, block=128, target=None):
    @threads.kernel
    def kernel(x, out):
        tile = threads.shared((2, 64, 64), "float16", swizzle=128)
        if threads.thread_idx.x < 64:
            body(x, tile, threads.mbarrier(), threads.thread_idx.x)
        out[0] = 1

    x = tv.placeholder((64, 64), "float16", "x")
    result = kernel[1, block](x, threads.output((1,)))
    return tv.build(result, [x], target or SM_90A)


@pytest.mark.parametrize(
    "body, message",
    [
        (lambda *_: threads.shared((8, 8), swizzle=16), "swizzle is 0, 32, 64 or 128"),
        (lambda *_: threads.shared((8, 8), swizzle=128), "multiples of 8 and of 32"),
        (lambda *_: threads.accumulator(12), "a multiple of 8 from 8 to 256"),
        (lambda *_: threads.mbarrier(count=2).wait(0), "pick one with an index"),
        (lambda *_: threads.wgmma_fence(), "all of a warpgroup's threads must run the same"),
        (lambda x, t, *_: threads.wgmma(threads.accumulator(8), t[0], t[1]), r"\(k, 8\)"),
        (lambda x, t, *_: threads.wgmma(threads.accumulator(64), x, t[1]), "takes tiles of two"),
        (lambda x, t, b, _: threads.tma_load(x, t[0], (0, 0), b), "between a shared array and"),
        (lambda x, t, b, _: threads.tma_load(t[0], x, 0, b), "an index for each"),
        (lambda x, t, b, _: threads.tma_load(threads.shared(4), x, (0, 0), b), "types differ"),
        (lambda x, t, b, n: threads.tma_load(t[0], x, (0, n), b), "write it as 8 times"),
        (lambda x, t, b, n: threads.tma_store(x, (n - 1, 0), t[0]), "may be negative"),
        (lambda *_: threads.shared(60_000), "the device has 232448"),
    ],
)
def test_misuse_is_explained(body, message):
    with pytest.raises(tv.Error, match=message):
        staged(body)


def test_other_gpus_and_other_blocks_are_refused():
    with pytest.raises(tv.BuildError, match="need sm_90a, an H100 or H200; this is sm_90"):
        staged(lambda *_: None, target=tv.Target(arch="sm_90"))
    with pytest.raises(tv.DefinitionError, match="a multiple of 128 threads"):
        staged(lambda *_: threads.wgmma_commit(), block=96)
    assert tv.Target(arch="sm_100")._lacks(SM_90A) == ["sm_90a"]
    assert not SM_90A._lacks(tv.Target(arch="sm_90"))


def test_the_interpreter_refuses_a_wait_that_cannot_end():
    @threads.kernel
    def stuck(out):
        threads.mbarrier().wait(0)
        out[0] = 1

    with pytest.raises(tv.CallError, match=r"stuck would wait for ever at .*test_hopper\.py"):
        tv.evaluate(stuck[1, 1](threads.output((1,))), [])()


def test_any_kernel_can_have_more_than_48_kib(hopper):
    @threads.kernel
    def reverse(x):
        room = threads.shared(50_000, "int32")
        for n in range(threads.thread_idx.x, 50_000, 32):
            room[n] = x[n]
        threads.barrier()
        for n in range(threads.thread_idx.x, 50_000, 32):
            x[n] = room[49_999 - n]

    x = np.arange(50_000, dtype="int32")
    reverse[1, 32, hopper](x)
    np.testing.assert_array_equal(x, np.arange(50_000)[::-1])


@pytest.mark.slow
def test_a_library_for_hopper_has_format_2(hopper, tmp_path):
    tv.export({"saxpy": lesson(1)}, path := tmp_path / "libk.so", "sm_90a")
    assert b"tvmfront library 2 " in path.read_bytes()
    x, out = np.arange(300, dtype="f"), np.zeros(300, "f")
    np.testing.assert_array_equal(tv.load(path)(2.0, x, x), 3 * x)

    library = ctypes.CDLL(path)
    arrays = [ctypes.c_void_p(each.ctypes.data) for each in (x, x, out)]
    arguments = ctypes.c_float(3), *arrays, ctypes.c_int64(300)
    assert hopper.index == 0 or library.saxpy(*arguments) == 5
    assert library.k_device_select(hopper.index) == library.saxpy(*arguments) == 0
    np.testing.assert_array_equal(out, 4 * x)
