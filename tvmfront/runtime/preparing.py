"""Runs the stages that depend only on constants, once, and keeps their results as constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..base import arrays
from ..base.arrays import Array
from ..base.snapshots import Shelf, Snapshot
from ..base.target import Target
from .kernel import Kernel, Loadable

# With fewer bytes than this, weights that have been packed simply stay in memory as well.
_WORTH_SETTING_ASIDE = 64 << 20


class Task(NamedTuple):
    """A call of a function whose frame is `words`, then the addresses of `arrays`."""

    function: int
    words: Sequence[int]
    # Arrays are numbered: first the program's constants, then the tasks' results.
    arrays: Sequence[int]
    # The bytes of each of the first arrays, which are its results.
    sizes: Sequence[int]


class Preparation(NamedTuple):
    library: Loadable | None
    tasks: Sequence[Task]
    # The arrays that the kernel takes as its constants.
    kept: Sequence[int]

    def constants(self, given: Sequence[Snapshot]) -> list[Array]:
        made: dict[int, Array] = {}

        def array(number: int) -> Array:
            return given[number].array() if number < len(given) else made[number]

        last_use = {n: task for task in self.tasks for n in task.arrays}
        for number in self.kept:
            last_use.pop(number, None)
        spare = sum(given[n].nbytes for n in last_use if n < len(given))
        shelf = Shelf() if spare >= _WORTH_SETTING_ASIDE else None
        code = Kernel(self.library, "", Target.host()) if self.library else None
        for task in self.tasks:
            for number, size in zip(task.arrays, task.sizes, strict=False):
                # Zeros, so that a layout's padding is the same in every export.
                made[number] = arrays.aligned((size,), "uint8")
            used = list(map(array, task.arrays))
            assert code is not None
            code._run(task.function, np.array([*task.words, *(x.ctypes.data for x in used)]))
            for number in (n for n in task.arrays if last_use.get(n) is task):
                if made.pop(number, None) is None and shelf and number < len(given):
                    given[number].set_aside(shelf)
        return list(map(array, self.kept))
