"""Finds the machine code of each distinct group: in memory, on disk, or by compiling it."""

from __future__ import annotations

import contextlib
import gc
import math
import pickle
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._native import thread_count
from ..analysis.term import walk
from ..base.notebook import has_audience
from ..base.units import duration
from ..directives.loops import Split
from ..lower.lowering import group_code
from ..lower.pieces import Piece
from ..runtime import cache
from .accounts import Account
from .forking import Result, in_forks
from .objects import Object, load_tvm, to_object

# In the units of `_weight`. Less work than this is done before other processes have got going.
_WORTH_A_FORK = 150
_QUIET_SECONDS = 2


class GroupJob(NamedTuple):
    piece: Piece
    profiled: str
    freestanding: bool

    @property
    def key(self) -> str:
        return cache.key("group", self.piece.key, self.profiled, str(self.freestanding))

    @property
    def prefix(self) -> str:
        return f"tvf_group_{self.key[:24]}"


def objects_for(
    jobs: Iterable[GroupJob], name: str, account: Account, alone: bool = False
) -> dict[str, Object]:
    """By the jobs' keys. With `alone`, it starts no other process."""
    found: dict[str, Object] = {}
    distinct = {job.key: job for job in reversed(list(jobs))}
    for key in distinct:
        if (entry := cache.fetch(key, in_memory=True)) is not None:
            found[key] = pickle.loads(entry)
    missing = sorted((x for key, x in distinct.items() if key not in found), key=_weight)[::-1]
    if missing:
        with account.timing("importing TVM"):
            load_tvm()
        is_small = sum(map(_weight, missing[1:])) < _WORTH_A_FORK
        results = in_forks(_compile, missing, 1 if alone or is_small else thread_count())
        with account.timing("compiling groups"), contextlib.closing(results):
            for job, (made, lowering, coding) in _with_progress(results, name, len(missing)):
                found[job.key] = made
                cache.store(job.key, pickle.dumps(made), in_memory=True)
                origin = f"lowered in {duration(lowering)}, compiled in {duration(coding)}"
                account.origins[job.piece.key] = origin
    return found


def _compile(job: GroupJob) -> tuple[Object, float, float]:
    start = time.perf_counter()
    code = group_code(*job)
    middle = time.perf_counter()
    made = to_object(code, job.piece.target, job.prefix)
    end = time.perf_counter()
    del code
    gc.collect(0)  # The collector is off during a build.
    return made, middle - start, end - middle


def _weight(job: GroupJob) -> int:
    """Roughly how long it takes to compile: its terms, as often as unrolling repeats them."""
    total = 0
    for stage in job.piece.stages:
        splits = (x for x in stage.relations if isinstance(x, Split))
        copies = math.prod(x.factor for x in splits if stage.kinds.get(x.inner) == "unroll")
        total += copies * (len(walk(job.piece.schedule.live[stage].body())) + 4 * len(stage.order))
    return total


def _with_progress(results: Iterator[Result], name: str, count: int) -> Iterable[Result]:
    if count < 2 or not has_audience():
        return results
    from tqdm import tqdm

    return tqdm(results, f"building {name}", count, False, unit="group", delay=_QUIET_SECONDS)
