"""Python's ints, lists, globals and objects keep their meaning in a jitted function."""

import copy
import functools
import gc
import itertools
import operator
import pickle
import subprocess
import sys
import types
import weakref

import numpy as np
import pytest

import tvmfront as tv
from tvmfront.ast.expr import Expr, Variable
from tvmfront.ast.table import Op
from tvmfront.jitting import python_ints

pytestmark = pytest.mark.filterwarnings("error")
X = np.float32([1, 2, 3])


@pytest.mark.parametrize(
    "function, numbers",
    [
        (lambda n: n * (n**2 - 1), (5, 2**21 - 1, 2**21, 2**21 + 1, 3_000_000, 6)),
        (lambda n: 1 << n, (40, 62, 63, 41, 100)),
        (lambda n: n * 10**12, (9_000_000, 9_223_372, 9_223_373, -(10**7))),
        (lambda n: (n * 2**62 + 7) % 1000 + 10**n % 7, (1, 30)),
        (lambda n: abs(n) - -n, (-1, -(2**63), 2**62)),
    ],
)
def test_ints_do_not_wrap(function, numbers):
    f = tv.jit(lambda x, n: x * function(n))
    for n in numbers:
        assert f(np.ones(1), n)[0] == float(function(n))


@pytest.mark.parametrize("divided", [operator.floordiv, operator.mod])
def test_an_int_divided_by_zero_raises(divided):
    f = tv.jit(lambda x, n: x * divided(7, n - 5))
    for n in 7, -3, 4:
        assert f(X, n)[0] == divided(7, n - 5)
        with pytest.raises(ZeroDivisionError, match="7 is divided by zero") as raised:
            f(X, 5)
    assert isinstance(raised.value, tv.Error) and len(f.kernels) == 1


def test_using_a_size_does_not_tie_the_kernel_to_it():
    def function(x, n):
        size = x.shape[0]
        parts = -size, ~size, +size, abs(size), size.astype("int32"), tv.maximum(size, n), -n, ~n
        return x.reshape(size, 1)[:size, 0] * sum(parts) + tv.arange(size) + tv.full(size, n)

    f = tv.jit(function)
    for size, n in (3, 4), (5, 2):
        factor = size - 1 + max(size, n) - 2 * n - 1
        assert f(np.ones(size), n).tolist() == [factor + i + n for i in range(size)]
    assert len(f.kernels) == 1


def test_a_power_by_name_does_not_wrap():
    assert tv.jit(lambda x, n: x * (tv.power(10, n) * n))(np.ones(1), 20)[0] == 2e21


def test_sizes_do_not_wrap():
    f = tv.jit(lambda x: x[:1] / (x.shape[0] * (x.shape[0] ** 2 - 1)))
    for n in 10, 3_000_000, 20:
        assert f(np.broadcast_to(1.0, (n,)))[0] == 1 / float(n * (n**2 - 1))
    assert len(f.kernels) == 2
    with pytest.raises(tv.DefinitionError, match="does not fit in int64"):
        tv.jit(lambda n: 1 << n)(64)
    with pytest.raises(tv.DefinitionError, match="limit of 65536 bits"):
        tv.jit(lambda n: 3**n)(2**60)


@pytest.mark.parametrize(
    "function, good, bad",
    [
        (np.maximum, (0, 255), (-1, 256)),
        (lambda u, d: u // d, (255, 2), (256,)),
        (lambda u, k: u + (k + 100), (128, 155, -100), (156, -101)),
        (lambda u, k: u.astype("uint64") + k, (5,), (-1,)),
        (lambda u, k: np.clip(u, k, 300) + (u.astype("uint64") > k), (-1, 1), ()),
    ],
)
def test_an_int_must_fit_the_type_that_it_meets(function, good, bad):
    f, u = tv.jit(lambda u, k: function(u, k)), np.uint8([0, 7, 200])
    for k in good:
        np.testing.assert_array_equal(f(u, k), function(u, k), strict=True)
    for k in bad:
        with pytest.raises(tv.DefinitionError, match="does not fit in uint"):
            f(u, k)
    assert len(f.kernels) == 1


@pytest.mark.parametrize("op", python_ints._OPERATIONS)
def test_bounds_on_ints_hold(op):
    count = op.arity
    args = tuple(Variable(Op.SCALAR, "n") for _ in range(count))
    node = Expr(op, "int64", args, weak=True)
    for spans in itertools.product([(-8, -5), (-3, 2), (0, 0), (0, 1), (4, 7)], repeat=count):
        low, high = python_ints.span_of(node, dict(zip(args, spans, strict=True)))
        for values in itertools.product(*(range(a, b + 1) for a, b in spans)):
            assert low <= python_ints.value_of(node, dict(zip(args, values, strict=True))) <= high


def test_comparing_with_a_tuple():
    equal, other = tv.jit(lambda t: (t == (1, 5, 3), range(3) != t - 1))(X)
    assert equal.tolist() == [True, False, True] and not other.any()
    A = tv.placeholder((2,))
    assert tv.evaluate(A == (1, 2), [A])([1, 3]).tolist() == [True, False]
    assert A not in [(1, 2), ("a", None)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s: x.reshape(s),
        lambda x, s: x.reshape(s[0], -1) * len(s + s),
        lambda x, s: np.pad(x, s) if s[0] > 2 else x,
    ],
)
def test_a_list_stays_a_list_where_python_needs_its_values(function):
    f, x = tv.jit(function), np.arange(6)
    for shape in [2, 3], [3, 2]:
        np.testing.assert_array_equal(f(x.tolist(), shape), function(x, shape))
    np.testing.assert_array_equal(tv.jit(lambda x: f(x, [3, 2]))(x), function(x, [3, 2]))


def test_joining_lists_warns():
    for function in lambda w: len(w + w), lambda w: 2 * w:
        with pytest.warns(UserWarning, match="list w became an array"):
            tv.jit(function)([1, 2])
    assert tv.jit(lambda w, x: np.add(w, w) + w * x)([1, 2, 3], X).tolist() == [3, 8, 15]


def test_a_matrix_is_refused():
    matrix = np.eye(2).view(np.matrix)
    with pytest.raises(tv.CallError, match="np.matrix"):
        tv.jit(lambda a: a * a)(matrix)
    with pytest.raises(tv.DefinitionError, match="np.matrix"):
        tv.jit(lambda a: a * matrix)(np.ones((2, 2)))


RATE = 2.0


def scaled(x):
    return x * RATE


def test_a_global_is_fresh_at_every_shape(monkeypatch):
    inner = tv.jit(scaled)
    functions = inner, tv.jit(lambda x: inner(x)), tv.grad(lambda x: scaled(x).sum())
    for rate in 2.0, 3.0:
        monkeypatch.setitem(globals(), "RATE", rate)
        assert [f(x)[0] for f in functions for x in (X, X[:2], X[:1])] == [rate] * 9
    monkeypatch.setitem(globals(), "RATE", float("3"))
    assert inner(x=X)[0] == inner(X)[0] == 3 and len(inner.kernels) == 5


class Model:
    shift = 0

    def __init__(self):
        self.rate, self.steps = 2, 0
        self.weights = np.ones(3, "float32")
        self.layers = [types.SimpleNamespace(gain=1, model=self)]
        self.options = {"bias": 0, "epoch": 0}

    @property
    def gain(self):
        return functools.reduce(lambda total, layer: total * layer.gain, self.layers, 1)

    def plain(self, x):
        return x * self.rate * self.weights * self.gain + self.shift + self.options["bias"]

    run = tv.jit(plain)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: setattr(m, "rate", 3),
        lambda m: setattr(m, "shift", 3),
        lambda m: setattr(m, "weights", X),
        lambda m: m.weights.fill(5),
        lambda m: setattr(m.layers[0], "gain", 3),
        lambda m: m.layers.append(types.SimpleNamespace(gain=3)),
        lambda m: m.options.update(bias=3),
    ],
)
def test_attributes_are_fresh(change):
    model = Model()
    functions = model.run, tv.jit(model.plain)
    before = [f(X).tolist() for f in functions]
    change(model)
    assert before != [f(X).tolist() for f in functions] == [model.plain(X).tolist()] * 2


def test_only_what_is_read_is_checked():
    model = Model()
    f = tv.jit(model.plain)
    for n in range(3):
        model.steps = model.options["epoch"] = n
        f(X)
    assert len(f.kernels) == 1
    for pure in tv.jit(lambda x, a=2: np.exp(x) * a), tv.grad(lambda x: tv.tanh(x).sum()):
        pure(X)
        assert pure._readings == []


def test_a_closed_over_value_that_keeps_changing_warns():
    f = tv.jit(lambda x: x * rate)
    with pytest.warns(UserWarning, match="rate keeps changing") as caught:
        for rate in 0.0, -0.0, 0, 2, 0, 2:
            assert f(X).tobytes() == (X * rate).tobytes()
    assert len(caught) == 1


def test_objects_with_a_jitted_method_are_freed():
    gc.collect()
    models, kernels = [Model() for _ in range(5)], len(Model.run.kernels)
    assert all(model.run(X).tolist() == [2, 4, 6] for model in models)
    references = [weakref.ref(x) for model in models for x in (model, model.weights)]
    del models
    gc.collect()
    assert not any(each() is not None for each in references)
    assert len(Model.run.kernels) == kernels


@tv.jit
def energy(x):
    return (x * x).sum()


def test_pickle_sends_what_has_a_name():
    assert pickle.loads(pickle.dumps(energy)) is copy.deepcopy(energy) is energy
    assert pickle.loads(pickle.dumps(tv.grad(energy)))(X).tolist() == [2, 4, 6]
    assert pickle.loads(pickle.dumps(tv.jit(scaled)))(X).tolist() == [2, 4, 6]


SCRIPT = """
import pickle, joblib, numpy as np, tvmfront as tv

SCALE = 3

@tv.jit
def power(x, n=2):
    return x * power(x, n - 1) if n else SCALE

class Model:
    @tv.jit
    def run(self, x):
        return x + SCALE

assert pickle.loads(pickle.dumps(power)) is power
functions = power, tv.jit(lambda x: -x), tv.grad(lambda x: power(x).sum()), Model().run
x = np.float32([2])
power(x)
print(*joblib.Parallel(2)([joblib.delayed(lambda: [f(x) for f in functions])()])[0])
"""


def test_joblib_sends_a_scripts_functions(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert done.stdout == "[12.] [-2.] [12.] [5.]\n", done.stderr
