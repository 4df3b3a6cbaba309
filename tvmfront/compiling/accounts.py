"""What `kernel.explain()` tells: a kernel's groups, and where the time of its build went."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..base.errors import listing
from ..base.units import duration

_MOST_NAMES = 8


class GroupRow(NamedTuple):
    stages: Sequence[str]
    # Of its code. A procedure has none, since it is compiled with the driver.
    key: str | None
    is_prepared: bool
    variant: int


class Account:
    def __init__(self) -> None:
        self.groups: Sequence[GroupRow] = ()
        # For each key, where its code came from.
        self.origins: dict[str, str] = {}
        self.seconds: dict[str, float] = {}

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[phase] = self.seconds.get(phase, 0) + time.perf_counter() - start

    def text(self, name: str, notes: Mapping[tuple[int, str], Sequence[str]]) -> str:
        """`notes` are by a schedule's number and a stage's name."""
        firsts: dict[str, int] = {}
        rows, several = [], any(group.variant for group in self.groups)
        for number, group in enumerate(self.groups, 1):
            if group.key is None:
                code = "compiled with the driver"
            elif firsts.setdefault(group.key, number) < number:
                code = f"the same code as {firsts[group.key]}"
            else:
                code = self.origins.get(group.key, "from the cache")
            facts = [f"schedule {group.variant + 1}"] * several
            facts += ["ran once, on constants"] * group.is_prepared
            stages = listing(reversed(group.stages), _MOST_NAMES)
            rows.append(f"{number:4}. {stages}: {'; '.join([*facts, code])}")
            if firsts.get(group.key or "", number) == number:
                own = (notes.get((group.variant, x), ()) for x in reversed(group.stages))
                rows += [f"        {note}." for each in own for note in each]
        count = f"{len(self.groups)} group{'s' * (len(self.groups) != 1)}"
        lines = [f"{name} has {count}, with code for {len(firsts)}.", *rows]
        lines.append(f"Building took {duration(sum(self.seconds.values()))}:")
        lines += [f"{duration(x):>10}  {phase}" for phase, x in self.seconds.items()]
        return "\n".join(lines)
