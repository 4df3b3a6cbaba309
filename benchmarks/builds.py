"""How long whole programs take to build. Each figure comes from a new process."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np

HEADS = 12
rng = np.random.default_rng(0)


def encoder_weights(layers: int, width: int = 384) -> list[dict[str, np.ndarray]]:
    square, wide = (width, width), 4 * width
    shapes = dict.fromkeys("qkvo", square) | {"up": (width, wide), "down": (wide, width)}
    shapes |= {f"{name} bias": shape[1:] for name, shape in shapes.items()}
    shapes |= dict.fromkeys(("gain 1", "shift 1", "gain 2", "shift 2"), (width,))

    def random(shape: tuple[int, ...]) -> np.ndarray:
        values = rng.standard_normal(shape, np.float32)
        values *= 0.05
        return values

    return [{name: random(shape) for name, shape in shapes.items()} for _ in range(layers)]


def encoder(library, x, weights, last_activation=None):
    """A BERT-like encoder. `library` is tvmfront or torch."""

    def gelu(h):
        return 0.5 * h * (1 + library.erf(h / 2**0.5))

    def linear(x, w, name):
        return x @ w[name] + w[f"{name} bias"]

    def norm(x, w, n):
        centred = x - x.mean(-1, keepdims=True)
        spread = library.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
        return centred / spread * w[f"gain {n}"] + w[f"shift {n}"]

    tokens, width = x.shape[0], int(x.shape[1])
    for w in weights:
        q, k, v = (
            linear(x, w, n).reshape(tokens, HEADS, width // HEADS).swapaxes(0, 1) for n in "qkv"
        )
        attended = library.softmax(q @ k.swapaxes(1, 2) / (width / HEADS) ** 0.5, -1) @ v
        x = norm(x + linear(attended.swapaxes(0, 1).reshape(tokens, width), w, "o"), w, 1)
        activation = (last_activation or gelu) if w is weights[-1] else gelu
        x = norm(x + linear(activation(linear(x, w, "up")), w, "down"), w, 2)
    return x


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def first_and_later(call: Callable[[], object]) -> dict[str, float]:
    return {"seconds": timed(call), "later": min(timed(call) for _ in range(15))}


def our_encoder(layers: int, closed: bool, width: int = 384, changed: bool = False) -> dict:
    import tvmfront as tv

    weights, x = encoder_weights(layers, width), rng.standard_normal((128, width), np.float32)
    last = tv.tanh if changed else None
    if closed:
        function = tv.jit(lambda x: encoder(tv, x, weights, last))
        return first_and_later(lambda: function(x))
    function = tv.jit(lambda x, weights: encoder(tv, x, weights, last))
    return first_and_later(lambda: function(x, weights))


def changed_in_one_process() -> dict:
    our_encoder(6, False)
    return our_encoder(6, False, changed=True)


def their_encoder() -> dict:
    import torch

    torch.set_grad_enabled(False)
    weights = [{k: torch.from_numpy(w) for k, w in x.items()} for x in encoder_weights(6)]
    x, function = torch.randn(128, 384), torch.compile(lambda x, w: encoder(torch, x, w))
    return first_and_later(lambda: function(x, weights))


def tanh_layers(gradient: bool) -> dict:
    import tvmfront as tv

    def layers(weights, x):
        for w in weights:
            x = np.tanh(x @ w)
        return x

    weights = list(rng.standard_normal((10, 256, 256), np.float32) / 16)
    function = tv.grad(lambda *args: layers(*args).sum()) if gradient else tv.jit(layers)
    x = rng.standard_normal((64, 256), np.float32)
    return first_and_later(lambda: function(weights, x))


def stencils(stages: int) -> dict:
    from growth import pipeline

    import tvmfront as tv

    return {"seconds": timed(lambda: tv.build(*pipeline(stages)))}


def small_build() -> dict:
    def everything() -> None:
        import tvmfront as tv

        tv.jit(lambda x: x * 2 + 1)(np.ones(8, np.float32))

    return {"seconds": timed(everything)}


CASES: dict[str, Callable[[], dict]] = {
    "encoder, weights as arguments": lambda: our_encoder(6, False),
    "encoder, weights closed over": lambda: our_encoder(6, True),
    "encoder, torch.compile": their_encoder,
    "2 layers": lambda: our_encoder(2, False),
    "24 layers": lambda: our_encoder(24, False),
    "encoder from the cache, weights as arguments": lambda: our_encoder(6, False),
    "encoder from the cache, weights closed over": lambda: our_encoder(6, True),
    "last layer changed, in a new process": lambda: our_encoder(6, False, changed=True),
    "last layer changed, in the same process": changed_in_one_process,
    "ten tanh layers": lambda: tanh_layers(False),
    "their gradient": lambda: tanh_layers(True),
    "340 MB of weights": lambda: our_encoder(12, True, 768),
    "100 stencils": lambda: stencils(100),
    "1,000 stencils": lambda: stencils(1000),
    "import and a small build": small_build,
}
# The cases that start from the cache that another one has left.
AFTER = {
    "encoder from the cache, weights as arguments": "encoder, weights as arguments",
    "encoder from the cache, weights closed over": "encoder, weights closed over",
    "last layer changed, in a new process": "encoder, weights as arguments",
}


def in_a_new_process(name: str, cache: str) -> dict[str, float]:
    # With bytecode, as any installed package has.
    settings = {"TVMFRONT_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": f"{cache}/torch"}
    environment = os.environ | settings | {"PYTHONDONTWRITEBYTECODE": "", "TMPDIR": cache}
    command = [sys.executable, __file__, "--only", name]
    done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TEXT", help="only cases with it in the name")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        found = CASES[options.only]()
        print(json.dumps(found | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}))
        return
    chosen = {name for name in CASES if any(x in name for x in options.names or [""])}
    chosen |= {AFTER[name] for name in chosen if name in AFTER}
    results: dict[str, list[dict[str, float]]] = {name: [] for name in CASES if name in chosen}
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as folder:
            caches = {name: tempfile.mkdtemp(dir=folder) for name in results}
            for name, found in results.items():
                found.append(in_a_new_process(name, caches[AFTER.get(name, name)]))
    print("| Work | First call (range) | Later calls | Peak memory |\n|---|---|---|---|")
    for name, found in results.items():
        first = sorted(each["seconds"] for each in found)
        later = f"{min(x['later'] for x in found) * 1e3:.3g} ms" if "later" in found[0] else ""
        peak = max(each["peak"] for each in found) * 1024 / 1e6
        seconds = f"{statistics.median(first):.2f} s ({first[0]:.2f} to {first[-1]:.2f})"
        print(f"| {name} | {seconds} | {later} | {peak:.0f} MB |")


if __name__ == "__main__":
    main()
