"""From loop IR to an object file, with what linking must know about it."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

from ..base.target import Target
from ..lower.gpu.support import check_supported, dynamic_shared_memory, least_target
from ..lower.ir import Call, Wrapper, statements
from ..lower.pipeline import Code
from ..runtime.custom_code import Unit
from ..runtime.description import DeviceCode, Launchable

# LLVM's options belong to the whole process, and TVM sets them for each build.
_one_at_a_time = threading.RLock()
os.register_at_fork(
    before=_one_at_a_time.acquire,
    after_in_parent=_one_at_a_time.release,
    after_in_child=_one_at_a_time._at_fork_reinit,  # type: ignore[attr-defined]
)


class Object(NamedTuple):
    machine_code: bytes
    # Their symbols, in the order of the loop IR's.
    functions: list[str]
    # Each with its text, in which its name still lacks a number.
    device_functions: list[tuple[Launchable, str]]
    # What a machine must have to run it, which on a GPU may be less than the target has.
    needs: Target
    workspace_bytes: int
    # The users' own code that it calls.
    units: list[Unit]


class _WithoutExtras:
    """TVM imports these if it can, which takes seconds, only to convert their arrays."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in ("torch", "ml_dtypes") and threading.current_thread() is self._thread:
            raise ModuleNotFoundError(name)


def load_tvm() -> None:
    with _one_at_a_time:
        if "tvm" not in sys.modules:
            sys.meta_path.insert(0, finder := _WithoutExtras())
            try:
                _back_end("cpu")
            finally:
                sys.meta_path.remove(finder)
        _back_end("cpu")


def _back_end(kind: str) -> ModuleType:
    return importlib.import_module(f"..codegen.{kind}", __package__)


def to_object(code: Code, target: Target, prefix: str, optimize: bool = True) -> Object:
    """The names of its functions start with `prefix`."""
    load_tvm()
    cpu, host, launched = _back_end("cpu"), target._host, []
    for each in code.device_functions:
        check_supported(each, target)
    with _one_at_a_time:
        for each in code.device_functions:
            counts = len(each.buffers) + each.checked, len(each.words)
            text = _back_end(target.kind).definition(each, target)
            extras = dynamic_shared_memory(each, target)[1], len(each.tensor_maps)
            launched.append((Launchable(each.block_shape, *counts, each.checked, *extras), text))
        machine_code = cpu.object_code(code.functions, host, prefix, optimize)
    needs = target if target.kind == "cpu" else least_target(code.device_functions, target)
    names = cpu.function_names(len(code.functions), prefix)
    units = _units(code, host, prefix)
    return Object(machine_code, names, launched, needs, code.workspace_bytes, units)


def to_assembly(code: Code, target: Target, prefix: str) -> str:
    load_tvm()
    with _one_at_a_time:
        return str(_back_end("cpu").assembly(code.functions, target, prefix))


def device_code(objects: Sequence[Object], target: Target, binaries: bool) -> DeviceCode:
    """Without `binaries`, it is left as source."""
    from ..codegen.device_statements import numbered

    launched = [each for made in objects for each in made.device_functions]
    back_end = _back_end(target.kind)
    source = back_end.source([numbered(text, n) for n, (_, text) in enumerate(launched)])
    images = back_end.images(source, target) if binaries and launched else []
    return DeviceCode(target.kind, source, images, [each for each, _ in launched])


def _units(code: Code, target: Target, prefix: str) -> list[Unit]:
    calls = (x for each in code.functions for x in statements(each.body) if isinstance(x, Call))
    units = []
    for wrapper in dict.fromkeys(x.function for x in calls if isinstance(x.function, Wrapper)):
        text, language, name, _ = wrapper.source
        symbol, call = f"{prefix}_{wrapper.name}", f"{name}({wrapper.arguments})"
        units.append(Unit(name, language, text, symbol, wrapper.parameters, call, target))
    return units
