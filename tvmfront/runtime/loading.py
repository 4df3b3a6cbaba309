"""`tv.load`."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .._native import thread_count
from ..base.errors import DeviceError, LoadError, describe, listing
from ..base.target import Target
from . import devices, metadata
from .kernel import Kernel, Loadable
from .metadata import Metadata


def load(
    path: str | os.PathLike[str],
    name: str | None = None,
    device: str | devices.Device | None = None,
) -> Kernel:
    """A kernel from an exported shared library, as the file is now. It needs no compiler.

    `name` picks one of several. A GPU kernel runs on `device`, or on the first that can run it.
    """
    library, facts = metadata.read(path)
    if facts["form"] != "shared":
        raise LoadError(f"{path} is not a shared library; export to a path that ends in .so")
    if facts["machine"] != Target.host().arch:
        raise LoadError(f"{path} is for {facts['machine']}, and this is {Target.host().arch}")
    kernel = _named(path, facts["kernels"], name)
    build, place = _runnable(kernel, None if device is None else devices.device(device))
    return Kernel(Loadable(library, facts["addresses"], kernel, build), kernel["signature"], place)


def _named(path: object, kernels: Sequence[Metadata], name: object) -> Metadata:
    if name is None and len(kernels) == 1:
        return kernels[0]
    for kernel in kernels:
        if isinstance(name, str) and kernel["name"] == name:
            return kernel
    problem = "several kernels" if name is None else f"no kernel named {describe(name)}"
    names = listing(kernel["name"] for kernel in kernels)
    raise LoadError(f"{path} has {problem}; pass name= with one of {names}")


def _runnable(
    kernel: Metadata, device: devices.Device | None
) -> tuple[Metadata, Target | devices.Device]:
    """The best build that can run here, and where."""
    name, builds = kernel["name"], kernel["builds"]
    needs = [Target(**build["needs"]) for build in builds]
    kind = needs[0].kind
    if device is not None and device.kind != kind:
        raise LoadError(f"{name} was exported for {kind}, so it cannot run on {device}")
    candidates = [device] if device else devices.of_kind(kind)
    for each in candidates:
        for build, target in zip(builds, needs, strict=True):
            if each.target._lacks(target):
                continue
            if kind == "cpu" and not thread_count():
                raise LoadError("TVMFRONT_NUM_THREADS must be from 1 to 1024")
            return build, target if kind == "cpu" else each
    who, error = ("this CPU", LoadError) if kind == "cpu" else (candidates[0], DeviceError)
    raise error(
        f"{who} cannot run {name}, which was exported for {builds[-1]['target']}: it lacks "
        + listing(candidates[0].target._lacks(needs[-1]))
    )
