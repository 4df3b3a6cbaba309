"""Python's loops and branches are compiled, and mean what they do in NumPy."""

import itertools
import math
import re
import signal

import numpy as np
import pytest
from support import as_numpy_does, loops_of, whole_numbers

import tvmfront as tv

pytestmark = pytest.mark.filterwarnings("error")


def smooth(u, steps):
    for _ in range(steps):
        u[1:-1] = (u[:-2] + u[2:]) / 2


def test_one_kernel_serves_every_size_and_count():
    f = tv.jit(smooth, inplace=True)
    for size, steps in (9, 3), (40, 0), (2, 5), (7, 1000):
        smooth(wanted := whole_numbers(size), steps)
        got = whole_numbers(size)
        assert f(got, steps) is None
        np.testing.assert_allclose(got, wanted, 1e-6)
    assert len(f.kernels) == 1


def triangles(A, x):
    for i in range(A.shape[0]):
        for j in range(i):
            A[i, j] -= A[i, :j] @ A[:j, j] % 5
    for i in reversed(range(len(x))):
        x[i] = (x[i] + A[i, i + 1 :] @ x[i + 1 :] + x[i - 2 : i + 1].sum() + x[i - 1]) % 7


def jumps(A, x):
    total, found = 0.0, -1
    for i, (row, y) in enumerate(zip(A, x, strict=False), 1):
        if y < 1 or not 0 <= row[0] < 7:
            continue
        total += row.max() if i % 2 else min(y, 3)
        if total > 12:
            found = i
            break
    else:
        total = -total
    for y in x:
        if y > 100:
            return total, 0
    return total, found


def halved(n):
    count = 0
    while True:
        if n == 1:
            return count
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        count += 1


def whiles(A, x):
    i = 0
    while i < len(x) and x[i] < 100:
        x[i] = halved(int(x[i]) + 1)
        i += 1
    y = A[0] + 1
    while y.max() > math.sqrt(i):
        y = y / 2
    return y, i


def slices_from_data(A, x):
    ends, y = np.cumsum(x % 2).astype("int32"), np.zeros(len(x) - 1, np.float32)
    for i in range(len(y)):
        y[i] = A[0, ends[i] : ends[i + 1] + 1] @ A[1, ends[i] : ends[i + 1] + 1]
        for k in range(ends[i], 4):
            if x[k] > 3:
                A[i] += 1
            else:
                last = x[k]
    y[: ends[1]] += last
    return y, last


def rebinding(A, x):
    old, new, a, b = x * 0, x * 1, 0, 1
    for _ in range(len(x) + 1):
        old, new = new, (old + new[::-1]) % 9
        a, b = b, a + b
    if new.sum() > old.sum():
        old = old * 2
    return old, new, b


def trading_arguments(A, x):
    a, b = A[0], x
    for t in range(A.shape[0]):
        b[1:] = (a[:-1] + t) % 5
        a, b = b, a
    return a + 0


def settling(A, x):
    y, rows = x.astype("int32"), None
    for row in A:
        y = y / 2
        rows = row if rows is None else rows + row
    return y, rows


def independent(A, x):
    y = np.empty_like(A)
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            y[j, i] = A[i, j] * x[j] + (A[i, j - 1] if j else i)
    for i in range(1, A.shape[0], 2):
        for j in range(i):
            A[i, j + 1] += A[i, j] + A[0, i]
    return y


def products(A, x):
    for (i, j), y in np.ndenumerate(A[:, :4]):
        x[(i + j) % 6] = (x[i] + y) % 5
    for i, j in itertools.product(range(1, len(x)), range(len(x) - 1, 0, -2)):
        A[i, j] += A[i - 1, j]


FUNCTIONS = [triangles, jumps, whiles, slices_from_data, rebinding, trading_arguments, settling]


def arguments():
    return whole_numbers((6, 6)), whole_numbers(6, seed=3)


@pytest.mark.parametrize("function", [*FUNCTIONS, independent, products])
def test_results_and_arguments_are_numpys(function):
    (kernel,) = as_numpy_does(function, *arguments()).kernels
    assert re.search("loop|branch", kernel.explain())


def on_any_target(A, x):
    old, new = x * 0, x * 1
    while new.sum() < 200:
        old, new = new, old + new + 1
        if new[0] > 9:
            A[0] += 1
    for i in range(1, A.shape[0]):
        A[i, :i] += A[i - 1, :i]
    return old


def test_on_a_gpu(gpu):
    as_numpy_does(on_any_target, *arguments(), target=gpu)


def test_the_interpreter_runs_them():
    def f(A, x):
        return on_any_target(A := A + 0, x), A, *slices_from_data(A * 1, x)

    given = [tv.placeholder(x.shape) for x in arguments()]
    results = tv.jit(f)(*given)
    outputs = [x if isinstance(x, tv.Tensor) else tv.full((), x) for x in results]
    for got, wanted in zip(tv.evaluate(outputs, given)(*arguments()), f(*arguments()), strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_independent_iterations_run_at_once():
    def scaled(x, y):
        for i in range(len(x)):
            y[i] = x[i] * 2 if x[i] > 0 else 0

    def running(x, y):
        for i in range(1, len(x)):
            y[i] = y[i - 1] + x[i]

    def rows(A):
        for i in range(A.shape[0]):
            for j in range(1, A.shape[1]):
                A[i, j] += A[i, j - 1]

    x = np.ones(1 << 20)
    assert "parallel" in (text := loops_of(scaled, x, x + 1)) and "vectorized" in text
    assert "parallel" not in loops_of(running, x, x + 1)
    assert loops_of(rows, np.ones((3, 3))).count("parallel") == 1


def nests(A, B):
    C, D = np.zeros(A.shape, A.dtype), A * 1
    for i in range(1, A.shape[0]):
        for j in range(i - 1, A.shape[1] - 1):
            total, last = A[i, j], 1
            for k in range(i):
                C[i, j] += A[i, k] * B[k, j + 1]
                for m in range(k, i):
                    total, last = total + B[m, j] * last, (total if k > 1 else m) % 3
            D[i, j] = total - C[i, j]
    return C, D


def test_a_loop_along_rows_is_vectorized_inside_the_loops_of_its_body():
    for n in 19, 2:
        as_numpy_does(nests, whole_numbers((n, n)), whole_numbers((n, n), seed=1))

    def product(A, B, C):
        for i in range(A.shape[0]):
            for j in range(B.shape[1]):
                for k in range(A.shape[1]):
                    C[i, j] += A[i, k] * B[k, j]

    text = loops_of(product, *(np.ones((40, 40)) for _ in "ABC"))
    assert text.count("parallel") == 1 and "vectorized" in text


class Counter:
    calls = 0

    def bump(self):
        self.calls += 1
        return self.calls


def needs_python(x):
    n, parts, counter, names = x.shape[0], [], Counter(), {"w1": 5}
    y = x
    try:
        for i in range(n):
            parts.append(x * i)
    except Exception:
        parts = [x]
    for _ in range(n):
        y = y + counter.bump()
    for i in range(n):
        y = y + names.get(f"w{i}", 0) + 2**-i + (i in names) + isinstance(i, int)
    for _ in range(n - 1):
        x = x[1:]
    size = 1
    while size < n:
        size *= 2
    return sum(parts), y, x, np.ones(size)


def tabulated(x):
    table = np.zeros(100 * x.shape[0])
    for i in range(100 * x.shape[0]):
        table[i] = math.comb(i, 2)
    return x + table[-4:]


def factorial(x):
    product = 1
    for k in range(1, 6 * x.shape[0]):
        product *= k
        x = x + 1e20 / product % 1
    return x


@pytest.mark.parametrize("function", [needs_python, tabulated, factorial])
def test_a_loop_that_needs_python_is_unrolled(function):
    x = whole_numbers(4, "float64")
    got, wanted = tv.jit(function)(x), function(x)
    for a, b in zip(*(v if isinstance(v, tuple) else [v] for v in (got, wanted)), strict=True):
        np.testing.assert_allclose(a, b, strict=True)


def appends_on_data(x):
    found = []
    while x.sum() > 1:
        found.append(x := x / 2)
    return found


def grows_on_data(x):
    if x[0] > 0:
        x = x[1:]
    return x


def draws_on_data(x):
    while x[0] > 0:
        x = x - np.random.rand()
    return x


def may_be_either(x):
    a, b = x + 1, x + 2
    c = a if x[0] > 0 else b
    c += 1
    return a


def raises_on_data(x):
    if x[0] < 0:
        raise ValueError("it is negative", x[0])
    return x


def too_long(x):
    seen = []
    for i in range(1000 * len(x)):
        x[0] += i
        seen.append(i)


@pytest.mark.parametrize(
    "function, line, message",
    [
        (appends_on_data, 3, "changing a list"),
        (grows_on_data, 1, "must keep its type and its shape"),
        (draws_on_data, 2, "random numbers"),
        (may_be_either, 3, "may have changed"),
        (raises_on_data, 2, "`raise`"),
        (too_long, 2, "too long to unroll.*changing a list"),
    ],
)
def test_what_cannot_be_compiled_is_refused_at_its_line(function, line, message):
    with pytest.raises(tv.DefinitionError, match=message) as caught:
        tv.jit(function, inplace=False)(np.ones(3))
    assert f"{__file__}:{function.__code__.co_firstlineno + line}" in str(caught.value)


def test_bad_indices_and_lengths_are_errors():
    @tv.jit(inplace=True)
    def f(x, y, n):
        for i in range(n):
            x[: i + 1] += y[: i + 1] * x[i]

    with pytest.raises(tv.BoundsError, match="must match"):
        f(np.ones(5), np.ones(3), 5)
    with pytest.raises(tv.BoundsError, match="out of bounds"):
        f(np.ones(3), np.ones(3), 4)


def test_the_explicit_forms_need_no_source():
    n = tv.size("n")
    X = tv.placeholder((n,))

    def add_up(i, y):
        y[i] += y[i - 1]
        return y

    sums = tv.fori_loop(1, n, add_up, X)
    small, count = tv.while_loop(
        lambda s: s[0].max() > 1, lambda s: (s[0] / 2, s[1] + 1), (sums, 0)
    )
    signed = tv.cond(count > 2, lambda: -small, lambda: X)
    got = tv.build([sums, signed, count], [X])([1, 3, 4])
    assert [x.tolist() for x in got] == [[1, 4, 8], [-0.125, -0.5, -1], 3]


def test_a_file_that_has_changed_is_not_trusted(tmp_path):
    text = "def f(x):\n    for _ in range(x.shape[0]):\n        x = x + 1\n    return x\n"
    (path := tmp_path / "edited.py").write_text(text.replace("+", "-"))
    exec(compile(text, str(path), "exec"), names := {"__name__": "edited"})
    assert tv.jit(names["f"])(np.zeros(2)).tolist() == [2, 2]


def test_gradients_go_through_writes_loops_and_branches():
    def f(x, w):
        u = x * 1
        u[[0, 2, 0]] = w[:3] ** 2
        for t in range(x.shape[0] - 1, 0, -2):
            u[1:-1] = np.sin(u[:-2]) * w[t] + u[2:]
            if u[t] > 0.5:
                u[:t] *= x[:t]
        return (u * u).sum()

    given = np.random.default_rng(0).random((2, 6))
    steps = 1e-6 * np.eye(12).reshape(12, 2, 6)
    wanted = [(f(*given + step) - f(*given - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(np.ravel(tv.grad(f, (0, 1))(*given)), wanted, atol=1e-6)
    with pytest.raises(tv.DefinitionError, match="data decides when it ends"):
        tv.grad(lambda x: tv.while_loop(lambda y: y > 1, lambda y: y / 2, x))(3.0)


def test_a_signal_stops_a_long_loop():
    @tv.jit
    def f(x):
        while x > 0:
            x = x * 1.0
        return x

    f(np.array(0.0))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            f(np.array(1.0))
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert f(np.array(-1.0)) == -1
