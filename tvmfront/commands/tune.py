"""`tvmfront tune`."""

from __future__ import annotations

import argparse
import contextlib
import os
from typing import Any

from ..base.errors import TuningError, describe
from ..tuning.tuner import tune
from . import programs

_INTERRUPTED = 130


def add_arguments(parser: argparse.ArgumentParser) -> None:
    programs.add_arguments(
        parser,
        "(what, inputs) as tv.tune takes them, and optionally a dict of its other arguments",
    )
    parser.add_argument("--sizes", action="append", metavar="M=512,N=512", help="may be repeated")
    parser.add_argument("--target", help="cpu, the default; cuda, opencl or vulkan")
    parser.add_argument("--seconds", type=float, help="default: 30, unless --trials is given")
    parser.add_argument("--trials", type=int)
    parser.add_argument("--records", metavar="PATH", help="default: FILE.jsonl")
    parser.add_argument("--timeout", type=float, help="seconds for each step of a trial")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on")


def run(options: argparse.Namespace) -> int:
    options.sizes = options.sizes and list(map(programs.sizes_in, options.sizes))
    name, value = programs.named(options.program, options.fix)
    parts = list(value) if isinstance(value, tuple | list) else []
    settings = dict(parts.pop()) if parts and isinstance(parts[-1], dict) else {}
    if len(parts) != 2:
        raise TuningError(f"{name} must be a pair such as (C, [A, B]), not {describe(value)}")
    known = ("sizes", "target", "seconds", "trials", "records", "timeout")
    if unknown := set(settings) - {*known, "executor", *(tune.__kwdefaults__ or ())}:
        raise TuningError(f"{name} sets {unknown.pop()}, which tv.tune does not take")
    settings |= {key: x for key in known if (x := getattr(options, key)) is not None}
    source = os.path.splitext(programs.file_of(options.program))[0]
    settings.setdefault("records", getattr(parts[0], "_records", None) or f"{source}.jsonl")
    address = options.scheduler
    with contextlib.nullcontext() if address is None else _client(address) as client:
        result = tune(*parts, **settings | ({"executor": client} if client else {}))
    print(f"{result}\nThe records are in {settings['records']}")
    return _INTERRUPTED * result.interrupted


def _client(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address)
    except ImportError:
        raise TuningError("--scheduler needs Dask; pip install distributed") from None
    except (OSError, ValueError) as error:
        raise TuningError(f"cannot reach the Dask scheduler: {error}") from None
