"""Runs in a worker: turns saved schedules into libraries."""

from __future__ import annotations

import contextlib

from ..ast.signature import Signature
from ..compiling.accounts import Account
from ..compiling.kernels import Built
from ..runtime import devices
from ..scheduling.schedule import Schedule
from ..scheduling.variants import Recipe, Variant
from .jobs import Job
from .processes import limit_memory

_job: tuple[Job, Signature]


def set_up(job: Job) -> None:
    from ..compiling.objects import load_tvm

    global _job
    _job = job, job.signature()
    with contextlib.suppress(ImportError):  # The first build reports it.
        load_tvm()
    limit_memory(job.memory_bytes)


def library(steps: str) -> Built:
    from ..compiling.compiler import compile_library

    job, signature = _job
    recipe = Recipe(job.name, signature, [Variant(Schedule.from_json(signature.outputs, steps))])
    binaries = (job.device or "cpu").partition(":")[0] in devices.BUILT_IN
    return compile_library(recipe, job.target, binaries, Account(), alone=True)
