"""The convergence plot of a report, as SVG."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence

from ..base.units import duration
from . import winners
from .trials import Trial

_WIDTH, _HEIGHT = 760, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 744, 16, 256


def convergence(trials: Sequence[Trial]) -> str:
    """Speed is shown beside the automatic schedule's, since a noisy machine's times drift."""
    top = max(1.0, *(trial.speedup or 0 for trial in trials)) * 1.08

    def x(number: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * number / (len(trials) + 1):.1f}"

    def y(speedup: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * speedup / top:.1f}"

    parts = []
    for tick in _ticks(top):
        parts.append(f'<path class="grid" d="M{_LEFT} {y(tick)}H{_RIGHT}"/>')
        parts.append(
            f'<text x="{_LEFT - 8}" y="{y(tick)}" dy=".3em" text-anchor="end">{tick:g}x</text>'
        )
    for tick in _ticks(len(trials)):
        if tick and tick.is_integer():
            parts.append(
                f'<text x="{x(tick)}" y="{_BOTTOM + 20}" text-anchor="middle">{tick:g}</text>'
            )
    parts.append(f'<text x="{_WIDTH // 2}" y="{_HEIGHT - 4}" text-anchor="middle">trial</text>')
    parts.append(f'<path class="automatic" d="M{_LEFT} {y(1)}H{_RIGHT}"/>')

    line, leaders = f"M{x(1)} {y(1)}", []
    for number, trial in enumerate(trials, 1):
        if trial.status == "best":
            leaders.append(trial)
            line += f"H{x(number)}V{y(winners.unbeaten(leaders)[0].speedup or 0)}"
        outcome = f"{duration(trial.seconds)}, {trial.speedup}x" if trial.seconds else trial.error
        title = html.escape(f"Trial {number}, {trial.status}: {outcome}")
        kind = "failure" if trial.speedup is None else trial.status
        parts.append(
            f'<circle class="{kind}" cx="{x(number)}" cy="{y(trial.speedup or 0)}" r="4">'
            f"<title>{title}</title></circle>"
        )
    parts.append(f'<path class="leader" d="{line}H{_RIGHT}"/>')
    label = "Speed of each trial and of the best so far, relative to the automatic schedule"
    start = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">'
    return f"{start}{''.join(parts)}</svg>"


def _ticks(top: float) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(top / 4))
    step = next(unit * n for n in (1, 2, 5, 10) if top / (unit * n) <= 8)
    return [round(n * step, 9) for n in range(int(top / step) + 1)]
