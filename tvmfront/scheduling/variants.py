"""What a kernel is compiled from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..ast.signature import Signature
from ..ast.tensor import Tensor
from .schedule import Schedule


class Variant:
    """A schedule as it is now, and the sizes that it suits. A kernel's only one needs no sizes."""

    def __init__(self, schedule: Schedule, samples: Sequence[tuple[int, ...]] = ()) -> None:
        self.steps, self.samples = schedule.to_json(), tuple(samples)
        self.micro_kernels = tuple(schedule._micro_kernels.values())
        self._outputs, self._count = schedule.outputs, len(schedule._steps)
        self._schedule: Schedule | None = schedule

    @staticmethod
    def saved(outputs: Sequence[Tensor], steps: str, samples: Iterable[Sequence[int]]) -> Variant:
        """It is replayed only if it has to be compiled."""
        made = Variant.__new__(Variant)
        made.steps, made.samples, made.micro_kernels = steps, tuple(map(tuple, samples)), ()
        made._outputs, made._schedule = tuple(outputs), None
        return made

    @property
    def schedule(self) -> Schedule:
        """The user may have gone on changing the original, but only it knows its source lines."""
        if self._schedule is None or len(self._schedule._steps) != self._count:
            self._schedule = Schedule.from_json(self._outputs, self.steps, self.micro_kernels)
            self._count = len(self._schedule._steps)
        return self._schedule


class Recipe(NamedTuple):
    name: str
    signature: Signature
    # Empty for the automatic schedule.
    variants: Sequence[Variant]
    # For `kernel.profile`: "root" or "nested", to note when those stages run.
    profiled: str = ""
    # Typical ones, for the automatic schedule.
    sizes: Mapping[str, int] = {}
