"""`tvmfront export`: `tv.export` on what a file defines."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

from ..base.errors import BuildError
from ..building.builder import build
from ..exporting.library import export
from ..exporting.names import identifier
from ..exporting.requests import is_pair
from . import programs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    programs.add_arguments(
        parser,
        "a kernel, a (schedule or outputs, inputs) pair, a list or dict of those, or a "
        "function of no arguments that returns one",
    )
    parser.add_argument(
        "-o", "--output", metavar="PATH", help="ends in .so, .a or .wasm (default: libNAME.so)"
    )
    parser.add_argument(
        "--target",
        action="append",
        help="such as x86-64, aarch64, wasm32, cortex-m4f, sm_80, opencl-1.2 or vulkan-1.2; repeat "
        "it to choose at run time (default: each kernel's own, or this CPU)",
    )
    parser.add_argument(
        "--freestanding", action="store_true", help="no heap or threads; needs fixed shapes"
    )
    parser.add_argument("--compiler", metavar="COMMAND", help="the C compiler for the target")
    parser.add_argument(
        "--records", metavar="PATH", help="tuned schedules for this CPU, for a model or a lone pair"
    )


def run(options: argparse.Namespace) -> int:
    name, what = kernels_named(options.program, options.fix)
    if options.records is not None:
        if not (isinstance(what, dict) and is_pair(what.get(name)) and len(what) == 1):
            raise BuildError("--records is for a model or a lone pair; give kernels their own")
        outputs, inputs = what[name]
        what = build(outputs, inputs, name=name, records=options.records)
    path = options.output or _usual_path(identifier(name, "library"), options)
    settings = {"freestanding": options.freestanding, "compiler": options.compiler}
    header = export(what, path, options.target, **settings)
    print(f"wrote {path} and {header}")
    return 0


def kernels_named(reference: str, fixed: Sequence[tuple[str, Any]] = ()) -> tuple[str, Any]:
    """A lone pair has no name but the one that the file gives it."""
    name, what = programs.named(reference, fixed)
    return name, {name: what} if is_pair(what) else what


def _usual_path(name: str, options: argparse.Namespace) -> str:
    target = (options.target or [""])[0]
    if target == "wasm32":
        return f"{name}.wasm"
    return f"lib{name}.{'a' if options.freestanding or target.startswith('cortex-m') else 'so'}"
