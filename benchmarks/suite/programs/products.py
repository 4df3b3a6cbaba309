"""Skinny matrix products, and layers in low precision. Shapes are rows x terms x columns."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from ml_dtypes import bfloat16

from .. import dense
from ..workload import Workload, aligned, copy_of, normal, rng, within


def skinny(rows: int, terms: int, columns: int) -> Workload:
    return dense.matmul(rows, columns, terms)._replace(outputs=lambda a, b: a @ b, inputs=())


def in_torch(array: np.ndarray) -> torch.Tensor:
    if array.dtype == bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def close_in_bfloat16(got: np.ndarray, wanted: np.ndarray) -> None:
    """Two roundings apart at most."""
    np.testing.assert_allclose(got.astype("float32"), wanted.astype("float32"), 2**-6, 1e-3)


def torch_products(multiply: Callable, a: np.ndarray, b: np.ndarray, dtype) -> dict[str, Callable]:
    """PyTorch's own layers keep their weights transposed, so it may have them either way."""

    def with_weights(right: torch.Tensor) -> Callable:
        out = aligned((len(a), b.shape[1]), dtype)
        left, filled = in_torch(a), in_torch(out)
        return lambda: (multiply(left, right, out=filled), out)[1]

    return {
        "PyTorch": with_weights(in_torch(b)),
        "PyTorch, transposed weights": with_weights(in_torch(copy_of(b.T)).T),
    }


def bfloat16_matmul() -> Workload:
    a, b = copy_of(normal(512, 768), bfloat16), copy_of(normal(768, 3072), bfloat16)
    peers = functools.partial(torch_products, torch.matmul, a, b, bfloat16)
    return Workload(lambda a, b: a @ b, (), [a, b], peers, check=close_in_bfloat16)


def in_onnx_runtime(a: np.ndarray, b: np.ndarray) -> Callable:
    import onnxruntime
    from onnx import TensorProto, helper

    inputs = [helper.make_tensor_value_info(x, TensorProto.INT8, None) for x in "ab"]
    result = helper.make_tensor_value_info("c", TensorProto.INT32, None)
    node = helper.make_node("MatMulInteger", ["a", "b"], ["c"])
    graph = helper.make_graph([node], "product", inputs, [result])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Without VNNI, its usual kernel saturates, and gives other answers.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"a": a, "b": b})[0]


def int8_matmul() -> Workload:
    def product(a, b):
        return a.astype(np.int32) @ b.astype(np.int32)

    a, b = (copy_of(rng.integers(-128, 128, x, np.int8)) for x in ((512, 768), (768, 3072)))

    def peers() -> dict[str, Callable]:
        found = torch_products(torch._int_mm, a, b, "int32")
        return found | {"ONNX Runtime": in_onnx_runtime(a, b)}

    return Workload(product, (), [a, b], peers, check=functools.partial(within, 0))


def bfloat16_layer_norm() -> Workload:
    def normalized(x, weight, bias):
        wide = x.astype(np.float32)
        centred = wide - wide.mean(axis=-1, keepdims=True)
        deviation = np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5)
        return (centred / deviation * weight + bias).astype(x.dtype)

    arrays = [copy_of(x, bfloat16) for x in (normal(4096, 768), normal(768), normal(768))]

    def peers() -> dict[str, Callable]:
        x, weight, bias = map(in_torch, arrays)

        def eager() -> np.ndarray:
            result = torch.nn.functional.layer_norm(x, (768,), weight, bias)
            return result.view(torch.int16).numpy().view(bfloat16)

        return {"PyTorch": eager}

    return Workload(normalized, (), arrays, peers, check=close_in_bfloat16)


SKINNY = {
    "matmul 4x2048x2048": functools.partial(skinny, 4, 2048, 2048),
    "matmul 100,000x64x8": functools.partial(skinny, 100_000, 64, 8),
    "matmul 24x100,000x24": functools.partial(skinny, 24, 100_000, 24),
}
LOW_PRECISION = {
    "bfloat16 matmul 512x768x3072": bfloat16_matmul,
    "int8 matmul 512x768x3072": int8_matmul,
    "bfloat16 layer norm 4096x768": bfloat16_layer_norm,
}
