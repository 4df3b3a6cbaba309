"""Races `torch.compile` with our back end against its default one, on models with random weights.

A first call's cost is CPU time, with that of child processes. It means most with empty caches,
which TVMFRONT_CACHE_DIR and TORCHINDUCTOR_CACHE_DIR can name.
"""

import argparse
import functools
import os
import re
import statistics
from collections.abc import Callable

import torch
import transformers
from harness import interleaved
from torch._inductor import config

from tvmfront import _native
from tvmfront.base.units import duration

# From what compiles a function, to a call that returns a tensor to compare.
Work = Callable[[Callable], Callable[[], torch.Tensor]]


def inference(function: Callable, *args: torch.Tensor) -> Work:
    return lambda compiled: torch.no_grad()(functools.partial(compiled(function), *args))


def minilm(tokens: int) -> Work:
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    model = transformers.BertModel(transformers.BertConfig(**sizes)).eval()
    ids = torch.randint(1000, 20000, (1, tokens))
    return inference(lambda *x: model(*x)[0], ids, torch.ones_like(ids), torch.zeros_like(ids))


def classifier(settings: transformers.PretrainedConfig) -> Work:
    model = transformers.AutoModelForImageClassification.from_config(settings).eval()
    for layer in (each for each in model.modules() if isinstance(each, torch.nn.Conv2d)):
        torch.nn.init.kaiming_normal_(layer.weight)  # So that values neither vanish nor grow.
    return inference(lambda x: model(x)[0], torch.randn(1, 3, 224, 224))


def decode_step(past: int) -> Work:
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).eval()

    def step(ids, mask, *kept):
        cache = transformers.DynamicCache()
        for n in range(len(kept) // 2):
            cache.update(kept[2 * n], kept[2 * n + 1], n)
        logits = model(input_ids=ids, attention_mask=mask, past_key_values=cache).logits
        return logits, [(layer.keys, layer.values) for layer in cache.layers]

    kept = [torch.randn(1, 12, past, 64) for _ in range(12)]
    return inference(step, torch.tensor([[42]]), torch.ones(1, past + 1, dtype=torch.int64), *kept)


def training_step() -> Work:
    """The forward and backward passes. An optimizer's step would be the same for both."""
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True)
    layers = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    model = torch.nn.Sequential(torch.nn.Embedding(1000, 256), layers, torch.nn.Linear(256, 1000))
    ids, labels = torch.randint(1000, (2, 8, 64))

    def loss():
        return torch.nn.functional.cross_entropy(model(ids).flatten(0, 1), labels.flatten())

    def step(forward):
        return torch.autograd.grad(forward(), [*model.parameters()])

    return lambda compiled: functools.partial(step, compiled(loss))


RESNET = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
WORKS = {
    "MiniLM, 16 tokens": functools.partial(minilm, 16),
    "MiniLM, 128 tokens": functools.partial(minilm, 128),
    "ResNet-18": lambda: classifier(transformers.ResNetConfig(**RESNET, num_labels=1000)),
    "MobileNetV2": lambda: classifier(
        transformers.MobileNetV2Config(tf_padding=False, num_labels=1000)
    ),
    "distilgpt2, a step after 64 tokens": functools.partial(decode_step, 64),
    "A small transformer's training step": training_step,
}


def cpu_seconds(call: Callable[[], object]) -> float:
    start = sum(os.times()[:4])
    call()
    return sum(os.times()[:4]) - start


def check(got: object, wanted: object) -> None:
    for x, y in zip(*map(torch.utils._pytree.tree_leaves, (got, wanted)), strict=True):
        torch.testing.assert_close(x, y, rtol=0, atol=1e-4 * y.abs().max() + 1e-8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="", help="only models whose names match it")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(_native.thread_count())
    config.compile_threads = 1  # Its pool of processes would hide their CPU time.
    compilers = [functools.partial(torch.compile, backend=x) for x in ("tvmfront", "inductor")]
    compilers.append(functools.partial(compilers[0], options={"freeze": True}))
    for compiled in compilers[:2]:  # What a process pays only once is left out.
        compiled(lambda x: x.sin())(torch.ones(100))
    print("| Model | Ours | Default | Ours, frozen | Not compiled | Default / ours | First calls |")
    print("|---" * 7 + "|")
    for name in (each for each in WORKS if re.search(options.text, each)):
        torch.compiler.reset()
        torch.manual_seed(0)
        calls = list(map(WORKS[name](), (*compilers, lambda function: function)))
        first_calls = " and ".join(f"{cpu_seconds(call):.0f} s" for call in calls[:2])
        for ours in calls[0], calls[2]:
            check(ours(), calls[3]())
        times = [*map(statistics.median, interleaved(calls, options.rounds))]
        cells = name, *map(duration, times), f"{times[1] / times[0]:.2f}", first_calls
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
