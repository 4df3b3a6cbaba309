"""The API reference: each name's docstring, and an example from a .txt file in this folder.

Such a file is a page. It has a title, and then sections: a line of names after a #, and a doctest
that uses them all.
"""

import doctest
import importlib
import inspect
import re
import textwrap
from pathlib import Path

MODULES = {
    "tv": "tvmfront",
    "tv.schedules": "tvmfront.schedules",
    "tile": "tvmfront.tile",
    "threads": "tvmfront.threads",
    "ir": "tvmfront.lower.ir",
}
PREAMBLE = """\
import numpy as np
import tvmfront as tv
from tvmfront import threads, tile
from tvmfront.lower import ir

np.set_printoptions(precision=4, suppress=True)
"""
OPTIONS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
PAGES = sorted(Path(__file__).parent.glob("*.txt"))


def sections(text: str) -> list[tuple[list[str], str]]:
    """Each one's names and example."""
    parts = (each.partition("\n") for each in re.split(r"^# ", text, flags=re.MULTILINE)[1:])
    return [(names.split(), example.strip()) for names, _, example in parts]


def as_rst(text: str) -> str:
    title = text.partition("\n")[0]
    blocks = [f"{title}\n{'=' * len(title)}", "The examples follow these lines.", _code(PREAMBLE)]
    for names, example in sections(text):
        blocks += [*map(_entry, names), _code(example, "pycon")]
    return "\n\n".join(blocks)


def _code(text: str, language: str = "python") -> str:
    return f".. code-block:: {language}\n\n{textwrap.indent(text, '   ')}"


def _entry(name: str) -> str:
    owner, _, last = name.rpartition(".")
    item = getattr(importlib.import_module(MODULES[owner]), last)
    path = f"{MODULES[owner]}.{last}"
    if inspect.isclass(item):
        return f".. autoclass:: {path}\n   :members:\n   :undoc-members:"
    if inspect.isfunction(item):
        return f".. autofunction:: {path}"
    # An instance is described by its own class, if that is ours.
    is_ours = type(item).__module__.startswith("tvmfront")
    return f".. py:data:: {path}\n\n   {inspect.getdoc(item) if is_ours else 'A type.'}"
