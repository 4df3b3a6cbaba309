"""Runs in a worker: checks candidates on buffers of its own, and times them against a rival."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..base import arrays
from ..base.arrays import Array
from ..compiling.kernels import CompiledKernel
from ..runtime.kernel import Kernel
from ..scheduling.variants import Recipe
from . import checking, racing
from .checking import Answers
from .jobs import Candidate, Job, Timing
from .processes import Failure, limit_memory

# Two runs, since any one value could be a right answer. The first is NaN in every float type.
_POISONS = (0xFF, 0x5A)
_KEPT_KERNELS = 16


class _Bench:
    """One sample's buffers."""

    def __init__(self, job: Job, sample: int, wanted: Answers) -> None:
        self._signature, self._device, self._wanted = job.signature(), job.place(), wanted
        self._sizes = job.samples[sample].sizes
        self._originals = checking.arguments(self._signature, job.samples[sample], wanted.signed)
        self._inputs = [self._placed(x.copy()) if x.ndim else x for x in self._originals]
        self._results = [
            arrays.allocate(shape, tensor.name, tensor.dtype)
            for tensor, shape in zip(self._signature.outputs, wanted.shapes, strict=True)
        ]
        self._outputs = tuple(map(self._placed, self._results))

    def _placed(self, array: Array) -> Any:
        return array if self._device.kind == "cpu" else self._device.array(array)

    def timer(self, kernel: Kernel) -> Callable[[int], float]:
        """It gives the seconds that each of so many calls takes."""
        inputs, outputs, device = self._inputs, self._outputs, self._device
        sizes = self._sizes

        def timed(calls: int) -> float:
            start = time.perf_counter()
            for _ in range(calls):
                kernel(*inputs, out=outputs, **sizes)
            if device.kind != "cpu":
                device.synchronize()
            return (time.perf_counter() - start) / calls

        return timed

    def check(self, kernel: Kernel) -> Failure | float:
        """The quicker of two checked runs."""
        times, unwritten = [], [np.array(True)] * len(self._results)
        for poison in _POISONS:
            self._fill(poison)
            times.append(self.timer(kernel)(1))
            results = list(map(np.asarray, self._outputs))
            if wrong := checking.problem(self._signature, self._wanted, results):
                return Failure("wrong", wrong)
            bits = [x.reshape(-1).view(f"u{x.itemsize}") for x in results]
            unwritten = [
                before & (x == int.from_bytes([poison] * x.itemsize))
                for before, x in zip(unwritten, bits, strict=True)
            ]
        for tensor, result, mask in zip(self._signature.outputs, results, unwritten, strict=True):
            if mask.any():
                where = checking.element(tensor, result, int(mask.argmax()))
                return Failure("wrong", f"{where} was never written")
        for item, now, was in zip(
            self._signature.inputs, self._inputs, self._originals, strict=True
        ):
            if np.asarray(now).tobytes() != was.tobytes():
                return Failure("wrong", f"it wrote to its input {item.name}")
        return min(times)

    def _fill(self, poison: int) -> None:
        for result, output in zip(self._results, self._outputs, strict=True):
            result.reshape(-1).view(np.uint8)[:] = poison
            if output is not result:
                output.copy_from(result).wait()


class _State:
    def __init__(self, job: Job, wanted: Sequence[Answers]) -> None:
        self.job = job
        self.benches = [_Bench(job, n, each) for n, each in enumerate(wanted)]
        self._recipe = Recipe(job.name, job.signature(), ())
        self._kernels: dict[str, Kernel] = {}

    def kernel(self, candidate: Candidate) -> Kernel:
        assert candidate.library is not None
        kernel = self._kernels.pop(candidate.id, None) or CompiledKernel(
            self._recipe, self.job.place(), candidate.library
        )
        self._kernels[candidate.id] = kernel
        if len(self._kernels) > _KEPT_KERNELS:
            del self._kernels[next(iter(self._kernels))]
        return kernel


_state: _State


def reference(job: Job) -> list[Answers]:
    sys.setrecursionlimit(100_000)  # A few frames for each stage of a pipeline.
    return [checking.answers(job.signature(), sample) for sample in job.samples]


def set_up(job: Job, wanted: Sequence[Answers]) -> None:
    global _state
    _state = _State(job, wanted)
    limit_memory(job.memory_bytes)


def check(candidate: Candidate, sample: int) -> Failure | float:
    return _state.benches[sample].check(_state.kernel(candidate))


def race(candidate: Candidate, rival: Candidate | None, sample: int, guess: float) -> Timing:
    ours = _state.benches[sample].timer(_state.kernel(candidate))
    if rival is None:
        return racing.alone(ours, guess)
    theirs = _state.benches[sample].timer(_state.kernel(rival))
    return racing.against(ours, theirs, guess, sample in candidate.defends)
