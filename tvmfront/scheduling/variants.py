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
        self._schedule = schedule
        self.micro_kernels = tuple(schedule._micro_kernels.values())

    @property
    def schedule(self) -> Schedule:
        """The user may have gone on changing the original, but only it knows its source lines."""
        if self._schedule.to_json() != self.steps:
            self._schedule = Schedule.from_json(
                self._schedule.outputs, self.steps, self.micro_kernels
            )
        return self._schedule


class Recipe(NamedTuple):
    name: str
    signature: Signature
    variants: Sequence[Variant]
    # For `kernel.profile`: "root" or "nested", to note when those stages run.
    profiled: str = ""
