"""Records as one HTML page that needs no script and no other file."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

from ..base.units import duration
from ..directives import steps
from . import keys, plot, winners
from .trials import FAILED, Trial, moment

_START = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>tvmfront tuning report</title>
<style>
:root { color-scheme: light dark; --faint: #8882; --lead: #2f7ed8; --bad: #d9480f }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 50rem; margin: 2rem auto; padding: 0 1rem }
h2, td, p { overflow-wrap: anywhere }
section { border-top: 1px solid #8886; margin-top: 2rem }
pre { background: var(--faint); padding: 1rem; overflow-x: auto; font-size: 14px }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3rem .8rem .3rem 0; font-size: 14px }
td { border-top: 1px solid #8886 }
td:nth-child(-n + 2) { white-space: nowrap }
figure { margin: 0 }
figcaption, .about { opacity: .75; font-size: 14px }
svg text { fill: currentColor; font-size: 13px }
path { fill: none }
.grid { stroke: var(--faint) }
.automatic { stroke: #888; stroke-dasharray: 5 4 }
.leader { stroke: var(--lead); stroke-width: 2 }
circle { fill: #8889 }
circle.best { fill: var(--lead) }
circle.failure { fill: var(--bad) }
</style>
<h1>Tuning report</h1>
"""


def page(trials: Sequence[Trial]) -> str:
    groups: dict[str, list[Trial]] = {}
    for trial in sorted(dict(zip(map(repr, trials), trials, strict=True)).values(), key=moment):
        key = json.dumps([trial.program, trial.sizes, trial.device], sort_keys=True)
        groups.setdefault(key, []).append(trial)
    body = [line for group in groups.values() for line in _section(group)]
    return _START + "\n".join(body or ["<p>The records have no trials yet.</p>"]) + "\n</html>\n"


def _section(trials: Sequence[Trial]) -> Iterator[str]:
    last, best = trials[-1], next(iter(winners.unbeaten(trials)), None)
    counts = Counter({trial.id: trial.status for trial in trials}.values())
    failed = sum(counts[status] for status in FAILED)
    yield f"<section><h2>{escape(last.name)} at {escape(keys.sizes_text(last.sizes))}</h2>"
    about = f"{keys.device_text(last.device)}. {counts.total()} schedules tried, {failed} failed."
    yield f'<p class="about">{escape(about)}</p>'
    if best is not None:
        yield (
            f"<p>The best took <strong>{duration(best.seconds or 0)}</strong>, and is <strong>"
            f"{best.speedup:.2f}</strong> times as fast as the automatic schedule.</p>"
        )
    yield (
        f"<figure>{plot.convergence(trials)}<figcaption>The solid line is the best so far, and the "
        "dashed one the automatic schedule. Failures are at zero.</figcaption></figure>"
    )
    if best is not None:
        source = steps.to_python(steps.from_json(best.schedule or ""))
        yield f'<h3>Best schedule</h3><p class="about">{escape(_knobs(best.knobs))}</p>'
        yield f"<pre><code>{escape(source)}</code></pre>"
    yield "<h3>Failures</h3>"
    rows = [
        "".join(f"<td>{escape(str(x))}</td>" for x in (n, t.status, _knobs(t.knobs), t.error or ""))
        for n, t in enumerate(trials, 1)
        if t.status in FAILED
    ]
    head = "<tr><th>Trial</th><th>Outcome</th><th>Knobs</th><th>Why</th></tr>"
    yield f"<table>{head}<tr>{'</tr><tr>'.join(rows)}</tr></table>" if rows else "<p>None.</p>"
    yield "</section>"


def _knobs(knobs: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in knobs.items())
