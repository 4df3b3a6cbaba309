"""Matrix products, attention and convolutions. `scale` multiplies the work."""

import functools
from collections.abc import Callable

import numpy as np

import tvmfront as tv

from .workload import Workload, aligned, normal, with_torch, with_xla

M, N, K = tv.sizes("M N K")


def matmul(m: int, n: int | None, k: int, dtype: str = "float32", scale: int = 1) -> Workload:
    columns = () if n is None else (n,)
    a, b = normal(m * scale, k, dtype=dtype), normal(k, *columns, dtype=dtype)
    A, B = tv.placeholder((M, K), dtype), tv.placeholder((K, N)[: b.ndim], dtype)

    def peers() -> dict[str, Callable]:
        import torch

        c = aligned((m, *columns), dtype)
        return {
            "NumPy": lambda: np.matmul(a, b, out=c),
            "PyTorch": with_torch(lambda a, b, c: torch.matmul(a, b, out=c), a, b, c),
            "XLA": with_xla(lambda a, b: a @ b, a, b),
        }

    return Workload(A @ B, [A, B], [a, b], peers, a.size * (n or 1) * a.itemsize / 2)


def gelu_layer(scale: int = 1) -> Workload:
    x, w, bias = normal(512 * scale, 768), normal(768, 3072), normal(3072)
    w /= 28
    X, W, B = tv.placeholder((M, K)), tv.placeholder((K, N)), tv.placeholder((N,))
    Y = X @ W + B

    def peers() -> dict[str, Callable]:
        import jax
        import torch

        def eager(x, w, bias, y):
            return torch.ops.aten.gelu_(torch.addmm(bias, x, w, out=y))

        fused, rows = torch.ops.mkldnn._linear_pointwise, np.ascontiguousarray(w.T)
        return {
            "PyTorch": with_torch(eager, x, w, bias, aligned((len(x), 3072))),
            "PyTorch, fused": with_torch(lambda *a: fused(*a, "gelu", [], "none"), x, rows, bias),
            "XLA": with_xla(lambda x, w, b: jax.nn.gelu(x @ w + b, approximate=False), x, w, bias),
        }

    gelu = Y * 0.5 * (1 + tv.erf(Y * 0.5**0.5))
    return Workload(gelu, [X, W, B], [x, w, bias], peers, 2 * x.size * 3072)


def attention(scale: int = 1) -> Workload:
    arrays = [normal(8 * scale, 512, 64) for _ in range(3)]
    Q, Keys, V = inputs = [tv.placeholder((M, N, 64)) for _ in arrays]

    def peers() -> dict[str, Callable]:
        import jax
        import torch

        flash = torch.nn.functional.scaled_dot_product_attention
        return {
            "PyTorch": with_torch(lambda *a: flash(*a)[0], *(x[None] for x in arrays)),
            "XLA": with_xla(lambda q, k, v: jax.nn.softmax(q @ k.mT / 8) @ v, *arrays),
        }

    return Workload(
        tv.softmax(Q @ Keys.mT / 8) @ V, inputs, arrays, peers, 4 * arrays[0].size * 512
    )


def convolution(depthwise: bool, scale: int = 1) -> Workload:
    """With the channels last, as oneDNN prefers too."""
    x, w = normal(scale, 56, 56, 64), normal(3, 3, *(64,) * (2 - depthwise))
    X, W = tv.placeholder((*tv.sizes("B H W"), 64)), tv.placeholder(w.shape)
    padded = tv.pad(X, ((0, 0), (1, 1), (1, 1), (0, 0)))
    r, s, c = tv.reduce_axis(3, "r"), tv.reduce_axis(3, "s"), tv.reduce_axis(64, "c")

    def element(b, y, x, f):
        if depthwise:
            return tv.sum(padded[b, y + r, x + s, f] * W[r, s, f], axis=[r, s])
        return tv.maximum(tv.sum(padded[b, y + r, x + s, c] * W[r, s, c, f], axis=[r, s, c]), 0)

    def peers() -> dict[str, Callable]:
        import torch

        image = torch.from_numpy(x).permute(0, 3, 1, 2)
        filters = torch.from_numpy(w.reshape(3, 3, -1, 64)).permute(3, 2, 0, 1)
        filters = filters.contiguous(memory_format=torch.channels_last)
        form = [1, 1], [1, 1], [1, 1], 64 if depthwise else 1
        packed = torch.ops.mkldnn._reorder_convolution_weight(filters, *form, image.shape)
        ending = "none" if depthwise else "relu"

        def eager():
            result = torch.nn.functional.conv2d(image, filters, None, *form)
            return (result if depthwise else result.relu_()).permute(0, 2, 3, 1)

        def fused():
            run = torch.ops.mkldnn._convolution_pointwise
            return run(image, packed, None, *form, ending, [], "").permute(0, 2, 3, 1)

        return {"PyTorch": eager, "PyTorch, packed": fused}

    return Workload(tv.compute(X.shape, element), [X, W], [x, w], peers, 2 * x.size // 64 * w.size)


WORKLOADS = {
    "matmul 64³": functools.partial(matmul, 64, 64, 64),
    "matmul 256³": functools.partial(matmul, 256, 256, 256),
    "matmul 1021x1031x1033": functools.partial(matmul, 1021, 1031, 1033),
    "matmul 2048³": functools.partial(matmul, 2048, 2048, 2048),
    "matmul 16x4096x4096": functools.partial(matmul, 16, 4096, 4096),
    "matrix-vector 4096x4096": functools.partial(matmul, 4096, None, 4096),
    "float64 matmul 1024³": functools.partial(matmul, 1024, 1024, 1024, "float64"),
    "matmul 512x3072x768, bias and GELU": gelu_layer,
    "attention 8x512x64": attention,
    "3x3 convolution and ReLU, 56x56x64": functools.partial(convolution, False),
    "depthwise 3x3, 56x56x64": functools.partial(convolution, True),
}
