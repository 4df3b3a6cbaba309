"""What a kernel is compiled from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..ast.signature import Signature
from .schedule import Schedule


class Variant:
    """A schedule as it is now, and the sizes that it suits. A kernel's only one needs no sizes."""

    def __init__(self, schedule: Schedule, samples: Sequence[tuple[int, ...]] = ()) -> None:
        self.steps, self.samples = schedule.to_json(), tuple(samples)
        self._schedule, self._count = schedule, len(schedule._steps)
        self.micro_kernels = tuple(schedule._micro_kernels.values())

    @property
    def schedule(self) -> Schedule:
        """The user may have gone on changing the original, but only it knows its source lines."""
        if len(self._schedule._steps) != self._count:
            self._schedule = Schedule.from_json(
                self._schedule.outputs, self.steps, self.micro_kernels
            )
        return self._schedule


class Recipe(NamedTuple):
    name: str
    signature: Signature
    # Empty for the automatic schedule.
    variants: Sequence[Variant]
    # For `kernel.profile`: "root" or "nested", to note when those stages run.
    profiled: str = ""
