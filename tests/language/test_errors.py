"""Mistakes get a `tv.Error` that uses the user's names and says what would be legal."""

import math
import pickle

import numpy as np
import pytest
from support import M, N, blur, matmul, vector

import tvmfront as tv

A, U = vector(), vector("uint8", "U")
k = tv.reduce_axis(N, "k")


def body(function):
    return lambda: tv.build(tv.compute((N,), function, name="out"), [A, U])


@pytest.mark.parametrize(
    "mistake, message",
    [
        (body(lambda i: A[i] if A[i] > 0 else 0), r"A\[i\].*tv\.where"),
        (body(lambda i: (i > 0) and (i < 5)), r"\(a\) & \(b\)"),
        (body(lambda i: 0 < i < 5), r"\(a < b\) & \(b < c\)"),
        (body(lambda i: max(A[i], 0)), r"tv\.maximum"),
        (body(lambda i: math.exp(A[i])), r"tv\.exp"),
        (body(lambda i: np.gcd(U[i], 4)), "np.gcd cannot be used"),
        (body(lambda i: sum(A[j] for j in range(N))), r"tv\.reduce_axis"),
        (body(lambda i: [1, 2][i]), r"tv\.constant"),
        (body(lambda i: np.arange(3)[i]), r"tv\.constant"),
        (body(lambda i: A + 1), r"A is a whole tensor.*A\[i\]"),
        (body(lambda i: tv.where(A == 0, 1, 2)), "A is a whole tensor"),
        (body(lambda i: np.exp(A)), "A is a whole tensor"),
        (body(lambda i: A[i][0]), r"not A\[i\]\[j\]"),
        (body(lambda i: tv.reducer(lambda a: a, 0)(A[k], k)), "combine must take 2 arguments"),
        (lambda: tv.constant([None], "float32"), "cannot make constant"),
        (lambda: tv.constant([1j], "float32"), "cannot make constant"),
        (body(lambda i: A), "A is a whole tensor"),
        (body(lambda i: A[i, i]), r"A has shape \(N,\), so it takes 1 index"),
        (body(lambda i: A[i / 2]), "must be an integer.*use //"),
        (body(lambda i: A[1:]), "A is a whole tensor"),
        (body(lambda i: U[i] + 300), "300 does not fit in uint8"),
        (body(lambda i: A[i] + 1e300), "does not fit in float32"),
        (body(lambda i: 2**64), "does not fit in int64"),
        (body(lambda i: A[i] & 1), "needs integers"),
        (body(lambda i: A[i] + "1"), "expected a number"),
        (body(lambda i: None), "returns nothing"),
        (body(lambda i, j: 0), "must take 1 argument,"),
        (body(lambda i: A[k]), r"out \(defined at .*test_errors.py:\d+\) uses k outside any"),
        (body(lambda i: tv.sum(A[i], axis=i)), "tv.reduce_axis, not i"),
        (body(lambda i: tv.sum(A[k], axis=[k, k])), "each once"),
        (body(lambda i: tv.reducer(lambda a, b: a / b, 1)(U[k], k)), "turns uint8 into float64"),
        (body(lambda i: tv.reducer(lambda a, b: a + A[0], 0)(A[k], k)), "only its operands"),
        (body(lambda i: A[i] * tv.scalar("alpha")), "depend on alpha; add it to the inputs"),
        (lambda: tv.build(tv.compute((N,), lambda i: A[i]), [A, A]), "A is listed twice"),
        (lambda: tv.build(tv.compute((N,), lambda i: A[i]), [A, N]), "sizes are not listed"),
        (lambda: tv.build(A[0], [A]), "must be a tensor"),
        (lambda: tv.placeholder((3,), "complex64"), "not a dtype.*float32"),
        (lambda: tv.placeholder((-1,)), "from 0 to"),
        (lambda: tv.placeholder((N / 2,)), "use //"),
        (lambda: tv.placeholder((U[0],)), "only ints and tv.size"),
        (lambda: tv.placeholder((3,), name=3), "a name must be"),
        (lambda: tv.extend(A, "mirror"), "not a border mode.*reflect"),
        (lambda: tv.constant(["a"]), "not a dtype"),
        (lambda: tv.scan((N,), lambda: 0, lambda S, t: S[t - 1] + A[t]), "gives float64.*dtype="),
        (lambda: tv.scan((N,), lambda: 0, lambda S, t: 0, axis=1), "axis cannot be 1"),
        (lambda: tv.scatter((3,), U[k], 1, axis=k, op="mul"), "add, min, max"),
        (lambda: tv.scatter((3, 3), U[k], 1, axis=k), "takes 2 indices"),
    ],
)
def test_definitions(mistake, message):
    with pytest.raises(tv.DefinitionError, match=message):
        mistake()


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda s: s["C"].split("i", 0), "integer from 1"),
        (lambda s: s["C"].split("i", np.array(2.0)), "integer from 1"),
        (lambda s: tv.schedules.matmul(s.outputs[0], "C"), "must be a tv.Schedule"),
        (lambda s: s["C"].split("i", N), "integer from 1"),
        (lambda s: s["C"].tile("i", "j", 4, 2.5), "integer from 1"),
        (lambda s: s["C"].split("z", 2), "not a loop of C, whose loops are i, j, k"),
        (lambda s: s["C"].split(s["Cw"].axes[0], 2), "not in this schedule"),
        (lambda s: s["C"].fuse("i", "k"), "adjacent"),
        (lambda s: s["C"].fuse("j", "k"), "only with each other"),
        (lambda s: s["C"].reorder("i", "i"), "each loop once"),
        (lambda s: s["C"].parallel("k"), r"s\.rfactor\(C, k\).*choose from: i, j"),
        (lambda s: s["C"].compute_inline(), "C is an output.*cache_write"),
        (lambda s: s["C"].layout(lambda i, j: (j, i)), "C is an output"),
        (lambda s: s["A"], "A is not computed.*cache_read"),
        (lambda s: s.cache_read("A", "registers", ["C"]), "not a scope.*local"),
        (lambda s: s.cache_read("C", "local", ["C"]), "C does not read C"),
        (lambda s: s.rfactor("C", "i"), "reduction loop of C, not i; it has: k"),
    ],
)
def test_a_refused_directive_changes_nothing(mistake, message):
    s = tv.Schedule(matmul()[2])
    before = str(s), s.to_json()
    with pytest.raises(tv.ScheduleError, match=message):
        mistake(s)
    assert (str(s), s.to_json()) == before


def test_handles_that_are_stale_or_in_use():
    s = tv.Schedule(C := matmul()[2])
    i, j = s[C].axes
    s[C].split(i, 4)
    with pytest.raises(tv.ScheduleError, match="i was split.*i.outer, i.inner"):
        s[C].parallel(i)
    s[C].vectorize(j)
    with pytest.raises(tv.ScheduleError, match="used by vectorize"):
        s[C].split(j, 4)
    s[C].split("k", 4)
    with pytest.raises(tv.ScheduleError, match="use cache_write before"):
        s.cache_write(C, "local")


@pytest.mark.parametrize("g_first", [True, False])
def test_a_producer_must_enclose_all_its_readers(g_first):
    f = tv.compute((M, N), lambda y, x: x + y, name="f")
    g = tv.compute((M, N), lambda y, x: f[y, x] * 2, name="g")
    h = tv.compute((M, N), lambda y, x: f[y, x] + g[y, x], name="h")
    s = tv.Schedule(h)
    for stage, loop in [(g, "y"), (f, "x")][:: 1 if g_first else -1]:
        s[stage].compute_at(h, loop)
    wanted = r"f cannot be computed at h\.x .*test_errors.py:\d+\).* by g\. .*root, h\.y$"
    with pytest.raises(tv.ScheduleError, match=wanted):
        tv.build(s, [])


@pytest.mark.parametrize("parallel_first", [True, False])
def test_a_window_cannot_slide_across_threads(parallel_first):
    image, across, out = blur()
    s = tv.Schedule(out)
    yo, yi = s[out].split("y", 8)
    steps = [lambda: s[out].parallel(yi), lambda: s[across].store_at(out, yo)]
    for step in steps[:: 1 if parallel_first else -1]:
        step()
    s[across].compute_at(out, yi)
    with pytest.raises(tv.ScheduleError, match="parallel loop out.y.inner.*store it at"):
        tv.build(s, [image])


@pytest.mark.parametrize(
    "index_map, message",
    [
        (lambda y, x: (y,), "two elements in one place"),
        (lambda y, x: (y, x // 2), "two elements in one place"),
        (lambda y, x: (y, x // 4, x % 2), "two elements in one place"),
        (lambda y, x: (y + x,), "two elements in one place"),
        (lambda y, x: (y * 8 + x,), r"two elements in one place at extents \(M, N\)"),
        (lambda y, x: (y, x - 1), "negative"),
        (lambda y, x: (y * N + x,), "may use its indices"),
        (lambda y: (y,), "must map 2 indices"),
    ],
)
def test_layouts_must_be_one_to_one(index_map, message):
    image, across, out = blur()
    s = tv.Schedule(out)
    with pytest.raises(tv.ScheduleError, match=message):
        s[across].layout(index_map)
        tv.build(s, [image])


def test_a_scan_keeps_its_order():
    X = tv.placeholder((M, N))
    out = tv.scan((M, N), lambda i: X[0, i], lambda S, t, i: S[t - 1, N - 1 - i], name="flip")
    s = tv.Schedule(out)
    for directive in s[out].parallel, s[out].vectorize:
        with pytest.raises(tv.ScheduleError, match="needs the one before. Choose from: i"):
            directive("t")
    s[out].reorder("i", "t")
    with pytest.raises(tv.ScheduleError, match="other positions along i.*inside t"):
        tv.build(s, [X])


def test_tiling_cannot_reorder_the_steps_of_a_scan():
    out = tv.scan((M, N), lambda i: A[i], lambda S, t, i: S[t - 1, i] + 1)
    s = tv.Schedule(out)
    outer, inner = s[out].split("t", 3)
    with pytest.raises(tv.ScheduleError, match="out of order"):
        s[out].tile(outer, inner, 5, 2)
    s[out].tile("i", outer, 2, 2)
    with pytest.raises(tv.ScheduleError, match=r"must stay in order.*tile at"):
        tv.build(s, [A])


def test_unrolling_needs_a_constant_extent():
    s = tv.Schedule(out := tv.compute((N,), lambda i: A[i]))
    s[out].unroll("i")
    with pytest.raises(tv.ScheduleError, match=r"unroll at .*test_errors.py.*Split it"):
        tv.build(s, [A])


def test_targets():
    out = tv.compute((N,), lambda i: A[i])
    with pytest.raises(tv.BuildError, match='not a target; use "cpu"'):
        tv.build(out, [A], target="llvm")
    with pytest.raises(tv.BuildError, match="unknown x86_64 features avx3"):
        tv.Target(arch="x86_64", features={"avx3"})
    other = "aarch64" if tv.Target.host().arch == "x86_64" else "x86_64"
    with pytest.raises(tv.BuildError, match=f"lacks {other}"):
        tv.build(out, [A], tv.Target(arch=other))


def test_a_failure_inside_tvm(monkeypatch):
    from tvmfront.codegen import cpu

    out = tv.compute((N,), lambda i: A[i])
    monkeypatch.setattr(cpu, "_LLVM_OPTIONS", 3)
    with pytest.raises(tv.BuildError, match="bug in tvmfront") as caught:
        tv.build(out, [A])
    assert "\n" not in str(caught.value) and caught.value.__suppress_context__


def test_a_kernel_cannot_be_pickled():
    with pytest.raises(tv.Error, match="tv.build in the other process"):
        pickle.dumps(tv.build(tv.compute((N,), lambda i: A[i]), [A]))
