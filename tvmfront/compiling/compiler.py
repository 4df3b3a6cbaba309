"""From a recipe to a shared library. Imported only when the cache has no answer."""

from __future__ import annotations

import contextlib
import gc
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..analysis.definition import Field
from ..ast.tensor import Tensor
from ..ast.text import shape_text
from ..base import dtypes
from ..base.errors import BuildError, Error
from ..base.target import Target
from ..lower.gpu.support import covering
from ..lower.ir import statements
from ..lower.lowering import Linked, Outline, constant_of, group_code, preparation_words
from ..planning import storage
from ..runtime.custom_code import Unit
from ..runtime.description import Description, Parameter
from ..runtime.linking import link
from ..runtime.preparing import Preparation, Task
from ..schedules.sizes import scheduled
from ..scheduling.variants import Recipe
from .accounts import Account, GroupRow
from .groups import GroupJob, objects_for
from .kernels import Built
from .objects import Object, device_code, load_tvm, to_assembly, to_object

_PREFIX = "tvf_function"
# In statements. Optimizing a longer one would take seconds, to save nanoseconds a group.
_LONGEST_OPTIMIZED_DRIVER = 100


class Compiled(NamedTuple):
    # Object files, by the symbol of their first function.
    objects: Mapping[str, bytes]
    # It has no constants yet. `preparation` gives them.
    description: Description
    preparation: Preparation
    # What a machine must have to run it, which on a GPU may be less than the target has.
    needs: Target
    workspace_bytes: int
    # The users' own code that it calls.
    units: list[Unit]


def compile_library(
    recipe: Recipe, target: Target, binaries: bool, account: Account, alone: bool = False
) -> Built:
    """Without `binaries`, a GPU's code is left as source. With `alone`, it does not fork."""
    with _building(recipe.name):
        code = compile_objects(recipe, target, _PREFIX, account, binaries, alone=alone)
        with account.timing("linking"):
            library = link(list(code.objects.values()), code.description, code.units)
        return Built(library, code.preparation, account.groups)


def compile_objects(
    recipe: Recipe,
    target: Target,
    prefix: str,
    account: Account,
    binaries: bool = True,
    freestanding: bool = False,
    alone: bool = False,
) -> Compiled:
    """The names of its driver's functions start with `prefix`."""
    with _building(recipe.name):
        with account.timing("scheduling"):
            recipe = scheduled(recipe, target)
        with account.timing("cutting into groups"):
            outline = Outline(recipe, target, freestanding)
        account.groups = list(_rows(outline))
        jobs = [GroupJob(each, recipe.profiled, freestanding) for each in outline.pieces]
        early = [GroupJob(each, "", False) for each in outline.prepared]
        made = objects_for([*jobs, *early], recipe.name, account, alone)
        groups = {job.piece.key: made[job.key] for job in jobs}
        with account.timing("importing TVM"):
            load_tvm()
        with account.timing("compiling the driver"):
            code = outline.driver(*_linked(groups, 2))
            length = sum(1 for each in code.functions for _ in statements(each.body))
            optimize = length <= _LONGEST_OPTIMIZED_DRIVER or outline.has_procedures
            driver = to_object(code, target, prefix, optimize)
        objects = [*groups.values(), driver]
        functions = [name for each in objects for name in each.functions if each is not driver]
        functions = [*driver.functions[:2], *functions, *driver.functions[2:]]
        needs, launched = target, None
        if target.kind != "cpu":
            with account.timing("compiling for the device"):
                launched = device_code(objects, target, binaries)
            needs = covering([x.needs for x in objects if x.needs.kind == target.kind])
        with account.timing("linking"):
            preparation = _preparation(outline, {job.piece.key: made[job.key] for job in early})
        description = _description(recipe.name, outline, functions)._replace(device_code=launched)
        files = {each.functions[0]: each.machine_code for each in objects}
        units = [unit for each in objects for unit in each.units]
        return Compiled(files, description, preparation, needs, driver.workspace_bytes, units)


def assembly(recipe: Recipe, target: Target) -> str:
    """Of each distinct group that runs in a call, then of the driver."""
    with _building(recipe.name):
        outline = Outline(scheduled(recipe, target), target, False)
        texts, linked, count = [], {}, 2
        for number, (key, piece) in enumerate({x.key: x for x in outline.pieces}.items()):
            code, prefix = group_code(piece, "", False), f"tvf_group_{number}"
            texts.append(to_assembly(code, target, prefix))
            linked[key] = Linked(f"{prefix}_0", count + 1, 0, 0)
            count += len(code.functions)
        return "".join([*texts, to_assembly(outline.driver(linked, count, 0), target, _PREFIX)])


def _linked(objects: Mapping[str, Object], first: int) -> tuple[dict[str, Linked], int, int]:
    """Numbers their functions from `first`. Also returns the next free numbers."""
    linked, launched = {}, 0
    for key, each in objects.items():
        linked[key] = Linked(each.functions[0], first + 1, launched, each.workspace_bytes)
        first, launched = first + len(each.functions), launched + len(each.device_functions)
    return linked, first, launched


def _preparation(outline: Outline, objects: Mapping[str, Object]) -> Preparation:
    given = outline.recipe.signature.constants
    numbers: dict[Tensor | Field, int] = {tensor: n for n, tensor in enumerate(given)}
    linked, tasks = _linked(objects, 0)[0], []
    for piece in outline.prepared:
        arrays = [numbers.setdefault(constant_of(x), len(numbers)) for x in piece.arrays]
        sizes = [
            math.prod(n.attr for n in storage.at_root(piece.schedule, x).shape)
            * dtypes.itemsize(x.dtype)
            for x in piece.stages[-1].definition.fields
        ]
        first = linked[piece.key].first_task
        tasks.append(Task(first - 1, preparation_words(first), arrays, sizes))
    library = None
    if parts := list(objects.values()):
        names = [name for each in parts for name in each.functions]
        units = [unit for each in parts for unit in each.units]
        library = link(
            [each.machine_code for each in parts], Description("preparation", names), units
        )
    return Preparation(library, tasks, [numbers[each] for each in outline.constants])


def _rows(outline: Outline) -> Iterator[GroupRow]:
    for variant, cut in enumerate(outline.cuts):
        for piece in cut.prepared:
            yield GroupRow([stage.name for stage in piece.stages], piece.key, True, variant)
        for group in cut.groups:
            key = cut.pieces[group].key if group in cut.pieces else None
            yield GroupRow([stage.name for stage in group], key, False, variant)


@contextlib.contextmanager
def _building(name: str) -> Iterator[None]:
    """Keeps the compiler's own traces from users. They stay in `__context__`, for bug reports."""
    was_collecting = gc.isenabled()
    gc.disable()  # A build makes millions of objects, and few cycles.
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
    finally:
        if was_collecting:
            gc.enable()


def _description(name: str, outline: Outline, functions: Sequence[str]) -> Description:
    frame, signature = outline.frame, outline.frame.signature
    parameters = []
    for n, (item, pitched) in enumerate(zip(signature.parameters, frame.pitched, strict=True)):
        shape = item.shape if isinstance(item, Tensor) else ()
        role = "input" if isinstance(item, Tensor) else "scalar"
        role = "output" if n >= len(signature.inputs) else role
        parameters.append(
            Parameter(item.name, shape_text(shape), role, item.dtype, len(shape), pitched)
        )
    sizes, sites = [size.name for size in signature.sizes], [site.text for site in frame.sites]
    return Description(
        name, functions, parameters, sizes, signature.sources, sites, frame.first_size_site
    )
