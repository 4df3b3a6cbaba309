"""The `tvmfront` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from . import doctor


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tvmfront")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    summary = "print each back end's state, and how to install what is missing"
    commands.add_parser("doctor", help=summary, description=summary).set_defaults(run=doctor.run)
    options = parser.parse_args(arguments)
    return int(options.run(options))
