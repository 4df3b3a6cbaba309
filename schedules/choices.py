"""The automatic scheduler's decisions, as parameters that a tuner can vary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ..base.errors import ScheduleError, describe, listing
from ..scheduling.stage import Stage

Value = TypeVar("Value", bool, int, str)


class Reason(NamedTuple):
    name: str
    value: Any
    # For each other option, its estimated time over that of `value`.
    others: Mapping[Any, float]


# By the last stage of each group.
Reasons = dict[Stage, list[Reason]]


class Choices:
    def __init__(
        self, given: Mapping[str, Any] | None = None, reasons: Reasons | None = None
    ) -> None:
        """The cost model's reasons are put in `reasons`."""
        if given is not None and not isinstance(given, Mapping):
            raise ScheduleError(
                f"choices must be a dict of names and values, not {describe(given)}"
            )
        self.given = given or {}
        # Every decision that was made, with its options. The first is the default.
        self.offered: dict[str, tuple[Any, ...]] = {}
        self.reasons = reasons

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


class Key(NamedTuple):
    """A decision in a group, without the names of its tensors."""

    stage: int
    what: str
    # How often the stage has made such a decision before.
    repeat: int


class Weighing(Choices):
    """Makes `preferred` values the defaults, and leaves the last word to `final`."""

    def __init__(
        self,
        stages: Sequence[Stage],
        preferred: Mapping[Key, Any],
        at_root: Callable[[Stage], float],
        final: Choices,
        daring: bool = False,
    ) -> None:
        """If it is `daring`, it pays a little for a place that leaves more room for producers."""
        super().__init__()
        self.daring = daring
        self._numbers = {stage: n for n, stage in enumerate(stages)}
        self._preferred, self.at_root, self._final = preferred, at_root, final
        self._repeats = Counter[tuple[int, str]]()
        self.values: dict[Key, Any] = {}
        self.options: dict[Key, tuple[Any, ...]] = {}
        self.names: dict[Key, str] = {}
        self._is_trying = False

    def pick(self, stage: Stage, what: str, default: Value, *others: Value) -> Value:
        key = self._key(stage, what)
        options: tuple[Any, ...] = default, *others
        if key in self._preferred and self._preferred[key] in options:
            default = self._preferred[key]
        if self._is_trying:
            return default
        value = self.values[key] = self._final.pick(stage, what, default, *options)
        self.options[key], self.names[key] = tuple(dict.fromkeys(options)), f"{stage.name}.{what}"
        self._repeats[key[:2]] += 1
        return value

    def size(self, stage: Stage, what: str, default: int) -> int:
        return super().size(stage, what, self._preferred.get(self._key(stage, what), default))

    def cheapest(
        self, stage: Stage, what: str, options: Sequence[int], cycles: Callable[[int], float]
    ) -> int:
        """The options go from coarse to fine. Past a much worse one, the rest are not tried."""
        best: int = self._preferred.get(self._key(stage, what), -1)
        if best not in options:
            self._is_trying, found = True, dict[int, float]()
            for option in options:
                found[option] = cycles(option)
                if len(found) > 2 and found[option] > 1.5 * min(found.values()):
                    break
            self._is_trying, best = False, min(found, key=found.__getitem__)
        return self.pick(stage, what, best, *options)

    def _key(self, stage: Stage, what: str) -> Key:
        decision = self._numbers.get(stage, -1), what.partition(".")[0]
        return Key(*decision, self._repeats[decision])
