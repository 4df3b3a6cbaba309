"""Finds what `FILE.py:NAME` or `MODEL.onnx` names."""

from __future__ import annotations

import argparse
import ast
import inspect
import os
import re
import runpy
import sys
from collections.abc import Sequence
from typing import Any

from ..base.errors import DefinitionError, describe, listing
from ..frameworks.onnx import from_onnx


def add_arguments(parser: argparse.ArgumentParser, in_a_file: str) -> None:
    parser.add_argument("program", metavar="FILE.py:NAME|MODEL.onnx", help=in_a_file)
    parser.add_argument(
        "--fix",
        type=_assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a dynamic dimension or an input of an ONNX model, such as batch=1; may be repeated",
    )


def _assignment(text: str) -> tuple[str, Any]:
    name, _, value = text.rpartition("=")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}") from None


def sizes_in(text: str) -> dict[str, int]:
    """Those of one `--sizes`."""
    found = {}
    for item in text.split(","):
        name, _, value = (part.strip() for part in item.rpartition("="))
        if not name or not re.fullmatch(r"\d(_?\d){0,17}", value):
            raise DefinitionError(
                f"--sizes takes NAME=VALUE, such as N=1000 or M=8,N=512, not {describe(text)}"
            )
        found[name] = int(value)
    return found


def file_of(reference: str) -> str:
    return reference if reference.endswith(".onnx") else reference.rpartition(":")[0]


def named(reference: str, fixed: Sequence[tuple[str, Any]] = ()) -> tuple[str, Any]:
    """The name and its value. A plain function of no arguments stands for what it returns."""
    if reference.endswith(".onnx"):
        model = from_onnx(reference, fixed=dict(fixed))
        return model.name, (model.outputs, model.inputs)
    if fixed:
        raise DefinitionError("--fix is for an ONNX model")
    path, _, name = reference.rpartition(":")
    if not path or not name:
        raise DefinitionError(f"expected FILE.py:NAME or MODEL.onnx, not {describe(reference)}")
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
