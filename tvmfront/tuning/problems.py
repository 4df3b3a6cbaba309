"""Turns the arguments of `tv.tune` into a program and the samples to run it on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..ast.control import Loop
from ..ast.signature import Signature, checked_sizes
from ..base.errors import CallError, TuningError, describe
from ..reference.evaluate import bind
from ..runtime.device_arrays import DeviceArray
from .jobs import Sample

MOST_SAMPLES = 16


def samples_of(signature: Signature, sizes: object, examples: Any) -> list[Sample]:
    for op in signature.operations:
        if own := op.procedure:
            what = own.name if isinstance(own, Loop) else f"{own.noun} {own.name}"
            raise TuningError(
                f"the tuner cannot check the answers of the {what} (at {op.location}); tune the "
                "parts around it as programs of their own"
            )
    given = [sizes or {}] if isinstance(sizes, Mapping | None) else sizes
    if not (
        isinstance(given, list | tuple) and given and all(isinstance(x, Mapping) for x in given)
    ):
        raise TuningError(
            f'sizes must be a dict such as {{"N": 1000}}, or a list of them, not {describe(sizes)}'
        )
    if len(given) > MOST_SAMPLES:
        raise TuningError(f"one run is limited to {MOST_SAMPLES} sets of sizes, not {len(given)}")
    if len(given) > 1 and examples is not None and not callable(examples):
        raise TuningError("with several sets of sizes, examples must be a function of the sizes")
    try:
        samples = [_sample(signature, each, examples) for each in given]
    except CallError as error:
        raise TuningError(f"cannot tune {signature}: {error}") from None
    return list({tuple(sample.sizes.values()): sample for sample in samples}.values())


def _sample(signature: Signature, given: Mapping[Any, object], examples: Any) -> Sample:
    known = checked_sizes(signature.sizes, given)
    if examples is None:
        if missing := [size.name for size in signature.sizes if size.name not in known]:
            wanted = ", ".join(f'"{name}": ...' for name in missing)
            raise CallError(f"it needs sample sizes; pass sizes={{{wanted}}}, or examples=")
        return Sample(known, None)
    args = examples(**known) if callable(examples) else examples
    if not isinstance(args, Sequence):
        raise CallError(f"examples must be a list with one for each input, not {describe(args)}")
    on_host = [x.numpy() if isinstance(x, DeviceArray) else x for x in args]
    variables, tensors = bind(signature, on_host, known)
    values: dict[Any, Any] = {**variables, **tensors}
    solved = {size.name: int(variables[size]) for size in signature.sizes}
    return Sample(solved, [np.array(values[each], order="C") for each in signature.inputs])


def shared_sizes(samples: Sequence[Sample]) -> dict[str, int]:
    """Those that are the same in all of them, which can steer the schedules that are tried."""
    return {x: n for x, n in samples[0].sizes.items() if all(y.sizes[x] == n for y in samples)}
