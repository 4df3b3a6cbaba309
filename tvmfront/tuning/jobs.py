"""What the tuner tells its workers, and what they answer."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import NamedTuple

from ..ast.signature import Signature
from ..base.arrays import Array
from ..base.target import Target
from ..compiling.kernels import Built
from ..runtime import devices
from .processes import Failure


class Sample(NamedTuple):
    sizes: dict[str, int]
    # The user's arguments, or None for random ones.
    examples: Sequence[Array] | None


class Job(NamedTuple):
    name: str
    program: bytes
    samples: Sequence[Sample]
    target: Target
    # Where it runs; None for any device that can run code for the target.
    device: str | None
    timeout: float
    memory_bytes: int
    # If it has a limit, the job goes on without a reference that takes longer, or fails.
    reference_seconds: float | None = None

    def signature(self) -> Signature:
        outputs, inputs = pickle.loads(self.program)
        return Signature(outputs, inputs)

    def place(self) -> devices.Device:
        return devices.device(self.device) if self.device else devices.able_to_run(self.target, [])


class Candidate(NamedTuple):
    id: str
    steps: str
    # The samples at which it has won before. There it need only be no slower than its rival.
    defends: frozenset[int] = frozenset()
    library: Built | None = None


class Timing(NamedTuple):
    status: str
    seconds: float
    # The rival's time over its own.
    ratio: float


class Outcome(NamedTuple):
    """For each sample, what became of a candidate, and the id of the rival that it met there."""

    candidate: Candidate
    results: Sequence[Timing | Failure]
    rivals: Sequence[str | None]


def packed(signature: Signature) -> bytes:
    return pickle.dumps((signature.outputs, signature.inputs))
