"""`tvmfront pack`: GPU kernels and their checker in one file, for a machine with no TVM."""

from __future__ import annotations

import argparse
import io
import json
import math
import os
import pathlib
import runpy
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..ast.signature import Signature
from ..ast.tensor import Tensor
from ..ast.thread_code import ThreadKernel
from ..base import dtypes
from ..base.errors import BuildError, CallError, listing
from ..base.files import write_file
from ..base.target import Target
from ..building.builder import build
from ..exporting import checker, gpu_suite, targets
from ..exporting.library import export
from ..exporting.requests import requests
from ..reference.evaluate import evaluate
from ..reference.interpreter import Interpreter
from ..runtime import metadata, toolchain
from . import programs
from .export import kernels_named

_USUAL_TARGETS = {
    "cuda": ["sm_75", "sm_80", "sm_90a"],
    "opencl": ["opencl-1.2"],
    "vulkan": ["vulkan-1.2"],
}
_USUAL_SIZE = 67
_MOST_STORED_BYTES = 1 << 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "program",
        metavar="FILE.py:NAME",
        nargs="?",
        help="kernels, as for export (default: a standard set that exercises the back ends)",
    )
    parser.add_argument("-o", "--output", metavar="PATH", default="gpu-check.pyz")
    parser.add_argument(
        "--target",
        action="append",
        help="may be repeated (default: sm_75, sm_80, sm_90a, opencl-1.2 and vulkan-1.2)",
    )
    parser.add_argument(
        "--sizes",  # argparse also takes it as --size, its first name.
        action="append",
        default=[],
        metavar="M=512,N=512",
        help=f"to check and time your kernels at (default: {_USUAL_SIZE} each)",
    )
    parser.add_argument(
        "--lessons",
        metavar="FOLDER",
        help="adds the lessons on Hopper, from docs/lessons/hopper of tvmfront's source",
    )


def run(options: argparse.Namespace) -> int:
    sizes = {name: n for text in options.sizes for name, n in programs.sizes_in(text).items()}
    chosen = _by_kind(options.target)
    files = {"__main__.py": pathlib.Path(checker.__file__).read_bytes()}
    if options.program is not None:
        what = kernels_named(options.program)[1]
        cases = _stored_cases(what, sizes, files)
    elif sizes:
        raise BuildError("--sizes is for your own kernels; the standard ones have theirs")
    else:
        what, cases = _standard_cases(gpu_suite.standard_kernels())
    contents = {kind: (machines, what, cases) for kind, machines in chosen.items()}
    if options.lessons is not None:
        contents["hopper"] = targets.resolved("sm_90a"), *_standard_cases(_lessons(options.lessons))
    libraries = {kind: _library(kind, *each, files) for kind, each in contents.items()}
    files["manifest.json"] = json.dumps({"libraries": libraries}).encode()
    write_file(options.output, _zipped(files))
    print(f"wrote {options.output}; on the GPU's machine, run: python3 {options.output}")
    return 0


def _library(
    kind: str,
    machines: Sequence[Target],
    what: Any,
    cases: list[list[Any]],
    files: dict[str, bytes],
) -> dict[str, Any]:
    """Adds it to `files`, and returns its part of the manifest."""
    print(f"exporting for {listing(map(targets.label, machines))}", flush=True)
    prefix = f"{kind}_check"
    with tempfile.TemporaryDirectory(prefix="tvmfront-") as folder:
        export(what, path := os.path.join(folder, name := f"lib{prefix}.so"), machines)
        files[name], facts = metadata.read(path)
    kernels = [
        {key: each[key] for key in ("name", "symbol", "parameters")} | {"cases": its_cases}
        for each, its_cases in zip(facts["kernels"], cases, strict=True)
    ]
    return {"file": name, "prefix": prefix, "kernels": kernels}


def _lessons(folder: str) -> dict[str, gpu_suite.Standard]:
    paths = sorted(pathlib.Path(folder).glob("[0-9]_*.py"))
    if not paths:
        raise BuildError(f"{folder} has no lessons; they are in docs/lessons/hopper of the source")
    found = {}
    for path in paths:
        names = runpy.run_path(str(path))
        if not isinstance(names.get("result"), Tensor) or "inputs" not in names:
            raise BuildError(f"{path} is not a lesson on Hopper, which has a result and inputs")
        found[f"lesson_{path.stem}"] = gpu_suite.lesson(names["result"], names["inputs"])
    return found


def _by_kind(names: Sequence[str] | None) -> dict[str, list[Target]]:
    if names is None:
        present = {"cuda": toolchain.nvrtc() or toolchain.nvcc(), "vulkan": toolchain.glslang()}
        for kind in [kind for kind, compiler in present.items() if not compiler]:
            print(f"leaving out {kind}: {toolchain.HOW_TO_INSTALL[kind]}")
        names = [x for kind, usual in _USUAL_TARGETS.items() if present.get(kind, 1) for x in usual]
    found: dict[str, list[Target]] = {}
    for name in names:
        for target in targets.resolved(name):
            if target.kind == "cpu":
                raise BuildError(f"a pack is for GPUs, and {name} is a CPU; use tvmfront export")
            found.setdefault(target.kind, []).append(target)
    return found


def _standard_cases(suite: Mapping[str, gpu_suite.Standard]) -> tuple[Any, list[list[Any]]]:
    return {name: each.recipe(name) for name, each in suite.items()}, [
        [
            _case(each.signature, sizes, sizes is each.timed_sizes) | {"peer": each.peer or name}
            for sizes in (each.checked_sizes, each.timed_sizes)
        ]
        for name, each in suite.items()
    ]


def _stored_cases(what: Any, sizes: Mapping[str, int], files: dict[str, bytes]) -> list[list[Any]]:
    """Adds to `files` random inputs for each kernel, and what the CPU makes of them."""
    recipes = [each.recipe for each in requests(what, None)]
    known = dict.fromkeys(size.name for each in recipes for size in each.signature.sizes)
    if unknown := [name for name in sizes if name not in known]:
        raise BuildError(f"{unknown[0]} is not a size; the sizes are {listing(known)}")
    cases = []
    for n, (name, signature, *_) in enumerate(recipes):
        given = {size.name: sizes.get(size.name, _USUAL_SIZE) for size in signature.sizes}
        case = _case(signature, given, True)
        case["data"] = f"case{n}.npz"
        types = [str(each.dtype) for each in signature.parameters]
        shapes = list(zip(case["shapes"], types, strict=True))
        total = sum(math.prod(shape) * dtypes.itemsize(dtype) for shape, dtype in shapes)
        if total > _MOST_STORED_BYTES or any(x < 0 for shape, _ in shapes for x in shape):
            raise BuildError(
                f"at those sizes, {name} has a negative dimension or passes the limit of 1 GiB for "
                "its arrays; choose others with --sizes"
            )
        roles = ["input"] * len(signature.inputs) + ["output"] * len(signature.outputs)
        parameters = [{"role": x, "dtype": y} for x, y in zip(roles, types, strict=True)]
        inputs = checker.random_inputs(parameters, case["shapes"])
        typed = (x.view(dtypes.to_numpy(dtype)) for x, dtype in zip(inputs, types, strict=False))
        try:
            results = _reference(signature, name)(*typed, **given)
        except CallError as error:
            raise BuildError(f"cannot check {name} on random inputs: {error}") from None
        results = results if isinstance(results, tuple) else (results,)
        outputs = (x.view(checker.stored_as(x.dtype.name)) for x in results)
        np.savez(stored := io.BytesIO(), *inputs, *outputs)
        files[case["data"]] = stored.getvalue()
        cases.append([case])
    return cases


def _reference(signature: Signature, name: str) -> Callable[..., Any]:
    if any(isinstance(op.procedure, ThreadKernel) for op in signature.operations):
        return evaluate(signature.outputs, signature.inputs)
    return build(signature.outputs, signature.inputs, "cpu", name)


def _case(signature: Signature, sizes: Mapping[str, int], timed: bool) -> dict[str, Any]:
    values = Interpreter({size: np.asarray(sizes[size.name]) for size in signature.sizes}, {})
    return {
        "sizes": [sizes[size.name] for size in signature.sizes],
        "shapes": [
            values.shape(x._op) if isinstance(x, Tensor) else () for x in signature.parameters
        ],
        "timed": timed,
        "data": None,
    }


def _zipped(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
