"""Gradients agree with finite differences and with PyTorch, and are ordinary tensors."""

import numpy as np
import pytest
from support import K, M, N
from test_whole_tensors import FILTERS, IMAGES, LAYERS

import tvmfront as tv
from tvmfront.ast.signature import operations

rng = np.random.default_rng(0)
X, W = rng.uniform(0.2, 0.9, (5, 6)), rng.uniform(-1, 1, (6, 6))
AT = np.array([4, 0, 4, 2, 1])


def weighted(function):
    """One number that depends on every result in its own way."""

    def total(*args):
        result = function(*args)
        return (tv.sin(tv.arange(result.size, "float64") + 1) * result.reshape(-1)).sum()

    return total


def assert_matches_differences(function, *args):
    value, found = tv.value_and_grad(function, tuple(range(len(args))))(*args)
    compiled = tv.jit(function)
    assert value == pytest.approx(compiled(*args))
    for n, gradient in enumerate(found):
        wanted = np.zeros_like(args[n])
        for index in np.ndindex(wanted.shape):
            ends = []
            for step in 1e-6, -1e-6:
                moved = args[n].copy()
                moved[index] += step
                ends.append(compiled(*args[:n], moved, *args[n + 1 :]))
            wanted[index] = (ends[0] - ends[1]) / 2e-6
        np.testing.assert_allclose(gradient, wanted, rtol=1e-5, atol=1e-7, err_msg=f"argument {n}")


def stencil(mode):
    def function(x, w):
        e, k = tv.extend(x, mode), tv.reduce_axis((-2, 3))
        return tv.compute(
            x.shape, lambda i, j: e[i - 1, j + 1] * x[i, j] + tv.sum(e[i, j + k] * w[0, k + 2], k)
        )

    return function


def triangle(x, w):
    def row(i, j):
        k = tv.reduce_axis(j + 1)
        return tv.sum(x[i, k] * w[k, j], k)

    return tv.compute(x.shape, row)


def inner_reductions(x, w):
    k = tv.reduce_axis(x.shape[1])

    def element(i, j):
        scaled = tv.compute((x.shape[1],), lambda c: x[i, c] * w[c, j])
        above = tv.where(i > 0, tv.sum(x[i - 1, k] * tv.max(w[j, k] * scaled[k], k), k), 1)
        return tv.tanh(tv.sum(scaled[k], k)) * above / tv.sum(x[i, k], k)

    return tv.compute(x.shape, element)


def scatters(op):
    def function(x, w):
        n, d = map(tv.reduce_axis, x.shape)
        totals = tv.scatter((5, x.shape[1]), (tv.constant(AT)[n], d), x[n, d] * w[0, d], [n, d], op)
        return totals[[0, 1, 2, 4]]

    return function


def recurrent(x, w):
    k = tv.reduce_axis(x.shape[1])

    def step(S, t, i):
        h, c = S
        gate = tv.sigmoid(tv.sum(w[i, k] * h[t - 1, k], k) + x[t, i])
        return tv.tanh(c[t - 1, i] * gate), c[t - 1, i] + gate * tv.where(t > 1, h[t - 2, i], 1)

    return tv.scan(x.shape, lambda i: (x[0, i], w[0, i]), step)[0]


def diffusion(mode):
    def function(x, w):
        def step(S, i, t):
            e = tv.extend(S, mode)
            return e[i - 1, t - 1] * e[i + 2, t - 1] + x[i, t]

        return tv.scan(x.shape, lambda i: w[0, 0] * x[i, 0], step, axis=1)

    return function


def every_function(x, w):
    names = (
        "sqrt rsqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh "
    )
    names += "cosh tanh arcsinh arctanh erf sigmoid abs square floor sign"
    pairs = (
        tv.power,
        tv.arctan2,
        tv.hypot,
        tv.copysign,
        tv.maximum,
        tv.minimum,
        lambda a, b: a % b / b,
    )
    return tv.stack(
        [
            *(getattr(tv, n)(x) for n in names.split()),
            tv.arccosh(x + 1),
            *(f(x, w[:5]) for f in pairs),
        ]
    )


CASES = {
    "functions": every_function,
    "broadcasts": lambda x, w: x * w[0] + x[:, :1] ** 3 - w[2, 3] / x,
    "products": lambda x, w: tv.einsum("ij,jk,lk->il", x @ w, w.T, x) * tv.einsum("ii", w),
    "reductions": lambda x, w: (
        x.var(0) * w.max(0) + w.prod(1) + (w * w).min(1) + x.sum(0, where=x > 0.5)
    ),
    "zeros in a product": lambda x, w: (w - W[1, 2]).prod(1) + x.prod(),
    "arranging": lambda x, w: tv.concatenate(
        [x.T.reshape(-1), tv.pad(w[::-2, 1:4], 1, "edge").ravel()]
    ),
    "gathers": lambda x, w: x[AT] * w[AT, AT][:, None] + tv.take(x, [[-1]] * 5),
    "resampling": lambda x, w: tv.compute((10, 3), lambda i, j: x[i // 2, 2 * j + 1] * w[j, 5 - j]),
    "where": lambda x, w: tv.compute(
        x.shape, lambda i, j: tv.where(x[i, j] > 0.5, tv.log(x[i, j] - 0.5), w[i, j])
    ),
    "cumsum": lambda x, w: tv.cumsum(x, 1) * tv.cumsum(w, 0)[1:],
    "triangle": triangle,
    "inner reductions": inner_reductions,
    "recurrent": recurrent,
    **{f"stencil {m}": stencil(m) for m in ("constant", "edge", "reflect", "symmetric", "wrap")},
    **{f"scatter {op}": scatters(op) for op in ("add", "max", "min")},
    **{f"diffusion {m}": diffusion(m) for m in ("constant", "edge", "wrap")},
}


@pytest.mark.parametrize("name", CASES)
def test_against_finite_differences(name):
    assert_matches_differences(weighted(CASES[name]), X, W)


@pytest.mark.parametrize("name", ["products", "gathers", "stencil edge", "cumsum", "reductions"])
def test_gradients_differentiate_again(name):
    assert_matches_differences(weighted(tv.grad(weighted(CASES[name]))), X, W)


@pytest.mark.parametrize("name", LAYERS)
def test_layers_against_pytorch(name):
    import torch

    ours, theirs = LAYERS[name]
    tensors = [torch.from_numpy(x).requires_grad_() for x in (IMAGES, FILTERS)]
    result = theirs(torch.nn.functional, *tensors)
    cotangent = np.random.default_rng(1).standard_normal(result.shape, np.float32)
    wanted = torch.autograd.grad(
        result, tensors, torch.from_numpy(cotangent), materialize_grads=True
    )
    for got, each in zip(tv.vjp(ours, IMAGES, FILTERS)[1](cotangent), wanted, strict=True):
        np.testing.assert_allclose(got, each, rtol=1e-3, atol=1e-3, strict=True)


@pytest.mark.slow
def test_on_every_device(device):
    def loss(w, x):
        return -tv.log_softmax(tv.maximum(x @ w, 0) @ w.T)[tv.arange(x.shape[0]), AT].mean()

    got = tv.grad(loss)(device.array(W.astype("f")), device.array(X.astype("f")))
    np.testing.assert_allclose(got.numpy(), tv.grad(loss)(W, X), rtol=1e-3, atol=1e-6)


def test_gradients_of_matmul_and_convolution_are_tiled_contractions():
    programs = [
        (tv.matmul, (M, K), (K, N)),
        (lambda x, w: tv.conv2d(x, w, padding=1), (2, K, M, M), (N, K, 3, 3)),
        (lambda x, w: tv.conv2d(x, w, stride=2), (2, K, 15, 15), (N, K, 3, 3)),
    ]
    for function, *shapes in programs:
        result, pullback = tv.vjp(function, *map(tv.placeholder, shapes))
        gradients = pullback(tv.placeholder(result.shape))
        assert "scatter" not in {op.kind for op in operations(gradients)}
        assert tv.schedules.default(gradients).to_python().count("accumulate_at") == 2


def test_ties_share_the_gradient():
    x = np.float32([1, 3, 3, 0])
    assert tv.grad(lambda x: x.max() + tv.maximum(x, 1).sum())(x).tolist() == [0.5, 1.5, 1.5, 0]


def test_containers_numbers_and_what_is_not_differentiated():
    def loss(params, scale, unused):
        return (params["w"] * tv.stop_gradient(params["w"]) * scale + params["b"][0]).sum(), scale

    params = {"w": np.float16([1, 2]), "b": (np.float32(1),)}
    (value, extra), (by_params, by_scale, by_unused) = tv.value_and_grad(loss, (0, 1, 2), True)(
        params, 3.0, X
    )
    assert (value, extra, by_scale, by_params["b"][0]) == (17, 3, 5, 2) and not by_unused.any()
    np.testing.assert_array_equal(by_params["w"], np.float16([3, 6]), strict=True)
    assert tv.grad(tv.grad(tv.grad(lambda x: x**4)))(2.0) == 48
    assert tv.grad(lambda x: x * tv.grad(lambda y: x + y)(x))(5.0) == 1


def test_mistakes():
    def custom(x):
        k = tv.reduce_axis(5)
        return tv.reducer(tv.hypot, 0)(x[k, 0], k)

    for function, arg, message in (
        (lambda x: x, X, r"returns one float, not float64 of shape \(5, 6\)"),
        (lambda x: x.sum() * 1.0, AT, "with respect to floats, and x is int64"),
        (custom, X, "cannot differentiate hypot"),
    ):
        with pytest.raises(tv.DefinitionError, match=message):
            tv.grad(function)(arg)
    with pytest.raises(
        tv.DefinitionError, match=r"cotangent and its result have shapes \(6, 6\) and \(5, 6\)"
    ):
        tv.vjp(tv.exp, X)[1](W)


@pytest.mark.slow
def test_as_a_pytorch_function():
    import torch

    layer = tv.torch_function(
        lambda x, w, at, scale: (tv.tanh(x @ w)[at] * scale, x.argmax(), w.sum())
    )
    x, w = (torch.tensor(each, requires_grad=True) for each in (X, W))

    def call(x, w):
        rows, _, total = layer.apply(x, w, torch.tensor(AT), 2.0)
        return rows * total

    torch.testing.assert_close(call(x, w), torch.tanh(x @ w)[AT] * 2 * w.sum())
    assert torch.autograd.gradcheck(call, (x, w)) and torch.autograd.gradgradcheck(call, (x, w))


def test_max_that_keeps_its_dimension():
    x = np.float32([[1, 2, 3], [6, 5, 4]])
    assert tv.grad(lambda x: x.max(1, keepdims=True).sum())(x).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert tv.grad(lambda x: np.broadcast_to(x[0], (2, 3)).max(1).sum())(x)[0].tolist() == [0, 0, 2]


def test_vjp_sees_what_a_plain_function_closes_over_now():
    class Model:
        weight = 2

        def apply(self, x):
            return [x.sum() * self.weight, x[0]]

    model, x = Model(), np.float32([1, 2])
    for model.weight in 2, 5:
        result, pullback = tv.vjp(model.apply, x)
        assert result[0] == 3 * model.weight
        assert pullback([1.0, 1.0])[0].tolist() == [model.weight + 1, model.weight]
