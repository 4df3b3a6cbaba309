"""`tvmfront doctor`: tries each device, and says how to install what is missing."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from ..ast.compute import compute
from ..ast.expr import size
from ..ast.tensor import placeholder
from ..base.errors import DeviceError, Error, listing
from ..building.builder import build
from ..runtime import c_compilers, devices, toolchain


def run(options: argparse.Namespace) -> int:
    """Fails only if not even the CPU works."""
    for kind in devices.kinds():
        print(f"{kind}:")
        for line in (*_compiler(kind), *_devices(kind)):
            print(f"  {line}", flush=True)
    return int(_trial(devices.device("cpu")) != "works")


def _compiler(kind: str) -> Iterator[str]:
    if kind == "cpu":
        compiler = c_compilers.for_this_cpu()
        name = compiler.command if compiler.exists() else f"none; {c_compilers.EXTRA}"
        yield f"C compiler, for exports, custom C, and fast sorts and Fourier transforms: {name}"
    elif kind == "cuda" and (nvrtc := toolchain.nvrtc()):
        yield "compiler: NVRTC {}.{}".format(*toolchain.nvrtc_version(nvrtc))
    elif kind in toolchain.HOW_TO_INSTALL:
        found = toolchain.nvcc() if kind == "cuda" else toolchain.glslang()
        yield f"compiler: {found or toolchain.HOW_TO_INSTALL[kind]}"


def _devices(kind: str) -> Iterator[str]:
    try:
        found = devices.of_kind(kind)
    except DeviceError as error:
        yield str(error)
        return
    for device in found:
        target, software = device.target, " (software)" * device.is_software
        yield f"{device}, {device.name}{software}: {_trial(device)}"
        facts = [target.arch, f"{device.memory_bytes / 2**30:.1f} GiB"]
        if target.kind != "cpu":
            facts.append(f"{target.max_threads} threads a block")
            facts.append(f"{target.shared_bytes >> 10} KiB shared")
        yield f"  {', '.join(facts)}; features: {listing(sorted(target.features))}"


def _trial(device: devices.Device) -> str:
    numbers = placeholder((size("n"),), "int32", name="numbers")
    squares = compute(numbers.shape, lambda i: numbers[i] * numbers[i], name="squares")
    try:
        result = build(squares, [numbers], device)(range(1000)).tolist()
    except Error as error:
        return f"fails: {error}"
    return "works" if result == [n * n for n in range(1000)] else "fails: it gave a wrong answer"
