"""Keeps the import paths of earlier releases working."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "cli": "commands.cli",
    "dtypes": "base.dtypes",
    "errors": "base.errors",
    "limits": "base.limits",
    "lower.frame": "lower.emit.frame",
    "lower.programs": "lower.emit.programs",
    "scheduling.plan": "planning.plan",
    "target": "base.target",
}


class _Finder:
    """Is asked for a module only when no other finder has it."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        return ModuleSpec(name, self) if package == __package__ and rest in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = MOVED[module.__name__.partition(".")[2]]
        sys.modules[module.__name__] = importlib.import_module(f".{home}", __package__)


sys.meta_path.append(_Finder())
