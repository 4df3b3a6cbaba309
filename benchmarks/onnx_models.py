"""Races whole ONNX models against ONNX Runtime and PyTorch, on the same threads.

MiniLM and distilgpt2 are downloaded, and the others have random weights. PyTorch exports all but
MiniLM.
"""

import argparse
import functools
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch
import transformers
from harness import interleaved
from huggingface_hub import hf_hub_download

import tvmfront as tv
from tvmfront import _native
from tvmfront.base.units import duration

FOLDER = tempfile.TemporaryDirectory()
rng = np.random.default_rng(0)


class Work(NamedTuple):
    path: str
    arrays: list[np.ndarray]
    module: Callable | None = None
    # Of the largest output.
    tolerance: float = 1e-4


class Flat(torch.nn.Module):
    """A model that takes and returns only tensors."""

    def __init__(self, model: torch.nn.Module, call: Callable) -> None:
        super().__init__()
        self.model, self.call = model, call
        self.eval()

    def forward(self, *args):
        return self.call(self.model, *args)


def exported(name: str, module: Flat, arrays: list[np.ndarray], dynamic: list[dict]) -> Work:
    path, names = f"{FOLDER.name}/{name}.onnx", [f"x{n}" for n in range(len(arrays))]
    if not Path(path).exists():
        options = {"input_names": names, "dynamic_axes": dict(zip(names, dynamic, strict=True))}
        with warnings.catch_warnings(action="ignore"):
            args = tuple(map(torch.from_numpy, arrays))
            torch.onnx.export(module, args, path, dynamo=False, opset_version=17, **options)
    return Work(path, arrays, module)


def minilm(tokens: int, file: str = "model", batch: int = 1) -> Work:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")
    ids = rng.integers(1000, 20000, (batch, tokens))
    arrays = [ids, np.ones_like(ids), np.zeros_like(ids)]
    if file != "model":  # A last bit can move a value to the next of its 256 levels.
        return Work(path, arrays, tolerance=0.15)
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return Work(path, arrays, Flat(model, lambda m, *x: m(*x)[0]))


def classifier(name: str, config: transformers.PretrainedConfig) -> Work:
    torch.manual_seed(0)
    model = transformers.AutoModelForImageClassification.from_config(config)
    for layer in (each for each in model.modules() if isinstance(each, torch.nn.Conv2d)):
        torch.nn.init.kaiming_normal_(layer.weight)  # So that values neither vanish nor grow.
    image = rng.normal(size=(1, 3, 224, 224)).astype("float32")
    return exported(name, Flat(model, lambda m, x: m(x)[0]), [image], [{0: "batch"}])


def distilbert(tokens: int) -> Work:
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.DistilBertConfig())
    ids, dynamic = rng.integers(1000, 20000, (1, tokens)), [{0: "batch", 1: "length"}]
    return exported("distilbert", Flat(model, lambda m, x: m(x)[0]), [ids], dynamic)


def decode_step(past: int) -> Work:
    def step(model, ids, mask, *kept):
        cache = transformers.DynamicCache()
        for n in range(len(kept) // 2):
            cache.update(kept[2 * n], kept[2 * n + 1], n)
        result = model(input_ids=ids, attention_mask=mask, past_key_values=cache)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    kept = [rng.normal(size=(1, 12, past, 64)).astype("float32") for _ in range(12)]
    arrays = [np.array([[42]]), np.ones((1, past + 1), "int64"), *kept]
    dynamic = [{0: "batch"}, {0: "batch", 1: "total"}, *[{0: "batch", 2: "past"}] * 12]
    return exported("distilgpt2", Flat(model, step), arrays, dynamic)


RESNET = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
VIT = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
WORKS = {
    "MiniLM, 16 tokens": functools.partial(minilm, 16),
    "MiniLM, 128 tokens": functools.partial(minilm, 128),
    "ResNet-18": lambda: classifier("resnet", transformers.ResNetConfig(**RESNET, num_labels=1000)),
    "MobileNetV2": lambda: classifier(
        "mobilenet", transformers.MobileNetV2Config(tf_padding=False, num_labels=1000)
    ),
    "distilgpt2, a step after 64 tokens": functools.partial(decode_step, 64),
    "Quantized MiniLM, 16 tokens": functools.partial(minilm, 16, "model_quantized"),
    "Quantized MiniLM, 128 tokens": functools.partial(minilm, 128, "model_quantized"),
    "ResNet-50": lambda: classifier("resnet50", transformers.ResNetConfig(num_labels=1000)),
    "ViT-Small": lambda: classifier("vit", transformers.ViTConfig(**VIT)),
    "ConvNeXt-Tiny": lambda: classifier("convnext", transformers.ConvNextConfig()),
    "DistilBERT, 50 tokens": functools.partial(distilbert, 50),
    "MiniLM, 16 sentences of 20 tokens": functools.partial(minilm, 20, batch=16),
}


def peers(work: Work) -> dict[str, Callable]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = _native.thread_count(), 3
    session = onnxruntime.InferenceSession(work.path, options)
    feed = {x.name: array for x, array in zip(session.get_inputs(), work.arrays, strict=True)}
    found = {"ONNX Runtime": lambda: session.run(None, feed)}
    if work.module is not None:
        tensors = list(map(torch.from_numpy, work.arrays))
        found["PyTorch"] = torch.inference_mode()(lambda: work.module(*tensors))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="", help="only models with it in the name")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(_native.thread_count())
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print("| Model | Ours | ONNX Runtime | PyTorch | Faster peer's time / ours | First call |")
    print("|---" * 6 + "|")
    for name, make in WORKS.items():
        if options.text not in name:
            continue
        work, start = make(), time.perf_counter()
        ours = functools.partial(tv.from_onnx(work.path), *work.arrays)
        results, first_call = ours(), time.perf_counter() - start
        results, others = results if isinstance(results, tuple) else [results], peers(work)
        for got, wanted in zip(results, others["ONNX Runtime"](), strict=True):
            np.testing.assert_allclose(got, wanted, 0, work.tolerance * abs(wanted).max())
        rounds = interleaved([ours, *others.values()], options.rounds)
        own, *theirs = map(statistics.median, rounds)
        times = [*map(duration, (own, *theirs)), ""][:3]
        print(
            f"| {name} | {' | '.join(times)} | {min(theirs) / own:.2f} | {first_call:.0f} s |",
            flush=True,
        )


if __name__ == "__main__":
    main()
