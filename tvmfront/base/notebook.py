"""The HTML that notebooks show for schedules and kernels. It takes its colours from their theme."""

from __future__ import annotations

import html
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .errors import Error

_PREFORMATTED = "margin: 0.3em 0 0.3em 1.2em; max-height: 32em; overflow: auto; white-space: pre"


class Section(NamedTuple):
    title: str
    text: Callable[[], str]
    is_open: bool = True


def as_html(heading: str, sections: Iterable[Section]) -> str:
    return f"<div><code>{html.escape(heading)}</code>{''.join(map(_folded, sections))}</div>"


def _folded(section: Section) -> str:
    try:
        text = section.text()
    except Error as error:  # A schedule that is half written should still display.
        text = f"{type(error).__name__}: {error}"
    return (
        f"<details{' open' * section.is_open}><summary>{html.escape(section.title)}</summary>"
        f'<pre style="{_PREFORMATTED}">{html.escape(text)}</pre></details>'
    )


def has_audience() -> bool:
    """Whether a progress bar would be seen, on a terminal or in a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
