"""`tvmfront inspect`: says what a library holds, without running any of it."""

from __future__ import annotations

import argparse

from ..base.target import FAULTY_DRIVERS
from ..runtime import metadata

_FORMS = {
    "shared": "a shared library",
    "static": "a static library",
    "freestanding": "a freestanding library",
    "wasm": "a WebAssembly module",
}


def add_to(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "print an exported library's kernels, signatures and targets, without running it"
    parser = commands.add_parser("inspect", help=summary, description=summary)
    parser.add_argument("library", metavar="PATH")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    _, facts = metadata.read(options.library)
    print(f"{options.library}: {_FORMS[facts['form']]} for {facts['machine']}")
    for kernel in facts["kernels"]:
        print(f"{kernel['name']}{kernel['signature']}\n  {kernel['prototype']};")
        for build in kernel["builds"]:
            needs = dict(build["needs"])
            parts = [x for x in needs.pop("features") if x not in FAULTY_DRIVERS]
            parts += [
                f"{name}={needs[name]}" for name in ("max_threads", "shared_bytes") if name in needs
            ]
            print(f"  target {build['target']}" + f", which needs {' '.join(parts)}" * bool(parts))
    return 0
