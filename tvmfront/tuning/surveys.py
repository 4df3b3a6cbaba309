"""Runs in a worker: finds where a whole program spends its time, and what its parts are given."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..ast.signature import Signature
from ..ast.tensor import Tensor
from ..base.arrays import Array
from ..building.builder import build
from ..profiling.measuring import profile
from ..reference.evaluate import bind
from ..reference.interpreter import Interpreter
from ..reference.tolerance import Expected
from ..scheduling.schedule import Schedule
from ..scheduling.variants import Recipe, Variant
from . import checking
from .jobs import Job


def stage_seconds(job: Job, steps: str) -> list[dict[str, float]]:
    """At each sample."""
    signature, found = job.signature(), []
    recipe = Recipe(job.name, signature, [Variant(Schedule.from_json(signature.outputs, steps))])
    for sample in job.samples:
        given = checking.arguments(signature, sample, True)
        stages = profile(recipe, job.place(), given, None, sample.sizes).stages
        found.append({stage.name: stage.seconds for stage in stages})
    return found


def values(job: Job, sample: int, wanted: Sequence[str | int]) -> list[Array]:
    """Of tensors, by their names in a schedule, and of inputs, by their positions."""
    signature, sizes = job.signature(), job.samples[sample].sizes
    given = checking.arguments(signature, job.samples[sample], True)
    found: dict[str | int, Array] = dict(enumerate(given))
    if names := [x for x in wanted if isinstance(x, str)]:
        fields = Schedule(signature.outputs)._fields
        tensors = [x for name in names if isinstance(x := fields[name].tensor, Tensor)]
        used = {x.name: sizes[x.name] for x in Signature(tensors, signature.inputs).sizes}
        results = build(tensors, signature.inputs, job.place())(*given, **used)
        found |= zip(names, results if len(names) > 1 else [results], strict=True)
    return [np.array(found[each], order="C") for each in wanted]


def no_reference(job: Job) -> list[checking.Answers]:
    """With these, a check sees only that the outputs are written, and the inputs are not."""
    signature, found = job.signature(), []
    nothing = Expected(np.zeros(0, int), np.zeros(0), np.zeros(0))
    for sample in job.samples:
        given = bind(signature, checking.arguments(signature, sample, True), sample.sizes)
        shapes = [Interpreter(*given).shape(tensor._op) for tensor in signature.outputs]
        found.append(checking.Answers(True, shapes, [nothing] * len(shapes)))
    return found
