"""`np.linalg` gives what NumPy gives, and `np.einsum` contracts in a good order."""

import numpy as np
import pytest
from beside_numpy import assert_same, cases, check, check_compiled, function_of, interpreted
from support import N

import tvmfront as tv

rng = np.random.default_rng(0)


def definite(*shape, imaginary=0):
    a = rng.standard_normal((*shape, shape[-1])) + imaginary * rng.random((*shape, shape[-1]))
    return a @ a.conj().mT + shape[-1] * np.eye(shape[-1])


ARRAYS = {
    "p": definite(5),
    "ps": definite(2, 3, 4).astype("float32"),
    "h": definite(5, imaginary=1j),
    "big": definite(101),
    "m": np.roll(definite(5), 2, 0),
    "ms": np.roll(definite(2, 53), 7, 1),
    "n": np.array([[0, 2], [1, 3]]),
    "v": rng.standard_normal(5),
    "w": rng.standard_normal((5, 3), np.float32),
    "e": np.zeros((0, 0)),
}
CASES = cases("""
cholesky(p); cholesky(ps); cholesky(big); cholesky(h); cholesky(np.tril(p)); cholesky(h, upper=True)
cholesky(e); cholesky(p[:1, :1]); solve(m, v); solve(m, w); solve(ps, w[:4]); solve(ms, ms[0])
solve(big[::-1], big[0]); solve(h, v); solve(m, h); solve(n, [1, 2]); inv(m); inv(ps); inv(h)
inv(n); inv(e); inv(m * np.nan); det(m); det(ps); det(n); det(n * 0); det(e); slogdet(-ms)
slogdet(n * 0); matrix_power(n, 5); matrix_power(m, -2); matrix_power(ps, 0); matrix_power(h, 2)
multi_dot([v, m, p, w]); multi_dot([w.T, h, v]); norm(w); norm(v, 1); norm(n, np.inf); norm(w, -1)
norm(ps, 3, 1, True); norm(ps, "fro", (0, 2)); norm(v, 0); norm(v, -np.inf); vector_norm(ps, ord=1)
matrix_norm(ps, ord=1); trace(ps); diagonal(ps, offset=1); outer(v, v); cross(w, w[0]); vecdot(h, v)
""")


@pytest.mark.parametrize("case", CASES)
def test_functions(case, monkeypatch):
    check(f"np.linalg.{case}", ARRAYS, monkeypatch, ulps=200)


@pytest.mark.slow
@pytest.mark.parametrize("case, name", [("cholesky(big)", "opencl"), ("inv(ms)", "cpu")])
def test_compiled(case, name):
    check_compiled([f"np.linalg.{case}"], ARRAYS, name, ulps=200)


def test_on_placeholders():
    A = tv.placeholder((N, N), "float64")
    assert_same(tv.evaluate(np.linalg.inv(A), [A])(ARRAYS["m"]), np.linalg.inv(ARRAYS["m"]))


def test_gradients(monkeypatch):
    def f(a, b):
        found = np.linalg.cholesky(a) @ np.linalg.solve(a, b)
        return np.sin(found).sum() + np.linalg.slogdet(a)[1] + np.linalg.det(a / 9)

    given = ARRAYS["p"] + np.triu(ARRAYS["m"]) / 9, ARRAYS["v"]
    gradients = interpreted(lambda *x: tv.grad(f, (0, 1))(*x), *given, monkeypatch=monkeypatch)
    steps = [1e-6 * rng.standard_normal(x.shape) for x in given]
    change = f(*map(np.add, given, steps)) - f(*map(np.subtract, given, steps))
    assert 2 * sum(map(np.vdot, gradients, steps)) == pytest.approx(change, 1e-6)


@pytest.mark.parametrize(
    "case, error, message",
    [
        ("cholesky(-p)", tv.CallError, "matrices that are not positive definite"),
        ("inv(n * 0)", tv.CallError, "singular matrices"),
        ("inv(w)", tv.DefinitionError, r"square matrices, not shape \(5, 3\)"),
        ("solve(n, v)", tv.DefinitionError, "cannot take shapes"),
        ("norm(m, 2)", tv.DefinitionError, "has no order 2"),
    ],
)
def test_refusals(case, error, message, monkeypatch):
    function, args = function_of([f"np.linalg.{case}"], ARRAYS)
    with pytest.raises(error, match=message):
        interpreted(function, *args, monkeypatch=monkeypatch)


def first_pair(result):
    """The names of the inputs that are contracted first."""
    (inner,) = (op for op in result._op.producers() if op.is_computed)
    return sorted(op.name for op in inner.producers())


def test_einsum_keeps_the_order_that_saved_schedules_name_unless_asked():
    shapes = {"A": (100, 2), "B": (2, 100), "C": (100, 2)}
    operands = [tv.placeholder(shape, name=name) for name, shape in shapes.items()]
    assert first_pair(tv.einsum("ij,jk,kl->il", *operands)) == ["A", "B"]
    assert first_pair(tv.einsum("ij,jk,kl->il", *operands, optimize="auto")) == ["B", "C"]


def test_einsum_in_jit_has_an_order_for_each_kind_of_sizes(monkeypatch):
    firsts = []

    @tv.jit
    def chain(a, b, c):
        firsts.append(first_pair(result := np.einsum("ij,jk,kl->il", a, b, c)))
        return result

    for m, n in (100, 2), (110, 3), (2, 100):
        a = rng.standard_normal((m, n))
        assert_same(chain(a, a.T.copy(), a), a @ a.T @ a)
    assert firsts[0] == ["b", "c"] and firsts[-1] == ["a", "b"] and len(chain.kernels) == 2


def test_einsum_of_many_operands(monkeypatch):
    check('np.einsum("ab,cd,be,ec,a,ff->d", m, w, p, m, v, n)', ARRAYS, monkeypatch)
