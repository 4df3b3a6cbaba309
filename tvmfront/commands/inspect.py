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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", metavar="PATH")


def run(options: argparse.Namespace) -> int:
    _, facts = metadata.read(options.library)
    print(f"{options.library}: {_FORMS[facts['form']]} for {facts['machine']}")
    for kernel in facts["kernels"]:
        print(f"{kernel['name']}{kernel['signature']}\n  {kernel['prototype']};")
        for build in kernel["builds"]:
            needs = dict(build["needs"])
            parts = [x for x in needs.pop("features") if x not in FAULTY_DRIVERS]
            parts += [f"{x}={needs[x]}" for x in ("max_threads", "shared_bytes") if x in needs]
            print(f"  target {build['target']}" + f", which needs {' '.join(parts)}" * bool(parts))
    return 0
