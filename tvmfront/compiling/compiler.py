"""From a schedule to a shared library. Imported only when the cache has no answer."""

from __future__ import annotations

import contextlib
import importlib
import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

from ..ast.tensor import Tensor
from ..ast.text import shape_text
from ..base.errors import BuildError, Error
from ..base.target import Target
from ..lower.gpu.support import check_supported, least_target
from ..lower.ir import Call, Wrapper, statements
from ..lower.lowering import Lowered, lower
from ..runtime.custom_code import Unit
from ..runtime.description import Description, DeviceCode, DeviceFunction, Parameter
from ..runtime.linking import link
from ..scheduling.variants import Recipe

# LLVM's options belong to the whole process, and TVM sets them for each build.
_one_at_a_time = threading.RLock()
os.register_at_fork(
    before=_one_at_a_time.acquire,
    after_in_parent=_one_at_a_time.release,
    after_in_child=_one_at_a_time._at_fork_reinit,  # type: ignore[attr-defined]
)


_PREFIX = "tvf_function"


class Compiled(NamedTuple):
    machine_code: bytes
    description: Description
    # What a machine must have to run it, which on a GPU may be less than the target has.
    needs: Target
    workspace_bytes: int
    # The users' own code that it calls.
    units: list[Unit]


def compile_library(recipe: Recipe, target: Target, binaries: bool) -> bytes:
    """Without `binaries`, a GPU's code is left as source."""
    with _reporting(recipe.name):
        compiled = compile_object(recipe, target, _PREFIX, binaries=binaries)
        return link(compiled.machine_code, compiled.description, compiled.units)


def compile_object(
    recipe: Recipe, target: Target, prefix: str, binaries: bool = True, freestanding: bool = False
) -> Compiled:
    """The names of its functions start with `prefix`."""
    with _reporting(recipe.name):
        lowered = lower(recipe, target, freestanding)
        from ..codegen import cpu

        host = target._host
        code = None if target.kind == "cpu" else _device_code(lowered, target, binaries)
        with _one_at_a_time:
            machine_code = cpu.object_code(lowered.functions, host, prefix)
        functions = cpu.function_names(len(lowered.functions), prefix)
        description = _description(recipe.name, lowered, functions, code)
        needs = target if code is None else least_target(lowered.device_functions, target)
        units = _units(lowered, host, prefix)
        return Compiled(machine_code, description, needs, lowered.workspace_bytes, units)


def _units(lowered: Lowered, target: Target, prefix: str) -> list[Unit]:
    calls = (x for each in lowered.functions for x in statements(each.body) if isinstance(x, Call))
    units = []
    for wrapper in dict.fromkeys(x.function for x in calls if isinstance(x.function, Wrapper)):
        text, language, name, _ = wrapper.source
        symbol, call = f"{prefix}_{wrapper.name}", f"{name}({wrapper.arguments})"
        units.append(Unit(name, language, text, symbol, wrapper.parameters, call, target))
    return units


def assembly(recipe: Recipe, target: Target) -> str:
    with _reporting(recipe.name), _one_at_a_time:
        from ..codegen import cpu

        return cpu.assembly(lower(recipe, target).functions, target, _PREFIX)


@contextlib.contextmanager
def _reporting(name: str) -> Iterator[None]:
    """Keeps the compiler's own traces from users. They stay in `__context__`, for bug reports."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except ImportError as error:
        raise BuildError(f"cannot build {name}: TVM did not load ({error}); reinstall it") from None
    except OSError as error:
        raise BuildError(f"cannot build {name}: {error}") from None
    except Exception as error:
        summary = str(error).strip().splitlines()[-1:] or [""]
        raise BuildError(
            f"internal error while building {name}; this is a bug in tvmfront, not in your program "
            f"({type(error).__name__}: {summary[0][:200]})"
        ) from None


def _device_code(lowered: Lowered, target: Target, binaries: bool) -> DeviceCode:
    back_end = importlib.import_module(f"..codegen.{target.kind}", __package__)
    launched = lowered.device_functions
    for function in launched:
        check_supported(function, target)
    with _one_at_a_time:
        source = back_end.source(launched, target)
    images = back_end.images(source, target) if binaries and launched else []
    functions = [
        DeviceFunction(f.block_shape, len(f.buffers) + f.checked, len(f.words), f.checked)
        for f in launched
    ]
    return DeviceCode(target.kind, source, images, functions)


def _description(
    name: str, lowered: Lowered, functions: list[str], code: DeviceCode | None
) -> Description:
    frame, signature = lowered.frame, lowered.frame.signature
    parameters = []
    for n, (item, pitched) in enumerate(zip(signature.parameters, frame.pitched, strict=True)):
        shape = item.shape if isinstance(item, Tensor) else ()
        role = "input" if isinstance(item, Tensor) else "scalar"
        role = "output" if n >= len(signature.inputs) else role
        parameters.append(
            Parameter(item.name, shape_text(shape), role, item.dtype, len(shape), pitched)
        )
    return Description(
        name,
        parameters,
        [size.name for size in signature.sizes],
        signature.sources,
        [tensor._op.data.tobytes() for tensor in frame.constants if tensor._op.data is not None],
        [site.text for site in frame.sites],
        frame.first_size_site,
        functions,
        code,
    )
