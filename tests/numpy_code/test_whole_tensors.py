"""Operations on whole tensors give what NumPy gives, and the network layers what PyTorch gives."""

import numpy as np
import pytest
from support import K, M, N, vector

import tvmfront as tv

rng = np.random.default_rng(0)
A, B = rng.standard_normal((5, 6, 7), np.float32), rng.standard_normal((7, 4), np.float32)
INTEGERS, PICKS = rng.integers(-9, 9, (6, 7), np.int8), rng.integers(-5, 5, (2, 3))

FUNCTIONS = {
    "broadcasting": lambda a, b, n, p: (
        a + n,
        2 - a / b[:, 0],
        n[:, :1] * n[0],
        a > n,
        n == n[::-1],
    ),
    "ufuncs": lambda a, b, n, p: (np.exp(a), np.maximum(n, 0), np.hypot(a, n), ~n, -abs(b), n << 1),
    "choice": lambda a, b, n, p: (np.where(a > 0, a, n), np.clip(a, -1, b[:, 0] ** 2), a.round()),
    "constants": lambda a, b, n, p: (
        np.arange(7) * a,
        B[:, 1] - n,
        np.ones_like(n),
        np.float32(2) * b,
    ),
    "sizes": lambda a, b, n, p: (a / a.shape[1], a.size + n.astype("int32"), a * b[0, 0]),
    "sums": lambda a, b, n, p: (a.sum(), np.sum(a, 1), n.sum(0), a.sum((0, -1), keepdims=True)),
    "masked": lambda a, b, n, p: (a.sum(1, where=n > 0), np.add.reduce(n), n.prod(1, "int16")),
    "extremes": lambda a, b, n, p: (
        a.max(-1),
        np.min(n),
        a.argmax(1),
        np.argmin(a),
        (n > 7).any(0),
    ),
    "moments": lambda a, b, n, p: (
        a.mean(0),
        n.mean(),
        np.var(a, (1, 2), ddof=1),
        n.std(1, keepdims=True),
    ),
    "cumsum": lambda a, b, n, p: (
        a.cumsum(1),
        np.cumsum(n),
        n.cumsum(-1, "int8"),
        np.diff(a, axis=0),
    ),
    "slices": lambda a, b, n, p: (
        a[1],
        a[:, 1:-1:2, -1],
        a[..., None, ::-2],
        a[-3:, :99],
        b[5:1:-1],
        b[3:1],
    ),
    "shifted": lambda a, b, n, p: (
        a[1:] - a[:-1],
        n[2:] + n[1:][1:],
        b[:3] * np.float32([[1], [2], [3]]),
    ),
    "picking": lambda a, b, n, p: (
        a[p],
        a[:, p, p[0]],
        a[p, :, p],
        np.take(a, p, 2),
        n.take([3, -1]),
        a[0, :, p],
    ),
    "along": lambda a, b, n, p: np.take_along_axis(b, b.argmax(1, keepdims=True), 1),
    "reshape": lambda a, b, n, p: (
        a.reshape(-1, 7),
        a.reshape(7, 6, -1),
        b.ravel(),
        n[None].squeeze(0),
        n.reshape(2, -1),
    ),
    "transposes": lambda a, b, n, p: (
        a.T,
        a.transpose(1, 0, 2),
        np.moveaxis(a, 0, -1),
        a.mT,
        np.flip(a, 1),
    ),
    "joining": lambda a, b, n, p: (
        np.concatenate([n, b.T, n]),
        np.stack([n, -n], -1),
        np.broadcast_to(b[0], (3, 4)),
    ),
    "padding": lambda a, b, n, p: (
        np.pad(n, 2),
        np.pad(b, ((1, 0), (2, 9)), "reflect"),
        np.pad(n, (0, 1), constant_values=4),
    ),
    "matmul": lambda a, b, n, p: (
        a @ b,
        b[:, 0] @ b,
        a @ b[:, 1],
        n @ n.T,
        a @ a.mT,
        np.dot(a, b),
        np.outer(b, n),
    ),
    "einsum": lambda a, b, n, p: (
        np.einsum("bij,jk->kbi", a, b),
        np.einsum("...j,jk", a, b),
        np.einsum("ii", n[:, :6]),
        np.einsum("ij,jk,lk->il", n, b, b),
        np.linalg.norm(a, axis=2),
    ),
}


def assert_close(got, wanted):
    got, wanted = (x if isinstance(x, tuple) else (x,) for x in (got, wanted))
    for n, (ours, theirs) in enumerate(zip(got, wanted, strict=True)):
        np.testing.assert_allclose(
            ours, theirs, rtol=1e-5, atol=1e-5, strict=True, err_msg=f"result {n}"
        )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpys_functions(name):
    assert_close(
        tv.jit(FUNCTIONS[name])(A, B, INTEGERS, PICKS), FUNCTIONS[name](A, B, INTEGERS, PICKS)
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_on_placeholders_of_fixed_shapes(name):
    arrays = A, B, INTEGERS, PICKS
    inputs = [tv.placeholder(x.shape, x.dtype) for x in arrays]
    assert_close(tv.evaluate(FUNCTIONS[name](*inputs), inputs)(*arrays), FUNCTIONS[name](*arrays))


@pytest.mark.parametrize("start", [None, -9, -2, 0, 1, 9])
def test_every_slice_of_a_symbolic_size(start):
    X = vector("int64")
    keys = [slice(start, stop, step) for stop in (None, -9, -1, 0, 2, 9) for step in (1, 2, -1, -3)]
    kernel = tv.build([X[key] for key in keys], [X])
    for x in map(np.arange, (0, 1, 2, 5, 12)):
        assert [got.tolist() for got in kernel(x)] == [x[key].tolist() for key in keys]


def test_they_mix_with_compute():
    X, W = tv.placeholder((M, K), name="X"), tv.placeholder((K, N), name="W")
    product = tv.tanh(X @ W)
    scaled = tv.compute((M, N), lambda i, j: product[i, j] * j / X.max() + tv.sum(X[i] * W[:, j]))
    x, w = A[0], B
    wanted = np.tanh(x @ w) * np.arange(4, dtype=np.float32) / x.max() + x @ w
    assert_close(
        tv.build(tv.mean(scaled, axis=0, keepdims=True), [X, W])(x, w),
        wanted.mean(0, keepdims=True),
    )


LAYERS = {
    "softmax": (lambda x, w: tv.softmax(x * 100, 1), lambda F, x, w: F.softmax(x * 100, 1)),
    "log_softmax": (lambda x, w: tv.log_softmax(x), lambda F, x, w: F.log_softmax(x, -1)),
    "layer_norm": (
        lambda x, w: tv.layer_norm(x, x[0, 0, 0], x[0, 0, 1]),
        lambda F, x, w: F.layer_norm(x, x.shape[-1:], x[0, 0, 0], x[0, 0, 1]),
    ),
    "conv2d": (
        lambda x, w: tv.conv2d(x, w, w[:, 0, 0, 0], padding=1),
        lambda F, x, w: F.conv2d(x, w, w[:, 0, 0, 0], padding=1),
    ),
    "strided": (
        lambda x, w: tv.conv2d(x, w, None, (2, 3), (0, 2), 2),
        lambda F, x, w: F.conv2d(x, w, None, (2, 3), (0, 2), 2),
    ),
    "grouped": (
        lambda x, w: tv.conv2d(x, w[:, :2], groups=2),
        lambda F, x, w: F.conv2d(x, w[:, :2], groups=2),
    ),
    "max_pool2d": (
        lambda x, w: tv.max_pool2d(x, 3, 2, 1),
        lambda F, x, w: F.max_pool2d(x, 3, 2, 1),
    ),
    "avg_pool2d": (lambda x, w: tv.avg_pool2d(x, (2, 3)), lambda F, x, w: F.avg_pool2d(x, (2, 3))),
}
IMAGES, FILTERS = (rng.standard_normal(x, np.float32) for x in ((2, 4, 9, 19), (6, 4, 3, 2)))


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, device):
    import torch

    ours, theirs = LAYERS[name]
    wanted = theirs(torch.nn.functional, torch.from_numpy(IMAGES), torch.from_numpy(FILTERS))
    assert_close(tv.jit(ours, target=device)(IMAGES, FILTERS), wanted.numpy())


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda a, b: a + b, r"add cannot broadcast shapes \(5, 6, 7\) and \(7, 4\)"),
        (lambda a, b: b @ a, r"matmul cannot multiply shapes \(7, 4\) and \(5, 6, 7\)"),
        (lambda a, b: a.reshape(4, -1), r"cannot reshape a from \(5, 6, 7\) to \(4, -1\)"),
        (lambda a, b: a.sum(3), "sum has no axis 3"),
        (lambda a, b: b[0, 0, 0], "takes 2 indices"),
        (lambda a, b: a[a > 0].reshape(2, -1), "use np.where"),
        (lambda a, b: np.concatenate([a, b]), "cannot concatenate shapes"),
        (lambda a, b: np.einsum("ij->k", b), "must use its inputs' labels"),
        (lambda a, b: [a, -a][b[0, 0] > 0], "has no value until the kernel runs"),
        (lambda a, b: a.tolist(), "has no values until the kernel runs"),
        (lambda a, b: b.__setitem__(0, 1), "cannot be changed"),
        (lambda a, b: tv.max_pool2d(b, 5), r"window of max_pool2d is larger than shape \(7, 4\)"),
        (lambda a, b: None, "must return tensors or numbers"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(tv.DefinitionError, match=message):
        tv.jit(mistake)(A, B)


def test_indices_out_of_bounds_raise():
    for function in (
        lambda x, i: x[i],
        lambda x, i: x[1:][i[0]],
        lambda x, i: x[:2][3] + x[:3][i[0] * 0],
    ):
        with pytest.raises((IndexError, tv.DefinitionError)):
            tv.jit(function)(np.arange(5.0), np.array([5]))


def test_different_sizes_are_not_assumed_equal():
    with pytest.raises(tv.DefinitionError, match=r"shapes \(M,\) and \(N,\)"):
        tv.placeholder((M,)) + vector()
