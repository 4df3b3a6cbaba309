"""Every operator, on every dtype and special value, gives what NumPy gives."""

import itertools
import operator

import numpy as np
import pytest
import scipy.special
from support import N, implementations, vector

import tvmfront as tv
from tvmfront.base import dtypes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne"
EXACT_BINARY = "maximum minimum copysign logical_and logical_or logical_xor"
EXACT_UNARY = "abs square sign floor ceil trunc round sqrt isnan isinf isfinite signbit logical_not"
INEXACT_UNARY = "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan arcsin arccos arctan sinh "
INEXACT_UNARY += "cosh tanh arcsinh arccosh arctanh"
INEXACT = {"pow", "arctan2", "hypot", "erf", "sigmoid", "rsqrt", *INEXACT_UNARY.split()}


def named(names):
    return {name: (getattr(tv, name), getattr(np, name)) for name in names.split()}


def numpy_power(a, b):
    """NumPy refuses negative integer exponents; those are tested apart."""
    if np.result_type(a, b).kind in "iub":
        return np.power(a, np.maximum(b, np.zeros_like(b)))
    return np.power(a, b)


def our_power(a, b):
    return a ** (b if dtypes.is_float((a * b).dtype) or b.dtype == "bool" else tv.maximum(b, 0))


def by_way_of_float64(function):
    return lambda x: function(x.astype(np.float64)).astype(np.sqrt(x).dtype)


BINARY = {name: (getattr(operator, name),) * 2 for name in OPERATORS.split()}
BINARY |= named(f"{EXACT_BINARY} arctan2 hypot") | {"pow": (our_power, numpy_power)}
BINARY["where"] = lambda a, b: tv.where(a, a, b), lambda a, b: np.where(a, a, b)
UNARY = named(f"{EXACT_UNARY} {INEXACT_UNARY}") | {
    "neg": (operator.neg,) * 2,
    "invert": (operator.invert,) * 2,
    "round": (tv.round, lambda x: np.rint(x) if dtypes.is_float(x.dtype.name) else x),
    "erf": (tv.erf, by_way_of_float64(scipy.special.erf)),
    "sigmoid": (tv.sigmoid, by_way_of_float64(lambda x: np.exp(-np.logaddexp(0, -x)))),
    "rsqrt": (tv.rsqrt, by_way_of_float64(lambda x: 1 / np.sqrt(x))),
}


def special_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtypes.is_integer(dtype):
        low, high = dtypes.integer_range(dtype)
        width = dtypes.bits(dtype)
        values = [
            0,
            1,
            2,
            3,
            7,
            -1,
            -2,
            -7,
            width - 1,
            width,
            33,
            100,
            low,
            low + 1,
            high - 1,
            high,
        ]
        return np.array(sorted({value for value in values if low <= value <= high}), dtype)
    import ml_dtypes

    limits = ml_dtypes.finfo(dtypes.to_numpy(dtype))
    sizes = [0, 0.5, 1, 1.5, 2.5, 3, 0.1, 7, 255.5, 1000, 2.0**31, 2.0**63, 2.0**64, np.inf]
    sizes += [float(x) for x in (limits.max, limits.tiny, limits.smallest_subnormal)]
    return np.array([np.nan, *sizes, *(-float(x) for x in sizes)]).astype(dtypes.to_numpy(dtype))


def assert_same(name, got, wanted):
    assert got.dtype == wanted.dtype, name
    if not dtypes.is_float(got.dtype.name):
        return np.testing.assert_array_equal(got, wanted, err_msg=name)
    import ml_dtypes

    limits = ml_dtypes.finfo(got.dtype)
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    if name in INEXACT:
        slack = {"rtol": 6 * float(limits.eps), "atol": 4 * float(limits.smallest_subnormal)}
        np.testing.assert_allclose(got, wanted, err_msg=name, **slack)
    else:
        np.testing.assert_array_equal(got, wanted, err_msg=name)
    # For these, NumPy's choice between 0.0 and -0.0 varies with the machine or the type.
    if name not in ("maximum", "minimum", "sign"):
        zeros = (wanted == 0) & (got == 0)
        np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(wanted[zeros]), name)


def check_all(functions, arrays):
    """Whatever NumPy computes, we compute; all in one kernel, as one output each."""
    inputs = [vector(array.dtype.name, f"x{n}") for n, array in enumerate(arrays)]
    expected, outputs = {}, []
    for name, (ours, theirs) in functions.items():
        try:
            expected[name] = np.asarray(theirs(*arrays))
        except TypeError:
            if name in OPERATORS or name in ("neg", "invert"):
                with pytest.raises(tv.DefinitionError):
                    ours(*(x[0] for x in inputs))
            continue
        outputs.append(ours)
    tensors = []
    for start in range(0, len(outputs), 25):  # A GPU's launch takes only so many arrays.
        some = outputs[start : start + 25]
        tensors += tv.compute(
            (N,), lambda i, fs=some: tuple(f(*(x[i] for x in inputs)) for f in fs)
        )
    for kernel in implementations(tensors, inputs):
        for (name, wanted), got in zip(expected.items(), kernel(*arrays), strict=True):
            assert_same(name, got, wanted)


def all_pairs(first, second):
    a, b = np.meshgrid(special_values(first), special_values(second))
    return a.ravel(), b.ravel()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", dtypes.NAMES)
def test_unary(dtype):
    check_all(UNARY, [special_values(dtype)])


@pytest.mark.parametrize("dtype", dtypes.NAMES)
def test_binary(dtype):
    check_all(BINARY, all_pairs(dtype, dtype))


MIXED = [("int8", "uint8"), ("uint32", "int32"), ("int64", "uint64"), ("uint64", "int8")]
MIXED += [("bool", "int16"), ("int32", "float32"), ("uint8", "float16"), ("float16", "float64")]


@pytest.mark.slow
@pytest.mark.parametrize("first, second", MIXED)
def test_binary_on_mixed_types(first, second):
    check_all(BINARY, all_pairs(first, second))


@pytest.mark.parametrize("first, second", list(itertools.product(dtypes.NAMES, repeat=2)))
def test_promotion_and_reference(first, second):
    a, b = all_pairs(first, second)
    A, B = vector(first, "A"), vector(second, "B")
    for name in ("add", "mul", "truediv", "lt", "eq", "maximum"):
        ours, theirs = BINARY[name]
        out = tv.compute((N,), lambda i, ours=ours: ours(A[i], B[i]))
        assert_same(name, tv.evaluate(out, [A, B])(a, b), theirs(a, b))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [name for name in dtypes.NAMES if name != "bfloat16"])
def test_python_scalars_are_weak(dtype):
    functions = {}
    for name, value in itertools.product(OPERATORS.split(), (3, 2.5, True)):
        function = getattr(operator, name)
        if name != "pow":
            functions[f"{name} {value}"] = (lambda x, f=function, v=value: f(x, v),) * 2
            functions[f"{value} {name}"] = (lambda x, f=function, v=value: f(v, x),) * 2
    functions |= {f"< {v}": (lambda x, v=v: x < v,) * 2 for v in (-1, 300) if dtype != "bool"}
    if dtypes.is_integer(dtype):
        functions |= {f"!= {v}": (lambda x, v=v: x != v,) * 2 for v in (2**63, -(2**70), 2**70)}
    check_all(functions, [special_values(dtype)])


@pytest.mark.parametrize("source", dtypes.NAMES)
def test_casts(source):
    def saturating(x, dtype):
        if dtypes.is_float(source) and dtypes.is_integer(dtype):
            low, high = dtypes.integer_range(dtype)
            floats = [0 if v != v else v for v in x.astype(np.float64).tolist()]
            return np.array([int(min(max(v, low), high)) for v in floats], dtype)
        return x.astype(dtypes.to_numpy(dtype))

    casts = {d: (lambda x, d=d: x.astype(d), lambda x, d=d: saturating(x, d)) for d in dtypes.NAMES}
    check_all(casts, [special_values(source)])


def test_float64_rounds_to_float16_once():
    halves = np.arange(1, 0x7BFF, 7, dtype=np.uint16)
    ties = (halves.view(np.float16).astype(float) + (halves + 1).view(np.float16)) / 2
    values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    cast = (lambda x: x.astype("float16"),) * 2
    check_all({"once": cast, "twice": (lambda x: cast[0](x) * 2,) * 2}, [values])


def test_negative_integer_powers_round_toward_zero():
    A, B = vector("int32", "A"), vector("int32", "B")
    for kernel in implementations(tv.compute((N,), lambda i: A[i] ** B[i]), [A, B]):
        assert kernel([2, 1, -1, -1, 0], [-1, -5, -3, -2, -1]).tolist() == [0, 1, -1, 1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", dtypes.NAMES)
def test_reductions(dtype):
    rng = np.random.default_rng(1)
    values = special_values(dtype)
    data = values[rng.integers(0, len(values), (200, 5))]
    X, k = tv.placeholder((N, 5), dtype), tv.reduce_axis(5)
    names = ["max", "min", "argmax", "argmin", "any", "all"]
    names += [] if dtypes.is_float(dtype) else ["sum", "prod"]
    outputs = [tv.compute((N,), lambda i, n=n: getattr(tv, n)(X[i, k], axis=k)) for n in names]
    wide = data.astype(dtypes.widened(dtype))
    for kernel in implementations(outputs, [X]):
        for name, got in zip(names, kernel(data), strict=True):
            wanted = getattr(np, name)(wide, axis=1)
            assert_same(
                "maximum", got, wanted.astype(data.dtype) if name in ("max", "min") else wanted
            )


def test_indices_and_sizes_are_weak():
    A = vector("float32")
    assert (A[0] / tv.sqrt(N)).dtype == "float32"
    B = vector("uint8")
    outputs = tv.compute((N,), lambda i: (B[i] + i * 100, B[i] < i * 100, i / 2, i * 2**62))
    data, i = np.full(5, 200, np.uint8), np.arange(5)
    for kernel in implementations(outputs, [B]):
        wrapped, exact, halves, huge = kernel(data)
        assert_same("wraps", wrapped, (200 + i * 100).astype(np.uint8))
        assert_same("compares exactly", exact, i * 100 > 200)
        assert_same("is stored in 64 bits", halves, i / 2)
        assert_same("wraps in 64 bits", huge, i * 2**62)


def test_numpy_scalars_are_strong_and_numpy_functions_work_on_expressions():
    both = {
        "scalar first": lambda x: np.float64(2) * x,
        "compared": lambda x: np.int8(2) > x,
        "where": lambda x: np.where(x > 2, np.clip(x, None, 5), np.round(x / 3)),
        "function": lambda x: np.maximum(np.sqrt(x), 2),
    }
    check_all({name: (f, f) for name, f in both.items()}, [np.float32([1, 4, 9])])
