"""`@tv.jit` traces once for each kind of call, fuses, and reads arrays where they are."""

import collections
import dataclasses
import math
import threading
import types

import numpy as np
import pytest
from beside_numpy import interpreting
from support import run_python, whole_numbers

import tvmfront as tv
from tvmfront.jitting.jitted import Jitted
from tvmfront.lower.emit.frame import Frame
from tvmfront.planning.plan import Plan


def counted(function, **options):
    def wrapper(*args, **keywords):
        jitted.traces += 1
        return function(*args, **keywords)

    jitted = tv.jit(wrapper, **options)
    jitted.traces = 0
    return jitted


def ones(*shape):
    return np.ones(shape, np.float32)


def test_only_a_new_kind_of_call_is_traced():
    add = counted(lambda x, y, scale: (x + y) * scale / x.shape[1])
    calls = [
        (1, ones(4, 4), ones(4, 4), 2.0),
        (1, ones(9, 5), ones(9, 5), -1.5),
        (1, ones(0, 3), ones(0, 3), 0.0),
        (2, ones(3, 4), ones(1, 4), 1.0),  # Another broadcast.
        (2, ones(8, 2), ones(1, 2), 1.0),
        (3, ones(3, 4), ones(4), 1.0),  # Another rank.
        (4, ones(4, 3).T, ones(4), 1.0),  # Another order.
        (5, np.ones((3, 4)), ones(4), 1.0),  # Another dtype.
        (6, ones(3, 4), ones(4), 1),
        (6, ones(4, 4), ones(4, 4), 7.0),
    ]
    for traces, x, y, scale in calls:
        np.testing.assert_allclose(
            add(x, y, scale), (x + y) * scale / x.shape[1], 1e-6, strict=True
        )
        assert add.traces == traces
    with pytest.raises(tv.DefinitionError, match=r"shapes \(3, 4\) and \(2, 4\)"):
        add(ones(3, 4), ones(2, 4), 1.0)


def divided_in_place(x):
    y = x + 1
    y /= len(x)
    return y


@pytest.mark.parametrize(
    "function, kernels",
    [
        (lambda x: x / len(x), 1),
        (lambda x: (2 * len(x) - 1) * x.sum() / (len(x) + len([1, 2])), 1),
        (divided_in_place, 1),
        # Beside anything of Python's or NumPy's own, a length is Python's int.
        (lambda x: x * (len(x) - 1).bit_length() + len("%d" % len(x)), 2),  # noqa: UP031
        (lambda x: x * (np.arange(3) * len(x)).tolist()[2], 2),
    ],
)
def test_len_beside_a_tensor_ties_nothing(function, kernels):
    f = tv.jit(function)
    for x in ones(4), ones(16):
        np.testing.assert_allclose(f(x), function(x), 1e-6, strict=True)
    assert len(f.kernels) == kernels


TABLE = {n: 10.0 * n for n in range(-20, 40)}
KEYS = [
    lambda x, n: TABLE[x.shape[0] - 1],
    lambda x, n: TABLE.get(-abs(n * 2), 0.5),
    lambda x, n: TABLE[x[1:].shape[0]] + TABLE[x.size] + TABLE[np.maximum(n, 3)],
    lambda x, n: (n + 1 in {3, 6}) + 2 * ((x.shape[0] // 2, "a") in {(2, "a")}),
    lambda x, n: {n - 1: 1.0, 4: 2.0}[n - 1] + len({n + 1, 1 + n, x.shape[1]}),
    lambda x, n: {True: 1.0, False: 2.0}[n > 2],
    lambda x, n: collections.Counter([n % 2, 0, 1, 1])[1],
]


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("has_source", [True, False])
def test_arithmetic_on_sizes_is_a_key_by_its_value(key, has_source, monkeypatch):
    if not has_source:
        key = types.FunctionType(key.__code__.replace(co_filename="<stdin>"), globals())
    monkeypatch.setattr("tvmfront.jitting.jitted._Caller._kernel", interpreting)
    f = tv.jit(lambda x, n: x * key(x, n))
    for x, n in (ones(4, 3), 2), (ones(7, 3), 2), (ones(4, 3), 5):
        assert f(x, n)[0, 0] == key(x, n)


def test_a_size_in_text_or_among_the_keys_of_a_result_is_its_value():
    f = tv.jit(lambda x: {x.shape[0] - 1: x, f"of {x.shape[0]}": x})
    assert [list(f(ones(n))) for n in (3, 4)] == [[2, "of 3"], [3, "of 4"]]


@pytest.mark.parametrize(
    "function",
    [
        lambda k: TABLE[k[0]],
        lambda k: TABLE.get(k.argmax(), 0.5),
        lambda k: (k[0], 1) in {(1, 1)},
        lambda k: len(set(k)),
        lambda k: len({k.min(), k.max()}),
    ],
)
def test_a_key_from_data_is_refused(function):
    with pytest.raises(tv.DefinitionError, match="until the kernel runs"):
        tv.jit(function)(np.int64([1, 1]))


def test_looking_at_a_size_or_a_scalar_specialises():
    by_value = counted(lambda x: x * math.sqrt(len(x)))
    assert [by_value(ones(n))[0] for n in (4, 9, 4)] == [2, 3, 2] and by_value.traces == 2
    by_test = counted(lambda x, n: x + 1 if x.shape[0] > n else x)
    assert [by_test(ones(m), n)[0] for m, n in ((3, 2), (8, 5), (3, 3), (4, 9), (3, 2))] == [
        2,
        2,
        1,
        1,
        2,
    ]
    assert by_test.traces == 2
    along = counted(lambda x, axis, how="sum": getattr(x, how)(axis))
    x = whole_numbers((3, 4))
    for _ in range(2):
        for axis in 0, 1, None, np.int64(1), (0, 1):
            np.testing.assert_array_equal(along(x, axis), x.sum(axis))
        np.testing.assert_array_equal(along(x, 0, how="max"), x.max(0))
    assert along.traces == 6


def test_sizes_that_must_agree_are_checked_at_every_call():
    difference = counted(lambda x, y: x[1:] - y)
    for n in 5, 9:
        assert difference(ones(n), ones(n - 1)).shape == (n - 1,)
    assert difference.traces == 1
    assert difference(ones(2), ones(7)).shape == (7,)  # Now it broadcasts.
    with pytest.raises(tv.DefinitionError):
        difference(ones(5), ones(5))


def test_scalars_keep_numpys_types():
    scaled = tv.jit(lambda x, a: x * a)
    for a in 2, 2.5, True, np.float64(2), np.int8(2), np.array(2.0):
        for x in ones(3), np.ones(3, np.uint8):
            np.testing.assert_array_equal(scaled(x, a), x * a, strict=True)
    assert [tv.jit(lambda x, i: x[i])([1, 2, 3], i) for i in (0, -1)] == [1, 3]
    with pytest.raises(tv.CallError, match="must fit int64"):
        scaled(ones(3), 2**70)


def test_containers_keywords_and_methods():
    Pair = collections.namedtuple("Pair", "a b")

    class Model:
        @tv.jit
        def run(self, layers, *, shift):
            return {
                "sum": layers["w"] + layers["more"][1] + shift,
                "parts": [Pair(shift, layers["w"])],
            }

    result = Model().run({"w": ones(2), "more": (None, [1, 2])}, shift=3)
    assert result["sum"].tolist() == [5, 6] and result["parts"][0].a == 3
    with pytest.raises(tv.CallError, match="hashable"):
        tv.jit(lambda x: 1)({1})


def test_jitted_functions_call_each_other_and_take_tensors():
    double = tv.jit(lambda x: x * 2)
    assert tv.jit(lambda x: double(double(x)))(ones(2)).tolist() == [4, 4] and not double.kernels
    X = tv.placeholder((2,))
    assert tv.build(double(X), [X])([1, 2]).tolist() == [2, 4]


WORKSPACE = """
import numpy as np, tvmfront as tv
f = tv.jit({function})
small, big = (np.ones((n, 2 * n), np.float32) for n in (4, 2000))
call = lambda x: {call}
call(small)
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
ballast = np.ones(200 << 20, np.uint8)  # Lifts the present above any earlier peak.
before = peak()
call(big)
print(round((peak() - before) / big.nbytes, 1), len(f.kernels))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "function, call, arrays",
    [
        ("lambda u, v: tv.tanh(u) * v + tv.exp(-u * u)", "f(x, x)", 1),
        ("lambda x: ((t := tv.exp(x)) + 1, t * t, t)", "f(x)", 3),
        ("lambda a, b, c: a + b * c", "f(x[:, ::2], x[::-1, : len(x)].T, x[0, : len(x)])", 0.5),
        ("lambda x, y: x * 2 + y", "f(x, x[0].copy(), out=x)", 0),
        ("lambda x: (x + 1, x - 1)", "f(x.T, out=(x.T, None))", 1),
    ],
)
def test_nothing_is_allocated_but_the_outputs(function, call, arrays):
    code = WORKSPACE.format(function=function, call=call)
    grown, kernels = run_python(code).split()
    assert abs(float(grown) - arrays) < 0.15 and kernels == "1"


def test_a_chain_with_several_outputs_is_one_pass():
    chain = tv.jit(lambda x, y: ((t := tv.tanh(x) + y) * 2, t > 0, t - x), target="opencl")
    chain(ones(5), ones(5))
    (kernel,) = chain.kernels
    assert kernel.source().count("__kernel") == 1
    assert kernel.source().count("tanh(") == 4 + 1  # A thread's four lanes, and the tail.


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_an_output_may_be_an_input(dtype):
    functions = (
        lambda x: x * 3 + 1,
        lambda x: x[::-1],
        lambda x: x - x.max(),
        lambda x: x + x[0],
        lambda x: x.T,
    )
    for function in functions:
        for n in 3, 37:
            x = whole_numbers((n, n), dtype)
            wanted = function(x).copy()
            assert tv.jit(function)(x, out=x) is x
            np.testing.assert_array_equal(x, wanted)
    shared, add = np.arange(40).astype(dtype), tv.jit(lambda a, b: a + b)
    add(shared, shared, out=shared)
    add(shared[1:], shared[:-1], out=shared[1:])
    assert shared[1:].tolist() == [4 * n - 2 for n in range(1, 40)]


def test_a_call_with_many_arguments_is_routed_once(monkeypatch):
    routed, route = [], Jitted._route
    monkeypatch.setattr(Jitted, "_route", lambda *args: routed.append(0) or route(*args))
    f = tv.jit(lambda *xs: (xs[0] + xs[-1], xs[0] - xs[-1]))
    xs = [np.full((1,) * 6, n, "float32") for n in range(100)]
    spare = np.empty_like(xs[0]), np.empty_like(xs[0])
    for out in None, None, spare, spare, (spare[0], xs[-1]):
        assert [x.item() for x in f(*xs, out=out)] == [99, -99]
    assert f(*xs[:-1], np.ones((2,) * 6, "float32"))[0].sum() == 64
    assert len(routed) == 4


def test_tracing_changes_no_tensor():
    seen = []

    def add(x, y):
        seen.extend([x, y, x + y])
        return seen[-1]

    f = tv.jit(add)
    assert f(ones(3), ones(3)).tolist() == [2, 2, 2]
    assert [str(each.shape[0]) for each in seen] == ["x.shape[0]", "y.shape[0]", "x.shape[0]"]
    assert [size.name for size in f.kernels[0]._recipe.signature.sizes] == ["x.shape[0]"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        seen[0]._op.shape = ()


def test_only_a_strided_output_has_strides_of_its_own():
    def pitched(kernel):
        signature = kernel._recipe.signature
        return Frame(
            Plan(tv.schedules.default(signature.outputs), tv.Target.host()), signature
        ).pitched

    f, x, wide = tv.jit(lambda x: x + x[0]), whole_numbers((3, 5)), np.zeros((3, 9), "float32")
    for out in None, np.empty_like(x), wide[:, :5]:
        np.testing.assert_array_equal(f(x, out=out), x + x[0])
    assert list(map(pitched, f.kernels)) == [[0, 0], [0, 0], [0, 1]] and not wide[:, 5:].any()


@pytest.mark.slow
def test_any_layout_gives_the_same_values():
    f, x = tv.jit(lambda a, b: a * 2 - b), whole_numbers((6, 6, 6))
    views = (
        x,
        x.T,
        x.transpose(1, 2, 0),
        x[::-1, :, ::-1],
        np.broadcast_to(x[:, :1], x.shape),
        x.astype(">f4"),
    )
    for a in views:
        np.testing.assert_array_equal(f(a, a), a)
        np.testing.assert_array_equal(f(a, x, out=np.empty_like(x).T), a * 2 - x)
    assert f(x.T, x.T).flags.f_contiguous


@pytest.mark.slow
def test_it_follows_its_arguments_to_a_device(device):
    f, x = tv.jit(lambda a, s: tv.softmax(a.T @ a * s)), whole_numbers((9, 70))
    result = f(device.array(x), 0.01)
    assert result.device is device
    np.testing.assert_allclose(result.numpy(), f(x, 0.01), rtol=1e-4)


def test_torch_tensors():
    import torch

    out = torch.zeros(3, 2)
    assert tv.jit(lambda x: x + 1)(torch.ones(2, 3).T, out=out) is out and out.sum() == 12


def test_threads_trace_once():
    f = counted(lambda x: x + 1)
    threads = [threading.Thread(target=f, args=(ones(n),)) for n in range(2, 6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert f.traces == 1


@pytest.mark.slow
def test_a_second_process_needs_no_compiler():
    code = """
    import sys, tvmfront as tv
    print(tv.jit(lambda x, y: (x @ y).sum())([[1, 2]] * 2, [3, 4]), "tvm" in sys.modules)
    """
    assert [run_python(code) for _ in range(2)] == ["22 True\n", "22 False\n"]


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (lambda x: x * (2 if x.dtype == np.float32 and x.dtype.kind == "f" else 3), ()),
        (lambda x: x * (2 if x.shape[0] in {3, 4} else 3), ()),
        (lambda x, n: x * {3: 1}.get(n, 7), (3, 4)),
        (lambda x, n: x * 2**-n, (2, -2, 0)),
        (lambda x, n: x * 10**n, (2, 20)),
        (lambda x, n: x * (n + n), (True, False)),
        (lambda x: np.less(x, 2.5, dtype=bool), ()),
        (lambda x, n: x[n], (np.int64(-1), np.int64(1), np.array(-2))),
        (lambda x: x[1].reshape(1) + x[0].sum(), ()),
        (lambda x: np.round(x / 7, 2), ()),
        (lambda x: np.squeeze(x[2:]), ()),
        (lambda x: (x[:, None, None] * x[:, None] * x)[:2, [0, 1, 2], ..., [0, 1, 2]], ()),
    ],
)
def test_python_means_what_it_means_without_jit(function, args):
    jitted = tv.jit(function)
    for x in np.float32([1, 2, 3]), np.float32([1, 2, 3, 4, 5]):
        for given in [(arg,) for arg in args] or [()]:
            np.testing.assert_allclose(jitted(x, *given), function(x, *given), 1e-6, strict=True)


def test_dicts_are_matched_by_key():
    f, x = tv.jit(lambda x: {"a": x + 1, "b": x * 10, "c": None}), ones(3)
    a, b = np.zeros((2, 3), "float32")
    assert f(x, out={"c": None, "b": b, "a": a})["a"] is a and (a[0], b[0]) == (2, 10)
    assert tv.vjp(f, x)[1]({"b": x * 0, "a": x, "c": None})[0].tolist() == [1, 1, 1]
    assert tv.jit(lambda d: d["k"] + 1)(collections.OrderedDict(k=x)).tolist() == [2, 2, 2]
    with pytest.raises(tv.CallError, match="arranged like"):
        f(x, out={"a": a, "z": b, "c": None})


def test_equal_static_arguments_of_other_types_are_traced_again():
    factor = dataclasses.make_dataclass("Factor", ["k"], frozen=True)
    f = tv.jit(lambda x, c: x * c.k)
    assert [f(np.int8([100]), factor(k))[0] for k in (2, 2.0)] == [-56, 200]


def test_a_list_is_an_array_in_a_nested_call():
    double = tv.jit(lambda p: p * 2.0)
    assert tv.jit(lambda x: double([1.0, 2.0]) + x)(ones(2)).tolist() == [3, 5]


@pytest.mark.parametrize("out", [np.zeros(6, "float32"), [1]])
def test_a_bad_out_beside_a_transposed_input(out):
    with pytest.raises(tv.CallError):
        tv.jit(lambda x: x + 1)(ones(2, 3).T, out=out)
