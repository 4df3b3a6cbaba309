"""What it costs to link a kernel, and what sorts and Fourier transforms lose with no compiler."""

import os
import sys
import timeit
import warnings
from functools import partial

import numpy as np

import tvmfront as tv
from tvmfront.ast.signature import Signature
from tvmfront.compiling.accounts import Account
from tvmfront.compiling.compiler import compile_objects
from tvmfront.runtime.linking import link
from tvmfront.scheduling.variants import Recipe


def report(name: str, call: partial[object]) -> None:
    call()
    print(f"{name}: {np.median(timeit.repeat(call, number=1, repeat=41)) * 1e3:.2f} ms")


def linking(layers: int) -> None:
    x = y = tv.placeholder((tv.size("n"), 8))
    weights = [tv.placeholder((8 + n, 9 + n)) for n in range(layers)]
    for w in weights:
        y = tv.tanh(y @ w)
    recipe = Recipe("layers", Signature([y], [x, *weights]), [])
    code = compile_objects(recipe, tv.Target.host(), "tvf_function", Account())
    objects = list(code.objects.values())
    report(f"linking {len(objects)} objects", partial(link, objects, code.description, []))


def written_in_c(compiler: str) -> None:
    x = np.random.default_rng(0).standard_normal((256, 1024), np.float32)
    report(f"sort, {compiler}", partial(tv.jit(lambda x: np.sort(x, None)), x))
    report(f"fft, {compiler}", partial(tv.jit(lambda x: np.fft.fft(x).real), x))


if __name__ == "__main__":
    linking(1)
    linking(12)
    written_in_c("cc")
    os.environ["PATH"] = ""
    written_in_c("zig")
    sys.modules["ziglang"] = None
    with warnings.catch_warnings(action="ignore"):
        written_in_c("no compiler")
