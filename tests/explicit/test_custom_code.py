"""`@tv.custom`: C and C++ as stages and on tiles, with a portable definition elsewhere."""

import numpy as np
import pytest
from exporting import compile_c, needed_libraries, run
from support import M, N, assert_all_give, whole_numbers

import tvmfront as tv
from tvmfront import tile

X = tv.placeholder((M, N), name="X")
WEIGHTS = np.float32([1, 2, 4])


@tv.custom(
    """
    float helper(float x) { return x; }
    void smooth(const float *x, double gain, float *out, float *total, const float *weights,
                float *row, int64_t rows, int64_t columns) {
        *total = 0;
        for (int64_t y = 0; y < rows; y++, x += columns, out += columns) {
            row[0] = row[columns + 1] = 0;
            for (int64_t i = 0; i < columns; i++) *total += row[i + 1] = helper(x[i]);
            for (int64_t i = 0; i < columns; i++)
                out[i] = gain * (row[i] * weights[0] + row[i + 1] * weights[1] +
                                 row[i + 2] * weights[2]);
        }
    }
    """,
    constants=[WEIGHTS],
    scratch=lambda x, gain: [(x.shape[1] + 2, "float32")],
)
def smooth(x, gain):
    padded = np.pad(x, ((0, 0), (1, 1)))
    return gain * (padded[:, :-2] + padded[:, 1:-1] * 2 + padded[:, 2:] * 4), x.sum()


@tv.custom(
    """
    #include <algorithm>
    #include <vector>
    float helper(float x) { return -x; }
    template <class T> void median(const T *x, T *out, int64_t n) {
        std::vector<T> copy(x, x + n);
        std::nth_element(copy.begin(), copy.begin() + n / 2, copy.end());
        *out = copy[n / 2];
    }
    """,
    language="c++",
)
def median(x):
    below = (x[None, :] < x[:, None]).sum(axis=1)
    return np.where(below <= x.shape[0] // 2, x, x.min()).max()


def one_or_two(**options):
    """Its two definitions disagree, to show which one ran."""
    source = "void which(const float *x, float *out) { *out = *x + 2; }"
    return tv.custom(source, function="which", **options)(lambda x: x + 1)


@pytest.mark.slow
def test_a_custom_stage_gives_its_definitions_answer_on_every_target():
    result, total = smooth(X + 1, 3.0)
    x = whole_numbers((5, 21))
    wanted, all_of_it = smooth.__wrapped__(x + 1, 3.0)
    assert_all_give([result - total, result], [X], [x], (wanted - all_of_it, wanted))


def test_it_is_called_directly_with_any_strides():
    x = whole_numbers((6, 10))[::2, 1:8]
    out = np.zeros((3, 9), "f")[:, :7]
    tv.jit(lambda x: smooth(x, 2.0)[0])(x, out=out)
    assert np.array_equal(out, smooth.__wrapped__(x, 2.0)[0]) and smooth(x, 1.0)[1] == x.sum()


@pytest.mark.slow
def test_cpp_runs_on_tiles_at_several_types(device):
    @tv.jit(target=device)
    def medians(x):
        return tile.map(lambda a: (median(a), median(a.astype("int32") * 2)), x)

    x = np.random.default_rng(0).permutation(27).reshape(3, 9).astype("f")
    floats, integers = medians(tile.put_sharded(x, range(3)))
    assert np.array_equal(floats, np.median(x, 1)) and np.array_equal(integers, np.median(x, 1) * 2)


def test_the_c_runs_only_on_the_targets_that_suit_it():
    x, host = tv.placeholder((), name="x"), tv.Target.host()
    baseline = tv.Target(arch=host.arch)
    for needs, target, answer in (
        (None, baseline, 2),
        (host, host, 2),
        (host, baseline, 1),
        (None, "opencl", 1),
    ):
        assert tv.build(one_or_two(needs=needs)(x), [x], target)(np.float32(0)) == answer
    assert tv.evaluate(one_or_two()(x), [x])(np.float32(0)) == 1


def test_the_cache_tells_sources_apart():
    for amount in 1, 2:
        source = f"void f(const float *x, float *out) {{ *out = {amount}; }}"
        assert tv.custom(source, function="f")(lambda x: x)(np.zeros((), "f")) == amount


@pytest.mark.slow
def test_exports_hold_the_code_and_show_none_of_its_names(tmp_path):
    program = {"both": (median(smooth(X, 1.0)[0][0]), [X]), "again": (smooth(X, 1.0)[1], [X])}
    tv.export(program, path := tmp_path / "libcustom.so", tv.Target.host().arch.replace("_", "-"))
    x = whole_numbers((2, 5))
    assert tv.load(path, name="both")(x) == np.median(smooth(x, 1.0)[0][0])
    assert "helper" not in run("nm", "-D", path)
    tv.export({"again": program["again"]}, path := tmp_path / "libplain.so")
    assert needed_libraries(path) <= {"libc", "libm", "libpthread", "libdl"}
    tv.export({"again": program["again"]}, path := tmp_path / "libplain.a")
    main = """#include "plain.h"
    float helper(float x) { return x * 9; }
    int main(void) { float x[] = {3, 4}, sum; return again(x, &sum, 1, 2) || sum != 7; }"""
    run(compile_c(main, tmp_path, path, flags=["-lm", "-pthread"]))
    for target, name in ("aarch64", "libarm.so"), ("wasm32", "k.wasm"):
        tv.export({"again": program["again"]}, tmp_path / name, target)


def built(source, portable=lambda x: x, **options):
    return tv.build(tv.custom(source, function="f", **options)(portable)(X), [X])


@pytest.mark.parametrize(
    "misuse, message",
    [
        (lambda: built("\nvoid f(oops"), "source:2"),
        (lambda: built("void f(const double *x, float *y, long m, long n) {}"), "incompatible"),
        (lambda: built("void f(float *x, float *y, long m, long n) {}"), "qualifier"),
        (lambda: built("void f(const float *x, float *y) {}"), "too many arguments"),
        (lambda: built("void g(void) {}"), "implicit"),
        (lambda: built("void f(const float *, float *, long, long);"), "undefined"),
        (lambda: built("x", lambda x: x + X), "not one of its arguments"),
        (lambda: built("x", lambda x: None), "return its outputs"),
        (lambda: built("x", scratch=[4]), r"\(shape, dtype\)"),
        (lambda: built("x", constants=3), "lists"),
        (lambda: built("x", constants=["text"]), "constant|dtype|type"),
        (lambda: built("x", language="rust"), '"c" or "c\\+\\+"'),
        (lambda: built("x", needs="avx2"), "tv.Target"),
        (lambda: tv.custom("x")(lambda x: x), "pass function="),
        (lambda: tv.custom(lambda x: x), "text of C"),
        (lambda: smooth(X, X[0, 0]), "whole tensors, numbers"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(tv.Error, match=f"(?s){message}"):
        misuse()


def test_keywords_and_defaults_reach_the_function():
    @tv.custom("void scaled(const float *x, double gain, float *out) { *out = *x * gain; }")
    def scaled(x, gain=2.0):
        return x * gain

    x = np.ones((), "f")
    assert (scaled(x), scaled(x, gain=3.0)) == (2, 3)
    with pytest.raises(tv.CallError, match="scaled: .*offset"):
        scaled(x, offset=1)
