"""Finds what `FILE.py:NAME` names."""

from __future__ import annotations

import inspect
import os
import runpy
import sys
from typing import Any

from ..base.errors import DefinitionError, describe, listing


def named(reference: str) -> tuple[str, Any]:
    """The name and its value. A plain function of no arguments stands for what it returns."""
    path, _, name = reference.rpartition(":")
    if not path or not name:
        raise DefinitionError(f"expected FILE.py:NAME, not {describe(reference)}")
    if not os.path.isfile(path):
        raise DefinitionError(f"there is no file {path}")
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    names = runpy.run_path(path, run_name="tvmfront_program")
    if name not in names:
        public = (each for each in names if not each.startswith("_"))
        raise DefinitionError(f"{path} does not define {name}; it has {listing(public)}")
    value = names[name]
    is_factory = inspect.isfunction(value) and not inspect.signature(value).parameters
    return name, value() if is_factory else value
