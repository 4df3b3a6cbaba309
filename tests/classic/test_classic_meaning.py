"""The old API's type rules and functions, and its errors."""

import importlib

import numpy as np
import pytest
import scipy.special

import tvmfront as tv
import tvmfront.classic as tvm
from tvmfront.classic import te, tir


def computed(function, *arrays):
    """The tuple `function(i, *elements)` at each position."""
    inputs = [te.placeholder(x.shape, x.dtype) for x in arrays]
    outputs = te.compute(arrays[0].shape, lambda i: function(i, *(X[i] for X in inputs)))
    results = [np.empty(arrays[0].shape, Y.dtype) for Y in outputs]
    tvm.build(te.create_schedule(outputs[0].op), [*inputs, *outputs])(*arrays, *results)
    return results


def assert_same(results, expected):
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_type_rules():
    small, signed = np.uint8([250, 3]), np.int8([-1, 5])
    half, double, wide = np.float16([0.1, 2]), np.float64([1, 3]), np.int64([2**40 + 1, 2])

    def values(i, small, signed, half, double, wide):
        yield from (small + 10, small + small, small + signed, -small, half * 2, half * 2.0)
        yield from (double * 0.1, wide * 1.0, i, i * 0.5, small + i, i * 2**40, (i > 0) + 1)
        yield from (te.max(signed, 0), te.min(i, 5, signed), np.float16(2) * half, te.sqrt(i))

    expected = [np.int32([260, 13]), np.uint8([244, 6]), np.uint8([249, 8]), np.uint8([6, 253])]
    expected += [half * 2, half.astype("f") * 2, double * 0.1, wide.astype("f"), np.int32([0, 1])]
    expected += [np.float32([0, 0.5]), np.int32([250, 4]), np.int64([0, 2**40]), np.int32([1, 2])]
    expected += [np.int32([0, 5]), np.int32([-1, 1]), half * 2, np.float32([0, 1])]
    assert_same(computed(lambda *x: tuple(values(*x)), small, signed, half, double, wide), expected)


def test_division_and_rounding():
    a, b = np.int32([7, -7, 7, -7, -6]), np.int32([2, 2, -2, -2, 3])
    x = np.float32([0.5, -1.5, 2.5, 0.49999997, -7.25])

    def values(i, a, b, x):
        of_integers = a // b, a % b, te.div(a, b), te.truncmod(a, b), te.popcount(a)
        return *of_integers, te.round(x), te.nearbyint(x), te.fmod(x, 2), x.astype("int8")

    expected = [a // b, a % b, np.int32(a / b), np.fmod(a, b), np.int32([3, 30, 3, 30, 30])]
    expected += [np.float32([1, -2, 3, 0, -7]), np.round(x), np.fmod(x, 2), x.astype("int8")]
    assert_same(computed(values, a, b, x), expected)
    assert [int(each) for each in (te.div(-7, 2), tir.ceildiv(7, 2), te.const(7) // 2)] == [
        -3,
        4,
        3,
    ]


def test_math_functions():
    names = "exp exp2 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh asin acos atan asinh"
    peers = {name: getattr(np, name) for name in f"{names} atanh abs floor ceil trunc".split()}
    peers |= {"erf": scipy.special.erf, "sigmoid": scipy.special.expit, "isnan": np.isnan}
    peers |= {"rsqrt": lambda x: x**-0.5, "exp10": lambda x: 10**x, "isfinite": np.isfinite}
    pairs = "power", "atan2", "hypot", "copysign"
    x = np.float32([0.25, 0.75])

    def values(i, x):
        return *(getattr(tir, f)(x) for f in peers), *(getattr(tir, f)(x, -2) for f in pairs)

    expected = [peer(x) for peer in peers.values()] + [getattr(np, f)(x, -2) for f in pairs]
    for got, wanted in zip(computed(values, x), expected, strict=True):
        assert got.dtype == wanted.dtype and np.allclose(got, wanted, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_reducers_keep_their_type(dtype):
    X, r = te.placeholder((4,), dtype), te.reduce_axis((1, 4))
    product = te.comm_reducer(lambda a, b: a * b, lambda t: tir.const(1, dtype=t), name="product")
    terms = te.sum(X[r], r), te.max(X[r], r, where=r > 9), te.min(X[r], [r]), product(X[r], axis=r)
    outputs = [te.compute((), lambda term=term: term) for term in terms]
    outputs.append(te.compute((), lambda: outputs[0] - outputs[2]()))
    results = [np.empty((), dtype) for _ in outputs]
    s = te.create_schedule([Y.op for Y in outputs])
    tvm.build(s, [X, *outputs])(np.array([9, 100, 100, 2], dtype), *results)
    expected = [-54, -128, 2, 32, -56] if dtype == "int8" else [202, -65504, 2, 20000, 200]
    assert [x.item() for x in results] == expected


n = te.var("n")
X = te.placeholder((n, 4), name="X")
r = te.reduce_axis((0, 4), "r")
Y = te.compute((n,), lambda i: te.sum(X[i, r], axis=r), name="Y")
Z = te.compute((n,), lambda i: Y[i] + 1, name="Z")
(i,) = Z.op.axis


def built(Y, *inputs):
    return tvm.build(te.create_schedule(Y.op), [*inputs, Y])


def scanned(step):
    state = te.placeholder((n,))
    inner = te.compute((n,), lambda t: state[t - 1], name="inner")
    result = te.scan(te.compute((1,), lambda t: 0.0), te.compute((n,), step(inner)), state)
    return te.create_schedule(result.op), inner, result


MISTAKES = {
    "use // or te.truncdiv": lambda s: n / 2,
    "te.all and te.any": lambda s: n > 0 and n < 4,
    "Comparisons need brackets": lambda s: X[0, 0] & 1,
    "takes 2 indices, not 1": lambda s: X[0] + 1,
    "X with 1 of its 2 indices": lambda s: te.exp(X[0]),
    "X is a whole tensor": lambda s: X + X,
    "must be an integer, but 2.5": lambda s: te.placeholder((5 / 2,)),
    "a function of 2 arguments": lambda s: te.compute((n, n), lambda i: i),
    "not None": lambda s: te.compute((n,), lambda i: None),
    "a pair": lambda s: te.reduce_axis(4),
    "300 does not fit in uint8": lambda s: te.const(300, "uint8"),
    "'float32x4' is not a dtype": lambda s: te.placeholder((n,), "float32x4"),
    "second te.compute": lambda s: te.sum(X[0, r], r, init=1.0),
    "does not match the state": lambda s: te.scan(Y, Y, X),
    "cannot be negative": lambda s: built(te.compute((), lambda: X[0, -1]), X),
    "i is not an axis of": lambda s: built(te.compute((n,), lambda j: X[i, 0]), X),
    "outside any reduction": lambda s: built(te.compute((n,), lambda j: X[j, r]), X),
    r"defined at .*test_classic_meaning": lambda s: built(te.compute((5,), lambda j: X[0, j]), X),
    "only a state can be read": lambda s: built(scanned(lambda Y: lambda t: Y[t - 1])[2]),
    "only inside that scan": lambda s: tvm.build(
        (x := scanned(lambda Y: lambda t: Y[t]))[0], x[1:]
    ),
    "such as C.op": lambda s: te.create_schedule(Z),
    "not in this schedule": lambda s: s[te.placeholder(())],
    "one of factor= and nparts=": lambda s: s[Z].split(i),
    "use nparts=": lambda s: s[Z].split(i, factor=n // 4),
    "r is not a loop of Z": lambda s: s[Z].unroll(r),
    "was split or fused": lambda s: [s[Z].split(i, 2), s[Z].split(i, 2)],
    "each loop once": lambda s: s[Z].tile(i, i, 2, 2),
    "Use reorder first": lambda s: s[Y].fuse(s[Y].split(Y.op.axis[0], 2)[0], r),
    "such as s.C.": lambda s: s[Y].compute_at(Z, i),
    "is not a thread": lambda s: te.thread_axis("threadIdx.w"),
    "bind takes te.thread_axis": lambda s: s[Z].bind(i, "threadIdx.x"),
    "would change the answer": lambda s: s[Z].set_store_predicate(i.var.equal(0)),
    "is not a scope": lambda s: s.cache_read(X, "wmma.matrix_a", [Y]),
    "Z does not read X": lambda s: [s.cache_read(X, "local", [Z]), tvm.lower(s, [X, Z])],
    "takes a reduction loop": lambda s: s.rfactor(Z, i),
    "X is not one": lambda s: s.cache_write(X, "local"),
    "no pragma 'import_llvm'": lambda s: s[Z].pragma(i, "import_llvm", ""),
    "cannot be inlined": lambda s: [s[Y].compute_inline(), tvm.lower(s, [X, Z])],
    "only in its schedule": lambda s: tvm.build(s, [X, s.cache_write(Y, "local")]),
    "must include an output": lambda s: tvm.build(s, [X]),
    "depend on X": lambda s: tvm.build(s, [Z]),
    "listed twice": lambda s: tvm.build(s, [X, Z, Z]),
    "from te.create_schedule": lambda s: tvm.build(Z, [X, Z]),
    'use "llvm"': lambda s: tvm.build(s, [X, Z], "metal"),
    "cannot build for riscv64": lambda s: tvm.build(s, [X, Z], "llvm -mtriple=riscv64-linux-gnu"),
    r"outputs included \(X, Z\), not 1": lambda s: built(Z, X)(np.zeros((1, 4), "f")),
    "float32": lambda s: built(Z, X)(tvm.nd.array(np.zeros((1, 4))), tvm.nd.empty((1,))),
    "must end in .so": lambda s: built(Z, X).export_library("z.tar"),
    "as 'ptx'; use export_library": lambda s: built(Z, X).save("z.ptx"),
    "use te.power": lambda s: X[0, 0] ** 2,
    "only copy an NDArray": lambda s: np.asarray(tvm.nd.array([1]), copy=False),
    "expected a schedule": lambda s: te.schedule.AutoInlineInjective(Z),
    "no te.extern; use te.compute, or tv.custom": lambda s: te.extern,
    "gives the assembly": lambda s: built(Z, X).get_source("ll"),
    "no function 'main'": lambda s: built(Z, X).time_evaluator("main", tvm.cpu()),
    "cannot read": lambda s: tvm.runtime.load_module("absent.so"),
    "not an array of numbers": lambda s: tvm.nd.array("text"),
    "such as tvm.cpu": lambda s: tvm.nd.array([1], "cpu"),
    "cannot run yours": lambda s: tvm.transform.PassContext(config={"tir.add_lower_pass": []}),
    "no tvm.autotvm; use tv.tune": lambda s: exec("from tvmfront.classic import autotvm"),
    "no tvm.topi; use tv.jit": lambda s: importlib.import_module("tvmfront.classic.topi.nn"),
    "no te.gradient; use tv.grad": lambda s: te.gradient,
    "no Stage.transform_layout; use layout": lambda s: s[Y].transform_layout,
    "no tvm.tir.Ramp; docs/classic.md": lambda s: tir.Ramp,
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    with pytest.raises(tv.Error, match=message):
        MISTAKES[message](te.create_schedule(Z.op))


def test_an_error_at_the_build_names_the_line_of_its_directive():
    def race(s):
        s[Y].parallel(r)

    def unroll(s):
        s[Z].unroll(i)

    for mistake in race, unroll:
        mistake(s := te.create_schedule(Z.op))
        with pytest.raises(tv.ScheduleError, match=rf"py:{mistake.__code__.co_firstlineno + 1}\)"):
            tvm.build(s, [X, Z])


def test_introspection_sees_no_errors():
    assert not hasattr(tvm, "__wrapped__") and not hasattr(te.create_schedule(Z.op), "_repr_html_")
    assert tvm.placeholder is te.placeholder
