"""Large programs build, those past a limit are refused with it, and memory stays flat."""

import gc
import weakref

import numpy as np
import pytest
from support import N, assert_all_give, assert_gives, blur, run_python, vector, whole_numbers

import tvmfront as tv


def repeated(step, times):
    A = vector("int32")

    def body(i):
        x = A[i]
        for n in range(times):
            x = step(x, n, A, i)
        return x

    return tv.compute((N,), body), [A]


@pytest.mark.parametrize(
    "step, times",
    [
        (lambda x, n, A, i: x * x + 3, 60),
        (lambda x, n, A, i: x + A[i] * n, 500),
        (lambda x, n, A, i: x ^ n, 4000),
        (lambda x, n, A, i: tv.where(i % (n + 2) == 0, x + 1, x * 3), 60),
        (lambda x, n, A, i: tv.where((x >= 0) & (x < N), A[x], x + 1), 30),
    ],
    ids=["shared", "long sum", "deep", "shared under guards", "chained gathers"],
)
def test_large_expressions(step, times):
    out, inputs = repeated(step, times)
    a = whole_numbers(19, "int32")
    assert_all_give(out, inputs, [a], tv.evaluate(out, inputs)(a))


def test_stated_limits():
    with pytest.raises(tv.DefinitionError, match="limit of 4096"):
        repeated(lambda x, n, A, i: x + 1, 20_000)
    with pytest.raises(tv.DefinitionError, match="limit is 16"):
        tv.placeholder((1,) * 17)
    k = tv.reduce_axis(2)
    with pytest.raises(tv.DefinitionError, match="limit of 32"):
        repeated(lambda x, n, A, i: tv.max(x + k, axis=k), 40)
    many = [vector() for _ in range(16_400)]
    with pytest.raises(tv.DefinitionError, match="limited to 16384"):
        tv.build(tv.compute((), lambda: 0), many)


def test_up_to_the_limits_of_rank_and_nesting():
    A = tv.placeholder((2,) * 15 + (N,), "int32")
    a = whole_numbers((2,) * 15 + (1,), "int32")
    assert_all_give(tv.compute(A.shape, lambda *i: A[i] + 1), [A], [a], a + 1)
    k = tv.reduce_axis(1)
    out, inputs = repeated(lambda x, n, A, i: tv.max(x + k, axis=k) + 1, 30)
    assert_gives(tv.build(out, inputs), [a[(0,) * 15]], a[(0,) * 15] + 30)


def test_unroll_is_limited_and_vectorize_is_not():
    out, inputs = repeated(lambda x, n, A, i: x + 1, 40)
    s = tv.Schedule(out)
    with pytest.raises(tv.ScheduleError, match="extent is 20000, and the limit is 1024"):
        s[out].unroll(s[out].split("i", 20_000)[1])
    s = tv.Schedule(out)
    s[out].unroll(s[out].split("i", 1000)[1])
    with pytest.raises(tv.ScheduleError, match="limit is 20000"):
        tv.build(s, inputs)
    s = tv.Schedule(out)
    s[out].vectorize(s[out].split("i", 100_000)[1])
    a = whole_numbers(100_003, "int32")
    assert_gives(tv.build(s, inputs), [a], a + 40)


def test_a_fused_loop_too_long_to_count_is_refused():
    A = tv.placeholder((N, N, N), "int32")
    out = tv.compute(A.shape, lambda i, j, k: A[i, j, k] + 1)
    s = tv.Schedule(out)
    with pytest.raises(tv.ScheduleError, match=r"i.inner.j.inner has .* the limit is 2\*\*48"):
        s[out].fuse(*s[out].tile("i", "j", 2**31, 2**31)[2:], "k")
        tv.build(s, [A])


def chain(length):
    A = last = vector("int32")
    for _ in range(length):
        wide = tv.extend(last, "edge")
        last = tv.compute((N,), lambda i, wide=wide: wide[i - 1] + wide[i + 1] * 3)
    return last, [A]


def test_inlining_that_explodes_is_refused():
    out, inputs = chain(40)
    s = tv.Schedule(out)
    for stage in s.stages[:-1]:
        stage.compute_inline()
    with pytest.raises(tv.ScheduleError, match="limit is 4000"):
        tv.build(s, inputs)


@pytest.mark.slow
@pytest.mark.parametrize("tiled", [False, True])
def test_a_hundred_stages(tiled):
    out, inputs = chain(100)
    s = tv.Schedule(out)
    if tiled:
        tile, _ = s[out].split("i", 64)
        for stage in s.stages[:-1]:
            stage.compute_at(out, tile)
    a = whole_numbers(333, "int32")
    assert_gives(tv.build(s, inputs), [a], tv.evaluate(out, inputs)(a))


def test_workspace_is_reused_between_calls():
    import resource

    image, _, out = blur("float32")
    kernel = tv.build(tv.Schedule(out), [image])
    data, result = np.ones((2000, 2000), np.float32), np.ones((2000, 2000), np.float32)
    kernel(data, out=result)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(20):
        kernel(data, out=result)
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 20


def test_a_dropped_kernel_keeps_none_of_its_program_alive():
    def built_and_dropped(n):
        A, index = tv.placeholder((n,)), tv.placeholder((n,), "int32")
        picked = tv.compute((n,), lambda i: A[index[i]] + 12345)
        tv.build(picked, [A, index])
        return [weakref.ref(x._op) for x in (A, index, picked)]

    gone = built_and_dropped(tv.size("n"))
    gc.collect()
    assert [x() for x in gone] == [None] * 3


@pytest.mark.slow
def test_memory_stays_flat():
    """benchmarks/growth.py does the same with 1,000 builds."""
    code = """
    import gc, numpy as np, tvmfront as tv
    N = tv.size("N")

    def resident():
        gc.collect()
        return int(open("/proc/self/statm").read().split()[1]) * 4096

    def build(n):
        A, index = tv.placeholder((N,)), tv.placeholder((N,), "int32")
        first = tv.compute((N,), lambda i: A[i] + n)
        return tv.build(tv.compute((N,), lambda i: first[index[i]]), [A, index])

    def use(builds, calls):
        for n in builds:
            kernel = build(n)
        a, index = np.ones(9, np.float32), np.zeros(9, np.int32)
        for n in range(calls):
            kernel(a, index)
            if n % 100 == 0:
                try:
                    kernel(a[::-1], index - 1)
                except IndexError:
                    pass

    use(range(20), 1000)
    before = resident()
    use(range(20, 100), 1_000_000)
    print(resident() - before, open("/proc/self/maps").read().count("tvmfront-kernel"))
    """
    growth, mappings = map(int, run_python(code, timeout=900).split())
    assert growth < 4 << 20 and mappings == 0
