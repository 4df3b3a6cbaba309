"""The progress bar."""

from __future__ import annotations

import time
from collections.abc import Sequence

from tqdm import tqdm

from ..base.notebook import has_audience
from ..base.units import duration
from ..records.trials import FAILED, Trial


class Progress:
    def __init__(self, name: str, shown: bool | None, seconds: float, trials: float) -> None:
        """With None, it is shown on a terminal and in a notebook."""
        shown = has_audience() if shown is None else shown
        self._start, self._seconds, self._trials = time.monotonic(), seconds, trials
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
        self._bar = tqdm(desc=f"tuning {name}", total=1, bar_format=layout, disable=not shown)

    def show(self, trials: Sequence[Trial], leaders: Sequence[Trial | None]) -> None:
        count = len({(x.program, x.id) for x in trials})
        failed = len({(x.program, x.id) for x in trials if x.status in FAILED})
        best = [f"{duration(x.seconds)} ({x.speedup:.2f}x)" for x in leaders if x and x.seconds]
        parts = [f"{count} trials", *[f"{failed} failed"] * bool(failed)]
        parts += [f"best {', '.join(best)}"] * bool(best)
        done = max((time.monotonic() - self._start) / self._seconds, count / self._trials)
        self._bar.n = min(done, 1)
        self._bar.set_postfix_str(", ".join(parts))

    def close(self, finished: bool) -> None:
        self._bar.n = 1 if finished else self._bar.n
        self._bar.close()
