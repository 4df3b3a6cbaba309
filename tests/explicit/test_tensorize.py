"""`tensorize` with a user's micro-kernel."""

import numpy as np
import pytest
from support import K, M, N, assert_gives, device_named, matmul, vector, whole_numbers

import tvmfront as tv

GEMM = """
void gemm(const float *a, int64_t a_row, const float *b, int64_t b_row, float *c, int64_t c_row,
          int64_t depth) {
    for (int i = 0; i < 4; i++)
        for (int64_t k = 0; k < depth; k++)
            for (int j = 0; j < 8; j++)
                c[i * c_row + j] += SIGN a[i * a_row + k] * b[k * b_row + j];
}
"""


def gemm(sign="", **options):
    """With a minus sign it lies, which shows where it ran."""
    a, b, k = tv.placeholder((4, K), name="a"), tv.placeholder((K, 8), name="b"), tv.reduce_axis(K)
    c = tv.compute((4, 8), lambda i, j: tv.sum(b[k, j] * a[i, k], axis=k))
    return tv.micro_kernel(c, [a, b], GEMM.replace("SIGN", sign), "gemm", **options)


def tiled(C, rows=4, columns=8):
    s = tv.Schedule(C)
    return s, s[C].tile(*s[C].axes, rows, columns)


def test_whole_tiles_go_to_the_micro_kernel_and_the_rest_keep_their_loops():
    A, B, C = matmul()
    s, (_, _, i, _) = tiled(C)
    s[C].tensorize(i, gemm("-"))
    assert "with gemm:" in str(s)
    a, b = whole_numbers((10, 5)), whole_numbers((5, 19))
    expected = a @ b
    assert_gives(tv.build(s, [A, B], device_named("opencl")), [a, b], expected)
    expected[:8, :16] *= -1
    assert_gives(tv.build(s, [A, B]), [a, b], expected)
    other, (_, _, i, _) = tiled(C)
    other[C].tensorize(
        i,
        gemm("-", needs=tv.Target(arch={"x86_64": "aarch64"}.get(tv.Target.host().arch, "x86_64"))),
    )
    assert_gives(tv.build(other, [A, B]), [a, b], a @ b)


@pytest.mark.parametrize("accumulate", [False, True])
def test_it_works_with_packing_threads_and_accumulators(accumulate):
    A, B, C = matmul()
    s = tv.Schedule(C)
    block, rows = s[C].split("i", 10)
    io, jo, i, j = s[C].tile(rows, "j", 4, 8)
    ko, k = s[C].split("k", 16)
    s[C].reorder(block, ko, jo, io, k, j, i)
    s[C].parallel(block)
    packed = s[s.cache_read(B, "local", [C])]
    packed.compute_at(C, ko)
    packed.layout(lambda k, j: (j // 8, k, j % 8))
    if accumulate:
        s[C].accumulate_at(io)
    s[C].tensorize(k, gemm())
    kernel = tv.build(s, [A, B])
    assert "custom_" in kernel.source()
    for m, n, depth in (0, 8, 3), (4, 8, 0), (4, 8, 16), (23, 17, 37):
        a, b = whole_numbers((m, depth)), whole_numbers((depth, n))
        assert_gives(kernel, [a, b], a @ b)


def test_a_plain_stage_with_a_scalar_and_neighbours():
    x, gain = tv.placeholder((N + 1,), name="x"), tv.scalar("gain", "float32")
    source = """void slope(const float *x, float gain, float *out, int64_t n) {
        for (int64_t i = 0; i < n; i++) out[i] = gain * (x[i + 1] - x[i]) + 1000;
    }"""
    slope = tv.micro_kernel(
        tv.compute((N,), lambda i: gain * (x[i + 1] - x[i])), [x, gain], source, "slope"
    )
    X, G = tv.placeholder((M, N + 3)), tv.placeholder((M,))
    Y = tv.compute((M, N), lambda y, i: (X[y, i + 3] - X[y, i + 2]) * G[y])
    s = tv.Schedule(Y)
    s[Y].tensorize(s[Y].split("i", 8)[1], slope)
    a, g = whole_numbers((3, 24)), whole_numbers(3)
    assert_gives(tv.build(s, [X, G]), [a, g], np.diff(a)[:, 2:] * g[:, None] + 1000)

    Y = tv.compute((M, N), lambda y, i: (X[y, i + 3] - X[y, i + 1]) * G[y])
    s = tv.Schedule(Y)
    s[Y].tensorize("i", slope)
    with pytest.raises(tv.ScheduleError, match="not an array with adjacent"):
        tv.build(s, [X, G])


def test_a_saved_schedule_names_the_micro_kernel_and_an_export_holds_it(tmp_path):
    A, B, C = matmul()
    s, (_, _, i, _) = tiled(C)
    s[C].tensorize(i, gemm())
    assert "void" not in s.to_json() and '.tensorize("i.inner", gemm)' in s.to_python()
    with pytest.raises(tv.ScheduleError, match="pass that in micro_kernels="):
        tv.Schedule.from_json(C, s.to_json())
    a, b = whole_numbers((8, 5)), whole_numbers((5, 8))
    kernel = tv.build(s, [A, B], name="product")
    s[C].parallel("i.outer")
    kernel.export(tmp_path / "libproduct.so")
    assert_gives(tv.load(tmp_path / "libproduct.so"), [a, b], a @ b)
    for sign in "+", "-":  # The cache tells the two apart.
        again = tv.Schedule.from_json(C, s.to_json(), [gemm(sign)])
        assert_gives(tv.build(again, [A, B]), [a, b], a @ b * int(f"{sign}1"))
    with pytest.raises(tv.TuningError, match="micro-kernel gemm"):
        tv.tune(s, [A, B], sizes={"M": 8, "N": 8, "K": 8}, trials=1)


def reduced(term, reduction=tv.sum, dtype="float32"):
    A, B, _ = matmul(dtype)
    k = tv.reduce_axis(K, "k")
    return A, B, tv.compute((M, N), lambda i, j: reduction(term(A, B, i, j, k), axis=k), name="C")


def product(A, B, i, j, k):
    return A[i, k] * B[k, j]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (reduced(lambda A, B, i, j, k: A[i, k] + B[k, j]), "these loops compute the sum of add"),
        (reduced(lambda A, B, i, j, k: A[i, k] * B[k, j] * 2), "these loops compute"),
        (reduced(product, tv.max), "these loops compute the max"),
        (reduced(product, dtype="float64"), "in float64"),
        (
            reduced(lambda A, B, i, j, k: A[i, k] * tv.extend(B, "constant")[k, j - 1]),
            "compute|border",
        ),
        (reduced(lambda A, B, i, j, k: A[i, k] * B[k, N - 1 - j]), "part of B is not an array"),
    ],
)
def test_loops_that_do_something_else_are_refused(program, message):
    A, B, C = program
    s, (_, _, i, _) = tiled(C)
    s[C].tensorize(i, gemm())
    with pytest.raises(
        tv.ScheduleError, match=f"cannot tensorize i.inner of C with gemm.*({message})"
    ):
        tv.build(s, [A, B])


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (lambda s: s["C"].tensorize("j.inner", s._micro_kernels["gemm"]), r"extents \(4, 8\)"),
        (lambda s: s["C"].vectorize("j.inner"), "vectorize"),
        (lambda s: s["C"].vectorize("i.inner"), "vectorize"),
        (lambda s: s["C"].parallel("j.inner"), "parallel"),
        (lambda s: s["C"].split("i.inner", 2), "used by tensorize"),
        (lambda s: s[s.cache_read("A", "local", "C")].compute_at("C", "i.inner"), "it replaces"),
        (lambda s: s["C"].tensorize("i.inner", "gemm"), "takes a tv.micro_kernel"),
        (lambda s: s["C"].tensorize("i.inner", gemm()), "another micro-kernel"),
    ],
)
def test_directives_that_do_not_go_with_it_are_refused(more, message):
    s, (_, _, i, _) = tiled(matmul()[2])
    s["C"].tensorize(i, gemm())
    with pytest.raises(tv.ScheduleError, match=message):
        more(s)
        str(s)


X = vector(name="x")


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (X - X.sum(), "one tv.compute"),
        (tv.compute((N,), lambda i: tv.extend(X, "constant")[i - 1]), "no border"),
        (tv.compute((N - 1,), lambda i: X[i]), "run from 0 to a number or a size"),
        (tv.compute((N,), lambda i: X[N - 1 - i]), "an axis of its own"),
        (X.argmax(), "running total"),
        ("x", "one output tensor"),
    ],
)
def test_a_definition_that_cannot_be_matched_is_refused(output, message):
    with pytest.raises(tv.DefinitionError, match=message):
        tv.micro_kernel(output, [X], "void f(void) {}", "f")


def test_a_triangular_product_keeps_its_loops():
    A, B = tv.placeholder((M, M)), tv.placeholder((M, N))

    def element(i, j):
        k = tv.reduce_axis(i + 1)
        return tv.sum(A[i, k] * B[k, j], axis=k)

    s, (_, _, i, _) = tiled(C := tv.compute((M, N), element))
    s[C].tensorize(i, gemm())
    a, b = whole_numbers((9, 9)), whole_numbers((9, 17))
    assert_gives(tv.build(s, [A, B]), [a, b], np.tril(a) @ b)
