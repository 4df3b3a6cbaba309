"""Races attention against PyTorch, and 4-bit products against ONNX Runtime."""

import argparse
import functools
from collections.abc import Iterator

import numpy as np
import onnx
import onnxruntime
import torch
from harness import Race, print_table

import tvmfront as tv
from tvmfront import _native

rng = np.random.default_rng(0)
BLOCK = 32


def attention(heads: int, length: int, causal: bool) -> Race:
    arrays = [rng.normal(size=(1, heads, length, 64)).astype("float32") for _ in range(3)]
    inputs = [tv.placeholder((*tv.sizes("B H S"), 64)) for _ in arrays]
    kernel = tv.build(tv.attention(*inputs, causal=causal), inputs)
    flash = torch.nn.functional.scaled_dot_product_attention
    theirs = functools.partial(flash, *map(torch.from_numpy, arrays), is_causal=causal)
    np.testing.assert_allclose(kernel(*arrays), theirs(), atol=1e-5)
    work = f"{'Causal attention' if causal else 'Attention'}, {heads}x{length}x64"
    return Race(work, "PyTorch", lambda: kernel(*arrays), theirs, 0.9)


def four_bits(side: int) -> Iterator[Race]:
    packed = rng.integers(0, 256, (side, side // BLOCK, BLOCK // 2), "uint8")
    scales = rng.uniform(0.5, 1, (side, side // BLOCK)).astype("float32") / 64
    proto = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
        layer (float[rows, {side}] x) => (float[rows, {side}] y) {{
            y = com.microsoft.MatMulNBits <K={side}, N={side}, block_size={BLOCK}> (x, w, s)
        }}""")
    proto.graph.initializer.extend(map(onnx.numpy_helper.from_array, (packed, scales), "ws"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _native.thread_count()
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    model = tv.from_onnx(proto)

    def race(work: str, ours, rows: int) -> Race:
        x = rng.normal(size=(rows, side)).astype("float32")
        np.testing.assert_allclose(ours(x), session.run(None, {"x": x})[0], atol=1e-3)
        return Race(work, "ONNX Runtime", lambda: ours(x), lambda: session.run(None, {"x": x}), 0.9)

    for rows in 1, 64:
        yield race(f"MatMulNBits, {rows}x{side}x{side}", model, rows)
    inputs = [tv.placeholder(x.shape, x.dtype) for x in (packed, scales)] + [
        tv.placeholder((side,))
    ]
    kernel = tv.build(in_numpy(*inputs), inputs)
    yield race(
        "The same for one row, in NumPy code", lambda x: kernel(packed, scales, x[0])[None], 1
    )


def in_numpy(packed, scales, x):
    levels = np.stack([packed & 15, packed >> 4], -1).reshape(*scales.shape, BLOCK)
    weights = (levels.astype("float32") - 8) * scales[..., None]
    return weights.reshape(-1, len(x)) @ x


def races() -> Iterator[Race]:
    yield attention(8, 512, causal=False)
    yield attention(8, 512, causal=True)
    yield attention(12, 2048, causal=True)
    yield from four_bits(4096)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    torch.set_num_threads(_native.thread_count())
    print_table(races(), parser.parse_args().rounds)
