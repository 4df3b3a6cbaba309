"""Takes directives back, so that the automatic scheduler can try them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator


class Journal:
    def __init__(self) -> None:
        self._attempts: list[dict[Hashable, Callable[[], None]]] = []

    @contextlib.contextmanager
    def undoing(self) -> Iterator[None]:
        self._attempts.append({})
        try:
            yield
        finally:
            for restore in reversed(self._attempts.pop().values()):
                restore()

    def keep(self, save: Callable[[], Callable[[], None]]) -> None:
        """Before a change. `save`, a method, returns what puts its object back as it is now."""
        if self._attempts and save not in self._attempts[-1]:
            self._attempts[-1][save] = save()
