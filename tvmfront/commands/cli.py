"""The `tvmfront` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from ..base.errors import Error
from . import doctor, export, inspect, pack, report, tune

_COMMANDS = {
    doctor: "print each back end's state, and how to install what is missing",
    tune: "search for a program's fastest schedule, and record it",
    report: "write tuning records as one HTML page",
    export: "write a library and a C header that need neither Python nor TVM",
    inspect: "print an exported library's kernels, signatures and targets, without running it",
    pack: "pack GPU kernels with a checker and timer, into one file that needs only NumPy",
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tvmfront")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module, summary in _COMMANDS.items():
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=module.run)
        if hasattr(module, "add_arguments"):
            module.add_arguments(command)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except Error as error:
        print(f"tvmfront: {error}", file=sys.stderr)
        return 1
