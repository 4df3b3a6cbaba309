"""The `tvmfront` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from ..base.errors import Error
from . import doctor, export, inspect, pack, report, tune


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tvmfront")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in doctor, tune, report, export, inspect, pack:
        module.add_to(commands)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except Error as error:
        print(f"tvmfront: {error}", file=sys.stderr)
        return 1
