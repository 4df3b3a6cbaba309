"""`tvmfront report`."""

from __future__ import annotations

import argparse
import os

from ..base.errors import TuningError
from ..base.files import write_atomically
from ..records import files, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("records", nargs="+", metavar="RECORDS")
    parser.add_argument("-o", "--output", help="default: the first file's name, with .html")


def run(options: argparse.Namespace) -> int:
    trials = [trial for path in options.records for trial in files.read(path)]
    output = options.output or f"{os.path.splitext(options.records[0])[0]}.html"
    if os.path.exists(output) and any(os.path.samefile(output, x) for x in options.records):
        raise TuningError(f"the report would replace the records {output}; choose another with -o")
    try:
        text = report.page(trials).encode(errors="backslashreplace")
        write_atomically(os.path.realpath(output), text)
    except OSError as error:
        raise TuningError(f"cannot write {output}: {error.strerror}") from None
    print(output)
    return 0
