"""The automatic scheduler's decisions, as parameters that a tuner can vary."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from ..base.errors import ScheduleError, describe, listing
from ..scheduling.stage import Stage

Value = TypeVar("Value", bool, int, str)


class Choices:
    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        if given is not None and not isinstance(given, Mapping):
            raise ScheduleError(
                f"choices must be a dict of names and values, not {describe(given)}"
            )
        self.given = given or {}
        # Every decision that was made, with its options. The first is the default.
        self.offered: dict[str, tuple[Any, ...]] = {}

    def pick(self, stage: Stage, what: str, default: Value, *others: Value) -> Value:
        name = f"{stage.name}.{what}"
        self.offered[name] = tuple(dict.fromkeys((default, *others)))
        value: Value = self.decide(name, self.offered[name])
        return value

    def decide(self, name: str, options: tuple[Any, ...]) -> Any:
        value = self.given.get(name, options[0])
        if type(value) is not type(options[0]) or value not in options:
            raise ScheduleError(
                f"{name} cannot be {describe(value)}; use one of {listing(options)}"
            )
        return value

    def whether(self, stage: Stage, what: str, default: bool = True) -> bool:
        return self.pick(stage, what, default, not default)

    def size(self, stage: Stage, what: str, default: int) -> int:
        """A factor, or a few others around it."""
        around = (max(default * n // 4, 1) for n in (1, 2, 8, 16))
        return self.pick(stage, what, default, *around)
