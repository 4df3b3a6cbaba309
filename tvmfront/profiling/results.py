"""`tv.Profile`: a table of stages, and a trace."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Sequence
from typing import NamedTuple

from ..base.errors import Error
from ..base.files import write_atomically
from ..base.units import amount, duration


@dataclasses.dataclass(frozen=True)
class StageProfile:
    name: str
    seconds: float
    # By its definition; None where data decides them.
    flops: int | None
    bytes: int
    workspace_bytes: int

    @property
    def gflops(self) -> float | None:
        """Billions a second."""
        return self.flops / self.seconds / 1e9 if self.flops is not None and self.seconds else None


class Slice(NamedTuple):
    """Times are in nanoseconds from the start."""

    name: str
    thread: int
    start: int
    end: int


class Profile:
    """What `kernel.profile` measured. Print it, or read `stages`."""

    def __init__(
        self,
        name: str,
        stages: Sequence[StageProfile],
        slices: Sequence[Slice],
        workspace: Sequence[tuple[int, int]],
    ) -> None:
        """`workspace` has the bytes in use after each change, with its time."""
        self._name, self._slices, self._workspace = name, slices, workspace
        self.stages = tuple(stages)
        self.seconds = sum(stage.seconds for stage in stages)
        self.workspace_bytes = max((size for _, size in workspace), default=0)

    def __repr__(self) -> str:
        rows = [("Stage", "Time", "Share", "GFLOP/s", "Bytes", "Workspace")]
        for x in self.stages:
            rate = "?" if x.gflops is None else f"{x.gflops:.1f}"
            share = f"{x.seconds / (self.seconds or 1):.0%}"
            amounts = amount(x.bytes), amount(x.workspace_bytes)
            rows.append((x.name, duration(x.seconds), share, rate, *amounts))
        rows.append(("In all", duration(self.seconds), "", "", "", amount(self.workspace_bytes)))
        first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(
            "  ".join((row[0].ljust(first), *map(str.rjust, row[1:], others))) for row in rows
        )

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes Chrome's JSON trace format, which Perfetto opens."""
        events: list[dict[str, object]] = [
            {"ph": "M", "name": "process_name", "args": {"name": self._name}}
        ]
        for thread in sorted({each.thread for each in self._slices}):
            name = f"worker {thread - 1}" if thread > 1 else "caller"
            events.append({"ph": "M", "name": "thread_name", "tid": thread, "args": {"name": name}})
        events += (
            {"ph": "X", "name": name, "tid": thread, "ts": start / 1e3, "dur": (end - start) / 1e3}
            for name, thread, start, end in self._slices
        )
        events += (
            {"ph": "C", "name": "workspace", "ts": time / 1e3, "args": {"bytes": size}}
            for time, size in self._workspace
        )
        trace = {"displayTimeUnit": "ns", "traceEvents": [each | {"pid": 1} for each in events]}
        try:
            write_atomically(os.path.realpath(path), json.dumps(trace).encode())
        except (OSError, TypeError, ValueError) as error:
            raise Error(f"cannot save the trace to {path}: {error}") from None
